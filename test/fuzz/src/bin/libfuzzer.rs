//! Runs the target that `UET_FUZZ_TARGET` names under libFuzzer. See `run.sh`.
#![no_main]

use std::sync::LazyLock;

use uet_fuzz::{TARGETS, Target};

static TARGET: LazyLock<Target> = LazyLock::new(|| {
    let wanted = std::env::var("UET_FUZZ_TARGET").unwrap_or_default();
    let names: Vec<_> = TARGETS.iter().map(|(name, _)| *name).collect();
    match names.iter().position(|name| *name == wanted) {
        Some(index) => TARGETS[index].1,
        None => {
            eprintln!(
                "no target is called '{wanted}'; there are: {}",
                names.join(", ")
            );
            std::process::exit(2)
        }
    }
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| TARGET(input));
