//! Who a client is, as the kernel tells it.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::Duration;
use std::{fs, io};

use uet_sys::socket::{self, Credentials};

/// A process. Its start time tells it from a later one with the same ID.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Process {
    pub pid: u32,
    started: u64,
}

impl Process {
    /// The process and its parent's ID.
    fn read(pid: u32) -> Option<(Self, u32)> {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        // The name comes first, and may hold anything.
        let after_name = stat.rsplit(|&byte| byte == b')').next()?;
        let mut fields = str::from_utf8(after_name).ok()?.split_whitespace();
        let parent = fields.nth(1)?.parse().ok()?;
        let started = fields.nth(17)?.parse().ok()?;
        Some((Self { pid, started }, parent))
    }

    pub fn of_pidfd(pidfd: BorrowedFd<'_>) -> io::Result<Self> {
        let facts = fs::read_to_string(format!("/proc/self/fdinfo/{}", pidfd.as_raw_fd()))?;
        let pid = facts.lines().find_map(|line| line.strip_prefix("Pid:"));
        match pid.and_then(|pid| Self::read(pid.trim().parse().ok()?)) {
            Some((process, _)) if !has_ended(pidfd) => Ok(process),
            _ => Err(io::Error::new(
                io::ErrorKind::InvalidInput,
                "the process has ended, or uet-nicd cannot see it in /proc",
            )),
        }
    }
}

pub fn has_ended(pidfd: BorrowedFd<'_>) -> bool {
    socket::poll(pidfd, libc::POLLIN, Some(Duration::ZERO))
}

pub struct Identity {
    pub user: u32,
    /// The client, its parent, and so on, as far as the daemon can see.
    pub ancestry: Vec<Process>,
}

impl Identity {
    pub fn of_peer(connection: BorrowedFd<'_>, peer: Credentials) -> Self {
        let pidfd = peer_pidfd(connection).or_else(|_| socket::open_process(peer.pid));
        let mut ancestry: Vec<Process> = Vec::new();
        let mut next = peer.pid;
        // A parent that is younger than its child has taken the ID of one that died meanwhile.
        while let Some((process, parent)) = Process::read(next)
            && (ancestry.last()).is_none_or(|child| process.started <= child.started)
            && !ancestry.contains(&process)
        {
            ancestry.push(process);
            next = parent;
        }
        // Likewise the ID is the client's only while the client lives.
        if !pidfd.is_ok_and(|pidfd| !has_ended(pidfd.as_fd())) {
            ancestry.clear();
        }
        Self {
            user: peer.user,
            ancestry,
        }
    }
}

/// It takes Linux 6.5.
fn peer_pidfd(connection: BorrowedFd<'_>) -> io::Result<OwnedFd> {
    const SO_PEERPIDFD: i32 = 77;
    let fd = socket::option(connection, SO_PEERPIDFD)?;
    // SAFETY: the option's value is a new descriptor.
    unsafe { socket::own(fd) }
}
