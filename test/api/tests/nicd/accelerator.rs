//! Accelerator memory, for which the daemon depends on its client.

use std::io::{Read, Write};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::sync::mpsc;
use std::thread;

use uet_api_tests::fabric::hmem::{self, DeviceMemory};
use uet_api_tests::prelude::*;

use crate::cast::*;
use crate::rogue;

tests! {
    by_default_it_is_refused_and_the_flag_is_named.env("FI_LOG_LEVEL", "warn"),
    by_default_a_stage_made_by_hand_is_left_alone,
    peers_reach_it_while_the_application_computes,
    a_stopped_client_fails_its_own_copies_and_recovers,
    closing_a_region_waits_for_a_copy_that_the_daemon_gave_up,
    an_error_completion_comes_after_a_late_copy,
    an_error_count_comes_after_a_late_copy,
    closing_an_endpoint_waits_for_a_late_copy,
    the_daemon_stops_waiting_for_a_killed_client,
    a_forked_child_leaves_its_parents_thread_alone,
    an_exit_waits_for_a_copy,
    a_copy_may_exit,
    garbage_in_the_stage_harms_only_its_writer,
}

const FLAG: &[&str] = &["--accelerators"];
const LEN: usize = MIB + 5;
/// Where the register file says which allocation is the stage.
const STAGE_ADDRESS: usize = 2 * PAGE + 8;
const STAGE_SIZE: usize = PAGE + 256 * KIB;
/// Well past the daemon's patience.
const TOO_SLOW: Duration = Duration::from_millis(1500);

fn setup() -> Setup {
    Setup {
        mr_mode: FI_MR_ENDPOINT | FI_MR_HMEM,
        ..Setup::with_caps(FI_HMEM)
    }
}

fn open() -> Node {
    let domain = Domain::open(&setup());
    domain.override_copies();
    Node::open_in(&domain, &setup())
}

fn expose(node: &Node, memory: &DeviceMemory) -> Region {
    let registration = node.domain.register(&memory.pointer).iface(FI_HMEM_CUDA);
    registration.key(KEY).open_on(node).unwrap()
}

/// As [`serve`], with accelerator memory.
fn serve_device_memory(parent: &Channel) {
    let (node, memory) = (open(), DeviceMemory::new(LEN, 0));
    node.meet_across(parent);
    let _region = expose(&node, &memory);
    parent.announce("ready");
    assert_eq!(parent.receive_away(), b"stop");
}

fn write_and_read_back(node: &Node, seed: u64) {
    let sink = Buffer::new(LEN);
    node.write(&Buffer::patterned(LEN, seed), KEY).done();
    node.read(&sink, KEY).done();
    sink.assert_pattern(seed);
}

fn by_default_it_is_refused_and_the_flag_is_named() {
    let _daemon = Daemon::start(&[]);
    let ((a, b), memory) = (pair_with(&setup()), DeviceMemory::new(8, 0));
    let registration = a.domain.register(&memory.pointer).iface(FI_HMEM_CUDA);
    for (error, log) in [
        process::logged(|| registration.open().err()),
        process::logged(|| {
            a.domain
                .try_override_copies(c"hmem_override_ops", true)
                .err()
        }),
    ] {
        assert_eq!(error, Some(FI_ENOSYS));
        assert_mentions(&log, "uet-nicd --accelerators");
    }
    // Success would make NCCL's plugin pass GPU buffers.
    let forbidden = a.set_option(FI_OPT_CUDA_API_PERMITTED, false);
    assert_eq!(forbidden, Err(FI_EOPNOTSUPP));
    a.assert_works_with(&b);
}

fn by_default_a_stage_made_by_hand_is_left_alone() {
    /// What the provider gives out for a region of the first accelerator.
    const DESCRIPTOR: u64 = 0x5545_5401 << 32;
    const READY: u8 = 1;
    let _daemon = Daemon::start(&[]);
    let (node, buffer) = (Node::open(&Setup::default()), Buffer::patterned(20_000, 1));
    let (address, stage) = rogue::allocate(STAGE_SIZE);
    stage.write_all_at(&[READY], 0).unwrap();
    let (registers, _) = rogue::mappings("uet-registers").remove(0);
    registers.tail(STAGE_ADDRESS).set(&address.to_ne_bytes());

    node.learn(&node.name());
    let _region = node.expose(&Buffer::new(MIB), KEY);
    for request in [node.write(&buffer, KEY), node.read(&buffer, KEY)] {
        request.with_descriptor(DESCRIPTOR).fails(FI_EFAULT);
    }
    let receive = node.recv(&buffer).with_descriptor(DESCRIPTOR).post();
    node.send(&Buffer::patterned(20_000, 2)).post().wait();
    receive.fails(FI_EFAULT);
    node.assert_works_with(&node);

    // An order would have left its traces, and a wait a withdrawal.
    let mut bytes = vec![0; STAGE_SIZE];
    stage.read_exact_at(&mut bytes, 0).unwrap();
    assert!(bytes[0] == READY && bytes[1..].iter().all(|&byte| byte == 0));
    buffer.assert_pattern(1);
}

fn peers_reach_it_while_the_application_computes() {
    let _daemon = Daemon::start(FLAG);
    let (server, node) = (run_as(ALICE, serve_device_memory), open());
    meet_server(&node, &server);
    write_and_read_back(&node, 1);
    server.announce("stop");
    server.finish();

    // The thread that copies comes with the first region, and goes with the domain.
    let threads = usage::threads().len();
    let region = expose(&node, &DeviceMemory::new(8, 0));
    assert_eq!(usage::threads().len(), threads + 1);
    drop((region, node));
    wait::away_until("the threads to end", || usage::threads().len() < threads);
}

fn a_stopped_client_fails_its_own_copies_and_recovers() {
    let _daemon = Daemon::start(FLAG);
    let (bystander, server) = (Bystander::start(), run_as(ALICE, serve_device_memory));
    let (node, buffer) = (open(), Buffer::new(LEN));
    meet_server(&node, &server);
    write_and_read_back(&node, 1);
    server.stop();
    // Only the first of these may keep the daemon waiting.
    let start = Instant::now();
    for _ in 0..50 {
        node.write(&buffer, KEY).fails(FI_EFAULT);
        node.read(&buffer, KEY).fails(FI_EFAULT);
    }
    bystander.assert_well();
    assert!(start.elapsed() < PROMPT, "{:?}", start.elapsed());

    server.signal(libc::SIGCONT);
    wait::until("the client to run", || {
        node.read(&buffer, KEY).post().wait().err == 0
    });
    // No write that failed was made late.
    buffer.assert_pattern(1);
    write_and_read_back(&node, 2);
    bystander.finish();
}

fn closing_a_region_waits_for_a_copy_that_the_daemon_gave_up() {
    let _daemon = Daemon::start(FLAG);
    let (a, b, memory) = (open(), open(), DeviceMemory::new(8, 0));
    a.meet(&b);
    let region = expose(&b, &memory);
    hmem::before_next_copy(|| thread::sleep(TOO_SLOW));
    a.write(&number(7), KEY).fails(FI_EFAULT);
    a.assert_works_with(&b);
    region.close().unwrap();
    assert_eq!(memory.contents.word(), 7);
}

/// Makes the next copy late. A byte arrives when it begins.
fn delay_next_copy(delay: Duration) -> UnixStream {
    let (ours, mut theirs) = UnixStream::pair().unwrap();
    ours.set_read_timeout(Some(wait::DEADLINE)).unwrap();
    hmem::before_next_copy(move || {
        theirs.write_all(&[0]).unwrap();
        thread::sleep(delay);
    });
    ours
}

/// Checks that a receive whose copy is too slow has landed once `take_back` returns.
fn take_back_a_buffer(take_back: impl FnOnce(&Node, &Counter, Op)) {
    let _daemon = Daemon::start(FLAG);
    let (a, memory) = (open(), DeviceMemory::new(8, 0));
    let b = Node::new(&open().domain, &setup());
    let (counter, b) = (b.count(FI_RECV), b.enabled());
    a.meet(&b);
    let registration = b.domain.register(&memory.pointer).iface(FI_HMEM_CUDA);
    let region = registration.access(FI_RECV).open().unwrap();
    let mut copy = delay_next_copy(TOO_SLOW);
    let receive = b.recv(&memory.pointer).described_by(&region).post();
    let send = a.send(&number(7)).post();
    copy.read_exact(&mut [0]).unwrap();
    take_back(&b, &counter, receive);
    assert_eq!(memory.contents.word(), 7);
    send.wait();
    b.cq.drain();
}

fn an_error_completion_comes_after_a_late_copy() {
    take_back_a_buffer(|_, _, receive| _ = receive.fails(FI_EFAULT));
}

fn an_error_count_comes_after_a_late_copy() {
    take_back_a_buffer(|_, counter, _| wait::away_until("an error", || counter.read().1 == 1));
}

fn closing_an_endpoint_waits_for_a_late_copy() {
    take_back_a_buffer(|node, _, _| node.close().unwrap());
}

/// A client that runs `hook` in its first copy, and a node that has met it.
fn hooked_server(hook: fn()) -> (Process, Node) {
    let server = run_as(ALICE, |parent| {
        hmem::before_next_copy(hook);
        serve_device_memory(parent);
    });
    let node = open();
    meet_server(&node, &server);
    (server, node)
}

fn the_daemon_stops_waiting_for_a_killed_client() {
    // The daemon inherits the log. It writes the line only if it gives up before its deadline.
    let ((), log) = process::logged(|| {
        let _daemon = Daemon::start(FLAG);
        // SAFETY: the call touches no memory.
        let (_server, node) = hooked_server(|| _ = unsafe { libc::raise(libc::SIGKILL) });
        node.write(&Buffer::new(LEN), KEY).post().fails_somehow();
        let (a, b) = pair();
        a.assert_works_with(&b);
    });
    let lines = log.matches("ended during an accelerator copy");
    assert_eq!(lines.count(), 1, "{log}");
}

fn a_forked_child_leaves_its_parents_thread_alone() {
    let _daemon = Daemon::start(FLAG);
    let (a, b, memory) = (open(), open(), DeviceMemory::new(LEN, 0));
    a.meet(&b);
    let region = expose(&b, &memory);
    let mut copy = delay_next_copy(Duration::from_millis(50));
    let write = a.write(&number(7), KEY).post();
    copy.read_exact(&mut [0]).unwrap();
    let child = Process::fork(|_| {
        // The parent's copy never ends here, so nothing may wait for it.
        let _ = (region.close(), b.close());
        let (a, b) = (open(), open());
        a.meet(&b);
        let region = expose(&b, &memory);
        write_and_read_back(&a, 1);
        rogue::leave((region, a, b));
    });
    write.done();
    child.finish();
    write_and_read_back(&a, 2);
}

fn an_exit_waits_for_a_copy() {
    let _daemon = Daemon::start(FLAG);
    let (mut ended, mut report) = UnixStream::pair().unwrap();
    let client = run_as(ALICE, move |_| {
        let (a, b, memory) = (open(), open(), DeviceMemory::new(8, 0));
        a.meet(&b);
        let (region, (begin, begun)) = (expose(&b, &memory), mpsc::channel());
        hmem::before_next_copy(move || {
            begin.send(()).unwrap();
            thread::sleep(Duration::from_millis(100));
            report.write_all(&[0]).unwrap();
        });
        let write = a.write(&number(7), KEY).post();
        begun.recv_timeout(wait::DEADLINE).unwrap();
        rogue::leave((write, region, a, b));
    });
    client.finish();
    ended.set_nonblocking(true).unwrap();
    ended.read_exact(&mut [0]).expect("the copy was cut short");
}

fn a_copy_may_exit() {
    let _daemon = Daemon::start(FLAG);
    let (server, node) = hooked_server(|| std::process::exit(0));
    node.write(&number(7), KEY).post().fails_somehow();
    server.finish();
}

fn write_garbage(parent: &Channel) {
    let (node, memory, mut random) = (open(), DeviceMemory::new(LEN, 0), random());
    node.meet_across(parent);
    let (before, region) = (rogue::mappings("uet-ring"), expose(&node, &memory));
    let is_new = |(_, inode): &(Buffer, u64)| before.iter().all(|(_, known)| known != inode);
    let (stage, _) = (rogue::mappings("uet-ring").into_iter().find(is_new)).unwrap();
    let (registers, _) = rogue::mappings("uet-registers").remove(0);
    let place = registers.slice(STAGE_ADDRESS, 8);
    let address = place.word();
    parent.announce("ready");
    wait::away_until("the parent", || {
        // Mostly real states, and the addresses of this client's other allocations.
        stage.set(&random.u32(..8).to_ne_bytes());
        (stage.tail(random.usize(8..64))).set(&[random.u8(..)]);
        let other = [0, 0, 0, random.u64(..8) << 32, random.u64(..)][random.usize(..5)];
        place.set(&address.wrapping_sub(other).to_ne_bytes());
        parent.has_message()
    });
    rogue::leave((region, node));
}

fn garbage_in_the_stage_harms_only_its_writer() {
    let daemon = Daemon::start(FLAG);
    let (before, bystander) = (Holdings::of(&daemon), Bystander::start());
    let (vandal, node) = (run_as(ALICE, write_garbage), open());
    meet_server(&node, &vandal);
    let (start, buffer) = (Instant::now(), Buffer::new(20_000));
    while start.elapsed() < Duration::from_millis(500) {
        node.write(&buffer, KEY).post().wait();
        node.read(&buffer, KEY).post().wait();
    }
    bystander.finish();
    vandal.kill();
    drop(node);
    before.come_back(&daemon);
}
