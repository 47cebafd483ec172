//! `fi_mr_reg`, `fi_mr_regv` and `fi_mr_regattr`.

use std::ffi::{c_int, c_void};
use std::sync::{Arc, Mutex};
use std::{mem, ptr};

use libfabric_sys::*;
use smallvec::SmallVec;
use uet_regmap::admin::Access;
use uet_regmap::ids::MemoryKey;

use super::subregion::Lineage;
use super::token::Sharing;
use super::{Admitted, Bindings, Extras, Mr, Plan, Stage, remote_access};
use crate::abi::{self, guard};
use crate::av::Av;
use crate::domain::Domain;
use crate::ep::Segments;
use crate::error::{Result, only_flags};
use crate::hmem::Memory;
use crate::info::{caps, limits};
use crate::job::AuthKey;
use crate::object;
use crate::table::Table;

pub static OPS: Table<fi_ops_mr> = Table::new(fi_ops_mr {
    size: size_of::<fi_ops_mr>(),
    reg: Some(reg),
    regv: Some(regv),
    regattr: Some(regattr),
});

const FLAGS: u64 = FI_RMA_EVENT
    | FI_MR_SINGLE_USE
    | FI_MR_DMABUF
    | FI_AUTH_KEY
    | FI_HMEM_DEVICE_ONLY
    | FI_HMEM_HOST_ALLOC;

/// A region's memory.
pub(super) struct Buffers {
    pub segments: Segments,
    pub memory: Memory,
    /// The address of the first byte, as the application knows it.
    pub start: u64,
    /// That of a sub-region.
    pub lineage: Option<Arc<Lineage>>,
}

impl Buffers {
    pub(super) fn of_list(list: &[iovec], memory: Memory) -> Result<Self> {
        let runs = || {
            list.iter()
                .map(|run| (run.iov_base as u64, run.iov_len as u64))
        };
        let total = runs().try_fold(0u64, |total, (address, len)| {
            address.checked_add(len).and(total.checked_add(len))
        });
        ensure!(
            total.is_some(),
            FI_EINVAL,
            "the region runs past the end of the address space"
        );
        Ok(Self {
            segments: runs()
                .map(|(address, len)| memory.segment(address, len))
                .collect(),
            memory,
            start: runs().next().map_or(0, |(address, _)| address),
            lineage: None,
        })
    }
}

impl Mr {
    pub(super) fn new(
        domain: &Arc<Domain>,
        buffers: Buffers,
        (access, key, admitted): (u64, MemoryKey, Admitted),
        sharing: Option<Sharing>,
        is_single_use: bool,
    ) -> Result<Self> {
        let remote = remote_access(access);
        let first_length = buffers.segments.first().map_or(0, |run| run.length);
        let later = buffers.segments.get(1..).unwrap_or_default();
        let has_extras = sharing.is_some() || buffers.lineage.is_some() || !later.is_empty();
        let extras = has_extras.then(|| {
            let later_runs = later
                .iter()
                .map(|run| run.address..run.address + run.length);
            Box::new(Extras {
                counter: None,
                sharing,
                lineage: buffers.lineage,
                later_runs: later_runs.collect(),
            })
        });
        let stage = match remote.is_empty() {
            true => Stage::Closed(None),
            false => Stage::Closed(Some(Box::new(Plan {
                segments: buffers.segments,
                access: remote,
                admitted,
                counted: Access::empty(),
                is_single_use,
            }))),
        };
        let mr = Self {
            bindings: Mutex::new(Bindings {
                stage,
                endpoint: None,
                extras,
            }),
            key,
            first_run: buffers.start..buffers.start.saturating_add(first_length),
            memory: buffers.memory,
            domain: Arc::clone(domain),
        };
        if !domain.regions.per_endpoint {
            mr.enable()?;
        }
        Ok(mr)
    }

    /// # Safety
    /// `out` is NULL or writable.
    pub(super) unsafe fn publish(self, context: *mut c_void, out: *mut *mut fid_mr) -> Result<()> {
        let (mem_desc, key) = (self.memory.to_desc(), self.key.0);
        // SAFETY: the caller's promise.
        unsafe { object::publish(self, context, out, |fid| fid_mr { fid, mem_desc, key }) }
    }
}

/// The caller's `fi_mr_attr`, which may be shorter than ours and partly uninitialised.
#[derive(Clone, Copy)]
struct Attr(*const fi_mr_attr);

impl Attr {
    unsafe fn register(self, domain: &Arc<Domain>, flags: u64) -> Result<Mr> {
        only_flags(flags, FLAGS, "a registration")?;
        // SAFETY: these members are in every version of the structure.
        let (access, offset, requested_key) =
            unsafe { ((*self.0).access, (*self.0).offset, (*self.0).requested_key) };
        ensure!(offset == 0, FI_EINVAL, "a registration's offset must be 0");
        only_flags(access, caps::ACCESS, "a registration's access")?;
        let key = (domain.regions).key(requested_key, !remote_access(access).is_empty())?;
        // SAFETY: the caller's promise.
        let (admitted, buffers) =
            unsafe { (self.admitted(domain, flags)?, self.buffers(domain, flags)?) };
        let is_single_use = flags & FI_MR_SINGLE_USE != 0;
        ensure!(
            !is_single_use || domain.has_hpc,
            FI_EBADFLAGS,
            "this NIC has no FI_MR_SINGLE_USE"
        );
        ensure!(
            !(is_single_use && key.is_idempotent_safe()),
            FI_EKEYREJECTED,
            "accesses to a region with FI_UET_KEY_IDEMPOTENT_SAFE may repeat, so it cannot be FI_MR_SINGLE_USE"
        );
        let sharing = Sharing::of_own(domain, &buffers, access);
        Mr::new(
            domain,
            buffers,
            (access, key, admitted),
            sharing,
            is_single_use,
        )
    }

    unsafe fn admitted(self, domain: &Domain, flags: u64) -> Result<Admitted> {
        if domain.fabric.api < version(1, 5) {
            return Ok(Admitted::ByDefault);
        }
        // SAFETY: the structure has had these members since 1.5, and the key has the size given.
        unsafe {
            let (key, size) = ((*self.0).auth_key, (*self.0).auth_key_size);
            if domain.keys_in_av && size == size_of::<fi_mr_auth_key>() {
                return of_vector(domain, abi::input(key.cast())?, flags);
            }
            Ok(AuthKey::read(key, size)?
                .job()?
                .map_or(Admitted::ByDefault, Admitted::One))
        }
    }

    /// The interface and the device, unless it is host memory.
    unsafe fn accelerator(self, domain: &Domain) -> Option<(fi_hmem_iface, u64)> {
        if domain.caps & FI_HMEM == 0 && !domain.memories.has_overrides() {
            return None;
        }
        // SAFETY: an application that knows FI_HMEM has these members, and sets an `int` of the second.
        unsafe {
            let iface = (*self.0).iface;
            let device = || (&raw const (*self.0).device).cast::<c_int>().read() as u64;
            (iface != FI_HMEM_SYSTEM).then(|| (iface, device()))
        }
    }

    /// The region that this one is to be a part of.
    unsafe fn base<'a>(self, domain: &Domain) -> Result<Option<&'a Mr>> {
        if !domain.fabric.passes_base_mr() {
            return Ok(None);
        }
        // SAFETY: the structure has both members, and the base is NULL or an open region.
        let base = unsafe {
            let base = (*self.0).base_mr;
            ensure!(
                !base.is_null() || (*self.0).hmem_data.is_null(),
                FI_EINVAL,
                "a registration's hmem_data must be NULL"
            );
            (!base.is_null())
                .then(|| object::get::<Mr>(base))
                .transpose()?
        };
        base.map(|base| domain.owns(&base.domain).map(|()| base))
            .transpose()
    }

    unsafe fn buffers(self, domain: &Domain, flags: u64) -> Result<Buffers> {
        // SAFETY: these members are in every version, and the flag says what the array holds.
        unsafe {
            let (list, count) = ((*self.0).mr_iov, (*self.0).iov_count);
            let (accelerator, base) = (self.accelerator(domain), self.base(domain)?);
            if flags & FI_MR_DMABUF == 0 {
                ensure!(
                    count <= limits::IOVECS,
                    FI_EINVAL,
                    "iov_count is {count}, above mr_iov_limit"
                );
                let list = abi::array(list, count)?;
                return match base {
                    Some(base) => base.part(list),
                    None => by_address(domain, list, accelerator),
                };
            }
            ensure!(base.is_none(), FI_EINVAL, "FI_MR_DMABUF takes no base_mr");
            ensure!(
                count == 1,
                FI_EINVAL,
                "iov_count is {count}, but FI_MR_DMABUF takes one range"
            );
            let writes = (*self.0).access & (FI_RECV | FI_READ | FI_REMOTE_WRITE) != 0;
            by_descriptor(domain, abi::input(list.cast())?, accelerator, writes)
        }
    }
}

unsafe fn of_vector(domain: &Domain, key: &fi_mr_auth_key, flags: u64) -> Result<Admitted> {
    // SAFETY: the vector is the caller's.
    let av = unsafe { object::get::<Arc<Av>>(key.av) }?;
    domain.owns(&av.domain)?;
    let job = (flags & FI_AUTH_KEY != 0)
        .then(|| av.job_of_key(key.src_addr))
        .transpose()?;
    ensure!(
        job.is_some() || key.src_addr == FI_ADDR_UNSPEC || domain.caps & FI_DIRECTED_RECV == 0,
        FI_EINVAL,
        "fi_mr_auth_key.src_addr: a region can be kept to one key, with FI_AUTH_KEY, but not to one peer"
    );
    Ok(Admitted::OfVector(Arc::clone(av), job))
}

fn by_address(
    domain: &Domain,
    list: &[iovec],
    accelerator: Option<(fi_hmem_iface, u64)>,
) -> Result<Buffers> {
    let filled = list.iter().filter(|run| run.iov_len > 0);
    let addresses: SmallVec<[_; limits::IOVECS]> = filled.map(|run| run.iov_base as u64).collect();
    let memory = match accelerator {
        Some(accelerator) if !addresses.is_empty() => {
            let bus = domain.context.device().bus();
            domain.memories.attach(bus, accelerator, &addresses)?
        }
        _ => Memory::Host,
    };
    Buffers::of_list(list, memory)
}

fn by_descriptor(
    domain: &Domain,
    range: &fi_mr_dmabuf,
    accelerator: Option<(fi_hmem_iface, u64)>,
    writes: bool,
) -> Result<Buffers> {
    let start = range.base_addr.wrapping_byte_add(range.offset as usize);
    // A GPU's dmabuf can seldom be mapped, but its pointer can be copied through.
    if accelerator.is_some() && !range.base_addr.is_null() {
        return by_address(
            domain,
            &[iovec {
                iov_base: start,
                iov_len: range.len,
            }],
            accelerator,
        );
    }
    let (window, mapped) = domain.memories.windows.open(range, writes)?;
    Ok(Buffers {
        segments: [Memory::Host.segment(mapped, range.len as u64)]
            .into_iter()
            .collect(),
        memory: Memory::Window(window),
        start: start as u64,
        lineage: None,
    })
}

unsafe extern "C" fn regattr(
    domain: *mut fid,
    attr: *const fi_mr_attr,
    flags: u64,
    out: *mut *mut fid_mr,
) -> c_int {
    // SAFETY: the domain, the attributes and `out` are the caller's.
    guard(|| unsafe {
        ensure!(!attr.is_null(), FI_EINVAL, "fi_mr_attr is NULL");
        let mr = Attr(attr).register(object::get(domain)?, flags)?;
        mr.publish((*attr).context, out)
    })
}

unsafe extern "C" fn regv(
    domain: *mut fid,
    mr_iov: *const iovec,
    iov_count: usize,
    access: u64,
    offset: u64,
    requested_key: u64,
    flags: u64,
    out: *mut *mut fid_mr,
    context: *mut c_void,
) -> c_int {
    // SAFETY: the domain is the caller's.
    let keyed = unsafe { object::get::<Arc<Domain>>(domain) }.is_ok_and(|domain| domain.keys_in_av);
    if keyed && !remote_access(access).is_empty() {
        return guard(|| {
            Err(errno!(
                FI_EINVAL,
                "with FI_AV_AUTH_KEY, open memory to peers with fi_mr_regattr"
            ))
        });
    }
    // SAFETY: zeros are valid for the other members, and the rest is the same contract.
    unsafe {
        let attr = fi_mr_attr {
            mr_iov,
            iov_count,
            access,
            offset,
            requested_key,
            context,
            ..mem::zeroed()
        };
        regattr(domain, &attr, flags, out)
    }
}

unsafe extern "C" fn reg(
    domain: *mut fid,
    buffer: *const c_void,
    len: usize,
    access: u64,
    offset: u64,
    requested_key: u64,
    flags: u64,
    out: *mut *mut fid_mr,
    context: *mut c_void,
) -> c_int {
    if flags & FI_MR_DMABUF != 0 {
        return guard(|| Err(errno!(FI_EBADFLAGS, "FI_MR_DMABUF needs fi_mr_regattr")));
    }
    let run = crate::ep::run(buffer, len);
    // SAFETY: the same contract.
    unsafe {
        regv(
            domain,
            ptr::from_ref(&run),
            1,
            access,
            offset,
            requested_key,
            flags,
            out,
            context,
        )
    }
}
