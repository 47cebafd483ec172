//! `FI_UET_PROTECTION=tss`: the key file, and making sure that the NIC really protects its packets.

use std::fmt::Display;
use std::sync::Arc;

use libfabric_sys::*;
use uet_bus::embedded::ProtectionMode;
use uet_bus::key_watch::{self, KeyWatch};
use uet_driver::{Device, InstalledKeys};
use uet_regmap::ids::JobId;
use uet_regmap::registers::Capabilities;
use uet_tss::Keyring;
use uet_tss::file::WatchedFile;

use crate::error::{Errno, Result};
use crate::settings::{self, Settings};

pub struct KeyFile {
    file: WatchedFile,
    keyring: Keyring,
}

/// MPI may go on with another provider, in clear, and shows no log. So this goes to stderr too.
fn refuse(settings: &Settings, code: i32, cause: impl Display) -> Errno {
    warn(settings.quiet, &cause);
    errno!(code, "{cause}")
}

fn warn(quiet: bool, text: impl Display) {
    if !quiet {
        let pid = std::process::id();
        uet_bus::stderr::write_line(format_args!("uet: process {pid}: {text}"));
    }
}

impl KeyFile {
    /// None if this process is to hold no key.
    pub fn open(settings: &Settings) -> Result<Option<Self>> {
        if settings.device.is_shared() {
            return Ok(None);
        }
        let protection = settings::is_set("PROTECTION").then_some(settings.wire.protection);
        let needed = key_watch::needed_file(protection, settings.key_file.as_deref())
            .map_err(|cause| refuse(settings, FI_EINVAL, cause))?;
        let opened = (needed.map(WatchedFile::open).transpose())
            .map_err(|cause| refuse(settings, FI_EKEYREJECTED, cause))?;
        Ok(opened.map(|(file, keyring)| Self { file, keyring }))
    }

    pub fn default_job(&self) -> Option<JobId> {
        self.keyring.default_job()
    }

    /// Gives the device the keys, now and after each change of the file.
    pub fn install(self, device: &Arc<Device>, settings: &Settings) -> Result<KeyWatch> {
        if !device.capabilities().contains(Capabilities::KEY_COMMANDS) {
            let cause = "the device takes no keys from FI_UET_KEY_FILE";
            return Err(refuse(settings, FI_ENOSYS, cause));
        }
        let (device, quiet, mut installed) =
            (device.clone(), settings.quiet, InstalledKeys::default());
        installed.replace(&device, &self.keyring)?;
        let watch = KeyWatch::start(self.file, move |keyring| match keyring {
            Ok(keyring) => (installed.replace(&device, &keyring)).unwrap_or_else(|cause| {
                warn(quiet, format_args!("cannot set the new keys: {cause}"))
            }),
            Err(cause) => warn(quiet, format_args!("the old keys stay in use: {cause}")),
        });
        watch.map_err(|cause| Errno::of_io("watch the key file", &cause))
    }
}

/// Fails if TSS was asked for and the device would send in clear.
pub fn require(device: &Device, settings: &Settings) -> Result<()> {
    let has_tss = device.capabilities().contains(Capabilities::TSS);
    let is_implied = settings.key_file.is_some() && !settings::is_set("PROTECTION");
    let cause = match settings.device.is_shared() {
        _ if has_tss => return Ok(()),
        true if is_implied => {
            "FI_UET_KEY_FILE is set, but uet-nicd runs without `--protection tss`"
        }
        _ if settings.wire.protection != ProtectionMode::Tss => return Ok(()),
        true => "FI_UET_PROTECTION is tss, but uet-nicd runs without `--protection tss`",
        false => "FI_UET_PROTECTION is tss, but the device does not protect its packets with TSS",
    };
    Err(refuse(settings, FI_ENOSYS, cause))
}
