//! What lasts from one case to the next.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use uet_bus::embedded::Dscp;
use uet_wire::{PdcId, Psn};

use super::Tester;
use super::application::Application;
use crate::conform::cases::Case;
use crate::conform::control::{Command, Connection, Description, Name, VERSION};
use crate::conform::datagram::Capture;
use crate::conform::pdc::Pdc;
use crate::conform::setup::{Endpoint, MAX_PAYLOAD};
use crate::conform::sockets::Sockets;
use crate::conform::verdict::{Halt, Step, Stop};
use crate::target;

/// The index of the tester's endpoint.
const INDEX: u16 = 0xABC;
/// The serving side may need its own timeout for the device, and then says what failed.
const SERVER_ALLOWANCE: Duration = Duration::from_secs(3);

/// Counts that start anywhere, so that a run meets nothing that an earlier one left in the device.
pub(super) struct Numbers {
    pdc: u16,
    psn: Psn,
    message: u16,
    pid: u16,
}

impl Numbers {
    fn new() -> Result<Self> {
        let [first, second] = uet_sys::random_secret()?;
        Ok(Self {
            pdc: first as u16,
            psn: Psn((first >> 32) as u32),
            message: second as u16,
            pid: (second >> 32) as u16,
        })
    }

    pub fn pdc(&mut self) -> Pdc {
        // Two PDCs of one id must start at least 2^16 apart.
        self.psn += 0x0002_0001;
        self.pdc = self.pdc.wrapping_add(1).max(1);
        Pdc::new(PdcId(self.pdc), self.psn)
    }

    pub fn message_id(&mut self) -> u16 {
        self.message = self.message.wrapping_add(1).max(1);
        self.message
    }

    fn name(&mut self) -> Name {
        self.pid = self.pid.wrapping_add(1) & 0xFFF;
        let (pid, index) = (self.pid, INDEX);
        Name { pid, index }
    }
}

pub struct Session {
    server: Connection,
    device: Description,
    sockets: Sockets,
    numbers: Numbers,
    dscp: Dscp,
    timeout: Duration,
}

impl Session {
    /// Fails with the likely cause unless both the serving side and the device answer.
    pub fn open(addresses: &[SocketAddr], timeout: Duration) -> Result<Self> {
        let dscp = target::setting("FI_UET_DSCP", str::parse)?;
        let mut server = Connection::connect(addresses, timeout + SERVER_ALLOWANCE)?;
        let device: Description = (server.call(&Command::Describe { version: VERSION }))
            .context("cannot begin; `uetctl conform --serve` takes one tester at a time")?;
        let payload = device.payload;
        ensure!(
            payload.is_power_of_two() && (1024..=MAX_PAYLOAD).contains(&payload),
            "the device's LINK_PAYLOAD is {payload}, and not 1024, 2048, 4096 or 8192"
        );
        let mut session = Self {
            server,
            sockets: Sockets::open(device.address)?,
            device,
            numbers: Numbers::new()?,
            dscp,
            timeout,
        };
        session.check_device().map(|()| session)
    }

    pub fn device(&self) -> &Description {
        &self.device
    }

    /// Any answer will do, since the cases judge what it says.
    pub fn check_device(&mut self) -> Result<()> {
        let (_, packets) = self.run(Endpoint::Relative, |tester| tester.open().map(drop))?;
        let (device, home) = (self.device.address, self.sockets.home());
        if packets.iter().any(|(_, it)| it.destination == home) {
            return Ok(());
        }
        let port = device.port();
        let cause = if home.port() != port {
            format!("UDP port {port} is in use on this host, and the device may answer only there")
        } else if device.is_ipv6() && self.sockets.read_headers(true).is_err() {
            "over IPv6, only CAP_NET_RAW shows the tester packets with checksum 0".into()
        } else {
            "check the cable, the routes and any firewall".into()
        };
        let timeout = self.timeout;
        bail!("the device at {device} did not answer a write from {home} in {timeout:?}; {cause}")
    }

    pub fn play(&mut self, case: &Case) -> Result<(Option<Stop>, Capture)> {
        if !self.device.profiles.contains(&case.profile) {
            let reason = format!("the device does not claim {}", case.profile.name());
            return Ok((Some(Stop::Skipped(reason)), Capture::new()));
        }
        self.run(case.endpoint, case.script)
    }

    fn run(
        &mut self,
        endpoint: Endpoint,
        script: fn(&mut Tester) -> Step,
    ) -> Result<(Option<Stop>, Capture)> {
        let name = self.numbers.name();
        let home = self.sockets.home();
        let mut tester = Tester {
            device: &self.device,
            app: Application::reset(&mut self.server, home, name, self.timeout)?,
            endpoint,
            name,
            pdc: self.numbers.pdc(),
            earlier_pdcs: Vec::new(),
            device_pdcs: Vec::new(),
            sockets: &mut self.sockets,
            numbers: &mut self.numbers,
            trimmed: [self.dscp.trimmed, self.dscp.last_hop],
            timeout: self.timeout,
            received: Vec::new(),
            taken: Vec::new(),
            capture: Capture::new(),
        };
        match tester.play(script) {
            Ok(()) => Ok((None, tester.capture)),
            Err(Halt::Case(stop)) => Ok((Some(stop), tester.capture)),
            Err(Halt::Run(error)) => Err(error),
        }
    }
}
