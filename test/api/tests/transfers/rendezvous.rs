//! Long messages of ordered endpoints, which their targets read.

use uet_api_tests::prelude::*;

use crate::cases::*;

tests! {
    two_processes_trade_long_and_short_messages_in_order.ordered(),
    a_long_send_is_scattered_and_truncated.ordered(),
    a_long_send_is_peeked_claimed_and_discarded.ordered(),
    long_sends_share_a_multi_receive_buffer.ordered(),
    a_trigger_and_a_fence_hold_with_long_sends.ordered(),
    a_hole_in_the_part_that_is_read_fails_both_sides.ordered().udp(),
}

/// Well beyond the eager part of a PDC that has just opened.
const LONG: usize = 2 * MIB + 5;

/// Shared memory has only one route, and so no use for rendezvous.
#[track_caller]
fn assert_used_rendezvous(sender: &Node) {
    let count = sender.domain.statistic("rendezvous");
    assert_eq!(count > 0, !Variant::current().shm, "{count}");
}

/// Half of the receives are posted before the peer's messages come, and half after.
fn trade(node: &Node, peer: &Channel) {
    let lens = [LONG, 8, 20_000, LONG, 0, 600_000];
    let sinks = lens.map(|_| Buffer::new(LONG));
    let post = |sink| node.recv(sink).tag(1).post();
    let mut receives: Vec<_> = sinks[..3].iter().map(post).collect();
    peer.announce("posted");
    peer.reached("posted");
    let send = |(len, seed)| node.send(&Buffer::patterned(len, seed)).tag(1).data(seed);
    let sends: Vec<_> = lens
        .into_iter()
        .zip(1..)
        .map(send)
        .map(Request::post)
        .collect();
    node.send(&number(0)).tag(2).done();
    node.recv(&number(0)).tag(2).done();
    receives.extend(sinks[3..].iter().map(post));
    for (((receive, sink), len), seed) in receives.iter().zip(&sinks).zip(lens).zip(1..) {
        let entry = receive.done();
        assert_eq!((entry.len, entry.data), (len, seed));
        sink.slice(0, len).assert_pattern(seed);
        sink.tail(len).assert_zero();
    }
    sends.iter().for_each(|send| _ = send.done());
    assert_used_rendezvous(node);
}

fn two_processes_trade_long_and_short_messages_in_order() {
    let child = Process::spawn(|parent| trade(&Node::across(parent, &Setup::default()), parent));
    trade(&Node::across(&child, &Setup::default()), &child);
    child.finish();
}

fn a_long_send_is_scattered_and_truncated() {
    let (a, b) = pair();
    let rooms = [LONG, 0, EAGER_SIZE, EAGER_SIZE + 1, LONG - 1];
    for (room, tag) in rooms.into_iter().zip(TAGS.into_iter().cycle()) {
        for arrival in ARRIVALS {
            let (sources, sinks) = (scattered(LONG, 5, 1), scattered(room, EAGER_SIZE + 9, 0));
            let send = as_call(a.send(&sources[0]), (Form::Msg, Some(DATA)), &sources);
            let receive = as_call(b.recv(&sinks[0]), (Form::Vector, None), &sinks);
            let (sent, received) = arrival.post(send.tag_if(tag), &b, receive.tag_if(tag));
            let entry = received.wait();
            let err = if room < LONG { FI_ETRUNC } else { 0 };
            assert_eq!((entry.err, entry.len, entry.olen), (err, room, LONG - room));
            assert_eq!((entry.tag, entry.data), (tag.unwrap_or(0), DATA));
            assert_eq!(sent.done().flags, FI_SEND | kind_flag(tag));
            gathered(&sinks).assert_pattern(1);
        }
    }
    assert_used_rendezvous(&a);
}

fn a_long_send_is_peeked_claimed_and_discarded() {
    let (a, b) = pair();
    let sends = [1, 2].map(|tag| {
        a.send(&Buffer::patterned(LONG, tag))
            .tag(tag)
            .data(DATA)
            .post()
    });
    let seen = b.await_unexpected(2);
    assert_eq!((seen.len, seen.data), (LONG, DATA));
    let claim = b.peek(1).flags(FI_CLAIM).post();
    assert_eq!(claim.done().len, LONG);
    b.peek(2).flags(FI_DISCARD).done();
    sends[1].done();
    assert!(sends[0].poll().is_none());

    let sink = Buffer::new(LONG);
    b.recv(&sink).claim(&claim).done();
    sink.assert_pattern(1);
    sends[0].done();
    assert_used_rendezvous(&a);
}

fn long_sends_share_a_multi_receive_buffer() {
    let ((a, b), lens) = (pair(), [LONG, 100, LONG]);
    let space = Buffer::new(lens.iter().sum());
    let receive = b.recv(&space).flags(FI_MULTI_RECV).post();
    let sources: Vec<_> = (lens.into_iter().zip(1..))
        .map(|(len, seed)| Buffer::patterned(len, seed))
        .collect();
    let sends: Vec<_> = sources.iter().map(|source| a.send(source).post()).collect();
    let released = lens.map(|_| receive.done().flags & FI_MULTI_RECV != 0);
    assert_eq!(released, [false, false, true]);
    space.assert_equals(&gathered(&sources));
    sends.iter().for_each(|send| _ = send.done());
    assert_used_rendezvous(&a);
}

fn a_trigger_and_a_fence_hold_with_long_sends() {
    let setup = Setup::with_caps(FI_TRIGGER | FI_FENCE);
    let (a, b) = (Node::new(&Domain::open(&setup), &setup), Node::open(&setup));
    let sent = a.count(FI_SEND);
    let a = a.enabled();
    a.meet(&b);
    let (source, sink) = (Buffer::patterned(LONG, 1), Buffer::new(LONG));
    let sends = [
        a.send(&source).tag(3).when(&sent, 2).post(),
        a.send(&source).tag(1).post(),
        a.send(&number(0)).tag(2).flags(FI_FENCE).post(),
    ];
    b.await_unexpected(1);
    sends[2].assert_pending();
    b.peek(2).fails(FI_ENOMSG);
    b.peek(3).fails(FI_ENOMSG);
    for tag in [1, 3] {
        sink.fill(0);
        b.recv(&sink).tag(tag).done();
        sink.assert_pattern(1);
    }
    b.recv(&number(0)).tag(2).done();
    sends.iter().for_each(|send| _ = send.done());
    assert_used_rendezvous(&a);
}

fn a_hole_in_the_part_that_is_read_fails_both_sides() {
    let (a, b) = pair();
    let source = Buffer::patterned(512 * PAGE, 1);
    let hole = source.slice(500 * PAGE, PAGE);
    hole.protect(libc::PROT_NONE);
    for arrival in ARRIVALS {
        let (sent, received) = arrival.post(a.send(&source), &b, b.recv(&Buffer::new(LONG)));
        sent.fails(FI_EFAULT);
        received.fails_somehow();
    }
    hole.protect(libc::PROT_READ | libc::PROT_WRITE);
    a.deliver(&b, LONG);
    assert_used_rendezvous(&a);
}
