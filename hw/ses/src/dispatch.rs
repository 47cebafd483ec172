//! Routes what the packet delivery sublayer reports to the initiator or the responder.

use uet_pds::{
    Cause, Chunk, Delivery, DeliveryHeader, Followers, Handle, IncomingPackets, Instant,
    Observation, OutgoingPackets, PacketSource, Path, PdcHandle, RetrySafety, Upper, Verdict,
};
use uet_regmap::status::Status;

use uet_wire::pds::NextHeader;
use uet_wire::ses::{Format, Opcode, RENDEZVOUS_QUERY, ReturnCode, SendKey, Tokens};

use crate::initiator::{Initiator, OpKey};
use crate::objects::Objects;
use crate::responder::{BurstState, ReplyKey, Request, Responder, guaranteed};
use crate::stateless::StatelessCounters;
use crate::table::Key;
use crate::{BurstSink, HostAccess, MIN_PAYLOAD};

/// What every step of the initiator and the responder works with.
pub(crate) struct EventContext<'a, H> {
    pub now: Instant,
    pub objects: &'a mut Objects,
    pub host: &'a mut H,
}

/// What a PDC's message is.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Owner {
    Op(OpKey),
    Reply(ReplyKey),
}

const REPLY_BIT: u32 = 1 << 31;

impl From<Owner> for Handle {
    fn from(owner: Owner) -> Self {
        match owner {
            Owner::Op(key) => Self(key.number()),
            Owner::Reply(key) => Self(key.number() | REPLY_BIT),
        }
    }
}

impl From<Handle> for Owner {
    fn from(Handle(bits): Handle) -> Self {
        match bits & REPLY_BIT {
            0 => Self::Op(OpKey::from_number(bits)),
            _ => Self::Reply(ReplyKey::from_number(bits & !REPLY_BIT)),
        }
    }
}

pub(crate) fn status_of(cause: Cause) -> Status {
    match cause {
        Cause::Silence => Status::TIMED_OUT,
        Cause::Reset | Cause::Rejected => Status::PEER_RESET,
        Cause::PortClosed => Status::PORT_CLOSED,
        Cause::Unreachable => Status::UNREACHABLE,
        Cause::PathMtu => Status::PATH_MTU,
        Cause::Protection => Status::PROTECTION_MISMATCH,
        Cause::Congestion => Status::CONGESTION_MISMATCH,
    }
}

pub(crate) struct Dispatch<'a, H> {
    pub cx: EventContext<'a, H>,
    pub initiator: &'a mut Initiator,
    pub responder: &'a mut Responder,
    pub stateless: &'a mut StatelessCounters,
}

impl<H: HostAccess> Dispatch<'_, H> {
    #[inline(always)]
    fn on_request<'a, 'p: 'a>(
        &mut self,
        delivery: &Delivery<'a>,
        state: &mut BurstState<'a>,
        (format, body): (Format, &'a [u8]),
        later: &mut Followers<impl Iterator<Item = &'p [u8]> + Clone>,
    ) -> Verdict {
        let read_size = || {
            self.cx
                .host
                .payload_size(delivery.path)
                .unwrap_or(MIN_PAYLOAD)
        };
        let Some(request) = Request::parse(format, body, delivery.path, read_size) else {
            return Verdict::Malformed;
        };
        if !(self.stateless).check_binding(delivery.path, &request.header) {
            return Verdict::Malformed;
        }
        let result = match request.opcode() {
            Opcode::DEFERRABLE_RTR if request.suits_format() => {
                self.initiator
                    .on_ready_to_restart(self.cx.objects, delivery.path, &request.header)
            }
            Opcode::NO_OP => return self.on_no_op(&request),
            _ => {
                let (cx, sends) = (&mut self.cx, &mut *self.initiator);
                return self.responder.on_request(cx, sends, state, &request, later);
            }
        };
        result.map_or_else(|code| request.refused(code), |()| request.accepted())
    }

    /// Its `match_bits` may make it a query, the cancel of a rendezvous, or an inquiry.
    #[inline(never)]
    fn on_no_op(&mut self, request: &Request<'_>) -> Verdict {
        let bits = request.header.match_bits;
        let tokens = Tokens::from_bits(bits);
        match SendKey(bits).token() {
            _ if bits == RENDEZVOUS_QUERY.into() => {
                return Verdict::Guaranteed(guaranteed(
                    request.addressee().answer(RENDEZVOUS_QUERY),
                ));
            }
            // No send has token 0, and every inquiry has it in that half.
            Some(token @ 1..) => self.initiator.on_cancel(self.cx.objects, token, request),
            _ if tokens.initiator == 0 || self.responder.holds_deferred(request.path, tokens) => {}
            _ => return request.refused(ReturnCode::NO_MATCH),
        }
        request.accepted()
    }
}

impl<H: HostAccess> Upper for Dispatch<'_, H> {
    #[inline]
    fn deliver<'a>(
        &mut self,
        delivery: Delivery<'_>,
        burst: &mut IncomingPackets<'a, '_, impl Iterator<Item = &'a [u8]> + Clone>,
    ) {
        let late_copies = self.cx.objects.late.copies.count();
        match (
            Format::of(delivery.next_header),
            delivery.next_header,
            delivery.at_target,
        ) {
            (Some(format), _, true) => {
                let mut state = BurstState::new(&delivery, late_copies);
                burst.judge_each(
                    #[inline(always)]
                    |body, later| self.on_request(&delivery, &mut state, (format, body), later),
                );
                self.responder.end_burst(self.cx.host, &mut state);
            }
            (_, NextHeader::RESPONSE_DATA, false) => {
                burst.judge_each(|body, later| {
                    (self.initiator).on_read_data(&mut self.cx, delivery.pdc, body, later)
                });
            }
            (_, NextHeader::SMALL_RESPONSE_DATA, false) => {
                burst.judge_each(|body, _| {
                    (self.initiator).on_small_read_data(&mut self.cx, delivery.pdc, body)
                });
            }
            _ => burst.judge_each(|_, _| Verdict::Malformed),
        }
        if self.cx.objects.late.copies.count() != late_copies {
            burst.suspend();
        }
    }

    fn response(&mut self, chunk: Chunk, next_header: NextHeader, body: &[u8]) {
        if let Owner::Op(key) = chunk.handle.into() {
            self.initiator
                .on_response(self.cx.host, key, chunk, next_header, body);
        }
    }

    #[inline(always)]
    fn acknowledged(&mut self, chunk: Chunk) {
        match chunk.handle.into() {
            Owner::Op(key) => self.initiator.on_acknowledged(&mut self.cx, key, chunk),
            Owner::Reply(key) => {
                let replies = &mut self.responder.replies;
                replies.on_acknowledged(self.cx.objects, self.initiator, key, chunk.length)
            }
        }
    }

    fn failing(&mut self, pdc: &Observation) {
        self.cx.objects.incidents.on_failing(self.cx.now, pdc);
    }

    fn failed(&mut self, handle: Handle, safety: RetrySafety) {
        if let Owner::Op(key) = handle.into() {
            self.initiator.on_failed(self.cx.objects, key, safety);
        }
    }

    fn expects(&self, pdc: PdcHandle) -> bool {
        self.initiator.expects(pdc) || self.responder.expects(pdc)
    }

    fn is_stopped(&mut self, path: &Path) -> bool {
        self.cx.host.is_stopped(path)
    }

    fn unheard(&mut self, path: &Path) {
        self.cx.host.unheard(path);
    }

    fn closed(&mut self, pdc: PdcHandle, cause: Option<Cause>) {
        self.initiator.on_closed(self.cx.objects, pdc, cause);
        self.responder.on_closed(
            &mut self.cx,
            pdc,
            cause.map_or(Status::SENDER_ABORTED, status_of),
        );
        let status = status_of(cause.unwrap_or(Cause::Reset));
        (self.responder.replies).on_closed(self.cx.objects, self.initiator, pdc, status);
    }
}

/// Fills packets as they are sent.
pub(crate) struct Contents<'a> {
    pub objects: &'a Objects,
    pub initiator: &'a mut Initiator,
    pub responder: &'a Responder,
}

impl<S: BurstSink> PacketSource<S> for Contents<'_> {
    #[inline]
    fn is_abandoned(&self, handle: Handle) -> bool {
        match handle.into() {
            Owner::Op(key) => self.initiator.is_abandoned(key),
            Owner::Reply(key) => self.responder.replies.is_refused(self.initiator, key),
        }
    }

    #[inline(always)]
    fn fill(&mut self, burst: &OutgoingPackets<'_, impl DeliveryHeader>, sink: &mut S) {
        match burst.chunk.handle.into() {
            Owner::Op(key) => self.initiator.fill(key, burst, sink),
            Owner::Reply(key) => {
                (self.responder.replies).fill(self.objects, self.initiator, key, burst, sink)
            }
        }
    }
}
