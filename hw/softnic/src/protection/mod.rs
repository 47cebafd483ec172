//! The CRC trailer, and telling a peer that it does not agree about having one.

mod crc;
pub(crate) mod mismatch;
mod seal;

pub(crate) use crc::Route;
pub(crate) use seal::Sealer;
