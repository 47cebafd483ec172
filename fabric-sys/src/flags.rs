//! Flags and sentinels, each with the type of the field that holds it.

use std::ffi::c_int;

/// Declares capabilities, and a table of their names for messages.
macro_rules! capabilities {
    ($($name:ident = $bit:literal,)+) => {
        $(pub const $name: u64 = 1 << $bit;)+
        pub const CAPABILITY_NAMES: &[(u64, &str)] = &[$(($name, stringify!($name))),+];
    };
}

capabilities! {
    FI_MSG = 1,
    FI_RMA = 2,
    FI_TAGGED = 3,
    FI_ATOMIC = 4,
    FI_MULTICAST = 5,
    FI_COLLECTIVE = 6,
    FI_READ = 8,
    FI_WRITE = 9,
    FI_RECV = 10,
    FI_SEND = 11,
    FI_REMOTE_READ = 12,
    FI_REMOTE_WRITE = 13,
    FI_MULTI_RECV = 16,
    FI_TRIGGER = 20,
    FI_FENCE = 21,
    FI_AV_USER_ID = 41,
    FI_PEER = 43,
    FI_TAGGED_DIRECTED_RECV = 45,
    FI_TAGGED_MULTI_RECV = 46,
    FI_HMEM = 47,
    FI_EXACT_DIRECTED_RECV = 48,
    FI_RMA_PMEM = 49,
    FI_SOURCE_ERR = 50,
    FI_LOCAL_COMM = 51,
    FI_REMOTE_COMM = 52,
    FI_SHARED_AV = 53,
    FI_RMA_EVENT = 56,
    FI_SOURCE = 57,
    FI_NAMED_RX_CTX = 58,
    FI_DIRECTED_RECV = 59,
}

// Flags of data transfers.
pub const FI_REMOTE_CQ_DATA: u64 = 1 << 17;
pub const FI_MORE: u64 = 1 << 18;
pub const FI_PEEK: u64 = 1 << 19;
pub const FI_COMPLETION: u64 = 1 << 24;
pub const FI_INJECT: u64 = 1 << 25;
pub const FI_INJECT_COMPLETE: u64 = 1 << 26;
pub const FI_TRANSMIT_COMPLETE: u64 = 1 << 27;
pub const FI_DELIVERY_COMPLETE: u64 = 1 << 28;
pub const FI_COMMIT_COMPLETE: u64 = 1 << 30;
pub const FI_MATCH_COMPLETE: u64 = 1 << 31;
pub const FI_AUTH_KEY: u64 = 1 << 57;
pub const FI_DISCARD: u64 = 1 << 58;
pub const FI_CLAIM: u64 = 1 << 59;

// Flags of single calls.
pub const FI_EVENT: u64 = 1 << 24;
pub const FI_AFFINITY: u64 = 1 << 29;
pub const FI_MR_DMABUF: u64 = 1 << 40;
pub const FI_MR_SINGLE_USE: u64 = 1 << 41;
pub const FI_HMEM_HOST_ALLOC: u64 = 1 << 45;
pub const FI_HMEM_DEVICE_ONLY: u64 = 1 << 46;
pub const FI_NUMERICHOST: u64 = 1 << 55;
pub const FI_SYNC_ERR: u64 = 1 << 58;
pub const FI_FETCH_ATOMIC: u64 = 1 << 58;
pub const FI_COMPARE_ATOMIC: u64 = 1 << 59;
pub const FI_SELECTIVE_COMPLETION: u64 = 1 << 59;
pub const FI_SYMMETRIC: u64 = 1 << 59;
pub const FI_REG_MR: u64 = 1 << 59;
/// Private to the core: a utility provider looks for something to layer itself on.
pub const OFI_CORE_PROV_ONLY: u64 = 1 << 59;

// Message orders.
pub const FI_ORDER_RAR: u64 = 1 << 0;
pub const FI_ORDER_RAW: u64 = 1 << 1;
pub const FI_ORDER_RAS: u64 = 1 << 2;
pub const FI_ORDER_WAR: u64 = 1 << 3;
pub const FI_ORDER_WAW: u64 = 1 << 4;
pub const FI_ORDER_WAS: u64 = 1 << 5;
pub const FI_ORDER_SAR: u64 = 1 << 6;
pub const FI_ORDER_SAW: u64 = 1 << 7;
pub const FI_ORDER_SAS: u64 = 1 << 8;
pub const FI_ORDER_RMA_RAR: u64 = 1 << 32;
pub const FI_ORDER_RMA_RAW: u64 = 1 << 33;
pub const FI_ORDER_RMA_WAR: u64 = 1 << 34;
pub const FI_ORDER_RMA_WAW: u64 = 1 << 35;
pub const FI_ORDER_ATOMIC_RAR: u64 = 1 << 36;
pub const FI_ORDER_ATOMIC_RAW: u64 = 1 << 37;
pub const FI_ORDER_ATOMIC_WAR: u64 = 1 << 38;
pub const FI_ORDER_ATOMIC_WAW: u64 = 1 << 39;

// Memory registration modes.
pub const FI_MR_BASIC: c_int = 1 << 0;
pub const FI_MR_SCALABLE: c_int = 1 << 1;
pub const FI_MR_VIRT_ADDR: c_int = 1 << 4;
pub const FI_MR_ALLOCATED: c_int = 1 << 5;
pub const FI_MR_PROV_KEY: c_int = 1 << 6;
pub const FI_MR_RMA_EVENT: c_int = 1 << 8;
pub const FI_MR_ENDPOINT: c_int = 1 << 9;
pub const FI_MR_HMEM: c_int = 1 << 10;

pub const FI_ADDR_UNSPEC: u64 = u64::MAX;
pub const FI_ADDR_NOTAVAIL: u64 = u64::MAX;
pub const FI_KEY_NOTAVAIL: u64 = u64::MAX;
pub const FI_AV_AUTH_KEY: usize = usize::MAX;
pub const FI_SHARED_CONTEXT: usize = usize::MAX;
