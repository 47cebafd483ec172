//! What tests need from the operating system.

mod buffer;
mod channel;
mod cipher;
mod crowd;
pub mod daemon;
pub mod keys;
pub mod network;
pub mod process;
mod relay;
mod sandbox;
pub mod shared_nics;
pub mod usage;
pub mod users;

pub use buffer::{Buffer, PAGE, pattern};
pub use channel::{Channel, readable};
pub use cipher::Cipher;
pub use crowd::Crowd;
pub use daemon::Daemon;
pub use keys::KeyFile;
pub use process::{Process, assert_mentions, set_limit};
pub use relay::{Action, Faults, Packet, Relay};
pub use sandbox::forbid;

/// Panics with `errno` if a system call returned -1.
#[track_caller]
pub(crate) fn check<T: PartialEq + From<i8>>(call: &str, result: T) -> T {
    let error = std::io::Error::last_os_error();
    assert!(result != T::from(-1), "{call}: {error}");
    result
}
