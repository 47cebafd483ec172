//! One simulated host: the product's NIC, and a driver with one context and one endpoint.
//!
//! Its link ends in a network of its own, so that the simulator carries every packet.

use std::net::SocketAddr;
use std::sync::Arc;

use uet_link::memory::MemoryNetwork;
use uet_link::{Entropy, Instant, Interface, Obstacle, Properties};
use uet_pds::Stamp;
use uet_regmap::address::{AvEntry, AvFlags, AvRef, EndpointAddress, Pause};
use uet_regmap::admin::{
    Command, DestroyContext, DestroyEndpoint, DestroyRegion, EndpointCounters, EndpointFlags,
};
use uet_regmap::completion::Completion;
use uet_regmap::descriptor::{RxDescriptor, Segment, TxDescriptor};
use uet_regmap::ids::{CounterId, JobId, MemoryKey, RegionId, Vector};
use uet_regmap::registers::context_status;
use uet_regmap::ring::MIN_UNITS;
use uet_regmap::status::Status;
use uet_softnic::{Config, Fault, FunctionConfig, Limits, Nic, ProgressReason, ProtectionMode};
use uet_sys::shared_memory::Window;
use uet_tss::Keyring;
use zerocopy::IntoBytes;

use crate::driver::{Context, Dma, Driver, Endpoint};
use crate::memory::{BufferId, SharedMemory, Tick};
use crate::packet::{DSCP, Packet, address_of, address_on};

/// What an MTU has beyond the payload that it allows.
const HEADROOM: u32 = 128;

/// All that an address can say about headers.
pub const FEATURES: [AvFlags; 3] = [AvFlags::empty(), AvFlags::HPC, AvFlags::FEATURES];

#[derive(Clone, Debug)]
pub struct Setup {
    pub transport: uet_pds::Config,
    pub limits: Limits,
    pub protection: ProtectionMode,
    /// Under TSS, the keys that a host starts with.
    pub keys: Keyring,
    /// With None its NIC draws one from the system.
    pub first_stamp: Option<Stamp>,
    /// Each endpoint is in these as well as in the default job. Two hosts use one job between them.
    pub other_jobs: Vec<JobId>,
    /// When its process starts.
    pub started_at: Instant,
    /// The packet payload on the route to each host. The first also serves those not listed.
    pub payload_sizes: Vec<u16>,
    /// What each host's address says that it takes. Those not listed say nothing.
    pub features: Vec<AvFlags>,
    pub receive_offload: bool,
    /// Each host has a second interface.
    pub has_rail: bool,
    /// The entries of the completion ring.
    pub completions: u32,
}

impl Setup {
    pub fn new(payload_size: u16) -> Self {
        Self {
            transport: uet_pds::Config::new(0),
            limits: Limits::default(),
            protection: ProtectionMode::None,
            keys: Keyring::default(),
            first_stamp: None,
            other_jobs: Vec::new(),
            started_at: Instant::default(),
            payload_sizes: vec![payload_size],
            features: Vec::new(),
            receive_offload: true,
            has_rail: false,
            completions: 32,
        }
    }

    pub fn has_tss(&self) -> bool {
        self.protection == ProtectionMode::Tss
    }

    /// What TSS and credit add to a request, and the network has room for.
    pub fn overhead(&self) -> usize {
        usize::from(self.has_tss()) * uet_tss::OVERHEAD + self.transport.congestion.overhead()
    }
}

/// The process behind the function.
struct Process(Arc<Dma>, SharedMemory);

impl uet_softnic::Host for Process {
    fn map(&self, address: u64, _len: usize) -> Option<Window> {
        self.0.window(address)
    }

    fn read(&self, at: &Segment, into: &mut [u8]) -> Result<(), Fault> {
        self.1.lock().read(at, into)
    }

    fn write(&self, pieces: &[(Segment, &[u8])]) -> Result<(), Fault> {
        self.1.lock().write(pieces)
    }

    fn interrupt(&self, _vector: Vector) {}

    fn may_use(&self, _job: JobId) -> bool {
        true
    }
}

pub struct Host {
    pub index: usize,
    pub nic: Nic,
    /// Those not yet taken, each with the start of the NIC's step that ended its operation.
    pub completions: Vec<(Completion, Tick)>,
    network: MemoryNetwork,
    home: SocketAddr,
    memory: SharedMemory,
    driver: Driver,
    context: Context,
    /// Entry `n` names host `n`, from its first use.
    av: Window,
    features: Vec<AvFlags>,
    endpoint: Option<Endpoint>,
}

/// The link and the clock.
impl Host {
    /// Its endpoint is still to be opened.
    pub fn new(index: usize, seed: u64, setup: &Setup, memory: &SharedMemory) -> Self {
        let (network, home) = (MemoryNetwork::manual(), address_of(index, Entropy::HOME));
        network.set_time(setup.started_at);
        let headroom = HEADROOM + setup.overhead() as u32;
        let mtu = |peer: usize| u32::from(setup.payload_sizes[peer]) + headroom;
        for peer in 1..setup.payload_sizes.len() {
            network.set_mtu_toward(address_of(peer, Entropy::HOME).ip(), mtu(peer));
        }
        let interface = Interface {
            ip: home.ip(),
            mtu: mtu(0),
            ..Interface::LOOPBACK
        };
        let link = network.link(Properties {
            entropies: setup.transport.entropies,
            receive_offload: setup.receive_offload,
            ..Properties::new(interface)
        });
        let mut config = Config::new(interface);
        (config.port, config.wire.dscp) = (home.port(), DSCP);
        config.rails.extend(setup.has_rail.then(|| Interface {
            ip: address_on(true, index, Entropy::HOME).ip(),
            ..interface
        }));
        (config.wire.protection, config.first_stamp) = (setup.protection, setup.first_stamp);
        config.wire.congestion = setup.transport.congestion;
        let transport = uet_pds::Config {
            seed,
            ..setup.transport.clone()
        };
        let mut nic = Nic::with_transport(Box::new(link), &config, transport).unwrap();

        let function = FunctionConfig {
            max_contexts: 1,
            limits: setup.limits,
            sets_keys: true,
            ..FunctionConfig::default()
        };
        let dma = Arc::<Dma>::default();
        let (process, av) = (Process(dma.clone(), memory.clone()), dma.allocate());
        let mut driver = Driver::attach(&mut nic, dma, Box::new(process), function);
        driver.other_jobs.clone_from(&setup.other_jobs);
        driver.set_keys(&mut nic, &setup.keys);
        Self {
            index,
            context: driver.open_context(&mut nic, setup.completions, av),
            av: driver.dma.window(av).unwrap(),
            features: setup.features.clone(),
            nic,
            completions: Vec::new(),
            network,
            home,
            memory: memory.clone(),
            driver,
            endpoint: None,
        }
    }

    /// Hosts 0 and 1, each with an open endpoint.
    pub fn pair(setup: &Setup, flags: EndpointFlags, memory: &SharedMemory) -> [Self; 2] {
        [0, 1].map(|index| {
            let mut host = Self::new(index, index as u64, setup, memory);
            host.open_endpoint(flags, EndpointCounters::default());
            host
        })
    }

    /// Sets the time for the NIC's steps, admin commands included.
    pub fn set_time(&self, now: Instant) {
        self.network.set_time(now);
    }

    /// Sets how many more bursts the link takes.
    pub fn set_tx_budget(&self, bursts: usize) {
        self.network.set_tx_budget(self.home, bursts);
    }

    /// Queues a packet for the NIC, unless its port is closed.
    pub fn deliver(&self, packet: Packet) {
        let _ = self.network.deliver(packet.into());
    }

    /// Queues the report that one of its own packets cannot be delivered.
    pub fn bounce(&self, packet: Packet, obstacle: Obstacle) {
        self.network.bounce(packet.into(), obstacle);
    }

    /// The bursts and reports that the NIC has not read.
    pub fn queued(&self) -> usize {
        self.network.queued(self.home)
    }

    pub fn take_sent(&self) -> Vec<Packet> {
        let mut packets = Vec::new();
        while let Some(burst) = self.network.take_sent() {
            Packet::split(burst, &mut packets);
        }
        packets
    }

    /// Lets `work` run the NIC, and then reads every completion that it has.
    fn step<T>(&mut self, work: impl FnOnce(&mut Driver, &mut Nic, &Context) -> T) -> T {
        let began = self.memory.lock().tick();
        let result = work(&mut self.driver, &mut self.nic, &self.context);
        let status = self.driver.read(context_status(self.context.id));
        assert_eq!(status, Status::OK.0.into(), "the NIC stopped the context");
        let ring = &mut self.driver.completion[self.context.ring];
        loop {
            while let Some(completion) = ring.take_completion(&self.driver.bar) {
                self.completions.push((completion, began));
            }
            if self.nic.backlogged().is_empty() {
                return result;
            }
            self.nic.progress(ProgressReason::Receive);
        }
    }

    /// Says whether the NIC had work.
    pub fn progress(&mut self, now: Instant, reason: ProgressReason) -> bool {
        self.set_time(now);
        self.step(|_, nic, _| nic.progress(reason))
    }

    /// Has the NIC take packets while its link is too busy for an answer.
    pub fn receive(&mut self, now: Instant, packets: &[Packet]) {
        self.set_tx_budget(0);
        (packets.iter()).for_each(|packet| self.deliver(packet.clone()));
        while self.progress(now, ProgressReason::Serve) {}
    }

    /// Has the NIC do and send all that it can.
    pub fn flush(&mut self, now: Instant) -> Vec<Packet> {
        self.set_tx_budget(usize::MAX);
        while self.progress(now, ProgressReason::Idle) {}
        self.take_sent()
    }

    pub fn start_closing(&mut self) {
        self.endpoint = None;
        self.step(|_, nic, _| nic.start_closing());
    }
}

/// Admin commands. Each is a step of the NIC, and must succeed.
impl Host {
    pub fn call(&mut self, command: &impl Command) {
        self.step(|driver, nic, context| driver.call(nic, context.id, command));
    }

    pub fn set_keys(&mut self, keys: &Keyring) {
        self.step(|driver, nic, _| driver.set_keys(nic, keys));
    }

    pub fn create_counter(&mut self) -> (CounterId, Window) {
        self.step(Driver::create_counter)
    }

    pub fn open_endpoint(&mut self, flags: EndpointFlags, counters: EndpointCounters) {
        self.endpoint = Some(
            self.step(|driver, nic, cx| driver.open_endpoint(nic, cx, (0, 0), flags, counters)),
        );
    }

    pub fn close_endpoint(&mut self) {
        let endpoint = self.endpoint.take().expect("it is open").id;
        self.call(&DestroyEndpoint { endpoint });
    }

    pub fn destroy_context(&mut self) {
        self.endpoint = None;
        self.call(&DestroyContext::default());
    }

    pub fn register(&mut self, key: MemoryKey, segments: &[Segment]) -> RegionId {
        self.register_as(key, false, segments)
    }

    pub fn register_as(
        &mut self,
        key: MemoryKey,
        is_single_use: bool,
        segments: &[Segment],
    ) -> RegionId {
        let (endpoint, kind) = (self.endpoint().id, (key, is_single_use));
        self.step(|driver, nic, cx| driver.create_region(nic, cx, endpoint, kind, segments))
    }

    pub fn deregister(&mut self, region: RegionId) {
        self.call(&DestroyRegion { region });
    }
}

/// The rings. The NIC finds what is posted at its next step.
impl Host {
    pub fn is_open(&self) -> bool {
        self.endpoint.is_some()
    }

    fn endpoint(&self) -> Endpoint {
        self.endpoint.expect("the endpoint is open")
    }

    fn av_entry(&self, host: usize) -> AvEntry {
        self.av.read(host * size_of::<AvEntry>())
    }

    fn peer(&self, host: usize) -> AvRef {
        if !self.av_entry(host).flags.contains(AvFlags::VALID) {
            let jobs = self.driver.jobs();
            let entry = AvEntry {
                address: EndpointAddress::new(address_of(host, Entropy::HOME), 0, 0),
                job: match jobs.len() {
                    1 => JobId::UNSPECIFIED,
                    count => jobs[(self.index + host) % count],
                },
                flags: AvFlags::VALID | self.features.get(host).copied().unwrap_or_default(),
                ..AvEntry::default()
            };
            (self.av).copy_in(host * size_of::<AvEntry>(), entry.as_bytes());
        }
        AvRef {
            index: host as u32,
            ..AvRef::default()
        }
    }

    /// The classes of operation that the NIC has paused toward a host.
    pub fn paused(&self, host: usize) -> Pause {
        self.av_entry(host).pause
    }

    /// `body` is the inline payload or the segments.
    pub fn post(&mut self, to: usize, mut descriptor: TxDescriptor, body: &[u8]) {
        descriptor.peer = self.peer(to);
        let (position, _) = self.endpoint().rings;
        let ring = &mut self.driver.transmit[position];
        ring.post(&self.driver.bar, &[descriptor.as_bytes(), body].concat());
        assert!(ring.unfetched() <= MIN_UNITS, "the transmit ring is full");
    }

    /// Posts a transfer of blank memory.
    pub fn post_blank(&mut self, to: usize, mut descriptor: TxDescriptor) {
        let segment = BufferId::BLANK.segment(0..descriptor.length as usize);
        descriptor.segments = 1;
        self.post(to, descriptor, segment.as_bytes());
    }

    /// `from` matters to a directed receive only.
    pub fn post_receive(&mut self, from: usize, mut descriptor: RxDescriptor, into: &[Segment]) {
        (descriptor.peer, descriptor.segments) = (self.peer(from), into.len() as u8);
        let (_, position) = self.endpoint().rings;
        let (ring, bytes) = (
            &mut self.driver.receive[position],
            [descriptor.as_bytes(), into.as_bytes()].concat(),
        );
        ring.post(&self.driver.bar, &bytes);
        assert!(ring.unfetched() <= MIN_UNITS, "the receive ring is full");
    }

    pub fn take_completions(&mut self) -> impl Iterator<Item = Completion> {
        self.completions.drain(..).map(|(completion, _)| completion)
    }
}
