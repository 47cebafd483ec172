//! Asks the processor for memory that is about to be copied.

use uet_regmap::PAGE_SIZE;

const LINE: usize = 64;
/// The processor fetches ahead by itself, but only within a page that it has begun to read.
const LINES_PER_PAGE: usize = 8;

/// Fetches the start of each page that begins in the range. Any address will do: a prefetch never
/// faults.
#[inline(always)]
pub(crate) fn prefetch(address: usize, len: usize) {
    let first = address.wrapping_neg() % PAGE_SIZE;
    for page in (first..len).step_by(PAGE_SIZE) {
        (0..LINES_PER_PAGE).for_each(|index| line(address.wrapping_add(page + index * LINE)));
    }
}

/// Fetches the cache line of any address.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub(crate) fn line(address: usize) {
    use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
    // SAFETY: it accesses no memory, and every x86-64 processor has it.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(std::ptr::without_provenance(address)) };
}

#[cfg(not(target_arch = "x86_64"))]
pub(crate) fn line(_address: usize) {}
