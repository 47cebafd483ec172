//! The buffers that bursts are built in and received into.

use std::io;
use std::ops::{Deref, DerefMut};
use std::os::fd::{AsFd, AsRawFd};

use libc::{c_long, iovec};
use nix::errno::Errno;
use smallvec::SmallVec;
use uet_sys::UserMemory;
use uet_sys::fork::PrivateFd;
use uet_sys::shared_memory::{Pages, sealed_file};

use crate::Gather;

/// Where in its pages the buffer starts. On AMD Zen 3, `rep movsb` is 30 times slower if its
/// destination lies up to 32 bytes after its source, modulo a page. Buffers tend to start early in
/// a page, so payloads start late.
const START: usize = 3200;
/// The longest stretch between two payloads that one copy passes over.
const MAX_GAP: usize = 256;
/// The most parts that the kernel takes in one call.
const MAX_PARTS: usize = 1024;

pub struct PacketBuffer {
    pages: Pages,
    file: Option<PrivateFd>,
}

impl PacketBuffer {
    /// Room for the most that receive offload joins.
    pub const RX_SIZE: usize = 65_536;

    /// A buffer that `reaches_user_memory` is a mapped memory file, so that reading or writing the
    /// file is a kernel copy. That fails cleanly on unmapped memory, as `process_vm_writev` would,
    /// and is faster, since it pins no page.
    pub fn new(len: usize, reaches_user_memory: bool) -> io::Result<Self> {
        let file = reaches_user_memory.then(|| sealed_file(c"uet-packets", START + len));
        let file = file.transpose()?;
        let pages = match &file {
            Some(file) => Pages::of_sealed_file(file.as_fd(), START + len)?,
            None => Pages::anonymous(START + len)?,
        };
        Ok(Self { pages, file })
    }

    /// Copies each slice to the memory that comes with it. None, with nothing copied, unless all
    /// have such memory and lie close together in the buffer, in order.
    pub fn scatter<'a>(
        &self,
        pieces: impl Iterator<Item = (Option<UserMemory>, &'a [u8])>,
    ) -> Option<io::Result<()>> {
        let pieces = pieces.map(|(to, from)| {
            let memory = to.filter(|to| to.size() == from.len())?;
            memory.prefetch(0);
            let offset = from.as_ptr().addr().checked_sub(self.as_ptr().addr())?;
            Some(Gather { offset, memory })
        });
        let mut skipped = [0u8; MAX_GAP];
        let skipped = skipped.as_mut_ptr();
        // SAFETY: the kernel writes to user memory and to `skipped`, which has room for any gap.
        unsafe { self.copy(libc::SYS_preadv, pieces, |_| skipped) }
    }

    /// Copies each piece of memory to its place in the buffer. None as for [`Self::scatter`].
    pub fn gather(&mut self, pieces: &[Gather]) -> Option<io::Result<()>> {
        let (pieces, bytes) = (pieces.iter().copied().map(Some), self.as_mut_ptr());
        // SAFETY: the buffer is borrowed exclusively. Each gap is copied onto itself.
        unsafe {
            self.copy(libc::SYS_pwritev, pieces, |offset| {
                bytes.wrapping_add(offset)
            })
        }
    }

    /// Reads or writes the file once, from the first piece to the last. `gap` gives the memory for
    /// the bytes at an offset between two pieces.
    ///
    /// # Safety
    /// The kernel must be allowed to make that copy.
    #[inline]
    unsafe fn copy(
        &self,
        call: c_long,
        pieces: impl Iterator<Item = Option<Gather>>,
        gap: impl Fn(usize) -> *mut u8,
    ) -> Option<io::Result<()>> {
        let (fd, size) = (self.file.as_ref()?.as_raw_fd(), self.pages.size() - START);
        let (mut parts, mut span) = (SmallVec::<[iovec; 144]>::new(), None);
        for piece in pieces {
            let Gather { offset, memory } = piece?;
            let (start, end) = span.unwrap_or((offset, offset));
            let iov_len = offset.checked_sub(end).filter(|&len| len <= MAX_GAP)?;
            if iov_len > 0 {
                let iov_base = gap(end).cast();
                parts.push(iovec { iov_base, iov_len });
            }
            parts.push(memory.as_iovec());
            let end = offset
                .checked_add(memory.size())
                .filter(|&end| end <= size)?;
            span = Some((start, end));
        }
        let (start, end) = span.filter(|_| parts.len() <= MAX_PARTS)?;
        // SAFETY: the caller's promise. The raw call is no cancellation point.
        let copied =
            unsafe { libc::syscall(call, fd, parts.as_ptr(), parts.len(), START + start, 0) };
        let is_whole = usize::try_from(copied) == Ok(end - start);
        Some(is_whole.then_some(()).ok_or_else(|| Errno::EFAULT.into()))
    }
}

impl Deref for PacketBuffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        let (base, size) = (self.pages.base(), self.pages.size());
        // SAFETY: the mapping lives as long as `self`, and changes only while that is borrowed
        // exclusively.
        unsafe { std::slice::from_raw_parts(base.add(START).as_ptr(), size - START) }
    }
}

impl DerefMut for PacketBuffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        let (base, size) = (self.pages.base(), self.pages.size());
        // SAFETY: as above, and `self` is borrowed exclusively.
        unsafe { std::slice::from_raw_parts_mut(base.add(START).as_ptr(), size - START) }
    }
}
