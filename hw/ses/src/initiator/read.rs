//! The data of reads, which names its read by message id or, after a short header, by PSN.

use uet_pds::{Followers, PdcHandle, Verdict};
use uet_regmap::status::Status;
use uet_wire::pds::Request;
use uet_wire::ses::{DataResponse, SmallDataResponse};
use uet_wire::{MessageId, Psn, split};

use super::op::{LocalData, Op, Purpose, Stage};
use super::{Initiator, OpKey};
use crate::HostAccess;
use crate::dispatch::EventContext;
use crate::objects::Objects;

/// A packet of a read's data.
#[derive(Clone, Copy)]
pub(super) struct ReadData<'a> {
    header: &'a DataResponse,
    pub data: &'a [u8],
    /// The bytes of the read that it stands for. A refusal has no data.
    span: u32,
}

impl Op {
    fn parse_read_data<'a>(&self, body: &'a [u8]) -> Option<ReadData<'a>> {
        let (response, data) = split::<DataResponse>(body).ok()?;
        let span = match response.start.return_code().is_success() {
            true => data.len() as u32,
            false => response.modified_length.get(),
        };
        let fits = response.read_request_message_id == self.header.message_id.0
            && span <= self.unread
            && response.message_offset.get() <= self.length() - span;
        (fits && data.len() == response.payload_length().into()).then_some(ReadData {
            header: response,
            data,
            span,
        })
    }

    /// Takes `first`, and the packets of `later` that are for the same read.
    #[inline(always)]
    pub(super) fn take_read_data<'a>(
        &mut self,
        host: &mut impl HostAccess,
        first: ReadData<'a>,
        later: &mut Followers<impl Iterator<Item = &'a [u8]> + Clone>,
    ) {
        let mut next = Some(first);
        while let Some(ReadData { header, data, span }) = next {
            match header.start.return_code() {
                code if code.is_success() => {
                    self.place_read_data(host, header.message_offset.get(), data)
                }
                code => self.refuse(code),
            }
            self.unread -= span;
            next = later.next_if(
                #[inline(always)]
                |body| self.parse_read_data(body).filter(|_| self.unread > 0),
            );
        }
    }

    #[inline(always)]
    pub(super) fn place_read_data(&mut self, host: &mut impl HostAccess, offset: u32, data: &[u8]) {
        if let LocalData::Memory(memory) = &self.payload
            && !self.voided
            && memory
                .write_posted(host, self.report.context, offset.into(), data)
                .is_err()
        {
            self.voided = true;
            self.fail(Status::LOCAL_FAULT);
        }
    }
}

impl Initiator {
    /// Takes a packet of read data, and those of `later` that are for the same read.
    #[inline(always)]
    pub fn on_read_data<'a>(
        &mut self,
        cx: &mut EventContext<'_, impl HostAccess>,
        pdc: PdcHandle,
        body: &'a [u8],
        later: &mut Followers<impl Iterator<Item = &'a [u8]> + Clone>,
    ) -> Verdict {
        let id = split::<DataResponse>(body)
            .map(|(first, _)| MessageId(first.read_request_message_id.get()));
        let Some(&key) = id.ok().and_then(|id| self.reads.get(&(pdc, id))) else {
            return Verdict::Malformed;
        };
        let op = &mut self.ops[key];
        let Some(first) = op.parse_read_data(body) else {
            return Verdict::Malformed;
        };
        if op.purpose == Purpose::RendezvousRead {
            return self.on_rendezvous_data(cx, key, first, later);
        }
        op.take_read_data(&mut self.gather.before(cx.host, key), first, later);
        if self.gather.flush(cx.host, key).is_err() {
            self.on_memory_fault(key);
        }
        self.finish_if_read(cx.objects, key);
        Verdict::Default(None)
    }

    /// Takes all the data of a read that had a short header.
    #[inline(never)]
    pub fn on_small_read_data(
        &mut self,
        cx: &mut EventContext<'_, impl HostAccess>,
        pdc: PdcHandle,
        body: &[u8],
    ) -> Verdict {
        let Ok((header, data)) = split::<SmallDataResponse>(body) else {
            return Verdict::Malformed;
        };
        let Some(&key) = self
            .short_reads
            .get(&(pdc, Psn(header.original_request_psn.get())))
        else {
            return Verdict::Malformed;
        };
        let (op, code) = (&mut self.ops[key], header.start.return_code());
        let is_whole =
            data.len() == op.unread as usize && data.len() == header.payload_length().into();
        match code.is_success() {
            true if is_whole => op.place_read_data(cx.host, 0, data),
            true => return Verdict::Malformed,
            false => op.refuse(code),
        }
        op.unread = 0;
        self.finish_if_read(cx.objects, key);
        Verdict::Default(None)
    }

    /// A read keeps its message id until every byte is accounted for, even after an error, so
    /// that late data can never land in a later read's buffer.
    pub(super) fn finish_if_read(&mut self, objects: &mut Objects, key: OpKey) {
        let op = &self.ops[key];
        if op.stage == Stage::AwaitingData && op.unread == 0 {
            self.forget_read(key);
            self.finish(objects, key);
        }
    }

    pub(super) fn forget_read(&mut self, key: OpKey) {
        let op = &self.ops[key];
        let flow = &self.flows[op.flow];
        if op.is_read()
            && let Some(pdc) = flow.pdc(op.lane())
            && self.reads.remove(&(pdc, op.header.message_id)).is_some()
            && let Some(used) = &mut self.pdcs[pdc.slot()]
        {
            used.reads -= 1;
            self.forget_psn(pdc, key);
        }
    }

    /// Its PSN changes if a secure PDC starts again.
    #[inline(never)]
    pub(super) fn note_short_read(&mut self, key: OpKey, header: &[u8]) {
        if let (Some(pdc), Ok((request, _))) = (self.pdc_of(key), split::<Request>(header)) {
            self.forget_psn(pdc, key);
            self.ops[key].psn = Some(request.psn());
            self.short_reads.insert((pdc, request.psn()), key);
        }
    }

    pub(super) fn forget_psn(&mut self, pdc: PdcHandle, key: OpKey) {
        if let Some(psn) = self.ops[key].psn.take()
            && self.short_reads.get(&(pdc, psn)) == Some(&key)
        {
            self.short_reads.remove(&(pdc, psn));
        }
    }
}
