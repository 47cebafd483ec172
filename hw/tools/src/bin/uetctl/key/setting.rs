//! FI_UET_PROTECTION and FI_UET_KEY_FILE, as the provider reads them.

use std::env;
use std::path::PathBuf;

use anyhow::{Result, anyhow};
use uet_bus::embedded::ProtectionMode;
use uet_bus::key_watch;
use uet_tss::Keyring;
use uet_tss::file::WatchedFile;

use crate::target;

pub const KEY_FILE: &str = "FI_UET_KEY_FILE";

/// None if it is unset.
pub fn protection() -> Result<Option<ProtectionMode>> {
    target::setting("FI_UET_PROTECTION", |text| text.parse().map(Some))
}

pub fn key_file() -> Option<PathBuf> {
    let name = env::var_os(KEY_FILE).filter(|name| !name.is_empty());
    name.map(PathBuf::from)
}

/// None without TSS.
pub fn keys() -> Result<Option<(WatchedFile, Keyring)>> {
    let file = key_file();
    let needed = key_watch::needed_file(protection()?, file.as_deref());
    let needed = needed.map_err(|cause| anyhow!(cause))?;
    Ok(needed.map(WatchedFile::open).transpose()?)
}
