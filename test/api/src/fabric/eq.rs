//! Event queues.

use std::ptr;

use super::abi::*;
use super::handle::{counted, derefs_to_handle};
use super::{Domain, Handle, Outcome};

#[derive(Clone)]
pub struct Eq {
    handle: Handle<fid_eq>,
}

derefs_to_handle!(Eq, fid_eq);

impl Eq {
    /// Opens a queue that the application may write to.
    pub fn open(domain: &Domain, size: usize, wait_obj: u32) -> Outcome<Self> {
        let mut attr = fi_eq_attr {
            size,
            flags: FI_WRITE,
            wait_obj,
            ..Default::default()
        };
        let open = |out| call!(domain.fabric, ops.eq_open(&mut attr, out, ptr::null_mut()));
        Handle::open(domain.fabric.clone(), open).map(|handle| Self { handle })
    }

    /// Writes an `FI_NOTIFY` event that carries `data`.
    pub fn notify(&self, data: u64) -> Outcome {
        let entry = fi_eq_entry {
            data,
            ..Default::default()
        };
        let written = counted(call!(
            self,
            ops.write(FI_NOTIFY, (&raw const entry).cast(), size_of_val(&entry), 0)
        ))?;
        assert_eq!(written, size_of_val(&entry));
        Ok(())
    }

    fn notice(read: impl FnOnce(&mut u32, *mut fi_eq_entry, usize) -> isize) -> Outcome<u64> {
        let (mut event, mut entry) = (u32::MAX, fi_eq_entry::default());
        let len = counted(read(&mut event, &mut entry, size_of::<fi_eq_entry>()))?;
        assert_eq!((event, len), (FI_NOTIFY, size_of::<fi_eq_entry>()));
        Ok(entry.data)
    }

    /// The data of the next `FI_NOTIFY` event.
    pub fn read(&self, flags: u64) -> Outcome<u64> {
        Self::notice(|event, entry, len| call!(self, ops.read(event, entry.cast(), len, flags)))
    }

    pub fn sread(&self, milliseconds: i32) -> Outcome<u64> {
        Self::notice(|event, entry, len| {
            call!(self, ops.sread(event, entry.cast(), len, milliseconds, 0))
        })
    }

    /// The `err` of the next error entry.
    pub fn read_error(&self) -> Outcome<i32> {
        let mut entry = fi_eq_err_entry::default();
        counted(call!(self, ops.readerr(&mut entry, 0))).map(|_| entry.err)
    }
}
