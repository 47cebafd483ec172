//! Shared receive and transmit contexts.

use uet_api_tests::prelude::*;

use crate::cases::*;

tests! {
    each_message_is_reported_by_its_own_endpoint.both_orders(),
    shared_receives_are_directed_peeked_claimed_and_cancelled,
    a_multi_receive_buffer_needs_one_queue,
    shared_receives_outlive_their_endpoints,
    closing_an_endpoint_gives_back_the_receives_of_its_messages.embedded("it stops the sender's NIC"),
    the_rules_of_shared_contexts_are_kept.any_link(),
}

/// A shared receive context, and the address vector and the first queue of its endpoints.
fn open() -> Node {
    let domain = Domain::open(&Setup::with(|setup| setup.shared_contexts = true));
    let av = Av::open(&domain, FI_AV_TABLE).unwrap();
    let cq = new_queue(&domain);
    Node::around(domain.shared_receive(None).unwrap(), &domain, &av, &cq, &cq)
}

fn new_queue(domain: &Domain) -> Cq {
    Cq::open(domain, CqSetup::default()).unwrap()
}

/// An endpoint that is bound to all but its shared context.
fn candidate(shared: &Node, av: &Av, cq: &Cq, flags: u64) -> Node {
    let endpoint = Node::bare_endpoint(&shared.domain, &shared.domain.info()).unwrap();
    endpoint.bind(av, 0).unwrap();
    endpoint.bind(cq, FI_TRANSMIT | FI_RECV | flags).unwrap();
    Node::around(endpoint, &shared.domain, av, cq, cq)
}

fn member(shared: &Node, cq: &Cq) -> Node {
    let node = candidate(shared, &shared.av, cq, 0);
    node.bind(shared, 0).unwrap();
    node.enabled()
}

fn each_message_is_reported_by_its_own_endpoint() {
    let (shared, sender) = (open(), Node::open(&Setup::default()));
    let members = [(); 2].map(|()| member(&shared, &new_queue(&shared.domain)));
    let (counters, source) = (
        members.each_ref().map(|it| it.count(FI_RECV)),
        shared.learn(&sender.name()),
    );
    let mut count = 0;
    for ((arrival, tag), len) in situations().zip([8, 20_000, 2 * MIB, 300_001]) {
        for member in &members {
            let (to, sink) = (sender.learn(&member.name()), Buffer::new(len));
            let send = sender
                .send(&Buffer::patterned(len, to + 1))
                .to(to)
                .tag_if(tag);
            let (send, receive) = arrival.post(send, member, shared.recv(&sink).tag_if(tag));
            let entry = member.cq.next();
            assert_eq!(
                (entry.err, entry.context, entry.len, entry.source),
                (0, receive.context, len, source)
            );
            sink.assert_pattern(to + 1);
            send.done();
        }
        count += 1;
    }
    counters
        .iter()
        .for_each(|counter| counter.reaches(count, 0));
}

fn shared_receives_are_directed_peeked_claimed_and_cancelled() {
    let shared = open();
    let members = [(); 2].map(|()| member(&shared, &shared.cq));
    let senders = [(); 2].map(|()| Node::open(&Setup::default()));
    let sources = [0, 1].map(|index| members[index].meet(&senders[index]).0);
    for (sender, seed) in senders.iter().zip(1..) {
        send_early(sender.send(&number(seed)).tag(1), &shared).done();
    }
    let sink = number(0);
    shared.recv(&sink).tag(1).from(sources[1]).done();
    sink.assert_equals(&number(2));
    let peek = shared.peek(1).flags(FI_CLAIM).post();
    assert_eq!(peek.done().source, sources[0]);
    shared.peek(1).fails(FI_ENOMSG);
    shared.recv(&sink).claim(&peek).done();
    sink.assert_equals(&number(1));
    let unwanted = shared.recv(&sink).post();
    shared.cancel(&unwanted).unwrap();
    unwanted.fails(FI_ECANCELED);
}

fn a_multi_receive_buffer_needs_one_queue() {
    let (shared, sender, space) = (open(), Node::open(&Setup::default()), Buffer::new(200));
    let members = [(); 2].map(|()| member(&shared, &shared.cq));
    let other_queue = new_queue(&shared.domain);
    let outsider = member(&shared, &other_queue);
    assert_eq!(
        shared.recv(&space).flags(FI_MULTI_RECV).rejection(),
        FI_EINVAL
    );
    drop(outsider);

    let buffer = shared.recv(&space).flags(FI_MULTI_RECV).post();
    let outsider = candidate(&shared, &shared.av, &other_queue, 0);
    outsider.bind(&shared, 0).unwrap();
    assert_eq!(outsider.enable(), Err(FI_EINVAL));
    for (index, member) in members.iter().enumerate() {
        let seed = index as u64 + 1;
        sender
            .send(&Buffer::patterned(100, seed))
            .to(sender.learn(&member.name()))
            .done();
        assert_eq!(buffer.done().flags & FI_MULTI_RECV != 0, index == 1);
        space.slice(100 * index, 100).assert_pattern(seed);
    }
}

fn shared_receives_outlive_their_endpoints() {
    let (shared, sender, sink) = (open(), Node::open(&Setup::default()), number(0));
    let early = shared.recv(&sink).post();
    let first_queue = new_queue(&shared.domain);
    let first = member(&shared, &first_queue);
    let to = sender.learn(&first.name());
    // An unexpected and a claimed message go with their endpoint.
    for tag in [1, 2] {
        send_early(sender.send(&number(1)).to(to).tag(tag), &first).done();
    }
    let claim = shared.peek(2).flags(FI_CLAIM).post();
    assert_eq!(first_queue.next().context, claim.context);
    assert_eq!(shared.close(), Err(FI_EBUSY));
    drop(first);
    assert_eq!(first_queue.close(), Ok(()));

    let second = member(&shared, &shared.cq);
    shared.peek(1).fails(FI_ENOMSG);
    shared.recv(&sink).claim(&claim).fails(FI_ENOMSG);
    sender
        .send(&number(9))
        .to(sender.learn(&second.name()))
        .done();
    early.done();
    sink.assert_equals(&number(9));
    drop(second);
    assert_eq!(shared.av.close(), Ok(()));
}

fn closing_an_endpoint_gives_back_the_receives_of_its_messages() {
    const LEN: usize = 300_001;
    let shared = open();
    let (leaving, staying) = (member(&shared, &shared.cq), member(&shared, &shared.cq));
    let sender = Process::spawn(|parent| {
        let node = Node::across(parent, &Setup::default());
        let _send = node.send(&Buffer::new(LEN)).tag(1).post();
        parent.reached("never");
    });
    leaving.meet_across(&sender);
    // Only its header comes, so the rest stays away while its sender is stopped.
    shared.await_unexpected(1);
    sender.stop();
    let receive = shared.recv(&Buffer::new(LEN)).tag(1).post();
    drop(leaving);
    receive.fails(FI_ECANCELED);
    staying.deliver_at(staying.learn(&staying.name()), &shared, LEN);
}

fn the_rules_of_shared_contexts_are_kept() {
    let shared = open();
    let (domain, cq, word) = (&shared.domain, &shared.cq, number(0));
    let transmit = domain.shared_transmit(Some(domain.info().tx())).unwrap();
    let first = candidate(&shared, &shared.av, cq, 0);
    assert_eq!(first.enable(), Err(FI_EOPBADSTATE));
    first.bind(&shared, 0).unwrap();
    first.bind(&transmit, 0).unwrap();
    assert_eq!(
        (first.bind(&shared, 0), first.bind(&transmit, 0)),
        (Err(FI_EINVAL), Err(FI_EINVAL))
    );
    let first = first.enabled();
    assert_eq!(transmit.close(), Err(FI_EBUSY));
    first.deliver_at(first.learn(&first.name()), &shared, 20_000);
    assert_eq!(first.recv(&word).rejection(), FI_EOPNOTSUPP);
    assert_eq!(shared.send(&word).to(0).rejection(), FI_EOPNOTSUPP);
    assert_eq!(shared.name_in(64).0, Err(FI_EOPNOTSUPP));

    let other_av = Av::open(domain, FI_AV_TABLE).unwrap();
    for (av, flags) in [(&other_av, 0), (&shared.av, FI_SELECTIVE_COMPLETION)] {
        let different = candidate(&shared, av, cq, flags);
        different.bind(&shared, 0).unwrap();
        assert_eq!(different.enable(), Err(FI_EINVAL));
    }
    let unasked = Node::new(&Domain::open(&Setup::default()), &Setup::default());
    assert_eq!(unasked.domain.shared_transmit(None).err(), Some(FI_ENOSYS));
    assert_eq!(
        unasked.bind(&unasked.domain.shared_receive(None).unwrap(), 0),
        Err(FI_EINVAL)
    );
    let mut attr = fi_rx_attr {
        size: 1 << 30,
        ..Default::default()
    };
    assert_eq!(
        domain.shared_receive(Some(&mut attr)).err(),
        Some(FI_EINVAL)
    );
}
