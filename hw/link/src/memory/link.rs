//! One NIC's link to a [`MemoryNetwork`].

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use slab::Slab;
use uet_sys::Watch;

use super::{Datagram, MemoryNetwork, Station};
use crate::{
    Counters, Entropy, Instant, Interface, Link, Obstacle, Path, PortId, Properties, Received,
    TxBurst, Unmapped,
};

const FIRST_FREE_PORT: u16 = 32_768;
/// As much as a real link sends between two receives.
const BURSTS_PER_ROUND: usize = 5;
const SPARE_BUFFERS: usize = 64;

pub struct MemoryLink {
    network: MemoryNetwork,
    station: usize,
    properties: Properties,
    ports: Slab<SocketAddr>,
    counters: Counters,
}

impl MemoryLink {
    pub(super) fn new(network: MemoryNetwork, mut properties: Properties) -> Self {
        properties.gathers = false;
        let station = network.state().stations.insert(Station {
            entropies: properties.entropies,
            receive_offload: properties.receive_offload,
            tx_budget: usize::MAX,
            inbox: Default::default(),
        });
        Self {
            network,
            station,
            properties,
            ports: Slab::new(),
            counters: Counters::default(),
        }
    }
}

impl Link for MemoryLink {
    fn properties(&self) -> Properties {
        self.properties
    }

    fn counters(&self) -> Counters {
        self.counters
    }

    fn now(&self) -> Instant {
        self.network.now()
    }

    fn has_carrier(&mut self) -> bool {
        true
    }

    fn open_port(&mut self, number: u16) -> io::Result<(PortId, u16)> {
        self.open_rail_port(self.properties.interface, number)
    }

    fn open_rail_port(&mut self, interface: Interface, number: u16) -> io::Result<(PortId, u16)> {
        let (mut state, span) = (self.network.state(), self.properties.entropies);
        let candidates = match number {
            0 => FIRST_FREE_PORT..=u16::MAX,
            _ => number..=number,
        };
        let address = |number| SocketAddr::new(interface.ip, number);
        let home = candidates.step_by(span.into()).find(|&first| {
            let ends = [Some(first), first.checked_add(span - 1)];
            (ends.iter()).all(|end| end.is_some_and(|end| state.find(address(end)).is_none()))
        });
        let home = address(home.ok_or(io::ErrorKind::AddrInUse)?);
        let port = PortId(self.ports.insert(home) as u16);
        state.ports.insert(home, (self.station, port));
        Ok((port, home.port()))
    }

    fn close_port(&mut self, port: PortId) {
        let mut state = self.network.state();
        state.ports.remove(&self.ports.remove(port.0.into()));
        state.stations[self.station]
            .inbox
            .retain(|(received, _)| match received {
                Received::Burst(burst) => burst.port != port,
                Received::Undeliverable(report) => report.path.local != port,
                Received::Disconnected(path, _) => path.local != port,
                Received::Dropped => false,
            });
    }

    fn mtu_toward(&mut self, peer: SocketAddr) -> Option<u32> {
        let mtu = self.network.state().mtus.get(&peer.ip()).copied();
        mtu.or(Some(self.properties.interface.mtu))
    }

    fn source(&mut self, path: &Path, entropy: Entropy) -> Option<SocketAddr> {
        let home = self.ports.get(path.local.0.into())?;
        let number = home.port() + entropy.0 % self.properties.entropies;
        Some(SocketAddr::new(home.ip(), number))
    }

    fn tx_budget(&self) -> usize {
        (self.network.state().stations[self.station].tx_budget).min(BURSTS_PER_ROUND)
    }

    fn transmit(&mut self, burst: &TxBurst<'_>) -> Result<(), Unmapped> {
        let Some(source) = self.source(burst.path, burst.entropy) else {
            return Ok(());
        };
        (self.counters).count_tx(burst.bytes.len(), burst.segment_size);
        let mut state = self.network.state();
        let budget = &mut state.stations[self.station].tx_budget;
        *budget = budget.saturating_sub(1);
        let mut bytes = state.spare.pop().unwrap_or_default();
        burst.bytes.clone_into(&mut bytes);
        let datagram = Datagram {
            source,
            destination: burst.path.remote,
            traffic_class: 0,
            segment_size: burst.segment_size,
            bytes,
        };
        if let Some(sent) = &mut state.sent {
            sent.push_back(datagram);
        } else if let Err(datagram) = state.deliver(datagram) {
            state.bounce(datagram, Obstacle::PortClosed);
        }
        Ok(())
    }

    fn receive(&mut self, _now: Instant, buffer: &mut [u8]) -> Option<Received> {
        let mut state = self.network.state();
        let (received, bytes) = state.stations[self.station].inbox.pop_front()?;
        buffer[..bytes.len()].copy_from_slice(&bytes);
        if let Received::Burst(burst) = &received {
            self.counters.count_rx(burst);
        }
        if state.spare.len() < SPARE_BUFFERS {
            state.spare.push(bytes);
        }
        Some(received)
    }

    /// Virtual time does not pass in a sleep, so nobody sleeps.
    fn prepare_to_sleep(&mut self, watch: &mut Watch) {
        watch.limit(Duration::ZERO);
    }
}

impl Drop for MemoryLink {
    fn drop(&mut self) {
        let mut state = self.network.state();
        (state.ports).retain(|_, (station, _)| *station != self.station);
        state.stations.remove(self.station);
    }
}
