//! Every packet goes to a loopback port that the test has opened.

use std::net::{SocketAddr, UdpSocket};
use std::time::{Duration, Instant};

use uet_link::udp::UdpLink;
use uet_link::{Entropy, Gather, Interface, Obstacle, Received, TxBurst, Unmapped};
use uet_sys::{UserMemory, Watch};

use crate::End;

/// A busy kernel may pass a packet on only after its send has returned.
const PATIENCE: Duration = Duration::from_secs(10);

fn end() -> End {
    End::new(Box::new(UdpLink::new(Interface::LOOPBACK, 0).unwrap()))
}

/// Polls until `count` packets have come. A sleep would keep the link from connecting a socket.
fn poll_for(end: &mut End, count: usize) -> Vec<Vec<u8>> {
    let (start, mut packets) = (Instant::now(), Vec::new());
    while packets.len() < count {
        assert!(
            start.elapsed() < PATIENCE,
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
    assert_eq!(send_gathered(&mut a, b.home, &gathers), Err(Unmapped));
    a.send(b.home, Entropy(1), b"next", 4);
    assert_eq!(poll_for(&mut b, 1), [b"next"]);
}

#[test]
fn a_closed_port_is_reported_on_any_entropy_value() {
    // A socket that is connected elsewhere refuses packets, and keeps the port from other users.
    let closed = UdpSocket::bind((Interface::LOOPBACK.ip, 0)).unwrap();
    let (remote, mut a) = (closed.local_addr().unwrap(), end());
    closed.connect(remote).unwrap();
    for entropy in [Entropy::HOME, Entropy(5)] {
        a.send(remote, entropy, b"anyone?", 7);
        let mut watch = Watch::default();
        watch.limit(PATIENCE);
        a.link.prepare_to_sleep(&mut watch);
        watch.sleep();
        a.link.scan();
        let news = std::iter::from_fn(|| a.receive()).find(|r| !matches!(r, Received::Dropped));
        let Some(Received::Undeliverable(report)) = news else {
            panic!("no report came for {entropy:?}");
        };
        assert_eq!(
            (report.path, report.obstacle),
            (a.path_to(remote), Obstacle::PortClosed)
        );
        assert_eq!(&a.buffer[..report.len], b"anyone?");
        assert!(a.receive().is_none());
    }
}

/// How many sockets are bound to an address.
fn sockets_on(address: SocketAddr) -> usize {
    let local = format!(
        "{:08X}:{:04X}",
        u32::from_ne_bytes([127, 0, 0, 1]),
        address.port()
    );
    let table = std::fs::read_to_string("/proc/net/udp").unwrap();
    let locals = table.lines().map(|line| line.split_whitespace().nth(1));
    locals.filter(|found| *found == Some(&local)).count()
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
        assert_eq!(sockets_on(home), 2);

        // The stranger's packet is read while older ones wait in the connected socket. Newer ones
        // then go to the home socket.
        send(20);
        other.send(home, Entropy::HOME, b"?", 1);
        target.link.prepare_to_sleep(&mut Watch::default());
        let (start, mut early) = (Instant::now(), 0);
        loop {
            assert!(start.elapsed() < PATIENCE, "the stranger's packet is lost");
            match target.receive() {
                Some(Received::Burst(burst)) if burst.source == other.home => {
                    break assert!(burst.may_overtake);
                }
                Some(Received::Burst(burst)) => {
                    let packets = target.buffer[..burst.len].chunks(burst.segment_size);
                    early += packets.len();
                    received.extend(packets.map(Vec::from));
                }
                _ => {}
            }
        }
        send(20);
        received.extend(poll_for(&mut target, 40 - early));
        assert_eq!(sockets_on(home), 1);
    }
    assert_eq!(received, sent);
}
