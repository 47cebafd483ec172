//! The ways to spoil a packet.

use std::net::IpAddr;

use crc_fast::{CrcAlgorithm, checksum};
use uet_pds::Trim;
use uet_sim::packet::Packet;
use uet_wire::U24;
use uet_wire::pds::{Flags, NextHeader, PacketType, Prologue};
use zerocopy::IntoBytes;

use crate::input::Input;
use crate::keys;

/// A request's PDS and SES headers, with an extension.
const HEADERS: usize = 68;
/// Where every packet of a PDC has its PSN, and where its ids end.
const PSN: usize = 4;
const IDS_END: usize = 12;

/// `others` are packets to borrow from.
pub fn packet(input: &mut Input, packet: &mut Packet, others: &[Packet]) {
    let bytes = &mut packet.bytes;
    for _ in 0..=input.below(2) {
        bytes.resize(bytes.len().max(IDS_END), 0);
        let headers = bytes.len().min(HEADERS);
        match input.below(12) {
            0 => input.damage(&mut bytes[..headers]),
            1 | 2 => bytes[input.below(headers)] ^= 1 << input.below(8),
            3 => bytes[input.below(headers)] = input.below(0x1C) as u8,
            4 => nudge(input, bytes, PSN),
            5 => {
                let at = 4 * input.below(headers / 4);
                nudge(input, bytes, at);
            }
            6 => retype(input, bytes),
            7 if input.one_in(2) => bytes.truncate(input.below(headers)),
            7 => bytes.resize(input.below(9000), 0),
            8 if !others.is_empty() => {
                let other = &others[input.below(others.len())].bytes;
                bytes.truncate(IDS_END);
                bytes.extend(other.iter().skip(IDS_END));
            }
            9 => {
                // It becomes an answer to itself.
                bytes[8..IDS_END].rotate_left(2);
                (packet.from, packet.to) = (packet.to, packet.from);
                (packet.entropy, packet.to_entropy) = (packet.to_entropy, packet.entropy);
                retype(input, bytes);
            }
            10 => packet.trim = Some(input.pick(&[Trim::Fabric, Trim::LastHop])),
            _ => packet.marked = true,
        }
    }
}

/// Spoils what TSS has sealed and seals it again, so that the damage reaches the transport.
pub fn with_key(input: &mut Input, sealed: &mut Packet, others: &[Packet]) {
    let keys = keys::site();
    let open = |packet: &Packet| packet.open(&keys).expect("a NIC has sealed it");
    let (mut header, mut plain) = open(sealed);
    let other = others.get(input.below(others.len().max(1)));
    packet(input, &mut plain, other.map(|it| open(it).1).as_slice());
    match input.below(16) {
        0 => header.sdi = U24::new(input.below(3) as u32),
        1 => header.ssi = (input.below(3) as u32).into(),
        2 => input.damage(header.tsc.as_mut_bytes()),
        3..8 => header = header.next(),
        _ => {}
    }
    plain.seal(&keys, &header);
    *sealed = plain;
}

/// Ends a packet with the right CRC, so that its damage reaches the transport.
pub fn reseal(packet: &mut Packet) {
    const UDP_HEADER: usize = 8;
    let (ends, length) = ([packet.source(), packet.destination()], packet.size());
    let Some((body, trailer)) = packet.bytes.split_last_chunk_mut() else {
        return;
    };
    let addresses = ends.map(|end| match end.ip() {
        IpAddr::V4(ip) => ip.octets(),
        IpAddr::V6(_) => unreachable!("simulated hosts have IPv4 addresses"),
    });
    let udp = [
        ends[0].port(),
        ends[1].port(),
        (UDP_HEADER + length) as u16,
        0,
    ];
    let udp = udp.map(u16::to_be_bytes);
    let covered = [addresses.as_flattened(), udp.as_flattened(), body].concat();
    *trailer = (checksum(CrcAlgorithm::Crc32Iscsi, &covered) as u32).to_be_bytes();
}

/// Moves a 32-bit field a little, or by about a packet or a window.
fn nudge(input: &mut Input, bytes: &mut [u8], at: usize) {
    let step = input.pick(&[1, 2, 3, 63, 64, 1023, 1024, 1025, 4096, i32::MAX]);
    let step = if input.one_in(2) { -step } else { step };
    if let Some(field) = bytes[at..].first_chunk_mut() {
        *field = i32::from_be_bytes(*field).wrapping_add(step).to_be_bytes();
    }
}

/// Keeps the PSN and the ids under another type, with room for any header.
fn retype(input: &mut Input, bytes: &mut Vec<u8>) {
    let (kind, next) = (
        PacketType(2 + input.below(13) as u8),
        NextHeader(input.any()),
    );
    let flags = Flags::from_bits_retain(input.any::<u8>() & input.any::<u8>());
    bytes[..2].copy_from_slice(Prologue::new(kind, next, flags).as_bytes());
    bytes[2] = input.below(0x1C) as u8;
    bytes.resize(bytes.len().max(HEADERS), 0);
}
