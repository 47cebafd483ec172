//! `fi_getinfo`: which interfaces can serve the application's hints, and on what terms.

/// `free`, for pointers of any type.
macro_rules! free {
    ($($pointer:expr),+) => {{ $(libc::free($pointer.cast());)+ }};
}

pub mod caps;
pub mod class;
mod export;
pub mod limits;
mod nic;
mod offer;
mod places;
mod request;

use std::ffi::{c_char, c_int};

use libfabric_sys::*;

pub use offer::{check, check_contexts};
pub use places::domain_link;
pub use request::{Request, copy};

use crate::abi::{self, guard};
use crate::device::Probe;
use crate::error::{Errno, Result};
use crate::settings::Settings;
use export::InfoList;
use offer::Offer;
use places::Names;

pub const FABRIC_NAME: &str = "UET";

pub unsafe extern "C" fn getinfo(
    api: u32,
    node: *const c_char,
    service: *const c_char,
    flags: u64,
    hints: *const fi_info,
    out: *mut *mut fi_info,
) -> c_int {
    guard(|| {
        // Reliability is the device's, so a utility provider on top would only slow it down.
        if flags & OFI_CORE_PROV_ONLY != 0 {
            return Err(Errno(FI_ENODATA));
        }
        // SAFETY: the strings, the hints and `out` are the caller's.
        unsafe {
            let names = Names {
                node: abi::text(node),
                service: abi::text(service),
                flags,
            };
            // Whatever the cause, which has been logged, this provider has nothing to offer.
            let list = find(api, &names, hints).map_err(|_| Errno(FI_ENODATA))?;
            abi::output(out, list.into_raw())
        }
    })
}

/// # Safety
/// `hints` is NULL or valid for API version `api`.
unsafe fn find(api: u32, names: &Names, hints: *const fi_info) -> Result<InfoList> {
    let settings = Settings::read()?;
    // SAFETY: the caller's promise.
    let mut request = unsafe { Request::read(hints, api, &settings) }?;
    // SAFETY: as above.
    unsafe { request.follow_open_domain() }?;
    offer::imply_orders(&mut request)?;
    offer::withhold_hmem(&mut request, &settings)?;
    // Hints that no NIC can meet must not cost the opening of one.
    check(&request, &settings, true)?;
    let nic = Probe::new(&settings)?;
    class::check(&request, &settings, nic.has_classes)?;
    check_contexts(&request, nic.has_roles)?;
    ensure!(
        nic.has_free_names || !request.format.is_shared_socket(),
        FI_ENODATA,
        "hints: addr_format is a socket address, which this uet-nicd is too old for"
    );
    let places = places::find(&request, names, &settings)?;
    let mut list = InfoList::default();
    for kind in offer::endpoint_types(&request) {
        for place in &places {
            if let Some(offer) =
                Offer::new(&request, kind, &place.interface, &settings, nic.has_roles)
            {
                list.push(&request, &offer, place)?;
            }
        }
    }
    ensure!(
        !list.is_empty(),
        FI_ENODATA,
        "hints: ep_attr.max_msg_size or tx_attr.inject_size is more than a datagram can carry"
    );
    Ok(list)
}
