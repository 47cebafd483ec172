//! Where a frame goes first, by the kernel's routes and neighbours.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use hashbrown::HashMap;
use uet_sys::netlink::Netlink;
use zerocopy::{FromBytes, IntoBytes};

use super::packet::{Headers, octets};
use crate::{ENTROPIES, Instant, OVER_IP};

/// A change of route or neighbour is followed after this long at most.
const LIFETIME: Duration = Duration::from_secs(1);
/// How soon a neighbour is looked at again while the kernel resolves it.
const RESOLVING_LIFETIME: Duration = Duration::from_millis(10);
const MAX_HOPS: usize = 16_384;
/// A stale neighbour is left out, since the kernel checks one only when it sends to it itself.
const USABLE: u16 =
    libc::NUD_REACHABLE | libc::NUD_DELAY | libc::NUD_PROBE | libc::NUD_PERMANENT | libc::NUD_NOARP;

/// The route attributes that `libc` lacks.
const RTA_VIA: u16 = 18;
const RTA_IP_PROTO: u16 = 27;
const RTA_SPORT: u16 = 28;
const RTA_DPORT: u16 = 29;

type Mac = [u8; 6];

#[derive(Clone, Copy)]
pub(super) struct Hop {
    pub interface: u32,
    /// The neighbour's address and then the interface's, as in an Ethernet header.
    pub addresses: [Mac; 2],
}

/// Why the kernel must send a packet itself.
enum Miss {
    /// The peer is on this host, has no route, or is not reached over Ethernet.
    NoFrames,
    Resolving,
}

pub(super) struct NextHops {
    netlink: Netlink,
    /// The interface that link-local addresses belong to.
    scope_id: u32,
    /// By peer and entropy value, since those choose among equal routes. Each has its expiry.
    known: HashMap<(IpAddr, u16), (Option<Hop>, Instant)>,
}

fn family(address: &[u8]) -> u8 {
    match address.len() {
        4 => libc::AF_INET as u8,
        _ => libc::AF_INET6 as u8,
    }
}

impl NextHops {
    pub fn new(scope_id: u32) -> io::Result<Self> {
        Ok(Self {
            netlink: Netlink::open()?,
            scope_id,
            known: HashMap::new(),
        })
    }

    /// None if the kernel must send the packet, which also makes it resolve the neighbour.
    #[inline]
    pub fn find(&mut self, now: Instant, headers: &Headers, entropy: u16) -> Option<Hop> {
        let key = (headers.destination.ip(), entropy % ENTROPIES);
        match self.known.get(&key) {
            Some(&(hop, expires)) if now < expires => return hop,
            None if self.known.len() >= MAX_HOPS => self.known.clear(),
            _ => {}
        }
        let found = self.ask(headers);
        let lifetime = match found {
            Err(Miss::Resolving) => RESOLVING_LIFETIME,
            _ => LIFETIME,
        };
        let hop = found.ok();
        if self.known.try_reserve(1).is_ok() {
            self.known.insert(key, (hop, now + lifetime));
        }
        hop
    }

    #[cold]
    fn ask(&mut self, headers: &Headers) -> Result<Hop, Miss> {
        let route = self.route(headers.source, headers.destination);
        let (interface, gateway) = route.ok_or(Miss::NoFrames)?;
        let own = self.ethernet_address(interface).ok_or(Miss::NoFrames)?;
        let neighbour = self.neighbour(interface, &gateway).ok_or(Miss::Resolving)?;
        Ok(Hop {
            interface,
            addresses: [neighbour, own],
        })
    }

    /// The interface and the neighbour's IP address, if the route leaves the host.
    fn route(&mut self, source: SocketAddr, destination: SocketAddr) -> Option<(u32, Vec<u8>)> {
        let (from, to) = (octets(&source.ip()), octets(&destination.ip()));
        let ports = [source.port(), destination.port()].map(u16::to_be_bytes);
        let mut attributes = vec![(libc::RTA_SRC, &from[..]), (libc::RTA_DST, &to)];
        if destination.port() != OVER_IP {
            attributes.extend([
                (RTA_IP_PROTO, &[libc::IPPROTO_UDP as u8][..]),
                (RTA_SPORT, &ports[0]),
                (RTA_DPORT, &ports[1]),
            ]);
        }
        if self.scope_id != 0 {
            attributes.push((libc::RTA_OIF, self.scope_id.as_bytes()));
        }
        // An `rtmsg`, which starts with the family and both prefix lengths. Byte 7 is the type.
        let (mut fixed, bits) = ([0; 12], 8 * to.len() as u8);
        fixed[..3].copy_from_slice(&[family(&to), bits, bits]);
        let route = self.netlink.get(libc::RTM_GETROUTE, &fixed, &attributes)?;
        let interface = u32::read_from_bytes(route.attribute(libc::RTA_OIF)?).ok()?;
        // A gateway of the other family follows that family's number.
        let via = route.attribute(RTA_VIA).and_then(|via| via.get(2..));
        let gateway = route.attribute(libc::RTA_GATEWAY).or(via).unwrap_or(&to);
        (route.fixed[7] == libc::RTN_UNICAST).then(|| (interface, gateway.to_vec()))
    }

    fn ethernet_address(&mut self, interface: u32) -> Option<Mac> {
        // An `ifinfomsg`. Bytes 2 and 3 are the kind of hardware.
        let fixed = [0, interface, 0, 0];
        let link = self.netlink.get(libc::RTM_GETLINK, fixed.as_bytes(), &[])?;
        let address = link.attribute(libc::IFLA_ADDRESS)?.try_into().ok();
        address.filter(|_| link.fixed[2..4] == *libc::ARPHRD_ETHER.as_bytes())
    }

    fn neighbour(&mut self, interface: u32, ip: &[u8]) -> Option<Mac> {
        // An `ndmsg`. Bytes 8 and 9 are the state.
        let fixed = [[family(ip), 0, 0, 0], interface.to_ne_bytes(), [0; 4]];
        let attributes = [(libc::NDA_DST, ip)];
        let entry = (self.netlink).get(libc::RTM_GETNEIGH, fixed.as_flattened(), &attributes)?;
        let state = u16::read_from_bytes(&entry.fixed[8..10]).ok()?;
        let address = entry.attribute(libc::NDA_LLADDR)?.try_into().ok();
        address.filter(|_| state & USABLE != 0)
    }
}
