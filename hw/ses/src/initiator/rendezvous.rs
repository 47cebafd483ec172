//! Rendezvous at the sender: which sends use it, and the target's read of their bytes.
//!
//! ROD keeps to one route, and only the start of a message needs its order. So a long ordered send
//! pushes an eager part there, and its target reads the rest over RUD. The send ends when both have.
//!
//! Until the read comes the send is on no PDC, and waits as a [deferred one](super::deferral) does.

use std::time::Duration;

use uet_pds::{Message, PdcHandle, Pds};
use uet_regmap::address::EndpointAddress;
use uet_regmap::status::Status;
use uet_wire::U24;
use uet_wire::ses::{Opcode, RendezvousExtension, ReturnCode, SendKey, Tokens};

use super::flow::{Flow, Support};
use super::op::{Extension, LocalData, Op, Stage, TargetRead};
use super::{Initiator, OpKey};
use crate::dispatch::{EventContext, Owner};
use crate::objects::Objects;
use crate::responder::Request;
use crate::scatter::Scatter;
use crate::{ContextKey, HostAccess, MAX_PAYLOAD};

/// A read is worth its packets if it has this many times [`crate::Limits::eager_size`] to fetch.
const READ_FACTOR: u64 = 3;
/// The bytes a second that one route is taken to carry, to size an eager part to a round trip.
const ROUTE_RATE: f64 = 1.25e9;

/// The part of a send that its target may read.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SendGrant {
    /// It stays in use until [`Initiator::on_read_end`].
    pub op: OpKey,
    pub offset: u64,
}

/// The shortest eager part.
fn least_eager(objects: &Objects, op: &Op) -> Option<u32> {
    // The context of an operation that has lost its endpoint may be gone.
    let is_posted = matches!(op.payload, LocalData::Memory(_)) && !op.report.endpoint.is_none();
    is_posted.then(|| objects.contexts[op.report.context].limits.eager_size)
}

impl Op {
    fn leaves_enough(&self, eager: u32, least: u32) -> bool {
        u64::from(self.report.length.saturating_sub(eager)) >= READ_FACTOR * u64::from(least)
    }

    /// Makes a deferrable send a rendezvous send, or the reverse.
    fn set_form(&mut self, eager_length: Option<u32>) {
        let token = self.deferral.token;
        let opcode = match (eager_length, self.opcode().is_tagged_send()) {
            (Some(_), true) => Opcode::RENDEZVOUS_TSEND,
            (Some(_), false) => Opcode::RENDEZVOUS_SEND,
            (None, true) => Opcode::DEFERRABLE_TSEND,
            (None, false) => Opcode::DEFERRABLE_SEND,
        };
        self.header.opcode = opcode;
        let tokens = eager_length.map_or(Tokens::unmatched(token).to_bits(), |_| 0);
        self.header.buffer_offset = tokens;
        self.extension = eager_length.map_or(Extension::None, Extension::Rendezvous);
    }

    pub(super) fn rendezvous_extension(&self, eager_length: u32) -> RendezvousExtension {
        RendezvousExtension {
            eager_length: eager_length.into(),
            resource: U24::new(self.header.initiator & 0xFF_FFFF),
            read_key: SendKey::of_token(self.deferral.token).0.into(),
            ..RendezvousExtension::default()
        }
    }

    pub(super) fn is_rendezvous(&self) -> bool {
        matches!(self.extension, Extension::Rendezvous(_))
    }

    /// No PDC has the send any more. Says whether it must still wait for its target's read.
    pub(super) fn awaits_read(&mut self, flow: &mut Flow) -> bool {
        self.end_push(flow);
        let may_be_read = self.status == Status::OK && !self.voided;
        self.stage = match self.deferral.read {
            TargetRead::Open => Stage::BeingRead,
            TargetRead::None if self.is_rendezvous() && may_be_read => Stage::AwaitingTarget,
            _ => return false,
        };
        true
    }

    pub(super) fn end_push(&mut self, flow: &mut Flow) {
        flow.pushed -= u64::from(std::mem::take(&mut self.deferral.pushed));
    }
}

impl Flow {
    /// The bytes that its PDC for sends carries in a round trip, less those that it has already.
    fn room_in_round_trip(&mut self, pds: &Pds, sends: PdcHandle) -> u32 {
        let pdcs = self.pdcs.iter().flatten();
        let round_trips = pdcs.filter_map(|&pdc| pds.shortest_round_trip(pdc));
        self.round_trip = round_trips.chain(self.round_trip).min();
        let bytes = ROUTE_RATE * self.round_trip.unwrap_or(Duration::ZERO).as_secs_f64();
        let room = u64::from(pds.window(sends).min(bytes as u32)).saturating_sub(self.pushed);
        room as u32 / u32::from(MAX_PAYLOAD) * u32::from(MAX_PAYLOAD)
    }
}

impl Initiator {
    /// Finds out whether the flow of a new deferrable send can use rendezvous, if that matters.
    pub(super) fn consider_rendezvous(
        &mut self,
        cx: &mut EventContext<'_, impl HostAccess>,
        key: OpKey,
    ) {
        let op = &self.ops[key];
        let flow = &mut self.flows[op.flow];
        let is_long = |least| op.leaves_enough(least, least);
        if !flow.orders_sends_alone()
            || op.status != Status::OK
            || !least_eager(cx.objects, op).is_some_and(is_long)
        {
            return;
        }
        // Shared memory has no other route.
        let has_routes = || cx.host.lossless_window(&flow.path).is_none();
        if *flow.has_routes.get_or_insert_with(has_routes) {
            self.learn_profile(key);
        }
    }

    /// What a deferrable send puts on `pdc`: all its bytes, or the eager part of a rendezvous.
    #[inline(never)]
    pub(super) fn plan_push(
        &mut self,
        objects: &Objects,
        pds: &Pds,
        pdc: PdcHandle,
        key: OpKey,
    ) -> Message {
        let op = &mut self.ops[key];
        let flow = &mut self.flows[op.flow];
        // A send whose PDC has failed may now face another process, so it chooses again.
        let is_possible = flow.has_routes == Some(true) && flow.hpc == Support::Yes;
        if (is_possible || op.is_rendezvous()) && !op.deferral.restarted {
            op.end_push(flow);
            let eager_length = least_eager(objects, op)
                .filter(|&least| is_possible && op.leaves_enough(least, least))
                .and_then(|least| {
                    let eager = flow.room_in_round_trip(pds, pdc).max(least);
                    op.leaves_enough(eager, least).then_some(eager)
                });
            op.set_form(eager_length);
            op.deferral.pushed = eager_length.unwrap_or(op.length());
            flow.pushed += u64::from(op.deferral.pushed);
            self.rendezvous_sends += u64::from(op.is_rendezvous());
        }
        let mut message = op.message(Owner::Op(key).into());
        if let Extension::Rendezvous(eager_length) = op.extension {
            message.length = eager_length;
        }
        message
    }

    /// The rendezvous send that a request names, if the request comes from that send's own target.
    fn named_by(&self, token: u32, request: &Request<'_>) -> Option<OpKey> {
        let &key = self.tokens.get(&token)?;
        let (op, named) = (&self.ops[key], request.target());
        let flow = &self.flows[op.flow];
        let own = EndpointAddress::of_initiator(flow.path.remote, op.header.initiator);
        let is_target = flow.path == *request.path
            && flow.name.peer == request.source()
            && op.header.job_id == request.header.job_id;
        (op.is_rendezvous() && is_target && (named.pid, named.index) == (own.pid, own.index))
            .then_some(key)
    }

    /// Checks a read of a send, which may be read once. As with regions, a key that is another's
    /// is not told from one that is unknown.
    pub fn open_read(&mut self, token: u32, read: &Request<'_>) -> Result<SendGrant, ReturnCode> {
        let is_unread = |&key: &OpKey| {
            self.ops[key].deferral.read == TargetRead::None && self.readable(key).is_ok()
        };
        let key = (self.named_by(token, read).filter(is_unread)).ok_or(ReturnCode::BAD_MKEY)?;
        let op = &mut self.ops[key];
        let offset = read.header.buffer_offset;
        if offset.saturating_add(read.length.into()) > op.report.length.into() {
            return Err(ReturnCode::BAD_ADDR);
        }
        op.deferral.read = TargetRead::Open;
        if op.stage == Stage::AwaitingTarget {
            op.stage = Stage::BeingRead;
        }
        Ok(SendGrant { op: key, offset })
    }

    /// The memory of a send that is being read, unless it has failed or lost its endpoint since.
    pub fn readable(&self, key: OpKey) -> Result<(ContextKey, &Scatter), ReturnCode> {
        let op = &self.ops[key];
        match &op.payload {
            LocalData::Memory(memory) if op.status == Status::OK && !op.voided => {
                Ok((op.report.context, memory))
            }
            _ => Err(ReturnCode::CANCELLED),
        }
    }

    /// The target wants no more of a send's bytes.
    pub fn on_cancel(&mut self, objects: &mut Objects, token: u32, cancel: &Request<'_>) {
        if let Some(key) = self.named_by(token, cancel) {
            self.on_read_abandoned(key);
            if self.ops[key].stage == Stage::AwaitingTarget {
                self.finish(objects, key);
            }
        }
    }

    pub fn on_read_abandoned(&mut self, key: OpKey) {
        self.ops[key].refuse(ReturnCode::CANCELLED);
    }

    /// The target has acknowledged all that it read, or `status` says why not.
    pub fn on_read_end(&mut self, objects: &mut Objects, key: OpKey, status: Status) {
        let op = &mut self.ops[key];
        op.deferral.read = TargetRead::Ended;
        op.fail(status);
        if op.stage == Stage::BeingRead {
            self.finish(objects, key);
        }
    }
}
