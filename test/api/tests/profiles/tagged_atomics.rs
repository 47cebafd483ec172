//! Atomics on tagged receive buffers: `FI_TAGGED` on `fi_atomicmsg` and its kin.

use uet_api_tests::prelude::*;

use crate::cases::*;

tests! {
    an_update_ends_its_receive_whenever_that_is_posted.everywhere(),
    a_fetch_returns_the_old_value_whenever_its_receive_is_posted.everywhere(),
    they_match_in_order_with_tagged_sends.ordered(),
    a_receive_that_is_too_short_stays_as_it_is,
    an_unexpected_one_can_be_peeked_claimed_and_discarded,
    a_peer_whose_address_has_no_profiles_is_asked,
    a_fetch_that_waits_ends_with_its_endpoint,
    each_family_is_offered,
}

const RECEIVED: u64 = FI_RECV | FI_TAGGED | FI_ATOMIC;

fn words(values: impl Iterator<Item = u64>) -> Buffer {
    Buffer::of(&Vec::from_iter(values.flat_map(u64::to_ne_bytes)))
}

fn an_update_ends_its_receive_whenever_that_is_posted() {
    let ((a, b), bystander) = (pair(), number(0));
    // The tag is no key.
    let _region = b.expose(&bystander, KEY);
    for (arrival, count) in ARRIVALS.into_iter().flat_map(|it| [(it, 1), (it, 2048)]) {
        let (sink, operands) = (words(0..count + 3), words((0..count).map(|n| n << 32)));
        let add = a.atomic(FI_SUM, FI_UINT64, &operands, KEY).at(16);
        let add = add.flags(FI_TAGGED).data(DATA);
        let (add, receive) = arrival.post(add, &b, b.recv(&sink).tag(KEY | 1).ignore(1));
        let entry = receive.done();
        assert_eq!(
            (entry.flags, entry.tag),
            (RECEIVED | FI_REMOTE_CQ_DATA, KEY)
        );
        assert_eq!((entry.len, entry.data), (16 + operands.size(), DATA));
        assert_eq!(add.done().flags, FI_ATOMIC | FI_WRITE | FI_TAGGED);
        let added = |n: u64| {
            n.checked_sub(2)
                .filter(|&n| n < count)
                .map_or(0, |n| n << 32)
        };
        sink.assert_equals(&words((0..count + 3).map(|n| n + added(n))));
    }
    bystander.assert_zero();
}

fn a_fetch_returns_the_old_value_whenever_its_receive_is_posted() {
    let ((a, b), total, old) = (pair(), number(10), number(0));
    let receive = b.recv(&total).tag(1).post();
    a.add(5, 1).fetch(&old).flags(FI_TAGGED).done();
    assert_eq!(
        (receive.done().flags, old.word(), total.word()),
        (RECEIVED, 10, 15)
    );

    let swap = a
        .atomic(FI_CSWAP, FI_UINT64, &number(99), 2)
        .compare(&number(15));
    let swap = swap.fetch(&old).flags(FI_TAGGED).post();
    // It holds nothing up while it waits.
    a.deliver(&b, 100);
    swap.assert_pending();
    let receive = b.recv(&total).tag(2).post();
    assert_eq!(swap.done().flags, FI_ATOMIC | FI_READ | FI_TAGGED);
    assert_eq!((receive.done().len, old.word(), total.word()), (8, 15, 99));
}

fn they_match_in_order_with_tagged_sends() {
    let (a, b) = pair();
    let post = |n: u64| match n % 2 {
        0 => a.add(n, 1).flags(FI_TAGGED).post(),
        _ => a.send(&number(100 + n)).tag(1).post(),
    };
    let (posted, sinks) = (
        Vec::from_iter((0..40).map(post)),
        words([100; 40].into_iter()),
    );
    for (sink, n) in sinks.chunks(8).zip(0..) {
        let entry = b.recv(&sink).tag(1).done();
        assert_eq!(
            (sink.word(), entry.flags == RECEIVED),
            (100 + n, n % 2 == 0)
        );
    }
    posted.iter().for_each(|op| _ = op.done());
}

fn a_receive_that_is_too_short_stays_as_it_is() {
    let ((a, b), sink) = (pair(), Buffer::new(15));
    for arrival in ARRIVALS {
        let (add, receive) =
            arrival.post(a.add(1, 1).at(8).flags(FI_TAGGED), &b, b.recv(&sink).tag(1));
        assert_eq!(receive.fails(FI_ETRUNC).olen, 1);
        add.done();
    }
    let receive = b.recv(&sink).tag(1).post();
    (a.add(1, 1).at(8).fetch(&number(0)).flags(FI_TAGGED)).refused(Refusal::BAD_ADDR);
    receive.fails(FI_ETRUNC);
    (a.add(1, 1).at(u32::MAX.into()).flags(FI_TAGGED)).refused(Refusal::BAD_ADDR);
    sink.assert_zero();
}

fn an_unexpected_one_can_be_peeked_claimed_and_discarded() {
    let ((a, b), total) = (pair(), number(1));
    for amount in [10, 20] {
        a.add(amount, 1).flags(FI_TAGGED).done();
    }
    let peeked = b.peek(1).flags(FI_DISCARD).done();
    assert_eq!((peeked.flags, peeked.len), (RECEIVED, 8));
    let claim = b.peek(1).flags(FI_CLAIM).post();
    claim.done();
    b.recv(&total).tag(1).claim(&claim).done();
    assert_eq!(total.word(), 21);
}

fn a_peer_whose_address_has_no_profiles_is_asked() {
    let (a, b, total) = (
        Node::open(&Setup::default()),
        Node::open(&Setup::default()),
        number(1),
    );
    a.learn(&b.name().with_fep_cap(0x03));
    let receive = b.recv(&total).tag(1).post();
    a.add(2, 1).flags(FI_TAGGED).done();
    assert_eq!((receive.done().flags, total.word()), (RECEIVED, 3));
}

fn a_fetch_that_waits_ends_with_its_endpoint() {
    let ((a, b), old) = (pair(), number(7));
    let c = Node::open_in(&b.domain, &Setup::default());
    let (at_c, _) = a.meet(&c);
    let fetches = [a.peer(), at_c].map(|to| a.add(1, 1).to(to).fetch(&old).flags(FI_TAGGED).post());
    fetches.iter().for_each(Op::assert_pending);
    drop(c);
    fetches[1].fails(FI_EACCES);
    a.close().unwrap();
    let total = number(0);
    // Nothing of it is left to arrive.
    wait::settle();
    let receive = b.recv(&total).tag(1).post();
    receive.assert_pending();
    b.cancel(&receive).unwrap();
    receive.fails(FI_ECANCELED);
    assert_eq!((old.word(), total.word()), (7, 0));
}

fn each_family_is_offered() {
    let node = Node::open(&Setup::default());
    for (op, family) in [
        (FI_SUM, 0),
        (FI_SUM, FI_FETCH_ATOMIC),
        (FI_CSWAP, FI_COMPARE_ATOMIC),
    ] {
        let query = |flags| node.domain.query_atomic(FI_UINT64, op, flags).unwrap();
        assert_eq!(query(family | FI_TAGGED), query(family));
    }
}
