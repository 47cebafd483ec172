//! Each NACK code: what a sender does about it, and when a receiver sends it.

use uet_pds::{Cause, RetrySafety, Trim};

use crate::{End, SYN, config, expect};

const RESEND: &str = "1998 ffff 00000101 OURS 0a0b +";

/// An initiator whose second request has been turned back, and what it has sent at once.
fn nacked(prologue: &str, code: &str, rest: &str) -> (End, Vec<String>) {
    let (mut initiator, pdc) = End::initiator();
    initiator.send(pdc, 9);
    let sent = initiator.take(&format!(
        "{prologue} {code} 00 00000101 0a0b OURS 00000000 {rest}"
    ));
    (initiator, sent)
}

#[test]
fn a_packet_that_did_not_get_through_is_resent_at_once() {
    for code in ["01", "02", "03", "0b", "0d", "12", "14", "1a", "fd", "fe"] {
        expect(nacked("5000", code, "").1, &[RESEND]);
    }
    expect(nacked("6000", "01", &"77".repeat(16)).1, &[RESEND]);
}

#[test]
fn a_packet_that_found_no_room_is_resent_after_a_pause() {
    for code in ["04", "05", "06", "07", "08", "09", "0a", "18"] {
        let (mut initiator, sent) = nacked("5000", code, "");
        expect(sent, &[]);
        expect(initiator.time_out(), &[RESEND]);
    }
}

#[test]
fn a_fatal_code_ends_the_pdc() {
    let (unknown, rejected) = (
        ["0e", "0f", "10"],
        ["11", "13", "15", "16", "17", "19", "ff"],
    );
    for (prologue, codes, safety) in [
        ("5000", &unknown[..], RetrySafety::NeverRan),
        ("5010", &unknown, RetrySafety::Failed(Cause::Reset)),
        ("5000", &rejected, RetrySafety::Failed(Cause::Rejected)),
    ] {
        for code in codes {
            let (initiator, sent) = nacked(prologue, code, "");
            expect(sent, &[]);
            assert_eq!(initiator.nic.log.failed, [safety], "{code}");
            assert_eq!(initiator.nic.pds.open_pdcs(), 0, "{code}");
        }
    }
}

#[test]
fn a_nack_for_a_packet_that_was_never_sent_is_ignored() {
    let (mut initiator, pdc) = End::initiator();
    initiator.send(pdc, 9);
    expect(
        initiator.take("5000 ff 00 00000105 0a0b OURS 00000000"),
        &[],
    );
    assert_eq!(initiator.nic.pds.open_pdcs(), 1);
}

#[test]
fn a_target_turns_back_what_fits_no_pdc() {
    for (request, nack) in [
        (
            "1988 ffff 00000101 0a0b 0000 +",
            "5000 0e 00 00000101 0000 0a0b 00000000",
        ),
        (
            "1998 ffff 00000101 0c0d OURS +",
            "5010 0f 00 00000101 0000 0c0d 00000000",
        ),
        (
            "198c ffff 00000500 0c0d 0400 +",
            "5000 15 00 00000500 0000 0c0d 00000000",
        ),
        (
            "118c fffe 00000101 0a0b 0001 +",
            "5000 16 00 00000101 0000 0a0b 00000000",
        ),
    ] {
        let mut target = End::target();
        expect(target.take(request), &[nack]);
        assert_eq!(target.nic.log.delivered.len(), 1);
    }
}

#[test]
fn a_trimmed_request_is_asked_for_again_and_opens_nothing() {
    for (trim, code) in [(Trim::Fabric, "01"), (Trim::LastHop, "02")] {
        let (mut stranger, mut target) = (End::new(config()), End::target());
        (stranger.arrival.trim, target.arrival.trim) = (Some(trim), Some(trim));
        let nack = format!("5000 {code} 00 00000100 0000 0a0b 00000000");
        expect(stranger.take(SYN), &[&nack]);
        assert_eq!(stranger.nic.pds.open_pdcs(), 0);
        let nack = format!("5000 {code} 00 00000101 OURS 0a0b 00000000");
        expect(target.take("1988 ffff 00000101 0a0b OURS"), &[&nack]);
        assert_eq!(target.nic.log.delivered.len(), 1);
    }
}
