//! What a PDC shows of its peer, for error reports and tools.

use std::time::Duration;

use crate::pdc::Pdc;
use crate::{Instant, Path, Pds};

/// One PDC, as it is now.
#[derive(Clone, Copy, Debug)]
pub struct Observation {
    pub path: Path,
    pub has_answered: bool,
    /// The peer's last packet or, until it has answered, the opening of the PDC.
    pub last_heard: Instant,
    pub awaits_peer: bool,
    /// The peer has no room for what is to be sent.
    pub is_held_back: bool,
    /// Both are None until the PDC has something to show.
    pub round_trip: Option<Duration>,
    pub window: Option<u32>,
    pub resends: u64,
}

impl Pdc {
    pub fn observe(&self) -> Observation {
        let sender = &self.sender;
        Observation {
            path: self.path,
            has_answered: self.peer_id.is_some(),
            last_heard: self.last_heard,
            awaits_peer: sender.awaits_peer(),
            is_held_back: sender.is_held_back(),
            round_trip: sender.rtt.shortest.map(|_| sender.rtt.smoothed()),
            window: self.has_sent().then(|| sender.congestion.window()),
            resends: sender.resends,
        }
    }
}

impl Pds {
    pub fn observations(&self) -> impl Iterator<Item = Observation> {
        self.table.iter().map(|(_, pdc)| pdc.observe())
    }
}
