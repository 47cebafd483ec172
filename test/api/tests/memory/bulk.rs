//! Long writes, whose packets arrive in bursts, and what travels among them.

use uet_api_tests::prelude::*;

use crate::cases::*;

tests! {
    a_long_write_fills_the_parts_of_a_region_and_no_more.everywhere(),
    what_follows_a_long_write_is_taken_once.both_orders(),
    a_long_write_to_an_impossible_address_fails.both_orders(),
}

/// Several sends' worth, the last of them long too.
const LONG: usize = 28 * 8 * KIB;

fn a_long_write_fills_the_parts_of_a_region_and_no_more() {
    let (a, b) = pair();
    for (len, skew) in [(LONG, 1), (LONG + 1, 70_000), (MIB - 300, 8 * KIB)] {
        let parts = scattered(len, skew, 0);
        let region = b.domain.register_parts(&parts).key(KEY).open_on(&b);
        a.write(&Buffer::patterned(len, 1), KEY).done();
        for (part, expected) in parts.iter().zip(scattered(len, skew, 1)) {
            part.assert_equals(&expected);
        }
        region.unwrap().close().unwrap();
    }
}

fn what_follows_a_long_write_is_taken_once() {
    const ROUNDS: u64 = 20;
    let (a, b) = pair();
    let (target, sum) = (Buffer::new(LONG), number(0));
    let _regions = [b.expose(&target, KEY), b.expose(&sum, 1)];
    for round in 1..=ROUNDS {
        let write = || a.write(&Buffer::patterned(LONG, round), KEY).done();
        write();
        a.add(1, 1).done();
        write();
        a.deliver(&b, LONG);
        write();
        a.write(&Buffer::patterned(LONG, 99), 2)
            .refused(Refusal::BAD_MKEY);
        target.assert_pattern(round);
    }
    assert_eq!(sum.word(), ROUNDS);
    // No packet is read twice. A shared NIC counts for other tests too.
    if is_embedded() {
        assert!(b.domain.statistic("drop_duplicate") <= a.domain.statistic("resends"));
    }
}

fn a_long_write_to_an_impossible_address_fails() {
    let (a, b) = pair();
    // SAFETY: the test neither reads nor writes the view.
    let nowhere = unsafe { Buffer::from_raw(1 << 62, LONG) };
    let (target, source) = (Buffer::new(LONG), Buffer::patterned(LONG, 1));
    let _region = b.expose(&target, KEY);
    for key in [1, 1 | FI_UET_KEY_IDEMPOTENT_SAFE] {
        let _nowhere = b.expose(&nowhere, key);
        for len in [40 * KIB, LONG] {
            a.write(&source, KEY).done();
            a.write(&source.slice(0, len), key).fails(FI_EFAULT);
        }
    }
    target.assert_pattern(1);
    a.assert_works_with(&b);
}
