//! A completion ring. Polling it reads host memory only.

use std::mem::offset_of;
use std::sync::Arc;

use uet_regmap::admin::CreateCq;
use uet_regmap::completion::{self, Completion};
use uet_regmap::ids::{CqId, Doorbell};
use uet_regmap::ring::{MAX_ENTRIES, RingSpec};

use crate::barrier;
use crate::bus::DmaMemory;
use crate::context::Context;
use crate::error::Result;
use crate::object::Object;
use crate::waiter::Waiter;

/// One page of completions.
const MIN_ENTRIES: u32 = (uet_regmap::PAGE_SIZE / size_of::<Completion>()) as u32;

pub(crate) struct CompletionRing {
    object: Object<CqId, [DmaMemory; 1]>,
    entries: u32,
    /// The running count of entries read.
    read: u32,
    read_doorbell: Doorbell,
    arm_doorbell: Doorbell,
    waiter: Option<Arc<Waiter>>,
}

impl CompletionRing {
    pub fn create(
        context: &Arc<Context>,
        entries: u32,
        waiter: Option<Arc<Waiter>>,
    ) -> Result<Self> {
        let entries = entries.clamp(MIN_ENTRIES, MAX_ENTRIES).next_power_of_two();
        let memory = context
            .device()
            .allocate(entries as usize * size_of::<Completion>())?;
        let command = CreateCq {
            ring: RingSpec {
                address: memory.device_address,
                entries,
                reserved: 0,
            },
            vector: Waiter::vector(waiter.as_deref()),
            reserved: 0,
        };
        let (object, reply) = Object::create(context, &command, [memory], CqId)?;
        let [read_doorbell, arm_doorbell] = context.doorbells(&reply)?;
        Ok(Self {
            object,
            entries,
            read: 0,
            read_doorbell,
            arm_doorbell,
            waiter,
        })
    }

    pub fn id(&self) -> CqId {
        self.object.id
    }

    pub fn entries(&self) -> u32 {
        self.entries
    }

    pub fn context(&self) -> &Context {
        &self.object.context
    }

    #[inline]
    pub fn peek(&mut self) -> Option<Completion> {
        let offset = self.ready()?;
        barrier::from_device();
        // SAFETY: the entry is in bounds, and the device leaves it alone until it is consumed.
        Some(unsafe {
            self.object.backing()[0]
                .mapping
                .at::<Completion>(offset)
                .read()
        })
    }

    /// Gives the oldest entry back to the device, and says whether it could.
    #[inline]
    pub fn consume(&mut self) -> bool {
        let ready = self.ready().is_some() && self.object.check_open().is_ok();
        if ready {
            self.read = self.read.wrapping_add(1);
            self.object.context.ring(self.read_doorbell, self.read);
        }
        ready
    }

    /// Asks for an interrupt at the next completion, if the ring has one.
    pub fn arm(&self) -> bool {
        let waiter = self
            .waiter
            .as_ref()
            .filter(|_| self.object.check_open().is_ok());
        waiter
            .inspect(|waiter| waiter.arm(self.arm_doorbell))
            .is_some()
    }

    pub fn close(&self) -> Result<()> {
        self.object.close()
    }

    /// The offset of the oldest entry, once the device has written it.
    #[inline]
    fn ready(&self) -> Option<usize> {
        let offset = (self.read & (self.entries - 1)) as usize * size_of::<Completion>();
        let ring = &self.object.backing()[0].mapping;
        let phase: u32 = ring.load(offset + offset_of!(Completion, phase));
        (phase == completion::phase(self.read, self.entries)).then_some(offset)
    }
}
