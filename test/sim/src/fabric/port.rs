//! The output queue of one end of a link.

use std::collections::VecDeque;
use std::time::Duration;

use fastrand::Rng;
use uet_pds::Trim;

use super::topology::Node;
use crate::packet::Packet;

/// 100 Gb/s.
pub const LINK_RATE: u64 = 12_500_000_000;
pub const LINK_DELAY: Duration = Duration::from_micros(1);
/// What a packet takes on the wire beyond its UDP payload.
const OVERHEAD: usize = 48;
/// A trimmed packet keeps this much of its UDP payload.
const TRIMMED_SIZE: usize = 16;
/// Packets up to this size have no payload, and travel in the high class.
const CONTROL_SIZE: usize = 128;
/// Marking starts, and becomes certain, at these shares of the bandwidth-delay product.
const MARKING: (f32, f32) = (0.2, 0.8);
/// The length of a queue that drops, in bandwidth-delay products. One that trims has 1.
const DROPPING_LENGTH: usize = 3;

/// What switches do about a long queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Queueing {
    MarkAndTrim,
    MarkAndDrop,
    Drop,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Signals {
    pub marked: u64,
    pub trimmed: u64,
    pub dropped: u64,
}

/// The settings that all switches share.
pub struct Policy {
    pub queueing: Queueing,
    /// The bandwidth-delay product.
    pub product: usize,
    /// Receivers give credit, so the queues that lead to them do not mark.
    pub has_credit: bool,
    pub rng: Rng,
    pub signals: Signals,
}

#[derive(Default)]
pub struct Port {
    /// The high class, then the low one, each with its bytes.
    queues: [(VecDeque<Box<Packet>>, usize); 2],
    pub peer: Option<Node>,
    pub busy: bool,
    /// The link takes this many times as long for a packet, less one.
    pub slowdown: u32,
    /// It swallows packets, and no switch knows.
    pub dead: bool,
}

fn wire_size(packet: &Packet) -> usize {
    packet.size() + OVERHEAD
}

impl Port {
    pub fn queued_bytes(&self) -> usize {
        self.queues[1].1
    }

    pub fn is_last_hop(&self) -> bool {
        matches!(self.peer, Some(Node::Host(_)))
    }

    pub fn enqueue(&mut self, mut packet: Box<Packet>, policy: &mut Policy) {
        let trims = policy.queueing == Queueing::MarkAndTrim;
        let limit = policy.product * if trims { 1 } else { DROPPING_LENGTH };
        if trims && packet.size() > CONTROL_SIZE && self.queued_bytes() + wire_size(&packet) > limit
        {
            packet.trim = Some(if self.is_last_hop() {
                Trim::LastHop
            } else {
                Trim::Fabric
            });
            packet.bytes.truncate(TRIMMED_SIZE);
            policy.signals.trimmed += 1;
        }
        let (queue, bytes) = &mut self.queues[usize::from(packet.size() > CONTROL_SIZE)];
        if self.dead || *bytes + wire_size(&packet) > limit {
            policy.signals.dropped += 1;
        } else {
            *bytes += wire_size(&packet);
            queue.push_back(packet);
        }
    }

    /// The next packet to send, and how long that takes.
    pub fn dequeue(&mut self, policy: &mut Policy) -> Option<(Box<Packet>, Duration)> {
        let may_mark =
            policy.queueing != Queueing::Drop && !(policy.has_credit && self.is_last_hop());
        let class = usize::from(self.queues[0].0.is_empty());
        let (queue, bytes) = &mut self.queues[class];
        let mut packet = queue.pop_front()?;
        *bytes -= wire_size(&packet);
        let excess = (*bytes as f32 / policy.product as f32 - MARKING.0) / (MARKING.1 - MARKING.0);
        if class == 1 && excess > 0.0 && may_mark && policy.rng.f32() < excess {
            policy.signals.marked += u64::from(!packet.marked);
            packet.marked = true;
        }
        let nanos = (wire_size(&packet) as u64 * 1_000_000_000).div_ceil(LINK_RATE);
        Some((packet, Duration::from_nanos(nanos) * (self.slowdown + 1)))
    }
}
