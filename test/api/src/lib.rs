//! A harness for tests that load the built provider through libfabric's public API.
//!
//! [`runner`] gives each test a process and a network namespace of its own, [`fabric`] wraps
//! libfabric's objects, and [`host`] has buffers, child processes and a faulty network.

pub mod fabric;
pub mod host;
pub mod runner;
pub mod wait;

/// What nearly every test needs.
pub mod prelude {
    pub use std::time::{Duration, Instant};

    pub use crate::fabric::abi::*;
    pub use crate::fabric::*;
    pub use crate::host::*;
    pub use crate::runner::{Test, Variant, has_own_nics, is_embedded, missing, random, skip};
    pub use crate::tests;
    pub use crate::wait::{self, KIB, MIB};
}
