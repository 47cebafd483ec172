//! The open PDCs, by handle, by id and by the syn that opened them.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};

use hashbrown::{HashMap, HashSet};
use slab::Slab;
use uet_sys::heap;
use uet_wire::pds::Request;
use uet_wire::{PdcId, Psn};

use crate::pdc::{Pdc, Role};
use crate::{Arrival, Instant, Path, PdcHandle};

/// Peers cannot take more PDCs than this, which leaves ids for this NIC's own.
const MAX_TARGETS: usize = 32_768;
/// Keeps some ids free, so that a random one is soon found.
pub(crate) const MAX_PDCS: usize = 61_440;
/// While memory is short, peers leave so many places for this NIC's own PDCs.
const OWN_PLACES: usize = 4;
const MAX_RECENTLY_CLOSED: usize = 1024;
const MAX_TOMBSTONES: usize = 65_536;

/// What all syn packets of one PDC have in common. Start_PSN tells a restarted peer apart.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct SynKey {
    pub path: Path,
    pub source: PdcId,
    pub start: Psn,
}

impl SynKey {
    pub fn of(arrival: &Arrival, request: &Request, start: Psn) -> Self {
        Self {
            path: arrival.path(),
            source: request.source(),
            start,
        }
    }
}

pub(crate) enum SynLookup {
    Open(PdcHandle),
    /// The PDC has been closed. A late copy of its syn must not run again.
    Closed,
    Unknown,
}

#[derive(Default)]
pub(crate) struct Table {
    pdcs: Slab<Pdc>,
    by_id: HashMap<PdcId, PdcHandle>,
    /// The ids of PDCs that have closed lately, which a peer may still remember.
    recently_closed: HashSet<PdcId>,
    by_syn: HashMap<SynKey, Option<PdcHandle>>,
    /// The closed entries of `by_syn`, oldest first, with the time when each may go.
    tombstones: VecDeque<(Instant, SynKey)>,
    targets: usize,
}

fn syn_key(pdc: &Pdc) -> Option<SynKey> {
    let source = pdc.peer_id.filter(|_| pdc.role == Role::Target)?;
    Some(SynKey {
        path: pdc.path,
        source,
        start: pdc.start,
    })
}

impl Table {
    pub fn len(&self) -> usize {
        self.pdcs.len()
    }

    pub fn get_mut(&mut self, handle: PdcHandle) -> Option<&mut Pdc> {
        self.pdcs.get_mut(handle.slot())
    }

    pub fn iter(&self) -> impl Iterator<Item = (PdcHandle, &Pdc)> {
        self.pdcs
            .iter()
            .map(|(slot, pdc)| (PdcHandle(slot as u32), pdc))
    }

    #[inline]
    pub fn by_id(&self, id: PdcId) -> Option<PdcHandle> {
        self.by_id.get(&id).copied()
    }

    pub fn by_syn(&self, key: &SynKey) -> SynLookup {
        match self.by_syn.get(key) {
            Some(&Some(handle)) => SynLookup::Open(handle),
            Some(None) => SynLookup::Closed,
            None => SynLookup::Unknown,
        }
    }

    /// Whether memory allows one more PDC, with so many places still spare after it.
    #[inline]
    pub fn has_memory(&self, spare: usize) -> bool {
        heap::admits_urgent(self.len() + spare, || {
            self.len() + spare < self.pdcs.capacity()
        })
    }

    fn has_room_for_tombstone(&self) -> bool {
        let len = self.tombstones.len();
        len < MAX_TOMBSTONES
            && (!heap::is_short() || len < self.tombstones.capacity().max(MAX_RECENTLY_CLOSED))
    }

    /// Gives `pdc` a random id, unless the table is full.
    pub fn insert(&mut self, mut pdc: Pdc, rng: &mut fastrand::Rng) -> Option<PdcHandle> {
        let admits_target = || self.targets < MAX_TARGETS && self.has_memory(OWN_PLACES);
        if self.len() >= MAX_PDCS || (pdc.role == Role::Target && !admits_target()) {
            return None;
        }
        while pdc.id == PdcId::NONE
            || self.by_id.contains_key(&pdc.id)
            || self.recently_closed.contains(&pdc.id)
        {
            pdc.id = PdcId(rng.u16(..));
        }
        let handle = PdcHandle(self.pdcs.vacant_key() as u32);
        self.by_id.insert(pdc.id, handle);
        if let Some(key) = syn_key(&pdc) {
            self.by_syn.insert(key, Some(handle));
            self.targets += 1;
        }
        self.pdcs.insert(pdc);
        Some(handle)
    }

    /// Removes a PDC, and remembers its syn until `forget_at`.
    pub fn remove(&mut self, handle: PdcHandle, now: Instant, forget_at: Instant) -> Pdc {
        while let Some(&(at, key)) = self.tombstones.front()
            && (at <= now || !self.has_room_for_tombstone())
        {
            self.by_syn.remove(&key);
            self.tombstones.pop_front();
        }
        let pdc = self.pdcs.remove(handle.slot());
        self.by_id.remove(&pdc.id);
        if self.recently_closed.len() == MAX_RECENTLY_CLOSED {
            self.recently_closed.clear();
        }
        self.recently_closed.insert(pdc.id);
        if let Some(key) = syn_key(&pdc) {
            self.by_syn.insert(key, None);
            self.tombstones.push_back((forget_at, key));
            self.targets -= 1;
        }
        pdc
    }
}

impl Index<PdcHandle> for Table {
    type Output = Pdc;

    #[inline]
    fn index(&self, handle: PdcHandle) -> &Pdc {
        &self.pdcs[handle.slot()]
    }
}

impl IndexMut<PdcHandle> for Table {
    #[inline]
    fn index_mut(&mut self, handle: PdcHandle) -> &mut Pdc {
        &mut self.pdcs[handle.slot()]
    }
}
