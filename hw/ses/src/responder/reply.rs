//! Read data on its way back. It is not copied: each packet, resent or not, reads the region.

use uet_pds::{Chunk, DeliveryHeader, Message, OutgoingPackets, PathLimits, PdcHandle, Pds};

use uet_wire::pds::NextHeader;
use uet_wire::ses::{DataResponse, RequestStart, ResponseOpcode, ResponseStart, ReturnCode};

use zerocopy::IntoBytes;

use super::access::Grant;
use crate::dispatch::{EventContext, Owner};
use crate::host::fill;
use crate::objects::Objects;
use crate::table::{Table, key};
use crate::{BurstSink, HostAccess, MIN_PAYLOAD, Payload, TransferId};

/// Reads in progress, over all peers.
const MAX_REPLIES: usize = 1 << 17;
/// Separate ranges of read data that may wait on one PDC.
const MAX_BACKLOG: usize = 4096;

key! {
    /// A read that is being answered.
    pub(crate) struct ReplyKey;
}

struct Reply {
    /// Or why the rest of the read is refused.
    grant: Result<Grant, ReturnCode>,
    pdc: PdcHandle,
    request: RequestStart,
    /// Bytes that the initiator has neither acknowledged nor given up.
    outstanding: u32,
    /// More requests may come for it.
    open: bool,
    abandoned: bool,
}

impl Reply {
    #[inline]
    fn header(&self, chunk: Chunk) -> DataResponse {
        match &self.grant {
            Ok(grant) => DataResponse::new(
                &self.request,
                chunk.offset,
                chunk.length as u16,
                grant.length,
            ),
            Err(code) => DataResponse {
                start: ResponseStart::new(ResponseOpcode::WITH_DATA, *code),
                ..DataResponse::new(&self.request, chunk.offset, 0, chunk.length)
            },
        }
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
        backlog < MAX_BACKLOG && (backlog == 0 || self.table.len() < MAX_REPLIES)
    }

    pub fn open(&mut self, grant: Grant, pdc: PdcHandle, request: RequestStart) -> ReplyKey {
        self.table.insert(Reply {
            grant: Ok(grant),
            pdc,
            request,
            outstanding: grant.length,
            open: true,
            abandoned: false,
        })
    }

    #[inline]
    pub fn request(&mut self, objects: &Objects, key: ReplyKey, offset: u32, length: u32) {
        let handle = Owner::Reply(key).into();
        if let Some((_, last)) = self.queued.last_mut()
            && (last.handle, last.offset + last.length) == (handle, offset)
        {
            return last.length += length;
        }
        let message = Message {
            handle,
            offset,
            length,
            next_header: NextHeader::RESPONSE_DATA,
            header_size: size_of::<DataResponse>() as u8,
            has_payload: true,
            awaited: self.table[key]
                .grant
                .is_ok_and(|grant| grant.has_events(objects)),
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
    pub fn close(&mut self, objects: &mut Objects, key: ReplyKey) {
        self.table[key].open = false;
        self.on_acknowledged(objects, key, 0);
    }

    /// A read counts only once its data is acknowledged: until then it may be read again.
    pub fn on_acknowledged(&mut self, objects: &mut Objects, key: ReplyKey, length: u32) {
        let reply = &mut self.table[key];
        reply.outstanding -= length;
        if reply.outstanding == 0
            && !reply.open
            && let Reply {
                grant: Ok(grant),
                abandoned: false,
                ..
            } = self.table.remove(key)
        {
            grant.announce(objects);
        }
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

    pub fn is_refused(&self, key: ReplyKey) -> bool {
        self.table[key].grant.is_err()
    }

    /// Adds the SES headers and the data to some of a reply's packets, and sends them.
    pub fn fill(
        &self,
        objects: &Objects,
        key: ReplyKey,
        burst: &OutgoingPackets<'_, impl DeliveryHeader>,
        sink: &mut impl BurstSink,
    ) {
        let (reply, range) = (&self.table[key], burst.payload_range());
        let data = reply.grant.as_ref().map(|grant| {
            let (region, offset) = (
                &objects.regions.table[grant.region],
                grant.offset + range.start as u64,
            );
            (region.context, region.memory.slice(offset, range.len()))
        });
        let payload = match &data {
            Ok((owner, memory)) => Payload::Memory {
                owner: *owner,
                memory,
                transfer: TransferId(burst.chunk.handle),
                is_posted: false,
            },
            Err(_) => Payload::Bytes(&[]),
        };
        fill(
            burst,
            payload,
            size_of::<DataResponse>(),
            sink,
            |chunk, into| into.copy_from_slice(reply.header(chunk).as_bytes()),
        );
    }

    /// Returns whether the read had not been refused before.
    pub fn on_memory_fault(&mut self, key: ReplyKey) -> bool {
        let reply = self.table.get_mut(key).filter(|reply| reply.grant.is_ok());
        reply
            .map(|reply| reply.grant = Err(ReturnCode::AT_INVALID))
            .is_some()
    }

    pub fn revoke(&mut self, select: impl Fn(&Grant) -> bool, code: ReturnCode) {
        if self.table.is_empty() {
            return;
        }
        for reply in self
            .table
            .values_mut()
            .filter(|reply| reply.grant.as_ref().is_ok_and(&select))
        {
            reply.grant = Err(code);
        }
    }

    pub fn on_closed(&mut self, pdc: PdcHandle) {
        if self.table.is_empty() {
            return;
        }
        self.queued.retain(|(on, _)| *on != pdc);
        for key in self.table.select(|reply| reply.pdc == pdc) {
            self.table.remove(key);
        }
    }
}
