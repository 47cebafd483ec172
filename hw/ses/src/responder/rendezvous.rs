//! Rendezvous at the target.
//!
//! An expected message has its eager part placed, and the rest read meanwhile. Of an unexpected one
//! only the header is kept, and all of it is read once a receive has matched.

use uet_pds::Path;
use uet_wire::ses::{RendezvousExtension, ReturnCode, SendKey};

use super::info::MessageInfo;
use super::message::{Body, MatchState, Message, MessageKey, admit};
use super::request::Request;
use super::{MAX_INBOUND, Placement, Rejection, Responder};
use crate::MIN_PAYLOAD;
use crate::initiator::{ControlRequest, ReadRequest};
use crate::objects::Objects;
use crate::scatter::Scatter;

/// Where the bytes of a message are, and how far they have come.
#[derive(Clone, Copy, Debug)]
pub(super) struct Rendezvous {
    path: Path,
    source: RendezvousExtension,
    /// The read, and any eager part that is being placed. Both write the receive's buffer, so the
    /// message outlasts both even if one fails.
    pub open_parts: u8,
    /// The open read fetches nothing. It only ends the send, after which the sender may be gone, so
    /// the receive neither waits for its answer nor fails with it.
    pub is_read_empty: bool,
}

impl Rendezvous {
    /// The name under which its sender asks after it, if it is a sender that does.
    pub fn name(&self) -> Option<(Path, u32)> {
        let token = SendKey(self.source.read_key.get()).token();
        token.map(|token| (self.path, token))
    }
}

impl Responder {
    /// As [`Self::begin_send`], for a rendezvous send.
    #[inline(never)]
    pub(super) fn begin_rendezvous(
        &mut self,
        objects: &mut Objects,
        request: &Request<'_>,
        is_overtaken: bool,
    ) -> Result<Placement, Rejection> {
        let ((id, matcher), length) = (admit(objects, request)?, request.header.message_length());
        let source = request.rendezvous().ok_or(ReturnCode::UNSUPPORTED_OP)?;
        // One multi-receive buffer could keep any number of reads open for such short ones.
        if length <= MIN_PAYLOAD.into() && self.messages.len() >= MAX_INBOUND {
            return Err(Rejection::Busy);
        }
        let mut rendezvous = Rendezvous {
            path: *request.path,
            source: *source,
            open_parts: 1,
            is_read_empty: false,
        };
        let name = rendezvous.name();
        if name.is_some_and(|name| self.deferred.contains_key(&name)) {
            return Err(Rejection::Busy);
        }
        let mut info = MessageInfo::of(request);
        info.length = length;
        let slot = self.find_slot(objects, matcher, &info);
        rendezvous.open_parts += u8::from(slot.is_some());
        rendezvous.is_read_empty = slot.is_some_and(|slot| slot.length <= request.length);
        let mut message = Message::new(id, info, slot, Body::Rendezvous(rendezvous));
        let (key, placement) = if slot.is_some() {
            let key = self.messages.insert(message);
            self.read_from(key, request.length);
            (key, Placement::Message(key))
        } else {
            message.charge(objects, request, 0, is_overtaken)?;
            self.counts.deferred += 1;
            (self.list(objects, message), Placement::Deferring)
        };
        self.deferred.extend(name.map(|name| (name, key)));
        Ok(placement)
    }

    /// Reads what a message's slot takes after the first `kept` bytes, or nothing if it has no slot.
    pub(super) fn read_from(&mut self, key: MessageKey, kept: u32) {
        let message = &mut self.messages[key];
        let Body::Rendezvous(Rendezvous { source, path, .. }) = message.body else {
            return;
        };
        let into = match message.state {
            MatchState::Matched(slot) if slot.length > kept => {
                let memory = &self.receives[slot.receive].memory;
                memory.part(slot.offset + u64::from(kept), (slot.length - kept) as usize)
            }
            _ => Scatter::default(),
        };
        self.requests.push(ControlRequest::Read(ReadRequest {
            message: key,
            endpoint: message.endpoint,
            sender: message.info.envelope.source,
            class: path.class,
            job: message.info.envelope.job,
            source,
            offset: kept,
            into,
        }));
    }
}
