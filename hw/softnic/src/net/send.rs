//! One send: the choice of its socket, and its record.

use std::io;

use libc::iovec;
use uet_pds::{Entropy, Path};

use super::Network;
use super::address::RawAddress;

/// Older kernels take no more segments than this.
pub(crate) const MAX_PACKETS: usize = 64;
/// A send can fail for an earlier packet's error, once for each report that comes meanwhile.
const SEND_ATTEMPTS: usize = 4;

/// Which source ports will do for a send.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum SourcePort {
    /// That of its entropy value.
    Own,
    /// The peer learns nothing from it.
    Any,
    /// As `Own`, or that of a request that has just gone to the same peer.
    Trailing,
}

/// The packets of one send: of one size, but for a shorter last one.
pub(crate) struct Run {
    pub path: Path,
    pub entropy: Entropy,
    pub port: SourcePort,
    pub segment: usize,
    pub packets: usize,
    pub bytes: usize,
}

#[inline]
pub(crate) fn part(address: usize, len: usize) -> iovec {
    iovec {
        iov_base: std::ptr::with_exposed_provenance_mut(address),
        iov_len: len,
    }
}

/// Whether an error is one that an ICMP message leaves on the socket for its next call.
#[cold]
fn may_be_about_another_packet(error: &io::Error) -> bool {
    let local = [
        libc::EAGAIN,
        libc::ENOBUFS,
        libc::ENOMEM,
        libc::EFAULT,
        libc::EINVAL,
        libc::EIO,
        libc::EPERM,
    ];
    error
        .raw_os_error()
        .is_some_and(|errno| !local.contains(&errno))
}

/// Whether a send was refused whole, for one of its packets or for want of the offload. Any other
/// error is like a loss in the network.
pub(crate) fn is_refusal(error: &io::Error) -> bool {
    let refusals = [libc::EFAULT, libc::EIO, libc::EINVAL, libc::EMSGSIZE];
    (error.raw_os_error()).is_some_and(|errno| refusals.contains(&errno))
}

impl Network {
    #[inline(always)]
    pub(crate) fn send(&mut self, run: &Run, parts: &[iovec]) -> io::Result<()> {
        let (peer, link) = (&run.path.remote, &self.link);
        let port = self.ports.get_mut(run.path.local.0.into());
        let port = port.ok_or(io::ErrorKind::NotConnected)?;
        let connected = match run.port {
            SourcePort::Any if self.connects => port.connected_to(link, peer, run.entropy),
            SourcePort::Trailing => port.trailing(peer),
            _ => None,
        };
        let (socket, destination) = match connected {
            Some(index) => (port.sockets[index].as_ref(), None),
            None => (
                port.socket(link, run.entropy),
                Some(&RawAddress::new(*peer, link)),
            ),
        };
        let socket = socket.ok_or(io::ErrorKind::NotConnected)?;
        let segment = (run.packets > 1).then_some(run.segment as u16);
        let mut attempts = 1;
        while let Err(error) = socket.send(destination, parts, segment) {
            let is_stale = may_be_about_another_packet(&error);
            self.errors_pending |= is_stale;
            if !is_stale || attempts == SEND_ATTEMPTS {
                return Err(error);
            }
            attempts += 1;
        }
        if let Some(capture) = &self.capture {
            let size = segment.map_or(run.bytes, usize::from);
            capture.sent(socket.address(link), *peer, parts, size);
        }
        self.sent.batches += 1;
        self.sent.packets += run.packets as u64;
        self.sent.bytes += run.bytes as u64;
        Ok(())
    }
}
