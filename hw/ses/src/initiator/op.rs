//! One transmit operation, from its descriptor to its completion.

use uet_pds::{Chunk, DeliveryHeader, Handle, Message, OutgoingPackets};
use uet_regmap::address::AvFlags;
use uet_regmap::atomic::{AtomicOp, Datatype};
use uet_regmap::completion::{Completion, CompletionFlags, CompletionKind};
use uet_regmap::descriptor::{Segment, TxFlags};
use uet_regmap::ids::{CounterId, EndpointId, MemoryKey};
use uet_regmap::status::Status;
use uet_wire::Psn;
use uet_wire::ses::{
    AtomicExtension, Format, Opcode, RendezvousExtension, RequestFlags, RequestHeader, ReturnCode,
    Tokens,
};
use zerocopy::IntoBytes;

use super::flow::{Class, FlowKey, Lane};
use crate::dispatch::Owner;
use crate::host::fill;
use crate::scatter::Scatter;
use crate::table::key;
use crate::{BurstSink, ContextKey, MIN_PAYLOAD, Payload, TransferId};

key! {
    /// A transmit operation.
    pub(crate) struct OpKey;
}

pub(crate) enum LocalData {
    /// The device's own copy, in wire order.
    Inline(Vec<u8>),
    /// The source of a send or write, or the destination of a read.
    Memory(Scatter),
}

impl LocalData {
    /// What it takes of the device's own memory.
    pub fn inline_bytes(&self) -> usize {
        match self {
            Self::Inline(bytes) => bytes.len(),
            Self::Memory(_) => 0,
        }
    }
}

/// Whom an operation answers to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    Application(CompletionKind),
    /// Asks a sender to restart a deferred message.
    ReadyToRestart,
    /// Asks a target whether it still holds a deferred message.
    Inquiry,
    /// Asks a target whether it has the HPC profile. The answer goes in `Report::length`.
    Query,
    /// Reads the rest of a rendezvous send. `Report::cookie` names the message, or is 0 once that
    /// has ended.
    RendezvousRead,
    /// Tells a sender that such a read is given up.
    Cancel,
}

/// What follows the request header in each packet.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Extension {
    None,
    Atomic(AtomicOp, Datatype),
    /// With the length of the eager part.
    Rendezvous(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    /// It waits for a trigger, a fence or the next datagram transmit.
    Held,
    /// A PDC has it, or it is on RUDI.
    Sending,
    /// A read whose requests have all been acknowledged.
    AwaitingData,
    /// A send that waits, on no PDC, for an RTR or a read.
    AwaitingTarget,
    /// A rendezvous send of which only the read is left.
    BeingRead,
}

/// The target's read of a rendezvous send.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum TargetRead {
    #[default]
    None,
    Open,
    Ended,
}

/// The progress of a deferrable or rendezvous send.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Deferral {
    /// 0 if the send is not deferrable.
    pub token: u32,
    /// The target has kept only the header.
    pub deferred: bool,
    /// The target's token and the bytes that it wants.
    pub ready: Option<(u32, u32)>,
    pub restarted: bool,
    /// Sweeps since it was deferred or last confirmed.
    pub age: u8,
    pub read: TargetRead,
    /// Its share of `Flow::pushed`.
    pub pushed: u32,
}

/// Where the result of an operation goes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Report {
    pub context: ContextKey,
    /// None once the endpoint has been destroyed: then the context may be gone too.
    pub endpoint: EndpointId,
    pub cookie: u64,
    pub flags: TxFlags,
    pub counter: CounterId,
    pub length: u32,
}

pub(crate) struct Op {
    pub purpose: Purpose,
    pub report: Report,
    pub flow: FlowKey,
    pub stage: Stage,
    /// The header of the first packet, less som and eom.
    pub header: RequestHeader,
    /// What the target's address says that it takes.
    pub peer: AvFlags,
    /// For a read with a short header, once it has been sent. Its data names it by that.
    pub psn: Option<Psn>,
    /// How often it has been turned down.
    pub backoffs: u8,
    pub extension: Extension,
    pub payload: LocalData,
    /// Where a fetched value goes.
    pub result: Segment,
    /// Its share of its flow's and context's load.
    pub weight: u32,
    /// The bytes of a read or a fetch that have neither come nor been refused.
    pub unread: u32,
    pub deferral: Deferral,
    pub status: Status,
    pub return_code: ReturnCode,
    /// Its memory must not be touched again.
    pub voided: bool,
}

impl Op {
    #[inline(always)]
    pub fn new(purpose: Purpose, report: Report, flow: FlowKey, header: RequestHeader) -> Self {
        Self {
            purpose,
            report,
            flow,
            stage: Stage::Held,
            header,
            peer: AvFlags::empty(),
            psn: None,
            backoffs: 0,
            extension: Extension::None,
            payload: LocalData::Inline(Vec::new()),
            result: Segment::default(),
            weight: 0,
            unread: 0,
            deferral: Deferral::default(),
            status: Status::OK,
            return_code: ReturnCode::NULL,
            voided: false,
        }
    }

    pub fn opcode(&self) -> Opcode {
        self.header.opcode
    }

    pub fn length(&self) -> u32 {
        self.header.message_length()
    }

    pub fn is_read(&self) -> bool {
        self.opcode() == Opcode::READ
    }

    pub fn class(&self) -> Class {
        match self.purpose {
            Purpose::Application(CompletionKind::SEND) => Class::Sends,
            _ => Class::Rma,
        }
    }

    pub fn lane(&self) -> Lane {
        match self.purpose {
            _ if self.deferral.restarted => Lane::Rendezvous,
            Purpose::Application(CompletionKind::SEND) => Lane::Sends,
            Purpose::Application(CompletionKind::READ | CompletionKind::WRITE) => Lane::Rma,
            Purpose::Application(_) if self.opcode().is_tagged_atomic() => Lane::TaggedAtomics,
            Purpose::Application(_) => Lane::Atomics,
            _ => Lane::Rendezvous,
        }
    }

    /// Keeps the first failure.
    pub fn fail(&mut self, status: Status) {
        if self.status == Status::OK {
            self.status = status;
        }
    }

    pub fn is_abandoned(&self) -> bool {
        self.voided
            || self.status != Status::OK
            || (self.deferral.deferred && !self.deferral.restarted)
    }

    /// Turns a deferred send into its restart.
    pub fn restart(&mut self, target: u32, wanted: u32) {
        self.deferral.restarted = true;
        let initiator = self.deferral.token;
        self.header.buffer_offset = Tokens { initiator, target }.to_bits();
        self.header.request_length = wanted;
    }

    /// Takes the shortest header that the request and its target allow.
    #[inline(always)]
    pub fn choose_format(&mut self, payload_size: impl FnOnce() -> u16) {
        let (
            RequestHeader {
                opcode,
                flags,
                match_bits,
                ..
            },
            length,
        ) = (self.header, self.length());
        let suits =
            |format: Format, feature| self.peer.contains(feature) && format.carries(opcode, flags);
        let has_no_key =
            || MemoryKey(match_bits).is_optimized() && MemoryKey(match_bits).is_valid();
        self.header.format = match length <= MIN_PAYLOAD.into() || length <= payload_size().into() {
            true if suits(Format::Small, AvFlags::SMALL_HEADERS) && has_no_key() => Format::Small,
            true if suits(Format::Medium, AvFlags::HPC) => Format::Medium,
            _ => Format::Standard,
        };
    }

    fn header_size(&self) -> usize {
        self.header.format.size()
            + match self.extension {
                Extension::None => 0,
                Extension::Atomic(..) => size_of::<AtomicExtension>(),
                Extension::Rendezvous(_) => size_of::<RendezvousExtension>(),
            }
    }

    #[inline(always)]
    pub fn message(&self, handle: Handle) -> Message {
        Message {
            handle,
            offset: 0,
            length: self.length(),
            next_header: self.header.format.next_header(),
            header_size: self.header_size() as u8,
            has_payload: !self.is_read(),
            awaited: self.report.flags.contains(TxFlags::COMPLETION)
                || !self.report.counter.is_none(),
        }
    }

    /// All of it, for packets that no PDC cuts. `key` is its own.
    pub fn chunk(&self, key: OpKey) -> Chunk {
        Chunk {
            handle: Owner::Op(key).into(),
            offset: 0,
            length: self.length(),
            last: true,
            abandoned: false,
        }
    }

    /// Adds the SES headers and the payload to some of its packets, and sends them.
    #[inline(always)]
    pub fn fill(
        &self,
        burst: &OutgoingPackets<'_, impl DeliveryHeader>,
        sink: &mut impl BurstSink,
    ) {
        // A read request is sent as it is even so, since data may already be on its way.
        let is_void = burst.chunk.abandoned || (self.voided && !self.is_read());
        let segments;
        let range = burst.payload_range();
        let payload = match &self.payload {
            _ if is_void || self.is_read() => Payload::Bytes(&[]),
            LocalData::Inline(bytes) => Payload::Bytes(&bytes[range]),
            LocalData::Memory(memory) => {
                segments = memory.slice(range.start as u64, range.len());
                Payload::Memory {
                    owner: self.report.context,
                    memory: &segments,
                    transfer: TransferId(burst.chunk.handle),
                    is_posted: true,
                }
            }
        };
        let header_size = if is_void {
            self.header.format.size()
        } else {
            self.header_size()
        };
        fill(burst, payload, header_size, sink, |chunk, into| {
            self.write_header(chunk, is_void, into)
        });
    }

    #[inline(always)]
    fn write_header(&self, chunk: Chunk, is_void: bool, into: &mut [u8]) {
        let (mut header, (into, extension)) =
            (self.header, into.split_at_mut(self.header.format.size()));
        header.flags.set(RequestFlags::EOM, chunk.last);
        header.flags.set(RequestFlags::SOM, chunk.offset == 0);
        (header.message_offset, header.payload_length) = (chunk.offset, chunk.length as u16);
        if is_void {
            return self.void_header(header, chunk).emit(into);
        } else if self.is_read() {
            // Payload sizes differ from route to route, so the target cannot infer this.
            header.header_data = u64::from(chunk.length) << 32;
        }
        header.emit(into);
        match self.extension {
            Extension::None => {}
            Extension::Atomic(AtomicOp(opcode), Datatype(datatype)) => {
                let atomic = AtomicExtension {
                    opcode,
                    datatype,
                    ..Default::default()
                };
                extension.copy_from_slice(atomic.as_bytes());
            }
            Extension::Rendezvous(eager_length) => {
                extension.copy_from_slice(self.rendezvous_extension(eager_length).as_bytes())
            }
        }
    }

    /// The header of a packet whose bytes are given up.
    #[cold]
    fn void_header(&self, mut header: RequestHeader, chunk: Chunk) -> RequestHeader {
        if header.format.is_short() {
            (header.opcode, header.match_bits, header.request_length) = (Opcode::NO_OP, 0, 0);
            return header;
        }
        header.opcode = Opcode::MSG_ERROR;
        header.flags.remove(RequestFlags::SOM);
        if chunk.abandoned {
            header.payload_length = 0;
        }
        // Without the extension, only this tells where the eager part ends.
        if let Extension::Rendezvous(eager_length) = self.extension {
            header.request_length = eager_length;
        }
        header
    }

    pub fn completion(&self, kind: CompletionKind) -> Completion {
        let (tag, flags) = match self.opcode().is_tagged() {
            true => (self.header.match_bits, CompletionFlags::TAGGED),
            false => (0, CompletionFlags::empty()),
        };
        Completion {
            cookie: self.report.cookie,
            tag,
            length: self.report.length,
            endpoint: self.report.endpoint,
            status: self.status,
            flags,
            kind,
            return_code: self.return_code.0,
            ..Completion::default()
        }
    }
}
