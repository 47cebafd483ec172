//! What else reaches a busy endpoint's socket: stray datagrams, and errors.

use std::net::{SocketAddr, UdpSocket};

use uet_api_tests::prelude::*;

use crate::cases::*;

const OWN_PORT: &str = "a shared NIC's port stays open when a client dies";

tests! {
    every_datagram_is_taken_once_among_empty_ones.one_host(),
    writes_land_whole_among_stray_datagrams.one_host().lossless(),
    a_fault_in_a_long_write_harms_no_other.lossless(),
    a_dead_peer_is_noticed_among_long_writes.lossless().embedded(OWN_PORT).plain(NO_REPORTS),
}

/// Several bursts' worth.
const LONG: usize = 28 * 8 * KIB;
const ROUNDS: u64 = 300;

/// Sends datagrams that are no UET packets to an endpoint's port.
fn stray_sender(home: SocketAddr) -> impl Fn(usize) {
    let socket = UdpSocket::bind((home.ip(), 0)).unwrap();
    move |len| assert_eq!(socket.send_to(&vec![0xFF; len], home).unwrap(), len)
}

#[track_caller]
fn assert_nothing_was_read_twice(sender: &Node, receiver: &Node) {
    // A NIC that was running already counts for other tests too.
    if has_own_nics() {
        assert!(receiver.domain.statistic("drop_duplicate") <= sender.domain.statistic("resends"));
    }
}

/// No sequence number would hide a datagram that was read twice, or make up for one that was dropped.
fn every_datagram_is_taken_once_among_empty_ones() {
    let (a, b) = pair_with(&datagram_setup());
    let stray = stray_sender(b.name().fep());
    let (mut random, mut seed) = (random(), 0);
    let mut exchange = |longest: usize| {
        let posted: Vec<_> = (0..random.usize(1..4))
            .map(|_| {
                let sink = Buffer::new(random.usize(8..=longest));
                let receive = b.recv(&sink).post();
                seed += 1;
                a.send(&Buffer::patterned(sink.size(), seed)).done();
                (0..random.usize(0..3)).for_each(|_| stray(0));
                (receive, sink, seed)
            })
            .collect();
        for (receive, sink, seed) in posted {
            assert_eq!(receive.done().len, sink.size());
            sink.assert_pattern(seed);
        }
    };
    for longest in [8 * KIB, 100, 8 * KIB] {
        (0..ROUNDS).for_each(|_| exchange(longest));
    }
    b.cq.assert_quiet();
}

fn writes_land_whole_among_stray_datagrams() {
    let (a, b) = pair();
    let stray = stray_sender(b.name().fep());
    let target = Buffer::new(LONG);
    let _region = b.expose(&target, KEY);
    let mut random = random();
    for seed in 1..=ROUNDS {
        let len = random.usize(1..=LONG);
        stray([0, 0, 1, 1000][random.usize(0..4)]);
        a.write(&Buffer::patterned(len, seed), KEY).done();
        target.slice(0, len).assert_pattern(seed);
    }
    assert_nothing_was_read_twice(&a, &b);
}

fn a_fault_in_a_long_write_harms_no_other() {
    let (a, b) = pair();
    let (target, holed, sum) = (Buffer::new(LONG), Buffer::new(LONG), number(0));
    let _regions = [
        b.expose(&target, KEY),
        b.expose(&sum, 1),
        b.expose(&holed, 2),
    ];
    for round in 1..=3 {
        let [before, after] = [round, 10 + round].map(|seed| Buffer::patterned(LONG, seed));
        let hole = holed.slice(round as usize * 60 * KIB, PAGE);
        hole.unmap();
        (0..20).for_each(|_| _ = a.write(&before, KEY).done());
        a.write(&before, 2).fails(FI_EFAULT);
        a.add(1, 1).done();
        a.write(&after, KEY).done();
        hole.map_again();
        target.assert_pattern(10 + round);
        assert_eq!(sum.word(), round);
    }
    assert_nothing_was_read_twice(&a, &b);
}

/// The host's reports of a closed port make reads fail, on the socket that the writes come to.
fn a_dead_peer_is_noticed_among_long_writes() {
    network::require_private();
    let (a, b) = pair();
    let (server, peer) = start_server(&b);
    server.kill();
    let target = Buffer::new(LONG);
    let _region = b.expose(&target, KEY);
    for seed in 1..=60 {
        let write = a.write(&Buffer::patterned(LONG, seed), KEY).post();
        let refused = b.write(&number(1), KEY).to(peer).post();
        write.done();
        target.assert_pattern(seed);
        assert_eq!(refused.wait().err, FI_ECONNREFUSED);
    }
}
