//! Daemons and clients that start, idle, stop and are killed.

use std::path::Path;
use std::thread;

use uet_api_tests::prelude::*;

use crate::cast::*;

tests! {
    two_thousand_killed_clients_leave_nothing_behind,
    a_client_killed_midway_leaves_the_others_running,
    a_killed_daemon_fails_every_operation_and_wakes_every_waiter,
    sigterm_stops_the_daemon_cleanly,
    an_idle_daemon_sleeps,
    each_domain_has_its_own_pid_on_the_standard_port,
    an_embedded_nic_talks_to_a_shared_one.both_orders(),
}

fn two_thousand_killed_clients_leave_nothing_behind() {
    // The NIC remembers each closed connection for two timeouts, which would look like a leak.
    let daemon = Daemon::start(&["--timeout", "1"]);
    let (node, memory) = (Node::open(&Setup::default()), Buffer::new(64 * KIB));
    let (_region, name, before) = (
        node.expose(&memory, KEY),
        node.name(),
        Holdings::of(&daemon),
    );
    let cycle = |round: u32| {
        let client = run_as([ALICE, BOB][round as usize % 2], |parent| {
            let node = Node::open(&Setup::with(|setup| setup.cq.wait = FI_WAIT_FD));
            let (region, _peer) = (node.expose(&memory, KEY), node.learn(&name));
            node.domain.export(&region, FI_REMOTE_READ).unwrap();
            let _ops = [node.recv(&memory).post(), node.write(&memory, KEY).post()];
            parent.announce("busy");
            parent.receive_away();
        });
        // Every tenth dies somewhere on its way in.
        match round % 10 {
            0 => thread::sleep(Duration::from_micros((round % 1500).into())),
            _ => _ = client.receive_away(),
        }
    };
    let memory_after = |rounds: std::ops::Range<u32>| {
        rounds.for_each(cycle);
        before.come_back(&daemon);
        status(&daemon, "RssAnon") * KIB
    };
    let (warm, last) = (memory_after(0..200), memory_after(200..2200));
    eprintln!("{warm} bytes after 200 clients, {last} after 2,000 more, and {before:?}");
    assert!(
        last < warm + MIB,
        "the daemon grew from {warm} to {last} bytes"
    );
    Bystander::start().finish();
}

fn a_client_killed_midway_leaves_the_others_running() {
    const LEN: usize = 1024 * MIB;
    let daemon = Daemon::start(&[]);
    let (node, other) = pair();
    let (before, bystander) = (Holdings::of(&daemon), Bystander::start());
    let (source, sink) = (
        Buffer::tiled(&pattern(1, 0, MIB), LEN),
        Buffer::tiled(&[0; MIB], LEN),
    );
    let victim = run_as(ALICE, |parent| {
        let (node, memory) = (
            Node::across(parent, &Setup::default()),
            Buffer::tiled(&[0; MIB], LEN),
        );
        let _objects = (node.expose(&memory, KEY), node.send(&source).post());
        parent.announce("ready");
        wait::until("the write to start", || memory.word() != 0);
        parent.announce("written to");
        parent.receive_away();
    });
    let peer = meet_server(&node, &victim);
    let ops = [
        node.recv(&sink).post(),
        node.write(&source, KEY).to(peer).post(),
        node.send(&source).to(peer).post(),
    ];
    wait::until("the message to start", || sink.word() != 0);
    victim.reached("written to");
    victim.kill();
    let start = Instant::now();
    ops.iter().for_each(|op| _ = op.fails_somehow());
    assert!(start.elapsed() < PROMPT, "{:?}", start.elapsed());
    node.assert_works_with(&other);
    bystander.finish();
    before.come_back(&daemon);
}

/// Has operations of each kind pending, and expects one error for each after `wait` returns.
fn outlive_the_daemon(parent: &Channel, wait: fn(&Node, &Counter)) {
    let setup = Setup::with(|setup| (setup.cq.wait, setup.cq.pumped) = (FI_WAIT_FD, false));
    let domain = Domain::open(&Setup {
        caps: setup.caps | FI_TRIGGER,
        ..setup.clone()
    });
    let (node, counter) = (
        Node::open_in(&domain, &setup),
        Counter::open(&domain, FI_CNTR_EVENTS_COMP, FI_WAIT_UNSPEC).unwrap(),
    );
    let (memory, _peer) = (Buffer::new(MIB), node.learn(&node.name()));
    let region = node.expose(&memory, KEY);
    let requests = [
        node.recv(&memory),
        node.recv(&memory).flags(FI_MULTI_RECV),
        node.recv(&memory).tag(1),
        node.send(&memory).tag(2),
        node.write(&memory, KEY).when(&counter, 1),
        node.read(&memory, KEY).when(&counter, 1),
    ];
    let ops = requests.map(Request::post);
    parent.announce("waiting");
    wait(&node, &counter);
    for op in &ops {
        assert_eq!(node.cq.read(1).err(), Some(FI_EAVAIL));
        let entry = node.cq.read_error().unwrap();
        assert_eq!((entry.context, entry.err), (op.context, FI_EIO));
        assert_mentions(&entry.sentence, "gone away");
    }
    assert_eq!(node.cq.sread(-1).err(), Some(FI_EIO));
    assert_eq!(node.send(&memory).rejection(), FI_EIO);
    assert!(Cq::open(&domain, setup.cq).is_err());
    // The other objects are closed as they are dropped, which must succeed too.
    region
        .close()
        .and_then(|()| node.close())
        .and_then(|()| node.cq.close())
        .unwrap();
}

/// Ends the daemon under clients that wait in every way there is.
fn end_under_clients(daemon: Daemon, signal: i32) -> std::process::ExitStatus {
    let waits: [fn(&Node, &Counter); 5] = [
        |node, _| wait::until("an error", || node.cq.read(1).err() != Some(FI_EAGAIN)),
        |node, _| _ = node.cq.sread(-1),
        |_, counter| assert!(counter.wait(1, -1).is_err()),
        |_, counter| wait::until("an error", || counter.read().1 > 0),
        |node, _| {
            while node.domain.try_wait(&node.cq).is_ok() {
                readable(node.cq.wait_fd().unwrap(), -1);
            }
        },
    ];
    let clients = waits.map(|wait| run_as(ALICE, |parent| outlive_the_daemon(parent, wait)));
    clients.iter().for_each(|client| client.reached("waiting"));
    let streamer = run_as(BOB, |parent| {
        let ((a, b), memory) = (
            pair_with(&Setup::with(|setup| setup.cq.pumped = false)),
            Buffer::new(16 * MIB),
        );
        let _region = b.expose(&memory, KEY);
        parent.announce("streaming");
        while a
            .write(&memory, KEY)
            .try_post()
            .is_ok_and(|write| write.wait().err == 0)
        {}
        crate::rogue::leave((a, b, _region));
    });
    streamer.reached("streaming");
    wait::settle();
    let (start, status) = (Instant::now(), daemon.end(signal));
    clients
        .into_iter()
        .chain([streamer])
        .for_each(Process::finish);
    assert!(start.elapsed() < PROMPT, "{:?}", start.elapsed());
    status
}

fn a_killed_daemon_fails_every_operation_and_wakes_every_waiter() {
    let daemon = Daemon::start(&[]);
    let socket = daemon.socket.clone();
    end_under_clients(daemon, libc::SIGKILL);
    assert!(Path::new(&socket).exists());
    let _successor = Daemon::start_at(socket, &[]);
    Bystander::start().finish();
}

fn sigterm_stops_the_daemon_cleanly() {
    let daemon = Daemon::start(&[]);
    let socket = daemon.socket.clone();
    assert!(end_under_clients(daemon, libc::SIGTERM).success());
    assert!(!Path::new(&socket).exists());
}

fn an_idle_daemon_sleeps() {
    let daemon = Daemon::start(&[]);
    let (a, b) = pair();
    let receive = b.recv(&number(0)).post();
    a.assert_works_with(&b);
    let nanoseconds_run = || {
        let times = std::fs::read_to_string(format!("/proc/{}/schedstat", daemon.pid())).unwrap();
        times.split(' ').next().unwrap().to_owned()
    };
    // Clients that poll do not wake it.
    wait::until("half a second in which the daemon does not run", || {
        let before = nanoseconds_run();
        wait::idle(Duration::from_millis(500));
        nanoseconds_run() == before
    });
    a.send(&number(1)).done();
    receive.done();
}

fn each_domain_has_its_own_pid_on_the_standard_port() {
    let _daemon = Daemon::start(&[]);
    let (a, b) = pair();
    let sibling = Node::open_in(&a.domain, &Setup::default());
    let [a_name, b_name, sibling_name] = [&a, &b, &sibling].map(Node::name);
    assert_eq!(
        [a_name.fep(), b_name.fep()],
        ["127.0.0.1:4793".parse().unwrap(); 2]
    );
    assert!(a_name.pid() != b_name.pid() && a_name.pid() == sibling_name.pid());

    let server = Node::open(&Setup::with(|setup| setup.service = Some("47592".into())));
    a.deliver_at(
        a.av.insert_service("127.0.0.1", "47592").unwrap(),
        &server,
        100,
    );
}

fn an_embedded_nic_talks_to_a_shared_one() {
    let _daemon = Daemon::start(&[]);
    let shared = Node::open(&Setup::default());
    process::set_env("FI_UET_DEVICE", "embedded");
    let embedded = Node::open(&Setup::default());
    assert!(shared.name().port() == 4793 && embedded.name().port() != 4793);
    shared.meet(&embedded);
    for (from, to) in [(&shared, &embedded), (&embedded, &shared)] {
        [0, 8, 20_000, 4 * MIB]
            .into_iter()
            .for_each(|len| from.deliver(to, len));
        let (memory, sink, old) = (Buffer::new(MIB), Buffer::new(MIB), number(0));
        let _region = to.expose(&memory, KEY);
        from.write(&Buffer::patterned(MIB, 1), KEY).done();
        from.read(&sink, KEY).done();
        sink.assert_pattern(1);
        from.add(1, KEY).fetch(&old).done();
        assert_eq!((old.word(), memory.word()), (sink.word(), sink.word() + 1));
    }
}
