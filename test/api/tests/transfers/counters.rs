//! Counters, and the operations that they trigger.

use uet_api_tests::prelude::*;

use crate::cases::*;

tests! {
    each_counter_counts_its_own_kind.everywhere(),
    counters_can_be_bound_to_a_running_endpoint,
    failures_count_as_errors,
    a_counter_can_be_changed,
    a_counter_can_count_bytes.libfabric2(),
    a_trigger_holds_an_operation_back.both_orders_and_loss(),
    triggers_fire_in_threshold_order.ordered(),
    a_peers_write_triggers_a_reply_unattended.both_orders_and_loss(),
    a_waiting_trigger_can_be_cancelled,
    deferred_work_runs_in_a_chain.both_orders_and_loss(),
    deferred_work_can_be_cancelled,
    cancelling_work_spares_other_work_with_its_context,
    work_that_has_started_is_not_taken_for_its_twin,
}

const EVENTS: [u64; 6] = [
    FI_SEND,
    FI_RECV,
    FI_READ,
    FI_WRITE,
    FI_REMOTE_READ,
    FI_REMOTE_WRITE,
];

/// Two nodes, each with a counter for every one of `EVENTS`.
fn counted_pair() -> [(Node, [Counter; 6]); 2] {
    let setup = Setup::with_caps(FI_RMA_EVENT | FI_TRIGGER);
    let nodes = [(); 2].map(|()| {
        let node = Node::new(&Domain::open(&setup), &setup);
        let counters = EVENTS.map(|event| node.count(event));
        (node.enabled(), counters)
    });
    nodes[0].0.meet(&nodes[1].0);
    nodes
}

#[track_caller]
fn reach(counters: &[Counter; 6], successes: [u64; 6], errors: [u64; 6]) {
    for (counter, (successes, errors)) in counters.iter().zip(successes.into_iter().zip(errors)) {
        counter.reaches(successes, errors);
    }
}

fn each_counter_counts_its_own_kind() {
    let [(a, of_a), (b, of_b)] = counted_pair();
    let _region = b.expose(&Buffer::new(MIB), KEY);
    for len in FEW_SIZES {
        let (source, sink) = (Buffer::new(len), Buffer::new(len));
        for (arrival, tag) in situations() {
            let (sent, received) =
                arrival.post(a.send(&source).tag_if(tag), &b, b.recv(&sink).tag_if(tag));
            sent.done();
            received.done();
        }
        a.write(&source, KEY).done();
        a.read(&sink, KEY).done();
    }
    a.send(&number(1)).inject().post();
    a.write(&number(1), KEY).inject().post();
    a.add(1, KEY).done();
    b.recv(&Buffer::new(8)).done();
    reach(&of_a, [13, 0, 3, 5, 0, 0], [0; 6]);
    reach(&of_b, [0, 13, 0, 0, 3, 5], [0; 6]);
    a.atomic(FI_ATOMIC_READ, FI_UINT64, &number(0), KEY)
        .fetch(&Buffer::new(8))
        .done();
    reach(&of_a, [13, 0, 4, 5, 0, 0], [0; 6]);
    reach(&of_b, [0, 13, 0, 0, 4, 5], [0; 6]);
}

fn counters_can_be_bound_to_a_running_endpoint() {
    let (a, b) = pair_with(&Setup::with_caps(FI_RMA_EVENT));
    let _region = b.expose(&number(0), KEY);
    a.write(&number(1), KEY).done();
    let earlier = a.send(&number(1)).tag(1).flags(FI_MORE).post();
    let [of_a, of_b] = [&a, &b].map(|node| EVENTS.map(|event| node.count(event)));
    earlier.done();
    b.recv(&number(0)).tag(1).done();
    a.deliver(&b, 8);
    a.write(&number(2), KEY).done();
    a.read(&number(0), KEY).done();
    reach(&of_a, [1, 0, 1, 1, 0, 0], [0; 6]);
    reach(&of_b, [0, 2, 0, 0, 1, 1], [0; 6]);
    assert_eq!(a.bind(&Counter::new(&a.domain), FI_SEND), Err(FI_EINVAL));
    assert_eq!(of_a[0].close(), Err(FI_EBUSY));
}

fn failures_count_as_errors() {
    let [(a, of_a), (b, of_b)] = counted_pair();
    a.write(&number(1), KEY).fails(FI_EACCES);
    a.read(&Buffer::new(MIB), KEY).fails(FI_EACCES);
    a.send(&number(1)).done();
    b.recv(&Buffer::new(4)).fails(FI_ETRUNC);
    // A peek is no receive.
    b.peek(1).fails(FI_ENOMSG);
    reach(&of_a, [1, 0, 0, 0, 0, 0], [0, 0, 1, 1, 0, 0]);
    reach(&of_b, [0; 6], [0, 1, 0, 0, 0, 0]);
}

fn a_counter_can_be_changed() {
    let [(a, [sent, ..]), (b, _)] = &counted_pair();
    sent.add(5).unwrap();
    sent.add_errors(2).unwrap();
    assert_eq!(sent.read(), (5, 2));
    sent.set(1 << 40).unwrap();
    sent.set_errors(0).unwrap();
    a.deliver(b, 8);
    sent.reaches((1 << 40) + 1, 0);
    assert_eq!(sent.close(), Err(FI_EBUSY));
}

fn a_counter_can_count_bytes() {
    let setup = Setup::with(|setup| setup.version = api(2, 0));
    let (a, b) = (Node::new(&Domain::open(&setup), &setup), Node::open(&setup));
    let bytes = Counter::open(&a.domain, FI_CNTR_EVENTS_BYTES, FI_WAIT_NONE).unwrap();
    a.bind(&bytes, FI_SEND | FI_RECV).unwrap();
    a.enable().unwrap();
    a.meet(&b);
    a.deliver(&b, 100_000);
    b.deliver(&a, 23);
    bytes.reaches(100_023, 0);
}

fn a_trigger_holds_an_operation_back() {
    let (a, b) = pair_with(&Setup::with_caps(FI_TRIGGER));
    let (gate, target) = (Counter::new(&a.domain), Buffer::new(50_008));
    let _region = b.expose(&target, KEY);
    let (source, received, fetched) = (
        Buffer::new(50_000),
        Buffer::new(50_000),
        Buffer::new(50_000),
    );
    let receive = b.recv(&received).tag(1).post();
    let first = [
        a.send(&source).tag(1),
        a.write(&source, KEY).at(8),
        a.add(7, KEY),
    ]
    .map(|request| request.when(&gate, 2).post());
    let read = a.read(&fetched, KEY).at(8).when(&gate, 3).post();
    gate.add(1).unwrap();
    a.cq.assert_quiet();
    target.assert_zero();

    // What is sent is what the buffer holds when the trigger fires.
    source.fill(1);
    gate.add(1).unwrap();
    for op in first.iter().chain([&receive]) {
        op.done();
    }
    read.assert_pending();
    gate.add_errors(1).unwrap();
    read.done();
    received.assert_pattern(1);
    fetched.assert_pattern(1);

    a.add(1, KEY).when(&gate, 3).done();
    assert_eq!(target.word(), 8);
}

fn triggers_fire_in_threshold_order() {
    let (a, b) = pair_with(&Setup::with_caps(FI_TRIGGER));
    let gate = Counter::new(&a.domain);
    let post = |(threshold, place)| a.send(&number(place)).when(&gate, threshold).post();
    let sends = [(9, 4), (2, 0), (5, 2), (2, 1), (5, 3)].map(post);
    gate.set(10).unwrap();
    for place in 0..5 {
        let sink = Buffer::new(8);
        b.recv(&sink).done();
        assert_eq!(sink.word(), place);
    }
    for send in sends {
        send.done();
    }
}

fn a_peers_write_triggers_a_reply_unattended() {
    let echo = Process::spawn(|parent| {
        let node = Node::across(parent, &Setup::with_caps(FI_TRIGGER | FI_RMA_EVENT));
        let (memory, writes) = (Buffer::new(100_000), Counter::new(&node.domain));
        let region = node
            .domain
            .register(&memory)
            .key(KEY)
            .counted_by(&writes, FI_REMOTE_WRITE);
        let _region = region.open_on(&node).unwrap();
        let reply = node.send(&memory).when(&writes, 2).post();
        parent.announce("armed");
        parent.receive_away();
        reply.done();
    });
    let node = Node::across(&echo, &Setup::default());
    let (source, sink) = (Buffer::patterned(100_000, 1), Buffer::new(100_000));
    echo.reached("armed");
    let reply = node.recv(&sink).post();
    node.write(&source.slice(0, 50_000), KEY).done();
    reply.assert_pending();
    node.write(&source.tail(50_000), KEY).at(50_000).done();
    reply.done();
    sink.assert_pattern(1);
    echo.announce("done");
    echo.finish();
}

fn a_waiting_trigger_can_be_cancelled() {
    let (a, b) = pair_with(&Setup::with_caps(FI_TRIGGER));
    let gate = Counter::new(&a.domain);
    let receive = b.recv(&Buffer::new(8)).post();
    let send = a.send(&number(1)).when(&gate, 1).post();
    a.cancel(&send).unwrap();
    send.fails(FI_ECANCELED);
    gate.add(1).unwrap();
    let orphan = a.send(&number(2)).when(&gate, 2).post();
    gate.close().unwrap();
    orphan.fails(FI_ECANCELED);
    receive.assert_pending();
}

fn deferred_work_runs_in_a_chain() {
    let [(a, of_a), (b, _)] = counted_pair();
    let [steps, gate, last] = [(); 3].map(|()| Counter::new(&a.domain));
    let (target, [incoming, fetched, outgoing]) =
        (Buffer::new(40_008), [(); 3].map(|()| Buffer::new(40_000)));
    let (_region, old) = (b.expose(&target, KEY), Buffer::new(8));
    let chain = [
        a.recv(&incoming).tag(1),
        a.write(&incoming, KEY).at(8),
        a.read(&fetched, KEY).at(8),
        a.add(5, KEY),
        a.add(1, KEY).fetch(&old),
        a.send(&fetched),
    ];
    for (request, threshold) in chain.into_iter().zip(1..) {
        request.defer((&steps, threshold), &steps).unwrap();
    }
    Work::change(&a.domain, (&gate, 1), FI_OP_CNTR_ADD, &steps, 1).unwrap();
    Work::change(&a.domain, (&steps, 7), FI_OP_CNTR_SET, &last, 99).unwrap();
    let ends = [
        b.send(&Buffer::patterned(40_000, 1)).tag(1).post(),
        b.recv(&outgoing).post(),
    ];
    ends[1].assert_pending();
    gate.add(1).unwrap();
    last.reaches(99, 0);
    for op in ends {
        op.done();
    }
    outgoing.assert_pattern(1);
    assert_eq!((old.word(), target.word()), (5, 6));
    // Without FI_COMPLETION, deferred work writes no entry and leaves the endpoint's counters.
    reach(&of_a, [0; 6], [0; 6]);
    a.cq.assert_quiet();
}

fn deferred_work_can_be_cancelled() {
    let (a, b) = pair_with(&Setup::with_caps(FI_TRIGGER));
    let [gate, ended] = [(); 2].map(|()| Counter::new(&a.domain));
    let (doomed, _) = a.send(&number(1)).defer((&gate, 1), &ended).unwrap();
    let (_, kept) = a
        .send(&number(2))
        .flags(FI_COMPLETION)
        .defer((&gate, 1), &ended)
        .unwrap();
    doomed.cancel().unwrap();
    assert_eq!(doomed.cancel(), Err(FI_ENOENT));
    gate.add(1).unwrap();
    kept.done();
    let sink = Buffer::new(8);
    b.recv(&sink).done();
    assert_eq!(sink.word(), 2);
    b.recv(&sink).post().assert_pending();
    ended.reaches(1, 0);
}

fn cancelling_work_spares_other_work_with_its_context() {
    let (a, b) = pair_with(&Setup::with_caps(FI_TRIGGER));
    let [gate, ended] = [(); 2].map(|()| Counter::new(&a.domain));
    let (target, sinks) = (number(0), [(); 2].map(|()| number(0)));
    let (_region, operands) = (b.expose(&target, KEY), [1, 2, 4].map(number));
    let defer = |request: Request| request.defer_without_context((&gate, 1), &ended);
    let add = |operand| a.atomic(FI_SUM, FI_UINT64, operand, KEY);
    let receives = sinks.each_ref().map(|sink| defer(a.recv(sink)));
    // FI_MORE must not keep the last ones out of reach.
    let sums = (operands.each_ref()).map(|operand| defer(add(operand).flags(FI_MORE)));
    for doomed in [&sums[1], &receives[0]] {
        assert_eq!((doomed.cancel(), doomed.cancel()), (Ok(()), Err(FI_ENOENT)));
    }
    gate.add(1).unwrap();
    b.send(&number(7)).done();
    ended.reaches(3, 0);
    assert_eq!(
        (target.word(), sinks.each_ref().map(Buffer::word)),
        (5, [0, 7])
    );
}

fn work_that_has_started_is_not_taken_for_its_twin() {
    let (a, b) = pair_with(&Setup::with_caps(FI_TRIGGER));
    let [gate, ended] = [(); 2].map(|()| Counter::new(&a.domain));
    let (target, source) = (number(0), number(9));
    let _region = b.expose(&target, KEY);
    let [first, _] = [1, 2]
        .map(|threshold| (a.write(&source, KEY)).defer_without_context((&gate, threshold), &ended));
    gate.add(1).unwrap();
    assert_eq!(first.cancel(), Err(FI_ENOENT));
    gate.add(1).unwrap();
    ended.reaches(2, 0);
    assert_eq!(target.word(), 9);
}
