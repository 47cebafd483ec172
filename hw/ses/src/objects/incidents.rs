//! Failures that concern a peer, on their way to the NIC's log.

use std::net::SocketAddr;

use hashbrown::HashMap;
use uet_pds::{Instant, Observation};
use uet_regmap::completion::Completion;
use uet_regmap::failure::{Incident, Reason, Silence};
use uet_regmap::ids::CqId;
use uet_regmap::status::Status;

use super::Objects;

/// More in one step than any log would take.
const MAX_PENDING: usize = 256;

#[derive(Default)]
pub(crate) struct Incidents {
    /// Of the peers whose PDCs have failed since the last drain.
    silences: HashMap<SocketAddr, Silence>,
    pending: Vec<Incident>,
    /// What fails now does so because this NIC waits no longer, whatever its status says.
    pub is_abandoning: bool,
}

impl Incidents {
    pub fn on_failing(&mut self, now: Instant, pdc: &Observation) {
        let ms = u32::try_from((now - pdc.last_heard).as_millis()).unwrap_or(u32::MAX);
        let silence = match pdc.has_answered {
            true => Silence::Heard(ms),
            false => Silence::Unanswered(ms),
        };
        self.silences.insert(pdc.path.remote, silence);
    }

    fn add_silence(&self, completion: &mut Completion) {
        if Reason::new(completion.status, completion.return_code).gives_peer_up()
            && let Some(silence) = self.silences.get(&completion.source.fep())
        {
            silence.record_in(completion);
        }
    }

    fn add(&mut self, incident: Incident) {
        if let Some(known) = (self.pending.iter_mut()).rfind(|known| known.is_like(&incident)) {
            known.dropped += incident.dropped;
            known.dropped_bytes += incident.dropped_bytes;
        } else if self.pending.len() < MAX_PENDING {
            self.pending.push(incident);
        }
    }

    /// Takes the completion that an operation would have had, were its endpoint still open.
    pub fn on_dropped(&mut self, mut completion: Completion) {
        self.add_silence(&mut completion);
        if self.is_abandoning {
            completion.status = Status::CANCELLED;
        }
        if let Some(incident) = Incident::of(&completion, true) {
            self.add(Incident {
                dropped: 1,
                dropped_bytes: completion.length.into(),
                ..incident
            });
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    pub fn drain(&mut self) -> impl Iterator<Item = Incident> {
        self.silences.clear();
        self.pending.drain(..)
    }
}

impl Objects {
    /// Completes an operation that has failed. See [`Incident::of`].
    #[cold]
    pub fn complete_failed(&mut self, cq: CqId, mut completion: Completion, is_anonymous: bool) {
        self.incidents.add_silence(&mut completion);
        if let Some(incident) = Incident::of(&completion, is_anonymous) {
            self.incidents.add(incident);
        }
        self.cqs.push(cq, completion);
    }
}
