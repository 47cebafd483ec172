//! A context, and the accounts that bound its share of the NIC's memory.

use uet_sys::heap;

use crate::table::{Key, key};

key! {
    /// A context, among those of all functions.
    pub struct ContextKey;
}

impl ContextKey {
    /// A small number that no other live context has.
    pub fn slot(self) -> usize {
        self.number() as usize - 1
    }
}

/// How much one context may hold.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub endpoints: u32,
    pub cqs: u32,
    pub counters: u32,
    pub regions: u32,
    /// Bytes held for unexpected messages.
    pub unexpected_bytes: usize,
    /// The longest deferrable send that is buffered when it is unexpected, and the shortest eager
    /// part of a rendezvous send.
    pub eager_size: u32,
    /// Posted receives, and separately transmit operations, whatever they wait for.
    pub operations: u32,
    /// PDCs that its endpoints have opened.
    pub pdcs: u32,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            endpoints: 1024,
            cqs: 4096,
            counters: 4096,
            regions: 1 << 22,
            unexpected_bytes: 64 << 20,
            eager_size: crate::EAGER_LIMIT,
            operations: 1 << 20,
            pdcs: u32::MAX,
        }
    }
}

/// What one context holds now.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Usage {
    pub endpoints: u32,
    /// The names that its endpoints hold.
    pub indices: u32,
    pub cqs: u32,
    pub counters: u32,
    pub regions: u32,
    pub receives: u32,
    pub pdcs: u32,
    /// Transmit operations and triggered counter changes.
    pub transmits: u32,
    /// The weight of the transmit operations that wait for the network alone.
    pub load: u32,
    /// Bytes of inline payload.
    pub inline_bytes: usize,
}

const SHARES: usize = 256;
/// An urgent message counts as having no more than this many before it.
const URGENT_PLACE: u32 = 64;
/// Room beyond the limit, for messages that a later one of their PDC has overtaken. It holds a
/// whole window of the largest packets.
const OVERDRAFT: usize = 16 << 20;

/// The room for unexpected messages. A quarter of it is reserved in equal shares, which senders
/// are hashed into, so that one sender's flood leaves the others some.
pub(crate) struct UnexpectedBudget {
    pub bytes: usize,
    pub messages: u32,
    shares: [u32; SHARES],
}

impl UnexpectedBudget {
    /// Whether to keep a payload that could stay with its sender. If so, it will be admitted.
    /// The rest of the room is for headers.
    pub fn is_roomy(&self, limit: usize, cost: usize) -> bool {
        self.bytes <= limit / 2 && cost <= limit / 4 && !heap::is_short()
    }

    pub fn admit(&mut self, limit: usize, sender: u64, cost: usize, overtaken: bool) -> bool {
        let share = &mut self.shares[sender as usize % SHARES];
        let room = self.bytes + cost <= limit / 4 * 3
            || (*share as usize + cost <= limit / 4 / SHARES && self.bytes + cost <= limit)
            || (overtaken && self.bytes + cost <= limit + OVERDRAFT);
        // While memory is short, a flood must shut out neither other senders nor later messages.
        let held = if overtaken || *share == 0 {
            self.messages.min(URGENT_PLACE)
        } else {
            self.messages
        };
        let room = room && heap::admits(held as usize, || false);
        if room {
            *share += cost as u32;
            self.bytes += cost;
            self.messages += 1;
        }
        room
    }

    pub fn release(&mut self, sender: u64, cost: usize) {
        self.shares[sender as usize % SHARES] -= cost as u32;
        self.bytes -= cost;
        self.messages -= 1;
    }
}

pub(crate) struct Context {
    pub limits: Limits,
    pub usage: Usage,
    pub unexpected: UnexpectedBudget,
    /// It has lost the right to one of its jobs.
    pub is_cut_off: bool,
}

impl Context {
    pub fn new(limits: Limits) -> Self {
        let unexpected = UnexpectedBudget {
            bytes: 0,
            messages: 0,
            shares: [0; SHARES],
        };
        Self {
            limits,
            usage: Usage::default(),
            unexpected,
            is_cut_off: false,
        }
    }
}
