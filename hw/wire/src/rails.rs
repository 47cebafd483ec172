//! The probe by which two NICs find and watch their rails. It is our own, and no part of UET.
//!
//! It is an unreliable datagram with a `next_hdr` that UET leaves unused, so any other NIC drops it.

use core::net::{IpAddr, Ipv6Addr, SocketAddr};

use zerocopy::network_endian::{U16, U64};

use crate::pds::{Flags, NextHeader, PacketType, Prologue, Uud};

/// The interfaces that one NIC can use, that of its home address included.
pub const MAX_INTERFACES: usize = 8;

header! {
    /// An IPv6 or IPv4-mapped address, and a UDP port. Port 0 ends a list.
    RailAddress[18] { ip: [u8; 16], port: U16 }
}

header! {
    /// A probe, or the reply to one. A probe may have padding after it.
    RailProbe[160] {
        pub uud: Uud,
        /// 0 for a probe, and 1 for a reply.
        pub is_reply: u8,
        /// In a reply, 1 if its sender takes data over this rail.
        pub accepts: u8,
        /// In a reply, the size of the probe with its padding.
        pub probe_size: U16,
        /// A reply has that of its probe.
        pub nonce: U64,
        /// In a reply, its sender's home address. Between home ports, its rail ports follow.
        pub addresses: [RailAddress; MAX_INTERFACES],
    }
}

impl RailProbe {
    pub fn new(nonce: u64) -> Self {
        let prologue = Prologue::new(PacketType::UUD_REQ, NextHeader::RAIL_PROBE, Flags::empty());
        Self {
            uud: Uud {
                prologue,
                ..Uud::default()
            },
            nonce: nonce.into(),
            ..Self::default()
        }
    }

    /// The probe that a UDP payload is, if it is one.
    #[inline]
    pub fn parse(packet: &[u8]) -> Option<&Self> {
        let (probe, _) = crate::split::<Self>(packet).ok()?;
        (probe.uud == Self::new(0).uud).then_some(probe)
    }

    /// Any beyond [`MAX_INTERFACES`] are left out.
    pub fn set_addresses(&mut self, addresses: impl IntoIterator<Item = SocketAddr>) {
        for (place, address) in self.addresses.iter_mut().zip(addresses) {
            let ip = match address.ip() {
                IpAddr::V4(ip) => ip.to_ipv6_mapped(),
                IpAddr::V6(ip) => ip,
            };
            (place.ip, place.port) = (ip.octets(), address.port().into());
        }
    }

    pub fn addresses(&self) -> impl Iterator<Item = SocketAddr> {
        let listed = self.addresses.iter().take_while(|at| at.port != 0);
        listed.map(|at| SocketAddr::new(Ipv6Addr::from(at.ip).to_canonical(), at.port.get()))
    }
}
