//! The choice of bus, by `FI_UET_DEVICE`. Nothing else in the provider knows which is in use.

use std::ffi::CStr;
use std::sync::Arc;

use uet_bus::embedded;
use uet_bus::link::HostLink;
use uet_driver::Device;
use uet_regmap::admin::Placement;
use uet_regmap::ids::JobId;

use crate::address::{Address, Format};
use crate::error::{Errno, Result};
use crate::settings::{self, Settings};

#[derive(Clone, Debug, Default)]
pub enum DeviceChoice {
    /// One software NIC per domain, inside the process.
    #[default]
    Embedded,
}

impl DeviceChoice {
    pub const HELP: &CStr =
        c"The NIC to use. embedded: a software NIC inside the process (default: embedded)";
    pub const ACCEPTED: &str = "embedded";

    pub fn parse(text: &str) -> Option<Self> {
        text.eq_ignore_ascii_case("embedded")
            .then_some(Self::Embedded)
    }

    /// The address that a node and a service stand for: `resolved` has the service as its port.
    pub fn service_address(&self, resolved: Address) -> Address {
        resolved
    }

    /// How an endpoint that asked for the address `wanted` is placed.
    pub fn placement(&self, wanted: Option<&Address>, format: Format) -> Placement {
        // A socket address has no room for a PIDonFEP or an index, so it needs a whole port.
        match wanted.is_some_and(|address| address.endpoint.port != 0) || format != Format::Native {
            true => Placement::OWN_PORT,
            false => Placement::ANY,
        }
    }
}

/// The links that domains can be opened on, best first. It starts nothing.
pub fn links(settings: &Settings) -> Result<Vec<HostLink>> {
    let all = uet_bus::link::list().map_err(|cause| Errno::of_io("list the interfaces", &cause))?;
    match &settings.iface {
        Some(choice) => uet_bus::link::choose(&all, choice)
            .map_err(|accepted| settings::invalid("IFACE", choice, &accepted.to_string())),
        None => Ok(all),
    }
}

/// The largest datagram that a device opened on `link` will send.
pub fn largest_datagram(link: &HostLink) -> usize {
    embedded::largest_payload(&embedded_link(link)) as usize
}

pub fn open(settings: &Settings, link: &HostLink) -> Result<Arc<Device>> {
    let bus = match settings.device {
        DeviceChoice::Embedded => embedded::open(embedded::Config {
            default_job: settings.job.unwrap_or(JobId::FALLBACK),
            timeout: settings.timeout,
            ..embedded::Config::new(embedded_link(link))
        }),
    };
    let action = || format!("start the NIC on {} ({})", link.name, link.ip);
    Ok(Device::open(
        bus.map_err(|cause| Errno::of_io(&action(), &cause))?,
    )?)
}

fn embedded_link(link: &HostLink) -> embedded::Link {
    embedded::Link {
        ip: link.ip,
        scope_id: link.scope_id,
        mtu: link.mtu,
        speed_mbps: link.speed_mbps,
    }
}
