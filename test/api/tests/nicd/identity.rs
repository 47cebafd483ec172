//! An attachment across `setuid`, `exec` and `fork`, and processes that cannot attach.

use std::fs::{self, File, Permissions};
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use uet_api_tests::prelude::*;

use crate::cast::*;
use crate::rogue;

tests! {
    rights_outlast_setuid_and_do_not_grow.env("FI_LOG_LEVEL", "warn"),
    exec_ends_the_attachment_even_if_the_connection_is_kept,
    a_forked_child_gets_nothing_even_if_it_keeps_the_connection,
    a_process_that_cannot_reach_the_daemon_is_told_why.env("FI_LOG_LEVEL", "warn"),
}

fn rights_outlast_setuid_and_do_not_grow() {
    users::require();
    let daemon = Daemon::start(&[]);
    daemon.job(&format!("add {RED} --user 0"));
    daemon.job(&format!("add {BLUE} --user {ALICE}"));
    let service = Process::spawn(|parent| {
        let domain = Domain::open(&Setup::default());
        users::drop_root(ALICE);
        let with_job = |job| Setup::with(|setup| setup.endpoint_job = Some(job));
        assert_eq!(Node::new(&domain, &with_job(BLUE)).enable(), Err(FI_EACCES));
        let (error, log) = process::logged(|| try_domain(&Setup::default()).err());
        assert_eq!(error, Some(FI_EACCES));
        assert_mentions(&log, "Open the domain before setuid");

        let (node, memory) = (Node::open_in(&domain, &with_job(RED)), Buffer::new(MIB));
        let _region = node.expose(&memory, KEY);
        node.meet_across(parent);
        parent.reached("written");
        node.send(&memory).done();
    });
    let (node, sink) = (Node::across(&service, &in_job(RED)), Buffer::new(MIB));
    node.write(&Buffer::patterned(MIB, 1), KEY).done();
    service.announce("written");
    node.recv(&sink).done();
    sink.assert_pattern(1);
    service.finish();
}

fn exec_ends_the_attachment_even_if_the_connection_is_kept() {
    let daemon = Daemon::start(&[]);
    let node = Node::open(&Setup::default());
    node.learn(&node.name());
    let before = Holdings::of(&daemon);
    for keeps_connection in [false, true] {
        let client = run_as(ALICE, |parent| {
            let node = Node::across(parent, &Setup::default());
            let _region = node.expose(&number(7), KEY);
            parent.announce("ready");
            parent.reached("exec");
            let mut sleep = Command::new("sleep");
            if keeps_connection {
                sleep.stdin(rogue::connection());
            }
            panic!("{}", sleep.arg("100").exec());
        });
        let (peer, sink) = (meet_server(&node, &client), number(0));
        node.read(&sink, KEY).to(peer).done();
        assert_eq!(sink.word(), 7);
        client.announce("exec");
        let name = format!("/proc/{}/comm", client.pid());
        wait::until("exec", || fs::read_to_string(&name).unwrap() == "sleep\n");
        node.read(&sink, KEY).to(peer).post().fails_somehow();
        node.write(&sink, KEY).to(peer).post().fails_somehow();
        wait::until("the endpoint to go", || {
            node.send(&sink).to(peer).post().wait().err != 0
        });
        before.come_back(&daemon);
    }
}

fn a_forked_child_gets_nothing_even_if_it_keeps_the_connection() {
    let daemon = Daemon::start(&[]);
    let before = Holdings::of(&daemon);
    run_as(ALICE, |_| {
        let unattached = usage::descriptors();
        let (a, b) = pair_with(&Setup::with(|setup| setup.cq.wait = FI_WAIT_FD));
        let held: Vec<_> = usage::descriptors()
            .into_iter()
            .filter(|name| !unattached.contains(name))
            .collect();
        Process::fork(|_| {
            assert!(rogue::mappings("uet-").is_empty());
            assert!(usage::descriptors().iter().all(|name| !held.contains(name)));
            assert!(a.send(&number(1)).try_post().is_err());
        })
        .finish();

        let connection = File::from(rogue::connection());
        Process::fork(|_| {
            // The request for a page of ring memory.
            (&connection)
                .write_all([2, 4096].map(u64::to_ne_bytes).as_flattened())
                .unwrap();
            let mut answer = [0; 512];
            let len = (&connection).read(&mut answer).unwrap();
            assert_mentions(
                &String::from_utf8_lossy(&answer[..len]),
                "belongs to the process that made it",
            );
        })
        .finish();
        a.assert_works_with(&b);
    })
    .finish();
    before.come_back(&daemon);
}

fn a_process_that_cannot_reach_the_daemon_is_told_why() {
    let assert_told = |words| {
        let (error, log) = process::logged(|| Setup::default().info().err());
        assert!(error.is_some());
        assert_mentions(&log, words);
    };
    let daemon = Daemon::start(&[]);
    let folder = Path::new(&daemon.socket).parent().unwrap().to_owned();
    for (mode, words) in [
        (0o700, "needs access to the socket"),
        (0o777, "anyone can write to"),
    ] {
        let client = run_as(ALICE, |parent| {
            parent.announce("ready");
            parent.reached("changed");
            assert_told(words);
        });
        client.reached("ready");
        fs::set_permissions(&folder, Permissions::from_mode(mode)).unwrap();
        client.announce("changed");
        client.finish();
        fs::set_permissions(&folder, Permissions::from_mode(0o755)).unwrap();
    }
    drop(daemon);
    assert_told("is uet-nicd running?");
}
