//! Finds the SES header of a packet, and its extension.

use core::ops::RangeInclusive;

use zerocopy::{FromBytes, Immutable, KnownLayout, Unaligned};

use super::{
    AtomicExtension, CompareSwap, DataResponse, MediumRequest, Opcode, RendezvousExtension,
    RequestStart, Response, SmallDataResponse, SmallRequest, StandardRequest,
};
use crate::pds::NextHeader;
use crate::{ParseError, split};

/// CSWAP to MSWAP: the atomic operations that carry a compare value.
const COMPARING_ATOMICS: RangeInclusive<u8> = 0x0D..=0x13;

/// What a request's opcode puts between its header and its payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extension<'a> {
    None,
    Atomic(&'a AtomicExtension, Option<&'a CompareSwap>),
    Rendezvous(&'a RendezvousExtension),
}

impl<'a> Extension<'a> {
    /// Parses what follows a request header, and returns the payload.
    #[inline]
    pub fn parse(opcode: Opcode, bytes: &'a [u8]) -> Result<(Self, &'a [u8]), ParseError> {
        match opcode {
            _ if opcode.is_atomic() => {
                let (atomic, rest) = split::<AtomicExtension>(bytes)?;
                if COMPARING_ATOMICS.contains(&atomic.opcode) {
                    split(rest).map(|(values, rest)| (Self::Atomic(atomic, Some(values)), rest))
                } else {
                    Ok((Self::Atomic(atomic, None), rest))
                }
            }
            Opcode::RENDEZVOUS_SEND | Opcode::RENDEZVOUS_TSEND => {
                split(bytes).map(|(rendezvous, rest)| (Self::Rendezvous(rendezvous), rest))
            }
            _ => Ok((Self::None, bytes)),
        }
    }
}

/// A packet's SES header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Header<'a> {
    None,
    Small(&'a SmallRequest, Extension<'a>),
    Medium(&'a MediumRequest, Extension<'a>),
    Standard(&'a StandardRequest, Extension<'a>),
    Response(&'a Response),
    Data(&'a DataResponse),
    SmallData(&'a SmallDataResponse),
}

impl<'a> Header<'a> {
    /// Parses what follows a PDS header, and returns the payload. Only lengths are checked.
    #[inline]
    pub fn parse(next: NextHeader, bytes: &'a [u8]) -> Result<(Self, &'a [u8]), ParseError> {
        match next {
            NextHeader::NONE => Ok((Self::None, bytes)),
            NextHeader::SMALL_REQUEST => Self::parse_request(bytes, Self::Small),
            NextHeader::MEDIUM_REQUEST => Self::parse_request(bytes, Self::Medium),
            NextHeader::STANDARD_REQUEST => Self::parse_request(bytes, Self::Standard),
            NextHeader::RESPONSE => {
                split(bytes).map(|(header, rest)| (Self::Response(header), rest))
            }
            NextHeader::RESPONSE_DATA => {
                split(bytes).map(|(header, rest)| (Self::Data(header), rest))
            }
            NextHeader::SMALL_RESPONSE_DATA => {
                split(bytes).map(|(header, rest)| (Self::SmallData(header), rest))
            }
            other => Err(ParseError::UnknownNextHeader(other)),
        }
    }

    fn parse_request<H>(
        bytes: &'a [u8],
        variant: impl FnOnce(&'a H, Extension<'a>) -> Self,
    ) -> Result<(Self, &'a [u8]), ParseError>
    where
        H: FromBytes + KnownLayout + Immutable + Unaligned + 'a,
    {
        let (start, _) = split::<RequestStart>(bytes)?;
        let (request, rest) = split(bytes)?;
        let (extension, payload) = Extension::parse(start.opcode(), rest)?;
        Ok((variant(request, extension), payload))
    }
}
