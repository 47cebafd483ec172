//! The packets of an inline send, worked out before the send is posted.

use std::ops::Range;

use uet_pds::{Instant, Outline, Pds, Runway};
use uet_regmap::admin::EndpointKind;
use uet_regmap::completion::CompletionKind;
use uet_regmap::descriptor::{TxDescriptor, TxFlags, TxOpcode};
use uet_regmap::ids::EndpointId;
use uet_regmap::status::Status;
use uet_wire::pds::{NextHeader, Request};
use uet_wire::ses::{Opcode, StandardRequest};
use zerocopy::{Immutable, IntoBytes};

use super::flow::Lane;
use super::op::position_header;
use super::post::{admit, counter_of, header_of};
use super::{Initiator, Peer};
use crate::objects::endpoint::Endpoint;

/// All that precedes a packet's payload.
#[derive(Clone, Copy, Default, IntoBytes, Immutable)]
#[repr(C)]
pub struct Headers(Request, StandardRequest);

/// A send that may leave before it is posted: see [`crate::Ses::head_start`].
pub struct HeadStart {
    pub runway: Runway,
    header: StandardRequest,
}

impl HeadStart {
    /// A packet's headers, and its part of the payload.
    #[inline(always)]
    pub fn packet(&self, packet: u32) -> (Headers, Range<usize>) {
        let (length, size) = (self.header.request_length.get(), self.runway.payload_size);
        let start = packet * u32::from(size);
        let end = length.min(start + u32::from(size));
        let header = position_header(self.header, start, end - start, end == length);
        (
            Headers(self.runway.header(packet), header),
            start as usize..end as usize,
        )
    }
}

/// The opcode of a send that is posted and launched in one go, whatever its target does.
#[inline]
fn plain_send(descriptor: &TxDescriptor) -> Option<Opcode> {
    let telling = TxFlags::INLINE | TxFlags::FENCE | TxFlags::MATCH_COMPLETE;
    let trigger = &descriptor.trigger;
    let is_plain = descriptor.flags & telling == TxFlags::INLINE
        && trigger.counter.is_none()
        && trigger.completion_counter.is_none();
    match descriptor.opcode {
        TxOpcode::SEND if is_plain => Some(Opcode::SEND),
        TxOpcode::TAGGED_SEND if is_plain => Some(Opcode::TAGGED_SEND),
        _ => None,
    }
}

impl Initiator {
    #[inline(always)]
    pub fn head_start(
        &self,
        (now, pds): (Instant, &Pds),
        (id, endpoint): (EndpointId, &Endpoint),
        descriptor: &TxDescriptor,
        peer: &Peer,
    ) -> Option<HeadStart> {
        let opcode = plain_send(descriptor)?;
        let (job, status) = admit(endpoint, Some(peer));
        let flow = &self.flows[self.find_flow(id, &peer.entry.address)?];
        let pdc = flow.pdcs[flow.route(Lane::Sends).0 as usize]?;
        let used = self.pdcs[pdc.slot()].as_ref()?;
        let waits = !flow.held.is_empty() || flow.reads > 0 || used.reads > 0;
        if waits || status != Status::OK || endpoint.kind != EndpointKind::RELIABLE {
            return None;
        }
        let is_reported = descriptor.flags.contains(TxFlags::COMPLETION)
            || !counter_of(descriptor, endpoint, CompletionKind::SEND).is_none();
        let outline = Outline {
            length: descriptor.length,
            next_header: NextHeader::STANDARD_REQUEST,
            header_size: size_of::<StandardRequest>() as u8,
            awaited: is_reported && !descriptor.flags.contains(TxFlags::INJECT_COMPLETE),
        };
        let runway = pds.runway(now, pdc, outline)?;
        let mut header = header_of(descriptor, opcode, endpoint, peer, job);
        header.start.message_id.set(used.next_message.0);
        Some(HeadStart { runway, header })
    }
}
