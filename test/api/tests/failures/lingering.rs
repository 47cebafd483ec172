//! Long batches from this host stay in their socket after they have been read. Nothing else may change.

use std::net::{SocketAddr, UdpSocket};
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::net::sockopt;
use uet_api_tests::prelude::*;

use crate::cases::*;

const POLLED: &str = "a shared NIC sleeps when it likes, which ends the lingering";

tests! {
    every_datagram_is_taken_once_as_lingering_starts_and_ends.embedded(POLLED),
    writes_land_whole_among_stray_datagrams.lossless().embedded(POLLED),
    a_fault_in_a_lingering_write_harms_no_other.lossless().embedded(POLLED),
    a_dead_peer_is_noticed_while_batches_linger.lossless().embedded(POLLED),
    nothing_lingers_while_the_application_is_away.lossless().embedded(POLLED),
    lingering_works_where_recvmmsg_is_forbidden.embedded(POLLED),
    short_batches_end_the_lingering_and_start_none.embedded(POLLED),
}

/// Several sends' worth.
const LONG: usize = 28 * 8 * KIB;
const FULL_BUFFER: usize = 8 * MIB;

fn peek_offset(socket: &OwnedFd) -> libc::c_int {
    let (mut offset, mut size) = (0, size_of::<libc::c_int>() as libc::socklen_t);
    let (fd, value) = (socket.as_raw_fd(), (&raw mut offset).cast());
    // SAFETY: the value is writable for its size.
    unsafe { libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_PEEK_OFF, value, &mut size) };
    offset
}

/// This process's sockets. Listing them takes long enough for the standby thread to step in.
struct Sockets(Vec<OwnedFd>);

impl Sockets {
    fn list() -> Self {
        let sockets = usage::sockets_with_nics();
        let is_full = |socket| sockopt::socket_recv_buffer_size(socket).unwrap() >= FULL_BUFFER;
        if !sockets.iter().any(is_full) {
            skip("nothing lingers in a small buffer; raise net.core.rmem_max to 4 MiB");
        }
        Self(sockets)
    }

    /// Whether any holds batches that have been read.
    fn linger(&self) -> bool {
        self.0.iter().any(|socket| peek_offset(socket) > 0)
    }
}

/// Repeats `exchange` until batches linger, or until none does.
fn until_lingering(wanted: bool, mut exchange: impl FnMut()) {
    wait::until("the lingering to change", || {
        let sockets = Sockets::list();
        (0..60).for_each(|_| exchange());
        sockets.linger() == wanted
    });
}

/// Sends datagrams that are no UET packets to an endpoint's port.
fn stray_sender(home: SocketAddr) -> impl Fn(usize) {
    let socket = UdpSocket::bind((home.ip(), 0)).unwrap();
    move |len| assert_eq!(socket.send_to(&vec![0xFF; len], home).unwrap(), len)
}

/// No sequence number would hide a datagram that was read twice, or make up for one that was dropped.
fn every_datagram_is_taken_once_as_lingering_starts_and_ends() {
    let (a, b) = pair_with(&datagram_setup());
    let stray = stray_sender(b.name().fep());
    let (mut random, mut seed) = (random(), 0);
    let mut exchange = |longest: usize| {
        let posted: Vec<_> = (0..random.usize(1..4))
            .map(|_| {
                let sink = Buffer::new(random.usize(8..=longest));
                let receive = b.recv(&sink).post();
                seed += 1;
                a.send(&Buffer::patterned(sink.size(), seed)).done();
                (0..random.usize(0..3)).for_each(|_| stray(0));
                (receive, sink, seed)
            })
            .collect();
        for (receive, sink, seed) in posted {
            assert_eq!(receive.done().len, sink.size());
            sink.assert_pattern(seed);
        }
    };
    for _ in 0..5 {
        until_lingering(true, || exchange(8 * KIB));
        until_lingering(false, || exchange(100));
        until_lingering(true, || exchange(8 * KIB));
        wait::away_until("the standby thread", || !Sockets::list().linger());
    }
    exchange(8 * KIB);
    b.cq.assert_quiet();
}

/// A write is read again at an offset, which counts the bytes of all that lingers before it.
fn writes_land_whole_among_stray_datagrams() {
    let (a, b) = pair();
    let stray = stray_sender(b.name().fep());
    let target = Buffer::new(LONG);
    let _region = b.expose(&target, KEY);
    let (mut random, mut seed) = (random(), 0);
    let mut write = || {
        let len = random.usize(1..=LONG);
        seed += 1;
        stray([0, 0, 1, 1000][random.usize(0..4)]);
        a.write(&Buffer::patterned(len, seed), KEY).done();
        target.slice(0, len).assert_pattern(seed);
    };
    (0..5).for_each(|_| until_lingering(true, &mut write));
    assert!(b.domain.statistic("drop_duplicate") <= a.domain.statistic("resends"));
}

/// A read that faults leaves the offset before its batch.
fn a_fault_in_a_lingering_write_harms_no_other() {
    let (a, b) = pair();
    let (target, holed, sum) = (Buffer::new(LONG), Buffer::new(LONG), number(0));
    let _regions = [
        b.expose(&target, KEY),
        b.expose(&sum, 1),
        b.expose(&holed, 2),
    ];
    for round in 1..=3 {
        let [before, after] = [round, 10 + round].map(|seed| Buffer::patterned(LONG, seed));
        let hole = holed.slice(round as usize * 60 * KIB, PAGE);
        hole.unmap();
        until_lingering(true, || _ = a.write(&before, KEY).done());
        a.write(&before, 2).fails(FI_EFAULT);
        a.add(1, 1).done();
        a.write(&after, KEY).done();
        hole.map_again();
        target.assert_pattern(10 + round);
        assert_eq!(sum.word(), round);
    }
    assert!(b.domain.statistic("drop_duplicate") <= a.domain.statistic("resends"));
}

/// The host's reports of a closed port make reads fail, and the calls that drop batches too.
fn a_dead_peer_is_noticed_while_batches_linger() {
    let (a, b) = pair();
    let (server, peer) = start_server(&b);
    server.kill();
    let target = Buffer::new(LONG);
    let _region = b.expose(&target, KEY);
    let mut seed = 0;
    until_lingering(true, || {
        seed += 1;
        let write = a.write(&Buffer::patterned(LONG, seed), KEY).post();
        let refused = b.write(&number(1), KEY).to(peer).post();
        write.done();
        target.assert_pattern(seed);
        assert_eq!(refused.wait().err, FI_ECONNREFUSED);
    });
}

/// Such a socket is always readable, so whoever slept on it would spin.
fn nothing_lingers_while_the_application_is_away() {
    let (a, b) = pair();
    let target = Buffer::new(LONG);
    let _region = b.expose(&target, KEY);
    until_lingering(true, || a.deliver(&b, LONG));
    let write = a.write(&Buffer::patterned(LONG, 1), KEY).post();
    wait::away_until("the standby threads", || {
        target.holds(1) && !Sockets::list().linger()
    });
    write.done();
}

fn lingering_works_where_recvmmsg_is_forbidden() {
    forbid(libc::SYS_recvmmsg, None, libc::EPERM);
    let (a, b) = pair();
    until_lingering(true, || a.deliver(&b, LONG));
    wait::away_until("the standby threads", || !Sockets::list().linger());
    move_a_mebibyte(&a, &b);
}

fn short_batches_end_the_lingering_and_start_none() {
    // Each try has a new pair, and too few batches for a partner's socket.
    wait::until("a try that the standby thread stays out of", || {
        let (a, b) = pair_with(&datagram_setup());
        let sockets = Sockets::list();
        let lingers_after = |count, len| {
            let buffer = Buffer::new(len);
            for _ in 0..count {
                let receive = b.recv(&buffer).post();
                a.send(&buffer).done();
                receive.done();
            }
            sockets.linger()
        };
        assert!(!lingers_after(40, KIB));
        let has_lingered = lingers_after(40, 4 * KIB);
        assert!(!lingers_after(40, KIB));
        has_lingered
    });
}
