//! RMA and atomics at the target: the checks, and the events that follow an access.

use uet_pds::Verdict;
use uet_regmap::address::EndpointAddress;
use uet_regmap::admin::{Access, EndpointKind};
use uet_regmap::completion::{Completion, CompletionFlags, CompletionKind};
use uet_regmap::ids::{CounterId, EndpointId, JobId, RegionId};
use uet_wire::Psn;
use uet_wire::ses::{Opcode, RequestFlags, ReturnCode};

use super::Rejection;
use super::atomic::{Atomic, AtomicUnit, Place};
use super::request::Request;
use crate::HostAccess;
use crate::dispatch::EventContext;
use crate::objects::Objects;
use crate::objects::region::{Region, Uses};

/// UET's Max_ACK_Data_Size, at its default.
const MAX_ACK_DATA: usize = 16;

/// An access that has passed every check.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Grant {
    pub region: RegionId,
    pub endpoint: EndpointId,
    /// Where in the region the message starts.
    pub offset: u64,
    pub length: u32,
    pub job: JobId,
    opcode: Opcode,
    rights: Access,
    source: EndpointAddress,
    source_flags: CompletionFlags,
    /// Whether a completion is owed, and its remote data once the first packet has come.
    completes: bool,
    pub data: u64,
}

/// The rights that a request needs, and the bytes of the region that it touches.
#[inline]
fn demands(request: &Request<'_>) -> Result<(Access, u32), ReturnCode> {
    match request.opcode() {
        Opcode::READ => Ok((Access::REMOTE_READ, request.length)),
        Opcode::WRITE => Ok((Access::REMOTE_WRITE, request.length)),
        _ => Atomic::check(request).map(|(_, rights, length)| (rights, length)),
    }
}

fn find_region(
    objects: &Objects,
    request: &Request<'_>,
) -> Result<(EndpointId, RegionId), ReturnCode> {
    let (name, sender) = (request.target(), request.credentials());
    let (key, other_key) = request.keys();
    let (regions, endpoints) = (&objects.regions, &objects.endpoints);
    let through = |id| {
        let find = |key| regions.find(id, &endpoints[id], key, sender.job);
        let region = find(key).or_else(|| find(other_key?))?;
        (regions.table[region].uses.get() != Uses::None).then_some((id, region))
    };
    if !key.is_optimized() {
        return through(objects.endpoints.resolve(name, sender)?.0).ok_or(ReturnCode::BAD_MKEY);
    }
    let mut candidates = objects.endpoints.of_process(name, sender).peekable();
    candidates
        .peek()
        .ok_or_else(|| objects.endpoints.explain_miss(name, sender))?;
    candidates
        .filter(|&id| objects.endpoints[id].kind == EndpointKind::RELIABLE)
        .find_map(through)
        .ok_or(ReturnCode::BAD_MKEY)
}

/// What UET asks of an atomic beyond what libfabric does: alignment, and both rights of a region.
/// Programs rely on libfabric's rules, so these hold only for other initiators, on a standard path.
#[inline(never)]
pub(super) fn check_standard_atomic(
    objects: &Objects,
    request: &Request<'_>,
) -> Result<(), ReturnCode> {
    if matches!(request.opcode(), Opcode::ATOMIC | Opcode::FETCHING_ATOMIC) {
        let (_, region) = find_region(objects, request)?;
        if !objects.regions.table[region].access.contains(Access::all()) {
            return Err(ReturnCode::OP_VIOLATION);
        }
    }
    let (atomic, ..) = Atomic::check(request)?;
    match (request.header.buffer_offset).is_multiple_of(atomic.size() as u64) {
        true => Ok(()),
        false => Err(ReturnCode::AMO_UNALIGNED),
    }
}

impl Grant {
    /// Checks the whole message, so that a refusal comes before any byte has changed.
    /// One that passes is the last of a single-use region.
    #[inline]
    pub fn claim(objects: &Objects, request: &Request<'_>) -> Result<Self, Rejection> {
        let grant = Self::check(objects, request)?;
        let uses = &objects.regions.table[grant.region].uses;
        if uses.get() == Uses::One {
            uses.set(Uses::None);
        }
        Ok(grant)
    }

    fn check(objects: &Objects, request: &Request<'_>) -> Result<Self, Rejection> {
        let (id, region) = find_region(objects, request)?;
        let (endpoint, found) = (&objects.endpoints[id], &objects.regions.table[region]);
        let (rights, length) = demands(request)?;
        if endpoint.kind != EndpointKind::RELIABLE
            || !(found.access & endpoint.bindings.access).contains(rights)
        {
            return Err(ReturnCode::OP_VIOLATION.into());
        }
        let offset = found.locate(request.header.buffer_offset, length)?;
        let opcode = request.opcode();
        let completes = request.header.has(RequestFlags::HEADER_DATA) && opcode != Opcode::READ;
        if completes && !objects.cqs.has_room(endpoint.bindings.rx_cq) {
            return Err(Rejection::Busy);
        }
        let (job, source) = (request.job(), request.source());
        Ok(Self {
            region,
            endpoint: id,
            offset,
            length,
            job,
            opcode,
            rights,
            source,
            source_flags: request.source_flags(),
            completes,
            data: 0,
        })
    }

    /// The checks of a RUDI request, which asks for no completion.
    pub fn check_repeatable(objects: &Objects, request: &Request<'_>) -> Result<Self, ReturnCode> {
        match Self::check(objects, request) {
            Ok(grant) if grant.may_repeat(objects) => Ok(grant),
            Ok(_) | Err(Rejection::Busy) => Err(ReturnCode::OP_VIOLATION),
            Err(Rejection::Refused(code)) => Err(code),
        }
    }

    /// The region, and the offset in it, of one packet.
    #[inline]
    pub fn place_of<'a>(&self, objects: &'a Objects, request: &Request<'_>) -> (&'a Region, u64) {
        let offset = self.offset + u64::from(request.offset);
        (&objects.regions.table[self.region], offset)
    }

    /// Whether RUDI could have carried it.
    fn may_repeat(&self, objects: &Objects) -> bool {
        objects.regions.table[self.region].key.is_idempotent_safe()
            && matches!(self.opcode, Opcode::READ | Opcode::WRITE)
            && !self.completes
    }

    /// Whether the target's application can learn that the access has ended.
    pub fn has_events(&self, objects: &Objects) -> bool {
        self.completes || self.counters(objects) != [CounterId::NONE; 2]
    }

    /// The region's counter and the endpoint's, where they count this access.
    fn counters(&self, objects: &Objects) -> [CounterId; 2] {
        // RUDI cannot count, and a count must not depend on the mode that the initiator chose.
        if self.may_repeat(objects) {
            return [CounterId::NONE; 2];
        }
        let region = &objects.regions.table[self.region];
        let counters = &objects.endpoints[self.endpoint].bindings.counters;
        let reads = self.rights.contains(Access::REMOTE_READ);
        [
            if region.counted.intersects(self.rights) {
                region.counter
            } else {
                CounterId::NONE
            },
            if reads {
                counters.remote_read
            } else {
                counters.remote_write
            },
        ]
    }

    /// Counts and reports an access that has ended well.
    pub fn announce(&self, objects: &mut Objects) {
        for counter in self.counters(objects) {
            objects.counters.count(counter, true, self.length);
        }
        if self.completes {
            let is_write = self.opcode == Opcode::WRITE;
            let completion = Completion {
                data: self.data,
                length: self.length,
                source: self.source,
                job: self.job,
                endpoint: self.endpoint,
                flags: CompletionFlags::REMOTE_DATA | self.source_flags,
                kind: if is_write {
                    CompletionKind::REMOTE_WRITE
                } else {
                    CompletionKind::REMOTE_ATOMIC
                },
                ..Completion::default()
            };
            objects
                .cqs
                .push(objects.endpoints[self.endpoint].bindings.rx_cq, completion);
        }
    }

    /// Whether it is a read whose data rides in the ACK. An accelerator's might keep the NIC waiting.
    pub fn is_short_read(&self, objects: &Objects, request: &Request<'_>) -> bool {
        (1..=MAX_ACK_DATA as u32).contains(&self.length)
            && request.is_whole()
            && objects.regions.table[self.region].memory.is_host()
    }

    /// Runs the packet with `psn` of an atomic, or a [short read](Self::is_short_read).
    pub fn run(
        &self,
        cx: &mut EventContext<'_, impl HostAccess>,
        atomics: &mut AtomicUnit,
        request: &Request<'_>,
        psn: Psn,
    ) -> Result<Verdict, ReturnCode> {
        let (region, offset) = self.place_of(cx.objects, request);
        let (owner, memory) = (region.context, &region.memory);
        let returning = |data: &[u8]| Verdict::Guaranteed(request.addressee().with_data(psn, data));
        if self.opcode == Opcode::READ {
            let data = &mut [0; MAX_ACK_DATA][..self.length as usize];
            let read = memory.read(cx.host, owner, offset, data);
            return read
                .map(|()| returning(data))
                .or(Err(ReturnCode::AT_INVALID));
        }
        // Later packets repeat the extension, and only the first has been checked.
        let (atomic, rights, length) = Atomic::check(request)?;
        if (rights, length) != (self.rights, self.length) {
            return Err(ReturnCode::AMO_UNSUPPORTED_OP);
        } else if !(request.offset as usize).is_multiple_of(atomic.size()) {
            return Err(ReturnCode::AMO_UNSUPPORTED_SIZE);
        }
        let (host, place) = (
            (&mut *cx.host, &*cx.objects.late.copies),
            Place {
                owner,
                memory,
                offset,
            },
        );
        let old = atomics.run(host, atomic, &place, request.payload)?;
        Ok(match self.opcode.fetches() {
            true => returning(old),
            false => request.accepted(),
        })
    }
}
