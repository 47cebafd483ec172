//! The ways to reach a device.

pub mod link;
