//! Packets that have a PSN and wait for their acknowledgement.

use std::collections::VecDeque;
use std::ops::Deref;

use uet_wire::Psn;
use uet_wire::pds::{NextHeader, Request};

use crate::receiver::NOMINAL_OVERHEAD;
use crate::{Chunk, Entropy, Handle, Instant};

/// Counts transmissions, so that it orders resent packets too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Serial(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    InFlight,
    /// Waiting to be resent.
    Lost,
    /// SACKed, which is no proof of success.
    Arrived,
    /// The target's verdict is in.
    Answered,
}

/// A packet that has a PSN and is not yet acknowledged.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Packet {
    pub chunk: Chunk,
    pub next_header: NextHeader,
    /// The sizes of the upper layer's headers and of the payload.
    pub header_size: u8,
    pub payload: u16,
    /// How often it has been resent.
    pub resends: u8,
    /// No more followed it on its route.
    pub ends_burst: bool,
    /// Someone waits for its message's acknowledgement.
    pub awaited: bool,
    /// It was sent with the next one, and nothing has happened to it since.
    pub is_middle: bool,
    /// It starts its message.
    pub first: bool,
    /// It is a control packet, and its chunk stands for nothing.
    pub is_noop: bool,
    pub state: State,
    pub entropy: Entropy,
    pub serial: Serial,
    pub sent_at: Instant,
}

impl Packet {
    pub fn noop(now: Instant, entropy: Entropy) -> Self {
        Self {
            chunk: Chunk {
                handle: Handle(0),
                offset: 0,
                length: 0,
                last: false,
                abandoned: false,
            },
            next_header: NextHeader::NONE,
            header_size: 0,
            payload: 0,
            resends: 0,
            ends_burst: false,
            awaited: false,
            is_middle: false,
            first: false,
            is_noop: true,
            state: State::InFlight,
            entropy,
            serial: Serial::default(),
            sent_at: now,
        }
    }

    /// Its next transmission.
    pub fn again(self, now: Instant, entropy: Entropy) -> Self {
        Self {
            resends: self.resends.saturating_add(1),
            entropy,
            sent_at: now,
            ..self
        }
    }

    /// The UDP payload's size.
    pub fn size(&self) -> u32 {
        size_of::<Request>() as u32 + u32::from(self.header_size) + u32::from(self.payload)
    }

    pub fn nominal_size(&self) -> u32 {
        self.size() + NOMINAL_OVERHEAD
    }

    pub fn is_resent(&self) -> bool {
        self.resends > 0
    }
}

pub(super) struct InFlight {
    /// From PSN `base` on.
    packets: VecDeque<Packet>,
    base: Psn,
    /// The nominal size of those in [`State::InFlight`], and the number in [`State::Lost`].
    bytes: u32,
    lost: u32,
    /// No packet before this one is lost.
    resend_from: Psn,
    serial: Serial,
}

/// Packets are read freely, but change only through the methods that keep the totals in step.
impl Deref for InFlight {
    type Target = VecDeque<Packet>;

    #[inline]
    fn deref(&self) -> &VecDeque<Packet> {
        &self.packets
    }
}

impl InFlight {
    pub fn new(start: Psn) -> Self {
        Self {
            packets: VecDeque::new(),
            base: start,
            bytes: 0,
            lost: 0,
            resend_from: start,
            serial: Serial::default(),
        }
    }

    pub fn base(&self) -> Psn {
        self.base
    }

    pub fn bytes(&self) -> u32 {
        self.bytes
    }

    pub fn lost(&self) -> u32 {
        self.lost
    }

    /// What follows the PDS headers of the lost packets.
    pub fn lost_bodies(&self) -> u32 {
        let from = self.position(self.resend_from).unwrap_or(0);
        let lost = self.range(from..).filter(|p| p.state == State::Lost);
        (lost.take(self.lost as usize))
            .map(|packet| packet.size() - size_of::<Request>() as u32)
            .sum()
    }

    /// That of the latest transmission.
    pub fn serial(&self) -> Serial {
        self.serial
    }

    #[inline]
    pub fn position(&self, psn: Psn) -> Option<usize> {
        usize::try_from(psn - self.base)
            .ok()
            .filter(|&position| position < self.len())
    }

    /// Records the transmission of a lost packet, or of `count` new ones at `len()`. They are like
    /// `packet`, and carry `chunk` together. Returns their size together.
    #[inline(always)]
    pub fn record(&mut self, position: usize, mut packet: Packet, count: u32, chunk: Chunk) -> u32 {
        let mut bytes = 0;
        if count > 1 {
            bytes = self.push_middles(packet, count - 1);
            (packet.chunk, packet.first) = (chunk.part(count - 1, packet.chunk.length), false);
            packet.payload = packet.payload.min(packet.chunk.length as u16);
        }
        self.serial.0 += 1;
        (packet.state, packet.serial, packet.ends_burst) = (State::InFlight, self.serial, false);
        bytes += packet.size();
        self.bytes += bytes + count * NOMINAL_OVERHEAD;
        match packet.is_resent() {
            true => (self.packets[position], self.lost) = (packet, self.lost - 1),
            false => self.packets.push_back(packet),
        }
        bytes
    }

    #[inline(never)]
    fn push_middles(&mut self, mut packet: Packet, count: u32) -> u32 {
        let (start, serial) = (self.len(), self.serial.0 + 1);
        let first = std::mem::take(&mut packet.first);
        (packet.is_middle, packet.chunk.last) = (true, false);
        self.packets.extend((0..count).map(|index| {
            let mut packet = packet;
            packet.chunk.offset += index * packet.chunk.length;
            packet.serial = Serial(serial + u64::from(index));
            packet
        }));
        self.packets[start].first = first;
        self.serial.0 += u64::from(count);
        count * packet.size()
    }

    /// The position of the oldest lost packet.
    pub fn next_lost(&mut self) -> Option<usize> {
        let from = self.position(self.resend_from).unwrap_or(0);
        let position = from + self.range(from..).position(|p| p.state == State::Lost)?;
        self.resend_from = self.base + position as u32;
        Some(position)
    }

    pub fn set_ends_burst(&mut self, position: usize, ends_burst: bool) {
        self.packets[position].ends_burst = ends_burst;
    }

    #[inline]
    pub fn set_state(&mut self, position: usize, state: State) {
        let packet = &mut self.packets[position];
        packet.is_middle = false;
        match std::mem::replace(&mut packet.state, state) {
            State::InFlight => self.bytes -= packet.nominal_size(),
            State::Lost => self.lost -= 1,
            State::Arrived | State::Answered => {}
        }
        if state == State::Lost {
            let psn = self.base + position as u32;
            self.resend_from = if self.lost == 0 {
                psn
            } else {
                self.resend_from.earlier(psn)
            };
            self.lost += 1;
        }
    }

    /// Drops the oldest packet, which has been answered.
    #[inline]
    pub fn pop(&mut self) {
        self.packets.pop_front();
        self.base += 1;
    }

    /// Drops the middle packets before `cack`, whose arrival says nothing that the next one's will
    /// not say too. Returns the length of their chunks.
    pub fn pop_middles(&mut self, cack: Psn) -> u32 {
        let (first, covered) = (self.packets[0], (cack - self.base).max(0) as usize);
        let count = self.iter().position(|packet| !packet.is_middle);
        let count = count.unwrap_or(0).min(covered) as u32;
        self.packets.drain(..count as usize);
        self.base += count;
        self.bytes -= count * first.nominal_size();
        count * first.chunk.length
    }

    /// Empties it for good, and returns the packets of messages.
    pub fn drain(&mut self) -> impl DoubleEndedIterator<Item = Packet> {
        self.packets.drain(..).filter(|packet| !packet.is_noop)
    }

    pub fn shrink(&mut self) {
        self.packets.shrink_to(1);
    }
}
