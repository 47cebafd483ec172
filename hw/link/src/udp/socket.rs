//! A socket, with the offloads and error reports that the link uses.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};

use libc::{c_int, c_long, cmsghdr, iovec, msghdr};
use nix::sys::socket::{
    Shutdown, SockaddrIn, SockaddrIn6, getsockname, getsockopt, setsockopt, shutdown, sockopt,
};
use uet_sys::fork::PrivateFd;
use uet_sys::socket::{set_filter, set_option_at};

use super::address::RawAddress;
use crate::Interface;
use crate::quota::Permit;

/// Asked of the kernel, which doubles it. It grants `net.core.wmem_max` and `rmem_max` at most,
/// unless the process may administer the network.
pub const BUFFER_SIZE: usize = 4 << 20;
pub(super) const ECN_CAPABLE: c_int = 0b10;
/// Room for the control messages of a burst, and of an error report, in words.
const BURST_CONTROLS: usize = 16;
const ERROR_CONTROLS: usize = 32;

/// The options that `nix` lacks.
mod extra {
    use libc::{
        IP_MTU_DISCOVER, IP_UNICAST_IF, IPV6_MTU, IPV6_MTU_DISCOVER, IPV6_UNICAST_IF, SOL_IP,
        SOL_IPV6, c_int,
    };
    use nix::{getsockopt_impl, setsockopt_impl, sockopt_impl};

    sockopt_impl!(IpMtuDiscover, SetOnly, SOL_IP, IP_MTU_DISCOVER, c_int);
    sockopt_impl!(Ipv6MtuDiscover, SetOnly, SOL_IPV6, IPV6_MTU_DISCOVER, c_int);
    sockopt_impl!(Ipv6Mtu, GetOnly, SOL_IPV6, IPV6_MTU, c_int);
    sockopt_impl!(IpUnicastIf, SetOnly, SOL_IP, IP_UNICAST_IF, u32);
    sockopt_impl!(Ipv6UnicastIf, SetOnly, SOL_IPV6, IPV6_UNICAST_IF, u32);
}

pub(crate) struct Socket {
    fd: PrivateFd,
    interface: Interface,
    pub port: u16,
    /// Its share of the descriptors, if it is one that the link could do without.
    pub permit: Option<Permit>,
}

/// What one read returned.
pub(crate) struct Read {
    pub len: usize,
    /// The source of a burst, or the destination of the packet that a report quotes.
    pub peer: SocketAddr,
    /// The address that it came to, if the socket has none of its own.
    pub called: Option<IpAddr>,
    /// 0 for a single packet.
    pub segment_size: usize,
    pub traffic_class: u8,
    /// The packets that the socket has dropped for want of room, in all its life.
    pub drops: u32,
    pub errno: c_int,
}

fn check(result: c_long) -> io::Result<usize> {
    usize::try_from(result).map_err(|_| io::Error::last_os_error())
}

fn message(name: *const libc::sockaddr, parts: &[iovec], controls: &mut [u64]) -> msghdr {
    // SAFETY: a `msghdr` is plain integers and pointers, for which zero is valid.
    let mut message: msghdr = unsafe { std::mem::zeroed() };
    message.msg_name = name.cast_mut().cast();
    message.msg_namelen = if name.is_null() { 0 } else { RawAddress::SIZE };
    (message.msg_iov, message.msg_iovlen) = (parts.as_ptr().cast_mut(), parts.len() as _);
    message.msg_control = controls.as_mut_ptr().cast();
    message.msg_controllen = size_of_val(controls) as _;
    message
}

impl Socket {
    /// An unbound UDP socket with no options.
    pub fn plain(interface: Interface) -> io::Result<Self> {
        Self::of_kind(interface, libc::SOCK_DGRAM, 0)
    }

    pub fn tcp(interface: Interface) -> io::Result<Self> {
        Self::of_kind(interface, libc::SOCK_STREAM, 0)
    }

    /// It sends whole IP packets of any protocol, and drops those of `protocol` that come.
    pub fn raw(interface: Interface, protocol: u8) -> io::Result<Self> {
        let socket = Self::of_kind(interface, libc::SOCK_RAW, protocol.into())?;
        set_filter(socket.as_fd(), &[])?;
        match interface.ip.is_ipv6() {
            true => set_option_at(socket.as_fd(), libc::SOL_IPV6, libc::IPV6_HDRINCL, 1),
            false => set_option_at(socket.as_fd(), libc::SOL_IP, libc::IP_HDRINCL, 1),
        }?;
        socket.enlarge_buffers();
        socket.try_bind(0).map(|()| socket)
    }

    fn of_kind(interface: Interface, kind: c_int, protocol: c_int) -> io::Result<Self> {
        let is_ipv6 = interface.ip.is_ipv6();
        let family = if is_ipv6 {
            libc::AF_INET6
        } else {
            libc::AF_INET
        };
        let kind = kind | libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC;
        // SAFETY: the new descriptor has no other owner.
        let fd = unsafe { PrivateFd::open(|| libc::socket(family, kind, protocol)) }?;
        Ok(Self {
            fd,
            interface,
            port: 0,
            permit: None,
        })
    }

    /// An unbound UDP socket whose packets are never fragmented, and carry ECN.
    pub fn new(interface: Interface, dscp: u8) -> io::Result<Self> {
        let socket = Self::plain(interface)?;
        let (fd, class) = (&socket.fd, c_int::from(dscp) << 2 | ECN_CAPABLE);
        // All but the first option only make things faster, or errors earlier.
        if interface.ip.is_ipv6() {
            setsockopt(fd, extra::Ipv6MtuDiscover, &libc::IPV6_PMTUDISC_DO)?;
            let _ = setsockopt(fd, sockopt::Ipv6RecvErr, &true);
            let _ = setsockopt(fd, sockopt::Ipv6TClass, &class);
            let _ = setsockopt(fd, sockopt::Ipv6RecvTClass, &true);
            // Standard devices and the raw link send checksum 0.
            let _ = set_option_at(fd.as_fd(), libc::SOL_UDP, libc::UDP_NO_CHECK6_RX, 1);
        } else {
            setsockopt(fd, extra::IpMtuDiscover, &libc::IP_PMTUDISC_DO)?;
            let _ = setsockopt(fd, sockopt::Ipv4RecvErr, &true);
            let _ = setsockopt(fd, sockopt::Ipv4Tos, &class);
            let _ = setsockopt(fd, sockopt::IpRecvTos, &true);
        }
        let _ = setsockopt(fd, sockopt::UdpGroSegment, &true);
        let _ = setsockopt(fd, sockopt::RxqOvfl, &1);
        socket.enlarge_buffers();
        Ok(socket)
    }

    fn enlarge_buffers(&self) {
        let fd = &self.fd;
        let _ = setsockopt(fd, sockopt::RcvBufForce, &BUFFER_SIZE)
            .or_else(|_| setsockopt(fd, sockopt::RcvBuf, &BUFFER_SIZE));
        let _ = setsockopt(fd, sockopt::SndBufForce, &BUFFER_SIZE)
            .or_else(|_| setsockopt(fd, sockopt::SndBuf, &BUFFER_SIZE));
    }

    /// Its packets are then limited by the interface alone, and still never fragmented.
    pub fn ignore_path_mtu(&self) -> io::Result<()> {
        Ok(match self.interface.ip.is_ipv6() {
            true => setsockopt(&self.fd, extra::Ipv6MtuDiscover, &libc::IPV6_PMTUDISC_PROBE),
            false => setsockopt(&self.fd, extra::IpMtuDiscover, &libc::IP_PMTUDISC_PROBE),
        }?)
    }

    /// Makes it bind to every address of its family, and tell which one each burst came to.
    pub fn set_wildcard(&mut self) -> io::Result<()> {
        if self.interface.ip.is_ipv6() {
            self.interface.ip = Ipv6Addr::UNSPECIFIED.into();
            setsockopt(&self.fd, sockopt::Ipv6V6Only, &true)?;
            setsockopt(&self.fd, sockopt::Ipv6RecvPacketInfo, &true)?;
        } else {
            self.interface.ip = Ipv4Addr::UNSPECIFIED.into();
            setsockopt(&self.fd, sockopt::Ipv4PacketInfo, &true)?;
        }
        Ok(())
    }

    /// Makes its packets leave by the interface with `index`, though another has a route too.
    pub fn set_egress(&self, index: u32) -> io::Result<()> {
        Ok(match self.interface.ip.is_ipv6() {
            true => setsockopt(&self.fd, extra::Ipv6UnicastIf, &index.to_be()),
            false => setsockopt(&self.fd, extra::IpUnicastIf, &index.to_be()),
        }?)
    }

    /// Binds the socket, and leaves [`Self::port`] as it is.
    pub fn try_bind(&self, port: u16) -> io::Result<()> {
        let (fd, ip) = (self.as_raw_fd(), self.interface.ip);
        let address = RawAddress::new(SocketAddr::new(ip, port), &self.interface);
        // SAFETY: the address is valid for its size.
        check(unsafe { libc::bind(fd, address.as_ptr(), RawAddress::SIZE) }.into()).map(drop)
    }

    /// Any free port will do for 0.
    pub fn bind(&mut self, port: u16) -> io::Result<()> {
        self.try_bind(port)?;
        let fd = self.as_raw_fd();
        self.port = match self.interface.ip.is_ipv6() {
            true => getsockname::<SockaddrIn6>(fd)?.port(),
            false => getsockname::<SockaddrIn>(fd)?.port(),
        };
        Ok(())
    }

    /// Binds to `port`, which `others` hold. It is open to sockets of the same user during the call.
    pub fn bind_beside<'a>(
        mut self,
        port: u16,
        others: impl Iterator<Item = &'a Self> + Clone,
    ) -> io::Result<Self> {
        let share = |socket: &Self, on| setsockopt(&socket.fd, sockopt::ReusePort, &on);
        let share_others = |on| others.clone().try_for_each(|other| share(other, on));
        share(&self, true)?;
        let bound = (share_others(true).map_err(io::Error::from)).and_then(|()| self.bind(port));
        share_others(false)?;
        bound?;
        share(&self, false)?;
        Ok(self)
    }

    pub fn address(&self) -> SocketAddr {
        SocketAddr::new(self.interface.ip, self.port)
    }

    /// The smaller of the send and receive buffers, the kernel's own overhead included.
    pub fn buffer_size(&self) -> io::Result<usize> {
        Ok(getsockopt(&self.fd, sockopt::RcvBuf)?.min(getsockopt(&self.fd, sockopt::SndBuf)?))
    }

    /// An older kernel would ignore a request to segment.
    pub fn has_segmentation_offload(&self) -> bool {
        getsockopt(&self.fd, sockopt::UdpGsoSegment).is_ok()
    }

    pub fn has_receive_offload(&self) -> bool {
        setsockopt(&self.fd, sockopt::UdpGroSegment, &true).is_ok()
    }

    pub fn connect(&self, peer: SocketAddr) -> io::Result<()> {
        let (fd, peer) = (self.as_raw_fd(), RawAddress::new(peer, &self.interface));
        // SAFETY: the address is valid for its size. The raw call is no cancellation point.
        check(unsafe { libc::syscall(libc::SYS_connect, fd, peer.as_ptr(), RawAddress::SIZE) })?;
        Ok(())
    }

    /// Undoes a connection, and gives back a port that the kernel chose.
    pub fn disconnect(&self) {
        let (fd, nobody) = (self.as_raw_fd(), RawAddress::zeroed());
        // SAFETY: as in `connect`.
        unsafe { libc::syscall(libc::SYS_connect, fd, nobody.as_ptr(), RawAddress::SIZE) };
    }

    /// Closes the socket, and wakes every thread that sleeps on it.
    pub fn shut_down(self) {
        // It wakes them even when it fails for want of a connection.
        let _ = shutdown(self.as_raw_fd(), Shutdown::Both);
    }

    /// The MTU of the route to `peer`, or the interface's if the kernel will not say. It sends nothing.
    pub fn route_mtu(&self, peer: SocketAddr) -> io::Result<u32> {
        let mtu = self.connect(peer).map(|()| match peer.is_ipv6() {
            true => getsockopt(&self.fd, extra::Ipv6Mtu),
            false => getsockopt(&self.fd, sockopt::IpMtu),
        });
        self.disconnect();
        Ok(mtu?.map_or(self.interface.mtu, |mtu| mtu as u32))
    }

    /// Sends `parts`, which only the kernel reads, so a bad address is an error and no more.
    /// A connected socket takes no `peer`.
    #[inline(always)]
    pub fn send(
        &self,
        peer: Option<SocketAddr>,
        parts: &[iovec],
        controls: &[u8],
    ) -> io::Result<usize> {
        let (fd, peer) = (
            self.as_raw_fd(),
            peer.map(|p| RawAddress::new(p, &self.interface)),
        );
        let name = peer.as_ref().map_or(std::ptr::null(), RawAddress::as_ptr);
        let mut message = message(name, parts, &mut []);
        if let ([part], []) = (parts, controls) {
            let (bytes, len, size) = (part.iov_base, part.iov_len, message.msg_namelen);
            // SAFETY: the name is valid for its size, and the kernel only reads the part.
            return check(unsafe {
                libc::syscall(libc::SYS_sendto, fd, bytes, len, 0, name, size)
            });
        }
        message.msg_control = controls.as_ptr().cast_mut().cast();
        message.msg_controllen = controls.len() as _;
        // SAFETY: the header points at live values, and the kernel only reads through it. The raw
        // call is no cancellation point, so a cancelled thread never leaves the NIC locked.
        check(unsafe { libc::syscall(libc::SYS_sendmsg, fd, &raw const message, 0) })
    }

    /// Reads the next burst. An error other than `WouldBlock` is about an earlier send, and
    /// [`Self::receive_error`] tells more.
    #[inline(always)]
    pub fn receive(&self, buffer: &mut [u8]) -> io::Result<Read> {
        self.read(buffer, &mut [0; BURST_CONTROLS], 0)
    }

    /// Takes one report from the error queue, with the quoted packet in `buffer`.
    pub fn receive_error(&self, buffer: &mut [u8]) -> io::Result<Read> {
        self.read(buffer, &mut [0; ERROR_CONTROLS], libc::MSG_ERRQUEUE)
    }

    #[inline(always)]
    fn read(&self, buffer: &mut [u8], controls: &mut [u64], flags: c_int) -> io::Result<Read> {
        let (fd, mut name) = (self.as_raw_fd(), RawAddress::zeroed());
        let parts = [iovec {
            iov_base: buffer.as_mut_ptr().cast(),
            iov_len: buffer.len(),
        }];
        let mut message = message(name.as_mut_ptr(), &parts, controls);
        // SAFETY: the header points at live, writable values of the sizes that it states.
        let len = check(unsafe { libc::syscall(libc::SYS_recvmsg, fd, &raw mut message, flags) })?;
        let mut read = Read {
            len,
            peer: name.get(),
            called: None,
            segment_size: 0,
            traffic_class: 0,
            drops: 0,
            errno: 0,
        };
        // SAFETY: the kernel has filled the control buffer, and these macros stay within it.
        let mut header = unsafe { libc::CMSG_FIRSTHDR(&raw const message) };
        // SAFETY: a header that is not null lies in that buffer.
        while let Some(control) = unsafe { header.as_ref() } {
            let len = control.cmsg_len.saturating_sub(size_of::<cmsghdr>());
            // SAFETY: the kernel cuts `cmsg_len` to what fits the buffer.
            let data = unsafe { std::slice::from_raw_parts(libc::CMSG_DATA(header), len) };
            let integer = data.first_chunk().map_or(0, |&b| c_int::from_ne_bytes(b));
            match (control.cmsg_level, control.cmsg_type, data) {
                (libc::SOL_UDP, libc::UDP_GRO, _) => read.segment_size = integer as usize,
                (libc::SOL_SOCKET, libc::SO_RXQ_OVFL, _) => read.drops = integer as u32,
                (libc::SOL_IP, libc::IP_TOS, &[class]) => read.traffic_class = class,
                (libc::SOL_IPV6, libc::IPV6_TCLASS, _) => read.traffic_class = integer as u8,
                (libc::SOL_IP, libc::IP_RECVERR, _) | (libc::SOL_IPV6, libc::IPV6_RECVERR, _) => {
                    read.errno = integer
                }
                (libc::SOL_IP, libc::IP_PKTINFO, _) => {
                    read.called = data.last_chunk::<4>().map(|&ip| ip.into())
                }
                (libc::SOL_IPV6, libc::IPV6_PKTINFO, _) => {
                    read.called = data.first_chunk::<16>().map(|&ip| ip.into())
                }
                _ => {}
            }
            // SAFETY: as for the first header.
            header = unsafe { libc::CMSG_NXTHDR(&raw const message, header) };
        }
        Ok(read)
    }
}

impl AsRawFd for Socket {
    fn as_raw_fd(&self) -> RawFd {
        self.fd.as_raw_fd()
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}
