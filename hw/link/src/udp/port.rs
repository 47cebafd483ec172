//! The sockets of one home port.
//!
//! Peers send to the home socket. Each further entropy value has a socket on a port of its own,
//! opened on first use.
//!
//! A connected socket spares the kernel a route lookup for each burst. So a port that hears from
//! one source alone gets a second socket on the home port, connected to that source. And while it
//! sends to one peer alone, it connects the sockets of its entropy values to that peer.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsFd;
use std::time::Duration;

use uet_sys::Watch;
use uet_sys::socket::queued_bytes;

use super::opener::SocketOpener;
use super::peer_set::PeerSet;
use super::socket::{Read, Socket};
use super::spread::{SPREAD_SOCKETS, Spread, Step};
use super::stopped::Listener;
use super::wildcard::Wildcard;
use crate::{ENTROPIES, Entropy, Instant};

/// Where a port keeps the two sockets that requests arrive at.
pub(super) const HOME: usize = 0;
pub(super) const CONNECTED: usize = ENTROPIES as usize;
/// The sockets of [`Spread`] follow.
const SPREAD: usize = CONNECTED + 1;
pub(super) const SOCKETS: usize = SPREAD + SPREAD_SOCKETS;

/// The bursts in a row that earn connected sockets. Opening them takes many system calls, so it
/// takes twice as many each time.
const FIRST_STREAK: u32 = 256;
const LONGEST_STREAK: u32 = 16_384;
/// A burst at the home socket counts this much against the connected one, and a burst at that one
/// takes 1 off. At the limit the socket is given up.
const INTERRUPTION: u32 = 16;
const MAX_INTERRUPTIONS: u32 = 8 * INTERRUPTION;
/// While only the connected socket is in use, other sources wait this long for the home socket to be read.
const HOME_INTERVAL: Duration = Duration::from_micros(20);

/// A rail port is read at every call for the first time after a burst, and then once in the second.
const RAIL_BUSY: Duration = Duration::from_millis(1);
const RAIL_INTERVAL: Duration = Duration::from_micros(50);
/// The bursts that leave from the home socket before an entropy value's is tried again.
const BURSTS_PER_RETRY: u32 = 4096;
/// Nothing is ever sent from this port.
const DISCARD_PORT: u16 = 9;

/// How often, and how many times, a closed port is tried until it is free.
const RELEASE_INTERVAL: Duration = Duration::from_micros(100);
const RELEASE_CHECKS: usize = 2000;

/// Bursts in a row from one address, or to one.
struct Streak {
    peer: Option<SocketAddr>,
    bursts: u32,
    needed: u32,
}

impl Streak {
    const NEW: Self = Self {
        peer: None,
        bursts: 0,
        needed: FIRST_STREAK,
    };

    #[inline]
    fn count(&mut self, peer: SocketAddr) {
        let is_same = self.peer.replace(peer) == Some(peer);
        self.bursts = if is_same {
            self.bursts.saturating_add(1)
        } else {
            1
        };
    }

    /// The address that has earned connected sockets, if one has.
    #[inline]
    fn take(&mut self) -> Option<SocketAddr> {
        let peer = self.peer.filter(|_| self.bursts >= self.needed)?;
        (self.bursts, self.needed) = (0, LONGEST_STREAK.min(2 * self.needed));
        Some(peer)
    }
}

/// Whether the socket in a place has the home port's number.
pub(super) fn takes_requests(index: usize) -> bool {
    index == HOME || index >= CONNECTED
}

/// A socket, and the addresses that a send on it must name.
pub(super) struct Route<'a> {
    pub socket: &'a Socket,
    pub destination: Option<SocketAddr>,
    pub source: Option<IpAddr>,
}

pub(super) struct Port {
    /// By entropy value, and then the others on the home port's number.
    pub sockets: [Option<Socket>; SOCKETS],
    spread: Spread,
    pub listener: Option<Listener>,
    /// Peers whose firewall has turned back what did not come from the home socket.
    pub firewalled: PeerSet<SocketAddr>,
    pub wildcard: Option<Wildcard>,
    opener: SocketOpener,
    /// The bursts until a socket is tried again, after one could not be opened.
    retry_in: u32,
    /// For a rail port, until when it counts as busy.
    busy_until: Option<Instant>,
    /// At the home socket, with no sleep between them, and from the entropy values' sockets.
    received: Streak,
    sent: Streak,
    /// Whom the entropy values' sockets are connected to.
    entropies_to: Option<SocketAddr>,
    /// Whom the connected socket serves. None once it only waits to be emptied.
    connected_to: Option<SocketAddr>,
    interruptions: u32,
    home_due: Instant,
    rail_due: Instant,
}

impl Port {
    pub fn new(opener: SocketOpener, home: Socket, listener: Option<Listener>) -> Self {
        let mut sockets = [const { None }; _];
        sockets[HOME] = Some(home);
        Self {
            sockets,
            spread: Spread::default(),
            listener,
            firewalled: PeerSet::new(),
            wildcard: None,
            opener,
            retry_in: 0,
            busy_until: None,
            received: Streak::NEW,
            sent: Streak::NEW,
            entropies_to: None,
            connected_to: None,
            interruptions: 0,
            home_due: Instant::default(),
            rail_due: Instant::default(),
        }
    }

    pub fn for_rail(opener: SocketOpener, socket: Socket) -> Self {
        Self {
            busy_until: Some(Instant::default()),
            ..Self::new(opener, socket, None)
        }
    }

    pub fn is_for_rail(&self) -> bool {
        self.busy_until.is_some()
    }

    /// Frees the port's number for others. A thread that sleeps on a socket keeps it bound even
    /// after `close`, so that is woken and waited for.
    pub fn close(self) {
        let (interface, home) = (self.opener.interface, self.sockets[HOME].as_ref());
        let number = home.map_or(0, |home| home.port);
        // Opened later, it would get a number that such a thread watches, and be kept bound itself.
        let trial = Socket::plain(interface);
        (self.sockets.into_iter().flatten()).for_each(Socket::shut_down);
        self.listener.into_iter().for_each(Listener::shut_down);
        for _ in 0..RELEASE_CHECKS {
            match trial.as_ref().map(|socket| socket.try_bind(number)) {
                Ok(Err(error)) if error.kind() == io::ErrorKind::AddrInUse => {}
                _ => return,
            }
            let mut pause = Watch::default();
            pause.limit(RELEASE_INTERVAL);
            pause.sleep();
        }
    }

    /// How to send to `peer`. The home socket stands in for one that cannot be used.
    #[inline]
    pub fn route(&mut self, peer: SocketAddr, entropy: Entropy) -> Option<Route<'_>> {
        let source = (self.wildcard.as_ref()).map(|wildcard| wildcard.source_toward(peer.ip()));
        let index = match usize::from(entropy.0 % ENTROPIES) {
            // The other sockets have the interface's address.
            _ if source.is_some_and(|ip| ip != self.opener.interface.ip) => HOME,
            index if index != HOME && self.prepare(index, peer) => index,
            _ if self.connected_to == Some(peer) => CONNECTED,
            _ => HOME,
        };
        let is_connected = index == CONNECTED || (index != HOME && self.entropies_to.is_some());
        Some(Route {
            socket: self.sockets[index].as_ref()?,
            destination: (!is_connected).then_some(peer),
            source: source.filter(|_| index == HOME),
        })
    }

    /// Makes an entropy value's socket fit to send to `peer`, if that can be done.
    #[inline]
    fn prepare(&mut self, index: usize, peer: SocketAddr) -> bool {
        if self.firewalled.contains(&peer) {
            return false;
        }
        // A connected socket would miss the replies and error reports that concern other peers.
        if self.entropies_to.take_if(|to| *to != peer).is_some() {
            self.sockets[HOME + 1..CONNECTED].fill_with(|| None);
        }
        if self.sockets[index].is_none() && self.retry_in == 0 {
            let home = self.sockets[HOME].as_ref().map_or(0, |home| home.port);
            let socket = self.opener.for_entropy(home, index as u16);
            let connects =
                |socket: &Socket| (self.entropies_to).is_none_or(|to| socket.connect(to).is_ok());
            self.sockets[index] = socket.filter(connects);
            self.retry_in = u32::from(self.sockets[index].is_none()) * BURSTS_PER_RETRY;
        }
        self.sockets[index].is_some()
    }

    /// Counts a burst that has left.
    #[inline]
    pub fn on_sent(&mut self, peer: SocketAddr, entropy: Entropy) {
        self.retry_in = self.retry_in.saturating_sub(1);
        if entropy == Entropy::HOME || self.entropies_to.is_some() {
            return;
        }
        self.sent.count(peer);
        self.entropies_to = self.sent.take();
        if self.entropies_to.is_some() {
            for socket in &mut self.sockets[HOME + 1..CONNECTED] {
                socket.take_if(|socket| socket.connect(peer).is_err());
            }
        }
    }

    /// What its sockets have sent that has not left the host.
    pub fn queued_bytes(&self) -> usize {
        let sockets = self.sockets.iter().flatten();
        sockets.map(|socket| queued_bytes(socket.as_fd())).sum()
    }

    pub fn is_connected(&self) -> bool {
        self.connected_to.is_some()
    }

    /// Whether to read the port now. An idle rail must not slow the messages that do not use it.
    #[inline]
    pub fn take_turn(&mut self, now: Instant) -> bool {
        let is_idle = self.busy_until.is_some_and(|until| until <= now);
        let is_due = !is_idle || self.rail_due <= now;
        if is_idle && is_due {
            self.rail_due = now + RAIL_INTERVAL;
        }
        is_due
    }

    #[inline]
    pub fn note_busy(&mut self, now: Instant) {
        if let Some(until) = &mut self.busy_until {
            *until = now + RAIL_BUSY;
        }
    }

    /// Whether to read the home socket now. If so, it is next due after an interval.
    #[inline]
    pub fn take_home_turn(&mut self, now: Instant) -> bool {
        let is_due = self.home_due <= now || self.interruptions > 0 || !self.is_connected();
        if is_due {
            self.home_due = now + HOME_INTERVAL;
        }
        is_due
    }

    /// Counts a burst that came to a socket. Says whether both the home socket and the connected
    /// one must now be emptied, since either may hold what was sent before the other's.
    #[inline]
    pub fn on_received(&mut self, index: usize, source: SocketAddr) -> bool {
        match (index, self.is_connected()) {
            (HOME, false) => self.received.count(source),
            (HOME, true) => {
                self.interruptions += INTERRUPTION;
                if self.interruptions >= MAX_INTERRUPTIONS {
                    self.disconnect();
                }
                return true;
            }
            _ => self.interruptions = self.interruptions.saturating_sub(1),
        }
        false
    }

    /// Notes a burst for [`Spread`], and returns the place of a socket that it has opened for it.
    #[inline]
    pub fn spread_after(&mut self, index: usize, read: &Read) -> Option<usize> {
        if index >= SPREAD {
            self.spread.on_used(index - SPREAD, read.peer);
        }
        if !matches!(index, HOME | CONNECTED) || self.wildcard.is_some() {
            return None;
        }
        let slot = (self.spread).on_burst(index == HOME, read.peer, read.len, read.drops)?;
        self.sockets[SPREAD + slot] = self.connect(read.peer);
        match self.sockets[SPREAD + slot] {
            Some(_) => self.spread.on_used(slot, read.peer),
            None => self.spread.on_refused(),
        }
        Some(SPREAD + slot)
    }

    pub fn has_spread(&self) -> bool {
        self.spread.has_sockets()
    }

    /// Gives up the sockets of sources that have gone quiet. Says whether that was the last.
    pub fn age_spread(&mut self, now: impl FnOnce() -> Instant) -> bool {
        if !self.spread.is_active() {
            return false;
        }
        let (silent, mut has_closed) = (self.silent_address(), false);
        let sockets = &mut self.sockets[SPREAD..];
        self.spread
            .age(now(), |slot, step| match (step, &sockets[slot]) {
                (Step::Disconnect, Some(socket)) => _ = socket.connect(silent),
                _ => (sockets[slot], has_closed) = (None, true),
            });
        has_closed && !self.has_spread()
    }

    fn silent_address(&self) -> SocketAddr {
        SocketAddr::new(self.opener.interface.ip, DISCARD_PORT)
    }

    /// A second socket only slows a thread that sleeps between bursts.
    pub fn before_sleep(&mut self) {
        (self.received.bursts, self.home_due, self.rail_due) = Default::default();
    }

    /// Opens the connected socket if it has been earned. The home socket must just have been found
    /// empty, so that packets stay in order.
    #[inline]
    pub fn connect_if_earned(&mut self) {
        if self.sockets[CONNECTED].is_none()
            && let Some(source) = self.received.take()
        {
            self.sockets[CONNECTED] = self.connect(source);
            self.connected_to = self.sockets[CONNECTED].is_some().then_some(source);
        }
    }

    #[cold]
    fn connect(&self, source: SocketAddr) -> Option<Socket> {
        let home = self.sockets[HOME].as_ref()?;
        let socket = self.opener.optional()?;
        // A process that has dropped its privileges gets less than peers count on.
        let is_as_large = socket.buffer_size().ok()? >= home.buffer_size().ok()?;
        let others = self.sockets[CONNECTED..].iter().flatten().chain([home]);
        let socket = (is_as_large.then(|| socket.bind_beside(home.port, others)))?.ok()?;
        socket.connect(source).ok().map(|()| socket)
    }

    /// Sends all traffic to the home socket again, by connecting the other to an address that is
    /// silent. What that one has queued stays there.
    #[cold]
    fn disconnect(&mut self) {
        let silent = self.silent_address();
        self.interruptions = 0;
        if let (Some(_), Some(socket)) = (self.connected_to.take(), &self.sockets[CONNECTED]) {
            let _ = socket.connect(silent);
        }
    }

    /// A socket has been found empty. One that was disconnected has then done its job.
    pub fn on_emptied(&mut self, index: usize) {
        if index == CONNECTED && !self.is_connected() {
            self.sockets[CONNECTED] = None;
        }
    }
}
