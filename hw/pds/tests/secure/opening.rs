//! The challenge, on a network that loses and reorders.

use uet_wire::pds::NackCode;

use crate::Pair;
use crate::nic::Packet;

const LENGTHS: [u32; 7] = [0, 1, 1024, 1025, 5000, 0, 100_000];

fn are_challenges(packets: &[Packet]) -> bool {
    let is_challenge = |packet: &Packet| packet.nack_code() == Some(NackCode::NEW_START_PSN);
    !packets.is_empty() && packets.iter().all(is_challenge)
}

#[test]
fn renumbering_keeps_every_byte_and_boundary() {
    for first in 0..LENGTHS.len() {
        let mut pair = Pair::new();
        pair.open(&LENGTHS[first..]);
        let syns = pair.initiator.transmit();
        let challenges = pair.target.answer(&syns);
        assert!(syns.len() == 1 && are_challenges(&challenges));
        assert_eq!(pair.target.pds.open_pdcs(), 0);
        let renumbered = pair.initiator.answer(&challenges);
        pair.settle(renumbered);
        pair.assert_each_ran_once();
        assert!(pair.target.log.delivered.is_sorted());
        assert_eq!(pair.initiator.pds.counters().resends, 0);
    }
}

#[test]
fn a_lost_challenge_is_asked_for_again() {
    let mut pair = Pair::new();
    pair.open(&LENGTHS);
    assert!(are_challenges(
        &pair.target.answer(&pair.initiator.transmit())
    ));
    pair.settle(Vec::new());
    pair.assert_each_ran_once();
}

#[test]
fn a_syn_that_another_pdcs_has_overtaken_is_sent_again() {
    let mut pair = Pair::new();
    pair.open(&[10]);
    pair.open(&[20]);
    let mut syns = pair.challenged();
    syns.reverse();
    let replies = pair.target.answer(&syns);
    assert_eq!(pair.target.pds.open_pdcs(), 1);
    let again = pair.initiator.answer(&replies);
    pair.settle(again);
    pair.assert_each_ran_once();
    assert_eq!(pair.initiator.pds.counters().timeouts, 0);
}

#[test]
fn a_second_challenge_takes_back_a_whole_window() {
    let mut pair = Pair::new();
    pair.open(&LENGTHS);
    let syns = pair.challenged();
    assert!(syns.len() > 5);
    // A later clock stands in for whatever changes a challenge.
    pair.target.wait(2 * pair.target.pds.config().timeout);
    let challenges = pair.target.answer(&syns);
    assert!(are_challenges(&challenges) && pair.target.log.delivered.is_empty());
    let renumbered = pair.initiator.answer(&challenges);
    pair.settle(renumbered);
    pair.assert_each_ran_once();
    assert!(pair.target.log.delivered.is_sorted());
}

#[test]
fn a_late_or_repeated_challenge_renumbers_nothing() {
    let mut pair = Pair::new();
    pair.open(&LENGTHS);
    let first = pair.initiator.transmit();
    let mut challenges = pair.target.answer(&first);
    let syns = pair.initiator.answer(&challenges);
    let acks = pair.target.answer(&syns);
    // The PDC has opened, so this one asks for yet another Start_PSN.
    challenges.extend(pair.target.answer(&first));
    assert!(challenges.len() == 2 && are_challenges(&challenges));
    assert!(pair.initiator.answer(&challenges).is_empty());
    let more = pair.initiator.answer(&acks);
    assert!(pair.initiator.answer(&challenges).is_empty());
    pair.settle(more);
    pair.assert_each_ran_once();
}

#[test]
fn thousands_of_pdcs_open_at_once() {
    let mut pair = Pair::new();
    for _ in 0..5000 {
        pair.open(&[1500]);
    }
    pair.settle(Vec::new());
    pair.assert_each_ran_once();
    assert_eq!(pair.target.pds.open_pdcs(), 5000);
}
