//! All the PDCs of one NIC. Receiving is in `ingress`, sending in `egress`, `controls` and `acks`,
//! and timers in `lifetime`.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::time::Duration;

use hashbrown::HashMap;
use uet_wire::pds::{Destination, Header};
use uet_wire::{PdcId, Psn};

use crate::acks::Outbox;
use crate::credit::Credit;
use crate::fragments::Reassembly;
use crate::pdc::{Pdc, Role};
use crate::receiver::Urgency;
use crate::reorder::ReorderBuffer;
use crate::secure::Challenges;
use crate::table::{MAX_PDCS, Table};
use crate::timers::Timers;
use crate::{
    CongestionControl, Instant, Message, Mode, NetworkProfile, Path, PathLimits, PdcHandle, PortId,
};
use uet_link::nanos;

/// What the sublayer is told about its host and its network.
#[derive(Clone, Debug)]
pub struct Config {
    /// How long a peer may be silent while it owes an answer.
    pub timeout: Duration,
    /// How long it may be stopped beyond that, as in a debugger.
    pub longest_stop: Duration,
    /// How long an unused PDC stays open.
    pub idle_close: Duration,
    /// The most bytes in flight on one PDC, while all of them may be waiting at its peer.
    pub max_window: u32,
    /// The most bytes held for early ROD packets, over all PDCs.
    pub max_held: usize,
    /// How many entropy values the link offers, the home port's included.
    pub entropies: u16,
    pub network: NetworkProfile,
    pub congestion: CongestionControl,
    /// Seeds PDC ids and Start_PSNs, which must differ from one run of a process to the next.
    pub seed: u64,
    /// Where Start_PSNs are drawn from. Only a test of wrap-around narrows it.
    pub start_psns: RangeInclusive<u32>,
}

impl Config {
    pub fn new(seed: u64) -> Self {
        Self {
            timeout: Duration::from_secs(30),
            longest_stop: Duration::from_secs(3600),
            idle_close: Duration::from_secs(10),
            max_window: 2 << 20,
            max_held: 32 << 20,
            entropies: uet_link::ENTROPIES,
            network: NetworkProfile::SOCKETS,
            congestion: CongestionControl::default(),
            seed,
            start_psns: 0..=u32::MAX,
        }
    }

    /// The entropy values to use until the routes prove to take several paths. On sockets each
    /// costs a descriptor.
    pub(crate) fn first_entropies(&self) -> u16 {
        match self.network.is_known() {
            true => self.entropies.max(1),
            false => self.entropies.clamp(1, 8),
        }
    }

    /// How long a target keeps an unused PDC. By then a live initiator has closed it or given it up.
    pub(crate) fn target_idle_close(&self) -> Duration {
        self.idle_close + 2 * self.timeout
    }

    /// The longest time between two looks at a peer.
    pub fn watch_interval(&self) -> Duration {
        Duration::from_nanos(self.watch_nanos())
    }

    pub(crate) fn watch_nanos(&self) -> u64 {
        (nanos(self.timeout) / 16).min(1_000_000_000)
    }
}

/// Event counts.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counters {
    pub tx_acks: u64,
    pub tx_nacks: u64,
    pub rx_nacks: u64,
    pub resends: u64,
    pub probes: u64,
    pub timeouts: u64,
    pub drop_duplicate: u64,
    pub drop_malformed: u64,
    pub drop_stale: u64,
    pub drop_no_resource: u64,
    pub pdc_failures: u64,
}

/// The packet delivery sublayer of one NIC.
pub struct Pds {
    pub(crate) config: Config,
    pub(crate) table: Table,
    pub(crate) timers: Timers,
    pub(crate) reorder: ReorderBuffer,
    pub(crate) port_numbers: HashMap<PortId, u16>,
    /// Since when each home port has certainly been this NIC's.
    pub(crate) ports_held_since: HashMap<PortId, Instant>,
    pub(crate) reassembly: Reassembly,
    pub(crate) challenges: Challenges,
    pub(crate) credit: Credit,
    /// When credit may next be granted without a packet having come.
    pub(crate) credit_deadline: Instant,

    /// PDCs with something to send, served in turn.
    pub(crate) ready: VecDeque<PdcHandle>,
    pub(crate) outbox: Outbox,
    pub(crate) is_backlogged: bool,
    pub(crate) rng: fastrand::Rng,
    pub(crate) counters: Counters,
}

impl Pds {
    pub fn new(config: Config) -> Self {
        Self {
            table: Table::default(),
            timers: Timers::default(),
            reorder: ReorderBuffer::new(config.max_held),
            reassembly: Reassembly::default(),
            challenges: Challenges::new(config.seed),
            credit: Credit::default(),
            credit_deadline: Instant::NEVER,
            port_numbers: HashMap::new(),
            ports_held_since: HashMap::new(),
            ready: VecDeque::new(),
            outbox: Outbox::default(),
            is_backlogged: false,
            rng: fastrand::Rng::with_seed(config.seed),
            counters: Counters::default(),
            config,
        }
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Must precede the first PDC of a home port.
    pub fn set_port_number(&mut self, port: PortId, number: u16) {
        self.port_numbers.insert(port, number);
    }

    /// Must follow each opening of a home port. A later call does no harm.
    pub fn on_port_held(&mut self, now: Instant, port: PortId) {
        self.ports_held_since.insert(port, now);
    }

    /// Says whether this host's own transmit queue is too long, which is congestion as a mark is.
    pub fn set_backlogged(&mut self, is_backlogged: bool) {
        self.is_backlogged = is_backlogged;
    }

    pub fn counters(&self) -> &Counters {
        &self.counters
    }

    pub fn open_pdcs(&self) -> usize {
        self.table.len()
    }

    pub fn free_pdcs(&self) -> usize {
        MAX_PDCS - self.table.len()
    }

    /// Whether memory allows this NIC to open a PDC. [`Self::open`] does not ask, since an operation
    /// that has come so far can only fail.
    #[inline]
    pub fn has_memory_for_pdc(&self) -> bool {
        self.table.has_memory(0)
    }

    /// Whether no packet, response or message is held.
    pub fn is_idle(&self) -> bool {
        self.reorder.is_empty() && self.table.iter().all(|(_, pdc)| pdc.sender.is_idle())
    }

    /// When [`Self::on_timeout`] is next needed.
    #[inline]
    pub fn deadline(&self) -> Instant {
        self.timers.earliest().min(self.credit_deadline)
    }

    /// Opens a PDC as its initiator, unless there are too many. Nothing is sent yet.
    pub fn open(&mut self, now: Instant, path: Path, mode: Mode) -> Option<PdcHandle> {
        // Under TSS the target chooses, and this one only tells which syn its challenge answers.
        let start = Psn(match path.domain.is_secure() {
            true => self.rng.u32(..),
            false => self.rng.u32(self.config.start_psns.clone()),
        });
        let mut pdc = Pdc::new(now, Role::Initiator, mode, path, start, &self.config);
        if pdc.is_secure() {
            pdc.sender.await_challenge();
        }
        self.insert(pdc)
    }

    pub(crate) fn insert(&mut self, pdc: Pdc) -> Option<PdcHandle> {
        let handle = self.table.insert(pdc, &mut self.rng)?;
        self.reschedule(handle);
        Some(handle)
    }

    pub fn path(&self, pdc: PdcHandle) -> Path {
        self.table[pdc].path
    }

    /// The path of the open PDC that a packet names as its destination.
    #[inline]
    pub fn path_of(&self, packet: &[u8]) -> Option<Path> {
        let destination = match Header::parse(packet).ok()?.0 {
            Header::Request(request, _) => request.destination(),
            Header::Control(control) => control.request.destination(),
            Header::Ack(ack, ..) => Destination::Open(PdcId(ack.dpdcid.get())),
            Header::Nack(nack) => Destination::Open(PdcId(nack.dpdcid.get())),
            Header::Rudi(_) | Header::Uud(_) => return None,
        };
        match destination {
            Destination::Open(id) => self.table.by_id(id).map(|pdc| self.path(pdc)),
            Destination::Syn { .. } => None,
        }
    }

    /// The payload bytes in each packet, or 0 if that has not been set.
    pub fn payload_size(&self, pdc: PdcHandle) -> u16 {
        self.table[pdc].sender.mtu.route
    }

    /// The same, or less while larger packets are being lost.
    #[inline]
    pub fn current_payload_size(&self, now: Instant, pdc: PdcHandle) -> u16 {
        self.table[pdc].sender.mtu.payload_size(now)
    }

    /// Whether a PDC has a message that is not yet acknowledged.
    pub fn is_sending(&self, pdc: PdcHandle) -> bool {
        !self.table[pdc].sender.is_idle()
    }

    /// The bytes that a PDC may have in flight.
    pub fn window(&self, pdc: PdcHandle) -> u32 {
        self.table[pdc].sender.congestion.window()
    }

    /// None until one has been measured.
    pub fn shortest_round_trip(&self, pdc: PdcHandle) -> Option<Duration> {
        self.table[pdc].sender.rtt.shortest
    }

    /// The congestion windows of the PDCs that have something to send.
    pub fn windows(&self) -> impl Iterator<Item = u32> {
        let senders = self.table.iter().map(|(_, pdc)| &pdc.sender);
        senders
            .filter(|sender| !sender.is_idle())
            .map(|sender| sender.congestion.window())
    }

    /// Must precede the PDC's first message.
    pub fn set_limits(&mut self, pdc: PdcHandle, limits: PathLimits) {
        let pdc = &mut self.table[pdc];
        pdc.is_standard |= limits.is_standard;
        pdc.sender.mtu.route = limits.payload_size;
        if let Some(window) = limits.lossless_window {
            pdc.sender.congestion.fix_window(window);
        }
    }

    /// Queues a request on an initiator's PDC, or read data on a target's.
    #[inline(always)]
    pub fn submit(&mut self, now: Instant, handle: PdcHandle, message: Message) {
        let pdc = &mut self.table[handle];
        debug_assert!(pdc.sender.mtu.route > 0);
        if pdc.sender.is_idle() {
            pdc.restart_silence(now);
            pdc.progressed(now);
        }
        pdc.sender.submit(message);
        Self::list_if_ready(&mut self.ready, handle, pdc);
    }

    /// Lists a PDC for sending if it has output.
    #[inline]
    pub(crate) fn schedule(&mut self, handle: PdcHandle) {
        Self::list_if_ready(&mut self.ready, handle, &mut self.table[handle]);
    }

    #[inline(always)]
    fn list_if_ready(ready: &mut VecDeque<PdcHandle>, handle: PdcHandle, pdc: &mut Pdc) {
        if !pdc.scheduled && pdc.has_output() {
            pdc.scheduled = true;
            ready.push_back(handle);
        }
    }

    /// Follows any event that may have given a PDC output or an earlier deadline.
    pub(crate) fn reschedule(&mut self, handle: PdcHandle) {
        let pdc = &mut self.table[handle];
        Self::list_if_ready(&mut self.ready, handle, pdc);
        self.timers.fire_by(handle, pdc.deadline(&self.config));
    }

    #[inline]
    pub(crate) fn want_ack(&mut self, now: Instant, handle: PdcHandle, urgency: Urgency) {
        if urgency > self.table[handle].receiver.ack.urgency {
            self.raise_ack_urgency(now, handle, urgency);
        }
    }

    fn raise_ack_urgency(&mut self, now: Instant, handle: PdcHandle, urgency: Urgency) {
        let receiver = &mut self.table[handle].receiver;
        receiver.ack.urgency = urgency;
        match urgency {
            Urgency::None => {}
            Urgency::Delayed => {
                receiver.ack.due_at = now + self.config.network.ack_delay;
                self.timers.fire_by(handle, receiver.deadline());
                if !std::mem::replace(&mut receiver.listed, true) {
                    self.outbox.acks_delayed.push(handle);
                }
            }
            Urgency::Soon | Urgency::Requested => {
                self.outbox.acks_soon.push(handle);
                self.outbox.is_requested |= urgency == Urgency::Requested;
            }
            Urgency::Now => self.outbox.acks_now.push(handle),
        }
    }
}
