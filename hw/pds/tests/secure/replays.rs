//! Packets that were recorded, kept back, or cut short and forged.

use std::time::Duration;

use uet_pds::{Cause, PdcHandle, RetrySafety, Trim};
use uet_wire::pds::{NackCode, Request};

use crate::nic::Packet;
use crate::{Pair, TICK};

const SECOND: Duration = Duration::from_secs(1);
/// No NIC remembers a PDC for so long.
const LONG: Duration = Duration::from_secs(200);
const RESET: RetrySafety = RetrySafety::Failed(Cause::Reset);

/// A PDC that has carried a message.
fn used() -> (Pair, PdcHandle) {
    let mut pair = Pair::new();
    let pdc = pair.open(&[5000]);
    pair.settle(Vec::new());
    (pair, pdc)
}

/// The same with a second message, which has run but whose ACK is lost.
fn unacknowledged() -> (Pair, Vec<Packet>) {
    let (mut pair, pdc) = used();
    pair.submit(pdc, 8);
    let request = pair.initiator.transmit();
    pair.target.answer(&request);
    assert_eq!(pair.target.log.delivered.last(), Some(&[1, 0, 8, 1]));
    (pair, request)
}

#[test]
fn a_recorded_opening_runs_neither_during_its_pdc_nor_after_it() {
    let (mut pair, pdc) = used();
    pair.target.answer(&pair.recorded);
    let (pds, log) = (&mut pair.initiator.pds, &mut pair.initiator.log);
    pds.drain(pair.initiator.now, pdc, log);
    pair.settle(Vec::new());
    for pause in [Duration::ZERO, LONG] {
        pair.wait(pause);
        pair.target.answer(&pair.recorded);
        assert_eq!(pair.target.pds.open_pdcs(), 0);
    }
    pair.assert_each_ran_once();
}

#[test]
fn a_recorded_opening_does_not_run_once_its_syn_is_forgotten() {
    let (mut pair, _) = used();
    let opening = pair.recorded.clone();
    // It takes a later close to sweep a closed PDC's syn away.
    pair.wait(LONG);
    pair.open(&[1]);
    pair.settle(Vec::new());
    pair.wait(LONG);
    let replies = pair.target.answer(&opening);
    assert_eq!(
        (replies.len(), pair.target.pds.open_pdcs()),
        (opening.len(), 0)
    );
    pair.assert_each_ran_once();
}

#[test]
fn a_recorded_opening_does_not_run_in_a_new_process() {
    let (mut pair, _) = used();
    pair.restart_target();
    pair.target.answer(&pair.recorded);
    assert_eq!(pair.target.pds.open_pdcs(), 0);
    assert!(pair.target.log.delivered.is_empty());
}

#[test]
fn a_syn_that_was_kept_back_expires() {
    let mut pair = Pair::new();
    pair.open(&[8]);
    let syn = pair.challenged();
    pair.wait(2 * pair.target.pds.config().timeout);
    assert_eq!(
        pair.initiator.log.failed,
        [RetrySafety::Failed(Cause::Silence)]
    );
    pair.target.answer(&syn);
    assert!(pair.target.log.delivered.is_empty());
}

#[test]
fn replays_keep_no_dead_target_alive() {
    let (mut pair, pdc) = used();
    pair.submit(pdc, 8);
    let acks = pair.target.answer(&pair.initiator.transmit());
    pair.initiator.answer(&acks);
    pair.submit(pdc, 8);
    for _ in 0..pair.initiator.pds.config().timeout.as_secs() + 3 {
        pair.initiator.answer(&acks);
        pair.initiator.wait(SECOND);
    }
    assert_eq!(
        pair.initiator.log.failed,
        [RetrySafety::Failed(Cause::Silence)]
    );
}

#[test]
fn replays_keep_no_dead_initiator_alive() {
    let (mut pair, _) = used();
    let config = pair.target.pds.config().clone();
    for _ in 0..(config.idle_close + 2 * config.timeout).as_secs() + 4 {
        pair.target.answer(&pair.recorded);
        pair.target.wait(SECOND);
    }
    assert_eq!(pair.target.pds.open_pdcs(), 0);
}

/// Plays `request` to a target that does not know its PDC, and returns what becomes of it.
fn refused(mut pair: Pair, request: &[Packet], code: NackCode) -> Vec<RetrySafety> {
    let nacks = pair.target.answer(request);
    assert_eq!(nacks[0].nack_code(), Some(code));
    pair.initiator.answer(&nacks);
    pair.initiator.log.failed
}

#[test]
fn a_replay_to_a_target_that_has_forgotten_is_not_taken_for_a_first_copy() {
    let (mut pair, request) = unacknowledged();
    pair.target.wait(LONG);
    // Its process was stopped, so no timer ran.
    pair.initiator.now = pair.target.now;
    assert_eq!(refused(pair, &request, NackCode::INV_DPDCID), [RESET]);
}

#[test]
fn a_replay_to_a_restarted_target_is_not_taken_for_a_first_copy() {
    let (mut pair, request) = unacknowledged();
    pair.wait(TICK);
    pair.restart_target();
    pair.wait(SECOND);
    assert_eq!(refused(pair, &request, NackCode::INV_DPDCID), [RESET]);
}

#[test]
fn nor_is_the_replay_of_a_syn() {
    let mut pair = Pair::new();
    pair.open(&[8]);
    let syn = pair.challenged();
    pair.target.answer(&syn);
    pair.restart_target();
    assert_eq!(refused(pair, &syn, NackCode::NEW_START_PSN), [RESET]);
}

#[test]
fn what_was_sent_after_a_restart_may_be_sent_again() {
    let (mut pair, pdc) = used();
    pair.restart_target();
    pair.wait(TICK);
    pair.submit(pdc, 8);
    let request = pair.initiator.transmit();
    assert_eq!(
        refused(pair, &request, NackCode::INV_DPDCID),
        [RetrySafety::NeverRan]
    );
}

#[test]
fn a_forged_trimmed_packet_gets_a_nack_at_most() {
    let (mut pair, pdc) = used();
    pair.submit(pdc, 8);
    let request = pair.initiator.transmit();
    let state = |pair: &Pair| {
        let (pds, log) = (&pair.target.pds, &pair.target.log);
        let heard: Vec<_> = pds.observations().map(|pdc| pdc.last_heard).collect();
        (heard, pds.deadline(), log.delivered.len())
    };
    pair.target.now = pair.target.now + TICK;
    let (before, mut nacks) = (state(&pair), 0);
    for packet in pair.recorded.iter().chain(&request) {
        for bit in 0..8 * size_of::<Request>() {
            let mut forged = packet.clone();
            forged.bytes.resize(64, 0);
            forged.bytes[bit / 8] ^= 1 << (bit % 8);
            // If this stamp were noted, no real packet would be fresh any more.
            forged.arrival.stamp.tsc += 1 << 40;
            forged.arrival.trim = Some(Trim::Fabric);
            if uet_wire::pds::Header::parse(&forged.bytes).is_ok() {
                for reply in pair.target.answer(&[forged]) {
                    assert_eq!(reply.nack_code(), Some(NackCode::TRIMMED));
                    nacks += 1;
                }
            }
        }
    }
    assert!(nacks > 0 && state(&pair) == before);
    pair.settle(request);
    pair.assert_each_ran_once();
}
