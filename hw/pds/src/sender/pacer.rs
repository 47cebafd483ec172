//! Spreads a window over its round trip, so that no queue on the way has to take all of it at once.

use std::time::Duration;

use crate::Instant;

/// A timer may fire this late without the rate suffering.
const SLACK: Duration = Duration::from_millis(1);

#[derive(Default)]
pub(super) struct Pacer {
    /// When all that was sent would have left at the paced rate.
    caught_up_at: Instant,
    is_holding: bool,
}

impl Pacer {
    #[inline]
    pub fn is_holding(&self) -> bool {
        self.is_holding
    }

    /// A burst has left that takes `span` at the paced rate.
    pub fn on_sent(&mut self, now: Instant, span: Duration) {
        let earliest = Instant(now.0.saturating_sub(uet_link::nanos(SLACK)));
        self.caught_up_at = self.caught_up_at.max(earliest) + span;
        self.is_holding = now < self.caught_up_at;
    }

    /// Nothing is in flight, so nothing that was sent is in the way.
    pub fn reset(&mut self) {
        *self = Self::default();
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.is_holding.then_some(self.caught_up_at)
    }

    pub fn on_timer(&mut self, now: Instant) {
        self.is_holding &= now < self.caught_up_at;
    }
}
