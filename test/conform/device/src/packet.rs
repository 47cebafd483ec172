//! A UET packet over IPv4, with views of its headers that can be written.

use anyhow::Result;
use crc_fast::CrcAlgorithm;
use etherparse::{IpNumber, Ipv4Header, UdpHeader};
pub use uet_faulty_nic::{LAST_HOP, TRIMMED};
use uet_wire::pds::{Ack, Flags, Nack, NextHeader, PacketType, Prologue, Request, Sack};
use uet_wire::ses::{AtomicExtension, DataResponse, Opcode, Response, StandardRequest};
use zerocopy::{FromBytes, IntoBytes, KnownLayout};

pub const PORT: u16 = 4793;
pub const OVER_IP: IpNumber = IpNumber(253);
const ACK_CC_SIZE: usize = 32;

#[derive(Clone)]
pub struct Packet {
    pub ip: Ipv4Header,
    /// The UDP source port, or the value of the entropy header.
    pub entropy: u16,
    pub uet: Vec<u8>,
}

impl Packet {
    /// None for any other traffic.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let (ip, rest) = Ipv4Header::from_slice(bytes).ok()?;
        let uet = match ip.protocol {
            OVER_IP => rest.get(4..)?,
            IpNumber::UDP if rest.get(2..4)? == PORT.to_be_bytes() => rest.get(UdpHeader::LEN..)?,
            _ => return None,
        };
        Some(Self {
            ip,
            entropy: u16::from_be_bytes(*rest.first_chunk()?),
            uet: uet.to_vec(),
        })
    }

    pub fn is_trimmed(&self) -> bool {
        [TRIMMED, LAST_HOP].contains(&self.ip.dscp.value())
    }

    /// The UDP or entropy header of a packet with `length` bytes behind it.
    fn header(&self, length: usize) -> Vec<u8> {
        let udp = [self.entropy, PORT, (UdpHeader::LEN + length) as u16, 0];
        match self.ip.protocol {
            OVER_IP => [self.entropy, 0].map(u16::to_be_bytes).concat(),
            _ => udp.map(u16::to_be_bytes).concat(),
        }
    }

    fn trailer(&self) -> [u8; 4] {
        let header = self.header(self.uet.len() + 4);
        let covered = [
            &self.ip.source[..],
            &self.ip.destination,
            &header,
            &self.uet,
        ]
        .concat();
        (crc_fast::checksum(CrcAlgorithm::Crc32Iscsi, &covered) as u32).to_be_bytes()
    }

    /// Takes the trailer off, and says whether it was right. A trimmed packet has none.
    pub fn unseal(&mut self) -> bool {
        self.is_trimmed() || self.uet.split_off(self.uet.len().saturating_sub(4)) == self.trailer()
    }

    /// The whole IP packet, with a true UDP length and checksum 0.
    pub fn sealed(mut self) -> Result<Vec<u8>> {
        if !self.is_trimmed() {
            self.uet.extend(self.trailer());
        }
        let header = self.header(self.uet.len());
        self.ip.set_payload_len(header.len() + self.uet.len())?;
        self.ip.header_checksum = self.ip.calc_header_checksum();
        Ok([&self.ip.to_bytes()[..], &header, &self.uet].concat())
    }

    /// The header at `offset`, if the packet is of one of these types.
    fn view<H>(&mut self, kinds: &[PacketType], offset: usize) -> Option<&mut H>
    where
        H: FromBytes + IntoBytes + KnownLayout,
    {
        kinds.contains(&self.prologue()?.kind()).then_some(())?;
        Some(H::mut_from_prefix(self.uet.get_mut(offset..)?).ok()?.0)
    }

    pub fn prologue(&mut self) -> Option<&mut Prologue> {
        Some(Prologue::mut_from_prefix(&mut self.uet).ok()?.0)
    }

    pub fn remove_flags(&mut self, flags: Flags) -> Option<()> {
        let it = self.prologue()?;
        *it = Prologue::new(it.kind(), it.next_header(), it.flags() - flags);
        Some(())
    }

    fn has_next(&mut self, next: NextHeader) -> Option<()> {
        (self.prologue()?.next_header() == next).then_some(())
    }

    pub fn request(&mut self) -> Option<&mut Request> {
        self.view(&[PacketType::RUD_REQ, PacketType::ROD_REQ], 0)
    }

    pub fn control(&mut self) -> Option<&mut Request> {
        self.view(&[PacketType::CONTROL], 0)
    }

    pub fn ack(&mut self) -> Option<&mut Ack> {
        self.view(&[PacketType::ACK, PacketType::ACK_CC], 0)
    }

    pub fn sack(&mut self) -> Option<&mut Sack> {
        self.view(&[PacketType::ACK_CC], size_of::<Ack>())
    }

    pub fn nack(&mut self) -> Option<&mut Nack> {
        self.view(&[PacketType::NACK], 0)
    }

    pub fn response(&mut self) -> Option<&mut Response> {
        self.has_next(NextHeader::RESPONSE)?;
        self.view(&[PacketType::ACK_CC], ACK_CC_SIZE)
    }

    pub fn read_data(&mut self) -> Option<&mut DataResponse> {
        self.has_next(NextHeader::RESPONSE_DATA)?;
        self.view(&[PacketType::RUD_REQ], size_of::<Request>())
    }

    pub fn ses(&mut self) -> Option<&mut StandardRequest> {
        self.has_next(NextHeader::STANDARD_REQUEST)?;
        self.view(
            &[PacketType::RUD_REQ, PacketType::ROD_REQ],
            size_of::<Request>(),
        )
    }

    /// The extension, and the operands.
    pub fn atomic(&mut self) -> Option<(&mut AtomicExtension, &mut [u8])> {
        (self.ses()?.start.opcode() == Opcode::ATOMIC).then_some(())?;
        let rest = &mut self.uet[size_of::<Request>() + size_of::<StandardRequest>()..];
        AtomicExtension::mut_from_prefix(rest).ok()
    }
}
