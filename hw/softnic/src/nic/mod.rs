//! The NIC as a whole, and one turn of its work.

mod ingress;
mod parking;
mod posts;
mod publish;
mod screen;
mod tenants;

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::fd::AsRawFd;
use std::time::Duration;

use ingress::{Ingress, Reader};
use posts::Posts;
use screen::Screen;
use slab::Slab;
use uet_pds::{AckPolicy, Cause, Instant, PortId};
use uet_ses::Ses;

use crate::function::{Fetched, Function, Hosts, Machinery, Surroundings};
use crate::landing::Landing;
use crate::net::{Batch, Capture, ENTROPIES, Network, Transmitter};
use crate::patience::Patience;
use crate::protection::Sealer;
use crate::shared_memory::Window;
use crate::{Config, FunctionConfig, FunctionId, Host, Protection, Watch, clock};

/// Bursts between two looks at the sockets (enough for 256 KiB), and such rounds in one turn.
const BURSTS_PER_ROUND: usize = 5;
const ROUNDS_PER_TURN: usize = 8;
/// How often the entropy sockets, the error queues and the statistics get attention.
const CHORE_INTERVAL: Duration = Duration::from_millis(4);

/// Why the NIC is run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    /// The application posted a transmit descriptor, and may post more.
    Transmit,
    /// The application posted a receive descriptor.
    Receive,
    /// The application polls, and may answer what it finds.
    Poll,
    /// A driver waits for a control register or an admin command.
    Control,
    /// A thread of the NIC's own is spinning: everything is served, and nothing held back.
    Serve,
    /// As `Serve`, by a thread that has just woken or is about to sleep.
    Idle,
}

pub struct Nic {
    ses: Ses,
    network: Network,
    own_port: Option<PortId>,
    hosts: Hosts,
    functions: Slab<Function>,
    ingress: Ingress,
    screen: Screen,
    batch: Batch,
    /// Only if packets carry the CRC trailer, or some have carried an accelerator's memory.
    sealer: Option<Box<Sealer>>,
    posts: Posts,
    ack_patience: Patience,
    next_chores: Instant,
    /// The sum of the congestion windows, and when to take it again.
    windows: (u64, Instant),
}

impl Nic {
    pub fn new(config: &Config) -> io::Result<Self> {
        let mut network = Network::new(config.link, config.wire)?;
        network.capture = config.capture.as_deref().map(Capture::open).transpose()?;
        let own_port = if config.port == 0 {
            None
        } else {
            Some(network.open_port(config.port)?)
        };
        // The hasher's keys are random, but a forked child has its parent's.
        let seed = RandomState::new().hash_one((std::process::id(), clock::now()));
        let defaults = uet_pds::Config::new(seed);
        let ses = Ses::new(uet_pds::Config {
            timeout: config.timeout,
            // The kernel may charge a packet twice its size, and a peer can have several PDCs.
            max_window: (network.buffer_size / 3).min(defaults.max_window),
            entropies: ENTROPIES,
            ..defaults
        });
        let (landing, unloader) = Landing::new()?;
        Ok(Self {
            screen: Screen::new(&network),
            sealer: (config.wire.protection == Protection::Crc).then(Box::default),
            ses,
            network,
            own_port,
            hosts: Hosts::new(unloader),
            functions: Slab::new(),
            ingress: Ingress::new(landing),
            batch: Batch::default(),
            posts: Posts::default(),
            ack_patience: Patience::default(),
            next_chores: Instant::default(),
            windows: Default::default(),
        })
    }

    /// Adds a function. `bar` is its zeroed register page, then one doorbell page a context.
    pub fn attach(
        &mut self,
        bar: Window,
        host: Box<dyn Host>,
        config: FunctionConfig,
    ) -> FunctionId {
        let id = FunctionId(self.hosts.hosts.insert(host));
        let slot = self
            .functions
            .insert(Function::new(id, bar, config, &self.network));
        debug_assert_eq!(slot, id.0);
        self.mirror_statistics(clock::now());
        id
    }

    /// Removes a function, whose memory is then never touched again. Inline payloads still go.
    pub fn detach(&mut self, id: FunctionId) {
        let (functions, mut machinery) = self.machinery(clock::now());
        functions.remove(id.0).destroy_contexts(&mut machinery);
        self.hosts.hosts.remove(id.0);
    }

    /// Stops a function and tells its driver so, until the driver resets it.
    pub fn fail(&mut self, id: FunctionId) {
        let (functions, mut machinery) = self.machinery(clock::now());
        functions[id.0].fail(&mut machinery);
    }

    /// Detaches every function and closes every port, once peers have what they are owed. That
    /// takes two seconds at most.
    pub fn finish(&mut self) {
        self.run(Turn::Control);
        for id in self
            .functions
            .iter()
            .map(|(_, function)| function.id)
            .collect::<Vec<_>>()
        {
            self.detach(id);
        }
        if let Some(port) = self.own_port.take() {
            self.machinery(clock::now()).1.close_port(port);
        }
        let mut watch = Watch::default();
        loop {
            self.run(Turn::Idle);
            if self.network.ports.is_empty() {
                break;
            }
            watch.clear();
            self.watch(&mut watch);
            watch.sleep();
        }
    }

    /// Whether every object, operation, packet and port has been given back.
    pub fn holds_nothing(&self) -> bool {
        self.network.ports.is_empty() && self.hosts.hosts.is_empty() && self.ses.holds_nothing()
    }

    fn machinery(&mut self, now: Instant) -> (&mut Slab<Function>, Machinery<'_>) {
        let Self {
            ses,
            hosts,
            network,
            own_port,
            functions,
            ..
        } = self;
        (
            functions,
            Machinery {
                now,
                ses,
                hosts,
                network,
                own_port,
            },
        )
    }

    /// Does a bounded amount of work, and says whether there was any.
    #[inline(never)]
    pub fn run(&mut self, turn: Turn) -> bool {
        self.take_turn(turn)
    }

    /// [`Turn::Poll`], compiled into its caller.
    #[inline(always)]
    pub fn poll(&mut self) -> bool {
        self.take_turn(Turn::Poll)
    }

    /// Suits the sockets to the traffic. Call it after a poll that found no work, and only if no
    /// thread sleeps on a [`Watch`] unawares, since packets may come to a new socket from now on.
    #[inline]
    pub fn tune_sockets(&mut self) {
        self.network.seat_partners();
    }

    /// Whether a sender may be waiting for the next receive that is posted.
    #[inline]
    pub fn receives_are_urgent(&self) -> bool {
        self.ses.has_deferred_messages()
    }

    #[inline(always)]
    fn take_turn(&mut self, turn: Turn) -> bool {
        let mut now = clock::now();
        let traffic = self.network.sent.batches + self.network.received.batches;
        if self.vacate_ring(now, turn) {
            now = clock::now();
        }
        let mut worked = false;
        if matches!(turn, Turn::Control | Turn::Serve | Turn::Idle) {
            worked |= self.serve_control(now);
        }
        // Receives can wait until packets are read, which keeps them off a reply's path.
        let fetched = self.fetch(now, turn != Turn::Transmit);
        match turn {
            Turn::Transmit if self.posts.hold_fetched(now, fetched) => {}
            Turn::Receive if self.posts.are_held() || !self.ses.has_output() => {}
            Turn::Transmit | Turn::Receive | Turn::Control => self.send_all(now, AckPolicy::Send),
            Turn::Poll | Turn::Serve | Turn::Idle => {
                self.posts.end_run();
                self.transmit(now, AckPolicy::Send);
                worked |= self.exchange(&mut now, turn);
            }
        }
        worked |= self.publish(now);
        if turn == Turn::Control || turn == Turn::Idle {
            self.close_ports(now);
            self.mirror_statistics(now);
        }
        if turn == Turn::Idle {
            self.network.stop_lingering();
        }
        worked
            || fetched.count > 0
            || traffic != self.network.sent.batches + self.network.received.batches
    }

    /// Takes packets and timers, and sends what they call for.
    #[inline(always)]
    fn exchange(&mut self, now: &mut Instant, turn: Turn) -> bool {
        if turn == Turn::Idle
            || self.next_chores <= *now
            || self.ingress.wants_inspection(&self.ses)
        {
            self.next_chores = *now + CHORE_INTERVAL;
            self.inspect_sockets(*now);
            self.close_ports(*now);
            self.mirror_statistics(*now);
        }
        if turn == Turn::Idle {
            (self.network.ports.iter_mut()).for_each(|(_, port)| port.partner.slept());
        }
        let reader = match turn {
            Turn::Poll => Reader::Application,
            _ => Reader::Nic,
        };
        self.receive(now, reader);
        let completed = self.publish(*now);
        let acks = match turn {
            Turn::Idle => AckPolicy::Flush,
            Turn::Poll
                if completed && self.ses.pds().holds_acks() && self.ack_patience.hold(*now) =>
            {
                AckPolicy::Hold
            }
            _ => AckPolicy::Send,
        };
        self.send_all(*now, acks);
        completed
    }

    fn serve_control(&mut self, now: Instant) -> bool {
        let mut served = false;
        for slot in 0..self.functions.capacity() {
            let Some(function) = self.functions.get(slot) else {
                continue;
            };
            let posted = function.commands_posted();
            if function.has_commands(posted) {
                self.fetch(now, true);
                // What was posted before an endpoint is destroyed gets its chance to leave.
                self.transmit(now, AckPolicy::Send);
            }
            let (functions, mut machinery) = self.machinery(now);
            if functions[slot].serve_control(posted, &mut machinery) {
                self.publish(now);
                self.functions[slot].announce_commands();
                served = true;
            }
        }
        served
    }

    #[inline]
    fn fetch(&mut self, now: Instant, receives: bool) -> Fetched {
        let (mut fetched, mut faulty) = (Fetched::default(), false);
        let mut world = Surroundings {
            hosts: &self.hosts,
            network: &mut self.network,
        };
        for (_, function) in &mut self.functions {
            for context in function.running() {
                if let Err(status) =
                    context.fetch((now, receives), &mut self.ses, &mut world, &mut fetched)
                {
                    (context.fault, faulty) = (Some(status), true);
                }
            }
        }
        if faulty {
            self.stop_faulty(now);
        }
        fetched
    }

    #[cold]
    fn stop_faulty(&mut self, now: Instant) {
        let (functions, mut machinery) = self.machinery(now);
        functions
            .iter_mut()
            .for_each(|(_, function)| function.stop_faulty(&mut machinery));
    }

    /// Sends until the windows are full, and reads in between, since ACKs may stop a message.
    #[inline(always)]
    fn send_all(&mut self, now: Instant, acks: AckPolicy) {
        self.transmit(now, acks);
        if self.ses.has_output() {
            self.send_more(acks);
        }
    }

    #[inline(never)]
    fn send_more(&mut self, acks: AckPolicy) {
        for _ in 1..ROUNDS_PER_TURN {
            if !self.ses.has_output() {
                break;
            }
            let mut now = clock::now();
            self.fetch(now, true);
            self.receive(&mut now, Reader::Nic);
            self.transmit(now, acks);
        }
    }

    #[inline(always)]
    fn transmit(&mut self, now: Instant, acks: AckPolicy) {
        self.posts.release(now);
        if acks != AckPolicy::Hold {
            self.ack_patience.release(now);
        }
        let has_acks =
            acks == AckPolicy::Flush || (acks == AckPolicy::Send && self.ses.pds().holds_acks());
        if has_acks || self.ses.has_output() {
            self.send(now, acks);
        }
    }

    #[inline(never)]
    fn send(&mut self, now: Instant, acks: AckPolicy) {
        if let Some(sealer) = self.sealer.as_deref_mut() {
            self.ses.transmit(now, BURSTS_PER_ROUND, acks, sealer);
            sealer.send(&mut self.batch, &mut self.network, &self.hosts);
        } else {
            let mut link = Transmitter::new(&mut self.batch, &mut self.network, &self.hosts);
            self.ses.transmit(now, BURSTS_PER_ROUND, acks, &mut link);
            link.finish();
            if self.batch.met_accelerator {
                self.sealer = Some(Box::new(Sealer::plain()));
            }
        }
        self.batch
            .faults
            .drain(..)
            .for_each(|blame| self.ses.on_memory_fault(blame));
        let mut world = Surroundings {
            hosts: &self.hosts,
            network: &mut self.network,
        };
        for (path, packet) in self.batch.oversized.drain(..) {
            world.network.forget_routes();
            self.ses
                .on_undeliverable(now, &mut world, &path, &packet, Cause::PathMtu);
        }
        self.ses.catch_up(now, &mut world);
    }

    fn close_ports(&mut self, now: Instant) {
        let is_done = |ses: &Ses, id: PortId, closes_by: Instant| {
            closes_by <= now || !(ses.pds().uses_port(id) || ses.has_output())
        };
        while let Some(id) = self.network.ports.iter().find_map(|(slot, port)| {
            let id = PortId(slot as u16);
            is_done(&self.ses, id, port.closes_by?).then_some(id)
        }) {
            self.unpark(now);
            let mut world = Surroundings {
                hosts: &self.hosts,
                network: &mut self.network,
            };
            self.ses.abort_port(now, &mut world, id);
            self.network.ports.remove(id.0.into());
        }
    }

    #[inline]
    pub fn batches_received(&self) -> u64 {
        self.network.received.batches
    }

    /// Adds the NIC's next deadline to `watch`. Call it after a [`Turn::Idle`].
    pub fn watch_deadline(&self, watch: &mut Watch) {
        let closings = self
            .network
            .ports
            .iter()
            .filter_map(|(_, port)| port.closes_by);
        let deadline = closings.fold(
            self.ses.deadline().min(self.screen.deadline()),
            Instant::min,
        );
        // The last turn may have made room for descriptors after it had fetched.
        let can_fetch = (self.functions.iter()).any(|(_, function)| function.can_fetch(&self.ses));
        if can_fetch || self.ses.has_output() || self.ingress.parked.is_some() {
            watch.limit(Duration::ZERO);
        } else if deadline != Instant::NEVER {
            watch.limit(deadline - clock::now());
        }
    }

    /// Adds the NIC's sockets and its next deadline to `watch`. Call it after a [`Turn::Idle`].
    pub fn watch(&self, watch: &mut Watch) {
        self.watch_deadline(watch);
        for (.., socket) in self.network.sockets() {
            watch.add(socket.as_raw_fd());
        }
    }
}
