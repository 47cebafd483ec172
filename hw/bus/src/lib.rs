//! The ways to reach a device.

pub mod embedded;
pub mod float;
pub mod inspect;
pub mod interface;
pub mod key_watch;
mod name;
pub mod rails;
pub mod shared;
mod threads;
pub mod vfio;

pub use name::DeviceName;
pub use uet_sys::fork::generation as fork_generation;
pub use uet_sys::{EventFd, cancel, heap, signals, stderr};

/// Leaves the devices that are still open safe for the process to end.
pub fn flush_at_exit() {
    embedded::flush_at_exit();
    shared::close_at_exit();
}
