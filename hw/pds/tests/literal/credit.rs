//! Requests that ask for credit, and the ACKs and control packets that carry it.
//!
//! A full packet costs 1,104 bytes here: 1,024 of payload, 16 of each header and 48 for the wire.

use std::time::Duration;

use uet_pds::CongestionControl::{self, Both, Nscc, Rccc};
use uet_pds::{Cause, Config, NetworkProfile, PdcHandle, RetrySafety, SecureDomain, Trim};

use crate::{End, SYN, config, expect};

const MISMATCH: RetrySafety = RetrySafety::Failed(Cause::Congestion);
const NSCC_STATE: &str = "00 08 0001 0000000000000000 0001 00 000001 0000";

fn on_sockets(congestion: CongestionControl) -> End {
    End::new(Config {
        congestion,
        ..config()
    })
}

/// Its link carries 10^9 bytes a second.
fn on_known_link(congestion: CongestionControl) -> End {
    End::new(Config {
        congestion,
        network: NetworkProfile::hardware(1_000_000_000, Duration::from_micros(100), true),
        ..config()
    })
}

/// An initiator whose first request has been acknowledged, with no credit.
fn without_credit(congestion: CongestionControl) -> (End, PdcHandle) {
    let mut initiator = on_sockets(congestion);
    let pdc = initiator.nic.open();
    // While it speculates, it asks for a standard packet at least.
    expect(
        initiator.send(pdc, 8),
        &["718c ffff 00000100 OURS 0000 .. 000011 +"],
    );
    let state = match congestion {
        Rccc => "10 08 0001 0000000000000000 000000 000000 0000",
        _ => NSCC_STATE,
    };
    expect(
        initiator.take(&format!("4000 0000 00000100 0a0b OURS {state}")),
        &[],
    );
    (initiator, pdc)
}

fn credit_packet(units: u32) -> String {
    format!("5b80 0000 00000000 0a0b OURS {units:06x} 00")
}

/// The total in the last of some credit packets.
fn last_total(packets: &[String]) -> Option<u32> {
    let packet = packets.iter().rfind(|packet| packet.starts_with("5b80"))?;
    u32::from_str_radix(&packet[24..30], 16).ok()
}

#[test]
fn a_sender_asks_for_what_it_has_to_send_and_sends_what_it_is_granted() {
    for congestion in [Rccc, Both] {
        let (mut initiator, pdc) = without_credit(congestion);
        // The receiver has been asked for 0x11 units already.
        expect(initiator.send(pdc, 10 * 1024), &[]);
        let packets = match congestion {
            Rccc => initiator.take(
                "4000 0000 00000100 0a0b OURS 10 08 0001 0000000000000000 000008 000000 0000",
            ),
            _ => initiator.take(&credit_packet(8)),
        };
        let request = |psn: u32| format!("718. .... {psn:08x} OURS 0a0b .. 00002c +");
        expect(packets, &[&request(0x101), &request(0x102)]);
        // An older total is no news.
        expect(initiator.take(&credit_packet(4)), &[]);
        assert_eq!(initiator.take(&credit_packet(0x2c)).len(), 8);
        // The 224 bytes that are left let one packet go.
        let packets = initiator.send(pdc, 2 * 1024);
        expect(packets, &["718. .... 0000010b OURS 0a0b .. 000034 +"]);
        assert_eq!(initiator.take(&credit_packet(0x34)).len(), 1);
    }
}

#[test]
fn a_sender_repeats_its_request_until_credit_comes_or_the_peer_is_given_up() {
    for is_answered in [true, false] {
        let (mut initiator, pdc) = without_credit(Rccc);
        initiator.send(pdc, 1024);
        expect(
            initiator.time_out(),
            &["5c00 0000 00000000 OURS 0a0b .. 000011"],
        );
        let repeat = "5c10 0000 00000000 OURS 0a0b .. 000011";
        expect(initiator.time_out(), &[repeat, "5b08 +"]);
        if is_answered {
            expect(
                initiator.take(&credit_packet(0x11)),
                &["7188 ffff 00000101 +"],
            );
        } else {
            initiator.nic.wait(Duration::from_secs(31));
            assert_eq!(
                initiator.nic.log.failed,
                [RetrySafety::Failed(Cause::Silence)]
            );
        }
    }
}

#[test]
fn a_sender_takes_over_the_total_of_a_receiver_that_has_another() {
    for total in [0xff_fff0, 0x70_0000] {
        let (mut initiator, pdc) = without_credit(Both);
        initiator.send(pdc, 5 * 1024);
        initiator.time_out();
        expect(initiator.take(&credit_packet(total)), &[]);
        initiator.time_out();
        let target = (total + 0x16) & 0xff_ffff;
        let request = format!("5c00 0000 00000000 OURS 0a0b .. {target:06x}");
        expect(initiator.take(&credit_packet(total)), &[&request]);
        assert_eq!(initiator.take(&credit_packet(target)).len(), 5);
    }
}

#[test]
fn a_receiver_grants_by_the_clock_in_acks_or_in_credit_packets() {
    let syn = "698c ffff 00000100 0a0b 0000 07 001000 +";
    let ack = |units| {
        format!(
            "4000 0000 00000100 OURS 0a0b 10 08 0001 {:016} {units} 000000 0000",
            0
        )
    };
    let mut target = on_known_link(Rccc);
    expect(target.take(syn), &[&ack("000042")]);
    expect(target.time_out(), &[&ack("000084")]);
    assert_eq!(target.nic.now.0 / 1000, 16);

    let credit = |units| format!("5b80 0000 00000000 OURS 0a0b {units} 00");
    let mut target = on_known_link(Both);
    let nscc_ack = format!("4000 0000 00000100 OURS 0a0b {NSCC_STATE}");
    expect(target.take(syn), &[&nscc_ack, &credit("000042")]);
    let answer = target.take("5c00 0000 00000000 0a0b OURS 07 001000");
    expect(answer, &[&credit("000042")]);
    expect(target.time_out(), &[&credit("000084")]);
}

#[test]
fn a_trimmed_request_still_states_its_demand() {
    let mut target = on_known_link(Both);
    target.take("698c ffff 00000100 0a0b 0000 07 000000 +");
    target.arrival.trim = Some(Trim::LastHop);
    target.take("6980 fffe 00000101 0a0b OURS 07 001000");
    let sent = target.nic.wait(Duration::from_millis(10));
    // The target, and a window of 150,000 bytes in advance.
    assert_eq!(last_total(&target.as_text(sent)), Some(0x1000 + 0x24a));
}

#[test]
fn pdcs_with_one_ccc_id_share_its_credit() {
    let mut target = on_known_link(Rccc);
    let total = |pdc, total| {
        format!(
            "4000 0000 00000100 OURS {pdc} 10 08 0001 {:016} {total} +",
            0
        )
    };
    for (pdc, ccc, units) in [
        ("0a0b", "07", "000042"),
        ("0c0d", "07", "000042"),
        ("0e0f", "08", "000000"),
    ] {
        let syn = format!("698c ffff 00000100 {pdc} 0000 {ccc} 001000 +");
        expect(target.take(&syn), &[&total(pdc, units)]);
    }
}

#[test]
fn a_job_with_many_idle_cccs_takes_no_credit_from_another() {
    for (new, least) in [(on_sockets as fn(_) -> End, 0x400), (on_known_link, 0x700)] {
        let mut target = new(Both);
        for ccc in 0..200 {
            target.take(&format!(
                "698c ffff 00000100 01{ccc:02x} 0000 {ccc:02x} 010000 +"
            ));
        }
        target.arrival.domain = SecureDomain::of(7);
        let syn = |start| format!("698c ffff {start} 0a0b 0000 07 001000 +");
        let challenge = target.take(&syn("00000005"));
        expect(challenge, &["5000 17 00 00000005 0000 0a0b 00000100"]);
        let mut sent = target.take(&syn("00000100"));
        let later = target.nic.wait(Duration::from_millis(1));
        sent.extend(target.as_text(later));
        sent.retain(|packet| &packet[20..24] == "0a0b");
        assert!(last_total(&sent).unwrap() >= least, "{sent:?}");
    }
}

#[test]
fn a_target_turns_back_a_syn_of_another_setting() {
    let with_credit = "718c ffff 00000100 0a0b 0000 07 000011 +";
    let nack = "5000 19 52 00000100 0000 0a0b 00000000";
    for (congestion, syn) in [(Nscc, with_credit), (Rccc, SYN), (Both, SYN)] {
        let mut target = on_sockets(congestion);
        expect(target.take(syn), &[nack]);
        assert_eq!(target.nic.pds.open_pdcs(), 0);
    }
    let answer = End::target().take("5c00 0000 00000000 0a0b OURS 07 000011");
    expect(answer, &["5000 19 52 00000000 0000 0a0b 00000000"]);
}

#[test]
fn an_initiator_fails_on_an_answer_of_another_setting() {
    let ack = |state| format!("4000 0000 00000100 0a0b OURS {state}");
    for (congestion, answer) in [
        (Nscc, "5000 19 52 00000100 0000 OURS 00000000".into()),
        (Rccc, ack(NSCC_STATE)),
        (Both, ack("10 08 0001 0000000000000000 000011 000000 0000")),
    ] {
        let mut initiator = on_sockets(congestion);
        let pdc = initiator.nic.open();
        initiator.send(pdc, 8);
        initiator.take(&answer);
        assert_eq!(initiator.nic.log.failed, [MISMATCH]);
    }
}

#[test]
fn a_peer_that_answers_probes_and_never_grants_has_another_setting() {
    let (mut initiator, pdc) = without_credit(Both);
    initiator.send(pdc, 1024);
    let start = initiator.nic.now;
    for _ in 0..32 {
        expect(initiator.time_out(), &["5c.0 +", "5b.8 0001 +"]);
        initiator.take(&format!("4008 0001 00000100 0a0b OURS {NSCC_STATE}"));
    }
    assert_eq!(initiator.nic.log.failed, [MISMATCH]);
    assert!(initiator.nic.now - start < Duration::from_millis(100));
}
