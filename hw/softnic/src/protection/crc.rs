//! The trailer: CRC-32C over both IP addresses, the UDP header and the packet.

use std::net::{IpAddr, SocketAddr};

use crc_fast::{CrcAlgorithm, Digest};

const TRAILER: usize = 4;
const UDP_HEADER: usize = 8;

/// The addresses and ports in a packet's IP and UDP headers.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Route {
    pub source: SocketAddr,
    pub destination: SocketAddr,
}

impl Route {
    pub fn reversed(&self) -> Self {
        Self {
            source: self.destination,
            destination: self.source,
        }
    }

    /// The trailer of the packet that `parts` make up.
    pub fn trailer<'a>(&self, parts: impl Iterator<Item = &'a [u8]> + Clone) -> [u8; TRAILER] {
        let length = UDP_HEADER + parts.clone().map(<[u8]>::len).sum::<usize>() + TRAILER;
        let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
        for end in [self.source, self.destination] {
            match end.ip() {
                IpAddr::V4(ip) => digest.update(&ip.octets()),
                IpAddr::V6(ip) => digest.update(&ip.octets()),
            }
        }
        // The checksum counts as 0.
        let udp = [
            self.source.port(),
            self.destination.port(),
            length as u16,
            0,
        ];
        digest.update(udp.map(u16::to_be_bytes).as_flattened());
        parts.for_each(|part| digest.update(part));
        (digest.finalize() as u32).to_be_bytes()
    }

    /// The packet without its trailer, if that is right.
    pub fn unseal<'a>(&self, sealed: &'a [u8]) -> Option<&'a [u8]> {
        let (packet, trailer) = sealed.split_last_chunk()?;
        (self.trailer([packet].into_iter()) == *trailer).then_some(packet)
    }
}

#[cfg(test)]
mod tests {
    use super::Route;

    const BARE_ACK: [u8; 12] = [0x38, 0, 0, 0, 0, 0, 0, 0x64, 0, 2, 0, 1];

    fn route(source: &str, destination: &str) -> Route {
        Route {
            source: source.parse().unwrap(),
            destination: destination.parse().unwrap(),
        }
    }

    #[test]
    fn the_worked_examples_hold_however_the_packet_is_cut() {
        let v4 = route("192.0.2.1:49152", "192.0.2.2:4793");
        let v6 = route("[2001:db8::1]:49152", "[2001:db8::2]:4793");
        for size in 1..=BARE_ACK.len() {
            assert_eq!(v4.trailer(BARE_ACK.chunks(size)), [0x85, 0xDD, 0x05, 0x88]);
            assert_eq!(v6.trailer(BARE_ACK.chunks(size)), [0xF4, 0xE8, 0x3E, 0x38]);
        }
    }

    #[test]
    fn any_flipped_bit_or_other_route_fails() {
        let route = route("192.0.2.1:49152", "192.0.2.2:4793");
        let sealed = [&BARE_ACK[..], &[0x85, 0xDD, 0x05, 0x88]].concat();
        assert_eq!(route.unseal(&sealed), Some(&BARE_ACK[..]));
        assert_eq!(route.reversed().unseal(&sealed), None);
        for bit in 0..sealed.len() * 8 {
            let mut damaged = sealed.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(route.unseal(&damaged), None);
            assert_eq!(route.unseal(&sealed[..bit / 8]), None);
        }
    }
}
