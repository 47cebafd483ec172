//! Address vectors that processes share by name: a file in `/dev/shm` that only grows.
//!
//! Each process copies the entries into its own device's table, in order, when it meets a name or
//! a sender that it does not know. No entry ever changes, so no copy is ever out of date.
//!
//! The file starts with the array of `fi_addr_t` that `map_addr` points to, and the entries follow.

use std::ffi::{c_int, c_void};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use libfabric_sys::fi_addr_t;
use uet_driver::Peer;
use uet_regmap::address::{AvEntry, AvFlags};
use uet_sys::fork::PrivateFd;
use uet_sys::shared_memory::Pages;
use zerocopy::{FromZeros, IntoBytes};

use crate::log::c_string;

const CAPACITY: usize = 1 << 20;
const NAMES_SIZE: usize = CAPACITY * size_of::<fi_addr_t>();

/// Bytes of the file that stand for locks, which the kernel gives up when their holder dies.
/// The first is held to open, close or add; the second is shared by all who have the file open.
const CHANGING: libc::off_t = 0;
const PRESENT: libc::off_t = 1;
const LOCK_RETRY: Duration = Duration::from_micros(200);

const fn entry_offset(index: usize) -> u64 {
    (NAMES_SIZE + index * size_of::<AvEntry>()) as u64
}

pub struct NamedVector {
    names: Pages,
    file: LockedFile,
    pub is_read_only: bool,
}

struct LockedFile {
    fd: PrivateFd,
    path: String,
    /// How long another process may hold [`CHANGING`].
    patience: Duration,
}

/// Holds [`CHANGING`].
pub struct Turn<'a>(&'a LockedFile);

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.0.try_lock(CHANGING, libc::F_UNLCK);
    }
}

impl LockedFile {
    fn open(path: &str, may_create: bool, patience: Duration) -> io::Result<Self> {
        let create = if may_create { libc::O_CREAT } else { 0 };
        let (name, flags) = (
            c_string(path),
            libc::O_RDWR | libc::O_CLOEXEC | libc::O_NOFOLLOW | create,
        );
        // SAFETY: the path is a C string, and the new descriptor has no other owner.
        let fd = unsafe { PrivateFd::open(|| libc::open(name.as_ptr(), flags, 0o600)) }?;
        let facts = fd.with_file(fs::File::metadata)?;
        if !facts.is_file() || facts.uid() != user() {
            return Err(io::Error::new(
                io::ErrorKind::PermissionDenied,
                format!("{path} is not this user's file"),
            ));
        }
        let path = path.to_owned();
        Ok(Self { fd, path, patience })
    }

    fn try_lock(&self, byte: libc::off_t, kind: c_int) -> bool {
        let lock = libc::flock {
            l_type: kind as _,
            l_whence: libc::SEEK_SET as _,
            l_start: byte,
            l_len: 1,
            l_pid: 0,
        };
        // SAFETY: the descriptor is open, and the call only reads `lock`.
        unsafe { libc::fcntl(self.fd.as_raw_fd(), libc::F_OFD_SETLK, &raw const lock) == 0 }
    }

    fn take_turn(&self) -> io::Result<Turn<'_>> {
        let start = Instant::now();
        while !self.try_lock(CHANGING, libc::F_WRLCK) {
            if start.elapsed() > self.patience {
                return Err(io::Error::from_raw_os_error(libc::ETIMEDOUT));
            }
            thread::sleep(LOCK_RETRY);
        }
        Ok(Turn(self))
    }

    /// Becomes one of its users, unless the last of those has just removed the file.
    fn join(&self, may_create: bool) -> io::Result<bool> {
        let _turn = self.take_turn()?;
        if self.fd.with_file(fs::File::metadata)?.nlink() == 0 {
            return Ok(false);
        }
        // With no user, it is new, or was left by processes that died.
        if self.try_lock(PRESENT, libc::F_WRLCK) {
            self.try_lock(PRESENT, libc::F_UNLCK);
            if !may_create {
                return Err(io::ErrorKind::NotFound.into());
            }
            self.fd
                .with_file(|file| file.set_len(0).and_then(|()| file.set_len(entry_offset(0))))?;
        }
        Ok(self.try_lock(PRESENT, libc::F_RDLCK))
    }
}

fn user() -> u32 {
    // SAFETY: the call touches no memory.
    unsafe { libc::geteuid() }
}

/// Any text becomes part of one file's name, and no two become the same.
fn escape(text: &str) -> String {
    let spell = |byte: u8| match byte.is_ascii_alphanumeric() || byte == b'_' {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02x}"),
    };
    text.bytes().map(spell).collect()
}

impl NamedVector {
    /// Opens the vector `name` of this user and of the domains that are called `domain`.
    pub fn open(
        domain: &str,
        name: &str,
        is_read_only: bool,
        patience: Duration,
    ) -> io::Result<Self> {
        // Past this limit the kernel would end the process with SIGXFSZ.
        if !is_read_only && uet_sys::soft_limit(libc::RLIMIT_FSIZE) < entry_offset(CAPACITY) {
            return Err(io::Error::from_raw_os_error(libc::EFBIG));
        }
        let path = format!(
            "/dev/shm/uet-av1-{}-{}-{}",
            user(),
            escape(domain),
            escape(name)
        );
        let start = Instant::now();
        while start.elapsed() <= patience {
            let file = LockedFile::open(&path, !is_read_only, patience)?;
            if file.join(!is_read_only)? {
                // SAFETY: the file is that long, and is cut short only when it has no user.
                let names = unsafe { Pages::of_file(file.fd.as_fd(), 0, NAMES_SIZE) }?;
                return Ok(Self {
                    names,
                    file,
                    is_read_only,
                });
            }
        }
        Err(io::Error::from_raw_os_error(libc::ETIMEDOUT))
    }

    /// Where the name of each entry can be read, in the order of insertion.
    pub fn map_addr(&self) -> *mut c_void {
        self.names.base().as_ptr().cast()
    }

    /// The entries from index `first` on.
    pub fn read_from(&self, first: usize) -> io::Result<Vec<Peer>> {
        let length = self
            .file
            .fd
            .with_file(fs::File::metadata)?
            .len()
            .min(entry_offset(CAPACITY));
        let count = length.saturating_sub(entry_offset(first)) as usize / size_of::<AvEntry>();
        let mut entries = vec![AvEntry::new_zeroed(); count];
        (self.file.fd)
            .with_file(|file| file.read_exact_at(entries.as_mut_bytes(), entry_offset(first)))?;
        Ok(entries.into_iter().map(Peer::from).collect())
    }

    /// Keeps other processes from adding entries.
    pub fn take_turn(&self) -> io::Result<Turn<'_>> {
        self.file.take_turn()
    }
}

impl Turn<'_> {
    /// Adds entry `index`, which must be the next.
    pub fn append(&self, index: usize, peer: &Peer) -> io::Result<()> {
        if index == CAPACITY {
            return Err(io::ErrorKind::QuotaExceeded.into());
        }
        let mut entry = AvEntry {
            address: peer.address,
            job: peer.job,
            flags: peer.features,
            ..AvEntry::default()
        };
        entry.flags.set(AvFlags::ABSOLUTE, peer.absolute);
        let name = index as fi_addr_t;
        self.0.fd.with_file(|file| {
            file.write_all_at(name.as_bytes(), name * size_of::<fi_addr_t>() as u64)?;
            file.write_all_at(entry.as_bytes(), entry_offset(index))
        })
    }
}

impl Drop for NamedVector {
    fn drop(&mut self) {
        // If this fails, the next to create the vector finds it without a user, and empties it.
        if let Ok(_turn) = self.file.take_turn() {
            if self.file.try_lock(PRESENT, libc::F_WRLCK) {
                let _ = fs::remove_file(&self.file.path);
            }
            // Within the turn, so that of two who close together, one finds itself alone.
            self.file.try_lock(PRESENT, libc::F_UNLCK);
        }
    }
}
