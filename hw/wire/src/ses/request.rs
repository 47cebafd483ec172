//! A request header as one value, whichever of its three formats is on the wire.

use zerocopy::{FromBytes, IntoBytes, KnownLayout};

use super::{MediumRequest, Opcode, RequestFlags, RequestStart, SmallRequest, StandardRequest};
use crate::pds::NextHeader;
use crate::{MessageId, ParseError, U24, split};

/// The short formats carry a whole message in one packet, and have no message id.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Format {
    /// It has no key and no initiator: the index selects the region.
    Small,
    /// It has header data or a buffer offset, but not both.
    Medium,
    #[default]
    Standard,
}

impl Format {
    /// None if no request follows.
    #[inline]
    pub fn of(next: NextHeader) -> Option<Self> {
        match next {
            NextHeader::SMALL_REQUEST => Some(Self::Small),
            NextHeader::MEDIUM_REQUEST => Some(Self::Medium),
            NextHeader::STANDARD_REQUEST => Some(Self::Standard),
            _ => None,
        }
    }

    #[inline]
    pub fn next_header(self) -> NextHeader {
        match self {
            Self::Small => NextHeader::SMALL_REQUEST,
            Self::Medium => NextHeader::MEDIUM_REQUEST,
            Self::Standard => NextHeader::STANDARD_REQUEST,
        }
    }

    #[inline]
    pub const fn size(self) -> usize {
        match self {
            Self::Small => size_of::<SmallRequest>(),
            Self::Medium => size_of::<MediumRequest>(),
            Self::Standard => size_of::<StandardRequest>(),
        }
    }

    #[inline]
    pub fn is_short(self) -> bool {
        self != Self::Standard
    }

    /// Whether it has room for all that such a request must say.
    #[inline]
    pub fn carries(self, opcode: Opcode, flags: RequestFlags) -> bool {
        match opcode {
            _ if self == Self::Standard => true,
            Opcode::NO_OP => true,
            Opcode::WRITE | Opcode::READ | Opcode::ATOMIC | Opcode::FETCHING_ATOMIC => {
                !flags.contains(RequestFlags::HEADER_DATA)
            }
            Opcode::SEND | Opcode::TAGGED_SEND | Opcode::DATAGRAM_SEND => self == Self::Medium,
            _ => false,
        }
    }
}

/// The fields that its format lacks are 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RequestHeader {
    pub format: Format,
    pub opcode: Opcode,
    pub flags: RequestFlags,
    pub message_id: MessageId,
    pub ri_generation: u8,
    /// These three name the target.
    pub job_id: u32,
    pub pid: u16,
    pub index: u16,
    /// In a deferrable send, the [`super::Tokens`].
    pub buffer_offset: u64,
    pub initiator: u32,
    /// The tag or memory key. In an RTR, the [`super::Tokens`].
    pub match_bits: u64,
    /// Only in a message's first packet.
    pub header_data: u64,
    /// These two only in its later packets.
    pub message_offset: u32,
    pub payload_length: u16,
    /// The whole message.
    pub request_length: u32,
}

/// Stores each field in place. With slices, the three formats would share one call of `memcpy`.
#[inline(always)]
fn put<H: FromBytes + IntoBytes + KnownLayout>(into: &mut [u8], header: H) {
    *H::mut_from_bytes(into).expect("the size of its format") = header;
}

impl RequestHeader {
    /// Also returns what follows the header.
    #[inline(always)]
    pub fn parse(format: Format, bytes: &[u8]) -> Result<(Self, &[u8]), ParseError> {
        let (start, _) = split::<RequestStart>(bytes)?;
        if start.version() != 0 {
            return Err(ParseError::UnknownVersion(start.version()));
        }
        let mut header = Self {
            format,
            opcode: start.opcode(),
            flags: start.flags(),
            ri_generation: start.ri_generation,
            job_id: start.job_id.get(),
            pid: start.pid(),
            index: start.index(),
            request_length: start.short_length().into(),
            ..Self::default()
        };
        let rest = match format {
            Format::Small => {
                let (small, rest) = split::<SmallRequest>(bytes)?;
                header.flags.remove(RequestFlags::HEADER_DATA);
                header.buffer_offset = small.buffer_offset.get();
                rest
            }
            Format::Medium => {
                let (medium, rest) = split::<MediumRequest>(bytes)?;
                (header.initiator, header.match_bits) =
                    (medium.initiator.get(), medium.match_bits.get());
                match header.has(RequestFlags::HEADER_DATA) {
                    true => header.header_data = medium.buffer_offset.get(),
                    false => header.buffer_offset = medium.buffer_offset.get(),
                }
                rest
            }
            Format::Standard => {
                let (standard, rest) = split::<StandardRequest>(bytes)?;
                (header.message_id, header.request_length) =
                    (start.message_id(), standard.request_length.get());
                (header.initiator, header.match_bits) =
                    (standard.initiator.get(), standard.match_bits.get());
                header.buffer_offset = standard.buffer_offset.get();
                match standard.payload_length() {
                    Some(length) => {
                        (header.payload_length, header.message_offset) =
                            (length, standard.message_offset())
                    }
                    None => header.header_data = standard.header_data.get(),
                }
                rest
            }
        };
        Ok((header, rest))
    }

    /// Fills `into`, which has the size of its format.
    #[inline(always)]
    pub fn emit(&self, into: &mut [u8]) {
        let (initiator, match_bits) = (self.initiator.into(), self.match_bits.into());
        let start = |message_id: u16| RequestStart {
            opcode: self.opcode.0,
            flags: self.flags.bits(),
            message_id: message_id.into(),
            ri_generation: self.ri_generation,
            job_id: U24::new(self.job_id),
            pid_on_fep: self.pid.into(),
            resource_index: self.index.into(),
        };
        match self.format {
            Format::Small => {
                let small = SmallRequest {
                    start: start(self.request_length as u16),
                    buffer_offset: self.buffer_offset.into(),
                };
                put(into, small);
            }
            Format::Medium => {
                let offset_or_data = match self.has(RequestFlags::HEADER_DATA) {
                    true => self.header_data,
                    false => self.buffer_offset,
                };
                let medium = MediumRequest {
                    start: start(self.request_length as u16),
                    buffer_offset: offset_or_data.into(),
                    initiator,
                    match_bits,
                };
                put(into, medium);
            }
            Format::Standard => {
                let mut standard = StandardRequest {
                    start: start(self.message_id.0),
                    buffer_offset: self.buffer_offset.into(),
                    initiator,
                    match_bits,
                    header_data: self.header_data.into(),
                    request_length: self.request_length.into(),
                };
                if !self.has(RequestFlags::SOM) {
                    standard.set_position(self.message_offset, self.payload_length);
                }
                put(into, standard);
            }
        }
    }

    #[inline]
    pub fn has(&self, flags: RequestFlags) -> bool {
        self.flags.contains(flags)
    }

    /// The whole message's length. The length field of an RTR is that of another message.
    #[inline]
    pub fn message_length(&self) -> u32 {
        match self.opcode {
            Opcode::DEFERRABLE_RTR => 0,
            _ => self.request_length,
        }
    }

    /// The header data, if this packet has any.
    #[inline]
    pub fn data(&self) -> Option<u64> {
        (self.has(RequestFlags::SOM | RequestFlags::HEADER_DATA)).then_some(self.header_data)
    }
}
