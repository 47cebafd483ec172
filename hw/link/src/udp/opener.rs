//! Opening the sockets of a port, within the port range and the share of descriptors.

use std::io::{self, ErrorKind};
use std::os::fd::AsFd;

use uet_sys::socket::set_filter;

use super::link_state::{LOOPBACK_INDEX, index_of};
use super::numbers::{Need, PortRange, bind_any};
use super::socket::Socket;
use super::stopped::Listener;
use crate::Interface;
use crate::quota::Quota;

/// The sockets that a NIC works without.
static OPTIONAL: Quota = Quota::new(1024);
/// Busy ports must not use up what a later one needs in order to outlast a stop.
static LISTENERS: Quota = Quota::new(1024);
/// How many UDP ports are tried for one whose number is free for TCP too.
const LISTENER_TRIES: usize = 8;

#[derive(Clone, Copy)]
pub(super) struct SocketOpener {
    pub interface: Interface,
    pub dscp: u8,
    pub range: Option<PortRange>,
    /// See [`super::UdpLink::distrusting`].
    pub is_distrusting: bool,
    /// See [`super::UdpLink::behind_ring`].
    pub behind_ring: Option<u16>,
    /// The index of the interface that packets must leave by.
    egress: Option<u32>,
}

impl SocketOpener {
    pub fn new(interface: Interface, dscp: u8, range: Option<PortRange>) -> Self {
        Self {
            interface,
            dscp,
            range,
            is_distrusting: false,
            behind_ring: None,
            egress: None,
        }
    }

    /// The same for a rail's interface. Where that shares a subnet with another, the routes alone
    /// would send everything by one of them.
    pub fn on(self, interface: Interface) -> Self {
        Self {
            interface,
            egress: index_of(interface.ip).filter(|&index| index != LOOPBACK_INDEX),
            ..self
        }
    }

    fn unbound(&self) -> io::Result<Socket> {
        let socket = Socket::new(self.interface, self.dscp)?;
        (self.egress).map_or(Ok(()), |index| socket.set_egress(index))?;
        if self.is_distrusting {
            socket.ignore_path_mtu()?;
        }
        Ok(socket)
    }

    fn bind(&self, mut socket: Socket, number: u16, need: Need) -> io::Result<Socket> {
        match number {
            0 => bind_any(self.range, need, |number| socket.bind(number))?,
            _ => socket.bind(number)?,
        }
        Ok(socket)
    }

    /// A home socket, on any free port for 0. One that was asked for by number gets no listener,
    /// since the application may want that number for TCP.
    pub fn for_home(&self, number: u16) -> io::Result<(Socket, Option<Listener>)> {
        let mut tries = 1;
        loop {
            let home = self.unbound()?;
            if self.behind_ring.is_some() {
                set_filter(home.as_fd(), &[])?;
            }
            let home = self.bind(home, number, Need::Required)?;
            let Some(permit) = (number == 0).then(|| LISTENERS.take()).flatten() else {
                return Ok((home, None));
            };
            match Listener::open(self.interface, home.port, permit) {
                Err(error) if error.kind() == ErrorKind::AddrInUse && tries < LISTENER_TRIES => {
                    tries += 1;
                }
                listener => return Ok((home, listener.ok())),
            }
        }
    }

    pub fn for_wildcard(&self, number: u16) -> io::Result<Socket> {
        let mut socket = self.unbound()?;
        socket.set_wildcard()?;
        self.bind(socket, number, Need::Required)
    }

    pub fn for_rail(&self, number: u16) -> io::Result<Socket> {
        self.bind(self.unbound()?, number, Need::Required)
    }

    pub fn for_entropy(&self, home: u16, entropy: u16) -> Option<Socket> {
        let bind = |number| self.bind(self.optional()?, number, Need::Optional).ok();
        let in_order = self.behind_ring.filter(|&standard| standard == home);
        (in_order.and_then(|_| bind(home + entropy))).or_else(|| bind(0))
    }

    /// An unbound socket, if the process has descriptors to spare.
    pub fn optional(&self) -> Option<Socket> {
        let permit = OPTIONAL.take()?;
        let mut socket = self.unbound().ok()?;
        socket.permit = Some(permit);
        Some(socket)
    }
}
