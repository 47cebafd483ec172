//! Crossing the C ABI: results, panics, arrays, strings, and calls that the provider lacks.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{ptr, slice};

use libfabric_sys::*;

use crate::error::{Errno, Result};

/// What a call returns to C: a count, or a negated error number.
pub trait Return {
    fn of(value: isize) -> Self;
}

impl Return for isize {
    #[inline]
    fn of(value: isize) -> Self {
        value
    }
}

impl Return for c_int {
    #[inline]
    fn of(value: isize) -> Self {
        value as c_int
    }
}

/// Runs the body of a call that returns a count. A panic becomes `-FI_EOTHER`. Any cancellation
/// point in it must be [`with_host_state_saved`].
#[inline(always)]
pub fn guard_count<R: Return>(body: impl FnOnce() -> Result<usize>) -> R {
    R::of(match guard_or(Err(Errno(FI_EOTHER)), body) {
        Ok(count) => count as isize,
        Err(Errno(number)) => -(number as isize),
    })
}

/// Runs the body of a call that returns 0 on success, and is not on the data path.
#[inline(always)]
pub fn guard<R: Return>(body: impl FnOnce() -> Result<()>) -> R {
    guard_slow(|| body().map(|()| 0))
}

/// [`guard_count`] for a call that is not on the data path.
#[inline(always)]
pub fn guard_slow<R: Return>(body: impl FnOnce() -> Result<usize>) -> R {
    with_host_state_saved(|| guard_count(body))
}

/// Runs work that may reach a cancellation point or compute with floats, as any work off the data
/// path may.
pub fn with_host_state_saved<T>(work: impl FnOnce() -> T) -> T {
    uet_bus::cancel::deferred(|| uet_bus::float::with_defaults(work))
}

/// Runs the body of a call that has no error number to return.
#[inline(always)]
pub fn guard_or<T>(after_panic: T, body: impl FnOnce() -> T) -> T {
    panic::catch_unwind(AssertUnwindSafe(body)).unwrap_or(after_panic)
}

/// The call that panicked has failed already; later ones should still be able to close things.
#[inline]
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cold]
fn null_argument<T>() -> Errno {
    let name = std::any::type_name::<T>();
    let name = name.rsplit("::").next().unwrap_or(name);
    errno!(FI_EINVAL, "a required pointer to {name} is NULL")
}

/// An argument that must not be NULL.
///
/// # Safety
/// `pointer` is NULL or valid for `'a`.
#[inline]
pub unsafe fn input<'a, T>(pointer: *const T) -> Result<&'a T> {
    // SAFETY: the caller's promise.
    unsafe { pointer.as_ref() }.ok_or_else(null_argument::<T>)
}

/// Stores a result where the caller asked.
///
/// # Safety
/// `pointer` is NULL or writable.
#[inline]
pub unsafe fn output<T>(pointer: *mut T, value: T) -> Result<()> {
    if pointer.is_null() {
        return Err(null_argument::<T>());
    }
    // SAFETY: the caller's promise.
    unsafe { pointer.write_unaligned(value) };
    Ok(())
}

/// An array, which may be NULL if it is empty.
///
/// # Safety
/// `pointer` is NULL or has `count` elements for `'a`.
#[inline]
pub unsafe fn array<'a, T>(pointer: *const T, count: usize) -> Result<&'a [T]> {
    match count {
        0 => Ok(&[]),
        _ if pointer.is_null() => Err(null_argument::<T>()),
        _ if count > isize::MAX as usize / size_of::<T>() => {
            Err(errno!(FI_EINVAL, "no array has {count} elements"))
        }
        // SAFETY: the caller's promise.
        _ => Ok(unsafe { slice::from_raw_parts(pointer, count) }),
    }
}

/// An optional string.
///
/// # Safety
/// `pointer` is NULL or a C string.
pub unsafe fn text(pointer: *const c_char) -> Option<String> {
    // SAFETY: the caller's promise.
    (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into())
}

/// Copies as much of `bytes` as fits in `*size`, stores their whole size there, and returns
/// whether all fitted.
///
/// # Safety
/// `size` is NULL or valid, and `buffer` is NULL or has room for `*size` bytes.
pub unsafe fn copy_out(bytes: &[u8], buffer: *mut c_void, size: *mut usize) -> Result<bool> {
    // SAFETY: the caller's promise.
    unsafe {
        let room = *input(size)?;
        let room = if buffer.is_null() { 0 } else { room };
        if room > 0 {
            ptr::copy_nonoverlapping(bytes.as_ptr(), buffer.cast(), room.min(bytes.len()));
        }
        output(size, bytes.len())?;
        Ok(room >= bytes.len())
    }
}

/// Copies as much of `text` as fits, and a NUL.
///
/// # Safety
/// `buffer` is NULL or has room for `room` bytes.
pub unsafe fn copy_text(text: &str, buffer: *mut c_char, room: usize) {
    if !buffer.is_null() && room > 0 {
        let len = text.len().min(room - 1);
        // SAFETY: the caller's promise.
        unsafe {
            ptr::copy_nonoverlapping(text.as_ptr(), buffer.cast(), len);
            buffer.add(len).write(0);
        }
    }
}

/// Fills in an error entry's `err_data` and `err_data_size`, which API versions before 1.5 lack.
/// A caller that gives no buffer gets a pointer to `data` itself.
///
/// # Safety
/// Both members are valid, and a buffer that they describe is writable.
pub unsafe fn error_data(data: &[u8], pointer: *mut *mut c_void, size: Option<*mut usize>) {
    // SAFETY: the caller's promise.
    unsafe {
        let mut len = data.len();
        match size.map_or(0, |size| *size) {
            room @ 1.. if !(*pointer).is_null() => {
                len = len.min(room);
                if len > 0 {
                    ptr::copy_nonoverlapping(data.as_ptr(), (*pointer).cast(), len);
                }
            }
            _ if data.is_empty() => *pointer = ptr::null_mut(),
            _ => *pointer = data.as_ptr().cast_mut().cast(),
        }
        if let Some(size) = size {
            *size = len;
        }
    }
}

/// Most of libfabric's inline calls do not test a table's slot for NULL, so none may be.
pub trait Slot {
    /// Returns `-FI_ENOSYS`.
    const ENOSYS: Self;
}

macro_rules! slots {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<R: Return, $first, $($rest),*> Slot for Option<unsafe extern "C" fn($first, $($rest),*) -> R> {
            const ENOSYS: Self = {
                extern "C" fn stub<R: Return, $first, $($rest),*>(_: $first, $(_: $rest),*) -> R {
                    R::of(-(FI_ENOSYS as isize))
                }
                Some(stub::<R, $first, $($rest),*>)
            };
        }
        slots!($($rest)*);
    };
}

slots!(A B C D E F G H I J K L);
