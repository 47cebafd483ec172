//! Tables of calls, with room for those that libfabric has yet to add.

use libfabric_sys::FI_ENOSYS;

/// Many years' worth: a table has gained one call at a time.
const LATER_CALLS: usize = 16;

/// Most of libfabric's inline calls do not look at a table's `size`, so an application that was
/// built with newer headers calls whatever follows the members that ours have.
#[repr(C)]
pub struct Table<Calls> {
    known: Calls,
    later: [extern "C" fn() -> isize; LATER_CALLS],
}

/// The caller clears its own arguments away, and reads an `int` or an `ssize_t` from one register.
extern "C" fn unknown_call() -> isize {
    -(FI_ENOSYS as isize)
}

impl<Calls> Table<Calls> {
    pub const fn new(known: Calls) -> Self {
        Self {
            known,
            later: [unknown_call; LATER_CALLS],
        }
    }

    /// As libfabric's headers want it. Nobody writes through the pointer.
    #[inline]
    pub const fn pointer(&'static self) -> *mut Calls {
        std::ptr::from_ref(self).cast_mut().cast()
    }
}
