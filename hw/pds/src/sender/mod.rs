//! The sending direction of a PDC. This file decides what may be sent; `feedback` takes ACKs, and
//! `recovery` deals with loss.

mod feedback;
mod in_flight;
mod mtu;
mod pacer;
mod queue;
mod recovery;
mod route_delays;

use uet_wire::Psn;
use uet_wire::pds::{NextHeader, Request};

pub(crate) use feedback::Feedback;
pub(crate) use in_flight::Packet;
use in_flight::{InFlight, Serial, State};
use mtu::PathMtu;
use pacer::Pacer;
use queue::MessageQueue;
use recovery::{LossDetector, Pause};
use route_delays::RouteDelays;

use crate::congestion::Congestion;
use crate::network::STANDARD_PACKET;
use crate::receiver::NOMINAL_OVERHEAD;
use crate::routes::Routes;
use crate::rtt::Rtt;
use crate::{Cause, Chunk, Config, Entropy, Handle, Instant, Message, RetrySafety, Upper, WINDOW};

/// The most that an application can inject.
const LONE_BYTES: u32 = 16 * 1024;

/// A limit on what is sent next. The first packet may go however few `bytes` there are.
#[derive(Clone, Copy)]
pub(crate) struct Room {
    pub packets: u32,
    pub bytes: u32,
}

/// Consecutive packets of one message, which now count as sent.
pub(crate) struct Taken {
    pub psn: Psn,
    pub count: u32,
    pub chunk: Chunk,
    pub chunk_size: u32,
    pub next_header: NextHeader,
    /// Their size together, as UDP payloads, and that of the first.
    pub bytes: u32,
    pub packet_size: u32,
    pub is_resent: bool,
    /// The last of them asks for an ACK.
    pub requests_ack: bool,
}

/// What the target has acknowledged, and what it has been told about its responses.
struct Acknowledged {
    cack: Psn,
    /// The PSNs that it takes beyond `cack`.
    window: u32,
    /// The last CLEAR_PSN sent, in a request or a clear command.
    cleared: Psn,
    /// A clear command is to be sent even if it is no news.
    repeats_clear: bool,
}

impl Acknowledged {
    fn new(start: Psn) -> Self {
        Self {
            cack: start.previous(),
            // The last PSN is kept for a NOOP.
            window: WINDOW - 1,
            cleared: start.previous(),
            repeats_clear: false,
        }
    }
}

/// When the congestion window counts as open, and how often an ACK is asked for.
#[derive(Default)]
struct Pacing {
    last_sent: Instant,
    /// Nominal bytes sent since the last request for an ACK.
    unrequested_bytes: u32,
    /// A full window stays shut until a burst fits. Otherwise each ACK would let out a packet or
    /// two, and those would earn an ACK of their own.
    window_filled: bool,
    /// The link takes several packets in one send.
    sends_bursts: bool,
}

pub(crate) struct Sender {
    queue: MessageQueue,
    in_flight: InFlight,
    peer: Acknowledged,
    pacing: Pacing,
    pacer: Pacer,
    /// From when the routes first prove to take several paths.
    route_delays: Option<Box<RouteDelays>>,
    losses: LossDetector,
    pause: Pause,
    /// It has packets and no credit. Then the wait for an answer doubles so often.
    waits_for_credit: bool,
    patience: u8,
    pub resends: u64,
    pub mtu: PathMtu,
    pub rtt: Rtt,
    pub congestion: Congestion,
    pub routes: Routes,
}

impl Sender {
    pub fn new(start: Psn, config: &Config) -> Self {
        Self {
            queue: MessageQueue::default(),
            in_flight: InFlight::new(start),
            peer: Acknowledged::new(start),
            pacing: Pacing {
                sends_bursts: config.network.burst > STANDARD_PACKET,
                ..Pacing::default()
            },
            pacer: Pacer::default(),
            route_delays: None,
            losses: LossDetector::default(),
            pause: Pause::default(),
            waits_for_credit: false,
            patience: 0,
            resends: 0,
            mtu: PathMtu::default(),
            rtt: Rtt::new(&config.network),
            congestion: Congestion::new(config),
            routes: Routes::new(config.first_entropies(), start.0),
        }
    }

    /// Sends a single packet at first, since the target is going to ask for another Start_PSN.
    pub fn await_challenge(&mut self) {
        self.peer.window = 1;
    }

    /// Takes back every packet, of which none has been acknowledged.
    pub fn renumber(&mut self, start: Psn) {
        (self.in_flight.drain().rev()).for_each(|packet| self.queue.put_back(&packet));
        (self.in_flight, self.peer) = (InFlight::new(start), Acknowledged::new(start));
        (self.losses, self.pause) = Default::default();
        (self.pacing.unrequested_bytes, self.pacing.window_filled) = (0, false);
    }

    /// The highest PSN up to which every response is in.
    pub fn clear_psn(&self) -> Psn {
        self.in_flight.base().previous()
    }

    /// Whether the target holds its CACK back for a response that it does not know has arrived.
    #[inline]
    pub fn has_uncleared(&self) -> bool {
        let (peer, clear_psn) = (&self.peer, self.clear_psn());
        peer.cack.is_before(clear_psn) && peer.cleared != clear_psn
    }

    /// An idle sender waits a while, since its next request would save the command.
    #[inline]
    pub fn owes_clear(&self) -> bool {
        self.peer.repeats_clear || (self.has_uncleared() && !self.is_idle())
    }

    pub fn repeat_clear(&mut self) {
        self.peer.repeats_clear = true;
    }

    pub fn has_sent_clear(&self) -> bool {
        self.peer.cleared == self.clear_psn()
    }

    pub fn note_clear_sent(&mut self) {
        (self.peer.cleared, self.peer.repeats_clear) = (self.clear_psn(), false);
    }

    pub fn next_psn(&self) -> Psn {
        self.in_flight.base() + self.in_flight.len() as u32
    }

    pub fn last_sent(&self) -> Instant {
        self.pacing.last_sent
    }

    pub fn is_idle(&self) -> bool {
        self.queue.is_empty() && self.in_flight.is_empty()
    }

    pub fn is_held_back(&self) -> bool {
        !self.is_idle() && (self.pause.is_on() || self.pause.is_trial())
    }

    pub fn backlog(&self) -> usize {
        self.queue.len()
    }

    pub fn is_unacknowledged(&self, psn: Psn) -> bool {
        self.in_flight.position(psn).is_some()
    }

    /// Holds it back for credit, with that patience, or lets it try again.
    pub fn set_credit_wait(&mut self, patience: Option<u8>) {
        (self.waits_for_credit, self.patience) = (patience.is_some(), patience.unwrap_or(0));
    }

    pub fn waits_for_credit(&self) -> bool {
        self.waits_for_credit
    }

    pub fn patience(&self) -> u8 {
        self.patience
    }

    /// What its lost and its new packets cost, at `per_packet` beyond their bodies, up to `most`.
    pub fn bytes_to_send(&self, per_packet: u32, most: u32) -> u32 {
        let lost = self.in_flight.lost_bodies() + self.in_flight.lost() * per_packet;
        let new = self.queue.cost(self.mtu.route.into(), per_packet, most);
        most.min(lost + new)
    }

    /// What follows the PDS header in a full packet of the first message.
    pub fn largest_body(&self) -> u32 {
        (self.queue.head()).map_or(0, |head| {
            u32::from(head.header_size) + u32::from(head.has_payload) * u32::from(self.mtu.route)
        })
    }

    pub fn has_lost(&self) -> bool {
        self.in_flight.lost() > 0
    }

    #[inline]
    pub fn has_in_flight(&self) -> bool {
        self.in_flight.len() as u32 > self.in_flight.lost()
    }

    /// Whether the peer owes an answer: an ACK for packets, one that opens its window after a clear, or credit.
    #[inline]
    pub fn awaits_peer(&self) -> bool {
        !self.pause.is_on()
            && (self.has_in_flight()
                || self.waits_for_credit
                || (!self.queue.is_empty() && self.free_psns() == 0))
    }

    /// Whether there is enough to send, or to resend, for the choice of route to matter.
    #[inline]
    pub fn is_worth_spraying(&self) -> bool {
        let (head, payload) = (self.queue.head(), u32::from(self.mtu.route));
        let has_bulk =
            head.is_some_and(|m| m.length > payload) || self.in_flight.bytes() > 2 * payload;
        has_bulk && !head.is_some_and(|message| self.is_lone(message))
    }

    /// Chooses the route of a burst that may arrive out of order.
    #[inline]
    pub fn spray(&mut self, now: Instant, config: &Config) {
        match &self.route_delays {
            _ if self.routes.take_proven() => {}
            Some(delays) if self.congestion.is_multipath() => {
                let (routes, bytes) = (
                    (self.routes.current, config.entropies),
                    self.congestion.burst(),
                );
                self.routes.current = delays.choose(now, &self.in_flight, bytes, routes);
            }
            _ => self.routes.spray(now),
        }
    }

    /// Whether all there is to send is this short request, and nobody waits for it. It stays on the
    /// current route, since the peer may keep a socket for that.
    fn is_lone(&self, message: &Message) -> bool {
        let is_new =
            self.queue.len() == 1 && !self.queue.head_started() && self.in_flight.lost() == 0;
        // A long read's data may be submitted a packet at a time.
        let is_short =
            message.length <= LONE_BYTES && message.next_header != NextHeader::RESPONSE_DATA;
        is_new && is_short && self.pacing.sends_bursts && !message.awaited
    }

    #[inline]
    pub fn submit(&mut self, message: Message) {
        self.queue.push(message);
    }

    #[inline]
    pub fn can_send(&self) -> bool {
        self.allowance().is_some()
    }

    /// How much may be sent now, if anything: `bytes` is what may follow the first packet.
    #[inline(always)]
    fn allowance(&self) -> Option<Room> {
        let is_busy = self.in_flight.bytes() > 0;
        let packets = match self.in_flight.lost() {
            _ if self.pause.is_on() || (self.pacer.is_holding() && is_busy) => return None,
            0 if self.queue.is_empty() || (self.pacing.window_filled && is_busy) => return None,
            0 => self.free_psns(),
            lost => lost,
        };
        let bytes = self.spare_window().filter(|_| !self.pause.is_trial());
        (packets > 0 && (bytes.is_some() || !is_busy) && !self.waits_for_credit).then(|| Room {
            packets,
            bytes: bytes.unwrap_or(0),
        })
    }

    /// What the congestion window has left after a full packet, if one fits.
    #[inline]
    fn spare_window(&self) -> Option<u32> {
        (self.congestion.window()).checked_sub(self.in_flight.bytes() + u32::from(self.mtu.route))
    }

    #[inline]
    fn free_psns(&self) -> u32 {
        (self.peer.cack + self.peer.window + 1 - self.next_psn()).max(0) as u32
    }

    /// The nominal bytes that make a quarter of the window since the last request for an ACK.
    #[inline]
    fn until_ack_request(&self) -> u32 {
        (self.congestion.window() / 4).saturating_sub(self.pacing.unrequested_bytes)
    }

    /// Takes the next packets to send, within `room`: one that was lost, or else new ones.
    #[inline(always)]
    pub fn take(
        &mut self,
        now: Instant,
        entropy: Entropy,
        room: Room,
        is_abandoned: impl Fn(Handle) -> bool,
    ) -> Option<Taken> {
        let allowance = self.allowance()?;
        if self.in_flight.lost() > 0 {
            return self.take_lost(now, entropy);
        }
        let (packet, count, chunk) = self.cut(now, entropy, allowance, room, is_abandoned)?;
        Some(self.record(self.in_flight.len(), packet, count, chunk))
    }

    /// As a call, it would make every packet's `Taken` pass through memory.
    #[inline(always)]
    fn take_lost(&mut self, now: Instant, entropy: Entropy) -> Option<Taken> {
        let position = self.in_flight.next_lost()?;
        let packet = self.in_flight[position].again(now, entropy);
        self.resends += 1;
        Some(self.record(position, packet, 1, packet.chunk))
    }

    #[inline(always)]
    fn record(&mut self, position: usize, first: Packet, count: u32, chunk: Chunk) -> Taken {
        let bytes = self.in_flight.record(position, first, count, chunk);
        if !first.is_noop {
            self.note_clear_sent();
        }
        self.pacing.last_sent = first.sent_at;
        self.pacing.unrequested_bytes += bytes + count * NOMINAL_OVERHEAD;
        self.pacing.window_filled = self.spare_window().is_none();
        Taken {
            psn: self.in_flight.base() + position as u32,
            count,
            chunk,
            bytes,
            chunk_size: first.chunk.length,
            next_header: first.next_header,
            packet_size: first.size(),
            is_resent: first.is_resent(),
            requests_ack: self.requests_ack(first.awaited && chunk.last),
        }
    }

    /// Cuts packets from the first message. Returns the first of them, their number, and their chunk.
    #[inline(always)]
    fn cut(
        &mut self,
        now: Instant,
        entropy: Entropy,
        allowance: Room,
        room: Room,
        is_abandoned: impl Fn(Handle) -> bool,
    ) -> Option<(Packet, u32, Chunk)> {
        let (message, first) = (*self.queue.head()?, !self.queue.head_started());
        let abandoned = is_abandoned(message.handle);
        let size = match abandoned || message.next_header.is_short() {
            true => message.length,
            false => message.length.min(self.mtu.payload_size(now).into()),
        };
        let payload = if message.has_payload && !abandoned {
            size
        } else {
            0
        };
        let mut count = 1;
        if size < message.length {
            let bytes = size_of::<Request>() as u32 + u32::from(message.header_size) + payload;
            // Only the last packet can ask for an ACK, so they end where one is due.
            let later = (allowance.bytes).min(self.until_ack_request().saturating_sub(1));
            count = (1 + later / (bytes + NOMINAL_OVERHEAD))
                .min(message.length.div_ceil(size))
                .min((room.bytes / bytes).max(1))
                .min(allowance.packets.min(room.packets));
        }
        let chunk = self.queue.cut(count * size, abandoned);
        let packet = Packet {
            chunk: Chunk {
                length: size,
                ..chunk
            },
            next_header: message.next_header,
            header_size: message.header_size,
            payload: payload as u16,
            resends: 0,
            ends_burst: false,
            is_middle: false,
            awaited: message.awaited,
            first,
            is_noop: false,
            state: State::InFlight,
            entropy,
            serial: Serial::default(),
            sent_at: now,
        };
        Some((packet, count, chunk))
    }

    /// Whether the last packet that was taken asks for an ACK.
    #[inline(always)]
    fn requests_ack(&mut self, is_awaited: bool) -> bool {
        let pacing = &self.pacing;
        // Where every burst fills the window, an answer for each quarter of it keeps it open.
        let is_routine = pacing.window_filled
            && pacing.sends_bursts
            && self.in_flight.bytes() > 4 * pacing.unrequested_bytes;
        let request = is_awaited
            || self.until_ack_request() == 0
            || !(self.queue.is_empty() || is_routine || self.can_send());
        if request {
            self.pacing.unrequested_bytes = 0;
        }
        request
    }

    /// A packet that is not yet acknowledged.
    #[inline]
    pub fn packet(&self, psn: Psn) -> &Packet {
        &self.in_flight[(psn - self.in_flight.base()) as usize]
    }

    /// Notes the last packet of a burst, whose arrival vouches for the route.
    #[inline]
    pub fn end_burst(&mut self, last: Psn, bytes: u32) {
        (self.in_flight).set_ends_burst((last - self.in_flight.base()) as usize, true);
        if let Some(span) = self.congestion.time_to_send(bytes) {
            self.pacer.on_sent(self.pacing.last_sent, span);
        }
    }

    /// Counts every packet as acknowledged, since the peer has closed the PDC in good order.
    pub fn acknowledge_all(&mut self, upper: &mut impl Upper) {
        (self.in_flight.drain()).for_each(|packet| upper.acknowledged(packet.chunk));
    }

    /// Gives every message up. `refused` is a packet whose first copy found no PDC at the peer,
    /// which proves that it and the packets sent after it never ran.
    pub fn fail(&mut self, cause: Cause, refused: Option<Psn>, upper: &mut impl Upper) {
        let unseen = |packet: &Packet| matches!(packet.state, State::InFlight | State::Lost);
        let safe_from = refused
            .and_then(|psn| self.in_flight.position(psn))
            .filter(|&position| self.in_flight.range(position..).all(unseen))
            .map(|position| {
                (self.in_flight.range(..position))
                    .filter(|it| !it.is_noop)
                    .count()
            });
        let safety = |safe: bool| match safe {
            true => RetrySafety::NeverRan,
            false => RetrySafety::Failed(cause),
        };
        let mut safe = false;
        for (position, packet) in self.in_flight.drain().enumerate() {
            if packet.first {
                safe = safe_from.is_some_and(|from| position >= from);
            }
            if packet.chunk.last {
                upper.failed(packet.chunk.handle, safety(safe));
            }
        }
        while !self.queue.is_empty() {
            if !self.queue.head_started() {
                safe = cause == Cause::Reset;
            }
            upper.failed(self.queue.cut(u32::MAX, true).handle, safety(safe));
        }
    }

    /// Returns the memory that a busy phase took.
    pub fn shrink(&mut self) {
        self.queue.shrink();
        self.in_flight.shrink();
    }
}
