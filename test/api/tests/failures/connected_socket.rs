//! A port that hears from one peer only gets a second socket, connected to it. Nothing else may change.

use std::fs;

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketType, sockopt};
use uet_api_tests::prelude::*;

use crate::cases::*;

const OWN_SOCKETS: &str = "a shared NIC sleeps between bursts, and so connects no socket";

tests! {
    a_connected_socket_shuts_out_no_peer_and_closes_for_them.lossless().embedded(OWN_SOCKETS),
    a_port_with_a_connected_socket_cannot_be_shared.lossless().embedded(OWN_SOCKETS),
    a_connected_socket_is_served_while_the_application_sleeps.lossless().embedded(OWN_SOCKETS),
    a_probe_does_not_overtake_data_at_a_connected_socket.lossless().embedded(OWN_SOCKETS),
    the_death_of_a_connected_peer_is_noticed_at_once.embedded(OWN_SOCKETS),
}

/// How many sockets are bound to an endpoint's home port.
fn sockets(name: &Address) -> usize {
    let home = name.fep();
    let table = if home.is_ipv6() { "udp6" } else { "udp" };
    let table = fs::read_to_string(format!("/proc/self/net/{table}")).unwrap();
    let port = format!(":{:04X}", home.port());
    let locals = (table.lines()).filter_map(|line| line.split_whitespace().nth(1));
    locals.filter(|local| local.ends_with(&port)).count()
}

/// Repeats `exchange` until the endpoint's port has this many sockets.
fn until_sockets(name: &Address, count: usize, exchange: impl Fn()) {
    network::require_private();
    wait::until("the port's sockets to change", || {
        (0..100).for_each(|_| exchange());
        sockets(name) == count
    });
}

fn a_connected_socket_shuts_out_no_peer_and_closes_for_them() {
    let ((a, b), c) = (pair(), Node::open(&Setup::default()));
    let address = c.learn(&b.name());
    for _ in 0..3 {
        until_sockets(&b.name(), 2, || a.deliver(&b, 8));
        until_sockets(&b.name(), 1, || {
            c.deliver_at(address, &b, 8);
            a.deliver(&b, 8);
        });
    }
    until_sockets(&b.name(), 2, || c.deliver_at(address, &b, 8));
    move_a_mebibyte(&a, &b);
}

fn a_port_with_a_connected_socket_cannot_be_shared() {
    let (a, b) = pair();
    until_sockets(&b.name(), 2, || a.deliver(&b, 8));
    let home = b.name().fep();
    let family = match home.is_ipv6() {
        true => AddressFamily::INET6,
        false => AddressFamily::INET,
    };
    let socket = net::socket(family, SocketType::DGRAM, None).unwrap();
    sockopt::set_socket_reuseaddr(&socket, true).unwrap();
    sockopt::set_socket_reuseport(&socket, true).unwrap();
    assert_eq!(net::bind(&socket, &home), Err(Errno::ADDRINUSE));
}

fn a_connected_socket_is_served_while_the_application_sleeps() {
    let a = Node::open(&Setup::default());
    let b = Node::open(&Setup::with(|setup| {
        (setup.cq.wait, setup.cq.pumped) = (FI_WAIT_UNSPEC, false);
    }));
    a.meet(&b);
    let word = number(0);
    let _region = b.expose(&word, KEY);
    let polled_write = || {
        let write = a.write(&number(1), KEY).post();
        wait::until("the write", || !b.cq.collect() && write.poll().is_some());
        // Sockets are opened by a poll that finds nothing.
        assert!(!b.cq.collect());
    };
    until_sockets(&b.name(), 2, polled_write);
    a.write(&Buffer::patterned(8, 7), KEY).done();
    word.assert_pattern(7);

    until_sockets(&b.name(), 2, polled_write);
    let write = a.write(&word, KEY).data(9).post();
    let entries = b.cq.sread(wait::DEADLINE.as_millis() as i32).unwrap();
    assert_eq!(entries[0].data, 9);
    write.done();
}

/// Data waits at the connected socket, and the probes for it at the home socket.
fn a_probe_does_not_overtake_data_at_a_connected_socket() {
    const ROUNDS: usize = 5;
    const BURSTS: usize = 20;
    network::require_private();
    let a = Node::open(&Setup::default());
    let receiver = Process::spawn(|parent| {
        let (b, word) = (Node::across(parent, &Setup::default()), number(0));
        while b.recv(&word).done().len != 0 {}
    });
    let peer = a.meet_across(&receiver);
    let send = || a.send(&number(1)).to(peer).post();
    let (name, _) = a.av.lookup(peer, 256).unwrap();
    for _ in 0..ROUNDS {
        until_sockets(&name, 2, || _ = send().done());
        let resends = a.domain.statistic("resends");
        receiver.stop();
        let mut sends = Vec::new();
        for _ in 0..BURSTS {
            let sent = a.domain.statistic("tx_packets");
            sends.push(send());
            wait::until("it to leave", || a.domain.statistic("tx_packets") > sent);
        }
        let probes = a.domain.statistic("probes");
        wait::until("probes", || a.domain.statistic("probes") > probes + 2);
        receiver.signal(libc::SIGCONT);
        sends.iter().for_each(|send| _ = send.done());
        assert_eq!(a.domain.statistic("resends"), resends);
    }
    a.send(&Buffer::new(0)).to(peer).done();
    receiver.finish();
}

/// The host reports the closed port to whichever socket is connected to it.
fn the_death_of_a_connected_peer_is_noticed_at_once() {
    let a = Node::open(&Setup::default());
    let (server, peer) = start_server(&a);
    let write = || a.write(&number(1), KEY).to(peer);
    until_sockets(&a.name(), 2, || _ = write().done());
    server.kill();
    assert_eq!(write().post().wait().err, FI_ECONNREFUSED);
}
