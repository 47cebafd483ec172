//! Capability and ordering bits.

use libfabric_sys::*;
use uet_regmap::admin::EndpointFlags;

const MESSAGES: u64 = FI_MSG | FI_TAGGED;
const MEMORY: u64 = FI_RMA | FI_ATOMIC;
const MESSAGE_DIRECTIONS: u64 = FI_SEND | FI_RECV;
const MEMORY_DIRECTIONS: u64 = FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
pub const TX_DIRECTIONS: u64 = FI_SEND | FI_READ | FI_WRITE;
pub const RX_DIRECTIONS: u64 = FI_RECV | FI_REMOTE_READ | FI_REMOTE_WRITE;
/// Any of these makes the source of an untagged receive count.
pub const DIRECTED: u64 = FI_DIRECTED_RECV | FI_EXACT_DIRECTED_RECV;
pub const REACH: u64 = FI_LOCAL_COMM | FI_REMOTE_COMM;

pub const TX: u64 =
    MESSAGES | MEMORY | TX_DIRECTIONS | FI_HMEM | FI_TRIGGER | FI_FENCE | FI_NAMED_RX_CTX;
pub const RX: u64 = MESSAGES
    | MEMORY
    | RX_DIRECTIONS
    | DIRECTED
    | FI_TAGGED_DIRECTED_RECV
    | FI_HMEM
    | FI_TRIGGER
    | FI_MULTI_RECV
    | FI_RMA_EVENT
    | FI_SOURCE
    | FI_SOURCE_ERR;
pub const DOMAIN: u64 = REACH | FI_AV_USER_ID | FI_SHARED_AV | FI_DIRECTED_RECV;

/// The flags that an endpoint can have by default.
pub const DEFAULT_FLAGS: u64 = FI_COMPLETION
    | FI_INJECT
    | FI_INJECT_COMPLETE
    | FI_TRANSMIT_COMPLETE
    | FI_DELIVERY_COMPLETE
    | FI_MATCH_COMPLETE
    | FI_MULTI_RECV
    | FI_FENCE
    | FI_TRIGGER;
/// What `op_flags` may have. The others are a hint, or only say what a call says by itself.
pub const OP_FLAGS: u64 = DEFAULT_FLAGS
    | FI_MORE
    | FI_REMOTE_CQ_DATA
    | MESSAGES
    | MEMORY
    | MESSAGE_DIRECTIONS
    | FI_READ
    | FI_WRITE;
/// What a region's `access` may have. The kinds of transfer add nothing to their directions.
pub const ACCESS: u64 = MESSAGES | MEMORY | MESSAGE_DIRECTIONS | MEMORY_DIRECTIONS;

/// These change what an application must do or will see, so none is granted unasked.
const ONLY_IF_ASKED: u64 = FI_HMEM
    | FI_SOURCE_ERR
    | FI_AV_USER_ID
    | FI_TAGGED_DIRECTED_RECV
    | FI_EXACT_DIRECTED_RECV
    | FI_NAMED_RX_CTX
    | FI_SHARED_AV;

pub fn supported(kind: fi_ep_type, api: u32) -> u64 {
    let mut caps = TX | RX | DOMAIN;
    if api < version(2, 0) {
        // These bits meant something else.
        caps &= !(FI_TAGGED_DIRECTED_RECV | FI_EXACT_DIRECTED_RECV);
    }
    if kind == FI_EP_DGRAM {
        caps &= !(FI_TAGGED | FI_TAGGED_DIRECTED_RECV | MEMORY | MEMORY_DIRECTIONS);
        caps &= !(FI_RMA_EVENT | FI_FENCE);
    }
    caps
}

/// The capabilities of an endpoint that asks for `asked`, out of `supported`.
pub fn grant(asked: u64, supported: u64) -> u64 {
    let mut caps = asked | REACH;
    if asked & (MESSAGES | MEMORY) == 0 {
        caps |= supported & !ONLY_IF_ASKED & !(MESSAGE_DIRECTIONS | MEMORY_DIRECTIONS);
    }
    caps = with_directions(caps);
    // Reading one's own region is how NCCL flushes writes to a GPU, and it asks for FI_READ only.
    if caps & (FI_HMEM | FI_READ) == FI_HMEM | FI_READ {
        caps |= FI_REMOTE_READ;
    }
    if caps & (FI_MSG | FI_RECV) == FI_MSG | FI_RECV {
        caps |= FI_MULTI_RECV;
    }
    caps & supported
}

/// A kind of transfer with no direction named has them all.
pub fn with_directions(mut caps: u64) -> u64 {
    for (kinds, directions) in [(MESSAGES, MESSAGE_DIRECTIONS), (MEMORY, MEMORY_DIRECTIONS)] {
        if caps & kinds != 0 && caps & directions == 0 {
            caps |= directions;
        }
    }
    caps
}

/// `caps` without the `directions` that a context's own capabilities leave out.
pub fn narrow(caps: u64, context_caps: u64, directions: u64) -> u64 {
    match context_caps & (MESSAGES | MEMORY | directions) {
        0 => caps,
        _ => caps & (with_directions(context_caps) | !directions),
    }
}

pub fn names(caps: u64) -> String {
    let name = |bit: u64| match CAPABILITY_NAMES.iter().find(|(known, _)| *known == bit) {
        Some((_, name)) => name.to_string(),
        None => format!("{bit:#x}"),
    };
    let bits = (0..u64::BITS)
        .map(|bit| caps & 1 << bit)
        .filter(|&bit| bit != 0);
    bits.map(name).collect::<Vec<_>>().join(" | ")
}

const ORDER_READ_WRITE: u64 =
    FI_ORDER_RMA_RAR | FI_ORDER_RMA_RAW | FI_ORDER_RMA_WAR | FI_ORDER_RMA_WAW;
const ORDER_ATOMICS: u64 =
    FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW;
const ORDER_MEMORY: u64 =
    FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_WAR | FI_ORDER_WAW | ORDER_READ_WRITE | ORDER_ATOMICS;
/// With these, a send that the target holds back also holds back RMA.
const ORDER_MIXED: u64 = FI_ORDER_SAR | FI_ORDER_SAW | FI_ORDER_RAS | FI_ORDER_WAS;
pub const ORDER_UNMIXED: u64 = FI_ORDER_SAS | ORDER_MEMORY;
pub const ORDER_ALL: u64 = ORDER_UNMIXED | ORDER_MIXED;

/// The device orders whole classes: the bits that ask for each, and those that it then keeps.
const ORDER_CLASSES: [(u64, u64, EndpointFlags); 3] = [
    (FI_ORDER_SAS, FI_ORDER_SAS, EndpointFlags::ORDER_SENDS),
    (ORDER_MEMORY, ORDER_MEMORY, EndpointFlags::ORDER_RMA),
    (ORDER_MIXED, ORDER_ALL, EndpointFlags::ORDER_ALL),
];

/// The orders that an endpoint gets by asking for `asked`, and the device's flags for them.
pub fn grant_order(asked: u64) -> (u64, EndpointFlags) {
    let classes = ORDER_CLASSES.iter().filter(|class| asked & class.0 != 0);
    let (order, flags): (u64, EndpointFlags) = classes
        .fold(Default::default(), |(order, flags), class| {
            (order | class.1, flags | class.2)
        });
    // Order among atomics alone leaves reads and writes every route. The reverse is not done: an
    // atomic often flags the write before it.
    match asked & (ORDER_MEMORY | ORDER_MIXED) {
        bits if bits != 0 && bits & !ORDER_ATOMICS == 0 => (
            order & !ORDER_MEMORY | ORDER_ATOMICS,
            flags | EndpointFlags::UNORDERED_READ_WRITE,
        ),
        _ => (order, flags),
    }
}
