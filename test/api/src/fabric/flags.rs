//! Calls whose flags and attributes the other wrappers fix. Each closes what it opens.

use std::ptr::null_mut;

use super::abi::*;
use super::handle::{counted, outcome};
use super::{Cq, Domain, Eq, Handle, Outcome, Region};

/// A structure of zeros, changed by `change`.
fn zeros_but<T: Default>(change: impl FnOnce(&mut T)) -> T {
    let mut attr = T::default();
    change(&mut attr);
    attr
}

impl Domain {
    pub fn try_cq(&self, change: impl FnOnce(&mut fi_cq_attr)) -> Outcome {
        let open = |out| call!(self, ops.cq_open(&mut zeros_but(change), out, null_mut()));
        Handle::open((), open).map(drop)
    }

    pub fn try_counter(&self, change: impl FnOnce(&mut fi_cntr_attr)) -> Outcome {
        let open = |out| call!(self, ops.cntr_open(&mut zeros_but(change), out, null_mut()));
        Handle::open((), open).map(drop)
    }

    pub fn try_eq(&self, change: impl FnOnce(&mut fi_eq_attr)) -> Outcome {
        let mut attr = zeros_but(change);
        let open = |out| call!(self.fabric, ops.eq_open(&mut attr, out, null_mut()));
        Handle::open((), open).map(drop)
    }

    pub fn try_av(&self, change: impl FnOnce(&mut fi_av_attr)) -> Outcome {
        let open = |out| call!(self, ops.av_open(&mut zeros_but(change), out, null_mut()));
        Handle::open((), open).map(drop)
    }

    /// `fi_mr_regattr`, of no memory.
    pub fn try_region(&self, change: impl FnOnce(&mut fi_mr_attr)) -> Outcome {
        // SAFETY: the structure has only numbers and pointers.
        let mut attr = unsafe { std::mem::zeroed() };
        change(&mut attr);
        Handle::open((), |out| call!(self, mr.regattr(&attr, 0, out))).map(drop)
    }

    /// `fi_domain2`.
    pub fn try_domain_flags(&self, flags: u64) -> Outcome {
        let (fabric, info) = (&self.fabric, self.info());
        let open = |out| call!(fabric, ops.domain2(info.pointer(), out, flags, null_mut()));
        Handle::open((), open).map(drop)
    }

    /// `fi_open_ops`.
    pub fn try_extension_flags(&self, flags: u64) -> Outcome {
        let (name, mut table) = (c"uet_domain_ops".as_ptr(), null_mut());
        outcome(call!(
            self,
            fid.ops_open(name, flags, &mut table, null_mut())
        ))
    }

    /// `fi_mr_map_raw`.
    pub fn try_map_flags(&self, flags: u64) -> Outcome {
        let (mut raw, mut key) = ([0; 8], 0);
        let mut map = fi_mr_map_raw {
            flags,
            base_addr: 0,
            raw_key: raw.as_mut_ptr(),
            key_size: raw.len(),
            key: &mut key,
        };
        self.control(FI_MAP_RAW_MR, &mut map)
    }

    /// `fi_endpoint2`.
    pub fn try_endpoint_flags(&self, flags: u64) -> Outcome {
        let info = self.info();
        let open = |out| call!(self, ops.endpoint2(info.pointer(), out, flags, null_mut()));
        Handle::open((), open).map(drop)
    }
}

impl Cq {
    /// `fi_cq_readerr`.
    pub fn try_error_flags(&self, flags: u64) -> Outcome {
        let mut entry = fi_cq_err_entry::default();
        counted(call!(self, ops.readerr(&mut entry, flags))).map(drop)
    }
}

impl Eq {
    /// `fi_eq_write`.
    pub fn try_write_flags(&self, flags: u64) -> Outcome {
        let entry = fi_eq_entry::default();
        let (start, len) = ((&raw const entry).cast(), size_of_val(&entry));
        counted(call!(self, ops.write(FI_NOTIFY, start, len, flags))).map(drop)
    }
}

impl Region {
    /// `fi_mr_refresh`.
    pub fn try_refresh_flags(&self, flags: u64) -> Outcome {
        // SAFETY: the structure has only numbers and pointers.
        let attr: fi_mr_attr = unsafe { std::mem::zeroed() };
        #[repr(C)]
        struct Modify(u64, fi_mr_attr);
        self.control(FI_REFRESH, &mut Modify(flags, attr))
    }

    /// `fi_mr_raw_attr`.
    pub fn try_raw_key_flags(&self, flags: u64) -> Outcome {
        let (mut raw, mut size, mut base) = ([0; 8], 8, 0);
        let mut attr = fi_mr_raw_attr {
            flags,
            base_addr: &mut base,
            raw_key: raw.as_mut_ptr(),
            key_size: &mut size,
        };
        self.control(FI_GET_RAW_MR, &mut attr)
    }
}
