//! Peers that disagree about the trailer.
//!
//! No header bit announces a CRC. A NIC that expects none would take it for payload, so it looks
//! for one on the packets that need no open PDC. Either NIC answers a packet that it cannot take
//! with a notice: a NACK that has a trailer, and a vendor code of our own.

use uet_wire::pds::{Flags, Header, Nack, NackCode, NextHeader, PacketType, Prologue, Request};
use uet_wire::split;
use zerocopy::IntoBytes;

use super::{Flow, Passed, Protection, crc};
use crate::ProtectionMode;

const VENDOR_CODE: u8 = b'C';
const NOTICE_SIZE: usize = size_of::<Nack>() + crc::TRAILER;

/// [`Protection::open`] for a NIC with none: it refuses the packets that have a trailer.
#[inline]
pub(crate) fn open_unprotected(flow: &Flow, burst: &mut [u8], segment_size: usize) -> usize {
    let (len, mut packets) = (burst.len(), burst.chunks_mut(segment_size));
    let refused = packets.position(|packet| needs_no_pdc(packet) && crc::is_sealed(flow, packet));
    refused.map_or(len, |index| index * segment_size)
}

/// [`Protection::open`] for a NIC with the trailer. A notice does not pass: it is not for the transport.
#[inline]
pub(crate) fn open_protected(
    protection: &mut dyn Protection,
    flow: &Flow,
    burst: &mut [u8],
    segment_size: usize,
) -> Passed {
    let mut end = burst.len();
    // Only the last packet can differ in size from the first.
    if segment_size == NOTICE_SIZE || end % segment_size == NOTICE_SIZE {
        let mut packets = burst.chunks_mut(segment_size);
        let notice = packets.position(|packet| parse_notice(flow, packet).is_some());
        end = notice.map_or(end, |index| index * segment_size);
    }
    protection.open(flow, &mut burst[..end], segment_size)
}

#[inline]
fn needs_no_pdc(packet: &[u8]) -> bool {
    split::<Prologue>(packet).is_ok_and(|(prologue, _)| match prologue.kind() {
        PacketType::ACK | PacketType::ACK_CC | PacketType::ACK_CCX => false,
        PacketType::NACK | PacketType::RUDI_REQ | PacketType::UUD_REQ => true,
        _ => prologue.has(Flags::SYN),
    })
}

/// The notice for a packet that came along `flow` to a NIC with `own` protection.
pub(crate) fn notice(own: ProtectionMode, flow: &Flow, packet: &[u8]) -> Option<Vec<u8>> {
    let request = match Header::parse(packet).ok()?.0 {
        Header::Request(request, _) => request,
        Header::Control(control) => &control.request,
        _ => return None,
    };
    let nack = Nack {
        prologue: Prologue::new(PacketType::NACK, NextHeader::NONE, Flags::empty()),
        code: match own {
            ProtectionMode::None => NackCode::EXPERIMENTAL_FATAL,
            // The packet may only be damaged. Its sender knows whether it had a trailer.
            ProtectionMode::Crc => NackCode::EXPERIMENTAL_NORMAL,
            // It answers nothing that is not authentic.
            ProtectionMode::Tss => return None,
        },
        vendor_code: VENDOR_CODE,
        psn: request.psn,
        dpdcid: request.spdcid,
        ..Nack::default()
    };
    Some(crc::sealed(&flow.reversed(), nack.as_bytes()))
}

/// What a notice says.
pub struct Notice {
    /// The protection of the NIC that sent it.
    pub theirs: ProtectionMode,
    /// The header of the packet that it answers, as far as the notice tells.
    pub refused: Request,
}

/// The notice that a packet is, if it is one.
#[inline]
pub fn parse_notice(flow: &Flow, packet: &mut [u8]) -> Option<Notice> {
    if packet.len() != NOTICE_SIZE {
        return None;
    }
    let nack = *split::<Nack>(packet).ok()?.0;
    let theirs = match (nack.prologue.kind(), nack.code, nack.vendor_code) {
        (PacketType::NACK, NackCode::EXPERIMENTAL_FATAL, VENDOR_CODE) => ProtectionMode::None,
        (PacketType::NACK, NackCode::EXPERIMENTAL_NORMAL, VENDOR_CODE) => ProtectionMode::Crc,
        _ => return None,
    };
    let refused = Request {
        prologue: Prologue::new(PacketType::RUD_REQ, NextHeader::NONE, Flags::empty()),
        psn: nack.psn,
        spdcid: nack.dpdcid,
        ..Request::default()
    };
    crc::is_sealed(flow, packet).then_some(Notice { theirs, refused })
}
