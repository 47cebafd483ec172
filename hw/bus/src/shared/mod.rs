//! The shared bus: one software NIC in `uet-nicd`, and one function of it for each client.
//!
//! A client attaches over a Unix socket and hands over its `/proc/self/mem`. It gets its registers,
//! doorbells and rings as sealed memory files, so transfers do not use the socket.

mod client;
mod connection;
pub mod daemon;
mod hmem_thread;
mod maps;
mod protocol;
mod stage;

pub use client::{attach, open};
pub use connection::Connection;
pub(crate) use hmem_thread::close_at_exit;
pub use protocol::{Grant, Grantee};

/// Where the daemon listens unless it is told otherwise.
pub const DEFAULT_SOCKET: &str = "/run/uet/nicd.sock";
/// PIDonFEPs below this are for services, which ask for them by name.
pub const SERVICE_PIDS: u16 = 2048;
