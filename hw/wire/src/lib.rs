//! UET 1.0 headers as views over bytes.
//!
//! Parsing checks a header's length once; after that no accessor can panic. Everything is
//! big-endian. Reserved bits are sent as 0 and ignored on receipt.
#![no_std]
#![forbid(unsafe_code)]

/// An open enumeration of the wire: a peer may send any number.
macro_rules! codes {
    ($(#[$meta:meta])* $name:ident { $($member:ident = $value:literal,)+ }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
        #[derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable, zerocopy::Unaligned)]
        #[repr(transparent)]
        pub struct $name(pub u8);

        impl $name {
            $(pub const $member: Self = Self($value);)+

            pub const fn name(self) -> Option<&'static str> {
                match self.0 {
                    $($value => Some(stringify!($member)),)+
                    _ => None,
                }
            }
        }

        impl core::fmt::Debug for $name {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                match self.name() {
                    Some(name) => f.write_str(name),
                    None => write!(f, "{:#04x}", self.0),
                }
            }
        }
    };
}

/// A header: bytes with no padding and no alignment.
macro_rules! header {
    ($(#[$meta:meta])* $name:ident[$size:literal] $fields:tt) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable)]
        #[derive(zerocopy::KnownLayout, zerocopy::Unaligned)]
        #[repr(C)]
        pub struct $name $fields

        const _: () = assert!(size_of::<$name>() == $size);
    };
}

mod flow;
pub mod pds;
pub mod rails;
mod sequence;
pub mod ses;
pub mod tss;

pub use flow::Flow;
pub use sequence::{MessageId, PdcId, Psn};

/// Why bytes are not a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ParseError {
    /// The bytes end inside a header.
    Truncated,
    /// The PDS type is not one that UET defines without TSS.
    UnknownType(pds::PacketType),
    /// `next_hdr` names no SES header that UET defines.
    UnknownNextHeader(pds::NextHeader),
    /// An SES header is of another version than 0.
    UnknownVersion(u8),
}

impl core::fmt::Display for ParseError {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        match self {
            Self::Truncated => f.write_str("the packet ends inside a header"),
            Self::UnknownType(kind) => write!(f, "unknown PDS type {kind:?}"),
            Self::UnknownNextHeader(next) => write!(f, "unknown SES header {next:?}"),
            Self::UnknownVersion(version) => write!(f, "unknown SES version {version}"),
        }
    }
}

impl core::error::Error for ParseError {}

/// Views the start of `bytes` as a header, and returns what follows it.
pub fn split<H>(bytes: &[u8]) -> Result<(&H, &[u8]), ParseError>
where
    H: zerocopy::FromBytes + zerocopy::KnownLayout + zerocopy::Immutable + zerocopy::Unaligned,
{
    H::ref_from_prefix(bytes).map_err(|_| ParseError::Truncated)
}

header! {
    /// A 24-bit number.
    U24[3] { bytes: [u8; 3] }
}

impl U24 {
    /// Keeps the low 24 bits.
    pub const fn new(value: u32) -> Self {
        let [_, high, middle, low] = value.to_be_bytes();
        Self {
            bytes: [high, middle, low],
        }
    }

    pub const fn get(self) -> u32 {
        let [high, middle, low] = self.bytes;
        u32::from_be_bytes([0, high, middle, low])
    }
}
