//! Memory of the application that the kernel copies to or from.

use std::ops::Range;

const PAGE: usize = 4096;
const LINE: usize = 64;
/// The processor fetches ahead by itself, but only within a page that it has begun to read.
const LINES_PER_PAGE: usize = 8;

/// Bytes of this process that their owner has opened to the NIC. Unless they are posted, they may
/// be unmapped at any time, so only the kernel touches them.
#[derive(Clone, Copy, Debug)]
pub struct UserMemory {
    address: usize,
    len: usize,
    is_posted: bool,
}

impl UserMemory {
    /// # Safety
    /// While the value is in use, the kernel must be allowed to read and write whatever is mapped
    /// there.
    #[inline]
    pub unsafe fn new(address: usize, len: usize) -> Self {
        Self {
            address,
            len,
            is_posted: false,
        }
    }

    /// The same bytes, as the source of an operation that the application has posted.
    ///
    /// # Safety
    /// Their owner must have promised to keep them readable while the value is in use.
    #[inline]
    pub unsafe fn posted(self) -> Self {
        Self {
            is_posted: true,
            ..self
        }
    }

    #[inline]
    pub fn is_posted(self) -> bool {
        self.is_posted
    }

    #[inline]
    pub fn size(self) -> usize {
        self.len
    }

    /// Panics if `bytes` reaches past the end.
    #[inline]
    pub fn slice(self, bytes: Range<usize>) -> Self {
        assert!(bytes.start <= bytes.end && bytes.end <= self.len);
        Self {
            address: self.address.wrapping_add(bytes.start),
            len: bytes.end - bytes.start,
            ..self
        }
    }

    /// Its first byte in each page, with that page's number.
    #[inline]
    pub fn pages(self) -> impl Iterator<Item = (usize, Self)> {
        let later = (PAGE - self.address % PAGE..self.len).step_by(PAGE);
        let bytes = ((0..self.len.min(1)).chain(later)).map(move |at| self.slice(at..at + 1));
        bytes.map(|byte| (byte.address / PAGE, byte))
    }

    #[inline]
    pub fn as_iovec(self) -> libc::iovec {
        libc::iovec {
            iov_base: std::ptr::with_exposed_provenance_mut(self.address),
            iov_len: self.len,
        }
    }

    /// Asks the processor for the start of each page in as many bytes, `ahead` bytes further on.
    #[inline]
    pub fn prefetch(self, ahead: usize) {
        let address = self.address.wrapping_add(ahead);
        for page in (address.wrapping_neg() % PAGE..self.len).step_by(PAGE) {
            (0..LINES_PER_PAGE).for_each(|i| prefetch_line(address.wrapping_add(page + i * LINE)));
        }
    }
}

/// Any address will do: a prefetch never faults.
#[cfg(target_arch = "x86_64")]
#[inline]
pub(crate) fn prefetch_line(address: usize) {
    use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
    // SAFETY: it accesses no memory, and every x86-64 processor has it.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(std::ptr::without_provenance(address)) };
}

#[cfg(not(target_arch = "x86_64"))]
pub(crate) fn prefetch_line(_address: usize) {}
