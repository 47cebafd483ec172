//! The IP and UDP fields that a CRC or a TSS tag covers.

use core::net::{IpAddr, SocketAddr};

const UDP_HEADER: usize = 8;
const ENTROPY_HEADER: usize = 4;

/// The addresses and ports in a packet's IP and UDP headers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flow {
    pub source: SocketAddr,
    /// Port 0 stands for a packet directly over IP, which has an entropy header in place of UDP's.
    pub destination: SocketAddr,
}

impl Flow {
    /// The most bytes that [`Self::covered`] writes.
    pub const MAX_COVERED: usize = 2 * 16 + UDP_HEADER;

    pub fn reversed(&self) -> Self {
        Self {
            source: self.destination,
            destination: self.source,
        }
    }

    /// Gives `write` both addresses, then the UDP header before `size` bytes, with checksum 0.
    #[inline]
    pub fn covered(&self, size: usize, mut write: impl FnMut(&[u8])) {
        for end in [self.source, self.destination] {
            match end.ip() {
                IpAddr::V4(ip) => write(&ip.octets()),
                IpAddr::V6(ip) => write(&ip.octets()),
            }
        }
        let length = (UDP_HEADER + size) as u16;
        let udp = [self.source.port(), self.destination.port(), length, 0];
        let len = match self.destination.port() {
            0 => ENTROPY_HEADER,
            _ => UDP_HEADER,
        };
        write(&udp.map(u16::to_be_bytes).as_flattened()[..len]);
    }
}
