//! A PDC that is driven by hand, so that each packet can have a size, ECN bits and a route of its own.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr, SocketAddrV6, UdpSocket};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use rustix::net::sockopt::{self, Ipv4PathMtuDiscovery, Ipv6PathMtuDiscovery};
use uet_bus::interface::source_toward;
use uet_softnic::protection::{Flow, Protection, mismatch};
use uet_wire::pds::{
    Control, ControlType, Flags, Header, NackCode, NextHeader, PacketType, Prologue, Request,
};
use uet_wire::rails::RailProbe;
use uet_wire::{PdcId, Psn};
use zerocopy::IntoBytes;

use super::Course;
use super::causes::{Silence, explain, explain_silence, other_protection};

const REPLY_ROOM: usize = 256;
const RESEND_INTERVAL: Duration = Duration::from_millis(200);
/// So many of a packet are sent to see whether it arrives, since some may be lost by chance.
const COPIES: usize = 5;
/// How much later than a packet behind it one may come, beyond a round trip.
const REORDERING: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Default)]
pub enum Ecn {
    #[default]
    Incapable = 0b00,
    Capable = 0b10,
    Marked = 0b11,
}

#[derive(Clone, Copy, Default)]
pub struct Shape<'a> {
    /// With the IP header. A packet is never cut to fit.
    pub size: u32,
    pub ecn: Ecn,
    /// None for the home port.
    pub route: Option<&'a UdpSocket>,
}

pub struct Answer {
    /// Since the last copy was sent.
    pub elapsed: Duration,
    pub repeats: u32,
    pub was_marked: bool,
    /// Every packet up to this one has arrived.
    cumulative: Psn,
}

pub struct Prober {
    pub course: Course,
    /// It is connected, to hear of ICMP errors.
    home: UdpSocket,
    protection: Option<Box<dyn Protection>>,
    id: PdcId,
    peer_id: Option<PdcId>,
    next: Psn,
    /// Under TSS, the Start_PSN that the peer has just asked for.
    challenge: Option<Psn>,
    /// That of the last rail probe, and its reply if that came to the home port.
    nonce: u64,
    rail_reply: Option<RailProbe>,
}

fn scoped(course: &Course, address: SocketAddr) -> SocketAddr {
    match address.ip() {
        IpAddr::V4(_) => address,
        IpAddr::V6(ip) => {
            SocketAddrV6::new(ip, address.port(), 0, course.interface.scope_id).into()
        }
    }
}

/// Its packets are not fragmented, nor held to the MTU that the kernel has learnt for the path.
fn connect(course: &Course, from: IpAddr, to: SocketAddr) -> io::Result<UdpSocket> {
    let ports = (course.wire.ports).map_or(0..=0, |range| range.low..=range.high);
    let places: Vec<_> = (ports.map(|port| scoped(course, (from, port).into()))).collect();
    let socket = UdpSocket::bind(&places[..])?;
    match course.peer.is_ipv6() {
        true => sockopt::set_ipv6_mtu_discover(&socket, Ipv6PathMtuDiscovery::PROBE)?,
        false => sockopt::set_ip_mtu_discover(&socket, Ipv4PathMtuDiscovery::PROBE)?,
    }
    socket.connect(scoped(course, to))?;
    Ok(socket)
}

fn outward(socket: &UdpSocket) -> io::Result<Flow> {
    Ok(Flow {
        source: socket.local_addr()?,
        destination: socket.peer_addr()?,
    })
}

impl Prober {
    /// Fails with the likely cause unless the peer answers.
    pub fn open(course: &Course) -> Result<Self> {
        Self::greet(course).map_err(|error| match error.downcast::<Silence>() {
            Ok(silence) => explain_silence(course, &silence),
            Err(other) => other,
        })
    }

    pub fn greet(course: &Course) -> Result<Self> {
        let [id, start] = uet_sys::random_secret()?;
        let mut prober = Self {
            course: course.clone(),
            home: connect(course, course.interface.ip, course.peer)
                .map_err(|cause| explain(course, &cause))?,
            protection: course.protection()?,
            id: PdcId((id as u16).max(1)),
            peer_id: None,
            challenge: None,
            nonce: 0,
            rail_reply: None,
            next: Psn(start as u32),
        };
        prober.exchange(Shape::default())?;
        Ok(prober)
    }

    /// None once no port is left.
    pub fn new_route(&self) -> Option<UdpSocket> {
        connect(&self.course, self.course.interface.ip, self.course.peer).ok()
    }

    fn take_psn(&mut self) -> Psn {
        self.next += 1;
        self.next.previous()
    }

    /// Sends a packet until it is acknowledged.
    pub fn exchange(&mut self, shape: Shape) -> Result<Answer> {
        let psn = self.take_psn();
        self.deliver(psn, shape)
    }

    /// Whether such a packet gets there. The peer says so in its answer to a plain one that follows,
    /// so a slow peer is not taken for a bad path.
    pub fn arrives(&mut self, shape: Shape) -> Result<bool> {
        let psn = self.take_psn();
        for _ in 0..COPIES {
            // One that this host refuses does not arrive either.
            let _ = self.send_request(psn, shape);
        }
        let has_arrived = |answer: &Answer| !answer.cumulative.is_before(psn);
        let first = self.exchange(Shape::default())?;
        if has_arrived(&first) {
            return Ok(true);
        }
        std::thread::sleep(REORDERING + first.elapsed);
        if has_arrived(&self.exchange(Shape::default())?) {
            return Ok(true);
        }
        self.deliver(psn, Shape::default()).map(|_| false)
    }

    /// The addresses of the peer's rail ports, each with whether it answers.
    pub fn rails(&mut self) -> Result<Vec<(SocketAddr, bool)>> {
        let home = self.home.try_clone()?;
        let listed = self.probe_rail(&home)?.unwrap_or_default();
        let mut rails = Vec::new();
        for rail in listed.addresses().skip(1) {
            let socket =
                source_toward(rail.ip()).and_then(|from| connect(&self.course, from, rail));
            let reply = socket.map_or(Ok(None), |socket| self.probe_rail(&socket))?;
            rails.push((rail, reply.is_some()));
        }
        Ok(rails)
    }

    /// No reply comes from a NIC without rails, so the wait is counted in answers to plain packets.
    fn probe_rail(&mut self, socket: &UdpSocket) -> Result<Option<RailProbe>> {
        (self.nonce, self.rail_reply) = (self.nonce + 1, None);
        let (probe, mut buffer) = (RailProbe::new(self.nonce), [0; REPLY_ROOM]);
        let shape = Shape {
            route: Some(socket),
            ..Shape::default()
        };
        for _ in 0..COPIES {
            let _ = self.send(probe.as_bytes(), shape);
            let patience = REORDERING + self.exchange(Shape::default())?.elapsed;
            if let Some(reply) = self.rail_reply.take() {
                return Ok(Some(reply));
            }
            socket.set_read_timeout(Some(patience))?;
            let len = socket.recv(&mut buffer).unwrap_or(0);
            let packet = self.unseal(&outward(socket)?.reversed(), &mut buffer[..len]);
            if let Some(reply) = self.as_rail_reply(packet) {
                return Ok(Some(reply));
            }
        }
        Ok(None)
    }

    /// What a packet holds, which is nothing if its protection refuses it.
    fn unseal<'a>(&mut self, flow: &Flow, packet: &'a mut [u8]) -> &'a [u8] {
        let Some(protection) = &mut self.protection else {
            return packet;
        };
        match packet.is_empty() || protection.open(flow, packet, packet.len()).len == 0 {
            true => &[],
            false => self.course.wire.protection.overhead().strip(packet),
        }
    }

    fn as_rail_reply(&self, packet: &[u8]) -> Option<RailProbe> {
        let is_ours = |it: &RailProbe| it.is_reply != 0 && it.nonce.get() == self.nonce;
        RailProbe::parse(packet).copied().filter(is_ours)
    }

    /// Spares the peer a timeout.
    pub fn close(mut self) {
        let prologue = Prologue::control(ControlType::CLOSE_COMMAND, Flags::ACK_REQUEST);
        let control = Control {
            request: self.header(prologue, self.next),
            payload: 0.into(),
        };
        let _ = self.send(control.as_bytes(), Shape::default());
    }

    fn deliver(&mut self, mut psn: Psn, shape: Shape) -> Result<Answer> {
        let (start, mut repeats) = (Instant::now(), 0);
        loop {
            let sent = Instant::now();
            let answer = match self.send_request(psn, shape) {
                Ok(()) => self.await_ack(psn, sent)?,
                Err(cause) => self.tolerate(&cause).map(|()| None)?,
            };
            if let Some(answer) = answer {
                return Ok(Answer { repeats, ..answer });
            } else if start.elapsed() >= self.course.timeout {
                let Course { peer, timeout, .. } = self.course;
                bail!(Silence { peer, timeout });
            } else if let Some(start) = self.challenge.take() {
                (psn, self.next) = (start, start + 1);
                continue;
            }
            std::thread::sleep(RESEND_INTERVAL.saturating_sub(sent.elapsed()));
            repeats += 1;
        }
    }

    /// Once the peer has answered, an error is the late report of a packet that was to fail.
    fn tolerate(&self, cause: &io::Error) -> Result<()> {
        let is_wait = matches!(cause.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted);
        match is_wait || self.peer_id.is_some() {
            true => Ok(()),
            false => Err(explain(&self.course, cause)),
        }
    }

    fn await_ack(&mut self, psn: Psn, sent: Instant) -> Result<Option<Answer>> {
        let flow = outward(&self.home)?.reversed();
        let mut buffer = [0; REPLY_ROOM];
        while let Some(left) = RESEND_INTERVAL.checked_sub(sent.elapsed()) {
            (self.home).set_read_timeout(Some(left.max(Duration::from_micros(1))))?;
            let packet = match self.home.recv(&mut buffer) {
                Ok(len) => &mut buffer[..len],
                Err(cause) => {
                    self.tolerate(&cause)?;
                    continue;
                }
            };
            if let Some(notice) = mismatch::parse_notice(&flow, packet)
                && notice.theirs != self.course.wire.protection
            {
                return Err(other_protection(notice.theirs));
            }
            let packet = self.unseal(&flow, packet);
            self.rail_reply = self.as_rail_reply(packet).or(self.rail_reply);
            if let Ok((Header::Nack(nack), _)) = Header::parse(packet)
                && (nack.code, self.peer_id) == (NackCode::NEW_START_PSN, None)
                && (PdcId(nack.dpdcid.get()), Psn(nack.psn.get())) == (self.id, psn)
            {
                self.challenge = Some(Psn(nack.payload.get()));
                return Ok(None);
            }
            if let Ok((Header::Ack(ack, ..), _)) = Header::parse(packet)
                && PdcId(ack.dpdcid.get()) == self.id
                && ack.ack_psn() == Some(psn)
            {
                self.peer_id = Some(PdcId(ack.spdcid.get()));
                return Ok(Some(Answer {
                    elapsed: sent.elapsed(),
                    repeats: 0,
                    was_marked: ack.prologue.has(Flags::MARKED),
                    cumulative: ack.cack_psn(),
                }));
            }
        }
        Ok(None)
    }

    /// Only the first packet is a syn, so its offset from Start_PSN is 0.
    fn header(&self, prologue: Prologue, psn: Psn) -> Request {
        Request {
            prologue: match self.peer_id {
                Some(_) => prologue,
                None => prologue.with(Flags::SYN),
            },
            clear_psn_offset: (-1).into(),
            psn: psn.0.into(),
            spdcid: self.id.0.into(),
            dpdcid: self.peer_id.map_or(0, |id| id.0).into(),
        }
    }

    fn send_request(&mut self, psn: Psn, shape: Shape) -> io::Result<()> {
        let prologue = Prologue::new(PacketType::RUD_REQ, NextHeader::NONE, Flags::ACK_REQUEST);
        self.send(self.header(prologue, psn).as_bytes(), shape)
    }

    fn send(&mut self, header: &[u8], shape: Shape) -> io::Result<()> {
        let (socket, is_ipv6) = (
            shape.route.unwrap_or(&self.home),
            self.course.peer.is_ipv6(),
        );
        let ip_and_udp = if is_ipv6 { 48 } else { 28 };
        let mut packet = Vec::new();
        let padding = (shape.size as usize).saturating_sub(ip_and_udp + header.len());
        let overhead = self.course.wire.protection.overhead();
        overhead.append(
            &mut packet,
            &[header],
            padding.saturating_sub(overhead.size()),
        );
        if let Some(protection) = &mut self.protection
            && !protection.seal(
                &outward(socket)?,
                self.course.domain,
                &mut packet,
                usize::MAX,
            )
        {
            return Err(ErrorKind::OutOfMemory.into());
        }
        let class = self.course.wire.dscp.data << 2 | shape.ecn as u8;
        match is_ipv6 {
            true => sockopt::set_ipv6_tclass(socket, class.into())?,
            false => sockopt::set_ip_tos(socket, class)?,
        }
        // The report of an earlier packet would fail this send in its place.
        if self.peer_id.is_some() {
            socket.take_error()?;
        }
        socket.send(&packet).map(drop)
    }
}
