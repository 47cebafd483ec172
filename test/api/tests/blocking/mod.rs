//! Sleeping waits, and threads.

mod threads;
mod waits;

pub fn tests() -> Vec<uet_api_tests::runner::Test> {
    let topics = [waits::tests(), threads::tests()];
    topics.into_iter().flatten().collect()
}
