//! RMA writes between hardware NICs on a fat tree, timed packet by packet.

pub mod plot;
mod port;
mod scenario;
mod topology;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use fastrand::Rng;
pub use port::Signals;
use port::{LINK_DELAY, LINK_RATE, Policy, Port, Queueing};
use scenario::{Flaw, Flow};
pub use scenario::{SCENARIOS, Scenario};
use slab::Slab;
use topology::Node;
use uet_pds::{Config, CongestionControl, Instant, NetworkProfile};
use uet_regmap::admin::{EndpointCounters, EndpointFlags};
use uet_regmap::descriptor::{TxDescriptor, TxFlags, TxOpcode};
use uet_regmap::ids::MemoryKey;
use uet_regmap::status::Status;
use uet_softnic::ProgressReason;

use crate::host::{Host, Setup};
use crate::memory::{BufferId, SharedMemory};
use crate::packet::Packet;
use crate::progress::Progress;

const PAYLOAD: u16 = 4096;
const KEY: MemoryKey = MemoryKey(1);
/// The windows of at most this many senders are recorded.
const WATCHED: usize = 16;
/// Samples are thinned out to stay below this many.
const MAX_SAMPLES: usize = 400;

/// The state of the fabric at one moment.
#[derive(Clone, Debug, PartialEq)]
pub struct Sample {
    pub at: Duration,
    /// None where the flow has not started or has ended.
    pub windows: Vec<Option<u32>>,
    /// The longest queue that leads to a host, and the longest between two switches.
    pub queues: [usize; 2],
}

#[derive(Clone, Debug, Default)]
pub struct Outcome {
    pub congestion: CongestionControl,
    /// When each flow completed at its sender, earliest first.
    pub finishes: Vec<Duration>,
    pub samples: Vec<Sample>,
    pub signals: Signals,
    pub resends: u64,
}

impl Outcome {
    pub fn slowest(&self) -> Duration {
        self.finishes.last().copied().unwrap_or_default()
    }
}

enum Event {
    Start(Flow),
    Arrive(Node, Box<Packet>),
    /// The port has sent its packet.
    Sent(usize),
    Timer(usize),
    FailLink,
    Sample,
}

/// Events by time, then in the order in which they were added.
#[derive(Default)]
struct Agenda {
    order: BinaryHeap<Reverse<(Instant, u32, u32)>>,
    events: Slab<Event>,
    added: u32,
}

impl Agenda {
    fn add(&mut self, at: Instant, event: Event) {
        self.added += 1;
        self.order
            .push(Reverse((at, self.added, self.events.insert(event) as u32)));
    }

    fn pop(&mut self) -> Option<(Instant, Event)> {
        self.order
            .pop()
            .map(|Reverse((at, _, key))| (at, self.events.remove(key as usize)))
    }
}

struct Run<'a> {
    scenario: &'a Scenario,
    now: Instant,
    agenda: Agenda,
    /// Each with the time of its earliest timer event.
    hosts: Vec<(Host, Instant)>,
    /// A host's own port has its number.
    ports: Vec<Port>,
    policy: Policy,
    hash_salt: u64,
    trace: Option<usize>,
    watched: Vec<usize>,
    sample_interval: Duration,
    outcome: Outcome,
}

/// Runs a scenario to its end. The seed chooses the permutation, the switches' hash and the marks.
/// `trace` names a host whose packets are printed.
pub fn run(
    scenario: &Scenario,
    congestion: CongestionControl,
    seed: u64,
    trace: Option<usize>,
) -> Outcome {
    let mut rng = Rng::with_seed(seed);
    let flows = scenario.flows(&mut rng);
    let (mut run, mut progress) = (
        Run::new(scenario, congestion, &flows, rng),
        Progress::default(),
    );
    run.trace = trace;
    while run.outcome.finishes.len() < flows.len() {
        let (at, event) = run.agenda.pop().expect("sampling never ends");
        if let Event::Sample = event {
            let (name, done) = (scenario.name, run.outcome.finishes.len());
            progress.show(format_args!(
                "{name}: {} us, {done} of {} flows done",
                at.0 / 1000,
                flows.len()
            ));
        }
        run.now = at;
        run.handle(event);
    }
    let resends = run
        .hosts
        .iter()
        .map(|(host, _)| host.nic.statistics().resends)
        .sum();
    Outcome {
        signals: run.policy.signals,
        resends,
        congestion,
        ..run.outcome
    }
}

fn new_host(
    scenario: &Scenario,
    congestion: CongestionControl,
    index: usize,
    seed: u64,
    memory: &SharedMemory,
) -> Host {
    let trims = scenario.queueing == Queueing::MarkAndTrim;
    let setup = Setup {
        transport: Config {
            network: NetworkProfile::hardware(LINK_RATE, scenario.topology.round_trip(), trims),
            entropies: scenario.entropies,
            congestion,
            ..Config::new(seed)
        },
        receive_offload: false,
        ..Setup::new(PAYLOAD)
    };
    let mut host = Host::new(index, seed, &setup, memory);
    host.open_endpoint(EndpointFlags::empty(), EndpointCounters::default());
    host.register(KEY, &[BufferId::BLANK.segment(0..1 << 30)]);
    host
}

impl<'a> Run<'a> {
    fn new(
        scenario: &'a Scenario,
        congestion: CongestionControl,
        flows: &[Flow],
        mut rng: Rng,
    ) -> Self {
        let (topology, mut agenda) = (&scenario.topology, Agenda::default());
        let mut ports: Vec<_> = (0..topology.ports()).map(|_| Port::default()).collect();
        match scenario.flaw {
            Flaw::None => {}
            Flaw::QuarterSpeed => topology
                .first_core_link()
                .iter()
                .for_each(|&port| ports[port].slowdown = 3),
            Flaw::SilentFrom(time) => agenda.add(Instant::default() + time, Event::FailLink),
        }
        flows
            .iter()
            .for_each(|&flow| agenda.add(Instant::default() + flow.start, Event::Start(flow)));
        agenda.add(Instant::default(), Event::Sample);
        let memory = SharedMemory::default();
        let product = (LINK_RATE as f64 * topology.round_trip().as_secs_f64()) as usize;
        Self {
            scenario,
            now: Instant::default(),
            agenda,
            hosts: (0..topology.hosts())
                .map(|host| {
                    (
                        new_host(scenario, congestion, host, rng.u64(..), &memory),
                        Instant::NEVER,
                    )
                })
                .collect(),
            ports,
            hash_salt: rng.u64(..),
            trace: None,
            policy: Policy {
                queueing: scenario.queueing,
                product,
                has_credit: congestion.has_credit(),
                rng,
                signals: Signals::default(),
            },
            watched: flows
                .iter()
                .step_by(flows.len().div_ceil(WATCHED))
                .map(|flow| flow.from)
                .collect(),
            sample_interval: Duration::from_micros(1),
            outcome: Outcome::default(),
        }
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Start(flow) => {
                let (opcode, flags) = (TxOpcode::WRITE, TxFlags::COMPLETION);
                let write = TxDescriptor {
                    opcode,
                    flags,
                    length: flow.bytes,
                    match_bits: KEY.0,
                    ..Default::default()
                };
                self.hosts[flow.from].0.post_blank(flow.to, write);
                self.serve(flow.from);
            }
            Event::Arrive(Node::Host(host), packet) => {
                self.trace(Node::Host(host), &packet);
                self.hosts[host].0.deliver(*packet);
                self.serve(host);
            }
            Event::Arrive(switch, packet) => self.forward(switch, packet),
            Event::Sent(port) => {
                self.ports[port].busy = false;
                self.send_next(port);
                if port < self.hosts.len() {
                    self.serve(port);
                }
            }
            Event::Timer(host) if self.hosts[host].1 == self.now => {
                self.hosts[host].1 = Instant::NEVER;
                self.serve(host);
            }
            Event::Timer(_) => {}
            Event::FailLink => {
                let link = self.scenario.topology.first_core_link();
                link.iter().for_each(|&port| self.ports[port].dead = true);
            }
            Event::Sample => self.sample(),
        }
    }

    /// Runs a NIC, whose link takes one packet if it is free, and any ACKs with it.
    fn serve(&mut self, index: usize) {
        let (host, timer) = &mut self.hosts[index];
        host.set_tx_budget(usize::from(!self.ports[index].busy));
        host.progress(self.now, ProgressReason::Serve);
        for completion in host.take_completions() {
            assert_eq!(completion.status, Status::OK, "the flow of host {index}");
            self.outcome.finishes.push(self.now - Instant::default());
        }
        let deadline = host.nic.deadline();
        if deadline < *timer {
            *timer = deadline.max(self.now);
            self.agenda.add(*timer, Event::Timer(index));
        }
        for packet in host.take_sent() {
            self.forward(Node::Host(index), Box::new(packet));
        }
    }

    fn forward(&mut self, at: Node, packet: Box<Packet>) {
        self.trace(at, &packet);
        let flow =
            (packet.from as u64) << 40 | (packet.to as u64) << 16 | u64::from(packet.entropy.0);
        let hash = Rng::with_seed(flow ^ self.hash_salt).u32(..);
        let hop = self
            .scenario
            .topology
            .next_hop(at, packet.to, hash as usize);
        self.ports[hop.port].peer = Some(hop.to);
        self.ports[hop.port].enqueue(packet, &mut self.policy);
        self.send_next(hop.port);
    }

    fn trace(&self, at: Node, packet: &Packet) {
        if self.trace.map(Node::Host) == Some(at) {
            println!("{:>12} {packet}", self.now.0);
        }
    }

    fn send_next(&mut self, index: usize) {
        let port = &mut self.ports[index];
        if !port.busy
            && let Some(peer) = port.peer
            && let Some((packet, time)) = port.dequeue(&mut self.policy)
        {
            port.busy = true;
            self.agenda.add(self.now + time, Event::Sent(index));
            self.agenda
                .add(self.now + time + LINK_DELAY, Event::Arrive(peer, packet));
        }
    }

    fn sample(&mut self) {
        let mut queues = [0; 2];
        for port in &self.ports {
            let longest = &mut queues[usize::from(!port.is_last_hop())];
            *longest = port.queued_bytes().max(*longest);
        }
        let windows = self
            .watched
            .iter()
            .map(|&host| self.hosts[host].0.nic.ses().pds().windows().next())
            .collect();
        let samples = &mut self.outcome.samples;
        samples.push(Sample {
            at: self.now - Instant::default(),
            windows,
            queues,
        });
        if samples.len() > MAX_SAMPLES {
            *samples = samples.iter().step_by(2).cloned().collect();
            self.sample_interval *= 2;
        }
        self.agenda
            .add(self.now + self.sample_interval, Event::Sample);
    }
}
