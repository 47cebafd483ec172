//! RMA and atomics at the target: the checks, and the events that follow an access.

use std::ops::Range;

use smallvec::SmallVec;
use uet_pds::{GuaranteedResponse, Verdict};
use uet_regmap::address::EndpointAddress;
use uet_regmap::admin::{Access, EndpointKind};
use uet_regmap::atomic::{AtomicOp, Datatype, MAX_COMPARE_ELEMENT, MAX_ELEMENT};
use uet_regmap::completion::{Completion, CompletionFlags, CompletionKind};
use uet_regmap::ids::{CounterId, EndpointId, JobId, MemoryKey, RegionId};
use uet_wire::pds::NextHeader;
use uet_wire::ses::{CompareSwap, DataResponse, Opcode, RequestFlags, ReturnCode};
use uet_wire::split;
use zerocopy::IntoBytes;

use super::Rejection;
use super::request::Request;
use crate::atomic::{apply, swap_wire_order};
use crate::objects::Objects;
use crate::objects::region::Region;
use crate::{Fault, HostAccess};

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

fn atomic_of(request: &Request<'_>) -> Option<(AtomicOp, Datatype)> {
    request
        .atomic()
        .map(|extension| (AtomicOp(extension.opcode), Datatype(extension.datatype)))
}

/// The rights that a request needs, and the bytes of the region that it touches.
fn demands(request: &Request<'_>) -> Result<(Access, u32), ReturnCode> {
    let Some((op, datatype)) = atomic_of(request) else {
        return Ok(match request.opcode() {
            Opcode::READ => (Access::REMOTE_READ, request.length),
            _ => (Access::REMOTE_WRITE, request.length),
        });
    };
    let size = datatype.size().ok_or(ReturnCode::AMO_UNSUPPORTED_DT)? as u32;
    let fetches = request.opcode() == Opcode::FETCHING_ATOMIC;
    if !op.supports(datatype) || (op.must_fetch() && !fetches) {
        return Err(ReturnCode::AMO_UNSUPPORTED_OP);
    }
    let operands = if op.compares() {
        size_of::<CompareSwap>() as u32
    } else {
        size
    };
    match op {
        _ if !fetches && request.length.is_multiple_of(size) => {
            Ok((Access::REMOTE_WRITE, request.length))
        }
        _ if !fetches || request.length != operands || !request.is_whole() => {
            Err(ReturnCode::AMO_UNSUPPORTED_SIZE)
        }
        AtomicOp::READ => Ok((Access::REMOTE_READ, size)),
        _ => Ok((Access::all(), size)),
    }
}

fn find_region(
    objects: &Objects,
    request: &Request<'_>,
) -> Result<(EndpointId, RegionId), ReturnCode> {
    let (name, sender) = (request.target(), request.credentials());
    let key = MemoryKey(request.header.match_bits.get());
    let (regions, endpoints) = (&objects.regions, &objects.endpoints);
    let through = |id| Some((id, regions.find(id, &endpoints[id], key, sender.job)?));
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

impl Grant {
    /// Checks the whole message, so that a refusal comes before any byte has changed.
    pub fn check(objects: &Objects, request: &Request<'_>) -> Result<Self, Rejection> {
        let (id, region) = find_region(objects, request)?;
        let (endpoint, found) = (&objects.endpoints[id], &objects.regions.table[region]);
        let (rights, length) = demands(request)?;
        if endpoint.kind != EndpointKind::RELIABLE
            || !(found.access & endpoint.bindings.access).contains(rights)
        {
            return Err(ReturnCode::OP_VIOLATION.into());
        }
        let offset = found.locate(request.header.buffer_offset.get(), length)?;
        let opcode = request.opcode();
        let completes =
            request.header.start.has(RequestFlags::HEADER_DATA) && opcode != Opcode::READ;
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

    /// [`Self::check`] for a RUDI request, which asks for no completion.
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

    /// Runs one packet of an atomic. `scratch` is working space.
    pub fn run_atomic(
        &self,
        host: &mut impl HostAccess,
        region: &Region,
        request: &Request<'_>,
        scratch: &mut Vec<u8>,
    ) -> Result<Verdict, ReturnCode> {
        // Later packets repeat the extension, and only the first has been checked.
        if demands(request)? != (self.rights, self.length) {
            return Err(ReturnCode::AMO_UNSUPPORTED_OP);
        }
        let (op, datatype) = atomic_of(request).ok_or(ReturnCode::AMO_UNSUPPORTED_OP)?;
        let size = datatype.size().unwrap_or(1);
        let (operand, compare) = match split::<CompareSwap>(request.payload) {
            Ok((values, _)) if op.compares() => (
                &values.swap[MAX_COMPARE_ELEMENT - size..],
                &values.compare[MAX_COMPARE_ELEMENT - size..],
            ),
            _ => (request.payload, &[][..]),
        };
        if !operand.len().is_multiple_of(size) || !(request.offset as usize).is_multiple_of(size) {
            return Err(ReturnCode::AMO_UNSUPPORTED_SIZE);
        }
        scratch.clear();
        scratch.extend_from_slice(operand);
        scratch.extend_from_slice(compare);
        swap_wire_order(datatype, scratch);
        scratch.resize(scratch.len() + 2 * operand.len(), 0);
        let (inputs, values) = scratch.split_at_mut(operand.len() + compare.len());
        let (old, new) = values.split_at_mut(operand.len());
        let (operand, compare) = inputs.split_at(operand.len());
        let offset = self.offset + u64::from(request.offset);
        let first = region.memory.pieces(offset, old.len()).next();
        let done = first.map_or(0, |(at, _)| {
            host.update_shared(region.context, &at, size, &mut |start, element| {
                old[start..][..size].copy_from_slice(element);
                apply(op, datatype, element, &operand[start..], compare);
            })
        });
        let (offset, rest, new) = (offset + done as u64, &mut old[done..], &mut new[done..]);
        let unmapped = |Fault| ReturnCode::AT_INVALID;
        (region.memory.read(host, region.context, offset, rest)).map_err(unmapped)?;
        new.copy_from_slice(rest);
        apply(op, datatype, new, &operand[done..], compare);
        store(host, region, offset, new, changes(rest, new, size)).map_err(unmapped)?;
        Ok(match self.opcode {
            Opcode::ATOMIC => request.accepted(),
            _ => fetched(request, datatype, old),
        })
    }
}

/// The ranges of elements that differ. To write any other back could undo a store by the target's CPU.
fn changes(old: &[u8], new: &[u8], size: usize) -> impl Iterator<Item = Range<usize>> {
    let differs = move |&at: &usize| (at..at + size).any(|byte| old[byte] != new[byte]);
    let mut elements = (0..old.len()).step_by(size);
    std::iter::from_fn(move || {
        let start = elements.find(differs)?;
        Some(start..elements.find(|at| !differs(at)).unwrap_or(old.len()))
    })
}

/// Writes the `ranges` of `bytes`, whose place is `offset` of `region`, many to a copy.
fn store(
    host: &mut impl HostAccess,
    region: &Region,
    offset: u64,
    bytes: &[u8],
    ranges: impl Iterator<Item = Range<usize>>,
) -> Result<(), Fault> {
    let mut copies = SmallVec::<[_; 64]>::new();
    for range in ranges {
        for (at, start) in region
            .memory
            .pieces(offset + range.start as u64, range.len())
        {
            if copies.len() == copies.inline_size() {
                host.write_region(region.context, &copies)?;
                copies.clear();
            }
            copies.push((at, &bytes[range.start + start..][..at.length as usize]));
        }
    }
    if copies.is_empty() {
        return Ok(());
    }
    host.write_region(region.context, &copies)
}

/// The response that returns an element's old value.
fn fetched(request: &Request<'_>, datatype: Datatype, old: &[u8]) -> Verdict {
    let mut value = [0; MAX_ELEMENT];
    let value = &mut value[..old.len()];
    value.copy_from_slice(old);
    swap_wire_order(datatype, value);
    let length = old.len() as u16;
    let response = DataResponse::new(&request.header.start, 0, length, length.into());
    Verdict::Guaranteed(GuaranteedResponse::new(
        NextHeader::RESPONSE_DATA,
        response.as_bytes(),
        value,
    ))
}
