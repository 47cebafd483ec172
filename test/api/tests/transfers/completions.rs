//! Completion queues: formats, selective completion, completion levels and overruns.

use uet_api_tests::prelude::*;

use crate::cases::*;

tests! {
    sends_and_rma_keep_their_order.ordered(),
    every_format_has_its_fields.both_orders_and_loss(),
    an_error_waits_for_readerr,
    transmits_and_receives_can_have_their_own_queues,
    endpoints_can_share_a_queue,
    selective_completion_reports_only_what_asks.both_orders_and_loss(),
    op_flags_can_ask_for_completions,
    an_alias_has_its_own_op_flags,
    a_small_queue_never_overruns.both_orders_and_loss(),
    a_delivered_write_is_visible_to_its_target.both_orders_and_loss(),
    each_completion_level_keeps_its_promise.both_orders_and_loss(),
    only_inject_completion_comes_before_delivery.one_host(),
    a_fence_waits_for_earlier_operations.everywhere(),
}

fn every_format_has_its_fields() {
    let formats = [
        FI_CQ_FORMAT_CONTEXT,
        FI_CQ_FORMAT_MSG,
        FI_CQ_FORMAT_DATA,
        FI_CQ_FORMAT_TAGGED,
    ];
    for (format, fields) in formats
        .into_iter()
        .zip([0, 2, 3, 4])
        .chain([(FI_CQ_FORMAT_UNSPEC, 0)])
    {
        let (a, b) = pair_with(&Setup::with(|setup| setup.cq.format = format));
        let sink = Buffer::new(40 * 100);
        // Many at once, so that one read returns several entries.
        let parts = || sink.chunks(100).zip(1..);
        let send = |(_, tag)| {
            a.send(&Buffer::patterned(100, tag))
                .tag(tag)
                .data(DATA)
                .post()
        };
        let sends: Vec<_> = parts().map(send).collect();
        for send in sends {
            send.done();
        }
        let receives: Vec<_> = parts()
            .map(|(part, tag)| b.recv(&part).tag(tag).post())
            .collect();
        for (receive, (part, tag)) in receives.iter().zip(parts()) {
            let entry = receive.done();
            let found = [entry.flags, entry.len as u64, entry.data, entry.tag];
            let expected = [FI_RECV | FI_TAGGED | FI_REMOTE_CQ_DATA, 100, DATA, tag];
            assert_eq!(found[..fields], expected[..fields], "format {format}");
            part.assert_pattern(tag);
        }
        a.send(&number(1)).done();
        assert_eq!(b.recv(&Buffer::new(3)).fails(FI_ETRUNC).olen, 5);
    }
}

fn an_error_waits_for_readerr() {
    let (a, b) = pair_with(&Setup::with(|setup| setup.cq.pumped = false));
    assert_eq!(b.cq.read(1).unwrap_err(), FI_EAGAIN);
    assert_eq!(b.cq.read_error().unwrap_err(), FI_EAGAIN);
    let receives = [8, 4, 8].map(|room| b.recv(&Buffer::new(room)).post());
    for value in 0..3 {
        a.send(&number(value)).done();
    }
    let mut contexts = Vec::new();
    wait::until("three entries", || {
        match b.cq.read(1) {
            Ok(entries) => contexts.extend(entries.iter().map(|entry| entry.context)),
            Err(FI_EAVAIL) => {
                assert_eq!(b.cq.read(1).unwrap_err(), FI_EAVAIL);
                let entry = b.cq.read_error().unwrap();
                assert_eq!((entry.err, entry.context), (FI_ETRUNC, receives[1].context));
                assert!(entry.sentence.contains("longer"), "{entry:?}");
                contexts.push(entry.context);
            }
            Err(error) => assert_eq!(error, FI_EAGAIN),
        }
        contexts.len() >= 3
    });
    contexts.sort_unstable();
    assert_eq!(contexts, receives.map(|receive| receive.context));
    assert_eq!(b.cq.read_error().unwrap_err(), FI_EAGAIN);
}

fn transmits_and_receives_can_have_their_own_queues() {
    let setup = Setup::default();
    let domain = Domain::open(&setup);
    let [tx, rx] = [(); 2].map(|()| Cq::open(&domain, setup.cq).unwrap());
    let (a, b) = (
        Node::with_queues(&domain, &setup, &tx, &rx).enabled(),
        Node::open(&setup),
    );
    a.meet(&b);
    a.assert_works_with(&b);
    let _region = a.expose(&Buffer::new(8), KEY);
    b.write(&number(1), KEY).data(DATA).done();
    assert_eq!(rx.next_remote().data, DATA);
    tx.assert_quiet();
}

fn endpoints_can_share_a_queue() {
    let setup = Setup::default();
    let (domain, peer) = (Domain::open(&setup), Node::open(&setup));
    let cq = Cq::open(&domain, setup.cq).unwrap();
    let nodes = [(); 3].map(|()| Node::with_queues(&domain, &setup, &cq, &cq).enabled());
    for (node, padding) in nodes.iter().zip(0..) {
        // A source is looked up in the vector of the endpoint that received.
        for index in 0..padding {
            node.av.insert(&peer.name().with_index(100 + index));
        }
        let (source, address) = node.meet(&peer);
        let receive = node.recv(&Buffer::new(8)).post();
        peer.send(&number(1)).to(address).done();
        assert_eq!(
            (receive.done().source, source),
            (u64::from(padding), u64::from(padding))
        );
        node.deliver(&peer, 50_000);
    }
}

fn selective_completion_reports_only_what_asks() {
    let setup = Setup::with(|setup| setup.selective = true);
    let [a, b] = [(); 2].map(|()| Node::new(&Domain::open(&setup), &setup));
    let (transmitted, received) = (a.count(FI_SEND | FI_READ | FI_WRITE), b.count(FI_RECV));
    let (a, b) = (a.enabled(), b.enabled());
    a.meet(&b);
    let target = Buffer::new(300_001);
    let _region = b.expose(&target, KEY);
    let mut rounds = 0;
    for len in FEW_SIZES {
        for (form, flags) in [(Form::Plain, 0), (Form::Msg, 0), (Form::Msg, FI_COMPLETION)] {
            rounds += 1;
            let (source, sink, fetched) = (
                Buffer::patterned(len, rounds),
                Buffer::new(len),
                Buffer::new(len),
            );
            let post = |request: Request| request.flags(flags).form(form).post();
            let mut ops = vec![
                post(b.recv(&sink).tag(1)),
                post(a.send(&source).tag(1)),
                post(a.write(&source, KEY)),
            ];
            transmitted.reaches(3 * rounds - 1, 0);
            ops.push(post(a.read(&fetched, KEY)));
            transmitted.reaches(3 * rounds, 0);
            received.reaches(rounds, 0);
            sink.assert_pattern(rounds);
            fetched.assert_pattern(rounds);
            for op in ops.iter().filter(|_| flags != 0) {
                op.done();
            }
        }
    }
    // A failure is reported whether it asked or not.
    a.write(&number(1), KEY + 1).fails(FI_EACCES);
    a.send(&number(1)).post();
    b.recv(&Buffer::new(1)).fails(FI_ETRUNC);
    a.cq.assert_quiet();
}

fn op_flags_can_ask_for_completions() {
    let (a, b) = pair_with(&Setup::with(|setup| {
        (setup.selective, setup.tx_flags, setup.rx_flags) = (true, FI_COMPLETION, FI_COMPLETION);
    }));
    a.assert_works_with(&b);
    // The *msg calls take no flags from there, and an inject never has an entry.
    for form in [Form::Msg, Form::Inject] {
        a.send(&number(1)).form(form).post();
        b.recv(&Buffer::new(8)).done();
    }
    assert_ne!(a.op_flags(FI_TRANSMIT).unwrap() & FI_COMPLETION, 0);
    a.set_op_flags(FI_TRANSMIT).unwrap();
    assert_eq!(a.op_flags(FI_TRANSMIT).unwrap() & FI_COMPLETION, 0);
    assert_ne!(a.op_flags(FI_RECV).unwrap() & FI_COMPLETION, 0);
    a.send(&number(1)).post();
    b.recv(&Buffer::new(8)).done();
    a.cq.assert_quiet();
}

fn an_alias_has_its_own_op_flags() {
    let setup = Setup::with(|setup| (setup.selective, setup.rx_flags) = (true, FI_COMPLETION));
    let (a, b) = pair_with(&setup);
    assert_eq!(a.alias(FI_TRANSMIT | FI_RECV).err(), Some(FI_EINVAL));
    let alias = a.alias(FI_TRANSMIT | FI_COMPLETION).unwrap();
    assert_eq!(alias.name(), a.name());
    alias.deliver(&b, 50_000);
    a.send(&number(1)).post();
    b.recv(&Buffer::new(8)).done();
    a.cq.assert_quiet();
    // The endpoint lasts until its last handle is closed.
    a.close().unwrap();
    alias.deliver(&b, 50_000);
    assert_eq!(a.cq.close(), Err(FI_EBUSY));
}

fn a_small_queue_never_overruns() {
    const COUNT: usize = 1000;
    let (a, b) = pair_with(&Setup::with(|setup| {
        (setup.cq.size, setup.cq.pumped) = (8, false)
    }));
    let (source, sink) = (Buffer::patterned(COUNT * 64, 1), Buffer::new(COUNT * 64));
    let _region = b.expose(&Buffer::new(8), KEY);
    let read_both = || a.cq.collect() | b.cq.collect();
    let post = |request: Request| {
        wait::value("room to post", || match request.try_post() {
            Err(FI_EAGAIN) => Some(read_both()).and(None),
            posted => Some(posted.unwrap()),
        })
    };
    let mut ops = Vec::new();
    for ((from, into), tag) in source.chunks(64).zip(sink.chunks(64)).zip(0..) {
        let write = a.write(&from.slice(0, 8), KEY).data(tag);
        ops.extend([b.recv(&into).tag(tag), a.send(&from).tag(tag), write].map(post));
    }
    // Both NICs now have far more to report than their queues hold.
    std::thread::sleep(wait::SETTLE);
    for op in ops {
        assert_eq!(
            wait::value("an entry", || Some(read_both()).and(op.poll())).err,
            0
        );
    }
    let mut written: Vec<_> = (0..COUNT).map(|_| b.cq.next_remote().data).collect();
    written.sort_unstable();
    assert_eq!(written, (0..COUNT as u64).collect::<Vec<_>>());
    sink.assert_pattern(1);
}

fn a_delivered_write_is_visible_to_its_target() {
    const ROUNDS: u64 = 30;
    let target = Process::spawn(|parent| {
        let (node, memory) = (
            Node::across(parent, &Setup::default()),
            Buffer::new(300_001),
        );
        let _region = node.expose(&memory, KEY);
        for seed in 1..=ROUNDS {
            parent.announce("ready");
            // It makes no call into libfabric between hearing and looking.
            let len = parent.receive_away().len();
            memory.slice(0, FEW_SIZES[len]).assert_pattern(seed);
        }
    });
    let node = Node::across(&target, &Setup::default());
    for seed in 1..=ROUNDS {
        let choice = seed as usize % FEW_SIZES.len();
        target.reached("ready");
        node.write(&Buffer::patterned(FEW_SIZES[choice], seed), KEY)
            .flags(FI_DELIVERY_COMPLETE)
            .done();
        target.send(&vec![0; choice]);
    }
    target.finish();
}

fn each_completion_level_keeps_its_promise() {
    let (a, b) = pair();
    for len in FEW_SIZES {
        for level in [
            FI_INJECT_COMPLETE,
            FI_TRANSMIT_COMPLETE,
            FI_DELIVERY_COMPLETE,
        ] {
            let (source, sink) = (Buffer::patterned(len, level), Buffer::new(len));
            let receive = b.recv(&sink).tag(1).post();
            a.send(&source).tag(1).flags(level).done();
            if level == FI_DELIVERY_COMPLETE {
                sink.assert_pattern(level);
            }
            source.fill(0);
            receive.done();
            sink.assert_pattern(level);
        }
        let sent = a
            .send(&Buffer::patterned(len, 1))
            .tag(1)
            .flags(FI_MATCH_COMPLETE)
            .post();
        b.await_unexpected(1);
        sent.assert_pending();
        let sink = Buffer::new(len);
        b.recv(&sink).tag(1).done();
        sent.done();
        sink.assert_pattern(1);
    }
}

fn only_inject_completion_comes_before_delivery() {
    let relay = Relay::jumbo();
    let (a, b) = pair();
    let _region = b.expose(&Buffer::new(8), KEY);
    relay.drop_if(|_| true);
    let levels = [FI_TRANSMIT_COMPLETE, FI_DELIVERY_COMPLETE];
    let requests = |level| {
        [
            a.send(&number(1)).flags(level),
            a.write(&number(1), KEY).flags(level),
        ]
    };
    let held: Vec<_> = levels
        .into_iter()
        .flat_map(requests)
        .map(Request::post)
        .collect();
    a.send(&number(2))
        .tag(2)
        .flags(FI_INJECT | FI_INJECT_COMPLETE)
        .done();
    a.cq.assert_quiet();
    relay.heal();
    for op in held {
        op.done();
    }
    let sink = Buffer::new(8);
    b.recv(&sink).tag(2).done();
    assert_eq!(sink.word(), 2);
}

fn a_fence_waits_for_earlier_operations() {
    const LEN: usize = 200_000;
    let (a, b) = pair_with(&Setup::with_caps(FI_FENCE));
    let target = Buffer::new(LEN);
    let _region = b.expose(&target, KEY);
    for seed in (1..30).step_by(3) {
        let (notice, sink) = (b.recv(&Buffer::new(8)).post(), Buffer::new(LEN));
        let first = [
            a.write(&Buffer::patterned(LEN, seed), KEY).post(),
            a.send(&number(0)).flags(FI_FENCE).post(),
        ];
        notice.done();
        target.assert_pattern(seed);

        let second = [
            a.write(&Buffer::patterned(LEN, seed + 1), KEY).post(),
            a.read(&sink, KEY).flags(FI_FENCE).post(),
            a.write(&Buffer::patterned(LEN, seed + 2), KEY)
                .flags(FI_FENCE)
                .post(),
        ];
        for op in first.iter().chain(&second) {
            op.done();
        }
        sink.assert_pattern(seed + 1);
        target.assert_pattern(seed + 2);
    }
}

fn sends_and_rma_keep_their_order() {
    let (a, b) = pair_with(&Setup::with(|setup| {
        setup.order = FI_ORDER_SAS | FI_ORDER_SAR | FI_ORDER_SAW | FI_ORDER_RAS | FI_ORDER_WAS
    }));
    let (memory, sink) = (Buffer::patterned(2 * MIB, 1), Buffer::new(2 * MIB));
    let _region = b.expose(&memory, KEY);
    // The message lands in the last bytes that the read before it fetches.
    let last = memory.tail(2 * MIB - 8);
    let mut ops = vec![b.recv(&last).post(), a.read(&sink, KEY).post()];
    let (echo, offset) = (number(0), 2 * MIB as u64 - 8);
    ops.push(a.send(&number(7)).post());
    ops.push(a.read(&echo, KEY).at(offset).post());
    ops.iter().for_each(|op| _ = op.done());
    sink.assert_pattern(1);
    assert_eq!(echo.word(), 7);

    // The write lands on the last bytes of the message before it.
    let message = memory.tail(2 * MIB - 16 * KIB);
    let ops = [
        b.recv(&message).post(),
        a.send(&Buffer::patterned(16 * KIB, 3)).post(),
        a.write(&number(8), KEY).at(offset).post(),
    ];
    ops.iter().for_each(|op| _ = op.done());
    a.read(&echo, KEY).at(offset).done();
    assert_eq!(echo.word(), 8);

    let notice = b.recv(&number(0)).post();
    let ops = [
        a.write(&Buffer::patterned(2 * MIB, 2), KEY).post(),
        a.send(&number(1)).post(),
    ];
    notice.done();
    memory.assert_pattern(2);
    ops.iter().for_each(|op| _ = op.done());
}
