//! A context with one working endpoint.

use std::time::{Duration, Instant};

use uet_regmap::address::AvRef;
use uet_regmap::admin::*;
use uet_regmap::descriptor::*;
use uet_regmap::ids::*;
use uet_regmap::registers::context_status;
use uet_regmap::status::Status;
use uet_softnic::{Nic, ProgressReason};
use zerocopy::{FromZeros, IntoBytes};

use super::driver::{CQ_ENTRIES, Driver};
use super::memory::{AV_BLOCK, DATA, DATA_SIZE, PEERS};

const GREETING: &[u8] = b"still here";
const GREETING_TAG: u64 = 0x5AFE_5AFE_5AFE_5AFE;

/// The key of the region that covers the data.
pub const KEY: u64 = 1;

pub struct Context {
    pub id: ContextId,
    /// The entry of [`PEERS`] that names its endpoint.
    own_entry: usize,
    /// Its place among the driver's rings of each kind.
    rings: [usize; 3],
}

pub fn data(offset: usize, length: usize) -> Segment {
    Segment {
        address: DATA + offset as u64,
        length: length as u64,
        ..Segment::default()
    }
}

impl Context {
    pub fn open(
        nic: &mut Nic,
        driver: &mut Driver,
        own_entry: usize,
        flags: EndpointFlags,
    ) -> Self {
        let rings = [&driver.transmit, &driver.receive, &driver.completion].map(Vec::len);
        let id = ContextId(driver.call(nic, ContextId::NONE, &CreateContext::default()));
        let (job, (pid, index)) = (driver.memory.job, PEERS[own_entry]);
        let create_endpoint = CreateEndpoint {
            tx: driver.work_ring_spec(),
            rx: driver.work_ring_spec(),
            placement: Placement::NAMED,
            pid,
            index,
            ..CreateEndpoint::default()
        };
        let create_cq = CreateCq {
            ring: driver.ring_spec(CQ_ENTRIES),
            ..CreateCq::default()
        };
        let create_counter = CreateCounter {
            address: driver.memory.allocate(),
            ..CreateCounter::default()
        };
        let endpoint = EndpointId(driver.call(nic, id, &create_endpoint));
        let cq = CqId(driver.call(nic, id, &create_cq));
        let counter = CounterId(driver.call(nic, id, &create_counter));
        let av = AvId(driver.call(nic, id, &CreateAv::default()));
        let (address, reserved) = (AV_BLOCK, 0);
        driver.call(
            nic,
            id,
            &ExtendAv {
                av,
                reserved,
                address,
            },
        );
        driver.call(nic, id, &HoldJob { job });
        driver.call(nic, id, &AddEndpointJob { endpoint, job });
        let access = Access::REMOTE_READ | Access::REMOTE_WRITE;
        let mut enable = EnableEndpoint {
            endpoint,
            av,
            tx_cq: cq,
            rx_cq: cq,
            flags,
            access,
            ..EnableEndpoint::default()
        };
        enable.counters.send = counter;
        driver.call(nic, id, &enable);
        let mut region = CreateRegion {
            key: MemoryKey(KEY),
            access,
            segment_count: 1,
            ..CreateRegion::default()
        };
        region.segments[0] = data(0, DATA_SIZE);
        driver.call(nic, id, &region);
        Self {
            id,
            own_entry,
            rings,
        }
    }

    /// Checks that the endpoint can still send itself a message.
    pub fn assert_works(&self, nic: &mut Nic, driver: &mut Driver) {
        assert_eq!(driver.read(context_status(self.id)), Status::OK.0.into());
        let receive = RxDescriptor {
            opcode: RxOpcode::RECEIVE,
            segments: 1,
            flags: RxFlags::COMPLETION | RxFlags::TAGGED,
            job: JobId::UNSPECIFIED,
            cookie: 1,
            tag: GREETING_TAG,
            ..RxDescriptor::new_zeroed()
        };
        let send = TxDescriptor {
            opcode: TxOpcode::TAGGED_SEND,
            flags: TxFlags::COMPLETION | TxFlags::INLINE,
            length: GREETING.len() as u32,
            cookie: 2,
            peer: AvRef {
                index: self.own_entry as u32,
                ..AvRef::default()
            },
            match_bits: GREETING_TAG,
            ..TxDescriptor::new_zeroed()
        };
        let ([tx, rx, cq], sink) = (self.rings, data(0, GREETING.len()));
        driver.receive[rx].post(&driver.bar, &[receive.as_bytes(), sink.as_bytes()].concat());
        driver.transmit[tx].post(&driver.bar, &[send.as_bytes(), GREETING].concat());
        let (mut cookies, deadline) = (0, Instant::now() + Duration::from_secs(20));
        while cookies != 3 {
            assert!(Instant::now() < deadline, "context {:?} is stuck", self.id);
            nic.progress(ProgressReason::Idle);
            while let Some(completion) = driver.completion[cq].take_completion(&driver.bar) {
                assert_eq!(completion.status, Status::OK);
                assert_eq!(cookies & completion.cookie, 0);
                cookies |= completion.cookie;
            }
        }
        assert!(driver.memory.data.lock().unwrap().starts_with(GREETING));
    }
}
