//! One NIC with its application, which knows what it has posted and exposed.

use std::collections::HashMap;
use std::ops::Range;

use uet_pds::{AckPolicy, Config, Instant};
use uet_regmap::admin::EndpointFlags;
use uet_regmap::atomic::{AtomicOp, Datatype};
use uet_regmap::completion::{CompletionFlags, CompletionKind};
use uet_regmap::descriptor::{RxDescriptor, RxFlags, RxOpcode, TxDescriptor, TxFlags, TxOpcode};
use uet_regmap::ids::{MemoryKey, RegionId};
use uet_ses::Limits;
use uet_sim::memory::{BufferId, Memory};
use uet_sim::nic::{Nic, Packet};
use zerocopy::IntoBytes;

use crate::input::Input;

const LENGTHS: [usize; 8] = [8, 0, 100, 1024, 1028, 3000, 9000, 33_000];
const KEYS: [u64; 2] = [1, 2 | MemoryKey::IDEMPOTENT_SAFE];
/// The part of a host's exposed buffer that its regions cover.
const REGION: Range<usize> = 64..64 + 10_000;
const FILLING: u8 = 0x5A;

struct Posted {
    buffer: BufferId,
    is_transfer: bool,
    is_multi: bool,
}

pub struct Host {
    pub nic: Nic,
    exposed: BufferId,
    regions: [RegionId; 2],
    /// The operations that have not ended, by cookie.
    posted: HashMap<u64, Posted>,
    last_cookie: u64,
}

fn register(nic: &mut Nic, exposed: BufferId) -> [RegionId; 2] {
    KEYS.map(|key| nic.register(MemoryKey(key), &[exposed.segment(REGION)]))
}

impl Host {
    pub fn new(host: usize, config: Config, order: EndpointFlags, memory: &mut Memory) -> Self {
        let limits = Limits {
            unexpected_bytes: 20_000,
            eager_size: 32_768,
            ..Limits::default()
        };
        let mut nic = Nic::new(host, config, limits);
        nic.open_endpoint(order, Default::default());
        let exposed = memory.add(vec![0; REGION.end + REGION.start]);
        Self {
            regions: register(&mut nic, exposed),
            nic,
            exposed,
            posted: HashMap::new(),
            last_cookie: 0,
        }
    }

    pub fn replace_regions(&mut self) {
        for region in self.regions {
            (self.nic.ses.destroy_region(self.nic.context, region)).expect("the region exists");
        }
        self.regions = register(&mut self.nic, self.exposed);
    }

    fn note(&mut self, posted: Posted) -> u64 {
        self.last_cookie += 1;
        self.posted.insert(self.last_cookie, posted);
        self.last_cookie
    }

    pub fn post_transfer(
        &mut self,
        input: &mut Input,
        now: Instant,
        memory: &mut Memory,
        to: usize,
    ) {
        let opcode = TxOpcode(1 + input.below(6) as u8);
        let mut flags = TxFlags::COMPLETION;
        flags.set(TxFlags::REMOTE_DATA, input.one_in(4));
        flags.set(TxFlags::FENCE, input.one_in(16));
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
        self.post(now, memory, to, descriptor);
    }

    fn post(&mut self, now: Instant, memory: &mut Memory, to: usize, mut descriptor: TxDescriptor) {
        let length = descriptor.length as usize;
        let buffer = memory.add(vec![FILLING; length]);
        descriptor.cookie = self.note(Posted {
            buffer,
            is_transfer: true,
            is_multi: false,
        });
        if descriptor.opcode == TxOpcode::FETCH_ATOMIC {
            descriptor.flags |= TxFlags::INLINE;
            (descriptor.atomic_op, descriptor.result) = (AtomicOp::CSWAP, buffer.segment(0..4));
            self.nic.post(now, memory, to, &descriptor, &[0; 8]);
        } else {
            descriptor.segments = 1;
            let segment = buffer.segment(0..length);
            self.nic
                .post(now, memory, to, &descriptor, segment.as_bytes());
        }
    }

    pub fn post_receive(
        &mut self,
        input: &mut Input,
        now: Instant,
        memory: &mut Memory,
        from: usize,
    ) {
        let (length, is_multi) = (input.pick(&LENGTHS), input.one_in(8));
        let buffer = memory.add(vec![0; length]);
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
        (self.nic).post_receive(now, memory, from, &descriptor, &[buffer.segment(0..length)]);
    }

    /// Runs the timers, sends, and takes the completions. Memory panics if it is touched after its
    /// operation has ended.
    pub fn poll(
        &mut self,
        now: Instant,
        memory: &mut Memory,
        acks: AckPolicy,
        wire: &mut Vec<Packet>,
    ) {
        self.nic.run_timers(now, memory);
        self.nic.transmit(now, memory, (4, acks), wire);
        self.nic.drain_completions(|completion| {
            if let CompletionKind::REMOTE_WRITE | CompletionKind::REMOTE_ATOMIC = completion.kind {
                return;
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
        });
    }

    pub fn assert_unharmed(&self, memory: &Memory) {
        let host = self.nic.host;
        let unfinished = self.posted.values().any(|posted| posted.is_transfer);
        assert!(!unfinished, "a transfer of host {host} never ended");
        let bytes = &memory[self.exposed].bytes;
        let mut guards = bytes[..REGION.start].iter().chain(&bytes[REGION.end..]);
        assert!(
            guards.all(|&byte| byte == 0),
            "host {host} wrote beside its region"
        );
    }

    /// Writes the whole of another host's region.
    pub fn fill_region(&mut self, now: Instant, memory: &mut Memory, to: usize) {
        let descriptor = TxDescriptor {
            opcode: TxOpcode::WRITE,
            flags: TxFlags::COMPLETION,
            length: REGION.len() as u32,
            match_bits: KEYS[0],
            ..Default::default()
        };
        self.post(now, memory, to, descriptor);
    }

    pub fn assert_region_filled(&self, memory: &Memory) {
        let region = &memory[self.exposed].bytes[REGION];
        assert!(
            region.iter().all(|&byte| byte == FILLING),
            "host {} did not serve the bystander",
            self.nic.host
        );
    }
}
