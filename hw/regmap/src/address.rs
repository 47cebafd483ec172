//! Endpoint addresses, and the address vector: a table of them in host memory.
//!
//! The table grows by blocks, so that no entry ever moves. Block `k` holds
//! `FIRST_BLOCK_ENTRIES << k` entries.

use core::net::{IpAddr, Ipv6Addr, SocketAddr};

use crate::ids::JobId;

/// The UDP port of a standard fabric endpoint.
pub const STANDARD_PORT: u16 = 4793;
/// The largest PIDonFEP and the largest resource index.
pub const MAX_PID_OR_INDEX: u16 = 0xFFF;
/// Entries in block 0 of an address vector.
pub const FIRST_BLOCK_ENTRIES: u32 = 1024;
/// The most blocks that an address vector can have.
pub const MAX_BLOCKS: usize = 16;
/// Set in the `initiator` field of a request whose sender uses absolute addressing.
pub const ABSOLUTE_INITIATOR: u32 = 1 << 24;
/// Set in the same field by a device with the HPC capability.
pub const HPC_INITIATOR: u32 = 1 << 25;

layout! {
    /// Where an endpoint is.
    pub struct EndpointAddress[24] {
        /// IPv6, or IPv4 mapped into IPv6, in network order.
        pub ip: [u8; 16],
        /// The fabric endpoint's home UDP port.
        pub port: u16,
        /// PIDonFEP, 12 bits.
        pub pid: u16,
        /// Resource index, 12 bits.
        pub index: u16,
        pub reserved: u16,
    }
}

impl EndpointAddress {
    #[inline(always)]
    pub fn new(fep: SocketAddr, pid: u16, index: u16) -> Self {
        let ip = match fep.ip() {
            IpAddr::V4(v4) => v4.to_ipv6_mapped(),
            IpAddr::V6(v6) => v6,
        };
        Self {
            ip: ip.octets(),
            port: fep.port(),
            pid,
            index,
            reserved: 0,
        }
    }

    /// The inverse of [`Self::initiator`].
    #[inline(always)]
    pub fn of_initiator(fep: SocketAddr, initiator: u32) -> Self {
        let field = |bits: u32| bits as u16 & MAX_PID_OR_INDEX;
        Self::new(fep, field(initiator >> 12), field(initiator))
    }

    /// The fabric endpoint: IP address and home port.
    pub fn fep(&self) -> SocketAddr {
        SocketAddr::new(Ipv6Addr::from(self.ip).to_canonical(), self.port)
    }

    /// What the device stamps into the `initiator` field of this endpoint's requests.
    pub fn initiator(&self) -> u32 {
        u32::from(self.pid) << 12 | u32::from(self.index)
    }
}

flags! {
    /// The state of an address vector entry.
    pub struct AvFlags(u8) {
        /// The entry is in use.
        VALID = 1 << 0,
        /// The peer uses absolute addressing.
        ABSOLUTE = 1 << 1,
        /// The peer has UET's HPC profile: medium headers, rendezvous and tagged atomics. From ABI 1.1.
        HPC = 1 << 2,
        /// The peer takes small headers. From ABI 1.1.
        SMALL_HEADERS = 1 << 3,
    }
}

impl AvFlags {
    /// The flags that say what a peer takes.
    pub const FEATURES: Self = Self::HPC.union(Self::SMALL_HEADERS);
}

flags! {
    /// Classes of operation of which the device holds enough for one peer. The driver posts no
    /// more of them until the bit clears, so a slow peer never fills the ring for the others.
    pub struct Pause(u8) {
        /// Messages and tagged messages.
        SENDS = 1 << 0,
        /// RMA and atomics.
        RMA = 1 << 1,
    }
}

layout! {
    /// One peer. The driver finishes writing an entry before a descriptor names it.
    pub struct AvEntry[32] {
        pub address: EndpointAddress,
        /// The job that transfers to this peer belong to, or all ones for the endpoint's first.
        pub job: JobId,
        /// Changes whenever the entry is reused, so that a stale descriptor reaches nobody.
        pub generation: u16,
        pub flags: AvFlags,
        /// Written by the device; the driver only clears it when it reuses the entry.
        pub pause: Pause,
    }
}

layout! {
    /// Names an address vector entry in a descriptor.
    pub struct AvRef[8] {
        pub index: u32,
        /// Must equal the entry's generation.
        pub generation: u16,
        /// Added to the entry's resource index, to name a receive context. It needs the
        /// ENDPOINT_ROLES capability.
        pub context: u16,
    }
}

/// The block that holds entry `index`, and the entry's position in it.
pub const fn locate(index: u32) -> (usize, usize) {
    let block = (index / FIRST_BLOCK_ENTRIES + 1).ilog2();
    let first = ((1 << block) - 1) * FIRST_BLOCK_ENTRIES;
    (block as usize, (index - first) as usize)
}

/// The size in bytes of block `block`.
pub const fn block_size(block: usize) -> usize {
    ((FIRST_BLOCK_ENTRIES as usize) << block) * size_of::<AvEntry>()
}

#[cfg(test)]
mod tests {
    use super::locate;

    #[test]
    fn blocks_double_and_leave_no_gap() {
        assert_eq!(locate(0), (0, 0));
        assert_eq!(locate(1023), (0, 1023));
        assert_eq!(locate(1024), (1, 0));
        assert_eq!(locate(3071), (1, 2047));
        assert_eq!(locate(3072), (2, 0));
        assert_eq!(locate(u32::MAX).0, 22);
    }
}
