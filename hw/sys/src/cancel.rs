//! Keeps `pthread_cancel` from acting while the NIC has an application's thread.
//!
//! It would unwind through locks and `catch_unwind`, which aborts the process. So frequent calls
//! are made raw, which is no cancellation point, and all others inside [`deferred`].

use std::ffi::c_int;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Duration;
use std::{io, ptr};

const PTHREAD_CANCEL_DISABLE: c_int = 1;

unsafe extern "C" {
    fn pthread_setcancelstate(state: c_int, previous: *mut c_int) -> c_int;
}

/// Gives the thread its cancellation state back, even after a panic.
struct Restore(c_int);

impl Drop for Restore {
    fn drop(&mut self) {
        // SAFETY: the state is one that the call returned, and the result is writable.
        unsafe { pthread_setcancelstate(self.0, &mut 0) };
    }
}

/// Runs `work`, and leaves any cancellation pending. It does not change `errno`.
pub fn deferred<T>(work: impl FnOnce() -> T) -> T {
    let mut previous = Restore(0);
    // SAFETY: the result is writable.
    unsafe { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &mut previous.0) };
    work()
}

/// Makes a non-blocking eventfd readable.
pub fn signal(event: BorrowedFd<'_>) {
    // SAFETY: the kernel reads eight bytes. A full counter is readable already.
    unsafe { libc::syscall(libc::SYS_write, event.as_raw_fd(), &1u64, size_of::<u64>()) };
}

/// Undoes every [`signal`].
pub fn clear(event: BorrowedFd<'_>) {
    // SAFETY: the kernel writes eight bytes. An empty counter is clear already.
    unsafe {
        libc::syscall(
            libc::SYS_read,
            event.as_raw_fd(),
            &mut 0u64,
            size_of::<u64>(),
        )
    };
}

pub fn timespec(span: Duration) -> libc::timespec {
    libc::timespec {
        tv_sec: span.as_secs().min(i32::MAX as u64) as libc::time_t,
        tv_nsec: span.subsec_nanos().into(),
    }
}

/// Whether one of `fds` has an event before `timeout` or a signal.
pub fn poll(fds: &mut [libc::pollfd], timeout: Option<Duration>) -> bool {
    poll_with_mask(fds, timeout, None).is_ok_and(|ready| ready > 0)
}

/// How many of `fds` have an event. While it sleeps, the thread's signal mask is `mask`.
pub(crate) fn poll_with_mask(
    fds: &mut [libc::pollfd],
    timeout: Option<Duration>,
    mask: Option<&libc::sigset_t>,
) -> io::Result<usize> {
    /// The kernel's set, which is the start of the C library's.
    const MASK_SIZE: usize = 8;
    let mut timeout = timeout.map(timespec);
    let timeout = timeout.as_mut().map_or(ptr::null_mut(), ptr::from_mut);
    let (count, mask) = (fds.len(), mask.map_or(ptr::null(), ptr::from_ref));
    // SAFETY: the array and the time limit are writable for the call, and the mask is readable.
    let ready = unsafe {
        libc::syscall(
            libc::SYS_ppoll,
            fds.as_mut_ptr(),
            count,
            timeout,
            mask,
            MASK_SIZE,
        )
    };
    usize::try_from(ready).map_err(|_| io::Error::last_os_error())
}
