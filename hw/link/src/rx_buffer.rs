//! The buffer that bursts are received into.

use std::io;
use std::ops::{Deref, DerefMut};
use std::os::fd::{AsFd, AsRawFd};

use libc::iovec;
use smallvec::SmallVec;
use uet_sys::UserMemory;
use uet_sys::fork::PrivateFd;
use uet_sys::shared_memory::{Pages, sealed_file};

use crate::Unmapped;

/// Room for the most that receive offload joins.
const SIZE: usize = 65_536;
/// Where in its pages the buffer starts. On AMD Zen 3, `rep movsb` is 30 times slower if its
/// destination lies up to 32 bytes after its source, modulo a page. Buffers tend to start early in
/// a page, so payloads start late.
const START: usize = 3200;
/// The longest stretch between two payloads that one copy reads over.
const MAX_GAP: usize = 256;

pub struct RxBuffer {
    pages: Pages,
    file: Option<PrivateFd>,
}

impl RxBuffer {
    /// A buffer that `scatters` is a mapped memory file, so that reading the file is a kernel copy
    /// out of it. That fails cleanly on unmapped memory, as `process_vm_writev` would, and is
    /// faster, since it pins no page.
    pub fn new(scatters: bool) -> io::Result<Self> {
        let file = (scatters.then(|| sealed_file(c"uet-packets", START + SIZE))).transpose()?;
        let pages = match &file {
            Some(file) => Pages::of_sealed_file(file.as_fd(), START + SIZE)?,
            None => Pages::anonymous(START + SIZE)?,
        };
        Ok(Self { pages, file })
    }

    /// Copies each slice to the memory that comes with it. None, with nothing copied, unless all
    /// have such memory and lie close together in the buffer, in order.
    pub fn scatter<'a>(
        &self,
        pieces: impl Iterator<Item = (Option<UserMemory>, &'a [u8])>,
    ) -> Option<Result<(), Unmapped>> {
        let file = self.file.as_ref()?;
        let mut skipped = [0u8; MAX_GAP];
        let skipped = skipped.as_mut_ptr().cast();
        let mut parts = SmallVec::<[iovec; 144]>::new();
        let mut span = None;
        for (to, from) in pieces {
            let to = to.filter(|to| to.size() == from.len())?;
            let offset = from.as_ptr().addr().checked_sub(self.as_ptr().addr())?;
            let (start, end) = span.unwrap_or((offset, offset));
            let gap = offset.checked_sub(end);
            let gap = gap.filter(|&gap| gap <= MAX_GAP && offset + from.len() <= SIZE)?;
            if gap > 0 {
                parts.push(iovec {
                    iov_base: skipped,
                    iov_len: gap,
                });
            }
            to.prefetch(0);
            parts.push(to.as_iovec());
            span = Some((start, offset + from.len()));
        }
        let (start, end) = span?;
        let (fd, first, count) = (file.as_raw_fd(), parts.as_ptr(), parts.len());
        // SAFETY: the parts are `skipped` and user memory. The raw call is no cancellation point.
        let copied = unsafe { libc::syscall(libc::SYS_preadv, fd, first, count, START + start, 0) };
        let is_whole = usize::try_from(copied) == Ok(end - start);
        Some(is_whole.then_some(()).ok_or(Unmapped))
    }
}

impl Deref for RxBuffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the mapping lives as long as `self`, and changes only through `deref_mut`.
        unsafe { std::slice::from_raw_parts(self.pages.base().add(START).as_ptr(), SIZE) }
    }
}

impl DerefMut for RxBuffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above, and `self` is borrowed exclusively.
        unsafe { std::slice::from_raw_parts_mut(self.pages.base().add(START).as_ptr(), SIZE) }
    }
}
