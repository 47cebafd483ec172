//! Decides when a port that hears from one source only gets a second socket, connected to that
//! source. The kernel delivers to such a socket without a route lookup.

use std::net::SocketAddr;
use std::time::Duration;

use uet_pds::Instant;

/// Batches in a row that earn a source the socket.
const EARNED: u16 = 128;
/// What a batch from anyone else costs it. A batch of its own adds one, up to `EARNED`.
const INTERRUPTION: u16 = 16;
/// While only the partner speaks, others wait this long at most for the home socket to be read.
const HOME_INTERVAL: Duration = Duration::from_micros(10);

/// What is to become of the partner's socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Change {
    Open(SocketAddr),
    /// Send its traffic to the home socket again, and keep what it has queued.
    Divert,
    Close,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    Vacant,
    Seated,
    Leaving,
}

#[derive(Default)]
pub(crate) struct Partner {
    source: Option<SocketAddr>,
    lead: u16,
    stage: Stage,
    home_due: Instant,
}

impl Partner {
    #[inline]
    pub fn has_socket(&self) -> bool {
        self.stage != Stage::Vacant
    }

    /// Counts a batch that was read from either socket.
    #[inline]
    pub fn heard(&mut self, source: SocketAddr, at_home: bool) {
        self.lead = match (self.stage, at_home) {
            (Stage::Vacant, _) if self.source.replace(source) != Some(source) => 1,
            // A lead that is gone stays so until the next review.
            (Stage::Seated, _) if self.lead == 0 => 0,
            (Stage::Vacant, _) | (Stage::Seated, false) => (self.lead + 1).min(EARNED),
            (Stage::Seated, true) => self.lead.saturating_sub(INTERRUPTION),
            (Stage::Leaving, _) => 0,
        };
    }

    /// A second socket only slows a thread that sleeps between batches.
    pub fn slept(&mut self) {
        self.lead = self.lead.saturating_sub(INTERRUPTION);
    }

    /// Whether a poll can leave the home socket unread.
    #[inline]
    pub fn excuses_home(&self, now: Instant) -> bool {
        self.lead == EARNED && now < self.home_due
    }

    #[inline]
    pub fn home_was_empty(&mut self, now: Instant) {
        self.home_due = now + HOME_INTERVAL;
    }

    /// Call it when the port has nothing to read, so that no change overtakes or drops a packet.
    #[inline]
    pub fn review(&mut self) -> Option<Change> {
        let (stage, change) = match (self.stage, self.lead) {
            (Stage::Vacant, EARNED) => (Stage::Seated, Change::Open(self.source?)),
            (Stage::Seated, 0) => (Stage::Leaving, Change::Divert),
            (Stage::Leaving, _) => (Stage::Vacant, Change::Close),
            _ => return None,
        };
        self.stage = stage;
        Some(change)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn source(port: u16) -> SocketAddr {
        SocketAddr::from(([127, 0, 0, 1], port))
    }

    fn seated() -> Partner {
        let mut partner = Partner::default();
        for _ in 0..EARNED {
            assert_eq!(partner.review(), None);
            partner.heard(source(1), true);
        }
        assert_eq!(partner.review(), Some(Change::Open(source(1))));
        partner
    }

    #[test]
    fn sources_that_take_turns_earn_nothing() {
        let mut partner = Partner::default();
        for batch in 0..10_000 {
            partner.heard(source(batch / (EARNED - 1) % 2), true);
            assert_eq!(partner.review(), None);
        }
    }

    #[test]
    fn a_sleeper_earns_nothing() {
        let mut partner = Partner::default();
        for _ in 0..10_000 {
            partner.heard(source(1), true);
            assert_eq!(partner.review(), None);
            partner.slept();
        }
    }

    #[test]
    fn the_home_socket_is_excused_only_briefly_and_while_nobody_uses_it() {
        let (mut partner, now) = (seated(), Instant(1));
        assert!(!partner.excuses_home(now));
        partner.home_was_empty(now);
        assert!(partner.excuses_home(now) && !partner.excuses_home(now + HOME_INTERVAL));
        partner.heard(source(2), true);
        for _ in 0..INTERRUPTION {
            assert!(!partner.excuses_home(now));
            partner.heard(source(1), false);
        }
        assert!(partner.excuses_home(now));
    }

    #[test]
    fn a_socket_is_diverted_before_it_is_closed() {
        let mut partner = seated();
        (0..EARNED / INTERRUPTION).for_each(|_| partner.heard(source(2), true));
        partner.heard(source(1), false);
        assert_eq!(partner.review(), Some(Change::Divert));
        partner.heard(source(1), false);
        assert!(partner.has_socket());
        assert_eq!(partner.review(), Some(Change::Close));
        assert!(!partner.has_socket() && partner.review().is_none());
    }
}
