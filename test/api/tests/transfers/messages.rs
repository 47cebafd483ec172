//! Messages and tagged messages: every call, size and order.

use uet_api_tests::prelude::*;

use crate::cases::*;

tests! {
    every_size_arrives_expected_or_not.everywhere(),
    every_call_form_carries_its_data.everywhere(),
    an_inject_frees_its_buffer_at_once.both_orders_and_loss(),
    a_long_message_is_truncated.everywhere(),
    an_endpoint_sends_to_itself.both_orders(),
    endpoints_of_one_domain_talk.both_orders_and_loss(),
    ordered_sends_match_in_order.ordered(),
    a_burst_both_ways_arrives_once.everywhere(),
    held_back_doorbells_ring_later.both_orders(),
    two_processes_play_ping_pong.both_orders_and_loss(),
    a_long_answer_finds_the_receive_posted_after_its_question.lossless(),
    a_sealed_burst_has_room_for_that_acknowledgement.lossless().udp().embedded("it gives each NIC its keys"),
    bad_calls_are_turned_down,
    a_failed_post_starts_those_held_back,
    a_post_in_either_direction_starts_those_held_back,
}

fn every_size_arrives_expected_or_not() {
    let (a, b) = pair();
    for (len, seed) in sizes().zip(1..) {
        for (arrival, tag) in situations() {
            let (source, sink) = (Buffer::patterned(len, seed), Buffer::new(len + 9));
            let (send, receive) = (a.send(&source).tag_if(tag), b.recv(&sink).tag_if(tag));
            let (sent, received) = arrival.post(send, &b, receive);
            let entry = received.done();
            assert_eq!((entry.len, entry.source), (len, b.peer()), "{arrival:?}");
            assert_eq!(entry.flags, FI_RECV | kind_flag(tag));
            assert_eq!(entry.tag, tag.unwrap_or(0));
            assert_eq!(sent.done().flags, FI_SEND | kind_flag(tag));
            sink.slice(0, len).assert_pattern(seed);
            sink.tail(len).assert_zero();
            source.assert_pattern(seed);
        }
    }
}

fn every_call_form_carries_its_data() {
    let (a, b) = pair();
    let mut receive_forms = RECEIVE_FORMS.into_iter().cycle();
    for call @ (form, data) in TRANSMIT_CALLS {
        let longest = if form == Form::Inject {
            INJECT_SIZE
        } else {
            100_001
        };
        for (len, seed) in [0, 13, 9000, longest].into_iter().zip(1..) {
            for (arrival, tag) in situations() {
                let receive_form = receive_forms.next().unwrap();
                let (sources, sinks) = (
                    buffers_for(form, len, 5, seed),
                    buffers_for(receive_form, len, 4097, 0),
                );
                let send = as_call(a.send(&sources[0]).tag_if(tag), call, &sources);
                let receive = as_call(b.recv(&sinks[0]).tag_if(tag), (receive_form, None), &sinks);
                let (sent, received) = arrival.post(send, &b, receive);
                let entry = received.done();
                let carried = (entry.flags & FI_REMOTE_CQ_DATA != 0).then_some(entry.data);
                assert_eq!((entry.len, carried), (len, data), "{form:?} {arrival:?}");
                gathered(&sinks).assert_pattern(seed);
                if form != Form::Inject {
                    sent.done();
                }
            }
        }
    }
    a.cq.assert_quiet();
}

fn an_inject_frees_its_buffer_at_once() {
    let (a, b) = pair();
    let (source, sink) = (Buffer::new(INJECT_SIZE), Buffer::new(INJECT_SIZE));
    let mut flagged = Vec::new();
    for seed in 1..=60 {
        source.fill(seed);
        match seed % 2 {
            0 => drop(a.send(&source).tag(seed).inject().post()),
            _ => flagged.push(a.send(&source).tag(seed).flags(FI_INJECT).post()),
        }
        source.fill(0);
    }
    for seed in 1..=60 {
        b.recv(&sink).tag(seed).done();
        sink.assert_pattern(seed);
    }
    for op in flagged {
        op.done();
    }
}

fn a_long_message_is_truncated() {
    let (a, b) = pair();
    for (len, room) in [
        (8, 4),
        (8, 0),
        (20_000, 9001),
        (300_000, 0),
        (300_000, 5),
        (300_000, 299_999),
    ] {
        for (arrival, tag) in situations() {
            let (source, space) = (Buffer::patterned(len, 1), Buffer::new(len));
            let sink = space.slice(0, room);
            let (sent, received) = arrival.post(
                a.send(&source).tag_if(tag).data(DATA),
                &b,
                b.recv(&sink).tag_if(tag),
            );
            let entry = received.fails(FI_ETRUNC);
            assert_eq!((entry.len, entry.olen), (room, len - room), "{arrival:?}");
            assert_eq!((entry.tag, entry.data), (tag.unwrap_or(0), DATA));
            assert_eq!(entry.flags, FI_RECV | kind_flag(tag) | FI_REMOTE_CQ_DATA);
            sent.done();
            sink.assert_pattern(1);
            space.tail(room).assert_zero();
            a.deliver(&b, 100);
        }
    }
}

fn an_endpoint_sends_to_itself() {
    let node = Node::open(&Setup::default());
    let itself = node.learn(&node.name());
    for len in FEW_SIZES {
        for (arrival, tag) in situations() {
            let (source, sink) = (Buffer::patterned(len, 3), Buffer::new(len));
            let receive = node.recv(&sink).tag_if(tag).from(itself);
            let (sent, received) = arrival.post(node.send(&source).tag_if(tag), &node, receive);
            assert_eq!(received.done().source, itself);
            sent.done();
            sink.assert_pattern(3);
        }
    }
}

fn endpoints_of_one_domain_talk() {
    let setup = Setup::default();
    let (domain, outsider) = (Domain::open(&setup), Node::open(&setup));
    let nodes: Vec<_> = (0..4).map(|_| Node::open_in(&domain, &setup)).collect();
    let everyone = || nodes.iter().chain([&outsider]);
    for sender in everyone() {
        for receiver in everyone() {
            sender.deliver_at(sender.learn(&receiver.name()), receiver, 40_000);
        }
    }
}

const LONGEST_MIXED: usize = EAGER_SIZE + 1;

/// Message `index` of a mix of short and long ones.
fn mixed_message(index: u64) -> Buffer {
    let lens = [8, LONGEST_MIXED, 100, 9000, 70_000, 0, 1500];
    Buffer::patterned(lens[index as usize % lens.len()], index + 1)
}

fn ordered_sends_match_in_order() {
    const COUNT: u64 = 120;
    let (a, b) = pair();
    for (arrival, tag) in situations() {
        let sinks: Vec<_> = (0..COUNT).map(|_| Buffer::new(LONGEST_MIXED)).collect();
        let post = |sink| b.recv(sink).tag_if(tag).post();
        let early = if arrival == Arrival::Expected {
            sinks.len()
        } else {
            0
        };
        let mut receives: Vec<_> = sinks[..early].iter().map(post).collect();
        let send = |index| a.send(&mixed_message(index)).tag_if(tag).data(index).post();
        let sends: Vec<_> = (0..COUNT).map(send).collect();
        // The rest are posted while messages are still arriving.
        wait::idle(Duration::from_millis(2));
        receives.extend(sinks[early..].iter().map(post));
        for ((receive, sink), index) in receives.iter().zip(&sinks).zip(0..) {
            let entry = receive.done();
            assert_eq!(
                (entry.data, entry.len),
                (index, mixed_message(index).size())
            );
            sink.slice(0, entry.len).assert_pattern(index + 1);
        }
        for send in sends {
            send.done();
        }
    }
}

fn a_burst_both_ways_arrives_once() {
    const COUNT: u64 = 300;
    let (a, b) = pair();
    let mut order: Vec<u64> = (0..COUNT).collect();
    random().shuffle(&mut order);
    let (mut ops, mut sinks) = (Vec::new(), Vec::new());
    for (sent, wanted) in (0..COUNT).zip(order) {
        for node in [&a, &b] {
            let sink = Buffer::new(mixed_message(wanted).size());
            ops.push(node.send(&mixed_message(sent)).tag(sent).post());
            ops.push(node.recv(&sink).tag(wanted).post());
            sinks.push((sink, wanted + 1));
        }
    }
    for op in ops {
        op.done();
    }
    for (sink, seed) in sinks {
        sink.assert_pattern(seed);
    }
    for node in [&a, &b] {
        node.recv(&Buffer::new(LONGEST_MIXED))
            .tag(0)
            .ignore(u64::MAX)
            .post()
            .assert_pending();
    }
}

fn held_back_doorbells_ring_later() {
    // Far more than a ring holds: a full ring must not wait for a post without FI_MORE.
    const COUNT: usize = 10_000;
    let (a, b) = pair();
    let (source, sink) = (Buffer::patterned(COUNT * 8, 1), Buffer::new(COUNT * 8));
    let more = |index| if index + 1 < COUNT { FI_MORE } else { 0 };
    let mut ops = Vec::new();
    for (index, (from, into)) in source.chunks(8).zip(sink.chunks(8)).enumerate() {
        ops.push(b.recv(&into).tag(index as u64).flags(more(index)).post());
        ops.push(a.send(&from).tag(index as u64).flags(more(index)).post());
    }
    for op in ops {
        op.done();
    }
    sink.assert_pattern(1);
}

fn two_processes_play_ping_pong() {
    let echo = Process::spawn(|parent| {
        let (node, space) = (
            Node::across(parent, &Setup::default()),
            Buffer::new(2 * MIB),
        );
        for _ in sizes() {
            let len = node.recv(&space).done().len;
            node.send(&space.slice(0, len)).done();
        }
    });
    let node = Node::across(&echo, &Setup::default());
    for (len, seed) in sizes().zip(1..) {
        let sink = Buffer::new(len);
        node.send(&Buffer::patterned(len, seed)).done();
        assert_eq!(node.recv(&sink).done().len, len);
        sink.assert_pattern(seed);
    }
    echo.finish();
}

/// Waits as an application does: on one queue, which it stops reading once it has what it wants.
fn poll_alone(op: &Op) {
    let start = Instant::now();
    loop {
        if let Some(end) = op.poll() {
            return assert_eq!(end.err, 0);
        }
        assert!(start.elapsed() < wait::DEADLINE, "an operation never ended");
    }
}

/// The question's acknowledgement and the start of the answer arrive together.
fn a_long_answer_finds_the_receive_posted_after_its_question() {
    const ROUNDS: u64 = 50;
    // One thread plays both applications, so each NIC sees gaps, in which its standby thread would
    // take the answer.
    if is_embedded() {
        process::stop_preemption_by_own_threads();
    }
    let (a, b) = pair();
    let (question, heard) = (Buffer::patterned(8, 1), Buffer::new(8));
    let (answer, sink) = (Buffer::patterned(256 * KIB, 2), Buffer::new(256 * KIB));
    for _ in 0..ROUNDS {
        let (hearing, asking) = (b.recv(&heard).post(), a.send(&question).post());
        poll_alone(&hearing);
        let answering = b.send(&answer).post();
        poll_alone(&asking);
        a.recv(&sink).done();
        answering.done();
    }
    sink.assert_pattern(2);
    // A shared NIC does not wait for its client, nor does the standby thread for a descheduled one.
    let deferred = a.domain.statistic("deferred");
    assert!(deferred < ROUNDS / 2 || !is_embedded(), "{deferred}");
}

/// At MTU 1500, TSS adds two packets' worth to a burst.
fn a_sealed_burst_has_room_for_that_acknowledgement() {
    KeyFile::of(&keys::random()).choose();
    a_long_answer_finds_the_receive_posted_after_its_question();
}

fn bad_calls_are_turned_down() {
    let setup = Setup::default();
    let (a, b) = pair();
    let (byte, long) = (Buffer::new(1), Buffer::new(INJECT_SIZE + 1));
    let too_many = vec![byte.clone(); a.domain.info().tx().iov_limit + 1];
    for tag in TAGS {
        assert_eq!(a.send(&long).tag_if(tag).inject().rejection(), FI_EMSGSIZE);
        assert_eq!(
            a.send(&long).tag_if(tag).flags(FI_INJECT).rejection(),
            FI_EMSGSIZE
        );
        assert_eq!(
            a.send(&byte).tag_if(tag).parts(&too_many).rejection(),
            FI_EINVAL
        );
        assert_eq!(
            a.recv(&byte).tag_if(tag).parts(&too_many).rejection(),
            FI_EINVAL
        );
        for stranger in [77, 1 << 40, FI_ADDR_UNSPEC] {
            assert_eq!(
                a.send(&byte).tag_if(tag).to(stranger).rejection(),
                FI_EINVAL
            );
        }
    }
    assert_eq!(a.write(&long, KEY).inject().rejection(), FI_EMSGSIZE);

    let disabled = Node::new(&a.domain, &setup);
    disabled.learn(&b.name());
    assert_eq!(disabled.send(&byte).rejection(), FI_EOPBADSTATE);
    a.assert_works_with(&b);
}

fn a_failed_post_starts_those_held_back() {
    let (a, b) = pair();
    let sink = Buffer::new(8);
    let receive = b.recv(&sink).flags(FI_MORE).post();
    let send = a.send(&number(7)).flags(FI_MORE).post();
    let too_long = Buffer::new(INJECT_SIZE + 1);
    assert_eq!(a.send(&too_long).inject().rejection(), FI_EMSGSIZE);
    assert_eq!(
        b.recv(&sink).tag(1).flags(FI_MULTI_RECV).rejection(),
        FI_EBADFLAGS
    );
    send.done();
    receive.done();
    assert_eq!(sink.word(), 7);
}

fn a_post_in_either_direction_starts_those_held_back() {
    let ((a, b), answer, question) = (pair(), number(0), number(0));
    let heard = b.recv(&question).flags(FI_MORE).post();
    let asked = a.send(&number(7)).flags(FI_MORE).post();
    let ends = [a.recv(&answer).post(), b.send(&number(8)).post()];
    ends.iter()
        .chain([&heard, &asked])
        .for_each(|op| _ = op.done());
    assert_eq!((question.word(), answer.word()), (7, 8));
}
