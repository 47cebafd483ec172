//! What an operator can choose about the NIC's packets, and the text that says so.

#[cfg(test)]
mod tests;

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use uet_link::Faults;
use uet_link::udp::PortRange;
use uet_pds::Trim;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct WireOptions {
    pub links: Links,
    pub protection: ProtectionMode,
    pub faults: Faults,
    pub dscp: Dscp,
    pub ports: Option<PortRange>,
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
}

impl Links {
    pub const ACCEPTED: &str = "'shm,udp', 'udp'";
}

impl FromStr for Links {
    type Err = BadOption;

    fn from_str(text: &str) -> Result<Self, BadOption> {
        let (mut has_shm, mut has_udp) = (false, false);
        for name in text.split([',', ' ', '\t', '\r', '\n']) {
            match name.to_ascii_lowercase().as_str() {
                "" => {}
                "shm" => has_shm = true,
                "udp" => has_udp = true,
                _ => return Err(BadOption(format!("'{name}' is neither shm nor udp"))),
            }
        }
        match (has_shm, has_udp) {
            (true, true) => Ok(Self::ShmAndUdp),
            (false, true) => Ok(Self::Udp),
            (_, false) => Err(BadOption(
                "udp must be named, since it serves every peer that shm cannot".into(),
            )),
        }
    }
}

/// What follows each packet. Every NIC of a fabric needs the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ProtectionMode {
    /// Nothing: the UDP checksum is the only check.
    #[default]
    None,
    Crc,
}

impl ProtectionMode {
    pub const ACCEPTED: &str = "none, crc";
}

impl FromStr for ProtectionMode {
    type Err = BadOption;

    fn from_str(text: &str) -> Result<Self, BadOption> {
        match text.trim().to_ascii_lowercase().as_str() {
            "none" => Ok(Self::None),
            "crc" => Ok(Self::Crc),
            "tss" => Err(BadOption("transport security is not supported".into())),
            _ => Err(BadOption(format!("'{text}' is neither none nor crc"))),
        }
    }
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

/// The code points that the fabric's switches are set up for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Dscp {
    /// What packets are sent with.
    pub data: u8,
    /// What a switch gives a packet that it trims.
    pub trimmed: Option<u8>,
    /// The same for the last switch of a path, if it has a code point of its own.
    pub last_hop: Option<u8>,
}

impl Dscp {
    pub const ACCEPTED: &str = "data=N,trimmed=N,last_hop=N or some of them, where N is 0 to 63";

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
        let [data, trimmed, last_hop] = fields(text, ["data", "trimmed", "last_hop"])?
            .map(|field| field.parse("a code point from 0 to 63", point));
        let (data, trimmed, last_hop) = (data?.unwrap_or(0), trimmed?, last_hop?);
        if [trimmed, last_hop].contains(&Some(data)) {
            return Err(BadOption(format!(
                "data packets have code point {data}, so it cannot mean trimmed too"
            )));
        }
        Ok(Self {
            data,
            trimmed,
            last_hop,
        })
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
