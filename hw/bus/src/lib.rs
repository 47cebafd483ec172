//! The ways to reach a device.

pub mod embedded;
pub mod float;
pub mod inspect;
pub mod link;
mod name;
pub mod shared;
mod threads;
pub mod vfio;

pub use embedded::flush_at_exit;
pub use name::DeviceName;
pub use uet_softnic::cancel;
pub use uet_softnic::fork::generation as fork_generation;
