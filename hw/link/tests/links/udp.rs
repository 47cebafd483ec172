//! Every packet goes to a loopback port that the test has opened.

use std::net::{SocketAddr, UdpSocket};
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::socket::*;
use uet_link::udp::UdpLink;
use uet_link::{Entropy, Gather, Interface, Link, Obstacle, Received, TxBurst, Unmapped};
use uet_sys::{UserMemory, Watch};

use crate::End;

/// A busy kernel may pass a packet on only after its send has returned.
const TIME_LIMIT: Duration = Duration::from_secs(10);

fn end() -> End {
    End::new(Box::new(
        UdpLink::new(Interface::LOOPBACK, 0, None).unwrap(),
    ))
}

/// Polls until `count` packets have come. A sleep would keep the link from connecting a socket.
fn poll_for(end: &mut End, count: usize) -> Vec<Vec<u8>> {
    let (start, mut packets) = (Instant::now(), Vec::new());
    while packets.len() < count {
        assert!(
            start.elapsed() < TIME_LIMIT,
            "{} of {count} came",
            packets.len()
        );
        packets.extend(end.packets());
    }
    packets
}

fn gather(offset: usize, bytes: &[u8]) -> Gather {
    // SAFETY: a send only reads the bytes, which outlive it.
    let memory = unsafe { UserMemory::new(bytes.as_ptr().expose_provenance(), bytes.len()) };
    Gather { offset, memory }
}

fn send_gathered(from: &mut End, to: SocketAddr, gathers: &[Gather]) -> Result<(), Unmapped> {
    let path = from.path_to(to);
    from.link.transmit(&TxBurst {
        gathers,
        ..TxBurst::new(&path, Entropy(1), b"1:....2:....3:.", 6)
    })
}

#[test]
fn a_burst_arrives_as_its_packets_with_the_gathers_in_place() {
    let [mut a, mut b] = [end(), end()];
    let gathers = [
        gather(2, b"abcd"),
        gather(8, b"e"),
        gather(9, b"fg"),
        gather(14, b"h"),
    ];
    send_gathered(&mut a, b.home, &gathers).unwrap();
    assert_eq!(poll_for(&mut b, 3), [&b"1:abcd"[..], b"2:efg.", b"3:h"]);
    let (sent, received) = (a.link.counters(), b.link.counters());
    assert_eq!((sent.tx_packets, sent.tx_bytes), (3, 15));
    assert_eq!((received.rx_packets, received.rx_bytes), (3, 15));
}

#[test]
fn an_unmapped_gather_is_an_error_and_the_link_goes_on() {
    let [mut a, mut b] = [end(), end()];
    // SAFETY: nothing is mapped in the first page.
    let memory = unsafe { UserMemory::new(8, 4) };
    let gathers = [Gather { offset: 2, memory }];
    assert_eq!(
        send_gathered(&mut a, b.home, &gathers),
        Err(Unmapped { sent: 0 })
    );
    a.send(b.home, Entropy(1), b"next", 4);
    assert_eq!(poll_for(&mut b, 1), [b"next"]);
}

#[test]
fn without_offload_an_unmapped_gather_tells_what_has_left() {
    let [mut a, mut b] = [end(), end()];
    let source = a.link.source(&a.path_to(b.home), Entropy(1)).unwrap();
    for fd in sockets_on(source) {
        // The kernel segments nothing for a socket that has no checksums.
        let (on, size) = (
            1 as libc::c_int,
            size_of::<libc::c_int>() as libc::socklen_t,
        );
        // SAFETY: the value is valid for its size.
        let result = unsafe {
            libc::setsockopt(
                fd,
                libc::SOL_SOCKET,
                libc::SO_NO_CHECK,
                (&raw const on).cast(),
                size,
            )
        };
        assert_eq!(result, 0);
    }
    send_gathered(&mut a, b.home, &[]).unwrap();
    assert!(!a.link.properties().segmentation_offload);
    assert_eq!(poll_for(&mut b, 3).len(), 3);

    // SAFETY: nothing is mapped in the first page.
    let memory = unsafe { UserMemory::new(8, 4) };
    let result = send_gathered(&mut a, b.home, &[Gather { offset: 8, memory }]);
    assert_eq!(result, Err(Unmapped { sent: 6 }));
    assert_eq!(poll_for(&mut b, 1), [b"1:...."]);
}

#[test]
fn a_port_is_free_once_closed_though_a_thread_sleeps_on_it() {
    let (mut link, mut watch) = (
        UdpLink::new(Interface::LOOPBACK, 0, None).unwrap(),
        Watch::default(),
    );
    let (port, number) = link.open_port(0).unwrap();
    link.prepare_to_sleep(&mut watch);
    watch.limit(TIME_LIMIT);
    let sleeper = std::thread::spawn(move || watch.sleep());
    std::thread::sleep(Duration::from_millis(20));
    link.close_port(port);
    UdpSocket::bind((Interface::LOOPBACK.ip, number)).unwrap();
    sleeper.join().unwrap();
}

#[test]
fn a_closed_port_is_reported_once_the_home_port_has_tried_it() {
    // A socket that is connected elsewhere refuses packets, and keeps the port from other users.
    let closed = UdpSocket::bind((Interface::LOOPBACK.ip, 0)).unwrap();
    let (remote, mut a) = (closed.local_addr().unwrap(), end());
    closed.connect(remote).unwrap();
    // A firewall may be turning back the other port alone, so the home port must try too.
    for (entropy, is_reported) in [
        (Entropy::HOME, true),
        (Entropy(5), false),
        (Entropy(5), true),
    ] {
        a.send(remote, entropy, b"anyone?", 7);
        let mut watch = Watch::default();
        watch.limit(TIME_LIMIT);
        a.link.prepare_to_sleep(&mut watch);
        watch.sleep();
        a.link.scan();
        let news = std::iter::from_fn(|| a.receive()).find(|r| !matches!(r, Received::Dropped));
        assert_eq!(news.is_some(), is_reported);
        let Some(Received::Undeliverable(report)) = news else {
            continue;
        };
        assert_eq!(
            (report.path, report.obstacle),
            (a.path_to(remote), Obstacle::PortClosed)
        );
        assert_eq!(&a.buffer[..report.len], b"anyone?");
        assert!(a.receive().is_none());
    }
}

/// The UDP sockets of this process that are bound to an address.
fn sockets_on(address: SocketAddr) -> Vec<RawFd> {
    let is_there =
        |&fd: &RawFd| getsockname::<SockaddrIn>(fd).is_ok_and(|name| address == name.into());
    let is_udp = |&fd: &RawFd| {
        // SAFETY: it is bound to an address of the calling test, which keeps it open.
        let socket = unsafe { BorrowedFd::borrow_raw(fd) };
        getsockopt(&socket, sockopt::SockType) == Ok(SockType::Datagram)
    };
    (0..1024).filter(is_there).filter(is_udp).collect()
}

#[test]
fn packets_stay_in_order_as_the_connected_socket_comes_and_goes() {
    let [mut steady, mut other, mut target] = [end(), end(), end()];
    let (home, mut sent, mut received) = (target.home, Vec::new(), Vec::new());
    let mut send = |count: usize| {
        for _ in 0..count {
            sent.push((sent.len() as u32).to_be_bytes());
            steady.send(home, Entropy::HOME, &sent[sent.len() - 1], 4);
        }
    };
    // Each connected socket takes twice as many bursts to earn as the last.
    for tens in [30, 60, 120] {
        for _ in 0..tens {
            send(10);
            received.extend(poll_for(&mut target, 10));
        }
        assert_eq!(sockets_on(home).len(), 2);

        // The target falls behind, so packets wait in both sockets when it gives the second up.
        let (mut mixed, mut may_overtake) = (Vec::new(), false);
        for _ in 0..30 {
            (0..2).for_each(|_| other.send(home, Entropy::HOME, b"?", 1));
            send(3);
            for _ in 0..3 {
                if let Some(Received::Burst(burst)) = target.receive() {
                    let packets = target.buffer[..burst.len].chunks(burst.segment_size);
                    mixed.extend(packets.map(Vec::from));
                    may_overtake |= burst.may_overtake;
                }
            }
        }
        mixed.extend(poll_for(&mut target, 30 * 5 - mixed.len()));
        received.extend(mixed.into_iter().filter(|packet| packet != b"?"));
        assert!(may_overtake);
        assert_eq!(sockets_on(home).len(), 1);
    }
    assert_eq!(received, sent);
}

#[test]
fn after_an_overflow_each_busy_source_has_a_socket_until_it_goes_quiet() {
    const PACKET: &[u8] = &[7; 16_384];
    let [mut source, mut target] = [end(), end()];
    let home = target.home;
    // No buffer holds 16 MiB.
    (0..1024).for_each(|n| source.send(home, Entropy(1 + n % 3), PACKET, PACKET.len()));
    assert!(target.packets().len() < 1024);
    for _ in 0..2 {
        for entropy in 1..=3 {
            source.send(home, Entropy(entropy), PACKET, PACKET.len());
            poll_for(&mut target, 1);
        }
    }
    assert_eq!(sockets_on(home).len(), 4);
    let rival = socket(
        AddressFamily::Inet,
        SockType::Datagram,
        SockFlag::empty(),
        None,
    )
    .unwrap();
    setsockopt(&rival, sockopt::ReusePort, &true).unwrap();
    let bound = bind(rival.as_raw_fd(), &SockaddrStorage::from(home));
    assert_eq!(bound, Err(Errno::EADDRINUSE));

    let start = Instant::now();
    while sockets_on(home).len() > 1 {
        assert!(start.elapsed() < 3 * TIME_LIMIT);
        std::thread::sleep(Duration::from_millis(20));
        target.link.scan();
        target.packets();
    }
    source.send(home, Entropy(2), b"next", 4);
    assert_eq!(poll_for(&mut target, 1), [b"next"]);
}
