//! The application's `fid_ep`: an endpoint or an alias of one, with its default flags.

use std::ffi::{c_int, c_void};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use libfabric_sys::*;

use super::{Endpoint, Role, atomic, message, options, rma, scalable, tagged};
use crate::abi::{self, Slot, guard, lock};
use crate::address::{self, Address};
use crate::counter::Counter;
use crate::domain::Domain;
use crate::error::{Errno, Result, only_flags};
use crate::info::{Request, caps};
use crate::object::{self, Class};
use crate::table::Table;

pub struct Handle {
    pub endpoint: Arc<Endpoint>,
    /// The `op_flags` of calls that take none.
    pub(super) tx_flags: AtomicU64,
    pub(super) rx_flags: AtomicU64,
    is_alias: bool,
    /// The `fid`'s, which an alias inherits.
    context: usize,
}

impl Handle {
    /// The first handle of an endpoint, with the default flags that `request` has.
    pub(super) fn new(endpoint: Endpoint, request: &Request, context: *mut c_void) -> Self {
        Self {
            endpoint: Arc::new(endpoint),
            tx_flags: request.tx.op_flags.into(),
            rx_flags: request.rx.op_flags.into(),
            is_alias: false,
            context: context as usize,
        }
    }

    /// The default flags that `selector` means, by its `FI_TRANSMIT` or `FI_RECV`.
    fn side_flags(&self, selector: u64) -> Result<&AtomicU64> {
        match selector & (FI_SEND | FI_RECV) {
            FI_SEND => Ok(&self.tx_flags),
            FI_RECV => Ok(&self.rx_flags),
            _ => Err(errno!(
                FI_EINVAL,
                "the flags need FI_TRANSMIT or FI_RECV, and not both"
            )),
        }
    }

    fn set_flags(&self, flags: u64) -> Result<()> {
        only_flags(flags, caps::OP_FLAGS, "an endpoint")?;
        self.side_flags(flags)?
            .store(flags & !(FI_SEND | FI_RECV), Ordering::Relaxed);
        Ok(())
    }

    fn alias(&self, flags: u64) -> Result<Self> {
        let alias = Self {
            endpoint: Arc::clone(&self.endpoint),
            tx_flags: self.tx_flags.load(Ordering::Relaxed).into(),
            rx_flags: self.rx_flags.load(Ordering::Relaxed).into(),
            is_alias: true,
            context: self.context,
        };
        alias.set_flags(flags).map(|()| alias)
    }

    /// # Safety
    /// `out` is NULL or writable.
    pub(super) unsafe fn publish(self, out: *mut *mut fid_ep) -> Result<()> {
        let fclass = match self.endpoint.profile.role {
            Role::Whole { .. } => FI_CLASS_EP,
            Role::Scalable { .. } => FI_CLASS_SEP,
            Role::Transmit(_) => FI_CLASS_TX_CTX,
            Role::Receive(_) => FI_CLASS_RX_CTX,
            Role::SharedReceive => FI_CLASS_SRX_CTX,
        } as usize;
        let header = |own| fid_ep {
            fid: fid { fclass, ..own },
            ops: OPS.pointer(),
            cm: NAMING.pointer(),
            msg: message::OPS.pointer(),
            rma: rma::OPS.pointer(),
            tagged: tagged::OPS.pointer(),
            atomic: atomic::OPS.pointer(),
            collective: COLLECTIVES.pointer(),
        };
        let context = self.context as *mut c_void;
        // SAFETY: the caller's promise.
        unsafe { object::publish(self, context, out, header) }
    }
}

static FID_OPS: Table<fi_ops> = Table::new(object::ops::<Handle>());

static OPS: Table<fi_ops_ep> = Table::new(fi_ops_ep {
    size: size_of::<fi_ops_ep>(),
    cancel: Some(cancel),
    getopt: Some(options::get),
    setopt: Some(options::set),
    tx_ctx: Some(scalable::transmit_context),
    rx_ctx: Some(scalable::receive_context),
    rx_size_left: Slot::ENOSYS,
    tx_size_left: Slot::ENOSYS,
});

static NAMING: Table<fi_ops_cm> = Table::new(fi_ops_cm {
    size: size_of::<fi_ops_cm>(),
    setname: Some(setname),
    getname: Some(getname),
    getpeer: Slot::ENOSYS,
    connect: Slot::ENOSYS,
    listen: Slot::ENOSYS,
    accept: Slot::ENOSYS,
    reject: Slot::ENOSYS,
    shutdown: Slot::ENOSYS,
    join: Slot::ENOSYS,
});

static COLLECTIVES: Table<fi_ops_collective> = Table::new(fi_ops_collective {
    size: size_of::<fi_ops_collective>(),
    barrier: Slot::ENOSYS,
    broadcast: Slot::ENOSYS,
    alltoall: Slot::ENOSYS,
    allreduce: Slot::ENOSYS,
    allgather: Slot::ENOSYS,
    reduce_scatter: Slot::ENOSYS,
    reduce: Slot::ENOSYS,
    scatter: Slot::ENOSYS,
    gather: Slot::ENOSYS,
    msg: Slot::ENOSYS,
    barrier2: Slot::ENOSYS,
});

impl Class for Handle {
    type Header = fid_ep;
    const CLASS: u32 = FI_CLASS_EP;
    const NAME: &str = "an endpoint";

    fn ops() -> &'static Table<fi_ops> {
        &FID_OPS
    }

    /// The endpoint goes with its last handle.
    fn release(&self) -> Result<()> {
        let holds = self.endpoint.holds.load(Ordering::Relaxed);
        let handles = Arc::strong_count(&self.endpoint).saturating_sub(holds);
        ensure!(
            holds == 0 || self.is_alias && handles > 1,
            FI_EBUSY,
            "close the {holds} memory regions, contexts or endpoints that use the endpoint first"
        );
        if handles == 1 {
            if let Some(active) = self.endpoint.active.get() {
                lock(&active.tx.ring).flush();
            }
            lock(&self.endpoint.setup).device.close()?;
            self.endpoint.domain.finish_accelerator_copies();
        }
        Ok(())
    }

    unsafe fn bind(&self, other: *mut fid, flags: u64) -> Result<()> {
        let endpoint = &self.endpoint;
        // SAFETY: the caller's promise.
        unsafe {
            let class = (*other).fclass as u32;
            if !matches!(class, FI_CLASS_CQ | FI_CLASS_CNTR) {
                // Such an object serves whichever sides it can, so naming them does no harm.
                only_flags(flags, FI_SEND | FI_RECV, "this binding")?;
            }
            match class {
                FI_CLASS_AV => endpoint.bind_av(object::get(other)?),
                FI_CLASS_CQ => endpoint.bind_cq(object::get(other)?, flags),
                FI_CLASS_CNTR => {
                    endpoint.bind_counter(Counter::of(&endpoint.domain, other)?, flags)
                }
                FI_CLASS_EQ => endpoint.bind_eq(object::get(other)?),
                FI_CLASS_STX_CTX => endpoint.bind_shared_transmit(object::get(other)?),
                FI_CLASS_SRX_CTX => {
                    endpoint.bind_shared_receive(&object::get::<Self>(other)?.endpoint)
                }
                class => Err(errno!(
                    FI_EINVAL,
                    "an object of class {class} does not bind to an endpoint"
                )),
            }
        }
    }

    unsafe fn control(&self, command: u32, argument: *mut c_void) -> Result<()> {
        let flags = argument.cast::<u64>();
        // SAFETY: the caller's promise.
        unsafe {
            match command {
                FI_ENABLE => self.endpoint.enable(),
                FI_GETOPSFLAG => abi::output(
                    flags,
                    self.side_flags(*abi::input(flags)?)?
                        .load(Ordering::Relaxed),
                ),
                FI_SETOPSFLAG => self.set_flags(*abi::input(flags)?),
                FI_ALIAS => {
                    let request = abi::input(argument.cast::<fi_alias>())?;
                    self.alias(request.flags)?.publish(request.fid.cast())
                }
                _ => Err(object::unknown_command(command)),
            }
        }
    }
}

pub unsafe extern "C" fn open(
    domain: *mut fid_domain,
    info: *mut fi_info,
    out: *mut *mut fid_ep,
    context: *mut c_void,
) -> c_int {
    // SAFETY: the same contract.
    unsafe { open_with_flags(domain, info, out, 0, context) }
}

pub unsafe extern "C" fn open_with_flags(
    domain: *mut fid_domain,
    info: *mut fi_info,
    out: *mut *mut fid_ep,
    flags: u64,
    context: *mut c_void,
) -> c_int {
    // SAFETY: the domain, the info and `out` are the caller's.
    guard(|| unsafe {
        let domain = object::get::<Arc<Domain>>(domain)?;
        ensure!(flags == 0, FI_EBADFLAGS, "fi_endpoint2 takes no flags here");
        let request = Request::read(abi::input(info)?, domain.fabric.api, &domain.settings)?;
        let counts = [request.ep.tx_ctx_cnt, request.ep.rx_ctx_cnt];
        ensure!(
            counts
                .iter()
                .all(|&count| count <= 1 || count == FI_SHARED_CONTEXT),
            FI_EINVAL,
            "a tx_ctx_cnt or rx_ctx_cnt above 1 needs fi_scalable_ep"
        );
        let shares_receives = request.ep.rx_ctx_cnt == FI_SHARED_CONTEXT;
        let endpoint = Endpoint::new(domain, &request, Role::Whole { shares_receives })?;
        Handle::new(endpoint, &request, context).publish(out)
    })
}

/// Whether or not it finds the operation, the outcome is that operation's completion.
unsafe extern "C" fn cancel(ep: *mut fid, context: *mut c_void) -> isize {
    guard(|| {
        // SAFETY: the endpoint is the caller's.
        let active = unsafe { object::get::<Handle>(ep) }?.endpoint.active()?;
        lock(&active.tx.ring).flush();
        Ok(lock(&active.rx.ring).cancel(context as u64)?)
    })
}

unsafe extern "C" fn getname(ep: *mut fid, out: *mut c_void, size: *mut usize) -> c_int {
    // SAFETY: the endpoint, the buffer and its size are the caller's.
    guard(|| unsafe {
        let endpoint = &object::get::<Handle>(ep)?.endpoint;
        let fits = abi::copy_out(
            &endpoint.address()?.encode(endpoint.domain.format),
            out,
            size,
        )?;
        fits.then_some(()).ok_or(Errno(FI_ETOOSMALL))
    })
}

unsafe extern "C" fn setname(ep: *mut fid, name: *mut c_void, size: usize) -> c_int {
    // SAFETY: the endpoint and the address are the caller's.
    guard(|| unsafe {
        let endpoint = &object::get::<Handle>(ep)?.endpoint;
        let bytes = address::bytes(name, size).unwrap_or_default();
        endpoint.set_address(&Address::decode(
            bytes,
            endpoint.domain.format,
            endpoint.address()?.absolute,
        )?)
    })
}
