//! The features of UET's three profiles.

mod as_initiator;
mod as_target;
mod literal;
mod single_use;
mod tagged_atomics;

pub fn tests() -> Vec<uet_api_tests::runner::Test> {
    let topics = [
        as_target::tests(),
        as_initiator::tests(),
        tagged_atomics::tests(),
        single_use::tests(),
    ];
    topics.into_iter().flatten().collect()
}
