//! Messages that wait for PSNs.

use std::collections::VecDeque;

use super::Packet;
use crate::{Chunk, Message};

/// A cost covers no more messages than this, which is several bursts of them.
const COSTED_MESSAGES: usize = 256;

#[derive(Default)]
pub(super) struct MessageQueue {
    messages: VecDeque<Message>,
    /// The first message has lost its first bytes to packets.
    head_started: bool,
}

impl MessageQueue {
    pub fn len(&self) -> usize {
        self.messages.len()
    }

    pub fn is_empty(&self) -> bool {
        self.messages.is_empty()
    }

    pub fn head(&self) -> Option<&Message> {
        self.messages.front()
    }

    pub fn head_started(&self) -> bool {
        self.head_started
    }

    /// The bodies of its packets, with `per_packet` more for each, up to `most`.
    pub fn cost(&self, payload_size: u32, per_packet: u32, most: u32) -> u32 {
        let (mut sum, most) = (0, u64::from(most));
        for message in self.messages.iter().take(COSTED_MESSAGES) {
            let packets = message.length.div_ceil(payload_size).max(1);
            sum += u64::from(packets) * u64::from(per_packet + u32::from(message.header_size))
                + u64::from(message.has_payload) * u64::from(message.length);
            if sum >= most {
                break;
            }
        }
        sum.min(most) as u32
    }

    /// Queues a message, as part of the one before if it continues that one.
    #[inline(always)]
    pub fn push(&mut self, message: Message) {
        match self.messages.back_mut() {
            Some(tail)
                if tail.handle == message.handle
                    && tail.offset.checked_add(tail.length) == Some(message.offset) =>
            {
                tail.length += message.length
            }
            _ => self.messages.push_back(message),
        }
    }

    /// Takes up to `most` bytes of the first message.
    #[inline(always)]
    pub fn cut(&mut self, most: u32, abandoned: bool) -> Chunk {
        let message = &mut self.messages[0];
        let (handle, offset, length) = (message.handle, message.offset, message.length.min(most));
        let last = length == message.length;
        (message.offset, message.length) = (offset + length, message.length - length);
        self.head_started = !last;
        if last {
            self.messages.pop_front();
        }
        Chunk {
            handle,
            offset,
            length,
            last,
            abandoned,
        }
    }

    /// Undoes the last [`Self::cut`] of one packet.
    pub fn put_back(&mut self, packet: &Packet) {
        let chunk = packet.chunk;
        let rest = (!chunk.last).then(|| self.messages.pop_front()).flatten();
        self.messages.push_front(Message {
            handle: chunk.handle,
            offset: chunk.offset,
            length: chunk.length + rest.map_or(0, |rest| rest.length),
            next_header: packet.next_header,
            header_size: packet.header_size,
            has_payload: packet.payload > 0,
            awaited: packet.awaited,
        });
        self.head_started = !packet.first;
    }

    pub fn shrink(&mut self) {
        self.messages.shrink_to(1);
    }
}
