//! Packets made by hand, and sent to the test's own endpoints from a plain UDP socket.

use uet_api_tests::prelude::*;
use uet_wire::U24;
use uet_wire::pds::{self, Flags, NextHeader};
use uet_wire::ses::{self, Opcode, RequestFlags, RequestStart, ReturnCode};
use zerocopy::IntoBytes;

use super::by_hand::*;
use crate::cases::*;

tests! {
    each_wrong_request_gets_its_return_code.lossless(),
    a_repeated_packet_runs_once,
    rudi_runs_every_copy_but_only_where_the_key_allows.plain(NO_RUDI),
    an_optimized_key_travels_as_the_index,
    a_malformed_packet_is_counted_and_dropped.lossless(),
    noise_harms_nothing,
    a_congestion_mark_is_echoed,
    a_flood_of_syns_stays_under_its_cap.nic_each().plain("a syn opens no PDC before its round trip"),
}

fn each_wrong_request_gets_its_return_code() {
    for absolute in [false, true] {
        let node = Node::open(&Setup {
            absolute: Some(absolute),
            ..in_the_job()
        });
        // With a neighbour in the other mode, only the index is wrong in a request of that mode.
        let _neighbour = Node::open_in(
            &node.domain,
            &Setup::with(|setup| setup.absolute = Some(!absolute)),
        );
        let (mut peer, good, target) = (RawPeer::new(&node), write_to(&node), Buffer::new(8));
        let read_only = node.domain.register(&target).key(1).access(FI_REMOTE_READ);
        let regions = [node.expose(&target, KEY), read_only.open_on(&node).unwrap()];
        let other_job = if absolute {
            ReturnCode::BAD_MKEY
        } else {
            ReturnCode::BAD_JOB_ID
        };
        let cases = [
            (
                changed(good, |bad| bad.start.flags ^= RequestFlags::RELATIVE.bits()),
                ReturnCode::BAD_INDEX,
            ),
            (
                changed(good, |bad| bad.start.job_id = U24::new(JOB + 1)),
                other_job,
            ),
            (
                changed(good, |bad| bad.start.pid_on_fep = 0xFFF.into()),
                ReturnCode::BAD_PID,
            ),
            (
                changed(good, |bad| bad.start.resource_index = 0xFFF.into()),
                ReturnCode::BAD_INDEX,
            ),
            (
                changed(good, |bad| bad.match_bits = 2.into()),
                ReturnCode::BAD_MKEY,
            ),
            (
                changed(good, |bad| bad.match_bits = 1.into()),
                ReturnCode::OP_VIOLATION,
            ),
            (
                changed(good, |bad| bad.buffer_offset = 1.into()),
                ReturnCode::BAD_ADDR,
            ),
            (
                changed(good, |bad| bad.buffer_offset = (u64::MAX - 3).into()),
                ReturnCode::BAD_ADDR,
            ),
            (
                changed(good, |bad| bad.start.opcode = 0x30),
                ReturnCode::UNSUPPORTED_OP,
            ),
        ];
        for (request, code) in &cases {
            let before = node.domain.statistic("refusals");
            assert_eq!(peer.ask(request), *code, "{request:?}");
            assert!(node.domain.statistic("refusals") > before);
            target.assert_zero();
        }
        assert_eq!(peer.ask(&good), ReturnCode::OK);
        target.assert_bytes(&VALUE);
        target.fill(0);
        drop(regions);
        assert_eq!(peer.ask(&good), ReturnCode::BAD_MKEY);
        target.assert_zero();
    }
}

fn a_repeated_packet_runs_once() {
    let node = Node::open(&in_the_job());
    let (mut peer, target) = (RawPeer::new(&node), Buffer::new(8));
    let _region = node.expose(&target, KEY);
    let packet = peer.standard(&write_to(&node), &VALUE);
    assert_eq!(peer.verdict(&packet), ReturnCode::OK);
    target.fill(0);
    let before = node.domain.statistic("drop_duplicate");
    assert_eq!(peer.verdict(&packet), ReturnCode::OK);
    assert!(node.domain.statistic("drop_duplicate") > before);
    target.assert_zero();
}

fn rudi_runs_every_copy_but_only_where_the_key_allows() {
    const SAFE: u64 = (KEY + 1) | FI_UET_KEY_IDEMPOTENT_SAFE;
    let node = Node::open(&in_the_job());
    let (peer, target, mut space) = (RawPeer::new(&node), Buffer::new(8), [0; 100]);
    let _regions = [node.expose(&target, KEY), node.expose(&target, SAFE)];
    let mut ask = |opcode: Opcode, key: u64| {
        let request = changed(write_to(&node), |request| {
            (request.start.opcode, request.match_bits) = (opcode.0, key.into())
        });
        // Type 4 with a standard request, and packet id 0x01020304.
        peer.send(&[&[0x21, 0x80, 0, 0, 1, 2, 3, 4], request.as_bytes(), &VALUE].concat());
        let len = wait::value("a response", || peer.socket.recv(&mut space).ok());
        assert_eq!(
            (len, &space[..8]),
            (20, &[0x2A, 0x00, 0, 0, 1, 2, 3, 4][..])
        );
        ReturnCode(space[9])
    };
    assert_eq!(ask(Opcode::WRITE, KEY), ReturnCode::OP_VIOLATION);
    assert_eq!(
        ask(Opcode::WRITE, KEY | FI_UET_KEY_IDEMPOTENT_SAFE),
        ReturnCode::BAD_MKEY
    );
    assert_eq!(ask(Opcode::SEND, SAFE), ReturnCode::UNSUPPORTED_OP);
    for _ in 0..2 {
        target.assert_zero();
        assert_eq!(ask(Opcode::WRITE, SAFE), ReturnCode::OK);
        target.assert_bytes(&VALUE);
        target.fill(0);
    }
    assert!(!is_embedded() || node.domain.statistic("pdcs_open") == 0);
}

fn an_optimized_key_travels_as_the_index() {
    let node = Node::open(&in_the_job());
    let (mut peer, target) = (RawPeer::new(&node), Buffer::new(8));
    let _region = node.expose(&target, 0xABC | FI_UET_KEY_OPTIMIZED);
    let request = |rkey: u16| {
        changed(write_to(&node), |request| {
            request.start.resource_index = rkey.into();
            request.match_bits = (u64::from(rkey) | FI_UET_KEY_OPTIMIZED).into();
        })
    };
    assert_eq!(peer.ask(&request(0xABD)), ReturnCode::BAD_MKEY);

    // The small header has its length in the message id.
    let start = RequestStart {
        message_id: 8.into(),
        ..request(0xABC).start
    };
    let small = ses::SmallRequest {
        start,
        ..Default::default()
    };
    let packet = peer.packet(NextHeader::SMALL_REQUEST, small.as_bytes(), &[1; 8]);
    assert_eq!(peer.verdict(&packet), ReturnCode::OK);
    target.assert_bytes(&[1; 8]);

    assert_eq!(peer.ask(&request(0xABC)), ReturnCode::OK);
    target.assert_bytes(&VALUE);
}

fn a_malformed_packet_is_counted_and_dropped() {
    let (a, b) = pair_with(&in_the_job());
    let (mut peer, good, target) = (RawPeer::new(&b), write_to(&b), Buffer::new(64));
    let _region = b.expose(&target, KEY);
    // Cut at every byte of the headers, and of the payload that they announce.
    let mut packets: Vec<_> = (1..12 + 44 + 8)
        .map(|len| peer.standard(&good, &VALUE)[..len].to_vec())
        .collect();
    packets.extend([
        vec![0; 64],
        vec![0xFF; 64],
        peer.packet(NextHeader(9), good.as_bytes(), &VALUE),
        peer.standard(&good, &[1; 9]),
        peer.standard(&changed(good, |bad| bad.start.flags |= 0x80), &VALUE),
        peer.standard(&changed(good, |bad| bad.set_position(4, 8)), &VALUE),
        peer.standard(
            &changed(good, |bad| bad.set_position(u32::MAX - 3, 8)),
            &VALUE,
        ),
    ]);
    let mut nameless = peer.standard(&good, &VALUE);
    nameless[8..10].fill(0);
    for packet in packets.iter().chain([&nameless]) {
        let before = b.domain.statistic("drop_malformed");
        peer.send(packet);
        wait::until(&format!("{packet:02x?} to be counted"), || {
            b.domain.statistic("drop_malformed") > before
        });
        target.assert_zero();
    }
    a.assert_works_with(&b);
}

fn a_flood_of_syns_stays_under_its_cap() {
    const MOST_PDCS: u64 = 32_768;
    let (a, b) = pair_with(&in_the_job());
    a.assert_works_with(&b);
    // Each is the first part of a write that is refused, so it leaves a message and a response.
    let request = changed(write_to(&b), |request| {
        (request.start.flags, request.request_length) =
            (request.start.flags & !RequestFlags::EOM.bits(), 16.into())
    });
    let before = usage::resident_with_nics();
    let mut peers = [(); 4].map(|()| RawPeer::new(&b));
    // On a slow machine the oldest PDCs may be forgotten before the flood ends.
    let mut most_open = 0;
    for peer in &mut peers {
        for _ in 0..250 {
            let goal = b.domain.statistic("rx_packets") + 100;
            for _ in 0..100 {
                let packet = peer.standard(&request, &VALUE);
                peer.send(&packet);
            }
            wait::until("the syns to be read", || {
                b.domain.statistic("rx_packets") >= goal
            });
            most_open = most_open.max(b.domain.statistic("pdcs_open"));
        }
        assert!(most_open <= MOST_PDCS + 1);
        assert!(
            usage::resident_with_nics() - before < 64 * MIB,
            "memory grew by {} bytes",
            usage::resident_with_nics() - before
        );
    }
    assert!(most_open >= MOST_PDCS && b.domain.statistic("tx_nacks") > 0);
    a.assert_works_with(&b);
}

fn a_congestion_mark_is_echoed() {
    let node = Node::open(&in_the_job());
    let _region = node.expose(&Buffer::new(PAGE), KEY);
    for (ecn, marked) in [(0b10, false), (0b11, true)] {
        let mut peer = RawPeer::new(&node);
        rustix::net::sockopt::set_ip_tos(&peer.socket, ecn).unwrap();
        let packet = peer.standard(&write_to(&node), &VALUE);
        peer.send(&packet);
        let answer = wait::value("an acknowledgement", || peer.receive());
        let Ok((pds::Header::Ack(ack, ..), _)) = pds::Header::parse(&answer) else {
            panic!("{answer:02x?} is no acknowledgement");
        };
        assert_eq!(ack.prologue.has(Flags::MARKED), marked);
    }
}

fn noise_harms_nothing() {
    let (a, b) = pair_with(&in_the_job());
    let (mut peer, mut random, space) = (RawPeer::new(&b), random(), Buffer::new(3 * PAGE));
    let _region = b.expose(&space.slice(PAGE, PAGE), KEY);
    for _ in 0..400 {
        for _ in 0..25 {
            let request = changed(write_to(&b), |request| {
                request.start.opcode = random.u8(..16)
            });
            let mut packet =
                peer.standard(&request, &pattern(1, 0, [0, 8, 12, 44][random.usize(..4)]));
            for _ in 0..random.u8(..4) {
                let at = random.usize(..packet.len());
                packet[at] =
                    [0, 0xFF, random.u8(..), packet[at] ^ 1 << random.u8(..8)][random.usize(..4)];
            }
            peer.send(&packet);
        }
        a.deliver(&b, 100);
    }
    // Some of it is valid, and may write to the region and say so, but never beside it.
    b.cq.drain();
    space.slice(0, PAGE).assert_zero();
    space.tail(2 * PAGE).assert_zero();
}
