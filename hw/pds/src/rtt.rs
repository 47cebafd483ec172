//! The round-trip time of a path, smoothed as in RFC 6298.

use std::time::Duration;

/// Assumed until the first sample.
const INITIAL_NANOS: u64 = 1_000_000;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Rtt {
    smoothed: u64,
    variation: u64,
    measured: bool,
}

impl Default for Rtt {
    fn default() -> Self {
        Self {
            smoothed: INITIAL_NANOS,
            variation: INITIAL_NANOS / 2,
            measured: false,
        }
    }
}

impl Rtt {
    pub fn sample(&mut self, rtt: Duration) {
        let rtt = rtt.as_nanos() as u64;
        if self.measured {
            self.variation = (3 * self.variation + self.smoothed.abs_diff(rtt)) / 4;
            self.smoothed = (7 * self.smoothed + rtt) / 8;
        } else {
            *self = Self {
                smoothed: rtt,
                variation: rtt / 2,
                measured: true,
            };
        }
    }

    /// How long an answer may reasonably take.
    pub fn patience(&self) -> Duration {
        Duration::from_nanos(self.smoothed + 4 * self.variation)
    }

    /// How long a packet that others have overtaken may still be on its way.
    pub fn reorder_limit(&self) -> Duration {
        Duration::from_nanos(self.smoothed + self.smoothed / 4 + self.variation)
    }
}
