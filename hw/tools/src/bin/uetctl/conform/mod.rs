//! `uetctl conform`: plays scripted packet exchanges against a device, and judges its answers.
//!
//! The serving side stands in for the device's application. The tester directs it over TCP, so a
//! fault of the device cannot hide itself. The tester's packets come from `uet_wire` alone: it
//! shares no mistake with the transport that it judges.

mod cases;
mod control;
mod datagram;
mod junit;
mod message;
mod packet;
mod pdc;
mod report;
mod serve;
mod setup;
mod sockets;
mod tester;
mod verdict;

use std::fs::File;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Args;
use uet_regmap::address::STANDARD_PORT;

use self::cases::Case;
use self::report::{Record, Report};
use self::setup::Profile;
use self::tester::Session;
use self::verdict::Stop;
use crate::output::{Output, seconds};
use crate::target::Choice;

/// The software NIC has the TCP port of its own number.
const CONTROL_PORT: u16 = STANDARD_PORT + 1;

#[derive(Args)]
pub struct Arguments {
    /// Where the serving side listens, with :PORT if that is not TCP port 4794
    #[arg(
        required_unless_present = "serve",
        conflicts_with_all = ["port", "profiles"]
    )]
    host: Option<String>,
    /// Run beside the device under test until ended, listening at this address [default: 127.0.0.1]
    #[arg(
        long,
        value_name = "ADDRESS",
        num_args = 0..=1,
        default_missing_value = "127.0.0.1",
        conflicts_with_all = ["host", "filter", "junit", "captures"]
    )]
    serve: Option<String>,
    #[command(flatten)]
    choice: Choice,
    /// The UDP port to serve on, if the device lets an endpoint choose
    #[arg(long, default_value_t = STANDARD_PORT)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    port: u16,
    /// The profiles that the served device claims; by default those in the provider's addresses
    #[arg(long, value_delimiter = ',')]
    profiles: Vec<Profile>,
    /// Run only the cases whose name has this in it; may be repeated
    #[arg(long, value_name = "TEXT")]
    filter: Vec<String>,
    /// Also write the results to this file, as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Where each failed case leaves its packets, as a pcap file
    #[arg(long, value_name = "FOLDER", default_value = "conform-captures")]
    captures: PathBuf,
    /// The longest wait for an answer
    #[arg(long, value_name = "SECONDS", default_value = "2", value_parser = seconds)]
    timeout: Duration,
}

pub fn run(arguments: &Arguments, output: Output) -> Result<()> {
    let name = arguments.serve.as_ref().or(arguments.host.as_ref());
    let addresses = resolve(name.context("name a host, or --serve")?.trim())?;
    match arguments.serve {
        Some(_) => serve::run(arguments, &addresses),
        None => test(arguments, &addresses, output),
    }
}

fn resolve(name: &str) -> Result<Vec<SocketAddr>> {
    let found = (name.to_socket_addrs())
        .or_else(|_| (name.trim_matches(['[', ']']), CONTROL_PORT).to_socket_addrs());
    Ok((found.with_context(|| format!("cannot find the address of {name}"))?).collect())
}

fn test(arguments: &Arguments, server: &[SocketAddr], output: Output) -> Result<()> {
    ensure!(
        arguments.choice.settings().next().is_none(),
        "--device and --iface choose the device under test, so they go with --serve"
    );
    let cases = cases::select(&arguments.filter)?;
    let mut session = Session::open(server, arguments.timeout)?;
    let unwritable = |path: &Path| format!("cannot write {}", path.display());
    let junit = (arguments.junit.as_deref())
        .map(|path| Result::<_>::Ok((path, File::create(path).with_context(|| unwritable(path))?)))
        .transpose()?;
    let mut report = Report::begin(output, session.device(), cases.len())?;
    let ended = cases.into_iter().try_for_each(|case| {
        let record = play(&mut session, case, &arguments.captures)?;
        let (name, has_failed) = (record.case.name.clone(), record.capture.is_some());
        report.add(record)?;
        // Otherwise each case that is left would wait for a dead device in turn.
        if has_failed {
            (session.check_device()).with_context(|| format!("stopped after {name}"))?;
        }
        Result::<()>::Ok(())
    });
    if let Some((path, file)) = junit {
        junit::write(file, report.records(), ended.as_ref().err())
            .with_context(|| unwritable(path))?;
    }
    ended?;
    report.finish()
}

fn play(session: &mut Session, case: Case, captures: &Path) -> Result<Record> {
    let start = Instant::now();
    let played = session.play(&case);
    let (stop, packets) = played.with_context(|| format!("stopped in {}", case.name))?;
    let capture = matches!(stop, Some(Stop::Failed(_)))
        .then(|| captures.join(format!("{}.pcap", case.name.replace('/', "-"))));
    if let Some(path) = &capture {
        datagram::write_capture(path, &packets)
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(Record {
        case,
        stop,
        elapsed: start.elapsed(),
        capture,
    })
}
