//! The fault campaign: a few hosts post random operations of every kind over a bad network.
//!
//! An error completion passes only if something that was done to the run explains it.

mod audit;
mod completions;
mod events;
mod keys;
mod ledger;
mod network;
mod node;
mod nonces;
mod plan;
mod replay;
mod trouble;
mod workload;

use std::time::Duration;

use fastrand::Rng;
use keys::Keys;
use ledger::{Ledger, Life};
use network::Network;
use node::Node;
use nonces::Nonces;
use plan::{Plan, Weather, one_in, up_to};
use replay::Recording;
use uet_link::Instant;
use uet_pds::CongestionControl;
use uet_regmap::descriptor::{RxFlags, TxDescriptor, TxFlags, TxOpcode};
use uet_regmap::status::Status;

use crate::host::Host;
use crate::memory::SharedMemory;

/// A run that needs more virtual time than this to come to rest has hung.
const TIME_LIMIT: Duration = Duration::from_secs(600);

/// Rails are watched for a while after the last packet.
const RAIL_TIMERS: Duration = Duration::from_secs(10);

/// Under TSS a NACK for an unknown PDC counts only from a port that is older than the round trip.
const PORT_AGE: Duration = Duration::from_millis(10);

/// How much happened in one run, or in many.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub transfers: u64,
    /// Those that ended with an error, which the run's trouble explained.
    pub failed: u64,
    pub packets: u64,
    pub resends: u64,
    pub deferred: u64,
    pub rendezvous: u64,
    pub tagged_atomics: u64,
    pub single_use: u64,
    pub rail_bytes: u64,
    /// The steps after which a NIC held posts, or ACKs, for company.
    pub held_posts: u64,
    pub held_acks: u64,
    /// Packets that failed their CRC or tag, and those left out of a burst as unreadable.
    pub damaged: u64,
    pub unreadable: u64,
    /// Reports of undeliverable packets.
    pub reports: u64,
    /// Processes that exited in the midst of traffic.
    pub exits: u64,
    pub tss_runs: u64,
    /// Runs with RCCC, alone or with NSCC.
    pub credit_runs: u64,
    /// Recorded packets that were played again.
    pub replays: u64,
    /// Rotations whose three steps every host has taken.
    pub rotations: u64,
    pub forks: u64,
    /// The times that a counter which the run chose has passed into another key, or another epoch.
    pub rekeys: u64,
    pub epochs: u64,
    /// The times that one which a NIC drew has. That splits a burst, whatever the seed says.
    pub chance_rekeys: u64,
}

impl std::ops::AddAssign for Totals {
    fn add_assign(&mut self, other: Self) {
        self.transfers += other.transfers;
        self.failed += other.failed;
        self.packets += other.packets;
        self.resends += other.resends;
        self.deferred += other.deferred;
        self.rendezvous += other.rendezvous;
        self.tagged_atomics += other.tagged_atomics;
        self.single_use += other.single_use;
        self.rail_bytes += other.rail_bytes;
        self.held_posts += other.held_posts;
        self.held_acks += other.held_acks;
        self.damaged += other.damaged;
        self.unreadable += other.unreadable;
        self.reports += other.reports;
        self.exits += other.exits;
        self.tss_runs += other.tss_runs;
        self.credit_runs += other.credit_runs;
        self.replays += other.replays;
        self.rotations += other.rotations;
        self.forks += other.forks;
        self.rekeys += other.rekeys;
        self.epochs += other.epochs;
        self.chance_rekeys += other.chance_rekeys;
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Prints every packet and completion.
    pub trace: bool,
    /// Every seed has TSS, and not only each fourth.
    pub tss: bool,
    /// That of every seed. Otherwise one in five has RCCC, and another has both.
    pub congestion: Option<CongestionControl>,
}

/// Runs one seed, and panics at the first broken promise.
pub fn run(seed: u64, options: Options) -> Totals {
    let mut world = World::new(seed, options);
    for _ in 0..world.plan.steps {
        world.step();
    }
    world.mop_up();
    world.greet_in_calm();
    world.shut_down();
    let was_full = |host: &usize| world.nodes[*host].ses().statistics().drop_no_resource > 0;
    world.ledger.full_hosts = (0..world.nodes.len()).filter(was_full).collect();
    world.ledger.audit(&world.memory.lock(), &world.plan.orders);
    world.close_nics();
    world.totals()
}

struct World {
    now: Instant,
    rng: Rng,
    plan: Plan,
    memory: SharedMemory,
    network: Network,
    nodes: Vec<Node>,
    ledger: Ledger,
    keys: Keys,
    nonces: Nonces,
    recording: Recording,
    /// The total length of all stalls and partitions, and when the last trouble ends.
    outages: Duration,
    troubled_until: Instant,
    totals: Totals,
    trace: bool,
}

/// The course of a run.
impl World {
    fn new(seed: u64, options: Options) -> Self {
        let Options {
            trace,
            tss,
            congestion,
        } = options;
        let mut rng = Rng::with_seed(seed);
        let mut plan = Plan::draw(&mut rng);
        plan.setup.transport.congestion = congestion.unwrap_or(match seed % 5 {
            1 => CongestionControl::Rccc,
            2 => CongestionControl::Both,
            _ => CongestionControl::Nscc,
        });
        if tss || seed % 4 == 3 {
            plan.add_tss(&mut rng);
        }
        if trace {
            println!("{plan:?}");
        }
        let keys = Keys::new(&plan);
        let memory = SharedMemory::default();
        let mut nodes: Vec<_> = (0..plan.hosts())
            .map(|host| {
                let setup = keys.setup_for(host, &plan, Instant::default(), &mut rng);
                Node::new(host, &setup, rng.u64(..), &memory)
            })
            .collect();
        for (node, &flags) in nodes.iter_mut().zip(&plan.orders) {
            node.host.open_endpoint(flags, node.counters());
        }
        let lives = (0..plan.hosts())
            .map(|host| Life {
                host,
                process: 0,
                epoch: 0,
            })
            .collect();
        Self {
            now: Instant::default(),
            memory,
            network: Network::new(plan.weather, plan.setup.overhead(), rng.fork()),
            nodes,
            ledger: Ledger {
                lives,
                syns_may_repeat: !plan.security.has_strong_challenges,
                ..Ledger::default()
            },
            keys,
            nonces: Nonces::default(),
            recording: Recording::default(),
            outages: Duration::ZERO,
            troubled_until: Instant::default(),
            totals: Totals::default(),
            rng,
            plan,
            trace,
        }
    }

    /// Lets some time pass, then has one host do one thing.
    fn step(&mut self) {
        let pause = match self.rng.u8(..64) {
            0 => Duration::from_millis(self.rng.u64(..15_000)),
            1..32 => up_to(&mut self.rng, self.plan.pace),
            _ => Duration::ZERO,
        };
        self.run_until(self.now + pause);
        let host = self.rng.usize(..self.nodes.len());
        match self.rng.u8(..32) {
            _ if self.now
                < self.nodes[host]
                    .stalled_until
                    .max(self.nodes[host].down_until) =>
            {
                return;
            }
            _ if !self.nodes[host].is_open() => self.reopen_endpoint(host),
            0 if one_in(&mut self.rng, 300) => self.post_flood(host),
            0..15 => self.post_random_transfer(host),
            15..22 => self.post_random_receive(host),
            22..24 => self.post_peek(host),
            24 => drop(self.post_claim(host)),
            25 => self.cancel_something(host),
            26..28 => self.raise_trigger(host),
            _ => self.make_trouble(host),
        }
        if self.plan.setup.has_tss() && self.now >= self.nodes[host].down_until {
            self.try_tss(host);
        }
        self.poll_soon(host);
    }

    fn start_process(&mut self, host: usize) -> Node {
        let setup = (self.keys).setup_for(host, &self.plan, self.now, &mut self.rng);
        Node::new(host, &setup, self.rng.u64(..), &self.memory)
    }

    fn cancel_something(&mut self, host: usize) {
        let life = self.ledger.lives[host];
        if let Some(index) = self.ledger.receives.iter().rposition(|r| r.at == life) {
            self.cancel_receive(index);
        }
        if let Some(number) = self.ledger.transfers.iter().rposition(|t| t.from == life) {
            self.cancel_transfer(number);
        }
    }

    /// Ends the trouble, though not the weather, and receives every message that is left.
    fn mop_up(&mut self) {
        self.run_until(self.troubled_until);
        for host in 0..self.nodes.len() {
            if !self.nodes[host].is_open() {
                self.reopen_endpoint(host);
            }
            (0..3).for_each(|_| self.raise_trigger(host));
            while self.post_claim(host) {}
            self.post_wildcard(host, RxFlags::empty());
            self.post_wildcard(host, RxFlags::TAGGED);
            self.poll_soon(host);
        }
        self.settle("finish its operations", |node| node.ses().is_idle());
    }

    /// After whatever happened, every host must reach every other at the first try.
    fn greet_in_calm(&mut self) {
        self.run_until(self.now + self.network.lifetime());
        if self.plan.setup.has_tss() {
            self.run_until(self.now + PORT_AGE);
        }
        self.network.weather = Weather {
            latency: self.plan.weather.latency,
            ..Weather::default()
        };
        self.ledger.calm_from = Some(self.ledger.transfers.len());
        for from in 0..self.nodes.len() {
            for to in 0..self.nodes.len() {
                let greeting = TxDescriptor {
                    opcode: TxOpcode::WRITE,
                    flags: TxFlags::COMPLETION,
                    length: 3000,
                    ..Default::default()
                };
                self.post_transfer(from, to, greeting);
                // A new process drops what comes over its predecessor's rail, so no NACK can clear it.
                if self.plan.setup.has_rail
                    && self.ledger.lives[to].process > 0
                    && let Some(greeting) = self.ledger.transfers.last_mut()
                {
                    greeting.excused.push(Status::PEER_RESET);
                }
            }
            self.poll_soon(from);
        }
        self.settle("finish its greetings", |node| node.ses().is_idle());
    }

    /// Cancels the receives that are left, and waits for every PDC to close.
    fn shut_down(&mut self) {
        let has_closed = |node: &Node| node.ses().pds().open_pdcs() == 0;
        // A recorded packet that never ran may still do so on a dead sender's PDC, and needs a receive.
        if self.plan.security.replays {
            self.settle("close its PDCs", has_closed);
        }
        for index in 0..self.ledger.receives.len() {
            let receive = &mut self.ledger.receives[index];
            receive.renewed = false;
            if receive.ended.is_none() && receive.at == self.ledger.lives[receive.at.host] {
                receive.outlasted = true;
                self.cancel_receive(index);
            }
        }
        (0..self.nodes.len()).for_each(|host| self.poll_soon(host));
        self.settle("close its PDCs", has_closed);
        if self.plan.security.replays {
            self.replay_everything();
        }
        if self.plan.setup.has_rail {
            self.run_until(self.now + RAIL_TIMERS);
        }
        for (host, node) in self.nodes.iter().enumerate() {
            let ses = node.ses();
            assert!(
                ses.is_idle() && ses.statistics().unexpected_bytes == 0,
                "host {host} leaks"
            );
            assert!(
                (0..self.nodes.len()).all(|peer| node.host.paused(peer).is_empty()),
                "host {host} has left a peer paused"
            );
            assert_eq!(
                node.host.nic.deadline(),
                Instant::NEVER,
                "host {host} has left a timer running"
            );
            let life = self.ledger.lives[host];
            let posted = self
                .ledger
                .transfers
                .iter()
                .filter(|t| t.from == life)
                .count() as u64;
            assert!(
                life.epoch > 0 || node.counted() == posted,
                "host {host} counted {} of {posted}",
                node.counted()
            );
        }
    }

    /// With no PDC left, a NIC has nothing to wait for.
    fn close_nics(&mut self) {
        for host in 0..self.nodes.len() {
            self.with_host(host, Host::start_closing);
            let node = &mut self.nodes[host];
            assert!(node.host.flush(self.now).is_empty());
            assert!(node.host.nic.holds_nothing(), "host {host} did not close");
        }
    }

    fn settle(&mut self, goal: &str, done: impl Fn(&Node) -> bool) {
        let deadline = self.now + TIME_LIMIT;
        while let Some(host) = self
            .nodes
            .iter()
            .position(|node| node.poll_at != Instant::NEVER || !done(node))
        {
            let next = self.next_event();
            assert!(next < deadline, "host {host} did not {goal}");
            self.run_until(next);
        }
    }

    fn totals(&self) -> Totals {
        let transfers = &self.ledger.transfers;
        let statistics = || self.nodes.iter().map(|node| node.host.nic.statistics());
        let chosen = u64::from(self.plan.security.chooses_stamps);
        Totals {
            tss_runs: self.plan.setup.has_tss().into(),
            credit_runs: self.plan.setup.transport.congestion.has_credit().into(),
            rotations: self.keys.rotations(),
            rekeys: chosen * self.nonces.rekeys,
            chance_rekeys: (1 - chosen) * self.nonces.rekeys,
            epochs: chosen * self.nonces.epochs,
            transfers: transfers.len() as u64,
            failed: transfers
                .iter()
                .filter(|t| t.ended.is_some_and(|(status, _)| status != Status::OK))
                .count() as u64,
            packets: self.network.sent,
            resends: statistics().map(|s| s.resends).sum(),
            deferred: statistics().map(|s| s.deferred).sum(),
            rendezvous: statistics().map(|s| s.rendezvous).sum(),
            tagged_atomics: transfers.iter().filter(|t| t.has(TxFlags::TAGGED)).count() as u64,
            rail_bytes: statistics().map(|s| s.rail_tx_bytes).sum(),
            damaged: statistics().map(|s| s.drop_crc + s.drop_auth).sum(),
            unreadable: statistics().map(|s| s.drop_tx).sum(),
            ..self.totals
        }
    }
}
