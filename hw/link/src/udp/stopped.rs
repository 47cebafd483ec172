//! Telling a peer that is stopped, as in a debugger, from one that is dead or cut off.
//!
//! A NIC listens for TCP on the number of its home port, and resets every connection at once. While
//! its process is stopped, the kernel completes the handshake and nothing resets it. So a connection
//! that stays open shows a live process that is not running. No data is ever sent.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, RawFd};
use std::time::Duration;

use hashbrown::HashMap;
use nix::sys::socket::{
    Backlog, Shutdown, SockaddrStorage, getpeername, getsockname, listen, setsockopt, shutdown,
    sockopt,
};

use super::numbers::{Need, PortRange, bind_any};
use super::socket::Socket;
use crate::quota::{Permit, Quota};
use crate::{Instant, Interface};

static CHECKS: Quota = Quota::new(1024);
/// A running process has reset a connection by then.
const RESET_TIME: Duration = Duration::from_secs(1);
/// A connection that has ended, or that nobody asks about, is closed after this long.
const IDLE_TIME: Duration = Duration::from_secs(3);
/// Keepalives, a second apart, that end the connection if the host answers none.
const KEEPALIVES: u32 = 5;

pub(super) struct Listener(Socket);

impl Listener {
    pub fn open(interface: Interface, number: u16, permit: Permit) -> io::Result<Self> {
        let mut socket = Socket::tcp(interface)?;
        socket.permit = Some(permit);
        // Nothing is read, so a stranger's data gets the least room.
        setsockopt(&socket, sockopt::RcvBuf, &0)?;
        socket.try_bind(number)?;
        listen(&socket, Backlog::MAXCONN)?;
        Ok(Self(socket))
    }

    /// Resets the connections that wait. Unlike `accept`, this needs no free descriptor.
    pub fn reset_connections(&self) -> io::Result<()> {
        shutdown(self.as_raw_fd(), Shutdown::Read)?;
        Ok(listen(&self.0, Backlog::MAXCONN)?)
    }

    pub fn shut_down(self) {
        self.0.shut_down();
    }
}

impl AsRawFd for Listener {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

struct Check {
    socket: Socket,
    opened_at: Instant,
    expires: Instant,
}

impl Check {
    fn start(
        now: Instant,
        interface: Interface,
        range: Option<PortRange>,
        peer: SocketAddr,
    ) -> Option<Self> {
        let (permit, mut socket) = (CHECKS.take()?, Socket::tcp(interface).ok()?);
        socket.permit = Some(permit);
        bind_any(range, Need::Required, |number| socket.try_bind(number)).ok()?;
        let reset_on_close = libc::linger {
            l_onoff: 1,
            l_linger: 0,
        };
        setsockopt(&socket, sockopt::Linger, &reset_on_close).ok()?;
        setsockopt(&socket, sockopt::KeepAlive, &true).ok()?;
        setsockopt(&socket, sockopt::TcpKeepIdle, &1).ok()?;
        setsockopt(&socket, sockopt::TcpKeepInterval, &1).ok()?;
        setsockopt(&socket, sockopt::TcpKeepCount, &KEEPALIVES).ok()?;
        // It goes on in the background, and `is_open` tells how it ended.
        let _ = socket.connect(peer);
        Some(Self {
            socket,
            opened_at: now,
            expires: now + IDLE_TIME,
        })
    }

    fn is_open(&self) -> bool {
        // With nothing listening on this host, a socket can connect to itself.
        let fd = self.socket.as_raw_fd();
        getpeername::<SockaddrStorage>(fd).is_ok_and(|peer| getsockname(fd) != Ok(peer))
    }
}

#[derive(Default)]
pub(super) struct Checks(HashMap<SocketAddr, Check>);

impl Checks {
    /// The first call for a peer only starts to find out.
    pub fn is_stopped(
        &mut self,
        now: Instant,
        interface: Interface,
        range: Option<PortRange>,
        peer: SocketAddr,
    ) -> bool {
        match self.0.get_mut(&peer) {
            Some(check) if check.is_open() => {
                check.expires = now + IDLE_TIME;
                return now - check.opened_at >= RESET_TIME;
            }
            Some(check) if now < check.expires => {}
            _ => {
                self.0.remove(&peer);
                if self.0.try_reserve(1).is_ok() {
                    let check = Check::start(now, interface, range, peer);
                    self.0.extend(check.map(|check| (peer, check)));
                }
            }
        }
        false
    }

    pub fn expire(&mut self, now: impl FnOnce() -> Instant) {
        if !self.0.is_empty() {
            let now = now();
            self.0.retain(|_, check| now < check.expires);
        }
    }
}
