//! Peers that die, fall silent, stop for a while or come back.

use std::sync::{Arc, Mutex};

use uet_api_tests::prelude::*;
use uet_wire::pds::{Flags, Header};

use crate::cases::*;

tests! {
    a_killed_peer_fails_its_operations_at_once.both_orders().closed_port(),
    peers_that_die_together_are_noticed_as_fast_as_their_host_reports.udp().embedded("it takes reports of closed ports").plain(NO_REPORTS),
    a_silent_peer_fails_within_the_timeout_and_holds_up_no_other.nic_each().both_orders().short_timeout(),
    many_silent_peers_hold_up_no_other.one_host(),
    a_receive_fails_when_its_sender_dies_midway.both_orders().short_timeout(),
    a_cancelled_send_to_a_silent_peer_ends_once.one_host().short_timeout(),
    a_send_may_wait_for_its_receive_longer_than_the_timeout.both_orders().short_timeout(),
    a_peer_stopped_for_ten_seconds_loses_nothing,
    an_absent_peer_works_once_it_starts.closed_port().one_host().any_link().both_orders(),
    a_restarted_peer_works_and_old_packets_deliver_nothing.nic_each().both_orders(),
    a_restarted_sender_works.both_orders(),
    short_lived_clients_leave_nothing_behind.nic_each().shm_too().short_timeout(),
}

/// Well under the default timeout, and well over the short one.
const PROMPT: Duration = Duration::from_secs(12);

/// One operation of each kind and size.
fn assorted(node: &Node, peer: u64) -> Vec<Op> {
    let sized = FEW_SIZES.into_iter().map(Buffer::new).flat_map(|buffer| {
        [
            node.send(&buffer),
            node.send(&buffer).tag(1),
            node.write(&buffer, KEY),
            node.read(&buffer, KEY),
        ]
    });
    let atomics = [node.add(1, KEY), node.add(1, KEY).fetch(&number(0))];
    sized
        .chain(atomics)
        .map(|request| request.to(peer).post())
        .collect()
}

fn a_killed_peer_fails_its_operations_at_once() {
    if is_embedded() {
        // Elsewhere, another program could take the dead peer's port.
        network::require_private();
    }
    let (a, c) = pair();
    let (server, peer) = start_server(&a);
    a.write(&Buffer::new(MIB), KEY).to(peer).done();
    let deferred = a.send(&Buffer::new(MIB)).to(peer).post();
    deferred.assert_pending();
    server.kill();
    bounded(PROMPT, || {
        if !is_embedded() {
            let send = || a.send(&number(0)).to(peer).post().wait();
            wait::until("the peer's NIC to notice", || send().err != 0);
        }
        let check = |op: &Op, error| {
            a.deliver(&c, 50_000);
            let entry = op.fails_somehow();
            assert!(!is_embedded() || entry.err == error, "{entry:?}");
        };
        // Under TSS, the end of a channel fails what is open at that moment, and nothing later.
        if Variant::current().shm && keys::are_used() {
            check(&deferred, FI_ECONNREFUSED);
            assorted(&a, peer)
                .iter()
                .for_each(|op| check(op, FI_ETIMEDOUT));
        } else {
            for op in assorted(&a, peer).iter().chain([&deferred]) {
                check(op, closed_port_error());
            }
        }
    });
}

/// The host reports six at once and then one a second, so the timeout ends the wait for the last.
fn peers_that_die_together_are_noticed_as_fast_as_their_host_reports() {
    const PEERS: usize = 24;
    network::require_private();
    let host = Process::spawn_with(&[("FI_UET_IFACE", "far0")], |parent| {
        network::leave_parent();
        parent.announce("apart");
        parent.reached("linked");
        network::ip("address add 198.51.100.2/24 dev far0\nlink set far0 up");
        network::wait_for_link("far0");
        for _ in 0..2 {
            let doomed = Process::spawn(|parent| {
                let nodes = [(); PEERS].map(|()| Node::open(&Setup::default()));
                nodes.iter().for_each(|node| parent.send(&node.name().0));
                parent.receive_away();
            });
            let names = [(); PEERS].map(|()| doomed.receive());
            doomed.kill();
            names.iter().for_each(|name| parent.send(name));
            parent.receive_away();
            network::sysctl("ipv4/icmp_ratelimit", "0");
        }
    });
    host.reached("apart");
    network::ip(&format!(
        "link add near0 type veth peer name far0 netns {}
         address add 198.51.100.1/24 dev near0
         link set near0 up",
        host.pid()
    ));
    host.announce("linked");
    network::wait_for_link("near0");
    network::use_interface("near0");
    let refusals = |timeout| {
        process::set_env("FI_UET_TIMEOUT", timeout);
        let node = Node::open(&Setup::default());
        let peers = [(); PEERS].map(|()| node.learn(&Address(host.receive())));
        let sends = peers.map(|peer| node.send(&number(0)).to(peer).post());
        let errors = sends.map(|send| send.wait().err);
        host.announce("done");
        let count = |error| errors.iter().filter(|&&it| it == error).count();
        assert_eq!(
            count(FI_ECONNREFUSED) + count(FI_ETIMEDOUT),
            PEERS,
            "{errors:?}"
        );
        count(FI_ECONNREFUSED)
    };
    assert!(refusals("2") > 0);
    assert_eq!(refusals("20"), PEERS, "with no limit on reports");
    host.finish();
}

fn a_silent_peer_fails_within_the_timeout_and_holds_up_no_other() {
    let relay = Relay::jumbo();
    let ((a, c), b) = (pair(), Node::open(&Setup::default()));
    let (silent, fep) = (a.learn(&b.name()), b.name().fep());
    let _region = b.expose(&Buffer::new(MIB), KEY);
    a.deliver_at(silent, &b, 100);
    relay.drop_if(move |packet| packet.destination() == fep);

    let (start, word) = (Instant::now(), number(0));
    let mut ops = assorted(&a, silent);
    let fenced = || a.write(&word, KEY).to(silent).flags(FI_FENCE).post();
    ops.extend((0..20).map(|_| fenced()));
    // As many more as the provider takes: the queue that they fill must not be the others'.
    ops.extend((0..100_000).map_while(|_| a.write(&word, KEY).to(silent).try_post().ok()));
    assert!(ops.len() < 100_000, "there is no back-pressure");
    FEW_SIZES.into_iter().for_each(|len| a.deliver(&c, len));
    assert!(
        ops[0].poll().is_none(),
        "the other peer had to wait for the timeout"
    );
    for op in ops {
        op.fails(FI_ETIMEDOUT);
    }
    assert!(
        (Duration::from_secs(2)..PROMPT).contains(&start.elapsed()),
        "{:?}",
        start.elapsed()
    );

    relay.heal();
    a.deliver_at(silent, &b, MIB);
}

fn many_silent_peers_hold_up_no_other() {
    let ((a, c), message) = (pair(), Buffer::new(16 * KIB));
    // Its members answer only when they are asked to.
    let crowd = Crowd::new(&a, 500);
    for member in 0..500 {
        let request = a
            .send(&message)
            .to(a.av.insert(&crowd.address(member)))
            .inject();
        let accepted = (0..10_000).take_while(|_| {
            a.cq.collect();
            request.try_post().is_ok()
        });
        assert!(accepted.count() < 10_000, "there is no back-pressure");
    }
    bounded(PROMPT, || {
        FEW_SIZES.into_iter().for_each(|len| a.deliver(&c, len))
    });
    // Before the crowd goes, whose closed ports would fail the messages.
    a.close().unwrap();
}

fn a_receive_fails_when_its_sender_dies_midway() {
    const LEN: usize = 256 * MIB;
    if is_embedded() {
        network::require_private();
    }
    let node = Node::open(&Setup::default());
    for arrival in ARRIVALS {
        let sender = Process::spawn(|parent| {
            let node = Node::across(parent, &Setup::default());
            parent.reached("go");
            node.send(&Buffer::tiled(&pattern(1, 0, MIB), LEN))
                .tag(1)
                .post()
                .wait();
        });
        node.meet_across(&sender);
        let sink = Buffer::new(LEN);
        let early = (arrival == Arrival::Expected).then(|| node.recv(&sink).tag(1).post());
        sender.announce("go");
        match early {
            Some(_) => wait::until("the message to start", || sink.word() != 0),
            None => _ = node.await_unexpected(1),
        }
        sender.kill();
        let receive = early.unwrap_or_else(|| node.recv(&sink).tag(1).post());
        bounded(PROMPT, || receive.fails_somehow());
    }
}

fn a_cancelled_send_to_a_silent_peer_ends_once() {
    let relay = Relay::jumbo();
    let (a, _b) = pair();
    relay.drop_if(|_| true);
    let sends = FEW_SIZES.map(|len| a.send(&Buffer::new(len)).tag(1).post());
    sends.iter().for_each(|send| _ = a.cancel(send));
    for send in sends {
        assert!(matches!(
            bounded(PROMPT, || send.wait().err),
            FI_ECANCELED | FI_ETIMEDOUT
        ));
    }
    a.cq.assert_quiet();
}

fn a_send_may_wait_for_its_receive_longer_than_the_timeout() {
    let (a, b) = pair();
    let sends = [(MIB, 0), (8, FI_MATCH_COMPLETE)].map(|(len, flags)| {
        (
            len,
            a.send(&Buffer::patterned(len, 1))
                .tag(len as u64)
                .flags(flags)
                .post(),
        )
    });
    std::thread::sleep(Duration::from_secs(3));
    for (len, send) in sends {
        assert!(send.poll().is_none());
        let sink = Buffer::new(len);
        b.recv(&sink).tag(len as u64).done();
        send.done();
        sink.assert_pattern(1);
    }
}

fn a_peer_stopped_for_ten_seconds_loses_nothing() {
    const LEN: usize = 8 * MIB;
    /// Both sides have sends, writes and atomics in flight when one of them stops.
    fn exchange(channel: &Channel, pause: impl FnOnce()) {
        let (source, [sink, target], total) = (
            Buffer::patterned(LEN, 1),
            [(); 2].map(|()| Buffer::new(LEN)),
            number(0),
        );
        let nodes = [0, Setup::ORDERED].map(|order| {
            Node::open(&Setup {
                order,
                ..Setup::default()
            })
        });
        let _regions = [nodes[0].expose(&target, KEY), nodes[1].expose(&total, KEY)];
        nodes.iter().for_each(|node| _ = node.meet_across(channel));
        let mut ops = vec![
            nodes[1].recv(&sink).post(),
            nodes[1].send(&source).post(),
            nodes[0].write(&source, KEY).post(),
        ];
        ops.extend((0..50).map(|_| nodes[1].add(1, KEY).post()));
        pause();
        ops.extend((0..50).map(|_| nodes[1].add(1, KEY).post()));
        ops.iter().for_each(|op| _ = op.done());
        channel.announce("done");
        channel.reached("done");
        sink.assert_pattern(1);
        target.assert_pattern(1);
        assert_eq!(total.word(), 100);
    }
    let peer = Process::spawn(|parent| {
        exchange(parent, || {
            parent.announce("posted");
            // SAFETY: the call touches no memory.
            unsafe { libc::raise(libc::SIGSTOP) };
        });
    });
    exchange(&peer, || {
        assert_eq!(peer.receive_away(), b"posted");
        std::thread::sleep(Duration::from_secs(10));
        peer.signal(libc::SIGCONT);
    });
    peer.finish();
}

/// An endpoint that has the same address every time.
fn fixed() -> Setup {
    network::require_private();
    Setup::with(|setup| setup.service = Some("47930".into()))
}

fn an_absent_peer_works_once_it_starts() {
    let (setup, a) = (fixed(), Node::open(&Setup::default()));
    let peer = a.av.insert_service("127.0.0.1", "47930").unwrap();
    for _ in 0..2 {
        bounded(PROMPT, || {
            a.send(&number(1)).to(peer).post().fails_somehow()
        });
        let b = Node::open(&setup);
        a.deliver_at(peer, &b, 50_000);
        b.recv(&number(0)).post().assert_pending();
    }
}

/// A child at the fixed address that echoes numbers, then says when it has no more.
fn echo_at_fixed_address(parent: &Channel) {
    let setup = Setup::with(|setup| setup.service = Some("47930".into()));
    let (node, word) = (Node::across(parent, &setup), number(0));
    loop {
        node.recv(&word).done();
        parent.send_number(word.word());
    }
}

fn a_restarted_peer_works_and_old_packets_deliver_nothing() {
    let relay = Relay::jumbo();
    let (a, first) = (
        Node::open(&Setup::default()),
        Process::spawn(echo_at_fixed_address),
    );
    a.meet_across(&first);
    let recorded = Arc::new(Mutex::new(Vec::new()));
    let (tape, cipher) = (recorded.clone(), Cipher::chosen());
    relay.set(move |packet| {
        // A syn opens a PDC at whoever has the address, so UET cannot tell an old one from a new.
        if matches!(Header::parse(&packet.opened(&cipher)), Ok((Header::Request(request, _), _)) if !request.prologue.has(Flags::SYN)) {
            tape.lock().unwrap().push(packet.clone());
        }
        Action::Deliver
    });
    for value in 1..=20 {
        a.send(&number(value)).done();
        assert_eq!(first.receive_number(), value);
    }
    first.kill();
    relay.heal();

    let second = Process::spawn(echo_at_fixed_address);
    second.send(&a.name().0);
    assert_eq!(
        Address(second.receive()),
        a.av.lookup(a.peer(), 64).unwrap().0
    );
    // The first send finds the old PDC gone. It may fail, and then it was not delivered.
    if a.send(&number(100)).post().wait().err == 0 {
        assert_eq!(second.receive_number(), 100);
    }
    let old_packets = recorded.lock().unwrap();
    assert!(old_packets.len() >= 19);
    for value in 101..=103 {
        old_packets.iter().for_each(|packet| relay.deliver(packet));
        a.send(&number(value)).done();
        assert_eq!(second.receive_number(), value);
    }
    wait::settle();
    assert!(!second.has_message());
}

fn a_restarted_sender_works() {
    network::require_private();
    let node = Node::open(&Setup::default());
    for _ in 0..3 {
        let sender = Process::spawn(|parent| {
            let node = Node::across(
                parent,
                &Setup::with(|setup| setup.service = Some("47930".into())),
            );
            let name = u64::from(std::process::id());
            FEW_SIZES
                .into_iter()
                .for_each(|len| _ = node.send(&Buffer::patterned(len, name)).done());
            parent.receive_away();
        });
        node.meet_across(&sender);
        for len in FEW_SIZES {
            let sink = Buffer::new(len);
            node.recv(&sink).from(node.peer()).done();
            sink.assert_pattern(sender.pid() as u64);
        }
        sender.kill();
    }
}

fn short_lived_clients_leave_nothing_behind() {
    const CLIENTS: u64 = 2000;
    const SOURCE_PORTS: usize = 8;
    network::require_private();
    // Forking from a process that has libfabric loaded saves each client the start-up.
    let nursery = Process::spawn(|parent| {
        let server = Address(parent.receive_away());
        Setup::default().info().unwrap();
        for serial in 0..CLIENTS {
            // No client may be attached to a shared NIC while the parent measures it.
            if serial % (CLIENTS / 2) == 0 {
                parent.receive_away();
            }
            let client = Process::fork(|nursery| {
                let node = Node::open(&Setup::with(|setup| setup.cq.size = 16));
                node.learn(&server);
                node.send(&Buffer::of(&node.name().0)).done();
                node.recv(&number(0)).done();
                nursery.announce("served");
                nursery.receive_away();
            });
            client.receive_away();
            parent.announce("served");
            parent.receive_away();
            if serial % 2 == 0 {
                client.announce("leave");
                client.finish();
            }
        }
    });
    let node = Node::open(&Setup::default());
    nursery.send(&node.name().0);
    let serve = |count| {
        nursery.announce("begin");
        for _ in 0..count {
            let name = Buffer::new(node.name().0.len());
            node.recv(&name).done();
            let client = node.av.insert(&Address(name.bytes()));
            // The port may have been a killed client's, whose PDC fails the first send.
            if node.send(&number(1)).to(client).post().wait().err != 0 {
                node.send(&number(1)).to(client).done();
            }
            nursery.reached("served");
            node.av.remove(client).unwrap();
            nursery.announce("next");
        }
        wait::until("the clients' PDCs to close", || {
            node.domain.statistic("pdcs_open") == 0
        });
        (usage::resident_with_nics(), usage::handles_with_nics())
    };
    let (half, all) = (serve(CLIENTS / 2), serve(CLIENTS / 2));
    let ([descriptors, threads], [before, threads_before]) = (all.1, half.1);
    // Each source port's socket is opened on first use, which may come in either half.
    let is_level = descriptors < before + SOURCE_PORTS && threads == threads_before;
    // Under TSS a NIC keeps the key that it has derived for each of its last senders.
    let keys = usize::from(keys::are_used()) * CLIENTS as usize / 2 * KIB;
    assert!(
        all.0 < half.0 + MIB + keys && is_level,
        "{half:?} became {all:?}"
    );
    nursery.finish();
}
