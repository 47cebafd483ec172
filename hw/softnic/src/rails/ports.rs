//! The ports that a home port has on the host's other interfaces.

use std::net::{IpAddr, SocketAddr};

use uet_link::{Interface, Link, PortId};
use uet_wire::rails::MAX_INTERFACES;

/// One end of a rail.
#[derive(Clone, Copy)]
pub(super) struct End {
    pub port: PortId,
    pub address: SocketAddr,
    pub speed_mbps: u32,
}

pub(super) struct RailPorts {
    interfaces: Vec<Interface>,
    /// The number to try first, which is that of a NIC with a fixed one.
    number: u16,
    /// Each with its home port.
    open: Vec<(PortId, End)>,
}

impl RailPorts {
    pub fn new(interfaces: &[Interface], number: u16) -> Self {
        Self {
            interfaces: (interfaces.iter().copied().take(MAX_INTERFACES - 1)).collect(),
            number,
            open: Vec::new(),
        }
    }

    #[inline]
    pub fn has_interfaces(&self) -> bool {
        !self.interfaces.is_empty()
    }

    pub fn has_ip(&self, ip: IpAddr) -> bool {
        self.interfaces.iter().any(|interface| interface.ip == ip)
    }

    /// The home port that `port` serves, which may be itself.
    #[inline]
    pub fn home_of(&self, port: PortId) -> PortId {
        let found = self.open.iter().find(|(_, end)| end.port == port);
        found.map_or(port, |(home, _)| *home)
    }

    pub fn of(&self, home: PortId) -> impl Iterator<Item = End> {
        let own = self.open.iter().filter(move |(port, _)| *port == home);
        own.map(|(_, end)| *end)
    }

    /// Opens those that `home` lacks. An interface that cannot have one is left out.
    pub fn open(&mut self, link: &mut dyn Link, home: PortId) {
        for index in 0..self.interfaces.len() {
            let interface = self.interfaces[index];
            if !self.of(home).any(|end| end.address.ip() == interface.ip)
                && let Ok((port, number)) = (link.open_rail_port(interface, self.number))
                    .or_else(|_| link.open_rail_port(interface, 0))
            {
                let end = End {
                    port,
                    address: SocketAddr::new(interface.ip, number),
                    speed_mbps: interface.speed_mbps,
                };
                self.open.push((home, end));
            }
        }
    }

    pub fn close(&mut self, link: &mut dyn Link, home: PortId) {
        for (_, end) in self.open.extract_if(.., |(port, _)| *port == home) {
            link.close_port(end.port);
        }
    }
}
