//! Finds the headers of one packet.

use uet_wire::pds::{Fragment, Header, NextHeader, PacketType, Prologue, Uud};
use uet_wire::rails::RailProbe;
use uet_wire::ses::{RequestStart, ResponseStart};
use uet_wire::{ParseError, split, tss};

use super::fields::Fields;
use super::{pds, ses};

/// Adds the packet's fields, as far as they can be read.
pub fn describe(packet: &[u8], fields: &mut Fields) -> Result<(), ParseError> {
    let (prologue, _) = split::<Prologue>(packet)?;
    fields.code("type", prologue.kind());
    let (header, rest) = Header::parse(packet)?;
    pds::describe(fields, header, &packet[..packet.len() - rest.len()]);
    if let (Header::Control(_), _) | (Header::Nack(_), NextHeader::NONE) =
        (header, prologue.next_header())
    {
        return Ok(());
    }
    fields.code("next_header", prologue.next_header());
    if let Some(probe) = RailProbe::parse(packet) {
        pds::rail_probe(fields, probe);
        return Ok(());
    }
    if prologue.next_header() != NextHeader::FRAGMENT {
        return ses::describe(fields, prologue.next_header(), rest);
    }
    let (fragment, rest) = split(rest)?;
    pds::fragment(fields, fragment);
    ses::describe(fields, fragment.next_header, rest)
}

pub fn is_protected(packet: &[u8]) -> bool {
    split::<Prologue>(packet).is_ok_and(|(prologue, _)| prologue.kind() == PacketType::TSS)
}

/// Whether a packet of `length` bytes starts with a TSS header that has no reserved bit set.
pub fn is_plausible_tss(packet: &[u8], length: usize) -> bool {
    length >= uet_tss::OVERHEAD + size_of::<Uud>()
        && tss::Header::parse(packet).is_some_and(|it| {
            *it == tss::Header::new(it.sdi.get(), it.an(), it.ssi.get(), it.tsc.get())
        })
}

/// Whether every code in the headers is one that `uet_wire` knows.
pub fn is_plausible(packet: &[u8]) -> bool {
    let (Ok((prologue, _)), Ok((header, rest))) =
        (split::<Prologue>(packet), Header::parse(packet))
    else {
        return false;
    };
    match (header, prologue.next_header()) {
        (Header::Control(_), _) => prologue.control_type().name().is_some(),
        (Header::Nack(nack), next) => next == NextHeader::NONE && nack.code.name().is_some(),
        (Header::Ack(..), NextHeader::NONE) => true,
        (Header::Request(..), NextHeader::FRAGMENT) => split::<Fragment>(rest)
            .is_ok_and(|(fragment, rest)| is_plausible_ses(fragment.next_header, rest)),
        (Header::Uud(_), NextHeader::RAIL_PROBE) => RailProbe::parse(packet).is_some(),
        (_, next) => is_plausible_ses(next, rest),
    }
}

fn is_plausible_ses(next: NextHeader, bytes: &[u8]) -> bool {
    match next {
        NextHeader::SMALL_REQUEST | NextHeader::MEDIUM_REQUEST | NextHeader::STANDARD_REQUEST => {
            split::<RequestStart>(bytes)
                .is_ok_and(|(start, _)| start.version() == 0 && start.opcode().name().is_some())
        }
        NextHeader::RESPONSE | NextHeader::RESPONSE_DATA | NextHeader::SMALL_RESPONSE_DATA => {
            split::<ResponseStart>(bytes)
                .is_ok_and(|(start, _)| start.version() == 0 && start.opcode().name().is_some())
        }
        _ => false,
    }
}
