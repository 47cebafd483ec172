//! What one endpoint sends to one peer: its PDCs, its order and its back-pressure.

use std::collections::VecDeque;
use std::time::Duration;

use smallvec::SmallVec;
use uet_pds::{Instant, Mode, Path, PdcHandle, SecureDomain};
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
    /// Shares the PDC of [`Lane::Rma`], unless only one of the two is ordered.
    Atomics,
    /// The NIC's own operations, and restarts.
    Rendezvous,
    /// They wait for room as sends do, so they share that PDC, unless only atomics are ordered.
    TaggedAtomics,
}

const LANES: usize = 5;
/// Those that can have a PDC of their own.
const PDC_LANES: usize = 4;

/// For each lane, the one that in fact carries its traffic, and that one's mode.
fn routes(order: EndpointFlags) -> [(Lane, Mode); LANES] {
    let mode = |flag, exemption| match order.contains(flag) && !order.intersects(exemption) {
        true => Mode::Rod,
        false => Mode::Rud,
    };
    let (sends, rma, atomics) = (
        mode(EndpointFlags::ORDER_SENDS, EndpointFlags::empty()),
        mode(
            EndpointFlags::ORDER_RMA,
            EndpointFlags::UNORDERED_READ_WRITE,
        ),
        mode(EndpointFlags::ORDER_RMA, EndpointFlags::empty()),
    );
    let mut routes = [
        (Lane::Sends, sends),
        (Lane::Rma, rma),
        (Lane::Atomics, atomics),
        (Lane::Rendezvous, Mode::Rud),
        (Lane::Sends, sends),
    ];
    if order.contains(EndpointFlags::ORDER_ALL) {
        routes[..Lane::Rendezvous as usize].fill((Lane::Sends, Mode::Rod));
    } else if atomics == rma {
        routes[Lane::Atomics as usize].0 = Lane::Rma;
    }
    routes[Lane::TaggedAtomics as usize] = match (routes[Lane::Sends as usize], atomics) {
        ((_, Mode::Rud), Mode::Rod) => routes[Lane::Atomics as usize],
        (with_sends, _) => with_sends,
    };
    routes
}

/// Whether a peer has the HPC profile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Support {
    Unknown,
    Asked,
    Yes,
    No,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct FlowName {
    pub endpoint: EndpointId,
    pub peer: EndpointAddress,
    /// The endpoint's own, but for its reads of the peer's rendezvous sends, which keep theirs.
    pub class: uet_pds::Class,
    pub domain: SecureDomain,
}

impl FlowName {
    #[inline]
    pub fn new(
        endpoint: EndpointId,
        peer: &EndpointAddress,
        class: uet_pds::Class,
        domain: SecureDomain,
    ) -> Self {
        let peer = EndpointAddress {
            reserved: 0,
            ..*peer
        };
        Self {
            endpoint,
            peer,
            class,
            domain,
        }
    }
}

pub(crate) struct Flow {
    /// The endpoint is none once it has been destroyed.
    pub name: FlowName,
    pub path: Path,
    routes: [(Lane, Mode); LANES],
    pub pdcs: [Option<PdcHandle>; PDC_LANES],
    /// Operations that refer to the flow.
    pub users: u32,
    /// The application's operations that have started and not ended, and the reads among them.
    /// A query about the profile counts as a read, so that one test finds both.
    pub started: u32,
    pub reads: u32,
    /// Operations behind a fence, in order.
    pub held: VecDeque<OpKey>,
    pub hpc: Support,
    /// Whether the way to the peer can have several, once a long ordered send has asked.
    pub has_routes: Option<bool>,
    /// That of the peer's resource index, and whether its sends [back off](super::backoff) from it.
    pub generation: u8,
    pub is_disabled: bool,
    /// For sizing eager parts: the shortest round trip seen, and the bytes that deferrable and
    /// rendezvous sends have on the PDC for sends.
    pub round_trip: Option<Duration>,
    pub pushed: u64,
    /// Its reads of the peer's rendezvous sends.
    pub rendezvous_reads: u32,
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
            routes: routes(order),
            pdcs: [None; PDC_LANES],
            users: 0,
            started: 0,
            reads: 0,
            held: VecDeque::new(),
            hpc: Support::Unknown,
            has_routes: None,
            generation: 0,
            is_disabled: false,
            round_trip: None,
            pushed: 0,
            rendezvous_reads: 0,
            rudi_load: 0,
            avoids_rudi: false,
            expires: Instant::NEVER,
            load: [0; 2],
            paused: SmallVec::new(),
        }
    }

    pub fn has_pdcs(&self) -> bool {
        self.pdcs != [None; PDC_LANES]
    }

    pub fn is_unused(&self) -> bool {
        self.users == 0 && !self.has_pdcs()
    }

    /// The lane that in fact carries `lane`'s traffic, and its mode.
    #[inline]
    pub fn route(&self, lane: Lane) -> (Lane, Mode) {
        self.routes[lane as usize]
    }

    /// Whether `lane`'s operations keep their order with reads.
    pub fn orders_with_reads(&self, lane: Lane) -> bool {
        self.route(lane) == (self.route(Lane::Rma).0, Mode::Rod)
    }

    /// Whether sends are ordered among themselves, and with nothing else.
    pub fn orders_sends_alone(&self) -> bool {
        self.route(Lane::Sends).1 == Mode::Rod && !self.orders_with_reads(Lane::Sends)
    }

    pub fn on_closed(&mut self, lane: Lane) {
        self.pdcs[lane as usize] = None;
        // The next PDC may reach another process.
        if lane == Lane::Sends {
            (self.has_routes, self.round_trip) = (None, None);
            // An operation that has not started may count on a "no".
            if self.hpc == Support::Yes || self.users == 0 {
                self.hpc = Support::Unknown;
            }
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
