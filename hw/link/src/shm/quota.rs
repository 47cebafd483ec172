//! How many channels the NICs of one process may have together.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use uet_sys::fork;

/// With two rings each, they map 128 MiB.
pub const MAX_CHANNELS: usize = 256;
/// A channel has two descriptors, so this leaves three quarters of them to the application.
const DESCRIPTORS_PER_CHANNEL: u64 = 8;

/// The count, below the fork generation that it is of. A child has none of its parent's channels.
static TAKEN: AtomicU64 = AtomicU64::new(0);

/// The right to one channel.
pub(super) struct Permit(());

impl Permit {
    pub fn take() -> Option<Self> {
        let descriptors = uet_sys::soft_limit(libc::RLIMIT_NOFILE);
        let limit = (descriptors / DESCRIPTORS_PER_CHANNEL).min(MAX_CHANNELS as u64);
        let none = fork::generation() << 32;
        let add = |taken: u64| Some(taken.max(none) + 1).filter(|taken| taken - none <= limit);
        TAKEN.fetch_update(Relaxed, Relaxed, add).ok()?;
        Some(Self(()))
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        TAKEN.fetch_sub(1, Relaxed);
    }
}
