//! A stream of padding, with the NIC's own link, congestion control and choice of routes.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use uet_link::udp::UdpLink;
use uet_link::{Entropy, Instant, Link, Path, Received, TxBurst};
use uet_pds::{
    AckPolicy, Arrival, Cause, Chunk, Config, Delivery, DeliveryHeader, Handle, IncomingPackets,
    Message, Mode, OutgoingPackets, PacketSink, PacketSource, PathLimits, PdcHandle, Pds,
    RetrySafety, Upper, Verdict,
};
use uet_softnic::protection::{Flow, Overhead, Passed, Protection};
use uet_sys::Watch;
use uet_wire::pds::{Header, NextHeader};

use super::Course;

const MESSAGE: Message = Message {
    handle: Handle(0),
    offset: 0,
    length: 1 << 30,
    next_header: NextHeader::NONE,
    header_size: 0,
    has_payload: true,
    awaited: true,
};

pub struct Throughput {
    pub bits_per_second: f64,
    pub resends: u64,
}

#[derive(Default)]
struct Stream {
    acknowledged: u64,
    /// Messages that have not ended.
    open: u32,
    is_over: bool,
    failure: Option<Cause>,
}

struct Wire {
    link: UdpLink,
    protection: Option<Box<dyn Protection>>,
    overhead: Overhead,
    outgoing: Vec<u8>,
    incoming: Vec<u8>,
}

pub fn measure(course: &Course, payload: u16, duration: Duration) -> Result<Throughput> {
    let mut link = UdpLink::new(course.interface, course.wire.dscp.data, course.wire.ports)?;
    let (local, number) = link.open_port(0).context("cannot open a UDP port")?;
    let (start, properties) = (link.now(), link.properties());
    let defaults = Config::new(uet_sys::random_secret()?[0]);
    let mut pds = Pds::new(Config {
        timeout: course.timeout,
        max_window: defaults.max_window.min(properties.queue_bytes),
        entropies: defaults.entropies.min(properties.entropies),
        ..defaults
    });
    pds.set_port_number(local, number);
    let path = Path {
        domain: course.domain,
        ..Path::new(local, course.peer)
    };
    let pdc = (pds.open(start, path, Mode::Rud)).context("no PDC is free")?;
    pds.set_limits(pdc, PathLimits::lossy(payload));
    let (mut wire, mut stream) = (Wire::new(link, course)?, Stream::default());
    let mut now = start;
    while now - start < duration || stream.acknowledged == 0 {
        if stream.open < 2 {
            pds.submit(now, pdc, MESSAGE);
            stream.open += 1;
        }
        now = wire.step(&mut pds, &mut stream);
        if let Some(cause) = stream.failure {
            bail!("the connection failed under load ({cause:?}), though single packets pass");
        } else if stream.acknowledged == 0 && now - start > course.timeout {
            bail!("no packet of a stream arrives, though single ones do");
        }
    }
    let throughput = Throughput {
        bits_per_second: stream.acknowledged as f64 * 8.0 / (now - start).as_secs_f64(),
        resends: pds.counters().resends,
    };
    stream.is_over = true;
    pds.drain(now, pdc, &mut stream);
    let deadline = now + course.timeout;
    while pds.open_pdcs() > 0 && wire.step(&mut pds, &mut stream) < deadline {}
    Ok(throughput)
}

impl Wire {
    fn new(link: UdpLink, course: &Course) -> Result<Self> {
        Ok(Self {
            link,
            overhead: course.wire.protection.overhead(),
            protection: course.protection()?,
            outgoing: Vec::new(),
            incoming: vec![0; 1 << 16],
        })
    }

    /// Sends what may be sent, or else sleeps, and takes what has come. Returns the time.
    fn step(&mut self, pds: &mut Pds, stream: &mut Stream) -> Instant {
        let now = self.link.now();
        if pds.has_output() {
            pds.transmit(now, self.link.tx_budget(), AckPolicy::Send, stream, self);
        } else {
            let mut watch = Watch::default();
            watch.limit(pds.deadline() - now);
            self.link.prepare_to_sleep(&mut watch);
            watch.sleep();
            self.link.scan();
        }
        let now = self.link.now();
        self.receive(now, pds, stream);
        pds.on_timeout(now, stream);
        now
    }

    fn receive(&mut self, now: Instant, pds: &mut Pds, stream: &mut Stream) {
        while let Some(received) = self.link.receive(now, &mut self.incoming) {
            let Received::Burst(burst) = received else {
                continue;
            };
            let flow = Flow {
                source: burst.source,
                destination: burst.destination,
            };
            let mut arrival = Arrival {
                marked: burst.is_marked(),
                ..Arrival::new(burst.port, burst.source)
            };
            for packet in self.incoming[..burst.len].chunks_mut(burst.segment_size.max(1)) {
                match (self.protection.as_mut()).map(|it| it.open(&flow, packet, packet.len())) {
                    Some(Passed { len: 0, .. }) => continue,
                    Some(passed) => (arrival.domain, arrival.stamp) = (passed.domain, passed.stamp),
                    None => {}
                }
                if let Ok((header, body)) = Header::parse(self.overhead.strip(packet)) {
                    pds.receive(now, &arrival, header, body, &mut std::iter::empty(), stream);
                }
            }
        }
    }

    /// Sends the packets in `outgoing`.
    fn flush(&mut self, path: &Path, entropy: Entropy, segment_size: usize) {
        if let Some(protection) = &mut self.protection
            && let Some(source) = self.link.source(path, entropy)
        {
            let destination = path.remote;
            let flow = Flow {
                source,
                destination,
            };
            if !protection.seal(&flow, path.domain, &mut self.outgoing, segment_size) {
                return self.outgoing.clear();
            }
        }
        // It gathers nothing, so it cannot fail.
        let _ = (self.link).transmit(&TxBurst::new(path, entropy, &self.outgoing, segment_size));
        self.outgoing.clear();
    }
}

impl PacketSink for Wire {
    fn send(&mut self, path: &Path, entropy: Entropy, parts: &[&[u8]]) {
        self.overhead.append(&mut self.outgoing, parts, 0);
        self.flush(path, entropy, self.outgoing.len());
    }
}

impl PacketSource<Wire> for Stream {
    fn is_abandoned(&self, _: Handle) -> bool {
        self.is_over
    }

    fn fill(&mut self, burst: &OutgoingPackets<'_, impl DeliveryHeader>, wire: &mut Wire) {
        let mut segment_size = None;
        for (header, chunk) in (0..burst.count).map(|index| burst.packet(index)) {
            let length = if chunk.abandoned { 0 } else { chunk.length };
            let padding = header.payload(0..length as usize).len();
            (wire.overhead).append(&mut wire.outgoing, &[header.as_bytes()], padding);
            segment_size.get_or_insert(wire.outgoing.len());
        }
        wire.flush(burst.path, burst.entropy, segment_size.unwrap_or(1));
    }
}

impl Upper for Stream {
    fn deliver<'a>(
        &mut self,
        _: Delivery<'_>,
        burst: &mut IncomingPackets<'a, '_, impl Iterator<Item = &'a [u8]> + Clone>,
    ) {
        burst.judge_each(|_, _| Verdict::Malformed);
    }

    fn response(&mut self, _: Chunk, _: NextHeader, _: &[u8]) {}

    fn acknowledged(&mut self, chunk: Chunk) {
        self.acknowledged += u64::from(chunk.length);
        self.open -= u32::from(chunk.last);
    }

    fn failed(&mut self, _: Handle, _: RetrySafety) {}

    fn expects(&self, _: PdcHandle) -> bool {
        false
    }

    fn closed(&mut self, _: PdcHandle, cause: Option<Cause>) {
        self.failure = cause;
    }
}
