//! What guards packets on the wire, between the transport and the link.

mod crc;
pub mod mismatch;
mod tss;

use std::io;

use uet_link::SecureDomain;
use uet_pds::Stamp;
use uet_tss::SharedKeyring;
pub use uet_wire::Flow;
use uet_wire::pds::CreditRequest;

use crate::ProtectionMode;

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

/// The first packets of a burst, which have been opened.
#[derive(Clone, Copy, Debug, Default)]
pub struct Passed {
    /// Their size together. It is 0 if the first must be refused.
    pub len: usize,
    pub domain: SecureDomain,
    /// That of the first.
    pub stamp: Stamp,
}

/// The start of an encrypted packet that has lost its end. Anyone may have changed it.
pub struct Peeked {
    /// The header of a request. If that asks for credit, its demand is left as 0.
    pub bytes: [u8; size_of::<CreditRequest>()],
    pub domain: SecureDomain,
    pub stamp: Stamp,
}

/// Works in place on bursts: packets of `segment_size` bytes, overhead included, but for a shorter
/// last one.
pub trait Protection: Send {
    /// Fills the room that each packet has for the overhead. Says whether the burst may be sent.
    #[must_use]
    fn seal(
        &mut self,
        flow: &Flow,
        domain: SecureDomain,
        burst: &mut [u8],
        segment_size: usize,
    ) -> bool;

    /// Opens packets up to the first that must be refused, or that another call must open.
    fn open(&mut self, flow: &Flow, burst: &mut [u8], segment_size: usize) -> Passed;

    /// Decrypts the start of a peer's packet that a switch has trimmed.
    fn peek_trimmed(&self, _packet: &[u8]) -> Option<Peeked> {
        None
    }

    /// The same for a packet of its own that an error report quotes.
    fn peek_quote(&self, _quote: &[u8]) -> Option<Peeked> {
        None
    }

    /// Must follow any change of its keyring.
    fn forget_keys(&mut self) {}
}

impl ProtectionMode {
    pub fn overhead(self) -> Overhead {
        match self {
            Self::None => Overhead::default(),
            Self::Crc => crc::OVERHEAD,
            Self::Tss => tss::OVERHEAD,
        }
    }
}

/// None if packets go as they are. See [`crate::Config::first_stamp`].
pub fn new(
    mode: ProtectionMode,
    keyring: &SharedKeyring,
    first_stamp: Option<Stamp>,
) -> io::Result<Option<Box<dyn Protection>>> {
    Ok(match mode {
        ProtectionMode::None => None,
        ProtectionMode::Crc => Some(Box::new(crc::Crc::default())),
        ProtectionMode::Tss => Some(Box::new(tss::Tss::new(keyring, first_stamp)?)),
    })
}
