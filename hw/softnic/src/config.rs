//! What a NIC and its functions are told when they start.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use uet_regmap::ids::JobId;
use uet_ses::{Limits, MAX_PAYLOAD, MIN_PAYLOAD};

use crate::WireOptions;

/// Room for the IPv6, UDP and UET headers and a trailer.
const PACKET_OVERHEAD: u32 = 128;

/// The host interface that the NIC sends on.
#[derive(Clone, Copy, Debug)]
pub struct Link {
    pub ip: IpAddr,
    /// The interface's index, which link-local IPv6 addresses need.
    pub scope_id: u32,
    pub mtu: u32,
    /// 0 if unknown.
    pub speed_mbps: u32,
}

impl Link {
    /// The largest packet payload on the link itself.
    pub fn largest_payload(&self) -> u16 {
        payload_for(self.mtu)
    }
}

/// The largest UET payload size that fits an IP MTU, or the smallest if none does.
pub(crate) fn payload_for(mtu: u32) -> u16 {
    let room = mtu
        .saturating_sub(PACKET_OVERHEAD)
        .clamp(MIN_PAYLOAD.into(), MAX_PAYLOAD.into());
    1 << room.ilog2()
}

#[derive(Clone, Debug)]
pub struct Config {
    pub link: Link,
    /// The NIC's own UDP port, which is opened at once. With 0, any free one is opened when an
    /// endpoint first needs it.
    pub port: u16,
    /// How long a peer may be silent.
    pub timeout: Duration,
    /// A pcap file to append every packet to.
    pub capture: Option<PathBuf>,
    pub wire: WireOptions,
}

impl Config {
    pub fn new(link: Link) -> Self {
        Self {
            link,
            port: 0,
            timeout: Duration::from_secs(30),
            capture: None,
            wire: WireOptions::default(),
        }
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
        }
    }
}

#[cfg(test)]
mod tests {
    use super::payload_for;

    #[test]
    fn the_payload_follows_the_mtu() {
        let sizes = [576, 1280, 1500, 2176, 4200, 4224, 9000, 65536].map(payload_for);
        assert_eq!(sizes, [1024, 1024, 1024, 2048, 2048, 4096, 8192, 8192]);
    }
}
