//! Batches that stay in a socket's queue for a while after they have been read.
//!
//! A batch from this host lies in pages that the sender's core has allocated, and that go straight
//! back to it. Writing them again while the reader's core still caches them costs the sender more
//! than the rest of its send. So a busy socket only peeks, at an offset that the kernel moves along,
//! and drops each batch some time later.

use std::io;
use std::os::fd::AsRawFd;

use libc::{c_int, mmsghdr};

use super::{Socket, check};

/// A read that leaves its batch in the queue, and moves the offset over the whole of it.
pub(super) const LINGER: c_int = libc::MSG_PEEK | libc::MSG_TRUNC;
/// Shorter batches gain less than it costs to step over them.
const LONG_BYTES: usize = 2048;
/// So many long batches without a sleep start the lingering, and so many short ones in a row end it.
const STREAK: u8 = 32;
/// Full ones then outlast a second-level cache. More would push the application's own data out of
/// the third level.
const MAX_BATCHES: usize = 20;
/// Dropping more at once would hold up the next packet.
const DROPS_PER_CALL: usize = 4;
/// They take 1.3 MiB of the receive buffer, and the kernel credits what has been dropped only a
/// quarter of the buffer at a time. This much still leaves room for two full windows.
const LEAST_BUFFER: u32 = 8 << 20;
/// The values of `SO_PEEK_OFF` at which a peek returns the oldest batch.
const START: c_int = 0;
const NO_OFFSET: c_int = -1;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Mode {
    #[default]
    Off,
    On,
    /// Nothing is read until all have been dropped. The kernel's offset may be anywhere.
    Ending,
    Unsuitable,
}

/// The batches at the head of the queue that have been read.
#[derive(Default)]
pub(super) struct Lingering {
    mode: Mode,
    /// Batches that speak for starting, or for ending.
    streak: u8,
    batches: usize,
    bytes: usize,
    last_len: usize,
}

impl Lingering {
    /// If so, a plain read would return an old batch.
    #[inline]
    pub fn is_on(&self) -> bool {
        !matches!(self.mode, Mode::Off | Mode::Unsuitable)
    }

    /// Counts a batch that has been read.
    #[inline]
    pub fn count(&mut self, len: usize) {
        let is_long = len >= LONG_BYTES;
        if !self.is_on() {
            self.streak += u8::from(is_long && self.mode == Mode::Off);
            return;
        }
        self.streak = if is_long { 0 } else { self.streak + 1 };
        (self.batches, self.bytes, self.last_len) = (self.batches + 1, self.bytes + len, len);
        if self.streak == STREAK {
            self.mode = Mode::Ending;
        }
    }
}

impl Socket {
    #[inline(always)]
    pub(super) fn prepare_to_read(&mut self) -> io::Result<()> {
        match self.lingering.mode {
            Mode::Off if self.lingering.streak == STREAK => self.start_lingering(),
            Mode::On if self.lingering.batches >= MAX_BATCHES => self.drop_oldest()?,
            Mode::Ending => self.stop_lingering()?,
            _ => {}
        }
        Ok(())
    }

    #[cold]
    fn start_lingering(&mut self) {
        // Only a packet from a device's own queue has an id. A wrong guess costs only speed.
        let is_local = matches!(self.get(libc::SOL_SOCKET, libc::SO_INCOMING_NAPI_ID), Ok(0));
        let buffer = self.get(libc::SOL_SOCKET, libc::SO_RCVBUF);
        let has_room = buffer.is_ok_and(|size| size >= LEAST_BUFFER);
        self.lingering.streak = 0;
        self.lingering.mode = match is_local && has_room && self.seek(START).is_ok() {
            true => Mode::On,
            false => Mode::Unsuitable,
        };
    }

    /// Must precede a sleep on the socket, which is readable while any batch lingers. An error is
    /// about an earlier send, and the next call goes on from there.
    pub fn stop_lingering(&mut self) -> io::Result<()> {
        if self.lingering.is_on() {
            self.lingering.mode = Mode::Ending;
            while self.lingering.batches > 0 {
                self.drop_oldest()?;
            }
            // If the offset cannot be switched off, it is at the start of the queue.
            let mode = self.seek(NO_OFFSET).map_or(Mode::On, |()| Mode::Off);
            self.lingering = Lingering {
                mode,
                ..Lingering::default()
            };
        }
        self.lingering.streak = 0;
        Ok(())
    }

    /// Takes batches out of the queue. Each moves the offset back by its length, as far as 0.
    #[inline(never)]
    fn drop_oldest(&mut self) -> io::Result<()> {
        let most = self.lingering.batches.min(DROPS_PER_CALL);
        let (batches, bytes) = self.discard(most).inspect_err(|error| {
            // Only something outside the NIC can have emptied the queue.
            if error.kind() == io::ErrorKind::WouldBlock {
                (self.lingering.mode, self.lingering.batches) = (Mode::Ending, 0);
            }
        })?;
        self.lingering.batches -= batches;
        self.lingering.bytes -= bytes;
        Ok(())
    }

    /// Returns how many batches have gone, and their bytes.
    fn discard(&self, most: usize) -> io::Result<(usize, usize)> {
        // SAFETY: plain integers and pointers, for which zero is valid.
        let mut messages: [mmsghdr; DROPS_PER_CALL] = unsafe { std::mem::zeroed() };
        let (fd, first) = (self.as_raw_fd(), messages[..most].as_mut_ptr());
        let (flags, no_timeout) = (libc::MSG_TRUNC, 0usize);
        // SAFETY: that many headers are writable, and none points anywhere.
        let count =
            unsafe { libc::syscall(libc::SYS_recvmmsg, fd, first, most, flags, no_timeout) };
        let bytes = |count| {
            (messages.iter().take(count))
                .map(|m| m.msg_len as usize)
                .sum()
        };
        match check(count as isize) {
            // A sandbox may refuse this call, which the NIC makes nowhere else.
            Err(error) if matches!(error.raw_os_error(), Some(libc::ENOSYS | libc::EPERM)) => {
                // SAFETY: there is nothing to write to.
                unsafe { self.scatter(&[], flags) }.map(|len| (1, len))
            }
            count => count.map(|count| (count, bytes(count))),
        }
    }

    /// Lets `read` peek at the last batch again.
    pub(super) fn rewound<T>(
        &mut self,
        read: impl FnOnce(&Self) -> io::Result<T>,
    ) -> io::Result<T> {
        self.seek((self.lingering.bytes - self.lingering.last_len) as c_int)?;
        read(self).inspect_err(|_| self.lingering.mode = Mode::Ending)
    }

    fn seek(&self, offset: c_int) -> io::Result<()> {
        self.set(libc::SOL_SOCKET, libc::SO_PEEK_OFF, offset)
    }
}
