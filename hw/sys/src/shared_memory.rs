//! Memory that a driver and the NIC both use.

use std::any::Any;
use std::ffi::CStr;
use std::io;
use std::mem::MaybeUninit;
use std::ops::Deref;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, AtomicUsize, Ordering::Relaxed};

use zerocopy::FromBytes;

use crate::atomic_copy;
use crate::fork::{self, PrivateFd};
use crate::user_memory::{UserMemory, prefetch_line};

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
        Self::map(0, len, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1, 0)
    }

    /// The first `len` bytes of a [`sealed_file`]. Any other file could shrink under the mapping.
    pub fn of_sealed_file(file: BorrowedFd<'_>, len: usize) -> io::Result<Self> {
        Self::of_sealed_file_near(0, file, len)
    }

    /// The same, far from the application's memory. The kernel would choose a range that was just
    /// unmapped, which a region may still name. An access to that must fail, and not land here.
    pub fn of_sealed_file_apart(file: BorrowedFd<'_>, len: usize) -> io::Result<Self> {
        const SPAN: usize = 1 << 30;
        static USED: AtomicUsize = AtomicUsize::new(0);
        // Libraries and mappings fill the address space from the top, and heaps from elsewhere.
        let start = (ptr::from_ref(&USED).addr() / 2).next_multiple_of(SPAN);
        let offset = USED.fetch_add(len.next_multiple_of(1 << 16), Relaxed) % (64 * SPAN);
        Self::of_sealed_file_near(start + offset, file, len)
    }

    fn of_sealed_file_near(hint: usize, file: BorrowedFd<'_>, len: usize) -> io::Result<Self> {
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
        Self::map(hint, len, libc::MAP_SHARED, file.as_raw_fd(), 0)
    }

    /// `len` bytes of a file or a device, from an offset that is a multiple of the page size.
    ///
    /// # Safety
    /// The file must hold those bytes for as long as they are mapped.
    pub unsafe fn of_file(file: BorrowedFd<'_>, offset: u64, len: usize) -> io::Result<Self> {
        Self::map(
            0,
            len,
            libc::MAP_SHARED,
            file.as_raw_fd(),
            offset as libc::off_t,
        )
    }

    fn map(hint: usize, len: usize, flags: i32, fd: i32, offset: libc::off_t) -> io::Result<Self> {
        let protection = libc::PROT_READ | libc::PROT_WRITE;
        let hint = ptr::without_provenance_mut(hint);
        // SAFETY: the kernel takes the hint only if that range is free, so this disturbs nothing.
        let base = unsafe { libc::mmap(hint, len, protection, flags, fd, offset) };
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

    #[inline]
    pub fn base(&self) -> NonNull<u8> {
        self.base
    }

    #[inline]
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
    // Past this limit the kernel would end the process with SIGXFSZ.
    if len as u64 > crate::soft_limit(libc::RLIMIT_FSIZE) {
        let message =
            format!("{len} bytes of shared memory exceed the file size limit (ulimit -f)");
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
    }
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
/// access is atomic. An offset out of range is a bug, and panics.
///
/// Rust gives no meaning to racing atomics of different sizes, though processors do. The device ABI
/// gives each shared word one size, so only a peer that breaks it can cause such a race.
#[derive(Clone)]
pub struct Window {
    base: NonNull<u8>,
    len: usize,
    owner: Arc<dyn Any + Send + Sync>,
}

// SAFETY: the memory is tied to no thread, and the owner is `Send`.
unsafe impl Send for Window {}
// SAFETY: every access is atomic.
unsafe impl Sync for Window {}

impl Window {
    /// # Safety
    /// `base` must be aligned to 8 bytes, and `len` bytes from it must stay readable and writable
    /// while `owner` lives.
    pub unsafe fn new(base: NonNull<u8>, len: usize, owner: Arc<dyn Any + Send + Sync>) -> Self {
        Self { base, len, owner }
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
        // SAFETY: `new` was promised this. Knowing it spares each aligned copy its other loop.
        unsafe { std::hint::assert_unchecked(self.base.addr().get().is_multiple_of(8)) };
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

    /// A word that is used often, with its place checked once.
    pub fn shared_word(&self, offset: usize) -> SharedWord {
        SharedWord {
            word: NonNull::from(self.word(offset)),
            _owner: self.owner.clone(),
        }
    }

    #[inline(always)]
    pub fn copy_out(&self, offset: usize, into: &mut [u8]) {
        // SAFETY: the window's range is checked, and no Rust slice lies in a window.
        unsafe {
            atomic_copy::load(
                self.pointer(offset, into.len(), 1),
                into.as_mut_ptr(),
                into.len(),
            )
        };
    }

    /// As [`Self::copy_out`], to the end of `into`.
    #[inline(always)]
    pub fn append_to(&self, offset: usize, len: usize, into: &mut Vec<u8>) {
        let from = self.pointer(offset, len, 1);
        into.reserve(len);
        // SAFETY: the range is checked, and the copy fills the room that has just been reserved.
        unsafe {
            atomic_copy::load(from, into.as_mut_ptr().add(into.len()), len);
            into.set_len(into.len() + len);
        }
    }

    #[inline(always)]
    pub fn copy_in(&self, offset: usize, from: &[u8]) {
        // SAFETY: the window's range is checked, and no Rust slice lies in a window.
        unsafe {
            atomic_copy::store(
                self.pointer(offset, from.len(), 1),
                from.as_ptr(),
                from.len(),
            )
        };
    }

    /// Panics unless the memory [is posted](UserMemory::is_posted).
    #[inline]
    pub fn copy_in_posted(&self, offset: usize, from: UserMemory) {
        assert!(from.is_posted());
        let (to, from) = (self.pointer(offset, from.size(), 1), from.as_iovec());
        // SAFETY: the window's range is checked, and posted memory is readable.
        unsafe { atomic_copy::store(to, from.iov_base.cast(), from.iov_len) };
    }

    /// A private copy, which is safe to check and then use. `offset` must be a multiple of 8.
    #[inline(always)]
    pub fn read<T: FromBytes>(&self, offset: usize) -> T {
        let (from, mut value) = (
            self.pointer(offset, size_of::<T>(), 8),
            MaybeUninit::<T>::uninit(),
        );
        // SAFETY: the range is checked, the copy fills the value, and any bytes are a valid one.
        unsafe {
            atomic_copy::load(from, value.as_mut_ptr().cast(), size_of::<T>());
            value.assume_init()
        }
    }
}

/// One word of a [`Window`].
pub struct SharedWord {
    word: NonNull<AtomicU32>,
    _owner: Arc<dyn Any + Send + Sync>,
}

// SAFETY: the word is atomic, and the owner is `Send`.
unsafe impl Send for SharedWord {}

impl Deref for SharedWord {
    type Target = AtomicU32;

    #[inline]
    fn deref(&self) -> &AtomicU32 {
        // SAFETY: the window has checked it, and the owner keeps it.
        unsafe { self.word.as_ref() }
    }
}
