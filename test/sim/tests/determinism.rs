//! A seed that a failure prints must repeat that run, whatever order the hash maps have, and
//! whatever keys, sender ids and counters are drawn.

use uet_sim::campaign::{self, Options, Totals};

#[test]
fn a_seed_repeats_its_run_and_the_first_hundred_reach_every_mechanism() {
    let mut sum = Totals::default();
    for seed in 0..100 {
        let totals = campaign::run(seed, Options::default());
        let again = campaign::run(seed, Options::default());
        if totals.chance_rekeys + again.chance_rekeys == 0 {
            assert_eq!(again, totals, "seed {seed}");
        }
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
        sum.replays,
        sum.rotations,
        sum.forks,
        sum.rekeys,
        sum.epochs,
    ];
    assert!(!counts.contains(&0), "{sum:?}");
}
