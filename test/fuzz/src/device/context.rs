//! A context with one working endpoint.

use uet_regmap::address::AvRef;
use uet_regmap::admin::*;
use uet_regmap::descriptor::*;
use uet_regmap::ids::*;
use uet_regmap::registers::context_status;
use uet_regmap::status::Status;
use uet_sim::driver::Driver;
use uet_softnic::Nic;
use zerocopy::{FromZeros, IntoBytes};

use super::Device;
use super::memory::{AV_BLOCK, DATA, DATA_SIZE, Memory, PEERS};

const GREETING: &[u8] = b"still here";
const GREETING_TAG: u64 = 0x5AFE_5AFE_5AFE_5AFE;

/// The key of the region that covers the data.
pub const KEY: u64 = 1;
pub const CQ_ENTRIES: u32 = 8;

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
        let context = driver.open_context(nic, CQ_ENTRIES, AV_BLOCK);
        let counters = EndpointCounters {
            send: driver.create_counter(nic, &context).0,
            ..EndpointCounters::default()
        };
        let endpoint = driver.open_endpoint(nic, &context, PEERS[own_entry], flags, counters);
        let all = [data(0, DATA_SIZE)];
        driver.create_region(
            nic,
            &context,
            EndpointId::NONE,
            (MemoryKey(KEY), false),
            &all,
        );
        Self {
            id: context.id,
            own_entry,
            rings: [endpoint.rings.0, endpoint.rings.1, context.ring],
        }
    }

    /// Checks that the endpoint can still send itself a message.
    pub fn assert_works(&self, device: &mut Device, driver: &mut Driver, memory: &Memory) {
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
        let mut cookies = 0;
        device.run_until("a greeting", |_| {
            while let Some(completion) = driver.completion[cq].take_completion(&driver.bar) {
                assert_eq!(completion.status, Status::OK);
                assert_eq!(cookies & completion.cookie, 0);
                cookies |= completion.cookie;
            }
            cookies == 3
        });
        assert!(memory.data.lock().unwrap().starts_with(GREETING));
    }
}
