//! One packet delivery context: two directions, and what they share.

use std::time::Duration;

use uet_wire::{PdcId, Psn};

use crate::credit::PdcCredit;
use crate::receiver::Receiver;
use crate::secure::Freshness;
use crate::sender::Sender;
use crate::{Arrival, Config, Entropy, Instant, Mode, Path};
use uet_link::nanos;

/// Each unanswered probe tries another route each way, so this many go without backing off.
const ROUTE_SEARCH_PROBES: u8 = 8;
/// An unanswered probe is repeated at least this often. With heavy loss and some dead routes four probes
/// in five fail, so it takes over a hundred to tell bad luck from death.
const PROBES_PER_WATCH: u64 = 4;
/// On a path that loses nothing, a late answer means that the peer is not running.
const LOSSLESS_TIMEOUT: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// Sends requests, and receives read data.
    Initiator,
    /// Receives requests, and sends read data.
    Target,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Open,
    /// To be closed as soon as it is idle.
    Draining,
    /// The initiator has sent its close command, and the upper layer has forgotten the PDC.
    Closing,
}

/// Control packets waiting for the next transmit.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Due {
    pub probe: bool,
    pub close: bool,
}

/// Evidence that the peer is there.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Liveness {
    /// The peer's last packet or, if later, the moment when it began to owe one.
    pub silent_since: Instant,
    /// The time that has been taken off this silence, because the peer was stopped.
    pub stopped_for: Duration,
    /// The last progress of the sending direction, or the last probe.
    pub checked_at: Instant,
    /// Probes and blind resends since that progress.
    pub attempts: u8,
    /// Those of them since the peer's last packet.
    pub unanswered: u8,
    /// No ACK or NACK has followed the last of them. The peer's other packets show that it
    /// lives, but not that this side's route works.
    pub suspects_route: bool,
}

/// The route of ACKs and NACKs, which moves on when the peer shows that they do not arrive.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ReplyRoute {
    pub entropy: Entropy,
    /// That of the last request, which overrides it. See [`Arrival::echo`].
    pub echo: Option<Entropy>,
    /// The last probe received, to recognise one that is repeated because its answer was lost.
    pub last_probe: Option<u16>,
    /// When that came, and how often it has been repeated.
    pub probed_at: Instant,
    pub repeats: u8,
}

impl ReplyRoute {
    #[inline]
    pub fn choose(&self) -> Entropy {
        self.echo.unwrap_or(self.entropy)
    }

    pub fn move_on(&mut self, config: &Config) {
        self.entropy = Entropy((self.entropy.0 + 1) % config.first_entropies());
    }

    /// Where no probe has syn, this is all that shows a lost answer. Those that come together count once.
    pub fn on_resent_syn(&mut self, now: Instant, config: &Config) {
        if now - self.probed_at >= config.network.round_trip {
            self.probed_at = now;
            self.move_on(config);
        }
    }
}

pub(crate) struct Pdc {
    pub role: Role,
    pub mode: Mode,
    pub phase: Phase,
    pub path: Path,
    /// See [`crate::PathLimits::is_standard`].
    pub is_standard: bool,
    /// Its peer has proved to be on sockets even so. See [`Self::is_misdirected`].
    pub has_socket_peer: bool,
    pub id: PdcId,
    /// None while the PDC is opening.
    pub peer_id: Option<PdcId>,
    pub start: Psn,
    pub sender: Sender,
    pub receiver: Receiver,
    pub liveness: Liveness,
    /// Under TSS, from the peer's first packet on.
    pub freshness: Option<Box<Freshness>>,
    /// None with NSCC alone.
    pub credit: Option<Box<PdcCredit>>,
    /// See [`crate::Observation::last_heard`]. No timer depends on it.
    pub last_heard: Instant,
    pub reply_route: ReplyRoute,
    pub due: Due,
    /// It is in the engine's list of PDCs with something to send.
    pub scheduled: bool,
}

impl Pdc {
    pub fn new(
        now: Instant,
        role: Role,
        mode: Mode,
        path: Path,
        start: Psn,
        config: &Config,
    ) -> Self {
        Self {
            role,
            mode,
            phase: Phase::Open,
            path,
            is_standard: config.network.common_port.is_some(),
            has_socket_peer: false,
            id: PdcId::NONE,
            peer_id: None,
            start,
            sender: Sender::new(start, config),
            receiver: Receiver::new(start),
            liveness: Liveness {
                silent_since: now,
                checked_at: now,
                ..Liveness::default()
            },
            freshness: None,
            credit: PdcCredit::new(config.congestion),
            last_heard: now,
            reply_route: ReplyRoute {
                entropy: Entropy::HOME,
                echo: None,
                last_probe: None,
                probed_at: now,
                repeats: 0,
            },
            due: Due::default(),
            scheduled: false,
        }
    }

    /// Whether a packet from `source` can be this PDC's. Any UDP source port will do.
    #[inline]
    pub fn accepts(&self, arrival: &Arrival, source: PdcId) -> bool {
        arrival.port == self.path.local
            && arrival.source.ip() == self.path.remote.ip()
            && arrival.domain == self.path.domain
            && match self.peer_id {
                Some(id) => id == source,
                None => !self.is_misdirected(arrival),
            }
    }

    /// A peer on sockets takes a NOOP from another port for a second PDC's, and answers to that
    /// port. To go on with that PDC could run the requests twice.
    #[inline]
    fn is_misdirected(&self, arrival: &Arrival) -> bool {
        self.is_standard && arrival.is_at_other_port
    }

    /// Notes an ACK or NACK that names it, and that it does not accept.
    #[cold]
    pub fn on_foreign_answer(&mut self, arrival: &Arrival) {
        self.has_socket_peer |=
            self.is_misdirected(arrival) && arrival.source.ip() == self.path.remote.ip();
    }

    /// Starts again from another Start_PSN, as if nothing had been sent.
    pub fn renumber(&mut self, start: Psn) {
        (self.start, self.receiver) = (start, Receiver::new(start));
        self.sender.renumber(start);
    }

    pub fn heard(&mut self, now: Instant) {
        self.last_heard = now;
        self.restart_silence(now);
    }

    pub fn restart_silence(&mut self, now: Instant) {
        self.liveness.silent_since = now;
        self.liveness.unanswered = 0;
        self.liveness.stopped_for = Duration::ZERO;
    }

    pub fn answered(&mut self, now: Instant) {
        self.heard(now);
        self.liveness.suspects_route = false;
    }

    /// Whether its target may have run its syn packets and forgotten them, so that no more may be
    /// sent. Even a process that was stopped gets no allowance here.
    #[inline]
    pub fn is_stale_syn(&self, now: Instant, config: &Config) -> bool {
        self.peer_id.is_none()
            && self.has_sent()
            && now - self.liveness.silent_since >= config.timeout
    }

    pub fn has_sent(&self) -> bool {
        self.sender.next_psn() != self.start
    }

    pub fn progressed(&mut self, now: Instant) {
        self.liveness.checked_at = now;
        self.liveness.attempts = 0;
    }

    /// Read data returns in any order, whatever the mode of the requests.
    pub fn sends_in_order(&self) -> bool {
        self.mode == Mode::Rod && self.role == Role::Initiator
    }

    pub fn receives_in_order(&self) -> bool {
        self.mode == Mode::Rod && self.role == Role::Target
    }

    #[inline(always)]
    pub fn has_output(&self) -> bool {
        let has_more = self.sender.can_send() || self.sender.owes_clear() || self.due.close;
        (has_more && !self.receiver.is_suspended) || self.due.probe
    }

    /// When to ask again, if the peer owes an answer.
    pub fn retry_deadline(&self, config: &Config) -> Instant {
        let (awaits_peer, watch) = (self.sender.awaits_peer(), config.watch_nanos());
        let ack_timeout = || self.sender.rtt.ack_timeout(&config.network);
        let resend_timeout = || nanos(config.network.resend_timeout);
        let first = match self.phase {
            Phase::Closing => resend_timeout(),
            _ if awaits_peer && self.sender.congestion.is_fixed() => nanos(LOSSLESS_TIMEOUT),
            _ if awaits_peer && self.peer_id.is_some() => ack_timeout() << self.sender.patience(),
            _ if awaits_peer => ack_timeout().max(resend_timeout()),
            Phase::Draining if self.role == Role::Target => resend_timeout(),
            Phase::Open if self.sender.has_uncleared() => resend_timeout(),
            Phase::Open | Phase::Draining => watch,
        };
        let searches = self.peer_id.is_some() && awaits_peer;
        let attempts =
            (self.liveness.attempts).saturating_sub(u8::from(searches) * ROUTE_SEARCH_PROBES);
        // Doubling every second attempt keeps recovery quick when loss is heavy.
        let backed_off = first.saturating_mul(1 << (attempts / 2).min(16));
        let since = self.liveness.checked_at.max(self.sender.last_sent());
        let longest = match self.liveness.suspects_route {
            false => watch,
            true => watch / PROBES_PER_WATCH,
        };
        Instant(since.0 + backed_off.min(longest))
    }

    pub fn deadline(&self, config: &Config) -> Instant {
        if self.receiver.is_suspended {
            return self.keep_alive_deadline(config);
        }
        self.retry_deadline(config)
            .min(self.sender.deadline())
            .min(self.receiver.deadline())
    }
}
