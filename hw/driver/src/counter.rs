//! A counter: it lives in the device, which mirrors it to host memory.

use std::mem::offset_of;
use std::sync::Arc;

use uet_regmap::admin::{CounterOp, CreateCounter, UpdateCounter};
use uet_regmap::descriptor::Trigger;
use uet_regmap::ids::{CounterId, Doorbell};
use uet_regmap::ring::CounterValues;

use crate::barrier;
use crate::bus::DmaMemory;
use crate::context::Context;
use crate::error::Result;
use crate::object::Object;
use crate::waiter::Waiter;

pub struct Counter {
    object: Object<CounterId, [DmaMemory; 1]>,
    arm_doorbell: Doorbell,
    waiter: Option<Arc<Waiter>>,
}

impl Counter {
    /// With `counts_bytes`, a success adds its length. A `waitable` counter has an interrupt.
    pub fn create(context: &Arc<Context>, counts_bytes: bool, waitable: bool) -> Result<Self> {
        let memory = context.device().allocate(uet_regmap::PAGE_SIZE)?;
        let waiter = Waiter::allocate_if(waitable, context)?;
        let command = CreateCounter {
            address: memory.device_address,
            vector: Waiter::vector(waiter.as_deref()),
            counts_bytes: counts_bytes.into(),
        };
        let (object, reply) = Object::create(context, &command, [memory], CounterId)?;
        let [_, arm_doorbell] = context.doorbells(&reply)?;
        Ok(Self {
            object,
            arm_doorbell,
            waiter,
        })
    }

    pub fn id(&self) -> CounterId {
        self.object.id
    }

    /// The interrupt of a waitable counter.
    pub fn waiter(&self) -> Option<&Arc<Waiter>> {
        self.waiter.as_ref()
    }

    /// The current values. The data of the operations that they count is visible.
    #[inline]
    pub fn read(&self) -> CounterValues {
        let mirror = &self.object.backing()[0].mapping;
        let values = CounterValues {
            successes: mirror.load(offset_of!(CounterValues, successes)),
            errors: mirror.load(offset_of!(CounterValues, errors)),
        };
        barrier::from_device();
        values
    }

    /// Changes the counter now.
    pub fn update(&self, op: CounterOp, value: u64) -> Result<()> {
        self.update_on(Trigger::default(), 0, op, value)
    }

    /// Changes the counter when `trigger` fires. `cookie` is for [`Context::drop_triggered`].
    pub fn update_on(
        &self,
        trigger: Trigger,
        cookie: u64,
        op: CounterOp,
        value: u64,
    ) -> Result<()> {
        let (counter, reserved) = (self.id(), [0; 3]);
        self.object
            .call(&UpdateCounter {
                counter,
                op,
                reserved,
                value,
                trigger,
                cookie,
            })
            .map(drop)
    }

    /// Asks for an interrupt at the next change. Returns whether it is safe to sleep: the counter
    /// is waitable and still reads `seen`.
    pub fn arm(&self, seen: CounterValues) -> bool {
        match &self.waiter {
            Some(waiter) if self.object.check_open().is_ok() => waiter.arm(self.arm_doorbell),
            _ => return false,
        }
        self.read() == seen
    }

    /// Fails with BUSY while an endpoint or a region uses the counter.
    pub fn close(&self) -> Result<()> {
        self.object.close()
    }
}
