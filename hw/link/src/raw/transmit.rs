//! Sending a burst as frames or, where no frame would arrive, through the kernel's IP layer.

use std::io;
use std::net::SocketAddr;
use std::ops::Range;

use uet_sys::packet_socket::Offload;
use zerocopy::IntoBytes;

use super::RawLink;
use super::next_hop::Hop;
use super::packet::{CHECKSUM_OFFSET, HeaderBytes, Headers, ether_type};
use crate::burst::{Parts, packets, part_of};
use crate::{Link, TxBurst, Unmapped};

const ETHERNET_HEADER: usize = 14;
/// Every IP network takes a packet of this size.
const SAFE_MTU: usize = 576;

impl RawLink {
    #[inline]
    pub(super) fn send_burst(&mut self, burst: &TxBurst<'_>) -> Result<(), Unmapped> {
        let Some(source) = self.source(burst.path, burst.entropy) else {
            return Ok(());
        };
        let (len, is_standard) = (burst.bytes.len(), self.is_standard(burst.path));
        let headers = Headers {
            source,
            destination: self.destination(burst.path),
            traffic_class: self.sockets.traffic_class(burst.path),
            checksum: 0,
            len: len.min(burst.segment_size),
        };
        let hop = self.next_hops.find(self.now, &headers, burst.entropy.0);
        if !is_standard && hop.is_none() {
            return self.sockets.transmit(burst);
        }
        let (room, mut is_refused) = (self.room_for(burst, &headers), false);
        // Segmentation would give each packet a checksum.
        let may_segment = !is_standard && self.has_segmentation_offload && headers.len <= room;
        if may_segment && len > burst.segment_size {
            match self.send(burst, 0..len, headers, hop, true) {
                Err(error) if error.raw_os_error() == Some(libc::EINVAL) => is_refused = true,
                sent => return self.count(burst, 0..len, sent),
            }
        }
        for start in (0..len).step_by(burst.segment_size) {
            let packet = start..len.min(start + burst.segment_size);
            let sent = match packet.len() <= room {
                true => self.send(burst, packet.clone(), headers, hop, !is_standard),
                false => Err(io::Error::from_raw_os_error(libc::EMSGSIZE)),
            };
            // Before Linux 6.2, a packet socket takes no UDP to segment.
            self.has_segmentation_offload &= !(is_refused && sent.is_ok());
            self.count(burst, packet, sent)?;
        }
        Ok(())
    }

    /// The most bytes behind `headers` that the route takes. Neither socket would check that.
    #[inline]
    fn room_for(&mut self, burst: &TxBurst<'_>, headers: &Headers) -> usize {
        if headers.size() + headers.len <= SAFE_MTU || self.sockets.is_distrusting() {
            return usize::MAX;
        }
        let mtu = self.sockets.mtu_toward(burst.path.remote);
        mtu.map_or(usize::MAX, |mtu| {
            (mtu as usize).saturating_sub(headers.size())
        })
    }

    /// Sends some whole packets of a burst with one system call.
    #[inline]
    fn send(
        &self,
        burst: &TxBurst<'_>,
        packets: Range<usize>,
        mut headers: Headers,
        hop: Option<Hop>,
        has_checksum: bool,
    ) -> io::Result<()> {
        let (mut bytes, mut offload) = (HeaderBytes::new(), Offload::default());
        let (peer, mut parts) = (headers.destination.ip(), Parts::new());
        headers.len = packets.len();
        if has_checksum {
            headers.checksum = headers.partial_checksum();
            offload.flags = Offload::NEEDS_CHECKSUM;
            offload.header_len = (ETHERNET_HEADER + headers.size()) as u16;
            offload.checksum_start = (ETHERNET_HEADER + headers.ip_size()) as u16;
            offload.checksum_offset = CHECKSUM_OFFSET;
        }
        if headers.len > burst.segment_size {
            (offload.gso_type, offload.gso_size) = (Offload::GSO_UDP_L4, burst.segment_size as u16);
        }
        if let Some(hop) = &hop {
            bytes.extend_from_slice(offload.as_bytes());
            bytes.extend_from_slice(hop.addresses.as_flattened());
            bytes.extend_from_slice(&ether_type(peer).to_be_bytes());
        }
        headers.emit(&mut bytes);
        parts.push(part_of(&bytes));
        burst.list_parts(packets, &mut parts);
        match hop {
            Some(hop) => self.frames.send(hop.interface, ether_type(peer), &parts),
            None => (self
                .ip_socket
                .send(Some(SocketAddr::new(peer, 0)), &parts, &[]))
            .map(drop),
        }
    }

    #[inline]
    fn count(
        &mut self,
        burst: &TxBurst<'_>,
        range: Range<usize>,
        sent: io::Result<()>,
    ) -> Result<(), Unmapped> {
        match sent.map_err(|error| error.raw_os_error()) {
            Ok(()) => self
                .sockets
                .counters
                .count_tx(range.len(), burst.segment_size),
            Err(Some(libc::EFAULT)) => return Err(Unmapped { sent: range.start }),
            Err(errno) => {
                self.sockets.counters.tx_dropped += packets(range.len(), burst.segment_size);
                if errno == Some(libc::EMSGSIZE) {
                    self.sockets.note_too_big(burst.path, &burst.bytes[range]);
                }
            }
        }
        Ok(())
    }
}
