//! Who copies the application's memory into a ring.
//!
//! The processor is up to twice as fast as the kernel, but a bad address would end the process. So
//! it gets only buffers that were posted, once the kernel has read a byte of each page.

use std::io;
use std::os::fd::AsRawFd;

use uet_sys::UserMemory;
use uet_sys::fork::PrivateFd;
use uet_sys::shared_memory::sealed_file;

use crate::TxBurst;
use crate::burst::Parts;

/// The most parts that the kernel takes in one call.
const MAX_PAGES: usize = libc::UIO_MAXIOV as usize;
/// Where the checked bytes go. On AMD Zen 3, a copy from the start of a page is slow if it goes to
/// the start of another.
const SCRATCH: usize = 2048;

#[derive(Clone, Copy)]
pub(super) enum Copier {
    Processor,
    Kernel,
}

/// Returns how many bytes were written.
pub(super) fn write_file(file: &PrivateFd, offset: usize, parts: &[libc::iovec]) -> Option<usize> {
    let (call, fd) = (libc::SYS_pwritev, file.as_raw_fd());
    // SAFETY: the kernel only reads the parts, and fails if it cannot. The raw call is no
    // cancellation point.
    let copied = unsafe { libc::syscall(call, fd, parts.as_ptr(), parts.len(), offset, 0usize) };
    copied.try_into().ok()
}

/// A scratch file for the bytes that the kernel reads.
pub(super) struct PageCheck(PrivateFd);

impl PageCheck {
    pub fn new() -> io::Result<Self> {
        sealed_file(c"uet-page-check", SCRATCH + MAX_PAGES).map(Self)
    }

    #[inline]
    pub fn choose_copier(&self, burst: &TxBurst<'_>) -> Copier {
        match burst.gathers.is_empty() || self.is_readable(burst) {
            true => Copier::Processor,
            false => Copier::Kernel,
        }
    }

    #[inline(never)]
    fn is_readable(&self, burst: &TxBurst<'_>) -> bool {
        let pieces = || burst.gathers.iter().map(|gather| gather.memory);
        let (mut bytes, mut last) = (Parts::new(), None);
        for (page, byte) in pieces().flat_map(UserMemory::pages) {
            if last.replace(page) != Some(page) {
                bytes.push(byte.as_iovec());
            }
        }
        pieces().all(UserMemory::is_posted)
            && write_file(&self.0, SCRATCH, &bytes) == Some(bytes.len())
    }
}
