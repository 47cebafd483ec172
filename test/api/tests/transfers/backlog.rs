//! Receives and peeks behind many unexpected messages.

use uet_api_tests::prelude::*;

use crate::cases::*;

tests! {
    every_shape_of_receive_takes_the_oldest_match.udp(),
    a_search_costs_the_same_behind_any_backlog.udp().embedded("it counts this process's time"),
    an_empty_poll_reads_none_of_many_ports.udp().embedded("it needs socket addresses"),
}

const LOW_HALF: u64 = 0xFFFF_FFFF;

/// A receiver, and senders with their addresses there.
fn cast<const SENDERS: usize>() -> (Node, [(Node, u64); SENDERS]) {
    let setup = Setup::with(|setup| setup.order = FI_ORDER_SAS);
    let receiver = Node::open(&setup);
    let senders = [(); SENDERS].map(|()| {
        let sender = Node::open(&setup);
        let address = receiver.meet(&sender).0;
        (sender, address)
    });
    (receiver, senders)
}

/// More shapes than the NIC has indexes, each for long enough to earn one.
fn every_shape_of_receive_takes_the_oldest_match() {
    let ((receiver, senders), mut random) = (cast::<3>(), random());
    let (mut waiting, mut serials, sink) = (Vec::new(), 0.., number(0));
    let any_tag = |random: &mut fastrand::Rng| random.u64(..8) << 32 | random.u64(..3);
    for round in 0..18 {
        while waiting.len() < 200 {
            let ((sender, address), tag) = (&senders[random.usize(..3)], any_tag(&mut random));
            let serial = serials.next().unwrap();
            sender.send(&number(serial)).tag(tag).done();
            waiting.push((*address, tag, serial));
        }
        let ignore = [0, LOW_HALF, !LOW_HALF][round % 3];
        // Some rounds drain the queue, and the indexes with it.
        for _ in 0..if round % 9 == 8 { 5000 } else { 400 } {
            let (from, tag) = (
                senders[random.usize(..3)].1,
                any_tag(&mut random) | random.u64(..2) << 8,
            );
            let from = if round % 2 == 0 { from } else { FI_ADDR_UNSPEC };
            let oldest = waiting.iter().position(|&(source, theirs, _)| {
                (theirs ^ tag) & !ignore == 0 && [source, FI_ADDR_UNSPEC].contains(&from)
            });
            let Some(position) = oldest else {
                receiver
                    .peek(tag)
                    .ignore(ignore)
                    .from(from)
                    .fails(FI_ENOMSG);
                continue;
            };
            receiver
                .recv(&sink)
                .tag(tag)
                .ignore(ignore)
                .from(from)
                .done();
            assert_eq!(sink.word(), waiting.remove(position).2);
        }
    }
}

/// The processor time of the quickest of many batches, which a busy machine does not lengthen much.
fn cost(search: impl Fn()) -> Duration {
    let batch = |_| {
        let start = usage::cpu_time();
        (0..20).for_each(|_| search());
        usage::cpu_time() - start
    };
    (0..30).map(batch).min().unwrap()
}

fn a_search_costs_the_same_behind_any_backlog() {
    let (receiver, [(flooder, _), (_, quiet)]) = cast();
    let mut sent = 0;
    let [short, long] = [10, 40_000].map(|backlog| {
        (sent..backlog - 1).for_each(|_| _ = flooder.send(&number(0)).tag(7).inject().post());
        flooder.send(&number(0)).tag(7).done();
        sent = backlog;
        let directed = || {
            let receive = receiver.recv(&Buffer::new(0)).tag(7).from(quiet).post();
            receiver.cancel(&receive).unwrap();
            receive.fails(FI_ECANCELED);
        };
        let wide = || _ = receiver.peek(1 << 32).ignore(LOW_HALF).fails(FI_ENOMSG);
        [cost(directed), cost(wide)]
    });
    // Passing every message would cost some fifty times as much.
    for (short, long) in short.into_iter().zip(long) {
        assert!(long < 8 * short, "{short:?} became {long:?}");
    }
}

fn an_empty_poll_reads_none_of_many_ports() {
    let setup = Setup::with(|setup| setup.addr_format = FI_SOCKADDR_IN);
    let node = Node::open(&setup);
    let reads = || node.domain.statistic("drop_malformed");
    // Each read of this thread's seems to find an empty datagram, which the NIC counts.
    let poll = || {
        forbid(libc::SYS_recvmsg, None, 0);
        (0..200).for_each(|_| assert!(!node.cq.collect()));
    };
    let poll_in_thread = || std::thread::scope(|scope| scope.spawn(poll).join().unwrap());
    wait::away_until("one port to be read", || {
        poll_in_thread();
        reads() > 0
    });
    let open = |_| Node::with_queues(&node.domain, &setup, &node.cq, &node.cq).enabled();
    let _others: Vec<_> = (1..120).map(open).collect();
    let before = reads();
    poll_in_thread();
    assert_eq!(reads(), before);
}
