//! A request packet, checked against itself.

use uet_pds::{Followers, GuaranteedResponse, Path, Verdict};
use uet_regmap::address::{ABSOLUTE_INITIATOR, EndpointAddress};
use uet_regmap::completion::CompletionFlags;
use uet_regmap::ids::JobId;
use uet_wire::pds::NextHeader;
use uet_wire::ses::{
    AtomicExtension, Opcode, RendezvousExtension, RequestFlags, RequestStart, Response,
    ResponseOpcode, ResponseStart, ReturnCode, StandardRequest,
};
use uet_wire::{MessageId, Psn, split};
use zerocopy::{FromBytes, IntoBytes};

use crate::Name;
use crate::objects::endpoint::Credentials;

#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    pub header: &'a StandardRequest,
    /// What lies between the header and the payload.
    extension: &'a [u8],
    pub payload: &'a [u8],
    pub path: &'a Path,
    /// The bytes of the message that the packet stands for: `span` from `offset`.
    pub offset: u32,
    pub span: u32,
    /// The whole message's, or the eager part's of a rendezvous send.
    pub length: u32,
}

impl<'a> Request<'a> {
    /// None if the packet contradicts itself. `read_size` gives the bytes that the first packet of
    /// a long read asks for, should it not say.
    #[inline(always)]
    pub fn parse(body: &'a [u8], path: &'a Path, read_size: impl FnOnce() -> u16) -> Option<Self> {
        let (header, rest) = split::<StandardRequest>(body).ok()?;
        let (opcode, last) = (header.start.opcode(), header.start.has(RequestFlags::EOM));
        let (offset, mut length) = (header.message_offset(), header.message_length());
        let (extension, payload) = match opcode {
            Opcode::ATOMIC | Opcode::FETCHING_ATOMIC => {
                rest.split_at_checked(size_of::<AtomicExtension>())?
            }
            Opcode::RENDEZVOUS_SEND | Opcode::RENDEZVOUS_TSEND => {
                let (extension, payload) = split::<RendezvousExtension>(rest).ok()?;
                length = Some(extension.eager_length.get()).filter(|&eager| eager <= length)?;
                (extension.as_bytes(), payload)
            }
            _ => rest.split_at(0),
        };
        let left = length.checked_sub(offset)?;
        let span = match (opcode, header.payload_length()) {
            (Opcode::READ | Opcode::MSG_ERROR, _) if last => left,
            (Opcode::READ | Opcode::MSG_ERROR, Some(stated)) => stated.into(),
            (Opcode::READ, None) => match (header.header_data.get() >> 32) as u16 {
                0 => read_size().into(),
                stated => stated.into(),
            },
            (_, Some(stated)) if usize::from(stated) != payload.len() => return None,
            _ => payload.len() as u32,
        };
        let consistent = span <= left && last == (span == left) && (span > 0 || length == 0);
        (consistent && header.start.version() == 0).then_some(Self {
            header,
            extension,
            payload,
            path,
            offset,
            span,
            length,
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
                |body| {
                    let (header, next) = split::<StandardRequest>(body).ok()?;
                    let next = next.get(self.extension.len()..)?;
                    (header.is_moved(self.header, offset + self.span)
                        && next.len() == self.payload.len())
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
        self.header.start.opcode()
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
        self.opcode() == Opcode::MSG_ERROR || self.header.start.has(RequestFlags::INITIATOR_ERROR)
    }

    pub fn message_id(&self) -> MessageId {
        self.header.start.message_id()
    }

    pub fn job(&self) -> JobId {
        JobId(self.header.start.job_id.get())
    }

    pub fn credentials(&self) -> Credentials {
        Credentials {
            job: self.job(),
            relative: self.header.start.has(RequestFlags::RELATIVE),
        }
    }

    pub fn target(&self) -> Name {
        Name {
            port: self.path.local,
            pid: self.header.start.pid(),
            index: self.header.start.index(),
        }
    }

    #[inline(always)]
    pub fn source(&self) -> EndpointAddress {
        EndpointAddress::of_initiator(self.path.remote, self.header.initiator.get())
    }

    /// What a completion says about [`Self::source`].
    pub fn source_flags(&self) -> CompletionFlags {
        match self.header.initiator.get() & ABSOLUTE_INITIATOR {
            0 => CompletionFlags::SOURCE,
            _ => CompletionFlags::SOURCE | CompletionFlags::ABSOLUTE_SOURCE,
        }
    }

    #[inline]
    pub fn accepted(&self) -> Verdict {
        let start = ResponseStart::new(ResponseOpcode::DEFAULT, ReturnCode::OK);
        Verdict::Default(Some(response(&self.header.start, start, self.length)))
    }

    /// Tells the sender that only the header was kept.
    pub fn deferred(&self) -> Verdict {
        let start = ResponseStart::new(ResponseOpcode::RESPONSE, ReturnCode::OK).on_overflow_list();
        Verdict::Guaranteed(guaranteed(&response(&self.header.start, start, 0)))
    }

    /// Success, with a `modified_length` that the sender must see.
    pub fn answered(&self, modified_length: u32) -> Verdict {
        let start = ResponseStart::new(ResponseOpcode::RESPONSE, ReturnCode::OK);
        Verdict::Guaranteed(guaranteed(&response(
            &self.header.start,
            start,
            modified_length,
        )))
    }

    pub fn refused(&self, code: ReturnCode) -> Verdict {
        Verdict::Guaranteed(refusal(&self.header.start, code))
    }
}

pub(super) fn response(
    request: &RequestStart,
    start: ResponseStart,
    modified_length: u32,
) -> Response {
    Response {
        start,
        message_id: request.message_id,
        ri_generation: 0,
        job_id: request.job_id,
        modified_length: modified_length.into(),
    }
}

fn guaranteed(response: &Response) -> GuaranteedResponse {
    GuaranteedResponse::new(NextHeader::RESPONSE, response.as_bytes(), &[])
}

pub(crate) fn refusal(request: &RequestStart, code: ReturnCode) -> GuaranteedResponse {
    guaranteed(&response(
        request,
        ResponseStart::new(ResponseOpcode::RESPONSE, code),
        0,
    ))
}
