//! The packet delivery sublayer: reliable unordered (RUD) and ordered (ROD) delivery.
//!
//! It owns no socket, clock or thread. Packets and `now` go in; packets and a deadline come out.
//! It never holds the payload that it sends: a [`Chunk`] names it, and the [`Upper`] layer writes
//! it into each packet, resent ones too.
#![forbid(unsafe_code)]

mod acks;
mod answers;
mod boundary;
mod burst;
mod congestion;
mod controller;
mod controls;
mod credit;
mod egress;
mod engine;
mod fragments;
mod ingress;
mod lifetime;
mod lookup;
mod network;
mod observe;
mod pdc;
mod receiver;
mod reorder;
mod routes;
mod rtt;
mod secure;
mod sender;
mod suspension;
mod table;
mod timers;

pub use acks::AckPolicy;
pub use boundary::{
    Arrival, Cause, Chunk, Delivery, GuaranteedResponse, Handle, Message, Mode, PacketSink,
    PacketSource, PdcHandle, RetrySafety, Trim, Upper, Verdict,
};
pub use burst::{DeliveryHeader, Followers, IncomingPackets, OutgoingPackets};
pub use controller::CongestionControl;
pub use engine::{Config, Counters, Pds};
pub use network::{NetworkProfile, PathLimits};
pub use observe::Observation;
pub use secure::Stamp;
pub use uet_link::{Class, Entropy, Instant, Path, PortId, SecureDomain};

/// The most PSNs that may be open beyond the cumulative acknowledgement.
pub const WINDOW: u32 = 1024;
