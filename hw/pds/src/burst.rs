//! Consecutive packets of one PDC, on their way out or in. A single packet is a burst of one.

use std::ops::Range;

use uet_wire::pds::{CreditRequest, CreditTarget, Flags, Fragment, Request, Rudi, Uud};
use uet_wire::ses::Response;
use uet_wire::{Psn, split};
use zerocopy::{Immutable, IntoBytes, Unaligned};

use crate::receiver::Receiver;
use crate::reorder::ReorderBuffer;
use crate::{Chunk, Entropy, Path, Verdict};

/// The PDS header of a packet that has a payload. Only requests come in bursts of more than one.
pub trait DeliveryHeader: Copy + IntoBytes + Immutable {
    /// The header `index` packets later, with more flags.
    fn nth(self, _index: u32, _flags: Flags) -> Self {
        self
    }

    /// The bytes that it carries of a chunk that has `bytes`.
    fn payload(&self, bytes: Range<usize>) -> Range<usize> {
        bytes
    }
}

impl DeliveryHeader for Rudi {}
impl DeliveryHeader for Uud {}

impl DeliveryHeader for Request {
    #[inline]
    fn nth(self, index: u32, flags: Flags) -> Self {
        let prologue = self.prologue.with(flags);
        Self {
            prologue,
            ..self.after(index)
        }
    }
}

impl DeliveryHeader for CreditRequest {
    #[inline]
    fn nth(self, index: u32, flags: Flags) -> Self {
        let request = self.request.nth(index, flags);
        Self { request, ..self }
    }
}

#[derive(Clone, Copy, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct FragmentHeader<H>(pub H, pub Fragment);

impl<H: DeliveryHeader + Unaligned> DeliveryHeader for FragmentHeader<H> {
    fn payload(&self, bytes: Range<usize>) -> Range<usize> {
        let start = bytes.start + usize::from(self.1.index) * usize::from(Fragment::PAYLOAD);
        start..bytes.end.min(start + usize::from(Fragment::PAYLOAD))
    }
}

/// Packets of one message, to be sent.
#[derive(Clone, Copy, Debug)]
pub struct OutgoingPackets<'a, H> {
    pub path: &'a Path,
    pub entropy: Entropy,
    /// The first packet's header, and the flags that the last has besides.
    pub header: H,
    pub last_flags: Flags,
    pub count: u32,
    /// What they carry together.
    pub chunk: Chunk,
    /// The share of each but the last, which gets what is left.
    pub chunk_size: u32,
}

impl<'a, H: DeliveryHeader> OutgoingPackets<'a, H> {
    pub fn single(path: &'a Path, entropy: Entropy, header: H, chunk: Chunk) -> Self {
        Self {
            path,
            entropy,
            header,
            last_flags: Flags::empty(),
            count: 1,
            chunk,
            chunk_size: chunk.length,
        }
    }

    /// The bytes of the message that make up the payloads, if it has any.
    pub fn payload_range(&self) -> Range<usize> {
        let start = self.chunk.offset as usize;
        self.header
            .payload(start..start + self.chunk.length as usize)
    }

    /// One packet's PDS header and chunk.
    #[inline(always)]
    pub fn packet(&self, index: u32) -> (H, Chunk) {
        let flags = if index + 1 == self.count {
            self.last_flags
        } else {
            Flags::empty()
        };
        (
            self.header.nth(index, flags),
            self.chunk.part(index, self.chunk_size),
        )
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
    /// One of them, after the first, asked for an ACK.
    pub requests_ack: bool,
    /// The latest demand for credit after that of the first.
    pub demand: Option<CreditTarget>,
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

/// The packets that came after the one being judged, as far as they continue it.
pub struct Followers<I> {
    packets: I,
    first: Request,
    /// The packets taken so far, from `first` on, and the most that are new.
    count: u32,
    most: u32,
    bytes: u32,
    flags: Flags,
    demand: Option<CreditTarget>,
}

impl<'a, I: Iterator<Item = &'a [u8]> + Clone> Followers<I> {
    /// That of the last packet taken.
    #[inline(always)]
    pub fn psn(&self) -> Psn {
        self.first.psn() + (self.count - 1)
    }

    /// Whether the packet being judged is all that its burst has left, and the first to be judged.
    #[inline]
    pub fn is_alone(&self) -> bool {
        self.count == 1 && self.packets.clone().next().is_none()
    }

    /// Takes the next packet if `read` makes something of its body.
    #[inline(always)]
    pub fn next_if<T>(&mut self, read: impl FnOnce(&'a [u8]) -> Option<T>) -> Option<T> {
        let mut rest = self.packets.clone();
        let (header, mut body) = split::<Request>(rest.next()?).ok()?;
        if self.count >= self.most || !header.is_after(&self.first, self.count) {
            return None;
        }
        if header.has_credit_target() {
            let (demand, rest) = split(body).ok()?;
            (self.demand, body) = (Some(*demand), rest);
        }
        let value = read(body)?;
        self.packets = rest;
        self.count += 1;
        self.bytes += body.len() as u32;
        self.flags |= header.prologue.flags();
        Some(value)
    }
}

/// Packets that the upper layer sees for the first time: one request, and those that continue it.
pub struct IncomingPackets<'a, 'b, I> {
    pub(crate) request: &'b Request,
    pub(crate) body: &'a [u8],
    pub(crate) later: &'b mut I,
    pub(crate) receiver: &'b mut Receiver,
    pub(crate) reorder: &'b mut ReorderBuffer,
    pub(crate) outcome: Outcome,
}

impl<'a, I: Iterator<Item = &'a [u8]> + Clone> IncomingPackets<'a, '_, I> {
    /// Shows `judge` what follows each packet's PDS header, up to the first packet that counts as
    /// not received. Call it once. A default verdict also covers the followers that `judge` took;
    /// with any other it must take none.
    #[inline(always)]
    pub fn judge_each(&mut self, mut judge: impl FnMut(&'a [u8], &mut Followers<I>) -> Verdict) {
        let (receiver, outcome, mut body) = (&mut *self.receiver, &mut self.outcome, self.body);
        let mut later = Followers {
            packets: self.later.clone(),
            first: *self.request,
            count: 1,
            most: receiver.new_from(self.request.psn()),
            bytes: body.len() as u32,
            flags: Flags::empty(),
            demand: None,
        };
        loop {
            let psn = later.psn();
            let verdict = match receiver.may_store(psn, self.reorder) && !receiver.is_suspended {
                true => judge(body, &mut later),
                false => Verdict::Busy,
            };
            outcome.response = match verdict {
                Verdict::Default(Some(response)) => {
                    receiver.note_default(psn, later.psn(), response);
                    Some(response)
                }
                Verdict::Default(None) => None,
                Verdict::Guaranteed(response) => {
                    receiver.store(psn, response, self.reorder);
                    outcome.has_stored = true;
                    None
                }
                Verdict::Busy => break outcome.is_busy = true,
                Verdict::Malformed => break outcome.is_malformed = true,
            };
            (outcome.count, outcome.bytes) = (later.count, later.bytes);
            let Some(next) = later.next_if(Some) else {
                break;
            };
            body = next;
        }
        outcome.requests_ack = later.flags.contains(Flags::ACK_REQUEST);
        outcome.demand = later.demand;
        *self.later = later.packets;
    }

    /// Suspends the PDC before it has acknowledged these packets. See [`crate::Pds::resume`].
    pub fn suspend(&mut self) {
        self.receiver.is_suspended = true;
    }
}
