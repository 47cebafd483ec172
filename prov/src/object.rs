//! The objects that the application holds: libfabric's header, then the provider's state.

use std::ffi::{c_char, c_int, c_void};
use std::sync::Arc;

use libfabric_sys::*;

use crate::abi::{self, Slot, guard};
use crate::error::{Errno, Result};
use crate::table::Table;

/// The state of one kind of object.
pub trait Class: Sized + Send + Sync + 'static {
    /// libfabric's structure for it, which starts with a `fid`.
    type Header;
    const CLASS: u32;
    const NAME: &'static str;

    /// A static made by [`ops`]. Its address tells our objects from other providers'.
    fn ops() -> &'static Table<fi_ops>;

    /// The part of `fi_close` that can fail and leave the object open.
    fn release(&self) -> Result<()>;

    /// # Safety
    /// `other` is a valid `fid`.
    unsafe fn bind(&self, _other: *mut fid, _flags: u64) -> Result<()> {
        Err(errno!(FI_ENOSYS, "nothing binds to {}", Self::NAME))
    }

    /// # Safety
    /// `argument` is what libfabric lays down for `command`.
    unsafe fn control(&self, command: u32, _argument: *mut c_void) -> Result<()> {
        Err(unknown_command(command))
    }
}

#[repr(C)]
struct Object<T: Class> {
    /// The application writes to this, so no reference ever covers it.
    header: T::Header,
    fork_generation: u64,
    state: T,
}

pub fn unknown_command(command: u32) -> Errno {
    errno!(FI_ENOSYS, "this object has no control command {command}")
}

pub const fn ops<T: Class>() -> fi_ops {
    fi_ops {
        size: size_of::<fi_ops>(),
        close: Some(close::<T>),
        bind: Some(bind::<T>),
        control: Some(control::<T>),
        ops_open: Slot::ENOSYS,
        tostr: Some(describe::<T>),
        ops_set: Slot::ENOSYS,
    }
}

/// Hands an object to the application. `header` wraps the `fid` that it is given.
///
/// # Safety
/// `out` is NULL or writable.
pub unsafe fn publish<T: Class>(
    state: T,
    context: *mut c_void,
    out: *mut *mut T::Header,
    header: impl FnOnce(fid) -> T::Header,
) -> Result<()> {
    ensure!(
        !out.is_null(),
        FI_EINVAL,
        "the pointer for {} is NULL",
        T::NAME
    );
    let object = Box::new(Object {
        header: header(fid {
            fclass: T::CLASS as usize,
            context,
            ops: T::ops().pointer(),
        }),
        fork_generation: uet_bus::fork_generation(),
        state,
    });
    // SAFETY: the caller's promise.
    unsafe { abi::output(out, Box::into_raw(object).cast()) }
}

/// Whether `pointer` is one of our objects of class `T`.
///
/// # Safety
/// `pointer` is NULL or an open object of any class and provider.
#[inline]
pub unsafe fn is<T: Class>(pointer: *const fid) -> bool {
    // SAFETY: the caller's promise.
    !pointer.is_null() && unsafe { (*pointer).ops } == T::ops().pointer()
}

/// The state of an object. It fails in a forked child, before any lock or ring is touched.
///
/// # Safety
/// `pointer` is NULL or an object of any class and provider that stays open for `'a`.
#[inline]
pub unsafe fn get<'a, T: Class>(pointer: *const impl Sized) -> Result<&'a T> {
    let object = pointer.cast::<Object<T>>();
    // SAFETY: the caller's promise; `is` then shows that `publish` made it as an `Object<T>`.
    unsafe {
        ensure!(
            is::<T>(pointer.cast()),
            FI_EINVAL,
            "expected {} of uet",
            T::NAME
        );
        ensure!(
            (*object).fork_generation == uet_bus::fork_generation(),
            FI_EOPBADSTATE,
            "{} stays with the parent across fork; open a new fabric in the child",
            T::NAME
        );
        Ok(&(*object).state)
    }
}

/// Fails if another object holds on to this one.
pub fn unshared<T>(state: &Arc<T>) -> Result<()>
where
    Arc<T>: Class,
{
    let (name, users) = (<Arc<T>>::NAME, Arc::strong_count(state) - 1);
    ensure!(
        users == 0,
        FI_EBUSY,
        "cannot close {name} that open objects use"
    );
    Ok(())
}

unsafe extern "C" fn close<T: Class>(pointer: *mut fid) -> c_int {
    // SAFETY: `get` shows that `publish` boxed it, and the caller does not use it again.
    guard(|| unsafe {
        get::<T>(pointer)?.release()?;
        drop(Box::from_raw(pointer.cast::<Object<T>>()));
        Ok(())
    })
}

unsafe extern "C" fn bind<T: Class>(pointer: *mut fid, other: *mut fid, flags: u64) -> c_int {
    // SAFETY: both objects are the caller's.
    guard(|| unsafe {
        abi::input(other)?;
        get::<T>(pointer)?.bind(other, flags)
    })
}

unsafe extern "C" fn control<T: Class>(
    pointer: *mut fid,
    command: c_int,
    argument: *mut c_void,
) -> c_int {
    // SAFETY: the object and the argument are the caller's.
    guard(|| unsafe { get::<T>(pointer)?.control(command as u32, argument) })
}

unsafe extern "C" fn describe<T: Class>(_: *const fid, buffer: *mut c_char, room: usize) -> c_int {
    guard(|| {
        // SAFETY: the buffer is the caller's.
        unsafe { abi::copy_text(&format!("{} of uet", T::NAME), buffer, room) };
        Ok(())
    })
}
