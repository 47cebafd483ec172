//! A fat tree of two or three tiers, and the way through it.

use std::time::Duration;

use super::port::{LINK_DELAY, LINK_RATE};

/// A full packet's time on one link.
const SERIALIZATION: Duration = Duration::from_nanos(4200 * 1_000_000_000 / LINK_RATE);

#[derive(Clone, Copy, Debug)]
pub struct Topology {
    pub hosts_per_leaf: usize,
    pub leaves_per_pod: usize,
    pub spines_per_pod: usize,
    /// 0 in a tree of two tiers, which has one pod.
    pub cores_per_spine: usize,
    pub pods: usize,
}

/// A host or a switch. Those of each tier are numbered from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Node {
    Host(usize),
    Leaf(usize),
    Spine(usize),
    Core(usize),
}

/// Where a packet goes next.
#[derive(Clone, Copy, Debug)]
pub struct Hop {
    /// The sending port, below [`Topology::ports`].
    pub port: usize,
    pub to: Node,
}

impl Topology {
    /// Three tiers of switches with `radix` ports each.
    pub const fn fat_tree(radix: usize) -> Self {
        let half = radix / 2;
        Self {
            hosts_per_leaf: half,
            leaves_per_pod: half,
            spines_per_pod: half,
            cores_per_spine: half,
            pods: radix,
        }
    }

    /// Two tiers and 1024 hosts, with `ratio` hosts for each uplink.
    pub const fn oversubscribed(ratio: usize) -> Self {
        Self {
            hosts_per_leaf: 32,
            leaves_per_pod: 32,
            spines_per_pod: 32 / ratio,
            cores_per_spine: 0,
            pods: 1,
        }
    }

    pub fn hosts(&self) -> usize {
        self.hosts_per_leaf * self.leaves_per_pod * self.pods
    }

    /// The unloaded round trip of the longest path.
    pub fn round_trip(&self) -> Duration {
        let links = if self.cores_per_spine == 0 { 4 } else { 6 };
        (2 * LINK_DELAY + SERIALIZATION) * links
    }

    /// No tier has more links than there are hosts, and each link has two ports.
    pub fn ports(&self) -> usize {
        6 * self.hosts()
    }

    /// The port at the lower or the upper end of one link of a tier.
    fn port(&self, tier: usize, link: usize, upward: bool) -> usize {
        (2 * tier + usize::from(!upward)) * self.hosts() + link
    }

    /// Both ports of the first link between a spine and a core switch.
    pub fn first_core_link(&self) -> [usize; 2] {
        [true, false].map(|upward| self.port(2, 0, upward))
    }

    /// `hash` chooses among the ways up.
    pub fn next_hop(&self, at: Node, destination: usize, hash: usize) -> Hop {
        let (spines, cores) = (self.spines_per_pod, self.cores_per_spine);
        let last_leaf = destination / self.hosts_per_leaf;
        let last_pod = last_leaf / self.leaves_per_pod;
        let hop = |tier, link, upward, to| Hop {
            port: self.port(tier, link, upward),
            to,
        };
        match at {
            Node::Host(host) => hop(0, host, true, Node::Leaf(host / self.hosts_per_leaf)),
            Node::Leaf(leaf) if leaf == last_leaf => {
                hop(0, destination, false, Node::Host(destination))
            }
            Node::Leaf(leaf) => {
                let (pod, way) = (leaf / self.leaves_per_pod, hash % spines);
                hop(
                    1,
                    leaf * spines + way,
                    true,
                    Node::Spine(pod * spines + way),
                )
            }
            Node::Spine(spine) if spine / spines == last_pod => hop(
                1,
                last_leaf * spines + spine % spines,
                false,
                Node::Leaf(last_leaf),
            ),
            Node::Spine(spine) => {
                let way = hash / spines % cores;
                hop(
                    2,
                    spine * cores + way,
                    true,
                    Node::Core(spine % spines * cores + way),
                )
            }
            Node::Core(core) => {
                let spine = last_pod * spines + core / cores;
                hop(2, spine * cores + core % cores, false, Node::Spine(spine))
            }
        }
    }
}
