//! Links that stand in front of another.

use std::io;
use std::net::{IpAddr, SocketAddr};

use uet_sys::Watch;

use crate::{
    Counters, Entropy, Instant, Interface, Link, Path, PortId, Properties, Received, RxBurst,
    TxBurst, Unmapped,
};

/// Sees or changes what crosses the `inner` link.
pub trait Wrapper: Send + Sized + 'static {
    /// It needs every byte of a burst at hand, so nothing is gathered.
    const READS_TX_BYTES: bool = false;
    const LOSES_PACKETS: bool = false;

    fn transmit(&mut self, inner: &mut dyn Link, burst: &TxBurst<'_>) -> Result<(), Unmapped> {
        inner.transmit(burst)
    }

    fn receive(
        &mut self,
        inner: &mut dyn Link,
        now: Instant,
        buffer: &mut [u8],
    ) -> Option<Received>;

    fn close_port(&mut self, _port: PortId) {}

    /// When it next has something to receive of its own.
    fn deadline(&self) -> Instant {
        Instant::NEVER
    }

    fn wrap(self, inner: Box<dyn Link>) -> Box<dyn Link> {
        Box::new(Wrapped {
            wrapper: self,
            inner,
        })
    }
}

struct Wrapped<W> {
    wrapper: W,
    inner: Box<dyn Link>,
}

impl<W: Wrapper> Link for Wrapped<W> {
    fn properties(&self) -> Properties {
        let mut properties = self.inner.properties();
        properties.gathers &= !W::READS_TX_BYTES;
        properties
    }

    fn counters(&self) -> Counters {
        self.inner.counters()
    }

    fn now(&self) -> Instant {
        self.inner.now()
    }

    fn has_carrier(&mut self) -> bool {
        self.inner.has_carrier()
    }

    fn open_port(&mut self, number: u16) -> io::Result<(PortId, u16)> {
        self.inner.open_port(number)
    }

    fn open_wildcard_port(&mut self, number: u16) -> io::Result<(PortId, u16)> {
        self.inner.open_wildcard_port(number)
    }

    fn open_rail_port(&mut self, interface: Interface, number: u16) -> io::Result<(PortId, u16)> {
        self.inner.open_rail_port(interface, number)
    }

    fn close_port(&mut self, port: PortId) {
        self.wrapper.close_port(port);
        self.inner.close_port(port);
    }

    fn stop_sharing_memory(&mut self, port: PortId) {
        self.inner.stop_sharing_memory(port);
    }

    fn shares_memory_along(&self, path: &Path) -> bool {
        self.inner.shares_memory_along(path)
    }

    fn mtu_toward(&mut self, peer: SocketAddr) -> Option<u32> {
        self.inner.mtu_toward(peer)
    }

    fn lossless_window(&mut self, path: &Path) -> Option<u32> {
        (self.inner.lossless_window(path)).filter(|_| !W::LOSES_PACKETS)
    }

    fn is_standard(&self, path: &Path) -> bool {
        self.inner.is_standard(path)
    }

    fn source(&mut self, path: &Path, entropy: Entropy) -> Option<SocketAddr> {
        self.inner.source(path, entropy)
    }

    fn destination(&self, path: &Path) -> SocketAddr {
        self.inner.destination(path)
    }

    fn is_stopped(&mut self, path: &Path) -> bool {
        self.inner.is_stopped(path)
    }

    fn stop_using_ecn(&mut self, peer: IpAddr) {
        self.inner.stop_using_ecn(peer);
    }

    fn tx_budget(&self) -> usize {
        self.inner.tx_budget()
    }

    fn is_backlogged(&mut self) -> bool {
        self.inner.is_backlogged()
    }

    fn sends_cheaply(&self) -> bool {
        self.inner.sends_cheaply()
    }

    fn transmit(&mut self, burst: &TxBurst<'_>) -> Result<(), Unmapped> {
        self.wrapper.transmit(&mut *self.inner, burst)
    }

    fn receive(&mut self, now: Instant, buffer: &mut [u8]) -> Option<Received> {
        self.wrapper.receive(&mut *self.inner, now, buffer)
    }

    fn on_authenticated(&mut self, burst: &RxBurst) {
        self.inner.on_authenticated(burst);
    }

    fn scan(&mut self) {
        self.inner.scan();
    }

    fn prepare_to_sleep(&mut self, watch: &mut Watch) {
        self.inner.prepare_to_sleep(watch);
        if self.wrapper.deadline() != Instant::NEVER {
            watch.limit(self.wrapper.deadline() - self.now());
        }
    }
}
