//! RUDI: short reads and writes that open no PDC, for keys that allow an access to be repeated.
//!
//! RUDI has one route and no congestion control, so a flow keeps little on it. A transfer that
//! does not get through starts again on a PDC, which repairs what it can and names what it cannot.

use std::collections::VecDeque;

use hashbrown::HashMap;
use uet_pds::{Cause, Chunk, Entropy, Instant, OutgoingPackets, Path};
use uet_regmap::ids::{EndpointId, MemoryKey};
use uet_regmap::status::Status;
use uet_wire::MessageId;
use uet_wire::pds::{Flags, PacketType, Prologue, Rudi};
use uet_wire::ses::{Opcode, RequestFlags, ResponseStart, ReturnCode};

use super::flow::Lane;
use super::op::Op;
use super::{Initiator, OpKey};
use crate::dispatch::{EventContext, status_of};
use crate::objects::Objects;
use crate::{BurstSink, HostAccess, MIN_PAYLOAD};

/// A packet id is its transfer's serial, then this many bits of its place in the transfer.
const INDEX_BITS: u32 = 6;
const MAX_PACKETS: u32 = 1 << INDEX_BITS;
/// The bytes that a flow may have on RUDI. A transfer counts as one packet at least.
const ALLOWANCE: u32 = MAX_PACKETS * MIN_PAYLOAD as u32;

/// The id of a transfer's first packet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Serial(u32);

impl Serial {
    pub fn of(packet_id: u32) -> Self {
        Self(packet_id & !(MAX_PACKETS - 1))
    }
}

struct Transfer {
    op: OpKey,
    payload_size: u32,
    /// One bit for each packet that has no response yet.
    unanswered: u64,
    resent: bool,
    /// `NEVER` while it waits to be sent.
    deadline: Instant,
}

impl Transfer {
    fn chunk(&self, op: &Op, index: u32) -> Chunk {
        op.chunk(self.op).part(index, self.payload_size)
    }
}

#[derive(Default)]
pub(crate) struct RudiTransfers {
    table: HashMap<Serial, Transfer>,
    last: Serial,
    unsent: VecDeque<Serial>,
    /// Earliest first. A transfer that has ended may stay, but never at the front.
    deadlines: VecDeque<(Instant, Serial)>,
    pub resends: u64,
}

impl RudiTransfers {
    /// Ids start after `salt`, so that a restarted process does not repeat them.
    pub fn new(salt: u32) -> Self {
        Self {
            last: Serial::of(salt),
            ..Self::default()
        }
    }

    pub fn has_output(&self) -> bool {
        !self.unsent.is_empty()
    }

    pub fn deadline(&self) -> Instant {
        self.deadlines.front().map_or(Instant::NEVER, |&(at, _)| at)
    }

    fn drop_stale_deadlines(&mut self) {
        while let Some((at, serial)) = self.deadlines.front()
            && self.table.get(serial).is_none_or(|t| t.deadline != *at)
        {
            self.deadlines.pop_front();
        }
    }
}

impl Op {
    /// Whether a second copy would do no harm, and the target need announce nothing.
    fn is_repeatable(&self) -> bool {
        matches!(self.opcode(), Opcode::READ | Opcode::WRITE)
            && MemoryKey(self.header.match_bits).is_idempotent_safe()
            && !self.header.has(RequestFlags::HEADER_DATA)
    }

    fn rudi_load(&self) -> u32 {
        self.length().max(MIN_PAYLOAD.into())
    }
}

impl Initiator {
    #[inline(always)]
    pub(super) fn suits_rudi(&self, op: &Op) -> bool {
        op.is_repeatable() && {
            let flow = &self.flows[op.flow];
            op.lane() == Lane::Rma
                && !flow.orders_with_reads(Lane::Rma)
                && !flow.avoids_rudi
                // Nothing would tell a replay from a resend.
                && !self.is_secure
                && op.rudi_load() <= ALLOWANCE - flow.rudi_load
        }
    }

    #[inline(never)]
    pub(super) fn launch_rudi(
        &mut self,
        host: &mut impl HostAccess,
        key: OpKey,
    ) -> Result<(), Status> {
        let (op, rudi) = (&mut self.ops[key], &mut self.rudi);
        let flow = &mut self.flows[op.flow];
        let payload_size = host.payload_size(&flow.path).ok_or(Status::UNREACHABLE)?;
        let packets = op.length().div_ceil(payload_size.into()).max(1);
        flow.rudi_load += op.rudi_load();
        op.unread = if op.is_read() { op.length() } else { 0 };
        // Every transfer ends within two timeouts, long before its serial comes round again.
        rudi.last = Serial(rudi.last.0.wrapping_add(MAX_PACKETS));
        op.header.message_id = MessageId((rudi.last.0 >> INDEX_BITS) as u16);
        op.choose_format(|| payload_size);
        let transfer = Transfer {
            op: key,
            payload_size: payload_size.into(),
            unanswered: u64::MAX >> (MAX_PACKETS - packets),
            resent: false,
            deadline: Instant::NEVER,
        };
        rudi.table.insert(rudi.last, transfer);
        rudi.unsent.push_back(rudi.last);
        Ok(())
    }

    /// Sends the packets that are due. Their responses are wanted by `deadline`.
    pub fn send_rudi(&mut self, deadline: Instant, sink: &mut impl BurstSink) {
        let rudi = &mut self.rudi;
        while let Some(serial) = rudi.unsent.pop_front() {
            let Some(transfer) = rudi.table.get_mut(&serial) else {
                continue;
            };
            transfer.deadline = deadline;
            rudi.deadlines.push_back((deadline, serial));
            let (op, mut flags) = (&self.ops[transfer.op], Flags::empty());
            flags.set(Flags::RETX, transfer.resent);
            let prologue =
                Prologue::new(PacketType::RUDI_REQ, op.header.format.next_header(), flags);
            for index in (0..MAX_PACKETS).filter(|index| transfer.unanswered >> index & 1 != 0) {
                let (chunk, packet_id) = (transfer.chunk(op, index), (serial.0 | index).into());
                let header = Rudi {
                    prologue,
                    packet_id,
                    ..Rudi::default()
                };
                let path = &self.flows[op.flow].path;
                op.fill(
                    &OutgoingPackets::single(path, Entropy::HOME, header, chunk),
                    sink,
                );
                rudi.resends += u64::from(transfer.resent);
            }
        }
    }

    /// The transfer that still waits for `packet_id` from the far end of `path`, on any port.
    fn awaiting(&self, path: &Path, packet_id: u32) -> Option<Serial> {
        let serial = Serial::of(packet_id);
        let transfer = self.rudi.table.get(&serial)?;
        let sent_along = &self.flows[self.ops[transfer.op].flow].path;
        let awaited = transfer.unanswered >> (packet_id - serial.0) & 1 != 0;
        (awaited && (sent_along.local, sent_along.remote.ip()) == (path.local, path.remote.ip()))
            .then_some(serial)
    }

    /// Returns false if nothing waits for the response.
    pub fn on_rudi_response(
        &mut self,
        cx: &mut EventContext<'_, impl HostAccess>,
        path: &Path,
        header: &Rudi,
        body: &[u8],
    ) -> bool {
        let packet_id = header.packet_id.get();
        let Some(serial) = self.awaiting(path, packet_id) else {
            return false;
        };
        // The way back may be narrower than the way there, or the target may lack RUDI.
        let code = uet_wire::split::<ResponseStart>(body).map(|(start, _)| start.return_code());
        if let Ok(ReturnCode::UNSUPPORTED_SIZE | ReturnCode::UNSUPPORTED_OP) = code {
            self.move_to_pdc(serial);
            return true;
        }
        let Some(transfer) = self.rudi.table.get_mut(&serial) else {
            return false;
        };
        let (key, index) = (transfer.op, packet_id - serial.0);
        // The second copy of a write is still to land, and would undo what follows the completion.
        let is_repeated = transfer.resent && transfer.deadline != Instant::NEVER;
        if is_repeated && !header.prologue.has(Flags::RETX) && !self.ops[key].is_read() {
            return false;
        }
        transfer.unanswered &= !(1 << index);
        let (chunk, answered) = (
            transfer.chunk(&self.ops[key], index),
            transfer.unanswered == 0,
        );
        self.on_response(cx.host, key, chunk, header.prologue.next_header(), body);
        let op = &mut self.ops[key];
        if answered && op.unread > 0 {
            op.refuse(ReturnCode::UNCOR);
        }
        if answered || op.status != Status::OK {
            self.leave_rudi(serial);
            self.finish(cx.objects, key);
        }
        true
    }

    /// Returns false if nothing waits for the packet that was turned back.
    pub fn on_rudi_nack(&mut self, path: &Path, packet_id: u32) -> bool {
        let serial = self.awaiting(path, packet_id);
        serial.map(|serial| self.retry_rudi(serial)).is_some()
    }

    /// The host reports that a packet cannot be delivered.
    pub fn on_rudi_undeliverable(
        &mut self,
        objects: &mut Objects,
        path: &Path,
        packet_id: u32,
        cause: Cause,
    ) {
        let Some(serial) = self.awaiting(path, packet_id) else {
            return;
        };
        if cause == Cause::PathMtu {
            self.move_to_pdc(serial);
        } else if let Some(key) = self.leave_rudi(serial) {
            self.ops[key].fail(status_of(cause));
            self.finish(objects, key);
        }
    }

    pub fn on_rudi_timeout(&mut self, now: Instant) {
        while let Some(&(_, serial)) = self.rudi.deadlines.front().filter(|(at, _)| *at <= now) {
            self.retry_rudi(serial);
        }
    }

    /// Resends a transfer's unanswered packets, once.
    fn retry_rudi(&mut self, serial: Serial) {
        match self.rudi.table.get_mut(&serial) {
            Some(transfer) if transfer.deadline == Instant::NEVER => {}
            Some(transfer) if !transfer.resent && !self.ops[transfer.op].is_abandoned() => {
                (transfer.resent, transfer.deadline) = (true, Instant::NEVER);
                self.rudi.unsent.push_back(serial);
            }
            _ => self.move_to_pdc(serial),
        }
        self.rudi.drop_stale_deadlines();
    }

    /// Moves an endpoint's transfers to PDCs, which see them through after it has closed.
    pub fn end_rudi(&mut self, endpoint: EndpointId) {
        let flows = self.flows.values_mut();
        flows.for_each(|flow| flow.avoids_rudi |= flow.name.endpoint == endpoint);
        let mut serials: Vec<_> = (self.rudi.table.iter())
            .filter(|(_, transfer)| self.ops[transfer.op].report.endpoint == endpoint)
            .map(|(serial, _)| *serial)
            .collect();
        // The order of a hash map differs from run to run, and a simulation must not.
        serials.sort_unstable_by_key(|serial| serial.0);
        for serial in serials {
            self.move_to_pdc(serial);
        }
    }

    fn move_to_pdc(&mut self, serial: Serial) {
        if let Some(key) = self.leave_rudi(serial) {
            self.flows[self.ops[key].flow].avoids_rudi = true;
            self.launching.push_back(key);
        }
    }

    fn leave_rudi(&mut self, serial: Serial) -> Option<OpKey> {
        let key = self.rudi.table.remove(&serial)?.op;
        self.rudi.drop_stale_deadlines();
        let op = &self.ops[key];
        self.flows[op.flow].rudi_load -= op.rudi_load();
        Some(key)
    }
}
