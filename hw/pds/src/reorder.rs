//! The reorder buffer for early ROD packets, and the count of stored responses. All PDCs share both.

use uet_sys::heap;

/// Buffers kept for reuse, so that steady loss allocates nothing.
const SPARE_BUFFERS: usize = 256;
/// What an early packet costs beyond its bytes.
const PACKET_OVERHEAD: usize = 64;
const MAX_RESPONSES: usize = 1 << 16;
/// Responses that a PDC may store whatever the others do, so that none is starved.
const RESPONSES_PER_PDC: usize = 4;

pub(crate) struct ReorderBuffer {
    spare: Vec<Vec<u8>>,
    bytes: usize,
    max_bytes: usize,
    pub responses: usize,
}

impl ReorderBuffer {
    pub fn new(max_bytes: usize) -> Self {
        Self {
            spare: Vec::new(),
            bytes: 0,
            max_bytes,
            responses: 0,
        }
    }

    /// Copies an early packet, if there is room.
    pub fn keep(&mut self, body: &[u8]) -> Option<Vec<u8>> {
        if self.bytes + body.len() + PACKET_OVERHEAD > self.max_bytes
            || (self.spare.is_empty() && heap::is_short())
        {
            return None;
        }
        let mut buffer = self.spare.pop().unwrap_or_default();
        buffer.try_reserve_exact(body.len()).ok()?;
        buffer.extend_from_slice(body);
        self.bytes += buffer.capacity() + PACKET_OVERHEAD;
        Some(buffer)
    }

    pub fn release(&mut self, mut buffer: Vec<u8>) {
        self.bytes -= buffer.capacity() + PACKET_OVERHEAD;
        if self.spare.len() < SPARE_BUFFERS {
            buffer.clear();
            self.spare.push(buffer);
        }
    }

    /// Whether a PDC that stores `stored` responses may take one more.
    #[inline]
    pub fn has_room_for_response(&self, stored: usize) -> bool {
        stored < RESPONSES_PER_PDC || (self.responses < MAX_RESPONSES && !heap::is_short())
    }

    /// How hard to push senders back: from 0 with half the room left to 127 with none.
    pub fn pressure(&self) -> u8 {
        let half = self.max_bytes / 2;
        match self.bytes.checked_sub(half) {
            Some(excess @ 1..) => (excess * 127 / (half + 1)).min(127) as u8,
            _ => 0,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.bytes == 0 && self.responses == 0
    }
}
