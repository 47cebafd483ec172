//! A UET NIC in software: it serves the register map on one side, and a link on the other.
//!
//! A [`Nic`] has no thread. Its bus calls [`Nic::progress`] when a doorbell may have rung or a
//! packet may have come, and sleeps on [`Nic::prepare_to_sleep`] in between. Each attached function
//! reaches its process through a [`Host`].
#![forbid(unsafe_code)]

mod coalescing;
mod config;
mod function;
mod host;
mod keys;
mod nic;
mod options;
pub mod peer_table;
mod ports;
pub mod protection;
mod rails;
mod rx;
mod tx;
mod warnings;

pub use coalescing::DoorbellBudget;
pub use config::{Config, FunctionConfig, payload_for};
pub use function::FunctionId;
pub use host::Host;
pub use nic::{Nic, ProgressReason};
pub use options::{
    ACCEPTED_CONGESTION, ACCEPTED_FAULTS, ACCEPTED_PORTS, ACCEPTED_TIMEOUTS, BadOption, Dscp,
    Links, ProtectionMode, WireOptions, parse_congestion, parse_faults, parse_ports, parse_timeout,
};
pub use uet_pds::CongestionControl;
pub use uet_ses::{ElementUpdate, Fault, LateCopies, Limits, adjoin};
pub use warnings::Warnings;
