//! What keeps a recorded packet from running again under TSS, which only proves who sealed it.
//!
//! A PDC opens by UET's 1-RTT method: the target answers the first syn with a [challenge](Challenges),
//! which is the Start_PSN that it will take. From then on the PDC takes only [fresh](Freshness) packets.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use hashbrown::HashMap;
use uet_link::nanos;
use uet_sys::heap;
use uet_wire::Psn;
use uet_wire::pds::{Nack, NackCode, Request};

use crate::lookup::Lookup;
use crate::pdc::{Pdc, Role};
use crate::table::SynKey;
use crate::{Arrival, Cause, Config, Instant, Mode, PdcHandle, Pds, Upper};

/// A packet is not fresh once its sender has sealed so many more. A PSN takes longer to come round.
const MAX_OVERTAKING: i64 = 1 << 30;
/// Nor is it once the PDC's newest packet is this old, so that replays keep no dead peer alive.
const MAX_LATENESS: Duration = Duration::from_secs(2);
/// An open changes the challenge of one in so many other PDCs, which then take another round trip.
const SLOTS: usize = 16_384;
const MAX_SENDERS: usize = 65_536;

/// The fields of a TSS header that tell its packet from every other.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stamp {
    pub ssi: u32,
    /// The epoch and the counter, which wrap together.
    pub tsc: u64,
}

fn distance(later: u64, earlier: u64) -> i64 {
    later.wrapping_sub(earlier) as i64
}

/// The packets that can belong to a PDC: those of one sender, from the one that opened it on.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Freshness {
    newest: Stamp,
    newest_at: Instant,
    /// How far a packet may lie behind the newest.
    depth: u32,
    /// When the PDC got its Start_PSN.
    numbered_at: Instant,
}

impl Freshness {
    fn new(now: Instant, first: Stamp) -> Self {
        Self {
            newest: first,
            newest_at: now,
            depth: 0,
            numbered_at: now,
        }
    }

    fn admits(&self, now: Instant, stamp: Stamp) -> bool {
        let lead = distance(stamp.tsc, self.newest.tsc);
        let is_recent = lead >= -i64::from(self.depth) && now - self.newest_at < MAX_LATENESS;
        stamp.ssi == self.newest.ssi && (lead > 0 || is_recent)
    }

    fn note(&mut self, now: Instant, stamp: Stamp) {
        if let lead @ 1.. = distance(stamp.tsc, self.newest.tsc) {
            self.depth = lead.saturating_add(self.depth.into()).min(MAX_OVERTAKING) as u32;
            (self.newest, self.newest_at) = (stamp, now);
        }
    }
}

/// Whether its payload says for how many microseconds its sender has held the port.
fn tells_port_age(nack: &Nack) -> bool {
    matches!(nack.code, NackCode::INV_DPDCID | NackCode::PDC_HDR_MISMATCH)
}

impl Pdc {
    pub fn is_secure(&self) -> bool {
        self.path.domain.is_secure()
    }

    pub fn is_fresh(&self, now: Instant, arrival: &Arrival) -> bool {
        (self.freshness.as_ref()).is_none_or(|it| it.admits(now, arrival.stamp))
    }

    /// Says whether a packet that names this PDC is fresh, and notes it if so.
    #[inline]
    pub fn take_stamp(&mut self, now: Instant, arrival: &Arrival) -> bool {
        !self.is_secure() || self.take_secure_stamp(now, arrival)
    }

    #[inline(never)]
    fn take_secure_stamp(&mut self, now: Instant, arrival: &Arrival) -> bool {
        let is_fresh = self.is_fresh(now, arrival);
        match &mut self.freshness {
            Some(freshness) if is_fresh => freshness.note(now, arrival.stamp),
            Some(_) => {}
            None => self.freshness = Some(Freshness::new(now, arrival.stamp).into()),
        }
        is_fresh
    }

    /// Whether a packet comes from another NIC than this PDC's peer, as after a restart.
    pub fn has_other_sender(&self, arrival: &Arrival) -> bool {
        (self.freshness.as_ref()).is_some_and(|it| it.newest.ssi != arrival.stamp.ssi)
    }

    /// Whether a NACK for an unknown PDC proves that the packet it names has not run. It may
    /// answer a control packet with that PSN or, under TSS, a replay. There the target must have had
    /// no time to run the packet and forget, and no earlier process can have had its port when
    /// the packet left.
    pub fn believes_unseen(&self, now: Instant, nack: &Nack, config: &Config) -> bool {
        let psn = Psn(nack.psn.get());
        let port_age = match tells_port_age(nack) {
            true => Duration::from_micros(nack.payload.get().into()),
            false => Duration::ZERO,
        };
        let is_recent = || {
            let packet = self.sender.packet(psn);
            !packet.is_resent() && now - packet.sent_at < config.timeout.min(port_age)
        };
        psn != self.control_psn()
            && (!self.is_secure() || (self.sender.is_unacknowledged(psn) && is_recent()))
    }
}

/// The Start_PSNs that a target asks for. A syn leaves no trace until it has the right one, so no
/// flood of replays takes memory, or gets more guesses than a single replay in each timeout.
pub(crate) struct Challenges {
    seed: u64,
    /// How many PDCs have opened with the challenges of each slot. Empty until the first has.
    opens: Vec<u32>,
    /// The last syn that opened a PDC, by a hash of its path and sender. An older one opens none.
    last_opens: HashMap<u64, u64>,
}

impl Challenges {
    pub fn new(seed: u64) -> Self {
        Self {
            seed,
            opens: Vec::new(),
            last_opens: HashMap::new(),
        }
    }

    fn hash(&self, value: impl Hash) -> u64 {
        let mut hasher = DefaultHasher::new();
        (self.seed, value).hash(&mut hasher);
        hasher.finish()
    }

    /// The hash of a syn's sender, and the slot of its PDC.
    fn names(&self, key: &SynKey, stamp: Stamp) -> (u64, usize) {
        let slot = self.hash((key.path, key.source)) as usize % SLOTS;
        (self.hash((key.path, stamp.ssi)), slot)
    }

    /// Fails with the Start_PSN to ask for, unless the syn has that and is no replay.
    ///
    /// A challenge lasts for one to two timeouts. Its initiator has given up by then, so a syn that
    /// was kept back cannot run long after its operation has failed.
    fn check(&self, now: Instant, key: &SynKey, stamp: Stamp, config: &Config) -> Result<(), Psn> {
        let (sender, slot) = self.names(key, stamp);
        let opens = self.opens.get(slot).copied().unwrap_or(0);
        let challenge = |period: u64| {
            let seed = self.hash((sender, key.source, opens, period));
            Psn(fastrand::Rng::with_seed(seed).u32(config.start_psns.clone()))
        };
        let period = now.0 / nanos(config.timeout).max(1);
        let start = match challenge(period.wrapping_sub(1)) {
            last if last == key.start => last,
            _ => challenge(period),
        };
        let is_new =
            (self.last_opens.get(&sender)).is_none_or(|&tsc| distance(stamp.tsc, tsc) >= 0);
        (key.start == start && is_new).then_some(()).ok_or(start)
    }

    /// Uses a challenge up.
    fn on_opened(&mut self, key: &SynKey, stamp: Stamp) {
        let (sender, slot) = self.names(key, stamp);
        self.opens.resize(SLOTS, 0);
        let opens = &mut self.opens[slot];
        *opens = opens.wrapping_add(1);
        let (senders, room) = (self.last_opens.len(), self.last_opens.capacity());
        if senders >= MAX_SENDERS || (senders == room && heap::is_short()) {
            self.last_opens.clear();
        }
        self.last_opens.insert(sender, stamp.tsc);
    }
}

impl Pds {
    /// Opens the PDC of a syn that has the Start_PSN of its challenge, or else sends that.
    pub(crate) fn open_secure_target(
        &mut self,
        now: Instant,
        key: &SynKey,
        mode: Mode,
        stamp: Stamp,
        syn: &Request,
    ) -> Lookup {
        if let Err(Psn(wanted)) = self.challenges.check(now, key, stamp, &self.config) {
            return Err(Some(Nack {
                payload: wanted.into(),
                ..Nack::of(syn, NackCode::NEW_START_PSN)
            }));
        }
        // A PDC's first PSN seeds its routes, which a simulator's seed alone must decide.
        let first = Psn(self.rng.u32(..));
        let mut pdc = Pdc::new(now, Role::Target, mode, key.path, first, &self.config);
        pdc.renumber(key.start);
        let handle = self.insert_target(pdc, syn)?;
        self.challenges.on_opened(key, stamp);
        Ok(handle)
    }

    /// Completes the NACK for a packet that has no PDC. See [`Pdc::believes_unseen`].
    pub(crate) fn add_port_age(&self, now: Instant, arrival: &Arrival, nack: &mut Nack) {
        if arrival.domain.is_secure()
            && tells_port_age(nack)
            && let Some(&since) = self.ports_held_since.get(&arrival.port)
        {
            let micros = u32::try_from((now - since).as_micros());
            nack.payload = micros.unwrap_or(u32::MAX).into();
        }
    }

    /// Takes a NEW_START_PSN that names the unacknowledged packet `psn`.
    pub(crate) fn on_challenge(
        &mut self,
        now: Instant,
        handle: PdcHandle,
        (psn, start): (Psn, Psn),
        upper: &mut impl Upper,
    ) {
        let pdc = &mut self.table[handle];
        let Some(freshness) = &mut pdc.freshness else {
            return self.fail(now, handle, Cause::Rejected, None, upper);
        };
        if pdc.role == Role::Target || pdc.peer_id.is_some() {
            return self.counters.drop_stale += 1;
        } else if start == pdc.start {
            // The syn was overtaken by another, and a new copy will do.
            pdc.sender.on_overtaken(psn);
        } else if now - freshness.numbered_at >= self.config.timeout {
            // The target may have run its packets, and forgotten them since.
            return self.fail(now, handle, Cause::Reset, None, upper);
        } else {
            freshness.numbered_at = now;
            pdc.renumber(start);
        }
        pdc.allow_resend();
        pdc.progressed(now);
        self.reschedule(handle);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_packet_is_fresh_unless_it_is_too_far_behind_too_late_or_anothers() {
        let (first, now) = (u64::MAX - 5, Instant(0));
        let stamp = |later: u64| Stamp {
            ssi: 7,
            tsc: first.wrapping_add(later),
        };
        let mut freshness = Freshness::new(now, stamp(0));
        freshness.note(now, stamp(10));
        assert!(
            [0, 9, 10, 11]
                .iter()
                .all(|&n| freshness.admits(now, stamp(n)))
        );
        assert!(!freshness.admits(now, stamp(u64::MAX)));
        assert!(!freshness.admits(
            now,
            Stamp {
                ssi: 8,
                ..stamp(11)
            }
        ));
        let late = now + MAX_LATENESS;
        freshness.note(late, stamp(10));
        assert!(!freshness.admits(late, stamp(10)) && freshness.admits(late, stamp(11)));
        freshness.note(late, stamp(1 << 32));
        assert!(!freshness.admits(late, stamp(11)) && freshness.admits(late, stamp(3 << 30)));
    }
}
