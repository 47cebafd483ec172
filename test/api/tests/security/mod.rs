//! What TSS keeps out, and what it keeps secret. Where it can, a test first shows that its packets
//! do harm without TSS.

mod captures;
mod floods;
mod forgeries;
mod jobs;
mod key_files;
mod local;
mod replays;
mod reports;
mod rotation;
mod secrecy;
mod tape;

use uet_api_tests::prelude::*;
use uet_tss::Keyring;

pub fn tests() -> Vec<Test> {
    let topics = [
        replays::tests(),
        rotation::tests(),
        floods::tests(),
        key_files::tests(),
        jobs::tests(),
        forgeries::tests(),
        reports::tests(),
        captures::tests(),
        secrecy::tests(),
        local::tests(),
    ];
    let prepare = |test: Test| test.embedded("it gives each NIC its keys").one_host();
    topics.into_iter().flatten().map(prepare).collect()
}

/// Puts what the test opens from now on under TSS, with a new site key.
fn turn_tss_on() -> Keyring {
    let site = keys::random();
    KeyFile::of(&site).choose();
    site
}

/// Runs `body` without TSS, and then with it. Its argument says which.
fn without_and_with_tss(mut body: impl FnMut(bool)) {
    process::set_env(keys::PROTECTION, "none");
    body(false);
    turn_tss_on();
    body(true);
}

/// An endpoint that is PIDonFEP 0 and index 0 of a port.
fn on_port(port: u16) -> Setup {
    Setup::with(|setup| setup.service = Some(port.to_string()))
}

#[track_caller]
fn await_count(node: &Node, name: &str, goal: u64) {
    wait::until(name, || node.domain.statistic(name) >= goal);
    assert_eq!(node.domain.statistic(name), goal, "{name}");
}
