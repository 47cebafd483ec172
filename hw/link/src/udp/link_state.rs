//! Whether the link's interface is up.

use std::net::IpAddr;
use std::os::fd::AsRawFd;
use std::time::Duration;

use crate::Instant;

/// Asking takes system calls, so an answer stands for this long.
const LIFETIME: Duration = Duration::from_millis(250);

/// An address on this interface is reached through any other.
pub(crate) const LOOPBACK_INDEX: u32 = 1;

pub(super) struct LinkState {
    /// None if the host will not say which interface has the address. It then counts as up.
    index: Option<u32>,
    up: bool,
    expires: Instant,
}

impl LinkState {
    pub fn new(ip: IpAddr) -> Self {
        Self {
            index: index_of(ip),
            up: true,
            expires: Instant::default(),
        }
    }

    /// Any socket of the link will do, since it only names the network namespace.
    pub fn is_up(&mut self, now: Instant, socket: &impl AsRawFd) -> bool {
        if self.expires <= now {
            self.expires = now + LIFETIME;
            self.up = self.is_up_now(socket);
        }
        self.up
    }

    pub fn is_up_now(&self, socket: &impl AsRawFd) -> bool {
        self.index.is_none_or(|index| is_running(socket, index))
    }
}

/// The index of the interface that has an address.
pub(crate) fn index_of(ip: IpAddr) -> Option<u32> {
    let mut interfaces = if_addrs::get_if_addrs().ok()?.into_iter();
    interfaces.find(|interface| interface.ip() == ip)?.index
}

fn is_running(socket: &impl AsRawFd, index: u32) -> bool {
    const UP: libc::c_int = libc::IFF_UP | libc::IFF_RUNNING;
    // SAFETY: zero is a valid `ifreq`, both requests write only into it, and the second fills
    // the member that is read.
    unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_ifru.ifru_ifindex = index as libc::c_int;
        libc::ioctl(socket.as_raw_fd(), libc::SIOCGIFNAME as _, &raw mut request) == 0
            && libc::ioctl(
                socket.as_raw_fd(),
                libc::SIOCGIFFLAGS as _,
                &raw mut request,
            ) == 0
            && libc::c_int::from(request.ifr_ifru.ifru_flags) & UP == UP
    }
}
