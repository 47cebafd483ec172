//! What the NIC sends to a peer of each profile, and what it makes of every answer, in literal bytes.

use uet_api_tests::prelude::*;

use super::literal::*;
use crate::cases::*;

tests! {
    each_request_takes_the_shortest_header_that_its_peer_has.one_host().plain(IN_CLEAR),
    a_peer_that_is_inserted_again_keeps_only_the_profiles_of_both_addresses.one_host().plain(IN_CLEAR),
    reads_fetches_and_datagrams_take_short_headers_too.one_host().plain(IN_CLEAR),
    a_send_that_cannot_be_read_leaves_as_msg_error.one_host().plain(IN_CLEAR),
    read_data_comes_in_either_response_and_either_way.one_host().plain(IN_CLEAR),
    every_return_code_gives_its_error.one_host().plain(IN_CLEAR),
    a_send_with_no_match_is_sent_again.one_host().plain(IN_CLEAR),
    sends_follow_a_new_generation_in_their_order.one_host().plain(IN_CLEAR),
    an_rtr_has_its_tokens_in_either_order.one_host().plain(IN_CLEAR),
    a_tagged_atomic_goes_only_to_a_peer_that_has_it.one_host().plain(IN_CLEAR),
}

const WORD: &str = "0102030405060708";
const ZERO: &str = "0000000000000000";
const ANYONE: &str = "........";

fn with_peer(setup: &Setup, fep_cap: u16) -> (Node, Peer) {
    let node = Node::open(setup);
    let peer = Peer::of(&node);
    peer.introduce(&node, fep_cap);
    (node, peer)
}

/// Posts an operation, checks its one packet, and lets it succeed.
#[track_caller]
fn assert_sends(peer: &mut Peer, request: Request, next: u8, pattern: &str) {
    let op = request.post();
    let packet = peer.request();
    packet.assert_is(next, pattern);
    peer.accept(&packet);
    op.done();
}

fn each_request_takes_the_shortest_header_that_its_peer_has() {
    let (source, key) = (Buffer::of(&bytes(WORD)), FI_UET_KEY_OPTIMIZED | 0x789);
    let (at, at_key, data) = ("0000000000000010", "000000000000c0de", "8123456789abcdef");
    let by_index = "00 0a0b0c 0123 0789";

    let (node, mut peer) = with_peer(&setup(), HPC);
    let (to, long) = (peer.to_peer.clone(), Buffer::new(8192));
    for (request, next, pattern) in [
        (
            node.send(&source),
            MEDIUM,
            format!("05 0b 0008 {to} {ZERO} {ANYONE} {ZERO} {WORD}"),
        ),
        (
            node.send(&source).tag(KEY).data(DATA),
            MEDIUM,
            format!("09 0f 0008 {to} {data} {ANYONE} {at_key} {WORD}"),
        ),
        (
            node.write(&source, KEY).at(16),
            MEDIUM,
            format!("01 2b 0008 {to} {at} {ANYONE} {at_key} {WORD}"),
        ),
        (
            node.write(&long, KEY),
            MEDIUM,
            format!(
                "01 2b 2000 {to} {ZERO} {ANYONE} {at_key} {}",
                "00".repeat(8192)
            ),
        ),
        (
            node.write(&source, key).at(16),
            SMALL,
            format!("01 2b 0008 {by_index} {at} {WORD}"),
        ),
        (
            node.add(5, key).at(16),
            SMALL,
            format!("03 2b 0008 {by_index} {at} 02 07 00 00 0000000000000005"),
        ),
        // It needs room for both an offset and its data.
        (
            node.write(&source, KEY).at(16).data(DATA),
            STANDARD,
            format!("01 2f .... {to} {at} {ANYONE} {at_key} {data} 00000008 {WORD}"),
        ),
    ] {
        assert_sends(&mut peer, request, next, &pattern);
    }

    // HPC without the small header.
    let (node, mut peer) = with_peer(&setup(), 0x07);
    let medium = format!("01 2b 0008 {by_index} {ZERO} {ANYONE} 4000000000000789 {WORD}");
    assert_sends(&mut peer, node.write(&source, key), MEDIUM, &medium);

    let (node, mut peer) = with_peer(&setup(), AI);
    let standard =
        format!("01 2b .... {by_index} {ZERO} {ANYONE} 4000000000000789 {ZERO} 00000008 {WORD}");
    assert_sends(&mut peer, node.write(&source, key), STANDARD, &standard);
    let standard = format!("05 0b .... {to} {ZERO} {ANYONE} {ZERO} {ZERO} 00000008 {WORD}");
    assert_sends(&mut peer, node.send(&source), STANDARD, &standard);
}

fn a_peer_that_is_inserted_again_keeps_only_the_profiles_of_both_addresses() {
    let (node, mut peer) = with_peer(&setup(), HPC);
    assert_eq!(peer.introduce(&node, AI), node.peer());
    let standard = format!(
        "05 0b .... {} {ZERO} {ANYONE} {ZERO} {ZERO} 00000000",
        peer.to_peer
    );
    assert_sends(&mut peer, node.send(&Buffer::new(0)), STANDARD, &standard);
}

fn reads_fetches_and_datagrams_take_short_headers_too() {
    let ((node, mut peer), old) = (with_peer(&setup(), HPC), number(0));
    let place = format!("{} {ZERO} {ANYONE} 000000000000c0de", peer.to_peer);
    let swap = node.atomic(FI_CSWAP, FI_UINT64, &number(5), KEY);
    for (request, pattern) in [
        (node.read(&old, KEY), format!("02 2b 0008 {place}")),
        (
            node.add(5, KEY).fetch(&old),
            format!("04 2b 0008 {place} 02 07 00 00 {:016x}", 5),
        ),
        (
            swap.compare(&number(4)).fetch(&old),
            format!("04 2b 0020 {place} 0d 07 00 00 {:032x} {:032x}", 4, 5),
        ),
    ] {
        let (op, packet) = (request.post(), peer.request());
        packet.assert_is(MEDIUM, &pattern);
        peer.answer(
            &packet,
            SMALL_DATA,
            &format!("0201 0008 00 0a0b0c {:08x} {WORD}", packet.psn),
        );
        op.done();
    }

    let datagrams = Setup {
        job: setup().job,
        ..datagram_setup()
    };
    for fep_cap in [AI, HPC] {
        let (node, mut peer) = with_peer(&datagrams, fep_cap);
        node.send(&Buffer::of(&bytes(WORD))).done();
        let (packet, place) = (
            peer.request(),
            format!("{} {ZERO} {ANYONE} {ZERO}", peer.to_peer),
        );
        assert_eq!(packet.kind, UUD);
        match fep_cap {
            AI => packet.assert_is(
                STANDARD,
                &format!("07 0b .... {place} {ZERO} 00000008 {WORD}"),
            ),
            _ => packet.assert_is(MEDIUM, &format!("07 0b 0008 {place} {WORD}")),
        }
    }
}

fn a_send_that_cannot_be_read_leaves_as_msg_error() {
    let ((node, mut peer), source) = (with_peer(&setup(), AI), Buffer::new(5 * PAGE));
    source.protect(libc::PROT_NONE);
    let _send = node.send(&source).post();
    let packet = peer.request();
    // Not even the first packet has som. Its position stands in place of header data.
    packet.assert_is(
        STANDARD,
        &format!(
            "0f 08 .... {} ................ {ANYONE} {ZERO} 0000 2000 00000000 00005000",
            peer.to_peer
        ),
    );
}

fn read_data_comes_in_either_response_and_either_way() {
    for (fep_cap, is_in_ack) in [(AI, true), (AI, false), (HPC, true), (HPC, false)] {
        let ((node, mut peer), sink) = (with_peer(&setup(), fep_cap), Buffer::new(8));
        let read = node.read(&sink, KEY).post();
        let request = peer.request();
        let (id, psn) = (request.digits(2..4), request.psn);
        let (next, response) = match fep_cap {
            AI => (
                DATA_RESPONSE,
                format!("0201 0001 00 0a0b0c {id} 0008 00000008 00000000 {WORD}"),
            ),
            _ => (SMALL_DATA, format!("0201 0008 00 0a0b0c {psn:08x} {WORD}")),
        };
        if is_in_ack {
            peer.answer(&request, next, &response);
        } else {
            peer.accept(&request);
            // Data for another request is not this one's.
            let other = format!("0201 0008 00 0a0b0c {:08x} {ZERO}", psn.wrapping_add(1));
            peer.return_data(&request, SMALL_DATA, &other);
            peer.return_data(&request, next, &response);
        }
        read.done();
        sink.assert_bytes(&bytes(WORD));
    }
}

fn every_return_code_gives_its_error() {
    let (node, mut peer) = with_peer(&setup(), HPC);
    for code in 0x00..=0x3F {
        let write = node.write(&number(0), KEY).post();
        let request = peer.request();
        // Opcode 3 gives no verdict yet.
        let (psn, id) = (request.psn.wrapping_sub(1), request.source);
        peer.send(
            7,
            RESPONSE,
            0,
            &format!("0001 {psn:08x} {id:04x} {id:04x} 0300 0000 00 0a0b0c 00000000"),
        );
        peer.answer(
            &request,
            RESPONSE,
            &format!("01{code:02x} 0000 00 0a0b0c 00000008"),
        );
        let wanted = match code {
            0x00 | 0x01 => 0,
            0x06 | 0x0F | 0x10 => FI_EOPNOTSUPP,
            0x07 => FI_EMSGSIZE,
            0x08..=0x0C => FI_EFAULT,
            0x11 | 0x12 => FI_EINVAL,
            0x17..=0x1D => FI_EACCES,
            0x1E => FI_ECONNRESET,
            0x22 => FI_ETRUNC,
            _ => FI_EIO,
        };
        let entry = write.wait();
        assert_eq!(
            (entry.err, entry.prov_errno),
            (wanted, code * i32::from(code > 1)),
            "{code:#x}"
        );
        let is_explained = !entry.sentence.ends_with("the target refused the request");
        assert!(is_explained || code > 0x24, "{code:#x}: {entry:?}");
    }
}

fn a_send_with_no_match_is_sent_again() {
    let (node, mut peer) = with_peer(&setup(), HPC);
    let send = node.send(&Buffer::of(&bytes(WORD))).tag(KEY).post();
    let mut request = peer.request();
    for _ in 0..3 {
        peer.answer(&request, RESPONSE, "0105 0000 00 0a0b0c 00000000");
        let again = peer.request();
        assert_eq!(
            (again.psn, &again.body),
            (request.psn.wrapping_add(1), &request.body)
        );
        request = again;
    }
    send.assert_pending();
    peer.accept(&request);
    send.done();
}

fn sends_follow_a_new_generation_in_their_order() {
    let ordered = Setup {
        order: FI_ORDER_SAS,
        ..setup()
    };
    let (node, mut peer) = with_peer(&ordered, HPC);
    let post = |tag| node.send(&Buffer::new(0)).tag(tag).post();
    let mut sends = vec![post(1), post(2)];
    let take = |peer: &mut Peer, generation: &str, tag: u64| {
        let request = peer.request();
        let to = format!("{generation} 0a0b0c 0123 0456");
        request.assert_is(
            MEDIUM,
            &format!("09 0b 0000 {to} {ZERO} {ANYONE} {tag:016x}"),
        );
        request
    };
    let [first, second] = [1, 2].map(|tag| take(&mut peer, "00", tag));
    // DISABLED_GEN. The third must wait for the second, which is still to be answered.
    peer.answer(&first, RESPONSE, "0104 0000 00 0a0b0c 00000000");
    wait::settle();
    sends.push(post(3));
    peer.answer(&second, RESPONSE, "0104 0000 00 0a0b0c 00000000");
    for response in ["0103 0000 00", "0102 0000 2a"] {
        for request in [1, 2, 3].map(|tag| take(&mut peer, "00", tag)) {
            peer.answer(&request, RESPONSE, &format!("{response} 0a0b0c 00000000"));
        }
    }
    for (send, tag) in sends.iter().zip(1..) {
        let request = take(&mut peer, "2a", tag);
        peer.accept(&request);
        send.done();
    }
}

fn an_rtr_has_its_tokens_in_either_order() {
    // The reference provider puts its own token first, and gives no length.
    for (list, tokens, length) in [("41", "OURS 0000abcd", 8), ("01", "0000abcd OURS", 0)] {
        let (node, mut peer) = with_peer(&setup(), AI);
        let send = node
            .send(&Buffer::of(&bytes(WORD)))
            .flags(FI_MATCH_COMPLETE)
            .post();
        let (first, to) = (peer.request(), peer.to_peer.clone());
        let packet =
            |tokens| format!("08 2b .... {to} {tokens} {ANYONE} {ZERO} {ZERO} 00000008 {WORD}");
        first.assert_is(STANDARD, &packet("........ 00000000".into()));
        peer.answer(
            &first,
            RESPONSE,
            &format!("{list}01 {} 00 0a0b0c 00000000", first.digits(2..4)),
        );
        send.assert_pending();
        let (ours, to_node) = (first.digits(12..16), &peer.to_node);
        let tokens = tokens.replace("OURS", &ours);
        let ready = format!("0c 0b 0001 {to_node} {ZERO} 00123456 {tokens} {ZERO} {length:08x}");
        peer.ask(STANDARD, &ready)
            .assert_is(RESPONSE, "0001 0001 00 0a0b0c 00000000");
        // It may ask after the send meanwhile, with a NO_OP.
        let restart = std::iter::repeat_with(|| peer.request())
            .find(|it| it.body[0] != 0)
            .unwrap();
        restart.assert_is(STANDARD, &packet(format!("{ours} 0000abcd")));
        peer.accept(&restart);
        send.done();
    }
}

fn a_tagged_atomic_goes_only_to_a_peer_that_has_it() {
    let (node, mut peer) = with_peer(&setup(), HPC);
    let add = |to: &str, opcode| {
        let header = format!(
            "{opcode} 0b .... {to} 0000000000000010 {ANYONE} 000000000000c0de {ZERO} 00000008"
        );
        format!("{header} 02 07 00 00 0000000000000005")
    };
    let (update, old) = (add(&peer.to_peer, "0d"), number(0));
    assert_sends(
        &mut peer,
        node.add(5, KEY).at(16).flags(FI_TAGGED),
        STANDARD,
        &update,
    );
    let fetch = node.add(5, KEY).at(16).fetch(&old).flags(FI_TAGGED).post();
    let request = peer.request();
    request.assert_is(STANDARD, &add(&peer.to_peer, "0e"));
    let id = request.digits(2..4);
    peer.answer(
        &request,
        DATA_RESPONSE,
        &format!("0201 0001 00 0a0b0c {id} 0008 00000008 00000000 {WORD}"),
    );
    fetch.done();
    assert_eq!(old.word(), 0x0102_0304_0506_0708);

    // A peer whose address does not say is asked. This one has not heard of the question.
    let (node, mut peer) = with_peer(&setup(), AI);
    let update = node.add(5, KEY).flags(FI_TAGGED).post();
    let query = peer.request();
    assert_eq!((query.body[0], &query.body[28..32]), (0, &b"RDV1"[..]));
    peer.accept(&query);
    assert_eq!(update.fails(FI_EOPNOTSUPP).prov_errno, 0x06);
}
