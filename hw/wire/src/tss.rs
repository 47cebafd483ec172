//! The header of the transport security sublayer, in its form with a sender id.

use zerocopy::network_endian::{U32, U64};

use crate::U24;
use crate::pds::PacketType;

/// The size of the tag that ends a packet.
pub const TAG_SIZE: usize = 16;

const SP: u8 = 0b100;
const AN: u8 = 0b001;

header! {
    /// It precedes the PDS header, and is not encrypted.
    Header[16] {
        /// `type:5 sp:1 reserved:1 an:1`.
        flags: u8,
        /// The secure domain.
        pub sdi: U24,
        /// The sender.
        pub ssi: U32,
        /// `epoch:16 counter:48`.
        pub tsc: U64,
    }
}

impl Header {
    /// `an`, the association number, says which of a domain's two keys is used.
    pub fn new(sdi: u32, an: bool, ssi: u32, tsc: u64) -> Self {
        Self {
            flags: PacketType::TSS.0 << 3 | SP | u8::from(an),
            sdi: U24::new(sdi),
            ssi: ssi.into(),
            tsc: tsc.into(),
        }
    }

    /// The header that a UDP payload starts with, if it is one.
    #[inline]
    pub fn parse(packet: &[u8]) -> Option<&Self> {
        let (header, _) = crate::split::<Self>(packet).ok()?;
        (header.flags >> 3 == PacketType::TSS.0 && header.flags & SP != 0).then_some(header)
    }

    pub fn an(&self) -> bool {
        self.flags & AN != 0
    }

    pub fn epoch(&self) -> u16 {
        (self.tsc.get() >> 48) as u16
    }

    pub fn counter(&self) -> u64 {
        self.tsc.get() & ((1 << 48) - 1)
    }

    /// That of the sender's next packet. A counter that runs out carries into the epoch.
    #[inline]
    pub fn next(self) -> Self {
        Self {
            tsc: self.tsc.get().wrapping_add(1).into(),
            ..self
        }
    }
}
