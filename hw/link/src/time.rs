//! Time as a link tells it, so that it can be real or simulated.

use std::ops::{Add, Sub};
use std::time::Duration;

/// Nanoseconds since an origin that the link chooses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Instant(pub u64);

impl Instant {
    /// Later than any deadline.
    pub const NEVER: Self = Self(u64::MAX);
}

/// As `as_nanos`, but in 64 bits, which is cheaper.
#[inline]
pub fn nanos(span: Duration) -> u64 {
    (span.as_secs().saturating_mul(1_000_000_000)).saturating_add(span.subsec_nanos().into())
}

impl Add<Duration> for Instant {
    type Output = Self;

    #[inline]
    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(nanos(span)))
    }
}

impl Sub for Instant {
    type Output = Duration;

    /// Zero if `earlier` is in fact later.
    #[inline]
    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}
