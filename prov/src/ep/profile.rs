//! What an endpoint's `fi_info` fixes for its whole life.

use libfabric_sys::*;
use uet_driver::EndpointSpec;
use uet_regmap::admin::{EndpointKind, EndpointRole, Placement};
use uet_regmap::descriptor::{RxDescriptor, TxDescriptor};
use uet_regmap::ids::{EndpointId, JobId};

use crate::address::{Address, LAST_SOCKET_INDEX};
use crate::domain::Domain;
use crate::error::Result;
use crate::info::{self, Request, caps, class, limits};

/// The part that an endpoint plays.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// An ordinary endpoint, which may take its receives from a shared context.
    Whole {
        shares_receives: bool,
    },
    /// With its counts of contexts.
    Scalable {
        tx: u16,
        rx: u16,
    },
    /// A context, with its index.
    Transmit(u16),
    Receive(u16),
    SharedReceive,
}

#[derive(Clone)]
pub struct Profile {
    kind: EndpointKind,
    pub role: Role,
    pub caps: u64,
    /// Those of `caps` that can be posted to it.
    pub posts: u64,
    /// The `msg_order` that was asked for.
    pub order: u64,
    pub tclass: u32,
    /// The job of the endpoint's own `auth_key`.
    pub job: Option<JobId>,
    pub largest: usize,
    pub tx_size: usize,
    pub rx_size: usize,
}

impl Profile {
    pub fn new(domain: &Domain, request: &Request, role: Role) -> Result<Self> {
        info::check(request, &domain.settings, domain.has_classes)?;
        info::check_contexts(request, domain.has_roles)?;
        let (kind, largest) = match request.ep.type_ {
            FI_EP_DGRAM => (
                EndpointKind::DATAGRAM,
                domain.context.device().link().payload as usize,
            ),
            _ => (EndpointKind::RELIABLE, limits::MESSAGE),
        };
        let caps = caps::grant(request.caps, caps::supported(request.ep.type_, request.api));
        let caps = caps::narrow(caps, request.tx.caps, caps::TX_DIRECTIONS);
        let job = request.ep_key.job()?;
        ensure!(
            job.is_none() || !domain.keys_in_av,
            FI_EINVAL,
            "with FI_AV_AUTH_KEY an endpoint takes no auth_key"
        );
        let profile = Self {
            kind,
            role,
            caps: caps::narrow(caps, request.rx.caps, caps::RX_DIRECTIONS),
            posts: 0,
            order: request.order(),
            tclass: class::or_inherited(request.tx.tclass, domain.tclass),
            job,
            largest,
            tx_size: request.tx.size.max(limits::DEFAULT_QUEUE),
            rx_size: request.rx.size.max(limits::DEFAULT_QUEUE),
        };
        Ok(profile.cut_to_role())
    }

    /// The profile of a context of this scalable endpoint, whose own attributes are in `request`.
    pub fn of_context(&self, request: &Request, role: Role) -> Self {
        let caps = caps::narrow(self.caps, request.tx.caps, caps::TX_DIRECTIONS);
        let profile = Self {
            role,
            caps: caps::narrow(caps, request.rx.caps, caps::RX_DIRECTIONS),
            order: self.order | request.order(),
            tclass: class::or_inherited(request.tx.tclass, self.tclass),
            tx_size: self.tx_size.max(request.tx.size),
            rx_size: self.rx_size.max(request.rx.size),
            ..self.clone()
        };
        profile.cut_to_role()
    }

    fn cut_to_role(mut self) -> Self {
        self.caps &= match self.role {
            Role::Transmit(_) => !caps::RX_DIRECTIONS,
            Role::Receive(_) | Role::SharedReceive => !caps::TX_DIRECTIONS,
            _ => u64::MAX,
        };
        self.posts = match self.role {
            Role::Scalable { .. } => 0,
            Role::Whole {
                shares_receives: true,
            } => self.caps & !FI_RECV,
            _ => self.caps,
        };
        self
    }

    /// Whether operations end in queues and counters of its own.
    pub fn reports(&self) -> bool {
        !matches!(self.role, Role::Scalable { .. } | Role::SharedReceive)
    }

    pub fn endpoint_type(&self) -> fi_ep_type {
        if self.is_reliable() {
            FI_EP_RDM
        } else {
            FI_EP_DGRAM
        }
    }

    pub fn is_reliable(&self) -> bool {
        self.kind == EndpointKind::RELIABLE
    }

    pub fn inject_size(&self) -> usize {
        self.largest.min(limits::INJECT)
    }

    /// Makes the device's endpoint, at the address `wanted` if that has a port.
    pub fn create(
        &self,
        domain: &Domain,
        wanted: Option<&Address>,
    ) -> Result<uet_driver::Endpoint> {
        let own = domain.interface.ip;
        if let Some(ip) = wanted.map(Address::ip).filter(|ip| !ip.is_unspecified()) {
            ensure!(
                ip == own,
                FI_EADDRNOTAVAIL,
                "the endpoint asks for {ip}, but its domain has {own}"
            );
        }
        let address = wanted.map(|address| address.endpoint).unwrap_or_default();
        let placement = domain.settings.device.placement(wanted, domain.format);
        let own_place = EndpointSpec {
            placement,
            port: address.port,
            pid: address.pid,
            index: match placement {
                Placement::FREE_NAME => LAST_SOCKET_INDEX,
                _ => address.index,
            },
            ..self.rings()
        };
        let spec = match self.role {
            Role::Scalable { rx, .. } => EndpointSpec {
                role: EndpointRole::SCALABLE,
                indices: rx,
                ..own_place
            },
            Role::SharedReceive => EndpointSpec {
                role: EndpointRole::SHARED_RECEIVE,
                ..self.rings()
            },
            _ => own_place,
        };
        Ok(uet_driver::Endpoint::create(&domain.context, &spec)?)
    }

    /// Makes the device's endpoint for a context of `parent`.
    pub fn create_in(&self, domain: &Domain, parent: EndpointId) -> Result<uet_driver::Endpoint> {
        let (role, index) = match self.role {
            Role::Receive(index) => (EndpointRole::RECEIVE, index),
            _ => (EndpointRole::TRANSMIT, 0),
        };
        let spec = EndpointSpec {
            role,
            parent,
            index,
            ..self.rings()
        };
        Ok(uet_driver::Endpoint::create(&domain.context, &spec)?)
    }

    /// A ring to which nothing can be posted is as small as the device allows.
    fn rings(&self) -> EndpointSpec {
        let segments = limits::IOVECS as u8;
        let units = |directions, size: usize, each: u32| match self.posts & directions {
            0 => 0,
            _ => size as u32 * each,
        };
        let transmit = TxDescriptor {
            segments,
            ..Default::default()
        };
        let receive = RxDescriptor {
            segments,
            ..Default::default()
        };
        EndpointSpec {
            kind: self.kind,
            tx_units: units(caps::TX_DIRECTIONS, self.tx_size, transmit.units()),
            rx_units: units(FI_RECV, self.rx_size, receive.units()),
            ..Default::default()
        }
    }
}
