//! A stand-in for accelerator memory: addresses that fault, and copy callbacks that reach them.

use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Mutex, mpsc};
use std::{ptr, slice};

use super::abi::*;
use super::{Domain, Outcome};
use crate::host::{Buffer, PAGE};
use crate::wait;

static ALLOCATIONS: Mutex<Vec<DeviceMemory>> = Mutex::new(Vec::new());
static BROKEN: AtomicBool = AtomicBool::new(false);
static HOOK: Mutex<Option<Box<dyn FnOnce() + Send>>> = Mutex::new(None);
static COPIES: AtomicUsize = AtomicUsize::new(0);

/// Memory that only the callbacks can reach.
#[derive(Clone)]
pub struct DeviceMemory {
    /// What the provider is given. The CPU and the kernel both fault on it.
    pub pointer: Buffer,
    /// Where the bytes really are.
    pub contents: Buffer,
}

impl DeviceMemory {
    pub fn new(len: usize, seed: u64) -> Self {
        let pages = Buffer::new(len.next_multiple_of(PAGE));
        pages.protect(libc::PROT_NONE);
        let memory = Self {
            pointer: pages.slice(0, len),
            contents: Buffer::patterned(len, seed),
        };
        ALLOCATIONS
            .lock()
            .expect("not poisoned")
            .push(memory.clone());
        memory
    }
}

/// Makes the callbacks fail, or work again.
pub fn set_broken(broken: bool) {
    BROKEN.store(broken, Ordering::SeqCst);
}

/// Makes the next callback run `hook` before it copies.
pub fn before_next_copy(hook: impl FnOnce() + Send + 'static) {
    *HOOK.lock().expect("not poisoned") = Some(Box::new(hook));
}

/// Keeps the next callback from copying, until it is dropped.
pub struct HoldUp {
    has_begun: mpsc::Receiver<()>,
    _goes_on: mpsc::Sender<()>,
}

impl HoldUp {
    pub fn next_copy() -> Self {
        let ((begin, has_begun), (_goes_on, end)) = (mpsc::channel(), mpsc::channel());
        before_next_copy(move || {
            begin.send(()).ok();
            end.recv_timeout(wait::DEADLINE).ok();
        });
        Self {
            has_begun,
            _goes_on,
        }
    }

    #[track_caller]
    pub fn await_copy(&self) {
        wait::until("a copy", || self.has_begun.try_recv().is_ok());
    }
}

/// How many times the callbacks have been called since the last time of asking.
pub fn take_copies() -> usize {
    COPIES.swap(0, Ordering::SeqCst)
}

/// The real address of a device range.
fn translate(address: usize, len: usize) -> Option<usize> {
    ALLOCATIONS.lock().ok()?.iter().find_map(|memory| {
        let offset = address.checked_sub(memory.pointer.address())?;
        (offset + len <= memory.contents.size()).then(|| memory.contents.address() + offset)
    })
}

/// Calls `copy(real address, bytes done, length)` for each run of the first `size` bytes.
fn walk(
    iface: u32,
    iov: &[iovec],
    mut skip: usize,
    size: usize,
    copy: impl Fn(*mut u8, usize, usize),
) -> isize {
    COPIES.fetch_add(1, Ordering::SeqCst);
    let hook = HOOK.lock().expect("not poisoned").take();
    if let Some(hook) = hook {
        hook();
    }
    let mut done = 0;
    for part in iov {
        let skipped = skip.min(part.iov_len);
        let len = (part.iov_len - skipped).min(size - done);
        skip -= skipped;
        let address = part.iov_base as usize + skipped;
        let real = if iface == FI_HMEM_SYSTEM {
            Some(address)
        } else {
            translate(address, len)
        };
        match real.filter(|_| !BROKEN.load(Ordering::SeqCst)) {
            Some(real) => copy(real as *mut u8, done, len),
            None => return -FI_EIO as isize,
        }
        done += len;
    }
    done as isize
}

unsafe extern "C" fn copy_from(
    into: *mut c_void,
    size: usize,
    iface: u32,
    _device: u64,
    iov: *const iovec,
    count: usize,
    offset: u64,
) -> isize {
    // SAFETY: the provider passes `count` entries.
    let iov = unsafe { slice::from_raw_parts(iov, count) };
    // SAFETY: the provider has room for `size` bytes, and the source was checked.
    walk(
        iface,
        iov,
        offset as usize,
        size,
        |real, done, len| unsafe { ptr::copy(real, into.cast::<u8>().add(done), len) },
    )
}

unsafe extern "C" fn copy_to(
    iface: u32,
    _device: u64,
    iov: *const iovec,
    count: usize,
    offset: u64,
    from: *const c_void,
    size: usize,
) -> isize {
    // SAFETY: the provider passes `count` entries.
    let iov = unsafe { slice::from_raw_parts(iov, count) };
    // SAFETY: the provider has `size` bytes, and the destination was checked.
    walk(
        iface,
        iov,
        offset as usize,
        size,
        |real, done, len| unsafe { ptr::copy(from.cast::<u8>().add(done), real, len) },
    )
}

impl Domain {
    /// Sets `hmem_override_ops`, under `name` and with only one callback unless `complete`.
    pub fn try_override_copies(&self, name: &std::ffi::CStr, complete: bool) -> Outcome {
        let mut ops = fi_hmem_override_ops {
            size: size_of::<fi_hmem_override_ops>(),
            copy_from_hmem_iov: Some(copy_from),
            copy_to_hmem_iov: complete.then_some(copy_to),
        };
        self.set_ops(name, &mut ops)
    }

    /// Lets the domain reach [`DeviceMemory`].
    #[track_caller]
    pub fn override_copies(&self) {
        self.try_override_copies(c"hmem_override_ops", true)
            .expect("fi_set_ops");
    }
}
