//! Peers of which something is remembered for a while.

use std::hash::Hash;
use std::time::Duration;

use hashbrown::HashSet;

use crate::Instant;

/// Networks change, so all are forgotten after this long at most.
const LIFETIME: Duration = Duration::from_secs(300);
const MAX_PEERS: usize = 16_384;

pub(crate) struct PeerSet<K> {
    peers: HashSet<K>,
    expires: Instant,
}

impl<K: Eq + Hash> PeerSet<K> {
    pub fn new() -> Self {
        Self {
            peers: HashSet::new(),
            expires: Instant::default(),
        }
    }

    #[inline]
    pub fn contains(&self, peer: &K) -> bool {
        !self.peers.is_empty() && self.peers.contains(peer)
    }

    pub fn insert(&mut self, now: Instant, peer: K) {
        if self.peers.is_empty() {
            self.expires = now + LIFETIME;
        }
        if self.peers.len() < MAX_PEERS && self.peers.try_reserve(1).is_ok() {
            self.peers.insert(peer);
        }
    }

    pub fn remove(&mut self, peer: &K) {
        self.peers.remove(peer);
    }

    pub fn expire(&mut self, now: impl FnOnce() -> Instant) {
        if !self.peers.is_empty() && self.expires <= now() {
            self.peers.clear();
        }
    }
}
