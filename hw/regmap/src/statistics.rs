//! The device's event counts: 64-bit registers from [`BASE`] up, in this order.

/// The offset of the first count in the register page.
pub const BASE: usize = 0x400;

layout! {
    /// Totals since the device started.
    pub struct Statistics[280] {
        /// Packets sent, of every kind.
        pub tx_packets: u64,
        /// Bytes sent on all links, without IP and UDP headers.
        pub tx_bytes: u64,
        /// Packets received, of every kind.
        pub rx_packets: u64,
        /// Bytes received on all links, without IP and UDP headers.
        pub rx_bytes: u64,
        /// Sends on a socket or to a ring; one can carry many packets.
        pub tx_batches: u64,
        /// Reads from a socket or a ring that returned packets.
        pub rx_batches: u64,
        /// Acknowledgements sent.
        pub tx_acks: u64,
        /// Negative acknowledgements sent.
        pub tx_nacks: u64,
        /// Negative acknowledgements received.
        pub rx_nacks: u64,
        /// Packets sent again.
        pub resends: u64,
        /// Probes sent.
        pub probes: u64,
        /// Resend timeouts.
        pub timeouts: u64,
        /// Packets dropped because they had arrived before.
        pub drop_duplicate: u64,
        /// Packets dropped because they could not be parsed or contradict themselves.
        pub drop_malformed: u64,
        /// Packets dropped because they belong to no open PDC or lie outside its window.
        pub drop_stale: u64,
        /// Packets dropped or turned back for lack of room.
        pub drop_no_resource: u64,
        /// Packets dropped for a wrong CRC.
        pub drop_crc: u64,
        /// Packets that the host would not send.
        pub drop_tx: u64,
        /// Requests refused: wrong job, endpoint, key, range or right, or unmapped memory.
        pub refusals: u64,
        /// Messages that arrived before their receive.
        pub unexpected: u64,
        /// Unexpected messages of which only the header was kept.
        pub deferred: u64,
        /// Packet delivery contexts that failed.
        pub pdc_failures: u64,
        /// Packet delivery contexts open now.
        pub pdcs_open: u64,
        /// Bytes now held for unexpected messages.
        pub unexpected_bytes: u64,
        /// The sum of the congestion windows that are in use, as lately sampled.
        pub window_bytes: u64,
        /// The share of `tx_bytes` that went over UDP. This and the rest are 0 before ABI 1.1.
        pub udp_tx_bytes: u64,
        /// The share of `rx_bytes` that came over UDP.
        pub udp_rx_bytes: u64,
        /// The share of `tx_bytes` that went through shared memory.
        pub shm_tx_bytes: u64,
        /// The share of `rx_bytes` that came through shared memory.
        pub shm_rx_bytes: u64,
        /// Channels to peers through shared memory that are open now.
        pub shm_channels: u64,
        /// Sends that left the rest of their bytes for the target to read.
        pub rendezvous: u64,
        /// The share of `tx_bytes` that went over rails, and not between the home addresses.
        pub rail_tx_bytes: u64,
        /// The rails that carry data, over all peers, as lately sampled.
        pub rails_up: u64,
        /// Packets dropped under TSS because they are in clear, or have an unknown key or a wrong tag.
        pub drop_auth: u64,
        /// Requests dropped under TSS because they name another job than that of their key.
        pub drop_binding: u64,
    }
}
