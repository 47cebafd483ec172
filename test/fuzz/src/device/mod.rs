//! Garbage in a function's descriptors, doorbells, admin slots and registers.
//!
//! The NIC sends only to its own port on loopback. Two bystanders must work afterwards: a context
//! of another function, and one of the same function unless garbage was aimed at it or at the
//! function as a whole. A reset must revive the function, and the closed NIC must hold nothing.

mod context;
mod driver;
mod generate;
mod memory;

use std::net::Ipv4Addr;
use std::sync::atomic::Ordering::Release;
use std::time::Duration;

use context::Context;
use driver::{CONTEXTS, Driver, Ring};
use memory::Memory;
use uet_link::Interface;
use uet_regmap::PAGE_SIZE;
use uet_regmap::admin::{AdminOpcode, EndpointFlags};
use uet_regmap::descriptor::TxDescriptor;
use uet_regmap::ids::{ContextId, JobId};
use uet_regmap::registers::{self, doorbell_page};
use uet_softnic::{Config, Nic, ProgressReason, ProtectionMode};
use zerocopy::{FromBytes, IntoBytes};

use crate::input::Input;

/// The entries of [`memory::PEERS`] that the contexts are found at.
const FUZZED: usize = 0;
const STRANGER: usize = 5;
const SIBLING: usize = 6;

struct Session<'a> {
    input: Input<'a>,
    nic: &'a mut Nic,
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
            13..16 => self.inject_run(),
            16..28 => self.receive(),
            28..40 => {
                let turns = [
                    ProgressReason::Transmit,
                    ProgressReason::Receive,
                    ProgressReason::Poll,
                    ProgressReason::Serve,
                    ProgressReason::Idle,
                ];
                self.nic.progress(self.input.pick(&turns));
            }
            40..50 => {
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

    /// Sends that are alike but for damage, each with the turn that could give it a head start.
    fn inject_run(&mut self) {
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
            ContextId(CONTEXTS as u32)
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

fn start_nic(protection: ProtectionMode) -> Nic {
    let mut config = Config::new(Interface {
        ip: Ipv4Addr::LOCALHOST.into(),
        scope_id: 0,
        mtu: 9000,
        speed_mbps: 0,
    });
    config.wire.protection = protection;
    // Closing with work pending waits for a sixteenth of this.
    config.timeout = Duration::from_secs(1);
    Nic::new(&config).unwrap()
}

pub fn run(bytes: &[u8]) {
    let mut input = Input(bytes);
    let nic = &mut start_nic(input.pick(&[
        ProtectionMode::None,
        ProtectionMode::None,
        ProtectionMode::Crc,
    ]));
    let memories = [JobId(1), JobId(2)].map(Memory::new);
    let [mut other, mut driver] = memories.clone().map(|memory| Driver::attach(nic, memory));
    let plain = EndpointFlags::empty();
    let stranger = Context::open(nic, &mut other, STRANGER, plain);
    let sibling = Some(Context::open(nic, &mut driver, SIBLING, plain));
    driver.memory.seal();
    let flags = EndpointFlags(input.below(16) as u32 & !EndpointFlags::ABSOLUTE.0);
    let fuzzed = Context::open(nic, &mut driver, FUZZED, flags).id;

    let mut session = Session {
        input,
        nic,
        driver: &mut driver,
        fuzzed,
        sibling,
    };
    while !session.input.is_empty() {
        session.step();
    }
    let sibling = session.sibling;

    assert!(
        other
            .memory
            .data
            .lock()
            .unwrap()
            .iter()
            .fold(0, |all, byte| all | byte)
            == 0
    );
    stranger.assert_works(nic, &mut other);
    if let Some(sibling) = sibling {
        // The two share their data, which the fuzzed contexts must have stopped writing.
        for id in (2..=CONTEXTS as u32).map(ContextId) {
            let destroy = driver::slot_of(id, &uet_regmap::admin::DestroyContext::default());
            let _ = driver.execute(nic, &destroy);
        }
        sibling.assert_works(nic, &mut driver);
    }
    driver.replace_admin_queue();
    driver.reset(nic);
    Context::open(nic, &mut driver, SIBLING, plain).assert_works(nic, &mut driver);

    drop((other, driver));
    nic.close();
    assert!(nic.holds_nothing());
    assert!(!memories.iter().any(|memory| memory.is_mapped()));
}
