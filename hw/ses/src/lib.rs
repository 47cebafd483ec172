//! The semantic sublayer of UET: messages and their matching, regions, jobs, atomics and counters.
//!
//! [`Ses`] owns a [`uet_pds::Pds`] and, like it, does no I/O. Descriptors, packets and `now` go
//! in; packets, completions, counter values and a deadline come out. Memory is behind
//! [`HostAccess`], and packets leave through a [`BurstSink`].
#![forbid(unsafe_code)]

pub mod atomic;
mod buffers;
mod control;
mod dispatch;
mod engine;
mod gather;
mod host;
mod initiator;
mod late;
mod objects;
mod observe;
mod responder;
mod scatter;
mod stateless;
mod table;

pub use engine::Ses;
pub use host::{
    Body, Burst, BurstSink, ElementUpdate, Fault, HostAccess, MAX_PAYLOAD, MIN_PAYLOAD, Payload,
    TransferId,
};
pub use initiator::{PauseChange, Peer};
pub use late::LateCopies;
pub use objects::context::{ContextKey, Limits};
pub use objects::endpoint::Name;
pub use observe::Queued;
pub use scatter::{Scatter, adjoin};

/// The default of [`Limits::eager_size`]. This much may leave before a sender hears that it should
/// stop, so deferring less would save nothing.
const EAGER_LIMIT: u32 = 128 * 1024;
