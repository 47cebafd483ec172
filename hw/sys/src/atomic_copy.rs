//! Copies to and from memory that others may be changing. `memcpy` would make that race undefined.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU64};

const WORD: usize = size_of::<u64>();

/// Copies out of shared memory.
///
/// # Safety
/// `len` bytes must be readable at `shared` and writable at `own`, which nobody else may use.
#[inline(always)]
pub(crate) unsafe fn load(shared: *mut u8, own: *mut u8, len: usize) {
    // SAFETY: the caller's promise, and `whole_words` sees to the alignment.
    unsafe {
        if copy_long(shared, own, len) {
            return;
        }
        let words = whole_words(shared, len);
        for at in (0..words).map(|word| word * WORD) {
            let word = AtomicU64::from_ptr(shared.add(at).cast()).load(Relaxed);
            own.add(at).cast::<u64>().write_unaligned(word);
        }
        for at in words * WORD..len {
            *own.add(at) = AtomicU8::from_ptr(shared.add(at)).load(Relaxed);
        }
    }
}

/// Copies into shared memory.
///
/// # Safety
/// `len` bytes must be writable at `shared`, and readable at `own`, which nobody may change.
#[inline(always)]
pub(crate) unsafe fn store(shared: *mut u8, own: *const u8, len: usize) {
    // SAFETY: the caller's promise, and `whole_words` sees to the alignment.
    unsafe {
        if copy_long(own, shared, len) {
            return;
        }
        let words = whole_words(shared, len);
        for at in (0..words).map(|word| word * WORD) {
            let word = own.add(at).cast::<u64>().read_unaligned();
            AtomicU64::from_ptr(shared.add(at).cast()).store(word, Relaxed);
        }
        for at in words * WORD..len {
            AtomicU8::from_ptr(shared.add(at)).store(*own.add(at), Relaxed);
        }
    }
}

#[inline(always)]
fn whole_words(shared: *mut u8, len: usize) -> usize {
    match shared.addr() % WORD {
        0 => len / WORD,
        _ => 0,
    }
}

/// Makes a long copy with one instruction, which acts as a relaxed atomic access to each byte.
/// Says whether it did.
#[inline(always)]
unsafe fn copy_long(from: *const u8, to: *mut u8, len: usize) -> bool {
    #[cfg(target_arch = "x86_64")]
    if len > 512 {
        // SAFETY: the caller's promise. The direction flag is clear on entry to any `asm!`.
        unsafe {
            std::arch::asm!(
                "rep movsb",
                inout("rsi") from => _,
                inout("rdi") to => _,
                inout("rcx") len => _,
                options(nostack, preserves_flags),
            )
        };
        return true;
    }
    let _ = (from, to, len);
    false
}
