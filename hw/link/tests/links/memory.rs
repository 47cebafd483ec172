use std::io::ErrorKind;

use uet_link::memory::MemoryNetwork;
use uet_link::{Entropy, Interface, MAX_BURST_PACKETS, Obstacle, Path, Properties, Received};

use crate::End;

#[test]
fn a_reply_to_the_port_of_an_entropy_value_reaches_its_home_port() {
    let network = MemoryNetwork::direct();
    let [mut a, mut b] = [(); 2].map(|()| End::on(&network));
    a.send(b.home, Entropy(3), b"ping", 4);
    let Some(Received::Burst(ping)) = b.receive() else {
        panic!("nothing came");
    };
    assert_eq!(
        Some(ping.source),
        a.link.source(&Path::new(a.port, b.home), Entropy(3))
    );
    assert_ne!(ping.source, a.home);
    b.send(ping.source, Entropy::HOME, b"pong", 4);
    let Some(Received::Burst(pong)) = a.receive() else {
        panic!("nothing came back");
    };
    assert_eq!((pong.port, pong.source), (a.port, b.home));
    assert_eq!(pong.destination, ping.source);
}

#[test]
fn a_port_is_taken_with_its_entropy_values_until_its_link_goes() {
    let network = MemoryNetwork::direct();
    let [a, mut b] = [(); 2].map(|()| End::on(&network));
    let number = a.home.port();
    for taken in [number - 7, number, number + 7] {
        assert_eq!(
            b.link.open_port(taken).unwrap_err().kind(),
            ErrorKind::AddrInUse
        );
    }
    drop(a);
    assert_eq!(b.link.open_port(number).unwrap().1, number);
}

#[test]
fn a_closed_port_forgets_what_waited_and_is_reported() {
    let network = MemoryNetwork::direct();
    let [mut a, mut b] = [(); 2].map(|()| End::on(&network));
    a.send(b.home, Entropy::HOME, b"early", 5);
    b.link.close_port(b.port);
    assert!(b.receive().is_none());
    a.send(b.home, Entropy(1), b"onetwo", 3);
    let Some(Received::Undeliverable(report)) = a.receive() else {
        panic!("no report came");
    };
    assert_eq!(
        (report.path, report.obstacle),
        (a.path_to(b.home), Obstacle::PortClosed)
    );
    assert_eq!(&a.buffer[..report.len], b"one");
}

#[test]
fn a_manual_network_carries_only_what_its_owner_delivers() {
    let network = MemoryNetwork::manual();
    let [mut a, mut b] = [(); 2].map(|()| End::on(&network));
    network.set_tx_budget(a.home, 2);
    for (packet, budget) in [(b"1", 1), (b"2", 0)] {
        a.send(b.home, Entropy::HOME, packet, 1);
        assert_eq!(a.link.tx_budget(), budget);
    }
    assert_eq!(network.queued(b.home), 0);
    let [first, second] = [(); 2].map(|()| network.take_sent().unwrap());
    network.deliver(second).unwrap();
    network.deliver(first).unwrap();
    assert_eq!(network.queued(b.home), 2);
    assert_eq!(b.packets(), [b"2", b"1"]);
}

#[test]
fn receive_offload_joins_packets_of_one_flow_and_size_up_to_a_short_one() {
    let network = MemoryNetwork::direct();
    let mut a = End::on(&network);
    let mut b = End::new(Box::new(network.link(Properties {
        receive_offload: true,
        ..Properties::new(Interface::LOOPBACK)
    })));
    let mut joined = |sends: &[(u16, usize, usize)]| {
        for &(entropy, len, segment_size) in sends {
            a.send(b.home, Entropy(entropy), &vec![0; len], segment_size);
        }
        let sizes = |burst: Vec<Vec<u8>>| burst.iter().map(Vec::len).collect();
        b.bursts().into_iter().map(sizes).collect::<Vec<Vec<_>>>()
    };
    let short = [(0, 8, 8), (0, 16, 8), (0, 5, 5), (0, 5, 5)];
    assert_eq!(joined(&short), [&[8, 8, 8, 5][..], &[5]]);
    assert_eq!(joined(&[(0, 8, 8), (0, 9, 9)]), [[8], [9]]);
    assert_eq!(joined(&[(0, 8, 8), (1, 8, 8)]), [[8], [8]]);
    assert_eq!(joined(&[(0, 8, 8), (0, 8, 4)]), [&[8][..], &[4, 4]]);
    let many = joined(&[(0, 8, 8); MAX_BURST_PACKETS + 1]);
    assert_eq!(many, [&[8; MAX_BURST_PACKETS][..], &[8]]);
    assert_eq!(joined(&[(0, 8192, 8192); 8]), [&[8192; 7][..], &[8192]]);
}
