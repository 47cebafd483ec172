//! What the sublayer is told about the network. Everything else it measures.

use std::time::Duration;

use crate::Arrival;

/// The nominal size of a packet with UET's default payload.
pub(crate) const STANDARD_PACKET: u32 = 4200;

const STANDARD_PORT: u16 = 4793;

/// What the link knows about the way to one peer.
#[derive(Clone, Copy, Debug)]
pub struct PathLimits {
    /// The payload bytes in each packet.
    pub payload_size: u16,
    /// The bytes that the path holds, if it loses none. They take the place of the congestion
    /// window until a packet is lost after all.
    pub lossless_window: Option<u32>,
    /// Any UET device may be the peer, and it knows the home port without being told.
    pub is_standard: bool,
}

impl PathLimits {
    pub const fn lossy(payload_size: u16) -> Self {
        Self {
            payload_size,
            lossless_window: None,
            is_standard: false,
        }
    }
}

/// The figures from which congestion control and the timers take their scale.
#[derive(Clone, Copy, Debug)]
pub struct NetworkProfile {
    /// In bytes a second.
    pub link_rate: u64,
    /// The unloaded round trip to scale to. A path that proves longer is scaled to its own.
    pub round_trip: Duration,
    /// No unloaded round trip is longer, so whatever exceeds this is a queue.
    pub longest_round_trip: Duration,
    /// The time that hosts add to a round trip when they are busy and the network is not.
    pub host_delay: Duration,
    /// How long an ACK that nobody waits for is put off, in the hope of covering more packets.
    pub ack_delay: Duration,
    /// The bytes that earn an ACK before then.
    pub ack_bytes: u32,
    /// The shortest wait before a blind resend. A peer whose application is away answers sooner.
    pub resend_timeout: Duration,
    /// Full queues trim packets rather than drop them.
    pub trims: bool,
    /// The most bytes that leave together, with one entropy value.
    pub burst: u32,
    /// The home port of every peer, if all have the same. A syn can then leave from any port.
    pub common_port: Option<u16>,
}

impl NetworkProfile {
    /// Peers are processes with UDP sockets, on a network of which nothing is known.
    pub const SOCKETS: Self = Self {
        link_rate: 12_500_000_000,
        round_trip: Duration::from_micros(12),
        // A sender that joins a full queue must not take it for distance, or it would never yield.
        longest_round_trip: Duration::from_millis(1),
        host_delay: Duration::from_micros(250),
        ack_delay: Duration::from_micros(250),
        // An ACK costs its sender as much as reading a full burst does.
        ack_bytes: 500_000,
        resend_timeout: Duration::from_millis(10),
        trims: false,
        // What one segmented UDP send can carry.
        burst: 65_000,
        common_port: None,
    };

    /// Peers answer at once, send packet by packet and use the standard port, and the longest path
    /// is known.
    pub const fn hardware(link_rate: u64, round_trip: Duration, trims: bool) -> Self {
        Self {
            link_rate,
            round_trip,
            longest_round_trip: round_trip,
            host_delay: Duration::ZERO,
            ack_delay: round_trip,
            ack_bytes: STANDARD_PACKET * 7 / 2,
            resend_timeout: round_trip.saturating_mul(4),
            trims,
            burst: STANDARD_PACKET,
            common_port: Some(STANDARD_PORT),
        }
    }

    /// Puts the home port in place of both its ports, if every peer has the same.
    #[inline]
    pub fn normalize(&self, arrival: &Arrival) -> Arrival {
        let mut arrival = *arrival;
        if let Some(port) = self.common_port {
            arrival.source.set_port(port);
            arrival.is_at_other_port = false;
        }
        arrival
    }

    /// Whether the path's length is given, rather than left to be measured.
    pub(crate) fn is_known(&self) -> bool {
        self.longest_round_trip == self.round_trip
    }

    /// What the link carries in `span`.
    pub(crate) fn bytes_in(&self, span: Duration) -> f32 {
        self.link_rate as f32 * span.as_secs_f32()
    }
}
