//! A safe driver for any device that serves the register map, on any [`Bus`].

pub mod bus;

pub use bus::Bus;
