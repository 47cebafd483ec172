//! The NIC finishes its work when a busy application stops calling libfabric, or stops polling.

use std::time::Instant;

use uet_api_tests::prelude::*;

use crate::cases::*;

tests! {
    what_was_posted_after_a_busy_phase_arrives.both_orders_and_loss(),
    an_ack_that_is_owed_after_a_ping_pong_leaves.both_orders(),
    a_target_that_keeps_calling_but_never_polls_serves_writes,
}

const ROUNDS: usize = 100;
const WINDOW: usize = 16;
/// What is posted last, after each busy phase.
const LAST_POSTS: [&[usize]; 4] = [&[8], &[8; 5], &[8, 8, MIB], &[INJECT_SIZE, 8, 20_000]];

fn what_was_posted_after_a_busy_phase_arrives() {
    let node = Node::open(&Setup::default());
    let sender = Process::spawn(|parent| {
        let (node, word) = (Node::across(parent, &Setup::default()), number(0));
        for lens in LAST_POSTS {
            let sources: Vec<_> = (lens.iter().zip(1..))
                .map(|(&len, tag)| Buffer::patterned(len, tag))
                .collect();
            for _ in 0..ROUNDS {
                (0..WINDOW).for_each(|_| _ = node.send(&word).inject().post());
                node.recv(&word).done();
            }
            let sends: Vec<_> = (sources.iter().zip(1..))
                .map(|(source, tag)| node.send(source).tag(tag).try_post().unwrap())
                .collect();
            assert_eq!(parent.receive_away(), b"arrived");
            sends.iter().for_each(|send| _ = send.done());
        }
        parent.announce("done");
    });
    node.meet_across(&sender);
    let word = number(0);
    for lens in LAST_POSTS {
        for _ in 0..ROUNDS {
            (0..WINDOW).for_each(|_| _ = node.recv(&word).done());
            node.send(&word).inject().post();
        }
        for (&len, tag) in lens.iter().zip(1..) {
            let sink = Buffer::new(len);
            assert_eq!(node.recv(&sink).tag(tag).done().len, len);
            sink.assert_pattern(tag);
        }
        sender.announce("arrived");
    }
    sender.reached("done");
    sender.finish();
}

fn an_ack_that_is_owed_after_a_ping_pong_leaves() {
    let node = Node::open(&Setup::default());
    let peer = Process::spawn(|parent| {
        let (node, word) = (Node::across(parent, &Setup::default()), number(0));
        for _ in 0..10 * ROUNDS {
            node.send(&word).inject().post();
            node.recv(&word).done();
        }
        assert_eq!(parent.receive_away(), b"acknowledged");
    });
    node.meet_across(&peer);
    let word = number(0);
    for _ in 1..10 * ROUNDS {
        node.recv(&word).done();
        node.send(&word).inject().post();
    }
    node.recv(&word).done();
    node.send(&word).flags(FI_TRANSMIT_COMPLETE).done();
    peer.announce("acknowledged");
    peer.finish();
}

fn a_target_that_keeps_calling_but_never_polls_serves_writes() {
    const WRITES: u64 = 1000;
    let (node, target) = (Node::open(&Setup::default()), number(0));
    let (_region, other) = (node.expose(&target, KEY), Buffer::new(8));
    let calls: [&dyn Fn(); 2] = [&|| _ = node.domain.statistic("rx_packets"), &|| {
        drop(node.expose(&other, KEY + 1))
    }];
    let writer = Process::spawn(|parent| {
        let node = Node::across(parent, &Setup::default());
        for count in 1..=2 * WRITES {
            if count % WRITES == 1 {
                parent.reached("calling");
            }
            node.write(&number(count), KEY).done();
        }
    });
    node.meet_across(&writer);
    for (call, last) in calls.into_iter().zip([WRITES, 2 * WRITES]) {
        writer.announce("calling");
        let start = Instant::now();
        while target.word() != last {
            call();
            assert!(
                start.elapsed() < wait::DEADLINE,
                "the writes are not served"
            );
        }
    }
    writer.finish();
}
