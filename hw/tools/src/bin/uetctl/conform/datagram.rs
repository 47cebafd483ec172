//! One packet with what lies around it: addresses, the UDP header and the CRC trailer.

use std::fs::{self, File};
use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Result, bail};
use crc_fast::CrcAlgorithm;
use etherparse::checksum::Sum16BitWords;
use etherparse::{IpDscp, IpEcn, IpNumber, Ipv4Header, Ipv6Header, UdpHeader};
use pcap_file::DataLink;
use pcap_file::pcap::{PcapHeader, PcapPacket, PcapWriter};

use super::verdict::{Step, expect_bytes};

/// UET has no protocol number yet. This experimental one is the reference provider's.
pub const UET_OVER_IP: IpNumber = IpNumber(253);
const ENTROPY_HEADER: usize = 4;
const TRAILER: usize = 4;
/// The least that a switch leaves of a packet, behind its UDP header.
const TRIMMED_SIZE: usize = 16;
pub const ECN_BITS: u8 = 0b11;
pub const ECN_CAPABLE: u8 = 0b10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encapsulation {
    /// UDP, with a header that only the kernel sees.
    Socket,
    Udp {
        length: u16,
        checksum: u16,
    },
    /// The entropy header, whose value is the source's port.
    Ip,
}

#[derive(Clone, Debug)]
pub struct Datagram {
    pub source: SocketAddr,
    pub destination: SocketAddr,
    pub traffic_class: u8,
    /// Known only of IPv4 packets that come whole.
    pub dont_fragment: Option<bool>,
    pub encapsulation: Encapsulation,
    pub payload: Vec<u8>,
    /// A trailer is yet to be added, over the fields as they then are.
    pub needs_crc: bool,
}

fn octets(end: SocketAddr) -> Vec<u8> {
    match end.ip() {
        IpAddr::V4(ip) => ip.octets().to_vec(),
        IpAddr::V6(ip) => ip.octets().to_vec(),
    }
}

impl Datagram {
    pub fn new(source: SocketAddr, destination: SocketAddr, payload: &[u8]) -> Self {
        Self {
            source,
            destination,
            traffic_class: 0,
            dont_fragment: None,
            encapsulation: Encapsulation::Socket,
            payload: payload.to_vec(),
            needs_crc: false,
        }
    }

    /// The inverse of [`Self::ip_payload`]. None if it ends inside its header.
    pub fn parse(protocol: IpNumber, from: IpAddr, to: IpAddr, bytes: &[u8]) -> Option<Self> {
        let (ports, encapsulation, payload) = if protocol == UET_OVER_IP {
            let (&[high, low, ..], payload) = bytes.split_first_chunk::<ENTROPY_HEADER>()?;
            let entropy = u16::from_be_bytes([high, low]);
            ((entropy, 0), Encapsulation::Ip, payload)
        } else {
            let (udp, payload) = UdpHeader::from_slice(bytes).ok()?;
            let (length, checksum) = (udp.length, udp.checksum);
            let ports = (udp.source_port, udp.destination_port);
            (ports, Encapsulation::Udp { length, checksum }, payload)
        };
        Some(Self {
            encapsulation,
            ..Self::new((from, ports.0).into(), (to, ports.1).into(), payload)
        })
    }

    pub fn protocol(&self) -> IpNumber {
        match self.encapsulation {
            Encapsulation::Ip => UET_OVER_IP,
            _ => IpNumber::UDP,
        }
    }

    fn udp_length(&self) -> u16 {
        match self.encapsulation {
            Encapsulation::Udp { length, .. } => length,
            _ => (UdpHeader::LEN + self.payload.len()) as u16,
        }
    }

    /// None unless the UDP header is known.
    pub fn checksum(&self) -> Option<u16> {
        match self.encapsulation {
            Encapsulation::Udp { checksum, .. } => Some(checksum),
            _ => None,
        }
    }

    fn header(&self, checksum: u16) -> Vec<u8> {
        let (from, to) = (self.source.port(), self.destination.port());
        let words = match self.encapsulation {
            Encapsulation::Ip => vec![from, 0],
            _ => vec![from, to, self.udp_length(), checksum],
        };
        words.into_iter().flat_map(u16::to_be_bytes).collect()
    }

    pub fn ip_payload(&self) -> Vec<u8> {
        [
            &self.header(self.checksum().unwrap_or(0))[..],
            &self.payload,
        ]
        .concat()
    }

    /// Where the trailer starts, and what it should be.
    fn crc(&self) -> (usize, [u8; TRAILER]) {
        let start = self.payload.len().saturating_sub(TRAILER);
        let (from, to) = (octets(self.source), octets(self.destination));
        let covered = [&from, &to, &self.header(0), &self.payload[..start]].concat();
        let crc = crc_fast::checksum(CrcAlgorithm::Crc32Iscsi, &covered);
        (start, (crc as u32).to_be_bytes())
    }

    /// Adds the trailer if one is due. Any later change is damage.
    pub fn seal(&mut self) {
        if std::mem::take(&mut self.needs_crc) {
            self.payload.extend([0; TRAILER]);
            let (start, crc) = self.crc();
            self.payload[start..].copy_from_slice(&crc);
        }
    }

    /// The payload without its trailer, which must be right.
    pub fn unsealed(&self) -> Step<&[u8]> {
        let (start, crc) = self.crc();
        expect_bytes("the CRC trailer", &crc, &self.payload[start..])?;
        Ok(&self.payload[..start])
    }

    /// As a congested switch would.
    pub fn mark(&mut self) {
        self.traffic_class |= ECN_BITS;
    }

    /// Fixes the UDP header as it now is, with this checksum.
    pub fn set_checksum(&mut self, checksum: u16) {
        self.seal();
        let length = self.udp_length();
        self.encapsulation = Encapsulation::Udp { length, checksum };
    }

    /// One that is neither right nor 0.
    pub fn set_wrong_checksum(&mut self) {
        self.set_checksum(0);
        let [from, to] = [self.source, self.destination].map(octets);
        let rest = [0, IpNumber::UDP.0]
            .into_iter()
            .chain(self.udp_length().to_be_bytes());
        let covered = [from, to, rest.collect(), self.ip_payload()].concat();
        let right = Sum16BitWords::new()
            .add_slice(&covered)
            .ones_complement()
            .to_be();
        self.set_checksum(if right == 1 { 2 } else { 1 });
    }

    /// As a switch with a full queue would. The UDP length follows, unless it has been fixed.
    pub fn trim(&mut self, code_point: u8) {
        self.seal();
        self.payload.truncate(TRIMMED_SIZE);
        self.traffic_class = code_point << 2 | self.traffic_class & ECN_BITS;
    }

    fn ip_packet(&self) -> Result<Vec<u8>> {
        const HOP_LIMIT: u8 = 64;
        let (payload, protocol) = (self.ip_payload(), self.protocol());
        let length = payload.len().try_into()?;
        let header = match (self.source.ip(), self.destination.ip()) {
            (IpAddr::V4(from), IpAddr::V4(to)) => {
                let mut ip =
                    Ipv4Header::new(length, HOP_LIMIT, protocol, from.octets(), to.octets())?;
                ip.dscp = IpDscp::try_new(self.traffic_class >> 2)?;
                ip.ecn = IpEcn::try_new(self.traffic_class & ECN_BITS)?;
                ip.dont_fragment = self.dont_fragment.unwrap_or(true);
                ip.header_checksum = ip.calc_header_checksum();
                ip.to_bytes().to_vec()
            }
            (IpAddr::V6(from), IpAddr::V6(to)) => {
                let ip = Ipv6Header {
                    traffic_class: self.traffic_class,
                    payload_length: length,
                    next_header: protocol,
                    hop_limit: HOP_LIMIT,
                    source: from.octets(),
                    destination: to.octets(),
                    ..Ipv6Header::default()
                };
                ip.to_bytes().to_vec()
            }
            _ => bail!("a packet has both an IPv4 and an IPv6 address"),
        };
        Ok([header, payload].concat())
    }
}

/// The packets of one case, both ways.
pub type Capture = Vec<(SystemTime, Datagram)>;

pub fn write_capture(path: &Path, capture: &Capture) -> Result<()> {
    path.parent().map(fs::create_dir_all).transpose()?;
    let header = PcapHeader {
        datalink: DataLink::RAW,
        ..PcapHeader::default()
    };
    let mut writer = PcapWriter::with_header(File::create(path)?, header)?;
    for (time, datagram) in capture {
        let time = (time.duration_since(SystemTime::UNIX_EPOCH)).unwrap_or(Duration::ZERO);
        let packet = datagram.ip_packet()?;
        writer.write_packet(&PcapPacket::new(time, packet.len() as u32, packet)?)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::Datagram;

    const BARE_ACK: [u8; 12] = [0x38, 0, 0, 0, 0, 0, 0, 0x64, 0, 2, 0, 1];

    fn bare_ack(from: &str, to: &str) -> Datagram {
        Datagram {
            needs_crc: true,
            ..Datagram::new(from.parse().unwrap(), to.parse().unwrap(), &BARE_ACK)
        }
    }

    #[test]
    fn the_trailer_has_the_known_values() {
        let mut v4 = bare_ack("192.0.2.1:49152", "192.0.2.2:4793");
        let mut v6 = bare_ack("[2001:db8::1]:49152", "[2001:db8::2]:4793");
        v4.seal();
        v6.seal();
        assert_eq!(v4.payload[12..], [0x85, 0xDD, 0x05, 0x88]);
        assert_eq!(v6.payload[12..], [0xF4, 0xE8, 0x3E, 0x38]);
    }
}
