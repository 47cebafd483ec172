//! Scalable endpoints. Each of their contexts is an endpoint of the device, with rings of its own.

use std::ffi::{c_int, c_void};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use libfabric_sys::*;

use super::{Endpoint, Handle, Hold, Role, Setup};
use crate::abi::{self, guard, lock};
use crate::domain::Domain;
use crate::error::Result;
use crate::info::{self, Request, caps, limits};
use crate::object;

impl Endpoint {
    /// Gives a context that is being enabled what all of them have in common. Applications enable
    /// a scalable endpoint before its contexts, or after them.
    pub(super) fn pass_on(&self, context: &mut Setup) -> Result<()> {
        self.enable()?;
        let av = &self.active()?.av;
        ensure!(
            Arc::ptr_eq(context.av.get_or_insert_with(|| Arc::clone(av)), av),
            FI_EINVAL,
            "a context has the address vector of its scalable endpoint"
        );
        context.absolute = lock(&self.setup).absolute;
        Ok(())
    }
}

/// Makes context `index` of `parent`. `request` has its own attributes.
fn context_of(
    parent: &Arc<Endpoint>,
    role: fn(u16) -> Role,
    index: c_int,
    request: &mut Request,
) -> Result<Endpoint> {
    let count = match (parent.profile.role, role(0)) {
        (Role::Scalable { tx, .. }, Role::Transmit(_)) => tx,
        (Role::Scalable { rx, .. }, _) => rx,
        _ => return Err(errno!(FI_ENOSYS, "only a scalable endpoint has contexts")),
    };
    ensure!(
        (0..count.into()).contains(&index),
        FI_EINVAL,
        "there is no context {index} among {count}"
    );
    let (domain, role) = (&parent.domain, role(index as u16));
    request.ep.type_ = parent.profile.endpoint_type();
    info::check(request, &domain.settings, domain.has_classes)?;
    let profile = parent.profile.of_context(request, role);

    let mut family = lock(&parent.setup);
    ensure!(
        !family.contexts.contains(&role),
        FI_EBUSY,
        "context {index} is open already"
    );
    let device = profile.create_in(domain, family.device.id())?;
    let mut context = Endpoint::around(domain, profile, device, family.absolute);
    lock(&context.setup).min_multi_recv = family.min_multi_recv;
    context.parent = Some(Hold::new(parent));
    family.contexts.push(role);
    Ok(context)
}

pub unsafe extern "C" fn open(
    domain: *mut fid_domain,
    info: *mut fi_info,
    out: *mut *mut fid_ep,
    context: *mut c_void,
) -> c_int {
    // SAFETY: the domain, the info and `out` are the caller's.
    guard(|| unsafe {
        let domain = object::get::<Arc<Domain>>(domain)?;
        ensure!(
            domain.has_roles,
            FI_ENOSYS,
            "this NIC has no scalable endpoints"
        );
        let request = Request::read(abi::input(info)?, domain.fabric.api, &domain.settings)?;
        let counts = [request.ep.tx_ctx_cnt, request.ep.rx_ctx_cnt];
        ensure!(
            !counts.contains(&FI_SHARED_CONTEXT),
            FI_ENOSYS,
            "a scalable endpoint cannot use a shared context"
        );
        // The profile refuses counts that are too large.
        let [tx, rx] = counts.map(|count| count.max(1) as u16);
        let endpoint = Endpoint::new(domain, &request, Role::Scalable { tx, rx })?;
        log!(
            FI_LOG_INFO,
            "opened a scalable endpoint with {tx} transmit and {rx} receive contexts"
        );
        Handle::new(endpoint, &request, context).publish(out)
    })
}

pub unsafe extern "C" fn transmit_context(
    parent: *mut fid_ep,
    index: c_int,
    attr: *mut fi_tx_attr,
    out: *mut *mut fid_ep,
    context: *mut c_void,
) -> c_int {
    // SAFETY: the endpoint, the attributes and `out` are the caller's.
    guard(|| unsafe {
        let parent = object::get::<Handle>(parent)?;
        let mut request = Request::blank(&parent.endpoint.domain)?;
        request.tx = info::copy(attr);
        if attr.is_null() {
            request.tx.op_flags = parent.tx_flags.load(Ordering::Relaxed);
        }
        let endpoint = context_of(&parent.endpoint, Role::Transmit, index, &mut request)?;
        if !attr.is_null() {
            let profile = &endpoint.profile;
            ((*attr).caps, (*attr).size) = (profile.caps & caps::TX, profile.tx_size);
            ((*attr).msg_order, _) = caps::grant_order(profile.order);
            ((*attr).inject_size, (*attr).iov_limit) = (profile.inject_size(), limits::IOVECS);
            (*attr).tclass = profile.tclass;
            (*attr).rma_iov_limit = limits::REMOTE_IOVECS * usize::from(profile.is_reliable());
        }
        Handle::new(endpoint, &request, context).publish(out)
    })
}

pub unsafe extern "C" fn receive_context(
    parent: *mut fid_ep,
    index: c_int,
    attr: *mut fi_rx_attr,
    out: *mut *mut fid_ep,
    context: *mut c_void,
) -> c_int {
    // SAFETY: the endpoint, the attributes and `out` are the caller's.
    guard(|| unsafe {
        let parent = object::get::<Handle>(parent)?;
        let mut request = Request::blank(&parent.endpoint.domain)?;
        request.rx = info::copy(attr);
        if attr.is_null() {
            request.rx.op_flags = parent.rx_flags.load(Ordering::Relaxed);
        }
        let endpoint = context_of(&parent.endpoint, Role::Receive, index, &mut request)?;
        if !attr.is_null() {
            let profile = &endpoint.profile;
            ((*attr).caps, (*attr).size) = (profile.caps & caps::RX, profile.rx_size);
            (*attr).iov_limit = limits::IOVECS;
        }
        Handle::new(endpoint, &request, context).publish(out)
    })
}
