//! The sender's side of a CCC: the credit that it has, and what it asks for.

use hashbrown::HashMap;
use slab::Slab;
use uet_wire::pds::{CreditRequest, CreditTarget, Request};

use super::{MAX_DISTANCE, REQUEST_COST, Total};
use crate::controller::Controller;
use crate::network::STANDARD_PACKET;
use crate::receiver::NOMINAL_OVERHEAD;
use crate::sender::{Room, Sender, Taken};
use crate::{Class, Path, PdcHandle};

/// The wait between two credit requests doubles this often while the receiver is serving others.
const MAX_PATIENCE: u8 = 7;

pub(super) type AccountKey = usize;

pub(super) struct Account {
    path: Path,
    id: u8,
    pdcs: u32,
    /// A packet may overdraw it.
    credit: i32,
    granted: Total,
    /// The most that the receiver has been asked for.
    target: Total,
    /// The credit is still that which a new sender may assume.
    is_speculating: bool,
    /// The receiver has shown that it gives credit.
    pub has_answered: bool,
    /// The credit requests that have timed out since the last new credit.
    timeouts: u8,
    /// The target of the last credit request.
    requested: Option<Total>,
    /// It has sent packets since then.
    pub has_spent: bool,
    pub patience: u8,
    /// PDCs that found no credit, in that order.
    pub waiting: Vec<PdcHandle>,
}

impl Account {
    pub fn has_credit(&self) -> bool {
        self.credit > 0
    }

    /// Whether the receiver has been told of more than it has granted.
    pub fn has_asked(&self) -> bool {
        self.target.since(self.granted) > 0
    }

    /// Raises the target, so that it covers what `sender` could send now.
    pub fn raise_target(&mut self, sender: &Sender) {
        let most = sender.congestion.window() + STANDARD_PACKET;
        let wanted = sender.bytes_to_send(REQUEST_COST, most) as i32 - self.credit;
        let target = self.granted.plus(match self.is_speculating {
            true => wanted.max(STANDARD_PACKET as i32),
            false => wanted,
        });
        if target.since(self.target) > 0 {
            self.target = target;
        }
    }

    fn demand(&self) -> CreditTarget {
        CreditTarget {
            ccc_id: self.id,
            credit_target: self.target.wire(),
        }
    }

    /// The payload of a credit request, and whether the last one had it too.
    pub fn request(&mut self, has_timed_out: bool) -> (CreditTarget, bool) {
        self.timeouts = self.timeouts.saturating_add(has_timed_out.into());
        self.has_spent = false;
        let last = self.requested.replace(self.target);
        (self.demand(), last == Some(self.target))
    }

    /// A PDC that is still opening cannot ask, so it gets a packet's worth for nothing.
    pub fn allow_one_packet(&mut self, sender: &Sender) {
        self.credit = (self.credit).max((REQUEST_COST + u32::from(sender.mtu.route)) as i32);
    }

    /// Any answer shows that the receiver knows of this sender by now.
    pub fn end_speculation(&mut self) {
        if std::mem::take(&mut self.is_speculating) {
            self.credit = self.credit.min(0);
        }
    }

    /// Takes the receiver's total, and keeps no more than `most`. Returns whether that was news.
    /// That of an ACK may be old when it leaves, if another PDC has carried the latest.
    pub fn on_total(&mut self, total: Total, is_current: bool, most: i32) -> bool {
        self.end_speculation();
        self.has_answered = true;
        match total.since(self.granted) {
            0 => false,
            gain @ 1..=MAX_DISTANCE => {
                self.credit = (self.credit + gain).min(most);
                (self.granted, self.timeouts) = (total, 0);
                self.patience = self.patience.saturating_sub(1);
                true
            }
            // It is no late packet: one end has begun the CCC anew, and the other has not.
            _ if is_current && self.timeouts > 1 => {
                (self.granted, self.target, self.timeouts) = (total, total, 0);
                true
            }
            _ => false,
        }
    }

    /// The receiver has answered a request, and has no credit to spare yet.
    pub fn on_queued(&mut self) {
        self.patience = (self.patience + 1).min(MAX_PATIENCE);
    }
}

impl Controller for Account {
    type Header = CreditRequest;

    fn limit(&self, sender: &Sender, room: Room) -> Option<Room> {
        let cost = REQUEST_COST + sender.largest_body();
        let credit = self.credit.max(0) as u32;
        let packets = room.packets.min(credit.div_ceil(cost));
        (packets > 0).then_some(Room { packets, ..room })
    }

    fn on_taken(&mut self, taken: &Taken, request: Request) -> CreditRequest {
        let extra = size_of::<CreditTarget>() as u32 + NOMINAL_OVERHEAD;
        let cost = (taken.bytes + taken.count * extra) as i32;
        self.credit -= cost;
        self.has_spent = true;
        CreditRequest::new(request, self.demand())
    }
}

#[derive(Default)]
pub(super) struct Accounts {
    pub all: Slab<Account>,
    by_id: HashMap<(Path, u8), AccountKey>,
    /// That of the unordered traffic of each class.
    shared: HashMap<(Path, Class), AccountKey>,
}

impl Accounts {
    /// Finds the account of a PDC, or opens one with `credit`. Ordered traffic has one of its own,
    /// while there are ids. `first_id` is random, since the peer may remember a closed account.
    pub fn join(&mut self, path: Path, is_ordered: bool, first_id: u8, credit: i32) -> AccountKey {
        let shared = self.shared.get(&(path, path.class)).filter(|_| !is_ordered);
        let mut ids = (0..=u8::MAX).map(|step| first_id.wrapping_add(step));
        let key = match (
            shared,
            ids.find(|&id| !self.by_id.contains_key(&(path, id))),
        ) {
            (Some(&key), _) => key,
            (None, None) => self.by_id[&(path, first_id)],
            (None, Some(id)) => {
                let key = self.all.insert(Account {
                    path,
                    id,
                    pdcs: 0,
                    credit,
                    granted: Total::default(),
                    target: Total::default(),
                    is_speculating: true,
                    has_answered: false,
                    timeouts: 0,
                    requested: None,
                    has_spent: false,
                    patience: 0,
                    waiting: Vec::new(),
                });
                self.by_id.insert((path, id), key);
                if !is_ordered {
                    self.shared.insert((path, path.class), key);
                }
                key
            }
        };
        self.all[key].pdcs += 1;
        key
    }

    /// An account ends with its last PDC.
    pub fn leave(&mut self, key: AccountKey, pdc: PdcHandle) {
        let account = &mut self.all[key];
        account.waiting.retain(|&waiting| waiting != pdc);
        account.pdcs -= 1;
        if account.pdcs == 0 {
            let Account { path, id, .. } = self.all.remove(key);
            self.by_id.remove(&(path, id));
            if self.shared.get(&(path, path.class)) == Some(&key) {
                self.shared.remove(&(path, path.class));
            }
        }
    }
}
