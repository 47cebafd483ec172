//! Peers that disagree about the trailer.
//!
//! No header bit announces a CRC. A NIC that expects none would take it for payload, so it looks
//! for one on the packets that need no open PDC. Either NIC answers a packet that it cannot take
//! with a notice: a NACK that has a trailer, and a vendor code of our own.

use uet_wire::pds::{Flags, Header, Nack, NackCode, NextHeader, PacketType, Prologue, Request};
use uet_wire::split;
use zerocopy::IntoBytes;

use super::Route;
use crate::Protection;

const VENDOR_CODE: u8 = b'C';

/// Whether a NIC without protection must look for a trailer on this packet.
#[inline]
pub(crate) fn may_be_first(packet: &[u8]) -> bool {
    split::<Prologue>(packet).is_ok_and(|(prologue, _)| match prologue.kind() {
        PacketType::ACK | PacketType::ACK_CC | PacketType::ACK_CCX => false,
        PacketType::NACK | PacketType::RUDI_REQ | PacketType::UUD_REQ => true,
        _ => prologue.has(Flags::SYN),
    })
}

/// The notice for a packet that came along `route` to a NIC with `own` protection.
pub(crate) fn notice(own: Protection, route: &Route, packet: &[u8]) -> Option<Vec<u8>> {
    let request = match Header::parse(packet).ok()?.0 {
        Header::Request(request, _) => request,
        Header::Control(control) => &control.request,
        _ => return None,
    };
    let nack = Nack {
        prologue: Prologue::new(PacketType::NACK, NextHeader::NONE, Flags::empty()),
        code: match own {
            Protection::None => NackCode::EXPERIMENTAL_FATAL,
            // The packet may only be damaged. Its sender knows whether it had a trailer.
            Protection::Crc => NackCode::EXPERIMENTAL_NORMAL,
        },
        vendor_code: VENDOR_CODE,
        psn: request.psn,
        dpdcid: request.spdcid,
        ..Nack::default()
    };
    let trailer = route.reversed().trailer([nack.as_bytes()].into_iter());
    Some([nack.as_bytes(), &trailer].concat())
}

/// What a notice says.
pub(crate) struct Notice {
    /// The protection of the NIC that sent it.
    pub theirs: Protection,
    /// The header of the packet that it answers, as far as the notice tells.
    pub refused: Request,
}

/// `packet` has had its trailer checked and removed.
pub(crate) fn parse_notice(packet: &[u8]) -> Option<Notice> {
    let (nack, _) = split::<Nack>(packet).ok()?;
    let theirs = match (nack.prologue.kind(), nack.code, nack.vendor_code) {
        (PacketType::NACK, NackCode::EXPERIMENTAL_FATAL, VENDOR_CODE) => Protection::None,
        (PacketType::NACK, NackCode::EXPERIMENTAL_NORMAL, VENDOR_CODE) => Protection::Crc,
        _ => return None,
    };
    let refused = Request {
        prologue: Prologue::new(PacketType::RUD_REQ, NextHeader::NONE, Flags::empty()),
        psn: nack.psn,
        spdcid: nack.dpdcid,
        ..Request::default()
    };
    Some(Notice { theirs, refused })
}
