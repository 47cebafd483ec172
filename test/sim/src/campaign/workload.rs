//! The operations that the simulated applications post.

use uet_regmap::admin::{CounterOp, UpdateCounter};
use uet_regmap::atomic::{AtomicOp, Datatype};
use uet_regmap::descriptor::{
    MAX_INLINE, MAX_SEGMENTS, RxDescriptor, RxFlags, RxOpcode, Segment, Trigger, TxDescriptor,
    TxFlags, TxOpcode,
};
use uet_regmap::ids::{JobId, MemoryKey};
use uet_regmap::status::Status;
use zerocopy::IntoBytes;

use super::World;
use super::ledger::{
    GUARD, NUMBER_SHIFT, RECEIVE_COOKIE, Receive, Transfer, payload, region_contents,
};
use super::plan::{one_in, pick};
use crate::memory::BufferId;

/// An untagged message with no remote data needs this many bytes to say which one it is.
const NUMBER_SIZE: usize = 4;
const CLASSES: u64 = 3;
const ANY_NUMBER: u64 = u64::MAX << NUMBER_SHIFT;

/// Transmit operations.
impl World {
    fn draw_length(&mut self) -> usize {
        let longest = self.plan.longest_message as usize;
        let eager = self.plan.setup.limits.eager_size as usize;
        match self.rng.u8(..8) {
            0 => {
                let edges = [0, 1, 1024, 1025, 8192, eager, eager + 1, 4 * eager];
                pick(&mut self.rng, &edges).min(longest)
            }
            1 | 2 => self.rng.usize(..=longest),
            3 | 4 => self.rng.usize(..=longest / 10),
            _ => self.rng.usize(..200),
        }
    }

    /// Cuts a buffer into segments at random.
    fn segments(&mut self, buffer: BufferId) -> Vec<Segment> {
        let length = self.memory.lock()[buffer].bytes.len();
        let mut cuts: Vec<_> = (1..self.rng.usize(1..=MAX_SEGMENTS))
            .map(|_| self.rng.usize(..=length))
            .collect();
        cuts.extend([0, length]);
        cuts.sort_unstable();
        cuts.windows(2)
            .map(|ends| buffer.segment(ends[0]..ends[1]))
            .collect()
    }

    fn draw_trigger(&mut self, host: usize) -> Trigger {
        let node = &self.nodes[host];
        match self.rng.u64(..60) {
            ahead @ 1..=3 => Trigger {
                threshold: node.level + ahead,
                counter: node.trigger,
                ..Trigger::default()
            },
            _ => Trigger::default(),
        }
    }

    pub(super) fn post_random_transfer(&mut self, from: usize) {
        let sends = [TxOpcode::SEND, TxOpcode::TAGGED_SEND, TxOpcode::TAGGED_SEND];
        let accesses = [
            TxOpcode::WRITE,
            TxOpcode::READ,
            TxOpcode::ATOMIC,
            TxOpcode::FETCH_ATOMIC,
        ];
        let to = self.rng.usize(..self.nodes.len());
        let is_send = self.rng.bool() || !self.nodes[to].is_open();
        let is_tagged_atomic = is_send && one_in(&mut self.rng, 10);
        let opcode = pick(
            &mut self.rng,
            match is_send {
                true if is_tagged_atomic => &accesses[2..],
                true => &sends,
                false => &accesses,
            },
        );
        let mut length = self.draw_length();
        let mut flags = TxFlags::empty();
        flags.set(TxFlags::COMPLETION, !one_in(&mut self.rng, 6));
        flags.set(TxFlags::TAGGED, is_tagged_atomic);
        flags.set(TxFlags::FENCE, one_in(&mut self.rng, 20));
        flags.set(
            TxFlags::MATCH_COMPLETE,
            is_send && !is_tagged_atomic && one_in(&mut self.rng, 10),
        );
        flags.set(
            TxFlags::REMOTE_DATA,
            self.rng.bool() || (opcode == TxOpcode::SEND && length < NUMBER_SIZE),
        );
        match opcode {
            TxOpcode::ATOMIC => length = length.min(MAX_INLINE) / 4 * 4,
            TxOpcode::FETCH_ATOMIC => length = 4,
            _ => {}
        }
        if opcode == TxOpcode::FETCH_ATOMIC {
            flags |= TxFlags::INLINE;
        } else if opcode != TxOpcode::READ && length <= MAX_INLINE && self.rng.bool() {
            flags |= TxFlags::INLINE;
            let early = !flags.contains(TxFlags::MATCH_COMPLETE) && one_in(&mut self.rng, 3);
            flags.set(TxFlags::INJECT_COMPLETE, early);
        }
        let trigger = self.draw_trigger(from);
        let descriptor = TxDescriptor {
            opcode,
            flags,
            length: length as u32,
            trigger,
            ..Default::default()
        };
        let may_run = is_send && flags.contains(TxFlags::INLINE);
        match pick(&mut self.rng, &[0, 0, 0, 1, 1, 3]) {
            count @ 1.. if may_run => {
                (0..count).for_each(|_| self.post_transfer(from, to, descriptor))
            }
            _ => self.post_transfer(from, to, descriptor),
        }
    }

    /// Posts more short transfers to one peer than its window holds.
    pub(super) fn post_flood(&mut self, from: usize) {
        let to = self.rng.usize(..self.nodes.len());
        let opcodes = [
            TxOpcode::TAGGED_SEND,
            TxOpcode::WRITE,
            TxOpcode::READ,
            TxOpcode::FETCH_ATOMIC,
        ];
        let opcode = if self.nodes[to].is_open() {
            pick(&mut self.rng, &opcodes)
        } else {
            opcodes[0]
        };
        let mut flags = TxFlags::COMPLETION;
        flags.set(TxFlags::INLINE, opcode != TxOpcode::READ);
        for _ in 0..uet_pds::WINDOW + 100 {
            self.post_transfer(
                from,
                to,
                TxDescriptor {
                    opcode,
                    flags,
                    length: 4,
                    ..Default::default()
                },
            );
        }
    }

    pub(super) fn post_transfer(&mut self, from: usize, to: usize, descriptor: TxDescriptor) {
        let (descriptor, body) = self.record(from, to, descriptor);
        self.nodes[from].host.post(to, descriptor, &body);
        self.ring_transmit(from, descriptor.length);
    }

    /// Fills in the rest of a descriptor, makes its body, and enters it in the ledger.
    fn record(
        &mut self,
        from: usize,
        to: usize,
        mut descriptor: TxDescriptor,
    ) -> (TxDescriptor, Vec<u8>) {
        let (number, opcode) = (self.ledger.transfers.len(), descriptor.opcode);
        let (is_tagged_atomic, fetches) = (
            descriptor.flags.contains(TxFlags::TAGGED),
            opcode == TxOpcode::FETCH_ATOMIC,
        );
        let mut transfer = Transfer {
            opcode: if is_tagged_atomic {
                TxOpcode::TAGGED_SEND
            } else {
                opcode
            },
            flags: descriptor.flags,
            fetches,
            compares: fetches && !is_tagged_atomic && self.rng.bool(),
            idempotent: false,
            from: self.ledger.lives[from],
            to: self.ledger.lives[to],
            length: descriptor.length as usize,
            tag: (number as u64) << NUMBER_SHIFT | self.rng.u64(..CLASSES),
            local: None,
            region: None,
            threshold: (!descriptor.trigger.counter.is_none())
                .then_some(descriptor.trigger.threshold),
            fired_at: None,
            excused: Vec::new(),
            ended: None,
            matches: Vec::new(),
            announcements: 0,
        };
        (descriptor.cookie, descriptor.data) = (number as u64 + 1, number as u64);
        descriptor.match_bits = transfer.tag;
        descriptor.datatype = Datatype::U32;
        descriptor.atomic_op = if transfer.compares {
            AtomicOp::CSWAP
        } else {
            AtomicOp::SUM
        };
        if !transfer.is_send() {
            self.prepare_region(number, &mut transfer, &mut descriptor);
        }
        let body = self.prepare_body(number, &mut transfer, &mut descriptor);
        self.ledger.transfers.push(transfer);
        (descriptor, body)
    }

    /// Each access has a region of its own, so that every touch can be blamed on one transfer.
    fn prepare_region(
        &mut self,
        number: usize,
        transfer: &mut Transfer,
        descriptor: &mut TxDescriptor,
    ) {
        let buffer = self
            .memory
            .lock()
            .add(region_contents(number, transfer.length).to_vec());
        let is_idempotent = one_in(&mut self.rng, 4);
        transfer.idempotent = is_idempotent && !self.plan.setup.has_tss();
        let is_optimized = number as u64 <= MemoryKey::OPTIMIZED_RKEY && self.rng.bool();
        let key = number as u64
            | (u64::from(is_idempotent) * MemoryKey::IDEMPOTENT_SAFE)
            | (u64::from(is_optimized) * MemoryKey::OPTIMIZED);
        let is_single_use = !is_idempotent && one_in(&mut self.rng, 3);
        self.totals.single_use += u64::from(is_single_use);
        let segments = self.segments(buffer);
        let to = transfer.to.host;
        let region = self.with_host(to, |host| {
            host.register_as(MemoryKey(key), is_single_use, &segments)
        });
        self.nodes[to].regions.push((region, buffer));
        transfer.region = Some(buffer);
        (descriptor.match_bits, descriptor.remote_address) = (key, GUARD as u64);
    }

    fn prepare_body(
        &mut self,
        number: usize,
        transfer: &mut Transfer,
        descriptor: &mut TxDescriptor,
    ) -> Vec<u8> {
        let mut bytes = payload(number, transfer.length);
        if transfer.fetches {
            let result = self.memory.lock().add(vec![0xFF; transfer.length]);
            (transfer.local, descriptor.result) =
                (Some(result), result.segment(0..transfer.length));
            if transfer.compares {
                bytes.extend_from_slice(&region_contents(number, transfer.length)[transfer.span()]);
                descriptor.length *= 2;
            }
        }
        if transfer.has(TxFlags::INLINE) {
            return bytes;
        }
        let buffer = self.memory.lock().add(bytes);
        let segments = self.segments(buffer);
        (transfer.local, descriptor.segments) = (Some(buffer), segments.len() as u8);
        segments.as_bytes().to_vec()
    }

    pub(super) fn raise_trigger(&mut self, host: usize) {
        let (node, at) = (&mut self.nodes[host], self.memory.lock().tick());
        node.level += 1;
        for transfer in &mut self.ledger.transfers {
            if transfer.from == self.ledger.lives[host] && transfer.threshold == Some(node.level) {
                transfer.fired_at = Some(at);
            }
        }
        let command = UpdateCounter {
            counter: node.trigger,
            op: CounterOp::ADD,
            value: 1,
            ..Default::default()
        };
        self.with_host(host, |host| host.call(&command));
    }
}

/// The commands of the receive ring.
impl World {
    fn draw_pattern(&mut self, flags: RxFlags) -> RxDescriptor {
        let mut descriptor = RxDescriptor {
            opcode: RxOpcode::RECEIVE,
            flags,
            ..Default::default()
        };
        descriptor
            .flags
            .set(RxFlags::DIRECTED, one_in(&mut self.rng, 4));
        let recent = self
            .ledger
            .transfers
            .len()
            .saturating_sub(self.rng.usize(..8))
            + 2;
        descriptor.tag = (recent as u64) << NUMBER_SHIFT | self.rng.u64(..CLASSES);
        descriptor.ignore = pick(
            &mut self.rng,
            &[0, 0x3, 0xFF, ANY_NUMBER, ANY_NUMBER, u64::MAX],
        );
        descriptor
    }

    pub(super) fn post_random_receive(&mut self, host: usize) {
        let mut flags = RxFlags::empty();
        flags.set(RxFlags::TAGGED, !one_in(&mut self.rng, 3));
        flags.set(RxFlags::MULTI, one_in(&mut self.rng, 8));
        let descriptor = RxDescriptor {
            trigger: self.draw_trigger(host),
            ..self.draw_pattern(flags)
        };
        let length = match self.draw_length() {
            _ if self.rng.bool() => self.plan.longest_message as usize,
            length if flags.contains(RxFlags::TAGGED) => length,
            length => length.max(NUMBER_SIZE),
        };
        self.post_receive(host, descriptor, length);
        self.ring_receive(host);
    }

    /// Posts a receive that takes any message.
    pub(super) fn post_wildcard(&mut self, host: usize, flags: RxFlags) {
        let descriptor = RxDescriptor {
            opcode: RxOpcode::RECEIVE,
            flags,
            ignore: u64::MAX,
            ..Default::default()
        };
        self.post_receive(host, descriptor, self.plan.longest_message as usize)
            .renewed = true;
    }

    pub(super) fn post_peek(&mut self, host: usize) {
        let action = pick(
            &mut self.rng,
            &[RxFlags::empty(), RxFlags::RESERVE, RxFlags::DISCARD],
        );
        let claim = self.ledger.receives.len() as u64;
        let descriptor = RxDescriptor {
            opcode: RxOpcode::PEEK,
            claim,
            ..self.draw_pattern(RxFlags::TAGGED | action)
        };
        self.post_receive(host, descriptor, 0);
        self.ring_receive(host);
    }

    /// Claims one of a host's reserved messages, and says whether it had one.
    pub(super) fn post_claim(&mut self, host: usize) -> bool {
        let (life, ledger) = (self.ledger.lives[host], &mut self.ledger);
        let Some(position) = ledger
            .reserved
            .iter()
            .position(|&(peek, _)| ledger.receives[peek].at == life)
        else {
            return false;
        };
        let (peek, number) = ledger.reserved.remove(position);
        let mut flags = RxFlags::TAGGED;
        flags.set(RxFlags::DISCARD, one_in(&mut self.rng, 4));
        let descriptor = RxDescriptor {
            opcode: RxOpcode::CLAIM,
            flags,
            claim: peek as u64,
            ..Default::default()
        };
        let length = self.draw_length();
        self.post_receive(host, descriptor, length).claims = Some(number);
        self.ring_receive(host);
        true
    }

    /// The NIC has not yet seen it, so that the caller can complete its record.
    fn post_receive(
        &mut self,
        host: usize,
        mut descriptor: RxDescriptor,
        length: usize,
    ) -> &mut Receive {
        let (index, source) = (
            self.ledger.receives.len(),
            self.rng.usize(..self.nodes.len()),
        );
        let buffer = self.memory.lock().add(vec![0; length]);
        let segments = match descriptor.opcode {
            RxOpcode::PEEK => Vec::new(),
            _ if descriptor.flags.contains(RxFlags::MULTI) => vec![buffer.segment(0..length)],
            _ => self.segments(buffer),
        };
        descriptor.flags |= RxFlags::COMPLETION;
        (descriptor.cookie, descriptor.job) = (RECEIVE_COOKIE + index as u64, JobId::UNSPECIFIED);
        (self.nodes[host].host).post_receive(source, descriptor, &segments);
        self.ledger.receives.push(Receive {
            opcode: descriptor.opcode,
            flags: descriptor.flags,
            at: self.ledger.lives[host],
            source,
            tag: descriptor.tag,
            ignore: descriptor.ignore,
            buffer,
            triggered: !descriptor.trigger.counter.is_none(),
            cancelled: false,
            claims: None,
            renewed: false,
            outlasted: false,
            ended: None,
            filled: 0,
        });
        &mut self.ledger.receives[index]
    }

    pub(super) fn cancel_receive(&mut self, index: usize) {
        let receive = &mut self.ledger.receives[index];
        receive.cancelled = true;
        let host = receive.at.host;
        self.cancel(host, RECEIVE_COOKIE + index as u64);
    }

    pub(super) fn cancel_transfer(&mut self, number: usize) {
        let transfer = &mut self.ledger.transfers[number];
        if transfer.threshold.is_some() && transfer.fired_at.is_none() {
            transfer.excused.push(Status::CANCELLED);
        }
        let host = transfer.from.host;
        self.cancel(host, number as u64 + 1);
    }

    fn cancel(&mut self, host: usize, cookie: u64) {
        let descriptor = RxDescriptor {
            opcode: RxOpcode::CANCEL,
            cookie,
            ..Default::default()
        };
        self.nodes[host].host.post_receive(host, descriptor, &[]);
        self.ring_receive(host);
    }
}
