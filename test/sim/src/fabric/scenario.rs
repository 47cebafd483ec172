//! The named scenarios. They describe traffic and switches, and hold no setting of the transport.

use std::time::Duration;

use fastrand::Rng;
use uet_pds::CongestionControl;

use super::port::Queueing;
use super::topology::Topology;

const FLOW_BYTES: u32 = 2_000_000;
/// A run may take this much longer than the published one.
const TOLERANCE: f64 = 1.1;

#[derive(Clone, Copy, Debug)]
pub enum Traffic {
    /// From the first host to the last.
    OneFlow,
    BothWays,
    /// Every other host sends this many bytes to the first.
    Incast(u32),
    /// One flow, and from 40 us two short ones to the same host.
    Joined,
    /// Each host sends one flow and receives one.
    Permutation,
}

/// What is wrong with one link between a spine and a core switch.
#[derive(Clone, Copy, Debug)]
pub enum Flaw {
    None,
    QuarterSpeed,
    SilentFrom(Duration),
}

/// What the slowest flow's time, in microseconds, is held against.
#[derive(Clone, Copy, Debug)]
pub enum Goal {
    /// The results of the consortium's simulator, uet-htsim: with NSCC, RCCC and both.
    Published([f64; 3]),
    /// The same, but it depends on the luck of a hash, so it is only shown.
    Reported([f64; 3]),
    /// Nothing is published: a limit of this project's.
    Limit(f64),
}

impl Goal {
    pub fn published(self, congestion: CongestionControl) -> Option<f64> {
        match self {
            Self::Published(micros) | Self::Reported(micros) => Some(micros[congestion as usize]),
            Self::Limit(_) => None,
        }
    }

    pub fn limit(self, congestion: CongestionControl) -> Option<f64> {
        match self {
            Self::Published(micros) => Some(micros[congestion as usize] * TOLERANCE),
            Self::Reported(_) => None,
            Self::Limit(micros) => Some(micros),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Flow {
    pub from: usize,
    pub to: usize,
    pub bytes: u32,
    pub start: Duration,
}

#[derive(Clone, Copy, Debug)]
pub struct Scenario {
    pub name: &'static str,
    pub topology: Topology,
    pub traffic: Traffic,
    pub goal: Goal,
    pub entropies: u16,
    pub queueing: Queueing,
    pub flaw: Flaw,
}

const fn on(topology: Topology, name: &'static str, traffic: Traffic, goal: Goal) -> Scenario {
    Scenario {
        name,
        topology,
        traffic,
        goal,
        entropies: 128,
        queueing: Queueing::MarkAndTrim,
        flaw: Flaw::None,
    }
}

pub const SCENARIOS: &[Scenario] = {
    use Goal::{Limit, Published, Reported};
    use Traffic::{BothWays, Incast, Joined, OneFlow, Permutation};
    let [small, medium, large] = [
        Topology::fat_tree(4),
        Topology::fat_tree(8),
        Topology::fat_tree(16),
    ];
    let failure = Flaw::SilentFrom(Duration::from_micros(50));
    &[
        on(small, "one-flow", OneFlow, Published([176.2, 177.4, 177.4])),
        on(
            small,
            "both-ways",
            BothWays,
            Published([176.8, 178.2, 178.2]),
        ),
        on(
            small,
            "incast-15",
            Incast(FLOW_BYTES),
            Published([2478.5, 2464.4, 2462.9]),
        ),
        on(
            medium,
            "incast-127",
            Incast(FLOW_BYTES),
            Published([21_029.0, 20_891.0, 20_892.0]),
        ),
        on(
            large,
            "incast-1023",
            Incast(100_000),
            Published([10_556.0, 8902.0, 8803.0]),
        ),
        on(small, "joined", Joined, Published([221.7, 217.1, 217.6])),
        on(
            small,
            "permutation-16",
            Permutation,
            Published([194.0, 195.7, 196.8]),
        ),
        Scenario {
            flaw: Flaw::QuarterSpeed,
            ..on(
                small,
                "slow-link",
                Permutation,
                Published([238.2, 229.8, 238.3]),
            )
        },
        Scenario {
            entropies: 1,
            ..on(
                small,
                "one-route-16",
                Permutation,
                Reported([527.8, 515.2, 518.7]),
            )
        },
        on(
            large,
            "permutation-1024",
            Permutation,
            Published([200.5, 203.4, 202.6]),
        ),
        Scenario {
            entropies: 1,
            ..on(
                large,
                "one-route-1024",
                Permutation,
                Reported([889.9, 1063.0, 1047.1]),
            )
        },
        on(
            Topology::oversubscribed(4),
            "oversubscribed-4",
            Permutation,
            Published([785.8, 749.7, 814.1]),
        ),
        on(
            Topology::oversubscribed(8),
            "oversubscribed-8",
            Permutation,
            Published([1443.4, 1459.1, 1479.4]),
        ),
        // Twice the time that the three links left need for a pod's four flows (470 us), and
        // eight probes to find a route for the acknowledgements.
        Scenario {
            flaw: failure,
            ..on(small, "dead-link", Permutation, Limit(470.0 + 8.0 * 43.0))
        },
        // The limit of `incast-15`.
        Scenario {
            queueing: Queueing::MarkAndDrop,
            ..on(small, "incast-dropping", Incast(FLOW_BYTES), Limit(2726.0))
        },
        Scenario {
            queueing: Queueing::Drop,
            ..on(small, "incast-no-ecn", Incast(FLOW_BYTES), Limit(2726.0))
        },
    ]
};

impl Scenario {
    pub fn flows(&self, rng: &mut Rng) -> Vec<Flow> {
        let hosts = self.topology.hosts();
        let flow = |from, to| Flow {
            from,
            to,
            bytes: FLOW_BYTES,
            start: Duration::ZERO,
        };
        let late = |from| Flow {
            bytes: 250_000,
            start: Duration::from_micros(40),
            ..flow(from, hosts - 1)
        };
        match self.traffic {
            Traffic::OneFlow => vec![flow(0, hosts - 1)],
            Traffic::BothWays => vec![flow(0, hosts - 1), flow(hosts - 1, 0)],
            Traffic::Incast(bytes) => (1..hosts)
                .map(|from| Flow {
                    bytes,
                    ..flow(from, 0)
                })
                .collect(),
            Traffic::Joined => vec![flow(0, hosts - 1), late(hosts / 4), late(hosts / 2)],
            Traffic::Permutation => {
                let mut ring: Vec<_> = (0..hosts).collect();
                rng.shuffle(&mut ring);
                (0..hosts)
                    .map(|place| flow(ring[place], ring[(place + 1) % hosts]))
                    .collect()
            }
        }
    }
}
