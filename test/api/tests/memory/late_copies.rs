//! Copies to and from an accelerator that are held up, as they can be behind a running kernel.

use std::time::Duration;

use uet_api_tests::fabric::hmem::{self, HoldUp};
use uet_api_tests::prelude::*;

use super::accelerator::{accelerated_pair, on_device, setup};
use crate::cases::*;

const DAEMON_WAITS: &str = "the daemon waits for a client's copy, and then fails it";

tests! {
    other_traffic_goes_on_beside_a_send.both_orders().embedded(DAEMON_WAITS),
    other_traffic_goes_on_beside_a_receive.both_orders().embedded(DAEMON_WAITS),
    other_traffic_goes_on_beside_rma_from_a_peer.embedded(DAEMON_WAITS),
    other_traffic_goes_on_beside_rma_to_a_peer.embedded(DAEMON_WAITS),
    nothing_reports_or_overtakes_a_write_before_it_lands.ordered().embedded(DAEMON_WAITS),
    a_hold_up_may_outlast_the_timeout.short_timeout().embedded(DAEMON_WAITS),
    a_late_copy_that_fails_is_an_error.embedded(DAEMON_WAITS),
    closing_a_region_loses_no_completion.embedded(DAEMON_WAITS),
    closing_waits_for_a_late_copy.embedded(DAEMON_WAITS),
    copies_that_are_always_slow_get_through.embedded(DAEMON_WAITS),
}

const LENS: [usize; 2] = [100, MIB];
/// The second lets short transfers go without a PDC.
const KEYS: [u64; 2] = [KEY, KEY | FI_UET_KEY_IDEMPOTENT_SAFE];

/// Holds up the first copy for what `post` starts on `node`. Until that ends, the first of those
/// operations must wait, while the node exchanges messages with another peer.
fn hold_up<const N: usize>(node: &Node, post: impl FnOnce() -> [Op; N]) -> [Op; N] {
    let other = Node::open(&Setup::default());
    let (to_other, to_node) = node.meet(&other);
    let hold = HoldUp::next_copy();
    let ops = post();
    hold.await_copy();
    node.deliver_at(to_other, &other, MIB);
    other.deliver_at(to_node, node, MIB);
    ops[0].assert_pending();
    ops
}

fn all_done<const N: usize>(ops: [Op; N]) {
    ops.iter().for_each(|op| _ = op.done());
}

fn other_traffic_goes_on_beside_a_send() {
    let (a, b) = accelerated_pair();
    for len in LENS {
        let ((source, region), sink) = (on_device(&a, KEY, len, 1), Buffer::new(len));
        let send = a.send(&source.pointer).described_by(&region);
        all_done(hold_up(&a, || [b.recv(&sink).post(), send.post()]));
        sink.assert_pattern(1);
    }
}

fn other_traffic_goes_on_beside_a_receive() {
    let (a, b) = accelerated_pair();
    for (len, arrival) in LENS
        .into_iter()
        .flat_map(|len| ARRIVALS.map(|way| (len, way)))
    {
        let ((sink, region), source) = (on_device(&a, KEY, len, 0), Buffer::patterned(len, 1));
        let [receive, send] = hold_up(&a, || {
            let receive = a.recv(&sink.pointer).described_by(&region);
            let (send, receive) = arrival.post(b.send(&source), &a, receive);
            [receive, send]
        });
        receive.done();
        sink.contents.assert_pattern(1);
        send.done();
    }
}

fn other_traffic_goes_on_beside_rma_from_a_peer() {
    let (a, b) = accelerated_pair();
    for (len, key) in [(MIB, KEYS[0]), (100, KEYS[1])] {
        let ((memory, _region), host) = (on_device(&a, key, len, 1), Buffer::new(len));
        all_done(hold_up(&a, || [b.read(&host, key).post()]));
        host.assert_pattern(1);
        host.fill(2);
        all_done(hold_up(&a, || [b.write(&host, key).post()]));
        memory.contents.assert_pattern(2);
    }
}

fn other_traffic_goes_on_beside_rma_to_a_peer() {
    let (a, b) = accelerated_pair();
    for (len, key) in [(MIB, KEYS[0]), (100, KEYS[1])] {
        let ((memory, region), host) = (on_device(&a, key, len, 1), Buffer::new(len));
        let _exposed = b.expose(&host, key);
        let write = a.write(&memory.pointer, key).described_by(&region);
        all_done(hold_up(&a, || [write.post()]));
        host.assert_pattern(1);
        host.fill(2);
        let read = a.read(&memory.pointer, key).described_by(&region);
        all_done(hold_up(&a, || [read.post()]));
        memory.contents.assert_pattern(2);
    }
}

fn nothing_reports_or_overtakes_a_write_before_it_lands() {
    let (a, b) = accelerated_pair();
    let ((memory, _region), flag) = (on_device(&a, KEY, 100, 0), number(0));
    let _exposed = a.expose(&flag, KEY + 1);
    let hold = HoldUp::next_copy();
    let source = Buffer::patterned(100, 1);
    let write = b.write(&source, KEY).data(7).flags(FI_MORE).post();
    let signal = b.write(&number(1), KEY + 1).post();
    hold.await_copy();
    wait::until("a refusal", || b.domain.statistic("rx_nacks") > 0);
    write.assert_pending();
    a.rx_cq.assert_quiet();
    assert_eq!(flag.word(), 0);
    drop(hold);
    assert_eq!(a.rx_cq.next_remote().data, 7);
    memory.contents.assert_pattern(1);
    all_done([write, signal]);
    assert_eq!(flag.word(), 1);
}

fn a_hold_up_may_outlast_the_timeout() {
    let (a, b) = accelerated_pair();
    let ((source, from), (sink, into)) = (on_device(&a, 1, 100, 1), on_device(&a, 2, 100, 0));
    let (host_source, host_sink) = (Buffer::patterned(100, 2), Buffer::new(100));
    let hold = HoldUp::next_copy();
    let ops = [
        a.recv(&sink.pointer).described_by(&into).post(),
        b.recv(&host_sink).post(),
        b.send(&host_source).post(),
        a.send(&source.pointer).described_by(&from).post(),
    ];
    hold.await_copy();
    wait::idle(Duration::from_secs(3));
    drop(hold);
    all_done(ops);
    sink.contents.assert_pattern(2);
    host_sink.assert_pattern(1);
}

fn a_late_copy_that_fails_is_an_error() {
    let (a, b) = accelerated_pair();
    let ((memory, region), host) = (on_device(&a, KEY, 100, 0), Buffer::patterned(100, 1));
    let _exposed = b.expose(&host, KEY);
    hmem::set_broken(true);
    let [write] = hold_up(&a, || [b.write(&host, KEY).post()]);
    write.fails_somehow();
    let read = a.read(&memory.pointer, KEY).described_by(&region);
    let [read] = hold_up(&a, || [read.post()]);
    read.fails_somehow();
    let receive = a.recv(&memory.pointer).described_by(&region);
    let [receive, send] = hold_up(&a, || [receive.post(), b.send(&host).post()]);
    receive.fails_somehow();
    send.wait();
    hmem::set_broken(false);
    memory.contents.assert_zero();
    b.write(&host, KEY).done();
    memory.contents.assert_pattern(1);
}

fn end_soon(hold: HoldUp) {
    std::thread::spawn(move || {
        std::thread::sleep(3 * wait::SETTLE);
        drop(hold);
    });
}

fn closing_a_region_loses_no_completion() {
    let (a, b) = accelerated_pair();
    let ((memory, region), hold) = (on_device(&a, KEY, 100, 0), HoldUp::next_copy());
    let write = b.write(&Buffer::patterned(100, 1), KEY).data(7).post();
    hold.await_copy();
    a.assert_works_with(&b);
    end_soon(hold);
    region.close().unwrap();
    memory.contents.assert_pattern(1);
    assert_eq!(a.rx_cq.next_remote().data, 7);
    write.done();
}

fn closing_waits_for_a_late_copy() {
    let (a, b) = accelerated_pair();
    let closing = Node::open_in(&a.domain, &setup());
    let (address, (sink, region)) = (b.learn(&closing.name()), on_device(&a, KEY, 100, 0));
    let hold = HoldUp::next_copy();
    closing.recv(&sink.pointer).described_by(&region).post();
    let send = b.send(&Buffer::patterned(100, 1)).to(address).post();
    hold.await_copy();
    a.assert_works_with(&b);
    end_soon(hold);
    closing.close().unwrap();
    sink.contents.assert_pattern(1);
    closing.cq.drain();
    send.wait();
    a.assert_works_with(&b);
}

fn copies_that_are_always_slow_get_through() {
    fn slow_down_for_good() {
        hmem::before_next_copy(|| {
            std::thread::sleep(Duration::from_millis(150));
            slow_down_for_good();
        });
    }
    let (a, b) = accelerated_pair();
    let ((source, from), (sink, into)) = (on_device(&a, 1, 100, 1), on_device(&b, 1, 100, 0));
    slow_down_for_good();
    let receive = b.recv(&sink.pointer).described_by(&into).post();
    a.send(&source.pointer).described_by(&from).done();
    receive.done();
    sink.contents.assert_pattern(1);
}
