//! Sleeps that a signal ends, whenever it comes, and writes that raise none.
//!
//! A wait is many sleeps with work in between, and a handler that ran during that work would go
//! unnoticed. So the wait holds signals back, and lets them in only where it learns of them.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Duration;
use std::{io, mem, ptr};

use crate::cancel;

/// Raised by the thread's own instructions. The kernel kills a process that has blocked one.
const FAULTS: [libc::c_int; 6] = [
    libc::SIGSEGV,
    libc::SIGBUS,
    libc::SIGFPE,
    libc::SIGILL,
    libc::SIGTRAP,
    libc::SIGSYS,
];

/// Keeps this thread's signals pending until it is dropped.
pub struct HeldSignals {
    own_mask: libc::sigset_t,
}

impl HeldSignals {
    pub fn hold() -> Self {
        // SAFETY: both sets are writable, and zero is a valid value for them.
        unsafe {
            let (mut held, mut own_mask) = (mem::zeroed(), mem::zeroed());
            libc::sigfillset(&raw mut held);
            for fault in FAULTS {
                libc::sigdelset(&raw mut held, fault);
            }
            libc::pthread_sigmask(libc::SIG_BLOCK, &raw const held, &raw mut own_mask);
            Self { own_mask }
        }
    }

    /// The mask that the thread had, for it to sleep with.
    pub fn own_mask(&self) -> &libc::sigset_t {
        &self.own_mask
    }

    /// Lets pending signals in, and says whether a handler ran. A sleep that finds a descriptor
    /// ready lets none in.
    pub fn deliver(&self) -> bool {
        sleep(&mut [], Some(Duration::ZERO), Some(&self.own_mask))
    }
}

impl Drop for HeldSignals {
    fn drop(&mut self) {
        // SAFETY: the set is the one that `hold` had filled.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.own_mask, ptr::null_mut()) };
    }
}

/// Makes a write that would end the process only fail: one past the limit on file size, or to a pipe
/// that has no reader.
pub fn write_without_signals<T>(write: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let _held = HeldSignals::hold();
    write().inspect_err(|error| match error.raw_os_error() {
        Some(libc::EPIPE) => discard(libc::SIGPIPE),
        Some(libc::EFBIG) => discard(libc::SIGXFSZ),
        _ => {}
    })
}

/// Takes back a signal that is pending for this thread.
fn discard(signal: libc::c_int) {
    let no_wait = cancel::timespec(Duration::ZERO);
    // SAFETY: zero is a valid set, and the calls only read the set and the time.
    cancel::deferred(|| unsafe {
        let mut set = mem::zeroed();
        libc::sigaddset(&raw mut set, signal);
        libc::sigtimedwait(&raw const set, ptr::null_mut(), &raw const no_wait);
    });
}

/// Sleeps with the signal mask `mask`, and says whether a handler ended that.
pub(crate) fn sleep(
    fds: &mut [libc::pollfd],
    timeout: Option<Duration>,
    mask: Option<&libc::sigset_t>,
) -> bool {
    cancel::poll_with_mask(fds, timeout, mask)
        .is_err_and(|error| error.kind() == io::ErrorKind::Interrupted)
}

/// Sleeps until `event`, if there is one, is readable. Says whether a handler ended that.
pub fn sleep_on(
    event: Option<BorrowedFd<'_>>,
    timeout: Option<Duration>,
    mask: Option<&libc::sigset_t>,
) -> bool {
    let mut entry = event.map(|event| libc::pollfd {
        fd: event.as_raw_fd(),
        events: libc::POLLIN,
        revents: 0,
    });
    sleep(entry.as_mut_slice(), timeout, mask)
}
