//! The rails to one peer, and which of them a burst takes.

use std::net::SocketAddr;
use std::time::Duration;

use uet_link::{Entropy, Instant, Path};

use super::rail::{Rail, State};

/// A peer is asked for its addresses once it has been sent this much. A burst counts as 1 KiB more.
const BYTES_TO_ASK: usize = 64 * 1024;
const BURST_BYTES: usize = 1024;
/// Rails are probed for this long after the last burst, and kept for this long.
const ACTIVE_TIME: Duration = Duration::from_secs(1);
const LIFETIME: Duration = Duration::from_secs(900);

pub(super) struct Peer {
    /// Between the home ports.
    pub path: Path,
    /// Empty until the peer is asked. The first is `path` itself.
    pub rails: Vec<Rail>,
    /// What it has announced.
    pub addresses: Vec<SocketAddr>,
    /// The positions of the rails that carry data.
    in_use: Vec<usize>,
    bytes: usize,
    used_at: Instant,
    /// Since the last look at its timers.
    was_used: bool,
    had_loss: bool,
}

impl Peer {
    pub fn new(path: Path) -> Self {
        Self {
            path,
            rails: Vec::new(),
            addresses: Vec::new(),
            in_use: Vec::new(),
            bytes: 0,
            used_at: Instant::default(),
            was_used: true,
            had_loss: false,
        }
    }

    #[inline]
    pub fn on_burst(&mut self, bytes: usize, shows_loss: bool) {
        self.bytes = self.bytes.saturating_add(bytes + BURST_BYTES);
        (self.was_used, self.had_loss) = (true, self.had_loss | shows_loss);
    }

    /// The peer takes data over a rail only once this side has probed it too.
    pub fn on_probe(&mut self) {
        (self.bytes, self.was_used) = (BYTES_TO_ASK, true);
    }

    /// Whether to ask it now. If it is not asked, it has to earn that again.
    pub fn take_wish_to_ask(&mut self) -> bool {
        self.rails.is_empty() && self.bytes >= BYTES_TO_ASK && std::mem::take(&mut self.bytes) > 0
    }

    /// Takes in what has been sent. Says whether its rails are to be probed as they fall due.
    pub fn is_active(&mut self, now: Instant) -> bool {
        if std::mem::take(&mut self.was_used) {
            self.used_at = now;
        }
        if std::mem::take(&mut self.had_loss) && self.rails.iter().skip(1).any(Rail::is_verified) {
            self.rails.iter_mut().for_each(|rail| rail.suspect(now));
        }
        now - self.used_at < ACTIVE_TIME
    }

    /// When a probe is next due, as far as the peer is still active then without further bursts.
    pub fn next_probe(&self) -> Instant {
        let dues = self.rails.iter().map(|rail| rail.due);
        (dues.filter(|&due| due < self.used_at + ACTIVE_TIME)).fold(Instant::NEVER, Instant::min)
    }

    pub fn has_expired(&self, now: Instant) -> bool {
        !self.was_used && now - self.used_at >= LIFETIME
    }

    /// Follows any change of a rail's state. A slower home interface, such as a management link,
    /// carries data only while no other rail does.
    pub fn choose_rails(&mut self) {
        let is_up = |&index: &usize| self.rails[index].state == State::Up;
        self.in_use = (1..self.rails.len()).filter(is_up).collect();
        let is_faster = |&index: &usize| self.rails[index].speed_mbps > self.rails[0].speed_mbps;
        if !self.in_use.is_empty() && is_up(&0) && !self.in_use.iter().all(is_faster) {
            self.in_use.insert(0, 0);
        }
    }

    /// The rails that are up, beside the way between the home ports.
    pub fn rails_up(&self) -> usize {
        self.in_use.iter().filter(|&&index| index != 0).count()
    }

    /// The entropy values are dealt out to the rails. Value 0 stays 0, since a packet that needs no
    /// PDC is known by its source port.
    #[inline]
    pub fn route(&self, entropy: Entropy) -> (Path, Entropy) {
        match self.in_use.len() as u16 {
            0 => (self.path, entropy),
            count => {
                let rail = &self.rails[self.in_use[usize::from(entropy.0 % count)]];
                (rail.wire, Entropy(entropy.0 / count))
            }
        }
    }
}
