//! Operations that outlive their endpoint.
//!
//! Inline payloads still go after their endpoint has closed. A peer that has no room for them
//! would keep them here for ever, on no context's account, so they are bounded in time and size.

use std::collections::VecDeque;

use uet_pds::{Instant, PdcHandle};
use uet_regmap::status::Status;

use super::flow::FlowKey;
use super::op::Op;
use super::{Initiator, OpKey};
use crate::objects::Objects;

/// Past this many bytes, the oldest are given up early.
const MAX_BYTES: usize = 512 << 20;
/// What a PDC with packets in flight counts as.
const FLOW_BYTES: usize = 16 << 10;

/// What one endpoint left.
struct ClosedEndpoint {
    flows: Vec<FlowKey>,
    bytes: usize,
    deadline: Instant,
}

#[derive(Default)]
pub(super) struct Orphans {
    /// Earliest deadline first.
    endpoints: VecDeque<ClosedEndpoint>,
    bytes: usize,
}

impl Initiator {
    pub(super) fn adopt(&mut self, flows: &[FlowKey], ops: &[OpKey], deadline: Instant) {
        let mut flows = flows.to_vec();
        flows.retain(|&key| self.flows[key].users > 0);
        if flows.is_empty() {
            return;
        }
        (flows.iter()).for_each(|&key| self.flows[key].expires = deadline);
        let payload = |&key: &OpKey| self.ops[key].payload.inline_bytes();
        let bytes = flows.len() * FLOW_BYTES
            + ops.len() * size_of::<Op>()
            + ops.iter().map(payload).sum::<usize>();
        self.orphans.bytes += bytes;
        let place = (self.orphans.endpoints).partition_point(|closed| closed.deadline <= deadline);
        self.orphans.endpoints.insert(
            place,
            ClosedEndpoint {
                flows,
                bytes,
                deadline,
            },
        );
    }

    /// Stops the clock for closed endpoints whose flows have all ended.
    pub(super) fn forget_closed_endpoints(&mut self) {
        while let Some(closed) = self.orphans.endpoints.front_mut() {
            let deadline = closed.deadline;
            let has_ended = |key: &mut FlowKey| {
                self.flows
                    .get(*key)
                    .is_none_or(|flow| flow.expires != deadline)
            };
            while closed.flows.pop_if(has_ended).is_some() {}
            if !closed.flows.is_empty() {
                return;
            }
            self.orphans.bytes -= closed.bytes;
            self.orphans.endpoints.pop_front();
        }
    }

    #[inline]
    pub fn orphan_deadline(&self) -> Instant {
        match self.orphans.endpoints.front() {
            None => Instant::NEVER,
            Some(_) if self.orphans.bytes > MAX_BYTES && self.orphans.endpoints.len() > 1 => {
                Instant::default()
            }
            Some(oldest) => oldest.deadline,
        }
    }

    /// A PDC that the caller must fail before it asks again.
    pub fn next_expired(&mut self, now: Instant, objects: &mut Objects) -> Option<PdcHandle> {
        while self.orphan_deadline() <= now {
            let closed = self.orphans.endpoints.front_mut()?;
            let Some(&key) = closed.flows.last() else {
                self.forget_closed_endpoints();
                continue;
            };
            // The flow may have ended, and its key be another's by now.
            match (self.flows.get_mut(key)).filter(|flow| flow.expires == closed.deadline) {
                Some(flow) if !flow.held.is_empty() => {
                    // They would start as those before them fail, and open a new PDC.
                    for op in std::mem::take(&mut flow.held) {
                        self.ops[op].fail(Status::TIMED_OUT);
                        self.finish(objects, op);
                    }
                }
                Some(flow) if flow.has_pdcs() => {
                    return flow.pdcs.into_iter().flatten().next();
                }
                _ => _ = closed.flows.pop(),
            }
        }
        None
    }
}
