//! What `FI_UET_PCAP` shows of the packets.

use std::collections::HashSet;
use std::fs;

use uet_api_tests::prelude::*;
use uet_wire::tss::Header;

use super::secrecy::{contains, secrets};
use super::*;
use crate::cases::*;

tests! {
    a_capture_holds_nothing_in_clear.shm_too(),
    no_nonce_repeats_across_resends_restarts_and_fork.shm_too(),
}

/// Makes what the test opens from now on write to a new capture.
fn capture(name: &str) -> String {
    network::require_private_run();
    let path = format!("/run/{name}.pcap");
    process::set_env("FI_UET_PCAP", &path);
    path
}

fn a_capture_holds_nothing_in_clear() {
    const TAG: u64 = 0x7A67_91C3_5E02_D8B4;
    const MEMORY_KEY: u64 = 0x5EC2_E7C0_FFEE;
    without_and_with_tss(|has_tss| {
        let path = capture(&has_tss.to_string());
        let ((a, b), memory) = (pair(), Buffer::patterned(100_000, 1));
        let (_region, sink) = (b.expose(&memory, MEMORY_KEY), Buffer::new(100_000));
        a.read(&sink, MEMORY_KEY).done();
        a.write(&Buffer::patterned(100_000, 2), MEMORY_KEY).done();
        let receive = b.recv(&sink).tag(TAG).post();
        a.send(&Buffer::patterned(100_000, 3))
            .tag(TAG)
            .data(DATA)
            .done();
        receive.done();
        let (c, d) = pair_with(&datagram_setup());
        let receive = d.recv(&sink).post();
        c.send(&Buffer::patterned(100, 4)).done();
        receive.done();

        let bytes = fs::read(path).unwrap();
        assert!(bytes.len() > 600_000, "both ends record each packet");
        let fields = [TAG, MEMORY_KEY, DATA].map(|field| field.to_be_bytes().to_vec());
        let payloads = [
            (1, 0),
            (1, 99_000),
            (2, 0),
            (2, 99_000),
            (3, 0),
            (3, 99_000),
            (4, 0),
        ];
        let payloads = payloads.map(|(seed, start)| pattern(seed, start, 8));
        for clear in fields.iter().chain(&payloads) {
            assert_eq!(contains(&bytes, clear), !has_tss, "{clear:02x?}");
        }
        for (name, secret) in keys::chosen().iter().flat_map(secrets) {
            assert!(!contains(&bytes, &secret), "{name}");
        }
    });
}

/// The TSS headers of the packets that were sent, over IPv4.
fn sent_headers(capture: &[u8]) -> Vec<Header> {
    const OUTGOING: u8 = 4;
    const BEFORE_PAYLOAD: usize = 16 + 20 + 8;
    let (mut rest, mut headers) = (&capture[24..], Vec::new());
    while let Some((record, after)) = rest.split_first_chunk::<16>() {
        let frame;
        (frame, rest) = after.split_at(u32::from_ne_bytes(*record.last_chunk().unwrap()) as usize);
        if frame[1] == OUTGOING {
            headers.push(*Header::parse(&frame[BEFORE_PAYLOAD..]).expect("a TSS header"));
        }
    }
    headers
}

fn write_from_a_fixed_port(parent: &Channel) {
    let node = Node::across(parent, &on_port(47_930));
    node.write(&Buffer::new(MIB), KEY).done();
    assert!(node.domain.statistic("resends") > 0);
}

fn no_nonce_repeats_across_resends_restarts_and_fork() {
    turn_tss_on();
    let path = capture("nonces");
    process::set_env("FI_UET_FAULTS", "drop=10%");
    let ((a, b), source) = (pair(), Buffer::new(MIB));
    let _region = b.expose(&Buffer::new(MIB), KEY);
    let children: [&dyn Fn() -> Process; 2] =
        [&|| Process::spawn(write_from_a_fixed_port), &|| {
            Process::fork(|parent| {
                assert!(a.write(&source, KEY).try_post().is_err());
                write_from_a_fixed_port(parent);
            })
        }];
    a.write(&source, KEY).done();
    for start in children.iter().flat_map(|start| [start; 2]) {
        let child = start();
        b.meet_across(&child);
        a.write(&source, KEY).done();
        child.finish();
    }
    drop((_region, a, b));
    let headers = sent_headers(&fs::read(path).unwrap());
    let nonce = |it: &Header| (it.sdi.get(), it.ssi.get(), it.epoch(), it.counter());
    let nonces: HashSet<_> = headers.iter().map(nonce).collect();
    assert!(headers.len() > 1000 && nonces.len() == headers.len());
    let senders: HashSet<_> = nonces.iter().map(|nonce| nonce.1).collect();
    assert_eq!(senders.len(), 2 + 4, "each NIC draws its own");
}
