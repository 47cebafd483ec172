//! Samples in Prometheus's text format.

use std::fmt::{self, Display};

use uet_regmap::statistics::Statistics;

use super::{Sample, Source, command_of};

/// The counts that can fall.
const GAUGES: [&str; 5] = [
    "pdcs_open",
    "unexpected_bytes",
    "window_bytes",
    "shm_channels",
    "rails_up",
];

pub struct Exposition<'a>(pub &'a [Sample]);

impl Display for Exposition<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut devices: Vec<_> = (self.0.iter())
            .map(|sample| (labels(&sample.source), sample.counts()))
            .collect();
        // The format wants all lines of a metric together, under one heading.
        for field in Statistics::LAYOUT.fields {
            let (kind, suffix) = if GAUGES.contains(&field.name) {
                ("gauge", "")
            } else {
                ("counter", "_total")
            };
            let name = format!("uet_{}{suffix}", field.name);
            writeln!(f, "# HELP {name} {}", escape_help(field.doc.trim()))?;
            writeln!(f, "# TYPE {name} {kind}")?;
            for (labels, counts) in &mut devices {
                if let Some((_, count)) = counts.next() {
                    writeln!(f, "{name}{{{labels}}} {count}")?;
                }
            }
        }
        Ok(())
    }
}

fn labels(source: &Source) -> String {
    match source {
        Source::Device(name) => label("device", name),
        Source::Process(pid, index) => [
            label("pid", pid),
            label("command", command_of(*pid)),
            label("device", index),
        ]
        .join(","),
    }
}

fn label(name: &str, value: impl Display) -> String {
    let value = escape_help(&value.to_string()).replace('"', "\\\"");
    format!("{name}=\"{value}\"")
}

fn escape_help(text: &str) -> String {
    text.replace('\\', "\\\\").replace('\n', "\\n")
}
