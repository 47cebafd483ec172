//! Messages that a target has turned down for now, and that are sent again after a pause.
//!
//! With NO_MATCH the target has no receive for one message. With DISABLED, DISABLED_GEN or
//! BAD_GENERATION it takes none at all, so later ones wait here too and all keep their order. This
//! NIC's own responder does only the first, and only to a tagged atomic that fetches.

use std::collections::BTreeMap;
use std::time::Duration;

use uet_pds::{Instant, Pds};
use uet_regmap::status::Status;
use uet_wire::ses::ReturnCode;

use super::flow::{FlowKey, Lane};
use super::op::Op;
use super::{Initiator, OpKey};
use crate::objects::Objects;
use crate::table::Key;

const FIRST_PAUSE: Duration = Duration::from_micros(125);
const MAX_DOUBLINGS: u8 = 7;

/// What one flow has waiting.
struct Backoff {
    /// In the order in which they were turned down, and then those that were never sent.
    refused: Vec<OpKey>,
    unsent: Vec<OpKey>,
    due: Instant,
    /// That which the target has asked for.
    generation: Option<u8>,
}

pub(super) struct Backoffs {
    /// By the flow's number.
    flows: BTreeMap<u32, Backoff>,
    earliest: Instant,
}

impl Default for Backoffs {
    fn default() -> Self {
        Self {
            flows: BTreeMap::new(),
            earliest: Instant::NEVER,
        }
    }
}

impl Backoffs {
    fn of(&mut self, flow: FlowKey) -> &mut Backoff {
        self.flows.entry(flow.number()).or_insert_with(|| Backoff {
            refused: Vec::new(),
            unsent: Vec::new(),
            due: Instant::NEVER,
            generation: None,
        })
    }

    /// Keeps a send of a flow that is disabled.
    #[cold]
    pub fn keep_unsent(&mut self, flow: FlowKey, key: OpKey) {
        self.of(flow).unsent.push(key);
    }
}

impl Op {
    /// Whether its refusal only asks for another try.
    pub(super) fn is_turned_down(&self) -> bool {
        use ReturnCode as Code;
        self.status == Status::REFUSED
            && matches!(
                self.return_code,
                Code::NO_MATCH | Code::DISABLED | Code::DISABLED_GEN | Code::BAD_GENERATION
            )
            && matches!(self.lane(), Lane::Sends | Lane::TaggedAtomics)
            && !(self.voided || self.report.endpoint.is_none())
    }
}

impl Initiator {
    /// Takes an operation that [is turned down](Op::is_turned_down), and that no PDC has any more.
    #[cold]
    pub(super) fn back_off(&mut self, now: Instant, key: OpKey) {
        let op = &mut self.ops[key];
        let code = std::mem::take(&mut op.return_code);
        let due = now + FIRST_PAUSE * (1 << op.backoffs);
        (op.status, op.backoffs) = (Status::OK, (op.backoffs + 1).min(MAX_DOUBLINGS));
        self.flows[op.flow].is_disabled |= code != ReturnCode::NO_MATCH;
        self.backoffs.earliest = self.backoffs.earliest.min(due);
        let backoff = self.backoffs.of(op.flow);
        backoff.refused.push(key);
        backoff.due = backoff.due.min(due);
        if code == ReturnCode::BAD_GENERATION {
            backoff.generation = Some(op.header.ri_generation);
        }
    }

    #[inline]
    pub fn backoff_deadline(&self) -> Instant {
        self.backoffs.earliest
    }

    /// Launches again what has waited long enough.
    pub fn end_backoffs(&mut self, now: Instant, pds: &Pds) {
        let mut earliest = Instant::NEVER;
        self.backoffs.flows.retain(|&number, backoff| {
            let flow = &mut self.flows[FlowKey::from_number(number)];
            // A send that is still under way will be turned down too, and has its place among these.
            let is_draining =
                flow.is_disabled && flow.pdc(Lane::Sends).is_some_and(|pdc| pds.is_sending(pdc));
            if backoff.due <= now && is_draining {
                backoff.due = now + FIRST_PAUSE;
            } else if backoff.due <= now {
                (flow.is_disabled, flow.generation) =
                    (false, backoff.generation.unwrap_or(flow.generation));
                self.launching
                    .extend(backoff.refused.iter().chain(&backoff.unsent));
                return false;
            }
            earliest = earliest.min(backoff.due);
            true
        });
        self.backoffs.earliest = earliest;
    }

    /// Gives up what a flow has waiting, since its endpoint has closed.
    pub(super) fn cancel_backoff(&mut self, objects: &mut Objects, flow: FlowKey) {
        if let Some(backoff) = self.backoffs.flows.remove(&flow.number()) {
            self.flows[flow].is_disabled = false;
            for key in backoff.refused.into_iter().chain(backoff.unsent) {
                self.ops[key].fail(Status::CANCELLED);
                self.finish(objects, key);
            }
        }
    }
}
