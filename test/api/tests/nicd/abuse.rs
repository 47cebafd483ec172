//! Clients that stall, flood or write garbage.

use std::fs::File;
use std::io::{Read, Write};

use rustix::net::{AddressFamily, SocketAddrUnix, SocketType};
use uet_api_tests::prelude::*;
use uet_regmap::admin::{ADMIN_SLOTS, AdminSlot};
use uet_regmap::registers::{ADMIN_DOORBELL, RESET_REQUEST};

use crate::cast::*;
use crate::rogue::{self, Rogue};

tests! {
    garbage_in_rings_and_registers_harms_only_its_writer,
    garbage_on_the_socket_harms_only_its_writer,
    a_stopped_client_that_is_flooded_harms_no_other,
    what_a_dead_flooder_had_queued_is_given_up,
}

/// Changes a few bytes to small values, so that most of what they lie in still passes the checks.
fn mutate(random: &mut fastrand::Rng, memory: &Buffer, count: usize) {
    for _ in 0..count {
        let byte = if random.bool() {
            random.u8(..8)
        } else {
            random.u8(..)
        };
        memory.tail(random.usize(..memory.size())).set(&[byte]);
    }
}

fn write_garbage(seed: u64, parent: &Channel) {
    let random = &mut fastrand::Rng::with_seed(seed);
    let (rogue, node) = Rogue::open(&Setup::with(|setup| {
        (setup.cq.wait, setup.cq.pumped) = (FI_WAIT_FD, false)
    }));
    // The address vector is not among these, so packets go to this NIC only.
    let (rings, memory) = (rogue.rings(), Buffer::new(64 * KIB));
    let objects = (
        node.expose(&memory, KEY),
        Counter::new(&node.domain),
        node.learn(&node.name()),
    );
    let requests = [8, 20_000, 64 * KIB]
        .map(|len| memory.slice(0, len))
        .map(|buffer| {
            [
                node.recv(&buffer),
                node.send(&buffer),
                node.write(&buffer, KEY),
                node.read(&buffer, KEY),
                node.add(1, KEY),
            ]
        });
    let ops: Vec<_> = requests
        .into_iter()
        .flatten()
        .map(|request| request.flags(FI_MORE).post())
        .collect();
    let doorbells = rogue.bar.slice(PAGE, PAGE);
    match seed % 4 {
        // Real descriptors, slightly wrong.
        0 | 1 => {
            for ring in rings.iter().filter(|ring| ring.size() % (2 * PAGE) != 0) {
                mutate(random, &ring.slice(0, 2 * KIB), 12);
            }
            let _ = (node.recv(&memory).try_post(), node.send(&memory).try_post());
        }
        // Real commands, slightly wrong, run again.
        2 => {
            for _ in 0..50 {
                for slot in rogue.admin_queue.chunks(size_of::<AdminSlot>()) {
                    mutate(random, &slot.slice(8, 56), 1);
                    if random.u8(..8) == 0 {
                        slot.set(&[random.u8(6..30)]);
                    }
                }
                rogue.write(ADMIN_DOORBELL, rogue.read(ADMIN_DOORBELL) + ADMIN_SLOTS);
                rogue.wake_nic();
            }
        }
        _ => {
            for memory in [
                &doorbells.slice(0, 64),
                &doorbells,
                &rogue.admin_queue,
                &rogue.bar,
            ] {
                mutate(random, memory, memory.size() / 8);
                rogue.wake_nic();
            }
            rogue.write(RESET_REQUEST, random.u32(..));
        }
    }
    (0..4).for_each(|_| rogue.wake_nic());
    parent.announce("done");
    parent.receive_away();
    rogue::leave((objects, ops));
}

fn garbage_in_rings_and_registers_harms_only_its_writer() {
    let daemon = Daemon::start(&[]);
    let (before, bystander, mut random) = (Holdings::of(&daemon), Bystander::start(), random());
    for round in 0..200 {
        let seed = random.u64(..) << 2 | round & 3;
        let vandal = run_as(ALICE, |parent| write_garbage(seed, parent));
        vandal.reached("done");
        if round % 25 == 0 {
            bystander.assert_well();
        }
    }
    bystander.finish();
    before.come_back(&daemon);
}

fn garbage_on_the_socket_harms_only_its_writer() {
    let daemon = Daemon::start(&[]);
    let (before, bystander) = (Holdings::of(&daemon), Bystander::start());
    let vandal = run_as(ALICE, |parent| {
        let connect = || {
            let socket =
                rustix::net::socket(AddressFamily::UNIX, SocketType::SEQPACKET, None).unwrap();
            rustix::net::connect(&socket, &SocketAddrUnix::new(&*daemon.socket).unwrap()).unwrap();
            File::from(socket)
        };
        let (domain, mut random) = (Domain::open(&Setup::default()), random());
        let [silent, mut deaf, mut unattached] = [(); 3].map(|()| connect());
        let mut answer = [0; 512];
        assert!(unattached.read(&mut answer).unwrap() > 0);
        for mut connection in [unattached, File::from(rogue::connection())] {
            for _ in 0..2000 {
                let value = random.u64(..) >> random.u32(..64);
                let request = [random.u64(..12) | random.u64(..) << 32, value]
                    .map(u64::to_ne_bytes)
                    .concat();
                let len = if random.bool() {
                    16
                } else {
                    random.usize(1..1000)
                };
                connection.write_all(&request.repeat(64)[..len]).unwrap();
                assert!(connection.read(&mut answer).unwrap() > 0);
            }
        }
        // Requests whose answers nobody reads, until the daemon takes no more.
        rustix::net::sockopt::set_socket_timeout(
            &deaf,
            rustix::net::sockopt::Timeout::Send,
            Some(5 * wait::SETTLE),
        )
        .unwrap();
        assert!((0..100_000).any(|_| deaf.write(&[0; 16]).is_err()));
        parent.announce("done");
        parent.receive_away();
        rogue::leave((domain, silent));
    });
    vandal.reached("done");
    bystander.finish();
    assert_eq!(daemon.job("list"), "");
    vandal.kill();
    before.come_back(&daemon);
}

fn a_stopped_client_that_is_flooded_harms_no_other() {
    let daemon = Daemon::start(&["--max-buffered", "4M"]);
    let (node, other) = pair();
    let (before, bystander) = (Holdings::of(&daemon), Bystander::start());
    let victim = run_as(ALICE, |parent| serve(parent, &Setup::default()));
    let (peer, message, word) = (meet_server(&node, &victim), Buffer::new(8 * KIB), number(0));
    victim.stop();
    // Messages fill its buffer space, and writes with remote data its completion queue.
    let floods = [
        node.send(&message).inject(),
        node.write(&word, KEY).data(1).inject(),
    ];
    for flood in floods.map(|request| request.to(peer)) {
        let mut accepted = 0;
        while wait::within(5 * wait::SETTLE, || flood.try_post().ok()).is_some() {
            accepted += 1;
            assert!(accepted < 200_000, "there is no back-pressure");
        }
    }
    node.assert_works_with(&other);
    bystander.finish();
    assert!(status(&daemon, "RssAnon") * KIB < 64 * MIB);
    victim.kill();
    before.come_back(&daemon);
    wait::until("its messages to go", || {
        node.domain.statistic("unexpected_bytes") == 0
    });
    node.close().unwrap();
    assert!(node.cq.drain().iter().all(|entry| entry.err != 0));
}

fn what_a_dead_flooder_had_queued_is_given_up() {
    let _daemon = Daemon::start(&["--max-buffered", "1M", "--timeout", "1"]);
    let node = Node::open(&Setup::default());
    let flooder = run_as(ALICE, |parent| {
        let (node, message) = (
            Node::across(parent, &Setup::default()),
            Buffer::new(8 * KIB),
        );
        while wait::within(5 * wait::SETTLE, || {
            node.send(&message).inject().try_post().ok()
        })
        .is_some()
        {}
        parent.announce("held back");
        parent.receive_away();
    });
    node.meet_across(&flooder);
    flooder.reached("held back");
    assert!(node.domain.statistic("pdcs_open") > 0);
    flooder.kill();
    // The receiver never makes room, and the NIC must not try for ever.
    wait::until("the NIC to give up", || {
        node.domain.statistic("pdc_failures") > 0
    });
}
