//! Packets that are changed, turned round, or made without the key.

use std::net::{Ipv4Addr, UdpSocket};

use uet_api_tests::prelude::*;
use uet_wire::pds::{Header, Nack, NackCode, NextHeader};
use uet_wire::rails::RailProbe;
use uet_wire::ses::ReturnCode;
use zerocopy::IntoBytes;

use super::tape::*;
use super::*;
use crate::cases::*;
use crate::failures::by_hand::*;

tests! {
    no_flipped_bit_changes_a_byte_or_makes_a_completion.both_orders(),
    a_reflected_packet_does_nothing_at_its_sender,
    a_plain_request_opens_nothing,
    a_plain_nack_ends_nothing,
    a_plain_rail_probe_gets_no_reply,
    only_an_authentic_packet_picks_the_address_of_a_wildcard_port,
}

/// Every copy of a packet that differs in one bit of its UET bytes, source port or source host.
fn every_flip(packet: &Packet) -> Vec<Packet> {
    let std::net::SocketAddr::V4(source) = packet.flow().source else {
        panic!("the relay has IPv4");
    };
    let (ip, port) = (source.ip().to_bits(), source.port());
    let ends = (0..16).map(|bit| (ip, port ^ 1 << bit));
    let from = |(ip, port)| {
        let mut flow = packet.flow();
        flow.source = (Ipv4Addr::from_bits(ip), port).into();
        packet.forged(&flow, packet.payload())
    };
    let moved = ends
        .chain((1..8).map(|bit| (ip ^ 1 << bit, port)))
        .map(from);
    moved
        .chain(flips(packet, 0..8 * packet.payload().len()))
        .collect()
}

fn no_flipped_bit_changes_a_byte_or_makes_a_completion() {
    let relay = Relay::jumbo();
    without_and_with_tss(|has_tss| {
        let ((a, b), memory, one) = (pair(), number(0), number(1));
        let _region = b.expose(&memory, KEY);
        let requests = || [a.write(&one, KEY), a.add(1, KEY), a.send(&one)];
        let kinds = requests().into_iter().zip(requests());
        for ((opener, request), is_send) in kinds.zip([false, false, true]) {
            relay.heal();
            let post_receive = || is_send.then(|| b.recv(&memory).post());
            let receive = post_receive();
            opener.done();
            receive.iter().for_each(|receive| _ = receive.done());
            memory.fill(0);

            let receive = post_receive();
            let (op, packet) = withheld(request.flags(FI_DELIVERY_COMPLETE), &b);
            if has_tss {
                play_in_vain(&every_flip(&packet), &b);
                memory.assert_zero();
                receive.iter().for_each(Op::assert_pending);
                b.cq.assert_quiet();
            }
            let answers = Tape::start(Action::Drop);
            let in_the_number = 8 * packet.payload().len() - 32;
            let packet = match has_tss {
                true => packet,
                false => flips(&packet, in_the_number..in_the_number + 1).remove(0),
            };
            play(&[packet], &b);
            wait::until("the packet to run", || memory.word() != 0);
            assert_eq!(memory.word() == 1, has_tss);
            receive.iter().for_each(|receive| _ = receive.done());

            let ack = answers.first_to(&a);
            if has_tss {
                play_in_vain(&every_flip(&ack), &a);
            }
            op.assert_pending();
            play(&[ack], &a);
            op.done();
        }
        relay.heal();
    });
}

fn a_reflected_packet_does_nothing_at_its_sender() {
    let relay = Relay::jumbo();
    without_and_with_tss(|has_tss| {
        // A datagram needs no PDC, so only its tag can stop it.
        for setup in [Setup::default(), datagram_setup()] {
            // Both have the same PIDonFEP and index, so a request for one suits the other.
            let open = |port| {
                Node::open(&Setup {
                    service: on_port(port).service,
                    ..setup.clone()
                })
            };
            let ([a, b], sink) = ([47_930, 47_931].map(open), number(0));
            a.meet(&b);
            let receives = [a.recv(&sink).post(), b.recv(&number(0)).post()];
            let (send, packet) = withheld(a.send(&number(7)), &b);
            let (mut flow, bytes) = (packet.flow(), packet.payload());
            let turned = packet.forged(&flow.reversed(), bytes);
            flow.destination = a.name().fep();
            if has_tss {
                play_in_vain(&[turned, packet.forged(&flow, bytes)], &a);
                assert_eq!(a.domain.statistic("tx_nacks"), 0);
                a.cancel(&receives[0]).unwrap();
            } else {
                play(&[turned], &a);
            }
            let expected = if has_tss { (FI_ECANCELED, 0) } else { (0, 7) };
            assert_eq!((receives[0].wait().err, sink.word()), expected);
            relay.heal();
            relay.deliver(&packet);
            send.done();
            receives[1].done();
        }
    });
}

fn a_plain_request_opens_nothing() {
    without_and_with_tss(|has_tss| {
        let (node, memory) = (Node::open(&in_the_job()), number(0));
        let _region = node.expose(&memory, KEY);
        let mut peer = RawPeer::toward(node.name().fep(), Cipher::default());
        let packet = peer.standard(&write_to(&node), &VALUE);
        if has_tss {
            peer.send(&packet);
            await_count(&node, "drop_auth", 1);
            wait::settle();
            memory.assert_zero();
            let counts = ["pdcs_open", "tx_packets"].map(|name| node.domain.statistic(name));
            assert_eq!(counts, [0, 0]);
        } else {
            assert_eq!(peer.verdict(&packet), ReturnCode::OK);
            memory.assert_bytes(&VALUE);
        }
    });
}

fn a_plain_nack_ends_nothing() {
    let relay = Relay::jumbo();
    without_and_with_tss(|has_tss| {
        let ((a, b), memory) = (pair(), number(0));
        let _region = b.expose(&memory, KEY);
        a.add(1, KEY).done();
        let (op, packet) = withheld(a.add(1, KEY), &b);
        let opened = packet.opened(&Cipher::chosen());
        let Ok((Header::Request(request, _), _)) = Header::parse(&opened) else {
            panic!("{opened:02x?} is no request");
        };
        let mut flow = packet.flow().reversed();
        flow.destination = a.name().fep();
        let nack = Nack {
            spdcid: request.dpdcid,
            ..Nack::of(request, NackCode::CLOSING_IN_ERR)
        };
        let nack = [packet.forged(&flow, nack.as_bytes())];
        if has_tss {
            play_in_vain(&nack, &a)
        } else {
            play(&nack, &a)
        }
        relay.heal();
        assert_eq!((op.wait().err == 0, memory.word() == 2), (has_tss, has_tss));
    });
}

fn a_plain_rail_probe_gets_no_reply() {
    network::ip(
        "link add eth0 type veth peer name eth1
         address add 198.51.100.1/24 dev eth0
         address add 203.0.113.1/24 dev eth1
         link set eth0 up
         link set eth1 up",
    );
    ["eth0", "eth1"]
        .into_iter()
        .for_each(network::wait_for_link);
    network::use_interface("eth0");
    process::set_env("FI_UET_RAILS", "eth1");
    turn_tss_on();
    let node = Node::open(&in_the_job());
    let (mut peer, probe) = (RawPeer::new(&node), RailProbe::new(7));
    // A NIC tells its rails only to a peer that it has a PDC with.
    assert_eq!(peer.ask(&write_to(&node)), ReturnCode::BAD_MKEY);
    let has_reply = || {
        let is_reply =
            |packet: Vec<u8>| RailProbe::parse(&packet).is_some_and(|it| it.nonce == probe.nonce);
        std::iter::from_fn(|| peer.receive()).any(is_reply)
    };
    peer.socket
        .send_to(probe.as_bytes(), node.name().fep())
        .unwrap();
    await_count(&node, "drop_auth", 1);
    wait::settle();
    assert!(!has_reply());
    peer.send(probe.as_bytes());
    wait::until("the reply to a sealed probe", has_reply);
}

fn only_an_authentic_packet_picks_the_address_of_a_wildcard_port() {
    const CALLED: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 2);
    const OTHER: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 3);
    process::set_env("FI_UET_IFACE", "");
    without_and_with_tss(|has_tss| {
        let (setup, hints) = (datagram_setup(), datagram_setup().hints());
        let found = Info::query(
            setup.version,
            Some("0.0.0.0"),
            Some("47930"),
            FI_SOURCE,
            Some(&hints),
        );
        let server = Node::open_in(
            &Domain::with_info(found.unwrap().remove(0)).unwrap(),
            &setup,
        );
        let caller = RawPeer::toward((CALLED, 47_930).into(), Cipher::chosen());
        let packet = syn(1, NextHeader::NONE).as_bytes().to_vec();
        caller.send_as_they_are(std::slice::from_ref(&packet));
        await_count(&server, "rx_packets", 1);
        caller.socket.send_to(&packet, (OTHER, 47_930)).unwrap();
        await_count(&server, "rx_packets", 2);

        let listener = UdpSocket::bind((CALLED, 0)).unwrap();
        listener.set_nonblocking(true).unwrap();
        let port = listener.local_addr().unwrap().port();
        server.learn(&server.name().with_ipv4(CALLED.octets()).with_port(port));
        server.send(&number(1)).done();
        let (_, source) = wait::value("a datagram", || listener.recv_from(&mut [0; 200]).ok());
        assert_eq!(source.ip(), if has_tss { CALLED } else { OTHER });
    });
}
