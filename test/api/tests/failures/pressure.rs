//! More than the receiver or the network can take.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use uet_api_tests::prelude::*;
use uet_wire::pds::{Header, MPR_UNIT};

use crate::cases::*;

tests! {
    a_million_unexpected_messages_hold_the_sender_back,
    a_million_reordered_packets_run_once_each.nic_each(),
    ten_thousand_active_peers_are_cheap.one_host(),
    posted_receives_are_bounded,
    unexpected_messages_past_the_buffer_block_no_later_one.both_orders(),
    a_long_unexpected_message_keeps_only_its_header.both_orders(),
    no_packet_passes_the_peers_window.nic_each().both_orders(),
}

const MILLION: u64 = 1_000_000;
/// What a flooded process and its NICs may grow by: one sender's 48 MiB, and 16 for all else.
const MEMORY_CAP: usize = 64 * MIB;

fn a_million_unexpected_messages_hold_the_sender_back() {
    let (a, b) = pair_with(&Setup::with(|setup| {
        (setup.order, setup.selective) = (FI_ORDER_SAS, false)
    }));
    let (word, sinks) = (number(0), Buffer::new(500 * 8));
    let (_region, resident) = (b.expose(&sinks, KEY), usage::resident_with_nics());
    let mut sent = 0u64;
    let mut send_some = || {
        let before = sent;
        while sent < MILLION.min(before + 500) {
            word.set(&sent.to_ne_bytes());
            match a.send(&word).tag(7).inject().try_post() {
                Ok(_) => sent += 1,
                Err(error) => {
                    assert_eq!(error, FI_EAGAIN);
                    break;
                }
            }
        }
        (sent > before).then_some(sent)
    };
    while let Some(sent) = wait::within(Duration::from_millis(500), &mut send_some) {
        assert!(sent < MILLION, "the sender was never held back");
    }
    let growth = usage::resident_with_nics() - resident;
    assert!(growth < MEMORY_CAP, "memory grew by {growth} bytes");
    // Messages wait; RMA does not.
    a.write(&number(1), KEY).done();

    for first in (0..MILLION).step_by(500) {
        let receives: Vec<_> = sinks
            .chunks(8)
            .map(|sink| b.recv(&sink).tag(7).post())
            .collect();
        send_some();
        for ((receive, sink), serial) in receives.iter().zip(sinks.chunks(8)).zip(first..) {
            let entry = wait::value("a message", || {
                receive.poll().or_else(|| send_some().and(None))
            });
            assert_eq!((entry.err, sink.word()), (0, serial));
        }
    }
    assert!(usage::resident_with_nics() < resident + MEMORY_CAP);
    assert_eq!(b.domain.statistic("unexpected_bytes"), 0);
}

fn a_million_reordered_packets_run_once_each() {
    let relay = Relay::jumbo();
    let (setup, total, one) = (Setup::default(), number(0), number(1));
    let (a, b) = (Node::new(&Domain::open(&setup), &setup), Node::open(&setup));
    let (done, a) = (a.count(FI_WRITE), a.enabled());
    a.meet(&b);
    let _region = b.expose(&total, KEY);
    let mut faults = Faults::new(2);
    relay.set(move |_| {
        Some(faults.fate())
            .filter(|fate| *fate != Action::Drop)
            .unwrap_or(Action::Deliver)
    });
    let add_up_to = |count: u64| {
        for _ in done.read().0..count {
            a.atomic(FI_SUM, FI_UINT64, &one, KEY).inject().post();
        }
        done.reaches(count, 0);
        a.read(&number(0), KEY).flags(FI_FENCE).done();
        assert_eq!(total.word(), count);
        usage::resident_with_nics()
    };
    let (early, late) = (add_up_to(MILLION / 10), add_up_to(MILLION));
    assert!(late < early + 4 * MIB, "{early} bytes became {late}");
    assert!(relay.packets() > MILLION && b.domain.statistic("drop_duplicate") > MILLION / 100);
    let acks = b.domain.statistic("tx_acks");
    assert!(
        acks < MILLION / 2,
        "{acks} acknowledgements were not coalesced"
    );
}

fn ten_thousand_active_peers_are_cheap() {
    const PEERS: usize = 10_000;
    let (node, word) = (Node::open(&Setup::default()), number(0));
    let (mut crowd, before) = (
        Crowd::new(&node, PEERS),
        (usage::resident_with_nics(), usage::handles_with_nics()[0]),
    );
    let peers: Vec<_> = (0..PEERS)
        .map(|member| node.av.insert(&crowd.address(member)))
        .collect();
    let mut most_open = 0;
    for some in peers.chunks(50).chain(peers.chunks(50)) {
        crowd.exchange(&node, some, &word);
        most_open = most_open.max(node.domain.statistic("pdcs_open") as usize);
    }
    let growth = usage::resident_with_nics() - before.0;
    let open = node.domain.statistic("pdcs_open") as usize;
    crowd.serve();
    // Each peer has a PDC each way. On a slow machine some are idle for long enough to be closed,
    // and then opened again, so the memory is shared among the peers that had both at one time.
    let closed = crowd.closed_pdcs();
    assert!(
        open.abs_diff(2 * PEERS) <= closed,
        "{open} PDCs are open, and {closed} were closed"
    );
    let each = growth / (most_open / 2).min(PEERS);
    assert!(each <= 4 * KIB, "{each} bytes a peer");
    // A probe may have opened each of the other seven routes.
    assert!(usage::handles_with_nics()[0] < before.1 + 8);
}

/// As when MPI ranks post many sends, meet at a barrier, and only then receive.
fn unexpected_messages_past_the_buffer_block_no_later_one() {
    let (a, b) = pair();
    let (source, sink) = (Buffer::patterned(32 * KIB, 1), Buffer::new(32 * KIB));
    let sends: Vec<_> = (1..=3000)
        .map(|tag| a.send(&source).tag(tag).post())
        .collect();
    let barrier = b.recv(&number(0)).tag(0).post();
    a.send(&number(1)).tag(0).inject().post();
    barrier.done();
    for (send, tag) in sends.iter().zip(1..) {
        sink.set(&[0; 32 * KIB]);
        b.recv(&sink).tag(tag).done();
        sink.assert_pattern(1);
        send.done();
    }
    assert!(b.domain.statistic("deferred") > 0);
}

fn posted_receives_are_bounded() {
    let (a, b) = pair();
    let (sink, resident) = (number(0), usage::resident());
    let post = |tag| wait::within(wait::SETTLE, || b.recv(&sink).tag(tag).try_post().ok());
    let receives: Vec<_> = (0..4 * MILLION).map_while(post).collect();
    let count = receives.len();
    assert!(
        (b.domain.info().rx().size..4 * MILLION as usize).contains(&count),
        "{count} receives"
    );
    assert!(usage::resident() - resident < 512 * MIB);
    // Matches make room, both for the receives that still wait in the ring and for a cancel.
    let (last, serial) = (count - 1, number(0));
    for tag in (0..count.min(5000) - 2).chain([last]) {
        serial.set(&tag.to_ne_bytes());
        a.send(&serial).tag(tag as u64).inject().post();
        receives[tag].done();
        assert_eq!(sink.word(), tag as u64);
    }
    b.cancel(&receives[last - 1]).unwrap();
    receives[last - 1].fails(FI_ECANCELED);
}

fn a_long_unexpected_message_keeps_only_its_header() {
    const COUNT: u64 = 100;
    let (a, b) = pair();
    let (source, sink) = (Buffer::patterned(MIB, 1), Buffer::new(MIB));
    let before = b.domain.statistic("unexpected_bytes");
    let sends: Vec<_> = (0..COUNT)
        .map(|tag| send_early(a.send(&source).tag(tag), &b))
        .collect();
    // A NIC that was running already also counts what other tests leave with it meanwhile.
    if has_own_nics() {
        assert!(b.domain.statistic("unexpected_bytes") - before < COUNT * KIB as u64);
    }
    // They wait outside the ring, and hold up nothing behind them.
    a.assert_works_with(&b);
    for tag in (0..COUNT).rev() {
        sink.fill(0);
        b.recv(&sink).tag(tag).done();
        sends[tag as usize].done();
        sink.assert_equals(&source);
    }
}

fn no_packet_passes_the_peers_window() {
    const LEN: usize = 4 * MIB;
    let relay = Relay::start(1280, false);
    let (a, b) = pair();
    let (overrun, widest) = (
        Arc::new(AtomicBool::new(false)),
        Arc::new(AtomicU32::new(0)),
    );
    let (seen_overrun, seen_widest) = (overrun.clone(), widest.clone());
    // For each PDC, the newest cumulative PSN and window that its target has sent.
    let mut windows = HashMap::new();
    let (mut stalled, cipher) = (0, Cipher::chosen());
    relay.set(move |packet| match Header::parse(&packet.opened(&cipher)) {
        Ok((Header::Ack(ack, Some(sack), _), _)) => {
            windows.insert(
                ack.dpdcid.get(),
                (ack.cack_psn(), u32::from(sack.mpr) * MPR_UNIT),
            );
            Action::Delay(Duration::from_millis(2))
        }
        Ok((Header::Request(request, _), _)) => {
            let Some(&(acknowledged, window)) = windows.get(&request.spdcid.get()) else {
                return Action::Deliver;
            };
            let ahead = (request.psn() - acknowledged).max(0) as u32;
            overrun.fetch_or(ahead > window, Ordering::SeqCst);
            widest.fetch_max(ahead, Ordering::SeqCst);
            // Keeping the oldest packet back for a while lets the sender run up to the edge.
            stalled += u32::from(ahead == 1);
            if ahead == 1 && stalled < 6 {
                Action::Drop
            } else {
                Action::Deliver
            }
        }
        _ => Action::Deliver,
    });
    a.deliver(&b, 8);
    let (sources, sinks) = (scattered(LEN, 1001, 1), scattered(LEN, 77, 0));
    let receive = b.recv(&sinks[0]).parts(&sinks).post();
    a.send(&sources[0]).parts(&sources).done();
    receive.done();
    gathered(&sinks).assert_pattern(1);
    assert!(
        seen_widest.load(Ordering::SeqCst) > 16,
        "the test never filled the path"
    );
    assert!(!seen_overrun.load(Ordering::SeqCst));
}
