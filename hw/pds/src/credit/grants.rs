//! The receiver's side of each CCC: what its sender has asked for, and whose turn it is.
//!
//! Senders take turns within their secure domain, and domains get equal shares. So a job gains
//! nothing by opening more CCCs, and what it says has no effect on another's.

use std::collections::VecDeque;

use hashbrown::HashMap;
use slab::Slab;

use super::budget::{Budget, Holding};
use super::rate::Rate;
use super::{MAX_DISTANCE, TURN, Total};
use crate::congestion::largest_window;
use crate::{Config, Instant, Path, PdcHandle, SecureDomain};

pub(super) type ClaimKey = usize;

/// What a sender's packets have just shown.
#[derive(Clone, Copy, Default)]
pub(super) struct Evidence {
    /// Their cost.
    pub bytes: i32,
    /// They are resends of what has not come before.
    pub shows_loss: bool,
    /// They came with a mark that is for the receiver to act on, or the receiver is short of room.
    pub is_congested: bool,
    /// A switch before the last has cut them short.
    pub is_trimmed: bool,
    /// It is a credit request, so the sender has spent all the credit that reached it.
    pub is_request: bool,
}

pub(super) struct Claim {
    name: (Path, u8),
    pdcs: u32,
    /// The PDC of its latest packet, which carries its credit.
    carrier: Option<PdcHandle>,
    pub granted: Total,
    pub target: Total,
    /// It is in the queue of those that are owed credit, and in that of the idle.
    is_queued: [bool; 2],
    pub holding: Holding,
}

impl Claim {
    pub fn owed(&self) -> i32 {
        self.target.since(self.granted)
    }
}

/// What decides how fast credit is given.
enum Limit {
    /// On a network that is known.
    Rate(Rate),
    Budget(Budget),
}

const OWED: usize = 0;
const IDLE: usize = 1;

/// The senders of one secure domain.
struct Pool {
    claims: u32,
    queues: [VecDeque<ClaimKey>; 2],
    limit: Limit,
}

/// The credit for the first sender of a queue.
pub(super) enum Turn {
    Grant(i32),
    /// It gets none until it is heard from again.
    Skip,
    /// Nobody gets any yet.
    Wait,
}

impl Pool {
    fn enqueue(&mut self, key: ClaimKey, claim: &mut Claim) {
        let queue = if claim.owed() > 0 { OWED } else { IDLE };
        if !std::mem::replace(&mut claim.is_queued[queue], true) {
            self.queues[queue].push_back(key);
        }
    }

    /// `rivals` is the number of other pools that are owed credit.
    fn serve(
        &mut self,
        now: Instant,
        config: &Config,
        rivals: usize,
        claims: &mut Slab<Claim>,
        announce: &mut impl FnMut(PdcHandle, Total),
    ) {
        for queue in [OWED, IDLE] {
            while let Some(&key) = self.queues[queue].front() {
                let claim = &mut claims[key];
                let turn = match &mut self.limit {
                    _ if (claim.owed() > 0) != (queue == OWED) => Turn::Skip,
                    Limit::Rate(rate) => {
                        let lead = if queue == OWED {
                            0
                        } else {
                            largest_window(config)
                        };
                        rate.turn(now, config, (claim.owed() + lead).min(TURN), rivals)
                    }
                    Limit::Budget(budget) if queue == OWED => budget.turn(claim),
                    Limit::Budget(budget) => budget.advance(config, key, claim, self.claims),
                };
                if let Turn::Wait = turn {
                    break;
                }
                self.queues[queue].pop_front();
                claim.is_queued[queue] = false;
                if let (Turn::Grant(bytes), Some(carrier)) = (turn, claim.carrier) {
                    let total = claim.granted.plus(bytes);
                    if let Limit::Budget(budget) = &mut self.limit {
                        budget.on_granted(&mut claim.holding, total.since(claim.granted));
                    }
                    claim.granted = total;
                    announce(carrier, total);
                    self.enqueue(key, claim);
                }
            }
        }
    }

    fn deadline(&self) -> Instant {
        match &self.limit {
            Limit::Rate(_) if self.queues.iter().all(VecDeque::is_empty) => Instant::NEVER,
            Limit::Rate(rate) => rate.deadline(),
            Limit::Budget(budget) => budget.deadline(),
        }
    }
}

#[derive(Default)]
pub(super) struct Grants {
    claims: Slab<Claim>,
    by_name: HashMap<(Path, u8), ClaimKey>,
    /// Few, and in an order that does not depend on a hash.
    pools: Vec<(SecureDomain, Pool)>,
}

impl Grants {
    fn pool_of(&self, key: ClaimKey) -> usize {
        let domain = self.claims[key].name.0.domain;
        let position = self.pools.iter().position(|(other, _)| *other == domain);
        position.unwrap_or(self.pools.len())
    }

    pub fn granted(&self, key: ClaimKey) -> Total {
        self.claims[key].granted
    }

    pub fn join(&mut self, now: Instant, config: &Config, path: Path, id: u8) -> ClaimKey {
        let key = *self.by_name.entry((path, id)).or_insert_with(|| {
            self.claims.insert(Claim {
                name: (path, id),
                pdcs: 0,
                carrier: None,
                granted: Total::default(),
                target: Total::default(),
                is_queued: [false; 2],
                holding: Holding::default(),
            })
        });
        let position = self.pool_of(key);
        if position == self.pools.len() {
            let pool = Pool {
                claims: 0,
                queues: Default::default(),
                limit: match config.network.is_known() {
                    true => Limit::Rate(Rate::new(now)),
                    false => Limit::Budget(Budget::new(now, config)),
                },
            };
            self.pools.push((path.domain, pool));
        }
        self.pools[position].1.claims += u32::from(self.claims[key].pdcs == 0);
        self.claims[key].pdcs += 1;
        key
    }

    /// A claim ends with its last PDC, and a pool with its last claim.
    pub fn leave(&mut self, key: ClaimKey, pdc: PdcHandle) {
        let (position, claim) = (self.pool_of(key), &mut self.claims[key]);
        claim.carrier.take_if(|carrier| *carrier == pdc);
        claim.pdcs -= 1;
        if claim.pdcs > 0 {
            return;
        }
        let (pool, mut claim) = (&mut self.pools[position].1, self.claims.remove(key));
        self.by_name.remove(&claim.name);
        (pool.queues.iter_mut()).for_each(|queue| queue.retain(|&other| other != key));
        if let Limit::Budget(budget) = &mut pool.limit {
            budget.forget(key, &mut claim.holding);
        }
        pool.claims -= 1;
        if pool.claims == 0 {
            self.pools.remove(position);
        }
    }

    /// Packets of `pdc` have come, and the last asks for `target`. Returns when [`Self::on_timer`] is needed.
    pub fn on_demand(
        &mut self,
        now: Instant,
        config: &Config,
        (key, pdc): (ClaimKey, PdcHandle),
        (target, evidence): (Total, Evidence),
        mut announce: impl FnMut(PdcHandle, Total),
    ) -> Instant {
        let (position, claim) = (self.pool_of(key), &mut self.claims[key]);
        claim.carrier = Some(pdc);
        // A target that is out of reach belongs to other totals, which its sender will give up.
        if (-MAX_DISTANCE..=MAX_DISTANCE).contains(&target.since(claim.granted))
            && (target.since(claim.target) > 0 || evidence.is_request)
        {
            claim.target = target;
        }
        let pool = &mut self.pools[position].1;
        match &mut pool.limit {
            Limit::Rate(rate) => rate.on_evidence(now, config, evidence),
            Limit::Budget(budget) => budget.on_evidence(now, config, key, claim, evidence),
        }
        pool.enqueue(key, claim);
        self.serve(now, config, position, &mut announce)
    }

    /// Returns when it is next needed.
    pub fn on_timer(
        &mut self,
        now: Instant,
        config: &Config,
        mut announce: impl FnMut(PdcHandle, Total),
    ) -> Instant {
        (0..self.pools.len()).fold(Instant::NEVER, |earliest, position| {
            if let Limit::Budget(budget) = &mut self.pools[position].1.limit {
                budget.on_timer(now, config, &mut self.claims);
            }
            earliest.min(self.serve(now, config, position, &mut announce))
        })
    }

    fn serve(
        &mut self,
        now: Instant,
        config: &Config,
        position: usize,
        announce: &mut impl FnMut(PdcHandle, Total),
    ) -> Instant {
        let is_rival =
            |&other: &usize| other != position && !self.pools[other].1.queues[OWED].is_empty();
        let rivals = (0..self.pools.len()).filter(is_rival).count();
        let pool = &mut self.pools[position].1;
        pool.serve(now, config, rivals, &mut self.claims, announce);
        pool.deadline()
    }
}
