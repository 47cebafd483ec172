//! Asks the processor for memory that the kernel is about to copy.

const LINE: usize = 64;

/// Any address will do: a prefetch never faults.
#[inline(always)]
pub(crate) fn prefetch(address: usize, len: usize) {
    (0..len)
        .step_by(LINE)
        .for_each(|offset| line(address.wrapping_add(offset)));
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn line(address: usize) {
    use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
    // SAFETY: it accesses no memory, and every x86-64 processor has it.
    unsafe { _mm_prefetch::<_MM_HINT_T1>(std::ptr::without_provenance(address)) };
}

#[cfg(not(target_arch = "x86_64"))]
fn line(_address: usize) {}
