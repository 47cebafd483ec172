//! The record of every operation of a run, against which its outcome is judged.

use std::ops::Range;
use std::sync::LazyLock;

use uet_regmap::descriptor::{RxFlags, RxOpcode, TxFlags, TxOpcode};
use uet_regmap::status::Status;

use crate::memory::{BufferId, Tick};

/// A tag holds a class below this bit and its transfer's number from it up.
pub const NUMBER_SHIFT: u32 = 4;
/// Set in the cookies of receives.
pub const RECEIVE_COOKIE: u64 = 1 << 32;
/// Bytes of a region before and after the part that a transfer names.
pub const GUARD: usize = 24;

static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut bytes = vec![0; 4 << 20];
    fastrand::Rng::with_seed(0).fill(&mut bytes);
    bytes
});

fn noise(number: usize, length: usize) -> &'static [u8] {
    &NOISE[number * 7919 % (1 << 20)..][..length]
}

/// The bytes that a transfer sends. They start with its number.
pub fn payload(number: usize, length: usize) -> Vec<u8> {
    let mut bytes = noise(number, length).to_vec();
    bytes
        .iter_mut()
        .zip((number as u32).to_le_bytes())
        .for_each(|(byte, digit)| *byte = digit);
    bytes
}

/// What a transfer's region holds at first.
pub fn region_contents(number: usize, length: usize) -> &'static [u8] {
    noise(number + 100_003, length + 2 * GUARD)
}

/// One endpoint, from its opening to its close or its process's end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Life {
    pub host: usize,
    /// Restarts of the host before it.
    pub process: u32,
    /// Counts the openings and closes before it, so it is odd while there is no endpoint.
    pub epoch: u32,
}

/// A receive, or a peek that took the message out of the queue, got a message.
#[derive(Clone, Copy, Debug)]
pub struct Match {
    pub receive: usize,
    /// Where in the receive's buffer.
    pub offset: usize,
    pub reported_at: Tick,
}

#[derive(Debug)]
pub struct Transfer {
    /// A tagged atomic counts as a tagged send. It adds its bytes to a receive full of zeros.
    pub opcode: TxOpcode,
    pub flags: TxFlags,
    pub fetches: bool,
    pub compares: bool,
    /// Its region allows RUDI, and so does the NIC.
    pub idempotent: bool,
    pub from: Life,
    pub to: Life,
    pub length: usize,
    pub tag: u64,
    /// The source, or where a read or a fetch puts its result.
    pub local: Option<BufferId>,
    pub region: Option<BufferId>,
    /// The level of the trigger that it waits for.
    pub threshold: Option<u64>,
    /// When that level was reached.
    pub fired_at: Option<Tick>,
    /// The errors that something done to this very transfer allows.
    pub excused: Vec<Status>,
    pub ended: Option<(Status, Tick)>,
    pub matches: Vec<Match>,
    /// Completions for its remote data.
    pub announcements: u32,
}

impl Transfer {
    pub fn is_send(&self) -> bool {
        matches!(self.opcode, TxOpcode::SEND | TxOpcode::TAGGED_SEND)
    }

    /// It is sent again until it finds a receive, so others may overtake it.
    pub fn is_tagged_fetch(&self) -> bool {
        self.has(TxFlags::TAGGED) && self.fetches
    }

    /// Whether RUDI may carry it.
    pub fn may_repeat(&self) -> bool {
        self.idempotent
            && (self.opcode == TxOpcode::READ
                || (self.opcode == TxOpcode::WRITE && !self.has(TxFlags::REMOTE_DATA)))
    }

    pub fn changes_region(&self) -> bool {
        !self.is_send() && self.opcode != TxOpcode::READ
    }

    pub fn has(&self, flags: TxFlags) -> bool {
        self.flags.contains(flags)
    }

    /// The part of its region that it names.
    pub fn span(&self) -> Range<usize> {
        GUARD..GUARD + self.length
    }
}

#[derive(Debug)]
pub struct Receive {
    pub opcode: RxOpcode,
    pub flags: RxFlags,
    pub at: Life,
    pub source: usize,
    pub tag: u64,
    pub ignore: u64,
    pub buffer: BufferId,
    pub triggered: bool,
    pub cancelled: bool,
    /// For a claim, the transfer that was reserved.
    pub claims: Option<usize>,
    /// It was posted to mop up at the end, and is replaced when it ends.
    pub renewed: bool,
    /// It was still posted when every message had arrived.
    pub outlasted: bool,
    pub ended: Option<Status>,
    /// The bytes of the messages that it has reported.
    pub filled: usize,
}

impl Receive {
    pub fn has(&self, flags: RxFlags) -> bool {
        self.flags.contains(flags)
    }

    pub fn accepts(&self, transfer: &Transfer) -> bool {
        transfer.is_send()
            && transfer.to.host == self.at.host
            && (!self.has(RxFlags::DIRECTED) || transfer.from.host == self.source)
            && self.has(RxFlags::TAGGED) == (transfer.opcode == TxOpcode::TAGGED_SEND)
            && (!self.has(RxFlags::TAGGED) || (self.tag ^ transfer.tag) & !self.ignore == 0)
    }
}

#[derive(Default)]
pub struct Ledger {
    /// By number, which is one less than the cookie.
    pub transfers: Vec<Transfer>,
    pub receives: Vec<Receive>,
    /// Each host's present life.
    pub lives: Vec<Life>,
    /// Messages reserved and not yet claimed: the peek and the transfer.
    pub reserved: Vec<(usize, usize)>,
    /// The outages add up to so much that peers may have given each other up.
    pub timeouts_excused: bool,
    /// A PDC's first packets are new to a target that has restarted, and may run there too.
    pub syns_may_repeat: bool,
    /// The hosts that have turned packets back for lack of room.
    pub full_hosts: Vec<usize>,
    /// Transfers from this number on were posted to a calm network, and nothing excuses them.
    pub calm_from: Option<usize>,
}

impl Ledger {
    pub fn is_alive(&self, life: Life) -> bool {
        self.lives[life.host] == life
    }

    /// Whether what happened to a transfer's peer or network may have kept it from its end.
    pub fn is_disturbed(&self, number: usize) -> bool {
        let to = self.transfers[number].to;
        // A PDC to a process that has restarted fails on its next use, however late.
        let peer_changed = !self.is_alive(to) || to.epoch % 2 == 1 || to.process > 0;
        self.calm_from.is_none_or(|calm| number < calm) && (peer_changed || self.timeouts_excused)
    }

    /// Whether the application was told, or may assume at the end of the run, that it succeeded.
    pub fn has_succeeded(&self, number: usize) -> bool {
        let transfer = &self.transfers[number];
        let undisturbed = !self.is_disturbed(number) && transfer.excused.is_empty();
        match transfer.ended {
            Some((Status::OK, _)) | None
                if transfer.has(TxFlags::INJECT_COMPLETE)
                    && (transfer.ended.is_some() || self.is_alive(transfer.from)) =>
            {
                // A closed endpoint's injects wait for room, or behind those that do, for one timeout.
                let expired =
                    !self.is_alive(transfer.from) && self.full_hosts.contains(&transfer.to.host);
                undisturbed
                    && !expired
                    && self.lives[transfer.from.host].process == transfer.from.process
            }
            Some((status, _)) => status == Status::OK,
            None => self.is_alive(transfer.from),
        }
    }
}
