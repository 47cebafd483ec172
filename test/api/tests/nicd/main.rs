//! Tests of `uet-nicd`, each with a daemon of its own. See `../../README.md`.

use std::process::ExitCode;

mod cast;
mod rogue;

/// Declares the topics, and collects their tests.
macro_rules! topics {
    ($($topic:ident),+) => {
        $(mod $topic;)+

        fn main() -> ExitCode {
            let topics = [$($topic::tests()),+];
            uet_api_tests::runner::main(topics.into_iter().flatten().collect())
        }
    };
}

topics!(lifetime, abuse, limits, grants, identity, isolation, tokens);
