//! Each limit refuses clearly, binds one client only, and gives back what is released.

use uet_api_tests::prelude::*;

use crate::cast::*;

tests! {
    endpoints_are_limited.env("FI_LOG_LEVEL", "warn"),
    regions_and_tokens_are_limited.env("FI_LOG_LEVEL", "warn"),
    queue_memory_is_limited.env("FI_LOG_LEVEL", "warn"),
    the_domains_of_a_user_are_limited.env("FI_LOG_LEVEL", "warn"),
    connections_are_limited,
    greedy_clients_leave_connections_for_others,
    buffered_messages_are_limited_and_none_is_lost,
}

/// Opens objects until that is refused with a line that has `words`, and returns them.
#[track_caller]
fn exhaust<T>(words: &str, mut open: impl FnMut(u64) -> Outcome<T>) -> Vec<T> {
    let mut opened: Vec<_> = (0..100).map_while(|number| open(number).ok()).collect();
    let (error, log) = process::logged(|| open(100).err());
    assert_eq!(error, Some(FI_ENOSPC));
    assert_mentions(&log, words);
    opened.pop();
    let again = wait::value("room", || open(100).ok());
    opened.push(again);
    opened
}

fn endpoints_are_limited() {
    let _daemon = Daemon::start(&["--max-endpoints", "3"]);
    let domain = Domain::open(&Setup::default());
    let endpoints = exhaust("--max-endpoints", |_| {
        Node::bare_endpoint(&domain, &domain.info())
    });
    assert_eq!(endpoints.len(), 3);
    Bystander::start().finish();
}

fn regions_and_tokens_are_limited() {
    let _daemon = Daemon::start(&["--max-regions", "5"]);
    let node = Node::open(&Setup::default());
    let regions = exhaust("--max-regions", |key| {
        node.domain.register(&number(0)).key(key).open_on(&node)
    });
    let token = node.domain.export(&regions[0], FI_REMOTE_READ).unwrap();
    let imports = exhaust("--max-regions", |key| {
        node.domain.import(&token, FI_REMOTE_READ, key)
    });
    assert_eq!((regions.len(), imports.len()), (5, 4));
    let other = Node::open(&Setup::default());
    other.expose(&number(0), KEY);
}

fn queue_memory_is_limited() {
    let _daemon = Daemon::start(&["--max-queue-memory", "16M"]);
    let (domain, setup) = (
        Domain::open(&Setup::default()),
        CqSetup {
            size: 1 << 15,
            ..CqSetup::default()
        },
    );
    let queues = exhaust("--max-queue-memory", |_| Cq::open(&domain, setup));
    assert!(
        (1..8).contains(&queues.len()),
        "{} queues of 2 MiB or more",
        queues.len()
    );
    Bystander::start().finish();
}

fn the_domains_of_a_user_are_limited() {
    let _daemon = Daemon::start(&["--max-clients", "4"]);
    let (info, bystander) = (Setup::default().info().unwrap(), Bystander::start());
    // fi_domain first asks for the link, on a connection that must not keep the last place.
    let domains = exhaust("--max-clients", |_| Domain::with_info(info.clone()));
    assert_eq!(domains.len(), 4);
    bystander.finish();
}

fn connections_are_limited() {
    let _daemon = Daemon::start(&["--max-connections", "4"]);
    let (node, domain) = (
        Node::open(&Setup::default()),
        Domain::open(&Setup::default()),
    );
    let peers = [(); 5].map(|()| Node::open_in(&domain, &Setup::default()));
    let errors = |node: &Node| {
        peers.each_ref().map(|peer| {
            node.send(&number(1))
                .to(node.learn(&peer.name()))
                .post()
                .wait()
                .err
        })
    };
    assert_eq!(errors(&node), [0, 0, 0, 0, FI_ENOSPC]);
    Bystander::start().finish();
    let successor = Node::open_in(&node.domain, &Setup::default());
    drop(node);
    assert_eq!(errors(&successor), [0, 0, 0, 0, FI_ENOSPC]);
}

fn buffered_messages_are_limited_and_none_is_lost() {
    const COUNT: u64 = 500;
    const LEN: usize = 16 * KIB;
    let _daemon = Daemon::start(&["--max-buffered", "1M"]);
    let (a, b) = pair_with(&Setup {
        order: Setup::ORDERED,
        ..Setup::default()
    });
    let sends: Vec<_> = (0..COUNT)
        .map(|seed| a.send(&Buffer::patterned(LEN, seed)).post())
        .collect();
    wait::until("every header to arrive", || {
        b.domain.statistic("unexpected") == COUNT
    });
    Bystander::start().finish();
    assert!(b.domain.statistic("unexpected_bytes") <= MIB as u64);
    sends.last().unwrap().assert_pending();
    for seed in 0..COUNT {
        let sink = Buffer::new(LEN);
        b.recv(&sink).done();
        sink.assert_pattern(seed);
    }
    sends.iter().for_each(|send| _ = send.done());
}

fn greedy_clients_leave_connections_for_others() {
    let _daemon = Daemon::start(&[]);
    // Each connection takes two PDCs here, so two domains at their limit would fill the NIC.
    let hogs = [(); 2].map(|()| {
        let domain = Domain::open(&Setup::default());
        [(); 128].map(|()| Node::open_in(&domain, &Setup::default()))
    });
    let word = number(0);
    for nodes in &hogs {
        let names = nodes.each_ref().map(Node::name);
        for node in nodes {
            let send = |name| node.send(&word).to(node.av.insert(name)).post();
            let sends: Vec<_> = names.iter().map(send).collect();
            assert!(
                sends
                    .iter()
                    .all(|op| [0, FI_ENOSPC].contains(&op.wait().err))
            );
        }
    }
    let (a, b) = pair();
    a.assert_works_with(&b);
}
