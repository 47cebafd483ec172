//! What an endpoint's `fi_info` fixes for its whole life.

use libfabric_sys::*;
use uet_driver::EndpointSpec;
use uet_regmap::admin::{EndpointFlags, EndpointKind};
use uet_regmap::descriptor::{RxDescriptor, TxDescriptor};
use uet_regmap::ids::JobId;

use crate::address::Address;
use crate::domain::Domain;
use crate::error::Result;
use crate::info::{self, Request, caps, limits};

pub struct Profile {
    kind: EndpointKind,
    pub caps: u64,
    pub ordering: EndpointFlags,
    /// The job of the endpoint's own `auth_key`.
    pub job: Option<JobId>,
    pub largest: usize,
    pub tx_size: usize,
    pub rx_size: usize,
}

impl Profile {
    pub fn new(domain: &Domain, request: &Request) -> Result<Self> {
        info::check(request, &domain.settings)?;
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
        Ok(Self {
            kind,
            caps: caps::narrow(caps, request.rx.caps, caps::RX_DIRECTIONS),
            ordering: caps::grant_order(request.order()).1,
            job,
            largest,
            tx_size: request.tx.size.max(limits::DEFAULT_QUEUE),
            rx_size: request.rx.size.max(limits::DEFAULT_QUEUE),
        })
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
        let segments = limits::IOVECS as u8;
        let spec = EndpointSpec {
            kind: self.kind,
            placement: domain.settings.device.placement(wanted, domain.format),
            port: address.port,
            pid: address.pid,
            index: address.index,
            tx_units: self.tx_size as u32
                * TxDescriptor {
                    segments,
                    ..Default::default()
                }
                .units(),
            rx_units: self.rx_size as u32
                * RxDescriptor {
                    segments,
                    ..Default::default()
                }
                .units(),
        };
        Ok(uet_driver::Endpoint::create(&domain.context, &spec)?)
    }
}
