//! What the sublayer needs from the NIC around it.

use uet_pds::{
    Chunk, DeliveryHeader, Entropy, Handle, OutgoingPackets, PacketSink, Path, PathLimits,
};
use uet_regmap::descriptor::Segment;

use crate::ContextKey;

/// The smallest and the largest packet payload of UET.
pub const MIN_PAYLOAD: u16 = 1024;
pub const MAX_PAYLOAD: u16 = 8192;

/// Memory could not be read or written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault;

/// Changes the element that lies at an offset. It may be asked again, if the element has changed.
pub type ElementUpdate<'a> = &'a mut dyn FnMut(usize, &mut [u8]);

/// The memory of each context's process, and the routes to peers.
pub trait HostAccess {
    /// Copies from `at`, which is as long as `into` and may be unmapped.
    fn read(&mut self, owner: ContextKey, at: &Segment, into: &mut [u8]) -> Result<(), Fault>;

    /// Copies into a buffer that its process posted, and so promised to keep.
    fn write_posted(&mut self, owner: ContextKey, at: &Segment, from: &[u8]) -> Result<(), Fault>;

    /// Copies, in order, into memory that may have been unmapped since it was registered.
    fn write_region(&mut self, owner: ContextKey, pieces: &[(Segment, &[u8])])
    -> Result<(), Fault>;

    /// Updates elements of `size` bytes with the processor's atomics, from the start of `at` for as
    /// long as they lie in memory that processes can share. Returns how many bytes that was.
    fn update_shared(
        &mut self,
        owner: ContextKey,
        at: &Segment,
        size: usize,
        change: ElementUpdate<'_>,
    ) -> usize;

    /// The packet payload that fits a path, or None if there is no route.
    fn payload_size(&mut self, path: &Path) -> Option<u16>;

    /// See [`uet_pds::PathLimits::lossless_window`].
    fn lossless_window(&mut self, path: &Path) -> Option<u32>;

    /// See [`uet_pds::PathLimits::is_standard`].
    fn is_standard(&self, path: &Path) -> bool;

    /// See [`uet_pds::Upper::is_stopped`].
    fn is_stopped(&mut self, path: &Path) -> bool;

    /// See [`uet_pds::Upper::unheard`].
    fn unheard(&mut self, path: &Path);

    /// None if there is no route.
    fn path_limits(&mut self, path: &Path) -> Option<PathLimits> {
        Some(PathLimits {
            payload_size: self.payload_size(path)?,
            lossless_window: self.lossless_window(path),
            is_standard: self.is_standard(path),
        })
    }
}

/// What follows a transmit descriptor: its inline payload, or its segments.
pub trait Body {
    /// `into` is as long as the body.
    fn copy_to(&self, into: &mut [u8]);

    fn append_to(&self, into: &mut Vec<u8>);
}

impl Body for [u8] {
    fn copy_to(&self, into: &mut [u8]) {
        into.copy_from_slice(self);
    }

    fn append_to(&self, into: &mut Vec<u8>) {
        into.extend_from_slice(self);
    }
}

/// Names the transfer whose memory a packet carries, for [`crate::Ses::on_memory_fault`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TransferId(pub(crate) Handle);

/// The bytes of a burst's payloads, end to end.
#[derive(Clone, Copy, Debug)]
pub enum Payload<'a> {
    Bytes(&'a [u8]),
    /// Host memory, which must be read before the sublayer is called again.
    Memory {
        owner: ContextKey,
        memory: &'a [Segment],
        transfer: TransferId,
        /// It is a buffer that was posted, and not a region that a peer reads.
        is_posted: bool,
    },
}

/// Consecutive packets of one message.
#[derive(Clone, Copy, Debug)]
pub struct Burst<'a> {
    pub path: &'a Path,
    pub entropy: Entropy,
    /// At least 1. If more, they are within 64 packets and [`uet_pds::NetworkProfile::burst`] bytes.
    pub count: usize,
    /// The PDS and SES headers of each packet.
    pub header_size: usize,
    /// That of each packet but the last, which gets what is left.
    pub payload_size: usize,
    /// `Bytes(&[])` if the packets have none.
    pub payload: Payload<'a>,
}

/// Where packets go.
pub trait BurstSink: PacketSink {
    /// `write_header(index, header)` fills all `header_size` bytes of one packet.
    fn send_burst(&mut self, burst: &Burst<'_>, write_header: impl FnMut(usize, &mut [u8]));
}

/// Completes `packets` with their payload and an SES header of `header_size` bytes each, and sends them.
#[inline(always)]
pub(crate) fn fill(
    packets: &OutgoingPackets<'_, impl DeliveryHeader>,
    payload: Payload<'_>,
    header_size: usize,
    sink: &mut impl BurstSink,
    write_header: impl Fn(Chunk, &mut [u8]),
) {
    let (payload, payload_size) = match payload {
        Payload::Bytes([]) | Payload::Memory { memory: [], .. } => (Payload::Bytes(&[]), 0),
        _ => (
            payload,
            packets
                .payload_range()
                .len()
                .min(packets.chunk_size as usize),
        ),
    };
    let burst = Burst {
        path: packets.path,
        entropy: packets.entropy,
        count: packets.count as usize,
        header_size: size_of_val(&packets.header) + header_size,
        payload_size,
        payload,
    };
    sink.send_burst(&burst, |index, headers| {
        let (header, chunk) = packets.packet(index as u32);
        let (pds, ses) = headers.split_at_mut(size_of_val(&header));
        pds.copy_from_slice(header.as_bytes());
        write_header(chunk, ses);
    });
}
