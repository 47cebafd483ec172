//! Closing and exiting, with no barrier and whatever the peer does.

use uet_api_tests::prelude::*;

use crate::cases::*;

tests! {
    closing_needs_no_last_acknowledgement.nic_each().both_orders(),
    a_peer_that_closes_still_acknowledges.nic_each().both_orders(),
    an_inject_just_before_closing_arrives.both_orders_and_loss(),
    closing_with_sends_pending_to_a_dead_peer_succeeds.both_orders(),
    a_closed_endpoint_touches_no_buffer.both_orders(),
    exit_races_with_a_polling_thread,
    the_domains_of_an_exiting_process_close_together.udp().embedded("a daemon outlives its clients"),
}

/// "Seconds at most", on a busy machine.
const CLOSING: Duration = Duration::from_secs(10);

#[track_caller]
fn close_all(node: &Node) {
    let outcomes = bounded(CLOSING, || {
        [
            node.close(),
            node.cq.close(),
            node.av.close(),
            node.domain.close(),
        ]
    });
    assert_eq!(outcomes, [Ok(()); 4]);
}

fn closing_needs_no_last_acknowledgement() {
    let relay = Relay::jumbo();
    let (a, b) = pair();
    a.assert_works_with(&b);
    let fep = a.name().fep();
    relay.drop_if(move |packet| packet.destination() == fep);
    a.send(&number(1)).post();
    a.send(&number(2)).inject().post();
    (0..2).for_each(|_| _ = b.recv(&number(0)).done());
    close_all(&b);
    a.cq.drain();
    close_all(&a);
}

fn a_peer_that_closes_still_acknowledges() {
    let relay = Relay::jumbo();
    let (a, b) = pair();
    a.assert_works_with(&b);
    wait::settle();
    // One acknowledgement is lost; the message was delivered, so its send must not fail.
    let (fep, mut spared) = (a.name().fep(), false);
    relay.drop_if(move |packet| {
        packet.destination() == fep && !std::mem::replace(&mut spared, true)
    });
    let send = a.send(&number(1)).post();
    b.recv(&number(0)).done();
    close_all(&b);
    send.done();
}

fn an_inject_just_before_closing_arrives() {
    let b = Node::open(&Setup::default());
    for round in 0..3 {
        let a = Node::open(&Setup::default());
        a.learn(&b.name());
        let tags = round * 20 + 1..=round * 20 + 20;
        for tag in tags.clone() {
            a.send(&Buffer::patterned(INJECT_SIZE, tag))
                .tag(tag)
                .inject()
                .post();
        }
        close_all(&a);
        for tag in tags {
            let sink = Buffer::new(INJECT_SIZE);
            b.recv(&sink).tag(tag).done();
            sink.assert_pattern(tag);
        }
    }
}

fn closing_with_sends_pending_to_a_dead_peer_succeeds() {
    if is_embedded() {
        network::require_private();
    }
    for killed in [true, false] {
        let node = Node::open(&Setup::with(|setup| setup.cq.pumped = false));
        let (server, _) = start_server(&node);
        node.write(&number(1), KEY).done();
        server.stop();
        for len in [8, 8, 20_000, MIB, MIB] {
            node.send(&Buffer::new(len)).post();
        }
        if killed {
            server.signal(libc::SIGKILL);
        }
        assert_eq!(node.domain.close(), Err(FI_EBUSY));
        close_all(&node);
    }
}

fn a_closed_endpoint_touches_no_buffer() {
    const LEN: usize = 32 * MIB;
    let (a, survivor) = pair();
    let doomed = Node::open_in(&survivor.domain, &Setup::default());
    let (address, _) = a.meet(&doomed);
    let (source, [incoming, fetched]) = (
        Buffer::patterned(LEN, 1),
        [(); 2].map(|()| Buffer::new(LEN)),
    );
    let _region = a.expose(&source, KEY);
    let outgoing = Buffer::patterned(LEN, 2);
    let ops = [
        doomed.recv(&incoming),
        doomed.read(&fetched, KEY),
        doomed.send(&outgoing).tag(2),
    ]
    .map(Request::post);
    let (send, receive) = (
        a.send(&source).to(address).post(),
        a.recv(&Buffer::new(LEN)).tag(2).post(),
    );
    wait::until("the transfers to start", || incoming.word() != 0);
    assert!(ops[0].poll().is_none());
    doomed.close().unwrap();
    for buffer in [&incoming, &fetched, &outgoing] {
        buffer.protect(libc::PROT_NONE);
    }
    // The peer's halves end too, one way or the other.
    _ = a.cancel(&receive);
    bounded(CLOSING, || (send.fails_somehow(), receive.wait()));
    a.assert_works_with(&survivor);
    doomed.cq.drain();
}

fn exit_races_with_a_polling_thread() {
    Setup::default().info().unwrap();
    for run in 0..200 {
        Process::fork(|_| {
            let node = Node::open(&Setup::with(|setup| setup.cq.pumped = false));
            node.learn(&node.name());
            let node: &Node = Box::leak(Box::new(node));
            node.recv(&Buffer::new(MIB)).post();
            node.send(&Buffer::new(MIB)).post();
            std::thread::spawn(move || {
                loop {
                    _ = node.cq.read(8);
                }
            });
            std::thread::sleep(Duration::from_micros(run * 5));
        })
        .finish();
    }
}

/// One after the other, they would take longer than any wait may.
fn the_domains_of_an_exiting_process_close_together() {
    const DOMAINS: u64 = 16;
    let node = Node::open(&Setup::default());
    let silent = Process::spawn(|parent| {
        let node = Node::open(&Setup::default());
        parent.send(&node.name().0);
        parent.receive_away();
    });
    let silent_name = silent.receive();
    silent.stop();
    let leaver = Process::spawn(|parent| {
        let peers = [(); 2].map(|()| Address(parent.receive()));
        let nodes: Vec<_> = (0..DOMAINS)
            .map(|_| Node::open(&Setup::default()))
            .collect();
        for (node, tag) in nodes.iter().zip(1..) {
            for peer in &peers {
                let message = Buffer::patterned(INJECT_SIZE, tag);
                node.send(&message)
                    .to(node.learn(peer))
                    .tag(tag)
                    .inject()
                    .post();
            }
        }
        std::process::exit(0);
    });
    leaver.send(&silent_name);
    leaver.send(&node.name().0);
    leaver.finish();
    for tag in 1..=DOMAINS {
        let sink = Buffer::new(INJECT_SIZE);
        node.recv(&sink).tag(tag).done();
        sink.assert_pattern(tag);
    }
}
