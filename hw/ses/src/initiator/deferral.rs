//! Deferrable sends, and the small requests that both ends send about them.
//!
//! A deferred send is on no PDC, so nothing would notice its target's death. While it waits it
//! therefore asks now and then whether the target still holds it.

use uet_pds::Path;
use uet_regmap::address::EndpointAddress;
use uet_regmap::descriptor::TxFlags;
use uet_regmap::ids::{CounterId, EndpointId, JobId};
use uet_regmap::status::Status;
use uet_wire::ses::{Opcode, RequestFlags, ReturnCode, StandardRequest, Tokens};

use super::flow::FlowKey;
use super::op::{Op, Purpose, Report, Stage};
use super::post::header_to;
use super::{Initiator, OpKey};
use crate::ContextKey;
use crate::objects::Objects;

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

/// How an RTR ended.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RestartOutcome {
    pub path: Path,
    pub tokens: Tokens,
    pub status: Status,
}

impl Initiator {
    /// The send's first, abandoned attempt has been acknowledged to its end.
    pub(super) fn on_deferred(&mut self, objects: &mut Objects, key: OpKey) {
        let op = &mut self.ops[key];
        op.shed_weight(objects, &mut self.flows[op.flow], &mut self.pauses);
        op.stage = Stage::AwaitingRestart;
        if op.status != Status::OK || op.report.endpoint.is_none() {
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
            .filter(|_| op.stage == Stage::AwaitingRestart)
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
        request: &StandardRequest,
    ) -> Result<(), ReturnCode> {
        let (tokens, wanted) = (
            Tokens::from_bits(request.match_bits.get()),
            request.request_length.get(),
        );
        let &key = self
            .tokens
            .get(&tokens.initiator)
            .ok_or(ReturnCode::NO_MATCH)?;
        let op = &mut self.ops[key];
        if self.flows[op.flow].path != *path
            || op.header.start.job_id != request.start.job_id
            || op.stage == Stage::Held
        {
            return Err(ReturnCode::NO_MATCH);
        }
        if request.buffer_offset.get() != 0 || wanted > op.report.length || tokens.target == 0 {
            return Err(ReturnCode::UNSUPPORTED_OP);
        }
        if op.deferral.ready.is_none() {
            op.deferral.deferred = true;
            op.deferral.ready = Some((tokens.target, wanted));
            self.restart_if_ready(objects, key);
        }
        Ok(())
    }

    pub fn request_restart(&mut self, objects: &Objects, request: &RestartRequest) {
        let endpoint = &objects.endpoints[request.endpoint];
        let mut flags = RequestFlags::empty();
        flags.set(RequestFlags::RELATIVE, endpoint.is_relative());
        let mut header = header_to(
            Opcode::DEFERRABLE_RTR,
            endpoint,
            &request.sender,
            request.job,
            flags,
        );
        header.match_bits.set(request.tokens.to_bits());
        header.request_length.set(request.wanted);
        let flow = self.join_flow(request.endpoint, endpoint, &request.sender);
        self.send_control(Purpose::ReadyToRestart, endpoint.context, flow, header);
    }

    pub fn deferrable_sends(&self) -> usize {
        self.tokens.len()
    }

    /// Asks about the sends that have been waiting since the sweep before last.
    pub fn sweep(&mut self) {
        let mut due = Vec::new();
        for &key in self.tokens.values() {
            let op = &mut self.ops[key];
            if op.stage == Stage::AwaitingRestart && op.deferral.age != INQUIRING {
                op.deferral.age = if op.deferral.age == 0 { 1 } else { INQUIRING };
                due.extend((op.deferral.age == INQUIRING).then_some((op.deferral.token, key)));
            }
        }
        // The order of a hash map differs from run to run, and a simulation must not.
        due.sort_unstable_by_key(|&(token, _)| token);
        for (initiator, key) in due {
            let op = &self.ops[key];
            let mut header = StandardRequest {
                start: op.header.start,
                initiator: op.header.initiator,
                ..Default::default()
            };
            header.start.opcode = Opcode::NO_OP.0;
            header.start.flags &= RequestFlags::RELATIVE.bits();
            header
                .match_bits
                .set(Tokens::unmatched(initiator).to_bits());
            self.flows[op.flow].users += 1;
            self.send_control(Purpose::Inquiry, op.report.context, op.flow, header);
        }
    }

    fn send_control(
        &mut self,
        purpose: Purpose,
        context: ContextKey,
        flow: FlowKey,
        header: StandardRequest,
    ) {
        let report = Report {
            context,
            endpoint: EndpointId::NONE,
            cookie: 0,
            flags: TxFlags::empty(),
            counter: CounterId::NONE,
            length: 0,
        };
        let key = self.ops.insert(Op::new(purpose, report, flow, header));
        self.ops[key].stage = Stage::Sending;
        self.launching.push_back(key);
    }

    /// An RTR or an inquiry has ended.
    pub(super) fn on_rendezvous_end(&mut self, objects: &mut Objects, control: &Op) {
        let tokens = Tokens::from_bits(control.header.match_bits.get());
        if control.purpose == Purpose::ReadyToRestart {
            let status = if control.status == Status::REFUSED {
                Status::SENDER_ABORTED
            } else {
                control.status
            };
            let path = self.flows[control.flow].path;
            return self.restart_outcomes.push(RestartOutcome {
                path,
                tokens,
                status,
            });
        }
        let Some(&key) = self.tokens.get(&tokens.initiator) else {
            return;
        };
        let op = &mut self.ops[key];
        op.deferral.age = 1;
        if op.stage == Stage::AwaitingRestart && control.status != Status::OK {
            (op.status, op.return_code) = (control.status, control.return_code);
            self.finish(objects, key);
        }
    }
}
