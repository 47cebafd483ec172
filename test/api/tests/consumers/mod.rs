//! The hints, flags and order of calls of programs that no package registry has.

mod mercury;
mod openshmem;

pub fn tests() -> Vec<uet_api_tests::runner::Test> {
    let programs = [openshmem::tests(), mercury::tests()];
    programs.into_iter().flatten().collect()
}
