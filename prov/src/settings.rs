//! The `FI_UET_*` settings. They are read afresh by each `fi_getinfo` and `fi_domain`.

use std::env;
use std::ffi::{CStr, OsString};
use std::path::PathBuf;
use std::time::Duration;

use libfabric_sys::*;
use uet_bus::embedded::{
    ACCEPTED_CONGESTION, ACCEPTED_FAULTS, ACCEPTED_PORTS, ACCEPTED_TIMEOUTS, BadOption, Dscp,
    Links, ProtectionMode, WireOptions, parse_congestion, parse_faults, parse_ports, parse_timeout,
};
use uet_regmap::ids::JobId;

use crate::device::DeviceChoice;
use crate::error::Result;
use crate::statistics::Destination;

/// What `fi_info -e` shows.
pub const HELP: &[(&CStr, &CStr)] = &[
    (c"device", DeviceChoice::HELP),
    (
        c"iface",
        c"Interface names or IP addresses to use, separated by commas, best first \
          (default: any, routed interfaces first)",
    ),
    (
        c"rails",
        c"The other interfaces to spread traffic over: auto, off, or names and addresses separated \
          by commas (default: auto, or off if FI_UET_IFACE is set)",
    ),
    (
        c"ports",
        c"LOW-HIGH: the range of the ports that the NIC chooses (default: any that the kernel gives)",
    ),
    (
        c"job_id",
        c"The job ID of objects that have no auth_key: 0 to 16777215, decimal or 0x hexadecimal \
          (default: on a shared NIC the granted job, with a job's key that job, else 16777215)",
    ),
    (
        c"addressing",
        c"relative: only its own jobs reach an endpoint. absolute: any job does, and each region \
          may admit just one (default: relative)",
    ),
    (
        c"mr_scope",
        c"endpoint: regions are bound to endpoints if the application offers FI_MR_ENDPOINT. \
          domain: every endpoint of a domain serves all its regions (default: endpoint)",
    ),
    (
        c"hmem",
        c"auto: FI_HMEM is not offered to a process that uses an AMD or Intel GPU. on: it is, for \
          programs with hmem_override_ops (default: auto)",
    ),
    (
        c"named_rx_ctx",
        c"1: NULL hints report FI_NAMED_RX_CTX, which makes MPICH use scalable endpoints (default: 0)",
    ),
    (
        c"timeout",
        c"Seconds of silence after which operations to a peer fail (default: 30, and an hour more \
          for a process that is stopped)",
    ),
    (
        c"links",
        c"shm,udp: shared memory to peers on this host, and UDP to the others. udp: UDP to all. \
          raw or raw-ip: whole frames, which needs CAP_NET_RAW (default: shm,udp)",
    ),
    (
        c"protection",
        c"none: the UDP checksum guards packets. crc: each also carries a CRC-32C. tss: each is \
          encrypted and authenticated. Every peer needs the same value (default: none)",
    ),
    (
        c"key_file",
        c"The keys for tss, from `uetctl key new` or `uetctl key derive`. The file is read again \
          whenever it changes (default: none)",
    ),
    (
        c"congestion",
        c"nscc: each sender keeps a window. rccc: each receiver gives its senders credit. both: a \
          packet needs the two. Every peer needs the same value (default: nscc)",
    ),
    (
        c"dscp",
        c"The fabric's code points, as data=N,trimmed=N,last_hop=N, and for traffic classes \
          low_latency, bulk_data, scavenger, dedicated_access and network_ctrl (default: data=0, \
          and no packet counts as trimmed)",
    ),
    (
        c"faults",
        c"For testing: what befalls received packets, as in \
          drop=1%,duplicate=1%,reorder=5%,corrupt=0.001,seed=7 (default: nothing)",
    ),
    (
        c"quiet",
        c"1: write no line to stderr when a peer is given up or accepted data is dropped \
          (default: 0)",
    ),
    (
        c"stats",
        c"Where to write the NIC's counts when a domain closes: stderr, or a file to append to \
          (default: nowhere)",
    ),
    (
        c"pcap",
        c"A pcap file to which the embedded NIC appends every packet that it sends or receives \
          (default: none)",
    ),
];

/// The settings that apply to a whole NIC, and so to `uet-nicd` and not to its clients.
pub const OF_THE_NIC: [&str; 10] = [
    "RAILS",
    "PORTS",
    "TIMEOUT",
    "LINKS",
    "PROTECTION",
    "KEY_FILE",
    "CONGESTION",
    "DSCP",
    "FAULTS",
    "PCAP",
];

#[derive(Debug)]
pub struct Settings {
    pub device: DeviceChoice,
    pub iface: Option<String>,
    pub rails: Option<String>,
    pub job: Option<JobId>,
    pub absolute: bool,
    pub domain_wide_regions: bool,
    pub always_hmem: bool,
    pub shows_named_contexts: bool,
    pub timeout: Option<Duration>,
    pub wire: WireOptions,
    pub key_file: Option<PathBuf>,
    pub quiet: bool,
    pub stats: Option<Destination>,
    pub capture: Option<PathBuf>,
}

impl Settings {
    pub fn read() -> Result<Self> {
        Ok(Self {
            device: read("DEVICE", DeviceChoice::ACCEPTED, DeviceChoice::parse)?
                .unwrap_or_default(),
            iface: read("IFACE", "interface names or addresses", |text| {
                Some(text.into())
            })?,
            rails: read("RAILS", uet_bus::rails::ACCEPTED, |text| Some(text.into()))?,
            job: read("JOB_ID", "0 to 16777215 (0xFFFFFF)", JobId::parse)?,
            absolute: either("ADDRESSING", "relative", "absolute")?,
            domain_wide_regions: either("MR_SCOPE", "endpoint", "domain")?,
            always_hmem: either("HMEM", "auto", "on")?,
            shows_named_contexts: read("NAMED_RX_CTX", "0, 1", parse_switch)?.unwrap_or(false),
            timeout: read("TIMEOUT", ACCEPTED_TIMEOUTS, parse_timeout)?,
            wire: WireOptions {
                links: wire_option("LINKS", Links::ACCEPTED, str::parse)?,
                protection: wire_option("PROTECTION", ProtectionMode::ACCEPTED, str::parse)?,
                congestion: wire_option("CONGESTION", ACCEPTED_CONGESTION, parse_congestion)?,
                faults: wire_option("FAULTS", ACCEPTED_FAULTS, parse_faults)?,
                dscp: wire_option("DSCP", Dscp::ACCEPTED, str::parse)?,
                ports: wire_option("PORTS", ACCEPTED_PORTS, |text| parse_ports(text).map(Some))?,
            },
            key_file: read("KEY_FILE", "the path of a file", |text| Some(text.into()))?,
            quiet: read("QUIET", "0, 1", parse_switch)?.unwrap_or(false),
            stats: read("STATS", Destination::ACCEPTED, Destination::parse)?.flatten(),
            capture: read("PCAP", "the path of a file", |text| Some(text.into()))?,
        })
    }
}

pub fn parse_switch(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "1" | "on" | "true" | "yes" => Some(true),
        "0" | "off" | "false" | "no" => Some(false),
        _ => None,
    }
}

fn value_of(name: &str) -> Option<OsString> {
    let value = env::var_os(format!("FI_UET_{name}"))?;
    (!value.as_encoded_bytes().trim_ascii().is_empty()).then_some(value)
}

pub fn is_set(name: &str) -> bool {
    value_of(name).is_some()
}

/// Blanks around a setting are left out, and an empty one counts as unset.
fn read<T>(name: &str, accepted: &str, parse: impl FnOnce(&str) -> Option<T>) -> Result<Option<T>> {
    let Some(value) = value_of(name) else {
        return Ok(None);
    };
    match value.to_str().map(str::trim).and_then(parse) {
        Some(parsed) => Ok(Some(parsed)),
        None => Err(invalid(name, &value.to_string_lossy(), accepted)),
    }
}

pub fn invalid(name: &str, value: &str, accepted: &str) -> crate::error::Errno {
    errno!(
        FI_EINVAL,
        "FI_UET_{name}={value} is not valid; accepted values: {accepted}"
    )
}

fn wire_option<T: Default>(
    name: &str,
    accepted: &str,
    parse: fn(&str) -> std::result::Result<T, BadOption>,
) -> Result<T> {
    let Some(text) = read(name, accepted, |text| Some(text.to_owned()))? else {
        return Ok(T::default());
    };
    parse(&text).map_err(|cause| invalid(name, &text, &format!("{accepted} ({cause})")))
}

/// Whether a setting has its `other` value.
fn either(name: &str, default: &str, other: &str) -> Result<bool> {
    let parse = |text: &str| {
        let is = |word| text.eq_ignore_ascii_case(word);
        (is(default) || is(other)).then(|| is(other))
    };
    Ok(read(name, &format!("{default}, {other}"), parse)?.unwrap_or(false))
}
