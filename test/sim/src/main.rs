//! The simulator's command line.
#![forbid(unsafe_code)]

use std::panic::catch_unwind;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::builder::PossibleValuesParser;
use clap::{Args, Parser};
use uet_sim::campaign::{self, Options, Totals};
use uet_sim::fabric::{self, SCENARIOS, Scenario, plot};
use uet_sim::progress::Progress;
use uet_softnic::{CongestionControl, parse_congestion};

/// A campaign stops after this many failures.
const MAX_FAILURES: usize = 5;

/// Runs the software NIC in virtual time.
#[derive(Parser)]
#[command(name = "uet-sim")]
enum Command {
    /// Random operations under random faults, with every promise checked.
    Faults(Seeds),
    /// Congestion scenarios on a fat tree, against their published results.
    Fabric(Scenarios),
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
    /// Run every seed with TSS, and not only each fourth.
    #[arg(long)]
    tss: bool,
    /// Run every seed with nscc, rccc or both. By default they take turns.
    #[arg(long, value_name = "MODE", value_parser = parse_congestion)]
    congestion: Option<CongestionControl>,
}

#[derive(Args)]
struct Scenarios {
    /// The scenarios to run; all if none is named.
    #[arg(value_parser = PossibleValuesParser::new(SCENARIOS.iter().map(|scenario| scenario.name)))]
    names: Vec<String>,
    /// nscc, rccc or both.
    #[arg(long, value_name = "MODE", default_value = "nscc", value_parser = parse_congestion)]
    congestion: CongestionControl,
    /// Chooses the permutation, the switches' hash and the marks.
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// The folder that gets each scenario's NAME.svg.
    #[arg(long, default_value = "target/plots")]
    plots: PathBuf,
    /// Print every packet that this host sends and gets.
    #[arg(long, value_name = "HOST")]
    trace: Option<usize>,
}

fn fabric(options: &Scenarios) -> bool {
    println!(
        "| Scenario | Published (us) | uet (us) | Ratio | Fastest (us) | Marked | Trimmed | Dropped | Resent | Verdict |"
    );
    println!("|---|--:|--:|--:|--:|--:|--:|--:|--:|---|");
    let wanted =
        |s: &&Scenario| options.names.is_empty() || options.names.iter().any(|name| name == s.name);
    let failures = SCENARIOS
        .iter()
        .filter(wanted)
        .filter(|s| !run_scenario(s, options))
        .count();
    println!("The plots are in {}.", options.plots.display());
    failures == 0
}

fn run_scenario(scenario: &Scenario, options: &Scenarios) -> bool {
    let outcome = fabric::run(scenario, options.congestion, options.seed, options.trace);
    let [fastest, slowest] =
        [outcome.finishes[0], outcome.slowest()].map(|time| time.as_secs_f64() * 1e6);
    let (published, ratio) = match scenario.goal.published(options.congestion) {
        Some(micros) => (format!("{micros:.1}"), format!("{:.2}", slowest / micros)),
        None => Default::default(),
    };
    let (passed, verdict) = match scenario.goal.limit(options.congestion) {
        Some(limit) if slowest > limit => (false, format!("OVER {limit:.0}")),
        Some(limit) => (true, format!("within {limit:.0}")),
        None => (true, "not judged".into()),
    };
    let (
        name,
        fabric::Signals {
            marked,
            trimmed,
            dropped,
        },
        resends,
    ) = (scenario.name, outcome.signals, outcome.resends);
    println!(
        "| {name:16} | {published:>7} | {slowest:7.1} | {ratio:4} | {fastest:7.1} | {marked:6} | {trimmed:7} | {dropped:4} | {resends:7} | {verdict} |"
    );
    let file = options.plots.join(name).with_extension("svg");
    let drawn = std::fs::create_dir_all(&options.plots)
        .map_err(Into::into)
        .and_then(|()| plot::draw(&file, scenario, &outcome));
    passed
        & drawn
            .inspect_err(|error| eprintln!("cannot write {}: {error}", file.display()))
            .is_ok()
}

fn faults(seeds: &Seeds) -> bool {
    let (mut progress, mut totals, mut failures) = (Progress::default(), Totals::default(), 0);
    let (trace, tss) = (seeds.trace, seeds.tss);
    for seed in (seeds.seed..).take(seeds.runs as usize) {
        progress.show(format_args!("seed {seed}"));
        match catch_unwind(|| {
            campaign::run(
                seed,
                Options {
                    trace,
                    tss,
                    congestion: seeds.congestion,
                },
            )
        }) {
            Ok(run) => totals += run,
            Err(_) => {
                eprintln!(
                    "seed {seed} FAILED; repeat it with: uet-sim faults --seed {seed} --trace{}",
                    if tss { " --tss" } else { "" }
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
        rendezvous,
        tagged_atomics,
        single_use,
        rail_bytes,
        held_posts,
        held_acks,
        damaged,
        unreadable,
        reports,
        exits,
        tss_runs,
        credit_runs,
        replays,
        rotations,
        forks,
        rekeys,
        epochs,
        chance_rekeys: _,
    } = totals;
    println!(
        "{failures} runs failed; {transfers} transfers ({deferred} deferred, {rendezvous} by rendezvous, {failed} with an explained error), {packets} packets ({resends} resent), {rail_bytes} bytes on rails"
    );
    println!(
        "{held_posts} holds of posts, {held_acks} holds of ACKs, {damaged} damaged packets, {unreadable} unreadable packets, {reports} undeliverable reports, {exits} exits, {tagged_atomics} tagged atomics, {single_use} single-use regions"
    );
    println!(
        "{tss_runs} runs with TSS, {replays} replays, {rotations} rotations, {forks} forks, {rekeys} changes of key, {epochs} changes of epoch"
    );
    println!("{credit_runs} runs with credit");
    failures == 0
}

fn main() -> ExitCode {
    let passed = match Command::parse() {
        Command::Faults(seeds) => faults(&seeds),
        Command::Fabric(options) => fabric(&options),
    };
    ExitCode::from(u8::from(!passed))
}
