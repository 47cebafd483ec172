//! A home port that is open on every address of the host. A peer hears only the one that it called.

use std::net::IpAddr;

use hashbrown::HashMap;

/// Past this many, all are forgotten, and each is learned again from its next packet.
const MAX_CALLERS: usize = 65_536;

pub(super) struct Wildcard {
    /// The interface's address, which serves every other peer.
    own: IpAddr,
    called: HashMap<IpAddr, IpAddr>,
}

impl Wildcard {
    pub fn new(own: IpAddr) -> Self {
        let called = HashMap::new();
        Self { own, called }
    }

    pub fn on_received(&mut self, peer: IpAddr, called: IpAddr) {
        if self.called.len() >= MAX_CALLERS {
            self.called.clear();
        }
        if called == self.own {
            self.called.remove(&peer);
        } else if self.called.try_reserve(1).is_ok() {
            self.called.insert(peer, called);
        }
    }

    pub fn source_toward(&self, peer: IpAddr) -> IpAddr {
        self.called.get(&peer).copied().unwrap_or(self.own)
    }
}
