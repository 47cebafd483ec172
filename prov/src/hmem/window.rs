//! `FI_MR_DMABUF`: a range of a descriptor, mapped for the NIC.

use std::io;
use std::mem::MaybeUninit;
use std::sync::Mutex;

use libfabric_sys::*;
use slab::Slab;

use crate::abi::lock;
use crate::error::{Errno, Result};

/// All that makes two windows interchangeable.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Identity {
    file: (libc::dev_t, libc::ino_t),
    offset: u64,
    len: u64,
    /// Where the application says that the range starts.
    address: u64,
    writable: bool,
}

struct Window {
    identity: Identity,
    /// The range starts this far into the mapping, which starts on a page.
    slack: u64,
    mapping: u64,
    regions: usize,
    /// A local operation has used it, and may still be running.
    lent: bool,
}

impl Window {
    fn map(fd: libc::c_int, identity: Identity) -> io::Result<Self> {
        // SAFETY: it takes no pointer.
        let slack = identity.offset % unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as u64;
        let protection = libc::PROT_READ
            | if identity.writable {
                libc::PROT_WRITE
            } else {
                0
            };
        let (len, offset) = (
            (slack + identity.len) as usize,
            (identity.offset - slack) as libc::off_t,
        );
        // SAFETY: a new mapping, at an address of the kernel's choice, disturbs nothing.
        match unsafe {
            libc::mmap(
                std::ptr::null_mut(),
                len,
                protection,
                libc::MAP_SHARED,
                fd,
                offset,
            )
        } {
            libc::MAP_FAILED => Err(io::Error::last_os_error()),
            mapping => Ok(Self {
                identity,
                slack,
                mapping: mapping as u64,
                regions: 0,
                lent: false,
            }),
        }
    }

    fn start(&self) -> u64 {
        self.mapping + self.slack
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and neither a region nor an operation uses it any longer.
        unsafe {
            libc::munmap(
                self.mapping as *mut _,
                (self.slack + self.identity.len) as usize,
            )
        };
    }
}

/// Closing a region must not take the buffer from under a local operation, and operations are not
/// tracked. So a window that one has used stays until the domain closes, and serves again if the
/// same range is registered again.
#[derive(Default)]
pub struct Windows(Mutex<Slab<Window>>);

impl Windows {
    /// Returns the window's number, and the address of the range's first byte.
    pub fn open(&self, range: &fi_mr_dmabuf, writable: bool) -> Result<(u32, u64)> {
        let identity = identify(range, writable)?;
        let mut windows = lock(&self.0);
        let known = windows
            .iter()
            .find(|(_, window)| window.identity == identity);
        let number = match known.map(|(number, _)| number) {
            Some(number) => number,
            None => windows.insert(
                Window::map(range.fd, identity)
                    .map_err(|cause| Errno::of_io("map the dmabuf", &cause))?,
            ),
        };
        windows[number].regions += 1;
        Ok((number as u32, windows[number].start()))
    }

    pub fn close(&self, number: u32) {
        let mut windows = lock(&self.0);
        let window = &mut windows[number as usize];
        window.regions -= 1;
        if window.regions == 0 && !window.lent {
            windows.remove(number as usize);
        }
    }

    /// Where a local buffer that the application places at `address` really is.
    pub fn translate(&self, number: u32, address: u64, length: u64) -> Result<u64> {
        let mut windows = lock(&self.0);
        let inside = windows.get_mut(number as usize).and_then(|window| {
            let offset = address.checked_sub(window.identity.address)?;
            (offset.checked_add(length)? <= window.identity.len).then(|| {
                window.lent = true;
                window.start() + offset
            })
        });
        inside.ok_or_else(|| {
            errno!(
                FI_EINVAL,
                "{length} bytes at {address:#x} lie outside their dmabuf region"
            )
        })
    }
}

fn identify(range: &fi_mr_dmabuf, writable: bool) -> Result<Identity> {
    let fi_mr_dmabuf {
        fd,
        offset,
        len,
        base_addr,
    } = *range;
    let mut status = MaybeUninit::uninit();
    // SAFETY: `fstat` fills `status` when it succeeds.
    let status = unsafe {
        if libc::fstat(fd, status.as_mut_ptr()) != 0 {
            return Err(Errno::of_io(
                "use the dmabuf's descriptor",
                &io::Error::last_os_error(),
            ));
        }
        status.assume_init()
    };
    // Touching a mapping past the end of its file raises SIGBUS.
    let is_file = status.st_mode & libc::S_IFMT == libc::S_IFREG;
    let size = if is_file { status.st_size } else { i64::MAX } as u64;
    let fits = offset
        .checked_add(len as u64)
        .is_some_and(|end| end <= size);
    ensure!(
        fits,
        FI_EINVAL,
        "{len} bytes at offset {offset} pass the dmabuf's end, at {size}"
    );
    Ok(Identity {
        file: (status.st_dev, status.st_ino),
        offset,
        len: len as u64,
        address: (base_addr as u64).wrapping_add(offset),
        writable,
    })
}
