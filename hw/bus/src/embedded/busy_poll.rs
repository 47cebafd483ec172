//! Whether a thread that is about to sleep on the link is to look at it again instead.
//!
//! A window that fits Linux's default socket buffer is sent in less time than a thread takes to wake.
//! Two ends that slept between windows would leave a fast link idle most of the time.

use std::time::Duration;

use uet_link::Instant;

/// Polling goes on for this long after so many bytes have moved between two looks.
const INTERVAL: Duration = Duration::from_micros(100);
const BULK_BYTES: u64 = 48 * 1024;

#[derive(Default)]
pub(super) struct BusyPoll {
    link_bytes: u64,
    until: Instant,
}

impl BusyPoll {
    /// `link_bytes` counts all that the link has sent and received.
    pub fn goes_on(&mut self, now: Instant, link_bytes: u64) -> bool {
        if link_bytes - std::mem::replace(&mut self.link_bytes, link_bytes) >= BULK_BYTES {
            self.until = now + INTERVAL;
        }
        now < self.until
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_bulk_keeps_a_thread_awake_and_not_for_long() {
        let (mut poll, start) = (BusyPoll::default(), Instant(1));
        assert!((1..100).all(|packets| !poll.goes_on(start, packets * 8192)));
        assert!(poll.goes_on(start, 1 << 20));
        assert!(poll.goes_on(start + INTERVAL / 2, 1 << 20));
        assert!(!poll.goes_on(start + INTERVAL, 1 << 20));
    }
}
