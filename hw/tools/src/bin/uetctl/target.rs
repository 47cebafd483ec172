//! The device that a command works on.

use std::sync::Arc;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, anyhow, bail};
use clap::Args;
use uet_bus::interface::{self, HostInterface};
use uet_bus::vfio::VfioBus;
use uet_bus::{DeviceName, embedded, inspect, shared};
use uet_driver::{Bus, RegisterPage};

#[derive(Args)]
pub struct Choice {
    /// The device: embedded, shared, a socket's path or a PCI address [default: $FI_UET_DEVICE, else embedded]
    #[arg(long, short)]
    device: Option<String>,
    /// The embedded NIC's interface [default: $FI_UET_IFACE, else the best one]
    #[arg(long, short, value_name = "NAME")]
    iface: Option<String>,
}

/// As in the provider, an empty setting counts as unset.
fn or_setting(option: &Option<String>, name: &str) -> Option<String> {
    option
        .clone()
        .or_else(|| env::var(name).ok())
        .filter(|value| !value.is_empty())
}

impl Choice {
    /// The provider's settings that would make the same choice.
    pub fn settings(&self) -> impl Iterator<Item = (&str, &String)> {
        let options = [
            ("FI_UET_DEVICE", &self.device),
            ("FI_UET_IFACE", &self.iface),
        ];
        options
            .into_iter()
            .filter_map(|(name, value)| Some((name, value.as_ref()?)))
    }

    pub fn name(&self) -> Result<DeviceName> {
        let Some(text) = or_setting(&self.device, "FI_UET_DEVICE") else {
            return Ok(DeviceName::Embedded);
        };
        DeviceName::parse(&text).with_context(|| {
            format!(
                "no device is called {text}; --device and FI_UET_DEVICE take: {}",
                DeviceName::ACCEPTED
            )
        })
    }

    pub fn open(&self) -> Result<Arc<dyn Bus>> {
        Ok(match self.name()? {
            DeviceName::Embedded => {
                let interface = self.interface()?;
                let capture = or_setting(&None, "FI_UET_PCAP").map(Into::into);
                let links = or_setting(&None, "FI_UET_LINKS").map(|text| text.parse());
                let wire = embedded::WireOptions {
                    links: links
                        .transpose()
                        .context("FI_UET_LINKS is not valid")?
                        .unwrap_or_default(),
                    ..Default::default()
                };
                embedded::open(embedded::Config {
                    capture,
                    wire,
                    ..embedded::Config::new((&interface).into())
                })
                .with_context(|| format!("cannot start the embedded NIC on {}", interface.name))?
            }
            DeviceName::Shared(socket) => shared::open(&socket, None)?,
            DeviceName::Pci(address) => Arc::new(VfioBus::open(address)?),
        })
    }

    /// As [`Self::open`], with a limit on each wait for a daemon.
    pub fn open_with_timeout(&self, timeout: Duration) -> Result<Arc<dyn Bus>> {
        let DeviceName::Shared(socket) = self.name()? else {
            return self.open();
        };
        let connection = shared::Connection::open_with_timeout(&socket, timeout)?;
        Ok(shared::attach(connection, None)?)
    }

    fn interface(&self) -> Result<HostInterface> {
        let mut interfaces = interface::list().context("cannot list the interfaces")?;
        if let Some(choice) = or_setting(&self.iface, "FI_UET_IFACE") {
            interfaces = interface::choose(&interfaces, &choice).map_err(|accepted| {
                anyhow!("no interface is called {choice}; --iface and FI_UET_IFACE take {accepted}")
            })?;
        }
        interfaces
            .into_iter()
            .next()
            .context("no interface is up and has an IP address")
    }
}

/// The devices that a process has open.
pub fn pages_of(pid: u32) -> Result<Vec<RegisterPage>> {
    let pages = inspect::register_pages(pid).with_context(|| cannot_look_into(pid))?;
    if pages.is_empty() {
        bail!("process {pid} has no UET device open; for uet-nicd, use --device shared");
    }
    Ok(pages.into_iter().map(RegisterPage::new).collect())
}

pub fn cannot_look_into(pid: u32) -> String {
    format!("cannot look into process {pid}, which must be yours unless you are root")
}

pub fn command_of(pid: u32) -> String {
    let line = fs::read(format!("/proc/{pid}/comm")).unwrap_or_default();
    String::from_utf8_lossy(&line).trim_end().to_owned()
}
