//! What the sublayer needs from the NIC around it.

use uet_pds::{Chunk, Handle, PacketSink, Path, Stride};
use uet_regmap::descriptor::Segment;
use uet_wire::ses::{DataResponse, StandardRequest};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::ContextKey;

/// The smallest and the largest packet payload of UET.
pub const MIN_PAYLOAD: u16 = 1024;
pub const MAX_PAYLOAD: u16 = 8192;

/// Memory could not be read or written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault;

/// The memory of each context's process, and the routes to peers.
pub trait Host {
    /// Copies from `at`, which is as long as `into` and may be unmapped.
    fn read(&mut self, owner: ContextKey, at: &Segment, into: &mut [u8]) -> Result<(), Fault>;

    /// Copies into a buffer that its process posted, and so promised to keep.
    fn write_posted(&mut self, owner: ContextKey, at: &Segment, from: &[u8]) -> Result<(), Fault>;

    /// Copies, in order, into memory that may have been unmapped since it was registered.
    fn write_region(&mut self, owner: ContextKey, pieces: &[(Segment, &[u8])])
    -> Result<(), Fault>;

    /// The packet payload that fits a path, or None if there is no route.
    fn payload_size(&mut self, path: &Path) -> Option<u16>;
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
pub struct Blame(pub(crate) Handle);

impl From<&Stride<'_>> for Blame {
    fn from(stride: &Stride<'_>) -> Self {
        Self(stride.chunk.handle)
    }
}

/// The SES header of a packet from the middle of a message.
pub trait MiddleHeader: Copy + FromBytes + IntoBytes + KnownLayout + Immutable {
    /// Makes it that of the packet with this chunk.
    fn move_to(&mut self, chunk: Chunk);
}

impl MiddleHeader for StandardRequest {
    #[inline(always)]
    fn move_to(&mut self, chunk: Chunk) {
        self.set_position(chunk.offset, chunk.length as u16);
    }
}

impl MiddleHeader for DataResponse {
    #[inline(always)]
    fn move_to(&mut self, chunk: Chunk) {
        self.message_offset.set(chunk.offset);
    }
}

/// Where packets go.
pub trait Link: PacketSink {
    /// Appends host memory to the packet. It must be read before the sublayer is called again.
    fn put_memory(&mut self, owner: ContextKey, at: &Segment, blame: Blame);

    /// Takes whole packets, whose SES headers are like `header` and whose payloads fill `memory`.
    fn put_stride(
        &mut self,
        stride: &Stride<'_>,
        header: impl MiddleHeader,
        memory: (ContextKey, &Segment),
    ) {
        put_singly(self, stride, header, memory);
    }
}

/// [`Link::put_stride`], packet by packet.
#[inline(never)]
pub fn put_singly(
    link: &mut (impl Link + ?Sized),
    stride: &Stride<'_>,
    mut header: impl MiddleHeader,
    (owner, at): (ContextKey, &Segment),
) {
    stride.unroll(link, |chunk, link| {
        let payload = Segment {
            address: at.address + u64::from(chunk.offset - stride.chunk.offset),
            length: chunk.length.into(),
            ..*at
        };
        header.move_to(chunk);
        link.put(header.as_bytes());
        link.put_memory(owner, &payload, stride.into());
    });
}
