//! Which link a pair of NICs uses, and what that costs.

use uet_api_tests::prelude::*;
use uet_api_tests::runner::LINKS;

use super::*;
use crate::cases::*;

tests! {
    neighbours_share_memory_and_the_counters_say_so.both_orders(),
    either_side_can_keep_a_pair_on_udp,
    an_endpoint_can_forbid_shared_memory_at_any_time.libfabric2().both_orders(),
    a_pair_that_sends_little_uses_little,
    pairs_past_the_cap_use_udp,
    a_peer_with_no_descriptor_left_is_reached_over_udp,
    a_process_that_may_not_listen_uses_udp,
    a_process_that_may_not_accept_uses_udp,
    a_small_file_size_limit_means_udp.plain("its own buffer is a larger file than a ring"),
    a_full_ring_loses_nothing_of_many_flows,
}

fn neighbours_share_memory_and_the_counters_say_so() {
    let (a, b) = pair();
    assert_eq!(rings().len(), 0, "rings are made on first use");
    use_every_operation(&a, &b);
    for node in [&a, &b] {
        let count = |name| node.domain.statistic(name);
        assert_only_shm(node);
        assert!(count("shm_rx_bytes") > MIB as u64 && count("shm_tx_bytes") > MIB as u64);
        assert_eq!(count("udp_tx_bytes") + count("drop_tx"), 0);
        assert_eq!(count("shm_channels"), 1);
    }
    // Each of the two NICs maps both rings.
    assert_eq!(
        rings().iter().map(|ring| ring.len()).collect::<Vec<_>>(),
        [256 * KIB; 4]
    );
    drop((a, b));
    assert_eq!(rings().len(), 0);
}

fn either_side_can_keep_a_pair_on_udp() {
    for links in [["udp", ""], ["", " UDP "]] {
        let [a, b] = links.map(|links| {
            process::set_env(LINKS, links);
            Node::open(&Setup::default())
        });
        a.meet(&b);
        use_every_operation(&a, &b);
        [a, b].iter().for_each(assert_only_udp);
    }
}

fn an_endpoint_can_forbid_shared_memory_at_any_time() {
    let forbid_at = |node: &Node| {
        assert_eq!(node.option(FI_OPT_SHARED_MEMORY_PERMITTED), Ok(true));
        node.set_option(FI_OPT_SHARED_MEMORY_PERMITTED, false)
            .unwrap();
        assert_eq!(node.option(FI_OPT_SHARED_MEMORY_PERMITTED), Ok(false));
    };
    let (a, b) = pair();
    forbid_at(&b);
    use_every_operation(&a, &b);
    [a, b].iter().for_each(assert_only_udp);

    for side in 0..2 {
        let ((a, b), source, sink) = (
            pair(),
            Buffer::patterned(16 * MIB, 1),
            Buffer::new(16 * MIB),
        );
        a.assert_works_with(&b);
        let transfer = [b.recv(&sink).post(), a.send(&source).post()];
        forbid_at([&a, &b][side]);
        transfer.iter().for_each(|op| _ = op.done());
        sink.assert_pattern(1);
        wait::until("the channel to go", || rings().is_empty());
        let before = received(&b).0;
        a.assert_works_with(&b);
        assert_eq!(received(&b).0, before);
    }
}

fn a_pair_that_sends_little_uses_little() {
    let (a, b) = pair();
    for _ in 0..2000 {
        a.deliver(&b, 500);
        b.deliver(&a, 500);
    }
    for ring in rings() {
        let mut pages = vec![0u8; ring.len() / PAGE];
        // SAFETY: the range is mapped, and the vector has a byte for each of its pages.
        let result = unsafe { libc::mincore(ring.start as _, ring.len(), pages.as_mut_ptr()) };
        let used = pages.iter().filter(|&page| page & 1 != 0).count();
        assert!(result == 0 && used < pages.len() / 2, "{used} pages");
    }
}

fn pairs_past_the_cap_use_udp() {
    const DESCRIPTORS: u64 = 96;
    const PEERS: u64 = DESCRIPTORS / 8 + 4;
    let peers = Process::spawn(|parent| {
        let open = |_| Node::across(parent, &Setup::default());
        for node in (0..PEERS).map(open).collect::<Vec<_>>().iter().cycle() {
            let word = number(0);
            node.recv(&word).done();
            node.send(&word).inject().post();
        }
    });
    set_limit(libc::RLIMIT_NOFILE, DESCRIPTORS);
    let node = Node::open(&Setup::default());
    let addresses: Vec<_> = (0..PEERS).map(|_| node.meet_across(&peers)).collect();
    for (&peer, value) in addresses.iter().cycle().zip(0..3 * PEERS) {
        let echo = number(u64::MAX);
        node.send(&number(value)).to(peer).done();
        node.recv(&echo).from(peer).done();
        assert_eq!(echo.word(), value);
    }
    assert_eq!(node.domain.statistic("shm_channels"), DESCRIPTORS / 8);
    assert!(matches!(received(&node), (1.., 1..)));
}

/// A datagram is sent once, so it shows that the refused ring's packets take the other link.
fn a_peer_with_no_descriptor_left_is_reached_over_udp() {
    // With none the call cannot be taken, and with few its files cannot.
    for left in 0..3 {
        let peer = Process::spawn(|parent| {
            let (node, word) = (Node::across(parent, &datagram_setup()), number(0));
            let (left, receive) = (parent.receive_number(), node.recv(&word).post());
            set_limit(libc::RLIMIT_NOFILE, 128);
            let mut files: Vec<_> = std::iter::from_fn(|| std::fs::File::open("/").ok()).collect();
            files.truncate(files.len() - left as usize);
            parent.announce("full");
            receive.done();
            assert_eq!(word.word(), 7);
            assert_only_udp(&node);
        });
        let node = Node::across(&peer, &datagram_setup());
        peer.send_number(left);
        peer.reached("full");
        node.send(&number(7)).done();
        peer.finish();
    }
}

fn a_process_that_may_not_listen_uses_udp() {
    uses_udp_without(libc::SYS_listen);
}

fn a_process_that_may_not_accept_uses_udp() {
    uses_udp_without(libc::SYS_accept4);
}

fn uses_udp_without(call: libc::c_long) {
    forbid(call, None, libc::EPERM);
    let (a, b) = pair();
    use_every_operation(&a, &b);
    [a, b].iter().for_each(assert_only_udp);
}

fn a_small_file_size_limit_means_udp() {
    set_limit(libc::RLIMIT_FSIZE, 128 * KIB as u64);
    let (a, b) = pair();
    a.assert_works_with(&b);
    [a, b].iter().for_each(assert_only_udp);
}

/// Each endpoint has a window of its own, and together they are many times the ring.
fn a_full_ring_loses_nothing_of_many_flows() {
    let (first, setup) = (Node::open(&Setup::default()), Setup::default());
    let (server, peer) = start_server(&first);
    let name = first.av.lookup(peer, 64).unwrap().0;
    first.write(&number(1), KEY).done();
    server.stop();
    let nodes: Vec<_> = (0..8)
        .map(|_| Node::open_in(&first.domain, &setup))
        .collect();
    let (source, part) = (Buffer::patterned(MIB, 1), MIB / nodes.len());
    let write = |(node, at): (&Node, usize)| {
        let request = node.write(&source.slice(at, part), KEY).at(at as u64);
        request.to(node.learn(&name)).post()
    };
    let writes: Vec<_> = nodes.iter().zip((0..).step_by(part)).map(write).collect();
    wait::settle();
    server.signal(libc::SIGCONT);
    writes.iter().for_each(|write| _ = write.done());
    let sink = Buffer::new(MIB);
    first.read(&sink, KEY).done();
    sink.assert_pattern(1);
    assert_eq!(first.domain.statistic("drop_tx"), 0);
    assert_only_shm(&first);
}
