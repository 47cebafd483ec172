//! The sending direction of a PDC: messages waiting for PSNs, and packets waiting for ACKs.

mod feedback;
mod mtu;
mod recovery;
mod stride;

use std::collections::VecDeque;

use uet_wire::Psn;
use uet_wire::pds::{NextHeader, Request};

pub(crate) use feedback::Feedback;
use mtu::PathMtu;

use crate::congestion::Congestion;
use crate::fabric::STANDARD_PACKET;
use crate::receiver::NOMINAL_OVERHEAD;
use crate::routes::Routes;
use crate::rtt::Rtt;
use crate::{Cause, Chunk, Config, Entropy, Fate, Handle, Instant, Message, Upper, WINDOW};

/// The most that an application can inject.
const LONE_BYTES: u32 = 16 * 1024;

/// Counts transmissions, so that it orders resent packets too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Serial(u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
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
    resends: u8,
    /// No more followed it on its route.
    ends_burst: bool,
    /// Someone waits for its acknowledgement.
    awaited: bool,
    /// It starts its message.
    first: bool,
    state: State,
    entropy: Entropy,
    serial: Serial,
    sent_at: Instant,
}

impl Packet {
    /// The UDP payload's size.
    pub fn size(&self) -> u32 {
        size_of::<Request>() as u32 + u32::from(self.header_size) + u32::from(self.payload)
    }

    fn nominal_size(&self) -> u32 {
        self.size() + NOMINAL_OVERHEAD
    }

    pub fn is_resent(&self) -> bool {
        self.resends > 0
    }
}

pub(crate) struct Sender {
    queue: VecDeque<Message>,
    /// The message at the head of the queue has lost its first bytes to packets.
    head_started: bool,
    /// From PSN `base` on.
    packets: VecDeque<Packet>,
    base: Psn,
    /// The peer's cumulative acknowledgement.
    cack: Psn,
    /// The peer's window, in PSNs.
    window: u32,
    pub mtu: PathMtu,
    in_flight_bytes: u32,
    /// Bytes sent since the last request for an ACK.
    unrequested_bytes: u32,
    lost: u32,
    /// No packet before this one is lost.
    resend_from: Psn,
    serial: Serial,
    /// The last transmission known to have arrived, and its entropy value.
    newest_arrival: (Serial, Entropy),
    /// When a packet that others have overtaken counts as lost.
    reorder_deadline: Instant,
    /// How often packets that were taken for lost have turned up.
    reordering: u8,
    /// The target is short of room.
    paused_until: Option<Instant>,
    pauses: u8,
    /// After a pause one packet goes alone, to see whether there is room.
    trial: bool,
    window_filled: bool,
    /// The link takes several packets in one send.
    sends_bursts: bool,
    /// The last transmission before the latest probe, and that probe's opaque value.
    probe: (Serial, u16),
    pub last_sent: Instant,
    /// A clear is to be sent even if it repeats the last one.
    pub clear_due: bool,
    /// `base` when the target was last told of it, by a request or a clear.
    cleared: Psn,
    /// `base` when the latest probe left.
    probed: Psn,
    pub rtt: Rtt,
    pub congestion: Congestion,
    pub routes: Routes,
}

impl Sender {
    pub fn new(start: Psn, config: &Config) -> Self {
        Self {
            queue: VecDeque::new(),
            head_started: false,
            packets: VecDeque::new(),
            base: start,
            cack: start.previous(),
            window: WINDOW,
            mtu: PathMtu::default(),
            in_flight_bytes: 0,
            unrequested_bytes: 0,
            lost: 0,
            resend_from: start,
            serial: Serial::default(),
            newest_arrival: (Serial::default(), Entropy::HOME),
            reorder_deadline: Instant::NEVER,
            reordering: 0,
            paused_until: None,
            pauses: 0,
            trial: false,
            window_filled: false,
            sends_bursts: config.fabric.burst > STANDARD_PACKET,
            probe: (Serial::default(), 0),
            last_sent: Instant::default(),
            clear_due: false,
            cleared: start,
            probed: start,
            rtt: Rtt::new(&config.fabric),
            congestion: Congestion::new(config),
            routes: Routes::new(config.entropies, start.0),
        }
    }

    /// The highest PSN up to which every response is in.
    pub fn clear_psn(&self) -> Psn {
        self.base.previous()
    }

    /// Whether the target holds its CACK back for a response that it does not know has arrived.
    /// An idle sender lets its next request say so.
    pub fn owes_clear(&self) -> bool {
        self.clear_due
            || (self.cack.is_before(self.clear_psn())
                && self.cleared != self.base
                && !self.is_idle())
    }

    pub fn take_clear(&mut self) -> bool {
        let owed = self.owes_clear();
        if owed {
            (self.clear_due, self.cleared) = (false, self.base);
        }
        owed
    }

    pub fn next_psn(&self) -> Psn {
        self.base + self.packets.len() as u32
    }

    pub fn is_idle(&self) -> bool {
        self.queue.is_empty() && self.packets.is_empty()
    }

    pub fn backlog(&self) -> usize {
        self.queue.len()
    }

    pub fn is_unacknowledged(&self, psn: Psn) -> bool {
        self.position(psn).is_some()
    }

    /// Whether the peer owes an ACK: for packets, or to open its window after a clear.
    pub fn awaits_peer(&self) -> bool {
        self.paused_until.is_none()
            && (self.packets.len() as u32 > self.lost
                || (!self.queue.is_empty() && !self.has_psn()))
    }

    /// Whether there is enough to send, or to resend, for the choice of route to matter.
    pub fn has_bulk(&self) -> bool {
        let is_long = |message: &Message| message.length > self.mtu.route.into();
        self.queue.front().is_some_and(is_long)
            || self.in_flight_bytes > 2 * u32::from(self.mtu.route)
    }

    /// Whether all there is to send is one short message that nobody waits for. It stays on the
    /// current route, as it would with a head start, since the peer may keep a socket for that.
    pub fn has_lone_message(&self) -> bool {
        let is_new = self.queue.len() == 1 && !self.head_started && self.lost == 0;
        // A long read's data may be submitted a packet at a time.
        let is_short_request = |message: &Message| {
            message.length <= LONE_BYTES && message.next_header != NextHeader::RESPONSE_DATA
        };
        is_new && self.sends_bursts && is_short_request(&self.queue[0]) && !self.queue[0].awaited
    }

    /// The bytes for the next burst. A last message of 1 to 1.5 bursts is split 2:1, so that the
    /// target can work on the first part while the second is being sent.
    pub fn burst_size(&self, most: u32) -> u32 {
        match self.queue.front().filter(|_| self.queue.len() == 1) {
            Some(only) if only.has_payload && (most..most + most / 2).contains(&only.length) => {
                only.length / 3 * 2
            }
            _ => most,
        }
    }

    /// Queues a message, as part of the one before if it continues that one.
    pub fn submit(&mut self, message: Message) {
        match self.queue.back_mut() {
            Some(tail)
                if tail.handle == message.handle
                    && tail.offset.checked_add(tail.length) == Some(message.offset) =>
            {
                tail.length += message.length;
            }
            _ => self.queue.push_back(message),
        }
    }

    #[inline]
    pub fn can_send(&self) -> bool {
        self.paused_until.is_none()
            && (self.in_flight_bytes == 0 || !(self.trial || self.is_window_full(0)))
            && (self.lost > 0 || (!self.queue.is_empty() && self.has_psn() && !self.awaits_room()))
    }

    /// Whether a new message of this nominal size would leave whole, with nothing before it.
    #[inline(always)]
    pub fn has_room_for(&self, packets: u32, bytes: u32) -> bool {
        let is_held_up = self.lost > 0 || self.paused_until.is_some() || self.trial;
        self.queue.is_empty()
            && !(is_held_up || self.awaits_room() || self.is_window_full(bytes))
            && self.next_psn() + packets - self.cack <= self.window as i32
    }

    /// Whether no full packet would fit after `bytes` more.
    #[inline]
    fn is_window_full(&self, bytes: u32) -> bool {
        self.in_flight_bytes + bytes + u32::from(self.mtu.route) > self.congestion.window()
    }

    fn awaits_room(&self) -> bool {
        self.window_filled && self.in_flight_bytes > 0
    }

    /// A full window stays shut until a burst fits. Otherwise each ACK would let out a packet or
    /// two, and those would earn an ACK of their own.
    pub(super) fn reopen_window(&mut self, config: &Config) {
        let window = self.congestion.window();
        let burst = (config.fabric.burst.saturating_sub(STANDARD_PACKET)).min(window / 3);
        self.window_filled &= self.in_flight_bytes + burst > window;
    }

    fn has_psn(&self) -> bool {
        self.next_psn() - self.cack <= self.window as i32
    }

    /// Takes the next packet to send, a lost one first. [`Self::can_send`] must hold.
    #[inline(always)]
    pub fn send(
        &mut self,
        now: Instant,
        entropy: Entropy,
        is_abandoned: impl Fn(Handle) -> bool,
    ) -> Option<Psn> {
        let position = if self.lost > 0 {
            self.take_lost()?
        } else {
            self.cut(now, is_abandoned)?
        };
        self.serial.0 += 1;
        self.last_sent = now;
        (self.clear_due, self.cleared) = (false, self.base);
        let packet = &mut self.packets[position];
        (packet.state, packet.entropy) = (State::InFlight, entropy);
        (packet.serial, packet.sent_at, packet.ends_burst) = (self.serial, now, false);
        self.in_flight_bytes += packet.nominal_size();
        self.unrequested_bytes += packet.nominal_size();
        self.window_filled = self.is_window_full(0);
        Some(self.base + position as u32)
    }

    /// A packet that is not yet acknowledged.
    #[inline(always)]
    pub fn packet(&self, psn: Psn) -> &Packet {
        &self.packets[(psn - self.base) as usize]
    }

    /// Notes the last packet of a burst, whose arrival vouches for the route.
    pub fn end_burst(&mut self, last: Psn) {
        if let Some(position) = self.position(last) {
            self.packets[position].ends_burst = true;
        }
    }

    /// Whether the packet just taken should ask for an ACK.
    #[inline(always)]
    pub fn requests_ack(&mut self, psn: Psn) -> bool {
        let packet = self.packet(psn);
        // Where every burst fills the window, an answer for each quarter of it keeps it open.
        let is_routine = self.window_filled
            && self.sends_bursts
            && self.in_flight_bytes > 4 * self.unrequested_bytes;
        let blocked = !self.queue.is_empty() && !self.can_send() && !is_routine;
        let request = (packet.awaited && packet.chunk.last) || blocked || self.needs_ack_after(0);
        if request {
            self.note_ack_request();
        }
        request
    }

    /// Whether `bytes` more would make a quarter of the window since the last request for an ACK.
    #[inline]
    pub fn needs_ack_after(&self, bytes: u32) -> bool {
        self.unrequested_bytes + bytes >= self.congestion.window() / 4
    }

    pub fn note_ack_request(&mut self) {
        self.unrequested_bytes = 0;
    }

    fn take_lost(&mut self) -> Option<usize> {
        let from = self.position(self.resend_from).unwrap_or(0);
        let position = from
            + self
                .packets
                .range(from..)
                .position(|p| p.state == State::Lost)?;
        self.resend_from = self.base + position as u32;
        self.lost -= 1;
        let packet = &mut self.packets[position];
        packet.resends = packet.resends.saturating_add(1);
        Some(position)
    }

    /// Gives a PSN to the next packet's worth of the queue.
    #[inline(always)]
    fn cut(&mut self, now: Instant, is_abandoned: impl Fn(Handle) -> bool) -> Option<usize> {
        let message = self.queue.front_mut()?;
        let abandoned = is_abandoned(message.handle);
        let length = if abandoned {
            message.length
        } else {
            message.length.min(self.mtu.payload_size(now).into())
        };
        let last = length == message.length;
        let payload = if message.has_payload && !abandoned {
            length as u16
        } else {
            0
        };
        self.packets.push_back(Packet {
            chunk: Chunk {
                handle: message.handle,
                offset: message.offset,
                length,
                last,
                abandoned,
            },
            next_header: message.next_header,
            header_size: message.header_size,
            payload,
            resends: 0,
            ends_burst: false,
            awaited: message.awaited,
            first: !self.head_started,
            state: State::InFlight,
            entropy: Entropy::HOME,
            serial: Serial::default(),
            sent_at: Instant::default(),
        });
        message.offset += length;
        message.length -= length;
        self.head_started = !last;
        if last {
            self.queue.pop_front();
        }
        Some(self.packets.len() - 1)
    }

    fn position(&self, psn: Psn) -> Option<usize> {
        usize::try_from(psn - self.base)
            .ok()
            .filter(|&position| position < self.packets.len())
    }

    /// Changes a packet's state, and keeps the totals in step.
    fn set_state(&mut self, position: usize, state: State) {
        let packet = &mut self.packets[position];
        match std::mem::replace(&mut packet.state, state) {
            State::InFlight => self.in_flight_bytes -= packet.nominal_size(),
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

    /// Counts every packet as acknowledged, since the peer has closed the PDC in good order.
    pub fn acknowledge_all(&mut self, upper: &mut impl Upper) {
        self.packets
            .drain(..)
            .for_each(|packet| upper.acknowledged(packet.chunk));
    }

    /// Gives every message up. `refused` is a packet whose first copy found no PDC at the peer,
    /// which proves that it and the packets sent after it never ran.
    pub fn fail(&mut self, cause: Cause, refused: Option<Psn>, upper: &mut impl Upper) {
        let unseen = |packet: &Packet| matches!(packet.state, State::InFlight | State::Lost);
        let safe_from = refused
            .and_then(|psn| self.position(psn))
            .filter(|&position| self.packets.range(position..).all(unseen));
        let fate = |safe: bool| {
            if safe {
                Fate::NeverRan
            } else {
                Fate::Failed(cause)
            }
        };
        let mut safe = false;
        for (position, packet) in self.packets.drain(..).enumerate() {
            if packet.first {
                safe = safe_from.is_some_and(|from| position >= from);
            }
            if packet.chunk.last {
                upper.failed(packet.chunk.handle, fate(safe));
            }
        }
        for message in self.queue.drain(..) {
            if !std::mem::take(&mut self.head_started) {
                safe = cause == Cause::Reset;
            }
            upper.failed(message.handle, fate(safe));
        }
    }

    /// Returns the memory that a burst took.
    pub fn shrink(&mut self) {
        self.queue.shrink_to(1);
        self.packets.shrink_to(1);
    }
}
