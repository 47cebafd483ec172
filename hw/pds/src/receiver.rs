//! The receiving direction of a PDC: which PSNs have arrived, and what the peer must be told.

use std::collections::VecDeque;

use uet_wire::Psn;
use uet_wire::pds::{Flags, NextHeader, Request};
use uet_wire::ses::Response;

use crate::congestion::Report;
use crate::reorder::ReorderBuffer;
use crate::{GuaranteedResponse, Instant, NetworkProfile, WINDOW};
use uet_link::nanos;

/// After this many packets an ACK goes out at the next opportunity.
const ACK_PACKETS: u32 = 256;
/// A packet that opens a gap counts as asking for an ACK, and so do this many after it, which is
/// what the sender needs to prove a loss. One that fills a gap does too.
const ACKS_AFTER_DISORDER: u32 = 3;
/// What congestion control adds to a packet's UDP payload: the UDP header and 40 bytes.
pub(crate) const NOMINAL_OVERHEAD: u32 = 48;

/// Stored responses that one probe replays. A peer probes again before a whole window of them
/// could reach it, so replaying all would flood the path.
const PROBE_REPLAYS: usize = 32;

/// CACK cannot pass a stored response, so it says nothing of the packets behind one. Up to this
/// many of them get an ACK each. A longer series waits a round trip for the clear instead.
const NAMED_BEHIND_STORED: i32 = 32;

/// How soon an ACK must leave.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Urgency {
    #[default]
    None,
    /// Within the network's ACK delay.
    Delayed,
    /// With or just after the application's reply, if it has one.
    Soon,
    /// As `Soon`, but the sender may be waiting, so it leaves behind the first burst of a long reply.
    Requested,
    Now,
}

/// Where a PSN stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PsnClass {
    /// All before it have been delivered.
    Next,
    Early,
    Duplicate,
    OutOfWindow,
}

/// What the next ACK has to say.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct PendingAck {
    pub urgency: Urgency,
    pub due_at: Instant,
    /// The packet to name, when it arrived, and its default response.
    pub psn: Psn,
    arrived: Option<Instant>,
    pub response: Option<Response>,
    /// The marked and retx flags to echo.
    pub echo: Flags,
    /// The lowest PSN that a SACK bitmap must cover.
    pub sack_from: Option<Psn>,
    /// The opaque value of a probe, and the SACK base that it wants.
    pub probe: Option<(u16, Psn)>,
    pub back_pressure: u8,
    packets: u32,
    bytes: u32,
}

impl PendingAck {
    /// An ACK that carries the response to `psn`, and no other news.
    pub fn for_response(&self, psn: Psn) -> Self {
        Self {
            psn,
            sack_from: Some(psn),
            ..self.unnamed()
        }
    }

    /// An ACK that carries a bitmap and no other news.
    pub fn unnamed(&self) -> Self {
        Self {
            back_pressure: self.back_pressure,
            ..Self::default()
        }
    }

    /// In units of 128 ns. An ACK with no arrival to measure from reports an overflow.
    pub fn service_time(&self, now: Instant) -> u16 {
        let units = self
            .arrived
            .map(|at| (now.0.saturating_sub(at.0) / 128).max(1));
        units
            .and_then(|units| u16::try_from(units).ok())
            .unwrap_or(u16::MAX)
    }
}

/// An early packet of a ROD PDC.
pub(crate) struct EarlyPacket {
    pub psn: Psn,
    pub next_header: NextHeader,
    pub body: Vec<u8>,
}

pub(crate) struct Stored {
    pub psn: Psn,
    pub response: GuaranteedResponse,
    /// It goes out with the next ACKs.
    pub due: bool,
}

#[derive(Default)]
pub(crate) struct Receiver {
    /// The first PSN that has not been delivered.
    next: Psn,
    /// One past the highest PSN that has arrived.
    end: Psn,
    /// Arrivals from `next` on, indexed by PSN modulo the window.
    arrived: [u64; WINDOW as usize / 64],
    early: VecDeque<EarlyPacket>,
    /// In PSN order.
    pub stored: VecDeque<Stored>,
    /// Default responses that the next ACKs carry once, since CACK cannot vouch for them yet.
    pub defaults: Vec<(Psn, Response)>,
    pub received_bytes: u64,
    pub ack: PendingAck,
    /// It is in the list of PDCs that may have a delayed ACK.
    pub listed: bool,
    /// Packets that are still to count as asking for an ACK.
    prompt_acks: u32,
    /// The last ACK pushed the sender back.
    pushing: bool,
    /// The whole PDC is [suspended](crate::suspension).
    pub is_suspended: bool,
}

fn bit(psn: Psn) -> (usize, u64) {
    ((psn.0 % WINDOW / 64) as usize, 1 << (psn.0 % 64))
}

impl Receiver {
    pub fn new(start: Psn) -> Self {
        Self {
            next: start,
            end: start,
            ..Self::default()
        }
    }

    pub fn next(&self) -> Psn {
        self.next
    }

    pub fn end(&self) -> Psn {
        self.end
    }

    /// The cumulative acknowledgement. It stays below a stored response, since the peer infers
    /// success for all that it covers.
    #[inline]
    pub fn cack(&self) -> Psn {
        self.stored
            .front()
            .map_or(self.next, |s| s.psn.earlier(self.next))
            .previous()
    }

    pub fn has_arrived(&self, psn: Psn) -> bool {
        let (word, mask) = bit(psn);
        psn.is_before(self.next) || (psn.is_before(self.end) && self.arrived[word] & mask != 0)
    }

    pub fn out_of_order_count(&self) -> u16 {
        if self.next == self.end {
            return 0;
        }
        self.arrived
            .iter()
            .map(|word| word.count_ones() as u16)
            .sum()
    }

    #[inline]
    pub fn classify(&self, psn: Psn) -> PsnClass {
        let distance = psn - self.cack();
        if distance.unsigned_abs() > WINDOW {
            PsnClass::OutOfWindow
        } else if psn == self.next {
            PsnClass::Next
        } else if self.has_arrived(psn) {
            PsnClass::Duplicate
        } else {
            PsnClass::Early
        }
    }

    /// How many packets from `psn`, which is new, are new too and within the window.
    #[inline]
    pub fn new_from(&self, psn: Psn) -> u32 {
        match psn.is_before(self.end) {
            true => (0..64).take_while(|&i| !self.has_arrived(psn + i)).count() as u32,
            false => (self.cack() + WINDOW + 1 - psn).max(0) as u32,
        }
    }

    /// Records `count` new packets from `psn` on, whose bodies have `bytes` together. Returns
    /// whether they come so soon after disorder that they count as asking for an ACK.
    #[inline]
    pub fn record(&mut self, psn: Psn, count: u32, bytes: u32) -> bool {
        if psn == self.next && psn == self.end {
            self.next += count;
        } else {
            for (word, mask) in (0..count).map(|index| bit(psn + index)) {
                self.arrived[word] |= mask;
            }
        }
        let (after_first, later) = match psn - self.end {
            0 => (self.prompt_acks.saturating_sub(1), count - 1),
            1.. => (ACKS_AFTER_DISORDER + 1, count - 1),
            _ => (self.prompt_acks.max(1), 0),
        };
        self.prompt_acks = after_first.saturating_sub(later);
        self.end = self.end.later(psn + count);
        let bytes = bytes + count * size_of::<Request>() as u32;
        self.received_bytes += u64::from(bytes + count * NOMINAL_OVERHEAD);
        self.ack.packets += count;
        self.ack.bytes += bytes;
        after_first > 0
    }

    /// Moves past the delivered packets, up to a gap or an early packet.
    #[inline]
    pub fn advance(&mut self) {
        while self.next != self.end
            && self.has_arrived(self.next)
            && self.early.front().is_none_or(|h| h.psn != self.next)
        {
            self.forget_next();
            self.next += 1;
        }
    }

    /// Takes back the arrival of the next packet, which could not be delivered after all.
    pub fn forget_next(&mut self) {
        let (word, mask) = bit(self.next);
        self.arrived[word] &= !mask;
    }

    pub fn keep_early(&mut self, packet: EarlyPacket) {
        let position = self
            .early
            .partition_point(|early| early.psn.is_before(packet.psn));
        self.early.insert(position, packet);
    }

    /// The early packet whose turn has come.
    pub fn take_early(&mut self) -> Option<EarlyPacket> {
        if self.early.front()?.psn == self.next {
            self.early.pop_front()
        } else {
            None
        }
    }

    /// Whether there is room for a response to `psn`. The packet after CACK is exempt, since the
    /// responses behind it cannot be cleared without it.
    #[inline]
    pub fn may_store(&self, psn: Psn, reorder: &ReorderBuffer) -> bool {
        reorder.has_room_for_response(self.stored.len()) || psn == self.cack() + 1
    }

    pub fn store(&mut self, psn: Psn, response: GuaranteedResponse, reorder: &mut ReorderBuffer) {
        let stored = Stored {
            psn,
            response,
            due: true,
        };
        self.stored.insert(self.stored_before(psn), stored);
        reorder.responses += 1;
    }

    /// Stores a response in place of the default one, which no ACK has carried yet.
    pub fn amend(&mut self, psn: Psn, response: GuaranteedResponse, reorder: &mut ReorderBuffer) {
        self.defaults.retain(|&(other, _)| other != psn);
        self.ack.response.take_if(|_| self.ack.psn == psn);
        self.store(psn, response, reorder);
    }

    /// Keeps the default response of the packets `first..=last` for ACKs of their own, as far as
    /// they lie close behind a stored one.
    #[inline(always)]
    pub fn note_default(&mut self, first: Psn, last: Psn, response: Response) {
        if !self.stored.is_empty()
            && let Some(before) = self.stored_before(first).checked_sub(1)
        {
            let last = last.earlier(self.stored[before].psn.offset(NAMED_BEHIND_STORED));
            (self.defaults).extend((0..=last - first).map(|index| (first.offset(index), response)));
        }
    }

    fn stored_before(&self, psn: Psn) -> usize {
        self.stored
            .partition_point(|stored| stored.psn.is_before(psn))
    }

    /// Frees the responses that the peer has, and says whether it waits to hear of that: more packets
    /// are now acknowledged, or its window may be shut.
    pub fn clear(&mut self, up_to: Psn, reorder: &mut ReorderBuffer) -> bool {
        let was_crowded = self.end - self.cack() > WINDOW as i32 / 2;
        let count = self.stored_before(up_to + 1);
        self.stored.drain(..count);
        reorder.responses -= count;
        count > 0 && (was_crowded || up_to.is_before(self.cack()))
    }

    /// Sends a duplicate's stored response again.
    pub fn replay(&mut self, psn: Psn) {
        let position = self.stored_before(psn);
        if let Some(stored) = self.stored.get_mut(position) {
            stored.due |= stored.psn == psn;
        }
    }

    /// Makes the next ACKs tell all that is known, for a peer that has lost track.
    pub fn answer_probe(&mut self, opaque: u16, sack_base: Option<Psn>) {
        let oldest = self.stored.iter_mut().take(PROBE_REPLAYS);
        oldest.for_each(|stored| stored.due = true);
        self.ack.sack_from = Some(self.cack() + 1);
        let is_in_window = |base: &Psn| (0..WINDOW as i32).contains(&(*base - self.cack()));
        let sack_base = sack_base.filter(is_in_window).unwrap_or(self.cack() + 1);
        self.ack.probe = Some((opaque, sack_base));
    }

    /// Makes the next ACK cover the packets `first..=last` and name `last`. Returns how urgent that is.
    #[inline]
    pub fn name(
        &mut self,
        now: Instant,
        first: Psn,
        last: Psn,
        flags: Flags,
        marked: bool,
        network: &NetworkProfile,
    ) -> Urgency {
        let ack = &mut self.ack;
        (ack.psn, ack.arrived, ack.response) = (last, Some(now), None);
        ack.sack_from = Some(ack.sack_from.map_or(first, |from| from.earlier(first)));
        ack.echo = (ack.echo & Flags::MARKED) | (flags & Flags::RETX);
        if marked {
            ack.echo |= Flags::MARKED;
        }
        // Leaving when the delay is up could hold up a message that comes just then.
        let aging =
            ack.urgency == Urgency::Delayed && ack.due_at.0 <= now.0 + nanos(network.ack_delay) / 4;
        let is_plenty = ack.packets >= ACK_PACKETS || ack.bytes > network.ack_bytes;
        if marked || flags.intersects(Flags::RETX | Flags::SYN) {
            Urgency::Now
        } else if flags.contains(Flags::ACK_REQUEST) {
            Urgency::Requested
        } else if is_plenty || aging {
            Urgency::Soon
        } else {
            Urgency::Delayed
        }
    }

    /// How hard to push the sender back. Only a PDC that takes room is.
    #[inline]
    pub fn pressure(&self, reorder: &ReorderBuffer) -> u8 {
        match self.early.is_empty() {
            true => 0,
            false => reorder.pressure(),
        }
    }

    /// The back-pressure field of the next ACKs.
    pub fn back_pressure(&mut self, reorder: &ReorderBuffer) -> u8 {
        let penalty = self.pressure(reorder);
        match std::mem::replace(&mut self.pushing, penalty > 0) {
            true if penalty == 0 => Report::RESTORE,
            _ => penalty,
        }
    }

    /// When a delayed ACK is due.
    pub fn deadline(&self) -> Instant {
        match self.ack.urgency {
            Urgency::Delayed => self.ack.due_at,
            _ => Instant::NEVER,
        }
    }

    /// Bit `i` says that `base + i` has arrived.
    pub fn bitmap(&self, base: Psn) -> u64 {
        let span = (self.end - base).clamp(0, 64) as u32;
        let delivered = (self.next - base).clamp(0, span as i32) as u32;
        let ones = u64::MAX.checked_shr(64 - delivered).unwrap_or(0);
        (delivered..span).fold(ones, |bits, i| {
            bits | u64::from(self.has_arrived(base + i)) << i
        })
    }

    /// Gives back all that the PDC holds.
    pub fn release(&mut self, reorder: &mut ReorderBuffer) {
        reorder.responses -= self.stored.len();
        self.stored.clear();
        self.early
            .drain(..)
            .for_each(|early| reorder.release(early.body));
    }
}
