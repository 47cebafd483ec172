//! Commands and descriptors that are close enough to right to get past the first check.

use uet_regmap::address::AvRef;
use uet_regmap::admin::*;
use uet_regmap::atomic::{AtomicOp, Datatype};
use uet_regmap::descriptor::*;
use uet_regmap::ids::*;
use uet_sim::driver::{Driver, slot_of};
use zerocopy::{FromZeros, IntoBytes};

use super::context::{CQ_ENTRIES, KEY, data};
use super::memory::{AV_BLOCK, DATA_SIZE, PEERS};
use crate::input::Input;

/// Handles are small numbers, so this often names an object, and often another context's.
fn handle(input: &mut Input) -> u32 {
    input.pick(&[3, 3, 3, 4, 4, 4, 5, 5, 6, 1, 2, 0])
}

fn optional_counter(input: &mut Input, odds: usize) -> CounterId {
    CounterId(if input.one_in(odds) { handle(input) } else { 0 })
}

fn trigger(input: &mut Input, odds: usize) -> Trigger {
    Trigger {
        threshold: input.below(6) as u64,
        // The counter that the fuzzed context starts with.
        counter: CounterId(if input.one_in(odds) { 3 } else { 0 }),
        completion_counter: optional_counter(input, 64),
    }
}

fn length(input: &mut Input) -> usize {
    input.pick(&[0, 1, 8, 8, 32, 1000, 8192, 16384, 40_000, 100_000])
}

/// Now and then it runs past the data, as an unmapped buffer would.
fn segments(input: &mut Input) -> Vec<Segment> {
    let count = input.pick(&[1, 1, 1, 1, 0, 2, 3, 4]);
    let segment = |_| data(input.below(64) * DATA_SIZE / 64, length(input));
    (0..count).map(segment).collect()
}

fn peer(input: &mut Input) -> AvRef {
    // The last entries name the bystanders, which get traffic only from another job.
    let index = input.pick(&[0, 0, 0, 0, 0, 0, 1, 1, 2, 3, 4, 5, PEERS.len() as u32]);
    AvRef {
        index,
        ..AvRef::default()
    }
}

pub fn transmit(input: &mut Input) -> Vec<u8> {
    let mut descriptor = TxDescriptor {
        opcode: TxOpcode(input.pick(&[1, 1, 2, 2, 3, 4, 5, 6])),
        flags: TxFlags(input.below(256) as u16),
        cookie: input.below(4) as u64,
        peer: peer(input),
        match_bits: input.pick(&[KEY, KEY, KEY, 2]),
        remote_address: (input.below(64) * DATA_SIZE / 64) as u64,
        trigger: trigger(input, 8),
        ..TxDescriptor::new_zeroed()
    };
    let mut inline =
        (descriptor.flags.contains(TxFlags::INLINE)).then(|| length(input).min(MAX_INLINE));
    match descriptor.opcode {
        TxOpcode::READ => inline = None,
        TxOpcode::ATOMIC | TxOpcode::FETCH_ATOMIC => inline = Some(atomic(input, &mut descriptor)),
        _ => {}
    }
    descriptor.flags.set(TxFlags::INLINE, inline.is_some());
    let segments = if inline.is_some() {
        Vec::new()
    } else {
        segments(input)
    };
    descriptor.segments = segments.len() as u8;
    let listed = segments.iter().map(|segment| segment.length as u32).sum();
    descriptor.length = inline.map_or(listed, |length| length as u32);
    let payload = vec![input.any(); inline.unwrap_or(0)];
    [descriptor.as_bytes(), segments.as_bytes(), &payload].concat()
}

pub fn inject(input: &mut Input) -> Vec<u8> {
    let descriptor = TxDescriptor {
        opcode: input.pick(&[TxOpcode::SEND, TxOpcode::TAGGED_SEND]),
        flags: TxFlags::INLINE | input.pick(&[TxFlags::empty(), TxFlags::INJECT_COMPLETE]),
        length: length(input).min(MAX_INLINE) as u32,
        match_bits: KEY,
        ..TxDescriptor::new_zeroed()
    };
    let payload = vec![input.any(); descriptor.length as usize];
    [descriptor.as_bytes(), &payload].concat()
}

/// Returns the length of the operands.
fn atomic(input: &mut Input, descriptor: &mut TxDescriptor) -> usize {
    let fetches = descriptor.opcode == TxOpcode::FETCH_ATOMIC;
    let (op, datatype) = (
        AtomicOp(input.below(20) as u8),
        Datatype(input.below(24) as u8),
    );
    let (op, datatype) = match datatype.size() {
        Some(_) if op.supports(datatype) && (fetches || !op.must_fetch()) => (op, datatype),
        _ => (AtomicOp::SUM, Datatype::U64),
    };
    let size = datatype.size().unwrap_or(0);
    (descriptor.atomic_op, descriptor.datatype) = (op, datatype);
    descriptor.result = data(input.below(256), size);
    size * if fetches {
        1 + usize::from(op.compares())
    } else {
        input.pick(&[1, 2, 500])
    }
}

pub fn receive(input: &mut Input) -> Vec<u8> {
    let opcode = RxOpcode(input.pick(&[1, 1, 1, 1, 1, 2, 2, 3, 4]));
    let (mut flags, mut segments) = (RxFlags(input.below(128) as u16), segments(input));
    if opcode == RxOpcode::RECEIVE {
        flags.remove(RxFlags::RESERVE | RxFlags::DISCARD);
    }
    if opcode != RxOpcode::RECEIVE || segments.len() != 1 {
        flags.remove(RxFlags::MULTI);
    }
    if opcode == RxOpcode::PEEK || opcode == RxOpcode::CANCEL {
        segments.clear();
    }
    let descriptor = RxDescriptor {
        opcode,
        segments: segments.len() as u8,
        flags,
        job: JobId::UNSPECIFIED,
        cookie: input.below(4) as u64,
        peer: peer(input),
        tag: input.pick(&[KEY, 2]),
        ignore: input.pick(&[0, 0, u64::MAX]),
        claim: input.below(3) as u64,
        trigger: trigger(input, if opcode == RxOpcode::RECEIVE { 8 } else { 256 }),
    };
    [descriptor.as_bytes(), segments.as_bytes()].concat()
}

fn rare_endpoint(input: &mut Input) -> EndpointId {
    match input.below(4) {
        0 => EndpointId(handle(input)),
        _ => EndpointId::NONE,
    }
}

fn enable(input: &mut Input) -> EnableEndpoint {
    let counters = [(); 6].map(|()| optional_counter(input, 8).0);
    EnableEndpoint {
        endpoint: EndpointId(handle(input)),
        av: AvId(input.pick(&[1, 1, 1, 2])),
        tx_cq: CqId(handle(input)),
        rx_cq: CqId(handle(input)),
        counters: zerocopy::transmute!(counters),
        flags: EndpointFlags(input.below(32) as u32),
        access: Access(input.below(4) as u8),
        shared_receive: rare_endpoint(input),
        ..EnableEndpoint::default()
    }
}

fn region(input: &mut Input, job: JobId) -> CreateRegion {
    let listed = segments(input);
    let mut region = CreateRegion {
        key: MemoryKey(input.pick(&[KEY, 2, 2 | MemoryKey::OPTIMIZED])),
        endpoint: EndpointId(handle(input)),
        job,
        counter: optional_counter(input, 4),
        access: Access(input.below(4) as u8),
        counted: Access(input.below(4) as u8),
        scope: JobScope(input.below(3) as u8),
        single_use: input.pick(&[0, 0, 0, 1]),
        segment_count: listed.len() as u8,
        ..CreateRegion::default()
    };
    region.segments[..listed.len()].copy_from_slice(&listed);
    region
}

/// For the site, a job of either function, or none that exists.
fn key_command(input: &mut Input, context: ContextId) -> AdminSlot {
    let job = JobId(input.pick(&[JobId::UNSPECIFIED.0, 2, 2, 1, 3, 1 << 24]));
    if input.one_in(3) {
        return slot_of(context, &DeleteKey { job });
    }
    let set = SetKey {
        job,
        an: input.pick(&[0, 1, 0, 1, 2]),
        has_other: input.pick(&[0, 1, 0, 1, 2]),
        key: [input.below(3) as u8; _],
        other_key: [input.below(3) as u8; _],
        ..SetKey::default()
    };
    slot_of(context, &set)
}

pub fn command(input: &mut Input, driver: &Driver, context: ContextId) -> AdminSlot {
    if input.one_in(12) {
        return key_command(input, context);
    }
    let (opcode, job) = (AdminOpcode(input.below(26) as u16), driver.job);
    let vector = Vector(input.below(2) as u32);
    match opcode {
        AdminOpcode::TEST_DMA => {
            let [source, destination] = [(); 2].map(|()| data(input.below(DATA_SIZE), 0).address);
            let length = length(input) as u64;
            slot_of(
                context,
                &TestDma {
                    source,
                    destination,
                    length,
                },
            )
        }
        AdminOpcode::HOLD_JOB => slot_of(context, &HoldJob { job }),
        AdminOpcode::RELEASE_JOB => slot_of(context, &ReleaseJob { job }),
        AdminOpcode::CREATE_CQ => {
            let ring = driver.ring_spec(input.pick(&[1, CQ_ENTRIES]));
            slot_of(
                context,
                &CreateCq {
                    ring,
                    vector,
                    reserved: 0,
                },
            )
        }
        AdminOpcode::CREATE_COUNTER => {
            let (address, counts_bytes) = (driver.dma.allocate(), input.below(2) as u32);
            slot_of(
                context,
                &CreateCounter {
                    address,
                    vector,
                    counts_bytes,
                },
            )
        }
        AdminOpcode::UPDATE_COUNTER => {
            let update = UpdateCounter {
                counter: CounterId(handle(input)),
                op: CounterOp(input.below(4) as u8),
                value: input.pick(&[0, 1, 5, u64::MAX]),
                trigger: trigger(input, 2),
                ..UpdateCounter::default()
            };
            slot_of(context, &update)
        }
        AdminOpcode::EXTEND_AV => {
            let av = AvId(input.pick(&[1, 2]));
            slot_of(
                context,
                &ExtendAv {
                    av,
                    reserved: 0,
                    address: AV_BLOCK,
                },
            )
        }
        AdminOpcode::CREATE_ENDPOINT => {
            let create = CreateEndpoint {
                tx: driver.work_ring_spec(),
                rx: driver.work_ring_spec(),
                kind: EndpointKind(input.below(2) as u8),
                placement: Placement(input.pick(&[0, 1, 0, 1, 4])),
                index: input.below(3) as u16,
                parent: rare_endpoint(input),
                indices: input.pick(&[0, 1, 3, u16::MAX]),
                role: EndpointRole(input.pick(&[0, 0, 0, 1, 2, 3, 4, 5])),
                ..CreateEndpoint::default()
            };
            slot_of(context, &create)
        }
        AdminOpcode::ADD_ENDPOINT_JOB => {
            let endpoint = EndpointId(handle(input));
            slot_of(context, &AddEndpointJob { endpoint, job })
        }
        AdminOpcode::ENABLE_ENDPOINT => slot_of(context, &enable(input)),
        AdminOpcode::CREATE_REGION => slot_of(context, &region(input, job)),
        // The others hold handles and small numbers.
        _ => {
            let mut slot = AdminSlot {
                opcode,
                context,
                ..AdminSlot::default()
            };
            let words = [handle(input), handle(input), input.below(4) as u32];
            slot.command.as_mut_bytes()[..size_of_val(&words)].copy_from_slice(words.as_bytes());
            slot
        }
    }
}
