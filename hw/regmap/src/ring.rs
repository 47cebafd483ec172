//! Rings in host memory. Indices run freely and wrap at 2^32; sizes are powers of two.
//!
//! A transmit or receive ring is a [`RingHeader`] followed by units of [`UNIT`] bytes. A
//! descriptor and its body take a whole number of consecutive units, which may wrap. The driver
//! writes them, issues a barrier, and stores the running count of units to the ring's doorbell.
//!
//! A completion ring is an array of [`Completion`](crate::completion::Completion), zeroed at
//! first. The driver stores the running count of entries that it has read to the queue's doorbell.
//! The device never overruns the ring: it keeps what does not fit, and stops taking new work.
//!
//! To ask for an interrupt from a completion queue or a counter, the driver increments the
//! object's arm doorbell, issues a full barrier, reads a register, and looks at the object once
//! more. The device raises one interrupt for the first change that it writes after the increment.
//! It answers the read only after it has taken the increment and sent the writes that came before.

/// The granule of transmit and receive rings, in bytes.
pub const UNIT: usize = 64;
/// The fewest units in a transmit or receive ring: room for the longest descriptor.
pub const MIN_UNITS: u32 = 512;
/// The most units, or completions, in a ring.
pub const MAX_ENTRIES: u32 = 1 << 20;

layout! {
    /// The first unit of a transmit or receive ring, written by the device.
    pub struct RingHeader[64] {
        /// The running count of units fetched. Those units are free again.
        pub fetched: u32,
        pub reserved: [u32; 15],
    }
}

layout! {
    /// Where a ring is.
    pub struct RingSpec[16] {
        /// Device address, aligned to a page.
        pub address: u64,
        /// Units or completions, not counting the header.
        pub entries: u32,
        pub reserved: u32,
    }
}

layout! {
    /// A counter's values, which the device mirrors to host memory, each with one 64-bit store.
    pub struct CounterValues[16] {
        pub successes: u64,
        pub errors: u64,
    }
}

/// The units that `bytes` of descriptor and body take.
pub const fn units(bytes: usize) -> u32 {
    bytes.div_ceil(UNIT) as u32
}

/// The size in bytes of a transmit or receive ring of `units` units.
pub const fn work_ring_size(units: u32) -> usize {
    size_of::<RingHeader>() + units as usize * UNIT
}
