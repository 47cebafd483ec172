//! Tests of the built provider through libfabric's public API. See `../README.md`.

use std::process::ExitCode;

mod cases;

/// Declares each group's modules, and collects their tests.
macro_rules! topics {
    ($($group:ident { $($topic:ident),+ })+) => {
        $(mod $group { $(pub mod $topic;)+ })+

        fn main() -> ExitCode {
            let topics = [$($($group::$topic::tests()),+),+];
            uet_api_tests::runner::main(topics.into_iter().flatten().collect())
        }
    };
}

// The topics with the longest tests come first, so that no core idles at the end.
topics! {
    failures { peers, pressure, teardown, paths, packets, damage }
    memory { model, refusals, regions, jobs, lifetime, accelerator }
    transfers { huge, messages, matching, multi_recv, rma, rudi, atomics, completions, counters, datagrams }
    blocking { waits, threads }
    setup { hints, settings, addresses, interfaces, hosts }
}
