//! Who gets which job ID, and who may say so.

use std::os::unix::process::CommandExt;

use uet_api_tests::prelude::*;

use crate::cast::*;

tests! {
    an_ungranted_process_gets_the_fallback_job_and_no_other.env("FI_LOG_LEVEL", "warn"),
    a_grant_to_a_user_is_that_users_alone,
    a_grant_to_a_process_covers_its_descendants_while_it_lives,
    only_root_and_the_daemons_user_may_grant,
    only_root_and_the_daemons_user_see_its_peers,
    removing_a_grant_cuts_the_job_off_at_once,
    removing_one_users_grant_leaves_the_others,
    what_a_removed_job_had_injected_is_not_sent,
    a_granted_process_that_names_another_job_is_refused,
}

fn an_ungranted_process_gets_the_fallback_job_and_no_other() {
    let _daemon = Daemon::start(&[]);
    // Root may grant, but has no more jobs than anyone else.
    let (plain, named) = (Node::open(&Setup::default()), Node::open(&in_job(FALLBACK)));
    plain.meet(&named);
    plain.assert_works_with(&named);

    let on_endpoint = Setup::with(|setup| setup.endpoint_job = Some(RED));
    let service = Node::open(&Setup::with(|setup| setup.absolute = Some(true)));
    let ways: [&dyn Fn() -> Option<i32>; 4] = [
        &|| try_domain(&in_job(RED)).err(),
        &|| Node::new(&plain.domain, &on_endpoint).enable().err(),
        &|| {
            service
                .domain
                .register(&number(0))
                .job(RED)
                .open_on(&service)
                .err()
        },
        &|| {
            process::set_env("FI_UET_JOB_ID", "1001");
            Node::new(&Domain::open(&Setup::default()), &Setup::default())
                .enable()
                .err()
        },
    ];
    for ask in ways {
        let (error, log) = process::logged(ask);
        assert_eq!(error, Some(FI_EACCES));
        assert_mentions(&log, "uetctl job add 1001");
    }
}

fn a_grant_to_a_user_is_that_users_alone() {
    let daemon = Daemon::start(&[]);
    daemon.job(&format!("add {RED} --user {ALICE}"));
    let alice = run_as(ALICE, |parent| {
        // A process that names no job has the granted one.
        let (plain, named) = (Node::open(&Setup::default()), Node::open(&in_job(RED)));
        plain.meet(&named);
        plain.assert_works_with(&named);
        assert_eq!(try_domain(&in_job(BLUE)).err(), Some(FI_EACCES));
        serve(parent, &Setup::default());
    });
    let node = Node::open(&Setup::default());
    meet_server(&node, &alice);
    node.write(&number(1), KEY).fails(FI_EACCES);
    run_as(BOB, |_| {
        assert_eq!(try_domain(&in_job(RED)).err(), Some(FI_EACCES))
    })
    .finish();
    assert_eq!(
        daemon.job("list"),
        format!("job={RED} user={ALICE} clients=3\n")
    );
    assert_eq!(process::printed(daemon.try_job(Some(BOB), "list")), "");
}

fn a_grant_to_a_process_covers_its_descendants_while_it_lives() {
    let daemon = Daemon::start(&[]);
    let has_job = || try_domain(&in_job(RED)).is_ok();
    let root = run_as(ALICE, |parent| {
        assert!(!has_job());
        parent.announce("refused");
        parent.reached("granted");
        assert!(has_job());
        Process::fork(|_| Process::fork(|_| assert!(has_job())).finish()).finish();
        parent.announce("checked");
        parent.reached("stop");
    });
    root.reached("refused");
    daemon.job(&format!("add {RED} --pid {}", root.pid()));
    root.announce("granted");
    root.reached("checked");
    run_as(ALICE, |_| assert!(!has_job(), "a sibling has the job")).finish();
    assert!(!has_job(), "the parent has the job");
    assert_mentions(
        &daemon.job("list"),
        &format!("job={RED} pid={}", root.pid()),
    );
    root.announce("stop");
    root.finish();
    assert_eq!(daemon.job("list"), "");
}

fn only_root_and_the_daemons_user_may_grant() {
    users::require();
    let daemon = Daemon::start(&[]);
    let grant = format!("add {RED} --user {ALICE}");
    process::printed(daemon.try_job(Some(daemon::OWNER), &grant));
    for line in [
        &grant,
        "add 5 --pid 1",
        "run 5 -- true",
        &format!("remove {RED}"),
    ] {
        let refusal = daemon.try_job(Some(ALICE), line);
        assert!(!refusal.status.success(), "{line}");
        assert_mentions(
            &String::from_utf8_lossy(&refusal.stderr),
            "only root and uet-nicd's own user",
        );
    }
    assert_eq!(
        daemon.job("list"),
        format!("job={RED} user={ALICE} clients=0\n")
    );
}

/// Waits for a message that never comes, and then expects to have lost [`RED`].
fn await_cut_off(parent: &Channel) {
    let setup = Setup::with(|setup| (setup.cq.wait, setup.cq.pumped) = (FI_WAIT_UNSPEC, false));
    let (node, memory) = (Node::across(parent, &setup), number(0));
    let region = node.expose(&memory, KEY);
    let receive = node.recv(&number(0)).post();
    parent.announce("ready");
    assert_eq!(node.cq.sread(-1).err(), Some(FI_EAVAIL));
    let entry = node.cq.read_error().unwrap();
    assert_eq!((entry.context, entry.err), (receive.context, FI_EACCES));
    assert_mentions(&entry.sentence, "taken back");
    assert!(node.send(&number(1)).try_post().is_err());
    assert_eq!(try_domain(&in_job(RED)).err(), Some(FI_EACCES));
    parent.reached("check");
    assert_eq!(memory.word(), 1);
    assert_eq!(node.cq.read(1).err(), Some(FI_EIO));
    region
        .close()
        .and_then(|()| node.close())
        .and_then(|()| node.cq.close())
        .unwrap();
}

fn only_root_and_the_daemons_user_see_its_peers() {
    users::require();
    let daemon = Daemon::start(&[]);
    let (a, b) = pair();
    let (_receive, before) = (
        b.recv(&number(0)).tag(1).post(),
        b.domain.statistic("unexpected"),
    );
    a.send(&Buffer::new(MIB)).post();
    wait::until("a message", || b.domain.statistic("unexpected") > before);
    let peers_for = |user| {
        let mut command = daemon::tool("uetctl");
        command.args(["peers", "--device", &daemon.socket]);
        command.uid(user).gid(user).output().unwrap()
    };
    let shown = process::printed(peers_for(daemon::OWNER));
    assert_mentions(&shown, "1 receives posted, 1 unexpected messages");
    assert_mentions(&shown, "\n  127.0.0.1:4793  shm ");
    let refusal = peers_for(ALICE);
    assert!(!refusal.status.success() && refusal.stdout.is_empty());
    assert_mentions(
        &String::from_utf8_lossy(&refusal.stderr),
        "may see its peers",
    );
    a.close().unwrap();
}

fn removing_a_grant_cuts_the_job_off_at_once() {
    let daemon = Daemon::start(&[]);
    daemon.job(&format!("add {RED} --user {ALICE}"));
    daemon.job(&format!("add {BLUE} --user {BOB}"));
    let (bystander, alice) = (Bystander::start(), run_as(ALICE, await_cut_off));
    // A NIC of its own stands for the part of the job that runs on another host.
    process::set_env("FI_UET_DEVICE", "embedded");
    let remote = Node::open(&in_job(RED));
    meet_server(&remote, &alice);
    remote.write(&number(1), KEY).done();
    daemon.job(&format!("remove {RED}"));
    remote.write(&number(2), KEY).refused(Refusal::BAD_JOB_ID);
    alice.announce("check");
    alice.finish();
    bystander.finish();
    assert!(
        !daemon
            .try_job(None, &format!("remove {RED}"))
            .status
            .success()
    );
}

fn removing_one_users_grant_leaves_the_others() {
    let daemon = Daemon::start(&[]);
    for user in [ALICE, BOB, 0] {
        daemon.job(&format!("add {RED} --user {user}"));
    }
    let (bystander, alice) = (Bystander::start(), run_as(ALICE, await_cut_off));
    let node = Node::open(&in_job(RED));
    meet_server(&node, &alice);
    node.write(&number(1), KEY).done();
    daemon.job(&format!("remove {RED} --user {ALICE}"));
    node.write(&number(2), KEY).fails(FI_EACCES);
    alice.announce("check");
    alice.finish();
    bystander.finish();
}

fn what_a_removed_job_had_injected_is_not_sent() {
    let daemon = Daemon::start(&["--max-buffered", "1M"]);
    for user in [ALICE, 0] {
        daemon.job(&format!("add {RED} --user {user}"));
    }
    let node = Node::open(&in_job(RED));
    let alice = run_as(ALICE, |parent| {
        let node = Node::across(parent, &Setup::with(|setup| setup.cq.pumped = false));
        let (message, mut count) = (Buffer::new(8 * KIB), 0);
        let inject = || node.send(&message).inject().try_post().ok();
        while wait::within(5 * wait::SETTLE, inject).is_some() {
            count += 1;
        }
        parent.send_number(count);
        parent.receive_away();
    });
    node.meet_across(&alice);
    let injected = alice.receive_number();
    daemon.job(&format!("remove {RED} --user {ALICE}"));
    let buffered = node.domain.statistic("unexpected");
    assert!(buffered < injected);
    let sink = Buffer::new(8 * KIB);
    (0..buffered).for_each(|_| _ = node.recv(&sink).done());
    // Packets that had left may still land: a window of them at most.
    let late = (0..injected).take_while(|_| {
        let receive = node.recv(&sink).post();
        wait::within(5 * wait::SETTLE, || receive.poll()).is_some()
    });
    assert!(buffered + (late.count() as u64) < injected);
}

fn a_granted_process_that_names_another_job_is_refused() {
    let daemon = Daemon::start(&[]);
    daemon.job(&format!("add {RED} --user {}", users::current()));
    process::set_env("FI_UET_JOB_ID", &BLUE.to_string());
    let node = Node::new(&Domain::open(&Setup::default()), &Setup::default());
    assert_eq!(node.enable().err(), Some(FI_EACCES));
}
