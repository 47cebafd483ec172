//! The device's end of rings, counters and address vectors. It believes nothing that it reads.

use std::collections::VecDeque;
use std::mem::offset_of;
use std::sync::atomic::{Ordering, fence};

use uet_regmap::address::{self, AvEntry, AvFlags, AvRef, MAX_BLOCKS};
use uet_regmap::completion::{self, Completion};
use uet_regmap::ids::{Doorbell, Vector};
use uet_regmap::ring::{self, CounterValues, MAX_ENTRIES, MIN_UNITS, RingHeader, RingSpec, UNIT};
use uet_regmap::status::Status;
use uet_ses::{Body, PauseChange, Peer};
use uet_sys::shared_memory::{SharedWord, Window};
use zerocopy::{FromBytes, IntoBytes};

use super::doorbells::Bell;
use crate::Host;

/// A descriptor with a short payload, or with one segment.
const WARM_UNITS: usize = 3;
const FIRST_UNIT: usize = size_of::<RingHeader>();

pub(super) fn map(host: &dyn Host, address: u64, len: usize) -> Result<Window, Status> {
    host.map(address, len)
        .filter(|window| window.size() >= len)
        .ok_or(Status::BAD_RING)
}

fn check_entries(spec: &RingSpec, min: u32) -> Result<(), Status> {
    let valid = spec.entries.is_power_of_two() && (min..=MAX_ENTRIES).contains(&spec.entries);
    if valid {
        Ok(())
    } else {
        Err(Status::BAD_FIELD)
    }
}

/// A transmit or receive ring.
pub(crate) struct WorkRing {
    window: Window,
    units: u32,
    /// The running count of units, here and in the ring's header.
    fetched: u32,
    fetched_word: SharedWord,
    pub doorbell: Bell,
}

impl WorkRing {
    pub fn map(host: &dyn Host, spec: &RingSpec) -> Result<Window, Status> {
        check_entries(spec, MIN_UNITS)?;
        map(host, spec.address, ring::work_ring_size(spec.entries))
    }

    pub fn new(window: Window, units: u32, doorbell: Bell) -> Self {
        Self {
            fetched_word: window.shared_word(offset_of!(RingHeader, fetched)),
            window,
            units,
            fetched: 0,
            doorbell,
        }
    }

    /// The units that have been posted and not fetched.
    #[inline]
    pub fn posted(&self) -> Result<u32, Status> {
        let posted = self.doorbell.read().wrapping_sub(self.fetched);
        (posted <= self.units)
            .then_some(posted)
            .ok_or(Status::BAD_DOORBELL)
    }

    /// Some bytes, counted from the start of the next descriptor. They must fit the ring.
    #[inline(always)]
    pub fn span(&self, offset: usize, len: usize) -> Span<'_> {
        let size = self.units as usize * UNIT;
        let start = (self.fetched as usize * UNIT + offset) & (size - 1);
        Span {
            window: &self.window,
            start: FIRST_UNIT + start,
            len,
            wrapped: (start + len).saturating_sub(size),
        }
    }

    /// A copy of the next descriptor.
    #[inline(always)]
    pub fn descriptor<T: FromBytes + IntoBytes>(&self) -> T {
        match self.span(0, size_of::<T>()) {
            Span {
                start, wrapped: 0, ..
            } => self.window.read(start),
            span => {
                let mut descriptor = T::new_zeroed();
                span.copy_wrapped(descriptor.as_mut_bytes());
                descriptor
            }
        }
    }

    #[inline]
    pub fn free(&mut self, units: u32) {
        self.fetched = self.fetched.wrapping_add(units);
        self.fetched_word.store(self.fetched, Ordering::Release);
    }

    /// Prefetches the place of the next descriptor. It has not been touched for a whole lap, and a
    /// poster on this core would wait for it at its doorbell's barrier.
    #[inline]
    pub fn warm(&self) {
        let next = self.span(0, 0).start;
        (0..WARM_UNITS).for_each(|unit| self.window.prefetch(next + unit * UNIT));
    }
}

/// Bytes of a work ring, of which the last may have `wrapped` around its end.
pub(crate) struct Span<'a> {
    window: &'a Window,
    start: usize,
    len: usize,
    wrapped: usize,
}

impl Span<'_> {
    #[cold]
    fn copy_wrapped(&self, into: &mut [u8]) {
        let (head, wrapped) = into.split_at_mut(self.len - self.wrapped);
        self.window.copy_out(self.start, head);
        self.window.copy_out(FIRST_UNIT, wrapped);
    }
}

impl Body for Span<'_> {
    #[inline(always)]
    fn copy_to(&self, into: &mut [u8]) {
        match self.wrapped {
            0 => self.window.copy_out(self.start, into),
            _ => self.copy_wrapped(into),
        }
    }

    #[inline(always)]
    fn append_to(&self, into: &mut Vec<u8>) {
        (self.window).append_to(self.start, self.len - self.wrapped, into);
        if self.wrapped > 0 {
            self.window.append_to(FIRST_UNIT, self.wrapped, into);
        }
    }
}

/// Raises an object's interrupt once for each time that the driver armed it.
pub(crate) struct IrqArm {
    vector: Vector,
    doorbells: [Bell; 2],
    answered: u32,
}

impl IrqArm {
    pub fn new(vector: Vector, doorbells: [Bell; 2]) -> Self {
        Self {
            vector,
            doorbells,
            answered: 0,
        }
    }

    pub fn doorbells(&self) -> [Doorbell; 2] {
        self.doorbells.each_ref().map(|bell| bell.number)
    }

    /// Raises the interrupt, armed or not.
    pub fn force(&self, host: &dyn Host) {
        if !self.vector.is_none() {
            host.interrupt(self.vector);
        }
    }

    /// Follows a change to the object.
    #[inline]
    fn raise_if_armed(&mut self, host: &dyn Host) {
        if self.vector.is_none() {
            return;
        }
        // Pairs with the driver's barrier between arming and looking again.
        fence(Ordering::SeqCst);
        let armed = self.doorbells[1].read();
        if std::mem::replace(&mut self.answered, armed) != armed {
            host.interrupt(self.vector);
        }
    }
}

pub(crate) struct CompletionRing {
    window: Window,
    entries: u32,
    written: u32,
    pub irq: IrqArm,
}

impl CompletionRing {
    pub fn map(host: &dyn Host, spec: &RingSpec) -> Result<Window, Status> {
        check_entries(spec, 1)?;
        map(
            host,
            spec.address,
            spec.entries as usize * size_of::<Completion>(),
        )
    }

    pub fn new(window: Window, entries: u32, irq: IrqArm) -> Self {
        Self {
            window,
            entries,
            written: 0,
            irq,
        }
    }

    /// Writes as many completions as there is room for, and returns how many.
    #[inline]
    pub fn write(
        &mut self,
        backlog: &mut VecDeque<Completion>,
        host: &dyn Host,
    ) -> Result<usize, Status> {
        const PHASE: usize = offset_of!(Completion, phase);
        let unread = self.written.wrapping_sub(self.irq.doorbells[0].read());
        let room = self
            .entries
            .checked_sub(unread)
            .ok_or(Status::BAD_DOORBELL)?;
        let mut count = 0;
        while count < room as usize
            && let Some(completion) = backlog.front()
        {
            let offset = (self.written & (self.entries - 1)) as usize * size_of::<Completion>();
            self.window.copy_in(offset, &completion.as_bytes()[..PHASE]);
            self.window.word(offset + PHASE).store(
                completion::phase(self.written, self.entries),
                Ordering::Release,
            );
            self.written = self.written.wrapping_add(1);
            backlog.pop_front();
            count += 1;
        }
        if count > 0 {
            self.irq.raise_if_armed(host);
        }
        Ok(count)
    }
}

pub(crate) struct CounterMirror {
    window: Window,
    pub irq: IrqArm,
}

impl CounterMirror {
    pub fn map(host: &dyn Host, address: u64) -> Result<Window, Status> {
        map(host, address, size_of::<CounterValues>())
    }

    pub fn new(window: Window, irq: IrqArm) -> Self {
        Self { window, irq }
    }

    pub fn write(&mut self, values: CounterValues, host: &dyn Host) {
        self.window
            .double_word(offset_of!(CounterValues, errors))
            .store(values.errors, Ordering::Release);
        self.window
            .double_word(offset_of!(CounterValues, successes))
            .store(values.successes, Ordering::Release);
        self.irq.raise_if_armed(host);
    }
}

#[derive(Default)]
pub(crate) struct AddressVector {
    blocks: Vec<Window>,
}

impl AddressVector {
    pub fn extend(&mut self, host: &dyn Host, address: u64) -> Result<(), Status> {
        if self.blocks.len() == MAX_BLOCKS {
            return Err(Status::LIMIT);
        }
        self.blocks
            .push(map(host, address, address::block_size(self.blocks.len()))?);
        Ok(())
    }

    fn locate(&self, index: u32) -> Option<(&Window, usize)> {
        let (block, position) = address::locate(index);
        Some((self.blocks.get(block)?, position * size_of::<AvEntry>()))
    }

    #[inline]
    pub fn peer(&self, peer: AvRef) -> Option<Peer> {
        let (block, offset) = self.locate(peer.index)?;
        let mut entry: AvEntry = block.read(offset);
        entry.address.index = entry.address.index.saturating_add(peer.context);
        let current = entry.flags.contains(AvFlags::VALID) && entry.generation == peer.generation;
        current.then_some(Peer {
            entry,
            index: peer.index,
        })
    }

    pub fn set_pause(&self, change: &PauseChange) {
        let Some((block, offset)) = self.locate(change.index) else {
            return;
        };
        let bits = block.byte(offset + offset_of!(AvEntry, pause));
        if change.paused {
            bits.fetch_or(change.class.bits(), Ordering::Relaxed);
        } else {
            bits.fetch_and(!change.class.bits(), Ordering::Relaxed);
        }
    }
}
