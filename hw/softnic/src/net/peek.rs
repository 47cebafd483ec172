//! Batches that are read twice: once to be checked, and once into place.
//!
//! Only the kernel may copy into a region, and it copies faster from a socket's queue than from the
//! landing buffer. So after a batch of bulk writes the next is only peeked at. Nobody else reads the
//! socket, so a second read returns the very bytes that were checked.

use libc::iovec;
use uet_pds::PortId;

use super::Network;

/// A wrong guess costs a system call, which is more than a shorter copy would gain.
const LEAST_BYTES: usize = 32 * 1024;
/// A read fails once for each error report that comes meanwhile.
const READ_ATTEMPTS: usize = 64;

/// What has become of the last batch.
#[derive(Default)]
pub(crate) struct Peek {
    /// The socket that still holds it.
    holder: Option<(PortId, usize)>,
    /// How much of it went into regions.
    pub placed: usize,
    /// A fault may have left it queued. A plain read then takes it, as a duplicate.
    has_faulted: bool,
}

impl Peek {
    /// For a batch that has just been read, and left in `holder` if that is given.
    #[inline]
    pub fn new(holder: Option<(PortId, usize)>) -> Self {
        Self {
            holder,
            ..Self::default()
        }
    }

    /// Whether to peek at the next batch.
    #[inline]
    pub fn is_due(&self) -> bool {
        self.placed >= LEAST_BYTES && !self.has_faulted
    }
}

impl Network {
    /// Moves the start of a batch that was peeked at into `parts`, and drops its rest from the
    /// socket. Says whether there was such a batch, and it has filled them.
    ///
    /// # Safety
    /// The kernel must be allowed to write to `parts`.
    pub unsafe fn reread(&mut self, parts: &[iovec]) -> bool {
        let holder = self.peek.holder.take();
        let Some(socket) =
            holder.and_then(|(port, index)| self.ports[port.0.into()].sockets[index].as_mut())
        else {
            return false;
        };
        for _ in 0..READ_ATTEMPTS {
            // SAFETY: the caller's promise.
            match unsafe { socket.reread(parts) } {
                Ok(len) => return len >= parts.iter().map(|part| part.iov_len).sum(),
                Err(error) if matches!(error.raw_os_error(), Some(libc::EFAULT | libc::EAGAIN)) => {
                    break;
                }
                Err(_) => self.errors_pending = true,
            }
        }
        self.peek.has_faulted = true;
        false
    }

    /// Must follow every peek, before its socket is read again.
    #[inline]
    pub fn drop_peeked(&mut self) {
        if self.peek.holder.is_some() {
            // SAFETY: there is nothing to write to.
            unsafe { self.reread(&[]) };
        }
    }
}
