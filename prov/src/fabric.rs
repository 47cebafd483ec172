//! The fabric: it opens domains and event queues, and holds no resource.

use std::ffi::{c_int, c_void};
use std::sync::Arc;

use libfabric_sys::*;

use crate::abi::{self, Slot, guard};
use crate::counter::Counter;
use crate::cq::Cq;
use crate::eq::Eq;
use crate::error::Result;
use crate::info::FABRIC_NAME;
use crate::object::{self, Class};
use crate::table::Table;
use crate::{domain, eq};

pub struct Fabric {
    /// The API version that the application asked for, which sets the size of its structures.
    pub api: u32,
    /// `FI_HOOK` has put a hook between the application and the provider.
    is_hooked: bool,
}

impl Fabric {
    /// A hook leaves that member of `fi_mr_attr` uninitialised, or passes an object of its own.
    pub fn passes_base_mr(&self) -> bool {
        self.api >= version(2, 0) && !self.is_hooked
    }
}

static FID_OPS: Table<fi_ops> = Table::new(object::ops::<Arc<Fabric>>());
static OPS: Table<fi_ops_fabric> = Table::new(fi_ops_fabric {
    size: size_of::<fi_ops_fabric>(),
    domain: Some(domain::open),
    passive_ep: Slot::ENOSYS,
    eq_open: Some(eq::open),
    wait_open: Slot::ENOSYS,
    trywait: Some(trywait),
    domain2: Some(domain::open_with_flags),
});

impl Class for Arc<Fabric> {
    type Header = fid_fabric;
    const CLASS: u32 = FI_CLASS_FABRIC;
    const NAME: &str = "a fabric";

    fn ops() -> &'static Table<fi_ops> {
        &FID_OPS
    }

    fn release(&self) -> Result<()> {
        object::unshared(self)
    }
}

pub unsafe extern "C" fn open(
    attr: *mut fi_fabric_attr,
    out: *mut *mut fid_fabric,
    context: *mut c_void,
) -> c_int {
    // SAFETY: the attributes and `out` are the caller's.
    guard(|| unsafe {
        let attr = abi::input(attr)?;
        let name = abi::text(attr.name).unwrap_or(FABRIC_NAME.into());
        ensure!(
            name == FABRIC_NAME,
            FI_ENODATA,
            "the fabric is {FABRIC_NAME}, not {name}"
        );
        let api_version = attr.api_version;
        let fabric = Arc::new(Fabric {
            api: api_version,
            is_hooked: std::env::var_os("FI_HOOK").is_some_and(|hooks| !hooks.is_empty()),
        });
        let ops = OPS.pointer();
        object::publish(fabric, context, out, |fid| fid_fabric {
            fid,
            ops,
            api_version,
        })
    })
}

unsafe extern "C" fn trywait(
    fabric: *mut fid_fabric,
    objects: *mut *mut fid,
    count: c_int,
) -> c_int {
    // SAFETY: the fabric and the array of open objects are the caller's.
    guard(|| unsafe {
        object::get::<Arc<Fabric>>(fabric)?;
        for &waited in abi::array(objects, count as usize)? {
            match abi::input(waited)?.fclass as u32 {
                FI_CLASS_CQ => object::get::<Arc<Cq>>(waited)?.trywait()?,
                FI_CLASS_CNTR => object::get::<Arc<Counter>>(waited)?.trywait()?,
                _ => object::get::<Arc<Eq>>(waited)?.trywait()?,
            }
        }
        Ok(())
    })
}
