//! Ownership of a `fid`.

use std::any::Any;
use std::ffi::{CStr, c_char, c_void};
use std::marker::PhantomData;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::{Arc, Mutex};
use std::{ptr, thread};

use super::abi::{FI_GETWAIT, fid};

/// A value, or a positive `FI_E*` number.
pub type Outcome<T = ()> = Result<T, i32>;

/// Splits a libfabric return value into a count and an error.
pub(super) fn counted(result: impl TryInto<i64>) -> Outcome<usize> {
    let result = result.try_into().ok().expect("a return value");
    usize::try_from(result).map_err(|_| -result as i32)
}

/// The outcome of a call that returns 0 on success.
pub(super) fn outcome(result: impl TryInto<i64>) -> Outcome {
    counted(result).map(|count| assert_eq!(count, 0, "success is 0"))
}

/// Copies a string that libfabric returned; NULL is empty.
pub(super) fn text(string: *const c_char) -> String {
    if string.is_null() {
        return String::new();
    }
    // SAFETY: libfabric's strings are terminated.
    unsafe { CStr::from_ptr(string) }
        .to_string_lossy()
        .into_owned()
}

struct Object {
    fid: AtomicPtr<fid>,
    /// What must outlive the object.
    needs: Mutex<Vec<Box<dyn Any + Send>>>,
}

impl Object {
    fn close(&self) -> Outcome {
        let fid = self.fid.load(Ordering::Acquire);
        if !fid.is_null() {
            // SAFETY: the object is open.
            outcome(unsafe { (*(*fid).ops).close.expect("an empty slot")(fid) })?;
            self.fid.store(ptr::null_mut(), Ordering::Release);
            self.needs.lock().expect("not poisoned").clear();
        }
        Ok(())
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        if !thread::panicking() {
            assert_eq!(self.close(), Ok(()), "fi_close");
        }
    }
}

/// An open libfabric object. It is closed with its last clone, which must succeed.
pub struct Handle<T>(Arc<Object>, PhantomData<fn() -> T>);

impl<T> Clone for Handle<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), PhantomData)
    }
}

impl<T> Handle<T> {
    /// Takes the object that `open` stores through its argument.
    pub(super) fn open(
        needs: impl Any + Send,
        open: impl FnOnce(*mut *mut T) -> i32,
    ) -> Outcome<Self> {
        let mut pointer: *mut T = ptr::null_mut();
        outcome(open(&mut pointer))?;
        let object = Object {
            fid: AtomicPtr::new(pointer.cast()),
            needs: Mutex::new(vec![Box::new(needs)]),
        };
        Ok(Self(Arc::new(object), PhantomData))
    }

    pub(super) fn keep(&self, needed: impl Any + Send) {
        self.0
            .needs
            .lock()
            .expect("not poisoned")
            .push(Box::new(needed));
    }

    pub fn is_open(&self) -> bool {
        !self.0.fid.load(Ordering::Acquire).is_null()
    }

    pub fn pointer(&self) -> *mut T {
        assert!(self.is_open(), "the object is closed");
        self.0.fid.load(Ordering::Acquire).cast()
    }

    /// Closes the object now. After a failure it stays open.
    pub fn close(&self) -> Outcome {
        self.0.close()
    }

    /// `fi_ep_bind`, `fi_mr_bind` or `fi_domain_bind`.
    pub fn bind<U: 'static>(&self, other: &Handle<U>, flags: u64) -> Outcome {
        let fid = self.pointer().cast::<fid>();
        // SAFETY: both objects are open.
        outcome(unsafe {
            (*(*fid).ops).bind.expect("an empty slot")(fid, other.pointer().cast(), flags)
        })?;
        self.keep(other.clone());
        Ok(())
    }

    /// `fi_control`, whose argument the caller has matched to the command.
    pub(super) fn control<A>(&self, command: u32, argument: *mut A) -> Outcome {
        let (fid, argument) = (self.pointer().cast::<fid>(), argument.cast::<c_void>());
        // SAFETY: the object is open.
        outcome(unsafe {
            (*(*fid).ops).control.expect("an empty slot")(fid, command as i32, argument)
        })
    }

    /// The descriptor of an object opened with `FI_WAIT_FD`.
    pub fn wait_fd(&self) -> Outcome<i32> {
        let mut fd = -1;
        self.control(FI_GETWAIT, &mut fd).map(|()| fd)
    }
}

/// Lets a wrapper be used as its handle.
macro_rules! derefs_to_handle {
    ($wrapper:ty, $object:ty) => {
        impl std::ops::Deref for $wrapper {
            type Target = $crate::fabric::Handle<$object>;

            fn deref(&self) -> &Self::Target {
                &self.handle
            }
        }
    };
}
pub(super) use derefs_to_handle;
