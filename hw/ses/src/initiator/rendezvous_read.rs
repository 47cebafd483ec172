//! The read with which a target fetches the rest of a rendezvous send.

use uet_pds::{Class, Followers, Verdict};
use uet_regmap::address::EndpointAddress;
use uet_regmap::ids::{EndpointId, JobId};
use uet_regmap::status::Status;
use uet_wire::ses::{Opcode, RendezvousExtension, SendKey, Tokens};

use super::control::{ControlOutcome, status_for_receive};
use super::op::{LocalData, Op, Purpose};
use super::read::ReadData;
use super::{Initiator, OpKey};
use crate::HostAccess;
use crate::dispatch::EventContext;
use crate::objects::Objects;
use crate::responder::MessageKey;
use crate::scatter::Scatter;
use crate::table::Key;

/// Each takes one of a PDC's message ids, so a flow's further reads wait their turn.
const MAX_OPEN_READS: u32 = 1 << 15;

/// The responder's wish to have the rest of a message.
#[derive(Clone, Debug)]
pub(crate) struct ReadRequest {
    pub message: MessageKey,
    pub endpoint: EndpointId,
    pub sender: EndpointAddress,
    /// That of the send, in which the data then comes.
    pub class: Class,
    pub job: JobId,
    pub source: RendezvousExtension,
    /// Where in the message to start, and the memory to fill. An empty read still ends the send.
    pub offset: u32,
    pub into: Scatter,
}

impl Op {
    /// Whether one packet asks for all of this read, which a sender with our own keys allows.
    pub(super) fn asks_at_once(&self) -> bool {
        self.purpose == Purpose::RendezvousRead && SendKey(self.header.match_bits).token().is_some()
    }

    /// Cuts a read off from its message and its memory, and returns what to tell the responder,
    /// unless that has been done. A read of no bytes still goes, since its sender waits for it.
    fn leave_message(&mut self) -> Option<ControlOutcome> {
        self.voided |= self.length() > 0;
        let number = std::mem::take(&mut self.report.cookie) as u32;
        (number != 0).then(|| ControlOutcome::Read {
            message: MessageKey::from_number(number),
            status: status_for_receive(self),
        })
    }
}

impl Initiator {
    pub(super) fn request_read(&mut self, objects: &Objects, request: ReadRequest) {
        let ReadRequest { source, .. } = request;
        let (id, sender) = (request.endpoint, (&request.sender, request.class));
        let purpose = Purpose::RendezvousRead;
        let mut op = self.control_to(objects, purpose, Opcode::READ, id, sender, request.job);
        op.header.ri_generation = source.ri_generation;
        (op.header.pid, op.header.index) = (source.pid(), source.index());
        op.header.match_bits = source.read_key.get();
        let address = source.read_offset.get().wrapping_add(request.offset.into());
        op.header.buffer_offset = address;
        op.header.request_length = request.into.length() as u32;
        op.payload = LocalData::Memory(request.into);
        op.report.cookie = request.message.number().into();

        let (flow, key) = (op.flow, self.ops.insert(op));
        self.flows[flow].rendezvous_reads += 1;
        match self.flows[flow].rendezvous_reads <= MAX_OPEN_READS {
            true => self.launching.push_back(key),
            false => self.queued_reads.entry(flow).or_default().push_back(key),
        }
    }

    /// Takes a packet of a rendezvous read, and those of `later` that are for the same read.
    #[inline(never)]
    pub(super) fn on_rendezvous_data<'a>(
        &mut self,
        cx: &mut EventContext<'_, impl HostAccess>,
        key: OpKey,
        first: ReadData<'a>,
        later: &mut Followers<impl Iterator<Item = &'a [u8]> + Clone>,
    ) -> Verdict {
        let op = &mut self.ops[key];
        // An ACK for bytes that nobody took could overtake the cancel, and pass for success.
        if op.report.cookie == 0 && op.asks_at_once() && !first.data.is_empty() {
            return Verdict::Busy;
        }
        op.take_read_data(&mut self.gather.before(cx.host, key), first, later);
        // The request's own ACK is not waited for: the sender may be gone once it has the data's.
        if op.unread == 0 {
            if self.gather.flush(cx.host, key).is_err() {
                op.fail(Status::LOCAL_FAULT);
            }
            self.outcomes.extend(op.leave_message());
        }
        self.finish_if_read(cx.objects, key);
        Verdict::Default(None)
    }

    pub(super) fn on_rendezvous_read_end(&mut self, key: OpKey, read: &mut Op) {
        self.gather.forget(key);
        self.flows[read.flow].rendezvous_reads -= 1;
        if let Some(queue) = self.queued_reads.get_mut(&read.flow) {
            self.launching.extend(queue.pop_front());
            if queue.is_empty() {
                self.queued_reads.remove(&read.flow);
            }
        }
        self.outcomes.extend(read.leave_message());
    }

    /// The endpoint is closing, and is about to drop its messages. Their senders are told.
    pub(super) fn detach_rendezvous_reads(&mut self, id: EndpointId) {
        let belongs = |op: &Op| {
            op.purpose == Purpose::RendezvousRead && self.flows[op.flow].name.endpoint == id
        };
        for key in self.ops.select(belongs) {
            self.gather.forget(key);
            let op = &mut self.ops[key];
            if op.leave_message().is_some() && op.asks_at_once() && op.length() > 0 {
                let send = Tokens::from_bits(op.header.match_bits);
                self.send_no_op(Purpose::Cancel, key, send);
            }
        }
    }
}
