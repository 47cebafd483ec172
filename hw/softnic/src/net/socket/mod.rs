//! A UDP socket, with the offloads and error reports that the NIC uses.

mod linger;
mod read;

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, RawFd};

use libc::{c_int, cmsghdr, iovec, msghdr};
use linger::Lingering;
pub(crate) use read::Received;

use super::address::RawAddress;
use crate::Link;
use crate::fork::PrivateFd;

/// Asked of the kernel, which doubles them. It grants `net.core.wmem_max` and `rmem_max` at most,
/// unless the process may administer the network. The difference is for batches that linger.
const SEND_BUFFER: c_int = 4 << 20;
const RECEIVE_BUFFER: c_int = 6 << 20;
const ECN_CAPABLE: c_int = 0b10;

pub(crate) struct Socket {
    fd: PrivateFd,
    ipv6: bool,
    pub port: u16,
    /// The code point of what it sends.
    pub dscp: u8,
    /// The kernel joins packets for this socket.
    pub receive_offload: bool,
    lingering: Lingering,
}

fn check(result: isize) -> io::Result<usize> {
    usize::try_from(result).map_err(|_| io::Error::last_os_error())
}

fn message(
    (name, size): (*mut libc::sockaddr, libc::socklen_t),
    parts: &[iovec],
    controls: &mut [u64],
) -> msghdr {
    // SAFETY: a `msghdr` is plain integers and pointers, for which zero is valid.
    let mut message: msghdr = unsafe { std::mem::zeroed() };
    (message.msg_name, message.msg_namelen) = (name.cast(), size);
    (message.msg_iov, message.msg_iovlen) = (parts.as_ptr().cast_mut(), parts.len() as _);
    (message.msg_control, message.msg_controllen) =
        (controls.as_mut_ptr().cast(), size_of_val(controls) as _);
    message
}

impl Socket {
    /// A socket with no options, on `port` of the link's address.
    pub fn plain(link: &Link, port: u16) -> io::Result<Self> {
        Self::unbound(link)?.bind(link, port)
    }

    fn unbound(link: &Link) -> io::Result<Self> {
        let ipv6 = link.ip.is_ipv6();
        let family = if ipv6 { libc::AF_INET6 } else { libc::AF_INET };
        let kind = libc::SOCK_DGRAM | libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC;
        // SAFETY: the new descriptor has no other owner.
        let fd = unsafe { PrivateFd::open(|| libc::socket(family, kind, 0)) }?;
        Ok(Self {
            port: 0,
            fd,
            ipv6,
            dscp: 0,
            receive_offload: false,
            lingering: Lingering::default(),
        })
    }

    fn bind(mut self, link: &Link, port: u16) -> io::Result<Self> {
        let address = RawAddress::new(SocketAddr::new(link.ip, port), link);
        // SAFETY: the address is valid for its size.
        let result = unsafe { libc::bind(self.as_raw_fd(), address.as_ptr(), RawAddress::SIZE) };
        check(result as isize)?;
        self.port = bound_port(&self.fd)?;
        Ok(self)
    }

    /// A socket for UET packets: they are never fragmented, and carry ECN.
    pub fn open(link: &Link, port: u16, dscp: u8) -> io::Result<Self> {
        Self::for_uet(link, dscp)?.bind(link, port)
    }

    /// A second socket on this one's port, which takes what comes from `source`. The port can be
    /// shared only during the call.
    pub fn twin(&self, link: &Link, source: SocketAddr) -> io::Result<Self> {
        let share = |socket: &Self, on| socket.set(libc::SOL_SOCKET, libc::SO_REUSEADDR, on);
        let twin = Self::for_uet(link, self.dscp)?;
        // A process that has dropped its privileges gets less than peers have been told of.
        if twin.buffer_size()? < self.buffer_size()? {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        share(&twin, 1)?;
        share(self, 1)?;
        let bound = twin.bind(link, self.port);
        share(self, 0)?;
        let twin = bound?;
        share(&twin, 0)?;
        twin.connect(&RawAddress::new(source, link))?;
        Ok(twin)
    }

    fn for_uet(link: &Link, dscp: u8) -> io::Result<Self> {
        let mut socket = Self::unbound(link)?;
        socket.set_ip(
            (libc::IP_MTU_DISCOVER, libc::IPV6_MTU_DISCOVER),
            libc::IP_PMTUDISC_DO,
        )?;
        socket.dscp = dscp;
        // The rest only make things faster, or errors earlier.
        let _ = socket.set_ip((libc::IP_RECVERR, libc::IPV6_RECVERR), 1);
        let _ = socket.set_ip(
            (libc::IP_TOS, libc::IPV6_TCLASS),
            c_int::from(dscp) << 2 | ECN_CAPABLE,
        );
        let _ = socket.set_ip((libc::IP_RECVTOS, libc::IPV6_RECVTCLASS), 1);
        socket.receive_offload = socket.set(libc::SOL_UDP, libc::UDP_GRO, 1).is_ok();
        for (forced, capped, bytes) in [
            (libc::SO_RCVBUFFORCE, libc::SO_RCVBUF, RECEIVE_BUFFER),
            (libc::SO_SNDBUFFORCE, libc::SO_SNDBUF, SEND_BUFFER),
        ] {
            if socket.set(libc::SOL_SOCKET, forced, bytes).is_err() {
                let _ = socket.set(libc::SOL_SOCKET, capped, bytes);
            }
        }
        Ok(socket)
    }

    fn ip_option(&self, (v4, v6): (c_int, c_int)) -> (c_int, c_int) {
        if self.ipv6 {
            (libc::SOL_IPV6, v6)
        } else {
            (libc::SOL_IP, v4)
        }
    }

    fn set_ip(&self, names: (c_int, c_int), value: c_int) -> io::Result<()> {
        let (level, name) = self.ip_option(names);
        self.set(level, name, value)
    }

    fn set(&self, level: c_int, name: c_int, value: c_int) -> io::Result<()> {
        let size = size_of::<c_int>() as libc::socklen_t;
        // SAFETY: the value is valid for its size.
        let result = unsafe {
            libc::setsockopt(
                self.as_raw_fd(),
                level,
                name,
                (&raw const value).cast(),
                size,
            )
        };
        check(result as isize).map(drop)
    }

    fn get(&self, level: c_int, name: c_int) -> io::Result<u32> {
        let (mut value, mut size): (c_int, _) = (0, size_of::<c_int>() as libc::socklen_t);
        // SAFETY: the value is writable for its size.
        let result = unsafe {
            libc::getsockopt(
                self.as_raw_fd(),
                level,
                name,
                (&raw mut value).cast(),
                &raw mut size,
            )
        };
        check(result as isize).map(|_| value as u32)
    }

    pub fn address(&self, link: &Link) -> SocketAddr {
        SocketAddr::new(link.ip, self.port)
    }

    /// The smaller of the send and receive buffers, the kernel's own overhead included.
    pub fn buffer_size(&self) -> io::Result<u32> {
        Ok(self
            .get(libc::SOL_SOCKET, libc::SO_RCVBUF)?
            .min(self.get(libc::SOL_SOCKET, libc::SO_SNDBUF)?))
    }

    /// Whether the kernel knows segmentation offload. An older one would ignore the request.
    pub fn knows_segmentation(&self) -> bool {
        self.get(libc::SOL_UDP, libc::UDP_SEGMENT).is_ok()
    }

    pub fn connect(&self, destination: &RawAddress) -> io::Result<()> {
        let (fd, name) = (self.as_raw_fd(), destination.as_ptr());
        // SAFETY: the address is valid for its size. The raw call is no cancellation point.
        let result = unsafe { libc::syscall(libc::SYS_connect, fd, name, RawAddress::SIZE) };
        check(result as isize).map(drop)
    }

    /// The MTU of the route to `destination`. This connects the socket, and sends nothing.
    pub fn route_mtu(&self, destination: &RawAddress) -> io::Result<u32> {
        self.connect(destination)?;
        let (level, name) = self.ip_option((libc::IP_MTU, libc::IPV6_MTU));
        self.get(level, name)
    }

    /// Sends `parts` as packets of `segment` bytes, or as one packet. The kernel reads the parts,
    /// so a bad address is an error and no more. A connected socket takes no destination.
    #[inline(always)]
    pub fn send(
        &self,
        destination: Option<&RawAddress>,
        parts: &[iovec],
        segment: Option<u16>,
    ) -> io::Result<()> {
        #[repr(C)]
        struct SegmentSize(cmsghdr, u16);

        let (name, name_size) =
            destination.map_or((std::ptr::null(), 0), |to| (to.as_ptr(), RawAddress::SIZE));
        if let ([part], None) = (parts, segment) {
            let (fd, bytes, len) = (self.as_raw_fd(), part.iov_base, part.iov_len);
            // SAFETY: the name is valid for its size, and the kernel only reads the part.
            let sent =
                unsafe { libc::syscall(libc::SYS_sendto, fd, bytes, len, 0, name, name_size) };
            return check(sent as isize).map(drop);
        }
        let mut message = message((name.cast_mut(), name_size), parts, &mut []);
        // SAFETY: plain integers, for which zero is valid.
        let mut control: SegmentSize = unsafe { std::mem::zeroed() };
        if let Some(segment) = segment {
            (control.0.cmsg_level, control.0.cmsg_type) = (libc::SOL_UDP, libc::UDP_SEGMENT);
            (control.0.cmsg_len, control.1) =
                ((size_of::<cmsghdr>() + size_of::<u16>()) as _, segment);
            (message.msg_control, message.msg_controllen) =
                ((&raw mut control).cast(), size_of::<SegmentSize>() as _);
        }
        // SAFETY: the header points at live values, and the kernel only reads through it. The raw
        // call is no cancellation point, so a cancelled thread never leaves the NIC locked.
        check(
            unsafe { libc::syscall(libc::SYS_sendmsg, self.as_raw_fd(), &raw const message, 0) }
                as isize,
        )
        .map(drop)
    }
}

fn bound_port(fd: &PrivateFd) -> io::Result<u16> {
    let (mut address, mut size) = (RawAddress::zeroed(), RawAddress::SIZE);
    // SAFETY: the address is writable for its size.
    let result = unsafe { libc::getsockname(fd.as_raw_fd(), address.as_mut_ptr(), &raw mut size) };
    check(result as isize)?;
    Ok(address.get().port())
}

impl AsRawFd for Socket {
    fn as_raw_fd(&self) -> RawFd {
        self.fd.as_raw_fd()
    }
}
