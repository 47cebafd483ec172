//! What an operator can choose about the NIC's packets, and the text that says so.

#[cfg(test)]
mod tests;

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use uet_link::udp::PortRange;
use uet_link::{Class, Faults};
use uet_pds::{CongestionControl, Trim};
use uet_regmap::admin::TrafficClass;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct WireOptions {
    pub links: Links,
    pub protection: ProtectionMode,
    pub congestion: CongestionControl,
    pub faults: Faults,
    pub dscp: Dscp,
    pub ports: Option<PortRange>,
}

impl WireOptions {
    /// The bytes that they add to a request.
    pub(crate) fn overhead(&self) -> usize {
        self.protection.overhead().size() + self.congestion.overhead()
    }
}

/// What is wrong with an option's text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BadOption(String);

impl fmt::Display for BadOption {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0)
    }
}

impl std::error::Error for BadOption {}

/// The links that a NIC may use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Links {
    #[default]
    ShmAndUdp,
    Udp,
    Raw,
    /// The raw link, directly over IP where that is possible.
    RawIp,
}

impl Links {
    pub const ACCEPTED: &str = "'shm,udp', 'udp', 'raw', 'raw-ip'";

    pub fn is_raw(self) -> bool {
        matches!(self, Self::Raw | Self::RawIp)
    }
}

impl FromStr for Links {
    type Err = BadOption;

    fn from_str(text: &str) -> Result<Self, BadOption> {
        let not_alone = || BadOption("raw and raw-ip go with no other link".into());
        let (mut has_shm, mut has_udp, mut raw) = (false, false, None);
        for name in text.split([',', ' ', '\t', '\r', '\n']) {
            match name.to_ascii_lowercase().as_str() {
                "" => {}
                "shm" => has_shm = true,
                "udp" => has_udp = true,
                "raw" if raw.is_none() => raw = Some(Self::Raw),
                "raw-ip" if raw.is_none() => raw = Some(Self::RawIp),
                "raw" | "raw-ip" => return Err(not_alone()),
                _ => return Err(BadOption(format!("'{name}' is no link"))),
            }
        }
        match (has_shm, has_udp, raw) {
            (true, true, None) => Ok(Self::ShmAndUdp),
            (false, true, None) => Ok(Self::Udp),
            (false, false, Some(raw)) => Ok(raw),
            (_, _, Some(_)) => Err(not_alone()),
            (_, false, None) => Err(BadOption(
                "udp must be named, since it serves every peer that shm cannot".into(),
            )),
        }
    }
}

/// What guards each packet. Every NIC of a fabric needs the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ProtectionMode {
    /// Nothing: the UDP checksum is the only check.
    #[default]
    None,
    Crc,
    /// Encryption and authentication, under the key of the packet's job.
    Tss,
}

impl ProtectionMode {
    pub const ACCEPTED: &str = "none, crc, tss";
}

impl FromStr for ProtectionMode {
    type Err = BadOption;

    fn from_str(text: &str) -> Result<Self, BadOption> {
        match text.trim().to_ascii_lowercase().as_str() {
            "none" => Ok(Self::None),
            "crc" => Ok(Self::Crc),
            "tss" => Ok(Self::Tss),
            _ => Err(BadOption(format!("'{text}' is not none, crc or tss"))),
        }
    }
}

pub const ACCEPTED_CONGESTION: &str = "nscc, rccc, both";

pub fn parse_congestion(text: &str) -> Result<CongestionControl, BadOption> {
    let mut all = CongestionControl::ALL.into_iter();
    all.find(|control| text.trim().eq_ignore_ascii_case(control.name()))
        .ok_or_else(|| BadOption(format!("'{text}' is not nscc, rccc or both")))
}

pub const ACCEPTED_TIMEOUTS: &str = "seconds, from 0.01 to 1000000";

/// The unit may be written too, as in `30s`.
pub fn parse_timeout(text: &str) -> Option<Duration> {
    let text = text.trim();
    let seconds = text
        .strip_suffix(['s', 'S'])
        .unwrap_or(text)
        .trim_end()
        .parse()
        .ok()?;
    (0.01..=1e6)
        .contains(&seconds)
        .then(|| Duration::from_secs_f64(seconds))
}

pub const ACCEPTED_PORTS: &str = "LOW-HIGH, from 1 to 65535";

/// A firewall's own way to write a range will do too, and so will a single port.
pub fn parse_ports(text: &str) -> Result<PortRange, BadOption> {
    let ends = (text.split_once("..")).or(text.split_once(['-', '\u{2013}', ':']));
    let (low, high) = ends.unwrap_or((text, text));
    let port = |text: &str| match text.trim().parse() {
        Ok(port @ 1..) => Ok(port),
        _ => Err(BadOption(format!("'{}' is not a port", text.trim()))),
    };
    match (port(low)?, port(high)?) {
        (low, high) if low > high => Err(BadOption(format!("{low} is above {high}"))),
        (low, high) => Ok(PortRange { low, high }),
    }
}

pub const ACCEPTED_FAULTS: &str = "drop=P,duplicate=P,reorder=P,corrupt=P,seed=N or some of them, \
                                   where P is 0 to 1, or 0% to 100%";

pub fn parse_faults(text: &str) -> Result<Faults, BadOption> {
    let [drop, duplicate, reorder, corrupt, seed] =
        fields(text, ["drop", "duplicate", "reorder", "corrupt", "seed"])?;
    let chance = |field: Field<'_>| {
        let chance = field.parse("a chance from 0 to 1, or from 0% to 100%", parse_chance)?;
        Ok(chance.unwrap_or(0.0))
    };
    Ok(Faults {
        drop: chance(drop)?,
        duplicate: chance(duplicate)?,
        reorder: chance(reorder)?,
        corrupt: chance(corrupt)?,
        seed: seed.parse("a whole number", parse_number)?.unwrap_or(0),
    })
}

/// Each label's name, and its usual code point if it promises a rank above or below other traffic:
/// lower effort, expedited forwarding and class selector 6.
const LABELS: [(TrafficClass, &str, Option<u8>); 5] = [
    (TrafficClass::LOW_LATENCY, "low_latency", None),
    (TrafficClass::BULK_DATA, "bulk_data", None),
    (TrafficClass::SCAVENGER, "scavenger", Some(1)),
    (TrafficClass::DEDICATED_ACCESS, "dedicated_access", Some(46)),
    (TrafficClass::NETWORK_CONTROL, "network_ctrl", Some(48)),
];

/// The code points that the fabric's switches are set up for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Dscp {
    /// What packets of the default class are sent with.
    pub data: u8,
    /// Those that have been set for the other labels, in the order of [`LABELS`].
    pub labels: [Option<u8>; LABELS.len()],
    /// What a switch gives a packet that it trims.
    pub trimmed: Option<u8>,
    /// The same for the last switch of a path, if it has a code point of its own.
    pub last_hop: Option<u8>,
}

impl Dscp {
    pub const ACCEPTED: &str = "data=N,low_latency=N,bulk_data=N,scavenger=N,dedicated_access=N,\
                                network_ctrl=N,trimmed=N,last_hop=N or some of them, where N is 0 to 63";

    /// `class` as the default or a code point, unless it is unknown or its packets would be taken
    /// for trimmed ones.
    pub fn resolve(&self, class: TrafficClass) -> Option<TrafficClass> {
        let point = match LABELS
            .iter()
            .zip(self.labels)
            .find(|(label, _)| label.0 == class)
        {
            Some((&(.., usual), set)) => set.or(usual).unwrap_or(self.data),
            None if class == TrafficClass::DEFAULT => self.data,
            None => class.code_point()?,
        };
        match point == self.data {
            true => Some(TrafficClass::DEFAULT),
            false => self.trim(point).is_none().then(|| TrafficClass::of(point)),
        }
    }

    /// The class in which to answer a packet that arrives with `code_point`. A 0 says nothing: the
    /// network may have cleared it, and shared memory has no other.
    #[inline]
    pub(crate) fn reply_class(&self, code_point: u8) -> Class {
        match code_point == 0 || code_point == self.data || self.trim(code_point).is_some() {
            true => Class::OWN,
            false => Class::of(code_point),
        }
    }

    /// Where a packet that arrives with `code_point` was trimmed, if it was.
    #[inline]
    pub(crate) fn trim(&self, code_point: u8) -> Option<Trim> {
        match Some(code_point) {
            point if point == self.trimmed => Some(Trim::Fabric),
            point if point == self.last_hop => Some(Trim::LastHop),
            _ => None,
        }
    }
}

impl FromStr for Dscp {
    type Err = BadOption;

    fn from_str(text: &str) -> Result<Self, BadOption> {
        let point = |text: &str| parse_number(text).filter(|&n| n < 64).map(|n| n as u8);
        let [a, b, c, d, e] = LABELS.map(|(_, name, _)| name);
        let names = ["data", a, b, c, d, e, "trimmed", "last_hop"];
        let mut points = names.map(|_| None);
        for (slot, field) in points.iter_mut().zip(fields(text, names)?) {
            *slot = field.parse("a code point from 0 to 63", point)?;
        }
        let [data, labels @ .., trimmed, last_hop] = points;
        let dscp = Self {
            data: data.unwrap_or(0),
            labels,
            trimmed,
            last_hop,
        };
        for (name, point) in names
            .iter()
            .zip([Some(dscp.data)].into_iter().chain(labels))
        {
            if let Some(point) = point.filter(|&point| dscp.trim(point).is_some()) {
                return Err(BadOption(format!(
                    "{name} packets have code point {point}, so it cannot mean trimmed too"
                )));
            }
        }
        Ok(dscp)
    }
}

/// One item of a list of `name=value`, which may have been left out.
#[derive(Clone, Copy)]
struct Field<'a> {
    name: &'static str,
    value: Option<&'a str>,
}

impl Field<'_> {
    fn parse<T>(
        self,
        wanted: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>, BadOption> {
        let wrong = |value| BadOption(format!("{} must be {wanted}, not '{value}'", self.name));
        let parsed = self
            .value
            .map(|value| parse(value).ok_or_else(|| wrong(value)));
        parsed.transpose()
    }
}

fn fields<'a, const N: usize>(
    text: &'a str,
    names: [&'static str; N],
) -> Result<[Field<'a>; N], BadOption> {
    let mut fields = names.map(|name| Field { name, value: None });
    for item in text.split(',').map(str::trim).filter(|i| !i.is_empty()) {
        let (name, value) = item
            .split_once('=')
            .ok_or_else(|| BadOption(format!("'{item}' is not of the form name=value")))?;
        let name = name.trim();
        let field = (fields.iter_mut())
            .find(|field| field.name.eq_ignore_ascii_case(name))
            .ok_or_else(|| BadOption(format!("'{name}' is not one of {}", names.join(", "))))?;
        if field.value.replace(value.trim()).is_some() {
            return Err(BadOption(format!("{name} is given twice")));
        }
    }
    Ok(fields)
}

fn parse_chance(text: &str) -> Option<f64> {
    let chance = match text.strip_suffix('%') {
        Some(percent) => percent.trim_end().parse::<f64>().ok()? / 100.0,
        None => text.parse().ok()?,
    };
    (0.0..=1.0).contains(&chance).then_some(chance)
}

fn parse_number(text: &str) -> Option<u64> {
    match text.to_ascii_lowercase().strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    }
}
