//! One host's application, which knows what it has posted and exposed.

use std::collections::HashMap;
use std::ops::Range;

use uet_link::Instant;
use uet_regmap::admin::EndpointFlags;
use uet_regmap::atomic::{AtomicOp, Datatype};
use uet_regmap::completion::{CompletionFlags, CompletionKind};
use uet_regmap::descriptor::{RxDescriptor, RxFlags, RxOpcode, TxDescriptor, TxFlags, TxOpcode};
use uet_regmap::ids::{MemoryKey, RegionId};
use uet_sim::host::{Host, Setup};
use uet_sim::memory::{BufferId, SharedMemory};
use uet_sim::packet::Packet;
use uet_softnic::ProgressReason;
use zerocopy::IntoBytes;

use crate::input::Input;
use crate::keys;

const LENGTHS: [usize; 8] = [8, 0, 100, 1024, 1028, 3000, 9000, 33_000];
const KEYS: [u64; 4] = [
    1,
    2 | MemoryKey::IDEMPOTENT_SAFE,
    3 | MemoryKey::OPTIMIZED,
    SINGLE_USE,
];
const SINGLE_USE: u64 = 4;
/// The part of a host's exposed buffer that its regions cover.
const REGION: Range<usize> = 64..64 + 10_000;
const FILLING: u8 = 0x5A;

struct Posted {
    buffer: BufferId,
    is_transfer: bool,
    is_multi: bool,
}

pub struct Application {
    pub host: Host,
    memory: SharedMemory,
    exposed: BufferId,
    regions: [RegionId; KEYS.len()],
    /// The operations that have not ended, by cookie.
    posted: HashMap<u64, Posted>,
    last_cookie: u64,
}

fn register(host: &mut Host, exposed: BufferId) -> [RegionId; KEYS.len()] {
    KEYS.map(|key| {
        host.register_as(
            MemoryKey(key),
            key == SINGLE_USE,
            &[exposed.segment(REGION)],
        )
    })
}

impl Application {
    pub fn new(index: usize, setup: &Setup, order: EndpointFlags, memory: &SharedMemory) -> Self {
        let setup = Setup {
            first_stamp: Some(keys::first_stamp(index)),
            ..setup.clone()
        };
        let mut host = Host::new(index, index as u64, &setup, memory);
        host.open_endpoint(order, Default::default());
        let exposed = memory.lock().add(vec![0; REGION.end + REGION.start]);
        Self {
            regions: register(&mut host, exposed),
            host,
            memory: memory.clone(),
            exposed,
            posted: HashMap::new(),
            last_cookie: 0,
        }
    }

    pub fn replace_regions(&mut self) {
        for region in self.regions {
            self.host.deregister(region);
        }
        self.regions = register(&mut self.host, self.exposed);
    }

    fn note(&mut self, posted: Posted) -> u64 {
        self.last_cookie += 1;
        self.posted.insert(self.last_cookie, posted);
        self.last_cookie
    }

    pub fn post_transfer(&mut self, input: &mut Input, to: usize) {
        let opcode = TxOpcode(1 + input.below(6) as u8);
        let mut flags = TxFlags::COMPLETION;
        flags.set(TxFlags::REMOTE_DATA, input.one_in(4));
        flags.set(TxFlags::FENCE, input.one_in(16));
        let is_atomic = matches!(opcode, TxOpcode::ATOMIC | TxOpcode::FETCH_ATOMIC);
        flags.set(TxFlags::TAGGED, is_atomic && input.one_in(3));
        let length = match opcode {
            TxOpcode::FETCH_ATOMIC => 8,
            TxOpcode::ATOMIC => input.pick(&LENGTHS[..7]),
            _ => input.pick(&LENGTHS),
        };
        let descriptor = TxDescriptor {
            opcode,
            flags,
            length: length as u32,
            match_bits: input.pick(&KEYS),
            datatype: Datatype::U32,
            atomic_op: AtomicOp::SUM,
            ..Default::default()
        };
        self.post(to, descriptor);
    }

    fn post(&mut self, to: usize, mut descriptor: TxDescriptor) {
        let length = descriptor.length as usize;
        let buffer = self.memory.lock().add(vec![FILLING; length]);
        descriptor.cookie = self.note(Posted {
            buffer,
            is_transfer: true,
            is_multi: false,
        });
        if descriptor.opcode == TxOpcode::FETCH_ATOMIC {
            descriptor.flags |= TxFlags::INLINE;
            (descriptor.atomic_op, descriptor.result) = (AtomicOp::CSWAP, buffer.segment(0..4));
            self.host.post(to, descriptor, &[0; 8]);
        } else {
            descriptor.segments = 1;
            let segment = buffer.segment(0..length);
            self.host.post(to, descriptor, segment.as_bytes());
        }
    }

    pub fn post_receive(&mut self, input: &mut Input, from: usize) {
        let (length, is_multi) = (input.pick(&LENGTHS), input.one_in(8));
        let buffer = self.memory.lock().add(vec![0; length]);
        let mut flags = RxFlags::COMPLETION;
        flags.set(RxFlags::TAGGED, input.one_in(2));
        flags.set(RxFlags::DIRECTED, input.one_in(4));
        flags.set(RxFlags::MULTI, is_multi);
        let descriptor = RxDescriptor {
            opcode: RxOpcode::RECEIVE,
            flags,
            job: uet_regmap::ids::JobId::UNSPECIFIED,
            cookie: self.note(Posted {
                buffer,
                is_transfer: false,
                is_multi,
            }),
            tag: input.pick(&KEYS),
            ignore: input.pick(&[0, u64::MAX]),
            ..Default::default()
        };
        self.host
            .post_receive(from, descriptor, &[buffer.segment(0..length)]);
    }

    /// Runs the NIC for one step, and takes its packets and completions. Memory panics if it is
    /// touched after its operation has ended.
    pub fn poll(&mut self, now: Instant, reason: ProgressReason, wire: &mut Vec<Packet>) {
        self.host.set_tx_budget(4);
        self.host.progress(now, reason);
        wire.extend(self.host.take_sent());
        let mut memory = self.memory.lock();
        for completion in self.host.take_completions() {
            if let CompletionKind::REMOTE_WRITE | CompletionKind::REMOTE_ATOMIC = completion.kind {
                continue;
            }
            let posted = (self.posted.get(&completion.cookie)).expect("an operation ends once");
            let buffer = &mut memory[posted.buffer];
            assert!(
                completion.length as usize <= buffer.bytes.len(),
                "{completion:?}"
            );
            if !posted.is_multi || completion.flags.contains(CompletionFlags::RELEASED) {
                buffer.released = true;
                self.posted.remove(&completion.cookie);
            }
        }
    }

    pub fn assert_unharmed(&self) {
        let host = self.host.index;
        let unfinished = self.posted.values().any(|posted| posted.is_transfer);
        assert!(!unfinished, "a transfer of host {host} never ended");
        let bytes = &self.memory.lock()[self.exposed].bytes;
        let mut guards = bytes[..REGION.start].iter().chain(&bytes[REGION.end..]);
        assert!(
            guards.all(|&byte| byte == 0),
            "host {host} wrote beside its region"
        );
    }

    /// Writes the whole of another host's region.
    pub fn fill_region(&mut self, to: usize) {
        let descriptor = TxDescriptor {
            opcode: TxOpcode::WRITE,
            flags: TxFlags::COMPLETION,
            length: REGION.len() as u32,
            match_bits: KEYS[0],
            ..Default::default()
        };
        self.post(to, descriptor);
    }

    pub fn assert_region_filled(&self) {
        let region = &self.memory.lock()[self.exposed].bytes[REGION];
        assert!(
            region.iter().all(|&byte| byte == FILLING),
            "host {} did not serve the bystander",
            self.host.index
        );
    }
}
