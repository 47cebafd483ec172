//! What a case works with: packets to and from the device, and the application beside it.

mod application;
mod as_initiator;
mod as_target;
mod messages;
mod session;

use std::time::{Duration, Instant, SystemTime};

use uet_wire::pds::ControlType;
use uet_wire::{PdcId, Psn};

use self::application::Application;
pub use self::application::Buffer;
pub use self::messages::{AtomicOp, Datatype};
pub use self::session::Session;
use super::control::{Description, Name};
use super::datagram::{Capture, Datagram, ECN_CAPABLE};
use super::packet::Packet;
use super::pdc::Pdc;
use super::setup::Endpoint;
use super::sockets::Sockets;
use super::verdict::{Step, mismatch, skipped};

/// How long an answer that should not come is waited for, once a later one has come.
const QUIET: Duration = Duration::from_millis(30);
/// No case needs nearly so many.
const MOST_PACKETS: usize = 10_000;

/// Where a wait starts to look: the number of packets that had come at some moment.
#[derive(Clone, Copy, Default)]
pub struct Since(usize);

pub struct Tester<'a> {
    pub device: &'a Description,
    pub app: Application<'a>,
    /// The device's endpoint that messages go to and come from.
    pub endpoint: Endpoint,
    /// The tester's own. It changes with each case, so that late packets are told apart.
    pub name: Name,
    /// The PDC on which requests go. It is RUD, and not yet open.
    pub pdc: Pdc,
    /// Those that the case had before, and those that the device has opened.
    earlier_pdcs: Vec<Pdc>,
    device_pdcs: Vec<Pdc>,
    sockets: &'a mut Sockets,
    numbers: &'a mut session::Numbers,
    trimmed: [Option<u8>; 2],
    timeout: Duration,
    received: Vec<Packet>,
    /// The device's requests that the case has been given, by PDC and PSN.
    taken: Vec<(PdcId, Psn)>,
    capture: Capture,
}

impl Tester<'_> {
    /// The payload of a full packet.
    pub fn mtu(&self) -> usize {
        self.device.payload
    }

    pub fn home_port(&self) -> u16 {
        self.sockets.home().port()
    }

    pub fn other_port(&self) -> u16 {
        self.sockets.other_port()
    }

    /// Makes packets come with their IP and UDP headers.
    /// For a rule that holds only if both ends have the same UDP port.
    pub fn need_devices_port(&self) -> Step {
        let port = self.device.address.port();
        match self.home_port() == port {
            true => Ok(()),
            false => Err(skipped(format!(
                "UDP port {port} is in use on the tester's host"
            ))),
        }
    }

    pub fn read_headers(&mut self) -> Step {
        self.sockets.read_headers(true)
    }

    pub fn trimmed_code_point(&self) -> Step<u8> {
        self.trimmed[0].ok_or_else(|| skipped("FI_UET_DSCP has no trimmed=N"))
    }

    pub fn last_hop_code_point(&self) -> Step<u8> {
        self.trimmed[1].ok_or_else(|| skipped("FI_UET_DSCP has no last_hop=N"))
    }

    /// Moves on to a new PDC, and returns the last.
    pub fn new_pdc(&mut self) -> Pdc {
        let last = std::mem::replace(&mut self.pdc, self.numbers.pdc());
        self.earlier_pdcs.push(last.clone());
        last
    }

    /// Sends any bytes, after `alter` has played the network's part.
    pub fn send_bytes(&mut self, bytes: &[u8], alter: impl FnOnce(&mut Datagram)) -> Step<Since> {
        let since = self.now()?;
        self.transmit(bytes, alter).map(|()| since)
    }

    fn transmit(&mut self, bytes: &[u8], alter: impl FnOnce(&mut Datagram)) -> Step {
        let mut datagram = Datagram {
            traffic_class: ECN_CAPABLE,
            needs_crc: self.device.has_crc,
            ..Datagram::new(self.sockets.home(), self.device.address, bytes)
        };
        alter(&mut datagram);
        datagram.seal();
        self.sockets.send(&datagram)?;
        self.capture.push((SystemTime::now(), datagram));
        Ok(())
    }

    /// Takes in all that has come, so that a later wait sees only what is new.
    pub fn now(&mut self) -> Step<Since> {
        self.listen(Duration::ZERO)?;
        Ok(Since(self.received.len()))
    }

    fn listen(&mut self, time: Duration) -> Step {
        let deadline = Instant::now() + time;
        while self.receive(deadline)? {}
        Ok(())
    }

    /// Says whether a packet came.
    fn receive(&mut self, deadline: Instant) -> Step<bool> {
        let Some(datagram) = self.sockets.receive(deadline)? else {
            return Ok(false);
        };
        if self.received.len() == MOST_PACKETS {
            return Err(mismatch("packets from the device", "an end", "a flood"));
        }
        self.capture.push((SystemTime::now(), datagram.clone()));
        let bytes = match self.device.has_crc {
            true => datagram.unsealed()?,
            false => &datagram.payload,
        };
        let packet = Packet::parse(&datagram, bytes)?;
        self.learn_peer(&packet);
        self.answer_routine(&packet)?;
        self.received.push(packet);
        Ok(true)
    }

    /// The first packet of those that have come that `pick` takes.
    pub fn seen<T>(&self, since: Since, pick: impl FnMut(&Packet) -> Option<T>) -> Option<T> {
        self.received[since.0..].iter().find_map(pick)
    }

    /// As [`Self::seen`], but the packet has until the timeout to come. `wanted` describes it.
    pub fn wait<T>(
        &mut self,
        mut since: Since,
        wanted: &str,
        mut pick: impl FnMut(&Packet) -> Option<T>,
    ) -> Step<T> {
        let deadline = Instant::now() + self.timeout;
        loop {
            if let Some(found) = self.seen(since, &mut pick) {
                return Ok(found);
            }
            since = Since(self.received.len());
            if !self.receive(deadline)? {
                let actual = format!("none in {:?}", self.timeout);
                return Err(mismatch("packet", wanted, actual));
            }
        }
    }

    /// Returns once the device has had its turn to act on all that was sent.
    pub fn settle(&mut self) -> Step {
        let current = std::mem::replace(&mut self.pdc, self.numbers.pdc());
        let answered = self.open();
        let used = std::mem::replace(&mut self.pdc, current);
        self.earlier_pdcs.push(used);
        answered?;
        self.listen(QUIET)
    }

    /// Leaves the packets of the case itself in the capture.
    fn play(&mut self, script: fn(&mut Tester) -> Step) -> Step {
        // What is waiting answers the last case, which has had its verdict.
        for _ in 0..MOST_PACKETS {
            if self.sockets.receive(Instant::now())?.is_none() {
                break;
            }
        }
        let played = script(self);
        let own_packets = self.capture.len();
        self.sockets.read_headers(false)?;
        let closed = self.close_pdcs();
        played.inspect_err(|_| self.capture.truncate(own_packets))?;
        closed
    }

    /// Gives the device its PDCs back. One with a gap in it is left to the device's timers.
    fn close_pdcs(&mut self) -> Step {
        self.new_pdc();
        for mut pdc in std::mem::take(&mut self.earlier_pdcs) {
            if pdc.peer.is_some() {
                self.transmit(&pdc.command(ControlType::CLOSE_COMMAND).bytes(), |_| {})?;
            }
        }
        self.ask_for_close()
    }
}
