//! One simulated NIC: the product's sublayers, with one context and one completion queue.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use uet_pds::{AckPolicy, Arrival, Config, Entropy, Instant, PacketSink, Path, PortId, Trim};
use uet_regmap::address::{AvEntry, AvFlags, EndpointAddress, STANDARD_PORT};
use uet_regmap::admin::{
    Access, CreateRegion, EnableEndpoint, EndpointCounters, EndpointFlags, EndpointKind,
};
use uet_regmap::completion::Completion;
use uet_regmap::descriptor::{RxDescriptor, Segment, TxDescriptor};
use uet_regmap::ids::{CqId, EndpointId, JobId, MemoryKey, RegionId};
use uet_ses::{Blame, ContextKey, Limits, Link, Name, Peer, Ses};
use zerocopy::IntoBytes;

use crate::memory::{BufferId, Memory};

const FIRST_ADDRESS: u32 = Ipv4Addr::new(198, 18, 0, 0).to_bits();

/// The source address of a host's packets with one entropy value.
fn address_of(host: usize, entropy: Entropy) -> SocketAddr {
    let ip = Ipv4Addr::from_bits(FIRST_ADDRESS + host as u32);
    SocketAddr::new(ip.into(), STANDARD_PORT + entropy.0)
}

pub fn host_of(address: SocketAddr) -> usize {
    match address.ip() {
        IpAddr::V4(ip) => ip.to_bits().wrapping_sub(FIRST_ADDRESS) as usize,
        IpAddr::V6(_) => usize::MAX,
    }
}

pub fn path_to(host: usize) -> Path {
    Path {
        local: PortId::default(),
        remote: address_of(host, Entropy::HOME),
    }
}

/// The address vector entry of a host's endpoint.
pub fn peer(host: usize) -> Peer {
    let entry = AvEntry {
        address: EndpointAddress::new(path_to(host).remote, 0, 0),
        job: JobId::UNSPECIFIED,
        flags: AvFlags::VALID,
        ..AvEntry::default()
    };
    Peer {
        entry,
        index: host as u32,
    }
}

/// A UDP datagram.
#[derive(Clone, Debug)]
pub struct Packet {
    pub from: usize,
    pub to: usize,
    pub entropy: Entropy,
    pub marked: bool,
    pub trim: Option<Trim>,
    pub bytes: Vec<u8>,
    /// Bytes of [`BufferId::BLANK`] that follow.
    pub blank: usize,
}

impl Packet {
    fn empty(from: usize, to: usize, entropy: Entropy) -> Self {
        Self {
            from,
            to,
            entropy,
            marked: false,
            trim: None,
            bytes: Vec::with_capacity(64),
            blank: 0,
        }
    }

    pub fn size(&self) -> usize {
        self.bytes.len() + self.blank
    }

    pub fn arrival(&self) -> Arrival {
        Arrival {
            port: PortId::default(),
            source: address_of(self.from, self.entropy),
            marked: self.marked,
            trim: self.trim,
        }
    }
}

/// Collects the packets of one transmit.
struct Wire<'a> {
    host: usize,
    memory: &'a mut Memory,
    packets: &'a mut Vec<Packet>,
    faults: Vec<Blame>,
    /// The memory of the current packet could not be read.
    spoilt: bool,
}

impl Wire<'_> {
    fn current(packets: &mut [Packet]) -> &mut Packet {
        packets.last_mut().expect("a packet has been begun")
    }
}

impl PacketSink for Wire<'_> {
    fn begin(&mut self, path: &Path, entropy: Entropy) {
        let to = host_of(path.remote);
        let entropy = match (entropy, self.packets.last()) {
            (Entropy(u16::MAX), Some(before)) if before.to == to => before.entropy,
            (Entropy(u16::MAX), _) => Entropy::HOME,
            _ => entropy,
        };
        self.packets.push(Packet::empty(self.host, to, entropy));
    }

    fn put(&mut self, bytes: &[u8]) {
        Self::current(self.packets).bytes.extend_from_slice(bytes);
    }

    fn end(&mut self) {
        if std::mem::take(&mut self.spoilt) {
            self.packets.pop();
        }
    }
}

impl Link for Wire<'_> {
    fn put_memory(&mut self, _: ContextKey, at: &Segment, blame: Blame) {
        let packet = Self::current(self.packets);
        if BufferId::of(at) == BufferId::BLANK {
            packet.blank += at.length as usize;
        } else if let Ok(bytes) = self.memory.access(at) {
            packet.bytes.extend_from_slice(bytes);
        } else {
            self.faults.push(blame);
            self.spoilt = true;
        }
    }
}

pub struct Nic {
    pub host: usize,
    pub ses: Ses,
    pub context: ContextKey,
    /// None while it is closed.
    pub endpoint: EndpointId,
    cq: CqId,
    batch: Vec<u8>,
}

impl Nic {
    pub fn new(host: usize, config: Config, limits: Limits) -> Self {
        let mut ses = Ses::new(config);
        ses.set_port_number(PortId::default(), STANDARD_PORT);
        let context = ses.create_context(limits);
        let cq = ses.create_cq(context).expect("the context is new");
        Self {
            host,
            ses,
            context,
            endpoint: EndpointId::NONE,
            cq,
            batch: Vec::new(),
        }
    }

    pub fn open_endpoint(&mut self, flags: EndpointFlags, counters: EndpointCounters) {
        let name = Name {
            port: PortId::default(),
            pid: 0,
            index: 0,
        };
        let (ses, context) = (&mut self.ses, self.context);
        let opened = ses
            .create_endpoint(context, name, EndpointKind::RELIABLE)
            .and_then(|endpoint| {
                ses.add_endpoint_job(context, endpoint, JobId::FALLBACK)?;
                let (tx_cq, rx_cq, access) = (self.cq, self.cq, Access::all());
                let bindings = EnableEndpoint {
                    endpoint,
                    tx_cq,
                    rx_cq,
                    counters,
                    flags,
                    access,
                    ..Default::default()
                };
                ses.enable_endpoint(context, &bindings).map(|()| endpoint)
            });
        self.endpoint = opened.expect("the name is free");
    }

    pub fn register(&mut self, key: MemoryKey, segments: &[Segment]) -> RegionId {
        let mut command = CreateRegion {
            key,
            endpoint: self.endpoint,
            access: Access::all(),
            segment_count: segments.len() as u8,
            ..CreateRegion::default()
        };
        command.segments[..segments.len()].copy_from_slice(segments);
        self.ses
            .create_region(self.context, &command)
            .expect("the key is new")
    }

    /// `body` is the inline payload or the segments.
    pub fn post(
        &mut self,
        now: Instant,
        memory: &mut Memory,
        to: usize,
        descriptor: &TxDescriptor,
        body: &[u8],
    ) {
        self.ses
            .post_transmit(
                now,
                memory,
                self.endpoint,
                (descriptor, body),
                Some(&peer(to)),
            )
            .expect("the descriptor is valid");
    }

    /// Posts several descriptors, and returns the packets that can leave before that is done.
    pub fn post_ahead(
        &mut self,
        now: Instant,
        memory: &mut Memory,
        to: usize,
        descriptors: &[TxDescriptor],
        bodies: &[Vec<u8>],
    ) -> Vec<Packet> {
        let start = (self.ses).head_start(now, self.endpoint, descriptors, &peer(to));
        for (descriptor, body) in descriptors.iter().zip(bodies) {
            self.post(now, memory, to, descriptor, body);
        }
        let mut packets = Vec::new();
        if let Some(start) = start {
            self.ses.note_sent(now, &start);
            start.for_each_packet(|headers, send, part| {
                packets.push(Packet {
                    bytes: [headers.as_bytes(), &bodies[send][part]].concat(),
                    ..Packet::empty(self.host, to, start.runway.entropy)
                });
            });
        }
        packets
    }

    /// Posts a transfer of blank memory.
    pub fn post_blank(
        &mut self,
        now: Instant,
        memory: &mut Memory,
        to: usize,
        descriptor: TxDescriptor,
    ) {
        let segment = BufferId::BLANK.segment(0..descriptor.length as usize);
        self.post(
            now,
            memory,
            to,
            &TxDescriptor {
                segments: 1,
                ..descriptor
            },
            segment.as_bytes(),
        );
    }

    /// `from` matters to a directed receive only.
    pub fn post_receive(
        &mut self,
        now: Instant,
        memory: &mut Memory,
        from: usize,
        descriptor: &RxDescriptor,
        segments: &[Segment],
    ) {
        self.ses
            .post_receive(
                now,
                memory,
                self.endpoint,
                (descriptor, segments),
                Some(&peer(from)),
            )
            .expect("the descriptor is valid");
    }

    /// Takes packets, and joins neighbours into batches as receive offload does.
    pub fn receive(&mut self, now: Instant, memory: &mut Memory, packets: &[Packet]) {
        let kind = |packet: &Packet| (packet.from, packet.entropy, packet.marked, packet.trim);
        for together in packets.chunk_by(|a, b| kind(a) == kind(b)) {
            self.batch.clear();
            for packet in together {
                self.batch.extend_from_slice(&packet.bytes);
                self.batch.resize(self.batch.len() + packet.blank, 0);
            }
            let mut rest = &self.batch[..];
            let parts = together
                .iter()
                .filter_map(move |packet| rest.split_off(..packet.size()));
            self.ses
                .receive(now, memory, &together[0].arrival(), &self.batch, parts);
        }
    }

    pub fn run_timers(&mut self, now: Instant, memory: &mut Memory) {
        if self.ses.deadline() <= now {
            self.ses.on_timeout(now, memory);
        }
    }

    /// Appends at most `bursts` bursts, and the replies, to `packets`.
    pub fn transmit(
        &mut self,
        now: Instant,
        memory: &mut Memory,
        (bursts, acks): (usize, AckPolicy),
        packets: &mut Vec<Packet>,
    ) {
        let mut wire = Wire {
            host: self.host,
            memory,
            packets,
            faults: Vec::new(),
            spoilt: false,
        };
        self.ses.transmit(now, bursts, acks, &mut wire);
        wire.faults
            .into_iter()
            .for_each(|blame| self.ses.on_memory_fault(blame));
        self.ses.catch_up(now, memory);
    }

    pub fn drain_completions(&mut self, mut take: impl FnMut(Completion)) {
        self.ses
            .drain_completions(|_, _, backlog| backlog.drain(..).for_each(&mut take));
    }
}

impl std::fmt::Display for Packet {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        use uet_wire::pds::Header;
        write!(
            f,
            "{}>{} ev {} {:>5} B ",
            self.from,
            self.to,
            self.entropy.0,
            self.size()
        )?;
        let Ok((header, body)) = Header::parse(&self.bytes) else {
            return f.write_str("malformed");
        };
        let prologue = match header {
            Header::Request(r, _) => write!(
                f,
                "pdc {} psn {} {:02x?}",
                r.spdcid,
                r.psn,
                &body[..body.len().min(4)]
            )
            .map(|()| r.prologue),
            Header::Ack(a, sack, _) => {
                let sack =
                    sack.map(|sack| (sack.sack_psn_offset.get(), format!("{:#x}", sack.bitmap)));
                write!(
                    f,
                    "pdc {} cack {} {:+} {sack:?}",
                    a.dpdcid, a.cack_psn, a.ack_psn_offset
                )
                .map(|()| a.prologue)
            }
            Header::Nack(n) => {
                write!(f, "pdc {} psn {} {:?}", n.dpdcid, n.psn, n.code).map(|()| n.prologue)
            }
            Header::Control(c) => write!(
                f,
                "pdc {} {:?}",
                c.request.spdcid,
                c.request.prologue.control_type()
            )
            .map(|()| c.request.prologue),
            Header::Rudi(r) => write!(f, "id {}", r.packet_id).map(|()| r.prologue),
            Header::Uud(u) => Ok(u.prologue),
        }?;
        write!(
            f,
            " {:?} flags {:#04x}",
            prologue.kind(),
            prologue.flags().bits()
        )
    }
}
