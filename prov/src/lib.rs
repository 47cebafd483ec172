//! The `uet` provider: libfabric objects and flags in, driver calls out.
//!
//! Matching, regions, jobs, atomics, counters and triggers are the device's work, so this crate
//! only translates. It knows no register and no packet.
//!
//! Every `extern "C"` function here is called by libfabric or the application under the contract
//! of its manual page, which is what the safety comments mean by "the caller's". Each runs inside
//! [`abi::guard`], and reaches its object through [`object::get`].

#[macro_use]
mod log;
#[macro_use]
mod error;

mod abi;
mod address;
mod av;
mod counter;
mod cq;
mod deferred;
mod device;
mod domain;
mod ep;
mod eq;
mod fabric;
mod hmem;
mod info;
mod job;
mod mr;
mod object;
mod provider;
mod settings;
mod statistics;
mod table;
mod tss;
mod wait;

#[global_allocator]
static ALLOCATOR: uet_bus::heap::Allocator = uet_bus::heap::Allocator;
