//! Read data on its way back. It is not copied: each packet, resent or not, reads the region or
//! the send.

use uet_pds::{DeliveryHeader, Message, OutgoingPackets, PathLimits, PdcHandle, Pds};

use uet_regmap::status::Status;
use uet_wire::Psn;
use uet_wire::ses::{ReturnCode, SendKey};

use super::access::Grant;
use super::request::Request;
use super::response::{Addressee, DataHeader};
use super::{Placement, Rejection};
use crate::dispatch::{EventContext, Owner};
use crate::host::fill;
use crate::initiator::{Initiator, SendGrant};
use crate::objects::Objects;
use crate::table::{Table, key};
use crate::{BurstSink, HostAccess, MAX_PAYLOAD, MIN_PAYLOAD, Payload, TransferId};

/// Reads in progress, over all peers.
const MAX_REPLIES: usize = 1 << 17;
/// Separate ranges of read data that may wait on one PDC.
const MAX_BACKLOG: usize = 4096;

key! {
    /// A read that is being answered.
    pub(crate) struct ReplyKey;
}

/// Where the data of a read comes from.
#[derive(Clone, Copy)]
enum Source {
    Region(Grant),
    Send(SendGrant),
    /// The rest of the read is refused.
    Revoked(ReturnCode),
}

struct Reply {
    source: Source,
    length: u32,
    pdc: PdcHandle,
    addressee: Addressee,
    /// That of its first request.
    psn: Psn,
    /// Bytes that the initiator has neither acknowledged nor given up.
    outstanding: u32,
    /// More requests may come for it.
    open: bool,
    abandoned: bool,
}

impl Reply {
    #[inline]
    fn header(&self, offset: u32, length: u32, refusal: Option<ReturnCode>) -> DataHeader {
        let (code, carried, total) = match refusal {
            None => (ReturnCode::OK, length as u16, self.length),
            Some(code) => (code, 0, length),
        };
        (self.addressee).data_header(self.psn, code, (offset, carried), total)
    }
}

#[derive(Default)]
pub(crate) struct Replies {
    table: Table<ReplyKey, Reply>,
    /// Ranges of data to hand to their PDCs.
    queued: Vec<(PdcHandle, Message)>,
}

impl Replies {
    pub fn is_empty(&self) -> bool {
        self.table.is_empty()
    }

    pub fn has_room(&self, backlog: usize) -> bool {
        backlog < MAX_BACKLOG
            && (backlog == 0
                || (self.table.len() < MAX_REPLIES && self.table.admits(self.table.len())))
    }

    /// Checks a read, which names a region or one of the rendezvous sends of `sends`. Only one that
    /// `is_alone` has its data in its ACK, since the replies to a burst share their copies.
    pub(super) fn open(
        &mut self,
        objects: &Objects,
        sends: &mut Initiator,
        (pdc, psn): (PdcHandle, Psn),
        request: &Request<'_>,
        is_alone: bool,
    ) -> Result<Placement, Rejection> {
        // The answer to a short header is a single packet.
        if request.header.format.is_short() && request.length > MAX_PAYLOAD.into() {
            return Err(ReturnCode::UNSUPPORTED_SIZE.into());
        }
        let source = match SendKey(request.header.match_bits).token() {
            Some(token) => Source::Send(sends.open_read(token, request)?),
            None => match Grant::claim(objects, request)? {
                grant if is_alone && grant.is_short_read(objects, request) => {
                    return Ok(Placement::Access(grant));
                }
                grant => Source::Region(grant),
            },
        };
        Ok(Placement::Read(self.table.insert(Reply {
            source,
            length: request.length,
            pdc,
            addressee: request.addressee(),
            psn,
            outstanding: request.length,
            open: true,
            abandoned: false,
        })))
    }

    #[inline]
    pub fn request(&mut self, objects: &Objects, key: ReplyKey, offset: u32, length: u32) {
        let handle = Owner::Reply(key).into();
        if let Some((_, last)) = self.queued.last_mut()
            && (last.handle, last.offset + last.length) == (handle, offset)
        {
            return last.length += length;
        }
        let header = self.table[key].header(0, 0, None);
        let message = Message {
            handle,
            offset,
            length,
            next_header: header.next_header(),
            header_size: header.bytes().len() as u8,
            has_payload: true,
            awaited: match &self.table[key].source {
                Source::Region(grant) => grant.has_events(objects),
                Source::Send(_) => true,
                Source::Revoked(_) => false,
            },
        };
        if length > 0 {
            self.queued.push((self.table[key].pdc, message));
        }
    }

    /// The initiator no longer wants `length` bytes.
    pub fn abandon(&mut self, key: ReplyKey, length: u32) {
        let reply = &mut self.table[key];
        reply.abandoned = true;
        reply.outstanding -= length;
    }

    /// Every request has come.
    pub fn close(&mut self, objects: &mut Objects, sends: &mut Initiator, key: ReplyKey) {
        self.table[key].open = false;
        self.on_acknowledged(objects, sends, key, 0);
    }

    /// A read counts only once its data is acknowledged: until then it may be read again.
    pub fn on_acknowledged(
        &mut self,
        objects: &mut Objects,
        sends: &mut Initiator,
        key: ReplyKey,
        length: u32,
    ) {
        let reply = &mut self.table[key];
        reply.outstanding -= length;
        if reply.outstanding > 0 || reply.open {
            return;
        }
        let reply = self.table.remove(key);
        match reply.source {
            Source::Region(grant) if !reply.abandoned => grant.announce(objects),
            Source::Send(grant) => {
                if reply.abandoned {
                    sends.on_read_abandoned(grant.op);
                }
                sends.on_read_end(objects, grant.op, Status::OK);
            }
            _ => {}
        }
    }

    pub fn pdc_of(&self, key: ReplyKey) -> Option<PdcHandle> {
        self.table.get(key).map(|reply| reply.pdc)
    }

    pub fn has_queued(&self) -> bool {
        !self.queued.is_empty()
    }

    pub fn submit(&mut self, cx: &mut EventContext<'_, impl HostAccess>, pds: &mut Pds) {
        for (pdc, message) in self.queued.drain(..) {
            if pds.payload_size(pdc) == 0 {
                let limits = cx.host.path_limits(&pds.path(pdc));
                pds.set_limits(pdc, limits.unwrap_or(PathLimits::lossy(MIN_PAYLOAD)));
            }
            pds.submit(cx.now, pdc, message);
        }
    }

    pub fn is_refused(&self, sends: &Initiator, key: ReplyKey) -> bool {
        match &self.table[key].source {
            Source::Region(_) => false,
            Source::Send(grant) => sends.readable(grant.op).is_err(),
            Source::Revoked(_) => true,
        }
    }

    /// Adds the SES headers and the data to some of a reply's packets, and sends them.
    pub fn fill(
        &self,
        objects: &Objects,
        sends: &Initiator,
        key: ReplyKey,
        burst: &OutgoingPackets<'_, impl DeliveryHeader>,
        sink: &mut impl BurstSink,
    ) {
        let (reply, range) = (&self.table[key], burst.payload_range());
        let (start, length) = (range.start as u64, range.len());
        let data = match &reply.source {
            Source::Region(grant) => {
                let region = &objects.regions.table[grant.region];
                Ok((
                    region.context,
                    region.memory.slice(grant.offset + start, length),
                ))
            }
            Source::Send(grant) => (sends.readable(grant.op))
                .map(|(owner, memory)| (owner, memory.slice(grant.offset + start, length))),
            Source::Revoked(code) => Err(*code),
        };
        let payload = match &data {
            Ok((owner, memory)) => Payload::Memory {
                owner: *owner,
                memory,
                transfer: TransferId(burst.chunk.handle),
                is_posted: matches!(reply.source, Source::Send(_)),
            },
            Err(_) => Payload::Bytes(&[]),
        };
        let refusal = data.as_ref().err().copied();
        fill(
            burst,
            payload,
            reply.header(0, 0, None).bytes().len(),
            sink,
            |chunk, into| {
                into.copy_from_slice(reply.header(chunk.offset, chunk.length, refusal).bytes())
            },
        );
    }

    /// Returns whether a region's read is now refused that was not before.
    pub fn on_memory_fault(&mut self, sends: &mut Initiator, key: ReplyKey) -> bool {
        match self.table.get_mut(key).map(|reply| &mut reply.source) {
            Some(source @ Source::Region(_)) => {
                *source = Source::Revoked(ReturnCode::AT_INVALID);
                return true;
            }
            Some(Source::Send(grant)) => sends.on_memory_fault(grant.op),
            _ => {}
        }
        false
    }

    pub fn revoke(&mut self, select: impl Fn(&Grant) -> bool, code: ReturnCode) {
        if self.table.is_empty() {
            return;
        }
        for reply in self.table.values_mut() {
            if matches!(&reply.source, Source::Region(grant) if select(grant)) {
                reply.source = Source::Revoked(code);
            }
        }
    }

    /// Drops the reads of a PDC. The sends that they were reading end with `status`.
    pub fn on_closed(
        &mut self,
        objects: &mut Objects,
        sends: &mut Initiator,
        pdc: PdcHandle,
        status: Status,
    ) {
        if self.table.is_empty() {
            return;
        }
        self.queued.retain(|(on, _)| *on != pdc);
        for key in self.table.select(|reply| reply.pdc == pdc) {
            if let Source::Send(grant) = self.table.remove(key).source {
                sends.on_read_end(objects, grant.op, status);
            }
        }
    }
}
