//! Whether the application waits for the NIC on a core that it shares with others.
//!
//! Such a thread is often away for long without having left: it polls again as soon as it runs.
//! Waking the standby thread in its place, or spinning on, would only keep the others waiting.

use std::time::Duration;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use uet_link::Instant;

/// A thread was waiting for its core if it neither slept nor ran for more than this share of the time.
const RUNNING_SHARE: i64 = 4;
/// One that ran for longer than this was computing, however long it waited too.
const LONGEST_TURN_MICROS: i64 = 5000;
/// The core counts as crowded after this many such gaps in a row, until none has come for this long.
const GAPS: u8 = 2;
const LIFETIME: Duration = Duration::from_millis(20);

/// The calling thread's processor time, and its context switches of either kind.
#[derive(Clone, Copy, Default)]
struct Usage {
    micros: i64,
    sleeps: i64,
    preemptions: i64,
}

impl Usage {
    fn shows_waiting(self, before: Self, elapsed: Duration) -> bool {
        let most = (elapsed.as_micros() as i64 / RUNNING_SHARE).min(LONGEST_TURN_MICROS);
        // Linux adds up the time only at a tick or a switch, so with no switch it says nothing.
        self.preemptions > before.preemptions
            && self.sleeps == before.sleeps
            && (0..=most).contains(&(self.micros - before.micros))
    }
}

#[derive(Default)]
pub(super) struct Crowding {
    /// At the last gap.
    usage: Usage,
    last_gap: Instant,
    gaps: u8,
    until: Instant,
}

impl Crowding {
    #[inline]
    pub fn holds_at(&self, now: Instant) -> bool {
        now < self.until
    }

    /// The standby thread has run for `span`. Waiting for that is no sign of a crowd.
    pub fn on_standby_ran(&mut self, span: Duration) {
        self.last_gap = self.last_gap + span;
    }

    /// Follows a gap between two calls. Says whether the thread spent it waiting for its core.
    #[cold]
    pub fn explains_gap(&mut self, now: Instant) -> bool {
        let Ok(usage) = getrusage(UsageWho::RUSAGE_THREAD) else {
            return false;
        };
        let usage = Usage {
            micros: (usage.user_time() + usage.system_time()).num_microseconds(),
            sleeps: usage.voluntary_context_switches(),
            preemptions: usage.involuntary_context_switches(),
        };
        let elapsed = now - std::mem::replace(&mut self.last_gap, now);
        let was_waiting = usage.shows_waiting(std::mem::replace(&mut self.usage, usage), elapsed);
        self.gaps = if was_waiting {
            self.gaps.saturating_add(1)
        } else {
            0
        };
        if self.gaps >= GAPS {
            self.until = now + LIFETIME;
        }
        was_waiting
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_thread_that_lost_its_core_was_waiting() {
        let waited = |micros, sleeps, preemptions| {
            let usage = Usage {
                micros,
                sleeps,
                preemptions,
            };
            usage.shows_waiting(Usage::default(), Duration::from_micros(400))
        };
        assert!(waited(20, 0, 1));
        assert!(!waited(300, 0, 1), "it computed");
        assert!(!waited(20, 1, 1), "it slept");
        assert!(!waited(0, 0, 0), "it computed between two ticks");
    }
}
