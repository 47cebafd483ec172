//! What targets and PDCs tell an operation.

use uet_pds::{Cause, Chunk, Path, PdcHandle, RetrySafety};
use uet_regmap::atomic::MAX_ELEMENT;
use uet_regmap::status::Status;
use uet_wire::pds::NextHeader;
use uet_wire::ses::{Header, Opcode, ResponseOpcode, ReturnCode};

use super::flow::Lane;
use super::op::{Extension, Op, Purpose, Stage};
use super::{Initiator, OpKey};
use crate::HostAccess;
use crate::atomic::swap_wire_order;
use crate::dispatch::{EventContext, status_of};
use crate::objects::Objects;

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
