//! A request packet, checked against itself.

use uet_pds::{Followers, Path, Verdict};
use uet_regmap::address::{ABSOLUTE_INITIATOR, EndpointAddress, HPC_INITIATOR};
use uet_regmap::completion::CompletionFlags;
use uet_regmap::ids::{JobId, MemoryKey};
use uet_wire::ses::{
    AtomicExtension, Format, Opcode, RendezvousExtension, RequestFlags, RequestHeader, ReturnCode,
    is_moved,
};
use uet_wire::{Psn, split};
use zerocopy::{FromBytes, IntoBytes};

use super::receive::Slot;
use super::response::Addressee;
use crate::Name;
use crate::objects::endpoint::Credentials;

#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    pub header: RequestHeader,
    /// The packet from its header on.
    bytes: &'a [u8],
    /// What lies between the header and the payload.
    extension: &'a [u8],
    pub payload: &'a [u8],
    pub path: &'a Path,
    /// The bytes of the message that the packet stands for: `span` from `offset`.
    pub offset: u32,
    pub span: u32,
    /// The whole message's, or the eager part's of a rendezvous send.
    pub length: u32,
    is_void: bool,
}

/// Whether a NIC like this one has sent it. An older release and a small header cannot say so.
pub(crate) fn is_ours(header: &RequestHeader) -> bool {
    header.initiator & HPC_INITIATOR != 0
}

impl<'a> Request<'a> {
    /// None if the packet contradicts itself. `read_size` gives the bytes that the first packet of
    /// a long read asks for, should it not say.
    #[inline(always)]
    pub fn parse(
        format: Format,
        bytes: &'a [u8],
        path: &'a Path,
        read_size: impl FnOnce() -> u16,
    ) -> Option<Self> {
        let (header, rest) = RequestHeader::parse(format, bytes).ok()?;
        let (opcode, offset, mut length) = (
            header.opcode,
            header.message_offset,
            header.message_length(),
        );
        let (first, last) = (header.has(RequestFlags::SOM), header.has(RequestFlags::EOM));
        let (extension, payload) = match opcode {
            _ if opcode.is_atomic() => rest.split_at_checked(size_of::<AtomicExtension>())?,
            Opcode::RENDEZVOUS_SEND | Opcode::RENDEZVOUS_TSEND => {
                let (extension, payload) = split::<RendezvousExtension>(rest).ok()?;
                length = Some(extension.eager_length.get()).filter(|&eager| eager <= length)?;
                (extension.as_bytes(), payload)
            }
            _ => rest.split_at(0),
        };
        let left = length.checked_sub(offset)?;
        let mut is_void = opcode == Opcode::MSG_ERROR || header.has(RequestFlags::INITIATOR_ERROR);
        let mut span = match (opcode, first) {
            (Opcode::READ | Opcode::MSG_ERROR, _) if last => left,
            (Opcode::READ, true) => match (header.header_data >> 32) as u16 {
                0 => read_size().into(),
                stated => stated.into(),
            },
            (Opcode::READ, false) if header.payload_length == 0 => read_size().into(),
            (Opcode::READ | Opcode::MSG_ERROR, false) => header.payload_length.into(),
            (_, false) if usize::from(header.payload_length) != payload.len() => return None,
            _ => payload.len() as u32,
        };
        // A sender that has been told to stop ends its message early.
        if last && span < left && !first && opcode.can_be_deferred() {
            (span, is_void) = (left, true);
        }
        let consistent = span <= left && last == (span == left) && (span > 0 || length == 0);
        (consistent && (!format.is_short() || (first && last))).then_some(Self {
            header,
            bytes,
            extension,
            payload,
            path,
            offset,
            span,
            length,
            is_void,
        })
    }

    /// Shows `visit` this packet's PSN, offset and payload, and then those of the followers that
    /// differ from it only in lying further on. They come off the bytes `remaining` of the message,
    /// and leave at least one.
    #[inline(always)]
    pub fn for_each_part<'p: 'a>(
        &self,
        later: &mut Followers<impl Iterator<Item = &'p [u8]> + Clone>,
        remaining: &mut u32,
        mut visit: impl FnMut(Psn, u32, &'a [u8]),
    ) {
        let (mut offset, mut payload) = (self.offset, self.payload);
        let mut left = if offset == 0 {
            0
        } else {
            (self.length - offset - self.span).min(*remaining)
        };
        loop {
            visit(later.psn(), offset, payload);
            if left <= self.span {
                break;
            }
            let next = later.next_if(
                #[inline(always)]
                |bytes| {
                    let next = bytes.get(Format::Standard.size() + self.extension.len()..)?;
                    (next.len() == self.payload.len()
                        && is_moved(bytes, self.bytes, offset + self.span))
                    .then_some(next)
                },
            );
            let Some(next) = next else {
                break;
            };
            (offset, payload, left) = (offset + self.span, next, left - self.span);
        }
        *remaining -= offset - self.offset;
    }

    pub fn opcode(&self) -> Opcode {
        self.header.opcode
    }

    /// Whether its format may have its opcode and flags.
    #[inline]
    pub fn suits_format(&self) -> bool {
        (self.header.format).carries(self.opcode(), self.header.flags)
    }

    pub fn atomic(&self) -> Option<&'a AtomicExtension> {
        AtomicExtension::ref_from_bytes(self.extension).ok()
    }

    pub fn rendezvous(&self) -> Option<&'a RendezvousExtension> {
        RendezvousExtension::ref_from_bytes(self.extension).ok()
    }

    /// Whether the message has no other packet.
    pub fn is_whole(&self) -> bool {
        self.span == self.length
    }

    /// Whether the initiator gave these bytes up.
    pub fn is_void(&self) -> bool {
        self.is_void
    }

    pub fn job(&self) -> JobId {
        JobId(self.header.job_id)
    }

    /// The keys that it may mean. A small header does not say whether its key is idempotent-safe.
    #[inline]
    pub fn keys(&self) -> (MemoryKey, Option<MemoryKey>) {
        let optimized = MemoryKey::OPTIMIZED | u64::from(self.header.index);
        match self.header.format {
            Format::Small => (
                MemoryKey(optimized),
                Some(MemoryKey(optimized | MemoryKey::IDEMPOTENT_SAFE)),
            ),
            _ => (MemoryKey(self.header.match_bits), None),
        }
    }

    pub fn credentials(&self) -> Credentials {
        Credentials {
            job: self.job(),
            relative: self.header.has(RequestFlags::RELATIVE),
        }
    }

    pub fn target(&self) -> Name {
        Name {
            port: self.path.local,
            pid: self.header.pid,
            index: self.header.index,
        }
    }

    #[inline(always)]
    pub fn source(&self) -> EndpointAddress {
        EndpointAddress::of_initiator(self.path.remote, self.header.initiator)
    }

    /// What a completion says about [`Self::source`].
    #[inline]
    pub fn source_flags(&self) -> CompletionFlags {
        let (mut flags, has) = (CompletionFlags::SOURCE, |bit| {
            self.header.initiator & bit != 0
        });
        flags.set(CompletionFlags::ABSOLUTE_SOURCE, has(ABSOLUTE_INITIATOR));
        flags.set(CompletionFlags::HPC_SOURCE, has(HPC_INITIATOR));
        flags
    }

    #[inline]
    pub fn addressee(&self) -> Addressee {
        Addressee::of(&self.header)
    }

    #[inline]
    pub fn accepted(&self) -> Verdict {
        Verdict::Default(Some(self.addressee().success(self.length)))
    }

    /// The length to report for a send of which `slot` takes only a part. Only a plain one is
    /// told that it takes none, since the sender of another would then wait to be asked.
    #[inline]
    pub(super) fn truncation(&self, slot: Slot) -> Option<u32> {
        let is_plain = || matches!(self.opcode(), Opcode::SEND | Opcode::TAGGED_SEND);
        (slot.length < self.length && (slot.length > 0 || is_plain())).then_some(slot.length)
    }

    pub fn refused(&self, code: ReturnCode) -> Verdict {
        Verdict::Guaranteed(self.addressee().guaranteed_refusal(code))
    }
}
