//! The `fi_av_*` calls, other than those that insert addresses.

use std::ffi::{c_char, c_int, c_void};
use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use libfabric_sys::*;
use uet_regmap::ids::JobId;

use super::{Av, KEY_HANDLE, NamedVector, cannot_share, insert};
use crate::abi::{self, Slot, guard, guard_or};
use crate::address::Address;
use crate::domain::Domain;
use crate::eq::Eq;
use crate::error::{Errno, Result, only_flags};
use crate::info::limits;
use crate::job;
use crate::object::{self, Class};
use crate::table::Table;

/// How long another process may hold a named vector, unless `FI_UET_TIMEOUT` is set.
const LOCK_TIMEOUT: Duration = Duration::from_secs(30);

static FID_OPS: Table<fi_ops> = Table::new(object::ops::<Arc<Av>>());
static OPS: Table<fi_ops_av> = Table::new(fi_ops_av {
    size: size_of::<fi_ops_av>(),
    insert: insert::addresses,
    insertsvc: insert::service,
    insertsym: insert::symmetric,
    remove,
    lookup,
    straddr,
    av_set: Slot::ENOSYS,
    insert_auth_key,
    lookup_auth_key,
    set_user_id,
});

impl Class for Arc<Av> {
    type Header = fid_av;
    const CLASS: u32 = FI_CLASS_AV;
    const NAME: &str = "an address vector";

    fn ops() -> &'static Table<fi_ops> {
        &FID_OPS
    }

    fn release(&self) -> Result<()> {
        object::unshared(self)?;
        Ok(self.table.close()?)
    }

    unsafe fn bind(&self, other: *mut fid, flags: u64) -> Result<()> {
        // SAFETY: the caller's promise.
        let eq = Arc::clone(unsafe { object::get::<Arc<Eq>>(other) }?);
        ensure!(flags == 0, FI_EBADFLAGS, "fi_av_bind takes no flags");
        self.eq
            .set(eq)
            .map_err(|_| errno!(FI_EINVAL, "the address vector has an event queue"))
    }
}

fn open_shared(
    domain: &Domain,
    name: Option<String>,
    is_read_only: bool,
) -> Result<Option<NamedVector>> {
    let Some(name) = name else {
        ensure!(!is_read_only, FI_EINVAL, "FI_READ needs fi_av_attr.name");
        return Ok(None);
    };
    match NamedVector::open(
        &domain.interface.name,
        &name,
        is_read_only,
        domain.settings.timeout.unwrap_or(LOCK_TIMEOUT),
    ) {
        // MPICH looks for one at every start, so this is no warning.
        Err(cause) if cause.kind() == ErrorKind::NotFound && is_read_only => {
            log!(
                FI_LOG_INFO,
                "no process has an address vector called {name}"
            );
            Err(Errno(FI_ENOENT))
        }
        opened => opened.map(Some).map_err(cannot_share),
    }
}

pub unsafe extern "C" fn open(
    domain: *mut fid_domain,
    attr: *mut fi_av_attr,
    out: *mut *mut fid_av,
    context: *mut c_void,
) -> c_int {
    // SAFETY: the domain, the attributes and `out` are the caller's.
    guard(|| unsafe {
        let (domain, asked) = (object::get::<Arc<Domain>>(domain)?, *abi::input(attr)?);
        let unknown = asked.flags & !(FI_EVENT | FI_SYMMETRIC | FI_AV_USER_ID | FI_READ);
        ensure!(
            unknown == 0,
            FI_EBADFLAGS,
            "fi_av_attr.flags has unknown bits {unknown:#x}"
        );
        ensure!(
            asked.type_ <= FI_AV_TABLE,
            FI_EINVAL,
            "fi_av_attr.type is {}",
            asked.type_
        );
        let context_bits = asked.rx_ctx_bits as u32;
        ensure!(
            context_bits <= limits::CONTEXT_BITS,
            FI_EINVAL,
            "fi_av_attr.rx_ctx_bits is {}; the most is {}",
            asked.rx_ctx_bits,
            limits::CONTEXT_BITS
        );
        if asked.type_ == FI_AV_UNSPEC {
            (*attr).type_ = FI_AV_TABLE;
        }
        let shared = open_shared(domain, abi::text(asked.name), asked.flags & FI_READ != 0)?;
        if let Some(shared) = shared.as_ref().filter(|_| asked.map_addr.is_null()) {
            (*attr).map_addr = shared.map_addr();
        }
        let av = Arc::new(Av {
            shared,
            context_bits,
            named_by_user: asked.flags & FI_AV_USER_ID != 0,
            reports_events: asked.flags & FI_EVENT != 0,
            ..Av::empty(domain)?
        });
        object::publish(av, context, out, |fid| fid_av {
            fid,
            ops: OPS.pointer(),
        })
    })
}

unsafe extern "C" fn remove(
    av: *mut fid_av,
    names: *mut fi_addr_t,
    count: usize,
    flags: u64,
) -> c_int {
    guard(|| {
        // SAFETY: the vector and the array are the caller's.
        let (av, names) = unsafe { (object::get::<Arc<Av>>(av)?, abi::array(names, count)?) };
        match flags {
            0 => av.remove(names),
            FI_AUTH_KEY => names.iter().try_for_each(|&handle| av.remove_key(handle)),
            _ => Err(errno!(
                FI_EBADFLAGS,
                "fi_av_remove takes no flag but FI_AUTH_KEY"
            )),
        }
    })
}

unsafe extern "C" fn lookup(
    av: *mut fid_av,
    name: fi_addr_t,
    out: *mut c_void,
    size: *mut usize,
) -> c_int {
    // SAFETY: the vector, the buffer and its size are the caller's.
    guard(|| unsafe {
        let av = object::get::<Arc<Av>>(av)?;
        let peer = av.peer(name)?;
        let address = Address {
            endpoint: peer.address,
            absolute: peer.absolute,
            features: peer.features,
        };
        abi::copy_out(&address.encode(av.domain.format), out, size).map(drop)
    })
}

unsafe extern "C" fn straddr(
    av: *mut fid_av,
    address: *const c_void,
    out: *mut c_char,
    size: *mut usize,
) -> *const c_char {
    // SAFETY: the vector, the address, the buffer and its size are the caller's.
    let print = || unsafe {
        let domain = &object::get::<Arc<Av>>(av)?.domain;
        let text = match insert::decode(domain, &mut address.cast()) {
            Ok(address) => address.printed(domain.format),
            Err(_) => "(not an address)".into(),
        };
        abi::copy_text(&text, out, *abi::input(size)?);
        abi::output(size, text.len() + 1)
    };
    match guard_or(false, || print().is_ok()) {
        true => out,
        false => std::ptr::null(),
    }
}

unsafe extern "C" fn insert_auth_key(
    av: *mut fid_av,
    key: *const c_void,
    size: usize,
    out: *mut fi_addr_t,
    flags: u64,
) -> c_int {
    // SAFETY: the vector, the key and `out` are the caller's.
    guard(|| unsafe {
        let av = object::get::<Arc<Av>>(av)?;
        ensure!(
            flags == 0,
            FI_EINVAL,
            "fi_av_insert_auth_key takes no flags"
        );
        abi::output(out, FI_ADDR_NOTAVAIL)?;
        abi::output(
            out,
            av.insert_key(job::from_key(abi::array(key.cast(), size)?)?)?,
        )
    })
}

unsafe extern "C" fn lookup_auth_key(
    av: *mut fid_av,
    name: fi_addr_t,
    out: *mut c_void,
    size: *mut usize,
) -> c_int {
    // SAFETY: the vector, the buffer and its size are the caller's.
    guard(|| unsafe {
        let av = object::get::<Arc<Av>>(av)?;
        let job = if name & u64::MAX >> av.context_bits < KEY_HANDLE {
            av.peer(name)?.job
        } else {
            av.job_of_key(name)?
        };
        ensure!(
            job != JobId::UNSPECIFIED,
            FI_EINVAL,
            "address {name} was inserted with no key"
        );
        abi::copy_out(&job::to_key(job), out, size).map(drop)
    })
}

unsafe extern "C" fn set_user_id(
    av: *mut fid_av,
    name: fi_addr_t,
    user_id: fi_addr_t,
    flags: u64,
) -> c_int {
    guard(|| {
        // SAFETY: the vector is the caller's.
        let av = unsafe { object::get::<Arc<Av>>(av) }?;
        ensure!(
            av.named_by_user,
            FI_EINVAL,
            "the address vector was not opened with FI_AV_USER_ID"
        );
        only_flags(flags, FI_AUTH_KEY, "fi_av_set_user_id")?;
        av.set_user_id(name, flags & FI_AUTH_KEY != 0, user_id)
    })
}
