//! From a transmit descriptor to an operation. Nothing in the descriptor is trusted.

use uet_pds::Pds;
use uet_regmap::address::{
    ABSOLUTE_INITIATOR, AvFlags, EndpointAddress, HPC_INITIATOR, MAX_PID_OR_INDEX,
};
use uet_regmap::admin::EndpointKind;
use uet_regmap::atomic::MAX_COMPARE_ELEMENT;
use uet_regmap::completion::CompletionKind;
use uet_regmap::descriptor::{MAX_INLINE, MAX_SEGMENTS, Segment, TxDescriptor, TxFlags, TxOpcode};
use uet_regmap::ids::{CounterId, EndpointId, JobId, MemoryKey};
use uet_regmap::status::Status;
use uet_wire::ses::{CompareSwap, Opcode, RequestFlags, RequestHeader, Tokens};
use zerocopy::IntoBytes;

use super::flow::PAUSE_LOAD;
use super::op::{Extension, LocalData, Op, Purpose, Report};
use super::{Initiator, MAX_LOAD, OpKey, Peer};
use crate::atomic::swap_wire_order;
use crate::dispatch::EventContext;
use crate::objects::counter::{Action, Triggered};
use crate::objects::endpoint::Endpoint;
use crate::scatter::Scatter;
use crate::{Body, HostAccess, MIN_PAYLOAD};

/// Inline bytes that weigh as much as one operation.
const BYTES_PER_WEIGHT: usize = 1024;

/// A send that a target with little room may leave with its sender. An inline one would hold the
/// NIC's own memory there, after the application has taken it for ended.
fn is_deferrable(descriptor: &TxDescriptor) -> bool {
    descriptor.flags.contains(TxFlags::MATCH_COMPLETE)
        || (descriptor.length > MIN_PAYLOAD.into() && !descriptor.flags.contains(TxFlags::INLINE))
}

fn kind_of(
    descriptor: &TxDescriptor,
    endpoint: &Endpoint,
) -> Result<(Opcode, CompletionKind), Status> {
    let (deferrable, is_tagged) = (
        is_deferrable(descriptor),
        descriptor.flags.contains(TxFlags::TAGGED),
    );
    Ok(match (endpoint.kind, descriptor.opcode) {
        (EndpointKind::DATAGRAM, TxOpcode::SEND) => (Opcode::DATAGRAM_SEND, CompletionKind::SEND),
        (EndpointKind::DATAGRAM, _) => return Err(Status::BAD_OPCODE),
        (_, TxOpcode::SEND) if deferrable => (Opcode::DEFERRABLE_SEND, CompletionKind::SEND),
        (_, TxOpcode::SEND) => (Opcode::SEND, CompletionKind::SEND),
        (_, TxOpcode::TAGGED_SEND) if deferrable => {
            (Opcode::DEFERRABLE_TSEND, CompletionKind::SEND)
        }
        (_, TxOpcode::TAGGED_SEND) => (Opcode::TAGGED_SEND, CompletionKind::SEND),
        (_, TxOpcode::WRITE) => (Opcode::WRITE, CompletionKind::WRITE),
        (_, TxOpcode::READ) => (Opcode::READ, CompletionKind::READ),
        (_, TxOpcode::ATOMIC) if is_tagged => (Opcode::TSEND_ATOMIC, CompletionKind::ATOMIC),
        (_, TxOpcode::FETCH_ATOMIC) if is_tagged => {
            (Opcode::TSEND_FETCH_ATOMIC, CompletionKind::FETCH_ATOMIC)
        }
        (_, TxOpcode::ATOMIC) => (Opcode::ATOMIC, CompletionKind::ATOMIC),
        (_, TxOpcode::FETCH_ATOMIC) => (Opcode::FETCHING_ATOMIC, CompletionKind::FETCH_ATOMIC),
        _ => return Err(Status::BAD_OPCODE),
    })
}

/// Checks the rules that tie an opcode to its body.
#[inline]
fn check_shape(descriptor: &TxDescriptor) -> Result<(), Status> {
    let (length, inline) = (
        descriptor.length as usize,
        descriptor.flags.contains(TxFlags::INLINE),
    );
    let (op, datatype) = (descriptor.atomic_op, descriptor.datatype);
    let is_atomic = matches!(descriptor.opcode, TxOpcode::ATOMIC | TxOpcode::FETCH_ATOMIC);
    let element = (is_atomic && op.supports(datatype))
        .then(|| datatype.size())
        .flatten();
    let valid = match (descriptor.opcode, element) {
        (TxOpcode::READ, _) => !inline,
        (TxOpcode::ATOMIC, Some(size)) => {
            !op.must_fetch() && length % size == 0 && length <= MAX_INLINE
        }
        (TxOpcode::FETCH_ATOMIC, Some(size)) => {
            inline
                && length == size * (1 + usize::from(op.compares()))
                && descriptor.result.length == size as u64
                && descriptor.result.address.checked_add(size as u64).is_some()
        }
        (TxOpcode::ATOMIC | TxOpcode::FETCH_ATOMIC, None) => false,
        _ => true,
    };
    valid.then_some(()).ok_or(Status::BAD_FIELD)
}

fn memory_of(descriptor: &TxDescriptor, body: &(impl Body + ?Sized)) -> Result<Scatter, Status> {
    let mut segments = [Segment::default(); MAX_SEGMENTS];
    let listed = segments
        .get_mut(..descriptor.segments.into())
        .ok_or(Status::BAD_FIELD)?;
    body.copy_to(listed.as_mut_bytes());
    let memory = Scatter::new(listed)?;
    (memory.length() == descriptor.length.into())
        .then_some(memory)
        .ok_or(Status::BAD_FIELD)
}

impl Op {
    /// Puts inline operands in wire order, and those of a compare-and-swap in their header.
    #[inline(never)]
    fn make_atomic(&mut self, descriptor: &TxDescriptor) {
        (self.extension, self.result) = (
            Extension::Atomic(descriptor.atomic_op, descriptor.datatype),
            descriptor.result,
        );
        if descriptor.opcode == TxOpcode::FETCH_ATOMIC {
            self.report.length = descriptor.result.length as u32;
        }
        let LocalData::Inline(bytes) = &mut self.payload else {
            return;
        };
        swap_wire_order(descriptor.datatype, bytes);
        if descriptor.atomic_op.compares() {
            let (swap, compare) = bytes.split_at(bytes.len() / 2);
            let mut values = CompareSwap::default();
            values.swap[MAX_COMPARE_ELEMENT - swap.len()..].copy_from_slice(swap);
            values.compare[MAX_COMPARE_ELEMENT - swap.len()..].copy_from_slice(compare);
            bytes.clear();
            bytes.extend_from_slice(values.as_bytes());
            self.header.request_length = bytes.len() as u32;
        }
    }
}

#[inline]
fn counter_of(descriptor: &TxDescriptor, endpoint: &Endpoint, kind: CompletionKind) -> CounterId {
    let counters = &endpoint.bindings.counters;
    match kind {
        _ if !descriptor.trigger.completion_counter.is_none() => {
            descriptor.trigger.completion_counter
        }
        _ if descriptor.flags.contains(TxFlags::UNCOUNTED) => CounterId::NONE,
        CompletionKind::SEND => counters.send,
        CompletionKind::READ | CompletionKind::FETCH_ATOMIC => counters.read,
        _ => counters.write,
    }
}

/// A request header that names `peer` and is stamped with the sender's job and identity.
#[inline]
pub(super) fn header_to(
    opcode: Opcode,
    sender: &Endpoint,
    peer: &EndpointAddress,
    job: JobId,
    flags: RequestFlags,
) -> RequestHeader {
    let own = EndpointAddress {
        pid: sender.name.pid,
        index: sender.name.index,
        ..Default::default()
    };
    let mode = if sender.is_relative() {
        0
    } else {
        ABSOLUTE_INITIATOR
    };
    RequestHeader {
        opcode,
        flags,
        job_id: job.0,
        pid: peer.pid,
        index: peer.index,
        initiator: own.initiator() | mode | HPC_INITIATOR,
        ..RequestHeader::default()
    }
}

#[inline]
fn header_of(
    descriptor: &TxDescriptor,
    opcode: Opcode,
    endpoint: &Endpoint,
    peer: &Peer,
    job: JobId,
) -> RequestHeader {
    let has_data = descriptor.flags.contains(TxFlags::REMOTE_DATA) && opcode != Opcode::READ;
    let mut flags = RequestFlags::empty();
    flags.set(
        RequestFlags::RELATIVE,
        !peer.entry.flags.contains(AvFlags::ABSOLUTE),
    );
    flags.set(RequestFlags::HEADER_DATA, has_data);
    flags.set(
        RequestFlags::DELIVERY_COMPLETE,
        descriptor.flags.contains(TxFlags::MATCH_COMPLETE),
    );
    let mut header = header_to(opcode, endpoint, &peer.entry.address, job, flags);
    header.header_data = if has_data { descriptor.data } else { 0 };
    header.request_length = descriptor.length;
    match descriptor.opcode {
        TxOpcode::SEND => {}
        TxOpcode::TAGGED_SEND => header.match_bits = descriptor.match_bits,
        _ => {
            (header.match_bits, header.buffer_offset) =
                (descriptor.match_bits, descriptor.remote_address);
            if !opcode.is_tagged_atomic() {
                header.flags |= RequestFlags::DELIVERY_COMPLETE;
                if MemoryKey(descriptor.match_bits).is_optimized() {
                    header.index = descriptor.match_bits as u16 & MAX_PID_OR_INDEX;
                }
            }
        }
    }
    header
}

/// The job of a transfer to `peer`, and whether the transfer may go.
#[inline]
fn admit(endpoint: &Endpoint, peer: Option<&Peer>) -> (JobId, Status) {
    let Some(entry) = peer.map(|peer| &peer.entry) else {
        return (JobId::FALLBACK, Status::BAD_PEER);
    };
    if entry.address.pid.max(entry.address.index) > MAX_PID_OR_INDEX {
        return (JobId::FALLBACK, Status::BAD_PEER);
    }
    match endpoint.jobs.first() {
        Some(&default) if entry.job == JobId::UNSPECIFIED => (default, Status::OK),
        _ if endpoint.has_job(entry.job) => (entry.job, Status::OK),
        _ => (JobId::FALLBACK, Status::JOB_DENIED),
    }
}

impl Initiator {
    /// `body` must be as long as the descriptor says. An error means that the descriptor breaks
    /// the ABI; a transfer that merely cannot work ends with an error completion.
    pub fn post(
        &mut self,
        cx: &mut EventContext<'_, impl HostAccess>,
        pds: &mut Pds,
        id: EndpointId,
        descriptor: &TxDescriptor,
        peer: Option<&Peer>,
        body: &(impl Body + ?Sized),
    ) -> Result<(), Status> {
        check_shape(descriptor)?;
        let endpoint = &cx.objects.endpoints[id];
        let (context, (opcode, kind)) = (endpoint.context, kind_of(descriptor, endpoint)?);
        let memory = match descriptor.flags.contains(TxFlags::INLINE) {
            true => None,
            false => Some(memory_of(descriptor, body)?),
        };
        let (job, status) = admit(endpoint, peer);
        let nobody;
        let peer = match peer {
            Some(peer) => peer,
            None => {
                nobody = Peer::default();
                &nobody
            }
        };
        let flow_key = self.join_flow(id, endpoint, (&peer.entry.address, endpoint.class), job);
        let (key, mut op) = self.ops.insert_with(
            #[inline(always)]
            || {
                let report = Report {
                    context,
                    endpoint: id,
                    cookie: descriptor.cookie,
                    flags: descriptor.flags,
                    counter: counter_of(descriptor, endpoint, kind),
                    length: descriptor.length,
                };
                let header = header_of(descriptor, opcode, endpoint, peer, job);
                Op {
                    status,
                    peer: peer.entry.flags,
                    ..Op::new(Purpose::Application(kind), report, flow_key, header)
                }
            },
        );
        let mut copied = 0;
        if let Some(memory) = memory {
            op.payload = LocalData::Memory(memory);
        } else if let LocalData::Inline(bytes) = &mut op.payload {
            copied = descriptor.length as usize;
            *bytes = self.buffers.take(copied);
            body.append_to(bytes);
        }
        match opcode {
            _ if opcode.is_atomic() => {
                op.make_atomic(descriptor);
                copied = descriptor.length as usize;
                if opcode.is_tagged_atomic() {
                    self.learn_profile(key);
                    op = &mut self.ops[key];
                }
            }
            Opcode::DEFERRABLE_SEND | Opcode::DEFERRABLE_TSEND => {
                while self.last_token == 0 || self.tokens.try_insert(self.last_token, key).is_err()
                {
                    self.last_token = self.last_token.wrapping_add(1);
                }
                op.deferral.token = self.last_token;
                op.header.buffer_offset = Tokens::unmatched(self.last_token).to_bits();
                self.last_token = self.last_token.wrapping_add(1);
                self.consider_rendezvous(cx, key);
                op = &mut self.ops[key];
            }
            _ => {}
        }
        let usage = &mut cx.objects.contexts[context].usage;
        usage.transmits += 1;
        usage.inline_bytes += op.payload.inline_bytes();
        if !descriptor.trigger.counter.is_none() {
            let work = Triggered {
                context,
                endpoint: id,
                cookie: descriptor.cookie,
                name: Some(descriptor.name),
                action: Action::Transmit(key),
            };
            cx.objects.counters.wait(&descriptor.trigger, work);
            return Ok(());
        }
        op.weight = 1 + (copied / BYTES_PER_WEIGHT) as u32;
        usage.load += op.weight;
        // Each eighth of the context's room that is in use halves what one peer may hold, so
        // that a thousand stalled peers still leave some for the others.
        let limit = PAUSE_LOAD >> (usage.load / (MAX_LOAD / 8)).min(8);
        let flow = &mut self.flows[flow_key];
        flow.add_load(op.class(), op.weight, limit, peer.index, &mut self.pauses);
        match op.start_or_hold(key, cx.objects, flow) {
            true if self.launching.is_empty() => self.launch_one(cx, pds, key),
            true => self.launching.push_back(key),
            false => {}
        }
        Ok(())
    }

    /// Copies a payload that cannot be sent from where it lies: an atomic's operands change byte
    /// order, and a datagram completes before it leaves.
    #[inline(never)]
    pub(super) fn load_payload(
        &mut self,
        cx: &mut EventContext<'_, impl HostAccess>,
        key: OpKey,
    ) -> Result<(), Status> {
        let op = &mut self.ops[key];
        let LocalData::Memory(memory) = &op.payload else {
            return Ok(());
        };
        let length = op.length() as usize;
        let mut bytes = self.buffers.take(length);
        bytes.resize(length, 0);
        let read = || memory.read(cx.host, op.report.context, 0, &mut bytes);
        if cx.objects.late.copies.forbidding(read).is_err() {
            self.buffers.give(bytes);
            return Err(Status::LOCAL_FAULT);
        }
        if let Extension::Atomic(_, datatype) = op.extension {
            swap_wire_order(datatype, &mut bytes);
        }
        cx.objects.contexts[op.report.context].usage.inline_bytes += length;
        op.payload = LocalData::Inline(bytes);
        Ok(())
    }
}
