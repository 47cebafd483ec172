//! Memory that a driver and the NIC both use.

use std::any::Any;
use std::ffi::CStr;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

use zerocopy::{FromBytes, IntoBytes};

use crate::fork::{self, PrivateFd};
use crate::user_memory::prefetch_line;

const WORD: usize = size_of::<u64>();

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

    /// The first `len` bytes of a [`sealed_file`]. Any other file could shrink under the mapping.
    pub fn of_sealed_file(file: BorrowedFd<'_>, len: usize) -> io::Result<Self> {
        // SAFETY: zero is a valid `stat`, and the calls write only to it.
        let (seals, size) = unsafe {
            let mut facts: libc::stat = std::mem::zeroed();
            let seals = libc::fcntl(file.as_raw_fd(), libc::F_GET_SEALS);
            libc::fstat(file.as_raw_fd(), &raw mut facts);
            (seals, facts.st_size as u64)
        };
        if seals < 0 || seals & libc::F_SEAL_SHRINK == 0 || size < len as u64 {
            let message = "the shared memory is too short, or is not sealed against shrinking";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        // SAFETY: the file is long enough, and stays so.
        unsafe { Self::of_file(file, 0, len) }
    }

    /// `len` bytes of a file or a device, from an offset that is a multiple of the page size.
    ///
    /// # Safety
    /// The file must hold those bytes for as long as they are mapped.
    pub unsafe fn of_file(file: BorrowedFd<'_>, offset: u64, len: usize) -> io::Result<Self> {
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

/// A checked view of shared memory. Another thread or process may change it at any time, so every
/// access is atomic, and a copy goes word by word. An offset out of range is a bug, and panics.
#[derive(Clone)]
pub struct Window {
    base: NonNull<u8>,
    len: usize,
    _owner: Arc<dyn Any + Send + Sync>,
}

// SAFETY: the memory is tied to no thread, and the owner is `Send`.
unsafe impl Send for Window {}
// SAFETY: every access is atomic.
unsafe impl Sync for Window {}

impl Window {
    /// # Safety
    /// `base` and `len` must be multiples of 8, and the bytes must stay readable and writable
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
        unsafe { Self::new(pages.base, pages.len.next_multiple_of(WORD), pages) }
    }

    pub fn size(&self) -> usize {
        self.len
    }

    #[inline]
    fn pointer(&self, offset: usize, len: usize, align: usize) -> *mut u8 {
        assert!(offset <= self.len && len <= self.len - offset && offset.is_multiple_of(align));
        self.base.as_ptr().wrapping_add(offset)
    }

    /// Asks the processor for a cache line that will soon be used.
    #[inline]
    pub fn prefetch(&self, offset: usize) {
        prefetch_line(self.base.addr().get().wrapping_add(offset));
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
    fn words(&self, offset: usize, count: usize) -> &[AtomicU64] {
        let first = self.pointer(offset, count * WORD, WORD);
        // SAFETY: the range and its alignment are checked, and it lives as long as `self`.
        unsafe { std::slice::from_raw_parts(first.cast(), count) }
    }

    /// The word that holds the byte at `offset`, and that byte's place in it.
    fn word_around(&self, offset: usize) -> (&AtomicU64, usize) {
        (self.double_word(offset / WORD * WORD), offset % WORD)
    }

    #[inline]
    pub fn copy_out(&self, offset: usize, into: &mut [u8]) {
        let (head, rest) = into.split_at_mut(head_len(offset, into.len()));
        let (middle, tail) = rest.as_chunks_mut::<WORD>();
        let words = self.words(offset.next_multiple_of(WORD), middle.len());
        for (bytes, word) in middle.iter_mut().zip(words) {
            *bytes = word.load(Relaxed).to_ne_bytes();
        }
        let tail_offset = offset + head.len() + size_of_val(words);
        for (offset, edge) in [(offset, head), (tail_offset, tail)] {
            if !edge.is_empty() {
                let (word, start) = self.word_around(offset);
                edge.copy_from_slice(&word.load(Relaxed).to_ne_bytes()[start..][..edge.len()]);
            }
        }
    }

    #[inline]
    pub fn copy_in(&self, offset: usize, from: &[u8]) {
        let (head, rest) = from.split_at(head_len(offset, from.len()));
        let (middle, tail) = rest.as_chunks::<WORD>();
        let words = self.words(offset.next_multiple_of(WORD), middle.len());
        for (bytes, word) in middle.iter().zip(words) {
            word.store(u64::from_ne_bytes(*bytes), Relaxed);
        }
        let tail_offset = offset + head.len() + size_of_val(words);
        for (offset, edge) in [(offset, head), (tail_offset, tail)] {
            if !edge.is_empty() {
                // It flips only its own bits, so a neighbour's write is never undone.
                let (word, start) = self.word_around(offset);
                let old = word.load(Relaxed);
                let mut new = old.to_ne_bytes();
                new[start..][..edge.len()].copy_from_slice(edge);
                word.fetch_xor(old ^ u64::from_ne_bytes(new), Relaxed);
            }
        }
    }

    /// A private copy, which is safe to check and then use.
    #[inline]
    pub fn read<T: FromBytes + IntoBytes>(&self, offset: usize) -> T {
        let mut value = T::new_zeroed();
        self.copy_out(offset, value.as_mut_bytes());
        value
    }
}

/// How many of `len` bytes from `offset` come before the first whole word.
#[inline]
fn head_len(offset: usize, len: usize) -> usize {
    (offset.wrapping_neg() % WORD).min(len)
}
