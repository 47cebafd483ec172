//! Credit by arrivals, where the link's rate is not known.
//!
//! Only so much credit may be out at once, and each byte that arrives frees one. Credit then flows
//! at the rate of whatever is slowest: the link, a shaper or this process. The budget is a window
//! for all senders together, which grows until packets are lost or marked.

use slab::Slab;

use super::grants::{Claim, ClaimKey, Evidence, Turn};
use super::{MAX_DISTANCE, TURN};
use crate::network::STANDARD_PACKET;
use crate::{Config, Instant};

const LEAST: i32 = 2 * TURN;
const MOST: i32 = MAX_DISTANCE / 2;
/// Credit that comes at once leaves as one flight, which some queue must hold. So the budget grows by
/// no more than this, or than a decrease takes.
const LUMP: i32 = 16 * TURN;
/// A round with congestion takes off one part in so many, besides what was lost.
const DECREASE: i32 = 8;
/// The growth in a round, for each round since the last congestion: so many bytes, or one part in so
/// many if that is more. It doubles at intervals, so that a limit which has gone is soon left behind.
const STEP: i64 = 1024;
const ROUNDS_PER_DOUBLING: u8 = 10;
/// Credit that has not come back within so many rounds is not on its way.
const OVERDUE_ROUNDS: u8 = 3;
/// A sender owes at most its last packet.
const MAX_OVERDRAFT: i32 = 2 * STANDARD_PACKET as i32;
/// Each grant costs a packet, so none is smaller than one part in so many of what its sender holds,
/// up to half a lump.
const GRANTS_PER_HOLDING: i32 = 4;

/// The credit that one sender has been given.
#[derive(Default)]
pub(super) struct Holding {
    /// It has not come back as packets yet.
    unspent: i32,
    /// The sender has asked for more, so this counts against the budget.
    is_busy: bool,
    /// It has got credit or sent a packet since the last look, and last did so in that round.
    is_recent: bool,
    round: u8,
}

impl Holding {
    fn counted(&self) -> i32 {
        self.unspent.max(0) * i32::from(self.is_busy)
    }
}

/// The time in which a budget's worth of bytes arrives.
#[derive(Default)]
struct Round {
    began: Instant,
    bytes: i32,
    is_congested: bool,
    /// A sender wanted more than the budget allowed.
    is_limited: bool,
}

pub(super) struct Budget {
    size: i32,
    /// What the busy senders hold together.
    out: i32,
    busy: Vec<ClaimKey>,
    /// When to look for busy senders that have fallen silent.
    look_at: Instant,
    /// Packets have come since the last look.
    is_flowing: bool,
    /// The number of this round.
    rounds: u8,
    round: Round,
    /// The rounds since the last decrease, if there has been one.
    calm_rounds: Option<u8>,
}

impl Budget {
    pub fn new(now: Instant, config: &Config) -> Self {
        Self {
            size: LUMP.min(socket_room(config)),
            out: 0,
            busy: Vec::new(),
            look_at: Instant::NEVER,
            is_flowing: false,
            rounds: 0,
            round: Round {
                began: now,
                ..Round::default()
            },
            calm_rounds: None,
        }
    }

    pub fn deadline(&self) -> Instant {
        self.look_at
    }

    /// For a sender that is owed credit. It holds no more than its share, so that a slow path
    /// does not tie up the budget of a fast one.
    pub fn turn(&mut self, claim: &Claim) -> Turn {
        let (owed, unspent) = (claim.owed(), claim.holding.unspent.max(0));
        let share = (self.size / self.busy.len().max(1) as i32).max(TURN);
        let (own, free) = (owed.min(share - unspent), self.size - self.out);
        let least = owed
            .min(TURN)
            .max((unspent / GRANTS_PER_HOLDING).min(LUMP / 2));
        self.round.is_limited |= own.min(free) < owed;
        match (own >= least, free >= least) {
            (false, _) => Turn::Skip,
            (true, false) => Turn::Wait,
            (true, true) => Turn::Grant(own.min(free)),
        }
    }

    /// For an idle sender, one of so many `claims`, so that its next short message need not wait.
    /// It may never use that credit, which therefore does not count.
    pub fn advance(
        &mut self,
        config: &Config,
        key: ClaimKey,
        claim: &mut Claim,
        claims: u32,
    ) -> Turn {
        let share = self.size.min(socket_room(config)) / claims as i32;
        let (lead, unspent) = (share.max(STANDARD_PACKET as i32), claim.holding.unspent);
        if unspent >= lead / 2 {
            return Turn::Skip;
        }
        self.forget(key, &mut claim.holding);
        Turn::Grant(lead - unspent)
    }

    fn change(&mut self, holding: &mut Holding, change: impl FnOnce(&mut Holding)) {
        self.out -= holding.counted();
        change(holding);
        self.out += holding.counted();
    }

    pub fn on_granted(&mut self, holding: &mut Holding, bytes: i32) {
        (holding.is_recent, holding.round) = (true, self.rounds);
        self.change(holding, |holding| holding.unspent += bytes);
    }

    pub fn on_evidence(
        &mut self,
        now: Instant,
        config: &Config,
        key: ClaimKey,
        claim: &mut Claim,
        evidence: Evidence,
    ) {
        // The credit of a lost packet never comes back, so it is written off with that much budget.
        let lost = (evidence.bytes * i32::from(evidence.shows_loss)).min(self.size - LEAST);
        self.size -= lost;
        let becomes_busy = claim.owed() > 0 && !claim.holding.is_busy;
        self.change(&mut claim.holding, |holding| {
            holding.unspent = match evidence.is_request {
                true => holding.unspent.min(0),
                false => (holding.unspent - evidence.bytes - lost).max(-MAX_OVERDRAFT),
            };
            (holding.is_busy, holding.is_recent) = (holding.is_busy || becomes_busy, true);
        });
        claim.holding.round = self.rounds;
        self.is_flowing |= evidence.bytes > 0;
        if becomes_busy {
            self.busy.push(key);
            self.look_at = self.look_at.min(now + config.network.resend_timeout);
        }
        self.round.bytes += evidence.bytes;
        self.round.is_congested |= evidence.shows_loss || evidence.is_congested;
        if self.round.bytes >= self.size {
            self.end_round(now, config);
        }
    }

    fn end_round(&mut self, now: Instant, config: &Config) {
        let round = std::mem::take(&mut self.round);
        self.round.began = now;
        self.rounds = self.rounds.wrapping_add(1);
        let most_growth = (self.size / 2).min(LUMP).max(self.size / DECREASE);
        let change = match self.calm_rounds {
            // The round after a decrease still shows what went before it.
            Some(0) => 0,
            _ if round.is_congested => -self.size / DECREASE,
            _ if !round.is_limited => return,
            Some(rounds) => {
                let step = STEP.max(i64::from(self.size) / STEP) * i64::from(rounds);
                (step << (rounds / ROUNDS_PER_DOUBLING)).min(most_growth.into()) as i32
            }
            None => most_growth,
        };
        self.calm_rounds = match change < 0 {
            true => Some(0),
            false => self.calm_rounds.map(|rounds| rounds.saturating_add(1)),
        };
        // On a short path, all that is out may be waiting in the socket.
        let most = match now - round.began < config.network.longest_round_trip {
            true => socket_room(config).max(self.size - self.size / DECREASE),
            false => MOST,
        };
        self.size = (self.size + change).clamp(LEAST, most);
    }

    /// A sender that sits on its credit, or wants no more, leaves the budget to the others until it
    /// asks again.
    pub fn on_timer(&mut self, now: Instant, config: &Config, claims: &mut Slab<Claim>) {
        if now < self.look_at {
            return;
        }
        let mut busy = std::mem::take(&mut self.busy);
        busy.retain(|&key| {
            let claim = &mut claims[key];
            let is_waiting = claim.owed() > 0 && claim.holding.unspent <= 0;
            // Behind a queue, its packets may be on their way for much longer than a look takes.
            let is_due =
                self.is_flowing && self.rounds.wrapping_sub(claim.holding.round) < OVERDUE_ROUNDS;
            if !(std::mem::take(&mut claim.holding.is_recent) || is_waiting || is_due) {
                self.change(&mut claim.holding, |holding| holding.is_busy = false);
                claim.target = claim.granted;
            }
            claim.holding.is_busy
        });
        self.look_at = match busy.is_empty() {
            true => Instant::NEVER,
            false => now + config.network.resend_timeout,
        };
        (self.busy, self.is_flowing) = (busy, false);
    }

    pub fn forget(&mut self, key: ClaimKey, holding: &mut Holding) {
        if holding.is_busy {
            self.change(holding, |holding| holding.is_busy = false);
            self.busy.retain(|&other| other != key);
        }
    }
}

fn socket_room(config: &Config) -> i32 {
    config.max_window.clamp(LEAST as u32, MOST as u32) as i32
}
