//! Deferrable sends, and the small requests that both ends send about them.
//!
//! A deferred send is on no PDC, so nothing would notice its target's death. While it waits it
//! therefore asks now and then whether the target still holds it.

use uet_pds::Path;
use uet_regmap::address::EndpointAddress;
use uet_regmap::ids::{EndpointId, JobId};
use uet_regmap::status::Status;
use uet_wire::ses::{Opcode, RequestHeader, ReturnCode, Tokens};

use super::op::{Op, Purpose, Stage};
use super::{Initiator, OpKey};
use crate::objects::Objects;
use crate::responder::is_ours;

/// The age of a deferred send whose inquiry is under way.
const INQUIRING: u8 = u8::MAX;

/// The target's wish to have a deferred message.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RestartRequest {
    pub endpoint: EndpointId,
    pub sender: EndpointAddress,
    pub job: JobId,
    pub tokens: Tokens,
    pub wanted: u32,
}

impl Initiator {
    /// The send's first, abandoned attempt has been acknowledged to its end.
    pub(super) fn on_deferred(&mut self, objects: &mut Objects, key: OpKey) {
        let op = &mut self.ops[key];
        op.shed_weight(objects, &mut self.flows[op.flow], &mut self.pauses);
        op.end_push(&mut self.flows[op.flow]);
        op.stage = Stage::AwaitingTarget;
        if op.status != Status::OK || op.report.endpoint.is_none() || op.is_rendezvous() {
            self.finish(objects, key);
        } else {
            self.restart_if_ready(objects, key);
        }
    }

    fn restart_if_ready(&mut self, objects: &mut Objects, key: OpKey) {
        let op = &mut self.ops[key];
        match op
            .deferral
            .ready
            .filter(|_| op.stage == Stage::AwaitingTarget)
        {
            Some((_, 0)) => self.finish(objects, key),
            Some((target, wanted)) => {
                op.restart(target, wanted);
                op.stage = Stage::Sending;
                self.launching.push_back(key);
            }
            None => {}
        }
    }

    /// Takes an RTR, which may overtake the deferral and may be repeated.
    pub fn on_ready_to_restart(
        &mut self,
        objects: &mut Objects,
        path: &Path,
        request: &RequestHeader,
    ) -> Result<(), ReturnCode> {
        let find = |tokens: Tokens| {
            let &key = self.tokens.get(&tokens.initiator)?;
            let op = &self.ops[key];
            let is_own = self.flows[op.flow].path == *path && op.header.job_id == request.job_id;
            (is_own && op.stage != Stage::Held && !op.is_rendezvous()).then_some((key, tokens))
        };
        // Other implementations put their own token first, and may leave the length out.
        let written = Tokens::from_bits(request.match_bits);
        let (key, tokens) = find(written)
            .or_else(|| find(written.swapped()).filter(|_| !is_ours(request)))
            .ok_or(ReturnCode::NO_MATCH)?;
        let op = &mut self.ops[key];
        let wanted = match request.request_length {
            0 if tokens != written => op.report.length,
            wanted => wanted,
        };
        if request.buffer_offset != 0 || wanted > op.report.length || tokens.target == 0 {
            return Err(ReturnCode::UNSUPPORTED_OP);
        }
        if op.deferral.ready.is_none() {
            op.deferral.deferred = true;
            op.deferral.ready = Some((tokens.target, wanted));
            self.restart_if_ready(objects, key);
        }
        Ok(())
    }

    pub(super) fn request_restart(&mut self, objects: &Objects, request: &RestartRequest) {
        let (purpose, opcode) = (Purpose::ReadyToRestart, Opcode::DEFERRABLE_RTR);
        let id = request.endpoint;
        let sender = (&request.sender, objects.endpoints[id].class);
        let mut op = self.control_to(objects, purpose, opcode, id, sender, request.job);
        op.header.match_bits = request.tokens.to_bits();
        op.header.request_length = request.wanted;
        self.launching.push_back(self.ops.insert(op));
    }

    pub fn deferrable_sends(&self) -> usize {
        self.tokens.len()
    }

    /// Asks about the sends that have been waiting since the sweep before last.
    pub fn sweep(&mut self) {
        let mut due = Vec::new();
        for &key in self.tokens.values() {
            let op = &mut self.ops[key];
            if op.stage == Stage::AwaitingTarget && op.deferral.age != INQUIRING {
                op.deferral.age = if op.deferral.age == 0 { 1 } else { INQUIRING };
                due.extend((op.deferral.age == INQUIRING).then_some((op.deferral.token, key)));
            }
        }
        // The order of a hash map differs from run to run, and a simulation must not.
        due.sort_unstable_by_key(|&(token, _)| token);
        for (initiator, key) in due {
            self.send_no_op(Purpose::Inquiry, key, Tokens::unmatched(initiator));
        }
    }

    pub(super) fn on_inquiry_end(&mut self, objects: &mut Objects, token: u32, control: &Op) {
        let Some(&key) = self.tokens.get(&token) else {
            return;
        };
        let op = &mut self.ops[key];
        op.deferral.age = 1;
        if op.stage == Stage::AwaitingTarget && control.status != Status::OK {
            (op.status, op.return_code) = (control.status, control.return_code);
            self.finish(objects, key);
        }
    }
}
