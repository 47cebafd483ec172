//! Gives PSNs to a [stride](crate::Stride) of packets at once.

use super::{Packet, Sender, Serial, State};
use crate::{Chunk, Entropy, Handle, Instant};

impl Sender {
    /// Takes new packets from the middle of the next message, within `most` packets and bytes. It
    /// stops short of any packet that would fill a window or ask for an ACK. Returns how many.
    /// [`Self::can_send`] must hold.
    #[inline(always)]
    pub fn send_stride(
        &mut self,
        (now, entropy): (Instant, Entropy),
        most: (u32, u32),
        is_abandoned: impl Fn(Handle) -> bool,
    ) -> u32 {
        let Some(first) = self.next_middle(now, entropy) else {
            return 0;
        };
        let count = self.stride_limit(&first, most);
        if count < 2 || is_abandoned(first.chunk.handle) {
            return 0;
        }
        self.packets.extend((0..count).map(|index| Packet {
            chunk: Chunk {
                offset: first.chunk.offset + index * first.chunk.length,
                ..first.chunk
            },
            serial: Serial(first.serial.0 + u64::from(index)),
            ..first
        }));
        self.queue[0].offset += count * first.chunk.length;
        self.queue[0].length -= count * first.chunk.length;
        self.serial.0 += u64::from(count);
        self.in_flight_bytes += count * first.nominal_size();
        self.unrequested_bytes += count * first.nominal_size();
        (self.last_sent, self.clear_due, self.window_filled) = (now, false, false);
        self.cleared = self.base;
        count
    }

    /// The next packet, were it a full one from the middle of its message.
    #[inline(always)]
    fn next_middle(&self, now: Instant, entropy: Entropy) -> Option<Packet> {
        let is_steady = self.head_started && self.lost == 0 && !self.trial;
        let message = self.queue.front().filter(|_| is_steady)?;
        let length = self.mtu.payload_size(now);
        Some(Packet {
            chunk: Chunk {
                handle: message.handle,
                offset: message.offset,
                length: length.into(),
                last: false,
                abandoned: false,
            },
            next_header: message.next_header,
            header_size: message.header_size,
            payload: if message.has_payload { length } else { 0 },
            resends: 0,
            ends_burst: false,
            awaited: message.awaited,
            first: false,
            state: State::InFlight,
            entropy,
            serial: Serial(self.serial.0 + 1),
            sent_at: now,
        })
    }

    #[inline(always)]
    fn stride_limit(&self, packet: &Packet, (packets, bytes): (u32, u32)) -> u32 {
        let window = self.congestion.window();
        let until_full = window.saturating_sub(self.in_flight_bytes + u32::from(self.mtu.route));
        let until_request = (window / 4).saturating_sub(self.unrequested_bytes + 1);
        let psns = (self.window as i32 - (self.next_psn() - self.cack)).max(0) as u32;
        (until_full.min(until_request) / packet.nominal_size())
            .min((self.queue[0].length - 1) / packet.chunk.length)
            .min(bytes / packet.size())
            .min(packets.min(psns))
    }
}
