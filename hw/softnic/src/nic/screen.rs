//! What stands between a socket and the transport: injected faults, then the trailer's check.

use std::net::SocketAddr;

use smallvec::SmallVec;
use uet_pds::{Arrival, Cause, Entropy, Instant, PacketSink};
use uet_ses::Ses;
use zerocopy::IntoBytes;

use super::Nic;
use crate::Protection;
use crate::faults::{Injector, Origin};
use crate::function::Surroundings;
use crate::net::{Batch, Network, Received, Transmitter};
use crate::protection::{Route, mismatch};

type Packets<'a> = SmallVec<[&'a [u8]; 64]>;

pub(super) struct Screen {
    injector: Option<Box<Injector>>,
    sees_everything: bool,
    /// Packets with a wrong trailer, or with one where none was expected.
    pub drop_crc: u64,
}

impl Screen {
    pub fn new(network: &Network) -> Self {
        let (faults, protection) = (network.options.faults, network.options.protection);
        Self {
            injector: faults.any().then(|| Box::new(Injector::new(faults))),
            sees_everything: faults.any() || protection != Protection::None,
            drop_crc: 0,
        }
    }

    #[inline]
    pub fn sees_everything(&self) -> bool {
        self.sees_everything
    }

    /// Whether a batch must go through [`Nic::screen_batch`].
    #[inline]
    pub fn wants(&self, batch: &[u8]) -> bool {
        self.sees_everything || mismatch::may_be_first(batch)
    }

    /// When [`Nic::take_late_packets`] is next needed.
    #[inline]
    pub fn deadline(&self) -> Instant {
        (self.injector.as_ref()).map_or(Instant::NEVER, |injector| injector.deadline())
    }
}

/// The parts of the NIC that screened packets go to.
struct Screening<'a> {
    screen: &'a mut Screen,
    ses: &'a mut Ses,
    batch: &'a mut Batch,
    world: Surroundings<'a>,
}

impl Nic {
    /// With the ingress buffer.
    fn screening(&mut self) -> (Screening<'_>, &mut [u8]) {
        let screening = Screening {
            screen: &mut self.screen,
            ses: &mut self.ses,
            batch: &mut self.batch,
            world: Surroundings {
                hosts: &self.hosts,
                network: &mut self.network,
            },
        };
        (screening, &mut self.ingress.buffer)
    }

    /// Takes the batch that lies in the ingress buffer.
    #[inline(never)]
    pub(super) fn screen_batch(&mut self, now: Instant, origin: Origin, received: &Received) {
        let (mut screening, buffer) = self.screening();
        let batch = &mut buffer[..received.len];
        let has_crc = screening.protection() == Protection::Crc && origin.arrival.trim.is_none();
        let mut injector = screening.screen.injector.as_mut();
        let passed: SmallVec<[bool; 64]> = (batch.chunks_mut(received.segment))
            .map(|packet| (injector.as_mut()).is_none_or(|i| i.pass(now, origin, packet, has_crc)))
            .collect();
        let packets = batch.chunks(received.segment).zip(passed);
        let packets = packets.filter_map(|(packet, passed)| passed.then_some(packet));
        screening.deliver(now, &origin, batch, packets.collect());
    }

    #[cold]
    pub(super) fn take_late_packets(&mut self, now: Instant) {
        let (mut screening, _) = self.screening();
        while let Some((origin, packet)) =
            (screening.screen.injector.as_mut()).and_then(|injector| injector.take_due(now))
        {
            // Its port may have closed meanwhile.
            let network = &screening.world.network;
            if network.socket(origin.arrival.port, 0).is_some() {
                screening.deliver(now, &origin, &packet, Packets::from_slice(&[&packet]));
            }
        }
    }
}

impl Screening<'_> {
    fn protection(&self) -> Protection {
        self.world.network.options.protection
    }

    fn deliver<'a>(
        &mut self,
        now: Instant,
        from: &Origin,
        batch: &'a [u8],
        mut packets: Packets<'a>,
    ) {
        let route = Route {
            source: from.arrival.source,
            destination: SocketAddr::new(self.world.network.link.ip, from.socket_port),
        };
        let refused = match self.protection() {
            // It has lost any trailer, and only its header is used.
            _ if from.arrival.trim.is_some() => None,
            Protection::Crc => self.remove_trailers(now, &from.arrival, &route, &mut packets),
            Protection::None => self.refuse_trailers(now, &from.arrival, &route, &mut packets),
        };
        if let Some(notice) = refused.and_then(|p| mismatch::notice(self.protection(), &route, p)) {
            let mut link = Transmitter::new(self.batch, self.world.network, self.world.hosts);
            link.begin(&from.arrival.path(), Entropy::HOME);
            link.put(&notice);
            link.end();
            link.finish();
        }
        self.ses.receive(
            now,
            &mut self.world,
            &from.arrival,
            batch,
            packets.iter().copied(),
        );
    }

    /// Drops the packets whose trailer is wrong, and returns one of them.
    fn remove_trailers<'a>(
        &mut self,
        now: Instant,
        arrival: &Arrival,
        route: &Route,
        packets: &mut Packets<'a>,
    ) -> Option<&'a [u8]> {
        let mut refused = None;
        packets.retain(|packet| {
            let Some(body) = route.unseal(packet) else {
                self.screen.drop_crc += 1;
                refused = Some(*packet);
                return false;
            };
            *packet = body;
            !self.take_notice(now, arrival, body)
        });
        refused
    }

    /// Drops the packets if they have trailers, and returns one of them.
    fn refuse_trailers<'a>(
        &mut self,
        now: Instant,
        arrival: &Arrival,
        route: &Route,
        packets: &mut Packets<'a>,
    ) -> Option<&'a [u8]> {
        // A batch has one sender, so one packet speaks for all.
        let first = packets.iter().find(|p| mismatch::may_be_first(p))?;
        let body = route.unseal(first)?;
        self.screen.drop_crc += packets.len() as u64;
        packets.clear();
        self.take_notice(now, arrival, body);
        Some(body)
    }

    /// Returns whether `packet`, whose trailer was right, is a notice.
    fn take_notice(&mut self, now: Instant, arrival: &Arrival, packet: &[u8]) -> bool {
        let Some(notice) = mismatch::parse_notice(packet) else {
            return false;
        };
        if notice.theirs != self.protection() {
            let (path, quote) = (arrival.path(), notice.refused.as_bytes());
            self.ses
                .on_undeliverable(now, &mut self.world, &path, quote, Cause::Protection);
        }
        true
    }
}
