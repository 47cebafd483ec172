//! Judges routes by the order in which their bursts arrive, for networks that mark nothing.
//!
//! A burst that a much later one has overtaken met a longer queue. The next burst then takes the
//! route that overtook it, so the queues level out and each path gets what it can carry.

use super::Packet;
use super::recovery::Transmission;
use crate::{Config, Entropy, Instant};

/// A burst is late when the one that overtook it left later by more than 1 / this of its round trip.
const LEAD_DIVISOR: u32 = 4;
/// One late burst in this many changes route. If all did, the queues would swing.
const LATE_BURSTS_PER_MOVE: u8 = 2;

#[derive(Default)]
pub(super) struct Overtaking {
    /// The time of this ACK, and the last transmission that earlier ones covered.
    now: Instant,
    leader: Transmission,
    was_seen: bool,
    late_bursts: u8,
}

impl Overtaking {
    /// Precedes the arrivals of each ACK. A network that is known has switches that mark.
    #[inline]
    pub fn on_ack(&mut self, now: Instant, config: &Config, leader: Transmission) {
        if !config.network.is_known() {
            (self.now, self.leader, self.was_seen) = (now, leader, false);
        }
    }

    /// Whether this ACK covered a burst that one on another route had overtaken.
    pub fn was_seen(&self) -> bool {
        self.was_seen
    }

    /// The route to use again, now that `last` has ended its burst.
    #[inline]
    pub fn route_to_reuse(&mut self, last: &Packet) -> Entropy {
        let leader = self.leader;
        if leader.serial <= last.serial || leader.entropy == last.entropy {
            return last.entropy;
        }
        self.was_seen = true;
        if (leader.sent_at - last.sent_at) * LEAD_DIVISOR > self.now - last.sent_at {
            self.late_bursts = (self.late_bursts + 1) % LATE_BURSTS_PER_MOVE;
            if self.late_bursts == 0 {
                return leader.entropy;
            }
        }
        last.entropy
    }
}
