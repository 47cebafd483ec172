//! How a channel begins and ends.
//!
//! The side that first has something to send calls the other, passes its ring and writes to it at
//! once. The other answers with its own ring, or hangs up. If both call at the same time, the call
//! from the lower address stands.
//!
//! When a channel that was answered ends, the peer is called again. If nothing listens, its port
//! has closed. Otherwise the records that were never read go to a new channel, or to the network.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::time::Duration;

use uet_sys::fork::PrivateFd;
use uet_sys::{EventFd, Trigger, socket};

use super::ShmLink;
use super::channel::{Channel, Phase};
use super::ring::Writer;
use super::socket::{Connection, Message, Peer};
use crate::{Disconnection, Entropy, Instant, Link, Path, PortId, Received, TxBurst};

/// A peer that gave no channel is left to the network for up to this long.
const REFUSAL_LIFETIME: Duration = Duration::from_secs(1);
const MAX_REFUSALS: usize = 4096;
/// The most calls or messages that are taken from one socket at a time.
const READS_PER_SOCKET: usize = 64;
/// A dying process may take one more call before its listener closes.
const CALLS_AFTER_ANSWER: u8 = 2;

pub(super) struct Home {
    pub address: SocketAddr,
    /// None if the port can only reach itself.
    pub listener: Option<PrivateFd>,
    /// A port that does not still listens, so that peers do not take it for closed.
    pub shares_memory: bool,
}

/// A connection that has not said hello yet.
pub(super) struct Caller {
    pub port: PortId,
    pub connection: Connection,
}

/// A socket in the epoll set.
#[derive(Clone, Copy)]
pub(super) enum Token {
    Listener(PortId),
    Caller(usize),
    Channel(usize),
}

impl Token {
    fn bits(self) -> u64 {
        match self {
            Self::Listener(port) => u64::from(port.0) << 2,
            Self::Caller(index) => (index as u64) << 2 | 1,
            Self::Channel(index) => (index as u64) << 2 | 2,
        }
    }

    fn from_bits(bits: u64) -> Self {
        match (bits & 3, (bits >> 2) as usize) {
            (0, port) => Self::Listener(PortId(port as u16)),
            (1, index) => Self::Caller(index),
            (_, index) => Self::Channel(index),
        }
    }
}

impl<N: Link> ShmLink<N> {
    fn watch(&self, socket: &impl AsFd, token: Token) -> io::Result<()> {
        self.sockets
            .add(socket.as_fd(), Trigger::Level, token.bits())
    }

    pub(super) fn listen(&self, port: PortId, address: SocketAddr) -> Option<PrivateFd> {
        let listener = self.directory.as_ref()?.listen(address).ok()?;
        self.watch(&listener, Token::Listener(port)).ok()?;
        Some(listener)
    }

    fn stop_listening(&mut self, port: PortId) {
        if let Some(listener) = self
            .homes
            .get_mut(&port)
            .and_then(|home| home.listener.take())
        {
            self.sockets.remove(listener.as_fd());
            socket::hang_up(listener.as_fd());
        }
    }

    /// The listener goes first, so that peers which call again find nothing.
    pub(super) fn leave_port(&mut self, port: PortId) {
        self.stop_listening(port);
        self.homes.remove(&port);
        for index in 0..self.callers.capacity() {
            if (self.callers.get(index)).is_some_and(|caller| caller.port == port) {
                self.take_caller(index);
            }
        }
        for index in 0..self.channels.capacity() {
            if (self.channels.get(index)).is_some_and(|channel| channel.path.local == port) {
                self.remove_channel(index);
            }
        }
    }

    /// Each side then sends what the other has not read over the network.
    pub(super) fn end_channels_of(&mut self, port: PortId) {
        self.homes
            .entry(port)
            .and_modify(|home| home.shares_memory = false);
        for index in 0..self.channels.capacity() {
            if let Some(channel) = self
                .channels
                .get_mut(index)
                .filter(|c| c.path.local == port)
            {
                channel.phase = Phase::Ended;
                self.start_polling(index);
            }
        }
    }

    /// The channel for `path`, which is made if the peer may be a neighbour.
    #[inline(never)]
    pub(super) fn find_channel(&mut self, path: &Path) -> Option<usize> {
        if let Some(&index) = self.by_path.get(&path.ends()) {
            return Some(index);
        }
        if !self.host.has(path.remote.ip()) || self.refusals.contains(path) {
            return None;
        }
        let called = self.call(path, 0);
        called.inspect_err(|_| self.note_refusal(path)).ok()
    }

    fn note_refusal(&mut self, path: &Path) {
        if self.refusals.len() == MAX_REFUSALS {
            self.refusals.clear();
        }
        self.refusals.insert(*path);
    }

    fn call(&mut self, path: &Path, calls_left: u8) -> io::Result<usize> {
        // A peer that has called another of the host's addresses would not know the port by this one.
        let source = self.network.source(path, Entropy::HOME);
        let home = self
            .homes
            .get(&path.local)
            .filter(|home| home.shares_memory && source == Some(home.address))
            .ok_or(ErrorKind::Unsupported)?;
        let connection = if path.remote == home.address {
            let [calling, called] = Connection::pair()?;
            self.add_caller(path.local, called)?;
            self.schedule.sockets_due = Instant::default();
            calling
        } else {
            let directory = self.directory.as_ref().filter(|_| home.listener.is_some());
            (directory.ok_or(ErrorKind::Unsupported)?).connect(path.remote)?
        };
        let index = self.add_channel(*path, connection)?;
        self.channels[index].calls_left = calls_left;
        self.route(*path, index);
        Ok(index)
    }

    /// Makes a ring and passes it.
    fn add_channel(&mut self, path: Path, connection: Connection) -> io::Result<usize> {
        let proof = self.proof_for(&path).ok_or(ErrorKind::PermissionDenied)?;
        let (writer, index) = (Writer::new()?, self.channels.vacant_key());
        let (address, files) = (
            self.homes[&path.local].address,
            [writer.file(), self.doorbells.file()],
        );
        match connection.send_hello(address, index, (path.domain, proof), files) {
            // The peer has gone, but its ring may hold its last words.
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::BrokenPipe | ErrorKind::ConnectionReset
                ) => {}
            result => result?,
        }
        self.watch(&connection, Token::Channel(index))?;
        let channel = Channel::new(path, address, connection, writer);
        Ok(self.channels.insert(channel))
    }

    fn route(&mut self, path: Path, index: usize) {
        self.by_path.insert(path.ends(), index);
        self.last_route = None;
    }

    fn add_caller(&mut self, port: PortId, connection: Connection) -> io::Result<usize> {
        self.watch(&connection, Token::Caller(self.callers.vacant_key()))?;
        Ok(self.callers.insert(Caller { port, connection }))
    }

    fn take_caller(&mut self, index: usize) -> Caller {
        let caller = self.callers.remove(index);
        self.sockets.remove(caller.connection.as_fd());
        caller
    }

    /// Takes calls, wake-ups and hang-ups, and says whether there were any.
    pub(super) fn serve_sockets(&mut self, now: Instant, buffer: &mut [u8]) -> bool {
        if self.refusals_expire <= now {
            self.refusals.clear();
            (self.refusals_expire, self.last_route) = (now + REFUSAL_LIFETIME, None);
        }
        let mut was_ready = false;
        for token in self.sockets.ready() {
            was_ready = true;
            match Token::from_bits(token) {
                Token::Listener(port) => self.take_calls(port, buffer),
                Token::Caller(index) => self.hear_caller(index, buffer),
                Token::Channel(index) => self.hear_peer(index),
            }
        }
        was_ready
    }

    /// Whether some call is still waiting for its answer.
    pub(super) fn is_pairing(&self) -> bool {
        (self.channels.iter())
            .any(|(_, channel)| channel.phase == Phase::Open && channel.peer.is_none())
    }

    fn take_calls(&mut self, port: PortId, buffer: &mut [u8]) {
        for _ in 0..READS_PER_SOCKET {
            let (Some(directory), Some(listener)) = (&self.directory, &self.homes[&port].listener)
            else {
                return;
            };
            let accepted = directory.accept(listener.as_fd()).or_else(|error| {
                if error.kind() == ErrorKind::WouldBlock {
                    return Err(error);
                }
                // A caller waits until it is hung up on, and that takes a descriptor too.
                drop(self.spare_descriptor.take());
                let refused = directory.accept(listener.as_fd()).map(|_| None);
                self.spare_descriptor = EventFd::new().ok();
                refused
            });
            match accepted {
                Ok(None) => {}
                Ok(Some(connection)) => {
                    if let Ok(index) = self.add_caller(port, connection) {
                        self.hear_caller(index, buffer);
                    }
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                // This is the one other way to hang up on them.
                Err(_) => return self.stop_listening(port),
            }
        }
    }

    fn hear_caller(&mut self, index: usize, buffer: &mut [u8]) {
        let caller = self.callers.get(index);
        let Some(message) = caller.and_then(|caller| caller.connection.receive()) else {
            return;
        };
        let caller = self.take_caller(index);
        if let Message::Hello(peer) = message {
            self.answer(caller, peer, buffer);
        }
    }

    fn answer(&mut self, caller: Caller, peer: Peer, buffer: &mut [u8]) {
        let home = self.homes[&caller.port].address;
        let path = Path {
            domain: peer.domain,
            ..Path::new(caller.port, peer.address)
        };
        let is_welcome = self.homes[&caller.port].shares_memory && self.believes(&path, &peer);
        if !is_welcome || !self.host.has_now(path.remote.ip()) {
            return;
        }
        // A port that calls itself sends on the calling end, and receives on this one.
        let is_own = path.remote == home;
        let rival = self.by_path.get(&path.ends()).copied().filter(|_| !is_own);
        if let Some(rival) = rival {
            self.hear_peer(rival);
            let rival = &self.channels[rival];
            if rival.phase == Phase::Open && (rival.peer.is_some() || home < path.remote) {
                return;
            }
        }
        let Ok(index) = self.add_channel(path, caller.connection) else {
            return;
        };
        self.pair(index, peer);
        if !is_own {
            self.route(path, index);
        }
        if let Some(rival) = rival.filter(|&rival| self.channels[rival].peer.is_none()) {
            self.end_channel(rival, buffer);
        }
    }

    fn pair(&mut self, index: usize, peer: Peer) {
        let channel = &mut self.channels[index];
        (channel.peer, channel.calls_left) = (Some(peer), CALLS_AFTER_ANSWER);
        // Records may have been written with no doorbell to ring.
        channel.signal(true, false);
        channel.set_polled(channel.is_polled);
        self.note_unarmed(index);
        self.start_polling(index);
    }

    fn hear_peer(&mut self, index: usize) {
        for _ in 0..READS_PER_SOCKET {
            let Some(channel) = self.channels.get(index).filter(|c| c.phase == Phase::Open) else {
                return;
            };
            match channel.connection.receive() {
                None => break,
                Some(Message::Wake) => {}
                Some(Message::Hello(peer))
                    if channel.peer.is_none() && self.believes(&channel.path, &peer) =>
                {
                    self.pair(index, peer)
                }
                Some(Message::Hello(_) | Message::End) => {
                    self.channels[index].phase = Phase::Ended;
                    break;
                }
            }
        }
        self.note_unarmed(index);
        self.poll_if_news(index);
    }

    fn remove_channel(&mut self, index: usize) -> Channel {
        let channel = self.channels.remove(index);
        self.sockets.remove(channel.connection.as_fd());
        self.schedule.polled.retain(|&other| other != index);
        self.schedule.unarmed.retain(|&other| other != index);
        self.schedule.blocked.retain(|&other| other != index);
        if self.by_path.get(&channel.path.ends()) == Some(&index) {
            self.by_path.remove(&channel.path.ends());
            self.last_route = None;
        }
        channel
    }

    /// Removes a channel that has nothing left to read, and finds out what became of its peer.
    #[cold]
    pub(super) fn end_channel(&mut self, index: usize, buffer: &mut [u8]) -> Received {
        let channel = self.remove_channel(index);
        let (path, phase, calls_left) = (channel.path, channel.phase, channel.calls_left);
        let unread = channel.close();
        if !self.by_path.contains_key(&path.ends()) {
            if phase == Phase::Broken {
                return Received::Disconnected(path.ends(), Disconnection::Garbage);
            }
            match calls_left.checked_sub(1).map(|left| self.call(&path, left)) {
                Some(Ok(_)) => {}
                Some(Err(error)) if error.kind() == ErrorKind::ConnectionRefused => {
                    return Received::Disconnected(path.ends(), Disconnection::PortClosed);
                }
                _ => self.note_refusal(&path),
            }
        }
        unread.for_each(buffer, |record, segment_size| {
            // It gathers nothing, so it cannot fail.
            let _ = self.transmit(&TxBurst::new(&path, Entropy::HOME, record, segment_size));
        });
        Received::Dropped
    }
}
