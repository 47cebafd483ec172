//! How many of a thing that takes descriptors the NICs of one process may have together.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use uet_sys::fork;

/// There is one of each thing for this many descriptors that the process may open.
const DESCRIPTORS_PER_PERMIT: u64 = 8;

pub(crate) struct Quota {
    most: u64,
    /// The count, below the fork generation that it is of. A child has none of its parent's.
    taken: AtomicU64,
}

/// The right to one thing.
pub(crate) struct Permit(&'static Quota);

impl Quota {
    pub const fn new(most: usize) -> Self {
        Self {
            most: most as u64,
            taken: AtomicU64::new(0),
        }
    }

    pub fn take(&'static self) -> Option<Permit> {
        let descriptors = uet_sys::soft_limit(libc::RLIMIT_NOFILE);
        let limit = (descriptors / DESCRIPTORS_PER_PERMIT).min(self.most);
        let none = fork::generation() << 32;
        let add = |taken: u64| Some(taken.max(none) + 1).filter(|taken| taken - none <= limit);
        self.taken.fetch_update(Relaxed, Relaxed, add).ok()?;
        Some(Permit(self))
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.taken.fetch_sub(1, Relaxed);
    }
}
