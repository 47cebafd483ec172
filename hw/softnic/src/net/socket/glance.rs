//! Short messages that are taken at a glance, and read properly afterwards.
//!
//! Most of a read's cost is its report (source, segment size and congestion mark) and freeing the
//! packet. A connected socket knows its source, and a lone message's header gives its size. So a
//! reader with time to spare only peeks, with the plainest call, and pays for the rest once the
//! application has had its turn.

use std::os::fd::AsRawFd;

use uet_wire::pds::{Flags, Header, NextHeader};
use uet_wire::ses::StandardRequest;

use super::{Socket, check};

/// A longer batch costs too much to copy twice.
const MAX_BYTES: usize = 1024;
/// So many other batches in a row end the glancing. One alone is likely to be an ACK.
const MISSES: u8 = 2;
/// Lone messages that must follow a congestion mark or an error before the next glance.
const CALM_MESSAGES: u8 = 128;

/// What is at the head of a socket's queue.
pub(crate) enum Glance {
    Nothing,
    /// A lone message of this length, which now lies in the buffer.
    Message(usize),
    /// A batch that must be read properly.
    Other,
    /// The host has a report about an earlier send, or refuses the call.
    Error,
}

#[derive(Default)]
pub(super) struct Glancing {
    /// The batch at the head of the queue has been taken.
    is_queued: bool,
    /// Other batches that may still come before a lone message must.
    credit: u8,
    /// What is left of `CALM_MESSAGES`.
    wariness: u8,
}

impl Glancing {
    /// Only something outside the NIC can have removed a batch that was queued.
    #[inline]
    pub fn found_nothing(&mut self) {
        self.is_queued = false;
    }

    /// Counts a batch that has been read properly, and says whether it was taken before.
    #[inline]
    pub fn found(&mut self, batch: &[u8], marked: bool) -> bool {
        if marked {
            self.wariness = CALM_MESSAGES;
        } else if is_lone_message(batch) {
            (self.credit, self.wariness) = (MISSES, self.wariness.saturating_sub(1));
        } else {
            self.credit = self.credit.saturating_sub(1);
        }
        std::mem::take(&mut self.is_queued)
    }
}

/// Whether a batch is one packet of an open PDC, which holds a whole send. Such a packet is
/// harmless to take twice.
#[inline(always)]
fn is_lone_message(batch: &[u8]) -> bool {
    batch.len() < MAX_BYTES
        && Header::parse_request(batch).is_some_and(|(request, body)| {
            request.prologue.next_header() == NextHeader::STANDARD_REQUEST
                && !request.prologue.has(Flags::SYN)
                && StandardRequest::parse_whole_send(body).is_some()
        })
}

impl Socket {
    /// Whether the next read returns a message that has been taken.
    #[inline]
    pub fn holds_glanced(&self) -> bool {
        self.glancing.is_queued
    }

    /// Whether [`Self::glance`] may be called, and is likely to find a lone message next.
    #[inline(always)]
    pub fn invites_a_glance(&self) -> bool {
        let glancing = &self.glancing;
        glancing.credit > 0
            && glancing.wariness == 0
            && !(glancing.is_queued || self.lingering.is_on())
    }

    /// Peeks up to `tries` times. After a message, the next [`Self::receive`] reports a repeat.
    #[inline(always)]
    pub fn glance(&mut self, buffer: &mut [u8], tries: u8) -> Glance {
        let (fd, room) = (self.as_raw_fd(), &mut buffer[..MAX_BYTES]);
        for _ in 0..tries {
            let (to, flags, none) = (room.as_mut_ptr(), libc::MSG_PEEK, 0usize);
            // SAFETY: that many bytes are writable. The raw call is no cancellation point.
            let len =
                unsafe { libc::syscall(libc::SYS_recvfrom, fd, to, MAX_BYTES, flags, none, none) };
            match check(len as isize) {
                Ok(len) if is_lone_message(&room[..len]) => {
                    self.glancing.is_queued = true;
                    return Glance::Message(len);
                }
                Ok(_) => return Glance::Other,
                Err(error) if error.raw_os_error() == Some(libc::EAGAIN) => {}
                Err(_) => {
                    self.glancing.wariness = CALM_MESSAGES;
                    return Glance::Error;
                }
            }
        }
        Glance::Nothing
    }
}
