//! Progress, and the table of results.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::cases::Case;
use super::control::Description;
use super::setup::Profile;
use super::verdict::Stop;
use crate::output::Output;

const OUTCOMES: [&str; 4] = ["passed", "failed", "disputed", "skipped"];

pub struct Record {
    pub case: Case,
    /// None for a pass.
    pub stop: Option<Stop>,
    pub elapsed: Duration,
    pub capture: Option<PathBuf>,
}

impl Record {
    pub fn outcome(&self) -> &'static str {
        let [passed, failed, disputed, skipped] = OUTCOMES;
        match self.stop {
            None => passed,
            Some(Stop::Failed(_)) => failed,
            Some(Stop::Disputed(_)) => disputed,
            Some(Stop::Skipped(_)) => skipped,
        }
    }

    /// What a reader needs in order to follow it up.
    pub fn details(&self) -> Vec<String> {
        let mut lines: Vec<_> = self.stop.iter().map(Stop::to_string).collect();
        if matches!(self.stop, Some(Stop::Failed(_) | Stop::Disputed(_))) {
            lines.push(format!("rule: {} ({})", self.case.rule, self.case.source));
        }
        lines.extend((self.capture.iter()).map(|path| format!("capture: {}", path.display())));
        lines
    }
}

pub fn count<'a>(records: impl IntoIterator<Item = &'a Record>, outcome: &str) -> usize {
    let records = records.into_iter();
    records.filter(|record| record.outcome() == outcome).count()
}

pub struct Report {
    output: Output,
    total: usize,
    records: Vec<Record>,
}

impl Report {
    pub fn begin(output: Output, device: &Description, total: usize) -> Result<Self> {
        output.print(&json!({ "device": device, "cases": total }), || {
            let profiles: Vec<_> = device.profiles.iter().map(|it| it.name()).collect();
            let (address, payload) = (device.address, device.payload);
            let crc = if device.has_crc { "a" } else { "no" };
            let claims = profiles.join(", ");
            format!("device {address}: {claims}; payloads of {payload} bytes; {crc} CRC")
        })?;
        Ok(Self {
            output,
            total,
            records: Vec::new(),
        })
    }

    pub fn records(&self) -> &[Record] {
        &self.records
    }

    pub fn add(&mut self, record: Record) -> Result<()> {
        let Record { case, stop, .. } = &record;
        let mut object = json!({
            "case": case.name,
            "profile": case.profile,
            "outcome": record.outcome(),
            "rule": case.rule,
            "source": case.source,
            "seconds": record.elapsed.as_secs_f64(),
        });
        match stop {
            Some(Stop::Failed(it)) => {
                (object["field"], object["expected"]) = (json!(it.field), json!(it.expected));
                object["actual"] = json!(it.actual);
                object["capture"] = json!(record.capture.as_ref().map(|it| it.to_string_lossy()));
            }
            Some(other) => object["reason"] = other.to_string().into(),
            None => {}
        }
        self.output.print(&object, || self.progress(&record))?;
        self.records.push(record);
        Ok(())
    }

    fn progress(&self, record: &Record) -> String {
        let (case, mut text) = (&record.case, String::new());
        if self.records.last().map(|last| last.case.profile) != Some(case.profile) {
            text += &format!("\n{}\n", case.profile.name());
        }
        let word = match record.stop {
            Some(Stop::Failed(_)) => "FAILED",
            _ => record.outcome(),
        };
        let position = format!("{}/{}", self.records.len() + 1, self.total);
        text += &format!("{position:>7}  {word:<8}  {}\n", case.name);
        for line in record.details() {
            text += &format!("{:21}{line}\n", "");
        }
        text
    }

    /// Fails if a case has.
    pub fn finish(self) -> Result<()> {
        let records = &self.records;
        let totals = Value::from_iter(OUTCOMES.map(|outcome| (outcome, count(records, outcome))));
        self.output.print(&totals, || self.table())?;
        let (failed, total) = (count(records, "failed"), self.total);
        ensure!(failed == 0, "{failed} of {total} cases failed");
        Ok(())
    }

    fn table(&self) -> String {
        let row = |name: &str, cells: [String; 4]| {
            format!(
                "\n{name:<8}{}",
                cells.map(|it| format!("{it:>10}")).concat()
            )
        };
        let counts = |profiles: &[Profile]| {
            let records = (self.records.iter()).filter(|it| profiles.contains(&it.case.profile));
            OUTCOMES.map(|outcome| count(records.clone(), outcome).to_string())
        };
        let mut table = row("profile", OUTCOMES.map(String::from));
        for profile in Profile::ALL {
            table += &row(profile.name(), counts(&[profile]));
        }
        table + &row("all", counts(&Profile::ALL))
    }
}
