//! What a NIC and its functions are told when they start.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use uet_link::shm::Reach;
use uet_link::{Capture, FaultInjector, Interface, Link, RxBurst, Wrapper, raw};
use uet_pds::Stamp;
use uet_regmap::address::STANDARD_PORT;
use uet_regmap::ids::JobId;
use uet_ses::{Limits, MAX_PAYLOAD, MIN_PAYLOAD};

use crate::{Links, ProtectionMode, WireOptions};

/// Room for the IPv6, UDP, PDS and SES headers.
const PACKET_OVERHEAD: u32 = 128;

/// The largest UET payload size that fits an IP MTU, or the smallest if none does.
pub fn payload_for(mtu: u32, wire: &WireOptions) -> u16 {
    let room = mtu
        .saturating_sub(PACKET_OVERHEAD + wire.overhead() as u32)
        .clamp(MIN_PAYLOAD.into(), MAX_PAYLOAD.into());
    1 << room.ilog2()
}

#[derive(Clone, Debug)]
pub struct Config {
    pub interface: Interface,
    /// The host's other interfaces that it uses.
    pub rails: Vec<Interface>,
    /// The NIC's own UDP port, which is opened at once. With 0, any free one is opened when an
    /// endpoint first needs it.
    pub port: u16,
    /// How long a peer may be silent for any reason. With None, one that is stopped may take longer.
    pub timeout: Option<Duration>,
    /// A pcap file to append every packet to.
    pub capture: Option<PathBuf>,
    pub wire: WireOptions,
    pub shm_reach: Reach,
    /// It writes no [`crate::Warnings`].
    pub quiet: bool,
    /// That of its first packet under TSS. Only a test sets it: no two NICs may have the same.
    pub first_stamp: Option<Stamp>,
}

impl Config {
    pub fn new(interface: Interface) -> Self {
        Self {
            interface,
            rails: Vec::new(),
            port: 0,
            timeout: None,
            capture: None,
            wire: WireOptions::default(),
            shm_reach: Reach::OwnPort,
            quiet: true,
            first_stamp: None,
        }
    }

    pub(crate) fn raw_options(&self) -> io::Result<raw::Options> {
        if !self.rails.is_empty() {
            let message = "the raw link has no rails; unset FI_UET_RAILS, or use the UDP link";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        Ok(raw::Options {
            standard_port: STANDARD_PORT,
            is_over_ip: self.wire.links == Links::RawIp,
            trimmed: [self.wire.dscp.trimmed, self.wire.dscp.last_hop],
        })
    }

    /// `link`, behind the capture and the faults that are asked for.
    pub(crate) fn wrap(&self, mut link: Box<dyn Link>) -> io::Result<Box<dyn Link>> {
        if let Some(path) = &self.capture {
            link = Capture::open(path)?.wrap(link);
        }
        let wire = self.wire;
        // A trimmed packet has lost its trailer.
        let is_checked = move |burst: &RxBurst| {
            wire.protection != ProtectionMode::None && wire.dscp.trim(burst.dscp()).is_none()
        };
        if wire.faults.any() {
            link = FaultInjector::new(wire.faults, is_checked).wrap(link);
        }
        Ok(link)
    }
}

#[derive(Clone, Debug)]
pub struct FunctionConfig {
    /// The PIDonFEP of endpoints that ask for none.
    pub pid: u16,
    /// Endpoints may also ask by name for any PIDonFEP below this.
    pub named_pids: u16,
    pub default_job: JobId,
    pub max_contexts: u32,
    /// For each context.
    pub limits: Limits,
    /// Endpoints may open UDP ports of their own.
    pub endpoint_ports: bool,
    /// The host can reach accelerator memory.
    pub accelerator_memory: bool,
    /// Memory can be exported and imported by token.
    pub memory_tokens: bool,
    /// Under TSS, its driver sets the keys of the whole NIC.
    pub sets_keys: bool,
}

impl Default for FunctionConfig {
    fn default() -> Self {
        Self {
            pid: 0,
            named_pids: u16::MAX,
            default_job: JobId::FALLBACK,
            max_contexts: 8,
            limits: Limits::default(),
            endpoint_ports: false,
            accelerator_memory: false,
            memory_tokens: false,
            sets_keys: false,
        }
    }
}

#[cfg(test)]
mod tests {
    use uet_pds::CongestionControl::{Both, Nscc, Rccc};

    use super::ProtectionMode::{Crc, None, Tss};
    use super::{WireOptions, payload_for};

    #[test]
    fn the_payload_follows_the_mtu() {
        let sizes = [576, 1280, 1500, 2176, 4200, 4224, 9000, 65536]
            .map(|mtu| payload_for(mtu, &WireOptions::default()));
        assert_eq!(sizes, [1024, 1024, 1024, 2048, 2048, 4096, 8192, 8192]);
        for (protection, congestion, least) in [
            (Crc, Nscc, 4228),
            (Tss, Nscc, 4256),
            (None, Rccc, 4228),
            (Tss, Both, 4260),
        ] {
            let wire = WireOptions {
                protection,
                congestion,
                ..WireOptions::default()
            };
            let sizes = [least - 1, least].map(|mtu| payload_for(mtu, &wire));
            assert_eq!(sizes, [2048, 4096]);
        }
    }
}
