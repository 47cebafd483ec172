//! A safe driver for any device that serves the register map, on any [`Bus`].
//!
//! [`Device::open`] resets a function. A [`Context`] on it owns every other object:
//!
//! ```text
//! Device ── Context ─┬─ CompletionQueue, Counter, AddressVector, Region, JobHold
//!                    └─ Endpoint ── enable() ── TxRing, RxRing
//! ```
//!
//! Each object is destroyed on drop; its `close` does the same and reports the result. Segments
//! given to the driver, and addresses in completions, are the process's own: the driver maps them.

mod address_vector;
mod admin;
mod barrier;
pub mod bus;
mod completion_queue;
mod completion_ring;
mod context;
mod counter;
mod device;
mod endpoint;
mod error;
mod keys;
mod mapped;
mod mmio;
mod object;
mod post;
mod region;
pub mod selftest;
mod static_buffer;
mod token;
mod tracker;
mod waiter;
mod work_ring;

pub use address_vector::{AddressVector, Peer};
pub use bus::Bus;
pub use completion_queue::CompletionQueue;
pub use context::{Context, JobHold};
pub use counter::Counter;
pub use device::{Device, Limits, LinkStatus};
pub use endpoint::{Bindings, Endpoint, EndpointSpec};
pub use error::{Error, Result};
pub use keys::InstalledKeys;
pub use mmio::{RegisterPage, Registers};
pub use post::{Body, RxRing, TxRing};
pub use region::{Region, RegionSpec};
pub use static_buffer::StaticBuffer;
pub use token::{Export, Import, Token};
pub use waiter::Waiter;
