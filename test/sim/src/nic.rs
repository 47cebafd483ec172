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
use uet_ses::{Burst, BurstSink, ContextKey, Limits, Name, Payload, Peer, Ses, TransferId};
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
    faults: Vec<TransferId>,
}

impl PacketSink for Wire<'_> {
    fn send(&mut self, path: &Path, entropy: Entropy, parts: &[&[u8]]) {
        let mut packet = Packet::empty(self.host, host_of(path.remote), entropy);
        packet.bytes = parts.concat();
        self.packets.push(packet);
    }
}

impl BurstSink for Wire<'_> {
    fn send_burst(&mut self, burst: &Burst<'_>, mut write_header: impl FnMut(usize, &mut [u8])) {
        let (mut bytes, mut blank) = (Vec::new(), 0);
        match burst.payload {
            Payload::Bytes(inline) => bytes.extend_from_slice(inline),
            Payload::Memory {
                memory, transfer, ..
            } => {
                for at in memory {
                    if BufferId::of(at) == BufferId::BLANK {
                        blank += at.length as usize;
                    } else if let Ok(piece) = self.memory.access(at) {
                        bytes.extend_from_slice(piece);
                    } else {
                        return self.faults.push(transfer);
                    }
                }
            }
        }
        let mut rest = &bytes[..];
        for index in 0..burst.count {
            let mut packet = Packet::empty(self.host, host_of(burst.path.remote), burst.entropy);
            packet.bytes.resize(burst.header_size, 0xAA);
            write_header(index, &mut packet.bytes);
            let payload;
            (payload, rest) = rest.split_at(burst.payload_size.min(rest.len()));
            packet.bytes.extend_from_slice(payload);
            packet.blank = blank.min(burst.payload_size);
            blank -= packet.blank;
            self.packets.push(packet);
        }
        assert!(rest.is_empty() && blank == 0, "the payload fits the burst");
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
                descriptor,
                body,
                Some(&peer(to)),
            )
            .expect("the descriptor is valid");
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
                descriptor,
                segments,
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
            self.ses.receive(now, memory, &together[0].arrival(), parts);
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
        };
        self.ses.transmit(now, bursts, acks, &mut wire);
        wire.faults
            .into_iter()
            .for_each(|transfer| self.ses.on_memory_fault(transfer));
        self.ses.drain_work_queue(now, memory);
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
