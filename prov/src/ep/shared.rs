//! Shared transmit and receive contexts.

use std::ffi::{c_int, c_void};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use libfabric_sys::*;
use uet_regmap::ids::EndpointId;

use super::{BoundCq, Endpoint, Handle, Hold, Role, Setup, bind_once, id_of, is_selective};
use crate::abi::{Slot, guard, lock};
use crate::av::Av;
use crate::domain::Domain;
use crate::error::Result;
use crate::info::{self, Request};
use crate::object::{self, Class};
use crate::table::Table;

/// Nothing is posted to it, and the manual promises no order between its endpoints. So they keep
/// their own rings, and never wait for each other's lock.
pub struct TransmitContext {
    domain: Arc<Domain>,
    /// Unless it is unspecified, that of its endpoints.
    pub(super) tclass: u32,
}

/// An enabled endpoint whose messages match a shared context's receives.
struct Sharer {
    id: EndpointId,
    av: Arc<Av>,
    cq: Option<BoundCq>,
}

#[derive(Default)]
pub(super) struct Sharers {
    /// The first one's queue takes the completions that concern no message.
    oldest_first: Vec<Sharer>,
    /// A multi-receive buffer has been posted.
    has_multi: bool,
}

impl Sharers {
    /// A buffer's release must be read after all its messages, which only one queue can ensure.
    fn check_multi(&self) -> Result<()> {
        let mut pairs = self.oldest_first.windows(2);
        ensure!(
            pairs.all(|pair| id_of(&pair[0].cq) == id_of(&pair[1].cq)),
            FI_EINVAL,
            "with FI_MULTI_RECV, the endpoints of a shared receive context need one receive queue"
        );
        Ok(())
    }

    fn check_newest(&self) -> Result<()> {
        if let [first, .., newest] = &self.oldest_first[..] {
            ensure!(
                Arc::ptr_eq(&first.av, &newest.av)
                    && is_selective(&first.cq) == is_selective(&newest.cq),
                FI_EINVAL,
                "the endpoints of a shared receive context need one address vector, and must agree \
                 on FI_SELECTIVE_COMPLETION"
            );
        }
        if self.has_multi {
            self.check_multi()
        } else {
            Ok(())
        }
    }
}

impl Endpoint {
    pub(super) fn bind_shared_transmit(&self, shared: &Arc<TransmitContext>) -> Result<()> {
        self.domain.owns(&shared.domain)?;
        ensure!(
            matches!(self.profile.role, Role::Whole { .. }),
            FI_EINVAL,
            "a shared transmit context binds only to an ordinary endpoint"
        );
        let slot = &mut self.configure()?.shared_transmit;
        bind_once(slot, Arc::clone(shared), "a shared transmit context")
    }

    pub(super) fn bind_shared_receive(&self, shared: &Arc<Self>) -> Result<()> {
        self.domain.owns(&shared.domain)?;
        ensure!(
            self.shares_receives(),
            FI_EINVAL,
            "the endpoint's rx_ctx_cnt is not FI_SHARED_CONTEXT"
        );
        let slot = &mut self.configure()?.shared_receive;
        bind_once(slot, Hold::new(shared), "a shared receive context")
    }

    fn shares_receives(&self) -> bool {
        self.profile.role
            == Role::Whole {
                shares_receives: true,
            }
    }

    /// Makes an endpoint that is about to be enabled one of its shared context's, if it has one.
    pub(super) fn join_shared_receives(&self, setup: &Setup, av: &Arc<Av>) -> Result<()> {
        let Some(shared) = &setup.shared_receive else {
            ensure!(
                !self.shares_receives(),
                FI_EOPBADSTATE,
                "rx_ctx_cnt is FI_SHARED_CONTEXT, but no shared receive context is bound"
            );
            return Ok(());
        };
        let mut theirs = lock(&shared.setup);
        theirs.sharers.oldest_first.push(Sharer {
            id: setup.device.id(),
            av: Arc::clone(av),
            cq: setup.rx_cq.clone(),
        });
        let joined = match theirs.sharers.oldest_first.len() {
            1 => shared.follow_oldest(&theirs),
            _ => theirs.sharers.check_newest(),
        };
        joined.inspect_err(|_| _ = theirs.sharers.oldest_first.pop())
    }

    /// Gives a shared receive context the bindings of its oldest endpoint, or else none, so that it
    /// keeps no queue or address vector from closing.
    fn follow_oldest(&self, setup: &Setup) -> Result<()> {
        let (active, oldest) = (self.active()?, setup.sharers.oldest_first.first());
        let (av, cq) = oldest.map_or((&active.av, &None), |oldest| (&oldest.av, &oldest.cq));
        let selective = oldest.is_some() && is_selective(cq);
        active.rx.selective.store(selective, Ordering::Relaxed);
        let cq = id_of(cq);
        Ok((setup.device).rebind(&mut lock(&active.rx.ring), &av.table, cq)?)
    }

    /// The address vector that names the sources of its receives.
    pub(super) fn sources(&self) -> Result<Arc<Av>> {
        let setup = lock(&self.setup);
        let shared = setup.sharers.oldest_first.first().map(|oldest| &oldest.av);
        Ok(Arc::clone(shared.unwrap_or(&self.active()?.av)))
    }

    /// Comes before a multi-receive buffer is posted to a shared receive context.
    pub(super) fn admit_shared_multi(&self) -> Result<()> {
        let sharers = &mut lock(&self.setup).sharers;
        if !sharers.has_multi {
            sharers.check_multi()?;
            sharers.has_multi = true;
        }
        Ok(())
    }
}

impl Setup {
    /// Undoes [`Endpoint::join_shared_receives`].
    pub(super) fn leave_shared_receives(&self) {
        let Some(shared) = &self.shared_receive else {
            return;
        };
        let mut theirs = lock(&shared.setup);
        let sharers = &mut theirs.sharers.oldest_first;
        let position = sharers.iter().position(|it| it.id == self.device.id());
        // Its queue and address vector must outlast the device's use of them.
        let _leaver = position.map(|position| sharers.remove(position));
        if position == Some(0) {
            // This fails only if the device has stopped.
            let _ = shared.follow_oldest(&theirs);
        }
    }
}

static FID_OPS: Table<fi_ops> = Table::new(object::ops::<Arc<TransmitContext>>());
static OPS: Table<fi_ops_ep> = Table::new(fi_ops_ep {
    size: size_of::<fi_ops_ep>(),
    cancel: Slot::ENOSYS,
    getopt: Slot::ENOSYS,
    setopt: Slot::ENOSYS,
    tx_ctx: Slot::ENOSYS,
    rx_ctx: Slot::ENOSYS,
    rx_size_left: Slot::ENOSYS,
    tx_size_left: Slot::ENOSYS,
});

impl Class for Arc<TransmitContext> {
    type Header = fid_stx;
    const CLASS: u32 = FI_CLASS_STX_CTX;
    const NAME: &str = "a shared transmit context";

    fn ops() -> &'static Table<fi_ops> {
        &FID_OPS
    }

    fn release(&self) -> Result<()> {
        object::unshared(self)
    }
}

pub unsafe extern "C" fn open_transmit(
    domain: *mut fid_domain,
    attr: *mut fi_tx_attr,
    out: *mut *mut fid_stx,
    context: *mut c_void,
) -> c_int {
    // SAFETY: the domain, the attributes and `out` are the caller's.
    guard(|| unsafe {
        let domain = Arc::clone(object::get::<Arc<Domain>>(domain)?);
        ensure!(
            domain.has_shared_transmit,
            FI_ENOSYS,
            "the domain was opened with neither max_ep_stx_ctx nor a tx_ctx_cnt of FI_SHARED_CONTEXT"
        );
        let mut request = Request::blank(&domain)?;
        request.tx = info::copy(attr);
        info::check(&request, &domain.settings, domain.has_classes)?;
        let tclass = request.tx.tclass;
        let (shared, ops) = (Arc::new(TransmitContext { domain, tclass }), OPS.pointer());
        object::publish(shared, context, out, |fid| fid_stx { fid, ops })
    })
}

pub unsafe extern "C" fn open_receive(
    domain: *mut fid_domain,
    attr: *mut fi_rx_attr,
    out: *mut *mut fid_ep,
    context: *mut c_void,
) -> c_int {
    // SAFETY: the domain, the attributes and `out` are the caller's.
    guard(|| unsafe {
        let domain = object::get::<Arc<Domain>>(domain)?;
        ensure!(
            domain.has_roles,
            FI_ENOSYS,
            "this NIC has no shared receive contexts"
        );
        let mut request = Request::blank(domain)?;
        request.rx = info::copy(attr);
        request.caps = match request.rx.caps {
            0 => domain.caps,
            own => own,
        };
        let shared = Endpoint::new(domain, &request, Role::SharedReceive)?;
        // It needs no `fi_enable`. Until it has an endpoint, its address vector is an empty one.
        shared.bind_av(&Arc::new(Av::empty(domain)?))?;
        shared.enable()?;
        shared.follow_oldest(&lock(&shared.setup))?;
        Handle::new(shared, &request, context).publish(out)
    })
}
