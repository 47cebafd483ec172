//! The simulator's command line.
#![forbid(unsafe_code)]

use std::panic::catch_unwind;
use std::process::ExitCode;

use clap::{Args, Parser};
use uet_sim::campaign::{self, Totals};
use uet_sim::progress::Progress;

/// A campaign stops after this many failures.
const MAX_FAILURES: usize = 5;

/// Runs the transport in virtual time.
#[derive(Parser)]
#[command(name = "uet-sim")]
enum Command {
    /// Random operations under random faults, with every promise checked.
    Faults(Seeds),
}

#[derive(Args)]
struct Seeds {
    /// The first seed.
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// How many seeds to run.
    #[arg(long, default_value_t = 1)]
    runs: u64,
    /// Print every packet and completion.
    #[arg(long)]
    trace: bool,
}

fn faults(seeds: &Seeds) -> bool {
    let (mut progress, mut totals, mut failures) = (Progress::default(), Totals::default(), 0);
    for seed in (seeds.seed..).take(seeds.runs as usize) {
        progress.show(format_args!("seed {seed}"));
        match catch_unwind(|| campaign::run(seed, seeds.trace)) {
            Ok(run) => totals += run,
            Err(_) => {
                eprintln!(
                    "seed {seed} FAILED; repeat it with: uet-sim faults --seed {seed} --trace"
                );
                failures += 1;
            }
        }
        if failures == MAX_FAILURES {
            break;
        }
    }
    let Totals {
        transfers,
        failed,
        packets,
        resends,
        deferred,
    } = totals;
    println!(
        "{failures} runs failed; {transfers} transfers ({deferred} deferred, {failed} with an explained error), {packets} packets ({resends} resent)"
    );
    failures == 0
}

fn main() -> ExitCode {
    let passed = match Command::parse() {
        Command::Faults(seeds) => faults(&seeds),
    };
    ExitCode::from(u8::from(!passed))
}
