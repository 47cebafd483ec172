//! Fuzz targets. Each takes any bytes, and panics if the product does or breaks a promise.
//!
//! `cargo test -p uet-fuzz` gives each a short seeded run, and `run.sh` a coverage-guided one.
#![forbid(unsafe_code)]

pub mod device;
mod input;
mod keys;
pub mod parser;
pub mod receiver;
pub mod ring;

pub type Target = fn(&[u8]);

pub const TARGETS: &[(&str, Target)] = &[
    ("parser", parser::run),
    ("receiver", receiver::run),
    ("ring", ring::run),
    ("device", device::run),
];
