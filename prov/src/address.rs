//! Endpoint addresses in the forms that applications see: native, socket address, and text.

use std::ffi::{c_int, c_void};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::str::FromStr;
use std::{fmt, ptr};

use libfabric_sys::*;
use smallvec::SmallVec;
use uet_bus::shared::SERVICE_PIDS;
use uet_regmap::address::{AvFlags, EndpointAddress, MAX_PID_OR_INDEX, STANDARD_PORT};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::abi;
use crate::error::{Errno, Result};
use crate::log::c_string;

/// As in `fi_ext_uet.h`.
pub const FI_ADDR_UET: u32 = 0x8055_4554;
const SCHEME: &str = "fi_addr_uet://";
/// On a shared NIC, the index of the highest ports, which go to endpoints that ask for none.
pub const LAST_SOCKET_INDEX: u16 = u16::MAX / SERVICE_PIDS;

/// `struct fi_uet_addr`.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Native {
    version: u8,
    spare: u8,
    flags: u16,
    fep_cap: u16,
    pid_on_fep: u16,
    fa: [u8; 16],
    start_index: u16,
    num_indices: u16,
    /// With `reserved`, this is UET's `initiator_id` if the flags say that that is valid.
    port: u16,
    reserved: u16,
}

impl Native {
    const FEP_CAP: u16 = 1 << 0;
    const FA: u16 = 1 << 1;
    const PID: u16 = 1 << 2;
    const INDEX: u16 = 1 << 3;
    const INITIATOR: u16 = 1 << 4;
    const ABSOLUTE: u16 = 1 << 5;
    const IPV6: u16 = 1 << 6;
    /// The AI Base and AI Full profiles.
    const PROFILES: u16 = 0b11;
    /// The other bits of `fep_cap`.
    const FEATURES: [(u16, AvFlags); 2] =
        [(1 << 2, AvFlags::HPC), (1 << 7, AvFlags::SMALL_HEADERS)];
}

/// What `sockaddr_in` and `sockaddr_in6` start with, and their sizes.
const FAMILY_V4: [u8; 2] = (libc::AF_INET as u16).to_ne_bytes();
const FAMILY_V6: [u8; 2] = (libc::AF_INET6 as u16).to_ne_bytes();
const SOCKADDR_V4: usize = size_of::<libc::sockaddr_in>();
const SOCKADDR_V6: usize = size_of::<libc::sockaddr_in6>();

pub type Encoded = SmallVec<[u8; size_of::<Native>()]>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Native,
    /// `FI_ADDR_STR`: the printed form, with its NUL.
    Text,
    Socket {
        /// None for either family.
        is_ipv6: Option<bool>,
        /// It is for a shared NIC, where its port is no UDP port. See [`Address::of_shared_socket`].
        is_shared: bool,
    },
}

impl Format {
    pub fn from_code(code: u32, is_shared: bool) -> Result<Self> {
        let socket = |is_ipv6| Ok(Self::Socket { is_ipv6, is_shared });
        match code {
            FI_FORMAT_UNSPEC | FI_ADDR_UET => Ok(Self::Native),
            FI_ADDR_STR => Ok(Self::Text),
            FI_SOCKADDR | FI_SOCKADDR_IP => socket(None),
            FI_SOCKADDR_IN => socket(Some(false)),
            FI_SOCKADDR_IN6 => socket(Some(true)),
            _ => Err(errno!(
                FI_EINVAL,
                "addr_format {code:#x} is not FI_ADDR_UET, FI_ADDR_STR or an IP socket address"
            )),
        }
    }

    /// The format of an address that came without one.
    pub fn guess(address: &[u8], is_shared: bool) -> Self {
        match address.first_chunk() {
            Some(&FAMILY_V4 | &FAMILY_V6) => Self::Socket {
                is_ipv6: None,
                is_shared,
            },
            _ => Self::Native,
        }
    }

    /// The `addr_format` of a domain at `ip`.
    pub fn code(self, ip: IpAddr) -> u32 {
        match (self, ip) {
            (Self::Native, _) => FI_ADDR_UET,
            (Self::Text, _) => FI_ADDR_STR,
            (_, IpAddr::V4(_)) => FI_SOCKADDR_IN,
            (_, IpAddr::V6(_)) => FI_SOCKADDR_IN6,
        }
    }

    /// Whether it has no room for a PIDonFEP or an index.
    pub fn is_socket(self) -> bool {
        matches!(self, Self::Socket { .. })
    }

    pub fn is_shared_socket(self) -> bool {
        matches!(
            self,
            Self::Socket {
                is_shared: true,
                ..
            }
        )
    }

    pub fn can_hold(self, ip: IpAddr) -> bool {
        !matches!(self, Self::Socket { is_ipv6: Some(only), .. } if only != ip.is_ipv6())
    }

    /// The size of an address of a domain at `ip`, if all have the same.
    pub fn size(self, ip: IpAddr) -> Option<usize> {
        match (self, ip) {
            (Self::Text, _) => None,
            (Self::Native, _) => Some(size_of::<Native>()),
            (_, IpAddr::V4(_)) => Some(SOCKADDR_V4),
            (_, IpAddr::V6(_)) => Some(SOCKADDR_V6),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address {
    /// With port 0, any endpoint at that IP address.
    pub endpoint: EndpointAddress,
    pub absolute: bool,
    /// What it is known to take. Only the native form has room for that.
    pub features: AvFlags,
}

impl Address {
    /// The endpoint that has a port to itself.
    pub fn of_socket(socket: SocketAddr, absolute: bool) -> Self {
        Self::plain(EndpointAddress::new(socket, 0, 0), absolute)
    }

    /// Those of the endpoints of a NIC like this provider's own.
    pub fn features_of_nic(has_hpc: bool) -> AvFlags {
        match has_hpc {
            true => AvFlags::FEATURES,
            false => AvFlags::empty(),
        }
    }

    fn plain(endpoint: EndpointAddress, absolute: bool) -> Self {
        let features = AvFlags::empty();
        Self {
            endpoint,
            absolute,
            features,
        }
    }

    /// A shared NIC has one UDP port, so there the port of a socket address is a PIDonFEP in its
    /// low bits and an index in the others.
    fn of_shared_socket(mut socket: SocketAddr, absolute: bool) -> Self {
        let port = socket.port();
        if port != 0 {
            socket.set_port(STANDARD_PORT);
        }
        let endpoint = EndpointAddress::new(socket, port % SERVICE_PIDS, port / SERVICE_PIDS);
        Self::plain(endpoint, absolute)
    }

    /// The inverse, or 0 if no port names this endpoint.
    fn shared_port(&self) -> u16 {
        let EndpointAddress {
            port, pid, index, ..
        } = self.endpoint;
        match port == STANDARD_PORT && pid < SERVICE_PIDS && index <= LAST_SOCKET_INDEX {
            true => index * SERVICE_PIDS + pid,
            false => 0,
        }
    }

    fn socket_port(&self, format: Format) -> u16 {
        match format.is_shared_socket() {
            true => self.shared_port(),
            false => self.endpoint.port,
        }
    }

    /// A socket address prints in libfabric's own form, which programs parse for the host and port.
    pub fn printed(&self, format: Format) -> String {
        let socket = SocketAddr::new(self.ip(), self.socket_port(format));
        match socket {
            _ if !format.is_socket() => self.to_string(),
            SocketAddr::V4(_) => format!("fi_sockaddr_in://{socket}"),
            SocketAddr::V6(_) => format!("fi_sockaddr_in6://{socket}"),
        }
    }

    pub fn ip(&self) -> IpAddr {
        self.endpoint.fep().ip()
    }

    pub fn with_ip(self, ip: IpAddr) -> Self {
        let EndpointAddress {
            port, pid, index, ..
        } = self.endpoint;
        let endpoint = EndpointAddress::new(SocketAddr::new(ip, port), pid, index);
        Self { endpoint, ..self }
    }

    pub fn encode(&self, format: Format) -> Encoded {
        if format == Format::Native {
            return self.to_native().as_bytes().into();
        } else if format == Format::Text {
            return c_string(self).as_bytes_with_nul().into();
        }
        let port = self.socket_port(format).to_be_bytes();
        let parts: [&[u8]; 5] = match self.ip() {
            IpAddr::V4(ip) => [&FAMILY_V4, &port, &[], &ip.octets(), &[0; 8]],
            IpAddr::V6(ip) => [&FAMILY_V6, &port, &[0; 4], &ip.octets(), &[0; 4]],
        };
        parts.into_iter().flatten().copied().collect()
    }

    /// A socket address does not say how its endpoint is addressed, so it gets `absolute`.
    pub fn decode(bytes: &[u8], format: Format, absolute: bool) -> Result<Self> {
        let decoded = match format {
            Format::Text => {
                let text = bytes.split(|&byte| byte == 0).next().unwrap_or_default();
                return String::from_utf8_lossy(text).parse();
            }
            Format::Native => (Native::read_from_prefix(bytes).ok())
                .and_then(|(native, _)| Self::from_native(&native)),
            Format::Socket { is_shared, .. } => {
                decode_socket(bytes).map(|socket| match is_shared {
                    true => Self::of_shared_socket(socket, absolute),
                    false => Self::of_socket(socket, absolute),
                })
            }
        };
        let kind = if format == Format::Native {
            "uet"
        } else {
            "socket"
        };
        decoded.ok_or_else(|| errno!(FI_EINVAL, "this is no {kind} address: {bytes:02x?}"))
    }

    fn to_native(self) -> Native {
        let mut native = Native::new_zeroed();
        native.flags = Native::FEP_CAP | Native::FA;
        let features = Native::FEATURES
            .iter()
            .filter(|it| self.features.contains(it.1));
        native.fep_cap = features.fold(Native::PROFILES, |bits, it| bits | it.0);
        match self.ip() {
            IpAddr::V4(ip) => native.fa[..4].copy_from_slice(&ip.octets()),
            IpAddr::V6(ip) => {
                (native.fa, native.flags) = (ip.octets(), native.flags | Native::IPV6)
            }
        }
        if self.absolute {
            native.flags |= Native::ABSOLUTE;
        }
        if self.endpoint.port != 0 {
            native.flags |= Native::PID | Native::INDEX;
            native.port = self.endpoint.port;
            native.pid_on_fep = self.endpoint.pid;
            native.start_index = self.endpoint.index;
            native.num_indices = 1;
        }
        native
    }

    fn from_native(native: &Native) -> Option<Self> {
        let ip: IpAddr = match native.flags & Native::IPV6 {
            0 => Ipv4Addr::from(*native.fa.first_chunk::<4>()?).into(),
            _ => Ipv6Addr::from(native.fa).into(),
        };
        let standard = native.flags & Native::INITIATOR != 0;
        let fep = SocketAddr::new(ip, if standard { STANDARD_PORT } else { native.port });
        let address = Self::new(fep, native.pid_on_fep, native.start_index)?;
        let fep_cap = u16::from(native.flags & Native::FEP_CAP != 0) * native.fep_cap;
        let features = Native::FEATURES.iter().filter(|it| fep_cap & it.0 != 0);
        (native.version == 0 && native.flags & Native::FA != 0).then_some(Self {
            absolute: native.flags & Native::ABSOLUTE != 0,
            features: features.fold(AvFlags::empty(), |flags, it| flags | it.1),
            ..address
        })
    }

    fn new(fep: SocketAddr, pid: u16, index: u16) -> Option<Self> {
        (pid.max(index) <= MAX_PID_OR_INDEX)
            .then(|| Self::plain(EndpointAddress::new(fep, pid, index), false))
    }
}

fn decode_socket(bytes: &[u8]) -> Option<SocketAddr> {
    let ip: IpAddr = match *bytes.first_chunk()? {
        FAMILY_V4 => Ipv4Addr::from(*bytes.get(4..SOCKADDR_V4)?.first_chunk::<4>()?).into(),
        FAMILY_V6 => Ipv6Addr::from(*bytes.get(8..SOCKADDR_V6)?.first_chunk::<16>()?).into(),
        _ => return None,
    };
    Some(SocketAddr::new(
        ip,
        u16::from_be_bytes([bytes[2], bytes[3]]),
    ))
}

/// `fi_addr_uet://IP:PORT/PID/INDEX`, then `?absolute` if the endpoint is.
impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let EndpointAddress { pid, index, .. } = self.endpoint;
        let mode = if self.absolute { "?absolute" } else { "" };
        write!(f, "{SCHEME}{}/{pid}/{index}{mode}", self.endpoint.fep())
    }
}

impl FromStr for Address {
    type Err = Errno;

    fn from_str(text: &str) -> Result<Self> {
        let parse = || {
            let rest = text.strip_prefix(SCHEME)?;
            let path = rest.strip_suffix("?absolute");
            let (fep, numbers) = path.unwrap_or(rest).split_once('/')?;
            let (pid, index) = numbers.split_once('/')?;
            let address = Self::new(fep.parse().ok()?, pid.parse().ok()?, index.parse().ok()?)?;
            Some(Self {
                absolute: path.is_some(),
                ..address
            })
        };
        parse().ok_or_else(|| errno!(FI_EINVAL, "{text} is not {SCHEME}IP:PORT/PID/INDEX"))
    }
}

/// The addresses that a node and a service stand for, in the resolver's order. `flags` are those
/// of `fi_getinfo`: with `FI_SOURCE`, no node means any interface.
pub fn resolve(
    node: Option<&str>,
    service: Option<&str>,
    flags: u64,
    format: Format,
    settings: &crate::settings::Settings,
) -> Result<Vec<Address>> {
    let sockets = match node.and_then(|node| node.split_once("://")) {
        Some(("fi_sockaddr" | "fi_sockaddr_in" | "fi_sockaddr_in6", socket)) => {
            vec![(socket.parse()).map_err(|_| errno!(FI_EINVAL, "{socket} is not IP:PORT"))?]
        }
        Some(_) => return Ok(vec![node.unwrap_or_default().parse()?]),
        None => look_up(node, service, flags)?,
    };
    let address = |socket| match format.is_shared_socket() {
        true => Address::of_shared_socket(socket, settings.absolute),
        false => (settings.device).service_address(Address::of_socket(socket, settings.absolute)),
    };
    Ok(sockets.into_iter().map(address).collect())
}

fn look_up(node: Option<&str>, service: Option<&str>, flags: u64) -> Result<Vec<SocketAddr>> {
    let names = [node, service].map(|name| name.map(c_string));
    let [c_node, c_service] =
        (names.each_ref()).map(|name| name.as_ref().map_or(ptr::null(), |name| name.as_ptr()));
    let (node, service) = (node.unwrap_or("(none)"), service.unwrap_or("(none)"));
    // glibc would take the number modulo 65536.
    let too_large = service
        .parse::<u64>()
        .is_ok_and(|port| port > u16::MAX.into());
    ensure!(!too_large, FI_EINVAL, "service {service} is not a UDP port");
    let flag = |fabric: u64, resolver: c_int| if flags & fabric != 0 { resolver } else { 0 };
    let hints = libc::addrinfo {
        ai_flags: flag(FI_SOURCE, libc::AI_PASSIVE) | flag(FI_NUMERICHOST, libc::AI_NUMERICHOST),
        ai_socktype: libc::SOCK_DGRAM,
        // SAFETY: all zeros is a valid `addrinfo`.
        ..unsafe { std::mem::zeroed() }
    };
    let mut list = ptr::null_mut();
    // SAFETY: the strings end in NUL, and the list is read as the resolver made it, then freed.
    unsafe {
        let status = libc::getaddrinfo(c_node, c_service, &hints, &mut list);
        if status != 0 {
            let cause = abi::text(libc::gai_strerror(status)).unwrap_or_default();
            return Err(errno!(
                FI_EADDRNOTAVAIL,
                "node {node}, service {service}: {cause}"
            ));
        }
        let sockets = std::iter::successors(list.as_ref(), |entry| entry.ai_next.as_ref())
            .filter_map(|entry| bytes(entry.ai_addr.cast(), entry.ai_addrlen as usize))
            .filter_map(decode_socket)
            .collect();
        libc::freeaddrinfo(list);
        Ok(sockets)
    }
}

/// An optional address.
///
/// # Safety
/// `address` is NULL or has `size` bytes for `'a`.
pub unsafe fn bytes<'a>(address: *const c_void, size: usize) -> Option<&'a [u8]> {
    // SAFETY: the caller's promise.
    (!address.is_null()).then(|| unsafe { abi::array(address.cast(), size) }.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    const SOCKET: Format = Format::Socket {
        is_ipv6: None,
        is_shared: false,
    };
    const EXAMPLES: [&str; 2] = [
        "fi_addr_uet://192.0.2.7:4793/4095/1",
        "fi_addr_uet://[2001:db8::1]:9/0/4095?absolute",
    ];

    #[test]
    fn text_and_native_forms_keep_every_field() {
        for text in EXAMPLES {
            let bytes = text.parse::<Address>().unwrap().encode(Format::Native);
            assert_eq!(bytes.len(), 32);
            let decoded = Address::decode(&bytes, Format::guess(&bytes, false), false).unwrap();
            assert_eq!(decoded.to_string(), text);
        }
    }

    #[test]
    fn an_address_with_an_initiator_id_is_at_the_standard_port() {
        let mut native = EXAMPLES[1].parse::<Address>().unwrap().to_native();
        native.flags |= Native::INITIATOR;
        assert_eq!(Address::from_native(&native).unwrap().endpoint.port, 4793);
    }

    #[test]
    fn socket_addresses_keep_the_fabric_endpoint() {
        for text in EXAMPLES {
            let address: Address = text.parse().unwrap();
            let bytes = address.encode(SOCKET);
            assert_eq!(Some(bytes.len()), SOCKET.size(address.ip()));
            let decoded = Address::decode(&bytes, Format::guess(&bytes, false), true).unwrap();
            assert_eq!(decoded, Address::of_socket(address.endpoint.fep(), true));
        }
    }

    #[test]
    fn on_a_shared_nic_each_port_names_another_endpoint() {
        let ip = IpAddr::from([192, 0, 2, 7]);
        for port in 0..=u16::MAX {
            assert_eq!(
                Address::of_shared_socket((ip, port).into(), false).shared_port(),
                port
            );
        }
        for nameless in ["4794/1/1", "4793/2048/0", "4793/1/32"] {
            let address: Address = format!("{SCHEME}{ip}:{nameless}").parse().unwrap();
            assert_eq!(address.shared_port(), 0);
        }
    }

    #[test]
    fn short_blank_and_out_of_range_addresses_are_refused() {
        for format in [Format::Native, SOCKET] {
            let bytes = EXAMPLES[1].parse::<Address>().unwrap().encode(format);
            for len in 0..bytes.len() {
                assert!(Address::decode(&bytes[..len], format, false).is_err());
            }
            assert!(Address::decode(&[0; 32], format, false).is_err());
        }
        assert!(
            "fi_addr_uet://192.0.2.7:1/4096/0"
                .parse::<Address>()
                .is_err()
        );
    }
}
