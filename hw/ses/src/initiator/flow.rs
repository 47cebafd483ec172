//! What one endpoint sends to one peer: its PDCs, its order and its back-pressure.

use std::collections::VecDeque;

use smallvec::SmallVec;
use uet_pds::{Instant, Mode, Path, PdcHandle};
use uet_regmap::address::{AvEntry, EndpointAddress, Pause};
use uet_regmap::admin::EndpointFlags;
use uet_regmap::ids::EndpointId;

use super::OpKey;
use crate::table::key;

/// A class of a flow is paused at this load, or less in a full context, and resumes at half of it.
pub(super) const PAUSE_LOAD: u32 = 1024;

key! {
    /// A flow.
    pub(crate) struct FlowKey;
}

/// The destination of a descriptor.
#[derive(Clone, Copy, Debug, Default)]
pub struct Peer {
    pub entry: AvEntry,
    /// The entry's index in the endpoint's address vector.
    pub index: u32,
}

/// A pause bit to set or clear in an endpoint's address vector.
#[derive(Clone, Copy, Debug)]
pub struct PauseChange {
    pub endpoint: EndpointId,
    pub index: u32,
    pub class: Pause,
    pub paused: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    Sends,
    Rma,
}

impl Class {
    fn pause(self) -> Pause {
        match self {
            Self::Sends => Pause::SENDS,
            Self::Rma => Pause::RMA,
        }
    }
}

/// Each lane has its own PDC, so that a target with no room for sends still takes the rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lane {
    Sends,
    Rma,
    /// RTRs, restarts and inquiries.
    Rendezvous,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct FlowName {
    pub endpoint: EndpointId,
    pub peer: EndpointAddress,
}

impl FlowName {
    #[inline]
    pub fn new(endpoint: EndpointId, peer: &EndpointAddress) -> Self {
        let peer = EndpointAddress {
            reserved: 0,
            ..*peer
        };
        Self { endpoint, peer }
    }
}

pub(crate) struct Flow {
    /// The endpoint is none once it has been destroyed.
    pub name: FlowName,
    pub path: Path,
    order: EndpointFlags,
    pub pdcs: [Option<PdcHandle>; 3],
    /// Operations that refer to the flow.
    pub users: u32,
    /// The application's operations that have started and not ended, and the reads among them.
    pub started: u32,
    pub reads: u32,
    /// Operations behind a fence, in order.
    pub held: VecDeque<OpKey>,
    /// The bytes that it has on RUDI.
    pub rudi_load: u32,
    /// RUDI has failed it. That is forgotten with the flow, once its PDCs have closed.
    pub avoids_rudi: bool,
    /// Once its endpoint has gone: when its operations are given up.
    pub expires: Instant,
    load: [u32; 2],
    /// The address vector entries that were told to pause.
    paused: SmallVec<[(u32, Class); 2]>,
}

impl Flow {
    pub fn new(name: FlowName, path: Path, order: EndpointFlags) -> Self {
        Self {
            name,
            path,
            order,
            pdcs: [None; 3],
            users: 0,
            started: 0,
            reads: 0,
            held: VecDeque::new(),
            rudi_load: 0,
            avoids_rudi: false,
            expires: Instant::NEVER,
            load: [0; 2],
            paused: SmallVec::new(),
        }
    }

    pub fn is_unused(&self) -> bool {
        self.users == 0 && self.pdcs == [None; 3]
    }

    pub fn orders_rma(&self) -> bool {
        self.order
            .intersects(EndpointFlags::ORDER_RMA | EndpointFlags::ORDER_ALL)
    }

    pub fn orders_all(&self) -> bool {
        self.order.contains(EndpointFlags::ORDER_ALL)
    }

    /// The lane that in fact carries `lane`'s traffic, and its mode.
    pub fn route(&self, lane: Lane) -> (Lane, Mode) {
        match lane {
            Lane::Sends | Lane::Rma if self.orders_all() => (Lane::Sends, Mode::Rod),
            Lane::Sends if self.order.contains(EndpointFlags::ORDER_SENDS) => (lane, Mode::Rod),
            Lane::Rma if self.orders_rma() => (lane, Mode::Rod),
            _ => (lane, Mode::Rud),
        }
    }

    #[inline]
    pub fn pdc(&self, lane: Lane) -> Option<PdcHandle> {
        self.pdcs[self.route(lane).0 as usize]
    }

    #[inline(always)]
    pub fn add_load(
        &mut self,
        class: Class,
        weight: u32,
        limit: u32,
        index: u32,
        changes: &mut Vec<PauseChange>,
    ) {
        self.load[class as usize] += weight;
        if self.load[class as usize] >= limit {
            if !self.paused.contains(&(index, class)) {
                self.paused.push((index, class));
            }
            // Repeated each time, since another endpoint on the same vector may have cleared it.
            changes.push(PauseChange {
                endpoint: self.name.endpoint,
                index,
                class: class.pause(),
                paused: true,
            });
        }
    }

    #[inline(always)]
    pub fn shed_load(&mut self, class: Class, weight: u32, changes: &mut Vec<PauseChange>) {
        self.load[class as usize] -= weight;
        if !self.paused.is_empty() && self.load[class as usize] <= PAUSE_LOAD / 2 {
            self.resume(|paused| paused == class, changes);
        }
    }

    #[cold]
    pub fn resume(&mut self, select: impl Fn(Class) -> bool, changes: &mut Vec<PauseChange>) {
        let endpoint = self.name.endpoint;
        self.paused.retain(|&mut (index, class)| {
            if select(class) {
                changes.push(PauseChange {
                    endpoint,
                    index,
                    class: class.pause(),
                    paused: false,
                });
            }
            !select(class)
        });
    }
}
