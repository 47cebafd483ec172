//! Local peers that die, come back or write garbage.

use std::fs::File;
use std::os::unix::fs::FileExt;

use uet_api_tests::prelude::*;

use super::*;
use crate::cases::*;

tests! {
    a_peer_killed_at_any_instant_gives_errors_at_once_and_harms_no_other.both_orders(),
    a_receive_that_waits_for_a_killed_sender_fails_at_once,
    a_restarted_peer_is_reached_through_a_new_ring.both_orders(),
    garbage_in_its_rings_costs_only_that_peer,
    a_bad_source_buffer_is_an_error.both_orders(),
}

/// Where UDP is cut off, only the hang-up can end an operation before the 30 s of the timeout.
const AT_ONCE: Duration = Duration::from_secs(10);

/// Sends to its parent until it is killed, and serves a region.
fn chatter(parent: &Channel) {
    let (node, memory) = (Node::across(parent, &Setup::default()), Buffer::new(MIB));
    let _region = node.expose(&memory, KEY);
    parent.announce("ready");
    let source = Buffer::patterned(MIB, 1);
    for len in FEW_SIZES.into_iter().cycle() {
        node.write(&source.slice(0, len), KEY).post().wait();
    }
}

fn a_peer_killed_at_any_instant_gives_errors_at_once_and_harms_no_other() {
    // Nothing that is sent over UDP gets an answer, not even from the kernel.
    Relay::jumbo().drop_if(|_| true);
    let ((node, bystander), memory) = (pair(), Buffer::patterned(MIB, 1));
    let (_region, mut rng) = (node.expose(&memory, KEY), random());
    let _bystanders = bystander.expose(&number(0), KEY);
    for _ in 0..30 {
        let child = Process::spawn(chatter);
        let peer = node.meet_across(&child);
        child.reached("ready");
        node.write(&number(0), KEY).to(peer).done();
        // No receive is ever posted for it, so it is pending whenever the kill comes.
        let deferred = node.send(&Buffer::new(MIB)).to(peer).post();
        let accesses = FEW_SIZES.map(Buffer::new).map(|buffer| {
            [node.write(&buffer, KEY), node.read(&buffer, KEY)].map(|r| r.to(peer).post())
        });
        // What has yet to be fetched would be sent after the death, over UDP. A poll may find the NIC
        // busy and fetch nothing, but a later operation's end proves it.
        node.write(&number(0), KEY).done();
        wait::idle(Duration::from_micros(1 << rng.u32(..14)));
        node.cq.collect();
        child.kill();
        bounded(AT_ONCE, || {
            deferred.fails(FI_ECONNREFUSED);
            for access in accesses.iter().flatten() {
                assert!(matches!(access.wait().err, 0 | FI_ECONNREFUSED));
            }
        });
        node.assert_works_with(&bystander);
        memory.assert_pattern(1);
    }
    wait::until("the channels to go", || {
        node.domain.statistic("shm_channels") == 1
    });
    assert_eq!(rings().len(), 4);
}

fn a_receive_that_waits_for_a_killed_sender_fails_at_once() {
    Relay::jumbo().drop_if(|_| true);
    let sender = Process::spawn(|parent| {
        let node = Node::across(parent, &Setup::default());
        node.send(&Buffer::new(MIB)).tag(1).post().wait();
    });
    let node = Node::across(&sender, &Setup::default());
    node.await_unexpected(1);
    sender.stop();
    let receive = node.recv(&Buffer::new(MIB)).tag(1).post();
    receive.assert_pending();
    sender.kill();
    bounded(AT_ONCE, || receive.fails(FI_ECONNREFUSED));
}

fn a_restarted_peer_is_reached_through_a_new_ring() {
    let node = Node::open(&Setup::default());
    let peer = node.av.insert_service("127.0.0.1", "47930").unwrap();
    for _ in 0..5 {
        let child = Process::spawn(|parent| {
            let node = Node::open(&Setup::with(|setup| setup.service = Some("47930".into())));
            let _region = node.expose(&Buffer::new(MIB), KEY);
            parent.announce("ready");
            parent.receive_away();
        });
        child.reached("ready");
        node.write(&Buffer::new(MIB), KEY).to(peer).done();
        child.kill();
        wait::until("the hang-up", || node.domain.statistic("shm_channels") == 0);
    }
    assert_only_shm(&node);
}

fn garbage_in_its_rings_costs_only_that_peer() {
    let ((node, bystander), mut rng) = (pair(), random());
    for _ in 0..10 {
        let (vandal, peer) = start_server(&node);
        node.write(&Buffer::new(MIB), KEY).to(peer).done();
        let pending = node.send(&Buffer::new(MIB)).to(peer).post();
        // It is stopped so that it cannot notice first, and hang up on a ring that is still whole.
        vandal.stop();
        let (source, sink) = (Buffer::patterned(4 * MIB, 2), Buffer::new(4 * MIB));
        let transfer = [bystander.recv(&sink).post(), node.send(&source).post()];
        let memory = File::create(format!("/proc/{}/mem", vandal.pid())).unwrap();
        for ring in rings_of(vandal.pid()) {
            let mut garbage = vec![0; ring.len()];
            rng.fill(&mut garbage);
            memory.write_all_at(&garbage, ring.start as u64).unwrap();
        }
        bounded(AT_ONCE, || pending.fails(FI_ECONNRESET));
        transfer.iter().for_each(|op| _ = op.done());
        sink.assert_pattern(2);
        assert_eq!(node.domain.statistic("shm_channels"), 1);
    }
    assert_eq!(bystander.domain.statistic("pdc_failures"), 0);
}

/// The processor copies a posted buffer, so every page of it must have been checked.
fn a_bad_source_buffer_is_an_error() {
    const PAGES: usize = 40;
    let ((a, b), memory) = (pair(), Buffer::new(PAGES * PAGE));
    let _region = b.expose(&Buffer::new(PAGES * PAGE), KEY);
    for page in 0..PAGES {
        let hole = memory.slice(page * PAGE, PAGE);
        hole.protect(libc::PROT_NONE);
        // One byte of the first page and of the last.
        let source = memory.slice(PAGE - 1, (PAGES - 2) * PAGE + 2);
        a.write(&source, KEY).fails(FI_EFAULT);
        hole.protect(libc::PROT_READ | libc::PROT_WRITE);
    }
    a.write(&memory, KEY).done();
    assert_only_shm(&b);
}
