//! Building `fi_info` lists. libfabric frees each part with `free`, so all come from `calloc`.

use std::ffi::{c_char, c_void};
use std::{mem, ptr};

use libfabric_sys::*;

use super::offer::Offer;
use super::places::Place;
use super::{FABRIC_NAME, Request, nic};
use crate::address::Address;
use crate::error::Result;
use crate::job::{self, AuthKey};

/// Zeroed memory of `size` bytes that starts with `bytes`.
fn allocate(bytes: &[u8], size: usize) -> Result<*mut c_void> {
    // SAFETY: `calloc` has no precondition.
    let memory = unsafe { libc::calloc(1, size.max(bytes.len())) };
    ensure!(!memory.is_null(), FI_ENOMEM, "out of memory");
    // SAFETY: the allocation is new, and at least as long as `bytes`.
    unsafe {
        memory
            .cast::<u8>()
            .copy_from_nonoverlapping(bytes.as_ptr(), bytes.len())
    };
    Ok(memory)
}

/// A structure, with room for the members of any later libfabric.
pub fn structure<T>(value: T) -> Result<*mut T> {
    const { assert!(size_of::<T>() <= ATTR_ALLOCATION) };
    let memory = allocate(&[], ATTR_ALLOCATION)?.cast::<T>();
    // SAFETY: the allocation is new, large enough, and aligned for any C type.
    unsafe { memory.write(value) };
    Ok(memory)
}

pub fn string(text: &str) -> Result<*mut c_char> {
    Ok(allocate(text.as_bytes(), text.len() + 1)?.cast())
}

fn auth_key(key: AuthKey) -> Result<*mut u8> {
    match key {
        AuthKey::Job(job) => Ok(allocate(&job::to_key(job), 0)?.cast()),
        _ => Ok(ptr::null_mut()),
    }
}

/// Owns its entries, whole or half built, until [`Self::into_raw`].
#[derive(Default)]
pub struct InfoList(Vec<*mut fi_info>);

impl InfoList {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn push(&mut self, request: &Request, offer: &Offer, place: &Place) -> Result<()> {
        let address = |address: Address| {
            let bytes = address.encode(request.format);
            Result::Ok((allocate(&bytes, 0)?, bytes.len()))
        };
        let entry = structure(fi_info {
            caps: offer.caps,
            addr_format: request.format.code(place.interface.ip),
            ..Default::default()
        })?;
        self.0.push(entry);
        // SAFETY: every pointer that is followed has just been allocated, at ATTR_ALLOCATION bytes.
        unsafe {
            let info = &mut *entry;
            (info.src_addr, info.src_addrlen) = address(place.source)?;
            if let Some(destination) = place.destination {
                (info.dest_addr, info.dest_addrlen) = address(destination)?;
            }
            info.tx_attr = structure(offer.tx)?;
            info.rx_attr = structure(offer.rx)?;
            info.ep_attr = structure(offer.ep)?;
            (*info.ep_attr).auth_key = auth_key(request.ep_key)?;
            info.domain_attr = structure(offer.domain)?;
            (*info.domain_attr).name = string(&place.interface.name)?;
            (*info.domain_attr).auth_key = auth_key(request.domain_key)?;
            let tail = info.domain_attr.byte_add(DOMAIN_ATTR_TAIL_OFFSET);
            tail.cast::<fi_domain_attr_tail>().write(offer.domain_tail);
            // libfabric fills in the provider's name and both versions.
            info.fabric_attr = structure(fi_fabric_attr::default())?;
            (*info.fabric_attr).fabric = request.fabric.fabric;
            (*info.fabric_attr).name = string(FABRIC_NAME)?;
            info.nic = nic::describe(&place.interface)?;
        }
        Ok(())
    }

    pub fn into_raw(mut self) -> *mut fi_info {
        let entries = mem::take(&mut self.0).into_iter().rev();
        entries.fold(ptr::null_mut(), |next, entry| {
            // SAFETY: `push` allocated the entry.
            unsafe { (*entry).next = next };
            entry
        })
    }
}

impl Drop for InfoList {
    fn drop(&mut self) {
        for &entry in &self.0 {
            // SAFETY: each pointer is NULL or was allocated by `push`, and is freed once.
            unsafe {
                let info = *entry;
                if let Some(ep) = info.ep_attr.as_ref() {
                    free!(ep.auth_key);
                }
                if let Some(domain) = info.domain_attr.as_ref() {
                    free!(domain.name, domain.auth_key);
                }
                if let Some(fabric) = info.fabric_attr.as_ref() {
                    free!(fabric.name);
                }
                nic::close(info.nic.cast());
                free!(
                    info.src_addr,
                    info.dest_addr,
                    info.tx_attr,
                    info.rx_attr,
                    info.ep_attr
                );
                free!(info.domain_attr, info.fabric_attr, entry);
            }
        }
    }
}
