//! Which receive a message goes to: tags, sources, peeks, claims and cancels.

use uet_api_tests::prelude::*;

use crate::cases::*;

tests! {
    tags_and_wildcards_match_as_a_model_says.both_orders_and_loss(),
    tagged_and_untagged_never_meet.both_orders(),
    a_directed_receive_takes_one_source.everywhere(),
    a_source_is_ignored_without_directed_receives,
    a_peek_reports_and_leaves_the_message.everywhere(),
    a_claim_reserves_the_message.everywhere(),
    a_discard_drops_the_message.everywhere(),
    a_cancelled_receive_takes_nothing.both_orders_and_loss(),
    a_cancel_races_with_a_long_arrival.both_orders(),
    cancels_find_their_receives_among_many,
}

/// A receive's tag and the bits that it ignores.
#[derive(Clone, Copy)]
struct Filter(u64, u64);

impl Filter {
    fn matches(self, tag: u64) -> bool {
        (self.0 ^ tag) & !self.1 == 0
    }
}

/// Takes the oldest item that `wanted` picks.
fn take_first<T>(items: &mut Vec<T>, wanted: impl Fn(&T) -> bool) -> Option<T> {
    items.iter().position(wanted).map(|at| items.remove(at))
}

fn tags_and_wildcards_match_as_a_model_says() {
    let (a, b) = pair();
    let mut random = random();
    let spread = |bits: u64| (bits & 1) | (bits & 2) << 30 | (bits & 4) << 61;
    let (mut posted, mut unexpected) = (Vec::new(), Vec::new());
    for serial in 0..600 {
        let tag = spread(random.u64(..8));
        let matched = if random.bool() {
            // A finished send has its place in match order, on unordered endpoints too.
            a.send(&number(serial)).tag(tag).done();
            unexpected.push((tag, serial));
            let receive = take_first(&mut posted, |(filter, _, _): &(Filter, Op, Buffer)| {
                filter.matches(tag)
            });
            receive.map(|receive| (receive, unexpected.pop().unwrap()))
        } else {
            let ignore = [0, 0, spread(random.u64(..8)), u64::MAX][random.usize(..4)];
            let (filter, sink) = (Filter(tag, ignore), Buffer::new(8));
            posted.push((filter, b.recv(&sink).tag(tag).ignore(ignore).post(), sink));
            let message = take_first(&mut unexpected, |(tag, _)| filter.matches(*tag));
            message.map(|message| (posted.pop().unwrap(), message))
        };
        if let Some(((_, receive, sink), message)) = matched {
            assert_eq!((receive.done().tag, sink.word()), message);
        }
    }
    b.cq.assert_quiet();
}

fn tagged_and_untagged_never_meet() {
    let (a, b) = pair();
    let sink = Buffer::new(8);
    let any_tag = b.recv(&sink).tag(0).ignore(u64::MAX).post();
    a.send(&number(1)).done();
    any_tag.assert_pending();
    b.recv(&sink).done();
    assert_eq!(sink.word(), 1);

    let untagged = b.recv(&Buffer::new(8)).post();
    a.send(&number(2)).tag(0).done();
    any_tag.done();
    assert_eq!(sink.word(), 2);
    a.send(&number(3)).tag(0).done();
    untagged.assert_pending();
}

fn a_directed_receive_takes_one_source() {
    let setup = Setup::default();
    let (receiver, first) = pair();
    // One shares the first's NIC, and the other has the same PIDonFEP and index on another.
    let others = [Node::open_in(&first.domain, &setup), Node::open(&setup)];
    for wanted in &others {
        let (source, _) = receiver.meet(wanted);
        for len in FEW_SIZES {
            for (arrival, tag) in situations() {
                let sink = Buffer::new(len);
                let receive = || receiver.recv(&sink).tag_if(tag);
                let early = (arrival == Arrival::Expected).then(|| receive().from(source).post());
                let unwanted = send_early(
                    first.send(&Buffer::patterned(len, 1)).tag_if(tag),
                    &receiver,
                );
                let send = wanted.send(&Buffer::patterned(len, 2)).tag_if(tag);
                let (sent, received) = match early {
                    Some(received) => (send.post(), received),
                    None => arrival.post(send, &receiver, receive().from(source)),
                };
                assert_eq!(received.done().source, source);
                sink.assert_pattern(2);
                assert_eq!(receive().done().source, receiver.peer());
                sink.assert_pattern(1);
                sent.done();
                unwanted.done();
            }
        }
    }
}

fn a_source_is_ignored_without_directed_receives() {
    let (a, b) = pair_with(&Setup::with(|setup| setup.caps = FI_MSG | FI_TAGGED));
    let itself = b.learn(&b.name());
    for tag in TAGS {
        let sink = Buffer::new(8);
        let receive = b.recv(&sink).tag_if(tag).from(itself).post();
        a.send(&number(7)).tag_if(tag).done();
        receive.done();
        assert_eq!(sink.word(), 7);
    }
}

fn a_peek_reports_and_leaves_the_message() {
    let (a, b) = pair();
    let itself = b.learn(&b.name());
    for len in FEW_SIZES {
        b.peek(5).fails(FI_ENOMSG);
        let sent = a.send(&Buffer::patterned(len, 1)).tag(5).data(DATA).post();
        let first = b.await_unexpected(5);
        for entry in [first, b.peek(0).ignore(0xFF).from(b.peer()).done()] {
            assert_eq!(
                (entry.len, entry.tag, entry.data, entry.source),
                (len, 5, DATA, b.peer())
            );
            assert_eq!(entry.flags, FI_RECV | FI_TAGGED | FI_REMOTE_CQ_DATA);
        }
        b.peek(6).fails(FI_ENOMSG);
        b.peek(5).from(itself).fails(FI_ENOMSG);
        let sink = Buffer::new(len);
        b.recv(&sink).tag(5).done();
        sink.assert_pattern(1);
        sent.done();
    }
}

fn a_claim_reserves_the_message() {
    let (a, b) = pair();
    for len in FEW_SIZES {
        let claim = |seed| {
            let sent = a.send(&Buffer::patterned(len, seed)).tag(5).post();
            b.await_unexpected(5);
            let peek = b.peek(5).flags(FI_CLAIM).post();
            assert_eq!(peek.done().len, len);
            b.peek(5).fails(FI_ENOMSG);
            (sent, peek)
        };
        let (first, second) = (claim(1), claim(2));
        let bystander = b.recv(&Buffer::new(len)).tag(5).post();

        let sink = Buffer::new(len);
        let entry = b.recv(&sink).claim(&second.1).done();
        assert_eq!((entry.len, entry.tag), (len, 5));
        sink.assert_pattern(2);

        let short = Buffer::new(len - 3);
        assert_eq!(b.recv(&short).claim(&first.1).fails(FI_ETRUNC).olen, 3);
        short.assert_pattern(1);

        first.0.done();
        second.0.done();
        b.cancel(&bystander).unwrap();
        bystander.fails(FI_ECANCELED);
    }
}

fn a_discard_drops_the_message() {
    let (a, b) = pair();
    for len in FEW_SIZES {
        for claimed in [false, true] {
            let sent = a.send(&Buffer::patterned(len, 1)).tag(5).post();
            b.await_unexpected(5);
            let peek = b
                .peek(5)
                .flags(if claimed { FI_CLAIM } else { FI_DISCARD })
                .post();
            assert_eq!(peek.done().len, len);
            if claimed {
                let untouched = Buffer::new(len);
                b.recv(&untouched).claim(&peek).flags(FI_DISCARD).done();
                untouched.assert_zero();
            }
            sent.done();
            b.peek(5).fails(FI_ENOMSG);
        }
    }
    b.peek(5).flags(FI_DISCARD).fails(FI_ENOMSG);
    a.assert_works_with(&b);
}

fn a_cancelled_receive_takes_nothing() {
    let (a, b) = pair();
    for tag in TAGS {
        let sinks = [Buffer::new(8), Buffer::new(8), Buffer::new(8)];
        let [first, second, third] = sinks.each_ref().map(|sink| b.recv(sink).tag_if(tag).post());
        b.cancel(&second).unwrap();
        assert_eq!(second.fails(FI_ECANCELED).flags, FI_RECV | kind_flag(tag));
        for (receive, value) in [(&first, 1), (&third, 3)] {
            a.send(&number(value)).tag_if(tag).done();
            receive.done();
        }
        assert_eq!(sinks.map(|sink| sink.word()), [1, 0, 3]);
        // Too late for either, which must not give a second entry.
        for ended in [&first, &second] {
            assert!(matches!(b.cancel(ended), Ok(()) | Err(FI_ENOENT)));
        }
    }
    b.cq.assert_quiet();
}

fn a_cancel_races_with_a_long_arrival() {
    let (a, b) = pair();
    let source = Buffer::patterned(16 * MIB, 1);
    let mut outcomes = Vec::new();
    for arrived in [None, Some(0), Some(1), Some(40)] {
        let sink = Buffer::new(source.size());
        let receive = b.recv(&sink).tag(1).post();
        let send = || a.send(&source).tag(1).post();
        let sent = arrived.map(|pieces| {
            let sent = send();
            let piece = sink.slice(pieces * 64 * KIB, 8);
            wait::until("the message to start", || pieces == 0 || piece.word() != 0);
            sent
        });
        b.cancel(&receive).unwrap();
        let sent = sent.unwrap_or_else(send);
        let err = receive.wait().err;
        if err == FI_ECANCELED {
            let second = Buffer::new(source.size());
            b.recv(&second).tag(1).done();
            second.assert_pattern(1);
        }
        sent.done();
        assert!(matches!(err, 0 | FI_ECANCELED));
        sink.assert_pattern(if err == 0 { 1 } else { 0 });
        outcomes.push(err);
    }
    assert_eq!((outcomes[0], outcomes[3]), (FI_ECANCELED, 0));
}

/// Cancels come in groups, with few and with many posts between them.
fn cancels_find_their_receives_among_many() {
    let (a, b) = pair();
    let (mut random, sink) = (random(), Buffer::new(8));
    let (mut tags, mut posted) = (0.., Vec::new());
    for between in [0, 10, 3000, 10] {
        let fresh = tags.by_ref().take(500);
        posted.extend(fresh.map(|tag| (tag, b.recv(&sink).tag(tag).post())));
        let visitor = Node::open_in(&b.domain, &Setup::default());
        let stranger = visitor.recv(&sink).post();
        for _ in 0..200 {
            let (_, receive) = posted.swap_remove(random.usize(..posted.len()));
            b.cancel(&receive).unwrap();
            receive.fails(FI_ECANCELED);
            let (tag, receive) = posted.swap_remove(random.usize(..posted.len()));
            a.send(&number(tag)).tag(tag).inject().post();
            assert_eq!(receive.done().tag, tag);
        }
        assert!(matches!(b.cancel(&stranger), Ok(()) | Err(FI_ENOENT)));
        stranger.assert_pending();
        drop(visitor);
        for _ in 0..between {
            a.send(&number(0)).inject().post();
            b.recv(&sink).done();
        }
    }
    for (_, receive) in posted {
        b.cancel(&receive).unwrap();
        receive.fails(FI_ECANCELED);
    }
}
