//! Threads and locks of a guest in someone else's process.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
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

/// Asks for short time slices. Since Linux 6.12, such a thread preempts one that computes on its
/// core as soon as it wakes, and not at a later tick. It gets no greater share of the core.
pub fn request_short_slices() {
    const SHORTEST_SLICE_NANOS: u64 = 100_000;
    // SAFETY: zero is a valid value, and the calls stay within the size that they are told.
    unsafe {
        let (mut policy, size): (libc::sched_attr, _) =
            (mem::zeroed(), size_of::<libc::sched_attr>());
        if libc::syscall(libc::SYS_sched_getattr, 0, &raw mut policy, size, 0) == 0
            && policy.sched_policy == libc::SCHED_OTHER as u32
        {
            policy.sched_runtime = SHORTEST_SLICE_NANOS;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const policy, 0);
        }
    }
}
