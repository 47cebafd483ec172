//! Runs the product's [`uet_softnic::Nic`] in virtual time. A run depends on its seed alone.
#![forbid(unsafe_code)]

pub mod campaign;
pub mod driver;
pub mod fabric;
pub mod host;
pub mod memory;
pub mod packet;
pub mod progress;
