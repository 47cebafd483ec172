//! A process, or a daemon, that runs into its limit on memory.

use std::process::ExitCode;

use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};
use uet_api_tests::prelude::*;

/// The tests share the limit with the provider, so they need a reserve too. That is why they are a
/// program of their own.
#[global_allocator]
static ALLOCATOR: uet_sys::heap::Allocator = uet_sys::heap::Allocator;

fn main() -> ExitCode {
    uet_api_tests::runner::main(tests())
}

tests! {
    unexpected_messages_wait_at_their_sender.embedded("it limits the receiver's own process"),
    receives_are_held_back_and_all_complete.udp().embedded("it limits the receiver's own process"),
    sends_are_held_back_and_all_arrive.udp().embedded("it limits the sender's own process"),
    new_peers_are_reached_with_no_memory_left.udp().embedded("it limits the sender's own process"),
    a_daemon_holds_senders_back.udp().embedded("it starts a daemon of its own"),
    a_daemon_refuses_clients_until_there_is_room.udp().embedded("it starts a daemon of its own"),
    objects_are_refused_until_there_is_room.udp().embedded("it limits its own process"),
    cancels_and_removals_go_on.udp().embedded("it limits its own process"),
}

/// Far more than fits, and far less than the NIC would otherwise take.
const MESSAGES: u64 = 60_000;
const LEN: usize = 400;
const ROOM: usize = 8 * MIB;
const BATCH: usize = 100;
/// One heap for all threads. glibc's others have their address space from the start.
const SMALL_PROCESS: &[(&str, &str)] = &[("MALLOC_ARENA_MAX", "1")];

/// Leaves a process so many bytes of address space or of data. None lifts the limit.
fn limit(pid: i32, resource: Resource, room: Option<usize>) {
    let field = if resource == Resource::As {
        "VmSize"
    } else {
        "VmData"
    };
    let used = usage::field(&format!("/proc/{pid}/status"), field);
    let used: usize = used.trim_end_matches(" kB").parse().unwrap();
    let maximum = getrlimit(resource).maximum;
    let current = room.map_or(maximum, |room| Some((used * KIB + room) as u64));
    let set = move || prlimit(Pid::from_raw(pid), resource, Rlimit { current, maximum }).unwrap();
    if pid as u32 == std::process::id() || !users::exist() {
        set();
        return;
    }
    // Even root may lack the right to limit another user's process.
    Process::fork(|_| {
        // SAFETY: the calls touch no memory.
        let results = unsafe { [libc::setgid(daemon::OWNER), libc::setuid(daemon::OWNER)] };
        assert_eq!(results, [0, 0]);
        set();
    })
    .finish();
}

fn limit_own_address_space() {
    limit(std::process::id() as i32, Resource::As, Some(ROOM));
}

fn lift_own_limit() {
    limit(std::process::id() as i32, Resource::As, None);
}

fn ordered() -> Setup {
    Setup::with(|setup| setup.order = FI_ORDER_SAS)
}

/// Sends [`MESSAGES`] numbered messages, at whatever pace its parent takes them.
fn flooder(parent: &Channel) {
    let (node, message) = (Node::across(parent, &ordered()), Buffer::new(LEN));
    parent.reached("go");
    for serial in 0..MESSAGES {
        message.slice(0, 8).set(&serial.to_ne_bytes());
        node.send(&message).tag(1).inject().post();
    }
    parent.reached("stop");
}

fn in_small_process(role: process::Role) {
    Process::spawn_with(SMALL_PROCESS, role).finish();
}

/// Lets the flood in until the NIC turns it back, and then takes all of it in order.
fn outlast_flood(set_limit: impl FnOnce()) {
    let (node, sinks) = (Node::open(&ordered()), Buffer::new(BATCH * LEN));
    let sender = Process::spawn(flooder);
    node.meet_across(&sender);
    set_limit();
    sender.announce("go");
    wait::until("the NIC to turn messages back", || {
        node.domain.statistic("drop_no_resource") > 0
    });
    assert!(node.domain.statistic("unexpected_bytes") < 4 * ROOM as u64);
    for first in (0..MESSAGES).step_by(BATCH) {
        let post = |sink: Buffer| (node.recv(&sink).tag(1).post(), sink);
        let receives: Vec<_> = sinks.chunks(LEN).map(post).collect();
        for ((receive, sink), serial) in receives.iter().zip(first..) {
            assert_eq!((receive.done().len, sink.slice(0, 8).word()), (LEN, serial));
        }
    }
    sender.announce("stop");
    sender.finish();
}

fn unexpected_messages_wait_at_their_sender() {
    in_small_process(|_| outlast_flood(limit_own_address_space));
}

fn a_daemon_holds_senders_back() {
    let daemon = Daemon::start(&[]);
    outlast_flood(|| limit(daemon.pid(), Resource::Data, Some(ROOM)));
    assert!(daemon.end(libc::SIGTERM).success());
}

fn a_daemon_refuses_clients_until_there_is_room() {
    let daemon = Daemon::start(&[]);
    let ((a, b), info) = (pair(), Setup::default().info().unwrap());
    limit(daemon.pid(), Resource::Data, Some(0));
    // Threads that have just ended may leave some room yet.
    let mut admitted = Vec::new();
    let open = |_| {
        Domain::with_info(info.clone())
            .map(|it| admitted.push(it))
            .err()
    };
    assert!((0..16).find_map(open).is_some());
    a.deliver(&b, MIB);
    limit(daemon.pid(), Resource::Data, None);
    let late = Node::open(&Setup::default());
    late.deliver_at(late.learn(&b.name()), &b, MIB);
}

fn receives_are_held_back_and_all_complete() {
    in_small_process(|_| {
        let (node, sink) = (Node::open(&ordered()), Buffer::new(LEN));
        let sender = Process::spawn(flooder);
        node.meet_across(&sender);
        let mut receives = std::collections::VecDeque::with_capacity(MESSAGES as usize);
        let post = || node.recv(&sink).tag(1).try_post();
        limit_own_address_space();
        let refusal = (0..MESSAGES).find_map(|_| {
            let posted = wait::within(wait::SETTLE, || post().ok()).map_or_else(post, Ok);
            posted.map(|receive| receives.push_back(receive)).err()
        });
        assert_eq!(refusal, Some(FI_EAGAIN));
        sender.announce("go");
        for left in (0..MESSAGES as usize).rev() {
            assert_eq!(receives.pop_front().unwrap().done().len, LEN);
            if receives.len() < left.min(BATCH) {
                receives.push_back(node.recv(&sink).tag(1).post());
            }
        }
        assert_eq!(sink.slice(0, 8).word(), MESSAGES - 1);
        sender.announce("stop");
        sender.finish();
    });
}

/// Takes all that is left, as an application does that has run into the limit itself.
fn use_up_memory() {
    limit_own_address_space();
    for size in [64 * KIB, 64] {
        // SAFETY: the blocks are never used.
        while !std::hint::black_box(unsafe { libc::malloc(size) }).is_null() {}
    }
}

/// Each inject is a copy in the NIC. There are more than the receiver keeps, and it posts no receive
/// until the sender is held back.
fn sends_are_held_back_and_all_arrive() {
    const INJECTS: u64 = 5000;
    const LEN: usize = 16 * KIB;
    let node = Node::open(&ordered());
    let sender = Process::spawn_with(SMALL_PROCESS, |parent| {
        let (node, message) = (Node::across(parent, &ordered()), Buffer::new(LEN));
        parent.reached("go");
        use_up_memory();
        let mut is_held_back = false;
        for serial in 0..INJECTS {
            message.slice(0, 8).set(&serial.to_ne_bytes());
            let inject = || node.send(&message).tag(1).inject();
            if let Err(error) = inject().try_post() {
                assert_eq!(error, FI_EAGAIN);
                if !std::mem::replace(&mut is_held_back, true) {
                    parent.announce("held back");
                }
                inject().post();
            }
        }
        parent.reached("stop");
    });
    node.meet_across(&sender);
    sender.announce("go");
    sender.reached("held back");
    let sink = Buffer::new(LEN);
    for serial in 0..INJECTS {
        assert_eq!(node.recv(&sink).tag(1).done().len, LEN);
        assert_eq!(sink.slice(0, 8).word(), serial);
    }
    sender.announce("stop");
    sender.finish();
}

/// More than the sender's table of connections can then grow to.
fn new_peers_are_reached_with_no_memory_left() {
    const PEERS: u64 = 600;
    let first = Node::open(&ordered());
    let open = |_| {
        let node = Node::with_queues(&first.domain, &ordered(), &first.cq, &first.cq);
        node.enabled()
    };
    let nodes: Vec<_> = (0..PEERS).map(open).collect();
    let sender = Process::spawn_with(SMALL_PROCESS, |parent| {
        let (node, message) = (Node::open(&ordered()), Buffer::new(8));
        let peers = Vec::from_iter((0..PEERS).map(|_| node.learn(&Address(parent.receive()))));
        use_up_memory();
        for (peer, serial) in peers.into_iter().zip(0u64..) {
            message.set(&serial.to_ne_bytes());
            node.send(&message).to(peer).tag(1).inject().post();
        }
        parent.reached("stop");
    });
    nodes.iter().for_each(|node| sender.send(&node.name().0));
    let sink = Buffer::new(8);
    for (node, serial) in nodes.iter().zip(0..) {
        node.recv(&sink).tag(1).done();
        assert_eq!(sink.word(), serial);
    }
    sender.announce("stop");
    sender.finish();
}

fn objects_are_refused_until_there_is_room() {
    in_small_process(|_| {
        let ((a, b), memory) = (pair(), Buffer::new(8));
        let mut regions = Vec::with_capacity(MIB);
        let register = |key| b.domain.register(&memory).key(key).open_on(&b);
        limit_own_address_space();
        let refusal =
            (0..MIB as u64).find_map(|key| register(key).map(|it| regions.push(it)).err());
        lift_own_limit();
        assert_eq!(refusal, Some(FI_ENOMEM));
        let _last = register(MIB as u64).unwrap();
        a.write(&Buffer::patterned(8, 1), 0).done();
        memory.assert_pattern(1);
    });
}

/// So many receives are posted that the next would be held back.
fn cancels_and_removals_go_on() {
    in_small_process(|_| {
        let ((a, b), memory) = (pair(), Buffer::new(8));
        let receives = Vec::from_iter((0..256).map(|_| b.recv(&memory).tag(1).post()));
        let (peer, mut regions) = (a.av.insert(&a.name()), Vec::with_capacity(MIB));
        let register = |key| b.domain.register(&memory).key(key).open_on(&b);
        limit_own_address_space();
        let refusal =
            (0..MIB as u64).find_map(|key| register(key).map(|it| regions.push(it)).err());
        assert_eq!(refusal, Some(FI_ENOMEM));
        for receive in receives {
            b.cancel(&receive).unwrap();
            receive.fails(FI_ECANCELED);
        }
        a.av.remove(peer).unwrap();
        lift_own_limit();
    });
}
