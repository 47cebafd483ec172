//! A seed that a failure prints must repeat that run, whatever order the hash maps have.

use uet_sim::campaign;

#[test]
fn a_seed_repeats_its_run() {
    for seed in 0..100 {
        assert_eq!(
            campaign::run(seed, false),
            campaign::run(seed, false),
            "seed {seed}"
        );
    }
}
