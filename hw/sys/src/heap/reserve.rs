//! A small heap in the program's own image, which no limit can take away. It costs nothing until
//! it is used.

use std::alloc::Layout;
use std::mem::MaybeUninit;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

use linked_list_allocator::Heap;

const SIZE: usize = 4 << 20;

static mut MEMORY: [MaybeUninit<u8>; SIZE] = [MaybeUninit::uninit(); SIZE];
static HEAP: Mutex<Heap> = Mutex::new(Heap::empty());
/// For those who would rather not lock.
static USED: AtomicUsize = AtomicUsize::new(0);

pub fn lock() -> MutexGuard<'static, Heap> {
    HEAP.lock().unwrap_or_else(PoisonError::into_inner)
}

fn with_heap<T>(work: impl FnOnce(&mut Heap) -> T) -> T {
    let mut heap = lock();
    if heap.size() == 0 {
        // SAFETY: this happens once, and nothing else uses the memory.
        unsafe { heap.init((&raw mut MEMORY).cast(), SIZE) };
    }
    let result = work(&mut heap);
    USED.store(heap.used(), Relaxed);
    result
}

#[inline]
pub fn holds(block: *mut u8) -> bool {
    block.addr().wrapping_sub((&raw const MEMORY).addr()) < SIZE
}

pub fn free_quarters() -> usize {
    (SIZE - USED.load(Relaxed)) / (SIZE / 4)
}

/// Null if there is no room.
#[cold]
pub fn take(layout: Layout) -> *mut u8 {
    with_heap(|heap| heap.allocate_first_fit(layout)).map_or(ptr::null_mut(), NonNull::as_ptr)
}

/// # Safety
/// `block` is from [`take`], with this layout.
#[cold]
pub unsafe fn give_back(block: *mut u8, layout: Layout) {
    // SAFETY: the caller's promise.
    with_heap(|heap| unsafe { heap.deallocate(NonNull::new_unchecked(block), layout) });
}
