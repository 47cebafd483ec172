//! The packets of inline sends, worked out before the sends are posted.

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

/// Sends that may leave before they are posted: see [`crate::Ses::head_start`].
#[derive(Clone)]
pub struct HeadStart<'a> {
    pub runway: Runway,
    pub sends: &'a [TxDescriptor],
    /// That of the first send.
    header: StandardRequest,
}

impl HeadStart<'_> {
    /// Shows `visit` each packet's headers, the index of its send, and its part of that one's payload.
    #[inline(always)]
    pub fn for_each_packet(&self, mut visit: impl FnMut(&Headers, usize, Range<usize>)) {
        let (mut header, mut packet) = (self.header, 0);
        for (index, send) in self.sends.iter().enumerate() {
            if index > 0 {
                follow(&mut header, send);
            }
            let mut start = 0;
            loop {
                let end = send.length.min(start + u32::from(self.runway.payload_size));
                let own = position_header(header, start, end - start, end == send.length);
                let headers = Headers(self.runway.header(packet), own);
                visit(&headers, index, start as usize..end as usize);
                (start, packet) = (end, packet + 1);
                if end == send.length {
                    break;
                }
            }
        }
    }
}

/// Makes a header that of the next send, which [`is_like`] its own.
#[inline]
fn follow(header: &mut StandardRequest, send: &TxDescriptor) {
    let id = header.start.message_id().next();
    header.start.message_id.set(id.0);
    if send.opcode == TxOpcode::TAGGED_SEND {
        header.match_bits.set(send.match_bits);
    }
    if send.flags.contains(TxFlags::REMOTE_DATA) {
        header.header_data.set(send.data);
    }
}

/// Whether two sends differ only in cookie, tag, remote data and payload.
#[inline]
fn is_like(first: &TxDescriptor, other: &TxDescriptor) -> bool {
    let shape = |send: &TxDescriptor| (send.opcode, send.segments, send.flags, send.length);
    shape(first) == shape(other) && (first.peer, first.trigger) == (other.peer, other.trigger)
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
    pub fn head_start<'a>(
        &self,
        (now, pds): (Instant, &Pds),
        (id, endpoint): (EndpointId, &Endpoint),
        sends: &'a [TxDescriptor],
        peer: &Peer,
    ) -> Option<HeadStart<'a>> {
        let (descriptor, others) = sends.split_first()?;
        let opcode = plain_send(descriptor)?;
        let (job, status) = admit(endpoint, Some(peer));
        let flow = &self.flows[self.find_flow(id, &peer.entry.address)?];
        let pdc = flow.pdcs[flow.route(Lane::Sends).0 as usize]?;
        let used = self.pdcs[pdc.slot()].as_ref()?;
        let waits = !flow.held.is_empty() || flow.reads > 0 || used.reads > 0;
        if waits || status != Status::OK || endpoint.kind != EndpointKind::RELIABLE {
            return None;
        }
        let is_counted = !counter_of(descriptor, endpoint, CompletionKind::SEND).is_none();
        let is_early = descriptor.flags.contains(TxFlags::INJECT_COMPLETE);
        // Counting one send as it is posted could trigger work that goes before the next.
        let follows = |other| !(is_counted && is_early) && is_like(descriptor, other);
        if !(others.is_empty() || others.iter().all(follows)) {
            return None;
        }
        let outline = Outline {
            count: sends.len() as u32,
            length: descriptor.length,
            next_header: NextHeader::STANDARD_REQUEST,
            header_size: size_of::<StandardRequest>() as u8,
            awaited: !is_early && (is_counted || descriptor.flags.contains(TxFlags::COMPLETION)),
        };
        let runway = pds.runway(now, pdc, outline)?;
        let mut header = header_of(descriptor, opcode, endpoint, peer, job);
        header.start.message_id.set(used.next_message.0);
        Some(HeadStart {
            runway,
            sends,
            header,
        })
    }
}
