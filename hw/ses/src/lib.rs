//! The semantic sublayer of UET.
#![forbid(unsafe_code)]

pub mod atomic;
