//! When the standby thread stands in for the application.
//!
//! It sleeps on a timer, which an application that keeps calling pushes ahead of itself. So the
//! thread costs such an application no wake-up, and takes over soon after the calls stop. From then
//! on it also wakes for packets, until the application calls steadily again. A poll now and then
//! is not enough: the link would lie idle in between.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use uet_link::Instant;
use uet_sys::TimerFd;

use super::crowding::Crowding;

/// The longest that anything waits for an application that has gone away.
const TAKEOVER_DELAY: Duration = Duration::from_micros(650);
/// The same on a [crowded](super::crowding) core, where any thread may wait as long.
const CROWDED_DELAY: Duration = Duration::from_millis(20);
/// Moving the timer costs 10 µs in some virtual machines, so that waits until this little is left.
const RENEWAL_MARGIN: Duration = Duration::from_micros(100);
/// So many calls in a row, each at most this long after the last, count as steady.
const STEADY_CALLS: u32 = 16;
const STEADY_GAP: Duration = Duration::from_micros(100);

pub(super) struct StandbyTimer {
    /// They take turns. The kernel programs the hardware twice to move its earliest timer, but once
    /// to start a later one and then stop the first.
    timers: Arc<[TimerFd; 2]>,
    current: usize,
    /// When it expires, if it is set.
    due: Option<Instant>,
    /// The application's calls without a gap, and when the last one ended.
    calls: u32,
    last_call: Instant,
    /// The same for the last one that had no gap before it.
    last_prompt_call: Instant,
    crowding: Crowding,
}

impl StandbyTimer {
    pub fn new(timers: Arc<[TimerFd; 2]>) -> Self {
        Self {
            timers,
            current: 0,
            due: None,
            calls: 0,
            last_call: Instant::default(),
            last_prompt_call: Instant::default(),
            crowding: Crowding::default(),
        }
    }

    #[inline]
    pub fn is_set(&self) -> bool {
        self.due.is_some()
    }

    #[inline]
    pub fn calls_are_steady(&self) -> bool {
        self.calls == STEADY_CALLS
    }

    #[inline]
    pub fn is_crowded(&self) -> bool {
        self.crowding.holds_at(self.last_call)
    }

    /// If not, the standby thread must not busy-poll: it may have preempted the application, whose
    /// calls would then never be steady again. A poll now and then does not count.
    pub fn application_is_away(&self, now: Instant) -> bool {
        now >= self.last_prompt_call + TAKEOVER_DELAY
    }

    /// Whether the standby thread can leave the NIC to the application, and sleep on the timer alone.
    pub fn can_rest(&self, now: Instant) -> bool {
        self.calls_are_steady() && self.due.is_some_and(|due| now < due)
    }

    /// Follows each of the application's calls. One that has `changed` the NIC may have left
    /// packets held, or a deadline or a socket that the standby thread does not know of.
    #[inline]
    pub fn on_call(&mut self, call: Range<Instant>, changed: bool) {
        self.calls = match call.start <= self.last_call + STEADY_GAP {
            true => STEADY_CALLS.min(self.calls + 1),
            false if self.crowding.explains_gap(call.end) && self.crowding.holds_at(call.end) => {
                STEADY_CALLS
            }
            false => 0,
        };
        self.last_call = call.end;
        if self.calls > 0 {
            self.last_prompt_call = call.end;
        }
        if changed || self.calls_are_steady() {
            self.ensure_set(call.end);
            self.renew(call.end);
        }
    }

    /// Pushes the timer on, if it is about to expire under an application that calls steadily.
    #[inline]
    pub fn renew(&mut self, now: Instant) {
        let (delay, margin) = match self.crowding.holds_at(now) {
            true => (CROWDED_DELAY, CROWDED_DELAY * 3 / 4),
            false => (TAKEOVER_DELAY, RENEWAL_MARGIN),
        };
        if self.calls_are_steady() && self.due.is_some_and(|due| due <= now + margin) {
            self.set(now, delay);
        }
    }

    #[inline]
    pub fn ensure_set(&mut self, now: Instant) {
        if self.due.is_none() {
            self.set(now, TAKEOVER_DELAY);
        }
    }

    /// The application has been asleep on the link, which is no gap.
    pub fn on_wake(&mut self, now: Instant) {
        self.last_call = now;
    }

    /// The application is going to sleep elsewhere.
    pub fn expire(&mut self, now: Instant) {
        self.calls = 0;
        self.set(now, Duration::ZERO);
    }

    /// Follows each step of the standby thread.
    pub fn on_standby_ran(&mut self, span: Duration) {
        self.crowding.on_standby_ran(span);
    }

    /// The standby thread is taking over.
    pub fn clear(&mut self) {
        if self.due.take().is_some() {
            self.calls = 0;
            self.timers[self.current].set(None);
        }
    }

    fn set(&mut self, now: Instant, delay: Duration) {
        self.current ^= 1;
        self.timers[self.current].set(Some(delay));
        if self.due.replace(now + delay).is_some() {
            self.timers[self.current ^ 1].set(None);
        }
    }
}
