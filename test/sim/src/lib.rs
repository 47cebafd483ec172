//! Runs the product's [`uet_ses::Ses`] in virtual time. A run depends on its seed alone.
#![forbid(unsafe_code)]

pub mod campaign;
pub mod fabric;
pub mod memory;
pub mod nic;
pub mod progress;
