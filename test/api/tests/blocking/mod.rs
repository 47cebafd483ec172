//! Sleeping waits, signals and threads.

mod signals;
mod threads;
mod waits;

pub fn tests() -> Vec<uet_api_tests::runner::Test> {
    let topics = [waits::tests(), signals::tests(), threads::tests()];
    topics.into_iter().flatten().collect()
}
