//! Whether this host's own transmit queue is filling with our packets.
//!
//! Linux lets a TCP socket keep only about a millisecond of data there (TCP small queues), and sets
//! UDP no such limit. A sender that filled the queue would starve the host's TCP flows.

use std::time::Duration;

use crate::{Instant, PortId};

/// What may wait: two full bursts, as for TCP, and what is sent in this time.
const ALLOWED_BYTES: f32 = 128.0 * 1024.0;
const ALLOWED_TIME: Duration = Duration::from_millis(1);
/// The kernel is asked again only when so much more has been sent.
const BYTES_PER_SAMPLE: u64 = 16 * 1024;

#[derive(Default)]
pub(super) struct HostQueue {
    /// The port of the last burst. Asking after every port would cost too many system calls.
    pub port: PortId,
    sampled_at: Instant,
    sent_bytes: u64,
    /// Samples in a row that were above the limit. One alone may have caught a burst on its way out.
    excesses: u8,
}

impl HostQueue {
    /// `sent_bytes` counts all that the link has sent.
    pub fn is_long(
        &mut self,
        now: Instant,
        sent_bytes: u64,
        queued: impl FnOnce() -> usize,
    ) -> bool {
        if sent_bytes - self.sent_bytes >= BYTES_PER_SAMPLE {
            let span = (now - self.sampled_at).max(ALLOWED_TIME);
            let share = ALLOWED_TIME.div_duration_f32(span);
            let limit = ALLOWED_BYTES + share * (sent_bytes - self.sent_bytes) as f32;
            self.excesses = match queued() as f32 > limit {
                true => self.excesses.saturating_add(1),
                false => 0,
            };
            (self.sampled_at, self.sent_bytes) = (now, sent_bytes);
        }
        self.excesses >= 2
    }
}
