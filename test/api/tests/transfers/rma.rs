//! RMA reads and writes.

use uet_api_tests::prelude::*;

use crate::cases::*;

tests! {
    every_size_is_written_and_read.everywhere(),
    every_call_form_writes.everywhere(),
    every_call_form_reads.everywhere(),
    many_accesses_are_in_flight_at_once.everywhere(),
    ordered_accesses_take_effect_in_order.ordered(),
    an_endpoint_reaches_its_own_region.both_orders(),
    a_target_that_computes_is_still_served.both_orders_and_loss(),
    a_write_waits_for_an_earlier_read.ordered(),
}

/// An odd place in the region, so that no access is aligned.
const OFFSET: usize = 4099;

fn every_size_is_written_and_read() {
    let (a, b) = pair();
    for (len, seed) in sizes().zip(1..) {
        let (target, sink) = (Buffer::new(OFFSET + len), Buffer::new(len));
        let _region = b.expose(&target, KEY);
        let written = a
            .write(&Buffer::patterned(len, seed), KEY)
            .at(OFFSET as u64)
            .done();
        assert_eq!(written.flags, FI_RMA | FI_WRITE);
        target.slice(0, OFFSET).assert_zero();
        target.tail(OFFSET).assert_pattern(seed);

        target.tail(OFFSET).fill(seed + 100);
        assert_eq!(
            a.read(&sink, KEY).at(OFFSET as u64).done().flags,
            FI_RMA | FI_READ
        );
        sink.assert_pattern(seed + 100);
    }
    b.cq.assert_quiet();
}

fn every_call_form_writes() {
    let (a, b) = pair();
    for call @ (form, data) in TRANSMIT_CALLS {
        let longest = if form == Form::Inject {
            INJECT_SIZE
        } else {
            100_001
        };
        for (len, seed) in [0, 13, 9000, longest].into_iter().zip(1..) {
            let target = Buffer::new(OFFSET + len + 10);
            let (_region, place) = (b.expose(&target, KEY), target.slice(OFFSET, len));
            let sources = buffers_for(form, len, 5, seed);
            let write = as_call(a.write(&sources[0], KEY).at(OFFSET as u64), call, &sources).post();
            if form == Form::Inject {
                sources[0].fill(0);
            }
            if let Some(data) = data {
                let entry = b.cq.next_remote();
                assert_eq!(entry.flags, FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
                assert_eq!((entry.err, entry.data, entry.len), (0, data, len));
                place.assert_pattern(seed);
            }
            match form {
                // A fence ends only after the inject, which has no entry of its own.
                Form::Inject => a.read(&Buffer::new(1), KEY).flags(FI_FENCE).done(),
                _ => write.done(),
            };
            place.assert_pattern(seed);
            target.slice(0, OFFSET).assert_zero();
            target.tail(OFFSET + len).assert_zero();
        }
    }
    b.cq.assert_quiet();
}

fn every_call_form_reads() {
    let (a, b) = pair();
    let target = Buffer::patterned(OFFSET + 100_001, 1);
    let _region = b.expose(&target, KEY);
    for form in RECEIVE_FORMS {
        for len in [0, 13, 16, 17, 9000, 100_001] {
            let sinks = buffers_for(form, len, 7, 0);
            as_call(
                a.read(&sinks[0], KEY).at(OFFSET as u64),
                (form, None),
                &sinks,
            )
            .done();
            gathered(&sinks).assert_bytes(&pattern(1, OFFSET, len));
        }
    }
    target.assert_pattern(1);
}

fn many_accesses_are_in_flight_at_once() {
    const LEN: usize = 2 * MIB;
    let (a, b) = pair();
    let mut random = random();
    let mut ops = Vec::new();
    let sides = [(&a, &b), (&b, &a)].map(|(initiator, target)| {
        let (written, readable) = (Buffer::new(LEN), Buffer::patterned(LEN, 2));
        let regions = [target.expose(&written, 1), target.expose(&readable, 2)];
        (
            initiator,
            Buffer::patterned(LEN, 1),
            written,
            Buffer::new(LEN),
            regions,
        )
    });
    let mut at = 0;
    while at < LEN {
        let longest = 1 << random.u32(1..17);
        let len = random.usize(1..longest).min(LEN - at);
        for (node, source, _, sink, _) in &sides {
            ops.push(node.write(&source.slice(at, len), 1).at(at as u64).post());
            ops.push(node.read(&sink.slice(at, len), 2).at(at as u64).post());
        }
        at += len;
    }
    for op in ops {
        op.done();
    }
    for (_, _, written, sink, _) in &sides {
        written.assert_pattern(1);
        sink.assert_pattern(2);
    }
}

fn ordered_accesses_take_effect_in_order() {
    let (a, b) = pair();
    let limits = *a.domain.info().ep();
    let len = limits
        .max_order_waw_size
        .min(limits.max_order_raw_size)
        .min(30_000);
    assert!(len >= 8, "ordering is offered for no data");
    let target = Buffer::new(len);
    let _region = b.expose(&target, KEY);
    for round in 0..20 {
        let seeds = round * 10 + 1..=round * 10 + 10;
        let write = |seed| a.write(&Buffer::patterned(len, seed), KEY).post();
        let writes: Vec<_> = seeds.clone().map(write).collect();
        let sink = Buffer::new(len);
        a.read(&sink, KEY).done();
        sink.assert_pattern(*seeds.end());
        for write in writes {
            write.done();
        }
        target.assert_pattern(*seeds.end());
    }
}

fn an_endpoint_reaches_its_own_region() {
    let node = Node::open(&Setup::default());
    node.learn(&node.name());
    for len in FEW_SIZES {
        let (target, sink) = (Buffer::new(len), Buffer::new(len));
        let _region = node.expose(&target, KEY);
        node.write(&Buffer::patterned(len, 1), KEY).done();
        node.read(&sink, KEY).done();
        target.assert_pattern(1);
        sink.assert_pattern(1);
    }
}

fn a_target_that_computes_is_still_served() {
    let node = Node::open(&Setup::default());
    let (server, _) = start_server(&node);
    let sink = Buffer::new(MIB);
    node.write(&Buffer::patterned(MIB, 1), KEY).done();
    node.read(&sink, KEY).done();
    sink.assert_pattern(1);
    server.announce("stop");
    server.finish();
}

fn a_write_waits_for_an_earlier_read() {
    let (a, b) = pair();
    let limit = a.domain.info().ep().max_order_war_size;
    assert!(
        limit >= MIB,
        "write-after-read order is offered for only {limit} bytes"
    );
    for len in [8, 30_000, MIB] {
        let target = Buffer::patterned(len, 1);
        let _region = b.expose(&target, KEY);
        let rounds = [1, 2, 3].map(|seed| {
            let (sink, next) = (Buffer::new(len), Buffer::patterned(len, seed + 1));
            // The end is what the read takes last, and a short write gets there soonest.
            let end = a.write(&next.tail(len - 8), KEY).at(len as u64 - 8);
            let ops = [a.read(&sink, KEY), end, a.write(&next, KEY)].map(Request::post);
            (seed, sink, ops)
        });
        for (seed, sink, ops) in rounds {
            for op in ops {
                op.done();
            }
            sink.assert_pattern(seed);
        }
        target.assert_pattern(4);
    }
}
