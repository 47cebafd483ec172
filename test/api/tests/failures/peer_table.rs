//! What `uetctl peers` shows of an embedded NIC.

use serde_json::Value;
use uet_api_tests::host::daemon::tool;
use uet_api_tests::host::process::printed;
use uet_api_tests::prelude::*;

use crate::cases::*;

tests! {
    queues_and_pending_operations_are_shown.embedded("a daemon shows all domains as one"),
    a_peer_is_silent_until_it_answers.udp().embedded("a daemon answers for a stopped client"),
    a_peer_is_given_up_until_it_is_heard.one_host().closed_port().embedded("it takes reports of closed ports"),
    a_stopped_process_shows_its_peers.embedded("a daemon shows all domains as one"),
}

/// Waits until `holds` is true of a process's first NIC, with no call that would run that NIC.
#[track_caller]
fn shown(pid: u32, holds: impl Fn(&Value) -> bool) -> Value {
    let start = Instant::now();
    loop {
        let arguments = ["peers", "--json", "--pid", &pid.to_string()];
        let text = printed(tool("uetctl").args(arguments).output().unwrap());
        let nic: Value = serde_json::from_str(text.lines().next().unwrap()).unwrap();
        if holds(&nic) {
            return nic;
        }
        assert!(start.elapsed() < wait::DEADLINE, "it stays at {nic}");
        std::thread::sleep(wait::SETTLE);
    }
}

#[track_caller]
fn only_peer(holds: impl Fn(&Value) -> bool) -> Value {
    let nic = shown(std::process::id(), |nic| holds(&nic["peers"][0]));
    assert_eq!(nic["peers"].as_array().unwrap().len(), 1, "{nic}");
    nic["peers"][0].clone()
}

/// A peer that is well has no row once its connection has been idle for long.
#[track_caller]
fn becomes_well() {
    shown(std::process::id(), |nic| {
        let peer = &nic["peers"][0];
        peer.is_null() || (peer["state"] == "ok" && peer["pending"] == 0 && peer["error"].is_null())
    });
}

fn queues_and_pending_operations_are_shown() {
    let (a, b) = pair();
    let receives = [1, 2, 3].map(|tag| a.recv(&number(0)).tag(tag).post());
    (0..2).for_each(|_| _ = b.send(&number(0)).tag(9).done());
    // It waits for a receive, and keeps a connection open by asking after it.
    let long = send_early(a.send(&Buffer::new(MIB)), &b);
    shown(std::process::id(), |nic| {
        nic["posted"] == 3 && nic["unexpected"] == 2 && nic["address"] == "127.0.0.1"
    });
    let peer = only_peer(|peer| peer["pending"] == 1 && peer["round_trip_seconds"].is_f64());
    assert_eq!(peer["peer"], b.name().fep().to_string());
    let link = if Variant::current().shm { "shm" } else { "udp" };
    assert_eq!(peer["link"], link);
    assert!(peer["window_bytes"].as_u64() > Some(0), "{peer}");

    b.recv(&Buffer::new(MIB)).done();
    long.done();
    (0..2).for_each(|_| _ = a.recv(&number(0)).tag(9).done());
    for receive in receives {
        a.cancel(&receive).unwrap();
        receive.fails(FI_ECANCELED);
    }
    shown(std::process::id(), |nic| {
        nic["posted"] == 0 && nic["unexpected"] == 0
    });
    becomes_well();
}

fn a_peer_is_silent_until_it_answers() {
    let node = Node::open(&Setup::default());
    let (server, _) = start_server(&node);
    server.stop();
    let write = node.write(&number(1), KEY).post();
    let peer = only_peer(|peer| peer["state"] == "silent" && peer["resends"].as_u64() > Some(0));
    assert!(peer["silence_seconds"].as_f64() >= Some(1.0), "{peer}");
    assert_eq!(peer["pending"], 1);
    server.signal(libc::SIGCONT);
    write.done();
    becomes_well();
}

fn a_peer_is_given_up_until_it_is_heard() {
    network::require_private();
    let a = Node::open(&Setup::default());
    let at_service = Setup::with(|setup| setup.service = Some("47930".into()));
    let name = Node::open(&at_service).name();
    a.learn(&name);
    a.send(&number(0)).post().fails(closed_port_error());
    let peer = only_peer(|peer| peer["state"] == "given up");
    assert_eq!(peer["peer"], name.fep().to_string());
    assert_mentions(peer["error"].as_str().unwrap(), "its process has ended");
    let b = Node::open(&at_service);
    a.deliver(&b, 8);
    becomes_well();
}

fn a_stopped_process_shows_its_peers() {
    let node = Node::open(&Setup::default());
    let (server, _) = start_server(&node);
    // Asking after it keeps the connection open.
    node.send(&Buffer::new(MIB)).post();
    let (pid, own) = (server.pid() as u32, node.name().fep().to_string());
    let holds = |nic: &Value| nic["unexpected"] == 1 && nic["peers"][0]["peer"] == own;
    shown(pid, holds);
    server.stop();
    shown(pid, holds);
    // Before the server goes, which would fail the send.
    node.close().unwrap();
}
