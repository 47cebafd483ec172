//! Every SES header and opcode, in literal bytes, with the NIC as their target.

use uet_api_tests::prelude::*;

use super::literal::*;
use crate::cases::*;

tests! {
    the_address_claims_the_three_profiles_and_the_small_header,
    each_header_writes_and_reads.one_host().plain(IN_CLEAR),
    each_header_runs_atomics.one_host().plain(IN_CLEAR),
    each_atomic_operation_has_its_number.one_host().plain(IN_CLEAR),
    each_datatype_has_its_number.one_host().plain(IN_CLEAR),
    a_truncated_send_is_told_how_much_fitted.one_host().plain(IN_CLEAR),
    the_rest_of_a_message_to_a_closed_endpoint_is_cancelled.one_host().plain(IN_CLEAR),
    sends_come_with_either_header.one_host().plain(IN_CLEAR),
    a_datagram_comes_with_either_header.one_host().plain(IN_CLEAR),
    rudi_takes_short_headers.one_host().plain(IN_CLEAR),
    an_opcode_that_its_header_cannot_carry_is_refused.one_host().plain(IN_CLEAR),
    each_refusal_has_its_return_code.one_host().plain(IN_CLEAR),
    a_message_in_error_touches_no_memory.one_host().plain(IN_CLEAR),
    every_response_to_a_deferred_send_repeats_the_first.one_host().plain(IN_CLEAR),
    a_rendezvous_of_any_size_is_read.one_host().plain(IN_CLEAR),
    tagged_atomics_match_a_receive.one_host().plain(IN_CLEAR),
}

const OPTIMIZED: u64 = FI_UET_KEY_OPTIMIZED | 0x789;
const WORD: &str = "0102030405060708";
const ZERO: &str = "0000000000000000";
/// The initiator field, and [`KEY`].
const FROM: &str = "00123456";
const AT_KEY: &str = "000000000000c0de";

/// A whole message, with message id 7 and relative addressing.
fn standard(peer: &Peer, opcode: &str, offset: u64, bits: &str, length: u32) -> String {
    let to = &peer.to_node;
    format!("{opcode} 0b 0007 {to} {offset:016x} {FROM} {bits} {ZERO} {length:08x}")
}

fn medium(peer: &Peer, opcode: &str, offset: u64, bits: &str, length: u16) -> String {
    format!(
        "{opcode} 0b {length:04x} {} {offset:016x} {FROM} {bits}",
        peer.to_node
    )
}

/// For [`OPTIMIZED`].
fn small(node: &Node, opcode: &str, offset: u64, length: u16) -> String {
    let pid = node.name().pid();
    format!("{opcode} 0b {length:04x} 00 0a0b0c {pid:04x} 0789 {offset:016x}")
}

/// A request for the region of [`exposed`] in each format, with its `next_hdr`.
fn in_each_format(
    node: &Node,
    peer: &Peer,
    opcode: &str,
    offset: u64,
    length: u16,
) -> [(u8, String); 3] {
    [
        (
            STANDARD,
            standard(peer, opcode, offset, AT_KEY, length.into()),
        ),
        (MEDIUM, medium(peer, opcode, offset, AT_KEY, length)),
        (SMALL, small(node, opcode, offset, length)),
    ]
}

fn exposed(node: &Node) -> (Peer, Buffer, [Region; 2]) {
    let target = Buffer::new(64);
    let regions = [KEY, OPTIMIZED].map(|key| node.expose(&target, key));
    (Peer::of(node), target, regions)
}

/// A response with no data, to a request with this header.
fn response(next: u8, start: &str, length: u32) -> String {
    let id = if next == STANDARD { "0007" } else { "0000" };
    format!("{start} {id} 00 0a0b0c {length:08x}")
}

/// Checks all the data of a read or a fetch, for the request with `psn`.
#[track_caller]
fn assert_data(packet: &Arrived, (next, psn): (u8, u32), data: &str) {
    let len = data.len() / 2;
    match next {
        STANDARD => packet.assert_is(
            DATA_RESPONSE,
            &format!("0201 0007 00 0a0b0c 0007 {len:04x} {len:08x} 00000000 {data}"),
        ),
        _ => packet.assert_is(
            SMALL_DATA,
            &format!("0201 {len:04x} 00 0a0b0c {psn:08x} {data}"),
        ),
    }
}

fn the_address_claims_the_three_profiles_and_the_small_header() {
    let name = Node::open(&Setup::default()).name();
    assert_eq!((name.0[2] & 1, &name.0[4..6]), (1, &HPC.to_ne_bytes()[..]));
}

fn each_header_writes_and_reads() {
    let node = Node::open(&setup());
    let (mut peer, target, _regions) = exposed(&node);
    for (next, no_op) in in_each_format(&node, &peer, "00", 0, 0) {
        peer.ask(next, &no_op)
            .assert_is(RESPONSE, &response(next, "0001", 0));
    }
    for (next, write) in in_each_format(&node, &peer, "01", 8, 8) {
        target.set(&[0; 64]);
        let ack = peer.ask(next, &format!("{write} {WORD}"));
        ack.assert_is(RESPONSE, &response(next, "0001", 8));
        target
            .slice(0, 24)
            .assert_bytes(&bytes(&[ZERO, WORD, ZERO].concat()));
    }
    // Up to 16 bytes ride in the ACK.
    for (next, read) in in_each_format(&node, &peer, "02", 0, 16) {
        let ack = peer.ask(next, &read);
        assert_data(&ack, (next, ack.psn), &[ZERO, WORD].concat());
    }
    for (next, read) in in_each_format(&node, &peer, "02", 0, 17) {
        let ack = peer.ask(next, &read);
        ack.assert_is(RESPONSE, &response(next, "0001", 17));
        let data = peer.request();
        assert_data(&data, (next, ack.psn), &[ZERO, WORD, "00"].concat());
    }
}

fn each_header_runs_atomics() {
    let node = Node::open(&setup());
    let (mut peer, target, _regions) = exposed(&node);
    // SUM of a u64, which travels big-endian.
    for (next, sum) in in_each_format(&node, &peer, "03", 0, 8) {
        let ack = peer.ask(next, &format!("{sum} 02 07 00 00 0000000000000100"));
        ack.assert_is(RESPONSE, &response(next, "0001", 8));
    }
    for (count, (next, fetch)) in (0..).zip(in_each_format(&node, &peer, "04", 0, 8)) {
        let ack = peer.ask(next, &format!("{fetch} 02 07 00 00 0000000000000001"));
        assert_data(&ack, (next, ack.psn), &format!("00000000000003{count:02x}"));
    }
    // CSWAP: the compare value and then the new one, each right-aligned in 16 bytes.
    for (old, (next, swap)) in (0x303..).zip(in_each_format(&node, &peer, "04", 0, 32)) {
        let ack = peer.ask(
            next,
            &format!("{swap} 0d 07 00 00 {old:032x} {:032x}", old + 1),
        );
        assert_data(&ack, (next, ack.psn), &format!("{old:016x}"));
    }
    assert_eq!(target.slice(0, 8).word(), 0x306);
}

fn each_atomic_operation_has_its_number() {
    let node = Node::open(&setup());
    let (mut peer, target, _regions) = exposed(&node);
    let mut run = |opcode: usize, operands: String| {
        target.set(&[12; 64]);
        let header = standard(&peer, "04", 0, AT_KEY, operands.len() as u32 / 2);
        let ack = peer.ask(
            STANDARD,
            &format!("{header} {opcode:02x} 01 00 00 {operands}"),
        );
        assert_data(&ack, (STANDARD, 0), "0c");
        target.slice(0, 8).word().to_ne_bytes()[0]
    };
    // Of 12 and 10: MIN, MAX, SUM, DIFF, PROD, LOR, LAND, BOR, BAND, LXOR, BXOR, READ and WRITE.
    let results = Vec::from_iter((0..=0x0C).map(|opcode| run(opcode, "0a".into())));
    assert_eq!(results, [10, 12, 22, 2, 120, 1, 1, 14, 8, 0, 6, 12, 10]);
    // CSWAP with =, !=, <=, <, >= and >, and MSWAP, for a compare value of 11, 12 and 13.
    let swap =
        |opcode| [11, 12, 13].map(|compare| run(opcode, format!("{compare:032x}{:032x}", 3)));
    let results = Vec::from_iter((0x0D..=0x13).map(swap));
    assert_eq!(
        results,
        [
            [12, 3, 12],
            [3, 12, 3],
            [3, 3, 12],
            [3, 12, 12],
            [12, 3, 3],
            [12, 12, 3],
            [7, 0, 1]
        ]
    );
}

fn each_datatype_has_its_number() {
    let node = Node::open(&setup());
    let (mut peer, target, _regions) = exposed(&node);
    let mut fetch = |opcode: &str, datatype: usize, operand: &str, old: &str| {
        let header = standard(&peer, "04", 0, AT_KEY, operand.len() as u32 / 2);
        let ack = peer.ask(
            STANDARD,
            &format!("{header} {opcode} {datatype:02x} 00 00 {operand}"),
        );
        assert_data(&ack, (STANDARD, 0), old);
    };
    // The greater of 0 and all ones shows an integer's sign.
    for (datatype, size) in (0..).zip([1, 1, 2, 2, 4, 4, 8, 8, 16, 16]) {
        let (zero, ones) = ("00".repeat(size), "ff".repeat(size));
        target.set(&[0; 64]);
        fetch("01", datatype, &ones, &zero);
        fetch(
            "0b",
            datatype,
            &zero,
            if datatype % 2 == 0 { &zero } else { &ones },
        );
    }
    for (datatype, one, two) in [
        (0x0A, "3f800000", "40000000"),
        (0x0B, "3ff0000000000000", "4000000000000000"),
        (0x0C, "3f8000003f800000", "4000000040000000"),
        (
            0x0D,
            "3ff00000000000003ff0000000000000",
            "40000000000000004000000000000000",
        ),
        (0x10, "3f80", "4000"),
        (0x11, "3c00", "4000"),
    ] {
        target.set(&[0; 64]);
        for old in [&"0".repeat(one.len()), one, two] {
            fetch("02", datatype, one, old);
        }
    }
    // Only the size of a long double is the same on every processor.
    target.set(&[0; 64]);
    for (datatype, zero) in [(0x0E, ZERO.repeat(2)), (0x0F, ZERO.repeat(4))] {
        fetch("0b", datatype, &zero, &zero);
    }
}

fn a_truncated_send_is_told_how_much_fitted() {
    let node = Node::open(&setup());
    let (mut peer, sink) = (Peer::of(&node), Buffer::new(5));
    let receives = [&sink, &sink, &Buffer::new(0)].map(|it| node.recv(it).post());
    let (to, whole) = (peer.to_node.clone(), |peer: &Peer, opcode| {
        format!("{} {WORD}", standard(peer, opcode, 0, ZERO, 8))
    });
    let part = |flags, position| {
        format!("05 {flags} 0007 {to} {ZERO} {FROM} {ZERO} {position} 00000010 {WORD}")
    };
    let [first, last] = peer.ask_each(STANDARD, [part("09", ZERO), part("0a", "0000000800000008")]);
    for ack in [first, last, peer.ask(STANDARD, &whole(&peer, "05"))] {
        ack.assert_is(RESPONSE, &response(STANDARD, "0101", 5));
    }
    // A length of 0 would make the sender of a deferrable send wait.
    let ack = peer.ask(STANDARD, &whole(&peer, "08"));
    ack.assert_is(RESPONSE, &response(STANDARD, "0001", 8));
    receives.iter().for_each(|it| _ = it.fails(FI_ETRUNC));
    sink.assert_bytes(&bytes(WORD)[..5]);
}

fn the_rest_of_a_message_to_a_closed_endpoint_is_cancelled() {
    let bystander = Node::open(&setup());
    let node = Node::new(&bystander.domain, &setup());
    node.enable().unwrap();
    let mut peer = Peer::of(&node);
    let packet = |flags: &str, offset: u16, position: &str| {
        let pds = format!("{:04x} {offset:08x} 0001 {offset:04x}", !offset);
        let ses = format!(
            "05 {flags} 0007 {} {ZERO} {FROM} {ZERO} {position} 00000010 {WORD}",
            peer.to_node
        );
        format!("{pds} {ses}")
    };
    let (first, last) = (packet("09", 0, ZERO), packet("0a", 1, "0000000800000008"));
    peer.send(RUD, STANDARD, 0x0C, &first);
    peer.ack_of(0);
    drop(node);
    peer.send(RUD, STANDARD, 0x0C, &last);
    peer.ack_of(1)
        .assert_is(RESPONSE, &response(STANDARD, "011e", 0));
}

fn sends_come_with_either_header() {
    let node = Node::open(&setup());
    let (mut peer, tag) = (Peer::of(&node), "1122334455667788");
    let (to, data) = (peer.to_node.clone(), "8123456789abcdef");
    for (opcode, bits) in [("05", ZERO), ("09", tag)] {
        for (next, header, wanted_data) in [
            (STANDARD, standard(&peer, opcode, 0, bits, 8), 0),
            (MEDIUM, medium(&peer, opcode, 0, bits, 8), 0),
            (
                STANDARD,
                format!("{opcode} 0f 0007 {to} {ZERO} {FROM} {bits} {data} 00000008"),
                DATA,
            ),
            // With hd, the data takes the place of the buffer offset.
            (
                MEDIUM,
                format!("{opcode} 0f 0008 {to} {data} {FROM} {bits}"),
                DATA,
            ),
        ] {
            let (sink, wanted_tag) = (
                Buffer::new(8),
                (bits == tag).then_some(0x1122_3344_5566_7788),
            );
            let receive = node.recv(&sink).tag_if(wanted_tag).post();
            let ack = peer.ask(next, &format!("{header} {WORD}"));
            ack.assert_is(RESPONSE, &response(next, "0001", 8));
            let entry = receive.done();
            assert_eq!(
                (entry.len, entry.tag, entry.data),
                (8, wanted_tag.unwrap_or(0), wanted_data)
            );
            sink.assert_bytes(&bytes(WORD));
        }
    }
}

fn a_datagram_comes_with_either_header() {
    let node = Node::open(&Setup {
        job: setup().job,
        ..datagram_setup()
    });
    let peer = Peer::of(&node);
    for (next, header) in [
        (STANDARD, standard(&peer, "07", 0, ZERO, 8)),
        (MEDIUM, medium(&peer, "07", 0, ZERO, 8)),
    ] {
        let sink = Buffer::new(8);
        let receive = node.recv(&sink).post();
        peer.send(UUD, next, 0, &format!("0000 {header} {WORD}"));
        receive.done();
        sink.assert_bytes(&bytes(WORD));
    }
}

fn rudi_takes_short_headers() {
    let node = Node::open(&setup());
    let (mut peer, target) = (Peer::of(&node), Buffer::new(8));
    let _region = node.expose(&target, OPTIMIZED | FI_UET_KEY_IDEMPOTENT_SAFE);
    let written = peer.ask_by_rudi(SMALL, &format!("{} {WORD}", small(&node, "01", 0, 8)));
    written.assert_is(RESPONSE, &response(SMALL, "0001", 8));
    let read = peer.ask_by_rudi(SMALL, &small(&node, "02", 0, 8));
    assert_data(&read, (SMALL, 0x0102_0304), WORD);

    let (key, _region) = (
        "8000000000000001",
        node.expose(&target, 1 | FI_UET_KEY_IDEMPOTENT_SAFE),
    );
    for (next, read) in [
        (MEDIUM, medium(&peer, "02", 0, key, 8)),
        (STANDARD, standard(&peer, "02", 0, key, 8)),
    ] {
        assert_data(&peer.ask_by_rudi(next, &read), (next, 0x0102_0304), WORD);
        // The ie flag.
        let void = peer.ask_by_rudi(next, &read.replacen("0b", "1b", 1));
        void.assert_is(RESPONSE, &response(next, "0123", 0));
    }
}

fn an_opcode_that_its_header_cannot_carry_is_refused() {
    let node = Node::open(&setup());
    let (mut peer, target, _regions) = exposed(&node);
    let with_data = format!("01 0f 0008 {} {ZERO} {FROM} {AT_KEY}", peer.to_node);
    for (next, header) in [
        (SMALL, small(&node, "05", 0, 8)),
        (SMALL, small(&node, "09", 0, 8)),
        (MEDIUM, medium(&peer, "08", 0, ZERO, 8)),
        (MEDIUM, medium(&peer, "30", 0, AT_KEY, 8)),
        (MEDIUM, with_data),
    ] {
        let ack = peer.ask(next, &format!("{header} {WORD}"));
        ack.assert_is(RESPONSE, &response(next, "0106", 0));
    }
    target.assert_zero();
}

fn each_refusal_has_its_return_code() {
    let node = Node::open(&setup());
    let (mut peer, target, _regions) = exposed(&node);
    let (hole, read_only) = (Buffer::new(2 * PAGE), node.domain.register(&target).key(1));
    let _more = [
        read_only.access(FI_REMOTE_READ).open_on(&node).unwrap(),
        node.expose(&hole, 2),
    ];
    hole.unmap();
    let (pid, index) = (node.name().pid(), node.name().index());
    let write = |bits: u64, offset| {
        format!(
            "{} {WORD}",
            standard(&peer, "01", offset, &format!("{bits:016x}"), 8)
        )
    };
    let moved = |to: String| write(KEY, 0).replace(&peer.to_node, &to);
    let atomic = |length, rest| format!("{} {rest}", standard(&peer, "03", 0, AT_KEY, length));
    let cases = [
        (
            "05",
            format!("{} 02 07 00 00 {WORD}", standard(&peer, "0e", 0, WORD, 8)),
        ),
        (
            "06",
            format!("{} {WORD}", standard(&peer, "3f", 0, AT_KEY, 8)),
        ),
        ("08", write(2, PAGE as u64)),
        ("0f", atomic(8, "14 07 00 00 0000000000000001")),
        ("10", atomic(8, "02 e0 00 00 0000000000000001")),
        ("11", atomic(7, "02 07 00 00 00000000000001")),
        ("18", write(1, 0)),
        ("19", moved(format!("00 0a0b0c {pid:04x} 0fff"))),
        ("1a", moved(format!("00 0a0b0c 0fff {index:04x}"))),
        ("1b", moved(format!("00 0a0b0d {pid:04x} {index:04x}"))),
        ("1c", write(3, 0)),
        ("1d", write(KEY, 57)),
    ];
    for (code, request) in cases {
        let ack = peer.ask(STANDARD, &request);
        ack.assert_is(RESPONSE, &format!("01{code} 0007 00 0a0b0. 00000000"));
    }
    let too_long = peer.ask(MEDIUM, &medium(&peer, "02", 0, AT_KEY, 8193));
    too_long.assert_is(RESPONSE, &response(MEDIUM, "0107", 0));
    target.assert_zero();
    hole.map_again();

    let service = Node::open(&Setup {
        absolute: Some(true),
        ..setup()
    });
    let mut peer = Peer::of(&service);
    let stranger = peer.to_node.replace("0a0b0c", "000001");
    let ack = peer.ask(
        MEDIUM,
        &format!("05 03 0000 {stranger} {ZERO} {FROM} {ZERO}"),
    );
    ack.assert_is(RESPONSE, "0117 0000 00 000001 00000000");
}

fn a_message_in_error_touches_no_memory() {
    let node = Node::open(&setup());
    let (mut peer, target, _regions) = exposed(&node);
    for (next, write) in in_each_format(&node, &peer, "01", 0, 8) {
        // The ie flag.
        peer.ask(next, &format!("{} {WORD}", write.replacen("0b", "1b", 1)));
    }
    target.assert_zero();
    let (sink, to) = (Buffer::new(16), peer.to_node.clone());
    let receive = node.recv(&sink).post();
    let first = format!("05 09 0007 {to} {ZERO} {FROM} {ZERO} {ZERO} 00000010 {WORD}");
    let error = format!("0f 0a 0007 {to} {ZERO} {FROM} {ZERO} 0000000000000008 00000010");
    peer.ask_each(STANDARD, [first, error]);
    receive.fails(FI_ECONNABORTED);
}

fn every_response_to_a_deferred_send_repeats_the_first() {
    // The sender ends its attempt with an empty packet, or with MSG_ERROR.
    for (opcode, end, tag) in [("08", "08", None), ("0b", "0f", Some(0))] {
        let node = Node::open(&setup());
        let mut peer = Peer::of(&node);
        // The dc flag keeps the target from buffering it. The sender's token is 0xabcd.
        let packet = |opcode, flags, tokens, position: &str, payload| {
            format!(
                "{opcode} {flags} 0007 {} {tokens} {FROM} {ZERO} {position} 00000018 {payload}",
                peer.to_node
            )
        };
        let unmatched = "0000abcd 00000000";
        let attempt = [
            packet(opcode, "29", unmatched, ZERO, WORD),
            packet(opcode, "28", unmatched, "0000 0008 00000008", WORD),
            packet(end, "2a", unmatched, "0000 0000 00000010", ""),
        ];
        let restart = packet(opcode, "2b", "TOKENS", ZERO, &WORD.repeat(3));
        for ack in peer.ask_each(STANDARD, attempt) {
            ack.assert_is(RESPONSE, &response(STANDARD, "4101", 0));
        }
        let sink = Buffer::new(24);
        let receive = node.recv(&sink).tag_if(tag).post();
        let (ready, to) = (peer.request(), &peer.to_peer);
        ready.assert_is(
            STANDARD,
            &format!("0c 0b .... {to} {ZERO} ........ 0000abcd ........ {ZERO} 00000018"),
        );
        peer.accept(&ready);
        peer.ask(STANDARD, &restart.replace("TOKENS", &ready.digits(24..32)));
        receive.done();
        sink.assert_bytes(&bytes(&WORD.repeat(3)));
    }
}

fn a_rendezvous_of_any_size_is_read() {
    for (opcode, tag) in [("06", None), ("0a", Some(0))] {
        let node = Node::open(&setup());
        let (mut peer, sink) = (Peer::of(&node), Buffer::new(32));
        let receive = node.recv(&sink).tag_if(tag).post();
        // 8 eager bytes. The rest is read at generation 9, PIDonFEP 0xabc, index 0xdef and offset 0x100.
        let extension = format!("00000008 09 abcdef 0000000000000100 {AT_KEY}");
        let ack = peer.ask(
            STANDARD,
            &format!(
                "{} {extension} {WORD}",
                standard(&peer, opcode, 0, ZERO, 32)
            ),
        );
        ack.assert_is(RESPONSE, &response(STANDARD, "0001", 8));
        let read = peer.request();
        let from = format!("09 0a0b0c 0abc 0def 0000000000000108 ........ {AT_KEY}");
        read.assert_is(
            STANDARD,
            &format!("02 0b .... {from} ................ 00000018"),
        );
        peer.accept(&read);
        let (id, rest) = (read.digits(2..4), "ab".repeat(24));
        peer.return_data(
            &read,
            DATA_RESPONSE,
            &format!("0201 0001 00 0a0b0c {id} 0018 00000018 00000000 {rest}"),
        );
        assert_eq!(receive.done().len, 32);
        sink.assert_bytes(&bytes(&[WORD, &rest].concat()));
    }
}

fn tagged_atomics_match_a_receive() {
    let node = Node::open(&setup());
    let (mut peer, sink) = (Peer::of(&node), Buffer::new(16));
    let add = |opcode| {
        format!(
            "{} 02 07 00 00 0000000000000005",
            standard(&peer, opcode, 8, AT_KEY, 8)
        )
    };
    let (update, fetch) = (add("0d"), add("0e"));
    let receives = [(); 2].map(|()| node.recv(&sink).tag(KEY).post());
    peer.ask(STANDARD, &update)
        .assert_is(RESPONSE, &response(STANDARD, "0001", 8));
    assert_data(
        &peer.ask(STANDARD, &fetch),
        (STANDARD, 0),
        "0000000000000005",
    );
    receives
        .iter()
        .for_each(|receive| assert_eq!(receive.done().len, 16));
    assert_eq!([0, 8].map(|at| sink.slice(at, 8).word()), [0, 10]);
}
