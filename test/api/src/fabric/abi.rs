//! libfabric's constants and structures, with those that only an application needs.

pub use libfabric_sys::*;
pub use uet_regmap::status::Refusal;

pub use libfabric_sys::version as api;

/// `fi_rx_addr`.
pub fn rx_addr(peer: u64, index: usize, bits: u32) -> u64 {
    (index as u64) << (64 - bits) | peer
}

pub const FI_TRANSMIT: u64 = FI_SEND;
pub const FI_ASYNC_IOV: u64 = 1 << 57;
pub const FI_CONTEXT: u64 = 1 << 59;
pub const FI_CONTEXT2: u64 = 1 << 52;
pub const FI_MR_LOCAL: i32 = 1 << 2;

// From `fi_ext_uet.h`, written out again so that a change to its ABI fails a test.
pub const FI_ADDR_UET: u32 = 0x8055_4554;
pub const FI_PROTO_UET: u32 = 0x8055_4554;
pub const FI_PROTO_UET_POSITIVE: u32 = 0x0055_4554;
pub const FI_OPT_UET_ADDRESSING: u32 = -0x55_4554_i32 as u32;
pub const FI_UET_KEY_IDEMPOTENT_SAFE: u64 = 1 << 63;
pub const FI_UET_KEY_OPTIMIZED: u64 = 1 << 62;

/// The size of one element of an `enum fi_datatype`.
pub fn element_size(datatype: u32) -> usize {
    match datatype {
        FI_INT8 | FI_UINT8 => 1,
        FI_INT16 | FI_UINT16 | FI_FLOAT16 | FI_BFLOAT16 => 2,
        FI_INT32 | FI_UINT32 | FI_FLOAT => 4,
        FI_INT64 | FI_UINT64 | FI_DOUBLE | FI_FLOAT_COMPLEX => 8,
        FI_LONG_DOUBLE_COMPLEX => 32,
        _ => 16,
    }
}
