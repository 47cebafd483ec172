//! Wake-ups in both directions, by means that a client cannot block.
//!
//! A client shares its eventfds' flags and counters with the daemon, so it could make a `read` or
//! a `write` of one wait for ever. The daemon therefore does neither.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::{io, mem, ptr};

use uet_sys::socket::check;
use uet_sys::{Epoll, Trigger};

use super::failed_to;

/// Why a descriptor is watched.
#[derive(Clone, Copy)]
pub enum Source {
    Doorbell,
    ProcessEnd,
}

/// Readable after each write to one of its descriptors, none of which needs to be read.
pub struct Edges(Epoll);

impl Edges {
    pub fn new() -> io::Result<Self> {
        Epoll::new().map(Self)
    }

    pub fn add(&self, fd: BorrowedFd<'_>, source: Source) -> io::Result<()> {
        self.0.add(fd, Trigger::Edge, source as u64)
    }

    pub fn remove(&self, fd: BorrowedFd<'_>) {
        self.0.remove(fd);
    }

    /// Forgets the edges so far, and says whether one was the end of a process.
    pub fn clear(&self) -> bool {
        (self.0.ready()).any(|source| source == Source::ProcessEnd as u64)
    }
}

impl AsFd for Edges {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Raises interrupts. The kernel signals an eventfd at the end of an asynchronous read without ever
/// waiting, so each interrupt is an empty read of `/dev/null`.
pub struct Interrupter {
    context: libc::c_ulong,
    null: File,
}

impl Interrupter {
    const DEPTH: usize = 128;
    const IOCB_FLAG_RESFD: u32 = 1;

    pub fn new() -> io::Result<Self> {
        let (null, mut context) = (File::open("/dev/null")?, 0);
        // SAFETY: `context` is writable.
        check(unsafe { libc::syscall(libc::SYS_io_setup, Self::DEPTH, &raw mut context) })
            .map_err(failed_to("set up asynchronous I/O (see fs.aio-max-nr)"))?;
        Ok(Self { context, null })
    }

    pub fn signal(&self, event: BorrowedFd<'_>) {
        if self.submit(event).is_err() {
            self.reap();
            let _ = self.submit(event);
        }
    }

    fn submit(&self, event: BorrowedFd<'_>) -> io::Result<()> {
        // SAFETY: all zeros is a read of no bytes.
        let mut read: libc::iocb = unsafe { mem::zeroed() };
        read.aio_fildes = self.null.as_raw_fd() as u32;
        (read.aio_flags, read.aio_resfd) = (Self::IOCB_FLAG_RESFD, event.as_raw_fd() as u32);
        let mut list = [&raw mut read];
        // SAFETY: the list has one valid entry, and the read has ended when the call returns.
        check(unsafe { libc::syscall(libc::SYS_io_submit, self.context, 1, list.as_mut_ptr()) })
            .map(drop)
    }

    /// Makes room by throwing the reads' results away.
    fn reap(&self) {
        let mut results = [[0u64; 4]; Self::DEPTH];
        let (results, forever) = (results.as_mut_ptr(), ptr::null::<libc::timespec>());
        let (call, least) = (libc::SYS_io_getevents, 0usize);
        // SAFETY: the array holds that many `io_event`s. Asked for at least none, the call cannot wait.
        while unsafe { libc::syscall(call, self.context, least, Self::DEPTH, results, forever) } > 0
        {
        }
    }
}

/// SIGTERM and SIGINT, held for one thread to wait on.
pub struct StopSignals(libc::sigset_t);

impl StopSignals {
    /// Threads that start later inherit the mask.
    pub fn block() -> Self {
        // SAFETY: the set is writable, and zero is a valid value for it.
        unsafe {
            let mut set = mem::zeroed();
            libc::sigaddset(&raw mut set, libc::SIGTERM);
            libc::sigaddset(&raw mut set, libc::SIGINT);
            libc::pthread_sigmask(libc::SIG_BLOCK, &raw const set, ptr::null_mut());
            Self(set)
        }
    }

    pub fn wait(&self) {
        let mut number = 0;
        // SAFETY: the set is valid and `number` is writable.
        while unsafe { libc::sigwait(&raw const self.0, &raw mut number) } != 0 {}
    }
}
