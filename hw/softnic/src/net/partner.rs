//! Decides when a port that hears from one source only gets a second socket, connected to that
//! source. The kernel delivers to such a socket without a route lookup.

use std::net::SocketAddr;
use std::time::Duration;

use uet_pds::Instant;

/// Batches in a row that earn a source the socket.
const EARNED: u16 = 128;
/// What a batch from anyone else costs it. A batch of its own adds one, up to `EARNED`.
const INTERRUPTION: u16 = 16;
/// While only the partner speaks, others wait this long for the home socket to be read.
const HOME_INTERVAL: Duration = Duration::from_micros(10);
/// And this much longer while the partner's socket is never empty, since each read then delays it.
const BUSY_LEEWAY: Duration = Duration::from_micros(40);
/// After a socket could not be opened.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Partner {
    source: Option<SocketAddr>,
    lead: u16,
    is_seated: bool,
    /// The last poll found a batch.
    is_busy: bool,
    home_due: Instant,
    next_try: Instant,
}

impl Partner {
    #[inline]
    pub fn has_socket(&self) -> bool {
        self.is_seated
    }

    /// Counts a batch that was read from either socket.
    #[inline]
    pub fn heard(&mut self, source: SocketAddr, at_home: bool) {
        self.lead = match (self.is_seated, at_home) {
            (false, _) if self.source.replace(source) != Some(source) => 1,
            // A lead that is gone stays so.
            (true, _) if self.lead == 0 => 0,
            (true, true) => self.lead.saturating_sub(INTERRUPTION),
            _ => (self.lead + 1).min(EARNED),
        };
    }

    /// A second socket only slows a thread that sleeps between batches.
    pub fn slept(&mut self) {
        self.lead = self.lead.saturating_sub(INTERRUPTION);
    }

    /// Whether a poll can leave the home socket unread.
    #[inline]
    pub fn excuses_home(&self, now: Instant) -> bool {
        self.lead == EARNED
            && (now < self.home_due || (self.is_busy && now < self.home_due + BUSY_LEEWAY))
    }

    #[inline]
    pub fn polled(&mut self, found_a_batch: bool) {
        self.is_busy = found_a_batch;
    }

    #[inline]
    pub fn home_was_empty(&mut self, now: Instant) {
        self.home_due = now + HOME_INTERVAL;
    }

    #[inline]
    pub fn has_earned_socket(&self) -> bool {
        !self.is_seated && self.lead == EARNED
    }

    #[inline]
    pub fn has_lost_socket(&self) -> bool {
        self.is_seated && self.lead == 0
    }

    /// Returns the socket that `open` makes for the source.
    pub fn seat<S>(
        &mut self,
        now: Instant,
        open: impl FnOnce(SocketAddr) -> Option<S>,
    ) -> Option<S> {
        let mut socket = None;
        if now >= self.next_try {
            socket = self.source.and_then(open);
            if socket.is_none() {
                self.next_try = now + RETRY_INTERVAL;
            }
        }
        self.is_seated = socket.is_some();
        if !self.is_seated {
            self.lead = 0;
        }
        socket
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn source(port: u16) -> SocketAddr {
        SocketAddr::from(([127, 0, 0, 1], port))
    }

    fn earn(partner: &mut Partner) {
        for _ in 0..EARNED {
            assert!(!partner.has_earned_socket());
            partner.heard(source(1), true);
        }
        assert!(partner.has_earned_socket());
    }

    fn seated() -> Partner {
        let mut partner = Partner::default();
        earn(&mut partner);
        assert_eq!(partner.seat(Instant(1), Some), Some(source(1)));
        assert!(partner.has_socket() && !partner.has_earned_socket());
        partner
    }

    #[test]
    fn sources_that_take_turns_earn_nothing() {
        let mut partner = Partner::default();
        for batch in 0..10_000 {
            partner.heard(source(batch / (EARNED - 1) % 2), true);
            assert!(!partner.has_earned_socket());
        }
    }

    #[test]
    fn a_sleeper_earns_nothing() {
        let mut partner = Partner::default();
        for _ in 0..10_000 {
            partner.heard(source(1), true);
            assert!(!partner.has_earned_socket());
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
    fn a_busy_partner_puts_the_home_socket_off_a_little_longer() {
        let (mut partner, now) = (seated(), Instant(1));
        partner.home_was_empty(now);
        partner.polled(true);
        assert!(partner.excuses_home(now + HOME_INTERVAL));
        assert!(!partner.excuses_home(now + HOME_INTERVAL + BUSY_LEEWAY));
        partner.polled(false);
        assert!(!partner.excuses_home(now + HOME_INTERVAL));
    }

    #[test]
    fn what_is_left_in_a_lost_socket_does_not_win_it_back() {
        let mut partner = seated();
        for _ in 0..EARNED / INTERRUPTION {
            assert!(!partner.has_lost_socket());
            partner.heard(source(2), true);
        }
        partner.heard(source(1), false);
        assert!(partner.has_lost_socket());
    }

    #[test]
    fn a_socket_that_cannot_be_opened_is_tried_once_in_a_while() {
        let (mut partner, now) = (Partner::default(), Instant(1));
        earn(&mut partner);
        assert_eq!(partner.seat(now, |_| None::<()>), None);
        earn(&mut partner);
        assert_eq!(partner.seat(now, Some), None);
        earn(&mut partner);
        assert_eq!(partner.seat(now + RETRY_INTERVAL, Some), Some(source(1)));
    }
}
