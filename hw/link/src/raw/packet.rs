//! The IP header of a packet, and the UDP or entropy header that follows it.

use std::net::{IpAddr, SocketAddr};

use etherparse::checksum::Sum16BitWords;
use etherparse::{EtherType, IpNumber, Ipv4HeaderSlice, Ipv6HeaderSlice, UdpHeader};
use smallvec::SmallVec;

use crate::OVER_IP;

/// UET has no protocol number yet. This experimental one is the reference provider's.
pub(super) const UET_OVER_IP: IpNumber = IpNumber(253);
/// Where the checksum lies in a UDP header.
pub(super) const CHECKSUM_OFFSET: u16 = 6;
const ENTROPY_HEADER: usize = 4;
const IPV4_HEADER: usize = 20;
const IPV6_HEADER: usize = 40;
const DONT_FRAGMENT: u16 = 0x4000;
const HOP_LIMIT: u8 = 64;

/// Room for the offload, Ethernet, IPv6 and UDP headers.
pub(super) type HeaderBytes = SmallVec<[u8; 80]>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Headers {
    /// Its port is the entropy value.
    pub source: SocketAddr,
    /// Its port is [`OVER_IP`] if there is no UDP header.
    pub destination: SocketAddr,
    pub traffic_class: u8,
    /// 0 for none.
    pub checksum: u16,
    /// The bytes that follow them.
    pub len: usize,
}

/// The headers of a packet that has arrived.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Parsed {
    pub headers: Headers,
    pub size: usize,
    /// The UDP length is more than IP carries, as a switch leaves it that trims.
    pub is_cut: bool,
}

pub(super) fn ether_type(ip: IpAddr) -> u16 {
    match ip {
        IpAddr::V4(_) => EtherType::IPV4.0,
        IpAddr::V6(_) => EtherType::IPV6.0,
    }
}

#[inline]
pub(super) fn octets(ip: &IpAddr) -> SmallVec<[u8; 16]> {
    match ip {
        IpAddr::V4(ip) => SmallVec::from_slice(&ip.octets()),
        IpAddr::V6(ip) => SmallVec::from_buf(ip.octets()),
    }
}

#[inline]
fn checksum_of(sum: Sum16BitWords) -> u16 {
    u16::from_be(sum.ones_complement())
}

impl Headers {
    /// `bytes` need only hold the headers.
    #[inline]
    pub fn parse(bytes: &[u8]) -> Option<Parsed> {
        let (from, to, traffic_class, protocol, start, len): (IpAddr, IpAddr, _, _, _, _);
        if bytes.first()? >> 4 == 6 {
            let ip = Ipv6HeaderSlice::from_slice(bytes).ok()?;
            (from, to) = (ip.source().into(), ip.destination().into());
            (traffic_class, protocol) = (ip.traffic_class(), ip.next_header());
            (start, len) = (IPV6_HEADER, usize::from(ip.payload_length()));
        } else {
            let ip = Ipv4HeaderSlice::from_slice(bytes).ok()?;
            if checksum_of(Sum16BitWords::new().add_slice(ip.slice())) != 0 {
                return None;
            }
            (from, to) = (ip.source().into(), ip.destination().into());
            (traffic_class, protocol) = (bytes[1], ip.protocol());
            (start, len) = (ip.slice().len(), usize::from(ip.payload_len().ok()?));
        }
        let word = |index: usize| {
            let word = bytes.get(start + 2 * index..)?.first_chunk()?;
            Some(u16::from_be_bytes(*word))
        };
        let (size, port, claimed, checksum) = match protocol {
            UET_OVER_IP => (ENTROPY_HEADER, OVER_IP, len, 0),
            IpNumber::UDP => (UdpHeader::LEN, word(1)?, word(2)?.into(), word(3)?),
            _ => return None,
        };
        Some(Parsed {
            headers: Self {
                source: SocketAddr::new(from, word(0)?),
                destination: SocketAddr::new(to, port),
                traffic_class,
                checksum,
                len: claimed.min(len).checked_sub(size)?,
            },
            size: start + size,
            is_cut: claimed > len,
        })
    }

    #[inline]
    pub fn ip_size(&self) -> usize {
        match self.source {
            SocketAddr::V4(_) => IPV4_HEADER,
            SocketAddr::V6(_) => IPV6_HEADER,
        }
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.ip_size() + self.transport().1
    }

    #[inline]
    fn transport(&self) -> (IpNumber, usize) {
        match self.destination.port() {
            OVER_IP => (UET_OVER_IP, ENTROPY_HEADER),
            _ => (IpNumber::UDP, UdpHeader::LEN),
        }
    }

    /// The entropy header is the first half of this, since [`OVER_IP`] is 0.
    #[inline]
    fn udp(&self) -> [[u8; 2]; 4] {
        let (from, to) = (self.source.port(), self.destination.port());
        [from, to, (UdpHeader::LEN + self.len) as u16, self.checksum].map(u16::to_be_bytes)
    }

    #[inline]
    pub fn emit(&self, out: &mut HeaderBytes) {
        let ((protocol, size), class) = (self.transport(), u16::from(self.traffic_class));
        let (start, len) = (out.len(), (size + self.len) as u16);
        if self.source.is_ipv6() {
            let next = u16::from_be_bytes([protocol.0, HOP_LIMIT]);
            let words = [0x6000 | class << 4, 0, len, next];
            out.extend_from_slice(words.map(u16::to_be_bytes).as_flattened());
        } else {
            let next = u16::from_be_bytes([HOP_LIMIT, protocol.0]);
            let total = IPV4_HEADER as u16 + len;
            let words = [0x4500 | class, total, 0, DONT_FRAGMENT, next, 0];
            out.extend_from_slice(words.map(u16::to_be_bytes).as_flattened());
        }
        out.extend_from_slice(&octets(&self.source.ip()));
        out.extend_from_slice(&octets(&self.destination.ip()));
        if self.source.is_ipv4() {
            let checksum = checksum_of(Sum16BitWords::new().add_slice(&out[start..]));
            out[start + 10..start + 12].copy_from_slice(&checksum.to_be_bytes());
        }
        out.extend_from_slice(&self.udp().as_flattened()[..size]);
    }

    #[inline]
    fn pseudo_header(&self) -> Sum16BitWords {
        Sum16BitWords::new()
            .add_slice(&octets(&self.source.ip()))
            .add_slice(&octets(&self.destination.ip()))
            .add_2bytes([0, IpNumber::UDP.0])
            .add_2bytes(self.udp()[2])
    }

    /// What the checksum field must hold for an interface to complete it.
    #[inline]
    pub fn partial_checksum(&self) -> u16 {
        !checksum_of(self.pseudo_header())
    }

    pub fn is_checksum_right(&self, payload: &[u8]) -> bool {
        let sum = self.pseudo_header().add_slice(self.udp().as_flattened());
        self.checksum == 0 || checksum_of(sum.add_slice(payload)) == 0
    }
}

#[cfg(test)]
mod tests {
    use etherparse::{PacketBuilder, SlicedPacket};

    use super::*;

    const PAYLOAD: &[u8] = b"seventeen of them";
    const ENDS: [(&str, &str); 2] = [
        ("192.0.2.1:49152", "192.0.2.2:4793"),
        ("[2001:db8::1]:49152", "[2001:db8::2]:4793"),
    ];

    fn headers((source, destination): (&str, &str)) -> Headers {
        Headers {
            source: source.parse().unwrap(),
            destination: destination.parse().unwrap(),
            traffic_class: 0xBA,
            checksum: 0,
            len: PAYLOAD.len(),
        }
    }

    fn packet(headers: &Headers) -> Vec<u8> {
        let mut bytes = HeaderBytes::new();
        headers.emit(&mut bytes);
        [&bytes, PAYLOAD].concat()
    }

    #[test]
    fn what_is_emitted_is_parsed_despite_padding() {
        for (ends, port) in ENDS.into_iter().flat_map(|e| [(e, 4793), (e, OVER_IP)]) {
            let mut headers = headers(ends);
            headers.destination.set_port(port);
            let mut bytes = packet(&headers);
            assert!(SlicedPacket::from_ip(&bytes).is_ok());
            let (size, is_cut) = (bytes.len() - PAYLOAD.len(), false);
            assert_eq!(size, headers.size());
            bytes.extend([0; 9]);
            let expected = Parsed {
                headers,
                size,
                is_cut,
            };
            assert_eq!(Headers::parse(&bytes), Some(expected));
            assert!((0..size - 2).all(|len| Headers::parse(&bytes[..len]).is_none()));
        }
    }

    #[test]
    fn a_trimmed_packet_has_the_length_that_ip_gives() {
        for headers in ENDS.map(headers) {
            let mut bytes = packet(&headers);
            bytes[headers.ip_size() + 4] = 0x10;
            let parsed = Headers::parse(&bytes).unwrap();
            assert_eq!((parsed.headers, parsed.is_cut), (headers, true));
            bytes[headers.ip_size() + 4..][..2].copy_from_slice(&[0, 7]);
            assert_eq!(Headers::parse(&bytes), None);
        }
    }

    #[test]
    fn checksums_find_damage() {
        let builders = [
            PacketBuilder::ipv4([192, 0, 2, 1], [192, 0, 2, 2], 9),
            PacketBuilder::ipv6([0xFD; 16], [0xFE; 16], 9),
        ];
        for builder in builders {
            let mut bytes = Vec::new();
            builder.udp(5, 6).write(&mut bytes, PAYLOAD).unwrap();
            let headers = Headers::parse(&bytes).unwrap().headers;
            assert!(headers.is_checksum_right(PAYLOAD));
            assert!(!headers.is_checksum_right(b"seventeen of thew"));

            let checksum = headers.partial_checksum();
            let partial = packet(&Headers {
                checksum,
                ..headers
            });
            let completed = Sum16BitWords::new().add_slice(&partial[headers.ip_size()..]);
            assert_eq!(checksum_of(completed), headers.checksum);
        }
        let mut bytes = packet(&headers(ENDS[0]));
        bytes[13] ^= 1;
        assert_eq!(Headers::parse(&bytes), None);
    }
}
