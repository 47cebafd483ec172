//! The lines on standard error that tell of a lost peer or of lost data.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::time::Duration;

use uet_link::Instant;
use uet_regmap::failure::Incident;

/// At most so many lines in any period, and none twice.
const LINES: usize = 10;
const PERIOD: Duration = Duration::from_secs(60);

pub struct Warnings {
    /// Tells the reader of a whole job's output which host speaks.
    ip: IpAddr,
    /// What was written in the last period, oldest first.
    recent: VecDeque<(Instant, Incident)>,
}

impl Warnings {
    pub fn new(ip: IpAddr) -> Self {
        let recent = VecDeque::with_capacity(LINES);
        Self { ip, recent }
    }

    pub fn write(&mut self, incident: &Incident) {
        let now = Instant(uet_sys::monotonic_nanos());
        self.recent.retain(|&(at, _)| now - at < PERIOD);
        // Each endpoint that closes has a count of its own to report.
        let is_repeat =
            incident.dropped == 0 && self.recent.iter().any(|(_, said)| said.is_like(incident));
        if is_repeat || self.recent.len() == LINES {
            return;
        }
        self.recent.push_back((now, *incident));
        let (ip, pid) = (self.ip, std::process::id());
        let last = match self.recent.len() {
            LINES => " (further warnings are left out for up to a minute)",
            _ => "",
        };
        uet_sys::stderr::write_line(format_args!("uet: process {pid} on {ip}: {incident}{last}"));
    }
}
