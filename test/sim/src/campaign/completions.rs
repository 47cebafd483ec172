//! Judges each completion as it comes.

use uet_regmap::completion::{Completion, CompletionFlags, CompletionKind};
use uet_regmap::descriptor::{RxFlags, RxOpcode, TxFlags, TxOpcode};
use uet_regmap::status::Status;

use super::ledger::{
    Ledger, Match, NUMBER_SHIFT, RECEIVE_COOKIE, Receive, payload, region_contents,
};
use crate::memory::{Memory, Tick};
use crate::packet::host_of;

/// The statuses of a transfer whose peer or network went away.
const PEER_ERRORS: [Status; 4] = [
    Status::REFUSED,
    Status::TIMED_OUT,
    Status::PORT_CLOSED,
    Status::PEER_RESET,
];

impl Ledger {
    /// `at` is the start of the step that wrote it. What waited for it may have begun in that step.
    pub fn on_completion(
        &mut self,
        host: usize,
        memory: &mut Memory,
        completion: &Completion,
        at: Tick,
    ) {
        match completion.kind {
            CompletionKind::REMOTE_WRITE | CompletionKind::REMOTE_ATOMIC => {
                self.on_announcement(memory, completion)
            }
            CompletionKind::RECEIVE | CompletionKind::PEEK | CompletionKind::RELEASE => {
                self.on_receive(memory, completion)
            }
            _ if completion.cookie == 0 => {
                let may_fail = |(number, transfer): (usize, &super::ledger::Transfer)| {
                    transfer.from.host == host
                        && (self.is_disturbed(number) || !transfer.excused.is_empty())
                };
                assert!(
                    self.transfers.iter().enumerate().any(may_fail),
                    "an inject failed for no reason: {completion:?}"
                );
            }
            _ => self.on_transfer(memory, completion, at),
        }
    }

    fn on_transfer(&mut self, memory: &mut Memory, completion: &Completion, at: Tick) {
        let (number, status) = (completion.cookie as usize - 1, completion.status);
        let disturbed = self.is_disturbed(number) && PEER_ERRORS.contains(&status);
        let is_unfit = status == Status::REFUSED && self.may_find_unfit_receive(number, memory);
        let transfer = &mut self.transfers[number];
        let earlier = transfer.ended.replace((status, at));
        assert!(
            earlier.is_none(),
            "transfer {number} ended twice: {transfer:?}"
        );
        if let Some(local) = transfer.local {
            memory[local].released = true;
        }
        if status != Status::OK {
            let excused = disturbed || is_unfit || transfer.excused.contains(&status);
            return assert!(
                excused,
                "transfer {number} failed for no reason: {transfer:?}, {completion:?}"
            );
        }
        assert!(
            transfer.has(TxFlags::COMPLETION),
            "transfer {number} asked for no completion"
        );
        assert_eq!(
            completion.length as usize, transfer.length,
            "the length of transfer {number}"
        );
        if !transfer.has(TxFlags::INJECT_COMPLETE) {
            self.check_effect(number, memory);
        }
    }

    /// Whether it is a tagged fetch, and a receive that it matches has no whole element for it.
    fn may_find_unfit_receive(&self, number: usize, memory: &Memory) -> bool {
        let transfer = &self.transfers[number];
        let is_truncated = |receive: &Receive| {
            receive.ended == Some(Status::TRUNCATED)
                || memory[receive.buffer].bytes.len() < transfer.length
        };
        let is_unfit = |receive: &Receive| {
            receive.accepts(transfer)
                && (is_truncated(receive) || memory[receive.buffer].unmapped.is_some())
        };
        transfer.is_tagged_fetch() && self.receives.iter().any(is_unfit)
    }

    /// Checks that an RMA or atomic has run, and only once.
    pub fn check_effect(&self, number: usize, memory: &Memory) {
        let transfer = &self.transfers[number];
        if let Some(result) = transfer.local.filter(|_| transfer.is_tagged_fetch()) {
            assert!(
                memory[result].bytes == [0; 4],
                "transfer {number} fetched wrong bytes: {transfer:?}"
            );
        }
        if let (TxOpcode::READ | TxOpcode::FETCH_ATOMIC, Some(local)) =
            (transfer.opcode, transfer.local)
        {
            assert!(
                memory[local].bytes == region_contents(number, transfer.length)[transfer.span()],
                "transfer {number} fetched wrong bytes: {transfer:?}"
            );
            assert!(
                memory[local].written == transfer.length || transfer.may_repeat(),
                "transfer {number} fetched some bytes twice"
            );
        }
        self.check_effect_at_target(number, memory);
    }

    fn check_effect_at_target(&self, number: usize, memory: &Memory) {
        let transfer = &self.transfers[number];
        let Some(region) = transfer.region.map(|region| &memory[region]) else {
            return;
        };
        let mut expected = region_contents(number, transfer.length).to_vec();
        let (span, operand) = (
            &mut expected[transfer.span()],
            payload(number, transfer.length),
        );
        match transfer.opcode {
            TxOpcode::READ => {}
            TxOpcode::ATOMIC | TxOpcode::FETCH_ATOMIC if !transfer.compares => {
                for (element, operand) in
                    span.as_chunks_mut().0.iter_mut().zip(operand.as_chunks().0)
                {
                    *element = u32::from_le_bytes(*element)
                        .wrapping_add(u32::from_le_bytes(*operand))
                        .to_le_bytes();
                }
            }
            _ => span.copy_from_slice(&operand),
        }
        assert!(
            region.bytes == expected,
            "transfer {number} left wrong bytes: {transfer:?}"
        );
    }

    fn on_announcement(&mut self, memory: &Memory, completion: &Completion) {
        let number = completion.data as usize;
        self.check_effect_at_target(number, memory);
        let transfer = &mut self.transfers[number];
        transfer.announcements += 1;
        assert!(
            transfer.changes_region()
                && transfer.has(TxFlags::REMOTE_DATA)
                && transfer.announcements == 1,
            "transfer {number} was announced wrongly: {transfer:?}"
        );
    }

    fn on_receive(&mut self, memory: &mut Memory, completion: &Completion) {
        let index = (completion.cookie - RECEIVE_COOKIE) as usize;
        let receive = &mut self.receives[index];
        assert!(
            receive.ended.is_none(),
            "receive {index} ended twice: {receive:?}"
        );
        if !receive.has(RxFlags::MULTI) || completion.flags.contains(CompletionFlags::RELEASED) {
            receive.ended = Some(completion.status);
            memory[receive.buffer].released = true;
        }
        receive.filled += completion.length as usize;
        let excused = match completion.status {
            _ if completion.kind == CompletionKind::RELEASE => receive.has(RxFlags::MULTI),
            Status::OK | Status::TRUNCATED => return self.on_message(index, memory, completion),
            Status::CANCELLED => receive.cancelled,
            Status::NO_MESSAGE => receive.opcode == RxOpcode::PEEK,
            Status::LOCAL_FAULT => memory[receive.buffer].unmapped.is_some(),
            // A syn can reach a restarted process after its sender has heard that the port is closed.
            _ => {
                (self.syns_may_repeat && receive.at.process > 0)
                    || self.may_break_off(host_of(completion.source.fep()))
            }
        };
        assert!(
            excused,
            "receive {index} failed for no reason: {:?}, {completion:?}",
            self.receives[index]
        );
    }

    /// Whether a host may have left a message unfinished.
    fn may_break_off(&self, host: usize) -> bool {
        let faulty = |t: &super::ledger::Transfer| {
            t.from.host == host && t.excused.contains(&Status::LOCAL_FAULT)
        };
        self.timeouts_excused || self.lives[host].epoch > 0 || self.transfers.iter().any(faulty)
    }

    fn on_message(&mut self, index: usize, memory: &mut Memory, completion: &Completion) {
        let (receive, reported_at) = (&self.receives[index], memory.tick());
        let (offset, length) = (
            completion.address as u32 as usize,
            completion.length as usize,
        );
        let is_peek = completion.kind == CompletionKind::PEEK;
        let bytes = if is_peek {
            &[][..]
        } else {
            &memory[receive.buffer].bytes[offset..offset + length]
        };
        let has_data = completion.flags.contains(CompletionFlags::REMOTE_DATA);
        let number = match bytes.first_chunk() {
            _ if receive.has(RxFlags::TAGGED) => completion.tag >> NUMBER_SHIFT,
            _ if has_data => completion.data,
            start => u32::from_le_bytes(*start.expect("the message carries its number")).into(),
        } as usize;
        let transfer = self.transfers.get(number).expect("a message that was sent");
        let is_right = receive
            .claims
            .map_or(receive.accepts(transfer), |claimed| claimed == number)
            && host_of(completion.source.fep()) == transfer.from.host
            && length + completion.overflow as usize == transfer.length
            && (completion.overflow > 0) == (completion.status == Status::TRUNCATED)
            && has_data == transfer.has(TxFlags::REMOTE_DATA)
            && (!has_data || completion.data == number as u64);
        assert!(
            is_right,
            "receive {index} got transfer {number} wrongly: {receive:?}, {transfer:?}, {completion:?}"
        );
        let expected = match transfer.has(TxFlags::TAGGED) && completion.overflow > 0 {
            true => vec![0; bytes.len()],
            false => payload(number, bytes.len()),
        };
        assert!(
            bytes == expected,
            "receive {index} got wrong bytes from transfer {number}"
        );
        if receive.opcode == RxOpcode::PEEK && receive.has(RxFlags::RESERVE) {
            self.reserved.push((index, number));
        }
        let takes = receive
            .flags
            .intersects(RxFlags::RESERVE | RxFlags::DISCARD);
        if receive.opcode == RxOpcode::RECEIVE || (receive.opcode == RxOpcode::PEEK && takes) {
            let again = transfer.matches.iter().any(|m| {
                !self.syns_may_repeat || self.receives[m.receive].at.process == receive.at.process
            });
            assert!(
                !again,
                "transfer {number} was delivered twice: {transfer:?}"
            );
            self.transfers[number].matches.push(Match {
                receive: index,
                offset,
                reported_at,
            });
        }
    }
}
