//! Scalable endpoints and their named receive contexts.

use uet_api_tests::prelude::*;

use crate::cases::*;

tests! {
    every_context_reaches_every_context_of_another_process.both_orders(),
    long_messages_need_no_receive_context_at_the_sender.ordered(),
    each_context_serves_the_regions_and_counts_for_itself,
    contexts_open_and_close_alone,
    a_service_names_a_scalable_endpoint.one_host(),
    the_rules_of_contexts_are_kept.any_link(),
}

const CONTEXTS: usize = 3;
const BITS: u32 = 2;

fn context_at(peer: u64, index: usize) -> u64 {
    rx_addr(peer, index, BITS)
}

fn setup() -> Setup {
    Setup::with_caps(FI_NAMED_RX_CTX | FI_RMA_EVENT)
}

/// A scalable endpoint that has its address vector, and is not enabled.
fn open(setup: &Setup) -> Node {
    let domain = Domain::open(setup);
    let mut info = domain.info();
    (info.ep().tx_ctx_cnt, info.ep().rx_ctx_cnt) = (CONTEXTS, CONTEXTS);
    let av = Av::with_context_bits(&domain, BITS).unwrap();
    let endpoint = domain.scalable_endpoint(&info).unwrap();
    endpoint.bind(&av, 0).unwrap();
    let unused = Cq::open(&domain, setup.cq).unwrap();
    Node::around(endpoint, &domain, &av, &unused, &unused)
}

/// An enabled context for `FI_TRANSMIT` or `FI_RECV`, with a queue of its own.
fn context(parent: &Node, side: u64, index: usize) -> Node {
    let handle = match side {
        FI_RECV => parent.receive_context(index as i32, None),
        _ => parent.transmit_context(index as i32, None),
    };
    let cq = Cq::open(&parent.domain, CqSetup::default()).unwrap();
    let node = Node::around(handle.unwrap(), &parent.domain, &parent.av, &cq, &cq);
    node.bind(&cq, side).unwrap();
    node.enabled()
}

fn contexts(parent: &Node, side: u64) -> [Node; CONTEXTS] {
    std::array::from_fn(|index| context(parent, side, index))
}

/// One tag serves all, so only the address can steer a message.
fn trade(channel: &Channel) {
    let endpoint = open(&setup());
    let (senders, receivers) = (
        contexts(&endpoint, FI_TRANSMIT),
        contexts(&endpoint, FI_RECV),
    );
    endpoint.learn(&endpoint.name());
    let peer = endpoint.meet_across(channel);
    for (from, (sender, len)) in senders.iter().zip(FEW_SIZES).enumerate() {
        let seed = |to| (1 + from * CONTEXTS + to) as u64;
        let send = |to| {
            sender
                .send(&Buffer::patterned(len, seed(to)))
                .to(context_at(peer, to))
                .tag(1)
                .post()
        };
        let sends: Vec<_> = (0..CONTEXTS).map(send).collect();
        for (to, receiver) in receivers.iter().enumerate().rev() {
            // The context that a source names does not matter.
            let (sink, source) = (Buffer::new(len), context_at(peer, to));
            assert_eq!(receiver.recv(&sink).from(source).tag(1).done().source, peer);
            sink.assert_pattern(seed(to));
        }
        sends.iter().for_each(|send| _ = send.done());
        channel.announce("traded");
        channel.reached("traded");
    }
}

fn every_context_reaches_every_context_of_another_process() {
    let peer = Process::spawn(trade);
    trade(&peer);
    peer.finish();
}

fn long_messages_need_no_receive_context_at_the_sender() {
    const LEN: usize = 2 * MIB + 5;
    let (a, b) = (open(&setup()), open(&setup()));
    let (sender, receiver) = (context(&a, FI_TRANSMIT, 1), context(&b, FI_RECV, 2));
    let to = context_at(a.meet(&b).0, 2);
    for arrival in ARRIVALS {
        let (source, sink) = (Buffer::patterned(LEN, 1), Buffer::new(LEN));
        let (send, receive) =
            arrival.post(sender.send(&source).to(to), &receiver, receiver.recv(&sink));
        send.done();
        receive.done();
        sink.assert_pattern(1);
    }
    assert_eq!(
        a.domain.statistic("rendezvous") > 0,
        !Variant::current().shm
    );
}

fn each_context_serves_the_regions_and_counts_for_itself() {
    let (initiator, target) = (open(&setup()), open(&setup()).enabled());
    let (writer, receivers) = (
        context(&initiator, FI_TRANSMIT, 0),
        contexts(&target, FI_RECV),
    );
    let peer = initiator.learn(&target.name());
    let counters = receivers
        .each_ref()
        .map(|context| context.count(FI_REMOTE_WRITE));
    let memory = [number(0), number(0)];
    let regions = [
        target.expose(&memory[0], 0),
        receivers[1].expose(&memory[1], 1),
    ];
    for (index, receiver) in receivers.iter().enumerate() {
        for (key, word) in (0..).zip(&memory) {
            let value = 10 * index as u64 + key + 1;
            writer
                .write(&number(value), key)
                .to(context_at(peer, index))
                .data(value)
                .done();
            assert_eq!(receiver.cq.next_remote().data, value);
            word.assert_equals(&number(value));
        }
    }
    counters.iter().for_each(|counter| counter.reaches(2, 0));
    let past_the_last = writer.write(&number(0), 0).to(context_at(peer, CONTEXTS));
    past_the_last.refused(Refusal::BAD_INDEX);
    regions.iter().for_each(|region| region.close().unwrap());
}

fn contexts_open_and_close_alone() {
    let (a, b) = (open(&setup()), open(&setup()));
    let (peer, _) = a.meet(&b);
    let (steady_sender, steady) = (context(&a, FI_TRANSMIT, 0), context(&b, FI_RECV, 0));
    // Its indices are the scalable endpoint's, whether or not their contexts are open.
    let neighbour = Node::open_in(&b.domain, &setup());
    assert_eq!(neighbour.name().index(), b.name().index() + CONTEXTS as u16);
    let waiting = steady.recv(&number(0)).post();
    for _ in 0..2 {
        steady_sender
            .send(&number(1))
            .to(context_at(peer, 1))
            .refused(Refusal::BAD_INDEX);
        let (sender, receiver) = (context(&a, FI_TRANSMIT, 1), context(&b, FI_RECV, 1));
        sender.deliver_at(context_at(peer, 1), &receiver, 20_000);
        assert_eq!(b.close(), Err(FI_EBUSY));
    }
    steady_sender.send(&number(1)).to(peer).done();
    waiting.done();
}

fn a_service_names_a_scalable_endpoint() {
    let datagrams = |service: Option<&str>| Setup {
        service: service.map(String::from),
        ..datagram_setup()
    };
    let (client, server) = (open(&datagrams(None)), open(&datagrams(Some("5000"))));
    let (sender, receiver) = (
        context(&client, FI_TRANSMIT, 2),
        context(&server, FI_RECV, 2),
    );
    let peer = client.av.insert_service("127.0.0.1", "5000").unwrap();
    let sink = number(0);
    let receive = receiver.recv(&sink).post();
    sender.send(&number(7)).to(context_at(peer, 2)).done();
    receive.done();
    sink.assert_equals(&number(7));
}

fn the_rules_of_contexts_are_kept() {
    let (endpoint, word) = (open(&setup()), number(0));
    let (domain, peer) = (&endpoint.domain, endpoint.learn(&endpoint.name()));
    let (sender, receiver) = (
        context(&endpoint, FI_TRANSMIT, 0),
        context(&endpoint, FI_RECV, 1),
    );
    assert_eq!(
        [sender.name(), receiver.name()],
        [endpoint.name(), endpoint.name()]
    );
    for misplaced in [
        endpoint.send(&word),
        endpoint.recv(&word),
        sender.recv(&word),
        receiver.send(&word),
    ] {
        assert_eq!(misplaced.to(peer).rejection(), FI_EOPNOTSUPP);
    }
    assert_eq!(endpoint.transmit_context(0, None).err(), Some(FI_EBUSY));
    for index in [-1, CONTEXTS as i32] {
        assert_eq!(endpoint.receive_context(index, None).err(), Some(FI_EINVAL));
    }
    assert_eq!(sender.transmit_context(1, None).err(), Some(FI_ENOSYS));
    assert_eq!(endpoint.bind(&sender.cq, FI_TRANSMIT), Err(FI_EINVAL));

    let mut attr = fi_tx_attr {
        caps: FI_MSG | FI_SEND,
        size: 4096,
        op_flags: FI_INJECT,
        ..Default::default()
    };
    let narrow = endpoint.transmit_context(1, Some(&mut attr)).unwrap();
    assert_eq!(
        (
            attr.caps & (FI_SEND | FI_WRITE),
            attr.size,
            attr.inject_size
        ),
        (FI_SEND, 4096, INJECT_SIZE)
    );
    assert_eq!(narrow.enable(), Err(FI_ENOCQ));
    narrow.bind(&sender.cq, FI_TRANSMIT).unwrap();
    let narrow = Node::around(narrow, domain, &endpoint.av, &sender.cq, &sender.cq).enabled();
    assert_eq!(narrow.op_flags(FI_TRANSMIT), Ok(FI_INJECT));
    assert_eq!(narrow.write(&word, KEY).to(peer).rejection(), FI_EOPNOTSUPP);
    attr.size = 1 << 30;
    assert_eq!(
        endpoint.transmit_context(2, Some(&mut attr)).err(),
        Some(FI_EINVAL)
    );

    let mut info = domain.info();
    let most = info.domain().max_ep_rx_ctx;
    for (count, error) in [
        (most, None),
        (most + 1, Some(FI_EINVAL)),
        (FI_SHARED_CONTEXT, Some(FI_ENOSYS)),
    ] {
        info.ep().rx_ctx_cnt = count;
        assert_eq!(domain.scalable_endpoint(&info).err(), error);
    }
    info.ep().rx_ctx_cnt = 2;
    assert_eq!(Node::bare_endpoint(domain, &info).err(), Some(FI_EINVAL));
}
