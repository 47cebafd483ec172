//! A seed that a failure prints must repeat that run, whatever order the hash maps have.

use uet_sim::campaign::{self, Totals};

#[test]
fn a_seed_repeats_its_run_and_the_first_hundred_reach_every_mechanism() {
    let mut sum = Totals::default();
    for seed in 0..100 {
        let totals = campaign::run(seed, false);
        assert_eq!(campaign::run(seed, false), totals, "seed {seed}");
        sum += totals;
    }
    let counts = [
        sum.held_posts,
        sum.held_acks,
        sum.damaged,
        sum.unreadable,
        sum.reports,
        sum.exits,
        sum.rendezvous,
    ];
    assert!(!counts.contains(&0), "{sum:?}");
}
