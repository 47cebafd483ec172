//! The CRC trailer, injected faults, and trimmed packets.

use uet_api_tests::host::keys::PROTECTION;
use uet_api_tests::prelude::*;
use uet_regmap::registers::{CAPABILITIES, Capabilities};

use crate::cases::*;

tests! {
    every_size_passes_with_a_crc.plain(CRC).everywhere().env(PROTECTION, "crc"),
    the_crc_catches_what_the_checksum_misses.plain(CRC).nic_each().both_orders().env(PROTECTION, "crc"),
    missing_memory_is_an_error_with_a_crc.plain(CRC).env(PROTECTION, "crc"),
    the_capability_bit_follows_the_setting.plain(CRC).nic_each(),
    peers_that_disagree_name_the_setting_and_change_nothing.plain(CRC).nic_each().shm_too().lossless().env("FI_LOG_LEVEL", "warn"),
    datagrams_between_peers_that_disagree_are_dropped.plain(CRC).nic_each().env("FI_LOG_LEVEL", "warn"),
    faults_only_slow_reliable_transfers.nic_each().shm_too().both_orders(),
    a_peer_that_gets_only_damage_counts_as_silent.nic_each().shm_too().short_timeout().env(PROTECTION, "crc"),
    each_fault_hits_its_share_of_packets.nic_each().shm_too(),
    the_seed_picks_the_packets.nic_each(),
    bad_faults_are_explained.env("FI_LOG_LEVEL", "warn"),
    trimmed_packets_are_asked_for_again.nic_each().both_orders().env("FI_UET_DSCP", "data=10,trimmed=12,last_hop=14"),
}

const CRC: &str = "it is about the CRC";
const FAULTS: &str = "FI_UET_FAULTS";
const DATAGRAMS: u64 = 1000;

/// A pair of which each has its own value of a setting.
fn pair_set_to(setup: &Setup, name: &str, values: [&str; 2]) -> (Node, Node) {
    let [a, b] = values.map(|value| {
        process::set_env(name, value);
        Node::open(setup)
    });
    a.meet(&b);
    (a, b)
}

/// The packets that a node's protection has refused.
fn damaged(node: &Node) -> u64 {
    node.domain.statistic(if keys::are_used() {
        "drop_auth"
    } else {
        "drop_crc"
    })
}

fn nic_has_crc() -> bool {
    Capabilities(usage::register(CAPABILITIES)).contains(Capabilities::CRC)
}

/// The test's setting does not reach a NIC that was running already.
fn pair_with_crc() -> (Node, Node) {
    let pair = pair();
    if !has_own_nics() && !nic_has_crc() {
        skip("the NIC was started without the CRC");
    }
    assert!(nic_has_crc());
    pair
}

fn every_size_passes_with_a_crc() {
    let (a, b) = pair_with_crc();
    sizes().for_each(|len| a.deliver(&b, len));
    let (parts, sink) = (scattered(100_000, 77, 3), Buffer::new(100_000));
    let receive = b.recv(&sink).post();
    a.send(&parts[0]).parts(&parts).form(Form::Vector).done();
    receive.done();
    sink.assert_pattern(3);
    use_every_operation(&a, &b);
    assert_eq!(
        [&a, &b].map(|node| node.domain.statistic("drop_crc")),
        [0, 0]
    );
}

fn the_crc_catches_what_the_checksum_misses() {
    let (relay, mut rng) = (Relay::jumbo(), random());
    relay.set(move |_| {
        if rng.u8(..10) == 0 {
            Action::Corrupt
        } else {
            Action::Deliver
        }
    });
    let (a, b) = pair();
    use_every_operation(&a, &b);
    assert!(a.domain.statistic("drop_crc") > 0 && b.domain.statistic("drop_crc") > 0);
}

fn missing_memory_is_an_error_with_a_crc() {
    let (a, b) = pair_with_crc();
    reach_into_a_hole(&a, &b);
}

fn the_capability_bit_follows_the_setting() {
    for (value, has_crc) in [("", false), ("crc", true), ("none", false)] {
        process::set_env(PROTECTION, value);
        let _node = Node::open(&Setup::default());
        assert_eq!(nic_has_crc(), has_crc);
    }
}

fn peers_that_disagree_name_the_setting_and_change_nothing() {
    for values in [["crc", "none"], ["none", "crc"]] {
        let (a, b) = pair_set_to(&Setup::default(), PROTECTION, values);
        let (memory, sink) = (Buffer::new(MIB), Buffer::new(MIB));
        let (_region, receive) = (b.expose(&memory, KEY), b.recv(&sink).post());
        // A first packet does not state its length, so four bytes more could pass for payload.
        for len in [8, 1028, 2052, 8196, 20_000, MIB] {
            let source = Buffer::patterned(len, 1);
            for request in [
                a.write(&source, KEY),
                a.send(&source),
                a.read(&source, KEY),
                a.add(1, KEY),
            ] {
                let (entry, log) = process::logged(|| request.fails(libc::EPROTO));
                assert!(entry.sentence.contains("protection setting"), "{entry:?}");
                assert!(log.contains("protection setting"), "{log}");
            }
            source.assert_pattern(1);
        }
        memory.assert_zero();
        sink.assert_zero();
        b.cancel(&receive).unwrap();
        receive.fails(FI_ECANCELED);
    }
}

fn datagrams_between_peers_that_disagree_are_dropped() {
    for values in [["crc", "none"], ["none", "crc"]] {
        let (a, b) = pair_set_to(&datagram_setup(), PROTECTION, values);
        let sink = Buffer::new(100);
        let receive = b.recv(&sink).post();
        a.send(&number(1)).done();
        wait::until("the drop", || b.domain.statistic("drop_crc") == 1);
        b.cancel(&receive).unwrap();
        receive.fails(FI_ECANCELED);
        sink.assert_zero();
        let ((), log) = process::logged(|| drop((receive, b)));
        assert!(log.contains(PROTECTION), "{log}");
    }
}

fn faults_only_slow_reliable_transfers() {
    process::set_env(FAULTS, "drop=10%,duplicate=10%,reorder=20%,corrupt=10%");
    for &protection in protections() {
        let (a, b) = pair_set_to(&Setup::default(), PROTECTION, [protection; 2]);
        use_every_operation(&a, &b);
        assert!(a.domain.statistic("resends") > 0 && b.domain.statistic("drop_duplicate") > 0);
        assert_eq!(damaged(&b) > 0, protection != "none");
        assert_eq!(b.domain.statistic("drop_malformed"), 0);
    }
}

fn a_peer_that_gets_only_damage_counts_as_silent() {
    let (a, b) = pair_set_to(&Setup::default(), FAULTS, ["", "corrupt=1"]);
    a.send(&number(1)).fails(FI_ETIMEDOUT);
    assert!((1..1000).contains(&damaged(&b)));
}

/// Sends the numbers below [`DATAGRAMS`], and returns those that arrive, in their order.
fn survivors(faults: &str) -> Vec<u64> {
    let (a, b) = pair_set_to(&datagram_setup(), FAULTS, ["", faults]);
    let sinks: Vec<_> = Buffer::new(2 * DATAGRAMS as usize * 8).chunks(8).collect();
    let receives: Vec<_> = sinks.iter().map(|sink| b.recv(sink).post()).collect();
    for value in 0..DATAGRAMS {
        a.send(&number(value)).done();
        // One at a time, so that no socket overflows.
        wait::until("a datagram", || b.domain.statistic("rx_packets") > value);
    }
    wait::settle();
    receives
        .iter()
        .for_each(|receive| b.cancel(receive).unwrap());
    let arrived = receives
        .iter()
        .zip(&sinks)
        .filter(|(receive, _)| receive.wait().err == 0);
    arrived.map(|(_, sink)| sink.word()).collect()
}

fn each_fault_hits_its_share_of_packets() {
    let with_each_fault = |protection| ["drop=0.2", "corrupt=0.2"].map(|it| (protection, it));
    for (protection, faults) in protections().iter().rev().flat_map(with_each_fault) {
        process::set_env(PROTECTION, protection);
        let values = survivors(faults);
        assert!(
            (750..850).contains(&values.len()),
            "{faults}: {}",
            values.len()
        );
        assert!(values.is_sorted_by(|a, b| a < b) && values.iter().all(|&value| value < DATAGRAMS));
    }
    assert!((1150..1250).contains(&survivors("duplicate=20%").len()));
    let mut values = survivors("reorder=20%");
    assert!(!values.is_sorted());
    values.sort();
    assert!(values.into_iter().eq(0..DATAGRAMS));
}

fn the_seed_picks_the_packets() {
    let [first, again, other] =
        ["seed=1", "seed=1", "seed=2"].map(|seed| survivors(&format!("drop=50%,{seed}")));
    assert_eq!(first, again);
    assert_ne!(first, other);
}

fn bad_faults_are_explained() {
    for (name, value, words) in [
        (FAULTS, "drop=5", "drop must be a chance from 0 to 1"),
        (
            FAULTS,
            "loss=5%",
            "'loss' is not one of drop, duplicate, reorder, corrupt, seed",
        ),
        (PROTECTION, "sha", "none, crc"),
        ("FI_UET_CONGESTION", "cubic", "nscc, rccc, both"),
        ("FI_UET_DSCP", "trimmed=64", "0 to 63"),
    ] {
        process::set_env(name, value);
        let (answer, log) = process::logged(|| Setup::default().info());
        assert!(
            answer.is_err() && log.contains(&format!("{name}={value}")) && log.contains(words),
            "{log}"
        );
        process::set_env(name, "");
    }
}

fn trimmed_packets_are_asked_for_again() {
    let relay = Relay::jumbo();
    for (protection, code_point) in protections().iter().flat_map(|&it| [(it, 12), (it, 14)]) {
        let mut long_packets = 0;
        relay.set(move |packet| {
            // Any that lacks the data code point is lost, so that the transfers fail.
            long_packets += u32::from(packet.size() > 1000);
            if packet.dscp() == 10 && packet.size() > 1000 && long_packets % 5 == 0 {
                relay.deliver(&packet.trimmed(code_point, 64));
            } else if packet.dscp() == 10 {
                return Action::Deliver;
            }
            Action::Drop
        });
        let (a, b) = pair_set_to(&Setup::default(), PROTECTION, [protection; 2]);
        use_every_operation(&a, &b);
        for node in [&a, &b] {
            let [nacks, malformed, crc] =
                ["tx_nacks", "drop_malformed", "drop_crc"].map(|name| node.domain.statistic(name));
            assert!(
                nacks >= 20 && malformed == 0 && crc == 0,
                "{nacks} {malformed} {crc}"
            );
        }
    }
}
