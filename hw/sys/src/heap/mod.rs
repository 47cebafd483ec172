//! An allocator that turns a lack of memory into back-pressure, where Rust would abort.
//!
//! An allocation that the system refuses is served from what was set aside: a small one from the
//! [`reserve`], and the growth of a large table from the [`ballast`]. Memory is then *short*, and
//! whoever takes new work asks [`admits`] first. So what was set aside only has to finish the work
//! that had been taken, and no other code needs a way back from a failed allocation.

mod ballast;
mod reserve;

use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;
use std::ptr;
use std::sync::MutexGuard;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::shared_memory::Pages;

/// A smaller block can double within the reserve.
const LARGE: usize = 256 << 10;
/// Memory is no longer short once the system grants this much.
const RECOVERY: Layout = Layout::new::<[u8; 1 << 20]>();
/// So many of anything are always admitted, since they may be what frees the rest.
const FEW: usize = 8;
/// So many are admitted without a spare place, as long as half of the reserve is left.
const SOME: usize = 256;

static IS_SHORT: AtomicBool = AtomicBool::new(false);

/// Always false in a program whose global allocator is not [`Allocator`].
#[inline(always)]
pub fn is_short() -> bool {
    IS_SHORT.load(Relaxed)
}

/// Whether to take one more of something, of which `held` have been taken. `has_spare_place` says
/// whether its table has room without growing.
#[inline(always)]
pub fn admits(held: usize, has_spare_place: impl FnOnce() -> bool) -> bool {
    !is_short() || admits_while_short(held, has_spare_place(), 2)
}

/// As [`admits`], for something that the work already taken needs in order to end. It can have a
/// further quarter of the reserve.
#[inline(always)]
pub fn admits_urgent(held: usize, has_spare_place: impl FnOnce() -> bool) -> bool {
    !is_short() || admits_while_short(held, has_spare_place(), 1)
}

#[cold]
fn admits_while_short(held: usize, has_spare_place: bool, quarters_left: usize) -> bool {
    held < FEW || ((held < SOME || has_spare_place) && reserve::free_quarters() >= quarters_left)
}

/// Ends a shortage if it can, and says whether there is none.
#[inline]
pub fn recover() -> bool {
    !is_short() || try_to_recover()
}

#[cold]
fn try_to_recover() -> bool {
    // SAFETY: the layout is not empty, and the block is freed with it.
    let is_granted = || unsafe {
        let block = black_box(System.alloc(RECOVERY));
        if !block.is_null() {
            System.dealloc(block, RECOVERY);
        }
        !block.is_null()
    };
    let has_recovered = ballast::make_whole() && is_granted();
    IS_SHORT.store(!has_recovered, Relaxed);
    has_recovered
}

/// Whether a step that needs so many bytes, and has no way back, can be begun.
pub fn has_room_for(bytes: usize) -> bool {
    recover() && (bytes < LARGE || Pages::anonymous(bytes).is_ok())
}

/// The allocator's locks. A thread that holds them must not allocate.
pub(crate) type Locks = (
    MutexGuard<'static, ballast::Ballast>,
    MutexGuard<'static, linked_list_allocator::Heap>,
);

pub(crate) fn lock() -> Locks {
    (ballast::lock(), reserve::lock())
}

/// The system's allocator, with the reserve and the ballast behind it.
pub struct Allocator;

/// Follows each change of a block's size, from or to 0 included.
#[inline]
fn account(old: usize, new: usize) {
    let weight = |size| if size >= LARGE { size } else { 0 };
    if old.max(new) >= LARGE && !ballast::on_change(weight(old), weight(new)) {
        IS_SHORT.store(true, Relaxed);
    }
}

/// Makes one of the system's calls for a block of `size` bytes. Null if even the ballast is no help.
#[inline]
fn from_system(size: usize, call: impl Fn() -> *mut u8) -> *mut u8 {
    let block = call();
    if !block.is_null() {
        return block;
    }
    IS_SHORT.store(true, Relaxed);
    match size >= LARGE {
        true => ballast::spend_on(call),
        false => ptr::null_mut(),
    }
}

// SAFETY: each block is the system's or the reserve's, and goes back to where it came from.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        let block = from_system(layout.size(), || unsafe { System.alloc(layout) });
        if block.is_null() {
            return reserve::take(layout);
        }
        account(0, layout.size());
        block
    }

    /// The system's zeros cost nothing until they are touched.
    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise, and the block has that size.
        unsafe {
            let mut block = System.alloc_zeroed(layout);
            if !block.is_null() {
                account(0, layout.size());
                return block;
            }
            block = self.alloc(layout);
            if !block.is_null() {
                block.write_bytes(0, layout.size());
            }
            block
        }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe {
            if reserve::holds(block) {
                return reserve::give_back(block, layout);
            }
            System.dealloc(block, layout);
        }
        account(layout.size(), 0);
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promise. The two blocks are distinct, and hold what is copied.
        unsafe {
            if !reserve::holds(block) {
                let resized = from_system(size, || System.realloc(block, layout, size));
                if !resized.is_null() {
                    account(layout.size(), size);
                    return resized;
                }
            }
            let moved = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
            if !moved.is_null() {
                ptr::copy_nonoverlapping(block, moved, layout.size().min(size));
                self.dealloc(block, layout);
            }
            moved
        }
    }
}
