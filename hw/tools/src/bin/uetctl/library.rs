//! Where the provider library is.

use std::ffi::OsString;
use std::path::{self, Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};

/// The folders in which libfabric looks for providers.
pub const SEARCH_PATH: &str = "FI_PROVIDER_PATH";
/// The library's name when installed, and as cargo builds it.
const NAMES: [&str; 2] = ["libuet-fi.so", "libuet_fi.so"];

/// The user's search path, made to lead to the library from any working directory.
pub fn search_path() -> Result<OsString> {
    let inherited = env::var_os(SEARCH_PATH).unwrap_or_default();
    let mut entries: Vec<_> = env::split_paths(&inherited)
        .filter(|entry| !entry.as_os_str().is_empty())
        .collect();
    let folder = match entries.iter().position(|entry| is_in(entry)) {
        Some(at) => path::absolute(entries.remove(at))?,
        None => nearby_folder().with_context(|| {
            format!(
                "cannot find the provider library ({}) in {SEARCH_PATH}, beside uetctl or in the \
                 lib/libfabric of its prefix; build or install it, or set {SEARCH_PATH} to its folder",
                NAMES.join(" or ")
            )
        })?,
    };
    // Intel's libfabric finds the library only in the first folder.
    entries.insert(0, folder);
    env::join_paths(&entries).with_context(|| {
        format!("{SEARCH_PATH} cannot name a folder that has a colon in its path: {entries:?}")
    })
}

fn is_in(folder: &Path) -> bool {
    NAMES.iter().any(|name| folder.join(name).is_file())
}

/// The folder of the library that was built or installed with this program.
pub fn nearby_folder() -> Option<PathBuf> {
    let program = env::current_exe().ok()?;
    let own = program.parent()?;
    let prefix = own.parent().unwrap_or(own);
    // Debian has a folder in `lib` for each architecture.
    let multiarch = (fs::read_dir(prefix.join("lib"))
        .into_iter()
        .flatten()
        .flatten())
    .filter(|entry| (entry.file_name().to_string_lossy()).starts_with(env::consts::ARCH))
    .map(|entry| entry.path());
    let installed = [prefix.join("lib"), prefix.join("lib64")]
        .into_iter()
        .chain(multiarch)
        .map(|libdir| libdir.join("libfabric"));
    [own.to_owned()]
        .into_iter()
        .chain(installed)
        .find(|folder| is_in(folder))
}
