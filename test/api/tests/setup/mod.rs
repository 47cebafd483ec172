//! Hints, settings, addresses, interfaces and other libfabrics.

mod addresses;
mod capacity;
mod fields;
mod flags;
mod hints;
mod hosts;
mod interfaces;
mod libraries;
mod limits;
mod named_vectors;
mod settings;

pub fn tests() -> Vec<uet_api_tests::runner::Test> {
    let topics = [
        hints::tests(),
        flags::tests(),
        fields::tests(),
        capacity::tests(),
        settings::tests(),
        addresses::tests(),
        named_vectors::tests(),
        interfaces::tests(),
        hosts::tests(),
        libraries::tests(),
        limits::tests(),
    ];
    topics.into_iter().flatten().collect()
}
