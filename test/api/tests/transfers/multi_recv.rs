//! Receive buffers that take many messages.

use uet_api_tests::prelude::*;

use crate::cases::*;

tests! {
    messages_fill_one_buffer_after_another.everywhere(),
    the_release_comes_after_every_message.everywhere(),
    a_message_that_does_not_fit_is_never_lost_silently.both_orders(),
    a_cancel_releases_the_buffer,
    the_flag_can_come_from_op_flags,
}

fn pair_with_minimum(minimum: usize) -> (Node, Node) {
    let setup = Setup::default();
    let (a, b) = (Node::open(&setup), Node::new(&Domain::open(&setup), &setup));
    b.set_option(FI_OPT_MIN_MULTI_RECV, minimum).unwrap();
    assert_eq!(b.option(FI_OPT_MIN_MULTI_RECV), Ok(minimum));
    let b = b.enabled();
    a.meet(&b);
    (a, b)
}

/// The part of `buffer` that `entry` says its message is in.
fn placed(buffer: &Buffer, entry: &Completion) -> Buffer {
    buffer.slice(entry.buf - buffer.address(), entry.len)
}

/// Reads a buffer's entries up to its release. Each message's seed is its remote data.
fn read_until_released(receive: &Op, buffer: &Buffer) -> Vec<Completion> {
    let mut messages = Vec::new();
    loop {
        let entry = receive.done();
        let released = entry.flags & FI_MULTI_RECV != 0;
        if entry.flags & FI_RECV != 0 {
            placed(buffer, &entry).assert_pattern(entry.data);
            messages.push(entry);
        }
        if released {
            // Checked again now, in case one message was placed over another.
            messages
                .iter()
                .for_each(|entry| placed(buffer, entry).assert_pattern(entry.data));
            return messages;
        }
    }
}

fn messages_fill_one_buffer_after_another() {
    const LEN: usize = 3000;
    const EACH: u64 = 10;
    let (a, b) = pair_with_minimum(LEN);
    for arrival in ARRIVALS {
        let buffers = [(); 3].map(|()| Buffer::new(EACH as usize * LEN + LEN / 2));
        let post = || {
            buffers
                .each_ref()
                .map(|buffer| b.recv(buffer).flags(FI_MULTI_RECV).post())
        };
        let early = (arrival == Arrival::Expected).then(post);
        for seed in 1..=3 * EACH {
            a.send(&Buffer::patterned(LEN, seed)).data(seed).done();
        }
        let mut seeds = Vec::new();
        for (receive, buffer) in early.unwrap_or_else(post).iter().zip(&buffers) {
            let messages = read_until_released(receive, buffer);
            assert_eq!(messages.len() as u64, EACH);
            assert!(
                messages
                    .iter()
                    .all(|entry| entry.len == LEN && entry.source == b.peer())
            );
            seeds.extend(messages.iter().map(|entry| entry.data));
        }
        assert_eq!(seeds, (1..=3 * EACH).collect::<Vec<_>>());
    }
}

fn the_release_comes_after_every_message() {
    // The short message that uses the buffer up ends long before the others.
    let lens = [400_000, 64, 250_000, 64];
    let (a, b) = pair_with_minimum(64);
    for arrival in ARRIVALS {
        let buffer = Buffer::new(lens.iter().sum::<usize>() + 63);
        let post = || b.recv(&buffer).flags(FI_MULTI_RECV).post();
        let early = (arrival == Arrival::Expected).then(post);
        let send = |(len, seed)| {
            let send = a.send(&Buffer::patterned(len, seed)).data(seed);
            if early.is_some() {
                send.post()
            } else {
                send_early(send, &b)
            }
        };
        let sends: Vec<_> = lens.into_iter().zip(1..).map(send).collect();
        assert_eq!(
            read_until_released(&early.unwrap_or_else(post), &buffer).len(),
            lens.len()
        );
        for send in sends {
            send.done();
        }
    }
    b.cq.assert_quiet();
}

/// libfabric lets a provider truncate such a message, or release the buffer and use the next.
fn a_message_that_does_not_fit_is_never_lost_silently() {
    let (a, b) = pair_with_minimum(16);
    let (small, large) = (Buffer::new(1000), Buffer::new(4000));
    let first = b.recv(&small).flags(FI_MULTI_RECV).post();
    let second = b.recv(&large).flags(FI_MULTI_RECV).post();
    a.send(&Buffer::patterned(600, 1)).done();
    a.send(&Buffer::patterned(2000, 2)).done();
    placed(&small, &first.done()).assert_pattern(1);
    let last = first.wait();
    assert_ne!(last.flags & FI_MULTI_RECV, 0);
    if last.err == FI_ETRUNC {
        assert_eq!(last.len + last.olen, 2000);
        placed(&small, &last).assert_pattern(2);
    } else {
        let entry = second.done();
        assert_eq!((last.err, last.len, entry.len), (0, 0, 2000));
        placed(&large, &entry).assert_pattern(2);
    }
}

fn a_cancel_releases_the_buffer() {
    let (a, b) = pair_with_minimum(16);
    let buffer = Buffer::new(1000);
    let receive = b.recv(&buffer).flags(FI_MULTI_RECV).post();
    a.send(&Buffer::patterned(104, 1)).done();
    assert_eq!(receive.done().flags, FI_RECV | FI_MSG);
    b.cancel(&receive).unwrap();
    assert_ne!(receive.fails(FI_ECANCELED).flags & FI_MULTI_RECV, 0);
    a.send(&Buffer::patterned(104, 2)).done();
    b.cq.assert_quiet();
    buffer.tail(104).assert_zero();
}

fn the_flag_can_come_from_op_flags() {
    let (a, b) = pair_with(&Setup::with(|setup| setup.rx_flags = FI_MULTI_RECV));
    let buffer = Buffer::new(MIB);
    let receive = b.recv(&buffer).post();
    for seed in 1..=3 {
        a.send(&Buffer::patterned(100, seed)).done();
        placed(&buffer, &receive.done()).assert_pattern(seed);
    }
    b.close().unwrap();
}
