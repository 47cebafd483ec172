//! Regions whose pages are freed or protected, regions closed in use, `fork` and `setuid`.

use std::net::UdpSocket;
use std::process::Command;

use uet_api_tests::prelude::*;

use crate::cases::*;

tests! {
    freed_and_reallocated_memory_sends_its_new_bytes,
    replaced_pages_send_their_new_bytes.both_orders(),
    an_access_to_missing_memory_fails_at_the_initiator.both_orders_and_loss(),
    a_change_to_read_only_memory_fails_at_the_initiator.both_orders(),
    unmapping_during_a_transfer_spares_the_target,
    closing_a_region_stops_an_incoming_write.both_orders(),
    closing_a_region_stops_an_outgoing_read.both_orders(),
    closing_a_region_leaves_local_operations_alone,
    a_fork_leaves_transfers_with_the_parent.both_orders(),
    a_forked_child_gets_errors_and_can_start_afresh,
    a_forked_child_holds_nothing_of_the_device,
    exec_inherits_nothing,
    dropping_root_breaks_nothing,
}

/// Checks that `memory` is what goes out, by a send and by a peer's read, and takes what comes in.
#[track_caller]
fn assert_current(owner: &Node, peer: &Node, (region, memory): (&Region, &Buffer), seed: u64) {
    let sinks = [Buffer::new(memory.size()), Buffer::new(memory.size())];
    memory.fill(seed);
    let receive = peer.recv(&sinks[0]).post();
    owner.send(memory).described_by(region).done();
    receive.done();
    peer.read(&sinks[1], KEY).done();
    sinks.iter().for_each(|sink| sink.assert_pattern(seed));
    peer.write(&Buffer::patterned(memory.size(), seed + 1), KEY)
        .done();
    memory.assert_pattern(seed + 1);
}

unsafe extern "C" {
    fn valloc(size: usize) -> *mut libc::c_void;
}

/// Frees a registered `valloc` buffer and gets its address back, with other pages behind it.
fn reallocate_under_a_registration(a: &Node, b: &Node) {
    const LEN: usize = 2 * MIB;
    // Another allocation can take the address, so it may need a few tries.
    let reused = (0..10).any(|_| {
        // SAFETY: the view is used only while the allocation, or its twin at that address, is live.
        let (first, memory) = unsafe {
            let first = valloc(LEN);
            (first, Buffer::from_raw(first as usize, LEN))
        };
        let region = a.expose(&memory, KEY);
        assert_current(a, b, (&region, &memory), 1);
        // SAFETY: `first` is freed once.
        let second = unsafe {
            libc::free(first);
            libc::malloc_trim(0);
            std::hint::black_box(valloc(LEN))
        };
        if second == first {
            memory.slice(LEN / 2, PAGE).assert_zero();
            assert_current(a, b, (&region, &memory), 3);
        }
        // SAFETY: `second` is freed once.
        unsafe { libc::free(second) };
        second == first
    });
    assert!(reused, "the allocator never gave the address back");
}

fn freed_and_reallocated_memory_sends_its_new_bytes() {
    let (a, b) = pair();
    // First a mapping of its own, then the trimmed heap, then a thread's trimmed arena.
    for threshold in [128 * KIB, 16 * MIB] {
        // SAFETY: it only tunes the allocator.
        let tuned = unsafe { libc::mallopt(libc::M_MMAP_THRESHOLD, threshold as i32) };
        assert_eq!(tuned, 1);
        reallocate_under_a_registration(&a, &b);
    }
    std::thread::scope(|scope| drop(scope.spawn(|| reallocate_under_a_registration(&a, &b))));
}

fn replaced_pages_send_their_new_bytes() {
    let (a, b) = pair();
    let memory = Buffer::new(64 * PAGE);
    let replacements: [fn(&Buffer); 3] = [Buffer::drop_pages, Buffer::map_again, |pages| {
        pages.unmap();
        pages.map_again();
    }];
    for (replace, seed) in replacements.into_iter().zip((1..).step_by(10)) {
        let region = a.expose(&memory, KEY);
        assert_current(&a, &b, (&region, &memory), seed);
        replace(&memory);
        assert_current(&a, &b, (&region, &memory), seed + 2);
        region.close().unwrap();
        replace(&memory);
    }
}

fn an_access_to_missing_memory_fails_at_the_initiator() {
    const LEN: usize = 64 * PAGE;
    let (a, b) = pair();
    let (memory, local, old) = (Buffer::patterned(LEN, 1), Buffer::new(LEN), number(0));
    let (_region, hole, at) = (
        b.expose(&memory, KEY),
        memory.slice(40 * PAGE, PAGE),
        40 * PAGE as u64,
    );
    let removals: [fn(&Buffer); 2] = [Buffer::unmap, |pages| pages.protect(libc::PROT_NONE)];
    for remove in removals {
        remove(&hole);
        for (at, len) in [(at, 8), (at - 4, 8), (at - 10_000, 20_000), (0, LEN)] {
            a.read(&local.slice(0, len), KEY).at(at).fails(FI_EFAULT);
            a.write(&local.slice(0, len), KEY)
                .at(at)
                .data(DATA)
                .fails(FI_EFAULT);
        }
        a.add(1, KEY).at(at).fails(FI_EFAULT);
        a.add(1, KEY).at(at).fetch(&old).fails(FI_EFAULT);
        hole.map_again();
        a.write(&Buffer::patterned(LEN, 2), KEY).done();
        memory.assert_pattern(2);
    }
    // A write that failed must not be reported as having landed.
    assert!(b.cq.drain().iter().all(|entry| entry.err != 0));
    a.assert_works_with(&b);
}

fn a_change_to_read_only_memory_fails_at_the_initiator() {
    let (a, b) = pair();
    let (memory, local) = (Buffer::patterned(16 * PAGE, 1), Buffer::new(16 * PAGE));
    let _region = b.expose(&memory, KEY);
    memory.protect(libc::PROT_READ);
    a.write(&local, KEY).fails(FI_EFAULT);
    a.write(&number(1), KEY).fails(FI_EFAULT);
    a.add(1, KEY).fails(FI_EFAULT);
    a.add(1, KEY).fetch(&number(0)).fails(FI_EFAULT);
    a.atomic(FI_ATOMIC_READ, FI_UINT64, &number(0), KEY)
        .fetch(&local.slice(0, 8))
        .done();
    a.read(&local, KEY).done();
    local.assert_pattern(1);
    memory.assert_pattern(1);
}

fn unmapping_during_a_transfer_spares_the_target() {
    let target = Process::spawn(|parent| {
        let (node, memory) = (Node::across(parent, &Setup::default()), Buffer::new(MIB));
        let _region = node.expose(&memory, KEY);
        parent.announce("ready");
        // The standby thread serves the accesses while this one pulls the pages away.
        while !parent.has_message() {
            for change in [
                |pages: &Buffer| pages.protect(libc::PROT_NONE),
                Buffer::map_again,
            ] {
                change(&memory);
                std::thread::sleep(Duration::from_micros(700));
            }
        }
    });
    let (node, local) = (Node::across(&target, &Setup::default()), Buffer::new(MIB));
    target.reached("ready");
    let mut faults = 0;
    wait::until("many faults", || {
        for op in [
            node.write(&local, KEY),
            node.read(&local, KEY),
            node.add(1, KEY),
        ]
        .map(Request::post)
        {
            let err = op.wait().err;
            assert!(matches!(err, 0 | FI_EFAULT), "error {err}");
            faults += u32::from(err != 0);
        }
        faults > 100
    });
    target.announce("stop");
    target.finish();
}

fn closing_a_region_stops_an_incoming_write() {
    const LEN: usize = 64 * MIB;
    let writer = Process::spawn(|parent| {
        let (node, source) = (
            Node::across(parent, &Setup::default()),
            Buffer::patterned(LEN, 1),
        );
        parent.reached("open");
        node.write(&source, KEY).refused(Refusal::BAD_MKEY);
        node.send(&number(1)).done();
    });
    let (node, memory) = (Node::across(&writer, &Setup::default()), Buffer::new(LEN));
    let region = node.expose(&memory, KEY);
    writer.announce("open");
    wait::until("the write to start", || memory.tail(MIB).word() != 0);
    // With the writer stopped, the write cannot finish before the close however slow that is.
    writer.stop();
    region.close().unwrap();
    memory.drop_pages();
    // The key's next region must not take the rest of that write either.
    let successor = Buffer::new(LEN);
    let _successor = node.expose(&successor, KEY);
    writer.signal(libc::SIGCONT);
    node.recv(&number(0)).done();
    writer.finish();
    memory.assert_zero();
    successor.assert_zero();
}

fn closing_a_region_stops_an_outgoing_read() {
    const LEN: usize = 64 * MIB;
    let (a, b) = pair();
    let (memory, sink) = (Buffer::patterned(LEN, 1), Buffer::new(LEN));
    let region = b.expose(&memory, KEY);
    let read = a.read(&sink, KEY).post();
    wait::until("the read to start", || sink.tail(MIB).word() != 0);
    region.close().unwrap();
    // From the end, so that the read is overtaken even if it goes on.
    let secret = vec![0xEE; MIB];
    (0..LEN / MIB)
        .rev()
        .for_each(|index| memory.tail(index * MIB).set(&secret));
    read.fails(FI_EACCES);
    assert!(
        sink.chunks(KIB)
            .all(|piece| piece.word() != 0xEEEE_EEEE_EEEE_EEEE)
    );
    a.assert_works_with(&b);
}

fn closing_a_region_leaves_local_operations_alone() {
    let (a, b) = pair();
    let (source, sinks) = (
        Buffer::patterned(MIB, 1),
        [Buffer::new(MIB), Buffer::new(MIB)],
    );
    let regions = [a.expose(&source, KEY), b.expose(&sinks[0], KEY)];
    let early_receive = b.recv(&sinks[0]).tag(1).described_by(&regions[1]).post();
    let early_send = send_early(a.send(&source).tag(2).described_by(&regions[0]), &b);
    drop(regions);
    a.send(&source).tag(1).done();
    b.recv(&sinks[1]).tag(2).done();
    early_receive.done();
    early_send.done();
    sinks.iter().for_each(|sink| sink.assert_pattern(1));
}

fn a_fork_leaves_transfers_with_the_parent() {
    const LEN: usize = 16 * MIB;
    let peer = Process::spawn(|parent| {
        let (node, sink) = (Node::across(parent, &Setup::default()), Buffer::new(LEN));
        parent.reached("open");
        let ops = [
            node.recv(&sink).post(),
            node.write(&Buffer::patterned(LEN, 2), KEY).post(),
        ];
        ops.iter().for_each(|op| drop(op.done()));
        sink.assert_pattern(1);
        parent.announce("first done");
        parent.reached("rewritten");
        node.read(&sink, KEY).done();
        sink.assert_pattern(3);
    });
    let (node, outgoing, incoming) = (
        Node::across(&peer, &Setup::default()),
        Buffer::patterned(LEN, 1),
        Buffer::new(LEN),
    );
    let regions = [node.expose(&incoming, KEY), node.expose(&outgoing, 1)];
    let send = node.send(&outgoing).described_by(&regions[1]).post();
    peer.announce("open");
    wait::until("the write to start", || incoming.word() != 0);
    peer.stop();
    let child = Process::fork(|parent| {
        outgoing.assert_pattern(1);
        outgoing.fill(8);
        incoming.fill(9);
        parent.announce("scribbled");
        parent.reached("check");
        incoming.assert_pattern(9);
    });
    peer.signal(libc::SIGCONT);
    // SAFETY: the command is a C string.
    assert_eq!(unsafe { libc::system(c"exit 3".as_ptr()) }, 3 << 8);
    assert!(
        Command::new("true").status().unwrap().success(),
        "posix_spawn"
    );
    child.reached("scribbled");
    send.done();
    peer.reached("first done");
    incoming.assert_pattern(2);
    incoming.fill(3);
    child.announce("check");
    child.finish();
    peer.announce("rewritten");
    peer.finish();
}

fn a_forked_child_gets_errors_and_can_start_afresh() {
    let setup = Setup::with(|setup| setup.cq.wait = FI_WAIT_FD);
    let (a, b) = pair_with(&setup);
    let (counter, target, sink) = (Counter::new(&a.domain), number(0), number(0));
    let (region, receive) = (a.expose(&target, KEY), a.recv(&sink).post());
    let name = b.name();
    let child = Process::fork(|parent| {
        let errors = [
            a.send(&number(1)).try_post().err(),
            a.send(&number(1)).tag(1).inject().try_post().err(),
            a.recv(&number(0)).try_post().err(),
            a.write(&number(1), KEY).try_post().err(),
            a.add(1, KEY).try_post().err(),
            a.cancel(&receive).err(),
            a.cq.read(1).err(),
            a.cq.sread(-1).err(),
            a.cq.signal().err(),
            a.av.insert_into(&[name], &mut [0], 0).err(),
            a.av.remove(a.peer()).err(),
            counter.add(1).err(),
            counter.wait(1, -1).err(),
            a.domain.register(&number(0)).open().err(),
            Cq::open(&a.domain, setup.cq).err(),
            Node::bare_endpoint(&a.domain, &a.domain.info()).err(),
        ];
        assert!(
            errors
                .iter()
                .all(|error| error.is_some_and(|error| error != FI_EAGAIN)),
            "{errors:?}"
        );
        // Whatever these return, they must not reach the parent's objects.
        let _ = (
            counter.read(),
            region.close(),
            a.close(),
            a.cq.close(),
            a.av.close(),
            a.domain.close(),
        );
        Node::across(parent, &setup).send(&number(7)).done();
    });
    a.meet_across(&child);
    receive.done();
    child.finish();
    b.write(&number(8), KEY).done();
    assert_eq!((sink.word(), target.word(), counter.read()), (7, 8, (0, 0)));
    a.assert_works_with(&b);
    b.cq.assert_quiet();
}

/// This process's shared mappings, such as doorbell pages.
fn shared_mappings() -> usize {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    maps.lines().filter(|line| line.contains(" rw-s ")).count()
}

fn a_forked_child_holds_nothing_of_the_device() {
    network::require_private();
    let setup = Setup::with(|setup| setup.cq.wait = FI_WAIT_FD);
    setup.info().unwrap();
    let (before, mappings) = (usage::descriptors(), shared_mappings());
    let (a, b) = pair_with(&setup);
    a.deliver(&b, MIB);
    let held: Vec<_> = usage::descriptors()
        .into_iter()
        .filter(|name| !before.contains(name))
        .collect();
    let child = Process::fork(|parent| {
        let inherited: Vec<_> = usage::descriptors()
            .into_iter()
            .filter(|name| held.contains(name))
            .collect();
        assert_eq!((inherited, shared_mappings()), (Vec::new(), mappings));
        parent.announce("checked");
        parent.reached("stop");
    });
    child.reached("checked");
    // A shared NIC's port is the daemon's, whatever its clients do.
    if is_embedded() {
        let port = a.name().fep();
        assert!(UdpSocket::bind(port).is_err());
        drop(a);
        UdpSocket::bind(port).expect("the parent's port is free while the child lives");
    }
    child.announce("stop");
    child.finish();
}

fn exec_inherits_nothing() {
    let descriptors_after_exec = || {
        let listing = Command::new("ls").arg("/proc/self/fd").output().unwrap();
        process::printed(listing)
    };
    let before = descriptors_after_exec();
    let (a, b) = pair_with(&Setup::with(|setup| setup.cq.wait = FI_WAIT_FD));
    let _waiters = (
        Counter::open(&a.domain, FI_CNTR_EVENTS_COMP, FI_WAIT_FD),
        Eq::open(&a.domain, 0, FI_WAIT_FD),
    );
    a.deliver(&b, MIB);
    assert_eq!(descriptors_after_exec(), before);
}

fn dropping_root_breaks_nothing() {
    const NOBODY: u32 = 65534;
    let users = std::fs::read_to_string("/proc/self/uid_map").unwrap();
    // SAFETY: the call touches no memory.
    if unsafe { libc::geteuid() } != 0 || users.split_whitespace().nth(2) == Some("1") {
        missing("it needs root");
    }
    let (a, b) = pair();
    let memory = Buffer::new(MIB);
    let region = a.expose(&memory, KEY);
    assert_current(&a, &b, (&region, &memory), 1);
    // SAFETY: the calls touch no memory.
    let results = unsafe { (libc::setgid(NOBODY), libc::setuid(NOBODY), libc::setuid(0)) };
    assert_eq!(results, (0, 0, -1));
    for thread in usage::threads() {
        assert!(
            usage::field(&format!("{thread}/status"), "Uid").starts_with("65534"),
            "a thread kept root"
        );
    }
    assert_current(&a, &b, (&region, &memory), 3);

    let [c, d] = [&a, &b].map(|old| Node::open_in(&old.domain, &Setup::default()));
    c.meet(&d);
    let fresh = Buffer::new(16 * MIB);
    assert_current(&c, &d, (&c.expose(&fresh, KEY), &fresh), 5);
}
