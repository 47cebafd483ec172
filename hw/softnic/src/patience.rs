//! Learns whether holding packets back for company pays.
//!
//! An ACK can ride with the application's reply, and a run of small messages can share one send.
//! Both bet on the application calling again at once. One that goes off to compute loses the bet,
//! so each loss stops the betting for longer.

use std::time::Duration;

use uet_pds::Instant;

/// A packet held for longer than this was not worth holding.
const TOO_LONG: Duration = Duration::from_micros(60);
/// The chances to hold that the first loss, and any loss at most, passes up.
const FIRST_PENALTY: u32 = 8;
const MAX_PENALTY: u32 = 1 << 16;
/// The wins in a row that halve the next penalty.
const WINS_TO_FORGIVE: u32 = 16;

#[derive(Default)]
pub(crate) struct Patience {
    holding_since: Option<Instant>,
    abstain: u32,
    penalty: u32,
    wins: u32,
}

impl Patience {
    /// Whether to hold, or go on holding.
    pub fn hold(&mut self, now: Instant) -> bool {
        if self.abstain > 0 {
            self.abstain -= 1;
            return false;
        }
        now - *self.holding_since.get_or_insert(now) < TOO_LONG / 2
    }

    /// Whatever was held is being sent.
    #[inline]
    pub fn release(&mut self, now: Instant) {
        if let Some(since) = self.holding_since {
            self.judge(now - since);
        }
    }

    fn judge(&mut self, held: Duration) {
        self.holding_since = None;
        if held > TOO_LONG {
            self.penalty = (self.penalty * 4).clamp(FIRST_PENALTY, MAX_PENALTY);
            (self.abstain, self.wins) = (self.penalty, 0);
        } else {
            self.wins += 1;
            if self.wins == WINS_TO_FORGIVE {
                (self.penalty, self.wins) = (self.penalty / 2, 0);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of 100,000 chances are taken, when each hold lasts `held`.
    fn holds(held: Duration) -> usize {
        let (mut patience, mut now) = (Patience::default(), Instant(0));
        let mut take_chance = |_: &u32| {
            let holds = patience.hold(now);
            now = now + held;
            patience.release(now);
            holds
        };
        (0..100_000).filter(&mut take_chance).count()
    }

    #[test]
    fn holds_for_a_prompt_application_and_seldom_for_a_busy_one() {
        assert_eq!(holds(Duration::from_micros(2)), 100_000);
        assert_eq!(holds(Duration::from_millis(1)), 8);
    }
}
