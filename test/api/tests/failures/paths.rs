//! What the network does to packets, and what packets give away.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use uet_api_tests::prelude::*;
use uet_wire::pds::Header;

use crate::cases::*;

tests! {
    packets_follow_the_mtu_and_are_never_fragmented.nic_each(),
    a_route_with_a_smaller_mtu_is_followed.nic_each(),
    a_path_that_swallows_long_packets_works_or_names_the_mtu.one_host().short_timeout(),
    ends_with_unequal_mtus_work_or_name_the_mtu.one_host().short_timeout(),
    heavy_loss_only_slows_a_transfer.nic_each().both_orders(),
    a_partition_shorter_than_the_timeout_loses_nothing.one_host().both_orders(),
    a_busy_pair_outlives_the_routes_that_it_uses.nic_each().both_orders(),
    no_packet_holds_a_page_address.one_host(),
}

/// Has the relay note the greatest value that `measure` gives any packet.
fn watch(relay: &Relay, measure: impl Fn(&Packet) -> usize + Send + 'static) -> Arc<AtomicUsize> {
    let greatest = Arc::new(AtomicUsize::new(0));
    let noted = greatest.clone();
    relay.set(move |packet| {
        noted.fetch_max(measure(packet), Ordering::SeqCst);
        Action::Deliver
    });
    greatest
}

fn packets_follow_the_mtu_and_are_never_fragmented() {
    let relay = Relay::jumbo();
    for (mtu, payload) in [(1280, 1024), (1500, 1024), (4400, 4096), (9000, 8192)] {
        network::ip(&format!("link set relay0 mtu {mtu}"));
        let ((a, b), longest) = (pair(), watch(relay, Packet::size));
        move_a_mebibyte(&a, &b);
        let longest = longest.load(Ordering::SeqCst);
        assert!(
            (payload..=mtu).contains(&longest),
            "{longest} bytes at MTU {mtu}"
        );
    }
    assert_eq!(relay.fragments(), 0);
}

fn a_route_with_a_smaller_mtu_is_followed() {
    let relay = Relay::jumbo();
    let early = pair();
    move_a_mebibyte(&early.0, &early.1);
    network::ip("route change default dev relay0 table 100 mtu 1500");
    let (a, b) = pair();
    move_a_mebibyte(&a, &b);
    // A path may shrink under an open PDC too. One transfer may pay for that; the next may not.
    let ((a, b), space) = (early, Buffer::new(MIB));
    let (_region, receive) = (b.expose(&space, 1), b.recv(&space).post());
    for request in [a.write(&space, 1), a.send(&space)] {
        assert!(matches!(request.post().wait().err, 0 | FI_EMSGSIZE));
    }
    b.cancel(&receive).unwrap();
    receive.wait();
    move_a_mebibyte(&a, &b);
    assert_eq!(relay.fragments(), 0);
}

/// A write of 1 MiB to [`KEY`] and its read back: either they work, or their error blames the MTU.
fn work_or_name_the_mtu(node: &Node) {
    node.write(&number(1), KEY).done();
    let sink = Buffer::new(MIB);
    let written = node.write(&Buffer::patterned(MIB, 1), KEY).post().wait();
    if written.err == 0 {
        node.read(&sink, KEY).done();
        sink.assert_pattern(1);
    } else {
        assert!(written.sentence.contains("MTU"), "{written:?}");
    }
    node.write(&number(1), KEY).done();
}

fn a_path_that_swallows_long_packets_works_or_names_the_mtu() {
    let relay = Relay::jumbo();
    relay.drop_if(|packet| packet.size() > 1500);
    let (a, b) = pair();
    let _region = b.expose(&Buffer::new(MIB), KEY);
    work_or_name_the_mtu(&a);
}

fn ends_with_unequal_mtus_work_or_name_the_mtu() {
    network::require_private();
    let narrow = Process::spawn_with(&[("FI_UET_IFACE", "narrow0")], |parent| {
        network::leave_parent();
        parent.announce("apart");
        parent.reached("linked");
        network::ip("address add 198.51.100.2/24 dev narrow0\nlink set narrow0 up");
        network::wait_for_link("narrow0");
        shared_nics::start();
        let node = Node::across(parent, &Setup::default());
        let _region = node.expose(&Buffer::new(MIB), KEY);
        // From the narrow end, every packet fits.
        node.send(&Buffer::patterned(MIB, 2)).done();
        parent.reached("stop");
    });
    narrow.reached("apart");
    network::ip(&format!(
        "link add wide0 mtu 9000 type veth peer name narrow0 mtu 1500 netns {}
         address add 198.51.100.1/24 dev wide0
         link set wide0 gso_max_segs 1 up",
        narrow.pid()
    ));
    narrow.announce("linked");
    network::wait_for_link("wide0");
    network::use_interface("wide0");
    let (node, sink) = (Node::across(&narrow, &Setup::default()), Buffer::new(MIB));
    node.recv(&sink).done();
    sink.assert_pattern(2);
    work_or_name_the_mtu(&node);
    narrow.announce("stop");
    narrow.finish();
}

fn heavy_loss_only_slows_a_transfer() {
    let relay = Relay::jumbo();
    relay.set(Faults::new(20).into_rule());
    let (a, b) = pair();
    move_a_mebibyte(&a, &b);
    assert!(a.domain.statistic("resends") > 0 && b.domain.statistic("drop_duplicate") > 0);
}

fn a_partition_shorter_than_the_timeout_loses_nothing() {
    let relay = Relay::jumbo();
    let (a, b) = pair();
    let (mut passed, mut since) = (0, None);
    relay.drop_if(move |_| {
        passed += 1;
        passed > 50 && since.get_or_insert_with(Instant::now).elapsed() < Duration::from_secs(1)
    });
    move_a_mebibyte(&a, &b);
}

/// Each side loses the source port of its next request for good, as if it hashed to a dead link.
fn a_busy_pair_outlives_the_routes_that_it_uses() {
    let relay = Relay::jumbo();
    for rounds_before in [1, 200] {
        relay.heal();
        let (a, b) = pair();
        let play = |rounds| {
            for _ in 0..rounds {
                a.deliver(&b, 8);
                b.deliver(&a, 8);
            }
        };
        let resends = || [&a, &b].map(|node| node.domain.statistic("resends"));
        play(rounds_before);
        let (before, mut dead_ports) = (resends(), HashMap::new());
        let cipher = Cipher::chosen();
        relay.drop_if(move |packet| {
            let (side, port) = (packet.destination(), packet.source_port());
            if let Ok((Header::Request(..), _)) = Header::parse(&packet.opened(&cipher)) {
                dead_ports.entry(side).or_insert(port);
            }
            dead_ports.get(&side) == Some(&port)
        });
        play(200);
        let after = resends();
        assert!(after[0] > before[0] && after[1] > before[1]);
    }
}

fn no_packet_holds_a_page_address() {
    let relay = Relay::jumbo();
    let (a, b) = pair_with(&Setup::with(|setup| setup.mr_mode = 0));
    let (source, sink) = (Buffer::new(MIB), Buffer::new(MIB));
    // Mappings share their top bytes. Two zeros, then three of those, are no accident.
    let forward = (source.address() as u64).to_be_bytes()[..5].to_vec();
    let backward: Vec<_> = forward.iter().rev().copied().collect();
    let leaks = watch(relay, move |packet| {
        let headers = &packet.payload()[..packet.payload().len().min(128)];
        headers
            .windows(5)
            .filter(|bytes| **bytes == forward || **bytes == backward)
            .count()
    });
    let _region = b.expose(&sink, KEY);
    let (sent, received) =
        Arrival::Unexpected.post(a.send(&source).tag(1), &b, b.recv(&sink).tag(1));
    let accesses = [
        a.write(&source, KEY),
        a.read(&source, KEY),
        a.add(0, KEY).fetch(&source.slice(0, 8)),
    ];
    for op in accesses.map(Request::post).iter().chain([&sent, &received]) {
        op.done();
    }
    assert_eq!(leaks.load(Ordering::SeqCst), 0);
}
