//! Atomics on tagged receive buffers.
//!
//! One matches as a message that reaches to its last element would, and ends its receive. One that
//! fetches nothing is buffered until it is whole and has a receive. One that fetches cannot wait
//! here, so without a receive it is refused, and its sender tries again.

use uet_regmap::completion::CompletionFlags;
use uet_regmap::descriptor::MAX_INLINE;
use uet_regmap::status::Status;
use uet_wire::Psn;
use uet_wire::ses::ReturnCode;

use super::atomic::{Atomic, AtomicUnit, Place};
use super::info::MessageInfo;
use super::message::{Body, Message, admit};
use super::receive::{Receive, Slot};
use super::request::Request;
use super::{Placement, Rejection, Responder};
use crate::HostAccess;
use crate::dispatch::EventContext;

#[derive(Clone, Copy, Debug)]
pub(super) struct TaggedAtomic {
    atomic: Atomic,
    /// The bytes that it touches: `length` from `offset` of its slot.
    offset: u32,
    length: u16,
}

impl TaggedAtomic {
    fn check(request: &Request<'_>) -> Result<Self, ReturnCode> {
        let (atomic, _, length) = Atomic::check(request)?;
        if length as usize > MAX_INLINE {
            return Err(ReturnCode::AMO_UNSUPPORTED_SIZE);
        }
        let offset = u32::try_from(request.header.buffer_offset).ok();
        let offset = offset.filter(|offset| offset.checked_add(length).is_some());
        Ok(Self {
            atomic,
            offset: offset.ok_or(ReturnCode::BAD_ADDR)?,
            length: length as u16,
        })
    }

    fn end(self) -> u32 {
        self.offset + u32::from(self.length)
    }

    /// Returns the old values. A slot that is too short stays as it is.
    pub fn run<'a>(
        self,
        cx: &mut EventContext<'_, impl HostAccess>,
        unit: &'a mut AtomicUnit,
        (receive, slot): (&Receive, Slot),
        operands: &[u8],
    ) -> Result<&'a [u8], ReturnCode> {
        if slot.length < self.end() {
            return Err(ReturnCode::BAD_ADDR);
        }
        let place = Place {
            owner: receive.context,
            memory: &receive.memory,
            offset: slot.offset + u64::from(self.offset),
        };
        unit.run(
            (cx.host, &cx.objects.late.copies),
            self.atomic,
            &place,
            operands,
        )
    }
}

/// How the receive ends. Its length shows whether it was too short.
pub(super) fn status_of<T>(outcome: &Result<T, ReturnCode>) -> Status {
    match outcome {
        Ok(_) | Err(ReturnCode::BAD_ADDR) => Status::OK,
        Err(_) => Status::LOCAL_FAULT,
    }
}

impl Responder {
    /// As [`Self::begin_send`], for the tagged atomic whose packet has `psn`.
    #[inline(never)]
    pub(super) fn begin_tagged_atomic(
        &mut self,
        cx: &mut EventContext<'_, impl HostAccess>,
        request: &Request<'_>,
        psn: Psn,
        is_overtaken: bool,
    ) -> Result<Placement, Rejection> {
        let ((id, matcher), atomic) = (admit(cx.objects, request)?, TaggedAtomic::check(request)?);
        let mut info = MessageInfo::of(request);
        (info.length, info.flags) = (atomic.end(), info.flags | CompletionFlags::ATOMIC);
        let slot = self.find_slot(cx.objects, matcher, &info);
        if request.opcode().fetches() {
            let Some(slot) = slot else {
                return Ok(Placement::Refused(ReturnCode::NO_MATCH));
            };
            let buffer = (&self.receives[slot.receive], slot);
            let old = atomic.run(cx, &mut self.atomics, buffer, request.payload);
            let response = old.map(|old| request.addressee().with_data(psn, old));
            self.close_slot(cx.objects, slot, info.completion(id, status_of(&response)));
            return Ok(Placement::Answered(response?));
        }
        let mut message = Message::new(id, info, slot, Body::Placed);
        if slot.is_none() {
            message.charge(cx.objects, request, atomic.length.into(), is_overtaken)?;
        }
        message.body = Body::Buffered {
            bytes: self.buffers.take(atomic.length.into()),
            complete: false,
            disordered: false,
            atomic: Some(atomic),
        };
        Ok(Placement::Message(match slot {
            Some(_) => self.messages.insert(message),
            None => self.list(cx.objects, message),
        }))
    }
}
