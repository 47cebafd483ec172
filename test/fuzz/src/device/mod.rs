//! Garbage in a function's descriptors, doorbells, admin slots and registers.
//!
//! The NIC sends only to its own port, in virtual time. Two bystanders must work afterwards: a context
//! of another function, and one of the same function unless garbage was aimed at it or at the
//! function as a whole. A reset must revive the function, and the closed NIC must hold nothing.
//! A function that may set keys can take away everyone's, so they are put back first.

mod context;
mod generate;
mod memory;

use std::sync::atomic::Ordering::Release;
use std::time::Duration;

use context::Context;
use memory::{CONTEXTS, FEP, Memory};
use uet_link::memory::MemoryNetwork;
use uet_link::{Interface, Properties};
use uet_regmap::PAGE_SIZE;
use uet_regmap::admin::{AdminOpcode, EndpointFlags};
use uet_regmap::descriptor::TxDescriptor;
use uet_regmap::ids::{ContextId, JobId};
use uet_regmap::registers::{self, doorbell_page};
use uet_sim::driver::{Driver, Ring, slot_of};
use uet_softnic::{Config, Nic, ProgressReason, ProtectionMode};
use zerocopy::{FromBytes, IntoBytes};

use crate::input::Input;
use crate::keys;

/// The entries of [`memory::PEERS`] that the contexts are found at.
const FUZZED: usize = 0;
const STRANGER: usize = 5;
const SIBLING: usize = 6;

/// The NIC has hung if it needs more virtual time than this, or more steps.
const TIME_LIMIT: Duration = Duration::from_secs(20);
const MAX_STEPS: usize = 1_000_000;

struct Device {
    nic: Nic,
    network: MemoryNetwork,
}

impl Device {
    fn new(input: &mut Input) -> Self {
        use ProtectionMode::{Crc, None, Tss};
        let mut config = Config::new(Interface {
            mtu: 9000,
            ..Interface::LOOPBACK
        });
        (config.port, config.wire.protection) = (FEP.port(), input.pick(&[None, Tss, Crc]));
        config.first_stamp = Some(keys::first_stamp(0));
        let transport = uet_pds::Config {
            timeout: Duration::from_secs(1),
            ..uet_pds::Config::new(0)
        };
        let network = MemoryNetwork::direct();
        let link = Box::new(network.link(Properties::new(config.interface)));
        let nic = Nic::with_transport(link, &config, transport).unwrap();
        Self { nic, network }
    }

    /// Runs the NIC as a thread would that sleeps until each deadline.
    fn run_until(&mut self, goal: &str, mut is_done: impl FnMut(&Nic) -> bool) {
        let limit = self.network.now() + TIME_LIMIT;
        for _ in 0..MAX_STEPS {
            let worked = self.nic.progress(ProgressReason::Idle);
            if is_done(&self.nic) {
                return;
            } else if !worked && self.network.queued(FEP) == 0 {
                let deadline = self.nic.deadline();
                assert!(deadline < limit, "the NIC is stuck before {goal}");
                self.network.set_time(deadline.max(self.network.now()));
            }
        }
        panic!("the NIC goes in circles before {goal}");
    }
}

struct Session<'a> {
    input: Input<'a>,
    nic: &'a mut Nic,
    network: &'a MemoryNetwork,
    driver: &'a mut Driver,
    fuzzed: ContextId,
    /// None once garbage may rightly have reached it.
    sibling: Option<Context>,
}

/// One of the rings after the first, which is the sibling's.
fn pick_ring<'a>(input: &mut Input, rings: &'a mut [Ring]) -> &'a mut Ring {
    let position = if input.one_in(4) {
        input.below(rings.len() - 1)
    } else {
        0
    };
    &mut rings[1 + position]
}

impl Session<'_> {
    fn step(&mut self) {
        match self.input.below(64) {
            0..13 => self.transmit(),
            13..16 => self.inject_several(),
            16..28 => self.receive(),
            28..40 => {
                let reasons = [
                    ProgressReason::Transmit,
                    ProgressReason::Receive,
                    ProgressReason::Poll,
                    ProgressReason::Serve,
                    ProgressReason::Idle,
                ];
                self.nic.progress(self.input.pick(&reasons));
            }
            40..42 => {
                let pause = Duration::from_micros(self.input.pick(&[1, 40, 400, 11_000]));
                self.network.set_time(self.network.now() + pause);
            }
            42..50 => {
                let ring = pick_ring(&mut self.input, &mut self.driver.completion);
                (0..8).for_each(|_| _ = ring.take_completion(&self.driver.bar));
            }
            50..63 => self.command(),
            _ => match self.input.below(4) {
                0 => self.spoil_register(),
                1 => self.spoil_doorbell(),
                _ => self.spoil_ring(),
            },
        }
    }

    /// Anything that breaks the ABI stops the context, so damage is rare.
    fn maybe_damage(&mut self, bytes: &mut [u8], odds: usize) {
        if self.input.one_in(odds) {
            let header = bytes.len().min(256);
            self.input.damage(&mut bytes[..header]);
        }
    }

    fn transmit(&mut self) {
        let bytes = generate::transmit(&mut self.input);
        self.post_transmit(bytes);
    }

    /// Sends that are alike but for damage, of which the NIC holds all but the first.
    fn inject_several(&mut self) {
        let bytes = generate::inject(&mut self.input);
        self.nic.progress(ProgressReason::Idle);
        for _ in 0..self.input.pick(&[1, 2, 5]) {
            self.post_transmit(bytes.clone());
            self.nic.progress(ProgressReason::Transmit);
        }
    }

    fn post_transmit(&mut self, mut bytes: Vec<u8>) {
        self.maybe_damage(&mut bytes, 24);
        // It shares the job, so it may be sent to like any other peer.
        if TxDescriptor::read_from_prefix(&bytes).unwrap().0.peer.index as usize == SIBLING {
            self.sibling = None;
        }
        pick_ring(&mut self.input, &mut self.driver.transmit).post(&self.driver.bar, &bytes);
    }

    fn receive(&mut self) {
        let mut bytes = generate::receive(&mut self.input);
        self.maybe_damage(&mut bytes, 24);
        pick_ring(&mut self.input, &mut self.driver.receive).post(&self.driver.bar, &bytes);
    }

    fn command(&mut self) {
        let context = if self.input.one_in(8) {
            ContextId(CONTEXTS)
        } else {
            self.fuzzed
        };
        let mut slot = generate::command(&mut self.input, self.driver, context);
        if slot.opcode == AdminOpcode::DESTROY_CONTEXT && !self.input.one_in(8) {
            return;
        }
        let used = self.input.pick(&[16, 56, 136]);
        self.maybe_damage(&mut slot.as_mut_bytes()[..used], 4);
        self.sibling.take_if(|sibling| sibling.id == slot.context);
        // Either answer is right, and the checks at the end judge what it did.
        let _ = self.driver.execute(self.nic, &slot);
    }

    fn spoil(&mut self, offset: usize) {
        let word = match self.input.below(3) {
            0 => self.input.any(),
            1 => (self.driver.read(offset)).wrapping_add(self.input.below(20) as u32),
            _ => (self.driver.read(offset)).wrapping_sub(1),
        };
        self.driver.bar.word(offset).store(word, Release);
    }

    fn spoil_register(&mut self) {
        self.sibling = None;
        let offset = match self.input.one_in(4) {
            true => self.input.below(PAGE_SIZE / 4) * 4,
            false => self.input.pick(&registers::ALL[..12]).offset,
        };
        self.spoil(offset);
    }

    fn spoil_doorbell(&mut self) {
        let offset = doorbell_page(self.fuzzed) + self.input.below(12) * 4;
        self.spoil(offset);
    }

    fn spoil_ring(&mut self) {
        let rings = match self.input.below(3) {
            0 => &mut self.driver.transmit,
            1 => &mut self.driver.receive,
            _ => &mut self.driver.completion,
        };
        let (offset, bytes) = (self.input.below(1024), self.input.any::<[u8; 8]>());
        pick_ring(&mut self.input, rings)
            .window
            .copy_in(offset, &bytes);
    }
}

pub fn run(bytes: &[u8]) {
    let mut input = Input(bytes);
    let device = &mut Device::new(&mut input);
    let nic = &mut device.nic;
    let memories = [JobId(1), JobId(2)].map(Memory::new);
    let [others_memory, memory] = &memories;
    let sets_keys = !input.one_in(3);
    let (mut other, mut driver) = (
        others_memory.attach(nic, false),
        memory.attach(nic, sets_keys),
    );
    nic.set_keys(keys::site());
    let restore_keys = |nic: &mut Nic| {
        if sets_keys {
            nic.progress(ProgressReason::Control);
            nic.set_keys(keys::site());
        }
    };
    let plain = EndpointFlags::empty();
    let stranger = Context::open(nic, &mut other, STRANGER, plain);
    let sibling = Some(Context::open(nic, &mut driver, SIBLING, plain));
    driver.dma.seal();
    let flags = EndpointFlags(input.below(16) as u32 & !EndpointFlags::ABSOLUTE.0);
    let fuzzed = Context::open(nic, &mut driver, FUZZED, flags).id;

    let mut session = Session {
        input,
        nic,
        network: &device.network,
        driver: &mut driver,
        fuzzed,
        sibling,
    };
    while !session.input.is_empty() {
        session.step();
    }
    let sibling = session.sibling;

    assert!(*others_memory.data.lock().unwrap() == [0; memory::DATA_SIZE]);
    restore_keys(&mut device.nic);
    stranger.assert_works(device, &mut other, others_memory);
    if let Some(sibling) = sibling {
        // The two share their data, which the fuzzed contexts must have stopped writing.
        for id in (2..=CONTEXTS).map(ContextId) {
            let destroy = slot_of(id, &uet_regmap::admin::DestroyContext::default());
            let _ = driver.execute(&mut device.nic, &destroy);
        }
        sibling.assert_works(device, &mut driver, memory);
    }
    driver.replace_admin_queue();
    driver.reset(&mut device.nic);
    restore_keys(&mut device.nic);
    let revived = Context::open(&mut device.nic, &mut driver, SIBLING, plain);
    revived.assert_works(device, &mut driver, memory);

    drop((other, driver));
    device.nic.start_closing();
    device.run_until("its port has closed", |nic| !nic.has_open_ports());
    assert!(device.nic.holds_nothing());
    assert!(!memories.iter().any(|memory| memory.dma.is_mapped()));
}
