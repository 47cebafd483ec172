//! Hints, settings, addresses and interfaces.

mod addresses;
mod hints;
mod hosts;
mod interfaces;
mod settings;

pub fn tests() -> Vec<uet_api_tests::runner::Test> {
    let topics = [
        hints::tests(),
        settings::tests(),
        addresses::tests(),
        interfaces::tests(),
        hosts::tests(),
    ];
    topics.into_iter().flatten().collect()
}
