//! Accelerator memory, for which the daemon depends on its client.

use uet_api_tests::fabric::hmem::{self, DeviceMemory};
use uet_api_tests::prelude::*;

use crate::cast::*;
use crate::rogue;

tests! {
    peers_reach_it_while_the_application_computes,
    a_stopped_client_fails_its_own_copies_and_recovers,
    closing_a_region_waits_for_a_copy_that_the_daemon_gave_up,
    garbage_in_the_stage_harms_only_its_writer,
}

const LEN: usize = MIB + 5;
/// Where the register file says which allocation is the stage.
const STAGE_ADDRESS: usize = 2 * PAGE + 8;

fn open() -> Node {
    let setup = Setup {
        mr_mode: FI_MR_ENDPOINT | FI_MR_HMEM,
        ..Setup::with_caps(FI_HMEM)
    };
    let domain = Domain::open(&setup);
    domain.override_copies();
    Node::open_in(&domain, &setup)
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

fn peers_reach_it_while_the_application_computes() {
    let _daemon = Daemon::start(&[]);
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
    let _daemon = Daemon::start(&[]);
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
    let _daemon = Daemon::start(&[]);
    let (a, b, memory) = (open(), open(), DeviceMemory::new(8, 0));
    a.meet(&b);
    let region = expose(&b, &memory);
    hmem::delay_next_copy(Duration::from_millis(1500));
    a.write(&number(7), KEY).fails(FI_EFAULT);
    a.assert_works_with(&b);
    region.close().unwrap();
    assert_eq!(memory.contents.word(), 7);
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
    let daemon = Daemon::start(&[]);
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
