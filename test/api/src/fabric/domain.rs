//! A fabric and a domain: on the embedded bus, one NIC.

use std::ffi::{CString, c_char, c_void};
use std::ptr;
use std::sync::Arc;

use super::abi::*;
use super::handle::{derefs_to_handle, outcome};
use super::library::function;
use super::{Handle, Info, Outcome, Setup, Token};

/// `struct fi_uet_ops_domain`.
#[repr(C)]
pub(super) struct DomainExtension {
    size: usize,
    statistic: unsafe extern "C" fn(*mut fid_domain, *const c_char, *mut u64) -> i32,
    pub mr_export: unsafe extern "C" fn(*mut fid_mr, u64, *mut Token) -> i32,
    pub mr_revoke: unsafe extern "C" fn(*mut fid_mr, *const Token) -> i32,
    pub mr_import: unsafe extern "C" fn(
        *mut fid_domain,
        *const Token,
        u64,
        u64,
        *mut *mut fid_mr,
        *mut usize,
        *mut c_void,
    ) -> i32,
}

#[derive(Clone)]
pub struct Domain {
    handle: Handle<fid_domain>,
    pub fabric: Handle<fid_fabric>,
    info: Arc<Info>,
}

derefs_to_handle!(Domain, fid_domain);

impl Domain {
    #[track_caller]
    pub fn open(setup: &Setup) -> Self {
        Self::found_by(|| setup.info().expect("fi_getinfo"))
    }

    /// The domain of what `find` returns, which runs with the settings of the NIC whose turn it is.
    #[track_caller]
    pub fn found_by(find: impl FnOnce() -> Info) -> Self {
        let open = || Self::with_info(find());
        crate::host::shared_nics::take_turn(open).expect("fi_domain")
    }

    pub fn with_info(mut info: Info) -> Outcome<Self> {
        type Fabric = extern "C" fn(*mut fi_fabric_attr, *mut *mut fid_fabric, *mut c_void) -> i32;
        // SAFETY: that is the type of `fi_fabric`.
        let open_fabric = unsafe { function::<Fabric>(c"fi_fabric") };
        let fabric = Handle::open((), |out| open_fabric(info.fabric(), out, ptr::null_mut()))?;
        let handle = Handle::open(fabric.clone(), |out| {
            call!(fabric, ops.domain(info.pointer(), out, ptr::null_mut()))
        })?;
        Ok(Self {
            handle,
            fabric,
            info: Arc::new(info),
        })
    }

    /// A copy of the info that the domain was opened with.
    pub fn info(&self) -> Info {
        Info::clone(&self.info)
    }

    pub(super) fn mr_mode(&self) -> i32 {
        // SAFETY: the info is alive, and has every attribute structure.
        unsafe { (*(*self.info.pointer()).domain_attr).mr_mode }
    }

    pub(super) fn extension(&self) -> Outcome<&'static DomainExtension> {
        let mut table = ptr::null_mut();
        outcome(call!(
            self,
            fid.ops_open(c"uet_domain_ops".as_ptr(), 0, &mut table, ptr::null_mut())
        ))?;
        // SAFETY: that name opens this table, which lives as long as the provider.
        let table = unsafe { &*table.cast::<DomainExtension>() };
        assert!(table.size >= size_of::<DomainExtension>());
        Ok(table)
    }

    pub fn try_statistic(&self, name: &str) -> Outcome<u64> {
        let table = self.extension()?;
        let (name, mut value) = (CString::new(name).expect("a name"), 0);
        // SAFETY: the domain is open, and the other two pointers are valid.
        outcome(unsafe { (table.statistic)(self.pointer(), name.as_ptr(), &mut value) })?;
        Ok(value)
    }

    /// One of the NIC's counts.
    #[track_caller]
    pub fn statistic(&self, name: &str) -> u64 {
        self.try_statistic(name).expect("a statistic")
    }

    /// `fi_trywait` on one object.
    pub fn try_wait<T>(&self, object: &Handle<T>) -> Outcome {
        let mut fid = object.pointer().cast();
        outcome(call!(self.fabric, ops.trywait(&mut fid, 1)))
    }

    /// `fi_query_atomic`: the most elements, and the size of one.
    pub fn query_atomic(&self, datatype: u32, op: u32, flags: u64) -> Outcome<(usize, usize)> {
        let mut attr = fi_atomic_attr { count: 0, size: 0 };
        outcome(call!(
            self,
            ops.query_atomic(datatype, op, &mut attr, flags)
        ))?;
        Ok((attr.count, attr.size))
    }

    /// Asks for a passive endpoint.
    pub fn try_passive_endpoint(&self) -> Outcome {
        let open = |out| {
            call!(
                self.fabric,
                ops.passive_ep(self.info.pointer(), out, ptr::null_mut())
            )
        };
        Handle::open((), open).map(drop)
    }
}
