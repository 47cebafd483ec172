//! Reading the sockets, and running the timers once they are empty.

use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::time::Duration;

use uet_pds::{Arrival, Cause, Instant, Path, PortId};
use uet_ses::Ses;

use super::Nic;
use super::parking::{Landed, is_answer_with_ack};
use crate::faults::Origin;
use crate::function::Surroundings;
use crate::landing::Landing;
use crate::net::{HOME, PARTNER, Peek, Port, Received};
use crate::{Watch, clock};

/// Reads from one socket in one turn.
const READS_PER_TURN: usize = 8;
/// A turn that has read this much keeps reading, even with packets to send. Otherwise two-way
/// traffic would queue up a whole window, which would fall out of the cache.
const BULK_BYTES: u64 = 32 * 1024;
/// Reads after which a socket counts as emptied, however fast it fills.
const READS_TO_EMPTY: usize = 4096;
/// Turns that may pass without timers, because the sockets are never empty.
const MAX_UNTIMED_TURNS: u32 = 8;
/// With more ports than this, one `poll` is cheaper than a read of each.
const MAX_BLIND_PORTS: usize = 2;

/// For whom the sockets are read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reader {
    /// It acts on a completion before the next turn.
    Application,
    Nic,
}

/// What a run of reads from one socket came to.
struct Reads {
    found_any: bool,
    emptied: bool,
}

pub(super) struct Ingress {
    pub buffer: Landing,
    /// What lies in `buffer` and has not been taken yet.
    pub parked: Option<Landed>,
    watch: Watch,
    /// The sockets in `watch`, by port and entropy value.
    watched: Vec<(PortId, usize)>,
    untimed_turns: u32,
    /// The probes that had been sent at the last inspection.
    probes_seen: u64,
    /// Empty datagrams.
    pub malformed: u64,
}

impl Ingress {
    pub fn new(buffer: Landing) -> Self {
        let (watch, watched) = Default::default();
        Self {
            buffer,
            parked: None,
            watch,
            watched,
            untimed_turns: 0,
            probes_seen: 0,
            malformed: 0,
        }
    }

    /// A probe means that an answer is missing, and it may be waiting at an entropy socket.
    pub fn wants_inspection(&self, ses: &Ses) -> bool {
        self.probes_seen != ses.pds().counters().probes
    }
}

impl Nic {
    /// Reads the home ports. It stops as soon as the application has something to act on.
    ///
    /// After a system call the CPU mispredicts every return, so the way down to the read is inlined.
    #[inline(always)]
    pub(super) fn receive(&mut self, now: &mut Instant, reader: Reader) {
        self.unpark(*now);
        let mut emptied = true;
        if self.network.ports.len() > MAX_BLIND_PORTS {
            self.network.stop_lingering();
            self.watch_sockets(|index| index == HOME || index == PARTNER);
            for position in 0..self.ingress.watched.len() {
                if self.ingress.watch.is_ready(position) {
                    emptied &= self.read_port(now, self.ingress.watched[position].0, reader);
                }
            }
        } else {
            for slot in 0..self.network.ports.capacity() {
                emptied &= self.read_port(now, PortId(slot as u16), reader);
            }
        }
        if self.screen.deadline() <= *now {
            self.take_late_packets(*now);
        }
        if self.network.errors_pending {
            self.inspect_sockets(*now);
        }
        self.ingress.untimed_turns += 1;
        if emptied || self.ingress.untimed_turns >= MAX_UNTIMED_TURNS {
            self.ingress.untimed_turns = 0;
            if self.ses.deadline() <= *now {
                let mut world = Surroundings {
                    hosts: &self.hosts,
                    network: &mut self.network,
                };
                self.ses.on_timeout(*now, &mut world);
            }
        }
    }

    /// Returns whether the port is known to be empty.
    #[inline(always)]
    fn read_port(&mut self, now: &mut Instant, port: PortId, reader: Reader) -> bool {
        let Some(Port { partner, .. }) = self.network.ports.get(port.0.into()) else {
            return true;
        };
        let index = match partner.has_socket() {
            false => HOME,
            true if reader == Reader::Application && partner.excuses_home(*now) => PARTNER,
            true if self.read_home(now, port) => PARTNER,
            true => return false,
        };
        let reads = self.read_run(now, (port, index), reader);
        if index == PARTNER {
            (self.network.port_mut(port).partner).polled(reads.found_any);
        }
        reads.emptied
    }

    /// Reads the home socket of a port with a partner, and returns whether it had nothing.
    ///
    /// Otherwise both sockets are emptied. The partner's probes come from another port, and one
    /// that is answered before the packets ahead of it are read would report them lost.
    #[inline(never)]
    fn read_home(&mut self, now: &mut Instant, port: PortId) -> bool {
        let found_any = self.empty_socket(*now, port, HOME);
        let partner = &mut self.network.ports[port.0.into()].partner;
        let is_leaving = partner.has_lost_socket();
        if !is_leaving && !found_any {
            partner.home_was_empty(*now);
            return true;
        }
        if is_leaving {
            self.network.divert_partner(port);
        }
        self.empty_socket(*now, port, PARTNER);
        if is_leaving {
            self.network.port_mut(port).dismiss_partner();
        }
        *now = clock::now();
        false
    }

    #[inline(always)]
    fn read_run(&mut self, now: &mut Instant, socket: (PortId, usize), reader: Reader) -> Reads {
        let before = self.network.received.bytes;
        for read in 0..READS_PER_TURN {
            if read > 0 {
                *now = clock::now();
            }
            if !self.read_socket(*now, socket, reader) {
                return Reads {
                    found_any: read > 0,
                    emptied: true,
                };
            }
            let is_bulk = self.network.received.bytes - before >= BULK_BYTES;
            if self.ses.has_events() || (self.ses.has_output() && !is_bulk) {
                break;
            }
        }
        Reads {
            found_any: true,
            emptied: false,
        }
    }

    /// Takes one batch, and returns false if there was none.
    #[inline(always)]
    fn read_socket(
        &mut self,
        now: Instant,
        (port, entropy): (PortId, usize),
        reader: Reader,
    ) -> bool {
        if self.ingress.parked.is_some() && self.network.socket(port, entropy).is_some() {
            self.unpark(now);
        }
        let peeks = self.network.peek.is_due() && !self.screen.sees_everything();
        let Some(socket) = self.network.socket_mut(port, entropy) else {
            return false;
        };
        let socket_port = socket.port;
        let received = match socket.receive(&mut self.ingress.buffer, peeks) {
            Ok(received) => received,
            Err(error) => {
                let reports_error = error.raw_os_error() != Some(libc::EAGAIN);
                self.network.errors_pending |= reports_error;
                return reports_error;
            }
        };
        self.network.peek = Peek::new(peeks.then_some((port, entropy)));
        let partner = &mut self.network.port_mut(port).partner;
        partner.heard(received.source, entropy != PARTNER);
        self.record_batch(socket_port, &received);
        let arrival = Arrival {
            port,
            source: received.source,
            marked: received.marked,
            trim: self.network.options.dscp.trim(received.dscp),
        };
        let origin = Origin {
            arrival,
            socket_port,
        };
        self.dispatch_batch(now, origin, &received, reader);
        self.network.drop_peeked();
        true
    }

    #[inline(always)]
    fn record_batch(&mut self, socket_port: u16, received: &Received) {
        let Received {
            len,
            segment,
            source,
            marked,
            ..
        } = *received;
        if let Some(capture) = &self.network.capture {
            let local = SocketAddr::new(self.network.link.ip, socket_port);
            capture.received(source, local, &self.ingress.buffer[..len], segment, marked);
        }
        self.ingress.malformed += u64::from(len == 0);
        let traffic = &mut self.network.received;
        traffic.batches += 1;
        traffic.bytes += len as u64;
        traffic.packets += len.div_ceil(segment).max(1) as u64;
    }

    #[inline(always)]
    fn dispatch_batch(
        &mut self,
        now: Instant,
        origin: Origin,
        received: &Received,
        reader: Reader,
    ) {
        let Received { len, segment, .. } = *received;
        let (batch, arrival) = (&self.ingress.buffer[..len], origin.arrival);
        let landed = Landed {
            arrival,
            len,
            segment,
        };
        if self.screen.wants(batch) {
            // The screen may change the batch, and the socket's copy would then differ.
            self.network.drop_peeked();
            self.screen_batch(now, origin, received);
        } else if reader == Reader::Application && is_answer_with_ack(batch, segment) {
            self.take_ack_first(now, landed);
        } else {
            self.take_batch(now, &landed);
        }
    }

    #[inline(always)]
    pub(super) fn take_batch(&mut self, now: Instant, landed: &Landed) {
        let batch = &self.ingress.buffer[..landed.len];
        let mut world = Surroundings {
            hosts: &self.hosts,
            network: &mut self.network,
        };
        let packets = batch.chunks(landed.segment);
        (self.ses).receive(now, &mut world, &landed.arrival, batch, packets);
    }

    fn watch_sockets(&mut self, select: impl Fn(usize) -> bool) {
        let Ingress { watch, watched, .. } = &mut self.ingress;
        watch.clear();
        watched.clear();
        for (port, entropy, socket) in self
            .network
            .sockets()
            .filter(|&(_, entropy, _)| select(entropy))
        {
            watch.add(socket.as_raw_fd());
            watched.push((port, entropy));
        }
        watch.limit(Duration::ZERO);
        watch.sleep();
    }

    /// Reads the entropy sockets, where NACKs for unknown PDCs come, and every error queue.
    pub(super) fn inspect_sockets(&mut self, now: Instant) {
        self.ingress.probes_seen = self.ses.pds().counters().probes;
        self.watch_sockets(|_| true);
        for position in 0..self.ingress.watched.len() {
            let (port, entropy) = self.ingress.watched[position];
            if !matches!(entropy, HOME | PARTNER) && self.ingress.watch.is_ready(position) {
                self.empty_socket(now, port, entropy);
            }
            if self.ingress.watch.has_error(position) {
                // A peer's last ACKs must be taken before the news that it has gone.
                self.empty_socket(now, port, HOME);
                self.empty_socket(now, port, PARTNER);
                self.read_errors(now, port, entropy);
            }
        }
        self.network.errors_pending = false;
    }

    /// Returns whether it had anything.
    fn empty_socket(&mut self, now: Instant, port: PortId, entropy: usize) -> bool {
        let read = |_: &usize| self.read_socket(now, (port, entropy), Reader::Nic);
        (0..READS_TO_EMPTY).take_while(read).count() > 0
    }

    fn read_errors(&mut self, now: Instant, port: PortId, entropy: usize) {
        for _ in 0..READS_TO_EMPTY {
            let socket = self.network.socket(port, entropy);
            let Some(report) =
                socket.and_then(|socket| socket.receive_error(&mut self.ingress.buffer))
            else {
                return;
            };
            // Any other error may pass, as when a link flaps, and is left to the timeout.
            let cause = match report.errno {
                libc::ECONNREFUSED => Cause::PortClosed,
                libc::EMSGSIZE => Cause::PathMtu,
                _ => continue,
            };
            self.network.forget_routes();
            let path = Path {
                local: port,
                remote: report.destination,
            };
            let mut world = Surroundings {
                hosts: &self.hosts,
                network: &mut self.network,
            };
            self.ses.on_undeliverable(
                now,
                &mut world,
                &path,
                &self.ingress.buffer[..report.len],
                cause,
            );
        }
    }
}
