//! An `AF_PACKET` socket with a memory-mapped receive ring. See packet(7).
//!
//! The ring is of version 2, since version 3 holds frames back until a block is full. Its slots
//! are small. The kernel puts the start of a longer frame in a slot, and all of it in the socket.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::atomic::{AtomicU32, Ordering};
use std::{io, ptr, slice};

use libc::{SOL_PACKET, SOL_SOCKET, c_int, iovec, sockaddr_ll, tpacket2_hdr};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::fork::PrivateFd;
use crate::shared_memory::Pages;
use crate::socket::{check, set_filter, set_option_at};

pub const SLOTS: usize = 2048;
/// Room for a frame of the usual MTU, behind the kernel's headers.
const SLOT_SIZE: usize = 2048;
/// A multiple of every page size.
const BLOCK_SIZE: usize = 64 << 10;
/// More than the offload, link, IP and UDP headers together.
const MAX_HEADERS: usize = 256;

/// A `virtio_net_hdr`: the work on a frame that is left to the interface.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Offload {
    pub flags: u8,
    pub gso_type: u8,
    pub header_len: u16,
    pub gso_size: u16,
    pub checksum_start: u16,
    pub checksum_offset: u16,
}

impl Offload {
    pub const NEEDS_CHECKSUM: u8 = 1;
    pub const GSO_UDP_L4: u8 = 5;
}

pub struct PacketSocket {
    ring: Pages,
    fd: PrivateFd,
    next: usize,
}

/// A frame that has arrived. Dropping it gives its slot back.
pub struct Frame<'a> {
    socket: &'a mut PacketSocket,
    header: tpacket2_hdr,
    is_queued: bool,
}

impl PacketSocket {
    /// It sees what arrives on any interface before IP does, but takes nothing until it has a filter.
    pub fn open(buffer_size: usize) -> io::Result<Self> {
        let kind = libc::SOCK_RAW | libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC;
        // SAFETY: the new descriptor has no other owner.
        let owner = unsafe { PrivateFd::open(|| libc::socket(libc::AF_PACKET, kind, 0)) }?;
        let (fd, size) = (owner.as_fd(), buffer_size as c_int);
        set_filter(fd, &[])?;
        for (forced, plain) in [
            (libc::SO_RCVBUFFORCE, libc::SO_RCVBUF),
            (libc::SO_SNDBUFFORCE, libc::SO_SNDBUF),
        ] {
            set_option_at(fd, SOL_SOCKET, forced, size)
                .or_else(|_| set_option_at(fd, SOL_SOCKET, plain, size))?;
        }
        let version = libc::tpacket_versions::TPACKET_V2 as c_int;
        set_option_at(fd, SOL_PACKET, libc::PACKET_VERSION, version)?;
        set_option_at(fd, SOL_PACKET, libc::PACKET_VNET_HDR, 1)?;
        set_option_at(fd, SOL_PACKET, libc::PACKET_COPY_THRESH, 1)?;
        // It only spares the filter some work.
        let _ = set_option_at(fd, SOL_PACKET, libc::PACKET_IGNORE_OUTGOING, 1);
        let len = SLOTS * SLOT_SIZE;
        let request = [BLOCK_SIZE, len / BLOCK_SIZE, SLOT_SIZE, SLOTS].map(|n| n as u32);
        set_option_at(fd, SOL_PACKET, libc::PACKET_RX_RING, request)?;
        // SAFETY: the ring has that size, and the kernel keeps it while it is mapped.
        let ring = unsafe { Pages::of_file(fd, 0, len) }?;
        let all = address(0, libc::ETH_P_ALL as u16);
        let (name, size) = (ptr::from_ref(&all).cast(), size_of_val(&all) as _);
        // SAFETY: the address has the size given.
        check(unsafe { libc::bind(fd.as_raw_fd(), name, size) })?;
        Ok(Self {
            ring,
            fd: owner,
            next: 0,
        })
    }

    /// Sends an [`Offload`] and a frame. Only the kernel reads `parts`, so a bad address is an
    /// error and no more.
    #[inline]
    pub fn send(&self, interface: u32, ether_type: u16, parts: &[iovec]) -> io::Result<()> {
        let (to, mut message) = (address(interface, ether_type), message(parts));
        message.msg_name = ptr::from_ref(&to).cast_mut().cast();
        message.msg_namelen = size_of_val(&to) as _;
        let fd = self.fd.as_raw_fd();
        // SAFETY: the kernel only reads through the header. The raw call is no cancellation point.
        check(unsafe { libc::syscall(libc::SYS_sendmsg, fd, &raw const message, 0) }).map(drop)
    }

    /// The next frame. Finding none takes no system call.
    #[inline]
    pub fn receive(&mut self) -> Option<Frame<'_>> {
        if self.status().load(Ordering::Acquire) & libc::TP_STATUS_USER == 0 {
            return None;
        }
        // SAFETY: a slot starts with this header, and the kernel has handed it over.
        let header = unsafe { self.slot().cast::<tpacket2_hdr>().read() };
        Some(Frame {
            is_queued: header.tp_status & libc::TP_STATUS_COPY != 0,
            header,
            socket: self,
        })
    }

    #[inline]
    fn slot(&self) -> *mut u8 {
        (self.ring.base().as_ptr()).wrapping_add(self.next * SLOT_SIZE)
    }

    #[inline]
    fn status(&self) -> &AtomicU32 {
        // SAFETY: it is the first word of a slot, which lives as long as `self`.
        unsafe { AtomicU32::from_ptr(self.slot().cast()) }
    }

    /// Takes the next long frame from the socket, less its first `skip` bytes.
    fn read(&self, skip: usize, into: &mut [u8]) -> Option<usize> {
        let mut skipped = [0; MAX_HEADERS];
        let parts = [skipped.get_mut(..skip).unwrap_or_default(), into].map(|part| iovec {
            iov_base: part.as_mut_ptr().cast(),
            iov_len: part.len(),
        });
        let (fd, mut message) = (self.fd.as_raw_fd(), message(&parts));
        // SAFETY: both parts are writable for their sizes. The raw call is no cancellation point.
        let len = unsafe { libc::syscall(libc::SYS_recvmsg, fd, &raw mut message, 0) };
        usize::try_from(len).ok()?.checked_sub(skip)
    }
}

impl AsFd for PacketSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl Frame<'_> {
    #[inline]
    fn slot(&self) -> &[u8] {
        // SAFETY: the kernel leaves the slot alone until this frame is dropped.
        unsafe { slice::from_raw_parts(self.socket.slot(), SLOT_SIZE) }
    }

    /// The frame from its IP header on, as far as it fits the slot.
    #[inline]
    pub fn start(&self) -> &[u8] {
        let end = usize::from(self.header.tp_mac) + self.header.tp_snaplen as usize;
        (self.slot().get(self.header.tp_net.into()..end)).unwrap_or_default()
    }

    #[inline]
    pub fn offload(&self) -> Offload {
        let before = self.slot().get(..self.header.tp_mac.into());
        Offload::read_from_suffix(before.unwrap_or_default()).map_or(Offload::default(), |it| it.1)
    }

    /// Whether the interface has verified its checksum, or it has never left the host.
    #[inline]
    pub fn is_verified(&self) -> bool {
        self.header.tp_status & (libc::TP_STATUS_CSUM_VALID | libc::TP_STATUS_CSUMNOTREADY) != 0
    }

    /// Whether all of it has been kept. A long frame is cut if the socket is full.
    #[inline]
    pub fn is_whole(&self) -> bool {
        self.is_queued || self.header.tp_snaplen == self.header.tp_len
    }

    /// Leaves it for the next receive.
    #[inline]
    pub fn put_back(self) {
        std::mem::forget(self);
    }

    /// Fills `into` from `offset` bytes into the IP packet. Says whether it had that many.
    #[inline]
    pub fn copy_out(mut self, offset: usize, into: &mut [u8]) -> bool {
        if let Some(bytes) = self.start().get(offset..offset + into.len()) {
            into.copy_from_slice(bytes);
            return true;
        }
        let link_header = self.header.tp_net.saturating_sub(self.header.tp_mac);
        let skip = size_of::<Offload>() + usize::from(link_header) + offset;
        std::mem::take(&mut self.is_queued) && self.socket.read(skip, into) == Some(into.len())
    }
}

impl Drop for Frame<'_> {
    #[inline]
    fn drop(&mut self) {
        // Otherwise the next long frame would be given this one's bytes.
        if self.is_queued {
            self.socket.read(size_of::<Offload>(), &mut []);
        }
        (self.socket.status()).store(libc::TP_STATUS_KERNEL, Ordering::Release);
        self.socket.next = (self.socket.next + 1) % SLOTS;
    }
}

#[inline]
fn address(interface: u32, ether_type: u16) -> sockaddr_ll {
    sockaddr_ll {
        sll_family: libc::AF_PACKET as _,
        sll_protocol: ether_type.to_be(),
        sll_ifindex: interface as _,
        sll_hatype: 0,
        sll_pkttype: 0,
        sll_halen: 0,
        sll_addr: [0; _],
    }
}

#[inline]
fn message(parts: &[iovec]) -> libc::msghdr {
    // SAFETY: a `msghdr` is plain integers and pointers, for which zero is valid.
    let mut message: libc::msghdr = unsafe { std::mem::zeroed() };
    (message.msg_iov, message.msg_iovlen) = (parts.as_ptr().cast_mut(), parts.len() as _);
    message
}
