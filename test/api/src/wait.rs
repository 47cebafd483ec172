//! Waits with deadlines. They keep this thread's completion queues moving, and yield the core.

use std::thread;
use std::time::{Duration, Instant};

use crate::fabric::pump;

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;

/// The longest that any one wait may take. It is generous because test machines are busy.
pub const DEADLINE: Duration = Duration::from_secs(25);
/// The same, as libfabric and `poll` take it.
pub const DEADLINE_MS: i32 = DEADLINE.as_millis() as i32;
/// Long enough for a packet, and the answer to it, to have had their effect.
pub const SETTLE: Duration = Duration::from_millis(40);

/// A wait that has seen nothing for this long sleeps for a moment. On a busy machine, yielding
/// would cost it a whole round of time slices.
const SPIN: Duration = Duration::from_micros(60);
const NAP: Duration = Duration::from_micros(50);

/// Polls until `attempt` gives a value.
#[track_caller]
pub fn value<T>(what: &str, attempt: impl FnMut() -> Option<T>) -> T {
    match within(DEADLINE, attempt) {
        Some(value) => value,
        None => panic!("waited {DEADLINE:?} for {what}"),
    }
}

/// Polls until `condition` holds.
#[track_caller]
pub fn until(what: &str, mut condition: impl FnMut() -> bool) {
    value(what, || condition().then_some(()));
}

/// Polls until `attempt` gives a value or `limit` has passed.
pub fn within<T>(limit: Duration, mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    let mut spinning_since = start;
    loop {
        if let Some(value) = attempt() {
            return Some(value);
        }
        if start.elapsed() > limit {
            return None;
        }
        let before = Instant::now();
        if pump() {
            spinning_since = before;
        } else if before - spinning_since > SPIN {
            thread::sleep(NAP);
            spinning_since = Instant::now();
        }
    }
}

/// Makes progress for a while, before a check that something has not happened.
pub fn settle() {
    idle(SETTLE);
}

/// Makes progress for `time`.
pub fn idle(time: Duration) {
    within(time, || None::<()>);
}

/// Waits for `condition` without calling into libfabric, as an application that computes does.
#[track_caller]
pub fn away_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < DEADLINE, "waited {DEADLINE:?} for {what}");
        thread::sleep(Duration::from_micros(200));
    }
}
