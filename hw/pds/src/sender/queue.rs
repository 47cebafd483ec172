//! Messages that wait for PSNs.

use std::collections::VecDeque;

use super::Packet;
use crate::{Chunk, Message};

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
