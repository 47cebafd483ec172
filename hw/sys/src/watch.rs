//! Sleeping until a descriptor is ready or a time has passed.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::time::Duration;

use crate::cancel;
use crate::fork::PrivateFd;

/// A non-blocking eventfd.
#[derive(Debug)]
pub struct EventFd(PrivateFd);

impl EventFd {
    pub fn new() -> io::Result<Self> {
        // SAFETY: the new descriptor has no other owner.
        unsafe { PrivateFd::open(|| libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK)) }
            .map(Self)
    }

    /// Makes it readable.
    pub fn signal(&self) {
        cancel::signal(self.as_fd());
    }

    pub fn clear(&self) {
        cancel::clear(self.as_fd());
    }
}

impl AsFd for EventFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// A timer that is readable once it has expired. Moving it wakes nobody who sleeps on it.
#[derive(Debug)]
pub struct TimerFd(PrivateFd);

impl TimerFd {
    pub fn new() -> io::Result<Self> {
        let flags = libc::TFD_CLOEXEC | libc::TFD_NONBLOCK;
        // SAFETY: the new descriptor has no other owner.
        unsafe { PrivateFd::open(|| libc::timerfd_create(libc::CLOCK_MONOTONIC, flags)) }.map(Self)
    }

    /// Undoes any expiry, and makes it expire after `delay`, or never.
    pub fn set(&self, delay: Option<Duration>) {
        let delay = delay.map(|delay| delay.max(Duration::from_nanos(1)));
        let time = libc::itimerspec {
            it_interval: cancel::timespec(Duration::ZERO),
            it_value: cancel::timespec(delay.unwrap_or_default()),
        };
        // SAFETY: the kernel only reads `time`. The call is no cancellation point.
        unsafe { libc::timerfd_settime(self.as_raw_fd(), 0, &time, std::ptr::null_mut()) };
    }
}

impl AsRawFd for TimerFd {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

/// Descriptors and a time limit to sleep on. It borrows nothing, so that the NIC can be unlocked
/// meanwhile. The file of a descriptor that is closed under it stays open until the sleep ends.
#[derive(Default)]
pub struct Watch {
    fds: Vec<libc::pollfd>,
    timeout: Option<Duration>,
}

impl Watch {
    pub fn clear(&mut self) {
        self.fds.clear();
        self.timeout = None;
    }

    /// Returns the descriptor's position, for [`Self::is_ready`].
    pub fn add(&mut self, fd: RawFd) -> usize {
        self.fds.push(libc::pollfd {
            fd,
            events: libc::POLLIN,
            revents: 0,
        });
        self.fds.len() - 1
    }

    pub fn limit(&mut self, timeout: Duration) {
        self.timeout = Some(self.timeout.map_or(timeout, |known| known.min(timeout)));
    }

    /// Returns when a descriptor is ready, the limit has passed, or a signal has come.
    pub fn sleep(&mut self) {
        self.sleep_with_mask(None);
    }

    /// [`Self::sleep`] with the signal mask `mask`. Says whether a handler ended it.
    pub fn sleep_with_mask(&mut self, mask: Option<&libc::sigset_t>) -> bool {
        crate::signals::sleep(&mut self.fds, self.timeout, mask)
    }

    /// Whether a descriptor was readable, closed or in error after the last sleep.
    pub fn is_ready(&self, position: usize) -> bool {
        self.fds[position].revents != 0
    }

    pub fn has_error(&self, position: usize) -> bool {
        self.fds[position].revents & libc::POLLERR != 0
    }
}
