//! Many descriptors, watched through one.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::ptr;

use crate::fork::PrivateFd;
use crate::socket::check;

/// When a descriptor counts as ready.
#[derive(Clone, Copy)]
pub enum Trigger {
    /// For as long as it is readable.
    Level,
    /// Once for each write to it.
    Edge,
}

/// It is readable while one of its descriptors is ready.
pub struct Epoll(PrivateFd);

impl Epoll {
    pub fn new() -> io::Result<Self> {
        // SAFETY: the new descriptor has no other owner.
        unsafe { PrivateFd::open(|| libc::epoll_create1(libc::EPOLL_CLOEXEC)) }.map(Self)
    }

    pub fn add(&self, fd: BorrowedFd<'_>, trigger: Trigger, token: u64) -> io::Result<()> {
        let events = match trigger {
            Trigger::Level => libc::EPOLLIN as u32,
            Trigger::Edge => (libc::EPOLLIN | libc::EPOLLET) as u32,
        };
        let mut event = libc::epoll_event { events, u64: token };
        let (epoll, fd) = (self.0.as_raw_fd(), fd.as_raw_fd());
        // SAFETY: `event` is valid for the call.
        check(unsafe { libc::epoll_ctl(epoll, libc::EPOLL_CTL_ADD, fd, &raw mut event) }).map(drop)
    }

    /// Closing is not enough, since another process may have a copy of the descriptor.
    pub fn remove(&self, fd: BorrowedFd<'_>) {
        let (epoll, fd) = (self.0.as_raw_fd(), fd.as_raw_fd());
        // SAFETY: this change takes no event.
        unsafe { libc::epoll_ctl(epoll, libc::EPOLL_CTL_DEL, fd, ptr::null_mut()) };
    }

    /// The tokens of up to 64 descriptors that are ready now.
    pub fn ready(&self) -> impl Iterator<Item = u64> + use<> {
        let mut events = [libc::epoll_event { events: 0, u64: 0 }; 64];
        let (call, epoll, room) = (libc::SYS_epoll_pwait, self.0.as_raw_fd(), events.len());
        let (timeout, no_mask) = (0usize, 0usize);
        // SAFETY: the array has the length given. The raw call is no cancellation point.
        let count = unsafe {
            libc::syscall(
                call,
                epoll,
                events.as_mut_ptr(),
                room,
                timeout,
                no_mask,
                0usize,
            )
        };
        (events.into_iter().take(count.max(0) as usize)).map(|event| event.u64)
    }
}

impl AsFd for Epoll {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
