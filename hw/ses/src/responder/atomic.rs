//! An atomic at the target: its checks, and running it on a region or a receive buffer.

use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock};

use smallvec::SmallVec;
use uet_regmap::admin::Access;
use uet_regmap::atomic::{AtomicOp, Datatype, MAX_COMPARE_ELEMENT};
use uet_wire::ses::{CompareSwap, ReturnCode};
use uet_wire::split;

use super::request::Request;
use crate::atomic::{apply, swap_wire_order};
use crate::scatter::Scatter;
use crate::{ContextKey, Fault, HostAccess, LateCopies};

/// An operation that this NIC does, on a type that it has.
#[derive(Clone, Copy, Debug)]
pub(super) struct Atomic {
    op: AtomicOp,
    datatype: Datatype,
}

impl Atomic {
    /// With the rights that the request needs, and the bytes of memory that its message touches.
    pub fn check(request: &Request<'_>) -> Result<(Self, Access, u32), ReturnCode> {
        let extension = request.atomic().ok_or(ReturnCode::AMO_UNSUPPORTED_OP)?;
        let (op, datatype) = (AtomicOp(extension.opcode), Datatype(extension.datatype));
        let size = datatype.size().ok_or(ReturnCode::AMO_UNSUPPORTED_DT)? as u32;
        let (fetches, atomic) = (request.opcode().fetches(), Self { op, datatype });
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
                Ok((atomic, Access::REMOTE_WRITE, request.length))
            }
            _ if !fetches || request.length != operands || !request.is_whole() => {
                Err(ReturnCode::AMO_UNSUPPORTED_SIZE)
            }
            AtomicOp::READ => Ok((atomic, Access::REMOTE_READ, size)),
            _ => Ok((atomic, Access::all(), size)),
        }
    }

    pub fn size(self) -> usize {
        self.datatype.size().unwrap_or(1)
    }
}

/// The first element that an atomic works on.
pub(super) struct Place<'a, const INLINE: usize> {
    pub owner: ContextKey,
    pub memory: &'a Scatter<INLINE>,
    pub offset: u64,
}

#[derive(Default)]
pub(crate) struct AtomicUnit {
    /// See [`crate::Ses::share_atomics`].
    pub lock: OnceLock<Arc<Mutex<()>>>,
    scratch: Vec<u8>,
}

impl AtomicUnit {
    /// Applies operands as a packet has them, and returns the old values in the same order.
    pub(super) fn run<const INLINE: usize>(
        &mut self,
        (host, copies): (&mut impl HostAccess, &LateCopies),
        atomic: Atomic,
        place: &Place<'_, INLINE>,
        payload: &[u8],
    ) -> Result<&[u8], ReturnCode> {
        let (Atomic { op, datatype }, size, scratch) = (atomic, atomic.size(), &mut self.scratch);
        let (operand, compare) = match split::<CompareSwap>(payload) {
            Ok((values, _)) if op.compares() => (
                &values.swap[MAX_COMPARE_ELEMENT - size..],
                &values.compare[MAX_COMPARE_ELEMENT - size..],
            ),
            _ => (payload, &[][..]),
        };
        if !operand.len().is_multiple_of(size) {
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
        let _exclusive = self.lock.get().map(|lock| lock.lock());
        let updated = copies.forbidding(|| {
            let first = place.memory.pieces(place.offset, old.len()).next();
            let done = first.map_or(0, |(at, _)| {
                host.update_shared(place.owner, &at, size, &mut |start, element| {
                    old[start..][..size].copy_from_slice(element);
                    apply(op, datatype, element, &operand[start..], compare);
                })
            });
            let offset = place.offset + done as u64;
            let (rest, new) = (&mut old[done..], &mut new[done..]);
            place.memory.read(host, place.owner, offset, rest)?;
            new.copy_from_slice(rest);
            apply(op, datatype, new, &operand[done..], compare);
            store(
                host,
                &Place { offset, ..*place },
                new,
                changes(rest, new, size),
            )
        });
        updated.map_err(|Fault| ReturnCode::AT_INVALID)?;
        swap_wire_order(datatype, old);
        Ok(old)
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

/// Writes the `ranges` of `bytes`, which belong at `place`, many to a copy.
fn store<const INLINE: usize>(
    host: &mut impl HostAccess,
    place: &Place<'_, INLINE>,
    bytes: &[u8],
    ranges: impl Iterator<Item = Range<usize>>,
) -> Result<(), Fault> {
    let mut copies = SmallVec::<[_; 64]>::new();
    for range in ranges {
        for (at, start) in (place.memory).pieces(place.offset + range.start as u64, range.len()) {
            if copies.len() == copies.inline_size() {
                host.write_region(place.owner, &copies)?;
                copies.clear();
            }
            copies.push((at, &bytes[range.start + start..][..at.length as usize]));
        }
    }
    if copies.is_empty() {
        return Ok(());
    }
    host.write_region(place.owner, &copies)
}
