//! PDCs that stand still while the layer above waits for memory.
//!
//! Such a PDC sends and acknowledges nothing, and its timers rest. It turns every request back as
//! still being processed, so its peer waits for as long as that takes.

use crate::receiver::Urgency;
use crate::{Instant, PdcHandle, Pds};

impl Pds {
    /// See also [`crate::IncomingPackets::suspend`].
    pub fn suspend(&mut self, pdc: PdcHandle) {
        self.table[pdc].receiver.is_suspended = true;
    }

    pub fn suspended(&self) -> Vec<PdcHandle> {
        let pdcs = self.table.iter();
        pdcs.filter_map(|(handle, pdc)| pdc.receiver.is_suspended.then_some(handle))
            .collect()
    }

    pub fn resume(&mut self, now: Instant, handle: PdcHandle) {
        let receiver = &mut self.table[handle].receiver;
        receiver.is_suspended = false;
        if std::mem::take(&mut receiver.ack.urgency) != Urgency::None {
            self.want_ack(now, handle, Urgency::Now);
        }
        self.reschedule(handle);
    }
}
