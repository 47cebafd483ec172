//! A port that hears from one peer only gets a second socket, connected to it. Nothing else may change.

use std::fs::{self, File};
use std::net::UdpSocket;
use std::os::fd::OwnedFd;

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketType, sockopt};
use uet_api_tests::prelude::*;

use crate::cases::*;

const POLLED: &str = "a shared NIC sleeps between bursts, and so connects no socket";

tests! {
    a_connected_socket_shuts_out_no_peer_and_closes_for_them.lossless().embedded(POLLED),
    a_port_with_a_connected_socket_cannot_be_shared.lossless().embedded(POLLED),
    a_connected_socket_is_served_while_the_application_sleeps.lossless().embedded(POLLED),
    a_probe_does_not_overtake_data_at_a_connected_socket.lossless().embedded(POLLED),
    the_death_of_a_connected_peer_is_noticed_at_once.embedded(POLLED).plain(NO_REPORTS),
}

/// More than the bursts in a row that get a source its socket.
const STREAK: usize = 600;

/// How many sockets are bound to an endpoint's home port.
fn sockets(name: &Address) -> usize {
    let home = name.fep();
    let table = if home.is_ipv6() { "udp6" } else { "udp" };
    let table = fs::read_to_string(format!("/proc/self/net/{table}")).unwrap();
    let port = format!(":{:04X}", home.port());
    let locals = (table.lines()).filter_map(|line| line.split_whitespace().nth(1));
    locals.filter(|local| local.ends_with(&port)).count()
}

/// A child's side of [`connected`].
///
/// A socket is earned only while the standby thread stays out, and a busy machine allows that for
/// a few milliseconds at most. So the child sends itself stray datagrams from the parent's port,
/// which is much quicker than an exchange of messages.
fn await_connection(parent: &Channel, setup: &Setup) -> Node {
    let node = Node::across(parent, setup);
    let (source, name) = (
        UdpSocket::from(OwnedFd::from(parent.receive_file())),
        node.name(),
    );
    wait::until("a connected socket", || {
        for _ in 0..STREAK {
            source.send_to(&[0xFF], name.fep()).unwrap();
            node.cq.collect();
        }
        node.cq.collect();
        sockets(&name) == 2
    });
    parent.announce("connected");
    node
}

/// A node, a child whose port has a socket that is connected to that node, and the child's name.
fn connected(role: process::Role) -> (Node, Process, Address) {
    network::require_private();
    let (node, child) = (Node::open(&Setup::default()), Process::spawn(role));
    let mut own = usage::sockets_with_nics().into_iter().map(UdpSocket::from);
    let home = own.find(|socket| socket.local_addr().ok() == Some(node.name().fep()));
    let (name, _) = node.av.lookup(node.meet_across(&child), 256).unwrap();
    child.send_file(&File::from(OwnedFd::from(home.expect("a home socket"))));
    child.reached("connected");
    (node, child, name)
}

/// A child that keeps a region of 1 MiB open until it is told "stop".
fn serve_region(parent: &Channel) {
    let node = await_connection(parent, &Setup::default());
    let _region = node.expose(&Buffer::new(MIB), KEY);
    parent.announce("exposed");
    parent.reached("stop");
}

fn a_connected_socket_shuts_out_no_peer_and_closes_for_them() {
    let (a, child, name) = connected(serve_region);
    let (c, sink) = (Node::open(&Setup::default()), Buffer::new(MIB));
    c.learn(&name);
    child.reached("exposed");
    for (writer, reader, seed) in [(&a, &c, 1), (&c, &a, 2)] {
        writer.write(&Buffer::patterned(MIB, seed), KEY).done();
        reader.read(&sink, KEY).done();
        sink.assert_pattern(seed);
    }
    // A long transfer may have earned another.
    c.write(&number(1), KEY).done();
    a.write(&number(1), KEY).done();
    wait::until("the connected socket to close", || sockets(&name) == 1);
    child.announce("stop");
    child.finish();
}

fn a_port_with_a_connected_socket_cannot_be_shared() {
    let (_a, _child, name) = connected(serve_region);
    let home = name.fep();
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
    let (a, child, _) = connected(|parent| {
        let setup = Setup::with(|setup| {
            (setup.cq.wait, setup.cq.pumped) = (FI_WAIT_UNSPEC, false);
        });
        let (b, word) = (await_connection(parent, &setup), number(0));
        let _region = b.expose(&word, KEY);
        parent.announce("away");
        assert_eq!(parent.receive_away(), b"written");
        word.assert_pattern(7);
        parent.announce("waiting");
        let entries = b.cq.sread(wait::DEADLINE_MS).unwrap();
        assert_eq!(entries[0].data, 9);
        parent.reached("stop");
    });
    child.reached("away");
    a.write(&Buffer::patterned(8, 7), KEY).done();
    child.announce("written");
    child.reached("waiting");
    wait::settle();
    a.write(&number(1), KEY).data(9).done();
    child.announce("stop");
    child.finish();
}

/// Data waits at the connected socket, and the probes for it at the home socket.
fn a_probe_does_not_overtake_data_at_a_connected_socket() {
    const ROUNDS: usize = 3;
    const BURSTS: usize = 20;
    for _ in 0..ROUNDS {
        let (a, receiver, _) = connected(|parent| {
            let (b, word) = (await_connection(parent, &Setup::default()), number(0));
            while b.recv(&word).done().len != 0 {}
            parent.reached("stop");
        });
        let send = || a.send(&number(1)).post();
        send().done();
        receiver.stop();
        let resends = a.domain.statistic("resends");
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
        a.send(&Buffer::new(0)).done();
        receiver.announce("stop");
        receiver.finish();
    }
}

/// The host reports the closed port to whichever socket is connected to it.
fn the_death_of_a_connected_peer_is_noticed_at_once() {
    let (a, child, _) = connected(|parent| {
        let b = await_connection(parent, &Setup::default());
        parent.reached("gone");
        assert_eq!(b.write(&number(1), KEY).post().wait().err, FI_ECONNREFUSED);
    });
    drop(a);
    child.announce("gone");
    child.finish();
}
