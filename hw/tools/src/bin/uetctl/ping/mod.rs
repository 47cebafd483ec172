//! `uetctl ping`: checks the path to another NIC before a job does.
//!
//! Its packets are requests with no SES header, which any software NIC acknowledges and discards.
//! So the far end needs no endpoint, job or region, and may even be a rank of a running job.

mod causes;
mod prober;
mod server;
mod throughput;

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Args;
use serde_json::{Value, json};
use uet_bus::embedded::{Interface, Links, WireOptions, parse_ports};
use uet_bus::interface::{self, HostInterface};
use uet_link::{ENTROPIES, SecureDomain};
use uet_regmap::address::STANDARD_PORT;
use uet_regmap::ids::JobId;
use uet_softnic::payload_for;
use uet_softnic::protection::{self, Protection};
use uet_tss::Keyring;

use self::prober::{Ecn, Prober, Shape};
use crate::job::job_id;
use crate::output::{self, Output, seconds};
use crate::{key, target};

const ROUND_TRIPS: usize = 20;
/// No UET packet is larger than a jumbo frame.
const LARGEST_MTU: u32 = 9216;

#[derive(Args)]
pub struct Arguments {
    /// A name or IP address, with :PORT if that is not 4793
    #[arg(required_unless_present = "serve", conflicts_with_all = ["serve", "port"])]
    host: Option<String>,
    /// Answer pings until ended, where no uet-nicd runs
    #[arg(long)]
    serve: bool,
    /// The UDP port to serve on
    #[arg(long, default_value_t = STANDARD_PORT, value_parser = clap::value_parser!(u16).range(1..))]
    port: u16,
    /// The interface [default: $FI_UET_IFACE, else that of the route, or to serve on the best one]
    #[arg(long, short, value_name = "NAME")]
    iface: Option<String>,
    /// The longest wait for an answer
    #[arg(long, value_name = "SECONDS", default_value = "5", value_parser = seconds)]
    timeout: Duration,
    /// How long to measure throughput, which fills the path
    #[arg(long, value_name = "SECONDS", default_value = "1", value_parser = seconds)]
    duration: Duration,
}

/// The two ends, and how packets between them are sent.
#[derive(Clone)]
struct Course {
    interface: Interface,
    peer: SocketAddr,
    wire: WireOptions,
    timeout: Duration,
    /// Under TSS, the keys and the job whose key is used.
    keyring: Keyring,
    domain: SecureDomain,
}

impl Course {
    fn protection(&self) -> io::Result<Option<Box<dyn Protection>>> {
        protection::new(self.wire.protection, &self.keyring.clone().into(), None)
    }
}

/// The job that a rank with the same settings would be in.
fn domain_for(keyring: &Keyring) -> Result<SecureDomain> {
    let named = target::or_setting(&None, "FI_UET_JOB_ID").map(|text| job_id(text.trim()));
    let named = named
        .transpose()
        .map_err(|cause| anyhow!("FI_UET_JOB_ID is not valid: {cause}"))?;
    let job = (named.or(keyring.default_job())).unwrap_or(JobId::FALLBACK);
    ensure!(
        keyring.admits(job),
        "FI_UET_JOB_ID is {}, for which the key file has no key",
        job.0
    );
    Ok(SecureDomain::of(job.0))
}

pub fn run(arguments: &Arguments, output: Output) -> Result<()> {
    let wire = WireOptions {
        links: Links::Udp,
        protection: key::setting::protection()?.unwrap_or_default(),
        dscp: target::setting("FI_UET_DSCP", str::parse)?,
        ports: target::setting("FI_UET_PORTS", |text| parse_ports(text).map(Some))?,
        ..WireOptions::default()
    };
    let Some(host) = &arguments.host else {
        return server::serve(arguments, wire);
    };
    let (own, peer) = find_ends(host, &arguments.iface)?;
    let keyring = key::setting::keys()?.map(|(_, keyring)| keyring);
    let course = Course {
        interface: (&own).into(),
        peer,
        wire,
        timeout: arguments.timeout,
        domain: keyring
            .as_ref()
            .map_or(Ok(SecureDomain::NONE), domain_for)?,
        keyring: keyring.unwrap_or_default(),
    };
    let mut report = Report {
        output,
        record: json!({ "peer": peer.to_string(), "iface": own.name, "address": own.ip.to_string() }),
        problems: Vec::new(),
    };
    report.line("path", &format!("{} ({}) to {peer}", own.ip, own.name))?;
    if let Some(job) = course.domain.sdi() {
        report.record["tss_job"] = job.into();
        report.line("protection", &format!("tss, with the key of job {job}"))?;
    }
    match check(&course, arguments.duration, &mut report) {
        Err(error) if error.is::<output::Unwritable>() => return Err(error),
        Err(error) => report.problems.push(format!("{error:#}")),
        Ok(()) => {}
    }
    report.finish()
}

/// `host` may also be a peer as an error names it, with its PIDonFEP and index.
fn find_ends(host: &str, iface: &Option<String>) -> Result<(HostInterface, SocketAddr)> {
    let name = host.split('/').next().unwrap_or(host);
    let peers: Vec<_> = (name.to_socket_addrs())
        .or_else(|_| (name.trim_matches(['[', ']']), STANDARD_PORT).to_socket_addrs())
        .with_context(|| format!("cannot find the address of {name}"))?
        .collect();
    let (candidates, is_chosen) = target::interfaces(iface)?;
    let suits = |own: &HostInterface, peer: &SocketAddr| match peer {
        SocketAddr::V6(peer) if peer.scope_id() != 0 => own.scope_id == peer.scope_id(),
        _ if is_chosen => {
            own.ip.is_ipv6() == peer.is_ipv6()
                && (own.scope_id != 0 || !interface::needs_zone(peer.ip()))
        }
        _ => interface::source_toward(peer.ip()).is_ok_and(|source| source == own.ip),
    };
    let ends = candidates.into_iter().find_map(|own| {
        let peer = peers.iter().find(|peer| suits(&own, peer))?;
        // A NIC knows its peers without their zone.
        Some((own, SocketAddr::new(peer.ip(), peer.port())))
    });
    ends.with_context(|| format!("no interface has a route to {name}; --iface can name one"))
}

fn check(course: &Course, duration: Duration, report: &mut Report) -> Result<()> {
    let mut prober = Prober::open(course)?;
    round_trips(&mut prober, report)?;
    let mtu = mtu(&mut prober, course.interface.mtu, report)?;
    let passes_ecn = ecn(&mut prober, report)?;
    routes(&mut prober, report)?;
    rails(&mut prober, report)?;
    prober.close();
    if passes_ecn {
        let result = throughput::measure(course, payload_for(mtu, &course.wire), duration)?;
        report.record["bits_per_second"] = (result.bits_per_second as u64).into();
        report.record["resends"] = result.resends.into();
        let (megabits, resends) = (result.bits_per_second / 1e6, result.resends);
        let text =
            format!("{megabits:.0} Mb/s outward on one interface, with {resends} packets resent");
        report.line("throughput", &text)?;
    }
    Ok(())
}

fn round_trips(prober: &mut Prober, report: &mut Report) -> Result<()> {
    let answers = (0..ROUND_TRIPS).map(|_| prober.exchange(Shape::default()));
    let answers = answers.collect::<Result<Vec<_>>>()?;
    let repeats: u32 = answers.iter().map(|answer| answer.repeats).sum();
    let mut times: Vec<_> = answers.iter().map(|answer| answer.elapsed).collect();
    times.sort();
    let (least, median) = (times[0], times[ROUND_TRIPS / 2]);
    report.record["round_trip_seconds"] = median.as_secs_f64().into();
    report.record["lost_or_late"] = repeats.into();
    let (least, median) = (output::span(least), output::span(median));
    let sent = ROUND_TRIPS as u32 + repeats;
    let text = format!("{median}, at best {least}; {repeats} of {sent} packets lost or late");
    report.line("round trip", &text)
}

fn mtu(prober: &mut Prober, own: u32, report: &mut Report) -> Result<u32> {
    let limit = own.min(LARGEST_MTU);
    let (mut passes, mut fails, mut size) = (0, limit + 1, limit);
    while fails - passes > 1 {
        let shape = Shape {
            size,
            ..Shape::default()
        };
        match prober.arrives(shape)? {
            true => passes = size,
            false => fails = size,
        }
        size = passes.midpoint(fails);
    }
    let payload = payload_for(passes, &prober.course.wire);
    (report.record["mtu"], report.record["payload"]) = (passes.into(), payload.into());
    let more = if passes == LARGEST_MTU {
        " or more"
    } else {
        ""
    };
    let text = format!("{passes}{more}, for {payload} bytes of payload in a packet");
    report.line("MTU", &text)?;
    if passes < limit {
        report.problems.push(format!(
            "a small MTU: packets of over {passes} bytes do not arrive, though this host's \
             interface sends {own}; give every link of the path the same MTU"
        ));
    }
    Ok(passes)
}

/// Says whether packets that are capable of ECN arrive.
fn ecn(prober: &mut Prober, report: &mut Report) -> Result<bool> {
    let with = |ecn| Shape {
        ecn,
        ..Shape::default()
    };
    let passes = prober.arrives(with(Ecn::Capable))? && prober.arrives(with(Ecn::Marked))?;
    let (verdict, text) = match passes && prober.exchange(with(Ecn::Marked))?.was_marked {
        true => ("kept", "congestion marks arrive"),
        false if passes => (
            "cleared",
            "marks are cleared, so only delay and loss show congestion",
        ),
        false => ("dropped", "its packets are dropped"),
    };
    report.record["ecn"] = verdict.into();
    if !passes {
        let problem = "a firewall or switch drops packets that have an ECN bit set";
        report.problems.push(problem.into());
    }
    report.line("ECN", text).map(|()| passes)
}

fn routes(prober: &mut Prober, report: &mut Report) -> Result<()> {
    let others: Vec<_> = (1..ENTROPIES).map_while(|_| prober.new_route()).collect();
    let (all, mut working) = (1 + others.len(), 1);
    for socket in &others {
        working += usize::from(prober.arrives(Shape {
            route: Some(socket),
            ..Shape::default()
        })?);
    }
    (report.record["routes"], report.record["working_routes"]) = (all.into(), working.into());
    if working < all {
        let cause = match working {
            1 => "a firewall admits only the first flow",
            _ => "an equal-cost path is dead, or a firewall admits only some ports (FI_UET_PORTS)",
        };
        let dead = all - working;
        (report.problems).push(format!("nothing arrives from {dead} source ports: {cause}"));
    }
    report.line(
        "routes",
        &format!("{working} of {all} source ports get through"),
    )
}

/// One that is silent is no problem, since it may lie on a network that this host is not on.
fn rails(prober: &mut Prober, report: &mut Report) -> Result<()> {
    let rails = prober.rails()?;
    report.record["rails"] = (rails.iter())
        .map(|(rail, answers)| json!({ "address": rail.ip().to_string(), "answers": answers }))
        .collect();
    let verdicts: Vec<_> = (rails.iter())
        .map(|(rail, answers)| match answers {
            true => format!("{} answers", rail.ip()),
            false => format!("{} does not answer", rail.ip()),
        })
        .collect();
    match verdicts.is_empty() {
        true => report.line("rails", "the peer offers no other interface"),
        false => report.line("rails", &verdicts.join(", ")),
    }
}

/// Lines for people as the checks go, or one JSON object at the end.
struct Report {
    output: Output,
    record: Value,
    problems: Vec<String>,
}

impl Report {
    fn line(&self, name: &str, text: &str) -> Result<()> {
        if !self.output.json {
            output::line(&format!("{name:<12}{text}"))?;
        }
        Ok(())
    }

    fn finish(mut self) -> Result<()> {
        if self.output.json {
            self.record["problems"] = json!(self.problems);
            output::line(&self.record.to_string())?;
        }
        if !self.problems.is_empty() {
            bail!(self.problems.join("\nuetctl: "));
        }
        Ok(())
    }
}
