//! What an error says about its peer, and the lines that go to standard error.

use std::os::fd::AsRawFd;

use uet_api_tests::host::process::{logged, printed_by};
use uet_api_tests::prelude::*;

use crate::cases::*;

tests! {
    a_silent_peer_is_named_with_its_last_packet.nic_each().short_timeout(),
    a_lost_inject_is_on_stderr_before_its_entry,
    what_closing_drops_is_counted.udp().embedded("a daemon goes on delivering"),
    warnings_are_limited_and_can_be_turned_off.udp().closed_port().embedded("it takes reports of closed ports"),
    an_idle_connection_to_a_dead_peer_closes_in_silence.embedded("a daemon outlives the peer"),
    a_broken_stderr_ends_no_process.udp().closed_port().embedded("it takes reports of closed ports"),
    error_data_that_is_cut_is_still_text,
}

const UNKNOWN_KEY: u64 = KEY + 1;

fn warnings(log: &str) -> Vec<&str> {
    let is_warning = |line: &&str| line.starts_with("uet: process ");
    log.lines().filter(is_warning).collect()
}

fn name_of(node: &Node) -> String {
    format!("peer {}/", node.name().fep())
}

fn a_silent_peer_is_named_with_its_last_packet() {
    let relay = Relay::jumbo();
    let ((a, known), stranger) = (pair(), Node::open(&Setup::default()));
    a.deliver(&known, 8);
    relay.drop_if(|_| true);
    let (entries, log) = logged(|| {
        let send = |to| a.send(&number(0)).to(to).post();
        [a.peer(), a.learn(&stranger.name())]
            .map(send)
            .map(|op| op.fails(FI_ETIMEDOUT))
    });
    assert_eq!(warnings(&log).len(), 2, "{log}");
    for (entry, peer) in entries.iter().zip([&known, &stranger]) {
        let data = std::ffi::CStr::from_bytes_with_nul(&entry.err_data).unwrap();
        assert!(entry.sentence.starts_with(data.to_str().unwrap()));
        assert!(entry.sentence.starts_with(&name_of(peer)), "{entry:?}");
        assert_mentions(&entry.sentence, " in job ");
        assert_mentions(&entry.sentence, "likely cause: its host is down");
        assert_mentions(&log, &format!("gave up on {}", entry.sentence));
    }
    let seconds = |entry: &Completion, words| -> f64 {
        let (_, rest) = entry.sentence.split_once(words).expect(words);
        rest.split(' ').next().unwrap().parse().unwrap()
    };
    assert!(seconds(&entries[0], "last heard ") >= 2.0);
    assert!(seconds(&entries[1], "no answer in ") >= 2.0);
}

/// Open MPI 4.1 crashes on an entry that has no context.
fn a_lost_inject_is_on_stderr_before_its_entry() {
    let (a, b) = pair();
    let (_, log) = logged(|| a.write(&number(1), UNKNOWN_KEY).post().fails(FI_EACCES));
    assert_eq!(warnings(&log), [""; 0], "its entry is enough");
    let (entry, log) = logged(|| {
        a.write(&number(1), UNKNOWN_KEY).inject().post();
        a.cq.next_remote()
    });
    assert!(entry.sentence.starts_with(&name_of(&b)), "{entry:?}");
    assert_mentions(&entry.sentence, "the key names no region");
    let line = format!("lost an injected operation to {}", entry.sentence);
    assert_mentions(&log, &line);
}

fn what_closing_drops_is_counted() {
    let node = Node::open(&Setup::default());
    let (server, _) = start_server(&node);
    node.write(&number(1), KEY).done();
    server.stop();
    let ((), log) = logged(|| {
        for _ in 0..100 {
            node.send(&Buffer::new(4 * KIB)).inject().post();
        }
        drop(node);
    });
    assert_eq!(warnings(&log).len(), 1, "{log}");
    assert_mentions(
        &log,
        "100 operations of a closed endpoint (409600 bytes) may not have reached peer 127.0.0.1:",
    );
    assert_mentions(&log, "it is stopped");
}

/// Sends twice to each of more closed ports than there may be lines.
fn send_to_the_departed(_: &Channel) {
    let node = Node::open(&Setup::default());
    let departed: Vec<_> = (0..12).map(|_| Node::open(&Setup::default())).collect();
    let peers: Vec<_> = departed.iter().map(|it| node.learn(&it.name())).collect();
    drop(departed);
    // Under TSS each takes the timeout, so they go together.
    let together = if keys::are_used() { peers.len() } else { 1 };
    for some in peers.chunks(together).flat_map(|some| [some; 2]) {
        let send = |&peer| node.send(&number(0)).to(peer).post();
        for send in Vec::from_iter(some.iter().map(send)) {
            send.fails(closed_port_error());
        }
    }
}

fn warnings_are_limited_and_can_be_turned_off() {
    network::require_private();
    let log = printed_by(&[], send_to_the_departed);
    let mut peers: Vec<_> = (warnings(&log).iter())
        .map(|line| line.split(" in job ").next())
        .collect();
    assert_eq!(peers.len(), 10, "{log}");
    peers.dedup();
    assert_eq!(peers.len(), 10, "{log}");
    assert_eq!(log.matches("further warnings").count(), 1, "{log}");
    assert_eq!(
        printed_by(&[("FI_UET_QUIET", "1")], send_to_the_departed),
        ""
    );
}

/// One closes for being idle, and the other with its domain.
fn an_idle_connection_to_a_dead_peer_closes_in_silence() {
    let nodes = [(); 2].map(|()| Node::open(&Setup::default()));
    let servers = nodes.each_ref().map(|node| {
        let (server, _) = start_server(node);
        node.write(&number(1), KEY).done();
        server
    });
    let ((), log) = logged(|| {
        drop(servers);
        let [idle, closing] = nodes;
        drop(closing);
        wait::away_until("the connection to close", || {
            std::thread::sleep(wait::SETTLE);
            idle.domain.statistic("pdcs_open") == 0
        });
    });
    assert_eq!(warnings(&log), [""; 0]);
}

fn a_broken_stderr_ends_no_process() {
    network::require_private();
    Process::spawn(|parent| {
        for has_reader in [false, true] {
            let (reader, writer) = std::io::pipe().unwrap();
            let fd = writer.as_raw_fd();
            // SAFETY: the descriptor is open, and the bytes are as many as is said.
            unsafe {
                libc::signal(libc::SIGPIPE, libc::SIG_DFL);
                libc::fcntl(fd, libc::F_SETFL, libc::O_NONBLOCK);
                while libc::write(fd, [0u8; PAGE].as_ptr().cast(), PAGE) > 0 {}
                libc::fcntl(fd, libc::F_SETFL, 0);
                libc::dup2(fd, libc::STDERR_FILENO);
            }
            let _reader = has_reader.then_some(reader);
            send_to_the_departed(parent);
        }
    })
    .finish();
}

fn error_data_that_is_cut_is_still_text() {
    let (a, b) = pair_with(&Setup::with(|setup| setup.cq.pumped = false));
    for room in [1, 3, 12] {
        let _op = a.write(&number(1), UNKNOWN_KEY).post();
        wait::until("an error", || a.cq.read(1).err() == Some(FI_EAVAIL));
        let entry = a.cq.read_error_into(&mut vec![b'x'; room]).unwrap();
        let expected = [&name_of(&b).as_bytes()[..room - 1], &[0]].concat();
        assert_eq!(entry.err_data, expected);
        assert_mentions(&entry.sentence, "the key names no region");
    }
}
