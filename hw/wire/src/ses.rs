//! Headers of the semantic sublayer. The PDS header's `next_hdr` says which one follows it.

use zerocopy::network_endian::{U16, U32, U64};

use crate::{MessageId, U24};

mod parse;
mod request;

pub use parse::{Extension, Header};
pub use request::{Format, RequestHeader};

/// The bits of a 14-bit payload length.
const PAYLOAD_LENGTH: u16 = 0x3FFF;
/// The bits of a PIDonFEP or a resource index.
const TWELVE_BITS: u16 = 0xFFF;

codes! {
    /// What a request asks for.
    Opcode {
        NO_OP = 0x00, WRITE = 0x01, READ = 0x02, ATOMIC = 0x03, FETCHING_ATOMIC = 0x04,
        SEND = 0x05, RENDEZVOUS_SEND = 0x06, DATAGRAM_SEND = 0x07, DEFERRABLE_SEND = 0x08,
        TAGGED_SEND = 0x09, RENDEZVOUS_TSEND = 0x0A, DEFERRABLE_TSEND = 0x0B,
        DEFERRABLE_RTR = 0x0C, TSEND_ATOMIC = 0x0D, TSEND_FETCH_ATOMIC = 0x0E, MSG_ERROR = 0x0F,
    }
}

impl Opcode {
    #[inline]
    pub fn is_tagged_send(self) -> bool {
        matches!(
            self,
            Self::TAGGED_SEND | Self::RENDEZVOUS_TSEND | Self::DEFERRABLE_TSEND
        )
    }

    #[inline]
    pub fn is_tagged_atomic(self) -> bool {
        matches!(self, Self::TSEND_ATOMIC | Self::TSEND_FETCH_ATOMIC)
    }

    /// Whether its `match_bits` are a tag.
    #[inline]
    pub fn is_tagged(self) -> bool {
        self.is_tagged_send() || self.is_tagged_atomic()
    }

    /// Whether an [`AtomicExtension`] follows its header.
    #[inline]
    pub fn is_atomic(self) -> bool {
        matches!(self, Self::ATOMIC | Self::FETCHING_ATOMIC) || self.is_tagged_atomic()
    }

    #[inline]
    pub fn fetches(self) -> bool {
        matches!(self, Self::FETCHING_ATOMIC | Self::TSEND_FETCH_ATOMIC)
    }

    /// Whether its target may keep only the header, and so stop the sender.
    #[inline]
    pub fn can_be_deferred(self) -> bool {
        matches!(
            self,
            Self::DEFERRABLE_SEND
                | Self::DEFERRABLE_TSEND
                | Self::RENDEZVOUS_SEND
                | Self::RENDEZVOUS_TSEND
        )
    }
}

codes! {
    /// What kind of answer a response is.
    ResponseOpcode { DEFAULT = 0, RESPONSE = 1, WITH_DATA = 2, NO_RESPONSE = 3, }
}

codes! {
    /// The target's verdict.
    ReturnCode {
        NULL = 0x00, OK = 0x01, BAD_GENERATION = 0x02, DISABLED = 0x03, DISABLED_GEN = 0x04,
        NO_MATCH = 0x05, UNSUPPORTED_OP = 0x06, UNSUPPORTED_SIZE = 0x07, AT_INVALID = 0x08,
        AT_PERM = 0x09, AT_ATS_ERROR = 0x0A, AT_NO_TRANS = 0x0B, AT_OUT_OF_RANGE = 0x0C,
        HOST_POISONED = 0x0D, HOST_UNSUCCESS_CMPL = 0x0E, AMO_UNSUPPORTED_OP = 0x0F,
        AMO_UNSUPPORTED_DT = 0x10, AMO_UNSUPPORTED_SIZE = 0x11, AMO_UNALIGNED = 0x12,
        AMO_FP_NAN = 0x13, AMO_FP_UNDERFLOW = 0x14, AMO_FP_OVERFLOW = 0x15, AMO_FP_INEXACT = 0x16,
        PERM_VIOLATION = 0x17, OP_VIOLATION = 0x18, BAD_INDEX = 0x19, BAD_PID = 0x1A,
        BAD_JOB_ID = 0x1B, BAD_MKEY = 0x1C, BAD_ADDR = 0x1D, CANCELLED = 0x1E,
        UNDELIVERABLE = 0x1F, UNCOR = 0x20, UNCOR_TRNSNT = 0x21, TOO_LONG = 0x22,
        INITIATOR_ERROR = 0x23, DROPPED = 0x24,
    }
}

impl ReturnCode {
    pub fn is_success(self) -> bool {
        matches!(self, Self::NULL | Self::OK)
    }
}

bitflags::bitflags! {
    /// The flags of a request.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct RequestFlags: u8 {
        /// Answer only once the data is visible.
        const DELIVERY_COMPLETE = 0x20;
        /// The initiator had an error: touch no memory.
        const INITIATOR_ERROR = 0x10;
        /// Relative addressing.
        const RELATIVE = 0x08;
        /// The message has header data.
        const HEADER_DATA = 0x04;
        /// End of message.
        const EOM = 0x02;
        /// Start of message.
        const SOM = 0x01;
    }
}

header! {
    /// The start of every request. The job, PIDonFEP and index name the target.
    RequestStart[12] {
        /// `reserved:2 opcode:6`.
        pub opcode: u8,
        /// `ver:2` and the [`RequestFlags`].
        pub flags: u8,
        /// In small and medium requests, `reserved:2 request_length:14`.
        pub message_id: U16,
        pub ri_generation: u8,
        pub job_id: U24,
        pub pid_on_fep: U16,
        pub resource_index: U16,
    }
}

impl RequestStart {
    pub fn opcode(&self) -> Opcode {
        Opcode(self.opcode & 0x3F)
    }

    pub fn version(&self) -> u8 {
        self.flags >> 6
    }

    pub fn flags(&self) -> RequestFlags {
        RequestFlags::from_bits_truncate(self.flags)
    }

    pub fn has(&self, flags: RequestFlags) -> bool {
        self.flags().contains(flags)
    }

    pub fn message_id(&self) -> MessageId {
        MessageId(self.message_id.get())
    }

    /// The length of a small or medium request.
    pub fn short_length(&self) -> u16 {
        self.message_id.get() & PAYLOAD_LENGTH
    }

    pub fn pid(&self) -> u16 {
        self.pid_on_fep.get() & TWELVE_BITS
    }

    pub fn index(&self) -> u16 {
        self.resource_index.get() & TWELVE_BITS
    }
}

header! {
    /// A one-packet request with no key: the index selects the region.
    SmallRequest[20] {
        pub start: RequestStart,
        pub buffer_offset: U64,
    }
}

header! {
    /// A one-packet request.
    MediumRequest[32] {
        pub start: RequestStart,
        /// Header data, if the request has any.
        pub buffer_offset: U64,
        pub initiator: U32,
        pub match_bits: U64,
    }
}

header! {
    /// A request of any size.
    StandardRequest[44] {
        pub start: RequestStart,
        /// In a deferrable send, the [`Tokens`].
        pub buffer_offset: U64,
        pub initiator: U32,
        /// The tag or memory key. In an RTR, the [`Tokens`].
        pub match_bits: U64,
        /// After the first packet, `reserved:18 payload_length:14 message_offset:32`.
        pub header_data: U64,
        /// The whole message.
        pub request_length: U32,
    }
}

impl StandardRequest {
    /// The whole message's length. The length field of an RTR is that of another message.
    #[inline]
    pub fn message_length(&self) -> u32 {
        match self.start.opcode() {
            Opcode::DEFERRABLE_RTR => 0,
            _ => self.request_length.get(),
        }
    }

    /// Where this packet lies in its message.
    pub fn message_offset(&self) -> u32 {
        if self.start.has(RequestFlags::SOM) {
            0
        } else {
            self.header_data.get() as u32
        }
    }

    /// The payload length that a packet other than the first states.
    pub fn payload_length(&self) -> Option<u16> {
        let length = (self.header_data.get() >> 32) as u16 & PAYLOAD_LENGTH;
        (!self.start.has(RequestFlags::SOM)).then_some(length)
    }

    /// The header data, which only the first packet carries.
    pub fn header_data(&self) -> Option<u64> {
        self.start
            .has(RequestFlags::SOM | RequestFlags::HEADER_DATA)
            .then(|| self.header_data.get())
    }

    /// Makes this a packet other than the first.
    pub fn set_position(&mut self, message_offset: u32, payload_length: u16) {
        self.start.flags &= !RequestFlags::SOM.bits();
        self.header_data
            .set(u64::from(payload_length & PAYLOAD_LENGTH) << 32 | u64::from(message_offset));
    }
}

/// Whether one packet's standard header is that of another, which is no first packet, moved to
/// `message_offset`. That is quicker to tell than to parse it.
#[inline(always)]
pub fn is_moved(packet: &[u8], other: &[u8], message_offset: u32) -> bool {
    const POSITION: usize = core::mem::offset_of!(StandardRequest, header_data) + 4;
    const LENGTH: usize = core::mem::offset_of!(StandardRequest, request_length);
    const SIZE: usize = Format::Standard.size();
    let (Some(this), Some(other)) = (packet.first_chunk::<SIZE>(), other.first_chunk::<SIZE>())
    else {
        return false;
    };
    this[..POSITION] == other[..POSITION]
        && this[POSITION..LENGTH] == message_offset.to_be_bytes()
        && this[LENGTH..] == other[LENGTH..]
}

/// The two ends' names for a deferrable send.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tokens {
    pub initiator: u32,
    /// 0 until the target has a buffer for the message.
    pub target: u32,
}

impl Tokens {
    pub const fn from_bits(bits: u64) -> Self {
        Self {
            initiator: (bits >> 32) as u32,
            target: bits as u32,
        }
    }

    /// Those of a send for which the target has no buffer yet.
    pub const fn unmatched(initiator: u32) -> Self {
        Self {
            initiator,
            target: 0,
        }
    }

    pub const fn swapped(self) -> Self {
        Self {
            initiator: self.target,
            target: self.initiator,
        }
    }

    pub const fn to_bits(self) -> u64 {
        (self.initiator as u64) << 32 | self.target as u64
    }
}

header! {
    /// Follows the request header in every packet of an atomic.
    AtomicExtension[4] {
        pub opcode: u8,
        pub datatype: u8,
        pub sem_ctrl: u8,
        pub reserved: u8,
    }
}

header! {
    /// Follows the atomic extension of a compare-and-swap. Both values are right-aligned.
    CompareSwap[32] {
        pub compare: [u8; 16],
        pub swap: [u8; 16],
    }
}

header! {
    /// Follows the request header in every packet of a rendezvous send: where to read the rest.
    RendezvousExtension[24] {
        pub eager_length: U32,
        pub ri_generation: u8,
        /// `pid_on_fep:12 resource_index:12`.
        pub resource: U24,
        pub read_offset: U64,
        pub read_key: U64,
    }
}

impl RendezvousExtension {
    pub fn pid(&self) -> u16 {
        (self.resource.get() >> 12) as u16
    }

    pub fn index(&self) -> u16 {
        self.resource.get() as u16 & TWELVE_BITS
    }
}

/// Our own: a NO_OP with this as its `match_bits` asks whether its target has the HPC profile.
/// One that does answers with the same `modified_length`.
pub const RENDEZVOUS_QUERY: u32 = u32::from_be_bytes(*b"RDV1");

/// The `read_key` of a rendezvous send. Our own have vendor bits, which no region's key may have,
/// and the send's initiator token. A NO_OP with such a key as its `match_bits` cancels the send.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SendKey(pub u64);

impl SendKey {
    const UPPER_HALF: u64 = 0x0052_0000;

    pub const fn of_token(token: u32) -> Self {
        Self(Self::UPPER_HALF << 32 | token as u64)
    }

    /// None if the key is not one of our own.
    pub fn token(self) -> Option<u32> {
        (self.0 >> 32 == Self::UPPER_HALF).then_some(self.0 as u32)
    }
}

header! {
    /// `list:2 opcode:6 ver:2 return_code:6`, the start of every response.
    ResponseStart[2] { bytes: [u8; 2] }
}

impl ResponseStart {
    pub fn new(opcode: ResponseOpcode, code: ReturnCode) -> Self {
        Self {
            bytes: [opcode.0 & 0x3F, code.0 & 0x3F],
        }
    }

    /// Says that the message was unexpected.
    pub fn on_overflow_list(mut self) -> Self {
        self.bytes[0] |= 1 << 6;
        self
    }

    /// 0 for the expected list, 1 for the overflow list.
    pub fn list(self) -> u8 {
        self.bytes[0] >> 6
    }

    pub fn opcode(self) -> ResponseOpcode {
        ResponseOpcode(self.bytes[0] & 0x3F)
    }

    pub fn version(self) -> u8 {
        self.bytes[1] >> 6
    }

    pub fn return_code(self) -> ReturnCode {
        ReturnCode(self.bytes[1] & 0x3F)
    }
}

header! {
    /// A response with no data.
    Response[12] {
        pub start: ResponseStart,
        pub message_id: U16,
        pub ri_generation: u8,
        pub job_id: U24,
        /// The bytes of the whole message that the target accepts.
        pub modified_length: U32,
    }
}

header! {
    /// A response that read data or a fetched value follows.
    DataResponse[20] {
        pub start: ResponseStart,
        pub response_message_id: U16,
        pub reserved: u8,
        pub job_id: U24,
        pub read_request_message_id: U16,
        pub payload_length: U16,
        pub modified_length: U32,
        pub message_offset: U32,
    }
}

impl DataResponse {
    pub fn payload_length(&self) -> u16 {
        self.payload_length.get() & PAYLOAD_LENGTH
    }
}

header! {
    /// A response with data to a small or medium request.
    SmallDataResponse[12] {
        pub start: ResponseStart,
        pub payload_length: U16,
        pub reserved: u8,
        pub job_id: U24,
        pub original_request_psn: U32,
    }
}

impl SmallDataResponse {
    pub fn payload_length(&self) -> u16 {
        self.payload_length.get() & PAYLOAD_LENGTH
    }
}
