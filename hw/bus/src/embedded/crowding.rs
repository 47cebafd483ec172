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

#[derive(Default)]
pub(super) struct Crowding {
    /// The calling thread's processor time in microseconds, and its sleeps, at the last gap.
    usage: (i64, i64),
    last_gap: Instant,
    gaps: u8,
    until: Instant,
}

impl Crowding {
    #[inline]
    pub fn holds_at(&self, now: Instant) -> bool {
        now < self.until
    }

    /// Follows a gap between two calls. Says whether the thread spent it waiting for its core.
    #[cold]
    pub fn explains_gap(&mut self, now: Instant) -> bool {
        let Ok(usage) = getrusage(UsageWho::RUSAGE_THREAD) else {
            return false;
        };
        let time = (usage.user_time() + usage.system_time()).num_microseconds();
        let sleeps = usage.voluntary_context_switches();
        let (time_before, sleeps_before) = std::mem::replace(&mut self.usage, (time, sleeps));
        let elapsed = (now - std::mem::replace(&mut self.last_gap, now)).as_micros() as i64;
        let most = (elapsed / RUNNING_SHARE).min(LONGEST_TURN_MICROS);
        let was_waiting = sleeps == sleeps_before && (0..=most).contains(&(time - time_before));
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
