//! Routes what the packet delivery sublayer reports to the initiator or the target.

use std::ops::Range;

use uet_pds::{
    Cause, Chunk, Delivery, Fate, Handle, Instant, PacketSource, PdcHandle, Stride, StrideTaker,
    Upper, Verdict,
};
use uet_regmap::status::Status;
use uet_wire::pds::NextHeader;
use uet_wire::ses::{DataResponse, Opcode, RequestStart, Response, ReturnCode, Tokens};
use uet_wire::split;

use crate::initiator::{Initiator, OpKey};
use crate::objects::Objects;
use crate::table::Key;
use crate::target::{Position, ReplyKey, Request, Target, refusal};
use crate::{Host, Link, MIN_PAYLOAD};

/// What every step of the initiator and the target works with.
pub(crate) struct Env<'a, H> {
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
    }
}

pub(crate) struct Dispatch<'a, H> {
    pub env: Env<'a, H>,
    pub initiator: &'a mut Initiator,
    pub target: &'a mut Target,
    /// The packets being received.
    pub batch: &'a [u8],
}

impl<H: Host> Dispatch<'_, H> {
    #[inline(always)]
    fn on_request(&mut self, delivery: Delivery<'_>, body: &[u8]) -> Verdict {
        let read_size = || {
            self.env
                .host
                .payload_size(delivery.path)
                .unwrap_or(MIN_PAYLOAD)
        };
        let Some(request) = Request::parse(body, delivery.path, read_size) else {
            return Verdict::Malformed;
        };
        let tokens = Tokens::from_bits(request.header.match_bits.get());
        let result = match request.opcode() {
            Opcode::DEFERRABLE_RTR => {
                self.initiator
                    .on_ready_to_restart(self.env.objects, delivery.path, request.header)
            }
            Opcode::NO_OP
                if tokens.initiator == 0 || self.target.holds_deferred(delivery.path, tokens) =>
            {
                Ok(())
            }
            Opcode::NO_OP => Err(ReturnCode::NO_MATCH),
            _ => {
                let position = Position::from(&delivery);
                return self
                    .target
                    .on_request(&mut self.env, &request, position, self.batch);
            }
        };
        result.map_or_else(|code| request.refused(code), |()| request.accepted())
    }
}

impl<H: Host> Upper for Dispatch<'_, H> {
    #[inline(always)]
    fn deliver(&mut self, delivery: Delivery<'_>, body: &[u8]) -> Verdict {
        let verdict = match (delivery.next_header, delivery.at_target) {
            (NextHeader::STANDARD_REQUEST, true) => return self.on_request(delivery, body),
            (NextHeader::RESPONSE_DATA, false) => {
                split::<DataResponse>(body).map(|(response, data)| {
                    self.initiator
                        .on_read_data(&mut self.env, delivery.pdc, response, data)
                })
            }
            // This NIC's address does not offer the optimized headers.
            (NextHeader::SMALL_REQUEST | NextHeader::MEDIUM_REQUEST, true) => {
                split::<RequestStart>(body).map(|(start, _)| {
                    Verdict::Guaranteed(refusal(start, ReturnCode::UNSUPPORTED_OP))
                })
            }
            _ => Ok(Verdict::Malformed),
        };
        verdict.unwrap_or(Verdict::Malformed)
    }

    fn response(&mut self, chunk: Chunk, next_header: NextHeader, body: &[u8]) {
        if let Owner::Op(key) = chunk.handle.into() {
            self.initiator
                .on_response(self.env.host, key, chunk, next_header, body);
        }
    }

    #[inline]
    fn acknowledged(&mut self, chunk: Chunk) {
        match chunk.handle.into() {
            Owner::Op(key) => self.initiator.on_acknowledged(self.env.objects, key, chunk),
            Owner::Reply(key) => self
                .target
                .replies
                .settle(self.env.objects, key, chunk.length),
        }
    }

    fn failed(&mut self, handle: Handle, fate: Fate) {
        if let Owner::Op(key) = handle.into() {
            self.initiator.on_failed(self.env.objects, key, fate);
        }
    }

    fn expects(&self, pdc: PdcHandle) -> bool {
        self.initiator.expects(pdc) || self.target.expects(pdc)
    }

    fn closed(&mut self, pdc: PdcHandle, cause: Option<Cause>) {
        self.initiator.on_closed(self.env.objects, pdc, cause);
        self.target.on_closed(
            &mut self.env,
            pdc,
            cause.map_or(Status::SENDER_ABORTED, status_of),
        );
    }
}

/// Takes the middle of a long message.
impl<H: Host> StrideTaker for &mut Dispatch<'_, H> {
    #[inline(always)]
    fn take<'a>(
        self,
        delivery: Delivery<'_>,
        body: &'a [u8],
        later: impl Iterator<Item = &'a [u8]>,
    ) -> (u32, Option<Response>) {
        match (delivery.next_header, delivery.at_target) {
            (NextHeader::STANDARD_REQUEST, true) => {
                // Only a read's first packet asks for the size, and that one is no middle.
                let Some(first) = Request::parse(body, delivery.path, || MIN_PAYLOAD) else {
                    return (0, None);
                };
                let at = (&first, Position::from(&delivery));
                #[allow(clippy::map_identity, reason = "it shortens the lifetime")]
                let later = later.map(|body| body);
                let count = (self.target).take_middles(&mut self.env, at, later, self.batch);
                (count, Some(first.default_response()))
            }
            (NextHeader::RESPONSE_DATA, false) => {
                let bodies = std::iter::once(body).chain(later);
                (
                    self.initiator
                        .take_read_middles(self.env.host, delivery.pdc, bodies),
                    None,
                )
            }
            _ => (0, None),
        }
    }
}

/// Takes short sends for which receives are posted.
pub(crate) struct Expected<'a, H> {
    pub env: Env<'a, H>,
    pub target: &'a mut Target,
}

impl<H: Host> StrideTaker for Expected<'_, H> {
    #[inline(always)]
    fn take<'a>(
        mut self,
        delivery: Delivery<'_>,
        body: &'a [u8],
        later: impl Iterator<Item = &'a [u8]>,
    ) -> (u32, Option<Response>) {
        match (delivery.next_header, delivery.at_target) {
            (NextHeader::STANDARD_REQUEST, true) => {
                (self.target).take_expected(&mut self.env, delivery.path, (body, later))
            }
            _ => (0, None),
        }
    }
}

/// Fills packets as they are sent.
pub(crate) struct Contents<'a> {
    pub objects: &'a Objects,
    pub initiator: &'a Initiator,
    pub target: &'a Target,
}

impl<L: Link> PacketSource<L> for Contents<'_> {
    #[inline]
    fn is_abandoned(&self, handle: Handle) -> bool {
        match handle.into() {
            Owner::Op(key) => self.initiator.is_abandoned(key),
            Owner::Reply(key) => self.target.replies.is_refused(key),
        }
    }

    #[inline(always)]
    fn write(&mut self, chunk: Chunk, part: Range<u32>, link: &mut L) {
        match chunk.handle.into() {
            Owner::Op(key) => self.initiator.write(key, chunk, part, link),
            Owner::Reply(key) => self
                .target
                .replies
                .write(self.objects, key, chunk, part, link),
        }
    }

    #[inline(never)]
    fn write_stride(&mut self, stride: &Stride<'_>, payload: u16, link: &mut L) {
        let is_written = match stride.chunk.handle.into() {
            Owner::Op(key) => self.initiator.write_stride(key, stride, link),
            Owner::Reply(key) => {
                (self.target.replies).write_stride(self.objects, key, stride, link)
            }
        };
        if !is_written {
            stride.unroll(link, |chunk, link| {
                self.write(chunk, 0..payload.into(), link)
            });
        }
    }
}
