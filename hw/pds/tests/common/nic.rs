//! A sublayer whose packets are stamped as under TSS. The test carries them, and no cipher runs.
#![allow(dead_code, reason = "each test program uses a part")]

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use uet_pds::*;
use uet_wire::pds::{Header, NackCode, NextHeader};
use zerocopy::IntoBytes;

pub const PAYLOAD: u32 = 1024;
const PORT: PortId = PortId(0);

/// What a packet carries: its message, offset and length, and 1 if the message ends with it.
pub type Piece = [u32; 4];

#[derive(Clone, Debug)]
pub struct Packet {
    pub bytes: Vec<u8>,
    pub arrival: Arrival,
    pub entropy: Entropy,
}

impl Packet {
    pub fn nack_code(&self) -> Option<NackCode> {
        match Header::parse(&self.bytes) {
            Ok((Header::Nack(nack), _)) => Some(nack.code),
            _ => None,
        }
    }
}

/// All that the sublayer has told the layer above.
#[derive(Default)]
pub struct Log {
    pub delivered: Vec<Piece>,
    pub completed: Vec<u32>,
    pub failed: Vec<RetrySafety>,
    /// What the layer above answers each request with, if not the default.
    pub response: Option<GuaranteedResponse>,
}

struct Sealer {
    next: Arrival,
    sent: Vec<Packet>,
}

impl PacketSink for Sealer {
    fn send(&mut self, _: &Path, entropy: Entropy, parts: &[&[u8]]) {
        let (bytes, arrival) = (parts.concat(), self.next);
        self.sent.push(Packet {
            bytes,
            arrival,
            entropy,
        });
        self.next.stamp.tsc += 1;
    }
}

impl PacketSource<Sealer> for Log {
    fn fill(&mut self, burst: &OutgoingPackets<'_, impl DeliveryHeader>, sealer: &mut Sealer) {
        for index in 0..burst.count {
            let (header, it) = burst.packet(index);
            let piece: Piece = [it.handle.0, it.offset, it.length, it.last.into()];
            sealer.send(
                burst.path,
                burst.entropy,
                &[header.as_bytes(), piece.as_bytes()],
            );
        }
    }

    fn is_abandoned(&self, _: Handle) -> bool {
        false
    }
}

impl Upper for Log {
    fn acknowledged(&mut self, chunk: Chunk) {
        self.completed.extend(chunk.last.then_some(chunk.handle.0));
    }

    fn failed(&mut self, _: Handle, safety: RetrySafety) {
        self.failed.push(safety);
    }

    fn deliver<'a>(
        &mut self,
        _: Delivery<'_>,
        packets: &mut IncomingPackets<'a, '_, impl Iterator<Item = &'a [u8]> + Clone>,
    ) {
        packets.judge_each(|body, _| {
            let mut piece = Piece::default();
            piece.as_mut_bytes().copy_from_slice(body);
            self.delivered.push(piece);
            self.response
                .map_or(Verdict::Default(None), Verdict::Guaranteed)
        });
    }

    fn closed(&mut self, _: PdcHandle, _: Option<Cause>) {}

    fn response(&mut self, _: Chunk, _: NextHeader, _: &[u8]) {}

    fn expects(&self, _: PdcHandle) -> bool {
        false
    }
}

pub struct Nic {
    pub pds: Pds,
    pub log: Log,
    pub now: Instant,
    sealer: Sealer,
}

impl Nic {
    /// All have one address. `ssi` is its seed too.
    pub fn start(ssi: u32, now: Instant) -> Self {
        Self::with(Config::new(ssi.into()), SecureDomain::of(7), now)
    }

    pub fn with(config: Config, domain: SecureDomain, now: Instant) -> Self {
        let ssi = config.seed as u32;
        let address = SocketAddr::new(Ipv4Addr::LOCALHOST.into(), 4793);
        let next = Arrival {
            domain,
            stamp: Stamp { ssi, tsc: 0 },
            ..Arrival::new(PORT, address)
        };
        let (mut pds, sent) = (Pds::new(config), Vec::new());
        pds.set_port_number(PORT, address.port());
        pds.on_port_held(now, PORT);
        Self {
            pds,
            log: Log::default(),
            now,
            sealer: Sealer { next, sent },
        }
    }

    /// That of its next packet.
    pub fn arrival(&self) -> Arrival {
        self.sealer.next
    }

    pub fn open(&mut self) -> PdcHandle {
        let pdc = (self.pds.open(self.now, self.sealer.next.path(), Mode::Rod)).unwrap();
        self.pds.set_limits(pdc, PathLimits::lossy(PAYLOAD as u16));
        pdc
    }

    pub fn submit(&mut self, pdc: PdcHandle, number: u32, length: u32) {
        let message = Message {
            handle: Handle(number),
            length,
            offset: 0,
            header_size: size_of::<Piece>() as u8,
            next_header: NextHeader::STANDARD_REQUEST,
            awaited: true,
            has_payload: true,
        };
        self.pds.submit(self.now, pdc, message);
    }

    pub fn transmit(&mut self) -> Vec<Packet> {
        let (log, sealer) = (&mut self.log, &mut self.sealer);
        (self.pds).transmit(self.now, usize::MAX, AckPolicy::Flush, log, sealer);
        std::mem::take(&mut sealer.sent)
    }

    /// Takes packets, and returns what it then has to send.
    pub fn answer(&mut self, packets: &[Packet]) -> Vec<Packet> {
        for Packet { bytes, arrival, .. } in packets {
            let ((header, body), none) = (Header::parse(bytes).unwrap(), &mut std::iter::empty());
            (self.pds).receive(self.now, arrival, header, body, none, &mut self.log);
        }
        self.transmit()
    }

    /// Runs every timer on the way, and returns what they have sent.
    pub fn wait(&mut self, time: Duration) -> Vec<Packet> {
        let (end, mut sent) = (self.now + time, Vec::new());
        while self.pds.deadline() <= end {
            self.now = self.now.max(self.pds.deadline());
            self.pds.on_timeout(self.now, &mut self.log);
            sent.extend(self.transmit());
        }
        self.now = end;
        sent
    }
}
