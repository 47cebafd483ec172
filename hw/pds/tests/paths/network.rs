//! Senders that always have a message, and one receiver, behind queues that drop and never mark.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::ops::Range;
use std::time::Duration;

use uet_pds::*;
use uet_wire::pds::{Header, NextHeader};

const PAYLOAD: u16 = 8192;
/// The headers of UDP, IP and Ethernet, and that of SES too.
const FRAMING: usize = 42;
const OVERHEAD: u32 = FRAMING as u32 + 44;
static BODY: [u8; 2 * PAYLOAD as usize] = [0; _];
/// Half of Linux's default socket buffer.
pub const SOCKET_WINDOW: u32 = 212_992;
/// What a host spends on a burst.
const BURST_TIME: Duration = Duration::from_micros(15);
const RECEIVER: usize = 0;

pub struct Network {
    pub congestion: CongestionControl,
    pub senders: usize,
    /// The equal-cost paths, in Mb/s.
    pub rates: &'static [u64],
    /// Chooses the stalls, and the path of each entropy value. Every path gets one at least.
    pub seed: u64,
    /// One time in 50, a host stops for up to this long after it has run.
    pub longest_stall: Duration,
    pub queue_bytes: u64,
    /// A sender starts its next message when the last has been acknowledged.
    pub message_bytes: u32,
    pub round_trip: Duration,
    /// The packets that vanish, numbered from the first that is sent.
    pub lost: Range<u64>,
    /// So many packets in a thousand vanish besides, in both directions.
    pub noise: u32,
    /// After the first packets, the receiver runs only at multiples of this.
    pub receiver_period: Duration,
}

pub struct Outcome {
    /// What each sender had acknowledged, and what each path carried.
    pub acknowledged: Vec<u64>,
    pub carried: Vec<u64>,
    /// The shares of the capacity that were used, and of the packets that were resends.
    pub goodput: f64,
    pub resends: f64,
    pub largest_window: u32,
}

/// Only its PDS headers are there, but it has the size of a whole packet.
struct Packet {
    from: usize,
    to: usize,
    entropy: Entropy,
    size: u32,
    headers: Vec<u8>,
}

fn address(host: usize) -> SocketAddr {
    ([10, 0, 0, host as u8], 4793).into()
}

struct Wire(usize, Vec<Packet>);

impl Wire {
    fn push(&mut self, path: &Path, entropy: Entropy, headers: Vec<u8>, payload: u32) {
        let to = (0..=255)
            .find(|&host| address(host) == path.remote)
            .unwrap();
        self.1.push(Packet {
            from: self.0,
            to,
            entropy,
            size: headers.len() as u32 + OVERHEAD + payload,
            headers,
        });
    }
}

impl PacketSink for Wire {
    fn send(&mut self, path: &Path, entropy: Entropy, parts: &[&[u8]]) {
        self.push(path, entropy, parts.concat(), 0);
    }
}

#[derive(Default)]
struct Layer {
    acknowledged: u64,
}

impl PacketSource<Wire> for Layer {
    fn is_abandoned(&self, _: Handle) -> bool {
        false
    }

    fn fill(&mut self, burst: &OutgoingPackets<'_, impl DeliveryHeader>, wire: &mut Wire) {
        for (header, chunk) in (0..burst.count).map(|index| burst.packet(index)) {
            let headers = header.as_bytes().to_vec();
            wire.push(burst.path, burst.entropy, headers, chunk.length);
        }
    }
}

impl Upper for Layer {
    fn deliver<'a>(
        &mut self,
        _: Delivery<'_>,
        burst: &mut IncomingPackets<'a, '_, impl Iterator<Item = &'a [u8]> + Clone>,
    ) {
        burst.judge_each(|_, _| Verdict::Default(None));
    }

    fn response(&mut self, _: Chunk, _: NextHeader, _: &[u8]) {}

    fn acknowledged(&mut self, chunk: Chunk) {
        self.acknowledged += u64::from(chunk.length);
    }

    fn failed(&mut self, _: Handle, safety: RetrySafety) {
        panic!("a message failed: {safety:?}");
    }

    fn expects(&self, _: PdcHandle) -> bool {
        false
    }

    fn closed(&mut self, _: PdcHandle, _: Option<Cause>) {}
}

struct Host {
    pds: Pds,
    /// A sender's, and what it has submitted there.
    pdc: Option<PdcHandle>,
    submitted: u64,
    layer: Layer,
    inbox: Vec<Packet>,
    /// When it next runs, and when it can at the earliest.
    due: Instant,
    free_at: Instant,
}

impl Host {
    fn new(index: usize, congestion: CongestionControl) -> Self {
        let mut pds = Pds::new(Config {
            max_window: SOCKET_WINDOW,
            congestion,
            ..Config::new(index as u64)
        });
        pds.set_port_number(PortId(0), address(index).port());
        let pdc = (index != RECEIVER).then(|| {
            let (local, remote, now) = (PortId(0), address(RECEIVER), Instant(0));
            let pdc = pds.open(now, Path::new(local, remote), Mode::Rud).unwrap();
            pds.set_limits(pdc, PathLimits::lossy(PAYLOAD));
            pdc
        });
        Self {
            pds,
            pdc,
            submitted: 0,
            layer: Layer::default(),
            inbox: Vec::new(),
            due: Instant(1),
            free_at: Instant(0),
        }
    }

    fn step(&mut self, now: Instant, message_bytes: u32, wire: &mut Wire) {
        let Self { pds, layer, .. } = self;
        for packet in self.inbox.drain(..) {
            let arrival = Arrival::new(PortId(0), address(packet.from));
            let (header, rest) = Header::parse(&packet.headers).unwrap();
            let body = match header {
                Header::Request(..) if rest.is_empty() => {
                    &BODY[..packet.size as usize - packet.headers.len() - FRAMING]
                }
                _ => rest,
            };
            pds.receive(now, &arrival, header, body, &mut std::iter::empty(), layer);
        }
        if let Some(pdc) = self.pdc.filter(|_| self.submitted == layer.acknowledged) {
            let message = Message {
                handle: Handle(0),
                offset: 0,
                length: message_bytes,
                next_header: NextHeader::STANDARD_REQUEST,
                header_size: 44,
                has_payload: true,
                awaited: true,
            };
            pds.submit(now, pdc, message);
            self.submitted += u64::from(message_bytes);
        }
        pds.on_timeout(now, layer);
        pds.transmit(now, 1, AckPolicy::Send, layer, wire);
        self.free_at = now + BURST_TIME;
        self.due = if pds.has_output() {
            now
        } else {
            pds.deadline()
        };
    }

    fn next_step(&self, period: Duration) -> Instant {
        let (at, period) = (self.due.max(self.free_at), period.as_nanos().max(1) as u64);
        Instant(at.0.div_ceil(period).saturating_mul(period))
    }
}

impl Network {
    pub fn run(&self, duration: Duration) -> Outcome {
        let mut hosts: Vec<_> = (0..=self.senders)
            .map(|index| Host::new(index, self.congestion))
            .collect();
        let mut on_the_way = BTreeMap::<(Instant, u64), Packet>::new();
        let mut drained_at = vec![Instant(0); self.rates.len()];
        let mut carried = vec![0; self.rates.len()];
        let (mut sent, mut requests, mut largest_window) = (0, 0, 0);
        let (mut rng, paths) = (fastrand::Rng::with_seed(self.seed), self.rates.len());
        let mut hash: Vec<_> = (0..paths).collect();
        hash.resize_with(uet_link::ENTROPIES.into(), || rng.usize(..paths));
        rng.shuffle(&mut hash);
        loop {
            let period =
                |index| self.receiver_period * u32::from(index == RECEIVER && requests > 100);
            let steps = hosts.iter().zip(0..);
            let (now, index) = (steps.map(|(host, i)| (host.next_step(period(i)), i)))
                .min()
                .unwrap();
            if let Some(next) = on_the_way.first_entry().filter(|e| e.key().0 <= now) {
                let ((at, _), packet) = next.remove_entry();
                let host = &mut hosts[packet.to];
                host.due = host.due.min(at);
                host.inbox.push(packet);
                continue;
            }
            if now - Instant(0) > duration {
                break;
            }
            let mut wire = Wire(index, Vec::new());
            hosts[index].step(now, self.message_bytes, &mut wire);
            if rng.u8(..50) == 0 {
                hosts[index].free_at = now + BURST_TIME + self.longest_stall.mul_f32(rng.f32());
            }
            largest_window = (hosts[index].pds.windows()).fold(largest_window, u32::max);
            for packet in wire.1 {
                let mut leaves = now;
                sent += 1;
                if self.noise > 0 && rng.u32(..1000) < self.noise {
                    continue;
                }
                if packet.to == RECEIVER {
                    let path = hash[usize::from(packet.entropy.0)];
                    let time = |bytes| Duration::from_nanos(bytes * 8000 / self.rates[path]);
                    leaves = drained_at[path].max(now) + time(packet.size.into());
                    requests += 1;
                    if leaves - now > time(self.queue_bytes) || self.lost.contains(&(requests - 1))
                    {
                        continue;
                    }
                    drained_at[path] = leaves;
                    carried[path] += u64::from(packet.size);
                }
                on_the_way.insert((leaves + self.round_trip / 2, sent), packet);
            }
        }
        let acknowledged: Vec<_> = hosts[1..].iter().map(|h| h.layer.acknowledged).collect();
        let capacity = self.rates.iter().sum::<u64>() as f64 * 125e3 * duration.as_secs_f64();
        let resends: u64 = hosts.iter().map(|host| host.pds.counters().resends).sum();
        let outcome = Outcome {
            goodput: acknowledged.iter().sum::<u64>() as f64 / capacity,
            resends: resends as f64 / requests as f64,
            acknowledged,
            carried,
            largest_window,
        };
        println!(
            "goodput {:.3}, resends {:.3}, largest window {largest_window}, paths {:?}",
            outcome.goodput, outcome.resends, outcome.carried
        );
        outcome
    }
}
