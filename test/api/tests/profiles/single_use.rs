//! Regions that take one access: `FI_MR_SINGLE_USE`.

use uet_api_tests::prelude::*;

use crate::cases::*;

tests! {
    the_first_access_of_any_kind_is_the_last.everywhere(),
    a_refused_access_is_no_use,
    of_two_rivals_exactly_one_gets_it.both_orders_and_loss(),
    its_key_is_free_once_it_is_closed,
}

fn once(node: &Node, buffer: &Buffer, key: u64) -> Outcome<Region> {
    (node
        .domain
        .register(buffer)
        .key(key)
        .flags(FI_MR_SINGLE_USE))
    .open_on(node)
}

fn the_first_access_of_any_kind_is_the_last() {
    let (a, b) = pair();
    for (len, key) in FEW_SIZES.into_iter().zip([FI_UET_KEY_OPTIMIZED | 1, 2, 3]) {
        let (target, sink) = (Buffer::new(len), Buffer::new(len));
        let accesses = [
            a.write(&Buffer::patterned(len, 1), key),
            a.read(&sink, key),
            a.atomic(FI_BOR, FI_UINT64, &number(0), key)
                .fetch(&number(0)),
        ];
        for access in accesses {
            let _region = once(&b, &target, key).unwrap();
            access.done();
            a.write(&Buffer::new(len), key).refused(Refusal::BAD_MKEY);
            a.read(&number(0), key).refused(Refusal::BAD_MKEY);
        }
        target.assert_pattern(1);
        sink.assert_pattern(1);
    }
}

fn a_refused_access_is_no_use() {
    let ((a, b), target) = (pair(), number(0));
    let _region = once(&b, &target, KEY).unwrap();
    a.write(&number(1), KEY).at(1).refused(Refusal::BAD_ADDR);
    a.write(&number(2), KEY).done();
    assert_eq!(target.word(), 2);
}

fn of_two_rivals_exactly_one_gets_it() {
    let ((a, b), target) = (pair(), Buffer::new(300_000));
    let c = Node::open(&Setup::default());
    c.meet(&b);
    let _region = once(&b, &target, KEY).unwrap();
    let write = |node: &Node, seed| {
        node.write(&Buffer::patterned(target.size(), seed), KEY)
            .post()
    };
    match [write(&a, 1), write(&c, 2)].map(|write| write.wait().err) {
        [0, FI_EACCES] => target.assert_pattern(1),
        [FI_EACCES, 0] => target.assert_pattern(2),
        other => panic!("{other:?}"),
    }
}

fn its_key_is_free_once_it_is_closed() {
    let ((a, b), target) = (pair(), number(0));
    let region = once(&b, &target, KEY).unwrap();
    a.add(1, KEY).done();
    assert_eq!(once(&b, &target, KEY).err(), Some(FI_ENOKEY));
    drop(region);
    let _region = b.expose(&target, KEY);
    (0..2).for_each(|_| _ = a.add(1, KEY).done());
    assert_eq!(target.word(), 3);
    let repeatable = once(&b, &target, 1 | FI_UET_KEY_IDEMPOTENT_SAFE);
    assert_eq!(repeatable.err(), Some(FI_EKEYREJECTED));
}
