//! Compares the cost of a message among many peers, or many tags, with its cost among few.
//!
//! Rounds alternate between the small and the large endpoint, and the table gives medians.

use std::process::ExitCode;

use uet_api_tests::prelude::*;

const ROUNDS: usize = 3001;
const BATCH: usize = 10;

/// One endpoint under a load of some size.
trait Load {
    fn new(size: usize) -> Self;

    /// The time for [`BATCH`] messages.
    fn round(&mut self, random: &mut fastrand::Rng) -> Duration;
}

/// Peers that each have a PDC open both ways, and take turns in a random order.
struct Peers {
    node: Node,
    crowd: Crowd,
    peers: Vec<u64>,
    word: Buffer,
}

impl Load for Peers {
    fn new(size: usize) -> Self {
        let (node, word) = (Node::open(&Setup::default()), Buffer::new(8));
        let (mut crowd, before) = (Crowd::new(&node, size), usage::resident());
        let mut peers: Vec<_> = (0..size)
            .map(|member| node.av.insert(&crowd.address(member)))
            .collect();
        peers
            .chunks(BATCH)
            .for_each(|some| _ = crowd.exchange(&node, some, &word));
        if size > BATCH {
            println!(
                "{} bytes for each of {size} active peers",
                (usage::resident() - before) / size
            );
        }
        random().shuffle(&mut peers);
        Self {
            node,
            crowd,
            peers,
            word,
        }
    }

    fn round(&mut self, _: &mut fastrand::Rng) -> Duration {
        self.peers.rotate_left(BATCH);
        self.crowd
            .exchange(&self.node, &self.peers[..BATCH], &self.word)
    }
}

/// Spreads indices over the 64 bits of a tag.
fn tag(index: usize) -> u64 {
    (index as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15)
}

/// [`BATCH`] different indices below `size`.
fn some_of(size: usize, random: &mut fastrand::Rng) -> Vec<usize> {
    let share = size / BATCH;
    (0..BATCH)
        .map(|part| part * share + random.usize(..share))
        .collect()
}

/// Receives with exact tags. Each round matches some and posts them again.
struct Posted {
    receives: Vec<Op>,
    nodes: (Node, Node),
    word: Buffer,
}

impl Load for Posted {
    fn new(size: usize) -> Self {
        let (nodes, word) = (pair(), Buffer::new(8));
        let receives = (0..size)
            .map(|index| nodes.1.recv(&word).tag(tag(index)).post())
            .collect();
        Self {
            receives,
            nodes,
            word,
        }
    }

    fn round(&mut self, random: &mut fastrand::Rng) -> Duration {
        let ((a, b), indices) = (&self.nodes, some_of(self.receives.len(), random));
        let start = Instant::now();
        for &index in &indices {
            a.send(&self.word).tag(tag(index)).inject().post();
        }
        for &index in &indices {
            self.receives[index].done();
            self.receives[index] = b.recv(&self.word).tag(tag(index)).post();
        }
        start.elapsed()
    }
}

/// Messages that wait for a receive. Each round takes some and sends them again.
struct Unexpected {
    size: usize,
    nodes: (Node, Node),
    word: Buffer,
}

impl Unexpected {
    fn send(&self, indices: impl Iterator<Item = usize>) {
        let send = |index| self.nodes.0.send(&self.word).tag(tag(index)).post();
        let sends: Vec<_> = indices.map(send).collect();
        sends.iter().for_each(|send| _ = send.done());
    }
}

impl Load for Unexpected {
    fn new(size: usize) -> Self {
        let load = Self {
            size,
            nodes: pair(),
            word: Buffer::new(8),
        };
        (0..size)
            .step_by(100)
            .for_each(|first| load.send(first..first + 100));
        assert_eq!(load.nodes.1.domain.statistic("unexpected"), size as u64);
        load
    }

    fn round(&mut self, random: &mut fastrand::Rng) -> Duration {
        let (indices, start) = (some_of(self.size, random), Instant::now());
        for &index in &indices {
            self.nodes.1.recv(&self.word).tag(tag(index)).done();
        }
        self.send(indices.into_iter());
        start.elapsed()
    }
}

fn nanoseconds_each(mut rounds: Vec<Duration>) -> f64 {
    rounds.sort();
    rounds[rounds.len() / 2].as_nanos() as f64 / BATCH as f64
}

/// Prints one row, and says whether its ratio is within `most`.
fn compare<L: Load>(name: &str, sizes: [usize; 2], most: f64) -> bool {
    let ([mut few, mut many], mut random) = (sizes.map(L::new), random());
    let rounds = (0..ROUNDS).map(|_| (few.round(&mut random), many.round(&mut random)));
    let (few, many) = rounds.unzip();
    let ([few, many], [small, large]) = ([few, many].map(nanoseconds_each), sizes);
    let ratio = many / few;
    println!(
        "{name}: {few:.0} ns a message with {small}, {many:.0} ns with {large}; ratio {ratio:.2}, at most {most}"
    );
    ratio <= most
}

fn main() -> ExitCode {
    library::build_provider();
    for (name, value) in library::environment() {
        process::set_env(name, &value);
    }
    network::isolate();
    let rows = [
        compare::<Peers>("active peers", [10, 10_000], 2.0),
        compare::<Posted>("posted tags", [100, 100_000], 3.0),
        compare::<Unexpected>("unexpected tags", [100, 100_000], 3.0),
    ];
    let met = rows.iter().all(|&met| met);
    println!("targets {}", if met { "met" } else { "missed" });
    ExitCode::from(u8::from(!met))
}
