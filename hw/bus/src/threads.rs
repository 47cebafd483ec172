//! Threads and locks of a guest in someone else's process.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{io, mem, ptr};

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The thread is born with every signal blocked, so that none of the application's handlers runs on it.
pub fn spawn_without_signals(
    name: &str,
    work: impl FnOnce() + Send + 'static,
) -> io::Result<JoinHandle<()>> {
    // SAFETY: both sets are writable, and zero is a valid value for them.
    let previous = unsafe {
        let (mut all, mut previous) = (mem::zeroed(), mem::zeroed());
        libc::sigfillset(&raw mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const all, &raw mut previous);
        previous
    };
    let spawned = thread::Builder::new().name(name.into()).spawn(work);
    // SAFETY: the set is the one that the first call filled.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &raw const previous, ptr::null_mut()) };
    spawned
}

/// How late the calling thread's sleeps may end, so that the kernel can share a timer interrupt.
#[derive(Default)]
pub struct TimerSlack(Duration);

impl TimerSlack {
    /// Zero restores the thread's default.
    pub fn set(&mut self, slack: Duration) {
        if mem::replace(&mut self.0, slack) != slack {
            let (nanoseconds, unused) = (slack.as_nanos() as libc::c_ulong, 0 as libc::c_ulong);
            // SAFETY: the call takes no pointer. Valgrind checks the unused arguments too.
            unsafe { libc::prctl(libc::PR_SET_TIMERSLACK, nanoseconds, unused, unused, unused) };
        }
    }
}
