//! What the NIC shows of its peers, and when.

use std::net::SocketAddr;
use std::time::Duration;

use hashbrown::HashMap;
use uet_link::{Instant, nanos};
use uet_pds::{Observation, Pds};
use uet_regmap::address::EndpointAddress;
use uet_regmap::failure::{Incident, Silence};
use uet_ses::Queued;

use super::Nic;
use crate::peer_table::{PeerTable, Record, RecordFlags, Summary};

/// Writing the table visits every PDC, so it is done this seldom.
const INTERVAL: Duration = Duration::from_millis(250);
const MAX_GIVEN_UP: usize = 64;

/// If none of this has changed, the table still holds.
#[derive(Clone, Copy, PartialEq)]
struct Activity {
    packets: u64,
    pdcs: usize,
    queued: Queued,
}

#[derive(Default)]
pub(super) struct PeerView {
    /// The one that is kept current, if any.
    table: Option<PeerTable>,
    shown: Option<Activity>,
    next_write: Instant,
    is_stale: bool,
    /// They have no PDC left to show them by.
    given_up: HashMap<SocketAddr, Record>,
}

fn record_of(peer: SocketAddr) -> Record {
    Record {
        peer: EndpointAddress::new(peer, 0, 0),
        ..Record::default()
    }
}

impl PeerView {
    pub fn on_incident(&mut self, now: Instant, incident: &Incident) {
        if !incident.reason.gives_peer_up() {
            return;
        }
        let mut record = Record {
            given_up_at: now.0,
            status: incident.reason.status,
            ..record_of(incident.peer.address.fep())
        };
        let silence = incident.peer.silence.unwrap_or(Silence::Unanswered(0));
        let (Silence::Heard(ms) | Silence::Unanswered(ms)) = silence;
        record.heard_at = (now.0).saturating_sub(nanos(Duration::from_millis(ms.into())));
        (record.flags).set(RecordFlags::ANSWERED, matches!(silence, Silence::Heard(_)));
        self.given_up.insert(record.peer.fep(), record);
        if self.given_up.len() > MAX_GIVEN_UP
            && let Some((&oldest, _)) = self.given_up.iter().min_by_key(|(_, it)| it.given_up_at)
        {
            self.given_up.remove(&oldest);
        }
        self.shown = None;
    }

    fn forget_returned(&mut self, pds: &Pds) {
        for pdc in pds.observations().filter(|pdc| pdc.has_answered) {
            let peer = &pdc.path.remote;
            if (self.given_up.get(peer)).is_some_and(|it| it.given_up_at < pdc.last_heard.0) {
                self.given_up.remove(peer);
            }
        }
    }

    /// A NIC that falls idle wakes once more, to write what has changed.
    pub fn deadline(&self) -> Instant {
        match self.is_stale {
            true => self.next_write,
            false => Instant::NEVER,
        }
    }
}

impl Nic {
    /// Makes the NIC keep `table` current from now on.
    pub fn show_peers_in(&mut self, table: PeerTable) {
        self.write_peers(&table);
        self.peers.table = Some(table);
    }

    pub(super) fn refresh_peers(&mut self) {
        if self.peers.table.is_none() && self.peers.given_up.is_empty() {
            return;
        }
        let link = self.link.counters();
        let activity = Some(Activity {
            packets: link.tx_packets + link.rx_packets,
            pdcs: self.ses.pds().open_pdcs(),
            queued: self.ses.queued(),
        });
        if activity != self.peers.shown && self.now >= self.peers.next_write {
            self.peers.forget_returned(self.ses.pds());
            if let Some(table) = &self.peers.table {
                self.write_peers(table);
            }
            (self.peers.shown, self.peers.next_write) = (activity, self.now + INTERVAL);
        }
        self.peers.is_stale = self.peers.table.is_some() && activity != self.peers.shown;
    }

    /// Fills `table` once.
    pub fn write_peers(&self, table: &PeerTable) {
        let (queued, ip) = (self.ses.queued(), self.link.properties().interface.ip);
        let summary = Summary {
            own: EndpointAddress::new((ip, 0).into(), 0, 0),
            posted: queued.receives,
            unexpected: queued.unexpected,
            unexpected_bytes: queued.unexpected_bytes,
            ..Summary::default()
        };
        let pending = self.ses.pending().map(|(peer, pending)| Record {
            pending,
            ..record_of(peer)
        });
        let pdcs = (self.ses.pds().observations()).map(|pdc| self.record_of_pdc(&pdc));
        let given_up = self.peers.given_up.values().copied();
        table.write(summary, given_up.chain(pending).chain(pdcs));
    }

    fn record_of_pdc(&self, pdc: &Observation) -> Record {
        let mut flags = RecordFlags::CONNECTION;
        flags.set(RecordFlags::ANSWERED, pdc.has_answered);
        flags.set(RecordFlags::AWAITED, pdc.awaits_peer);
        flags.set(RecordFlags::HELD_BACK, pdc.is_held_back);
        let is_local = self.link.shares_memory_along(&pdc.path);
        flags.set(RecordFlags::SHARED_MEMORY, is_local);
        Record {
            heard_at: pdc.last_heard.0,
            round_trip: pdc.round_trip.map_or(0, nanos),
            resends: pdc.resends,
            window: pdc.window.unwrap_or(0),
            rails: self.rails.rails_up_along(&pdc.path) as u32,
            flags,
            ..record_of(pdc.path.remote)
        }
    }
}
