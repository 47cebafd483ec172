//! The Unix sockets through which NICs find each other, pass rings, and wake each other.
//!
//! A home port listens on an abstract name, which belongs to the network namespace as the port
//! does, and goes with the process. Anyone may bind or call such a name, so both ends check the
//! other's user before they send or take anything.

use std::fs;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::PathBuf;

use uet_sys::fork::{self, PrivateFd};
use uet_sys::{cancel, socket};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::Proof;
use super::doorbell::Doorbell;
use super::ring::Reader;
use crate::quota::Permit;
use crate::{Interface, SecureDomain};

/// A NIC with another format of ring or message has another version, and so is not found.
const VERSION: u32 = 1;
const WAKE: &[u8] = &[0];

/// Each end's first message. It comes with the files of the sender's ring and doorbells.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Hello {
    /// The sender's home address, as IPv6.
    ip: [u8; 16],
    port: u16,
    /// The bit that stands for this channel.
    doorbell: u16,
}

/// What follows a [`Hello`] under TSS.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Voucher {
    sdi: u32,
    proof: Proof,
}

/// What a [`Hello`] has brought.
pub(super) struct Peer {
    pub address: SocketAddr,
    pub domain: SecureDomain,
    pub proof: Proof,
    pub reader: Reader,
    pub doorbell: Doorbell,
}

pub(super) enum Message {
    Hello(Peer),
    Wake,
    /// The other end has hung up, or has sent something that cannot be used.
    End,
}

/// The names of one user's NICs.
pub(super) struct Directory {
    user: u32,
    scope_id: u32,
    /// NICs with TSS and those without do not find each other.
    suffix: &'static str,
}

impl Directory {
    /// None if this process cannot tell its user from others.
    pub fn new(interface: &Interface, is_secure: bool) -> Option<Self> {
        let user = nix::unistd::geteuid().as_raw();
        // A user namespace shows every user that it does not map under one id.
        let read = |path| fs::read_to_string(path).unwrap_or_default();
        let overflow = read("/proc/sys/kernel/overflowuid").trim().parse();
        let is_unique = user != overflow.unwrap_or(65_534)
            || (read("/proc/self/uid_map").split_whitespace()).eq(["0", "0", "4294967295"]);
        is_unique.then_some(Self {
            user,
            scope_id: interface.scope_id,
            suffix: if is_secure { "/tss" } else { "" },
        })
    }

    fn name(&self, mut address: SocketAddr) -> PathBuf {
        if let SocketAddr::V6(address) = &mut address
            && address.ip().is_unicast_link_local()
        {
            address.set_scope_id(self.scope_id);
        }
        format!("\0uet-shm/{VERSION}/{address}{}", self.suffix).into()
    }

    pub fn listen(&self, address: SocketAddr) -> io::Result<PrivateFd> {
        let listener = socket::non_blocking()?;
        socket::bind(listener.as_fd(), &self.name(address))?;
        socket::listen(listener.as_fd())?;
        Ok(listener)
    }

    /// [`ErrorKind::ConnectionRefused`] means that nothing listens there.
    pub fn connect(&self, address: SocketAddr) -> io::Result<Connection> {
        let socket = socket::non_blocking()?;
        cancel::deferred(|| socket::connect(socket.as_fd(), &self.name(address)))?;
        self.admit(socket)
    }

    /// None if the caller has been hung up on.
    pub fn accept(&self, listener: BorrowedFd<'_>) -> io::Result<Option<Connection>> {
        Ok(self
            .admit(cancel::deferred(|| socket::accept(listener))?)
            .ok())
    }

    /// A process that has changed its user since it opened the NIC is neither user's peer.
    fn admit(&self, socket: PrivateFd) -> io::Result<Connection> {
        let users = [
            socket::peer(socket.as_fd())?.user,
            nix::unistd::geteuid().as_raw(),
        ];
        match users == [self.user; 2] {
            true => Connection::new(socket),
            false => Err(ErrorKind::PermissionDenied.into()),
        }
    }
}

/// One end of a channel's socket. Dropping it hangs up.
pub(super) struct Connection {
    socket: PrivateFd,
    _permit: Permit,
}

impl Connection {
    fn new(socket: PrivateFd) -> io::Result<Self> {
        let _permit = super::CHANNELS.take().ok_or(ErrorKind::QuotaExceeded)?;
        Ok(Self { socket, _permit })
    }

    /// Both ends, for a home port that sends to itself.
    pub fn pair() -> io::Result<[Self; 2]> {
        let [one, other] = socket::pair()?;
        Ok([Self::new(one)?, Self::new(other)?])
    }

    pub fn send_hello(
        &self,
        address: SocketAddr,
        doorbell: usize,
        (domain, proof): (SecureDomain, Proof),
        files: [BorrowedFd<'_>; 2],
    ) -> io::Result<()> {
        let ip = match address.ip() {
            IpAddr::V4(ip) => ip.to_ipv6_mapped(),
            IpAddr::V6(ip) => ip,
        };
        let hello = Hello {
            ip: ip.octets(),
            port: address.port(),
            doorbell: doorbell as u16,
        };
        let voucher = domain.sdi().map(|sdi| Voucher { sdi, proof });
        let message = [hello.as_bytes(), voucher.as_slice().as_bytes()].concat();
        cancel::deferred(|| socket::send(self.as_fd(), &message, &files))
    }

    /// If this fails, the other end has gone or has unread messages to wake it.
    #[cold]
    pub fn wake(&self) {
        let _ = cancel::deferred(|| socket::send(self.as_fd(), WAKE, &[]));
    }

    pub fn receive(&self) -> Option<Message> {
        // The files are mapped and closed before any fork could copy them.
        let receive = || match socket::receive(self.as_fd()) {
            Ok(message) if *message.bytes == *WAKE => Some(Message::Wake),
            Ok(message) => Some(parse_hello(&message).map_or(Message::End, Message::Hello)),
            Err(error) if error.kind() == ErrorKind::WouldBlock => None,
            // The other end left messages unread. Its own are still to be read here.
            Err(error) if error.kind() == ErrorKind::ConnectionReset => Some(Message::Wake),
            Err(_) => Some(Message::End),
        };
        cancel::deferred(|| fork::excluded(receive))
    }
}

fn parse_hello(message: &socket::Message) -> Option<Peer> {
    let (hello, rest) = Hello::read_from_prefix(&message.bytes).ok()?;
    let (domain, proof) = match Voucher::read_from_bytes(rest) {
        Ok(Voucher { sdi, proof }) => (SecureDomain::of(sdi), proof),
        Err(_) => rest.is_empty().then(Default::default)?,
    };
    let [ring, doorbells] = &message.fds[..] else {
        return None;
    };
    Some(Peer {
        address: (Ipv6Addr::from(hello.ip).to_canonical(), hello.port).into(),
        domain,
        proof,
        reader: Reader::new(ring.as_fd()).ok()?,
        doorbell: Doorbell::new(doorbells.as_fd(), hello.doorbell.into()).ok()?,
    })
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        socket::hang_up(self.as_fd());
    }
}
