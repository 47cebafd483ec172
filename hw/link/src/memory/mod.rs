//! A network inside one process, in virtual time, for simulators, fuzzers and benchmarks.
//!
//! Entropy value `e` of home port `p` leaves from port `p + e`. A link with
//! [`Properties::receive_offload`] joins the packets that wait for it into bursts.

mod link;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub use link::MemoryLink;
use slab::Slab;

use crate::{
    Instant, MAX_BURST_BYTES, MAX_BURST_PACKETS, Obstacle, Path, PortId, Properties, Received,
    RxBurst, Undeliverable,
};

/// A burst on its way.
#[derive(Clone, Debug)]
pub struct Datagram {
    pub source: SocketAddr,
    pub destination: SocketAddr,
    /// The IP header's DSCP and ECN bits.
    pub traffic_class: u8,
    /// The size of each packet but the last.
    pub segment_size: usize,
    pub bytes: Vec<u8>,
}

/// The network's end of one link.
struct Station {
    entropies: u16,
    receive_offload: bool,
    tx_budget: usize,
    inbox: VecDeque<(Received, Vec<u8>)>,
}

/// Whether the packets of `next` can follow those of `last` in one burst.
fn can_join(last: &RxBurst, next: &RxBurst) -> bool {
    let flow = |burst: &RxBurst| (burst.source, burst.destination, burst.traffic_class);
    let size = last.segment_size;
    flow(last) == flow(next)
        && last.len > 0
        && last.len.is_multiple_of(size)
        && next.len > 0
        && (next.segment_size == size || next.len <= size.min(next.segment_size))
        && last.len + next.len <= MAX_BURST_BYTES.min(MAX_BURST_PACKETS * size)
}

#[derive(Default)]
struct State {
    stations: Slab<Station>,
    /// The station and the id of each home port.
    ports: BTreeMap<SocketAddr, (usize, PortId)>,
    mtus: HashMap<IpAddr, u32>,
    /// What has been sent and not taken. None if it is delivered at once.
    sent: Option<VecDeque<Datagram>>,
    /// Buffers for reuse, so that the steady state allocates nothing.
    spare: Vec<Vec<u8>>,
}

impl State {
    /// The station and the home port that an address belongs to.
    fn find(&mut self, address: SocketAddr) -> Option<(&mut Station, PortId)> {
        let (home, &(station, port)) = self.ports.range(..=address).next_back()?;
        let station = &mut self.stations[station];
        let is_its = home.ip() == address.ip() && address.port() - home.port() < station.entropies;
        is_its.then_some((station, port))
    }

    fn deliver(&mut self, datagram: Datagram) -> Result<(), Datagram> {
        let Some((station, port)) = self.find(datagram.destination) else {
            return Err(datagram);
        };
        let burst = RxBurst {
            port,
            source: datagram.source,
            destination: datagram.destination,
            traffic_class: datagram.traffic_class,
            len: datagram.bytes.len(),
            segment_size: datagram.segment_size.max(1),
            may_overtake: false,
            echo: None,
        };
        match station.inbox.back_mut() {
            Some((Received::Burst(last), bytes))
                if station.receive_offload && can_join(last, &burst) =>
            {
                last.len += burst.len;
                bytes.extend_from_slice(&datagram.bytes);
            }
            _ => (station.inbox).push_back((Received::Burst(burst), datagram.bytes)),
        }
        Ok(())
    }

    fn bounce(&mut self, datagram: Datagram, obstacle: Obstacle) {
        if let Some((station, local)) = self.find(datagram.source) {
            let remote = datagram.destination;
            let report = Undeliverable {
                path: Path::new(local, remote),
                obstacle,
                len: datagram.bytes.len().min(datagram.segment_size),
            };
            (station.inbox).push_back((Received::Undeliverable(report), datagram.bytes));
        }
    }
}

/// A handle on a network. Its clock moves only when it is set.
#[derive(Clone, Default)]
pub struct MemoryNetwork(Arc<(AtomicU64, Mutex<State>)>);

impl MemoryNetwork {
    /// A network that delivers each burst as it is sent.
    pub fn direct() -> Self {
        Self::default()
    }

    /// A network whose owner [takes](Self::take_sent) each burst and decides what becomes of it.
    pub fn manual() -> Self {
        let network = Self::default();
        network.state().sent = Some(VecDeque::new());
        network
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.1.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn link(&self, properties: Properties) -> MemoryLink {
        MemoryLink::new(self.clone(), properties)
    }

    pub fn now(&self) -> Instant {
        Instant(self.0.0.load(Ordering::Relaxed))
    }

    pub fn set_time(&self, now: Instant) {
        self.0.0.store(now.0, Ordering::Relaxed);
    }

    /// Sets the MTU that routes to `ip` report, in place of their own interface's.
    pub fn set_mtu_toward(&self, ip: IpAddr, mtu: u32) {
        self.state().mtus.insert(ip, mtu);
    }

    /// Sets how many more bursts the link with this port will send. At first there is no limit.
    pub fn set_tx_budget(&self, port: SocketAddr, bursts: usize) {
        if let Some((station, _)) = self.state().find(port) {
            station.tx_budget = bursts;
        }
    }

    /// How many bursts and reports wait for the link with this port.
    pub fn queued(&self, port: SocketAddr) -> usize {
        (self.state().find(port)).map_or(0, |(station, _)| station.inbox.len())
    }

    pub fn take_sent(&self) -> Option<Datagram> {
        self.state().sent.as_mut()?.pop_front()
    }

    /// Queues a burst at its destination, or gives it back if that port is closed.
    pub fn deliver(&self, datagram: Datagram) -> Result<(), Datagram> {
        self.state().deliver(datagram)
    }

    /// Tells a burst's sender that its first packet cannot be delivered.
    pub fn bounce(&self, datagram: Datagram, obstacle: Obstacle) {
        self.state().bounce(datagram, obstacle);
    }
}
