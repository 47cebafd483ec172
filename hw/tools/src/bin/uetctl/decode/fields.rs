//! The named values of one line of output.

use std::fmt::Debug;

use serde_json::{Map, Value};

pub struct Fields<'a>(pub &'a mut Map<String, Value>);

impl Fields<'_> {
    pub fn add(&mut self, name: &str, value: impl Into<Value>) {
        self.0.insert(name.to_owned(), value.into());
    }

    pub fn code(&mut self, name: &str, code: impl Debug) {
        self.add(name, format!("{code:?}"));
    }

    /// As a string, since JSON readers round large numbers.
    pub fn hex(&mut self, name: &str, value: impl Into<u128>) {
        self.add(name, format!("{:#x}", value.into()));
    }

    /// A big-endian number of up to 16 bytes.
    pub fn hex_bytes(&mut self, name: &str, bytes: &[u8]) {
        let value = (bytes.iter()).fold(0, |value: u128, &byte| value << 8 | u128::from(byte));
        self.hex(name, value);
    }

    /// Lists the flags that are set, if any is.
    pub fn flags<F: Copy>(&mut self, name: &str, flags: &[(&str, F)], is_set: impl Fn(F) -> bool) {
        let set: Vec<_> = (flags.iter())
            .filter_map(|&(name, flag)| is_set(flag).then_some(name))
            .collect();
        if !set.is_empty() {
            self.add(name, set);
        }
    }
}
