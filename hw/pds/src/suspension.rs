//! PDCs that stand still while the layer above waits for memory.
//!
//! Such a PDC sends no request and acknowledges nothing. It turns every request back as still being
//! processed, and an initiator probes now and then, so its peer waits for as long as that takes.

use crate::pdc::{Pdc, Phase, Role};
use crate::receiver::Urgency;
use crate::{Config, Instant, PdcHandle, Pds};

impl Pdc {
    /// The only timer of a suspended PDC. The answer to a probe would end one that is closing.
    #[cold]
    pub fn keep_alive_deadline(&self, config: &Config) -> Instant {
        match self.role == Role::Initiator && self.phase != Phase::Closing {
            true => self.liveness.checked_at + config.watch_interval(),
            false => Instant::NEVER,
        }
    }

    pub fn keep_alive(&mut self, now: Instant, config: &Config) {
        if self.keep_alive_deadline(config) <= now {
            (self.due.probe, self.liveness.checked_at) = (true, now);
        }
    }
}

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
