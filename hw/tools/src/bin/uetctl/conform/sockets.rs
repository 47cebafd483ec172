//! The tester's sockets: two UDP ports and, with CAP_NET_RAW, raw IP for whole packets.

use std::io::IoSliceMut;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::num::NonZero;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::time::Instant;

use anyhow::{Context, Result};
use etherparse::{IpNumber, Ipv4Header};
use nix::libc;
use nix::sys::socket::{
    ControlMessageOwned, MsgFlags, SockaddrStorage, recvmsg, setsockopt, sockopt as option,
};
use rustix::io::Errno;
use rustix::net::sockopt::{self, Ipv4PathMtuDiscovery, Ipv6PathMtuDiscovery};
use rustix::net::{self, AddressFamily, Protocol, SendFlags, SocketType};
use uet_bus::interface::source_toward;
use uet_sys::Watch;
use uet_sys::socket::set_option_at;

use super::datagram::{Datagram, Encapsulation, UET_OVER_IP};
use super::verdict::{Halt, Step, skipped};

pub struct Sockets {
    device: SocketAddr,
    /// The home port, then the other.
    udp: [(SocketAddr, UdpSocket); 2],
    /// Empty without the right to open them.
    raw: Vec<(IpNumber, OwnedFd)>,
    /// UDP comes from the raw socket. That is not the rule, since there it would not be split
    /// after segmentation offload.
    reads_headers: bool,
    buffer: Vec<u8>,
}

/// Its packets are never fragmented, and those that it takes come with their traffic class.
fn configure(socket: &impl AsFd, own: SocketAddr) -> Result<()> {
    if own.is_ipv6() {
        sockopt::set_ipv6_mtu_discover(socket, Ipv6PathMtuDiscovery::DO)?;
        Ok(setsockopt(socket, option::Ipv6RecvTClass, &true)?)
    } else {
        sockopt::set_ip_mtu_discover(socket, Ipv4PathMtuDiscovery::DO)?;
        Ok(setsockopt(socket, option::IpRecvTos, &true)?)
    }
}

fn open_udp(places: &[SocketAddr]) -> Result<(SocketAddr, UdpSocket)> {
    let socket = UdpSocket::bind(places).context("cannot open a UDP port")?;
    let own = socket.local_addr()?;
    configure(&socket, own)?;
    Ok((own, socket))
}

/// As a standard device does. The raw link takes a port that sends checksums for a home port.
fn omit_checksum(socket: &UdpSocket, own: IpAddr) -> Result<()> {
    let (level, name) = match own {
        IpAddr::V4(_) => (libc::SOL_SOCKET, libc::SO_NO_CHECK),
        IpAddr::V6(_) => (libc::SOL_UDP, libc::UDP_NO_CHECK6_TX),
    };
    Ok(set_option_at(socket.as_fd(), level, name, 1)?)
}

fn open_raw(own: SocketAddr, protocol: IpNumber) -> Result<Option<(IpNumber, OwnedFd)>> {
    let family = match own {
        SocketAddr::V4(_) => AddressFamily::INET,
        SocketAddr::V6(_) => AddressFamily::INET6,
    };
    let number = NonZero::new(protocol.0.into()).map(Protocol::from_raw);
    let socket = match net::socket(family, SocketType::RAW, number) {
        Err(Errno::PERM | Errno::ACCESS) => return Ok(None),
        other => other.context("cannot open a raw IP socket")?,
    };
    net::bind(&socket, &own)?;
    configure(&socket, own)?;
    Ok(Some((protocol, socket)))
}

fn lacks_raw() -> Halt {
    skipped("whole IP packets need CAP_NET_RAW; run the tester as root")
}

/// A waiting packet, its source and its traffic class.
fn read<'a>(
    socket: &impl AsRawFd,
    buffer: &'a mut [u8],
) -> Result<Option<(&'a [u8], SocketAddr, u8)>> {
    let (mut pieces, mut space) = ([IoSliceMut::new(buffer)], nix::cmsg_space!(i32));
    let (fd, flags) = (socket.as_raw_fd(), MsgFlags::MSG_DONTWAIT);
    let message = match recvmsg::<SockaddrStorage>(fd, &mut pieces, Some(&mut space), flags) {
        Err(nix::Error::EAGAIN) => return Ok(None),
        other => other.context("cannot read a socket")?,
    };
    let class = message.cmsgs()?.find_map(|control| match control {
        ControlMessageOwned::Ipv4Tos(class) => Some(class),
        ControlMessageOwned::Ipv6TClass(class) => Some(class as u8),
        _ => None,
    });
    let source = message.address.and_then(|from| {
        let v4 = from.as_sockaddr_in().map(|&from| SocketAddr::from(from));
        v4.or(from.as_sockaddr_in6().map(|&from| from.into()))
    });
    let (source, length) = (source.context("a packet has no source")?, message.bytes);
    Ok(Some((&buffer[..length], source, class.unwrap_or(0))))
}

impl Sockets {
    /// The home port has the device's number if that is free: a standard device answers only there.
    pub fn open(device: SocketAddr) -> Result<Self> {
        let ip = source_toward(device.ip())
            .with_context(|| format!("this host has no route to the device at {device}"))?;
        let any_port = SocketAddr::new(ip, 0);
        let mut raw = Vec::new();
        for protocol in [IpNumber::UDP, UET_OVER_IP] {
            raw.extend(open_raw(any_port, protocol)?);
        }
        let home = open_udp(&[(ip, device.port()).into(), any_port])?;
        let other = open_udp(&[any_port])?;
        omit_checksum(&other.1, ip)?;
        Ok(Self {
            device,
            udp: [home, other],
            raw,
            reads_headers: false,
            buffer: vec![0; 1 << 16],
        })
    }

    pub fn home(&self) -> SocketAddr {
        self.udp[0].0
    }

    pub fn other_port(&self) -> u16 {
        self.udp[1].0.port()
    }

    /// Whether packets from now on come with their IP and UDP headers.
    pub fn read_headers(&mut self, wanted: bool) -> Step {
        if wanted && self.raw.is_empty() {
            return Err(lacks_raw());
        }
        self.reads_headers = wanted;
        Ok(())
    }

    pub fn send(&self, datagram: &Datagram) -> Step {
        let mut to = datagram.destination;
        let (socket, bytes) = if datagram.encapsulation == Encapsulation::Socket {
            let (_, socket) = &self.udp[usize::from(datagram.source != self.home())];
            (socket.as_fd(), datagram.payload.clone())
        } else {
            let found = self.raw.iter().find(|raw| raw.0 == datagram.protocol());
            to.set_port(0);
            (
                found.ok_or_else(lacks_raw)?.1.as_fd(),
                datagram.ip_payload(),
            )
        };
        match to {
            SocketAddr::V4(_) => sockopt::set_ip_tos(socket, datagram.traffic_class)?,
            SocketAddr::V6(_) => sockopt::set_ipv6_tclass(socket, datagram.traffic_class.into())?,
        }
        match net::sendto(socket, &bytes, SendFlags::empty(), &to) {
            Err(Errno::MSGSIZE) => Err(skipped("this host's MTU is below the device's")),
            sent => Ok(sent.map(drop).context("cannot send to the device")?),
        }
    }

    /// The next packet from the device's IP address, unless none comes in time.
    pub fn receive(&mut self, deadline: Instant) -> Result<Option<Datagram>> {
        loop {
            // The clock is read first, so that time spent descheduled is no silence.
            let left = deadline.saturating_duration_since(Instant::now());
            let found = match self.take_udp()? {
                None => self.take_raw()?,
                found => found,
            };
            if found.is_some() || left.is_zero() {
                return Ok(found);
            }
            let mut watch = Watch::default();
            (self.udp.iter()).for_each(|(_, socket)| _ = watch.add(socket.as_raw_fd()));
            (self.raw.iter()).for_each(|(_, socket)| _ = watch.add(socket.as_raw_fd()));
            watch.limit(left);
            watch.sleep();
        }
    }

    fn take_udp(&mut self) -> Result<Option<Datagram>> {
        for (own, socket) in &self.udp {
            while let Some((bytes, source, traffic_class)) = read(socket, &mut self.buffer)? {
                if source.ip() == self.device.ip() && !self.reads_headers {
                    return Ok(Some(Datagram {
                        traffic_class,
                        ..Datagram::new(source, *own, bytes)
                    }));
                }
            }
        }
        Ok(None)
    }

    fn take_raw(&mut self) -> Result<Option<Datagram>> {
        let own = self.home().ip();
        for (protocol, socket) in &self.raw {
            while let Some((bytes, source, traffic_class)) = read(socket, &mut self.buffer)? {
                // Only IPv4 shows a raw socket its header.
                let (dont_fragment, bytes) = match Ipv4Header::from_slice(bytes) {
                    Ok((header, rest)) if own.is_ipv4() => (Some(header.dont_fragment), rest),
                    _ => (None, bytes),
                };
                let found = Datagram::parse(*protocol, source.ip(), own, bytes);
                if let Some(datagram) = found.filter(|datagram| self.is_wanted_raw(datagram)) {
                    return Ok(Some(Datagram {
                        traffic_class,
                        dont_fragment,
                        ..datagram
                    }));
                }
            }
        }
        Ok(None)
    }

    fn is_wanted_raw(&self, datagram: &Datagram) -> bool {
        // Over IPv6, Linux keeps a packet with no checksum from the UDP socket.
        let is_dropped = datagram.source.is_ipv6() && datagram.checksum() == Some(0);
        let is_ours = (self.udp.iter()).any(|(own, _)| *own == datagram.destination);
        datagram.source.ip() == self.device.ip()
            && (datagram.encapsulation == Encapsulation::Ip
                || is_ours && (self.reads_headers || is_dropped))
    }
}
