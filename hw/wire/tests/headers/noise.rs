//! Whatever arrives, parsing and reading every field gives values or an error.

use uet_wire::ParseError;

use crate::fields::decode;

/// More than the longest chain of headers.
const PACKET: usize = 128;

fn random_packet(rng: &mut fastrand::Rng) -> [u8; PACKET] {
    std::array::from_fn(|_| match rng.u8(..8) {
        0 => 0,
        1 => 0xFF,
        // Small numbers are the opcodes that have extensions.
        2..5 => rng.u8(..0x15),
        _ => rng.u8(..),
    })
}

#[test]
fn every_prologue_parses_or_is_refused_by_name() {
    let mut rng = fastrand::Rng::with_seed(1);
    for prologue in 0..=u16::MAX {
        let mut packet = random_packet(&mut rng);
        packet[..2].copy_from_slice(&prologue.to_be_bytes());
        let (kind, next) = ((prologue >> 11) as u8, (prologue >> 7) as u8 & 0xF);
        let known_type = (2..=14).contains(&kind);
        let known_next = next <= 6 || kind == 11;
        match decode(&packet) {
            Ok(_) => assert!(known_type && known_next, "{prologue:#06x}"),
            Err(ParseError::UnknownType(named)) => assert!(!known_type && named.0 == kind),
            Err(ParseError::UnknownNextHeader(named)) => assert!(!known_next && named.0 == next),
            Err(error) => panic!("{packet:02x?}: {error}"),
        }
    }
}

#[test]
fn a_cut_inside_the_headers_is_an_error_and_a_cut_after_them_is_not() {
    let mut rng = fastrand::Rng::with_seed(2);
    for _ in 0..4000 {
        let mut packet = random_packet(&mut rng);
        let prologue = rng.u16(2..=14) << 11 | rng.u16(..=6) << 7 | rng.u16(..0x80);
        packet[..2].copy_from_slice(&prologue.to_be_bytes());
        let whole = decode(&packet).unwrap();
        let headers = (whole["pds_len"] + whole["ses_len"]) as usize;
        for cut in 0..headers {
            assert_eq!(
                decode(&packet[..cut]),
                Err(ParseError::Truncated),
                "{packet:02x?}"
            );
        }
        assert_eq!(decode(&packet[..headers]), Ok(whole), "{packet:02x?}");
    }
}
