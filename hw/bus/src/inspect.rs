//! Finds the register pages that a running process has open, for tools that watch it.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, RawFd};

use uet_driver::bus::Mapping;
use uet_regmap::PAGE_SIZE;
use uet_sys::fork::PrivateFd;
use uet_sys::shared_memory::Pages;

use crate::embedded::REGISTER_FILE;
use crate::vfio;

const PCI_FUNCTION: &str = "anon_inode:[vfio-device]";

/// One page for each function of a software NIC, and each known PCI function.
/// The caller needs the rights of a debugger over the process.
pub fn register_pages(pid: u32) -> io::Result<Vec<Mapping>> {
    let software_nic = format!("/memfd:{}", REGISTER_FILE.to_string_lossy());
    let mut pages = Vec::new();
    for entry in fs::read_dir(format!("/proc/{pid}/fd"))? {
        let entry = entry?;
        let target = match fs::read_link(entry.path()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            target => target?.to_string_lossy().into_owned(),
        };
        if target.starts_with(&software_nic) {
            pages.push(map(&File::options()
                .read(true)
                .write(true)
                .open(entry.path())?)?);
        } else if target == PCI_FUNCTION
            && let Some(fd) = entry
                .file_name()
                .to_str()
                .and_then(|name| name.parse().ok())
        {
            match vfio::borrow_registers(copy_descriptor(pid, fd)?) {
                Err(error) if error.kind() == io::ErrorKind::Unsupported => {}
                page => pages.push(page?),
            }
        }
    }
    Ok(pages)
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
