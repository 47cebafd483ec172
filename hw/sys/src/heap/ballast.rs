//! Address space that is held so that every large block can double once more. It is never touched,
//! so it counts against the limits on memory without using any.

use std::ptr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Covers the system's own rounding, whatever the page size.
const GRAIN: usize = 1 << 20;

static LARGE_BYTES: AtomicUsize = AtomicUsize::new(0);
static BALLAST: Mutex<Ballast> = Mutex::new(Ballast { address: 0, len: 0 });

pub struct Ballast {
    address: usize,
    len: usize,
}

pub fn lock() -> MutexGuard<'static, Ballast> {
    BALLAST.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Ballast {
    /// Leaves it as it is if the system refuses.
    fn resize(&mut self, len: usize) -> bool {
        let old = ptr::without_provenance_mut(self.address);
        // Only what is writable counts against the limit on data.
        let (protection, flags) = (
            libc::PROT_READ | libc::PROT_WRITE,
            libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE,
        );
        // SAFETY: the mapping is this one's own, and nothing points into it.
        let new = unsafe {
            match (self.len, len) {
                _ if len == self.len => old,
                (0, _) => libc::mmap(ptr::null_mut(), len, protection, flags, -1, 0),
                (_, 0) if libc::munmap(old, self.len) == 0 => ptr::null_mut(),
                _ => libc::mremap(old, self.len, len, libc::MREMAP_MAYMOVE),
            }
        };
        if new != libc::MAP_FAILED {
            (self.address, self.len) = (new.addr(), len);
        }
        new != libc::MAP_FAILED
    }

    /// Takes what it should hold or, failing that, as much as it can. Says whether that is all.
    fn refill(&mut self) -> bool {
        let wanted = wanted();
        let mut step = wanted.saturating_sub(self.len);
        if self.resize(wanted) {
            return true;
        }
        while step > GRAIN {
            step = (step / 2).next_multiple_of(GRAIN);
            self.resize(self.len + step);
        }
        false
    }
}

fn wanted() -> usize {
    (2 * LARGE_BYTES.load(Relaxed)).next_multiple_of(GRAIN)
}

/// Takes all that it lacks or nothing, so that the application can use again what it frees.
pub fn make_whole() -> bool {
    lock().resize(wanted())
}

/// The large blocks have lost `old` bytes and gained `new`. Says whether the ballast is whole.
#[cold]
pub fn on_change(old: usize, new: usize) -> bool {
    LARGE_BYTES.fetch_add(new.wrapping_sub(old), Relaxed);
    lock().refill()
}

/// Lets go of the ballast while `allocate` runs.
#[cold]
pub fn spend_on(allocate: impl FnOnce() -> *mut u8) -> *mut u8 {
    let mut ballast = lock();
    ballast.resize(0);
    let block = allocate();
    ballast.refill();
    block
}
