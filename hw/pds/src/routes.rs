//! REPS: which entropy value a burst gets.
//!
//! A value whose burst arrived unmarked is used again, so traffic gathers on the routes that
//! have room. A value that lost a packet is avoided for a while.

use std::time::Duration;

use crate::{Entropy, Instant};

const RING: usize = 8;
/// One burst in this many tries another value even so. With few bursts in flight, the recycled
/// values might otherwise all lead over one link.
const EXPLORE_EVERY: u8 = 16;
/// A value that lost a packet is avoided for this many probe intervals.
const QUARANTINE: u32 = 128;
/// But no longer than this at first, since a route behind a long queue can pass for dead. It doubles
/// whenever losses go on afterwards.
const FIRST_QUARANTINE: Duration = Duration::from_millis(100);
/// A single route is left for a mark at most once in this many round trips.
const ROUND_TRIPS_PER_MOVE: u32 = 10;

#[derive(Debug)]
pub(crate) struct Routes {
    /// The value of the last burst, which ordered and short traffic stays on.
    pub current: Entropy,
    /// A probe has just come back on it, so the next burst takes it too.
    is_proven: bool,
    /// The value that was in use when the peer fell silent, until it proves good or bad.
    left_for_silence: Option<Entropy>,
    count: u16,
    /// Good values, oldest first from `head`.
    ring: [Entropy; RING],
    head: u8,
    len: u8,
    picks: u8,
    /// The last value explored.
    cursor: u16,
    /// Values, modulo 128, that are avoided until `quarantine_ends`.
    suspects: u128,
    quarantine_ends: Instant,
    quarantine: Duration,
    moved_at: Instant,
}

fn bit(entropy: Entropy) -> u128 {
    1 << (entropy.0 % 128)
}

impl Routes {
    /// PDCs explore from different values, by `salt`.
    pub fn new(count: u16, salt: u32) -> Self {
        let count = count.max(1);
        Self {
            current: Entropy::HOME,
            is_proven: false,
            left_for_silence: None,
            count,
            ring: [Entropy::HOME; RING],
            head: 0,
            len: 0,
            picks: 0,
            cursor: (salt % u32::from(count)) as u16,
            suspects: 0,
            quarantine_ends: Instant::default(),
            quarantine: Duration::ZERO,
            moved_at: Instant::default(),
        }
    }

    /// Whether the next burst must stay on the current route.
    pub fn take_proven(&mut self) -> bool {
        std::mem::take(&mut self.is_proven)
    }

    /// Chooses the route of a burst that may arrive out of order.
    pub fn spray(&mut self, now: Instant) {
        self.picks = self.picks.wrapping_add(1);
        while self.len > 0 && !self.picks.is_multiple_of(EXPLORE_EVERY) {
            self.current = self.pop();
            if self.suspects & bit(self.current) == 0 {
                return;
            }
        }
        self.explore(now);
    }

    /// Explores `count` values from now on. A hash often leaves a path out of the first few.
    pub fn widen(&mut self, count: u16) {
        self.count = self.count.max(count);
    }

    fn pop(&mut self) -> Entropy {
        let oldest = self.ring[usize::from(self.head) % RING];
        (self.head, self.len) = (self.head.wrapping_add(1), self.len - 1);
        oldest
    }

    /// Moves to the next value that is not avoided. If all are, none is any more.
    fn explore(&mut self, now: Instant) {
        let after = |step: u16| {
            Entropy(((u32::from(self.cursor) + u32::from(step)) % u32::from(self.count)) as u16)
        };
        let trusted = (1..=self.count)
            .map(after)
            .find(|&entropy| self.suspects & bit(entropy) == 0);
        self.current = trusted
            .filter(|_| now < self.quarantine_ends)
            .unwrap_or(after(1));
        if trusted.is_none() || now >= self.quarantine_ends {
            self.suspects = 0;
        }
        self.cursor = self.current.0;
    }

    /// A burst arrived unmarked.
    pub fn on_good(&mut self, entropy: Entropy) {
        self.suspects &= !bit(entropy);
        // The peer was only slow, and may keep a connected socket for that route.
        if let Some(left) = self.left_for_silence.take_if(|left| *left == entropy) {
            self.current = left;
        }
        if usize::from(self.len) == RING {
            self.pop();
        }
        self.ring[usize::from(self.head.wrapping_add(self.len)) % RING] = entropy;
        self.len += 1;
    }

    /// A packet was marked, or trimmed before the last hop. Its value is simply not recycled;
    /// traffic that is not sprayed has to be moved.
    pub fn on_congested(&mut self, now: Instant, entropy: Entropy, rtt: Duration) {
        if entropy == self.current && now - self.moved_at > rtt * ROUND_TRIPS_PER_MOVE {
            self.moved_at = now;
            self.explore(now);
        }
    }

    /// A packet vanished.
    pub fn on_failed(&mut self, now: Instant, entropy: Entropy, probe_interval: Duration) {
        self.left_for_silence = None;
        if self.suspects == 0 || now >= self.quarantine_ends {
            let longest = match now < self.quarantine_ends + self.quarantine + 4 * probe_interval {
                true => FIRST_QUARANTINE.max(2 * self.quarantine),
                false => FIRST_QUARANTINE,
            };
            self.quarantine = longest.min(probe_interval * QUARANTINE);
            (self.suspects, self.quarantine_ends) = (0, now + self.quarantine);
        }
        self.suspects |= bit(entropy);
    }

    pub fn on_probe_answer(&mut self) {
        self.is_proven = true;
    }

    /// Not even a probe comes back on the current route.
    pub fn on_silence(&mut self, now: Instant) {
        let silent = self.current;
        self.is_proven = false;
        self.left_for_silence.get_or_insert(silent);
        // Otherwise two dead routes that nothing else has tried would take turns.
        self.suspects |= bit(silent);
        self.explore(now);
        if self.current == silent {
            self.suspects = 0;
            self.explore(now);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn picks(routes: &mut Routes, now: Instant, count: usize) -> Vec<u16> {
        let pick = |_| {
            routes.spray(now);
            routes.current.0
        };
        (0..count).map(pick).collect()
    }

    #[test]
    fn good_values_come_first_and_are_used_once() {
        let mut routes = Routes::new(8, 0);
        [6, 4]
            .into_iter()
            .for_each(|value| routes.on_good(Entropy(value)));
        assert_eq!(picks(&mut routes, Instant(0), 4), [6, 4, 1, 2]);
    }

    #[test]
    fn silence_reaches_the_avoided_values_in_the_end() {
        let (mut routes, now) = (Routes::new(4, 0), Instant(0));
        [2, 3]
            .into_iter()
            .for_each(|value| routes.on_failed(now, Entropy(value), Duration::from_secs(1)));
        let mut tried = [false; 4];
        for _ in 0..4 {
            routes.on_silence(now);
            tried[usize::from(routes.current.0)] = true;
        }
        assert_eq!(tried, [true; 4]);
    }

    #[test]
    fn a_route_is_taken_again_if_its_peer_was_only_slow() {
        let (mut routes, now) = (Routes::new(8, 0), Instant(0));
        (0..3).for_each(|_| routes.on_silence(now));
        routes.on_good(Entropy::HOME);
        assert_eq!(routes.current, Entropy::HOME);
        routes.on_silence(now);
        routes.on_failed(now, Entropy::HOME, Duration::from_secs(1));
        routes.on_good(Entropy::HOME);
        assert_ne!(routes.current, Entropy::HOME);
    }

    #[test]
    fn failed_values_are_avoided_for_a_while() {
        let (mut routes, interval) = (Routes::new(4, 0), Duration::from_nanos(1));
        routes.on_good(Entropy(1));
        [1, 2]
            .into_iter()
            .for_each(|value| routes.on_failed(Instant(0), Entropy(value), interval));
        assert_eq!(picks(&mut routes, Instant(1), 4), [3, 0, 3, 0]);
        assert_eq!(picks(&mut routes, Instant(QUARANTINE.into()), 3), [1, 2, 3]);
    }

    #[test]
    fn a_slow_route_is_soon_tried_again_and_a_dead_one_ever_less() {
        let (mut routes, mut now) = (Routes::new(2, 0), Instant(0));
        for millis in [100, 200, 400, 800, 1280, 1280] {
            routes.on_failed(now, Entropy(1), Duration::from_millis(10));
            now = now + Duration::from_millis(millis);
            assert_eq!(picks(&mut routes, Instant(now.0 - 1), 2), [0, 0]);
            assert_eq!(picks(&mut routes, now, 1), [1]);
        }
    }
}
