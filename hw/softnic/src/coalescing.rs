//! Hold, or send now? Nothing else in the NIC decides that.
//!
//! A system call is most of the cost of a small message, so two things wait for company:
//!
//! - The first post after a poll leaves at once. Those that follow wait for each other, and leave
//!   as one burst. In a stream, where many posts came between the last two polls, the first waits too.
//! - An ACK waits for the application's next call. If that is a reply, they leave together, unless
//!   the reply itself waits.
//!
//! Both count on the application calling again at once. If it goes off to compute, the bus runs the
//! NIC in its place, which sends everything. Such a hold has cost more than it could gain, so that
//! kind of holding then backs off.

use std::time::Duration;

use uet_link::Instant;
use uet_pds::AckPolicy;

use crate::function::Fetched;

/// Held posts leave once they are this many, this large or this old.
const MAX_HELD_POSTS: u32 = 64;
const MAX_HELD_BYTES: u64 = 48 * 1024;
const MAX_HOLD: Duration = Duration::from_micros(30);
/// Through shared memory they leave sooner, so that the peer works on some while more are posted.
const MAX_HELD_POSTS_CHEAPLY: u32 = 8;
/// So many posts between two polls make a stream.
const STREAM_POSTS: u32 = 16;
/// A hold that ends later than this has failed.
const FAILED_HOLD: Duration = Duration::from_micros(60);
/// After a failure, this many holds are skipped, and four times as many after each further one.
const FIRST_BACKOFF: u32 = 8;
const MAX_BACKOFF: u32 = 1 << 16;
/// The successes in a row that halve the next back-off.
const SUCCESSES_TO_HALVE: u32 = 16;
/// While posts are held, so many more of up to this size need not be shown to the NIC one by one.
const UNSEEN_POSTS: u32 = 7;
const UNSEEN_POST_BYTES: u64 = 1024;

/// The posts that a bus may leave in their ring until its next call into the NIC, since they would
/// only be held.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DoorbellBudget(pub u32);

impl DoorbellBudget {
    /// What is left after a doorbell for `bytes`, unless the NIC must see that one.
    #[inline]
    pub fn spend(self, bytes: u64) -> Option<Self> {
        let left = self.0.checked_sub(1).filter(|_| bytes <= UNSEEN_POST_BYTES);
        left.map(Self)
    }
}

/// One kind of holding, with its exponential back-off.
#[derive(Default)]
struct Hold {
    since: Option<Instant>,
    /// The holds that are still to be skipped, and how many that was at first.
    skips: u32,
    backoff: u32,
    successes: u32,
}

impl Hold {
    /// Whether to hold, or go on holding.
    #[inline]
    fn extend(&mut self, now: Instant) -> bool {
        if self.skips > 0 {
            self.skips -= 1;
            return false;
        }
        now < *self.since.get_or_insert(now) + MAX_HOLD
    }

    #[inline]
    fn end(&mut self, now: Instant) {
        let Some(since) = self.since.take() else {
            return;
        };
        if now > since + FAILED_HOLD {
            self.backoff = (self.backoff * 4).clamp(FIRST_BACKOFF, MAX_BACKOFF);
            (self.skips, self.successes) = (self.backoff, 0);
        } else {
            self.successes += 1;
            if self.successes == SUCCESSES_TO_HALVE {
                (self.backoff, self.successes) = (self.backoff / 2, 0);
            }
        }
    }
}

#[derive(Default)]
pub(crate) struct Coalescer {
    posts: Hold,
    acks: Hold,
    posts_since_poll: u32,
    is_stream: bool,
    held: Fetched,
}

impl Coalescer {
    /// Whether the posts just `fetched`, and any before them, should wait for more.
    #[inline]
    pub fn hold_posts(
        &mut self,
        now: Instant,
        fetched: Fetched,
        sends_cheaply: impl Fn() -> bool,
    ) -> bool {
        self.held.count += fetched.count;
        self.held.bytes += fetched.bytes;
        let expects_more = self.is_stream || self.posts_since_poll > 0;
        self.posts_since_poll = self.posts_since_poll.saturating_add(fetched.count);
        expects_more
            && self.held.count < MAX_HELD_POSTS
            && (self.held.count < MAX_HELD_POSTS_CHEAPLY || !sends_cheaply())
            && self.held.bytes < MAX_HELD_BYTES
            && self.posts.extend(now)
    }

    #[inline]
    pub fn is_holding_posts(&self) -> bool {
        self.held.count > 0
    }

    #[inline]
    pub fn doorbell_budget(&self) -> DoorbellBudget {
        DoorbellBudget(u32::from(self.is_holding_posts()) * UNSEEN_POSTS)
    }

    #[inline]
    pub fn on_poll(&mut self) {
        if self.posts_since_poll > 0 {
            self.is_stream = std::mem::take(&mut self.posts_since_poll) >= STREAM_POSTS;
        }
    }

    /// What to do with the ACKs that are due, when the application has something to answer.
    #[inline]
    pub fn ack_policy(&mut self, now: Instant) -> AckPolicy {
        match self.acks.extend(now) {
            true => AckPolicy::Hold,
            false => AckPolicy::Send,
        }
    }

    /// Posts are being sent, and ACKs as `acks` says.
    #[inline]
    pub fn on_transmit(&mut self, now: Instant, acks: AckPolicy) {
        self.held = Fetched::default();
        self.posts.end(now);
        if acks != AckPolicy::Hold {
            self.on_acks_sent(now);
        }
    }

    #[inline]
    pub fn on_acks_sent(&mut self, now: Instant) {
        self.acks.end(now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of 100,000 ACKs are held, when the application's next call comes after `pause`.
    fn held_acks(pause: Duration) -> usize {
        let (mut coalescer, mut now) = (Coalescer::default(), Instant(0));
        let mut is_held = |_: &u32| {
            let policy = coalescer.ack_policy(now);
            now = now + pause;
            coalescer.on_transmit(now, AckPolicy::Send);
            policy == AckPolicy::Hold
        };
        (0..100_000).filter(&mut is_held).count()
    }

    #[test]
    fn acks_wait_for_a_prompt_application_and_seldom_for_a_busy_one() {
        assert_eq!(held_acks(Duration::from_micros(2)), 100_000);
        assert_eq!(held_acks(Duration::from_millis(1)), 8);
    }

    #[test]
    fn a_long_post_is_never_held_nor_left_in_its_ring() {
        let (mut coalescer, now) = (Coalescer::default(), Instant(0));
        let post = |bytes| Fetched { count: 1, bytes };
        assert!(!coalescer.hold_posts(now, post(8), || false));
        coalescer.on_transmit(now, AckPolicy::Send);
        assert_eq!(coalescer.doorbell_budget().spend(8), None);
        assert!(coalescer.hold_posts(now, post(8), || false));
        assert!(coalescer.doorbell_budget().spend(8).is_some());
        assert_eq!(coalescer.doorbell_budget().spend(1 << 20), None);
        assert!(!coalescer.hold_posts(now, post(1 << 20), || false));
    }
}
