//! Traffic classes, as the network sees them.

use std::collections::BTreeSet;
use std::net::UdpSocket;
use std::sync::mpsc;

use uet_api_tests::prelude::*;

use crate::cases::*;

const POINTS: &str = "data=10,low_latency=34,bulk_data=8,trimmed=12";
const ECN_CAPABLE: u8 = 0b10;

tests! {
    each_class_has_its_code_point.nic_each().env("FI_UET_DSCP", POINTS),
    every_kind_of_transfer_keeps_its_class_both_ways.nic_each().lossless().env("FI_UET_DSCP", POINTS),
    a_datagram_has_its_class.nic_each().env("FI_UET_DSCP", POINTS),
    a_class_comes_from_the_domain_or_a_context.nic_each().env("FI_UET_DSCP", POINTS),
    a_class_that_stands_still_holds_up_no_other.nic_each().both_orders().env("FI_UET_DSCP", POINTS),
    the_code_point_of_trimmed_packets_is_refused.nic_each().env("FI_UET_DSCP", POINTS),
}

/// Returns once the relay has passed on all that was sent before, such as a needless resend.
fn drain_relay() {
    let socket = UdpSocket::bind((Relay::get().address(), 0)).unwrap();
    socket.set_read_timeout(Some(wait::DEADLINE)).unwrap();
    socket.send_to(&[0], socket.local_addr().unwrap()).unwrap();
    socket.recv(&mut [0]).unwrap();
}

/// The packets that are sent while `action` runs.
fn watch(action: impl FnOnce()) -> Vec<Packet> {
    let (log, seen) = mpsc::channel();
    drain_relay();
    Relay::get().set(move |packet| {
        log.send(packet.clone()).unwrap();
        Action::Deliver
    });
    action();
    Relay::get().heal();
    seen.try_iter().collect()
}

/// Earlier transfers may still send acknowledgements and probes, but no data.
#[track_caller]
fn assert_sent_with(code_point: u8, action: impl FnOnce()) {
    let data = watch(action)
        .into_iter()
        .filter(|packet| packet.size() > 500);
    let points: BTreeSet<_> = data.map(|packet| packet.dscp()).collect();
    assert_eq!(points, [code_point].into());
}

fn of_class(class: u32) -> Setup {
    Setup::with(|setup| setup.class = class)
}

fn beside(node: &Node, class: u32, peer: &Node) -> Node {
    let sibling = Node::open_in(&node.domain, &of_class(class));
    sibling.learn(&peer.name());
    sibling
}

fn each_class_has_its_code_point() {
    Relay::jumbo();
    let (a, b) = pair();
    for (class, code_point) in [
        (FI_TC_UNSPEC, 10),
        (FI_TC_BEST_EFFORT, 10),
        (FI_TC_LOW_LATENCY, 34),
        (FI_TC_BULK_DATA, 8),
        (FI_TC_SCAVENGER, 1),
        (FI_TC_DEDICATED_ACCESS, 46),
        (FI_TC_NETWORK_CTRL, 48),
        (FI_TC_DSCP, 0),
        (FI_TC_DSCP | 63, 63),
    ] {
        let mut hints = Setup::default().hints();
        (hints.tx().tclass, hints.domain().tclass) = (class, class);
        let mut answer = hints.matches().unwrap().remove(0);
        assert_eq!((answer.tx().tclass, answer.domain().tclass), (class, class));
        let sender = beside(&a, class, &b);
        assert_sent_with(code_point, || sender.deliver(&b, 1000));
    }
}

fn every_kind_of_transfer_keeps_its_class_both_ways() {
    Relay::start(9000, Variant::current().ipv6);
    let (a, b) = (
        Node::open(&of_class(FI_TC_BULK_DATA)),
        Node::open(&Setup::default()),
    );
    a.meet(&b);
    let (memory, copy) = (Buffer::patterned(50_000, 1), Buffer::new(50_000));
    let keys = [KEY, (KEY + 1) | FI_UET_KEY_IDEMPOTENT_SAFE];
    let _regions = keys.map(|key| b.expose(&memory, key));
    let seen = watch(|| {
        // Its target, whose own class is another, reads most of an ordered one.
        a.deliver(&b, 2 * MIB);
        for key in keys {
            a.read(&copy, key).done();
            a.write(&copy, key).done();
        }
        a.add(0, KEY).fetch(&number(0)).done();
    });
    assert_eq!(seen[0].traffic_class(), 8 << 2 | ECN_CAPABLE);
    assert!(seen.iter().all(|packet| packet.dscp() == 8));
    assert_eq!(
        a.domain.statistic("rendezvous") > 0,
        Variant::current().ordered
    );
    copy.assert_pattern(1);
}

fn a_datagram_has_its_class() {
    Relay::jumbo();
    let (a, b) = pair_with(&Setup {
        class: FI_TC_LOW_LATENCY,
        ..datagram_setup()
    });
    assert_sent_with(34, || {
        let receive = b.recv(&Buffer::new(1000)).post();
        a.send(&Buffer::new(1000)).done();
        receive.done();
    });
}

fn a_class_comes_from_the_domain_or_a_context() {
    Relay::jumbo();
    let setup = Setup::with(|setup| setup.domain_class = FI_TC_BULK_DATA);
    let (a, b) = (Node::open(&setup), Node::open(&Setup::default()));
    a.learn(&b.name());
    assert_sent_with(8, || a.deliver(&b, 1000));
    assert_sent_with(10, || beside(&a, FI_TC_BEST_EFFORT, &b).deliver(&b, 1000));

    let with_class = |tclass| fi_tx_attr {
        tclass,
        ..Default::default()
    };
    let mut info = a.domain.info();
    (info.tx().tclass, info.ep().tx_ctx_cnt) = (FI_TC_LOW_LATENCY, 2);
    let scalable = a.domain.scalable_endpoint(&info).unwrap();
    scalable.bind(&a.av, 0).unwrap();
    for (index, class, code_point) in [(0, FI_TC_UNSPEC, 34), (1, FI_TC_SCAVENGER, 1)] {
        let context = scalable
            .transmit_context(index, Some(&mut with_class(class)))
            .unwrap();
        context.bind(&a.cq, FI_TRANSMIT).unwrap();
        let context = Node::around(context, &a.domain, &a.av, &a.cq, &a.cq).enabled();
        assert_sent_with(code_point, || context.deliver_at(a.peer(), &b, 1000));
    }

    let setup = Setup {
        shared_contexts: true,
        ..setup
    };
    let domain = Domain::open(&setup);
    let shared = domain
        .shared_transmit(Some(&mut with_class(FI_TC_DSCP | 20)))
        .unwrap();
    let sharer = Node::new(&domain, &setup);
    sharer.bind(&shared, 0).unwrap();
    sharer
        .bind(&domain.shared_receive(None).unwrap(), 0)
        .unwrap();
    let sharer = sharer.enabled();
    assert_sent_with(20, || sharer.deliver_at(sharer.learn(&b.name()), &b, 1000));
}

fn a_class_that_stands_still_holds_up_no_other() {
    let relay = Relay::jumbo();
    let (a, b) = pair();
    let [bulk, urgent] = [FI_TC_BULK_DATA, FI_TC_LOW_LATENCY].map(|class| beside(&a, class, &b));
    bulk.deliver(&b, 8);
    relay.drop_if(|packet| packet.dscp() == 8);
    let sink = Buffer::new(MIB);
    let receive = b.recv(&sink).post();
    let send = bulk.send(&Buffer::patterned(MIB, 1)).post();
    urgent.deliver(&b, 50_000);
    send.assert_pending();
    relay.heal();
    send.done();
    receive.done();
    sink.assert_pattern(1);
}

fn the_code_point_of_trimmed_packets_is_refused() {
    let domain = Domain::open(&Setup::default());
    let mut info = domain.info();
    info.tx().tclass = FI_TC_DSCP | 12;
    // Only the daemon knows the code points of a shared NIC.
    let refusal = match is_embedded() {
        true => Node::bare_endpoint(&domain, &info).err(),
        false => Node::new(&domain, &of_class(FI_TC_DSCP | 12))
            .enable()
            .err(),
    };
    assert_eq!(refusal, Some(FI_EINVAL));
}
