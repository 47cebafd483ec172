//! `uetctl stats`: a device's counts, read from its registers while it runs.

mod prometheus;

use std::fmt::Write;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use clap::Args;
use serde_json::{Map, Value, json};
use uet_bus::{DeviceName, inspect};
use uet_driver::RegisterPage;
use uet_regmap::statistics::Statistics;
use zerocopy::{FromBytes, IntoBytes};

use self::prometheus::Exposition;
use crate::output::{self, Output, seconds};
use crate::target::{self, Choice, command_of};

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    choice: Choice,
    /// Show the devices that this process has open [default: a device that is not embedded, if
    /// one is chosen; else those of every process]
    #[arg(long, short, conflicts_with_all = ["device", "iface"])]
    pid: Option<u32>,
    /// Repeat at this interval, with rates, until the devices are closed
    #[arg(long, short, value_name = "SECONDS", num_args = 0..=1, default_missing_value = "1", value_parser = seconds)]
    watch: Option<Duration>,
    /// Print Prometheus's text format, as for a node exporter's textfile collector
    #[arg(long, conflicts_with_all = ["watch", "json"])]
    prometheus: bool,
}

#[derive(Clone, PartialEq)]
enum Source {
    Device(DeviceName),
    /// A process, and which of its devices.
    Process(u32, usize),
}

struct Sample {
    source: Source,
    counts: Statistics,
    time: Instant,
}

impl Sample {
    fn take(source: Source, page: &RegisterPage) -> Result<Self> {
        page.identify()?;
        Ok(Self {
            source,
            counts: page.statistics(),
            time: Instant::now(),
        })
    }

    fn counts(&self) -> impl Iterator<Item = (&'static str, u64)> {
        let values = <[u64]>::ref_from_bytes(self.counts.as_bytes()).unwrap_or_default();
        Statistics::LAYOUT
            .fields
            .iter()
            .map(|field| field.name)
            .zip(values.iter().copied())
    }
}

pub fn run(arguments: &Arguments, output: Output) -> Result<()> {
    let choice = &arguments.choice;
    // clap sees the conflict only if --json comes after the command's name.
    if arguments.prometheus && output.json {
        bail!("--prometheus cannot be used with --json");
    }
    if let Some(pid) = arguments.pid {
        return show(arguments, output, || of_process(pid));
    }
    match choice.name()? {
        DeviceName::Embedded => show(arguments, output, of_all_processes),
        name => {
            let bus = choice.open()?;
            let page = RegisterPage::new(bus.map_registers()?);
            show(arguments, output, || {
                if page.has_failed() {
                    bail!("the device has stopped");
                }
                Ok(vec![Sample::take(Source::Device(name.clone()), &page)?])
            })
        }
    }
}

/// The pages are found afresh for each sample, so that watching keeps no closed device open.
fn of_process(pid: u32) -> Result<Vec<Sample>> {
    let pages = target::pages_of(pid)?;
    pages
        .iter()
        .enumerate()
        .map(|(index, page)| Sample::take(Source::Process(pid, index), page))
        .collect()
}

fn of_all_processes() -> Result<Vec<Sample>> {
    let processes = inspect::processes()?.into_iter();
    Ok(processes.flat_map(of_process).flatten().collect())
}

fn show(
    arguments: &Arguments,
    output: Output,
    sample: impl Fn() -> Result<Vec<Sample>>,
) -> Result<()> {
    let (mut earlier, mut samples) = (Vec::<Sample>::new(), sample()?);
    // An idle host is no error here, or the collector would go on serving the last job's file.
    if arguments.prometheus {
        return Ok(output::line(&Exposition(&samples).to_string())?);
    }
    if samples.is_empty() {
        bail!("no process that you may look into has a UET device open");
    }
    while !samples.is_empty() {
        for now in &samples {
            print(
                now,
                earlier.iter().find(|earlier| earlier.source == now.source),
                output,
            )?;
        }
        let Some(interval) = arguments.watch else {
            break;
        };
        thread::sleep(interval);
        match sample() {
            Ok(next) => earlier = std::mem::replace(&mut samples, next),
            Err(error) if error.is::<uet_driver::Error>() => return Err(error),
            Err(_) => break,
        }
    }
    Ok(())
}

fn print(now: &Sample, earlier: Option<&Sample>, output: Output) -> Result<()> {
    let (mut record, mut text) = match &now.source {
        Source::Device(name) => (
            json!({ "device": name.to_string() }),
            format!("device {name}\n"),
        ),
        Source::Process(pid, index) => {
            let title = format!("process {pid} ({}), device {index}\n", command_of(*pid));
            (json!({ "pid": pid, "device": index }), title)
        }
    };
    let mut before =
        earlier.map(|earlier| (earlier.counts(), (now.time - earlier.time).as_secs_f64()));
    let mut rates = Map::new();
    for (name, count) in now.counts() {
        record[name] = count.into();
        write!(text, "  {name:<18} {count:>16}")?;
        if let Some((counts, seconds)) = &mut before
            && let Some((_, before)) = counts.next()
        {
            let rate = (count as f64 - before as f64) / *seconds;
            rates.insert(name.into(), rate.into());
            write!(text, " {rate:>+14.0}/s")?;
        }
        text.push('\n');
    }
    if earlier.is_some() {
        record["per_second"] = Value::Object(rates);
    }
    Ok(output.print(&record, || text)?)
}
