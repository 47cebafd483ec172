//! Bursts of injected messages, whose data travels in the transmit ring.

use uet_api_tests::prelude::*;

use crate::cases::*;

tests! {
    bursts_of_every_shape_arrive_intact.everywhere(),
    a_burst_that_changes_course_reaches_each_peer.both_orders_and_loss(),
}

/// Posts a message for each length without polling in between, then receives them all.
fn send_burst(sender: &Node, receivers: &[(&Node, u64)], lens: &[usize], first_tag: u64) {
    let messages = || {
        let numbered = lens.iter().zip(first_tag..);
        numbered.zip(receivers.iter().cycle())
    };
    let sources: Vec<_> = messages()
        .map(|((&len, tag), _)| Buffer::patterned(len, tag))
        .collect();
    for (source, ((_, tag), &(_, peer))) in sources.iter().zip(messages()) {
        let send = sender.send(source).to(peer).tag(tag).data(!tag);
        drop(send.inject().post());
    }
    for ((&len, tag), (receiver, _)) in messages() {
        let sink = Buffer::new(len + 1);
        let entry = receiver.recv(&sink).tag(tag).done();
        assert_eq!((entry.len, entry.data), (len, !tag));
        sink.slice(0, len).assert_pattern(tag);
        sink.tail(len).assert_zero();
    }
}

/// Together they go round the ring several times, and meet its end at every kind of place.
fn bursts_of_every_shape_arrive_intact() {
    let (a, b) = pair();
    a.deliver(&b, 8);
    let mut tag = 1;
    for len in [0, 8, 256, 257, 1024, 5000, 8192, 8193, INJECT_SIZE] {
        for count in [1, 2, 5, 70] {
            send_burst(&a, &[(&b, a.peer())], &vec![len; count], tag);
            tag += count as u64;
        }
    }
}

fn a_burst_that_changes_course_reaches_each_peer() {
    let (a, b) = pair();
    let c = Node::open(&Setup::default());
    let (to_b, to_c) = ((&b, a.peer()), (&c, a.meet(&c).0));
    for round in 0..10 {
        let tag = 1 + round * 100;
        send_burst(&a, &[to_b, to_b, to_b, to_c], &[8; 16], tag);
        send_burst(&a, &[to_c], &[8, 8, 8, 9, 8, 64, 0, 8], tag + 50);
    }
}
