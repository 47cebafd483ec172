//! How much payload the path takes, which may be less than the route says.

use std::time::Duration;

use uet_wire::pds::Fragment;

use crate::Instant;

/// Losses in a row of the oldest packet, while smaller ones get through, that narrow the path.
const LOSSES_TO_NARROW: u8 = 8;
/// After this many the sender backs off, and after twice as many it may give up.
const LOSSES_TO_BACK_OFF: u8 = 24;
/// Full packets are then tried again, since a full queue also favours small packets.
const NARROW_FOR: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct PathMtu {
    /// What the route allows, or 0 until that is known.
    pub route: u16,
    /// Until then only the smallest payload is used.
    pub narrow_until: Instant,
    /// How often the oldest packet has been lost with none as large arriving, since when, and
    /// its payload.
    losses: u8,
    since: Instant,
    suspect: u16,
}

impl PathMtu {
    #[inline]
    pub fn payload_size(&self, now: Instant) -> u16 {
        if now < self.narrow_until {
            self.route.min(Fragment::PAYLOAD)
        } else {
            self.route
        }
    }

    pub fn on_oldest_lost(&mut self, now: Instant, payload: u16) {
        if self.losses == 0 {
            (self.since, self.suspect) = (now, payload);
        }
        self.losses = self.losses.saturating_add(1);
        if self.losses >= LOSSES_TO_NARROW && payload > Fragment::PAYLOAD {
            self.narrow_until = now + NARROW_FOR;
        }
    }

    #[inline]
    pub fn on_arrival(&mut self, payload: u16) {
        if payload >= self.suspect {
            self.losses = 0;
        }
    }

    /// Returns whether a smaller packet might do.
    pub fn on_oversized(&mut self, now: Instant, payload: u16, route: u16) -> bool {
        self.route = self.route.min(route);
        if payload <= self.route {
            self.narrow_until = now + NARROW_FOR;
        }
        payload > Fragment::PAYLOAD
    }

    pub fn is_suspect(&self) -> bool {
        self.losses >= LOSSES_TO_BACK_OFF
    }

    /// Whether the peer has answered probes for all of `timeout`, and never got the oldest packet.
    pub fn has_timed_out(&self, now: Instant, timeout: Duration) -> bool {
        self.losses >= 2 * LOSSES_TO_BACK_OFF && now - self.since >= timeout
    }
}
