//! RCCC: a receiver shares its link out among its senders, as credit.
//!
//! The PDCs toward one peer have a congestion control context (CCC) in common, which has a side at
//! each end: an [account](accounts) at the sender, and a [claim](grants) at the receiver. The two
//! exchange running totals, so any packet makes up for those that were lost before it. [`packets`]
//! joins them to the PDCs. All sizes are nominal bytes.

mod accounts;
mod budget;
mod grants;
mod packets;
mod rate;

use accounts::{AccountKey, Accounts};
use grants::{ClaimKey, Grants};
use uet_wire::U24;
use uet_wire::pds::CreditRequest;

use crate::CongestionControl;
use crate::network::STANDARD_PACKET;
use crate::receiver::NOMINAL_OVERHEAD;

/// What a sender gets in its turn, if it wants so much.
const TURN: i32 = 4 * STANDARD_PACKET as i32;
/// The totals of one CCC are never further apart than this.
const MAX_DISTANCE: i32 = 32 << 20;
/// What a request costs beyond its body.
const REQUEST_COST: u32 = size_of::<CreditRequest>() as u32 + NOMINAL_OVERHEAD;

/// A running total of bytes. It wraps, and counts in the wire's units.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Total(u32);

impl Total {
    const UNIT: u32 = 256;

    fn from_wire(units: U24) -> Self {
        Self(units.get() * Self::UNIT)
    }

    pub fn wire(self) -> U24 {
        U24::new(self.0 / Self::UNIT)
    }

    /// Rounds up.
    fn plus(self, bytes: i32) -> Self {
        Self(
            self.0
                .wrapping_add_signed(bytes)
                .wrapping_add(Self::UNIT - 1)
                / Self::UNIT
                * Self::UNIT,
        )
    }

    fn since(self, earlier: Self) -> i32 {
        self.0.wrapping_sub(earlier.0) as i32
    }
}

/// The CCCs of one NIC.
#[derive(Default)]
pub(crate) struct Credit {
    accounts: Accounts,
    grants: Grants,
}

/// What one PDC has to do with credit.
#[derive(Default)]
pub(crate) struct PdcCredit {
    /// Its ACKs then carry NSCC's state, and no credit.
    pub has_nscc: bool,
    /// The CCC of each direction, from its first request on.
    account: Option<AccountKey>,
    claim: Option<ClaimKey>,
    /// The claim's total, for ACKs and credit packets.
    pub granted: Total,
    /// The outbox has a credit packet for it.
    pub is_due: bool,
    /// It is in its account's queue.
    is_waiting: bool,
    /// It is still opening, and its oldest packet has timed out.
    must_resend: bool,
    /// A credit request has gone with the latest probe.
    has_probed: bool,
    /// Such probes that the peer has answered without ever having sent credit.
    answers_without_credit: u8,
}

impl PdcCredit {
    /// None with NSCC alone.
    pub fn new(congestion: CongestionControl) -> Option<Box<Self>> {
        congestion.has_credit().then(|| {
            Box::new(Self {
                has_nscc: congestion.has_nscc(),
                ..Self::default()
            })
        })
    }
}
