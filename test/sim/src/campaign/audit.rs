//! Judges a whole run once it has come to rest.

use uet_regmap::admin::EndpointFlags;
use uet_regmap::descriptor::{RxFlags, RxOpcode, TxFlags, TxOpcode};
use uet_regmap::status::Status;

use super::ledger::{Ledger, Transfer};
use crate::memory::{Memory, Tick};

/// The first sign at the target, or failing that at the source, that a transfer had started.
fn started_at(transfer: &Transfer, memory: &Memory) -> Option<Tick> {
    let accessed = transfer
        .region
        .or(transfer.local)
        .and_then(|buffer| memory[buffer].first_access);
    accessed.or(transfer.matches.first().map(|found| found.reported_at))
}

/// When an RMA or atomic had its last effect.
fn landed_at(transfer: &Transfer, memory: &Memory) -> Option<Tick> {
    let buffer = if transfer.changes_region() {
        transfer.region
    } else {
        transfer.local
    };
    memory[buffer?].last_write
}

fn in_order(first: Option<Tick>, second: Option<Tick>) -> bool {
    first
        .zip(second)
        .is_none_or(|(first, second)| first < second)
}

impl Ledger {
    pub fn audit(&self, memory: &Memory, orders: &[EndpointFlags]) {
        for (number, transfer) in self.transfers.iter().enumerate() {
            self.audit_transfer(number, memory);
            if transfer.threshold.is_none() && self.has_succeeded(number) {
                self.audit_order(number, memory, orders[transfer.from.host]);
            }
        }
        for (index, receive) in self.receives.iter().enumerate() {
            assert!(
                receive.ended.is_some() || !self.is_alive(receive.at),
                "receive {index} never ended: {receive:?}"
            );
            let written = memory[receive.buffer].written;
            assert!(
                receive.ended.is_none() || written <= receive.filled,
                "receive {index} was written {written} bytes: {receive:?}"
            );
        }
    }

    fn audit_transfer(&self, number: usize, memory: &Memory) {
        let transfer = &self.transfers[number];
        let owed = transfer.has(TxFlags::COMPLETION) && self.is_alive(transfer.from);
        assert!(
            transfer.ended.is_some() || !owed,
            "transfer {number} never ended: {transfer:?}"
        );
        if let Some(region) = transfer.region.filter(|_| !transfer.may_repeat()) {
            assert!(
                memory[region].written <= transfer.length,
                "transfer {number} ran twice: {transfer:?}"
            );
        }
        let started = started_at(transfer, memory);
        let early = transfer.threshold.is_some()
            && started.is_some()
            && (transfer.fired_at.is_none() || started < transfer.fired_at);
        assert!(
            !early,
            "transfer {number} did not wait for its trigger: {transfer:?}"
        );
        if !self.has_succeeded(number) {
            return;
        }
        self.check_effect(number, memory);
        let announced = transfer.changes_region() && transfer.has(TxFlags::REMOTE_DATA);
        assert_eq!(
            transfer.announcements,
            u32::from(announced),
            "announcements of transfer {number}"
        );
        let spoilt =
            |r: &super::ledger::Receive| r.accepts(transfer) && memory[r.buffer].unmapped.is_some();
        let lost = transfer.is_send()
            && transfer.matches.is_empty()
            && self.is_alive(transfer.to)
            && !self.receives.iter().any(spoilt);
        assert!(
            !lost,
            "transfer {number} succeeded and never arrived: {transfer:?}"
        );
        self.audit_match(number);
    }

    /// Checks that a message passed over no older receive that was never used.
    fn audit_match(&self, number: usize) {
        let transfer = &self.transfers[number];
        for found in &transfer.matches {
            let passed_over = self.receives[..found.receive].iter().position(|older| {
                older.opcode == RxOpcode::RECEIVE
                    && older.at == self.receives[found.receive].at
                    && older.accepts(transfer)
                    && older.ended == Some(Status::CANCELLED)
                    && older.outlasted
                    && !older.triggered
            });
            assert!(
                passed_over.is_none(),
                "transfer {number} passed over receive {passed_over:?}"
            );
        }
    }

    /// Checks a transfer against those that its endpoint posted before it to the same peer.
    fn audit_order(&self, number: usize, memory: &Memory, order: EndpointFlags) {
        let later = &self.transfers[number];
        let orders = |flag| order.intersects(flag | EndpointFlags::ORDER_ALL);
        let is_exempt = |transfer: &Transfer| {
            matches!(transfer.opcode, TxOpcode::READ | TxOpcode::WRITE)
                && order.contains(EndpointFlags::UNORDERED_READ_WRITE)
        };
        let mut fenced = later.has(TxFlags::FENCE);
        for (before, earlier) in self.transfers[..number].iter().enumerate().rev() {
            if (earlier.from, earlier.to.host) != (later.from, later.to.host)
                || earlier.threshold.is_some()
            {
                continue;
            }
            let kept = match (earlier.is_send(), later.is_send()) {
                _ if !self.has_succeeded(before) || earlier.is_tagged_fetch() => true,
                (true, true) => {
                    !orders(EndpointFlags::ORDER_SENDS) || self.matched_in_order(earlier, later)
                }
                (false, false) if earlier.changes_region() || later.changes_region() => {
                    !orders(EndpointFlags::ORDER_RMA)
                        || is_exempt(earlier)
                        || is_exempt(later)
                        || in_order(landed_at(earlier, memory), started_at(later, memory))
                }
                (false, true)
                    if earlier.opcode != TxOpcode::READ && orders(EndpointFlags::ORDER_ALL) =>
                {
                    in_order(
                        landed_at(earlier, memory),
                        later.matches.first().map(|found| found.reported_at),
                    )
                }
                _ => true,
            };
            assert!(
                kept,
                "transfer {number} overtook {before}: {later:?}, {earlier:?}"
            );
            let waited =
                !fenced || in_order(earlier.ended.map(|(_, at)| at), started_at(later, memory));
            assert!(
                waited,
                "transfer {number} crossed a fence behind {before}: {later:?}, {earlier:?}"
            );
            fenced |= earlier.has(TxFlags::FENCE);
        }
    }

    /// A receive that would take either of two messages must not get the later one first.
    fn matched_in_order(&self, earlier: &Transfer, later: &Transfer) -> bool {
        let (Some(first), Some(second)) = (earlier.matches.first(), later.matches.first()) else {
            return true;
        };
        let (one, other) = (
            &self.receives[first.receive],
            &self.receives[second.receive],
        );
        let comparable =
            one.at == other.at && !one.triggered && !other.triggered && other.accepts(earlier);
        // A message that is too long for the rest of a multi-receive buffer ends that buffer.
        let same_buffer = first.receive == second.receive && other.has(RxFlags::MULTI);
        !comparable
            || first.receive < second.receive
            || (same_buffer && first.offset <= second.offset)
    }
}
