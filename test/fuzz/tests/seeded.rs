//! A short run of each target on random bytes. `UET_FUZZ_SEEDS=FIRST..END` chooses other seeds.

use std::ops::Range;
use std::panic::catch_unwind;

use uet_fuzz::Target;

const MAX_INPUT: usize = 4096;

fn chosen_seeds() -> Option<Range<u64>> {
    let text = std::env::var("UET_FUZZ_SEEDS").ok()?;
    let range = text.split_once("..");
    let range = range.and_then(|(first, end)| Some(first.parse().ok()?..end.parse().ok()?));
    Some(range.expect("UET_FUZZ_SEEDS must be of the form FIRST..END"))
}

fn run(target: Target, seeds: Range<u64>) {
    for seed in chosen_seeds().unwrap_or(seeds) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut input = vec![0; rng.usize(..MAX_INPUT)];
        rng.fill(&mut input);
        let passed = catch_unwind(|| target(&input)).is_ok();
        assert!(passed, "repeat with UET_FUZZ_SEEDS={seed}..{}", seed + 1);
    }
}

#[test]
fn any_bytes_parse_or_are_refused() {
    run(uet_fuzz::parser::run, 0..20_000);
}

#[test]
fn spoilt_packets_harm_only_their_own_transfers() {
    run(uet_fuzz::receiver::run, 0..1000);
}

#[test]
fn garbage_in_rings_and_registers_harms_only_its_own_context() {
    run(uet_fuzz::device::run, 0..300);
}

#[test]
fn garbage_in_shared_memory_costs_only_its_writers_channel() {
    run(uet_fuzz::ring::run, 0..500);
}
