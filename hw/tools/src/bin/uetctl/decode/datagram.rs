//! From a frame to the UDP datagram in it.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, Result, bail};
use etherparse::{EtherType, IpNumber, LaxNetSlice, LaxSlicedPacket, UdpHeader, UdpHeaderSlice};

use super::capture::Frame;

// Link types, as numbered by tcpdump.org.
const BSD_LOOPBACK: u32 = 0;
const ETHERNET: u32 = 1;
const RAW_IP: u32 = 101;
const COOKED: u32 = 113;
const RAW_IPV4: u32 = 228;
const RAW_IPV6: u32 = 229;
const COOKED_V2: u32 = 276;

const SHORT: &str = "the frame ends inside its link header";

pub struct Datagram<'a> {
    pub source: SocketAddr,
    pub destination: SocketAddr,
    /// As much as was captured.
    pub payload: &'a [u8],
    /// The payload's length when it was sent.
    pub length: usize,
}

impl<'a> Datagram<'a> {
    /// `None` if the frame carries something else.
    pub fn parse(frame: &Frame<'a>) -> Result<Option<Self>> {
        let packet = slice(frame)?;
        let (source, destination, ip): (IpAddr, IpAddr, _) = match &packet.net {
            Some(LaxNetSlice::Ipv4(v4)) => {
                let header = v4.header();
                (
                    header.source_addr().into(),
                    header.destination_addr().into(),
                    v4.payload(),
                )
            }
            Some(LaxNetSlice::Ipv6(v6)) => {
                let header = v6.header();
                (
                    header.source_addr().into(),
                    header.destination_addr().into(),
                    v6.payload(),
                )
            }
            _ => {
                return packet
                    .stop_err
                    .map_or(Ok(None), |(error, _)| Err(error.into()));
            }
        };
        // UET packets are never fragmented.
        if ip.ip_number != IpNumber::UDP || ip.fragmented {
            return Ok(None);
        }
        let udp = UdpHeaderSlice::from_slice(ip.payload)?;
        let captured = &ip.payload[UdpHeader::LEN..];
        let length = usize::from(udp.length())
            .checked_sub(UdpHeader::LEN)
            .unwrap_or(captured.len());
        Ok(Some(Self {
            source: SocketAddr::new(source, udp.source_port()),
            destination: SocketAddr::new(destination, udp.destination_port()),
            payload: &captured[..length.min(captured.len())],
            length,
        }))
    }
}

/// Whether the capturing host sent the frame, where the link header says.
pub fn is_outgoing(frame: &Frame) -> Option<bool> {
    const OUTGOING: u8 = 4;
    let packet_type = match u32::from(frame.link) {
        COOKED => frame.bytes.get(1),
        COOKED_V2 => frame.bytes.get(10),
        _ => None,
    };
    packet_type.map(|&packet_type| packet_type == OUTGOING)
}

fn slice<'a>(frame: &Frame<'a>) -> Result<LaxSlicedPacket<'a>> {
    let bytes = frame.bytes;
    let typed = |type_offset: usize, header: usize| {
        let (link, rest) = bytes.split_at_checked(header).context(SHORT)?;
        let ether_type = u16::from_be_bytes([link[type_offset], link[type_offset + 1]]);
        Ok(LaxSlicedPacket::from_ether_type(
            EtherType(ether_type),
            rest,
        ))
    };
    match u32::from(frame.link) {
        ETHERNET => typed(12, 14),
        COOKED => typed(14, 16),
        COOKED_V2 => typed(0, 20),
        RAW_IP | RAW_IPV4 | RAW_IPV6 => Ok(LaxSlicedPacket::from_ip(bytes)?),
        BSD_LOOPBACK => Ok(LaxSlicedPacket::from_ip(bytes.get(4..).context(SHORT)?)?),
        other => bail!("link type {other} is not Ethernet, Linux cooked, loopback or raw IP"),
    }
}
