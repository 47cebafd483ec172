//! Spreads bursts over several paths by their delay, for networks that mark nothing.
//!
//! Each burst takes the route with the least product of load and delay, as the "peak EWMA" of
//! request balancers does. So no path runs empty, and a slow one gets a short queue.

use std::time::Duration;

use super::recovery::ROUTES;
use super::{InFlight, Packet, State};
use crate::{Entropy, Instant};

/// The new burst counts as this share of itself, so that an idle route is seldom passed over.
const BURST_DIVISOR: u32 = 4;
/// Differences below this are the hosts' own.
const JITTER: Duration = Duration::from_micros(50);
/// A loss counts as twice the delay, up to this.
const LONGEST_PENALTY: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Default)]
struct Sample {
    delay: Duration,
    at: Instant,
}

#[derive(Default)]
pub(super) struct RouteDelays([Sample; ROUTES]);

fn slot(entropy: Entropy) -> usize {
    usize::from(entropy.0) % ROUTES
}

impl RouteDelays {
    /// `last` has ended its burst.
    pub fn on_arrival(&mut self, now: Instant, last: &Packet) {
        let delay = now - last.sent_at;
        self.0[slot(last.entropy)] = Sample { delay, at: now };
    }

    pub fn on_loss(&mut self, now: Instant, packet: &Packet) {
        let sample = &mut self.0[slot(packet.entropy)];
        if packet.sent_at >= sample.at {
            let delay = (2 * sample.delay).max(now - packet.sent_at);
            (sample.delay, sample.at) = (delay.min(LONGEST_PENALTY), now);
        }
    }

    /// The route, of the first `count`, for a burst of `bytes`. Of equal ones, the next after `last`.
    pub fn choose(
        &self,
        now: Instant,
        in_flight: &InFlight,
        bytes: u32,
        (last, count): (Entropy, u16),
    ) -> Entropy {
        let mut loads = [(0, now); ROUTES];
        for packet in in_flight.iter().filter(|p| p.state == State::InFlight) {
            let (load, oldest) = &mut loads[slot(packet.entropy)];
            (*load, *oldest) = (*load + packet.size(), packet.sent_at.min(*oldest));
        }
        // What all routes have in common is distance, and no queue.
        let sampled = self.0.iter().filter(|sample| !sample.delay.is_zero());
        let least = sampled.map(|sample| sample.delay).min().unwrap_or_default();
        let cost = |&entropy: &Entropy| {
            let (sample, (load, oldest)) = (self.0[slot(entropy)], loads[slot(entropy)]);
            let delay = match load {
                // Its queue has been draining since.
                0 => sample.delay.saturating_sub(now - sample.at),
                _ => sample.delay.max(now - oldest),
            };
            let micros = (delay.saturating_sub(least / 2) + JITTER).as_micros() as u64;
            micros.saturating_mul((load + bytes / BURST_DIVISOR).into())
        };
        let routes = (1..=count).map(|step| Entropy((last.0 + step) % count));
        routes.min_by_key(cost).unwrap_or(last)
    }
}
