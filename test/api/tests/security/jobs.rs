//! A job's key is good for that job and no other.

use uet_api_tests::prelude::*;
use uet_regmap::ids::JobId;
use uet_tss::{Keyring, Scope};
use uet_wire::pds::{Flags, NextHeader, PacketType, Prologue};
use uet_wire::ses::{Opcode, ReturnCode};
use zerocopy::IntoBytes;

use super::*;
use crate::cases::*;
use crate::failures::by_hand::*;

tests! {
    one_jobs_key_cannot_name_another,
    nor_can_it_in_a_datagram,
    a_job_without_a_key_is_refused_with_the_remedy.env("FI_LOG_LEVEL", "warn"),
    an_absolute_service_admits_the_jobs_whose_keys_it_has.any_link().short_timeout(),
    so_does_an_endpoint_with_several_jobs.libfabric2().short_timeout(),
}

const RED: u32 = 1001;
const BLUE: u32 = 1002;
const GREEN: u32 = 1003;

fn one_jobs_key_cannot_name_another() {
    let site = turn_tss_on();
    let (node, memory, sink) = (Node::open(&in_the_job()), number(0), number(0));
    let (_region, receive) = (node.expose(&memory, KEY), node.recv(&sink).tag(1).post());
    let requests = [
        write_to(&node),
        changed(write_to(&node), |send| tagged(send, 1)),
    ];
    let holder_of = |keyring| RawPeer::toward(node.name().fep(), Cipher::with(keyring));
    let red = keys::derived(&site, &[RED]);

    // The key is red's, and the SDI is not.
    let key = red.get(Scope::Job(JobId(RED))).unwrap().clone();
    let peer = holder_of(Keyring::of(Scope::Job(JobId(JOB)), key));
    for request in &requests {
        let header = syn(1, NextHeader::STANDARD_REQUEST);
        peer.send_as_they_are(&[[header.as_bytes(), request.as_bytes(), &VALUE].concat()]);
    }
    await_count(&node, "drop_auth", 2);
    assert_eq!(node.domain.statistic("tx_packets"), 0);

    // The PDCs are red's by right, and the job in the SES header is not.
    let mut peer = holder_of(red);
    peer.job = RED;
    for request in &requests {
        let packet = peer.standard(request, &VALUE);
        peer.send(&packet);
    }
    await_count(&node, "drop_binding", 2);
    assert_eq!(node.domain.statistic("pdcs_open"), 2);
    receive.assert_pending();
    [&memory, &sink].into_iter().for_each(Buffer::assert_zero);

    let mut peer = holder_of(keys::derived(&site, &[JOB]));
    assert_eq!(
        requests.map(|request| peer.ask(&request)),
        [ReturnCode::OK; 2]
    );
    receive.done();
    [memory, sink].iter().for_each(|it| it.assert_bytes(&VALUE));
}

fn nor_can_it_in_a_datagram() {
    let site = turn_tss_on();
    let setup = Setup {
        job: Some(JOB),
        ..datagram_setup()
    };
    let (node, sink) = (Node::open(&setup), number(0));
    let send = changed(write_to(&node), |send| {
        send.start.opcode = Opcode::DATAGRAM_SEND.0
    });
    let header = Prologue::new(
        PacketType::UUD_REQ,
        NextHeader::STANDARD_REQUEST,
        Flags::empty(),
    );
    let send_as = |job| {
        let mut peer = RawPeer::toward(
            node.name().fep(),
            Cipher::with(keys::derived(&site, &[job])),
        );
        peer.job = job;
        peer.send_as_they_are(&[[header.as_bytes(), &[0; 2], send.as_bytes(), &VALUE].concat()]);
    };
    let receive = node.recv(&sink).post();
    send_as(RED);
    await_count(&node, "drop_binding", 1);
    receive.assert_pending();
    send_as(JOB);
    receive.done();
    sink.assert_bytes(&VALUE);
}

fn a_job_without_a_key_is_refused_with_the_remedy() {
    KeyFile::of(&keys::derived(&keys::random(), &[RED, BLUE])).choose();
    // The first job of the file is the default.
    let (unnamed, red) = (Node::open(&Setup::default()), Node::open(&in_job(RED)));
    unnamed.meet(&red);
    unnamed.assert_works_with(&red);
    let in_endpoint = Setup::with(|setup| setup.endpoint_job = Some(GREEN));
    let (errors, log) = process::logged(|| {
        [
            Domain::with_info(in_job(GREEN).info().unwrap()).err(),
            Node::new(&unnamed.domain, &in_endpoint).enable().err(),
        ]
    });
    assert_eq!(errors, [Some(FI_EACCES); 2]);
    assert_mentions(&log, "no key for job 1003. `uetctl key derive`");
}

/// Opens a server that has the keys of red and blue. Those jobs can write to it, and green cannot.
fn admits_red_and_blue(setup: &Setup, expose: impl Fn(&Node, &Buffer) -> Region) -> Node {
    let site = keys::random();
    let open = |jobs: &[u32], setup: &Setup| {
        KeyFile::of(&keys::derived(&site, jobs)).choose();
        Node::open(setup)
    };
    let (server, memory) = (open(&[RED, BLUE], setup), Buffer::new(24));
    let _region = expose(&server, &memory);
    for (index, job) in [RED, BLUE, GREEN].into_iter().enumerate() {
        let (client, has_key) = (open(&[job], &Setup::default()), job != GREEN);
        client.learn(&server.name());
        let write = client.write(&number(1), KEY).at(8 * index as u64).post();
        assert_eq!(write.wait().err, if has_key { 0 } else { FI_ETIMEDOUT });
        assert_eq!(memory.tail(8 * index).word(), u64::from(has_key));
        assert_eq!(server.domain.statistic("drop_auth") == 0, has_key);
    }
    server
}

fn an_absolute_service_admits_the_jobs_whose_keys_it_has() {
    let setup = Setup::with(|setup| setup.absolute = Some(true));
    admits_red_and_blue(&setup, |server, memory| server.expose(memory, KEY));
}

fn so_does_an_endpoint_with_several_jobs() {
    let setup = Setup::with(|setup| setup.av_jobs = vec![RED, BLUE]);
    let server = admits_red_and_blue(&setup, |server, memory| {
        let region = server.domain.register(memory).key(KEY);
        (region.jobs_of(&server.av, FI_ADDR_UNSPEC).open_on(server)).unwrap()
    });
    let spare = Av::open(&server.domain, FI_AV_TABLE).unwrap();
    assert_eq!(spare.insert_key(&job_key(GREEN)), Err(FI_EACCES));
}
