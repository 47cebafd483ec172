//! The least that drives a function. Unlike the real driver, it posts whatever it is given.

use std::mem::offset_of;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};

use uet_regmap::PAGE_SIZE;
use uet_regmap::admin::{self, ADMIN_SLOTS, AdminOpcode, AdminSlot, Command, Reply};
use uet_regmap::completion::{self, Completion};
use uet_regmap::ids::{ContextId, Doorbell};
use uet_regmap::registers::{self, Register};
use uet_regmap::ring::{self, MIN_UNITS, RingHeader, RingSpec, UNIT};
use uet_regmap::status::Status;
use uet_softnic::{FunctionConfig, Limits, Nic, ProgressReason};
use uet_sys::shared_memory::Window;
use zerocopy::{FromBytes, IntoBytes};

use super::memory::{Memory, Process};

pub const CONTEXTS: usize = 3;
pub const CQ_ENTRIES: u32 = 8;

/// A transmit, receive or completion ring.
pub struct Ring {
    pub window: Window,
    entries: u32,
    /// The offset of its doorbell from the register page.
    pub doorbell: usize,
    /// Units posted, or completions read.
    pub index: u32,
}

pub struct Driver {
    pub memory: Arc<Memory>,
    pub bar: Window,
    admin_address: u64,
    admin: Window,
    commands: u32,
    pub transmit: Vec<Ring>,
    pub receive: Vec<Ring>,
    pub completion: Vec<Ring>,
}

pub fn slot_of<C: Command>(context: ContextId, command: &C) -> AdminSlot {
    let mut slot = AdminSlot {
        opcode: C::OPCODE,
        context,
        ..AdminSlot::default()
    };
    slot.command.as_mut_bytes()[..size_of::<C>()].copy_from_slice(command.as_bytes());
    slot
}

fn body<C: FromBytes>(slot: &AdminSlot) -> C {
    C::read_from_prefix(slot.command.as_bytes()).unwrap().0
}

impl Driver {
    pub fn attach(nic: &mut Nic, memory: Arc<Memory>) -> Self {
        let bar = Window::of(memory.new_pages((1 + CONTEXTS) * PAGE_SIZE));
        let config = FunctionConfig {
            default_job: memory.job,
            // Small enough to be reached.
            limits: Limits {
                eager_size: 32_768,
                pdcs: 64,
                endpoints: 4,
                cqs: 4,
                counters: 4,
                regions: 8,
                unexpected_bytes: 1 << 16,
                operations: 32,
            },
            ..FunctionConfig::default()
        };
        nic.attach(bar.clone(), Box::new(Process(memory.clone())), config);
        let admin_address = memory.allocate();
        let mut driver = Self {
            admin: memory.window(admin_address).unwrap(),
            memory,
            bar,
            admin_address,
            commands: 0,
            transmit: Vec::new(),
            receive: Vec::new(),
            completion: Vec::new(),
        };
        driver.reset(nic);
        driver
    }

    pub fn read(&self, offset: usize) -> u32 {
        self.bar.word(offset).load(Acquire)
    }

    pub fn write(&self, register: Register, value: u32) {
        self.bar.word(register.offset).store(value, Release);
    }

    pub fn reset(&mut self, nic: &mut Nic) {
        // Garbage in the request register must be answered before a count can be taken from it.
        nic.progress(ProgressReason::Control);
        let request = self.read(registers::RESET_REQUEST.offset).wrapping_add(1);
        self.write(registers::ADMIN_BASE_LOW, self.admin_address as u32);
        self.write(registers::ADMIN_BASE_HIGH, 0);
        self.write(registers::RESET_REQUEST, request);
        nic.progress(ProgressReason::Control);
        assert_eq!(self.read(registers::RESET_DONE.offset), request);
        self.commands = 0;
    }

    pub fn replace_admin_queue(&mut self) {
        self.admin_address = self.memory.allocate();
        self.admin = self.memory.window(self.admin_address).unwrap();
    }

    pub fn ring_spec(&self, entries: u32) -> RingSpec {
        RingSpec {
            address: self.memory.allocate(),
            entries,
            reserved: 0,
        }
    }

    pub fn work_ring_spec(&self) -> RingSpec {
        self.ring_spec(MIN_UNITS)
    }

    /// Runs a command, and takes note of the rings that it makes.
    pub fn execute(&mut self, nic: &mut Nic, slot: &AdminSlot) -> Result<Reply, Status> {
        let offset = (self.commands % ADMIN_SLOTS) as usize * size_of::<AdminSlot>();
        let status = Status::DEVICE_FAILED;
        self.admin
            .copy_in(offset, AdminSlot { status, ..*slot }.as_bytes());
        self.commands += 1;
        self.write(registers::ADMIN_DOORBELL, self.commands);
        nic.progress(ProgressReason::Control);
        let answer: AdminSlot = self.admin.read(offset);
        if answer.status != Status::OK {
            return Err(answer.status);
        }
        let [first, second] = answer.reply.doorbells;
        if slot.opcode == AdminOpcode::CREATE_ENDPOINT {
            let command: admin::CreateEndpoint = body(slot);
            self.transmit
                .extend(self.ring(slot.context, &command.tx, first));
            self.receive
                .extend(self.ring(slot.context, &command.rx, second));
            self.memory.fep.get_or_init(|| answer.reply.address.fep());
        } else if slot.opcode == AdminOpcode::CREATE_CQ {
            let command: admin::CreateCq = body(slot);
            self.completion
                .extend(self.ring(slot.context, &command.ring, first));
        }
        Ok(answer.reply)
    }

    /// Runs a command that must succeed, and returns the handle of what it made.
    pub fn call(&mut self, nic: &mut Nic, context: ContextId, command: &impl Command) -> u32 {
        self.execute(nic, &slot_of(context, command))
            .unwrap()
            .handle
    }

    /// None if the reply was garbage, as when a ring has been laid over the admin queue.
    fn ring(&self, context: ContextId, spec: &RingSpec, doorbell: Doorbell) -> Option<Ring> {
        let doorbell = registers::doorbell_page(context) + doorbell.offset();
        let window = self.memory.window(spec.address)?;
        let sound = doorbell < self.bar.size() && spec.entries.is_power_of_two();
        (sound && spec.entries <= MIN_UNITS).then_some(Ring {
            window,
            entries: spec.entries,
            doorbell,
            index: 0,
        })
    }
}

impl Ring {
    /// Posts a descriptor with its body, whether or not there is room.
    pub fn post(&mut self, bar: &Window, bytes: &[u8]) {
        for (unit, bytes) in (self.index..).zip(bytes.chunks(UNIT)) {
            let offset = size_of::<RingHeader>() + (unit % self.entries) as usize * UNIT;
            self.window.copy_in(offset, bytes);
        }
        self.index += ring::units(bytes.len());
        bar.word(self.doorbell).store(self.index, Release);
    }

    pub fn take_completion(&mut self, bar: &Window) -> Option<Completion> {
        let offset = (self.index % self.entries) as usize * size_of::<Completion>();
        let phase = self.window.word(offset + offset_of!(Completion, phase));
        if phase.load(Acquire) != completion::phase(self.index, self.entries) {
            return None;
        }
        let completion = self.window.read(offset);
        self.index += 1;
        bar.word(self.doorbell).store(self.index, Release);
        Some(completion)
    }
}
