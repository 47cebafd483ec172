//! Each control type but those of credit, and each form of ACK.

use std::collections::HashSet;
use std::time::Duration;

use uet_pds::{Cause, Config, GuaranteedResponse, NetworkProfile, PathLimits, RetrySafety};
use uet_wire::pds::NextHeader;

use crate::{ACK_OF_SYN, End, SYN, config, expect};

const RESENT_SYN: &str = "199c ffff 00000100 OURS 0000 +";

fn with_common_port() -> End {
    End::new(Config {
        network: NetworkProfile::hardware(1 << 30, Duration::from_micros(10), false),
        ..config()
    })
}

#[test]
fn a_noop_or_a_negotiation_opens_a_pdc_and_takes_a_psn() {
    for prologue in ["582c", "5cac"] {
        let mut target = End::new(config());
        let opening = format!("{prologue} 0000 00000100 0a0b 0000 00000000");
        expect(target.take(&opening), &[ACK_OF_SYN]);
        let ack = target.take("1988 ffff 00000101 0a0b OURS +");
        expect(ack, &["4000 0000 00000101 OURS 0a0b +"]);
        assert_eq!(target.nic.log.delivered.len(), 1);
    }
}

#[test]
fn other_control_types_and_unknown_ones_open_nothing() {
    let mut target = End::new(config());
    let prologues = [
        "588c", "5904", "5984", "5a0c", "5a8c", "5b84", "5c04", "5d0c",
    ];
    for prologue in prologues {
        let packet = format!("{prologue} 0000 00000100 0a0b 0000 00000000");
        expect(target.take(&packet), &[]);
    }
    assert_eq!(target.nic.pds.open_pdcs(), 0);
    assert_eq!(target.nic.pds.counters().drop_malformed, 8);
}

#[test]
fn an_ack_request_draws_the_ack_again_or_a_nack() {
    let mut target = End::target();
    let ack = target.take("5888 0000 00000100 0a0b OURS 00000000");
    expect(ack, &[ACK_OF_SYN]);
    let nack = target.take("5888 0000 00000101 0a0b OURS 00000000");
    expect(nack, &["5000 12 00 00000101 OURS 0a0b 00000000"]);
}

#[test]
fn a_clear_command_lets_cack_pass_a_stored_response() {
    let mut target = End::new(config());
    let response = GuaranteedResponse::new(NextHeader::RESPONSE, &[0xEE; 12], &[]);
    target.nic.log.response = Some(response);
    expect(target.take(SYN), &["4202 0001 000000ff OURS 0a0b +"]);
    let probe = "5b08 0007 00000000 0a0b OURS 00000100";
    let answers = ["4202 0001 000000ff +", "4008 0007 000000ff +"];
    expect(target.take(probe), &answers);
    expect(target.take("5900 0000 00000000 0a0b OURS 00000100"), &[]);
    expect(target.take(probe), &["4008 0007 00000100 +"]);
}

#[test]
fn a_clear_request_draws_a_clear_command() {
    let (mut initiator, _) = End::initiator();
    for prologue in ["5900", "5910"] {
        let clear = initiator.take("5980 0000 00000000 0a0b OURS 00000100");
        expect(
            clear,
            &[&format!("{prologue} 0000 00000000 OURS 0a0b 00000100")],
        );
    }
}

#[test]
fn a_close_command_is_acknowledged_and_its_repeat_turned_back() {
    let mut target = End::target();
    let ack = target.take("5a08 0000 00000101 0a0b OURS 00000000");
    expect(ack, &["3800 0000 00000101 OURS 0a0b"]);
    assert_eq!(target.nic.pds.open_pdcs(), 0);
    let nack = target.take("5a18 0000 00000101 0a0b OURS 00000000");
    expect(nack, &["5010 0e 00 00000101 0000 0a0b 00000000"]);
}

#[test]
fn a_close_request_draws_a_close_command_with_retx_on_its_resend_only() {
    let close = "5a08 0000 00000101 OURS 0a0b 00000000";
    for (request, answers) in [
        ("3804 0000 00000100 0a0b OURS", &[close][..]),
        (
            "5a88 0000 00000100 0a0b OURS 00000000",
            &[close, "4000 0000 00000100 +"],
        ),
    ] {
        let (mut initiator, _) = End::initiator();
        expect(initiator.take(request), answers);
        expect(
            initiator.time_out(),
            &["5a18 0000 00000101 OURS 0a0b 00000000"],
        );
        expect(initiator.take("3800 0000 00000101 0a0b OURS"), &[]);
        assert_eq!(initiator.nic.pds.open_pdcs(), 0);
    }
}

#[test]
fn a_probe_has_retx_on_its_resend_only_and_its_answer_shows_a_loss() {
    let (mut initiator, pdc) = End::initiator();
    initiator.send(pdc, 9);
    expect(
        initiator.time_out(),
        &["5b08 0001 00000000 OURS 0a0b 00000101"],
    );
    expect(
        initiator.time_out(),
        &["5b18 0001 00000000 OURS 0a0b 00000101"],
    );
    let resend = initiator.take("3808 0001 00000100 0a0b OURS");
    expect(resend, &["1998 ffff 00000101 OURS 0a0b +"]);
    expect(
        initiator.time_out(),
        &["5b08 0002 00000000 OURS 0a0b 00000101"],
    );
}

#[test]
fn the_nack_for_a_probe_does_not_pass_for_that_of_a_request_with_psn_0() {
    let mut initiator = End::new(Config {
        start_psns: u32::MAX..=u32::MAX,
        ..config()
    });
    let pdc = initiator.nic.open();
    initiator.send(pdc, 8);
    initiator.take("3800 0000 ffffffff 0a0b OURS");
    expect(initiator.send(pdc, 9), &["1988 ffff 00000000 OURS 0a0b +"]);
    expect(
        initiator.time_out(),
        &["5b08 0001 00000000 OURS 0a0b 00000000"],
    );
    initiator.take("5000 0e 00 00000000 0000 OURS 00000000");
    assert_eq!(
        initiator.nic.log.failed,
        [RetrySafety::Failed(Cause::Reset)]
    );
}

#[test]
fn with_a_common_port_a_syn_searches_the_routes_each_way() {
    let mut initiator = with_common_port();
    let pdc = initiator.nic.open();
    initiator.send(pdc, 8);
    for _ in 0..8 {
        let resend = initiator.time_out().into_iter().take(1).collect();
        expect(resend, &[RESENT_SYN]);
    }
    assert!(HashSet::<u16>::from_iter(initiator.routes).len() >= 7);

    let mut target = with_common_port();
    target.take(SYN);
    for _ in 0..3 {
        target.nic.wait(Duration::from_micros(40));
        let ack = target.take("199c ffff 00000100 0a0b 0000 +");
        expect(ack, &["4010 0000 00000100 OURS 0a0b +"]);
    }
    assert_eq!(target.routes, [0, 1, 2, 3]);
}

/// An initiator whose syn has gone unanswered until it has sent a NOOP.
fn searching_on_a_standard_path() -> End {
    let mut initiator = End::new(config());
    let pdc = initiator.nic.open();
    let limits = PathLimits {
        is_standard: true,
        ..PathLimits::lossy(1024)
    };
    initiator.nic.pds.set_limits(pdc, limits);
    initiator.send(pdc, 8);
    expect(initiator.time_out(), &[RESENT_SYN]);
    let noop = "582c 0000 00000101 OURS 0001 00000000";
    expect(initiator.time_out(), &[RESENT_SYN, noop]);
    initiator
}

#[test]
fn on_a_standard_path_one_noop_searches_the_routes_and_no_probe_has_syn() {
    let mut initiator = searching_on_a_standard_path();
    initiator.routes.clear();
    for _ in 0..6 {
        let noop = "583c 0000 00000101 OURS 0001 00000000";
        expect(initiator.time_out(), &[RESENT_SYN, noop]);
    }
    // A peer on sockets would take a request from another port for a second PDC's.
    assert!(initiator.routes.iter().step_by(2).all(|&route| route == 0));
    assert_eq!(HashSet::<&u16>::from_iter(&initiator.routes).len(), 7);
    let route = initiator.routes.pop();

    let sack = "00 08 0001 0000000000000002 0001 00 000001 0001";
    let ack = format!("4010 0002 000000ff 0a0b OURS {sack}");
    expect(initiator.take(&ack), &[]);
    expect(initiator.time_out(), &["1998 ffff 00000100 OURS 0a0b +"]);
    assert_eq!(initiator.routes.pop(), route);
    expect(initiator.take("3810 ffff 00000101 0a0b OURS"), &[]);
    assert_eq!(initiator.nic.log.completed, [8]);
    assert!(initiator.nic.pds.is_idle());
}

#[test]
fn an_answer_at_the_noops_own_port_opens_nothing_and_shows_a_peer_on_sockets() {
    let sack = "00 08 0001 0000000000000002 0001 00 000001 0001";
    let ack = format!("4000 0002 000000ff 0a0b OURS {sack}");
    for answer in [&ack[..], "5000 0a00 00000101 0a0b OURS 00000000"] {
        let mut initiator = searching_on_a_standard_path();
        initiator.arrival.is_at_other_port = true;
        for _ in 0..2 {
            expect(initiator.take(answer), &[]);
            let probe = "5b3c .... 00000100 OURS 0000 000012b9";
            expect(initiator.time_out(), &[RESENT_SYN, probe]);
        }
        initiator.arrival.is_at_other_port = false;
        initiator.take("3810 0000 00000100 0c0d OURS");
        assert_eq!(initiator.nic.log.completed, [8]);
    }
}

#[test]
fn a_noop_that_is_lost_goes_again_without_syn() {
    let mut initiator = searching_on_a_standard_path();
    expect(initiator.take("3810 0000 00000100 0a0b OURS"), &[]);
    assert_eq!(initiator.nic.log.completed, [8]);
    expect(initiator.time_out(), &["5b08 0001 00000000 OURS 0a0b +"]);
    let resend = initiator.take("3808 0001 00000100 0a0b OURS");
    expect(resend, &["5838 0000 00000101 OURS 0a0b 00000000"]);
    expect(initiator.take("3810 0000 00000101 0a0b OURS"), &[]);
    assert_eq!(initiator.nic.log.completed, [8]);
    assert!(initiator.nic.pds.is_idle());
}

#[test]
fn on_sockets_a_probe_with_syn_names_the_home_port() {
    let mut initiator = End::new(config());
    let pdc = initiator.nic.open();
    initiator.send(pdc, 8);
    expect(initiator.time_out(), &[RESENT_SYN]);
    expect(
        initiator.time_out(),
        &[RESENT_SYN, "5b3c 0001 00000100 OURS 0000 000012b9"],
    );

    let mut target = End::new(config());
    target.arrival.source.set_port(50_000);
    expect(target.take("5b3c 0001 00000100 0a0b 0000 00000000"), &[]);
    assert_eq!(target.nic.pds.counters().drop_malformed, 1);
    let answer = target.take("5b3c 0001 00000100 0a0b 0000 000012b9");
    expect(answer, &["4008 0001 000000ff OURS 0a0b +"]);
    target.arrival.source.set_port(4793);
    expect(target.take(SYN), &[ACK_OF_SYN]);
    assert_eq!(target.nic.pds.open_pdcs(), 1);
}

#[test]
fn every_form_of_ack_acknowledges() {
    let (ids, sack) = ("0000 00000101 0a0b OURS", "08 0001 0000000000000000");
    for ack in [
        format!("3800 {ids}"),
        format!("4000 {ids} 00 {sack} 0001 00 000001 ffff"),
        format!("4000 {ids} 10 {sack} 000001 000000 ffff"),
        format!("4800 {ids} 00 {sack} {}", "77".repeat(16)),
    ] {
        let (mut initiator, pdc) = End::initiator();
        initiator.send(pdc, 9);
        expect(initiator.take(&ack), &[]);
        assert_eq!(initiator.nic.log.completed, [8, 9], "{ack}");
    }
}

#[test]
fn an_ack_shows_a_gap_and_echoes_a_mark() {
    let mut target = End::new(config());
    target.arrival.marked = true;
    expect(
        target.take("1184 fffd 00000102 0a0b 0002 +"),
        &["4020 0003 000000ff OURS 0a0b 00 08 0001 0000000000000004 0001 00 000001 0001"],
    );
    assert_eq!(target.nic.log.delivered.len(), 1);
}
