//! Sleeping until a NIC has work.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::ptr;
use std::time::Duration;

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
        // SAFETY: the descriptor is open. A full counter is readable already.
        unsafe { libc::eventfd_write(self.0.as_raw_fd(), 1) };
    }

    pub fn clear(&self) {
        let mut count = 0;
        // SAFETY: the descriptor is open and `count` is writable. An empty counter is clear already.
        unsafe { libc::eventfd_read(self.0.as_raw_fd(), &raw mut count) };
    }
}

impl AsFd for EventFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Descriptors and a time limit to sleep on. It borrows nothing, so that the NIC can be unlocked
/// meanwhile: a descriptor that is closed under it only ends the sleep early.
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
        let timeout = self.timeout.map(|timeout| libc::timespec {
            tv_sec: timeout.as_secs().min(i32::MAX as u64) as libc::time_t,
            tv_nsec: timeout.subsec_nanos().into(),
        });
        let timeout = timeout.as_ref().map_or(ptr::null(), ptr::from_ref);
        // SAFETY: the array and the time limit are valid for the call.
        unsafe {
            libc::ppoll(
                self.fds.as_mut_ptr(),
                self.fds.len() as libc::nfds_t,
                timeout,
                ptr::null(),
            )
        };
    }

    /// Whether a descriptor was readable, closed or in error after the last sleep.
    pub fn is_ready(&self, position: usize) -> bool {
        self.fds[position].revents != 0
    }

    pub(crate) fn has_error(&self, position: usize) -> bool {
        self.fds[position].revents & libc::POLLERR != 0
    }
}
