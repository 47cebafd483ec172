//! The choice of bus, by `FI_UET_DEVICE`. Nothing else in the provider knows which is in use.

use std::ffi::CStr;
use std::path::Path;
use std::sync::Arc;

use uet_bus::interface::HostInterface;
use uet_bus::{DeviceName, embedded, rails, shared, vfio};
use uet_driver::{Bus, Device};
use uet_regmap::address::STANDARD_PORT;
use uet_regmap::admin::Placement;
use uet_regmap::ids::JobId;
use uet_regmap::registers::Capabilities;

use crate::address::{Address, Format};
use crate::error::{Errno, Result};
use crate::settings::{self, Settings};

#[derive(Clone, Debug, Default)]
pub struct DeviceChoice(DeviceName);

impl DeviceChoice {
    pub const HELP: &CStr = c"The NIC to use. embedded: a software NIC inside the process. \
        shared, or the path of a socket: the NIC that uet-nicd runs for the host. \
        A PCI address such as 0000:3b:00.0: that function, through VFIO (default: embedded)";
    pub const ACCEPTED: &str = DeviceName::ACCEPTED;

    pub fn parse(text: &str) -> Option<Self> {
        DeviceName::parse(text).map(Self)
    }

    /// Whether the NIC sends through this process's IP stack, whose routes then say what it reaches.
    pub fn uses_host_routes(&self) -> bool {
        self.0 == DeviceName::Embedded
    }

    /// The NIC's code points, if they are this process's to say.
    pub fn code_points(&self, wire: &embedded::WireOptions) -> Option<embedded::Dscp> {
        (self.0 == DeviceName::Embedded).then_some(wire.dscp)
    }

    /// Whether the NIC writes to this process's standard error by itself.
    pub fn writes_warnings(&self) -> bool {
        self.0 == DeviceName::Embedded
    }

    /// Whether a region keeps the pages that it had when it was enabled.
    pub fn pins_regions(&self) -> bool {
        matches!(self.0, DeviceName::Pci(_))
    }

    /// Whether the NIC is one fabric endpoint, whose processes are told apart by PIDonFEP.
    pub fn is_shared(&self) -> bool {
        matches!(self.0, DeviceName::Shared(_))
    }

    /// The address that a node and a service stand for: `resolved` has the service as its port.
    pub fn service_address(&self, mut resolved: Address) -> Address {
        let endpoint = &mut resolved.endpoint;
        if self.is_shared() && endpoint.port != 0 {
            (endpoint.pid, endpoint.port) = (endpoint.port % shared::SERVICE_PIDS, STANDARD_PORT);
        }
        resolved
    }

    /// Whether an endpoint with this source is open on every address of the host.
    pub fn is_wildcard(&self, source: &Address) -> bool {
        self.uses_host_routes() && source.ip().is_unspecified() && source.endpoint.port != 0
    }

    /// How an endpoint that asked for the address `wanted` is placed.
    pub fn placement(&self, wanted: Option<&Address>, format: Format) -> Placement {
        let has_port = wanted.is_some_and(|address| address.endpoint.port != 0);
        // A socket address has no room for a PIDonFEP or an index, so it needs a whole port.
        match has_port || format.is_socket() {
            true if self.is_shared() && has_port => Placement::NAMED,
            true if self.is_shared() => Placement::FREE_NAME,
            true if wanted.is_some_and(|address| self.is_wildcard(address)) => {
                Placement::WILDCARD_PORT
            }
            true => Placement::OWN_PORT,
            false => Placement::ANY,
        }
    }
}

/// The interfaces that domains can be opened on, best first. It leaves nothing open.
pub fn interfaces(settings: &Settings) -> Result<Vec<HostInterface>> {
    if let DeviceName::Pci(address) = settings.device.0 {
        return Ok(vec![vfio::interface(address).map_err(cannot_use)?]);
    } else if let DeviceName::Shared(socket) = &settings.device.0 {
        let daemon = shared::Connection::open(socket).map_err(cannot_use)?;
        let interface = daemon.interface().clone();
        daemon.close();
        return Ok(vec![interface]);
    }
    let all = host_interfaces()?;
    match &settings.iface {
        Some(choice) => uet_bus::interface::choose(&all, choice)
            .map_err(|accepted| settings::invalid("IFACE", choice, &accepted.to_string())),
        None => Ok(all),
    }
}

fn host_interfaces() -> Result<Vec<HostInterface>> {
    uet_bus::interface::list().map_err(|cause| Errno::of_io("list the interfaces", &cause))
}

fn choose_rails(settings: &Settings, home: &HostInterface) -> Result<Vec<embedded::Interface>> {
    let choice = settings.rails.as_deref();
    let keeps_to_home = settings.iface.is_some() || settings.wire.links.is_raw();
    let chosen = rails::choose(&host_interfaces()?, home, choice, keeps_to_home);
    let chosen = chosen.map_err(|known| {
        settings::invalid(
            "RAILS",
            choice.unwrap_or_default(),
            &format!("auto, off, or {known}"),
        )
    })?;
    for rail in &chosen {
        log!(
            FI_LOG_INFO,
            "{} has a rail on {} ({})",
            home.name,
            rail.name,
            rail.ip
        );
    }
    Ok(rails::interfaces(&chosen))
}

/// What `fi_getinfo` must know of a NIC before any domain is open.
pub struct Probe {
    /// It has scalable endpoints and shared receives.
    pub has_roles: bool,
    pub has_classes: bool,
    /// It knows [`Placement::FREE_NAME`].
    pub has_free_names: bool,
    /// Opening a PCI function resets it, so one opening serves the whole call.
    _function: Option<Arc<Device>>,
}

impl Probe {
    pub fn new(settings: &Settings) -> Result<Self> {
        // What every software NIC has from ABI 1.1.
        let recent =
            Capabilities::ENDPOINT_ROLES | Capabilities::TRAFFIC_CLASSES | Capabilities::FREE_NAMES;
        let (capabilities, _function) = match &settings.device.0 {
            DeviceName::Embedded => (recent, None),
            DeviceName::Pci(address) => {
                let device = vfio::device(*address).map_err(cannot_use)?;
                (device.capabilities(), Some(device))
            }
            DeviceName::Shared(socket) => {
                let daemon = shared::Connection::open(socket).map_err(cannot_use)?;
                let is_recent = daemon.minor_version() >= 1;
                daemon.close();
                (
                    if is_recent {
                        recent
                    } else {
                        Capabilities::empty()
                    },
                    None,
                )
            }
        };
        Ok(Self {
            has_roles: capabilities.contains(Capabilities::ENDPOINT_ROLES),
            has_classes: capabilities.contains(Capabilities::TRAFFIC_CLASSES),
            has_free_names: capabilities.contains(Capabilities::FREE_NAMES),
            _function,
        })
    }
}

pub fn has_roles(device: &Device) -> bool {
    device.capabilities().contains(Capabilities::ENDPOINT_ROLES)
}

/// The largest datagram that a device opened on `interface` will send.
pub fn largest_datagram(interface: &HostInterface, settings: &Settings) -> usize {
    embedded::largest_payload(&interface.into(), &settings.wire) as usize
}

pub fn open(settings: &Settings, interface: &HostInterface) -> Result<Arc<Device>> {
    let bus = match &settings.device.0 {
        DeviceName::Pci(address) => return vfio::device(*address).map_err(cannot_use),
        DeviceName::Shared(socket) => Ok(attach(socket, settings)?),
        DeviceName::Embedded => embedded::open(embedded::Config {
            default_job: settings.job.unwrap_or(JobId::FALLBACK),
            rails: choose_rails(settings, interface)?,
            timeout: settings.timeout,
            capture: settings.capture.clone(),
            wire: settings.wire,
            quiet: settings.quiet,
            ..embedded::Config::new(interface.into())
        }),
    };
    let action = || format!("start the NIC on {} ({})", interface.name, interface.ip);
    Ok(Device::open(
        bus.map_err(|cause| Errno::of_io(&action(), &cause))?,
    )?)
}

fn attach(socket: &Path, settings: &Settings) -> Result<Arc<dyn Bus>> {
    // A client that asks for TSS is refused by a daemon without it.
    let has_effect =
        |name| name == "PROTECTION" && settings.wire.protection == embedded::ProtectionMode::Tss;
    for name in settings::OF_THE_NIC
        .into_iter()
        .filter(|&name| settings::is_set(name) && !has_effect(name))
    {
        log!(
            FI_LOG_WARN,
            "FI_UET_{name} has no effect on a client of a shared NIC; give it to uet-nicd"
        );
    }
    shared::open(socket, settings.job)
        .map_err(|cause| Errno::of_io("attach to the shared NIC", &cause))
}

fn cannot_use(cause: std::io::Error) -> Errno {
    Errno::of_io("use FI_UET_DEVICE", &cause)
}
