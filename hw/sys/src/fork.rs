//! Keeps a device's descriptors out of forked children.
//!
//! `O_CLOEXEC` covers `exec`. A child that only forks would keep its parent's UDP port bound
//! after the parent has closed it, so a fork handler closes every [`PrivateFd`] in the child.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ffi::CString;
use std::fs::File;
use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use crate::heap;

type Registry = BTreeSet<RawFd>;

static GENERATION: AtomicU64 = AtomicU64::new(0);
static OPEN: Mutex<Registry> = Mutex::new(Registry::new());

thread_local! {
    /// The locks that the forking thread holds from before the fork until after it.
    static FORKING: RefCell<Option<(MutexGuard<'static, Registry>, heap::Locks)>> =
        const { RefCell::new(None) };
}

/// A number that is different in every forked child.
#[inline]
pub fn generation() -> u64 {
    static HANDLERS: Once = Once::new();
    HANDLERS.call_once(|| {
        // SAFETY: the handlers stay loaded, since the library is never unmapped.
        unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
    });
    GENERATION.load(Ordering::Relaxed)
}

fn registry() -> MutexGuard<'static, Registry> {
    OPEN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Makes any fork wait until `work` is done. It must not open or drop a [`PrivateFd`].
pub fn excluded<T>(work: impl FnOnce() -> T) -> T {
    generation();
    let _registry = registry();
    work()
}

/// The registry's lock. Those of the heap are let go.
fn take_lock() -> Option<MutexGuard<'static, Registry>> {
    let (registry, _heap) = FORKING.try_with(RefCell::take).ok()??;
    Some(registry)
}

extern "C" fn before() {
    // Thread-locals are gone if the fork comes from an exit handler; the child then keeps its copies.
    let _ = FORKING.try_with(|slot| slot.replace(Some((registry(), heap::lock()))));
}

extern "C" fn in_parent() {
    drop(take_lock());
}

extern "C" fn in_child() {
    GENERATION.fetch_add(1, Ordering::Relaxed);
    for fd in take_lock()
        .map(|mut open| std::mem::take(&mut *open))
        .unwrap_or_default()
    {
        // SAFETY: its `PrivateFd` is of an older generation now, and will not close it again.
        unsafe { libc::syscall(libc::SYS_close, fd) };
    }
}

/// A file descriptor that a forked child does not keep. The child must not use an inherited one.
#[derive(Debug)]
pub struct PrivateFd {
    fd: RawFd,
    generation: u64,
}

impl PrivateFd {
    /// Owns the descriptor that `open` returns, or reports `errno` for -1. No fork can come between.
    ///
    /// # Safety
    /// Nothing else may own that descriptor.
    pub unsafe fn open(open: impl FnOnce() -> RawFd) -> io::Result<Self> {
        let open = |fds: &mut [RawFd; 1]| {
            *fds = [open()];
            fds[0]
        };
        // SAFETY: the caller's promise.
        unsafe { Self::open_all(open) }.map(|[fd]| fd)
    }

    /// As [`Self::open`], for a call that fills an array with descriptors.
    ///
    /// # Safety
    /// Nothing else may own them.
    pub unsafe fn open_all<const N: usize>(
        open: impl FnOnce(&mut [RawFd; N]) -> libc::c_int,
    ) -> io::Result<[Self; N]> {
        let (generation, mut fds) = (generation(), [-1; N]);
        let mut registry = registry();
        if open(&mut fds) < 0 {
            return Err(io::Error::last_os_error());
        }
        registry.extend(fds);
        Ok(fds.map(|fd| Self { fd, generation }))
    }

    /// Opens a file for reading and writing, with further `O_` flags.
    pub fn open_path(path: &Path, flags: libc::c_int) -> io::Result<Self> {
        let path = CString::new(path.as_os_str().as_bytes())?;
        let flags = flags | libc::O_RDWR | libc::O_CLOEXEC;
        // SAFETY: the path is a C string, and the new descriptor has no other owner.
        unsafe { Self::open(|| libc::open(path.as_ptr(), flags, 0o666)) }
    }

    /// Whether this is a forked child, where the number may name another file by now.
    pub fn is_inherited(&self) -> bool {
        self.generation != generation()
    }

    /// Runs `work` on the descriptor as a file.
    pub fn with_file<T>(&self, work: impl FnOnce(&File) -> T) -> T {
        // SAFETY: the descriptor is open, and the `File` is never dropped.
        work(&ManuallyDrop::new(unsafe { File::from_raw_fd(self.fd) }))
    }
}

impl AsRawFd for PrivateFd {
    fn as_raw_fd(&self) -> RawFd {
        self.fd
    }
}

impl AsFd for PrivateFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open until `self` is dropped.
        unsafe { BorrowedFd::borrow_raw(self.fd) }
    }
}

impl Drop for PrivateFd {
    fn drop(&mut self) {
        if !self.is_inherited() {
            let mut registry = registry();
            registry.remove(&self.fd);
            // SAFETY: `self` owns the descriptor. The raw call is no cancellation point.
            unsafe { libc::syscall(libc::SYS_close, self.fd) };
        }
    }
}
