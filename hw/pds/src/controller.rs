//! The choice of congestion control, and the part that it has in each burst.

use uet_wire::pds::{CreditTarget, Request};
use zerocopy::Unaligned;

use crate::DeliveryHeader;
use crate::sender::{Room, Sender, Taken};

/// Which of UET's controllers limit a sender. Both ends of a PDC need the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CongestionControl {
    /// The sender's window.
    #[default]
    Nscc,
    /// The receiver's credit.
    Rccc,
    Both,
}

impl CongestionControl {
    pub const ALL: [Self; 3] = [Self::Nscc, Self::Rccc, Self::Both];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Nscc => "nscc",
            Self::Rccc => "rccc",
            Self::Both => "both",
        }
    }

    pub fn has_nscc(self) -> bool {
        self != Self::Rccc
    }

    pub fn has_credit(self) -> bool {
        self != Self::Nscc
    }

    /// The bytes that it adds to a request.
    pub fn overhead(self) -> usize {
        usize::from(self.has_credit()) * size_of::<CreditTarget>()
    }
}

/// What limits a burst besides the window, and says so in its requests.
///
/// A burst asks for [`Self::limit`] before it takes the packets of each message, and then gets their
/// header from [`Self::on_taken`].
pub(crate) trait Controller {
    type Header: DeliveryHeader + Unaligned;

    /// The part of `room` that the sender's next packets may fill, if any.
    fn limit(&self, sender: &Sender, room: Room) -> Option<Room>;

    fn on_taken(&mut self, taken: &Taken, request: Request) -> Self::Header;
}

/// NSCC alone, whose window the sender keeps to by itself.
pub(crate) struct WindowOnly;

impl Controller for WindowOnly {
    type Header = Request;

    #[inline(always)]
    fn limit(&self, _: &Sender, room: Room) -> Option<Room> {
        Some(room)
    }

    #[inline(always)]
    fn on_taken(&mut self, _: &Taken, request: Request) -> Request {
        request
    }
}
