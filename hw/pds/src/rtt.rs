//! The round-trip time of a path, smoothed as in RFC 6298.

use std::time::Duration;

use crate::NetworkProfile;
use uet_link::nanos;

/// Assumed until the first sample, unless no path is that long.
const INITIAL: Duration = Duration::from_millis(1);
/// A sample and the estimate are brought within this factor of each other. A peer that was
/// stopped for seconds must not slow the repair of the next loss.
const OUTLIER: u64 = 8;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Rtt {
    smoothed: u64,
    variation: u64,
    measured: bool,
    /// The smallest sample.
    pub shortest: Option<Duration>,
}

impl Rtt {
    pub fn new(network: &NetworkProfile) -> Self {
        let smoothed = nanos(INITIAL.min(network.longest_round_trip));
        Self {
            smoothed,
            variation: smoothed / 2,
            measured: false,
            shortest: None,
        }
    }

    pub fn sample(&mut self, rtt: Duration, network: &NetworkProfile) {
        self.shortest = Some(self.shortest.map_or(rtt, |shortest| shortest.min(rtt)));
        let (rtt, host_delay) = (nanos(rtt), nanos(network.host_delay));
        if self.measured {
            let rtt = rtt.min(OUTLIER * (self.smoothed + host_delay));
            let most = OUTLIER * (rtt + host_delay);
            self.variation = ((3 * self.variation + self.smoothed.abs_diff(rtt)) / 4).min(most);
            self.smoothed = ((7 * self.smoothed + rtt) / 8).min(most);
        } else {
            *self = Self {
                smoothed: rtt,
                variation: rtt / 2,
                measured: true,
                ..*self
            };
        }
    }

    pub fn smoothed(&self) -> Duration {
        Duration::from_nanos(self.smoothed)
    }

    /// The nanoseconds that an ACK may reasonably take, with the peer's delay and its poll loop.
    pub fn ack_timeout(&self, network: &NetworkProfile) -> u64 {
        self.smoothed + 4 * self.variation + nanos(network.ack_delay) * 4 / 3
    }

    /// How long a packet that others have overtaken may still be on its way, with `quarters` of
    /// a round trip for reordering.
    pub fn reorder_limit(&self, quarters: u8) -> Duration {
        Duration::from_nanos(
            self.smoothed + u64::from(quarters) * self.smoothed / 4 + self.variation,
        )
    }
}
