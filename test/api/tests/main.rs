//! Tests of the built provider through libfabric's public API. See `../README.md`.

use std::process::ExitCode;

mod blocking;
mod cases;
mod consumers;
mod failures;
mod local;
mod memory;
mod profiles;
mod security;
mod setup;
mod transfers;

fn main() -> ExitCode {
    // The longest tests come first, so that no core idles at the end.
    let groups = [
        failures::tests(),
        security::tests(),
        memory::tests(),
        transfers::tests(),
        profiles::tests(),
        local::tests(),
        blocking::tests(),
        consumers::tests(),
        setup::tests(),
    ];
    uet_api_tests::runner::main(groups.into_iter().flatten().collect())
}
