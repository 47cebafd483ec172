//! What targets and PDCs tell an operation.

use uet_pds::{Cause, Chunk, Followers, Path, PdcHandle, RetrySafety, Verdict};
use uet_regmap::atomic::MAX_ELEMENT;
use uet_regmap::status::Status;
use uet_wire::pds::NextHeader;
use uet_wire::ses::{DataResponse, Header, Opcode, ResponseOpcode, ReturnCode, SmallDataResponse};
use uet_wire::{MessageId, Psn, split};

use super::flow::Lane;
use super::op::{Extension, LocalData, Op, Purpose, Stage};
use super::{Initiator, OpKey};
use crate::HostAccess;
use crate::atomic::swap_wire_order;
use crate::dispatch::{EventContext, status_of};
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
    pub(super) fn refuse(&mut self, code: ReturnCode) {
        if self.status == Status::OK {
            (self.status, self.return_code) = (Status::REFUSED, code);
        }
    }

    /// The bytes of this read that the request packets in `chunk` ask for.
    fn asked_by(&self, chunk: Chunk) -> u32 {
        match self.asks_at_once() {
            true => self.length(),
            false => chunk.length,
        }
    }

    /// None unless the packet can be one of this read.
    #[inline(always)]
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
    fn place_read_data(&mut self, host: &mut impl HostAccess, offset: u32, data: &[u8]) {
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

    fn place_fetched(&mut self, host: &mut impl HostAccess, data: &[u8]) {
        let (Extension::Atomic(_, datatype), true) =
            (self.extension, data.len() as u64 == self.result.length)
        else {
            return self.refuse(ReturnCode::AMO_UNSUPPORTED_SIZE);
        };
        let mut value = [0; MAX_ELEMENT];
        let value = &mut value[..data.len()];
        value.copy_from_slice(data);
        swap_wire_order(datatype, value);
        self.unread = 0;
        if !self.voided
            && host
                .write_posted(self.report.context, &self.result, value)
                .is_err()
        {
            self.fail(Status::LOCAL_FAULT);
        }
    }
}

impl Initiator {
    pub fn on_response(
        &mut self,
        host: &mut impl HostAccess,
        key: OpKey,
        chunk: Chunk,
        next: NextHeader,
        body: &[u8],
    ) {
        let op = &mut self.ops[key];
        let asked = op.asked_by(chunk);
        let (start, data) = match Header::parse(next, body) {
            Ok((Header::Response(response), _)) => {
                let (start, code) = (response.start, response.start.return_code());
                // An empty message that found its receive has the same answer, on the expected list.
                let kept_nothing = (start.opcode(), code.is_success())
                    == (ResponseOpcode::RESPONSE, true)
                    && response.modified_length.get() == 0
                    && (start.list() == 1 || op.length() > 0);
                op.deferral.deferred |= kept_nothing && op.deferral.token != 0;
                if code == ReturnCode::BAD_GENERATION && op.status == Status::OK {
                    op.header.ri_generation = response.ri_generation;
                }
                if op.purpose == Purpose::Query {
                    op.report.length = response.modified_length.get();
                }
                (response.start, None)
            }
            Ok((Header::Data(response), data)) => (response.start, Some(data)),
            Ok((Header::SmallData(response), data)) => (response.start, Some(data)),
            _ => (
                uet_wire::ses::ResponseStart::new(Default::default(), ReturnCode::UNCOR),
                None,
            ),
        };
        match (op.opcode(), data) {
            _ if chunk.abandoned => return,
            _ if !start.return_code().is_success() => op.refuse(start.return_code()),
            (opcode, Some(data)) if opcode.fetches() => op.place_fetched(host, data),
            (Opcode::READ, Some(data)) if data.len() == asked as usize => {
                op.place_read_data(host, chunk.offset, data);
            }
            (Opcode::READ, Some(_)) => op.refuse(ReturnCode::UNSUPPORTED_SIZE),
            _ => return,
        }
        if op.is_read() {
            op.unread = op.unread.saturating_sub(asked);
        }
    }

    #[inline(always)]
    pub fn on_acknowledged(
        &mut self,
        cx: &mut EventContext<'_, impl HostAccess>,
        key: OpKey,
        chunk: Chunk,
    ) {
        if !chunk.last {
            return;
        }
        let (op, objects) = (&mut self.ops[key], &mut *cx.objects);
        match op.opcode() {
            _ if op.is_turned_down() => self.back_off(cx.now, key),
            Opcode::READ => {
                if chunk.abandoned {
                    op.unread = op.unread.saturating_sub(op.asked_by(chunk));
                }
                op.stage = Stage::AwaitingData;
                self.finish_if_read(objects, key);
            }
            opcode if opcode.fetches() && op.unread > 0 => {
                op.refuse(ReturnCode::UNCOR);
                self.finish(objects, key);
            }
            _ if op.deferral.deferred && !op.deferral.restarted => self.on_deferred(objects, key),
            _ => self.finish(objects, key),
        }
    }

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

    fn forget_read(&mut self, key: OpKey) {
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

    pub fn on_failed(&mut self, objects: &mut Objects, key: OpKey, safety: RetrySafety) {
        self.forget_read(key);
        match safety {
            RetrySafety::NeverRan => self.relaunching.push(key),
            // Tokens make a second copy harmless, and the PDC may just have predated its peer.
            RetrySafety::Failed(Cause::Reset) if self.ops[key].lane() == Lane::Rendezvous => {
                self.relaunching.push(key)
            }
            RetrySafety::Failed(cause) => self.give_up(objects, key, cause),
        }
    }

    fn give_up(&mut self, objects: &mut Objects, key: OpKey, cause: Cause) {
        let (status, held) = (status_of(cause), &self.flows[self.ops[key].flow].held);
        // Operations behind fences would each wait out a timeout of their own.
        if cause == Cause::Silence
            && held
                .back()
                .is_some_and(|&last| self.ops[last].status == Status::OK)
        {
            held.iter()
                .for_each(|&waiting| self.ops[waiting].fail(status));
        }
        self.ops[key].fail(status);
        self.finish(objects, key);
    }

    /// Fails what waits, on no PDC, for a peer that the link has given up: deferred sends, and
    /// operations behind others.
    pub fn on_disconnected(&mut self, objects: &mut Objects, path: &Path, status: Status) {
        for (_, flow) in self
            .flows
            .iter()
            .filter(|(_, flow)| flow.path.ends() == *path)
        {
            flow.held
                .iter()
                .for_each(|&held| self.ops[held].fail(status));
        }
        let waits =
            |op: &Op| op.stage == Stage::AwaitingTarget && self.flows[op.flow].path.ends() == *path;
        for key in self.ops.select(waits) {
            self.ops[key].fail(status);
            self.finish(objects, key);
        }
    }

    pub fn expects(&self, pdc: PdcHandle) -> bool {
        self.pdcs
            .get(pdc.slot())
            .is_some_and(|used| used.is_some_and(|used| used.reads > 0))
    }

    pub fn on_closed(&mut self, objects: &mut Objects, pdc: PdcHandle, cause: Option<Cause>) {
        // They were posted before anything that has yet to be launched.
        self.relaunching
            .drain(..)
            .rev()
            .for_each(|key| self.launching.push_front(key));
        let Some(used) = self.pdcs.get_mut(pdc.slot()).and_then(Option::take) else {
            return;
        };
        if used.reads > 0 {
            let mut orphans: Vec<_> = self.reads.extract_if(|(on, _), _| *on == pdc).collect();
            // The map's order differs from run to run, and a seed must repeat.
            orphans.sort_unstable_by_key(|&((_, message), _)| message.0);
            for (_, key) in orphans {
                self.forget_psn(pdc, key);
                self.give_up(objects, key, cause.unwrap_or(Cause::Reset));
            }
        }
        self.flows[used.flow].on_closed(used.lane);
        if let Some(context) = objects.context_of(self.flows[used.flow].name.endpoint) {
            context.usage.pdcs -= 1;
        }
        self.forget_if_unused(used.flow);
    }
}
