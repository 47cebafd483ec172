//! Spreads bursts over several paths by their delay, for networks that mark nothing.
//!
//! Each route has a cost for a byte in flight, and a burst takes the route where all would cost
//! least. A cost rises while its route's delay is above the mean, and falls while it is below. So
//! every path ends up with an equally long queue, however many routes the hash has given it.

use std::time::Duration;

use super::recovery::ROUTES;
use super::{InFlight, Packet, State};
use crate::{Entropy, Instant};

/// Differences below this are the hosts' own.
const JITTER: Duration = Duration::from_micros(50);
const MEAN_WEIGHT: f32 = 0.0625;
/// The most by which one sample moves the logarithm of a cost, and how far that can go.
const GAIN: f32 = 0.4;
const LIMIT: f32 = 3.0;
/// Every sample leaves this much of each logarithm, so that a costly route is tried again.
const MEMORY: f32 = 0.998;
/// A route that loses a burst rests twice as long as the last time, up to this.
const LONGEST_REST: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Default)]
struct Route {
    log_cost: f32,
    /// Its last loss, and how long it rests from then.
    lost_at: Instant,
    rest: Duration,
}

#[derive(Default)]
pub(super) struct RouteDelays {
    routes: [Route; ROUTES],
    /// In seconds.
    mean: Option<f32>,
}

fn slot(entropy: Entropy) -> usize {
    usize::from(entropy.0) % ROUTES
}

impl RouteDelays {
    /// `last` has ended its burst.
    pub fn on_arrival(&mut self, now: Instant, last: &Packet) {
        let delay = (now - last.sent_at + JITTER).as_secs_f32();
        let mean = self.mean.get_or_insert(delay);
        *mean += MEAN_WEIGHT * (delay - *mean);
        let route = &mut self.routes[slot(last.entropy)];
        route.log_cost += GAIN * (delay - *mean) / (delay + *mean);
        route.rest = Duration::ZERO;
        for route in &mut self.routes {
            route.log_cost = (MEMORY * route.log_cost).clamp(-LIMIT, LIMIT);
        }
    }

    pub fn on_loss(&mut self, now: Instant, packet: &Packet) {
        let route = &mut self.routes[slot(packet.entropy)];
        if packet.sent_at >= route.lost_at {
            let rest = (2 * route.rest).max(now - packet.sent_at);
            (route.lost_at, route.rest) = (now, rest.min(LONGEST_REST));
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
        let cost = |&entropy: &Entropy| {
            let (route, (load, oldest)) = (self.routes[slot(entropy)], loads[slot(entropy)]);
            // A burst that is overdue counts before its sample has come.
            let lateness = (self.mean).map_or(1.0, |mean| (now - oldest).as_secs_f32() / mean);
            let cost = (load + bytes / 2) as f32 * route.log_cost.exp() * lateness.max(1.0);
            (route.rest.saturating_sub(now - route.lost_at), cost as u64)
        };
        let routes = (1..=count).map(|step| Entropy((last.0 + step) % count));
        routes.min_by_key(cost).unwrap_or(last)
    }
}
