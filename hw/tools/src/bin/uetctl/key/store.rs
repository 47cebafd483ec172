//! Writes a key file. It gets its name only once it is whole, on disk and closed to other users.

use std::fs::{File, Permissions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use tempfile::NamedTempFile;
use uet_tss::Keyring;
use uet_tss::file::text;

/// A file's owner and mode. None stands for those of this process.
#[derive(Clone, Copy)]
pub struct Access {
    user: Option<u32>,
    group: Option<u32>,
    mode: u32,
}

impl Access {
    pub const OWN: Self = Self {
        user: None,
        group: None,
        mode: 0o600,
    };

    /// A link is refused, since in a user's folder it could lead root to another user's file.
    pub fn of(path: &Path) -> Result<Self> {
        let facts = (path.symlink_metadata()).with_context(|| format!("cannot find {path:?}"))?;
        ensure!(
            !facts.is_symlink(),
            "{path:?} is a symbolic link; name the file that it leads to"
        );
        Ok(Self {
            user: Some(facts.uid()),
            group: Some(facts.gid()),
            mode: facts.mode() & 0o711,
        })
    }

    pub fn given_to(self, user: Option<u32>) -> Self {
        let user = user.or(self.user);
        Self { user, ..self }
    }
}

/// Fails with `remedy` if the name is taken.
pub fn create(path: &Path, keyring: &Keyring, access: Access, remedy: &str) -> Result<()> {
    match write_beside(path, keyring, access)?.persist_noclobber(path) {
        Ok(_) => sync_folder(path),
        Err(failure) if failure.error.kind() == ErrorKind::AlreadyExists => {
            bail!("{path:?} exists, and is left as it is; {remedy}")
        }
        Err(failure) => return Err(failure.error).context(format!("cannot make {path:?}")),
    }
    Ok(())
}

pub fn replace(path: &Path, keyring: &Keyring, access: Access) -> Result<()> {
    let replaced = write_beside(path, keyring, access)?.persist(path);
    (replaced.map_err(|failure| failure.error))
        .with_context(|| format!("cannot replace {path:?}"))?;
    sync_folder(path);
    Ok(())
}

fn folder_of(path: &Path) -> &Path {
    let parent = path.parent().filter(|it| !it.as_os_str().is_empty());
    parent.unwrap_or(Path::new("."))
}

fn write_beside(path: &Path, keyring: &Keyring, access: Access) -> Result<NamedTempFile> {
    let cannot = || format!("cannot write {path:?}");
    let temporary = (tempfile::Builder::new().prefix(".uet-key-"))
        .permissions(Permissions::from_mode(Access::OWN.mode))
        .tempfile_in(folder_of(path))
        .with_context(cannot)?;
    let mut file = temporary.as_file();
    // The umask may have taken the owner's own rights.
    (file.set_permissions(Permissions::from_mode(access.mode)))
        .and_then(|()| file.write_all(text::format(keyring).as_bytes()))
        .with_context(cannot)?;
    // The group has no rights, so an owner who is not in it may go on.
    let _ = fchown(file, None, access.group);
    if let Some(user) = access.user {
        fchown(file, Some(user), None)
            .with_context(|| format!("only root can give {path:?} to user {user}"))?;
    }
    file.sync_all().with_context(cannot)?;
    Ok(temporary)
}

/// The file is in place by now, and not every folder can be read or synced.
fn sync_folder(path: &Path) {
    let _ = File::open(folder_of(path)).and_then(|folder| folder.sync_all());
}
