//! What a PDC shows of its peer, for error reports and tools.

use crate::pdc::Pdc;
use crate::{Instant, Path};

/// One PDC, as it is now.
#[derive(Clone, Copy, Debug)]
pub struct Observation {
    pub path: Path,
    pub has_answered: bool,
    /// The peer's last packet or, until it has answered, the opening of the PDC.
    pub last_heard: Instant,
}

impl Pdc {
    pub fn observe(&self) -> Observation {
        Observation {
            path: self.path,
            has_answered: self.peer_id.is_some(),
            last_heard: self.last_heard,
        }
    }
}
