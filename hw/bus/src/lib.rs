//! The ways to reach a device.

pub mod embedded;
pub mod link;

pub use embedded::flush_at_exit;
pub use uet_softnic::fork::generation as fork_generation;
