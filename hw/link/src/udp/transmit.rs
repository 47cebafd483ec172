//! Sending a burst, and what to do when the kernel refuses it.

use std::io;
use std::ops::Range;

use super::{QUOTE, UdpLink};
use crate::burst::{Parts, packets};
use crate::{TxBurst, Unmapped};

/// A send can fail for an earlier packet's error, once for each report that comes meanwhile.
const SEND_ATTEMPTS: usize = 4;
const MAX_TOO_BIG: usize = 4096;

/// Whether an error is one that an ICMP message leaves on the socket for its next call.
#[cold]
fn may_be_about_another_packet(error: &io::Error) -> bool {
    use libc::{EAGAIN, EFAULT, EINVAL, EIO, ENOBUFS, ENOMEM, EPERM};
    let local = [EAGAIN, ENOBUFS, ENOMEM, EFAULT, EINVAL, EIO, EPERM];
    (error.raw_os_error()).is_some_and(|errno| !local.contains(&errno))
}

impl UdpLink {
    #[inline]
    pub(super) fn send_burst(&mut self, burst: &TxBurst<'_>) -> Result<(), Unmapped> {
        let len = burst.bytes.len();
        if len > burst.segment_size && !self.properties.segmentation_offload {
            return self.send_singly(burst).map(drop);
        }
        let Err(error) = self.send(burst, 0..len) else {
            return Ok(());
        };
        match error.raw_os_error() {
            Some(libc::EFAULT) => return Err(Unmapped { sent: 0 }),
            Some(libc::EMSGSIZE) => _ = self.send_singly(burst)?,
            // If the packets can leave one by one, the interface's driver lacks the offload.
            Some(libc::EIO | libc::EINVAL) if len > burst.segment_size => {
                self.properties.segmentation_offload = !self.send_singly(burst)?;
            }
            _ => self.counters.tx_dropped += packets(len, burst.segment_size),
        }
        Ok(())
    }

    /// Says whether all packets have left.
    #[cold]
    fn send_singly(&mut self, burst: &TxBurst<'_>) -> Result<bool, Unmapped> {
        let dropped = self.counters.tx_dropped;
        for (index, packet) in burst.bytes.chunks(burst.segment_size).enumerate() {
            let start = index * burst.segment_size;
            let Err(error) = self.send(burst, start..start + packet.len()) else {
                continue;
            };
            match (error.raw_os_error(), packet.first_chunk::<QUOTE>()) {
                (Some(libc::EFAULT), _) => return Err(Unmapped { sent: start }),
                (Some(libc::EMSGSIZE), Some(quote)) if self.too_big.len() < MAX_TOO_BIG => {
                    self.too_big.push_back((*burst.path, *quote));
                }
                _ => {}
            }
            self.counters.tx_dropped += 1;
        }
        Ok(self.counters.tx_dropped == dropped)
    }

    /// Sends some whole packets of a burst with one system call.
    #[inline(always)]
    fn send(&mut self, burst: &TxBurst<'_>, packets: Range<usize>) -> io::Result<()> {
        let port = self.ports.get_mut(burst.path.local.0.into());
        let port = port.ok_or(io::ErrorKind::NotConnected)?;
        let route = port.route(burst.path.remote, burst.entropy);
        let (socket, peer) = route.ok_or(io::ErrorKind::NotConnected)?;
        let (len, mut parts) = (packets.len(), Parts::new());
        burst.list_parts(packets, &mut parts);
        let segment_size = (len > burst.segment_size).then_some(burst.segment_size as u16);
        let mut attempts = 1;
        while let Err(error) = socket.send(peer, &parts, segment_size) {
            let is_stale = may_be_about_another_packet(&error);
            self.backlog.needs_scan |= is_stale;
            if !is_stale || attempts == SEND_ATTEMPTS {
                return Err(error);
            }
            attempts += 1;
        }
        port.on_sent(burst.path.remote, burst.entropy);
        self.host_queue.port = burst.path.local;
        self.counters.count_tx(len, burst.segment_size);
        Ok(())
    }
}
