//! When a transmit post leaves. A lone one does at once; those that follow it before the next poll
//! wait for each other.

use slab::Slab;
use uet_pds::{AckPolicy, Instant};

use super::{Nic, Turn};
use crate::clock;
use crate::function::{Ahead, Context, Fetched, Function, Posted, Surroundings};
use crate::patience::Patience;

/// A run of posts leaves once it is this long, or this large.
const MAX_HELD_POSTS: u32 = 64;
const MAX_HELD_BYTES: u64 = 48 * 1024;
/// In a run of posts of up to this many bytes, the ring is looked at once for every so many.
const SMALL_POST: u64 = 1024;
const POSTS_PER_LOOK: u32 = 8;

/// The transmit descriptors since the last poll.
#[derive(Default)]
pub(super) struct Posts {
    /// The first has left.
    started: bool,
    held: Fetched,
    /// Those held have not been fetched, so that they can have a head start.
    in_ring: bool,
    patience: Patience,
    ahead: Ahead,
}

impl Posts {
    #[inline]
    pub fn are_held(&self) -> bool {
        self.held.count > 0
    }

    /// Whether those held, and `fetched` with them, should wait for more.
    pub fn hold_fetched(&mut self, now: Instant, fetched: Fetched) -> bool {
        self.held.count += fetched.count;
        self.held.bytes += fetched.bytes;
        std::mem::replace(&mut self.started, true) && self.hold(now)
    }

    fn hold(&mut self, now: Instant) -> bool {
        self.held.count < MAX_HELD_POSTS
            && self.held.bytes < MAX_HELD_BYTES
            && self.patience.hold(now)
    }

    /// Whatever was held is being sent.
    #[inline]
    pub fn release(&mut self, now: Instant) {
        self.held = Fetched::default();
        self.patience.release(now);
    }

    #[inline]
    pub fn end_run(&mut self) {
        self.started = false;
    }
}

/// The first context with posts in a transmit ring.
#[inline(always)]
fn poster(functions: &mut Slab<Function>) -> Option<(&mut Context, Posted)> {
    for (_, function) in functions {
        for context in function.running() {
            if let Some(posts) = context.posts() {
                return Some((context, posts));
            }
        }
    }
    None
}

impl Nic {
    /// [`Turn::Transmit`], in which inline sends can leave before the NIC has a record of them.
    #[inline(always)]
    pub fn post(&mut self) {
        if self.sealer.is_some() || (self.posts.are_held() && !self.posts.in_ring) {
            self.run(Turn::Transmit);
            return;
        }
        let now = clock::now();
        if std::mem::replace(&mut self.posts.started, true) {
            let known = self.posts.held.count;
            let waiting = poster(&mut self.functions)
                .and_then(|(context, posts)| context.inline_posts(posts, known));
            let Some(waiting) = waiting else {
                self.run(Turn::Transmit);
                return;
            };
            (self.posts.held, self.posts.in_ring) = (waiting, true);
            if self.posts.hold(now) {
                return;
            }
        }
        self.send_ahead(now);
        // What could not have a head start, or what that has set off.
        self.fetch(now, false);
        self.send_all(now, AckPolicy::Send);
        self.publish(now);
    }

    /// Starts a turn, whose fetch will take any run that is held in its ring. Unless the turn only
    /// posts a receive, the run leaves first. Says whether it did.
    #[inline(always)]
    pub(super) fn vacate_ring(&mut self, now: Instant, turn: Turn) -> bool {
        std::mem::take(&mut self.posts.in_ring) && turn != Turn::Receive && self.send_ahead(now)
    }

    /// Says whether anything has left.
    #[inline(never)]
    fn send_ahead(&mut self, now: Instant) -> bool {
        // The hold ends here: the send's own time is no part of it.
        self.posts.release(now);
        self.posts.in_ring = false;
        let Some((context, posts)) = poster(&mut self.functions) else {
            return false;
        };
        let mut world = Surroundings {
            hosts: &self.hosts,
            network: &mut self.network,
        };
        let ahead = &mut self.posts.ahead;
        let sent = context.send_ahead((now, posts), &mut self.ses, &mut world, ahead);
        context.fault = context.fault.or(sent.err());
        if sent.is_err() {
            self.stop_faulty(now);
        }
        sent == Ok(true)
    }

    /// How many more transmit posts can wait in their ring, as part of a run that is being held.
    #[inline]
    pub fn slack(&self) -> u32 {
        let Fetched { count, bytes } = self.posts.held;
        if count > 0 && bytes <= u64::from(count) * SMALL_POST {
            POSTS_PER_LOOK - 1
        } else {
            0
        }
    }
}
