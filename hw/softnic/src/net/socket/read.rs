//! Reading packets and error reports from a socket.

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsRawFd;

use libc::{c_int, cmsghdr, iovec};

use super::linger::LINGER;
use super::{RawAddress, Socket, check, message};

const ECN_MARKED: u8 = 0b11;

/// What one read returned: packets of `segment` bytes, of which the last may be shorter.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Received {
    pub len: usize,
    pub segment: usize,
    pub source: SocketAddr,
    pub marked: bool,
    pub dscp: u8,
}

/// The host's word that a packet could not be delivered.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Undeliverable {
    /// How much of the packet is quoted.
    pub len: usize,
    pub destination: SocketAddr,
    pub errno: i32,
}

/// Room for the control messages of a packet, and of an error report, in words.
const PACKET_CONTROLS: usize = 8;
const ERROR_CONTROLS: usize = 32;

impl Socket {
    /// Reads into `buffer`, and shows each control message to `visit` by level, type and data.
    #[inline(always)]
    fn read(
        &self,
        (buffer, controls): (&mut [u8], &mut [u64]),
        flags: c_int,
        mut visit: impl FnMut(c_int, c_int, &[u8]),
    ) -> io::Result<(usize, SocketAddr)> {
        let mut name = RawAddress::zeroed();
        let parts = [iovec {
            iov_base: buffer.as_mut_ptr().cast(),
            iov_len: buffer.len(),
        }];
        let mut message = message((name.as_mut_ptr(), RawAddress::SIZE), &parts, controls);
        // SAFETY: the header points at live, writable values of the sizes that it states.
        let len = check(unsafe {
            libc::syscall(libc::SYS_recvmsg, self.as_raw_fd(), &raw mut message, flags)
        } as isize)?;
        // SAFETY: the kernel has filled the control buffer, and these macros stay within it.
        let mut header = unsafe { libc::CMSG_FIRSTHDR(&raw const message) };
        // SAFETY: a header that is not null lies in that buffer.
        while let Some(control) = unsafe { header.as_ref() } {
            let len = control.cmsg_len.saturating_sub(size_of::<cmsghdr>());
            // SAFETY: the kernel cuts `cmsg_len` to what fits the buffer.
            let data = unsafe { std::slice::from_raw_parts(libc::CMSG_DATA(header), len) };
            visit(control.cmsg_level, control.cmsg_type, data);
            // SAFETY: as for the first header.
            header = unsafe { libc::CMSG_NXTHDR(&raw const message, header) };
        }
        Ok((len, name.get()))
    }

    /// Reads the next batch. One that it `peeks` at must go to [`Self::reread`] next.
    ///
    /// An error other than `WouldBlock` is about an earlier send: see [`Self::receive_error`].
    #[inline(always)]
    pub fn receive(&mut self, buffer: &mut [u8], peeks: bool) -> io::Result<Received> {
        self.prepare_to_read()?;
        let flags = match (self.lingering.is_on(), peeks) {
            (true, _) => LINGER,
            (false, true) => libc::MSG_PEEK,
            (false, false) => 0,
        };
        let capacity = buffer.len();
        let (mut segment, mut traffic_class) = (0, 0);
        let room = (buffer, &mut [0; PACKET_CONTROLS][..]);
        let (len, source) = self.read(room, flags, |level, kind, data| match (level, kind) {
            (libc::SOL_UDP, libc::UDP_GRO) => segment = integer(data) as usize,
            (libc::SOL_IP, libc::IP_TOS) => traffic_class = data.first().copied().unwrap_or(0),
            (libc::SOL_IPV6, libc::IPV6_TCLASS) => traffic_class = integer(data) as u8,
            _ => {}
        })?;
        self.lingering.count(len);
        let len = len.min(capacity);
        let segment = if segment == 0 { len.max(1) } else { segment };
        Ok(Received {
            len,
            segment,
            source,
            marked: traffic_class & ECN_MARKED == ECN_MARKED,
            dscp: traffic_class >> 2,
        })
    }

    /// Copies the batch that was peeked at into `parts`, as far as they reach, and is done with it.
    /// Returns how much it had for them, or more.
    ///
    /// # Safety
    /// The kernel must be allowed to write to `parts`. An unmapped one is only an error.
    pub unsafe fn reread(&mut self, parts: &[iovec]) -> io::Result<usize> {
        // SAFETY: the caller's promise.
        let scatter = |socket: &Self, flags: c_int| unsafe { socket.scatter(parts, flags) };
        match self.lingering.is_on() {
            false => scatter(self, 0),
            true if parts.is_empty() => Ok(0),
            true => self.rewound(|socket| scatter(socket, LINGER)),
        }
    }

    /// # Safety
    /// The kernel must be allowed to write to `parts`.
    pub(super) unsafe fn scatter(&self, parts: &[iovec], flags: c_int) -> io::Result<usize> {
        let mut message = message((std::ptr::null_mut(), 0), parts, &mut []);
        // SAFETY: the header is live, and the parts are the caller's promise.
        let len =
            unsafe { libc::syscall(libc::SYS_recvmsg, self.as_raw_fd(), &raw mut message, flags) };
        check(len as isize)
    }

    /// Takes one report from the error queue, with the quoted packet in `buffer`.
    pub fn receive_error(&self, buffer: &mut [u8]) -> Option<Undeliverable> {
        let mut errno = 0;
        let report = self.ip_option((libc::IP_RECVERR, libc::IPV6_RECVERR));
        let room = (buffer, &mut [0; ERROR_CONTROLS][..]);
        let read = self.read(room, libc::MSG_ERRQUEUE, |level, kind, data| {
            if (level, kind) == report {
                errno = integer(data);
            }
        });
        read.ok().map(|(len, destination)| Undeliverable {
            len,
            destination,
            errno,
        })
    }
}

fn integer(data: &[u8]) -> c_int {
    data.first_chunk()
        .map_or(0, |bytes| c_int::from_ne_bytes(*bytes))
}
