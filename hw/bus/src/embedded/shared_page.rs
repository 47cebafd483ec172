//! Atomics on memory that other processes may have mapped too, and that no lock of ours covers.
//!
//! They take the processor's compare-and-swap. The application may unmap a region at any time, so
//! that runs on a second mapping of the page, which is made for the occasion.

use std::ffi::c_void;
use std::os::fd::AsRawFd;
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

use uet_softnic::ElementUpdate;
use uet_sys::fork::PrivateFd;

/// Bits of an entry in `/proc/self/pagemap`.
const PRESENT: u64 = 1 << 63;
const FILE_OR_SHARED: u64 = 1 << 61;

fn page_size() -> usize {
    // SAFETY: it takes no pointer.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// Brings a page in as a write would, but fails where that would raise a signal.
fn populate(page: *mut c_void) -> bool {
    // SAFETY: no byte changes.
    unsafe { libc::madvise(page, page_size(), libc::MADV_POPULATE_WRITE) == 0 }
}

/// Our own mapping of a writable page.
struct Alias(*mut c_void);

impl Alias {
    /// None unless the page lies in a shared mapping.
    fn of(page: *mut c_void) -> Option<Self> {
        // SAFETY: with an old size of 0, the old mapping stays as it is.
        let alias = unsafe { libc::mremap(page, 0, page_size(), libc::MREMAP_MAYMOVE) };
        let alias = (alias != libc::MAP_FAILED).then(|| Self(alias))?;
        populate(alias.0).then_some(alias)
    }

    /// Updates the aligned element of `size` bytes at `offset`.
    fn update(&self, offset: usize, size: usize, mut change: impl FnMut(&mut [u8])) {
        assert!(offset.is_multiple_of(size) && offset + size <= page_size());
        macro_rules! compare_and_swap {
            ($atomic:ty, $word:ty) => {{
                // SAFETY: the element is aligned and within the page, which stays mapped.
                let element = unsafe { <$atomic>::from_ptr(self.0.byte_add(offset).cast()) };
                let _ = element.fetch_update(SeqCst, SeqCst, |old| {
                    let mut bytes = old.to_ne_bytes();
                    change(&mut bytes);
                    Some(<$word>::from_ne_bytes(bytes)).filter(|&new| new != old)
                });
            }};
        }
        match size {
            1 => compare_and_swap!(AtomicU8, u8),
            2 => compare_and_swap!(AtomicU16, u16),
            4 => compare_and_swap!(AtomicU32, u32),
            8 => compare_and_swap!(AtomicU64, u64),
            _ => unreachable!("no processor atomic has {size} bytes"),
        }
    }
}

impl Drop for Alias {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and nothing refers to it any more.
        unsafe { libc::munmap(self.0, page_size()) };
    }
}

#[derive(Default)]
pub(super) struct SharedPages {
    pagemap: OnceLock<Option<PrivateFd>>,
}

impl SharedPages {
    /// See [`uet_softnic::Host::update_shared`].
    ///
    /// # Safety
    /// The application must have opened the `len` bytes at `address` to the NIC.
    pub unsafe fn update(
        &self,
        (address, len): (usize, usize),
        size: usize,
        change: ElementUpdate<'_>,
    ) -> usize {
        if !matches!(size, 1 | 2 | 4 | 8) || !address.is_multiple_of(size) {
            return 0;
        }
        let (len, mut done) = (len - len % size, 0);
        while done < len {
            let within = (address + done) % page_size();
            let Some(alias) = self.alias(address + done - within) else {
                break;
            };
            for offset in (within..page_size().min(within + len - done)).step_by(size) {
                alias.update(offset, size, |element| change(done, element));
                done += size;
            }
        }
        done
    }

    /// `mremap` alone would tell, but the kernel logs a complaint about a private page.
    fn alias(&self, address: usize) -> Option<Alias> {
        let page = ptr::without_provenance_mut(address);
        // A page that has never been written shows as private only afterwards.
        let may_be_shared =
            !self.is_private(address) && populate(page) && !self.is_private(address);
        may_be_shared.then(|| Alias::of(page))?
    }

    fn is_private(&self, address: usize) -> bool {
        let flags = libc::O_RDONLY | libc::O_CLOEXEC;
        // SAFETY: the path is a C string, and the new descriptor has no other owner.
        let open = || unsafe {
            PrivateFd::open(|| libc::open(c"/proc/thread-self/pagemap".as_ptr(), flags))
        };
        let Some(pagemap) = (self.pagemap).get_or_init(|| uet_sys::cancel::deferred(open).ok())
        else {
            return false;
        };
        let (mut entry, size) = (0u64, size_of::<u64>());
        let (file, position) = (pagemap.as_raw_fd(), address / page_size() * size);
        // SAFETY: `entry` has that size. The raw call is no cancellation point.
        unsafe { libc::syscall(libc::SYS_pread64, file, &raw mut entry, size, position) };
        entry & (PRESENT | FILE_OR_SHARED) == PRESENT
    }
}
