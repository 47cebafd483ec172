//! Keys, key files and sealed packets.

mod files;
mod packets;
mod vectors;

use uet_tss::{Generation, Key, KeySet};

fn key(digits: &str) -> Key {
    Key::new(&hex::decode(digits).unwrap().try_into().unwrap())
}

/// The bytes 0 to 31, as generation 0.
fn counting_keys() -> KeySet {
    KeySet {
        current: Generation {
            number: 0,
            key: Key::new(&std::array::from_fn(|index| index as u8)),
        },
        other: None,
    }
}
