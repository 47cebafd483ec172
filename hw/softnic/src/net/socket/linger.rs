//! Batches that stay in a socket's queue for a while after they have been read.
//!
//! A batch from this host lies in pages that the sender's core has allocated, and that go straight
//! back to it. Writing them again while the reader's core still caches them costs the sender more
//! than the rest of its send. So a busy socket only peeks, at an offset that the kernel moves along,
//! and drops each batch some time later.

use std::io;
use std::os::fd::AsRawFd;

use libc::{c_int, mmsghdr};

use super::{BUFFER_BYTES, Socket, check};

/// A read that leaves its batch in the queue, and moves the offset over the whole of it.
pub(super) const LINGER: c_int = libc::MSG_PEEK | libc::MSG_TRUNC;
/// Shorter batches gain less than it costs to step over them.
const LONG_BYTES: usize = 2048;
/// So many long batches without a sleep start the lingering, and so many short ones in a row end it.
const STREAK: u8 = 32;
/// Full ones then outlast a second-level cache, and take a sixth of the socket's buffer. More would
/// push the application's own data out of the third level.
const MAX_BATCHES: usize = 20;
/// Dropping more at once would hold up the next packet.
const DROPS_PER_CALL: usize = 4;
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
        // Only a packet from a device's own queue has an id.
        let is_local = matches!(self.get(libc::SOL_SOCKET, libc::SO_INCOMING_NAPI_ID), Ok(0));
        // The kernel doubles what it is asked for. A smaller buffer is all promised to peers.
        let has_room = (self.buffer_size()).is_ok_and(|size| size >= 2 * BUFFER_BYTES as u32);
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
        // SAFETY: plain integers and pointers, for which zero is valid.
        let mut messages: [mmsghdr; DROPS_PER_CALL] = unsafe { std::mem::zeroed() };
        let messages = &mut messages[..self.lingering.batches.min(DROPS_PER_CALL)];
        let (fd, first, count) = (self.as_raw_fd(), messages.as_mut_ptr(), messages.len());
        let (flags, no_timeout) = (libc::MSG_TRUNC, 0usize);
        // SAFETY: the headers are writable, and none points anywhere.
        let dropped =
            unsafe { libc::syscall(libc::SYS_recvmmsg, fd, first, count, flags, no_timeout) };
        let dropped = check(dropped as isize).inspect_err(|error| {
            // Only something outside the NIC can have emptied the queue.
            if error.kind() == io::ErrorKind::WouldBlock {
                (self.lingering.mode, self.lingering.batches) = (Mode::Ending, 0);
            }
        })?;
        for message in &messages[..dropped] {
            self.lingering.batches -= 1;
            self.lingering.bytes -= message.msg_len as usize;
        }
        Ok(())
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
