//! `uetctl decode`: the UET packets of a capture, one a line.

mod burst;
mod capture;
mod datagram;
mod fields;
mod packet;
mod pds;
mod ses;
mod tss;

use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use clap::Args;
use serde_json::{Map, Value};
use uet_regmap::address::STANDARD_PORT;
use uet_wire::Flow;

use self::capture::Frame;
use self::datagram::Datagram;
use self::fields::Fields;
use self::tss::Decryptor;
use crate::output::{Output, plain};

/// Ports below this belong to well-known services.
const FIRST_FREE_PORT: u16 = 1024;

#[derive(Args)]
pub struct Arguments {
    /// The capture, or - for standard input
    file: PathBuf,
    /// Take all of this UDP port's traffic, and no other, for UET [default: port 4793, and
    /// whatever looks like UET on other ports]
    #[arg(long, value_name = "PORT")]
    port: Vec<u16>,
    /// Decrypt the headers of packets under TSS with the keys in this file
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
}

struct Decoder<'a> {
    ports: &'a [u16],
    output: Output,
    decryptor: Decryptor,
    frames: u64,
    bad: u64,
    foreign: u64,
}

pub fn run(arguments: &Arguments, output: Output) -> Result<()> {
    let name = arguments.file.display();
    let keyring = arguments.key.as_deref().map(uet_tss::file::read);
    let input: Box<dyn Read> = match arguments.file.to_str() {
        Some("-") => Box::new(io::stdin()),
        _ => Box::new(File::open(&arguments.file).with_context(|| format!("cannot open {name}"))?),
    };
    let mut decoder = Decoder {
        ports: &arguments.port,
        output,
        decryptor: Decryptor::new(keyring.transpose()?.unwrap_or_default()),
        frames: 0,
        bad: 0,
        foreign: 0,
    };
    let result = capture::read(input, &mut |frame| decoder.frame(frame));
    let Decoder {
        frames,
        bad,
        foreign,
        decryptor: Decryptor { keyless, cut, .. },
        ..
    } = decoder;
    result.with_context(|| format!("{name}, after {frames} frames"))?;
    if foreign > 0 {
        eprintln!("uetctl: skipped {foreign} of {frames} frames that are not UET");
    }
    if keyless > 0 {
        let remedy = match arguments.key {
            Some(_) => "the key file lacks their job, or their generation",
            None => "--key FILE shows their other headers",
        };
        eprintln!("uetctl: {keyless} packets are encrypted: {remedy}");
    }
    if cut > 0 {
        eprintln!("uetctl: {cut} packets stay encrypted, since only their start was captured");
    }
    if bad > 0 {
        bail!("{name}: could not decode {bad} of {frames} frames");
    }
    Ok(())
}

impl Decoder<'_> {
    fn frame(&mut self, frame: Result<Frame>) -> Result<()> {
        self.frames += 1;
        let mut line = Map::new();
        line.insert("frame".into(), self.frames.into());
        let datagram = frame.and_then(|frame| {
            let time = format!("{}.{:09}", frame.time.as_secs(), frame.time.subsec_nanos());
            line.insert("time".into(), time.into());
            if let Some(outgoing) = datagram::is_outgoing(&frame) {
                line.insert(
                    "direction".into(),
                    if outgoing { "out" } else { "in" }.into(),
                );
            }
            Datagram::parse(&frame)
        });
        match datagram {
            Ok(Some(datagram)) if self.is_uet(&datagram) => self.datagram(line, &datagram),
            Ok(_) => {
                self.foreign += 1;
                Ok(())
            }
            Err(error) => {
                self.bad += 1;
                line.insert("error".into(), format!("{error:#}").into());
                self.print(line)
            }
        }
    }

    /// Embedded NICs use any port, so only the bytes can tell their packets from others.
    fn is_uet(&self, datagram: &Datagram) -> bool {
        let ports = [datagram.source.port(), datagram.destination.port()];
        if !self.ports.is_empty() {
            return ports.iter().any(|port| self.ports.contains(port));
        }
        ports.contains(&STANDARD_PORT)
            || ports.iter().all(|&port| port >= FIRST_FREE_PORT)
                && (packet::is_plausible(datagram.payload)
                    || packet::is_plausible_tss(datagram.payload, datagram.length))
    }

    fn datagram(&mut self, mut start: Map<String, Value>, datagram: &Datagram) -> Result<()> {
        start.insert("source".into(), datagram.source.to_string().into());
        start.insert(
            "destination".into(),
            datagram.destination.to_string().into(),
        );
        let flow = Flow {
            source: datagram.source,
            destination: datagram.destination,
        };
        let mut bad = false;
        for (bytes, length) in burst::split(datagram) {
            let mut line = start.clone();
            let fields = &mut Fields(&mut line);
            let result = match packet::is_protected(bytes) {
                true => self.decryptor.describe(fields, &flow, bytes, length),
                false => packet::describe(bytes, fields).map_err(Into::into),
            };
            line.insert("bytes".into(), length.into());
            if bytes.len() < length {
                line.insert("captured".into(), bytes.len().into());
            }
            if let Err(error) = result {
                bad = true;
                line.insert("error".into(), error.to_string().into());
            }
            self.print(line)?;
        }
        self.bad += u64::from(bad);
        Ok(())
    }

    fn print(&self, line: Map<String, Value>) -> Result<()> {
        let word = |(name, value): (&String, &Value)| match name.as_str() {
            "frame" | "time" | "direction" | "source" | "type" => plain(value),
            "destination" => format!("> {}", plain(value)),
            "error" => format!("BAD: {}", plain(value)),
            _ => format!("{name}={}", plain(value)),
        };
        let text = line.iter().map(word).collect::<Vec<_>>().join(" ");
        Ok(self.output.print(&Value::Object(line), || text)?)
    }
}
