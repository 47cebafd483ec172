//! Memory registration.

use std::ffi::c_void;
use std::fs::File;
use std::marker::PhantomData;
use std::os::fd::AsRawFd;
use std::ptr;

use super::abi::*;
use super::handle::{derefs_to_handle, outcome};
use super::request::iovecs;
use super::{Av, Counter, Domain, Form, Handle, Node, Outcome, job_key};
use crate::host::Buffer;

/// A registration that is being put together. It grants remote reads and writes by default.
#[must_use]
pub struct Registration<'a> {
    domain: &'a Domain,
    buffers: Vec<Buffer>,
    form: Form,
    access: u64,
    key: u64,
    offset: u64,
    flags: u64,
    iface: u32,
    auth_key: Vec<u8>,
    av_key: Option<fi_mr_auth_key>,
    dmabuf: Option<fi_mr_dmabuf>,
    counter: Option<(Counter, u64)>,
    base: *const fid_mr,
}

impl Domain {
    pub fn register(&self, buffer: &Buffer) -> Registration<'_> {
        self.register_parts(std::slice::from_ref(buffer))
    }

    pub fn register_parts(&self, buffers: &[Buffer]) -> Registration<'_> {
        Registration {
            domain: self,
            buffers: buffers.to_vec(),
            form: Form::Msg,
            access: FI_REMOTE_READ | FI_REMOTE_WRITE,
            key: 0,
            offset: 0,
            flags: 0,
            iface: FI_HMEM_SYSTEM,
            auth_key: Vec::new(),
            av_key: None,
            dmabuf: None,
            counter: None,
            base: ptr::null(),
        }
    }

    /// Registers `len` bytes at `offset` of `file` with `FI_MR_DMABUF`.
    pub fn register_file(&self, file: &File, offset: u64, len: usize) -> Registration<'_> {
        let dmabuf = Some(fi_mr_dmabuf {
            fd: file.as_raw_fd(),
            offset,
            len,
            base_addr: ptr::null_mut(),
        });
        Registration {
            dmabuf,
            ..self.register_parts(&[]).flags(FI_MR_DMABUF)
        }
    }

    /// `fi_mr_map_raw`.
    pub fn map_raw_key(&self, base_addr: u64, raw: &[u8]) -> Outcome<u64> {
        let (mut raw, mut key) = (raw.to_vec(), FI_KEY_NOTAVAIL);
        let mut map = fi_mr_map_raw {
            flags: 0,
            base_addr,
            raw_key: raw.as_mut_ptr(),
            key_size: raw.len(),
            key: &mut key,
        };
        self.control(FI_MAP_RAW_MR, &mut map).map(|()| key)
    }

    /// `fi_mr_unmap_key`.
    pub fn unmap_key(&self, mut key: u64) -> Outcome {
        self.control(FI_UNMAP_KEY, &mut key)
    }
}

macro_rules! setters {
    ($($(#[$doc:meta])* $name:ident: $type:ty,)+) => {$(
        $(#[$doc])*
        pub fn $name(mut self, $name: $type) -> Self {
            self.$name = $name;
            self
        }
    )+};
}

impl Registration<'_> {
    setters! {
        /// `Plain` is `fi_mr_reg`, `Vector` is `fi_mr_regv` and `Msg` is `fi_mr_regattr`.
        form: Form,
        access: u64,
        key: u64,
        offset: u64,
        flags: u64,
        iface: u32,
        auth_key: Vec<u8>,
    }

    pub fn job(self, job: u32) -> Self {
        self.auth_key(job_key(job).to_vec())
    }

    /// Under `FI_AV_AUTH_KEY`: admits the job of `source`, or all of `av`'s for `FI_ADDR_UNSPEC`.
    pub fn jobs_of(mut self, av: &Av, source: u64) -> Self {
        self.av_key = Some(fi_mr_auth_key {
            av: av.pointer(),
            src_addr: source,
        });
        self
    }

    /// Makes it a sub-region.
    pub fn within(mut self, base: &Region) -> Self {
        self.base = base.pointer();
        self
    }

    /// Has [`Self::open_on`] bind a counter.
    pub fn counted_by(mut self, counter: &Counter, events: u64) -> Self {
        self.counter = Some((counter.clone(), events));
        self.flags(FI_RMA_EVENT)
    }

    /// Registers, and neither binds nor enables.
    pub fn open(mut self) -> Outcome<Region> {
        let (domain, iov, none) = (self.domain, iovecs(&self.buffers), ptr::null_mut());
        let mut attr = fi_mr_attr {
            mr_iov: iov.as_ptr(),
            iov_count: iov.len(),
            access: self.access,
            offset: self.offset,
            requested_key: self.key,
            auth_key_size: self.auth_key.len(),
            iface: self.iface,
            context: none,
            auth_key: ptr::null_mut(),
            device: 0,
            hmem_data: none,
            page_size: 0,
            base_mr: self.base,
            sub_mr_cnt: 0,
        };
        if !self.auth_key.is_empty() {
            attr.auth_key = self.auth_key.as_mut_ptr();
        }
        if let Some(key) = &mut self.av_key {
            (attr.auth_key, attr.auth_key_size) =
                (ptr::from_mut(key).cast(), size_of::<fi_mr_auth_key>());
        }
        if let Some(dmabuf) = &self.dmabuf {
            (attr.mr_iov, attr.iov_count) = (ptr::from_ref(dmabuf).cast(), 1);
        }
        let Self {
            access,
            offset,
            key,
            flags,
            form,
            ..
        } = self;
        let handle = Handle::open((domain.clone(), self.buffers), |out| match form {
            Form::Plain => call!(
                domain,
                mr.reg(
                    iov[0].iov_base,
                    iov[0].iov_len,
                    access,
                    offset,
                    key,
                    flags,
                    out,
                    none
                )
            ),
            Form::Vector => call!(
                domain,
                mr.regv(
                    iov.as_ptr(),
                    iov.len(),
                    access,
                    offset,
                    key,
                    flags,
                    out,
                    none
                )
            ),
            _ => call!(domain, mr.regattr(&attr, flags, out)),
        })?;
        Ok(Region { handle })
    }

    /// Registers, and does what the domain's mode needs for peers to reach it through `node`.
    pub fn open_on(mut self, node: &Node) -> Outcome<Region> {
        let per_endpoint = self.domain.mr_mode() & FI_MR_ENDPOINT != 0;
        let counter = self.counter.take();
        let region = self.open()?;
        if per_endpoint {
            region.bind(node, 0)?;
        }
        if let Some((counter, events)) = &counter {
            region.bind(counter, *events)?;
        }
        if per_endpoint || counter.is_some() {
            region.enable()?;
        }
        Ok(region)
    }
}

pub struct Region {
    pub(super) handle: Handle<fid_mr>,
}

derefs_to_handle!(Region, fid_mr);

impl Region {
    pub fn enable(&self) -> Outcome {
        self.control(FI_ENABLE, ptr::null_mut::<u8>())
    }

    /// `fi_mr_key`.
    pub fn key(&self) -> u64 {
        // SAFETY: the region is open.
        unsafe { (*self.pointer()).key }
    }

    /// `fi_mr_desc`.
    pub fn descriptor(&self) -> *mut c_void {
        // SAFETY: the region is open.
        unsafe { (*self.pointer()).mem_desc }
    }

    /// `fi_mr_raw_attr` into `room` bytes: the base address and key, and the size reported.
    pub fn raw_key(&self, room: usize) -> (Outcome<(u64, Vec<u8>)>, usize) {
        let (space, mut size, mut base) = (Buffer::new(room), room, u64::MAX);
        let mut attr = fi_mr_raw_attr {
            flags: 0,
            base_addr: &mut base,
            raw_key: space.address() as *mut u8,
            key_size: &mut size,
        };
        let result = self.control(FI_GET_RAW_MR, &mut attr);
        (result.map(|()| (base, space.slice(0, size).bytes())), size)
    }
}

impl Domain {
    /// `fi_mr_reg` on a range that need not be memory.
    pub fn register_range(&self, start: usize, len: usize, key: u64) -> Outcome<Region> {
        let access = FI_REMOTE_READ | FI_REMOTE_WRITE;
        let open = |out| {
            call!(
                self,
                mr.reg(
                    start as *const _,
                    len,
                    access,
                    0,
                    key,
                    0,
                    out,
                    ptr::null_mut()
                )
            )
        };
        Handle::open(self.clone(), open).map(|handle| Region { handle })
    }

    /// `fi_set_ops`.
    pub(super) fn set_ops<T>(&self, name: &std::ffi::CStr, ops: &mut T) -> Outcome {
        outcome(call!(
            self,
            fid.ops_set(name.as_ptr(), 0, ptr::from_mut(ops).cast(), ptr::null_mut())
        ))
    }
}

/// A region that costs the harness one pointer and no allocation, for measurements.
pub struct BareRegion<'a>(*mut fid_mr, PhantomData<&'a Node>);

impl Node {
    /// `fi_mr_reg`, `fi_mr_bind` and `fi_mr_enable`.
    pub fn expose_bare<'a>(&'a self, buffer: &'a Buffer, key: u64) -> BareRegion<'a> {
        let (start, mut mr, none) = (
            buffer.address() as *const _,
            ptr::null_mut(),
            ptr::null_mut(),
        );
        assert_eq!(
            call!(
                self.domain,
                mr.reg(
                    start,
                    buffer.size(),
                    FI_REMOTE_WRITE,
                    0,
                    key,
                    0,
                    &mut mr,
                    none
                )
            ),
            0
        );
        let region = BareRegion(mr, PhantomData);
        assert_eq!(call!(region, fid.bind(self.pointer().cast(), 0)), 0);
        assert_eq!(call!(region, fid.control(FI_ENABLE as i32, none)), 0);
        region
    }
}

impl BareRegion<'_> {
    fn pointer(&self) -> *mut fid_mr {
        self.0
    }
}

impl Drop for BareRegion<'_> {
    fn drop(&mut self) {
        assert_eq!(call!(self, fid.close()), 0);
    }
}
