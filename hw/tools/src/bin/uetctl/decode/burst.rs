//! Splits a burst back into packets.
//!
//! A capture on a host sees a segmentation-offload send as one long datagram, and does not record
//! the segment size. The size is the distance to the second packet's header.

use uet_wire::pds::{Header, NextHeader, Request};
use uet_wire::ses::{RequestFlags, StandardRequest};
use uet_wire::{split as view, tss};

use super::datagram::Datagram;
use super::packet;

/// Packets of one burst have PSNs this close.
const NEAR: u32 = 1024;
/// One counter serves all of a NIC's peers, and a receiver may join bursts that were sent apart.
const NEAR_COUNTER: u64 = 1 << 24;
const CRC: usize = 4;

/// The captured bytes, and the length on the wire, of each packet that was captured at all.
pub fn split<'a>(datagram: &Datagram<'a>) -> Vec<(&'a [u8], usize)> {
    let Datagram {
        payload, length, ..
    } = *datagram;
    let Some(size) = segment_size(payload) else {
        return vec![(payload, length)];
    };
    let packets = payload.chunks(size).zip((0..).step_by(size));
    packets
        .map(|(bytes, start)| (bytes, size.min(length - start)))
        .collect()
}

fn segment_size(bytes: &[u8]) -> Option<usize> {
    if let Some(first) = tss::Header::parse(bytes) {
        return (uet_tss::OVERHEAD..bytes.len()).find(|&at| is_sealed_later(first, &bytes[at..]));
    }
    let (Header::Request(first, _), rest) = Header::parse(bytes).ok()? else {
        return None;
    };
    let header = bytes.len() - rest.len();
    let next_request = (header..bytes.len()).find(|&at| continues(first, &bytes[at..]));
    next_request.or_else(|| {
        let end = header + stated_length(first, rest)?;
        [end, end + CRC]
            .into_iter()
            .find(|&at| bytes.get(at..).is_some_and(packet::is_plausible))
    })
}

/// Whether `bytes` start with a later packet of the same sender.
fn is_sealed_later(first: &tss::Header, bytes: &[u8]) -> bool {
    tss::Header::parse(bytes).is_some_and(|next| {
        let distance = next.tsc.get().wrapping_sub(first.tsc.get());
        next.ssi == first.ssi && (1..NEAR_COUNTER).contains(&distance)
    })
}

/// Whether `bytes` start with another request of the same PDC.
fn continues(first: &Request, bytes: &[u8]) -> bool {
    view::<Request>(bytes).is_ok_and(|(next, _)| {
        next.spdcid == first.spdcid
            && next.prologue.kind() == first.prologue.kind()
            && (1..NEAR).contains(&(next.psn() - first.psn()).unsigned_abs())
            && packet::is_plausible(bytes)
    })
}

/// The length of the SES header and payload, where the header tells.
fn stated_length(request: &Request, rest: &[u8]) -> Option<usize> {
    if request.prologue.next_header() != NextHeader::STANDARD_REQUEST {
        return None;
    }
    let (ses, _) = view::<StandardRequest>(rest).ok()?;
    let whole = ses
        .start
        .has(RequestFlags::EOM)
        .then(|| ses.request_length.get() as usize);
    Some(size_of::<StandardRequest>() + ses.payload_length().map(usize::from).or(whole)?)
}
