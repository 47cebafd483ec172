//! What a context has in host memory, and fetching its descriptors.

use hashbrown::HashMap;
use slab::Slab;
use uet_pds::{Instant, PortId};
use uet_regmap::descriptor::{
    MAX_INLINE, MAX_SEGMENTS, RxDescriptor, RxFlags, Segment, TxDescriptor, TxFlags,
};
use uet_regmap::ids::{AvId, CounterId, CqId, EndpointId, JobId};
use uet_regmap::status::Status;
use uet_ses::{Body, ContextKey, HostAccess, Ses};
use zerocopy::IntoBytes;

use super::doorbells::Doorbells;
use super::rings::{AddressVector, CompletionRing, CounterMirror, WorkRing};

pub(crate) struct EndpointRings {
    pub id: EndpointId,
    pub port: PortId,
    /// False for a context, whose scalable endpoint holds the port.
    pub holds_port: bool,
    pub tx: WorkRing,
    pub rx: WorkRing,
    /// None until the endpoint is enabled.
    pub av: Option<AvId>,
}

/// The transmit descriptors that one pass fetched.
#[derive(Clone, Copy, Default)]
pub(crate) struct Fetched {
    pub count: u32,
    pub bytes: u64,
}

pub(crate) struct Context {
    pub key: ContextKey,
    pub doorbells: Doorbells,
    pub endpoints: Vec<EndpointRings>,
    pub cqs: HashMap<CqId, CompletionRing>,
    pub counters: HashMap<CounterId, CounterMirror>,
    /// By handle, less one.
    pub avs: Slab<AddressVector>,
    /// The jobs held, and how often each.
    pub jobs: HashMap<JobId, u32>,
    /// The next resource index to try, so that a closed endpoint's is not soon reused.
    pub next_index: u16,
    /// Why the context must be stopped.
    pub fault: Option<Status>,
}

pub(crate) fn av_slot(id: AvId) -> usize {
    (id.0 as usize).wrapping_sub(1)
}

/// Whether a descriptor's body is of a size that one can have.
#[inline]
fn check_body(descriptor: &TxDescriptor) -> Result<(), Status> {
    let is_both = descriptor.flags.contains(TxFlags::INLINE) && descriptor.segments != 0;
    if is_both || descriptor.body_size() > MAX_INLINE {
        return Err(Status::BAD_FIELD);
    }
    Ok(())
}

impl Context {
    pub fn new(key: ContextKey, doorbells: Doorbells) -> Self {
        let (endpoints, cqs, counters, avs, jobs) = Default::default();
        Self {
            key,
            doorbells,
            endpoints,
            cqs,
            counters,
            avs,
            jobs,
            next_index: 0,
            fault: None,
        }
    }

    /// Fetches what has been posted and there is room for.
    #[inline]
    pub fn fetch(
        &mut self,
        now: Instant,
        receives: bool,
        ses: &mut Ses,
        host: &mut impl HostAccess,
        fetched: &mut Fetched,
    ) -> Result<(), Status> {
        for endpoint in &mut self.endpoints {
            let (rx, tx) = (endpoint.rx.posted()?, endpoint.tx.posted()?);
            if rx == 0 && tx == 0 {
                continue;
            }
            let av = &self.avs[av_slot(endpoint.av.ok_or(Status::BAD_STATE)?)];
            // Transmits first, since a cancel in the receive ring may name one.
            if tx > 0 {
                endpoint.fetch_transmits(now, ses, host, av, tx, fetched)?;
            }
            if receives && rx > 0 {
                endpoint.fetch_receives(now, ses, host, av, rx)?;
            }
        }
        Ok(())
    }

    pub fn can_fetch(&self, ses: &Ses) -> bool {
        let is_posted = |ring: &WorkRing| ring.posted() != Ok(0);
        let mut enabled = self.endpoints.iter().filter(|rings| rings.av.is_some());
        enabled.any(|rings| {
            (is_posted(&rings.rx) && rings.can_receive(ses))
                || (is_posted(&rings.tx) && ses.can_transmit(rings.id))
        })
    }

    pub fn av_of(&self, endpoint: EndpointId) -> Option<&AddressVector> {
        self.avs.get(av_slot(
            self.endpoints
                .iter()
                .find(|rings| rings.id == endpoint)?
                .av?,
        ))
    }
}

impl EndpointRings {
    /// The receive ring must not be empty.
    #[inline]
    fn can_receive(&self, ses: &Ses) -> bool {
        ses.can_receive(self.id, || self.rx.descriptor::<RxDescriptor>().opcode)
    }

    #[inline(never)]
    fn fetch_receives(
        &mut self,
        now: Instant,
        ses: &mut Ses,
        host: &mut impl HostAccess,
        av: &AddressVector,
        mut posted: u32,
    ) -> Result<(), Status> {
        while posted > 0 && self.can_receive(ses) {
            let descriptor: RxDescriptor = self.rx.descriptor();
            let mut segments = [Segment::default(); MAX_SEGMENTS];
            let segments = segments
                .get_mut(..descriptor.segments.into())
                .ok_or(Status::BAD_FIELD)?;
            posted = posted
                .checked_sub(descriptor.units())
                .ok_or(Status::BAD_DOORBELL)?;
            let body = (self.rx).span(size_of::<RxDescriptor>(), descriptor.body_size());
            body.copy_to(segments.as_mut_bytes());
            self.rx.free(descriptor.units());
            let directed = descriptor.flags.contains(RxFlags::DIRECTED);
            let peer = if directed {
                av.peer(descriptor.peer)
            } else {
                None
            };
            ses.post_receive(now, host, self.id, &descriptor, segments, peer.as_ref())?;
        }
        self.rx.warm();
        Ok(())
    }

    #[inline(never)]
    fn fetch_transmits(
        &mut self,
        now: Instant,
        ses: &mut Ses,
        host: &mut impl HostAccess,
        av: &AddressVector,
        mut posted: u32,
        fetched: &mut Fetched,
    ) -> Result<(), Status> {
        while posted > 0 && ses.can_transmit(self.id) {
            let descriptor: TxDescriptor = self.tx.descriptor();
            check_body(&descriptor)?;
            posted = posted
                .checked_sub(descriptor.units())
                .ok_or(Status::BAD_DOORBELL)?;
            let peer = av.peer(descriptor.peer);
            let body = (self.tx).span(size_of::<TxDescriptor>(), descriptor.body_size());
            ses.post_transmit(now, host, self.id, &descriptor, &body, peer.as_ref())?;
            self.tx.free(descriptor.units());
            fetched.count += 1;
            fetched.bytes += u64::from(descriptor.length);
        }
        self.tx.warm();
        Ok(())
    }
}
