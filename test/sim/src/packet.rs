//! The packets between simulated hosts, and their addresses.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use uet_link::memory::Datagram;
use uet_link::{Entropy, RxBurst};
use uet_pds::Trim;
use uet_regmap::address::STANDARD_PORT;
use uet_regmap::ids::JobId;
use uet_softnic::Dscp;
use uet_tss::{Keyring, Opener, Sealer};
use uet_wire::{Flow, tss};

const FIRST_ADDRESS: u32 = Ipv4Addr::new(198, 18, 0, 0).to_bits();
/// How far the address of a host's second interface is from its first.
const RAIL_OFFSET: u32 = 1 << 16;
/// The code points of the simulated switches.
pub const DSCP: Dscp = Dscp {
    data: 0,
    labels: [None; _],
    trimmed: Some(1),
    last_hop: Some(2),
};

/// The source address of a host's packets with one entropy value.
pub fn address_of(host: usize, entropy: Entropy) -> SocketAddr {
    address_on(false, host, entropy)
}

/// The same, on its first interface or on that of its rail.
pub fn address_on(is_rail: bool, host: usize, entropy: Entropy) -> SocketAddr {
    let ip = Ipv4Addr::from_bits(FIRST_ADDRESS + u32::from(is_rail) * RAIL_OFFSET + host as u32);
    SocketAddr::new(ip.into(), STANDARD_PORT.wrapping_add(entropy.0))
}

pub fn host_of(address: SocketAddr) -> usize {
    (offset_of(address) & !RAIL_OFFSET) as usize
}

fn offset_of(address: SocketAddr) -> u32 {
    match address.ip() {
        IpAddr::V4(ip) => ip.to_bits().wrapping_sub(FIRST_ADDRESS),
        IpAddr::V6(_) => u32::MAX,
    }
}

/// A UDP datagram.
#[derive(Clone, Debug)]
pub struct Packet {
    pub from: usize,
    pub to: usize,
    pub entropy: Entropy,
    /// Selects the destination port, which is the home port but for some replies.
    pub to_entropy: Entropy,
    /// It goes between the hosts' second interfaces.
    pub is_on_rail: bool,
    pub marked: bool,
    pub trim: Option<Trim>,
    pub bytes: Vec<u8>,
}

impl Packet {
    /// Cuts a burst into its packets.
    pub fn split(burst: Datagram, packets: &mut Vec<Self>) {
        let packet = |bytes| Self {
            from: host_of(burst.source),
            to: host_of(burst.destination),
            entropy: Entropy(burst.source.port().wrapping_sub(STANDARD_PORT)),
            to_entropy: Entropy(burst.destination.port().wrapping_sub(STANDARD_PORT)),
            is_on_rail: offset_of(burst.source) & RAIL_OFFSET != 0,
            marked: false,
            trim: None,
            bytes,
        };
        if burst.bytes.len() <= burst.segment_size {
            return packets.push(packet(burst.bytes));
        }
        let chunks = burst.bytes.chunks(burst.segment_size);
        packets.extend(chunks.map(|bytes| packet(bytes.to_vec())));
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub fn source(&self) -> SocketAddr {
        address_on(self.is_on_rail, self.from, self.entropy)
    }

    pub fn destination(&self) -> SocketAddr {
        address_on(self.is_on_rail, self.to, self.to_entropy)
    }
}

/// What the holder of a key can do with a packet under TSS.
impl Packet {
    fn flow(&self) -> Flow {
        Flow {
            source: self.source(),
            destination: self.destination(),
        }
    }

    /// Its TSS header, and the packet as it would be without TSS. None if it does not open.
    pub fn open(&self, keys: &Keyring) -> Option<(tss::Header, Self)> {
        let (mut plain, mut opener) = (self.clone(), Opener::new(keys.clone().into()));
        let opened = opener.open(&self.flow(), &mut plain.bytes, self.size())?;
        plain.bytes.truncate(self.size() - tss::TAG_SIZE);
        plain.bytes.drain(..size_of::<tss::Header>());
        Some((opened.header, plain))
    }

    /// Undoes [`Self::open`].
    pub fn seal(&mut self, keys: &Keyring, header: &tss::Header) {
        let room = [0; size_of::<tss::Header>()];
        self.bytes = [&room[..], &self.bytes, &[0; tss::TAG_SIZE]].concat();
        let (flow, size, job) = (self.flow(), self.size(), JobId(header.sdi.get()));
        Sealer::starting_at(keys.clone().into(), header.ssi.get(), header.tsc.get())
            .seal(&flow, job, &mut self.bytes, size)
            .expect("the job has a key");
    }
}

impl From<Packet> for Datagram {
    fn from(packet: Packet) -> Self {
        let dscp = packet.trim.and_then(|trim| match trim {
            Trim::Fabric => DSCP.trimmed,
            Trim::LastHop => DSCP.last_hop,
        });
        let ecn = u8::from(packet.marked) * RxBurst::CONGESTION_EXPERIENCED;
        Self {
            source: packet.source(),
            destination: packet.destination(),
            traffic_class: dscp.unwrap_or(DSCP.data) << 2 | ecn,
            segment_size: packet.size(),
            bytes: packet.bytes,
        }
    }
}

impl std::fmt::Display for Packet {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        use uet_wire::pds::Header;
        write!(
            f,
            "{}{}{} ev {} {:>5} B ",
            self.from,
            if self.is_on_rail { '}' } else { '>' },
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
