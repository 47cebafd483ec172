//! The sizes and counts that `fi_getinfo` reports. It starts no device, so these are what the
//! software NIC gives one context. Another device may have room for fewer objects.

use uet_regmap::descriptor::{MAX_INLINE, MAX_SEGMENTS};

pub const MESSAGE: usize = u32::MAX as usize;
pub const INJECT: usize = MAX_INLINE;
/// Bytes in one atomic that does not fetch.
pub const ATOMIC: usize = MAX_INLINE;
pub const IOVECS: usize = MAX_SEGMENTS;
pub const REMOTE_IOVECS: usize = 1;
pub const CQ_DATA: usize = 8;
/// An RKEY has 48 bits.
pub const KEY: usize = 6;
/// Room for an address, or for the text that names a peer.
pub const ERROR_DATA: usize = 128;

pub const DEFAULT_QUEUE: usize = 1024;
pub const QUEUE: usize = 16384;

pub const ENDPOINTS: usize = 1024;
/// Transmit contexts, and receive contexts, of one scalable endpoint.
pub const CONTEXTS: usize = 256;
/// The most `rx_ctx_bits` of an address vector.
pub const CONTEXT_BITS: u32 = u16::BITS;
pub const CQS: usize = 4096;
pub const COUNTERS: usize = 4096;
pub const REGIONS: usize = 1 << 22;
pub const JOBS: usize = 1024;
