//! Memory that a driver and the NIC both use.

use std::any::Any;
use std::ffi::CStr;
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

use zerocopy::{FromBytes, IntoBytes};

use crate::fork::{self, PrivateFd};

/// A mapping that a forked child does not inherit.
#[derive(Debug)]
pub struct Pages {
    base: NonNull<u8>,
    len: usize,
    generation: u64,
}

// SAFETY: a mapping is tied to no thread.
unsafe impl Send for Pages {}
// SAFETY: it hands out only a raw pointer.
unsafe impl Sync for Pages {}

impl Pages {
    /// Zeroed pages, which cost nothing until they are touched.
    pub fn anonymous(len: usize) -> io::Result<Self> {
        Self::map(len, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1, 0)
    }

    /// The first `len` bytes of a file, which must never become shorter.
    pub fn of_file(file: BorrowedFd<'_>, len: usize) -> io::Result<Self> {
        Self::of_file_at(file, 0, len)
    }

    /// As [`Self::of_file`], from an offset that is a multiple of the page size.
    pub fn of_file_at(file: BorrowedFd<'_>, offset: u64, len: usize) -> io::Result<Self> {
        Self::map(
            len,
            libc::MAP_SHARED,
            file.as_raw_fd(),
            offset as libc::off_t,
        )
    }

    fn map(len: usize, flags: i32, fd: i32, offset: libc::off_t) -> io::Result<Self> {
        let protection = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: a new mapping at an address of the kernel's choice disturbs nothing.
        let base = unsafe { libc::mmap(ptr::null_mut(), len, protection, flags, fd, offset) };
        let Some(start) = NonNull::new(base.cast()).filter(|_| base != libc::MAP_FAILED) else {
            return Err(io::Error::last_os_error());
        };
        // SAFETY: the range is the mapping just made.
        unsafe { libc::madvise(base, len, libc::MADV_DONTFORK) };
        Ok(Self {
            base: start,
            len,
            generation: fork::generation(),
        })
    }

    pub fn base(&self) -> NonNull<u8> {
        self.base
    }

    pub fn size(&self) -> usize {
        self.len
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // In a forked child the range may belong to something else.
        if self.generation == fork::generation() {
            // SAFETY: `self` owns the mapping.
            unsafe { libc::munmap(self.base.as_ptr().cast(), self.len) };
        }
    }
}

/// A zeroed memory file that nobody can resize, so that no mapping of it can fault.
pub fn sealed_file(name: &CStr, len: usize) -> io::Result<PrivateFd> {
    let flags = libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING;
    // SAFETY: the name is a C string, and the new descriptor has no other owner.
    let file = unsafe { PrivateFd::open(|| libc::memfd_create(name.as_ptr(), flags)) }?;
    let seals = libc::F_SEAL_SHRINK | libc::F_SEAL_GROW | libc::F_SEAL_SEAL;
    // SAFETY: plain calls on a descriptor that is open.
    let sealed = unsafe {
        libc::ftruncate(file.as_raw_fd(), len as libc::off_t) == 0
            && libc::fcntl(file.as_raw_fd(), libc::F_ADD_SEALS, seals) == 0
    };
    if sealed {
        Ok(file)
    } else {
        Err(io::Error::last_os_error())
    }
}

/// A checked view of shared memory. The other side may change it at any time, so it is only ever
/// copied or accessed atomically. An offset out of range is a bug, and panics.
#[derive(Clone)]
pub struct Window {
    base: NonNull<u8>,
    len: usize,
    _owner: Arc<dyn Any + Send + Sync>,
}

// SAFETY: the memory is tied to no thread, and the owner is `Send`.
unsafe impl Send for Window {}

impl Window {
    /// # Safety
    /// `base` must be aligned to 8 bytes, and `len` bytes from it must stay readable and writable
    /// while `owner` lives.
    pub unsafe fn new(base: NonNull<u8>, len: usize, owner: Arc<dyn Any + Send + Sync>) -> Self {
        Self {
            base,
            len,
            _owner: owner,
        }
    }

    pub fn of(pages: Arc<Pages>) -> Self {
        // SAFETY: a mapping starts on a page, and lasts as long as its `Pages`.
        unsafe { Self::new(pages.base, pages.len, pages) }
    }

    pub fn size(&self) -> usize {
        self.len
    }

    #[inline]
    fn pointer(&self, offset: usize, len: usize, align: usize) -> *mut u8 {
        assert!(offset <= self.len && len <= self.len - offset && offset.is_multiple_of(align));
        self.base.as_ptr().wrapping_add(offset)
    }

    /// Where some bytes lie, for the kernel to read.
    #[inline]
    pub fn address_of(&self, bytes: Range<usize>) -> usize {
        (self.pointer(bytes.start, bytes.len(), 1)).expose_provenance()
    }

    pub fn byte(&self, offset: usize) -> &AtomicU8 {
        // SAFETY: the range is checked, and lives as long as `self`.
        unsafe { AtomicU8::from_ptr(self.pointer(offset, 1, 1)) }
    }

    #[inline]
    pub fn word(&self, offset: usize) -> &AtomicU32 {
        // SAFETY: the range and its alignment are checked, and it lives as long as `self`.
        unsafe { AtomicU32::from_ptr(self.pointer(offset, 4, 4).cast()) }
    }

    #[inline]
    pub fn double_word(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: the range and its alignment are checked, and it lives as long as `self`.
        unsafe { AtomicU64::from_ptr(self.pointer(offset, 8, 8).cast()) }
    }

    #[inline]
    pub fn copy_out(&self, offset: usize, into: &mut [u8]) {
        let from = self.pointer(offset, into.len(), 1);
        // SAFETY: the range is checked, and no Rust slice lies in a window.
        unsafe { ptr::copy_nonoverlapping(from, into.as_mut_ptr(), into.len()) };
    }

    /// As [`Self::copy_out`], to the end of `into`.
    #[inline]
    pub fn append_to(&self, bytes: Range<usize>, into: &mut Vec<u8>) {
        let from = self.pointer(bytes.start, bytes.len(), 1);
        into.reserve(bytes.len());
        // SAFETY: the range is checked, and the copy fills the room that has just been reserved.
        unsafe {
            ptr::copy_nonoverlapping(from, into.as_mut_ptr().add(into.len()), bytes.len());
            into.set_len(into.len() + bytes.len());
        }
    }

    #[inline]
    pub fn copy_in(&self, offset: usize, from: &[u8]) {
        let into = self.pointer(offset, from.len(), 1);
        // SAFETY: the range is checked, and no Rust slice lies in a window.
        unsafe { ptr::copy_nonoverlapping(from.as_ptr(), into, from.len()) };
    }

    /// A private copy, which is safe to check and then use.
    #[inline]
    pub fn read<T: FromBytes + IntoBytes>(&self, offset: usize) -> T {
        let mut value = T::new_zeroed();
        self.copy_out(offset, value.as_mut_bytes());
        // Keeps the compiler from reading the window again in place of the copy.
        std::sync::atomic::compiler_fence(std::sync::atomic::Ordering::SeqCst);
        value
    }
}
