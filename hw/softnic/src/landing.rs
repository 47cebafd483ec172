//! The buffer that packets are read into.
//!
//! It is a mapped memory file, so that reading the file is a kernel copy out of it. Such a copy
//! fails cleanly on an unmapped region, as `process_vm_writev` would, and pins no page.

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;

use libc::iovec;
use smallvec::SmallVec;
use uet_regmap::PAGE_SIZE;
use uet_ses::Fault;

use crate::fork::PrivateFd;
use crate::net::{Network, part};
use crate::prefetch::prefetch;
use crate::shared_memory::{Pages, sealed_file};

/// Room for the most that receive offload joins.
const SIZE: usize = 65_536;
/// Where in the file the buffer starts. On AMD Zen 3, `rep movsb` is 30 times slower if its
/// destination lies up to 32 bytes after its source, modulo a page. Buffers tend to start early in
/// a page, so payloads start late.
const START: usize = 3200;
const FILE_SIZE: usize = (START + SIZE).next_multiple_of(PAGE_SIZE);
/// The longest stretch between two payloads that one copy reads over.
const MAX_GAP: usize = 256;

struct File {
    fd: PrivateFd,
    pages: Pages,
}

/// The buffer. It alone makes slices of the mapping.
pub(crate) struct Landing(Arc<File>);

/// Copies out of the buffer.
pub(crate) struct Unloader(Arc<File>);

impl Landing {
    pub fn new() -> io::Result<(Self, Unloader)> {
        let fd = sealed_file(c"uet-packets", FILE_SIZE)?;
        let pages = Pages::of_file(fd.as_fd(), FILE_SIZE)?;
        let file = Arc::new(File { fd, pages });
        Ok((Self(file.clone()), Unloader(file)))
    }
}

impl std::ops::Deref for Landing {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the mapping lives as long as `self`, and changes only through `deref_mut`.
        unsafe { std::slice::from_raw_parts(self.0.pages.base().add(START).as_ptr(), SIZE) }
    }
}

impl std::ops::DerefMut for Landing {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above, and `self` is borrowed exclusively.
        unsafe { std::slice::from_raw_parts_mut(self.0.pages.base().add(START).as_ptr(), SIZE) }
    }
}

impl Unloader {
    /// Copies each slice to the address of this process that comes with it. None, with nothing
    /// copied, unless all have an address and lie close together in the buffer, in order.
    pub fn copy<'a>(
        &self,
        pieces: impl Iterator<Item = (Option<usize>, &'a [u8])>,
        network: &mut Network,
    ) -> Option<Result<(), Fault>> {
        let mut skipped = [0u8; MAX_GAP];
        let mut parts = SmallVec::<[iovec; 144]>::new();
        let mut span: Option<(usize, usize)> = None;
        for (address, from) in pieces {
            let offset = from
                .as_ptr()
                .addr()
                .checked_sub(self.0.pages.base().addr().get())?;
            // The socket can only give a batch again from its start.
            let is_near_start = offset <= START + MAX_GAP;
            let first = if is_near_start { START } else { offset };
            let (start, end) = span.unwrap_or((first, first));
            let gap = offset
                .checked_sub(end)
                .filter(|&gap| gap <= MAX_GAP && offset + from.len() <= FILE_SIZE)?;
            if gap > 0 {
                parts.push(iovec {
                    iov_base: skipped.as_mut_ptr().cast(),
                    iov_len: gap,
                });
            }
            prefetch(address?, from.len());
            parts.push(part(address?, from.len()));
            span = Some((start, offset + from.len()));
        }
        let (start, end) = span?;
        let len = end - start;
        // SAFETY: `parts` are `skipped`, and memory that its owner opened to the NIC.
        let is_placed = unsafe {
            (start == START && network.reread(&parts)) || self.read_file(start, &parts) == Some(len)
        };
        network.peek.placed += len;
        Some(is_placed.then_some(()).ok_or(Fault))
    }

    /// # Safety
    /// The kernel must be allowed to write to `parts`.
    unsafe fn read_file(&self, start: usize, parts: &[iovec]) -> Option<usize> {
        let (fd, count) = (self.0.fd.as_raw_fd(), parts.len());
        // SAFETY: the caller's promise. The raw call is no cancellation point.
        let copied =
            unsafe { libc::syscall(libc::SYS_preadv, fd, parts.as_ptr(), count, start, 0) };
        usize::try_from(copied).ok()
    }
}
