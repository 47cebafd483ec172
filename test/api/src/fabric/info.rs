//! Hints, and what `fi_getinfo` answers.

use std::ffi::{CString, c_char};
use std::{ptr, slice};

use super::abi::*;
use super::handle::{outcome, text};
use super::library::function;
use super::{CqSetup, Outcome};
use crate::runner::Variant;

/// The `auth_key` of a job.
pub fn job_key(job: u32) -> [u8; 3] {
    let [_, key @ ..] = job.to_be_bytes();
    key
}

/// How a test wants its domain and endpoint. The default follows the running [`Variant`].
#[derive(Clone)]
pub struct Setup {
    pub version: u32,
    pub caps: u64,
    pub ep_type: u32,
    pub order: u64,
    pub mr_mode: i32,
    pub threading: u32,
    pub addr_format: u32,
    /// The `tclass` of the domain, and that of the endpoint.
    pub domain_class: u32,
    pub class: u32,
    pub tx_flags: u64,
    pub rx_flags: u64,
    /// The service that the endpoint listens on.
    pub service: Option<String>,
    /// The domain's `auth_key`.
    pub job: Option<u32>,
    /// The endpoint's `auth_key`.
    pub endpoint_job: Option<u32>,
    /// Asks for `FI_AV_AUTH_KEY`, and gives the endpoint these jobs.
    pub av_jobs: Vec<u32>,
    /// Sets the addressing mode of the endpoint, whatever the default is.
    pub absolute: Option<bool>,
    pub cq: CqSetup,
    /// Binds the queue with `FI_SELECTIVE_COMPLETION`.
    pub selective: bool,
    /// Asks for `FI_SHARED_CONTEXT` in both directions.
    pub shared_contexts: bool,
}

impl Default for Setup {
    fn default() -> Self {
        let ordered = Variant::current().ordered;
        Self {
            version: api(1, 17),
            caps: FI_MSG
                | FI_TAGGED
                | FI_RMA
                | FI_ATOMIC
                | FI_DIRECTED_RECV
                | FI_MULTI_RECV
                | FI_SOURCE,
            ep_type: FI_EP_RDM,
            order: if ordered { Self::ORDERED } else { 0 },
            mr_mode: FI_MR_ENDPOINT,
            threading: if ordered {
                FI_THREAD_DOMAIN
            } else {
                FI_THREAD_SAFE
            },
            addr_format: FI_FORMAT_UNSPEC,
            domain_class: FI_TC_UNSPEC,
            class: FI_TC_UNSPEC,
            tx_flags: 0,
            rx_flags: 0,
            service: None,
            job: None,
            endpoint_job: None,
            av_jobs: Vec::new(),
            absolute: None,
            cq: CqSetup::default(),
            selective: false,
            shared_contexts: false,
        }
    }
}

impl Setup {
    /// Order among sends, and among RMA and atomics.
    pub const ORDERED: u64 = FI_ORDER_SAS | FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_WAW;

    /// The default, changed by `change`.
    pub fn with(change: impl FnOnce(&mut Self)) -> Self {
        let mut setup = Self::default();
        change(&mut setup);
        setup
    }

    /// The default, and these capabilities too.
    pub fn with_caps(caps: u64) -> Self {
        Self::with(|setup| setup.caps |= caps)
    }

    pub fn hints(&self) -> Info {
        let mut hints = Info::empty();
        hints.raw().caps = self.caps;
        hints.raw().addr_format = self.addr_format;
        hints.ep().type_ = self.ep_type;
        hints.domain().tclass = self.domain_class;
        (hints.tx().msg_order, hints.tx().op_flags) = (self.order, self.tx_flags);
        (hints.rx().msg_order, hints.rx().op_flags) = (self.order, self.rx_flags);
        (hints.domain().mr_mode, hints.domain().threading) = (self.mr_mode, self.threading);
        if let Some(job) = self.job {
            hints.set_domain_key(&job_key(job));
        }
        if self.shared_contexts {
            (hints.ep().tx_ctx_cnt, hints.ep().rx_ctx_cnt) = (FI_SHARED_CONTEXT, FI_SHARED_CONTEXT);
        }
        if !self.av_jobs.is_empty() {
            hints.domain().auth_key_size = FI_AV_AUTH_KEY;
        }
        hints
    }

    /// The best answer of `fi_getinfo`.
    pub fn info(&self) -> Outcome<Info> {
        let version = if self.av_jobs.is_empty() {
            self.version
        } else {
            self.version.max(api(1, 20))
        };
        let flags = if self.service.is_some() { FI_SOURCE } else { 0 };
        let found = Info::query(
            version,
            None,
            self.service.as_deref(),
            flags,
            Some(&self.hints()),
        )?;
        Ok(found
            .into_iter()
            .next()
            .expect("success comes with an entry"))
    }
}

/// One `fi_info`.
pub struct Info(*mut fi_info);

// SAFETY: it is plain memory from `malloc`, changed only through `&mut`.
unsafe impl Send for Info {}
// SAFETY: as above.
unsafe impl Sync for Info {}

/// A copy from `malloc`, for libfabric to free.
fn allocated<T>(bytes: &[u8]) -> *mut T {
    // SAFETY: the allocation has room for the bytes and a terminator.
    unsafe {
        libc::memcpy(
            libc::calloc(bytes.len() + 1, 1),
            bytes.as_ptr().cast(),
            bytes.len(),
        )
    }
    .cast()
}

macro_rules! attributes {
    ($($method:ident: $field:ident, $type:ty;)+) => {$(
        pub fn $method(&mut self) -> &mut $type {
            // SAFETY: `fi_dupinfo` allocates every attribute structure.
            unsafe { &mut *self.raw().$field }
        }
    )+};
}

impl Info {
    fn copy_of(source: *const fi_info) -> Self {
        type DupInfo = extern "C" fn(*const fi_info) -> *mut fi_info;
        // SAFETY: that is the type of `fi_dupinfo`.
        let copy = unsafe { function::<DupInfo>(c"fi_dupinfo")(source) };
        assert!(!copy.is_null(), "fi_dupinfo");
        Self(copy)
    }

    pub fn empty() -> Self {
        Self::copy_of(ptr::null())
    }

    /// `fi_getinfo`.
    pub fn query(
        version: u32,
        node: Option<&str>,
        service: Option<&str>,
        flags: u64,
        hints: Option<&Self>,
    ) -> Outcome<Vec<Self>> {
        type GetInfo = extern "C" fn(
            u32,
            *const c_char,
            *const c_char,
            u64,
            *const fi_info,
            *mut *mut fi_info,
        ) -> i32;
        let names =
            [node, service].map(|name| name.map(|name| CString::new(name).expect("a name")));
        let [node, service] = names
            .each_ref()
            .map(|name| name.as_deref().map_or(ptr::null(), |name| name.as_ptr()));
        let hints = hints.map_or(ptr::null_mut(), |hints| hints.0);
        let mut next = ptr::null_mut();
        // SAFETY: that is the type of `fi_getinfo`.
        let getinfo = unsafe { function::<GetInfo>(c"fi_getinfo") };
        outcome(getinfo(version, node, service, flags, hints, &mut next))?;
        let mut found = Vec::new();
        while !next.is_null() {
            let mut entry = Self(next);
            next = std::mem::take(&mut entry.raw().next);
            found.push(entry);
        }
        Ok(found)
    }

    /// `fi_getinfo` with these hints, no names and API 1.17.
    pub fn matches(&self) -> Outcome<Vec<Self>> {
        Self::query(api(1, 17), None, None, 0, Some(self))
    }

    pub fn pointer(&self) -> *mut fi_info {
        self.0
    }

    pub fn raw(&mut self) -> &mut fi_info {
        // SAFETY: the structure is ours.
        unsafe { &mut *self.0 }
    }

    attributes! {
        tx: tx_attr, fi_tx_attr;
        rx: rx_attr, fi_rx_attr;
        ep: ep_attr, fi_ep_attr;
        domain: domain_attr, fi_domain_attr;
        fabric: fabric_attr, fi_fabric_attr;
    }

    /// The later members of `domain_attr`.
    pub fn domain_tail(&mut self) -> &mut fi_domain_attr_tail {
        let attr = self.raw().domain_attr;
        assert!(super::library::version() >= api(2, 5));
        // SAFETY: from that version on, the structure has all these members.
        unsafe { &mut *attr.byte_add(DOMAIN_ATTR_TAIL_OFFSET).cast() }
    }

    pub fn domain_name(&mut self) -> String {
        text(self.domain().name)
    }

    pub fn provider_name(&mut self) -> String {
        text(self.fabric().prov_name)
    }

    pub fn set_domain_name(&mut self, name: &str) {
        self.domain().name = allocated(name.as_bytes());
    }

    pub fn set_fabric_name(&mut self, name: &str) {
        self.fabric().name = allocated(name.as_bytes());
    }

    pub fn set_provider_name(&mut self, name: &str) {
        self.fabric().prov_name = allocated(name.as_bytes());
    }

    pub fn set_source(&mut self, address: &[u8]) {
        (self.raw().src_addr, self.raw().src_addrlen) = (allocated(address), address.len());
    }

    pub fn set_domain_key(&mut self, key: &[u8]) {
        (self.domain().auth_key, self.domain().auth_key_size) = (allocated(key), key.len());
    }

    pub fn set_endpoint_key(&mut self, key: &[u8]) {
        (self.ep().auth_key, self.ep().auth_key_size) = (allocated(key), key.len());
    }

    /// `dest_addr`, if there is one.
    pub fn destination(&mut self) -> Option<super::Address> {
        let (start, len) = (self.raw().dest_addr.cast::<u8>(), self.raw().dest_addrlen);
        // SAFETY: the address has that length.
        (!start.is_null())
            .then(|| super::Address(unsafe { slice::from_raw_parts(start, len) }.to_vec()))
    }

    /// The NIC's name, address and link. It panics if one of the three structures is missing.
    pub fn nic(&mut self) -> (String, String, fi_link_attr, fi_bus_attr) {
        // SAFETY: each pointer is null or valid.
        unsafe {
            let nic = self.raw().nic.as_ref().expect("a fid_nic");
            let device = nic.device_attr.as_ref().expect("device_attr");
            let link = *nic.link_attr.as_ref().expect("link_attr");
            (
                text(device.name),
                text(link.address),
                link,
                *nic.bus_attr.as_ref().expect("bus_attr"),
            )
        }
    }
}

impl Clone for Info {
    fn clone(&self) -> Self {
        Self::copy_of(self.0)
    }
}

impl Drop for Info {
    fn drop(&mut self) {
        // SAFETY: that is the type of `fi_freeinfo`, and the structure is ours.
        unsafe { function::<extern "C" fn(*mut fi_info)>(c"fi_freeinfo")(self.0) }
    }
}
