//! The least that drives a function. Unlike the real driver, it posts whatever it is given.

use std::mem::offset_of;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex};

use uet_regmap::PAGE_SIZE;
use uet_regmap::admin::{self, ADMIN_SLOTS, Access, AdminOpcode, AdminSlot, Command, Reply};
use uet_regmap::completion::{self, Completion};
use uet_regmap::descriptor::Segment;
use uet_regmap::ids::{
    AvId, ContextId, CounterId, CqId, Doorbell, EndpointId, JobId, MemoryKey, RegionId,
};
use uet_regmap::registers::{self, Register};
use uet_regmap::ring::{self, MIN_UNITS, RingHeader, RingSpec, UNIT};
use uet_regmap::status::Status;
use uet_softnic::{FunctionConfig, Host, Nic, ProgressReason};
use uet_sys::shared_memory::{Pages, Window};
use uet_tss::{Keyring, Scope};
use zerocopy::{FromBytes, IntoBytes};

/// Room for any ring, and for the first block of an address vector.
const ALLOCATION_SIZE: usize = 1 << 16;

/// The pages that a driver shares with its function.
#[derive(Default)]
pub struct Dma {
    /// None once the device may no longer map it anew.
    allocations: Mutex<Vec<Option<Arc<Pages>>>>,
    /// All that was ever handed out.
    pages: Mutex<Vec<Arc<Pages>>>,
}

impl Dma {
    /// Pages that have no device address.
    pub fn new_pages(&self, len: usize) -> Arc<Pages> {
        let pages = Arc::new(Pages::anonymous(len).unwrap());
        self.pages.lock().unwrap().push(pages.clone());
        pages
    }

    /// Returns the device address.
    pub fn allocate(&self) -> u64 {
        let mut allocations = self.allocations.lock().unwrap();
        allocations.push(Some(self.new_pages(ALLOCATION_SIZE)));
        (allocations.len() * ALLOCATION_SIZE) as u64
    }

    pub fn window(&self, address: u64) -> Option<Window> {
        let address = Some(address as usize).filter(|a| a.is_multiple_of(ALLOCATION_SIZE))?;
        let allocations = self.allocations.lock().unwrap();
        let pages = allocations.get((address / ALLOCATION_SIZE).checked_sub(1)?)?;
        pages.clone().map(Window::of)
    }

    /// Keeps later commands from naming what has been allocated so far.
    pub fn seal(&self) {
        self.allocations.lock().unwrap().fill(None);
    }

    /// Whether anything else still holds a window.
    pub fn is_mapped(&self) -> bool {
        self.seal();
        let pages = self.pages.lock().unwrap();
        pages.iter().any(|pages| Arc::strong_count(pages) > 1)
    }
}

/// A context that holds its driver's jobs, with one completion queue and one address vector.
#[derive(Clone, Copy)]
pub struct Context {
    pub id: ContextId,
    cq: CqId,
    av: AvId,
    /// Its place in [`Driver::completion`].
    pub ring: usize,
}

/// An enabled endpoint.
#[derive(Clone, Copy)]
pub struct Endpoint {
    pub id: EndpointId,
    /// Its place in [`Driver::transmit`] and [`Driver::receive`].
    pub rings: (usize, usize),
}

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
    pub dma: Arc<Dma>,
    pub job: JobId,
    /// Its contexts and endpoints are in these too.
    pub other_jobs: Vec<JobId>,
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
    /// `host` must map what `dma` allocates.
    pub fn attach(
        nic: &mut Nic,
        dma: Arc<Dma>,
        host: Box<dyn Host>,
        config: FunctionConfig,
    ) -> Self {
        let bar = Window::of(dma.new_pages((1 + config.max_contexts as usize) * PAGE_SIZE));
        let (job, admin_address) = (config.default_job, dma.allocate());
        nic.attach(bar.clone(), host, config);
        let mut driver = Self {
            admin: dma.window(admin_address).unwrap(),
            dma,
            job,
            other_jobs: Vec::new(),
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

    pub fn jobs(&self) -> Vec<JobId> {
        [&[self.job], &self.other_jobs[..]].concat()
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
        self.admin_address = self.dma.allocate();
        self.admin = self.dma.window(self.admin_address).unwrap();
    }

    pub fn ring_spec(&self, entries: u32) -> RingSpec {
        RingSpec {
            address: self.dma.allocate(),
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
        let window = self.dma.window(spec.address)?;
        let sound = doorbell < self.bar.size() && spec.entries.is_power_of_two();
        (sound && spec.entries <= MIN_UNITS).then_some(Ring {
            window,
            entries: spec.entries,
            doorbell,
            index: 0,
        })
    }
}

/// Objects that must come about.
impl Driver {
    pub fn set_keys(&mut self, nic: &mut Nic, keyring: &Keyring) {
        for (scope, keys) in keyring.iter() {
            let command = admin::SetKey {
                job: match scope {
                    Scope::Site => JobId::UNSPECIFIED,
                    Scope::Job(job) => job,
                },
                an: keys.current.an().into(),
                has_other: keys.other.is_some().into(),
                key: *keys.current.key.bytes(),
                other_key: (keys.other.as_ref()).map_or([0; _], |other| *other.key.bytes()),
                ..Default::default()
            };
            self.call(nic, ContextId::NONE, &command);
        }
    }

    pub fn open_context(&mut self, nic: &mut Nic, completions: u32, av_block: u64) -> Context {
        let id = ContextId(self.call(nic, ContextId::NONE, &admin::CreateContext::default()));
        let create_cq = admin::CreateCq {
            ring: self.ring_spec(completions),
            ..Default::default()
        };
        let cq = CqId(self.call(nic, id, &create_cq));
        let av = AvId(self.call(nic, id, &admin::CreateAv::default()));
        let extend = admin::ExtendAv {
            av,
            reserved: 0,
            address: av_block,
        };
        self.call(nic, id, &extend);
        for job in self.jobs() {
            self.call(nic, id, &admin::HoldJob { job });
        }
        let ring = self.completion.len() - 1;
        Context { id, cq, av, ring }
    }

    /// Also returns where the device mirrors the counter's values.
    pub fn create_counter(&mut self, nic: &mut Nic, context: &Context) -> (CounterId, Window) {
        let create = admin::CreateCounter {
            address: self.dma.allocate(),
            ..Default::default()
        };
        let id = CounterId(self.call(nic, context.id, &create));
        (id, self.dma.window(create.address).unwrap())
    }

    pub fn open_endpoint(
        &mut self,
        nic: &mut Nic,
        context: &Context,
        (pid, index): (u16, u16),
        flags: admin::EndpointFlags,
        counters: admin::EndpointCounters,
    ) -> Endpoint {
        let create = admin::CreateEndpoint {
            tx: self.work_ring_spec(),
            rx: self.work_ring_spec(),
            placement: admin::Placement::NAMED,
            pid,
            index,
            ..Default::default()
        };
        let endpoint = EndpointId(self.call(nic, context.id, &create));
        for job in self.jobs() {
            self.call(nic, context.id, &admin::AddEndpointJob { endpoint, job });
        }
        let enable = admin::EnableEndpoint {
            endpoint,
            av: context.av,
            tx_cq: context.cq,
            rx_cq: context.cq,
            counters,
            flags,
            access: Access::all(),
            ..Default::default()
        };
        self.call(nic, context.id, &enable);
        Endpoint {
            id: endpoint,
            rings: (self.transmit.len() - 1, self.receive.len() - 1),
        }
    }

    pub fn create_region(
        &mut self,
        nic: &mut Nic,
        context: &Context,
        endpoint: EndpointId,
        (key, is_single_use): (MemoryKey, bool),
        segments: &[Segment],
    ) -> RegionId {
        let mut create = admin::CreateRegion {
            key,
            endpoint,
            access: Access::all(),
            single_use: is_single_use.into(),
            segment_count: segments.len() as u8,
            ..Default::default()
        };
        create.segments[..segments.len()].copy_from_slice(segments);
        RegionId(self.call(nic, context.id, &create))
    }
}

impl Ring {
    /// The units that the device has not fetched.
    pub fn unfetched(&self) -> u32 {
        let fetched = self.window.word(offset_of!(RingHeader, fetched));
        self.index - fetched.load(Acquire)
    }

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
