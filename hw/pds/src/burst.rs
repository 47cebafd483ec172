//! Consecutive packets of one PDC, on their way out or in. A single packet is a burst of one.

use std::ops::Range;

use uet_wire::Psn;
use uet_wire::pds::{Flags, Fragment, Request, Rudi, Uud};
use uet_wire::ses::Response;
use zerocopy::IntoBytes;

use crate::receiver::Receiver;
use crate::reorder::ReorderBuffer;
use crate::{Chunk, Entropy, Path, Verdict};

/// The PDS header of a burst's packets. Only requests come in bursts of more than one.
#[derive(Clone, Copy, Debug)]
pub enum DeliveryHeader {
    /// The first packet's header, and the flags that the last has besides.
    Request(Request, Flags),
    Fragment(Request, Fragment),
    Rudi(Rudi),
    Uud(Uud),
}

/// Packets of one message, to be sent.
#[derive(Clone, Copy, Debug)]
pub struct TxBurst<'a> {
    pub path: &'a Path,
    pub entropy: Entropy,
    pub header: DeliveryHeader,
    pub count: u32,
    /// What they carry together.
    pub chunk: Chunk,
    /// The share of each but the last, which gets what is left.
    pub chunk_size: u32,
}

impl<'a> TxBurst<'a> {
    pub fn single(path: &'a Path, entropy: Entropy, header: DeliveryHeader, chunk: Chunk) -> Self {
        Self {
            path,
            entropy,
            header,
            count: 1,
            chunk,
            chunk_size: chunk.length,
        }
    }

    #[inline]
    pub fn header_size(&self) -> usize {
        match self.header {
            DeliveryHeader::Request(..) => size_of::<Request>(),
            DeliveryHeader::Fragment(..) => size_of::<Request>() + size_of::<Fragment>(),
            DeliveryHeader::Rudi(_) => size_of::<Rudi>(),
            DeliveryHeader::Uud(_) => size_of::<Uud>(),
        }
    }

    /// The bytes of the message that make up the payloads, if it has any.
    #[inline]
    pub fn payload_range(&self) -> Range<usize> {
        let (start, end) = (
            self.chunk.offset as usize,
            self.chunk.offset as usize + self.chunk.length as usize,
        );
        let DeliveryHeader::Fragment(_, fragment) = self.header else {
            return start..end;
        };
        let start = start + usize::from(fragment.index) * usize::from(Fragment::PAYLOAD);
        start..end.min(start + usize::from(Fragment::PAYLOAD))
    }

    /// Fills `into`, of [`Self::header_size`] bytes, for one packet. Returns that packet's chunk.
    #[inline]
    pub fn write_header(&self, index: u32, into: &mut [u8]) -> Chunk {
        match &self.header {
            DeliveryHeader::Request(first, last_flags) => {
                let mut header = first.after(index);
                if index + 1 == self.count {
                    header.prologue = header.prologue.with(*last_flags);
                }
                into.copy_from_slice(header.as_bytes());
            }
            DeliveryHeader::Fragment(request, fragment) => {
                into[..size_of::<Request>()].copy_from_slice(request.as_bytes());
                into[size_of::<Request>()..].copy_from_slice(fragment.as_bytes());
            }
            DeliveryHeader::Rudi(rudi) => into.copy_from_slice(rudi.as_bytes()),
            DeliveryHeader::Uud(uud) => into.copy_from_slice(uud.as_bytes()),
        }
        self.chunk.part(index, self.chunk_size)
    }
}

impl Chunk {
    /// One of the parts that result from cutting it after every `size` bytes.
    #[inline]
    pub fn part(self, index: u32, size: u32) -> Self {
        let left = self.length - index * size;
        Self {
            offset: self.offset + index * size,
            length: left.min(size),
            last: self.last && left <= size,
            ..self
        }
    }
}

/// What the upper layer made of a burst.
#[derive(Default)]
pub(crate) struct Outcome {
    /// The leading packets that count as received, and the size of their bodies together.
    pub count: u32,
    pub bytes: u32,
    /// The default response to the last of them.
    pub response: Option<Response>,
    pub has_stored: bool,
    /// The packet after them found no room, or made no sense.
    pub is_busy: bool,
    pub is_malformed: bool,
}

impl Outcome {
    /// One packet was received, and has no response.
    pub fn one(body: &[u8]) -> Self {
        Self {
            count: 1,
            bytes: body.len() as u32,
            ..Self::default()
        }
    }
}

/// Packets that the upper layer sees for the first time.
pub struct RxBurst<'a, I> {
    pub(crate) psn: Psn,
    pub(crate) bodies: I,
    pub(crate) receiver: &'a mut Receiver,
    pub(crate) reorder: &'a mut ReorderBuffer,
    pub(crate) outcome: Outcome,
}

impl<'a, I: Iterator<Item = &'a [u8]>> RxBurst<'_, I> {
    /// Shows `judge` each packet's PSN and what follows its PDS header, up to the first packet
    /// that counts as not received. Call it once.
    #[inline]
    pub fn judge_each(&mut self, mut judge: impl FnMut(Psn, &'a [u8]) -> Verdict) {
        let (receiver, outcome) = (&mut *self.receiver, &mut self.outcome);
        for body in &mut self.bodies {
            let psn = self.psn + outcome.count;
            if !receiver.may_store(psn, self.reorder) {
                return outcome.is_busy = true;
            }
            outcome.response = match judge(psn, body) {
                Verdict::Default(response) => response.inspect(|&r| receiver.note_default(psn, r)),
                Verdict::Guaranteed(response) => {
                    receiver.store(psn, response, self.reorder);
                    outcome.has_stored = true;
                    None
                }
                Verdict::Busy => return outcome.is_busy = true,
                Verdict::Malformed => return outcome.is_malformed = true,
            };
            outcome.count += 1;
            outcome.bytes += body.len() as u32;
        }
    }
}
