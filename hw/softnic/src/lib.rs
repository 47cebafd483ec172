//! A UET NIC in software: it serves the register map on one side and speaks UDP on the other.
//!
//! A [`Nic`] has no thread. Its bus calls [`Nic::run`] when a doorbell may have rung or a packet
//! may have come, and sleeps on [`Nic::watch`] in between. Each attached function reaches its
//! process through a [`Host`].

pub mod cancel;
mod clock;
mod config;
mod faults;
pub mod fork;
mod function;
mod host;
mod landing;
mod net;
mod nic;
mod options;
mod patience;
mod prefetch;
mod protection;
pub mod shared_memory;
mod watch;

pub use config::{Config, FunctionConfig, Link};
pub use function::FunctionId;
pub use host::Host;
pub use nic::{Nic, Turn};
pub use options::{BadOption, Dscp, Faults, Protection, WireOptions};
pub use uet_ses::{Fault, Limits, adjoin};
pub use watch::{EventFd, Watch};
