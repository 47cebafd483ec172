//! What guards packets on the wire, between the transport and the link.

mod crc;
pub mod mismatch;

use std::net::SocketAddr;

use crate::ProtectionMode;

/// The addresses and ports in a burst's IP and UDP headers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flow {
    pub source: SocketAddr,
    pub destination: SocketAddr,
}

impl Flow {
    pub fn reversed(&self) -> Self {
        Self {
            source: self.destination,
            destination: self.source,
        }
    }
}

/// The bytes that a protection adds before and after each packet.
#[derive(Clone, Copy, Debug, Default)]
pub struct Overhead {
    pub header: usize,
    pub trailer: usize,
}

impl Overhead {
    pub fn size(self) -> usize {
        self.header + self.trailer
    }

    /// Adds a packet that is ready to be sealed: `parts`, then `padding` zeros.
    pub fn append(self, burst: &mut Vec<u8>, parts: &[&[u8]], padding: usize) {
        burst.resize(burst.len() + self.header, 0);
        parts.iter().for_each(|part| burst.extend_from_slice(part));
        burst.resize(burst.len() + padding + self.trailer, 0);
    }

    /// The packet inside one that has been opened.
    #[inline]
    pub fn strip(self, packet: &[u8]) -> &[u8] {
        &packet[self.header..packet.len() - self.trailer]
    }
}

/// Works in place on bursts: packets of `segment_size` bytes, overhead included, but for a shorter
/// last one.
pub trait Protection: Send {
    fn overhead(&self) -> Overhead;

    /// Fills the room that each packet has for the overhead.
    fn seal(&mut self, flow: &Flow, burst: &mut [u8], segment_size: usize);

    /// Opens packets up to the first that must be refused, and returns how many bytes they have.
    fn open(&mut self, flow: &Flow, burst: &mut [u8], segment_size: usize) -> usize;
}

/// None if packets go as they are.
pub fn new(mode: ProtectionMode) -> Option<Box<dyn Protection>> {
    match mode {
        ProtectionMode::None => None,
        ProtectionMode::Crc => Some(Box::new(crc::Crc::default())),
    }
}
