//! Copies between the NIC's bytes and the application's, made by the kernel, so that an unmapped
//! or protected page is an error where `memcpy` would crash.

use std::cell::Cell;
use std::io;
use std::os::fd::AsRawFd;
use std::sync::OnceLock;

use libc::{c_long, iovec};
use uet_softnic::Fault;
use uet_sys::fork::PrivateFd;

/// Only the thread that holds the NIC uses it.
#[derive(Default)]
pub(super) struct KernelCopy {
    /// Bytes that `process_vm_readv` or `process_vm_writev` cannot copy are written to this memory
    /// file and read back. That pins no page, so it also reaches a device's or a secret mapping.
    detour: OnceLock<PrivateFd>,
    /// A seccomp filter forbids those calls, as containers may.
    forbidden: Cell<bool>,
}

fn size(parts: &[iovec]) -> usize {
    parts.iter().map(|part| part.iov_len).sum()
}

fn is_whole(copied: c_long, parts: &[iovec]) -> Result<(), Fault> {
    (usize::try_from(copied) == Ok(size(parts)))
        .then_some(())
        .ok_or(Fault)
}

impl KernelCopy {
    /// # Safety
    /// `ours` must be writable, and as long as `theirs` in all.
    pub unsafe fn read(&self, ours: &[iovec], theirs: &[iovec]) -> Result<(), Fault> {
        // SAFETY: the caller's promise.
        unsafe {
            self.direct(libc::SYS_process_vm_readv, ours, theirs)
                .or_else(|Fault| self.by_file(theirs, ours))
        }
    }

    /// # Safety
    /// The application must have opened `theirs` to the NIC. `ours` must be as long in all.
    pub unsafe fn write(&self, ours: &[iovec], theirs: &[iovec]) -> Result<(), Fault> {
        // SAFETY: the caller's promise.
        unsafe {
            self.direct(libc::SYS_process_vm_writev, ours, theirs)
                .or_else(|Fault| self.by_file(ours, theirs))
        }
    }

    unsafe fn direct(&self, call: c_long, ours: &[iovec], theirs: &[iovec]) -> Result<(), Fault> {
        if self.forbidden.get() {
            return Err(Fault);
        }
        // SAFETY: the caller allows the copy. The thread's id stands for the process, whose first
        // thread may have exited.
        let copied = unsafe {
            libc::syscall(
                call,
                libc::gettid(),
                ours.as_ptr(),
                ours.len(),
                theirs.as_ptr(),
                theirs.len(),
                0usize,
            )
        };
        // A filter can answer with any error, but these two are about the memory.
        let error = || io::Error::last_os_error().raw_os_error();
        self.forbidden
            .set(copied < 0 && !matches!(error(), Some(libc::EFAULT | libc::EINVAL)));
        is_whole(copied, ours)
    }

    #[cold]
    unsafe fn by_file(&self, from: &[iovec], into: &[iovec]) -> Result<(), Fault> {
        let file = match self.detour.get() {
            Some(file) => file,
            None => {
                // SAFETY: the name is a C string, and the new descriptor has no other owner.
                let file = unsafe {
                    PrivateFd::open(|| {
                        libc::memfd_create(c"uet-copies".as_ptr(), libc::MFD_CLOEXEC)
                    })
                };
                let file = file.map_err(|_| Fault)?;
                self.detour.get_or_init(|| file)
            }
        };
        for (call, parts) in [(libc::SYS_pwritev, from), (libc::SYS_preadv, into)] {
            // SAFETY: the caller allows the copy. The raw calls are no cancellation points.
            let copied = unsafe {
                libc::syscall(
                    call,
                    file.as_raw_fd(),
                    parts.as_ptr(),
                    parts.len(),
                    0usize,
                    0usize,
                )
            };
            is_whole(copied, parts)?;
        }
        Ok(())
    }
}
