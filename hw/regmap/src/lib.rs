//! The device ABI: all that a driver and a UET NIC agree on.
//!
//! A *function* is one attachment to a device: a page of [`registers`] and an [`admin`] queue.
//! The admin queue makes *contexts*. A context owns one page of doorbells and every other object:
//! endpoints, [`ring`]s, address vectors, counters and regions. Handles mean nothing outside
//! their context.
//!
//! All fields are little-endian except IP addresses. Reserved fields are written as zero.
#![no_std]
#![forbid(unsafe_code)]

#[cfg(target_endian = "big")]
compile_error!("the device ABI is little-endian, and is read here with native loads");

#[macro_use]
pub mod schema;

pub mod address;
pub mod admin;
pub mod atomic;
pub mod completion;
pub mod descriptor;
pub mod failure;
pub mod ids;
pub mod registers;
pub mod ring;
pub mod statistics;
pub mod status;

/// The `IDENTITY` register of every UET device: "UET1" in ASCII.
pub const IDENTITY: u32 = u32::from_le_bytes(*b"UET1");
/// A driver refuses a device whose major version differs from its own.
pub const ABI_MAJOR: u16 = 1;
/// Minor versions only add to the ABI.
pub const ABI_MINOR: u16 = 1;
/// The size of the register page and of each doorbell page.
pub const PAGE_SIZE: usize = 4096;
