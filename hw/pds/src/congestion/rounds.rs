//! What each round trip shows about a path of which nothing was known.
//!
//! The bytes in flight wait either in the network or in the peer's socket. The socket holds little,
//! so a window may outgrow it only on evidence that they are in the network. A long round trip is
//! such evidence, unless the ACKs came in a clump from a peer that was not running. So are bursts
//! that overtake each other, which one socket would keep in order.

use super::{Report, nanos};
use crate::Instant;

/// A path is *slow* when even its quickest packets take longer than this.
pub(super) const SLOW_RTT: f32 = 500_000.0;
/// ACKs came in a clump if this share of the round trip passed without one.
const STALL_SHARE: f32 = 0.75;
/// A queue is a delay above the first figure plus this share of the shortest round trip.
const JITTER: f32 = 500_000.0;
const JITTER_SHARE: f32 = 1.0 / 32.0;
/// A long one makes the round trip this many times as long, too.
const LONG_QUEUE: f32 = 1.5;
/// So many samples in a row show a queue before their round has ended.
const QUEUED_SAMPLES: u8 = 4;

/// One round trip that has ended.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Round {
    pub bytes: f32,
    /// Its shortest sample.
    pub rtt: f32,
    pub is_slow: bool,
    pub has_queue: bool,
    /// Even its quickest packet met a queue, and one that is long for the path.
    pub has_long_queue: bool,
}

#[derive(Debug)]
pub(super) struct Rounds {
    /// The shortest sample ever.
    base_rtt: f32,
    began: Instant,
    last_ack: Instant,
    longest_gap: f32,
    queued_samples: u8,
    current: Round,
}

const EMPTY_ROUND: Round = Round {
    bytes: 0.0,
    rtt: f32::MAX,
    is_slow: false,
    has_queue: false,
    has_long_queue: false,
};

impl Rounds {
    pub fn new() -> Self {
        Self {
            base_rtt: f32::MAX,
            began: Instant::default(),
            last_ack: Instant::default(),
            longest_gap: 0.0,
            queued_samples: 0,
            current: EMPTY_ROUND,
        }
    }

    pub fn has_sample(&self) -> bool {
        self.base_rtt < f32::MAX
    }

    /// Whether the round so far has met a queue.
    pub fn has_queue(&self) -> bool {
        self.current.has_queue
    }

    /// A round ends with the ACK of a packet that was sent after it began.
    #[inline]
    pub fn on_ack(&mut self, now: Instant, report: Report) -> Option<Round> {
        self.longest_gap = self.longest_gap.max(nanos(now - self.last_ack));
        self.last_ack = now;
        self.current.bytes += report.bytes as f32;
        let rtt = report.rtt?;
        self.current.rtt = self.current.rtt.min(nanos(rtt));
        self.base_rtt = self.base_rtt.min(nanos(rtt));
        let queued = (1.0 + JITTER_SHARE) * self.base_rtt + JITTER;
        self.queued_samples = match nanos(rtt) > queued {
            true => self.queued_samples.saturating_add(1),
            false => 0,
        };
        self.current.has_queue |= self.queued_samples >= QUEUED_SAMPLES;
        if now - self.began < rtt {
            return None;
        }
        let round = std::mem::replace(&mut self.current, EMPTY_ROUND);
        let is_steady = std::mem::take(&mut self.longest_gap) < STALL_SHARE * round.rtt;
        self.began = now;
        Some(Round {
            has_long_queue: is_steady && round.rtt > LONG_QUEUE * self.base_rtt + JITTER,
            is_slow: self.base_rtt > SLOW_RTT || (round.rtt > SLOW_RTT && is_steady),
            has_queue: round.has_queue || round.rtt > queued,
            ..round
        })
    }
}
