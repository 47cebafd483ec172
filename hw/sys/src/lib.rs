//! The system, as a guest in another program's process must use it: safe across `fork`,
//! `pthread_cancel` and `munmap`.

mod atomic_copy;
pub mod cancel;
mod epoll;
pub mod fork;
pub mod heap;
pub mod netlink;
pub mod packet_socket;
pub mod shared_memory;
pub mod signals;
pub mod socket;
pub mod stderr;
mod user_memory;
mod watch;

use std::io;

pub use epoll::{Epoll, Trigger};
pub use user_memory::UserMemory;
pub use watch::{EventFd, TimerFd, Watch};

/// The monotonic clock in nanoseconds, which the kernel serves without a system call.
#[inline]
pub fn monotonic_nanos() -> u64 {
    let mut time = cancel::timespec(Default::default());
    // SAFETY: `time` is writable, and this clock exists on every Linux.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &raw mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// The soft limit on a resource, such as `RLIMIT_NOFILE`.
pub fn soft_limit(resource: libc::__rlimit_resource_t) -> u64 {
    let mut limit = libc::rlimit {
        rlim_cur: libc::RLIM_INFINITY,
        rlim_max: libc::RLIM_INFINITY,
    };
    // SAFETY: `limit` is writable.
    unsafe { libc::getrlimit(resource, &raw mut limit) };
    limit.rlim_cur
}

/// A secret from the kernel's random source.
pub fn random_secret() -> io::Result<[u64; 2]> {
    let mut secret = [0; 2];
    // SAFETY: the secret has the length given. So short a request is never met in part.
    match unsafe { libc::getrandom(secret.as_mut_ptr().cast(), size_of_val(&secret), 0) } {
        ..0 => Err(io::Error::last_os_error()),
        _ => Ok(secret),
    }
}
