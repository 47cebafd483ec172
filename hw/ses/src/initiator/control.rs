//! Operations that the NIC makes for itself, about a send that waits for its target.

use uet_pds::{Class, Path};
use uet_regmap::address::EndpointAddress;
use uet_regmap::descriptor::TxFlags;
use uet_regmap::ids::{CounterId, EndpointId, JobId};
use uet_regmap::status::Status;
use uet_wire::ses::{Opcode, RequestFlags, RequestHeader, Tokens};

use super::deferral::RestartRequest;
use super::flow::FlowKey;
use super::op::{Op, Purpose, Report, Stage};
use super::post::header_to;
use super::rendezvous_read::ReadRequest;
use super::{Initiator, OpKey};
use crate::ContextKey;
use crate::objects::Objects;
use crate::responder::MessageKey;

/// What the responder needs sent to the sender of a message.
#[derive(Clone, Debug)]
pub(crate) enum ControlRequest {
    Restart(RestartRequest),
    Read(ReadRequest),
}

/// How a [`ControlRequest`] ended.
#[derive(Clone, Copy, Debug)]
pub(crate) enum ControlOutcome {
    Restart {
        path: Path,
        tokens: Tokens,
        status: Status,
    },
    Read {
        message: MessageKey,
        status: Status,
    },
}

/// What the end of an RTR or a read means for the receive that waits for it.
pub(super) fn status_for_receive(control: &Op) -> Status {
    match control.status {
        Status::REFUSED => Status::SENDER_ABORTED,
        status => status,
    }
}

impl Op {
    fn control(
        purpose: Purpose,
        context: ContextKey,
        flow: FlowKey,
        header: RequestHeader,
    ) -> Self {
        let report = Report {
            context,
            endpoint: EndpointId::NONE,
            cookie: 0,
            flags: TxFlags::empty(),
            counter: CounterId::NONE,
            length: 0,
        };
        Self {
            stage: Stage::Sending,
            ..Self::new(purpose, report, flow, header)
        }
    }
}

impl Initiator {
    pub fn request(&mut self, objects: &Objects, request: ControlRequest) {
        match request {
            ControlRequest::Restart(request) => self.request_restart(objects, &request),
            ControlRequest::Read(request) => self.request_read(objects, request),
        }
    }

    /// An operation from an endpoint to the sender of a message. It has joined its flow.
    pub(super) fn control_to(
        &mut self,
        objects: &Objects,
        purpose: Purpose,
        opcode: Opcode,
        id: EndpointId,
        (sender, class): (&EndpointAddress, Class),
        job: JobId,
    ) -> Op {
        let endpoint = &objects.endpoints[id];
        let mut flags = RequestFlags::empty();
        flags.set(RequestFlags::RELATIVE, endpoint.is_relative());
        let header = header_to(opcode, endpoint, sender, job, flags);
        let flow = self.join_flow(id, endpoint, (sender, class), job);
        Op::control(purpose, endpoint.context, flow, header)
    }

    /// Sends a NO_OP with `tokens` to the target of an operation.
    pub(super) fn send_no_op(&mut self, purpose: Purpose, about: OpKey, tokens: Tokens) {
        let op = &self.ops[about];
        let header = RequestHeader {
            opcode: Opcode::NO_OP,
            flags: op.header.flags & RequestFlags::RELATIVE,
            job_id: op.header.job_id,
            pid: op.header.pid,
            index: op.header.index,
            initiator: op.header.initiator,
            match_bits: tokens.to_bits(),
            ..Default::default()
        };
        self.flows[op.flow].users += 1;
        let control = Op::control(purpose, op.report.context, op.flow, header);
        self.launching.push_back(self.ops.insert(control));
    }

    #[inline(never)]
    pub(super) fn finish_control(&mut self, objects: &mut Objects, key: OpKey) {
        let mut control = self.ops.remove(key);
        let tokens = Tokens::from_bits(control.header.match_bits);
        match control.purpose {
            Purpose::ReadyToRestart => self.outcomes.push(ControlOutcome::Restart {
                path: self.flows[control.flow].path,
                tokens,
                status: status_for_receive(&control),
            }),
            Purpose::Inquiry => self.on_inquiry_end(objects, tokens.initiator, &control),
            Purpose::Query => self.on_query_end(&control),
            Purpose::RendezvousRead => self.on_rendezvous_read_end(key, &mut control),
            Purpose::Cancel | Purpose::Application(_) => {}
        }
    }
}
