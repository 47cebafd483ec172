//! Compares the cost of regions on an endpoint that has a million with one that has a thousand.
//!
//! Each round closes random regions, registers them again and writes to other random ones. Rounds
//! alternate between the two endpoints, and the table gives medians.

use std::process::ExitCode;

use uet_api_tests::prelude::*;

const POPULATIONS: [usize; 2] = [1000, 1_000_000];
const ROUNDS: usize = 301;
const BATCH: usize = 250;
const MOST_RATIO: f64 = 3.0;
const MOST_BYTES: usize = 256;

struct Population<'a> {
    initiator: &'a Node,
    target: &'a Node,
    memory: &'a Buffer,
    regions: Vec<Option<BareRegion<'a>>>,
}

/// Spreads indices over the 48 bits of a key.
fn key(index: usize) -> u64 {
    (index as u64).wrapping_mul(0x9E37_79B9_7F4B) & ((1 << 48) - 1)
}

fn nanoseconds_each(action: impl FnOnce()) -> f64 {
    let start = Instant::now();
    action();
    start.elapsed().as_nanos() as f64 / BATCH as f64
}

impl<'a> Population<'a> {
    /// Registers `count` regions, and returns the bytes of memory that each took.
    fn new(
        (initiator, target): &'a (Node, Node),
        memory: &'a Buffer,
        count: usize,
    ) -> (Self, usize) {
        let mut regions: Vec<_> = (0..count).map(|_| std::hint::black_box(None)).collect();
        let before = usage::resident();
        for (index, slot) in regions.iter_mut().enumerate() {
            *slot = Some(target.expose_bare(memory, key(index)));
        }
        (
            Self {
                initiator,
                target,
                memory,
                regions,
            },
            (usage::resident() - before) / count,
        )
    }

    /// The times to register, to look up and to close.
    fn round(&mut self, random: &mut fastrand::Rng) -> [f64; 3] {
        let (count, mut doomed, mut indices) = (self.regions.len(), Vec::new(), Vec::new());
        while indices.len() < BATCH {
            let index = random.usize(..count);
            if let Some(region) = self.regions[index].take() {
                doomed.push(region);
                indices.push(index);
            }
        }
        let close = nanoseconds_each(|| doomed.clear());
        let register = nanoseconds_each(|| {
            for index in indices {
                self.regions[index] = Some(self.target.expose_bare(self.memory, key(index)));
            }
        });
        let look_up = nanoseconds_each(|| {
            let write = |_| {
                self.initiator
                    .write(self.memory, key(random.usize(..count)))
                    .post()
            };
            let writes: Vec<_> = (0..BATCH).map(write).collect();
            writes.iter().for_each(|write| _ = write.done());
        });
        [register, look_up, close]
    }
}

fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

fn main() -> ExitCode {
    library::build_provider();
    for (name, value) in library::environment() {
        process::set_env(name, &value);
    }
    let (pairs, memory, mut random) = ([pair(), pair()], Buffer::new(8), random());
    let (mut few, _) = Population::new(&pairs[0], &memory, POPULATIONS[0]);
    let (mut many, bytes) = Population::new(&pairs[1], &memory, POPULATIONS[1]);
    let rounds: Vec<_> = (0..ROUNDS)
        .map(|_| [few.round(&mut random), many.round(&mut random)])
        .collect();

    let mut within_targets = bytes < MOST_BYTES;
    println!(
        "{:24}{:>10}{:>10}{:>8}",
        "ns each, with regions:", POPULATIONS[0], POPULATIONS[1], "ratio"
    );
    for (column, name) in ["register, bind, enable", "8-byte write", "close"]
        .into_iter()
        .enumerate()
    {
        let [few, many] =
            [0, 1].map(|side| median(rounds.iter().map(|round| round[side][column]).collect()));
        println!("{name:24}{few:10.0}{many:10.0}{:8.2}", many / few);
        within_targets &= many / few <= MOST_RATIO;
    }
    println!("{bytes} bytes a region");
    let verdict = if within_targets { "met" } else { "missed" };
    println!("targets {verdict}: ratios of at most {MOST_RATIO}, and under {MOST_BYTES} bytes");
    ExitCode::from(u8::from(!within_targets))
}
