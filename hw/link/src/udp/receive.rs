//! Which socket to read next.
//!
//! Requests come to the sockets on a port's own number, and those are read at every call.
//! The other sockets get only stray replies and error reports, and wait for a scan.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;

use uet_sys::{Epoll, Trigger, Watch};

use super::UdpLink;
use super::port::{CONNECTED, HOME, Port, SOCKETS, takes_requests};
use super::socket::Socket;
use crate::{Instant, Link, Obstacle, Path, PortId, Received, RxBurst, Undeliverable};

/// With more home ports than this, one `epoll_wait` is cheaper than a read of each.
const MAX_UNPOLLED_PORTS: usize = 2;
/// The reads that a busy socket gets before the next one has its turn.
const READS_PER_TURN: u16 = 8;
/// The same while one peer's bursts come to several sockets: all that a default buffer holds.
const SPREAD_READS_PER_TURN: u16 = 64;
/// The reads after which a socket counts as emptied, however fast it fills.
const READS_TO_EMPTY: u16 = 4096;

/// The queue of a socket's bursts, or that of its error reports.
#[derive(Clone, Copy)]
struct Queue {
    port: usize,
    socket: usize,
    is_errors: bool,
}

impl Queue {
    fn bursts(port: usize, socket: usize) -> Self {
        Self {
            port,
            socket,
            is_errors: false,
        }
    }
}

/// The queues that are known to need reading.
#[derive(Default)]
pub(super) struct Backlog {
    pub needs_scan: bool,
    /// In order, each with the reads that it has left.
    queues: VecDeque<(Queue, u16)>,
    /// How many of them must be read before packets are known to be in order again.
    out_of_order: usize,
    /// The port that had the last burst.
    cursor: usize,
    watch: Watch,
    watched: Vec<Queue>,
    /// The sockets that requests come to, while there are many. It would slow each arrival at a few.
    requests: Option<Epoll>,
    has_spread: bool,
}

impl Backlog {
    fn empty_port(&mut self, port: usize, has_spread: bool) {
        let sockets = (CONNECTED..if has_spread { SOCKETS } else { CONNECTED + 1 }).chain([HOME]);
        (self.queues).extend(sockets.map(|socket| (Queue::bursts(port, socket), READS_TO_EMPTY)));
    }
}

/// Adds the sockets in some places of a port, as far as requests come to them.
fn watch_requests(epoll: &Epoll, slot: usize, port: &Port, places: Range<usize>) -> io::Result<()> {
    for index in places.filter(|&index| takes_requests(index)) {
        let token = (slot * SOCKETS + index) as u64;
        let add = |socket: &Socket| epoll.add(socket.as_fd(), Trigger::Level, token);
        port.sockets[index].as_ref().map_or(Ok(()), add)?;
    }
    Ok(())
}

impl UdpLink {
    /// Follows the opening of some sockets of the port in `slot`, or the closing of any. If the
    /// kernel will not watch them, the ports are read in turn, and a scan finds the rest.
    #[cold]
    pub(super) fn on_sockets_changed(&mut self, slot: usize, opened: Range<usize>) {
        let (known, ports) = (self.backlog.requests.take(), &self.ports);
        let watch = || {
            let Some(epoll) = known else {
                let epoll = Epoll::new()?;
                (ports.iter())
                    .try_for_each(|(slot, port)| watch_requests(&epoll, slot, port, 0..SOCKETS))?;
                return Ok(epoll);
            };
            (ports.get(slot)).map_or(Ok(()), |port| watch_requests(&epoll, slot, port, opened))?;
            io::Result::Ok(epoll)
        };
        self.backlog.has_spread = ports.iter().any(|(_, port)| port.has_spread());
        let has_many = self.home_ports > MAX_UNPOLLED_PORTS || self.backlog.has_spread;
        self.backlog.requests = has_many.then(watch).and_then(Result::ok);
    }

    #[inline]
    pub(super) fn read_next(&mut self, now: Instant, buffer: &mut [u8]) -> Option<Received> {
        let is_polled = self.backlog.requests.is_some();
        if (is_polled || self.has_backlog())
            && let received @ Some(_) = self.read_backlog(is_polled, buffer)
        {
            return received;
        }
        if is_polled {
            return None;
        }
        let (slots, cursor) = (self.ports.capacity(), self.backlog.cursor);
        for port in (cursor + 1..slots).chain(0..slots.min(cursor + 1)) {
            if let received @ Some(_) = self.read_port(now, port, buffer) {
                self.backlog.cursor = port;
                return received;
            }
        }
        None
    }

    /// Takes a report, or a reply to an entropy value's port. Only a scan makes it read a socket.
    #[inline]
    pub(crate) fn read_strays(&mut self, buffer: &mut [u8]) -> Option<Received> {
        self.has_backlog()
            .then(|| self.read_backlog(false, buffer))?
    }

    #[inline(always)]
    fn has_backlog(&self) -> bool {
        self.backlog.needs_scan || !(self.backlog.queues.is_empty() && self.too_big.is_empty())
    }

    #[inline(always)]
    fn read_port(&mut self, now: Instant, slot: usize, buffer: &mut [u8]) -> Option<Received> {
        let port = self.ports.get_mut(slot)?;
        if !port.take_turn(now) {
            return None;
        }
        let (is_connected, reads_home) = (port.is_connected(), port.take_home_turn(now));
        for (socket, is_read) in [(HOME, reads_home), (CONNECTED, is_connected)] {
            match is_read.then(|| self.read_bursts(Queue::bursts(slot, socket), buffer)) {
                Some(Some(received)) => {
                    self.ports[slot].note_busy(now);
                    return Some(received);
                }
                _ => self.ports[slot].connect_if_earned(),
            }
        }
        None
    }

    #[inline(never)]
    fn read_backlog(&mut self, is_polled: bool, buffer: &mut [u8]) -> Option<Received> {
        if let Some((path, quote)) = self.too_big.pop_front() {
            buffer[..quote.len()].copy_from_slice(&quote);
            return Some(self.report(path, Obstacle::TooBig, quote.len()));
        }
        let mut may_poll = is_polled || self.backlog.needs_scan;
        loop {
            let Some((queue, reads)) = self.backlog.queues.front_mut() else {
                std::mem::take(&mut may_poll).then(|| self.poll_sockets())?;
                continue;
            };
            *reads -= 1;
            let (queue, reads) = (*queue, *reads);
            let received = match queue.is_errors {
                true => self.read_error(queue, buffer),
                false => self.read_bursts(queue, buffer),
            };
            if received.is_none() || reads == 0 {
                self.backlog.queues.pop_front();
                self.backlog.out_of_order = self.backlog.out_of_order.saturating_sub(1);
            }
            if received.is_some() {
                return received;
            }
        }
    }

    /// Lists the queues that are ready: all of them in a scan, and otherwise those of requests.
    fn poll_sockets(&mut self) {
        let reads = match self.backlog.has_spread {
            true => SPREAD_READS_PER_TURN,
            false => READS_PER_TURN,
        };
        let backlog = &mut self.backlog;
        if std::mem::take(&mut backlog.needs_scan) {
            self.scan_sockets(reads);
        } else {
            // A socket with an error counts as ready, and reading it starts a scan.
            let tokens = backlog.requests.iter().flat_map(Epoll::ready);
            let queue = |token: usize| Queue::bursts(token / SOCKETS, token % SOCKETS);
            (backlog.queues).extend(tokens.map(|token| (queue(token as usize), reads)));
        }
        // Otherwise a probe could be answered while what it asks about waits in another socket.
        if self.backlog.has_spread {
            self.backlog.out_of_order = self.backlog.queues.len().saturating_sub(1);
        }
    }

    fn scan_sockets(&mut self, reads: u16) {
        let backlog = &mut self.backlog;
        backlog.watch.clear();
        backlog.watched.clear();
        for (slot, port) in &self.ports {
            for (index, socket) in port.sockets.iter().enumerate() {
                if let Some(socket) = socket {
                    backlog.watch.add(socket.as_raw_fd());
                    backlog.watched.push(Queue::bursts(slot, index));
                }
            }
        }
        for listener in (self.ports.iter()).filter_map(|(_, port)| port.listener.as_ref()) {
            backlog.watch.add(listener.as_raw_fd());
        }
        backlog.watch.limit(Duration::ZERO);
        backlog.watch.sleep();
        let listening = (self.ports.iter_mut()).filter(|(_, p)| p.listener.is_some());
        for ((_, port), position) in listening.zip(backlog.watched.len()..) {
            let is_called = backlog.watch.is_ready(position);
            (port.listener).take_if(|listener| is_called && listener.reset_connections().is_err());
        }
        for position in 0..backlog.watched.len() {
            let mut queue = backlog.watched[position];
            if backlog.watch.is_ready(position) {
                backlog.queues.push_back((queue, reads));
            }
            if backlog.watch.has_error(position) {
                // A peer's last packets must be taken before the news that it has gone.
                backlog.empty_port(queue.port, self.ports[queue.port].has_spread());
                queue.is_errors = true;
                backlog.queues.push_back((queue, READS_TO_EMPTY));
            }
        }
    }

    #[inline(always)]
    fn read_bursts(&mut self, queue: Queue, buffer: &mut [u8]) -> Option<Received> {
        let port = self.ports.get_mut(queue.port)?;
        let socket = port.sockets[queue.socket].as_ref()?;
        let (mut destination, read) = match socket.receive(buffer) {
            Ok(read) => (socket.address(), read),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                port.on_emptied(queue.socket);
                return None;
            }
            Err(_) => {
                self.backlog.needs_scan = true;
                return Some(Received::Dropped);
            }
        };
        if let Some(wildcard) = &mut port.wildcard {
            destination.set_ip(read.called.unwrap_or(destination.ip()));
            if !self.opener.is_distrusting {
                wildcard.on_received(read.peer.ip(), destination.ip());
            }
        }
        if port.on_received(queue.socket, read.peer)
            && (self.backlog.out_of_order == 0 || !port.is_connected())
        {
            self.backlog.empty_port(queue.port, false);
            self.backlog.out_of_order = self.backlog.queues.len();
        }
        if let Some(index) = port.spread_after(queue.socket, &read) {
            self.on_sockets_changed(queue.port, index..index + 1);
        }
        let burst = RxBurst {
            port: PortId(queue.port as u16),
            source: read.peer,
            destination,
            traffic_class: read.traffic_class,
            len: read.len,
            segment_size: match read.segment_size {
                0 => read.len.max(1),
                size => size,
            },
            may_overtake: self.backlog.out_of_order > 0,
            echo: None,
        };
        self.counters.count_rx(&burst);
        Some(Received::Burst(burst))
    }

    fn read_error(&mut self, queue: Queue, buffer: &mut [u8]) -> Option<Received> {
        let (now, port) = (self.now(), self.ports.get_mut(queue.port)?);
        let socket = port.sockets[queue.socket].as_ref()?;
        let read = socket.receive_error(buffer).ok()?;
        let path = Path::new(PortId(queue.port as u16), read.peer);
        Some(match read.errno {
            libc::ECONNREFUSED if takes_requests(queue.socket) => {
                port.firewalled.remove(&read.peer);
                self.report(path, Obstacle::PortClosed, read.len)
            }
            // A firewall may know only the flow between the home ports. The next packet takes that.
            libc::ECONNREFUSED => {
                port.firewalled.insert(now, read.peer);
                Received::Dropped
            }
            libc::EMSGSIZE => self.report(path, Obstacle::TooBig, read.len),
            // Any other error may pass, as when a link flaps, and is left to the timeout.
            _ => Received::Dropped,
        })
    }

    fn report(&mut self, path: Path, obstacle: Obstacle, len: usize) -> Received {
        self.mtus.clear();
        Received::Undeliverable(Undeliverable {
            path,
            obstacle,
            len,
        })
    }
}
