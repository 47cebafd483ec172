//! Matching hints. Each refusal logs the hint that caused it.

use std::ffi::c_int;

use libfabric_sys::*;
use uet_bus::interface::HostInterface;
use uet_regmap::admin::EndpointFlags;

use super::{FABRIC_NAME, Request, caps, class, limits};
use crate::device;
use crate::error::Result;
use crate::hmem::foreign;
use crate::job::AuthKey;
use crate::settings::Settings;

/// As in `fi_ext_uet.h`.
const FI_PROTO_UET: u32 = 0x8055_4554;
/// The same protocol, for programs that take a negative `int` for an error, as Mercury does.
const FI_PROTO_UET_POSITIVE: u32 = FI_PROTO_UET & i32::MAX as u32;
const PROTOCOL_VERSION: u32 = 1;
/// 64 fields of one bit: any tag, and any bits ignored.
const ANY_TAG_FORMAT: u64 = 0xAAAA_AAAA_AAAA_AAAA;

/// Refuses what no interface can give. `has_classes` is the NIC's capability for traffic classes.
pub fn check(request: &Request, settings: &Settings, has_classes: bool) -> Result<()> {
    check_identity(request)?;
    check_caps(request)?;
    check_sizes(request)?;
    class::check(request, settings, has_classes)?;
    check_domain(request)
}

/// Data is ordered only where messages are, so hints with a size for that ask for its order.
pub fn imply_orders(request: &mut Request) -> Result<()> {
    let ep = &request.ep;
    for (hint, size, order) in [
        ("max_order_raw_size", ep.max_order_raw_size, FI_ORDER_RAW),
        ("max_order_war_size", ep.max_order_war_size, FI_ORDER_WAR),
        ("max_order_waw_size", ep.max_order_waw_size, FI_ORDER_WAW),
    ] {
        if size != 0 {
            ensure!(
                ep.type_ != FI_EP_DGRAM,
                FI_EINVAL,
                "hints: ep_attr.{hint} is {size}; datagrams have no order"
            );
            request.tx.msg_order |= order;
        }
    }
    Ok(())
}

/// Open MPI stages a GPU's buffers itself unless it gets `FI_HMEM`, and then fails if it cannot
/// register them. So a process that may have memory which is not served does not get it.
pub fn withhold_hmem(request: &mut Request, settings: &Settings) -> Result<()> {
    if request.domain.mr_mode & FI_MR_HMEM != 0
        && !settings.always_hmem
        && let Some(runtime) = foreign::loaded_runtime()
    {
        ensure!(
            request.all_caps() & FI_HMEM == 0,
            FI_EINVAL,
            "hints: caps has FI_HMEM, but the process has loaded {runtime}, whose memory needs \
             hmem_override_ops; set FI_UET_HMEM=on if the program has those"
        );
        request.domain.mr_mode &= !FI_MR_HMEM;
    }
    Ok(())
}

fn check_identity(request: &Request) -> Result<()> {
    let (kind, protocol) = (request.ep.type_, request.ep.protocol);
    let name = request.fabric_name.as_deref().unwrap_or(FABRIC_NAME);
    ensure!(
        name == FABRIC_NAME,
        FI_EINVAL,
        "hints: fabric_attr.name is {name}, not {FABRIC_NAME}"
    );
    ensure!(
        matches!(kind, FI_EP_UNSPEC | FI_EP_RDM | FI_EP_DGRAM),
        FI_EINVAL,
        "hints: ep_attr.type is {}; uet has FI_EP_RDM and FI_EP_DGRAM",
        if kind == FI_EP_MSG {
            "FI_EP_MSG"
        } else {
            "unknown"
        }
    );
    ensure!(
        matches!(
            protocol,
            FI_PROTO_UNSPEC | FI_PROTO_UET | FI_PROTO_UET_POSITIVE
        ),
        FI_EINVAL,
        "hints: ep_attr.protocol is {protocol:#x}, not FI_PROTO_UET"
    );
    ensure!(
        !request.has_handle,
        FI_EINVAL,
        "hints: handle is set; uet has no passive endpoints or connection requests"
    );
    Ok(())
}

fn check_caps(request: &Request) -> Result<()> {
    let Request { tx, rx, domain, .. } = request;
    let supported = caps::supported(request.ep.type_, request.api);
    for (hint, lacking) in [
        ("caps", request.caps & !supported),
        ("tx_attr.caps", tx.caps & !supported),
        ("rx_attr.caps", rx.caps & !supported),
        ("domain_attr.caps", domain.caps & !supported),
    ] {
        let names = caps::names(lacking);
        ensure!(
            lacking == 0,
            FI_EINVAL,
            "hints: {hint} has {names}, which this endpoint type lacks"
        );
    }
    let orders = if request.ep.type_ == FI_EP_DGRAM {
        0
    } else {
        caps::ORDER_ALL
    };
    for (hint, lacking) in [
        ("tx_attr.msg_order", tx.msg_order & !orders),
        ("rx_attr.msg_order", rx.msg_order & !orders),
        ("tx_attr.comp_order", tx.comp_order),
        ("rx_attr.comp_order", rx.comp_order),
        ("tx_attr.op_flags", tx.op_flags & !caps::OP_FLAGS),
        ("rx_attr.op_flags", rx.op_flags & !caps::OP_FLAGS),
    ] {
        ensure!(
            lacking == 0,
            FI_EINVAL,
            "hints: {hint} has bits {lacking:#x}, which uet lacks"
        );
    }
    Ok(())
}

fn check_sizes(request: &Request) -> Result<()> {
    macro_rules! at_most {
        ($($attr:ident $prefix:literal: $($member:ident <= $limit:expr),+;)+) => {$($(
            ensure!(
                request.$attr.$member <= $limit,
                FI_EINVAL,
                "hints: {}.{} is {}; the most is {}",
                $prefix, stringify!($member), request.$attr.$member, $limit
            );
        )+)+};
    }
    use limits::*;
    at_most! {
        tx "tx_attr": inject_size <= INJECT, size <= QUEUE, iov_limit <= IOVECS,
            rma_iov_limit <= REMOTE_IOVECS;
        rx "rx_attr": size <= QUEUE, iov_limit <= IOVECS;
        ep "ep_attr": protocol_version <= PROTOCOL_VERSION, max_msg_size <= MESSAGE,
            max_order_raw_size <= MESSAGE, max_order_war_size <= MESSAGE,
            max_order_waw_size <= MESSAGE;
        domain "domain_attr": cq_data_size <= CQ_DATA, cq_cnt <= CQS, ep_cnt <= ENDPOINTS,
            tx_ctx_cnt <= ENDPOINTS, rx_ctx_cnt <= ENDPOINTS, max_ep_stx_ctx <= ENDPOINTS,
            cntr_cnt <= COUNTERS, mr_iov_limit <= IOVECS, mr_cnt <= REGIONS,
            max_err_data <= ERROR_DATA,
            mr_key_size <= size_of::<u64>(), threading <= FI_THREAD_ENDPOINT,
            control_progress <= FI_PROGRESS_CONTROL_UNIFIED,
            data_progress <= FI_PROGRESS_CONTROL_UNIFIED, resource_mgmt <= FI_RM_ENABLED,
            av_type <= FI_AV_TABLE;
        domain_tail "domain_attr": max_ep_auth_key <= JOBS;
    }
    ensure!(
        request.ep.type_ != FI_EP_DGRAM || request.tx.rma_iov_limit == 0,
        FI_EINVAL,
        "hints: tx_attr.rma_iov_limit is set; datagrams have no RMA"
    );
    Ok(())
}

/// The most contexts of each kind that one endpoint has, and the most endpoints that share receives.
fn context_limits(has_roles: bool) -> (usize, usize) {
    match has_roles {
        true => (limits::CONTEXTS, limits::ENDPOINTS - 1),
        false => (1, 0),
    }
}

/// `has_roles` is the NIC's capability for scalable endpoints and shared receives.
pub fn check_contexts(request: &Request, has_roles: bool) -> Result<()> {
    let (Request { ep, domain, .. }, (most, sharers)) = (request, context_limits(has_roles));
    let own = |count| if count == FI_SHARED_CONTEXT { 0 } else { count };
    let shares = usize::from(ep.rx_ctx_cnt == FI_SHARED_CONTEXT);
    for (hint, asked, most) in [
        ("ep_attr.tx_ctx_cnt", own(ep.tx_ctx_cnt), most),
        ("ep_attr.rx_ctx_cnt", own(ep.rx_ctx_cnt), most),
        ("domain_attr.max_ep_tx_ctx", domain.max_ep_tx_ctx, most),
        ("domain_attr.max_ep_rx_ctx", domain.max_ep_rx_ctx, most),
        ("domain_attr.max_ep_srx_ctx", domain.max_ep_srx_ctx, sharers),
        ("the use of FI_SHARED_CONTEXT for receives", shares, sharers),
    ] {
        ensure!(
            asked <= most,
            FI_EINVAL,
            "hints: {hint} is {asked}; this NIC's most is {most}"
        );
    }
    ensure!(
        has_roles || request.all_caps() & FI_NAMED_RX_CTX == 0,
        FI_EINVAL,
        "hints: caps has FI_NAMED_RX_CTX, which this NIC lacks"
    );
    Ok(())
}

fn check_domain(request: &Request) -> Result<()> {
    let domain = &request.domain;
    ensure!(
        request.domain_tail.max_group_id == 0,
        FI_EINVAL,
        "hints: domain_attr.max_group_id is set; uet has no peer groups"
    );
    ensure!(
        domain.mr_key_size <= limits::KEY || domain.mr_mode & (FI_MR_PROV_KEY | FI_MR_BASIC) != 0,
        FI_EINVAL,
        "hints: domain_attr.mr_key_size is {}; an application's own keys have {} bytes",
        domain.mr_key_size,
        limits::KEY
    );
    ensure!(
        request.all_caps() & FI_HMEM == 0 || domain.mr_mode & FI_MR_HMEM != 0,
        FI_EINVAL,
        "hints: caps has FI_HMEM, which needs FI_MR_HMEM in domain_attr.mr_mode"
    );
    let keys_in_av = request.domain_key == AuthKey::InAddressVector;
    ensure!(
        !keys_in_av || request.api >= version(1, 20),
        FI_EINVAL,
        "hints: domain_attr.auth_key_size is FI_AV_AUTH_KEY, which needs API version 1.20"
    );
    ensure!(
        request.ep_key != AuthKey::InAddressVector
            && (!keys_in_av || request.ep_key == AuthKey::None),
        FI_EINVAL,
        "hints: FI_AV_AUTH_KEY goes in domain_attr, and ep_attr.auth_key_size must then be 0"
    );
    Ok(())
}

/// The types of endpoint that can serve a checked request, best first.
pub fn endpoint_types(request: &Request) -> Vec<fi_ep_type> {
    let lacking = request.all_caps() & !caps::supported(FI_EP_DGRAM, request.api);
    let suits_datagrams = lacking == 0 && request.order() == 0 && request.tx.rma_iov_limit == 0;
    match request.ep.type_ {
        FI_EP_UNSPEC if suits_datagrams => vec![FI_EP_RDM, FI_EP_DGRAM],
        FI_EP_UNSPEC => vec![FI_EP_RDM],
        kind => vec![kind],
    }
}

/// The numbers of one `fi_info`. Its pointers are still NULL.
pub struct Offer {
    pub caps: u64,
    pub tx: fi_tx_attr,
    pub rx: fi_rx_attr,
    pub ep: fi_ep_attr,
    pub domain: fi_domain_attr,
    pub domain_tail: fi_domain_attr_tail,
}

impl Offer {
    /// The terms for a checked request, unless the interface's datagrams are too small for it.
    pub fn new(
        request: &Request,
        kind: fi_ep_type,
        interface: &HostInterface,
        settings: &Settings,
        has_roles: bool,
    ) -> Option<Self> {
        let (largest, (order, ordering)) = match (kind, request.given) {
            (FI_EP_DGRAM, _) => (
                device::largest_datagram(interface, settings),
                caps::grant_order(0),
            ),
            (_, true) => (limits::MESSAGE, caps::grant_order(request.order())),
            (_, false) => (limits::MESSAGE, caps::grant_order(caps::ORDER_UNMIXED)),
        };
        if request.ep.max_msg_size.max(request.tx.inject_size) > largest {
            return None;
        }
        let caps = granted_caps(request, kind, has_roles && settings.shows_named_contexts);
        let memory_in_order =
            ordering.intersects(EndpointFlags::ORDER_RMA | EndpointFlags::ORDER_ALL);
        Some(Self {
            caps,
            tx: fi_tx_attr {
                caps: caps::narrow(caps, request.tx.caps, caps::TX_DIRECTIONS) & caps::TX,
                op_flags: request.tx.op_flags,
                tclass: request.tx.tclass,
                msg_order: order,
                inject_size: limits::INJECT.min(largest),
                size: request.tx.size.max(limits::DEFAULT_QUEUE),
                iov_limit: limits::IOVECS,
                rma_iov_limit: if kind == FI_EP_RDM {
                    limits::REMOTE_IOVECS
                } else {
                    0
                },
                ..Default::default()
            },
            rx: fi_rx_attr {
                caps: caps::narrow(caps, request.rx.caps, caps::RX_DIRECTIONS) & caps::RX,
                op_flags: request.rx.op_flags,
                msg_order: order,
                size: request.rx.size.max(limits::DEFAULT_QUEUE),
                iov_limit: limits::IOVECS,
                ..Default::default()
            },
            ep: ep_attr(request, kind, largest, memory_in_order),
            domain: domain_attr(request, caps, settings, has_roles),
            domain_tail: fi_domain_attr_tail {
                max_ep_auth_key: limits::JOBS,
                max_group_id: 0,
                max_cntr_value: u64::MAX,
                max_err_cntr_value: u64::MAX,
            },
        })
    }
}

fn granted_caps(request: &Request, kind: fi_ep_type, shows_named_contexts: bool) -> u64 {
    let mut asked =
        request.caps | request.all_caps() & !(caps::TX_DIRECTIONS | caps::RX_DIRECTIONS);
    // An application that asks for everything, and will pass descriptors, can have this too.
    if asked == 0 && request.domain.mr_mode & FI_MR_HMEM != 0 {
        asked |= FI_HMEM;
    }
    // MPICH uses scalable endpoints if the answer to NULL hints has this, and otherwise never.
    if !request.given && shows_named_contexts {
        asked |= FI_NAMED_RX_CTX;
    }
    caps::grant(asked, caps::supported(kind, request.api))
}

fn ep_attr(request: &Request, kind: fi_ep_type, largest: usize, in_order: bool) -> fi_ep_attr {
    let ordered = if in_order { largest } else { 0 };
    fi_ep_attr {
        type_: kind,
        protocol: match request.ep.protocol {
            FI_PROTO_UNSPEC => FI_PROTO_UET,
            asked => asked,
        },
        protocol_version: PROTOCOL_VERSION,
        max_msg_size: largest,
        max_order_raw_size: ordered,
        max_order_war_size: ordered,
        max_order_waw_size: ordered,
        mem_tag_format: match (kind, request.ep.mem_tag_format) {
            (FI_EP_DGRAM, _) => 0,
            (_, 0) => ANY_TAG_FORMAT,
            (_, asked) => asked,
        },
        tx_ctx_cnt: request.ep.tx_ctx_cnt.max(1),
        rx_ctx_cnt: request.ep.rx_ctx_cnt.max(1),
        auth_key_size: request.ep.auth_key_size,
        ..Default::default()
    }
}

fn domain_attr(
    request: &Request,
    caps: u64,
    settings: &Settings,
    has_roles: bool,
) -> fi_domain_attr {
    let (asked, (contexts, sharers)) = (&request.domain, context_limits(has_roles));
    // Every model is served, so the application gets the one that it names.
    let or = |asked: u32, default: u32| if asked == 0 { default } else { asked };
    fi_domain_attr {
        domain: asked.domain,
        threading: or(asked.threading, FI_THREAD_SAFE),
        control_progress: or(asked.control_progress, FI_PROGRESS_AUTO),
        data_progress: or(asked.data_progress, FI_PROGRESS_AUTO),
        resource_mgmt: or(asked.resource_mgmt, FI_RM_ENABLED),
        // FI_AV_UNSPEC in an answer says that both types are served.
        av_type: if request.given {
            asked.av_type
        } else {
            FI_AV_TABLE
        },
        mr_mode: mr_mode(request, caps, settings),
        mr_key_size: asked.mr_key_size.max(limits::KEY),
        cq_data_size: limits::CQ_DATA,
        cq_cnt: limits::CQS,
        ep_cnt: limits::ENDPOINTS,
        tx_ctx_cnt: limits::ENDPOINTS,
        rx_ctx_cnt: limits::ENDPOINTS,
        max_ep_tx_ctx: contexts,
        max_ep_rx_ctx: contexts,
        max_ep_stx_ctx: limits::ENDPOINTS * usize::from(request.wants_shared_transmit()),
        max_ep_srx_ctx: sharers,
        cntr_cnt: limits::COUNTERS,
        mr_iov_limit: limits::IOVECS,
        caps: caps::REACH | (asked.caps | caps & (FI_AV_USER_ID | FI_SHARED_AV)) & caps::DOMAIN,
        auth_key_size: asked.auth_key_size,
        max_err_data: limits::ERROR_DATA,
        mr_cnt: limits::REGIONS,
        tclass: asked.tclass,
        ..Default::default()
    }
}

/// The bits in the hints are offers, of which few are taken up.
fn mr_mode(request: &Request, caps: u64, settings: &Settings) -> c_int {
    let offered = if request.given {
        request.domain.mr_mode
    } else {
        FI_MR_ENDPOINT
    };
    if request.basic_regions() {
        return FI_MR_BASIC;
    }
    if request.api < version(1, 5) || offered == FI_MR_SCALABLE {
        return FI_MR_SCALABLE;
    }
    let take = |bit: c_int, wanted: bool| if wanted { offered & bit } else { 0 };
    take(FI_MR_ENDPOINT, !settings.domain_wide_regions)
        | take(FI_MR_ALLOCATED, settings.device.pins_regions())
        | take(FI_MR_HMEM, caps & FI_HMEM != 0)
        | take(FI_MR_PROV_KEY, request.domain.mr_key_size > limits::KEY)
}
