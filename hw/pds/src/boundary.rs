//! What the sublayer exchanges with the layer above it and the link below it.

use std::net::SocketAddr;

use uet_link::{Class, Entropy, Path, PortId, SecureDomain};
use uet_wire::pds::{NackCode, NextHeader};
use uet_wire::ses::Response;

use crate::{DeliveryHeader, IncomingPackets, Observation, OutgoingPackets, Stamp};

/// Where a packet came from, and what the network said about it.
#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    pub port: PortId,
    /// The IP address and UDP source port.
    pub source: SocketAddr,
    /// The entropy value of its ACK or NACK, where the link can echo its source port.
    pub echo: Option<Entropy>,
    /// It came to another UDP port than the standard one.
    pub is_at_other_port: bool,
    /// That of its replies, and of all that a PDC sends which it opens.
    pub class: Class,
    /// It carries a congestion mark.
    pub marked: bool,
    /// Its traffic class says that a switch has cut it short.
    pub trim: Option<Trim>,
    /// Under TSS, whose key has opened it, and the stamp of the first packet that came with it.
    pub domain: SecureDomain,
    pub stamp: Stamp,
}

/// Where a packet was trimmed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trim {
    Fabric,
    /// At the receiver's own link, which no other route avoids.
    LastHop,
}

impl From<Trim> for NackCode {
    fn from(trim: Trim) -> Self {
        match trim {
            Trim::Fabric => Self::TRIMMED,
            Trim::LastHop => Self::TRIMMED_LASTHOP,
        }
    }
}

impl Arrival {
    /// That of a packet about which the network has said nothing, without TSS.
    pub fn new(port: PortId, source: SocketAddr) -> Self {
        Self {
            port,
            source,
            echo: None,
            is_at_other_port: false,
            class: Class::OWN,
            marked: false,
            trim: None,
            domain: SecureDomain::NONE,
            stamp: Stamp::default(),
        }
    }

    /// The route of a reply to it: its own where the link can echo that, or else `usual`.
    pub fn reply_route(&self, usual: Entropy) -> Entropy {
        self.echo.unwrap_or(usual)
    }

    /// The way back, if the packet left from its sender's home port.
    pub fn path(&self) -> Path {
        Path {
            local: self.port,
            remote: self.source,
            class: self.class,
            domain: self.domain,
        }
    }
}

/// A packet delivery context. It is valid until [`Upper::closed`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PdcHandle(pub(crate) u32);

impl PdcHandle {
    /// A small number that no other open PDC has.
    pub fn slot(self) -> usize {
        self.0 as usize
    }
}

/// The order in which a PDC delivers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Exactly once, in any order.
    Rud,
    /// Exactly once, in order.
    Rod,
}

/// The upper layer's name for a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Handle(pub u32);

/// Bytes to send, as consecutive packets of one PDC.
#[derive(Clone, Copy, Debug)]
pub struct Message {
    pub handle: Handle,
    /// The first byte's offset in whatever `handle` names.
    pub offset: u32,
    pub length: u32,
    pub next_header: NextHeader,
    /// The size of the upper layer's headers in each packet.
    pub header_size: u8,
    /// False for a read, whose packets only stand for their bytes.
    pub has_payload: bool,
    /// Someone waits for the acknowledgement.
    pub awaited: bool,
}

/// The share of a message that one packet carries, or several in a row.
#[derive(Clone, Copy, Debug)]
pub struct Chunk {
    pub handle: Handle,
    pub offset: u32,
    pub length: u32,
    /// The message ends here.
    pub last: bool,
    /// The message was abandoned: this packet has no payload and stands for all that was left.
    pub abandoned: bool,
}

/// What the packets of an [`IncomingPackets`] have in common.
#[derive(Clone, Copy, Debug)]
pub struct Delivery<'a> {
    pub pdc: PdcHandle,
    pub path: &'a Path,

    pub next_header: NextHeader,
    /// The peer opened the PDC, so this should be a request and not read data.
    pub at_target: bool,
    /// The messages that wait to be sent the other way on this PDC.
    pub backlog: usize,
}

/// A response that is kept until the initiator is known to have it.
#[derive(Clone, Copy, Debug)]
pub struct GuaranteedResponse {
    next_header: NextHeader,
    length: u8,
    bytes: [u8; Self::CAPACITY],
}

impl GuaranteedResponse {
    /// Room for a response header and the largest atomic element.
    pub const CAPACITY: usize = 52;

    /// Joins `header` and `data`, which together must fit [`Self::CAPACITY`].
    pub fn new(next_header: NextHeader, header: &[u8], data: &[u8]) -> Self {
        let mut bytes = [0; Self::CAPACITY];
        let length = header.len() + data.len();
        bytes[..header.len()].copy_from_slice(header);
        bytes[header.len()..length].copy_from_slice(data);
        Self {
            next_header,
            length: length as u8,
            bytes,
        }
    }

    pub(crate) fn next_header(&self) -> NextHeader {
        self.next_header
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes[..self.length.into()]
    }
}

/// What the upper layer made of a packet.
#[derive(Clone, Copy, Debug)]
pub enum Verdict {
    /// Success, which the initiator may infer from a later acknowledgement.
    Default(Option<Response>),
    /// The initiator must see this response.
    Guaranteed(GuaranteedResponse),
    /// No room now. The packet counts as not received, and the sender tries again later.
    Busy,
    /// The packet makes no sense, and counts as not received.
    Malformed,
}

/// Why a PDC failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The peer was silent for the whole timeout.
    Silence,
    /// The peer does not know the PDC, or has closed it.
    Reset,
    /// The peer will not go on with the PDC, and a new one would fare no better.
    Rejected,
    /// The peer's host says that nothing listens on the port.
    PortClosed,
    /// There is no route.
    Unreachable,
    /// The packets are too large for the path.
    PathMtu,
    /// One end puts a CRC on its packets and the other does not.
    Protection,
    /// The two ends have different congestion control.
    Congestion,
}

/// What became of a message on a failed PDC.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RetrySafety {
    /// No copy can have run, and the peer is alive: a new PDC may carry it.
    NeverRan,
    Failed(Cause),
}

/// The layer above.
pub trait Upper {
    /// Packets have arrived, once each and in their PDC's order. See [`IncomingPackets::judge_each`].
    fn deliver<'a>(
        &mut self,
        delivery: Delivery<'_>,
        burst: &mut IncomingPackets<'a, '_, impl Iterator<Item = &'a [u8]> + Clone>,
    );

    /// The target answered a packet with more than a default response. At most once a packet.
    fn response(&mut self, chunk: Chunk, next_header: NextHeader, body: &[u8]);

    /// The target has processed a packet, or several of one message. In PSN order, after any response.
    fn acknowledged(&mut self, chunk: Chunk);

    /// A PDC is about to fail. Precedes any [`Self::failed`].
    fn failing(&mut self, _pdc: &Observation) {}

    /// A message whose last packet was not acknowledged is lost with its PDC. In posting order.
    fn failed(&mut self, handle: Handle, safety: RetrySafety);

    /// Whether more packets must still come on this PDC. It then stays open and watches its peer.
    fn expects(&self, pdc: PdcHandle) -> bool;

    /// Whether a silent peer is known to be alive, and not running. It is asked again and again.
    fn is_stopped(&mut self, _path: &Path) -> bool {
        false
    }

    /// No route seems to carry this side's packets to the peer.
    fn unheard(&mut self, _path: &Path) {}

    /// The PDC takes and delivers no more. Follows any [`Self::failed`].
    fn closed(&mut self, pdc: PdcHandle, cause: Option<Cause>);
}

/// Where packets go.
pub trait PacketSink {
    /// Sends one packet that has only headers.
    fn send(&mut self, path: &Path, entropy: Entropy, parts: &[&[u8]]);
}

/// Where their contents come from.
pub trait PacketSource<S> {
    /// Whether the rest of a message should be left unsent.
    fn is_abandoned(&self, handle: Handle) -> bool;

    /// Adds the upper layer's headers and the payload to the packets, and gives them to `sink`.
    fn fill(&mut self, burst: &OutgoingPackets<'_, impl DeliveryHeader>, sink: &mut S);
}
