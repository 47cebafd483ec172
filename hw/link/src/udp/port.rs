//! The sockets of one home port.
//!
//! Peers send to the home socket. Each further entropy value has a socket on a port of its own,
//! opened on first use. A port that hears from one source alone also gets a *connected socket*: a
//! second one on the home port, which spares the kernel a route lookup in each direction, and
//! changes nothing on the wire.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use super::socket::Socket;
use crate::{Entropy, Instant, Interface};

pub(super) const ENTROPIES: u16 = 8;
/// Where a port keeps the two sockets that requests arrive at.
pub(super) const HOME: usize = 0;
pub(super) const CONNECTED: usize = ENTROPIES as usize;

/// The bursts in a row, with no sleep between them, that earn a source the connected socket.
const BURSTS_TO_CONNECT: u16 = 256;
/// While there is a connected socket, other sources wait this long for the home socket to be read.
const HOME_INTERVAL: Duration = Duration::from_micros(20);

pub(super) struct Port {
    /// By entropy value, and then the connected socket.
    pub sockets: [Option<Socket>; CONNECTED + 1],
    interface: Interface,
    dscp: u8,
    /// The source of the latest bursts at the home socket, and how many it has sent in a row.
    streak: (Option<SocketAddr>, u16),
    /// Whom the connected socket serves. None once it only waits to be emptied.
    connected_to: Option<SocketAddr>,
    home_due: Instant,
}

impl Port {
    pub fn open(interface: Interface, dscp: u8, number: u16) -> io::Result<(Self, u16)> {
        let home = Socket::new(interface, dscp)?.bind(number)?;
        let (number, mut sockets) = (home.port, <[_; _]>::default());
        sockets[HOME] = Some(home);
        let port = Self {
            sockets,
            interface,
            dscp,
            streak: (None, 0),
            connected_to: None,
            home_due: Instant::default(),
        };
        Ok((port, number))
    }

    /// The home socket stands in for one that cannot be opened.
    #[inline]
    pub fn socket(&mut self, entropy: Entropy) -> Option<&Socket> {
        let index = usize::from(entropy.0 % ENTROPIES);
        if self.sockets[index].is_none() {
            self.open_socket(index);
        }
        self.sockets[index].as_ref().or(self.sockets[HOME].as_ref())
    }

    #[cold]
    fn open_socket(&mut self, index: usize) {
        let socket = Socket::new(self.interface, self.dscp);
        self.sockets[index] = socket.and_then(|socket| socket.bind(0)).ok();
    }

    /// The socket for a send, and the destination that the send must name.
    #[inline]
    pub fn route(
        &mut self,
        peer: SocketAddr,
        entropy: Entropy,
    ) -> Option<(&Socket, Option<SocketAddr>)> {
        match entropy == Entropy::HOME && self.connected_to == Some(peer) {
            true => Some((self.sockets[CONNECTED].as_ref()?, None)),
            false => Some((self.socket(entropy)?, Some(peer))),
        }
    }

    pub fn is_connected(&self) -> bool {
        self.connected_to.is_some()
    }

    /// Whether to read the home socket now. If so, it is next due after an interval.
    #[inline]
    pub fn take_home_turn(&mut self, now: Instant) -> bool {
        let is_due = self.home_due <= now || !self.is_connected();
        if is_due {
            self.home_due = now + HOME_INTERVAL;
        }
        is_due
    }

    /// Counts a burst at the home socket.
    #[inline]
    pub fn heard(&mut self, source: SocketAddr) {
        self.streak = match self.streak {
            (Some(last), count) if last == source => (Some(source), count.saturating_add(1)),
            _ => (Some(source), 1),
        };
    }

    /// A second socket only slows a thread that sleeps between bursts.
    pub fn before_sleep(&mut self) {
        (self.streak, self.home_due) = Default::default();
    }

    /// Opens the connected socket if it has been earned. The home socket must just have been found
    /// empty, so that packets stay in order.
    #[inline]
    pub fn connect_if_earned(&mut self) {
        if let (Some(source), BURSTS_TO_CONNECT..) = self.streak
            && self.sockets[CONNECTED].is_none()
        {
            self.streak = (None, 0);
            self.sockets[CONNECTED] = self.connect(source);
            self.connected_to = self.sockets[CONNECTED].is_some().then_some(source);
        }
    }

    #[cold]
    fn connect(&self, source: SocketAddr) -> Option<Socket> {
        let home = self.sockets[HOME].as_ref()?;
        let socket = Socket::new(self.interface, self.dscp).ok()?;
        // A process that has dropped its privileges gets less than peers count on.
        let is_as_large = socket.buffer_size().ok()? >= home.buffer_size().ok()?;
        let socket = is_as_large.then(|| socket.bind_beside(home))?.ok()?;
        socket.connect(source).ok().map(|()| socket)
    }

    /// Sends all traffic to the home socket again, by connecting the other to an address that is
    /// `silent`. What that one has queued stays there.
    #[cold]
    pub fn disconnect(&mut self, silent: SocketAddr) {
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
