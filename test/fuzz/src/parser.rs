//! Any bytes as a packet. The headers that are found must be exactly the bytes that were consumed,
//! whatever follows them, and every field must be readable. The same bytes also serve as a TSS
//! packet, as a key file, and as damage to a key file.

use std::hint::black_box;
use std::net::SocketAddr;

use uet_regmap::ids::JobId;
use uet_tss::file::text;
use uet_tss::{Keyring, Opener, Scope};
use uet_wire::pds::{self, CcState, NextHeader, PacketType};
use uet_wire::ses::{self, Extension, Format, RequestHeader, RequestStart};
use uet_wire::{Flow, ParseError, tss};
use zerocopy::IntoBytes;

use crate::input::Input;
use crate::keys;

/// The state that follows the header of a NACK_CCX, which no view shows.
const NACK_STATE: usize = 16;

fn optional<H: IntoBytes + zerocopy::Immutable>(header: Option<&H>) -> &[u8] {
    header.map_or(&[], IntoBytes::as_bytes)
}

/// A PDS header's bytes, and the SES header that it announces.
fn read_pds(header: pds::Header<'_>) -> (Vec<u8>, NextHeader) {
    match header {
        pds::Header::Request(request, credit) => {
            black_box((request.destination(), request.clear_psn(), request.is_rod()));
            let bytes = [request.as_bytes(), optional(credit)].concat();
            (bytes, request.prologue.next_header())
        }
        pds::Header::Ack(ack, sack, state) => {
            assert_ne!(ack.ack_psn().is_some(), ack.probe_opaque().is_some());
            let state = match state {
                CcState::None => &[],
                CcState::Nscc(state) => state.as_bytes(),
                CcState::Credit(state) => state.as_bytes(),
                CcState::Other(state) => state,
            };
            let bytes = [ack.as_bytes(), optional(sack), state].concat();
            (bytes, ack.prologue.next_header())
        }
        pds::Header::Nack(nack) => (nack.as_bytes().into(), NextHeader::NONE),
        pds::Header::Control(control) => {
            black_box((control.probe_opaque(), control.request.destination()));
            (control.as_bytes().into(), NextHeader::NONE)
        }
        pds::Header::Rudi(rudi) => (rudi.as_bytes().into(), rudi.prologue.next_header()),
        pds::Header::Uud(uud) => (uud.as_bytes().into(), uud.prologue.next_header()),
    }
}

fn read_request(start: &RequestStart, header: &[u8], extension: Extension<'_>) -> Vec<u8> {
    assert!(start.pid().max(start.index()) < 1 << 12 && start.short_length() < 1 << 14);
    black_box((start.opcode(), start.version(), start.flags()));
    match extension {
        Extension::None => header.into(),
        Extension::Atomic(atomic, values) => [header, atomic.as_bytes(), optional(values)].concat(),
        Extension::Rendezvous(rendezvous) => {
            assert!(rendezvous.pid().max(rendezvous.index()) < 1 << 12);
            [header, rendezvous.as_bytes()].concat()
        }
    }
}

fn read_ses(header: ses::Header<'_>) -> Vec<u8> {
    match header {
        ses::Header::None => Vec::new(),
        ses::Header::Small(small, more) => read_request(&small.start, small.as_bytes(), more),
        ses::Header::Medium(medium, more) => read_request(&medium.start, medium.as_bytes(), more),
        ses::Header::Standard(request, more) => {
            // The two share their bytes.
            assert!(request.header_data().is_none() || request.payload_length().is_none());
            black_box(request.message_offset());
            read_request(&request.start, request.as_bytes(), more)
        }
        ses::Header::Response(response) => response.as_bytes().into(),
        ses::Header::Data(response) => {
            assert!(response.payload_length() < 1 << 14);
            response.as_bytes().into()
        }
        ses::Header::SmallData(response) => {
            assert!(response.payload_length() < 1 << 14);
            response.as_bytes().into()
        }
    }
}

/// In each format, what is parsed can be emitted and parsed again.
fn read_request_header(bytes: &[u8]) {
    for format in [Format::Small, Format::Medium, Format::Standard] {
        if let Ok((header, rest)) = RequestHeader::parse(format, bytes) {
            let mut emitted = vec![0; bytes.len() - rest.len()];
            header.emit(&mut emitted);
            assert_eq!(
                RequestHeader::parse(format, &emitted),
                Ok((header, &[][..]))
            );
        }
    }
}

/// The size of a packet's headers.
fn parse(packet: &[u8]) -> Result<usize, ParseError> {
    let (header, body) = pds::Header::parse(packet)?;
    let (bytes, next) = read_pds(header);
    let hidden = match header {
        pds::Header::Nack(nack) if nack.prologue.kind() == PacketType::NACK_CCX => NACK_STATE,
        _ => 0,
    };
    assert!(packet.starts_with(&bytes) && packet[bytes.len() + hidden..] == *body);
    let (header, payload) = ses::Header::parse(next, body)?;
    assert_eq!([&read_ses(header), payload].concat(), body);
    Ok(packet.len() - payload.len())
}

/// Nothing that the fuzzer makes up has the right tag.
fn read_tss(packet: &[u8]) {
    let Some(header) = tss::Header::parse(packet) else {
        return;
    };
    assert!(packet.starts_with(header.as_bytes()));
    let tsc = u64::from(header.epoch()) << 48 | header.counter();
    assert_eq!(header.next().tsc.get(), tsc.wrapping_add(1));
    let end = SocketAddr::new(uet_link::Interface::LOOPBACK.ip, 1);
    let flow = Flow {
        source: end,
        destination: end,
    };
    let mut opener = Opener::new(keys::site().into());
    for size in [packet.len(), packet.len() / 2, 1] {
        assert!(opener.open(&flow, &mut packet.to_vec(), size).is_none());
    }
    assert!(opener.peek(packet).is_none());
}

/// What is read can be written and read again.
fn read_key_file(bytes: &[u8]) -> Option<Keyring> {
    let parsed = text::parse(bytes).inspect_err(|error| assert!(!error.to_string().is_empty()));
    let keyring = parsed.ok()?;
    assert_eq!(
        text::parse(text::format(&keyring).as_bytes()).as_ref(),
        Ok(&keyring)
    );
    Some(keyring)
}

/// Damage may cost a file whole lines, but changes no key.
fn damage_key_file(input: &mut Input) {
    let mut keyring = Keyring::default();
    for _ in 0..=input.below(3) {
        let job = Scope::Job(JobId(input.any::<u32>() >> 8));
        assert!(keyring.set(input.pick(&[Scope::Site, job]), keys::any(input)));
    }
    let mut bytes = text::format(&keyring).as_bytes().to_vec();
    assert_eq!(read_key_file(&bytes).as_ref(), Some(&keyring));
    let at = input.below(bytes.len());
    match input.below(4) {
        0 => input.damage(&mut bytes),
        1 => bytes.truncate(at),
        2 => _ = bytes.remove(at),
        _ => bytes.insert(at, input.pick(b" \t\r\n#:=+0aF")),
    }
    for (scope, keys) in read_key_file(&bytes).iter().flat_map(Keyring::iter) {
        assert_eq!(keyring.get(scope), Some(keys));
    }
}

pub fn run(packet: &[u8]) {
    read_request_header(packet);
    read_tss(packet);
    read_key_file(packet);
    let input = &mut Input(packet);
    if input.one_in(8) {
        damage_key_file(input);
    }
    match parse(packet) {
        Ok(size) => {
            assert_eq!(parse(&packet[..size]), Ok(size));
            (0..size).for_each(|cut| assert_eq!(parse(&packet[..cut]), Err(ParseError::Truncated)));
        }
        Err(error) => assert!(!error.to_string().is_empty()),
    }
}
