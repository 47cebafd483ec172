//! `uetctl peers`: whom a software NIC talks to, and how that goes.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::Args;
use serde_json::{Value, json};
use uet_bus::inspect::{self, Peers};
use uet_bus::{DeviceName, shared};
use uet_regmap::failure::Reason;
use uet_softnic::peer_table::{Record, RecordFlags};

use crate::output::{self, Output};
use crate::target::{self, Choice};

/// A peer that has owed an answer for less is merely slow.
const SILENT: Duration = Duration::from_secs(1);

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    choice: Choice,
    /// Show the embedded NICs of this process [default: the shared NIC, if that is chosen; else
    /// those of every process]
    #[arg(long, short, conflicts_with_all = ["device", "iface"])]
    pid: Option<u32>,
}

pub fn run(arguments: &Arguments, output: Output) -> Result<()> {
    let pids = match (arguments.pid, arguments.choice.name()) {
        (Some(pid), _) => return show_process(pid, &of_process(pid)?, output),
        (None, Ok(DeviceName::Embedded)) => inspect::processes()?,
        (None, Ok(DeviceName::Shared(socket))) => {
            let peers = shared::Connection::open(&socket)?.peers()?;
            let name = DeviceName::Shared(socket).to_string();
            let title = format!("device {name}");
            return show(json!({ "device": name }), &title, &peers, output);
        }
        (None, Ok(DeviceName::Pci(_))) => bail!("only a software NIC shows its peers"),
        (None, Err(error)) => return Err(error),
    };
    let found = pids.into_iter().map(|pid| (pid, of_process(pid)));
    let found: Vec<_> = (found.filter_map(|(pid, nics)| Some((pid, nics.ok()?)))).collect();
    if found.is_empty() {
        bail!("no process that you may look into has an embedded NIC open");
    }
    (found.iter()).try_for_each(|(pid, nics)| show_process(*pid, nics, output))
}

fn of_process(pid: u32) -> Result<Vec<Peers>> {
    let nics = inspect::peers(pid).with_context(|| target::cannot_look_into(pid))?;
    if nics.is_empty() {
        bail!(
            "process {pid} has no embedded NIC open; for uet-nicd and its clients, use --device shared"
        );
    }
    Ok(nics)
}

fn show_process(pid: u32, nics: &[Peers], output: Output) -> Result<()> {
    let command = target::command_of(pid);
    nics.iter().enumerate().try_for_each(|(index, peers)| {
        let title = format!("process {pid} ({command}), device {index}");
        show(
            json!({ "pid": pid, "device": index }),
            &title,
            peers,
            output,
        )
    })
}

fn show(mut record: Value, title: &str, nic: &Peers, output: Output) -> Result<()> {
    let mut by_peer = BTreeMap::<SocketAddr, Vec<Record>>::new();
    for record in &nic.records {
        by_peer.entry(record.peer.fep()).or_default().push(*record);
    }
    let rows: Vec<_> = (by_peer.iter())
        .map(|(&peer, records)| Row::of(peer, records, nic.read_at))
        .collect();
    let (summary, ip) = (&nic.summary, nic.summary.own.fep().ip());
    record["address"] = ip.to_string().into();
    record["posted"] = summary.posted.into();
    record["unexpected"] = summary.unexpected.into();
    record["unexpected_bytes"] = summary.unexpected_bytes.into();
    record["complete"] = (summary.omitted == 0).into();
    record["peers"] = rows.iter().map(Row::json).collect();
    let mut text = format!(
        "{title} on {ip}: {} receives posted, {} unexpected messages in {} bytes\n",
        summary.posted, summary.unexpected, summary.unexpected_bytes
    );
    if !rows.is_empty() {
        let heading = [
            "PEER",
            "LINK",
            "RAILS",
            "ROUND TRIP",
            "WINDOW",
            "RESENDS",
            "SILENCE",
            "PENDING",
            "STATE",
        ];
        let cells = [heading.map(String::from)].into_iter();
        text += &columns(&cells.chain(rows.iter().map(Row::cells)).collect::<Vec<_>>());
    }
    if summary.omitted > 0 {
        writeln!(text, "  {} connections are left out", summary.omitted)?;
    }
    Ok(output.print(&record, || text)?)
}

fn columns<const COUNT: usize>(rows: &[[String; COUNT]]) -> String {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: [usize; COUNT] = std::array::from_fn(|column| width(column).unwrap_or(0));
    let line = |row: &[String; COUNT]| {
        let cells = row.iter().zip(widths);
        let line: String = (cells.map(|(cell, width)| format!("  {cell:<width$}"))).collect();
        format!("{}\n", line.trim_end())
    };
    rows.iter().map(line).collect()
}

/// All of a NIC's records for one fabric endpoint.
struct Row {
    peer: SocketAddr,
    link: Option<&'static str>,
    rails: u32,
    round_trip: Option<Duration>,
    window: u32,
    resends: u64,
    silence: Option<Duration>,
    pending: u64,
    state: &'static str,
    error: Option<Reason>,
}

impl Row {
    fn of(peer: SocketAddr, records: &[Record], now: u64) -> Self {
        let with = |flags| records.iter().filter(move |it| it.flags.contains(flags));
        let any = |flags| with(flags).next().is_some();
        let heard_at = with(RecordFlags::ANSWERED).map(|it| it.heard_at).max();
        let tried_at = records.iter().map(|it| it.heard_at).filter(|&at| at > 0);
        let silence =
            (heard_at.or(tried_at.min())).map(|at| Duration::from_nanos(now.saturating_sub(at)));
        // A peer that has been heard since is back.
        let error = (records.iter())
            .find(|it| it.given_up_at > 0 && heard_at.is_none_or(|at| at <= it.given_up_at))
            .map(|it| Reason::new(it.status, 0));
        let round_trips = records.iter().map(|it| it.round_trip).filter(|&ns| ns > 0);
        Self {
            peer,
            link: match any(RecordFlags::SHARED_MEMORY) {
                true => Some("shm"),
                false => any(RecordFlags::CONNECTION).then_some("udp"),
            },
            rails: records.iter().map(|it| it.rails).max().unwrap_or(0),
            round_trip: round_trips.max().map(Duration::from_nanos),
            window: records.iter().map(|it| it.window).max().unwrap_or(0),
            resends: records.iter().map(|it| it.resends).sum(),
            pending: records.iter().map(|it| u64::from(it.pending)).sum(),
            state: match () {
                () if error.is_some() => "given up",
                () if any(RecordFlags::AWAITED) && silence >= Some(SILENT) => "silent",
                () if any(RecordFlags::HELD_BACK) => "no room",
                () => "ok",
            },
            silence,
            error,
        }
    }

    fn json(&self) -> Value {
        json!({
            "peer": self.peer.to_string(),
            "link": self.link,
            "rails": self.rails,
            "round_trip_seconds": self.round_trip.map(|span| span.as_secs_f64()),
            "window_bytes": self.window,
            "resends": self.resends,
            "silence_seconds": self.silence.map(|span| span.as_secs_f64()),
            "pending": self.pending,
            "state": self.state,
            "error": self.error.map(|reason| reason.to_string()),
        })
    }

    fn cells(&self) -> [String; 9] {
        let or_dash = |cell: Option<String>| cell.unwrap_or("-".into());
        [
            self.peer.to_string(),
            or_dash(self.link.map(String::from)),
            self.rails.to_string(),
            or_dash(self.round_trip.map(output::span)),
            or_dash((self.window > 0).then(|| format!("{} KiB", self.window / 1024))),
            self.resends.to_string(),
            or_dash((self.silence).map(|span| format!("{:.1} s", span.as_secs_f64()))),
            self.pending.to_string(),
            match self.error {
                Some(reason) => format!("{}: {reason}", self.state),
                None => self.state.into(),
            },
        ]
    }
}
