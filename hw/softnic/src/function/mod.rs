//! A function: one driver's registers, admin queue and contexts.

mod admin;
mod context;
mod doorbells;
mod hosts;
mod registers;
mod rings;
mod tokens;

use std::mem::offset_of;

pub(crate) use admin::AdminContext;
use context::Context;
pub(crate) use context::Fetched;
pub(crate) use hosts::{Hosts, SesHost};
use registers::Registers;
use uet_link::Interface;
use uet_regmap::PAGE_SIZE;
use uet_regmap::admin::{ADMIN_SLOTS, AdminSlot, Reply};
use uet_regmap::ids::ContextId;
use uet_regmap::registers::{self as map, DeviceStatus};
use uet_regmap::status::Status;
use uet_ses::Ses;
use uet_sys::shared_memory::Window;
use zerocopy::IntoBytes;
use zeroize::Zeroize;

use crate::{FunctionConfig, WireOptions};

/// A function of a NIC, from [`crate::Nic::attach`] until [`crate::Nic::detach`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FunctionId(pub(crate) usize);

#[derive(Default)]
pub(crate) enum ContextSlot {
    #[default]
    Free,
    Running(Box<Context>),
    /// It has lost all that it owned, and waits for DESTROY_CONTEXT.
    Stopped,
}

pub(crate) struct Function {
    pub id: FunctionId,
    pub config: FunctionConfig,
    pub registers: Registers,
    /// By context ID, less one. Every poll goes through it, so it grows only as needed.
    pub contexts: Vec<ContextSlot>,
    admin_queue: Option<Window>,
    /// The device's own copies of its answering registers, which the driver could overwrite.
    resets_done: u32,
    commands_done: u32,
}

impl Function {
    pub fn new(
        id: FunctionId,
        bar: Window,
        mut config: FunctionConfig,
        link: &Interface,
        wire: &WireOptions,
    ) -> Self {
        let pages = (bar.size() / PAGE_SIZE).saturating_sub(1) as u32;
        config.max_contexts = config.max_contexts.min(pages).min(map::CONTEXT_LIMIT);
        let registers = Registers::new(bar);
        registers.describe(&config, link, wire);
        Self {
            id,
            config,
            registers,
            contexts: Vec::new(),
            admin_queue: None,
            resets_done: 0,
            commands_done: 0,
        }
    }

    #[inline]
    pub fn context_mut(&mut self, id: ContextId) -> Option<&mut Context> {
        match self.contexts.get_mut((id.0 as usize).wrapping_sub(1)) {
            Some(ContextSlot::Running(context)) => Some(context),
            _ => None,
        }
    }

    #[inline]
    pub fn running(&mut self) -> impl Iterator<Item = &mut Context> {
        self.contexts.iter_mut().filter_map(|slot| match slot {
            ContextSlot::Running(context) => Some(&mut **context),
            _ => None,
        })
    }

    /// Whether a ring holds a descriptor that there is room for.
    pub fn can_fetch(&self, ses: &Ses) -> bool {
        (self.contexts.iter())
            .any(|slot| matches!(slot, ContextSlot::Running(context) if context.can_fetch(ses)))
    }

    /// The running count of admin commands. Rings fetched after this call hold every descriptor
    /// that was posted before those commands.
    pub fn commands_posted(&self) -> u32 {
        self.registers.read(map::ADMIN_DOORBELL)
    }

    pub fn has_commands(&self, posted: u32) -> bool {
        posted != self.commands_done
    }

    /// Whether the driver has written a control register that wants an answer.
    pub fn has_register_writes(&self) -> bool {
        let read = |register| self.registers.read(register);
        read(map::SCRATCH) != read(map::SCRATCH_ECHO)
            || read(map::RESET_REQUEST) != self.resets_done
    }

    /// Answers the control registers, and the admin commands up to the count `posted`. Returns
    /// whether there was anything to answer.
    pub fn serve_control(&mut self, posted: u32, nic: &mut AdminContext<'_>) -> bool {
        self.registers
            .write(map::SCRATCH_ECHO, self.registers.read(map::SCRATCH));
        let request = self.registers.read(map::RESET_REQUEST);
        if request != self.resets_done {
            self.reset(request, nic);
            return true;
        }
        let Some(queue) = self
            .admin_queue
            .clone()
            .filter(|_| posted != self.commands_done)
        else {
            return false;
        };
        if posted.wrapping_sub(self.commands_done) > ADMIN_SLOTS {
            self.fail(nic);
            return true;
        }
        while self.commands_done != posted {
            let offset = (self.commands_done % ADMIN_SLOTS) as usize * size_of::<AdminSlot>();
            let mut slot: AdminSlot = queue.read(offset);
            let (status, reply) = match self.execute(&slot, nic) {
                Ok(reply) => (Status::OK, reply),
                Err(status) => (status, Reply::default()),
            };
            // It may hold a key.
            slot.command.zeroize();
            queue.copy_in(offset + offset_of!(AdminSlot, status), status.as_bytes());
            queue.copy_in(offset + offset_of!(AdminSlot, reply), reply.as_bytes());
            self.commands_done = self.commands_done.wrapping_add(1);
        }
        true
    }

    /// Tells the driver of the commands answered, once their effects are in host memory.
    pub fn announce_commands(&self) {
        self.registers.write(map::ADMIN_DONE, self.commands_done);
    }

    fn reset(&mut self, request: u32, nic: &mut AdminContext<'_>) {
        self.destroy_contexts(nic);
        if let Some(keys) = nic.keys.as_mut().filter(|_| self.config.sets_keys) {
            keys.orphan();
        }
        let base = u64::from(self.registers.read(map::ADMIN_BASE_HIGH)) << 32
            | u64::from(self.registers.read(map::ADMIN_BASE_LOW));
        let host = nic.hosts.of_function(self.id);
        self.admin_queue = if base == 0 {
            None
        } else {
            host.map(base, PAGE_SIZE)
                .filter(|queue| queue.size() >= PAGE_SIZE)
        };
        (self.resets_done, self.commands_done) = (request, 0);
        self.registers.write(map::ADMIN_DOORBELL, 0);
        self.registers.write(map::ADMIN_DONE, 0);
        self.registers.set_status(match (&self.admin_queue, base) {
            (Some(_), _) => DeviceStatus::READY,
            (None, 0) => DeviceStatus::empty(),
            (None, _) => DeviceStatus::FAILED,
        });
        self.registers.write(map::RESET_DONE, request);
    }

    /// Stops the whole function until its next reset.
    pub fn fail(&mut self, nic: &mut AdminContext<'_>) {
        for index in 0..self.contexts.len() {
            self.stop_context(ContextId(index as u32 + 1), Status::DEVICE_FAILED, nic);
        }
        self.admin_queue = None;
        self.registers.set_status(DeviceStatus::FAILED);
    }

    pub fn destroy_contexts(&mut self, nic: &mut AdminContext<'_>) {
        for slot in &mut self.contexts {
            if let ContextSlot::Running(context) = std::mem::take(slot) {
                nic.dismantle(&context);
            }
        }
    }

    /// Stops the contexts that have broken the ABI.
    pub fn stop_faulty(&mut self, nic: &mut AdminContext<'_>) {
        for id in (1..=self.contexts.len() as u32).map(ContextId) {
            if let Some(status) = self.context_mut(id).and_then(|context| context.fault) {
                self.stop_context(id, status, nic);
            }
        }
    }

    fn stop_context(&mut self, id: ContextId, status: Status, nic: &mut AdminContext<'_>) {
        let slot = &mut self.contexts[id.0 as usize - 1];
        let ContextSlot::Running(context) = slot else {
            return;
        };
        nic.dismantle(context);
        self.registers.set_context_status(id, status);
        // A waiter must wake to see the status.
        let host = nic.hosts.of_function(self.id);
        context.cqs.values().for_each(|cq| cq.irq.force(host));
        context
            .counters
            .values()
            .for_each(|counter| counter.irq.force(host));
        *slot = ContextSlot::Stopped;
    }
}
