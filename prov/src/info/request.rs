//! A copy of an application's `fi_info`: hints, or the terms that it opens an object on.

use std::ptr;
use std::sync::Arc;

use libfabric_sys::*;
use uet_bus::interface::HostInterface;

use crate::address::{self, Address, Format};
use crate::domain::Domain;
use crate::error::Result;
use crate::job::AuthKey;
use crate::settings::Settings;
use crate::{abi, object};

/// A missing attribute structure reads as zeros, which ask for nothing.
pub struct Request {
    pub api: u32,
    /// False for NULL hints.
    pub given: bool,
    pub caps: u64,
    /// It names a passive endpoint or a connection request.
    pub has_handle: bool,
    pub format: Format,
    pub source: Option<Address>,
    pub destination: Option<Address>,
    pub tx: fi_tx_attr,
    pub rx: fi_rx_attr,
    pub ep: fi_ep_attr,
    pub ep_key: AuthKey,
    pub domain: fi_domain_attr,
    pub domain_tail: fi_domain_attr_tail,
    pub domain_key: AuthKey,
    pub domain_name: Option<String>,
    /// The interface of the open domain that the request names.
    pub open_interface: Option<HostInterface>,
    pub fabric: fi_fabric_attr,
    pub fabric_name: Option<String>,
}

impl Request {
    /// # Safety
    /// `info` is NULL or valid for API version `api`.
    pub unsafe fn read(info: *const fi_info, api: u32, settings: &Settings) -> Result<Self> {
        // SAFETY: the caller's promise covers all that `info` points to.
        unsafe {
            let (given, info) = (!info.is_null(), copy(info));
            let (ep, domain) = (copy(info.ep_attr), copy(info.domain_attr));
            let fabric = copy(info.fabric_attr);
            let source = address::bytes(info.src_addr, info.src_addrlen);
            let destination = address::bytes(info.dest_addr, info.dest_addrlen);
            let is_shared = settings.device.is_shared();
            let format = match (info.addr_format, source.or(destination)) {
                (FI_FORMAT_UNSPEC, Some(address)) => Format::guess(address, is_shared),
                (code, _) => Format::from_code(code, is_shared)?,
            };
            let decode = |bytes| Address::decode(bytes, format, settings.absolute);
            Ok(Self {
                api,
                given,
                caps: info.caps,
                has_handle: !info.handle.is_null(),
                format,
                source: source.map(decode).transpose()?,
                destination: destination.map(decode).transpose()?,
                tx: copy(info.tx_attr),
                rx: copy(info.rx_attr),
                ep_key: AuthKey::read(ep.auth_key, ep.auth_key_size)?,
                ep,
                domain_tail: domain_tail(info.domain_attr, api),
                domain_key: AuthKey::read(domain.auth_key, domain.auth_key_size)?,
                domain_name: abi::text(domain.name),
                open_interface: None,
                domain,
                fabric_name: abi::text(fabric.name),
                fabric,
            })
        }
    }

    /// The terms of a context in `domain`, but for its own attributes.
    pub fn blank(domain: &Domain) -> Result<Self> {
        // SAFETY: NULL is allowed.
        let mut request = unsafe { Self::read(ptr::null(), domain.fabric.api, &domain.settings) }?;
        // The domain has been checked for that, if it matters.
        request.domain.mr_mode = FI_MR_HMEM;
        Ok(request)
    }

    /// Keeps hints that name an open domain to its interface.
    ///
    /// # Safety
    /// `domain_attr.domain` is NULL or open.
    pub unsafe fn follow_open_domain(&mut self) -> Result<()> {
        let domain = self.domain.domain;
        // SAFETY: the caller's promise.
        unsafe {
            if object::is::<Arc<Domain>>(domain.cast()) {
                self.open_interface = Some(object::get::<Arc<Domain>>(domain)?.interface.clone());
            }
        }
        Ok(())
    }

    pub fn order(&self) -> u64 {
        self.tx.msg_order | self.rx.msg_order
    }

    /// The capabilities asked for anywhere.
    pub fn all_caps(&self) -> u64 {
        self.caps | self.tx.caps | self.rx.caps
    }

    /// Shared transmit contexts gain nothing here, and MPICH misuses them where it finds them. So
    /// only those who ask get them.
    pub fn wants_shared_transmit(&self) -> bool {
        !self.given || self.ep.tx_ctx_cnt == FI_SHARED_CONTEXT || self.domain.max_ep_stx_ctx > 0
    }

    /// Whether `mr_mode` is the old `FI_MR_BASIC`, not a set of bits that happens to include it.
    pub fn basic_regions(&self) -> bool {
        self.domain.mr_mode & (FI_MR_BASIC | FI_MR_SCALABLE) == FI_MR_BASIC
    }
}

/// Copies only the [`Prefix`], since the headers of this build may be newer than the caller's.
///
/// # Safety
/// `pointer` is NULL or valid for the prefix.
pub unsafe fn copy<T: Default + Prefix>(pointer: *const T) -> T {
    let mut value = T::default();
    if !pointer.is_null() {
        // SAFETY: the pointer is valid for the prefix, and these are plain C structures.
        unsafe {
            (&raw mut value)
                .cast::<u8>()
                .copy_from_nonoverlapping(pointer.cast(), T::SIZE)
        };
    }
    value
}

/// The bytes of a structure that every caller has.
pub trait Prefix {
    const SIZE: usize;
}

macro_rules! prefixes {
    ($($name:ident = $size:expr,)+) => {$(
        impl Prefix for $name {
            const SIZE: usize = $size;
        }
        const _: () = assert!($size <= size_of::<$name>());
    )+};
}

prefixes! {
    fi_info = 120,
    fi_tx_attr = 80,
    fi_rx_attr = 64,
    fi_ep_attr = 96,
    fi_domain_attr = DOMAIN_ATTR_TAIL_OFFSET,
    fi_fabric_attr = 32,
}

unsafe fn domain_tail(attr: *const fi_domain_attr, api: u32) -> fi_domain_attr_tail {
    let mut copy = fi_domain_attr_tail::default();
    if attr.is_null() {
        return copy;
    }
    let tail = attr
        .wrapping_byte_add(DOMAIN_ATTR_TAIL_OFFSET)
        .cast::<fi_domain_attr_tail>();
    // SAFETY: each member is read only under an API version that has it.
    unsafe {
        if api >= version(1, 20) {
            copy.max_ep_auth_key = (*tail).max_ep_auth_key;
        }
        if api >= version(2, 0) {
            copy.max_group_id = (*tail).max_group_id;
        }
    }
    copy
}
