//! The host's network interfaces, best first.
//!
//! Facts come from ioctls, not from sysfs, which can belong to another network namespace.

use std::ffi::{CStr, c_char};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixDatagram;
use std::str::FromStr;
use std::{fmt, fs, io, mem};

use if_addrs::{IfAddr, Interface};

/// How likely an interface is to reach the other hosts of a job, likeliest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    /// Some route leaves through a gateway on it.
    Routed,
    /// It reaches its own subnet, or others may have a route to it.
    Subnet,
    /// An IPv4 link-local address, such as that of the link to a management controller.
    SelfAssigned,
    /// A bridge with no gateway, as container runtimes make.
    Bridge,
    Loopback,
    /// Every interface has such an IPv6 address, so it says little.
    LinkLocal,
    /// It has no carrier.
    Down,
}

/// Where a PCI function is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PciAddress {
    pub domain: u16,
    pub bus: u8,
    pub device: u8,
    pub function: u8,
}

impl FromStr for PciAddress {
    type Err = io::Error;

    fn from_str(text: &str) -> io::Result<Self> {
        let parse = || {
            let (domain, rest) = text.split_once(':')?;
            let (bus, rest) = rest.split_once(':')?;
            let (device, function) = rest.split_once('.')?;
            let byte = |digits| u8::from_str_radix(digits, 16).ok();
            Some(Self {
                domain: u16::from_str_radix(domain, 16).ok()?,
                bus: byte(bus)?,
                device: byte(device).filter(|&device| device < 32)?,
                function: byte(function).filter(|&function| function < 8)?,
            })
        };
        parse().ok_or_else(|| {
            let message = format!("{text} is not a PCI address such as 0000:3b:00.0");
            io::Error::new(io::ErrorKind::InvalidInput, message)
        })
    }
}

impl fmt::Display for PciAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04x}:{:02x}:", self.domain, self.bus)?;
        write!(f, "{:02x}.{:x}", self.device, self.function)
    }
}

/// One IP address of one interface.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostInterface {
    pub name: String,
    pub ip: IpAddr,
    /// The interface's index if `ip` is link-local IPv6, else 0.
    pub scope_id: u32,
    pub mtu: u32,
    /// 0 if the interface does not say.
    pub speed_mbps: u32,
    pub reach: Reach,
    /// The kernel's driver, or empty.
    pub driver: String,
    pub pci: Option<PciAddress>,
}

impl HostInterface {
    pub fn is_up(&self) -> bool {
        self.reach != Reach::Down
    }

    /// Whether the zone of an address, as in `fe80::1%eth0` or `fe80::1%2`, is this interface.
    pub fn is_in_zone(&self, zone: &str) -> bool {
        self.scope_id != 0 && (zone == self.name || zone.parse() == Ok(self.scope_id))
    }

    /// This interface with `ip` as its address, if a socket can have that address on it.
    pub fn with_address(&self, ip: IpAddr) -> Option<Self> {
        // The loopback interface answers to the whole of 127.0.0.0/8.
        let loopback = self.ip == Ipv4Addr::LOCALHOST && ip.is_ipv4() && ip.is_loopback();
        (self.ip == ip || loopback).then(|| Self { ip, ..self.clone() })
    }
}

/// Every address of every interface that is switched on: by [`Reach`], then IPv4 first, then
/// fastest first.
pub fn list() -> io::Result<Vec<HostInterface>> {
    let socket = UnixDatagram::unbound()?;
    let routed = routed_interfaces();
    let mut interfaces: Vec<_> = if_addrs::get_if_addrs()?
        .into_iter()
        .filter_map(|interface| describe(&socket, interface, &routed))
        .collect();
    interfaces.sort_by_key(|interface| {
        (
            interface.reach,
            interface.ip.is_ipv6(),
            !interface.speed_mbps,
        )
    });
    Ok(interfaces)
}

/// The interfaces that `choice` names: a comma-separated list of interface names and IP addresses, in
/// order of preference. Names that this host lacks are passed over, so that one list can serve
/// unlike hosts; if none is left, the error lists those it has.
pub fn choose(interfaces: &[HostInterface], choice: &str) -> io::Result<Vec<HostInterface>> {
    let mut chosen = Vec::new();
    for word in choice.split(',').map(str::trim) {
        let (word, zone) = word
            .split_once('%')
            .map_or((word, None), |(ip, zone)| (ip, Some(zone)));
        let ip = word.parse().ok();
        let in_zone = (interfaces.iter()).filter(|it| zone.is_none_or(|zone| it.is_in_zone(zone)));
        chosen.extend(in_zone.filter_map(|interface| match ip {
            Some(ip) => interface.with_address(ip),
            None => (interface.name == word).then(|| interface.clone()),
        }));
    }
    if chosen.is_empty() {
        let known: Vec<_> = interfaces
            .iter()
            .map(|interface| format!("{} ({})", interface.name, interface.ip))
            .collect();
        let message = format!("an interface's name or address: {}", known.join(", "));
        return Err(io::Error::new(io::ErrorKind::NotFound, message));
    }
    Ok(chosen)
}

/// Whether an address means something only on one link, so that the routing table cannot place it.
pub fn needs_zone(ip: IpAddr) -> bool {
    matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local())
}

/// The local address that the routing table picks for `peer`. No packet is sent.
pub fn source_toward(peer: IpAddr) -> io::Result<IpAddr> {
    const DISCARD_PORT: u16 = 9;
    let any: IpAddr = match peer {
        IpAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    let socket = UdpSocket::bind((any, 0))?;
    socket.connect(SocketAddr::new(peer, DISCARD_PORT))?;
    Ok(socket.local_addr()?.ip())
}

fn describe(
    socket: &UnixDatagram,
    interface: Interface,
    routed: &[String],
) -> Option<HostInterface> {
    let probe = Probe {
        socket,
        name: &interface.name,
    };
    let flags = probe.flags()?;
    if flags & libc::IFF_UP == 0 {
        return None;
    }
    let (driver, pci) = probe.driver().unwrap_or_default();
    let link_local = matches!(&interface.addr, IfAddr::V6(v6) if v6.is_link_local());
    // Routed fabrics give a host its one address on the loopback interface.
    let is_host_only = interface.ip().is_loopback();
    // IFF_RUNNING lags behind the carrier by up to a second.
    let reach = if !probe.carrier().unwrap_or(flags & libc::IFF_RUNNING != 0) {
        Reach::Down
    } else if link_local {
        Reach::LinkLocal
    } else if is_host_only {
        Reach::Loopback
    } else if matches!(interface.ip(), IpAddr::V4(ip) if ip.is_link_local()) {
        Reach::SelfAssigned
    } else if routed.contains(&interface.name) && flags & libc::IFF_LOOPBACK == 0 {
        Reach::Routed
    } else if driver == "bridge" {
        Reach::Bridge
    } else {
        Reach::Subnet
    };
    Some(HostInterface {
        ip: interface.ip(),
        scope_id: interface.index.filter(|_| link_local).unwrap_or(0),
        mtu: probe.mtu()?,
        speed_mbps: probe.speed_mbps().unwrap_or(0),
        reach,
        driver,
        pci,
        name: interface.name,
    })
}

/// The interfaces that have a gateway or a default route.
fn routed_interfaces() -> Vec<String> {
    // The file, then its columns for the interface, the flags and the prefix.
    const TABLES: [(&str, usize, usize, usize); 2] = [("route", 0, 3, 7), ("ipv6_route", 9, 8, 1)];
    let mut names = Vec::new();
    for (file, name, flags, prefix) in TABLES {
        let table = fs::read_to_string(format!("/proc/thread-self/net/{file}")).unwrap_or_default();
        names.extend(table.lines().filter_map(|line| {
            let columns: Vec<_> = line.split_whitespace().collect();
            let number = |column: usize| u32::from_str_radix(columns.get(column)?, 16).ok();
            let gateway = number(flags)? & u32::from(libc::RTF_GATEWAY) != 0;
            let name = columns.get(name)?;
            (gateway || number(prefix)? == 0).then(|| name.to_string())
        }));
    }
    names
}

/// Asks the kernel about one interface.
struct Probe<'a> {
    socket: &'a UnixDatagram,
    name: &'a str,
}

/// Room for the longest ethtool structure used here, `ethtool_drvinfo`.
type EthtoolWords = [u32; 49];

impl Probe<'_> {
    const ETHTOOL_GSET: u32 = 0x1;
    const ETHTOOL_GDRVINFO: u32 = 0x3;
    const ETHTOOL_GLINK: u32 = 0xA;

    fn ioctl(&self, command: libc::c_ulong, data: &mut EthtoolWords) -> Option<libc::ifreq> {
        // SAFETY: all zeros is a valid `ifreq`.
        let mut request: libc::ifreq = unsafe { mem::zeroed() };
        let name = request.ifr_name[..libc::IFNAMSIZ - 1].iter_mut();
        name.zip(self.name.bytes())
            .for_each(|(to, from)| *to = from as c_char);
        request.ifr_ifru.ifru_data = data.as_mut_ptr().cast();
        // SAFETY: each command used here writes only to `request` or, within its size, to `data`.
        let result = unsafe { libc::ioctl(self.socket.as_raw_fd(), command as _, &mut request) };
        (result == 0).then_some(request)
    }

    fn ethtool(&self, command: u32) -> Option<EthtoolWords> {
        let mut words = [0; _];
        words[0] = command;
        self.ioctl(libc::SIOCETHTOOL, &mut words)?;
        Some(words)
    }

    fn flags(&self) -> Option<i32> {
        let reply = self.ioctl(libc::SIOCGIFFLAGS, &mut [0; _])?;
        // SAFETY: this command fills this member of the union.
        Some(unsafe { reply.ifr_ifru.ifru_flags }.into())
    }

    fn mtu(&self) -> Option<u32> {
        let reply = self.ioctl(libc::SIOCGIFMTU, &mut [0; _])?;
        // SAFETY: this command fills this member of the union.
        unsafe { reply.ifr_ifru.ifru_mtu }.try_into().ok()
    }

    fn carrier(&self) -> Option<bool> {
        Some(self.ethtool(Self::ETHTOOL_GLINK)?[1] != 0)
    }

    fn speed_mbps(&self) -> Option<u32> {
        let bytes = self.ethtool(Self::ETHTOOL_GSET)?.map(u32::to_le_bytes);
        // `ethtool_cmd` keeps the two halves of the speed apart, and all ones means unknown.
        let speed = u32::from_le_bytes([bytes[3][0], bytes[3][1], bytes[7][0], bytes[7][1]]);
        (speed != u32::MAX).then_some(speed)
    }

    fn driver(&self) -> Option<(String, Option<PciAddress>)> {
        const DRIVER: usize = 4;
        const BUS_INFO: usize = 100;
        let words = self.ethtool(Self::ETHTOOL_GDRVINFO)?.map(u32::to_le_bytes);
        let bytes = words.as_flattened();
        let text = |offset: usize| {
            CStr::from_bytes_until_nul(&bytes[offset..])
                .ok()?
                .to_str()
                .ok()
        };
        Some((text(DRIVER)?.to_owned(), text(BUS_INFO)?.parse().ok()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loopback_is_chosen_by_name_or_by_any_of_its_addresses() {
        let interfaces = list().unwrap();
        let by_name = choose(&interfaces, "absent0,lo").unwrap();
        assert_eq!(by_name[0].ip, Ipv4Addr::LOCALHOST);
        assert_eq!(by_name[0].reach, Reach::Loopback);
        assert_eq!(choose(&interfaces, "127.0.0.9").unwrap()[0].name, "lo");
        let error = choose(&interfaces, "absent0").unwrap_err().to_string();
        assert!(error.contains("lo (127.0.0.1)"), "{error}");
    }

    #[test]
    fn pci_addresses_parse_and_print() {
        let address: PciAddress = "0001:3b:1f.7".parse().unwrap();
        assert_eq!(address.to_string(), "0001:3b:1f.7");
        for bad in ["", "virtio0", "3b:00.0", "0000:3b:20.0", "0000:3b:00.8"] {
            assert!(bad.parse::<PciAddress>().is_err(), "{bad}");
        }
    }
}
