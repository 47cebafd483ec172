//! What is particular to shared memory. The other topics run over it as variants.

mod choice;
mod peers;
pub mod strangers;

use uet_api_tests::prelude::*;

pub fn tests() -> Vec<Test> {
    let topics = [choice::tests(), peers::tests(), strangers::tests()];
    let prepare = |test: Test| {
        let test = test.embedded("a shared NIC shares memory only with itself");
        test.one_host().any_link()
    };
    topics.into_iter().flatten().map(prepare).collect()
}

/// The bytes that a node has received through shared memory, and over UDP.
fn received(node: &Node) -> (u64, u64) {
    ["shm_rx_bytes", "udp_rx_bytes"]
        .map(|name| node.domain.statistic(name))
        .into()
}

#[track_caller]
pub fn assert_only_shm(node: &Node) {
    assert!(matches!(received(node), (1.., 0)), "{:?}", received(node));
}

#[track_caller]
pub fn assert_only_udp(node: &Node) {
    assert!(matches!(received(node), (0, 1..)), "{:?}", received(node));
}

/// The address ranges of the rings that this process has mapped.
fn rings() -> Vec<std::ops::Range<usize>> {
    rings_of("self")
}

fn rings_of(process: impl std::fmt::Display) -> Vec<std::ops::Range<usize>> {
    let maps = std::fs::read_to_string(format!("/proc/{process}/maps")).unwrap();
    let range = |line: &str| {
        let mut bounds = line.split(['-', ' ']).map(|n| usize::from_str_radix(n, 16));
        bounds.next().unwrap().unwrap()..bounds.next().unwrap().unwrap()
    };
    let lines = maps.lines().filter(|line| line.contains("memfd:uet-ring "));
    lines.map(range).collect()
}
