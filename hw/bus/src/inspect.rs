//! Finds the register pages and the tables of peers that a process has open, for tools that watch it.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use uet_driver::bus::Mapping;
use uet_regmap::PAGE_SIZE;
use uet_softnic::peer_table::{PeerTable, Record, Summary};
use uet_sys::fork::PrivateFd;
use uet_sys::shared_memory::{Pages, Window, sealed_file};

use crate::embedded::REGISTER_FILE;
use crate::vfio;

const PCI_FUNCTION: &str = "anon_inode:[vfio-device]";
/// How long a table of peers may stay half written, as it does if its process is stopped just then.
const WRITE_TIMEOUT: Duration = Duration::from_secs(5);

/// A process's descriptors, in order, each with the name of its file.
fn descriptors(pid: u32) -> io::Result<BTreeMap<RawFd, String>> {
    let mut found = BTreeMap::new();
    for entry in fs::read_dir(format!("/proc/{pid}/fd"))? {
        let entry = entry?;
        let target = match fs::read_link(entry.path()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            target => target?.to_string_lossy().into_owned(),
        };
        if let Ok(fd) = entry.file_name().to_string_lossy().parse() {
            found.insert(fd, target);
        }
    }
    Ok(found)
}

fn is_memory_file(target: &str, name: &CStr) -> bool {
    target == format!("/memfd:{} (deleted)", name.to_string_lossy())
}

fn reopen(pid: u32, fd: RawFd) -> io::Result<File> {
    let path = format!("/proc/{pid}/fd/{fd}");
    File::options().read(true).write(true).open(path)
}

/// One page for each function of a software NIC, and each known PCI function.
/// The caller needs the rights of a debugger over the process.
pub fn register_pages(pid: u32) -> io::Result<Vec<Mapping>> {
    let mut pages = Vec::new();
    for (fd, target) in descriptors(pid)? {
        if is_memory_file(&target, REGISTER_FILE) {
            pages.push(map(&reopen(pid, fd)?)?);
        } else if target == PCI_FUNCTION {
            match vfio::borrow_registers(copy_descriptor(pid, fd)?) {
                Err(error) if error.kind() == io::ErrorKind::Unsupported => {}
                page => pages.push(page?),
            }
        }
    }
    Ok(pages)
}

/// A copy of a software NIC's table of peers.
pub struct Peers {
    pub summary: Summary,
    pub records: Vec<Record>,
    /// By the clock of the records.
    pub read_at: u64,
}

/// The peers of each embedded NIC of a process. It takes the same rights.
pub fn peers(pid: u32) -> io::Result<Vec<Peers>> {
    (descriptors(pid)?.into_iter())
        .filter(|(_, target)| is_memory_file(target, PeerTable::FILE_NAME))
        .map(|(fd, _)| read_peers(reopen(pid, fd)?.as_fd()))
        .collect()
}

pub(crate) fn new_peer_table() -> io::Result<(PrivateFd, PeerTable)> {
    let file = sealed_file(PeerTable::FILE_NAME, PeerTable::SIZE)?;
    map_peer_table(file.as_fd()).map(|table| (file, table))
}

fn map_peer_table(file: BorrowedFd<'_>) -> io::Result<PeerTable> {
    let pages = Pages::of_sealed_file(file, PeerTable::SIZE)?;
    Ok(PeerTable::new(Window::of(Arc::new(pages))))
}

pub(crate) fn read_peers(file: BorrowedFd<'_>) -> io::Result<Peers> {
    let (table, start) = (map_peer_table(file)?, Instant::now());
    loop {
        if let Some((summary, records)) = table.read() {
            return Ok(Peers {
                summary,
                records,
                read_at: uet_sys::monotonic_nanos(),
            });
        } else if start.elapsed() > WRITE_TIMEOUT {
            return Err(io::Error::other("its table of peers stays half written"));
        }
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// The IDs of all processes.
pub fn processes() -> io::Result<Vec<u32>> {
    let entries = fs::read_dir("/proc")?.flatten();
    Ok(entries
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect())
}

fn map(file: &File) -> io::Result<Mapping> {
    if file.metadata()?.len() < PAGE_SIZE as u64 {
        return Err(io::Error::other("the register page is not ready"));
    }
    let pages = Pages::of_sealed_file(file.as_fd(), PAGE_SIZE)?;
    // SAFETY: the mapping keeps its pages.
    Ok(unsafe { Mapping::new(pages.base(), PAGE_SIZE, pages) })
}

/// VFIO's descriptors cannot be opened through `/proc`.
fn copy_descriptor(pid: u32, fd: RawFd) -> io::Result<PrivateFd> {
    // SAFETY: both calls take numbers only, and return a new descriptor.
    unsafe {
        let process = PrivateFd::open(|| libc::syscall(libc::SYS_pidfd_open, pid, 0) as RawFd)?;
        PrivateFd::open(|| {
            libc::syscall(libc::SYS_pidfd_getfd, process.as_raw_fd(), fd, 0) as RawFd
        })
    }
}
