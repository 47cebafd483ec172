//! Tests of `uet-nicd`, each with a daemon of its own. See `../../README.md`.

use std::process::ExitCode;

use uet_api_tests::runner::Test;

mod abuse;
mod accelerator;
mod cast;
mod grants;
mod identity;
mod isolation;
mod lifetime;
mod limits;
mod rogue;
mod tokens;
mod tss;

fn main() -> ExitCode {
    let topics = [
        lifetime::tests(),
        abuse::tests(),
        accelerator::tests(),
        limits::tests(),
        grants::tests(),
        identity::tests(),
        isolation::tests(),
        tss::tests(),
        tokens::tests(),
    ];
    uet_api_tests::runner::main(topics.into_iter().flatten().map(Test::any_link).collect())
}
