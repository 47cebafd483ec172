//! `uetctl stats`: a device's counts, read from its registers while it runs.

use std::fmt::Write;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Result, bail};
use clap::Args;
use serde_json::{Map, Value, json};
use uet_bus::{DeviceName, inspect};
use uet_driver::RegisterPage;
use uet_regmap::statistics::Statistics;
use zerocopy::{FromBytes, IntoBytes};

use crate::output::{Output, seconds};
use crate::target::{self, Choice};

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
    let (watch, choice) = (arguments.watch, &arguments.choice);
    if let Some(pid) = arguments.pid {
        return repeat(watch, output, || of_process(pid));
    }
    match choice.name()? {
        DeviceName::Embedded => repeat(watch, output, of_all_processes),
        name => {
            let bus = choice.open()?;
            let page = RegisterPage::new(bus.map_registers()?);
            repeat(watch, output, || {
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
    let samples: Vec<_> = inspect::processes()?
        .into_iter()
        .flat_map(of_process)
        .flatten()
        .collect();
    if samples.is_empty() {
        bail!("no process that you may look into has a UET device open");
    }
    Ok(samples)
}

fn repeat(
    watch: Option<Duration>,
    output: Output,
    sample: impl Fn() -> Result<Vec<Sample>>,
) -> Result<()> {
    let (mut earlier, mut samples) = (Vec::<Sample>::new(), sample()?);
    loop {
        for now in &samples {
            print(
                now,
                earlier.iter().find(|earlier| earlier.source == now.source),
                output,
            )?;
        }
        let Some(interval) = watch else { return Ok(()) };
        thread::sleep(interval);
        match sample() {
            Ok(next) => earlier = std::mem::replace(&mut samples, next),
            Err(error) if error.is::<uet_driver::Error>() => return Err(error),
            Err(_) => return Ok(()),
        }
    }
}

fn print(now: &Sample, earlier: Option<&Sample>, output: Output) -> Result<()> {
    let (mut record, mut text) = match &now.source {
        Source::Device(name) => (
            json!({ "device": name.to_string() }),
            format!("device {name}\n"),
        ),
        Source::Process(pid, index) => {
            let command = fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or_default();
            let title = format!("process {pid} ({}), device {index}\n", command.trim_end());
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
