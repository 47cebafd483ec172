//! What one job or process cannot do to another.

use uet_api_tests::prelude::*;
use uet_regmap::address::AvEntry;
use uet_regmap::admin::*;
use uet_regmap::descriptor::{MemoryType, Segment};
use uet_regmap::ids::*;
use uet_regmap::status::Status;

use crate::cast::*;
use crate::rogue::{self, Rogue};

tests! {
    two_jobs_have_one_address_and_one_key_and_never_meet,
    a_process_cannot_use_the_local_keys_of_another_in_its_job,
    a_process_cannot_use_the_rings_or_doorbells_of_another_in_its_job,
    a_job_written_by_hand_is_refused,
}

fn two_jobs_have_one_address_and_one_key_and_never_meet() {
    let daemon = Daemon::start(&[]);
    let jobs = [(ALICE, RED), (BOB, BLUE)];
    let servers = jobs.map(|(user, job)| {
        daemon.job(&format!("add {job} --user {user}"));
        run_as(user, |parent| {
            let node = Node::open(&Setup::with(|setup| setup.service = Some("17".into())));
            let (memory, inbox) = (number(job.into()), number(0));
            let _region = node.expose(&memory, KEY);
            parent.send(&node.name().0);
            node.recv(&inbox).done();
            parent.reached("check");
            assert_eq!([memory.word(), inbox.word()], [user.into(); 2]);
            assert_eq!(node.peek(0).ignore(u64::MAX).post().wait().err, FI_ENOMSG);
        })
    });
    let [name, twin] = servers.each_ref().map(|server| Address(server.receive()));
    assert_eq!((name.pid(), &name.0), (17, &twin.0));
    for (user, job) in jobs {
        run_as(user, |_| {
            let (node, sink) = (Node::open(&Setup::default()), number(0));
            node.learn(&name);
            node.read(&sink, KEY).done();
            assert_eq!(sink.word(), job.into());
            node.write(&number(user.into()), KEY).done();
            node.send(&number(user.into())).done();
            let second = Setup::with(|setup| setup.service = Some("17".into()));
            assert_eq!(
                Node::new(&Domain::open(&second), &second).enable(),
                Err(FI_EADDRINUSE)
            );
        })
        .finish();
    }
    let outsider = Node::open(&Setup::default());
    outsider.learn(&name);
    outsider.write(&number(0), KEY).fails(FI_EACCES);
    outsider.send(&number(0)).tag(0).fails(FI_EACCES);
    for server in servers {
        server.announce("check");
        server.finish();
    }
}

fn one_job_for_both() -> Daemon {
    let daemon = Daemon::start(&[]);
    for user in [ALICE, BOB] {
        daemon.job(&format!("add {RED} --user {user}"));
    }
    daemon
}

fn a_process_cannot_use_the_local_keys_of_another_in_its_job() {
    const SECRET: u64 = 0x5EC2E7;
    let _daemon = one_job_for_both();
    // Both processes have this address, each with contents of its own.
    let memory = number(1);
    let alice = run_as(ALICE, |parent| {
        let domain = Domain::open(&Setup::default());
        memory.set(&SECRET.to_ne_bytes());
        let region = domain
            .register(&memory)
            .access(FI_SEND | FI_RECV)
            .open()
            .unwrap();
        let token = domain.export(&region, FI_SEND | FI_RECV).unwrap();
        let (import, _) = domain.import(&token, FI_SEND | FI_RECV, 0).unwrap();
        [region.descriptor(), import.descriptor()]
            .into_iter()
            .for_each(|desc| parent.send_number(desc as u64));
        parent.reached("check");
        assert_eq!(memory.word(), SECRET);
    });
    let [own, imported] = [(); 2].map(|()| alice.receive_number());
    run_as(BOB, |_| {
        let ((rogue, node), sink) = (Rogue::open(&Setup::default()), number(0));
        let _region = node.expose(&sink, KEY);
        node.learn(&node.name());
        node.write(&memory, KEY).with_descriptor(own).done();
        assert_eq!(sink.word(), 1);
        assert_eq!(
            node.write(&offset(0, 8), KEY)
                .with_descriptor(imported)
                .rejection(),
            FI_EINVAL
        );

        let source = Buffer::patterned(MIB, 1);
        let receive = node.recv(&Buffer::new(MIB)).post();
        // FI_MORE holds the doorbell back until the next post.
        let forged = node.send(&source).flags(FI_MORE).post();
        rogue.edit(
            |at: &Segment| at.address == source.address() as u64,
            |at| (at.memory, at.instance, at.address) = (MemoryType::IMPORTED, imported as u32, 0),
        );
        node.write(&memory, KEY).done();
        forged.fails(FI_EFAULT);
        receive.assert_pending();
    })
    .finish();
    alice.announce("check");
    alice.finish();
}

fn inodes() -> Vec<u8> {
    rogue::mappings("uet-")
        .into_iter()
        .flat_map(|(_, inode)| inode.to_ne_bytes())
        .collect()
}

fn a_process_cannot_use_the_rings_or_doorbells_of_another_in_its_job() {
    let _daemon = one_job_for_both();
    let alice = run_as(ALICE, |parent| {
        let (node, sink) = (Node::open(&Setup::default()), number(0));
        let (_region, _counter) = (node.expose(&sink, KEY), Counter::new(&node.domain));
        node.learn(&node.name());
        let held = node.write(&number(1), KEY).flags(FI_MORE).post();
        parent.send(&inodes());
        parent.receive_away();
        // Had its doorbell been rung, the write would have landed.
        assert_eq!(sink.word(), 0);
        node.write(&number(1), KEY).done();
        held.done();
        node.assert_works_with(&node);
    });
    let hers = alice.receive();
    run_as(BOB, |_| {
        let (rogue, node) = Rogue::open(&Setup::default());
        assert!(
            inodes()
                .chunks(8)
                .all(|his| hers.chunks(8).all(|inode| inode != his))
        );
        assert!(std::fs::read_dir(format!("/proc/{}/fd", alice.pid())).is_err());
        // Handles count up from 1 over the whole NIC, and hers were made first.
        let (endpoint, region, counter) = (EndpointId(1), RegionId(1), CounterId(1));
        let answers = [
            rogue.command(&DestroyRegion { region }),
            rogue.command(&DestroyEndpoint { endpoint }),
            rogue.command(&DestroyCq { cq: CqId(1) }),
            rogue.command(&DestroyCounter { counter }),
            rogue.command(&UpdateCounter {
                counter,
                value: 1,
                ..Default::default()
            }),
            rogue.command(&CreateRegion {
                endpoint,
                scope: JobScope::ENDPOINT,
                ..Default::default()
            }),
        ];
        assert_eq!(answers.map(Result::err), [Some(Status::BAD_HANDLE); 6]);
        // His own differ from hers in nothing but the owner.
        assert!(
            rogue
                .command(&DestroyEndpoint {
                    endpoint: EndpointId(2)
                })
                .is_ok()
        );
        rogue
            .bar
            .slice(PAGE, PAGE)
            .set(&3u32.to_ne_bytes().repeat(PAGE / 4));
        rogue.wake_nic();
        rogue::leave(node);
    })
    .finish();
    alice.announce("check");
    alice.finish();
}

fn a_job_written_by_hand_is_refused() {
    let daemon = Daemon::start(&[]);
    daemon.job(&format!("add {RED} --user 0"));
    daemon.job(&format!("add {BLUE} --user {BOB}"));
    let (victim, memory) = (Node::open(&in_job(RED)), number(0));
    let (_region, name) = (victim.expose(&memory, KEY), victim.name());
    // It has a process of its own, since its error leaves the victim's address in a ring too.
    run_as(BOB, |_| {
        let node = Node::open(&Setup::default());
        node.learn(&name);
        node.write(&number(1), KEY).refused(Refusal::BAD_PID);
    })
    .finish();
    run_as(BOB, |_| {
        let (rogue, node) = Rogue::open(&Setup::default());
        node.learn(&name);
        // A transmit descriptor takes its job from the address vector entry that it names.
        let is_victim =
            |entry: &AvEntry| (entry.address.port, entry.address.pid) == (name.port(), name.pid());
        rogue.edit(is_victim, |entry| entry.job = JobId(RED));
        for request in [
            node.write(&number(1), KEY),
            node.read(&number(0), KEY),
            node.send(&number(1)).tag(0),
        ] {
            assert_mentions(&request.fails(FI_EACCES).sentence, "has not been granted");
        }
        let (job, endpoint) = (JobId(RED), EndpointId(2));
        let answers = [
            rogue.command(&HoldJob { job }),
            rogue.command(&AddEndpointJob { endpoint, job }),
            rogue.command(&CreateRegion {
                job,
                scope: JobScope::ONE,
                ..Default::default()
            }),
        ];
        assert_eq!(answers.map(Result::err), [Some(Status::JOB_DENIED); 3]);
        assert!(rogue.command(&HoldJob { job: JobId(BLUE) }).is_ok());
        rogue::leave(node);
    })
    .finish();
    assert_eq!(
        (memory.word(), victim.peek(0).post().wait().err),
        (0, FI_ENOMSG)
    );
}
