//! Shared memory in front of a network in virtual time, with real Unix sockets.

use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::Duration;

use uet_link::shm::{Credentials, Proof, RING_BYTES, Reach, ShmLink};
use uet_link::{Disconnection, SecureDomain};
use uet_sys::Watch;

use super::*;

/// One host, with an address that no other test has.
struct Host(MemoryNetwork, Interface);

impl Host {
    fn new() -> Self {
        static HOSTS: AtomicU8 = AtomicU8::new(1);
        let [.., high, low] = std::process::id().to_be_bytes();
        let ip = Ipv4Addr::new(127, high, low, HOSTS.fetch_add(1, Ordering::Relaxed)).into();
        let interface = Interface {
            ip,
            ..Interface::LOOPBACK
        };
        Self(MemoryNetwork::direct(), interface)
    }

    fn end(&self, reach: Reach) -> End {
        End::new(ShmLink::before(
            self.0.link(Properties::new(self.1)),
            reach,
            None,
        ))
    }

    fn pair(&self) -> (End, End) {
        let (mut a, mut b) = (self.end(Reach::User), self.end(Reach::User));
        a.say(b.home, "hello");
        assert_eq!((b.heard(), a.heard()), ("hello".into(), "".into()));
        (a, b)
    }
}

impl End {
    fn say(&mut self, to: SocketAddr, word: &str) {
        self.send(to, Entropy::HOME, word.as_bytes(), word.len());
    }

    /// The words that have come, with the sockets' news taken first.
    fn heard(&mut self) -> String {
        self.link.scan();
        String::from_utf8(self.packets().join(&b' ')).unwrap()
    }

    fn falls_asleep(&mut self) -> Watch {
        let mut watch = Watch::default();
        self.link.prepare_to_sleep(&mut watch);
        watch
    }
}

/// The link's sockets are all that a sleep on this network watches.
fn is_woken(watch: &mut Watch) -> bool {
    watch.limit(Duration::ZERO);
    watch.sleep();
    watch.is_ready(0)
}

struct OneKey;

impl Credentials for OneKey {
    fn prove(&self, _: SecureDomain, _: &[u8]) -> Option<Proof> {
        Some([7; 16])
    }

    fn is_proven(&self, _: SecureDomain, _: &[u8], proof: &Proof) -> bool {
        *proof == [7; 16]
    }
}

#[test]
fn a_listener_counts_as_a_live_peer_only_once_it_has_shown_its_credentials() {
    let host = Host::new();
    let [mut a, mut b] = [(); 2].map(|()| {
        let network = host.0.link(Properties::new(host.1));
        End::new(ShmLink::before(
            network,
            Reach::User,
            Some(Box::new(OneKey)),
        ))
    });
    let path = Path {
        domain: SecureDomain::of(1),
        ..a.path_to(b.home)
    };
    let burst = TxBurst::new(&path, Entropy::HOME, b"hello", 5);
    a.link.transmit(&burst).unwrap();
    assert!(!a.link.is_stopped(&path));
    assert_eq!((b.heard(), a.heard()), ("hello".into(), "".into()));
    assert!(a.link.is_stopped(&path));
}

#[test]
fn calls_that_cross_leave_one_channel_and_lose_nothing() {
    for first in 0..2 {
        let host = Host::new();
        let mut ends = [(); 2].map(|()| host.end(Reach::User));
        let homes = ends.each_ref().map(|end| end.home);
        let mut heard = [String::new(), String::new()];
        for word in ["one", "two"] {
            (0..2).for_each(|side| ends[side].say(homes[1 - side], word));
        }
        for side in [first, 1 - first, first, 1 - first] {
            heard[side] += &ends[side].heard();
        }
        assert_eq!(heard, ["one two"; 2]);
        for counters in ends.map(|end| end.link.counters()) {
            assert_eq!((counters.shm_channels, counters.shm_rx_bytes), (1, 6));
        }
    }
}

#[test]
fn a_port_reaches_itself_and_no_other_unless_told() {
    let host = Host::new();
    let (mut own, mut other) = (host.end(Reach::OwnPort), host.end(Reach::User));
    own.say(own.home, "self");
    own.say(other.home, "out");
    assert_eq!((own.heard(), other.heard()), ("self".into(), "out".into()));
    other.say(own.home, "in");
    assert_eq!(own.heard(), "in");
    assert_eq!(own.link.counters().shm_rx_bytes, 4);
    assert_eq!(other.link.counters().shm_rx_bytes, 0);
}

#[test]
fn last_words_come_before_the_news_of_a_closed_port() {
    let (mut a, mut b) = Host::new().pair();
    b.say(a.home, "goodbye");
    let path = a.path_to(b.home);
    b.link.close_port(b.port);
    a.link.scan();
    let mut news = std::iter::from_fn(|| a.receive()).filter(|r| !matches!(r, Received::Dropped));
    assert!(matches!(news.next(), Some(Received::Burst(burst)) if burst.len == 7));
    let report = news.next();
    assert!(
        matches!(report, Some(Received::Disconnected(p, Disconnection::PortClosed)) if p == path)
    );
    assert_eq!(a.link.counters().shm_channels, 0);
}

#[test]
fn a_caller_that_has_gone_is_still_heard() {
    let host = Host::new();
    let (mut a, mut b) = (host.end(Reach::User), host.end(Reach::User));
    a.say(b.home, "once");
    a.link.close_port(a.port);
    b.link.scan();
    let mut news = std::iter::from_fn(|| b.receive());
    assert!(news.any(|received| matches!(received, Received::Burst(burst) if burst.len == 4)));
}

#[test]
fn a_port_that_opens_again_gets_what_was_not_read() {
    let (mut a, mut b) = Host::new().pair();
    b.link.close_port(b.port);
    b.port = b.link.open_port(b.home.port()).unwrap().0;
    a.say(b.home, "again");
    assert_eq!((a.heard(), b.heard()), ("".into(), "again".into()));
    assert_eq!(b.link.counters().shm_rx_bytes, 10);
}

#[test]
fn a_sleeper_is_woken_by_each_new_record_and_by_nothing_else() {
    let (mut a, mut b) = Host::new().pair();
    for _ in 0..3 {
        let mut watch = b.falls_asleep();
        assert!(!is_woken(&mut watch));
        a.say(b.home, "wake");
        assert!(is_woken(&mut watch));
        assert_eq!(b.heard(), "wake");
    }
}

#[test]
fn a_full_ring_loses_nothing_and_wakes_its_writer() {
    let (mut a, mut b) = Host::new().pair();
    let packets: Vec<_> = (0..=255).map(|byte| vec![byte; RING_BYTES / 64]).collect();
    for packet in &packets {
        a.send(b.home, Entropy::HOME, packet, packet.len());
    }
    let mut received = b.packets();
    while received.len() < packets.len() {
        assert_eq!(a.heard(), "");
        let mut watch = a.falls_asleep();
        let more = b.packets();
        assert!(!more.is_empty());
        received.extend(more);
        assert_eq!(is_woken(&mut watch), received.len() < packets.len());
    }
    assert!(received == packets);
}

#[test]
fn every_one_of_many_peers_is_heard_without_a_scan() {
    let host = Host::new();
    let mut hub = host.end(Reach::User);
    let mut peers: Vec<_> = (0..20).map(|_| host.end(Reach::User)).collect();
    for peer in &mut peers {
        peer.say(hub.home, "hello");
        assert_eq!((hub.heard(), peer.heard()), ("hello".into(), "".into()));
    }
    for _ in 0..3 {
        peers.iter_mut().for_each(|peer| peer.say(hub.home, "x"));
        assert_eq!(hub.packets().len(), peers.len());
    }
}
