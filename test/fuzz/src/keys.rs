//! Keys and stamps for TSS. None is drawn from the system, so an input repeats its run.

use uet_pds::Stamp;
use uet_tss::{Generation, Key, KeySet, Keyring, Scope};

use crate::input::Input;

fn generation(number: u32, bytes: [u8; Key::SIZE]) -> Generation {
    let key = Key::new(&bytes);
    Generation { number, key }
}

/// Keys for every job, with both association numbers.
pub fn site() -> Keyring {
    let keys = KeySet {
        current: generation(0, [0; _]),
        other: Some(generation(1, [1; _])),
    };
    Keyring::of(Scope::Site, keys)
}

pub fn any(input: &mut Input) -> KeySet {
    let number = input.any();
    KeySet {
        current: generation(number, input.any()),
        other: (input.one_in(2)).then(|| generation(number ^ 1, input.any())),
    }
}

/// The counter soon passes into the next epoch.
pub fn first_stamp(host: usize) -> Stamp {
    Stamp {
        ssi: host as u32,
        tsc: (1 << 48) - 50,
    }
}
