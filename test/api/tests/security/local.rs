//! A process of the same user that lacks the key, at the sockets of shared memory.

use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::os::fd::{AsFd, AsRawFd};

use uet_api_tests::prelude::*;
use uet_sys::socket;

use super::*;
use crate::cases::*;
use crate::local::strangers::*;
use crate::local::{assert_only_shm, assert_only_udp};

tests! {
    a_caller_without_the_key_gets_no_channel_and_ends_none.any_link(),
    a_listener_without_the_key_ends_nothing_by_hanging_up.any_link(),
}

fn a_caller_without_the_key_gets_no_channel_and_ends_none() {
    let site = turn_tss_on();
    let (a, b) = (Node::open(&Setup::default()), on_the_port());
    a.meet(&b);
    let (SocketAddr::V4(peer), sink) = (a.name().fep(), Buffer::new(MIB)) else {
        panic!("loopback has IPv4");
    };
    let (nobody, source) = (
        SocketAddrV4::new(Ipv4Addr::LOCALHOST, 257),
        Buffer::patterned(MIB, 1),
    );
    let sends = [
        send_early(a.send(&source), &b),
        send_early(b.send(&source), &a),
    ];
    for claimed in [nobody, peer] {
        let of_another = voucher(&site, SocketAddrV4::new(Ipv4Addr::LOCALHOST, 258));
        for voucher in [vec![], voucher(&keys::random(), claimed), of_another] {
            assert!(!is_answered_with(claimed, &voucher));
        }
    }
    assert!(is_answered_with(nobody, &voucher(&site, nobody)));
    for (send, receiver) in sends.iter().zip([&b, &a]) {
        receiver.recv(&sink).done();
        send.done();
        sink.assert_pattern(1);
        assert_only_shm(receiver);
    }
}

fn a_listener_without_the_key_ends_nothing_by_hanging_up() {
    turn_tss_on();
    let listener = take_the_name();
    let (a, b, total) = (Node::open(&Setup::default()), on_the_port(), number(0));
    a.meet(&b);
    let (_region, op) = (b.expose(&total, KEY), a.add(1, KEY).post());
    wait::until("a call", || readable(listener.as_raw_fd(), 0));
    drop((socket::accept(listener.as_fd()).unwrap(), listener));
    op.done();
    assert_eq!((total.word(), a.domain.statistic("pdc_failures")), (1, 0));
    assert_only_udp(&b);
}
