//! Key files: reading one safely, and noticing that it has changed. [`text`] has the format.

pub mod text;

use std::fs::{File, Metadata};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{Mode, OFlags};
use zeroize::Zeroizing;

use crate::Keyring;

/// How often a running job looks at its key file.
pub const WATCH_INTERVAL: Duration = Duration::from_secs(1);
/// Room for [`crate::MAX_KEY_SETS`] lines.
const MAX_BYTES: u64 = 1 << 20;

/// Reads a key file. An error names the file, the cause and the remedy, and quotes none of it.
pub fn read(path: &Path) -> io::Result<Keyring> {
    read_unnamed(path).map_err(|cause| {
        let remedy = match cause.kind() {
            ErrorKind::NotFound => "; `uetctl key new FILE` makes one, and every host needs a copy",
            _ => "",
        };
        io::Error::new(cause.kind(), format!("key file {path:?}: {cause}{remedy}"))
    })
}

fn read_unnamed(path: &Path) -> io::Result<Keyring> {
    let invalid = |cause: String| io::Error::new(ErrorKind::InvalidInput, cause);
    // Opening a FIFO must not wait for a writer.
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    let facts = file.metadata()?;
    if !facts.is_file() || facts.len() > MAX_BYTES {
        let cause = "it is not a regular file of up to 1 MiB; name one that `uetctl key` wrote";
        return Err(invalid(cause.into()));
    }
    if let mode @ 1.. = facts.mode() & 0o066 {
        let verb = if mode & 0o044 == 0 { "change" } else { "read" };
        let cause = format!(
            "other users can {verb} it; run `chmod 600` on it, and make a new key if any of them may have"
        );
        return Err(io::Error::new(ErrorKind::PermissionDenied, cause));
    }
    // It never grows, which would leave a copy behind.
    let mut bytes = Zeroizing::new(Vec::with_capacity(facts.len() as usize + 1));
    file.take(facts.len()).read_to_end(&mut bytes)?;
    text::parse(&bytes).map_err(|cause| invalid(cause.to_string()))
}

/// What changes with a file's contents or its mode.
type Version = (u64, u64, u64, i64, i64);

fn version(facts: Metadata) -> Version {
    let (seconds, nanos) = (facts.ctime(), facts.ctime_nsec());
    (facts.dev(), facts.ino(), facts.len(), seconds, nanos)
}

/// A key file that is read again whenever it changes.
pub struct WatchedFile {
    path: PathBuf,
    /// None while the file is missing.
    seen: Option<Version>,
    /// The last read failed, perhaps for a reason that passes.
    has_failed: bool,
}

impl WatchedFile {
    pub fn open(path: &Path) -> io::Result<(Self, Keyring)> {
        let file = Self {
            // The process may change its directory.
            path: std::path::absolute(path)?,
            seen: path.metadata().ok().map(version),
            has_failed: false,
        };
        Ok((file, read(path)?))
    }

    /// The new keys, or why the old ones must stay. None if there is no news.
    pub fn poll(&mut self) -> Option<io::Result<Keyring>> {
        let now = self.path.metadata().ok().map(version);
        let has_changed = std::mem::replace(&mut self.seen, now) != now;
        let keys = (has_changed || self.has_failed).then(|| read(&self.path))?;
        self.has_failed = keys.is_err();
        (has_changed || keys.is_ok()).then_some(keys)
    }
}
