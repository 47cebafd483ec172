//! Sending a burst, and what to do when the kernel refuses it.

use std::io;
use std::ops::Range;

use super::controls::Controls;
use super::socket::ECN_CAPABLE;
use super::{QUOTE, UdpLink};
use crate::burst::{Parts, packets};
use crate::{Class, MAX_BURST_PACKETS, Path, TxBurst, Unmapped};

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
            return self.send_singly(burst, 0..len).map(drop);
        }
        if len > self.most_segments * burst.segment_size {
            return self.send_in_two(burst);
        }
        self.send_together(burst, 0..len)
    }

    #[cold]
    fn send_in_two(&mut self, burst: &TxBurst<'_>) -> Result<(), Unmapped> {
        let middle = self.most_segments * burst.segment_size;
        self.send_together(burst, 0..middle)?;
        self.send_together(burst, middle..burst.bytes.len())
    }

    #[inline(always)]
    fn send_together(&mut self, burst: &TxBurst<'_>, range: Range<usize>) -> Result<(), Unmapped> {
        let Err(error) = self.send(burst, range.clone()) else {
            return Ok(());
        };
        let count = packets(range.len(), burst.segment_size);
        match error.raw_os_error() {
            Some(libc::EFAULT) => return Err(Unmapped { sent: range.start }),
            Some(libc::EMSGSIZE) => _ = self.send_singly(burst, range)?,
            // Before Linux 5.16, the headers count toward the limit.
            Some(libc::EINVAL) if count == MAX_BURST_PACKETS as u64 => {
                self.most_segments = MAX_BURST_PACKETS - 1;
                self.send_singly(burst, range)?;
            }
            // If the packets can leave one by one, the interface's driver lacks the offload.
            Some(libc::EIO | libc::EINVAL) if count > 1 => {
                self.properties.segmentation_offload = !self.send_singly(burst, range)?;
            }
            _ => self.counters.tx_dropped += count,
        }
        Ok(())
    }

    /// Says whether all packets have left.
    #[cold]
    fn send_singly(&mut self, burst: &TxBurst<'_>, range: Range<usize>) -> Result<bool, Unmapped> {
        let dropped = self.counters.tx_dropped;
        let packets = burst.bytes[range.clone()].chunks(burst.segment_size);
        for (packet, start) in packets.zip(range.step_by(burst.segment_size)) {
            let Err(error) = self.send(burst, start..start + packet.len()) else {
                continue;
            };
            match error.raw_os_error() {
                Some(libc::EFAULT) => return Err(Unmapped { sent: start }),
                Some(libc::EMSGSIZE) => self.note_too_big(burst.path, packet),
                _ => {}
            }
            self.counters.tx_dropped += 1;
        }
        Ok(self.counters.tx_dropped == dropped)
    }

    /// Has a packet reported that the kernel would not send.
    pub(crate) fn note_too_big(&mut self, path: &Path, packet: &[u8]) {
        if let Some(quote) = packet.first_chunk::<QUOTE>()
            && self.too_big.len() < MAX_TOO_BIG
        {
            self.too_big.push_back((*path, *quote));
        }
    }

    /// The DSCP and ECN bits of packets along `path`.
    #[inline(always)]
    pub(crate) fn traffic_class(&self, path: &Path) -> u8 {
        let avoids_ecn = self.without_ecn.contains(&path.remote.ip());
        let ecn = if avoids_ecn { 0 } else { ECN_CAPABLE as u8 };
        path.class.code_point().unwrap_or(self.opener.dscp) << 2 | ecn
    }

    /// Sends some whole packets of a burst with one system call.
    #[inline(always)]
    fn send(&mut self, burst: &TxBurst<'_>, packets: Range<usize>) -> io::Result<()> {
        let peer = burst.path.remote.ip();
        let is_own_class = burst.path.class == Class::OWN && !self.without_ecn.contains(&peer);
        let class = (!is_own_class).then(|| self.traffic_class(burst.path));
        let port = self.ports.get_mut(burst.path.local.0.into());
        let port = port.ok_or(io::ErrorKind::NotConnected)?;
        let route = port.route(burst.path.remote, burst.entropy);
        let route = route.ok_or(io::ErrorKind::NotConnected)?;
        let (len, mut parts) = (packets.len(), Parts::new());
        burst.list_parts(packets, &mut parts);
        let mut controls = Controls::default();
        if len > burst.segment_size {
            controls.set_segment_size(burst.segment_size as u16);
        }
        if let Some(class) = class {
            controls.set_traffic_class(peer.is_ipv6(), class);
        }
        if let Some(source) = route.source {
            controls.set_source(source);
        }
        let mut attempts = 1;
        while let Err(error) = (route.socket).send(route.destination, &parts, controls.as_bytes()) {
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
