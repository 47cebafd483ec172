//! The device that a command works on.

use std::sync::Arc;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, anyhow, bail};
use clap::Args;
use uet_bus::embedded::BadOption;
use uet_bus::interface::{self, HostInterface};
use uet_bus::vfio::VfioBus;
use uet_bus::{DeviceName, embedded, inspect, rails, shared};
use uet_driver::{Bus, RegisterPage};
use uet_regmap::ids::JobId;
use uet_tss::Keyring;

use crate::key;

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
pub fn or_setting(option: &Option<String>, name: &str) -> Option<String> {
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

    /// The keys that a job would give this device. A shared NIC has its own.
    pub fn keyring(&self) -> Result<Option<Keyring>> {
        match self.name()? {
            DeviceName::Shared(_) => Ok(None),
            _ => Ok(key::setting::keys()?.map(|(_, keyring)| keyring)),
        }
    }

    pub fn open(&self) -> Result<Arc<dyn Bus>> {
        self.open_in(JobId::FALLBACK)
    }

    fn open_in(&self, default_job: JobId) -> Result<Arc<dyn Bus>> {
        Ok(match self.name()? {
            DeviceName::Embedded => {
                let interface = best_interface(&self.iface)?;
                let capture = or_setting(&None, "FI_UET_PCAP").map(Into::into);
                let wire = embedded::WireOptions {
                    links: setting("FI_UET_LINKS", str::parse)?,
                    protection: key::setting::protection()?.unwrap_or_default(),
                    ..Default::default()
                };
                embedded::open(embedded::Config {
                    capture,
                    default_job,
                    wire,
                    ..embedded::Config::new((&interface).into())
                })
                .with_context(|| format!("cannot start the embedded NIC on {}", interface.name))?
            }
            DeviceName::Shared(socket) => shared::open(&socket, None)?,
            DeviceName::Pci(address) => Arc::new(VfioBus::open(address)?),
        })
    }

    /// Those that a job's embedded NIC on `home` would have.
    pub fn rails(&self, home: &HostInterface) -> Result<Vec<embedded::Interface>> {
        rails(home, &self.iface)
    }

    /// As [`Self::open`], with a limit on each wait for a daemon, and a job for an embedded NIC.
    pub fn open_to_test(&self, timeout: Duration, job: Option<JobId>) -> Result<Arc<dyn Bus>> {
        let DeviceName::Shared(socket) = self.name()? else {
            return self.open_in(job.unwrap_or(JobId::FALLBACK));
        };
        let connection = shared::Connection::open_with_timeout(&socket, timeout)?;
        Ok(shared::attach(connection, None)?)
    }
}

/// A setting of the wire, as the provider reads it.
pub fn setting<T: Default>(name: &str, parse: fn(&str) -> Result<T, BadOption>) -> Result<T> {
    let parsed = or_setting(&None, name).map(|text| parse(text.trim()));
    let parsed = (parsed.transpose()).with_context(|| format!("{name} is not valid"))?;
    Ok(parsed.unwrap_or_default())
}

/// Those that `--iface` or FI_UET_IFACE allow, best first, and whether either was given.
pub fn interfaces(option: &Option<String>) -> Result<(Vec<HostInterface>, bool)> {
    let all = interface::list().context("cannot list the interfaces")?;
    let Some(choice) = or_setting(option, "FI_UET_IFACE") else {
        return Ok((all, false));
    };
    let chosen = interface::choose(&all, &choice).map_err(|accepted| {
        anyhow!("no interface is called {choice}; --iface and FI_UET_IFACE take {accepted}")
    })?;
    Ok((chosen, true))
}

pub fn best_interface(option: &Option<String>) -> Result<HostInterface> {
    (interfaces(option)?.0.into_iter().next()).context("no interface is up and has an IP address")
}

/// Those that FI_UET_RAILS gives a NIC on `home`.
pub fn rails(home: &HostInterface, iface: &Option<String>) -> Result<Vec<embedded::Interface>> {
    let (choice, was_named) = (or_setting(&None, "FI_UET_RAILS"), interfaces(iface)?.1);
    let chosen = rails::choose(&interface::list()?, home, choice.as_deref(), was_named)
        .map_err(|known| anyhow!("FI_UET_RAILS takes auto, off, or {known}"))?;
    Ok(rails::interfaces(&chosen))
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
