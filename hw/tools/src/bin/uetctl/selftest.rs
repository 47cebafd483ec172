//! `uetctl selftest`: runs the driver's stages and prints how each ended.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use clap::Args;
use serde_json::json;
use uet_driver::Bus;
use uet_driver::selftest::{self, Fault, Report};
use uet_tss::Keyring;

use crate::output::{Output, Unwritable, seconds};
use crate::target::Choice;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    choice: Choice,
    /// The longest wait for the device
    #[arg(long, value_name = "SECONDS", default_value = "5", value_parser = seconds)]
    timeout: Duration,
}

pub fn run(arguments: &Arguments, output: Output) -> Result<()> {
    let (bus, keyring) = open(arguments).inspect_err(|error| {
        if output.json {
            println!(
                "{}",
                json!({ "stage": "open", "ok": false, "error": format!("{error:#}") })
            );
        }
    })?;
    let mut printed = Ok(());
    let result = selftest::run(&bus, arguments.timeout, keyring.as_ref(), &mut |report| {
        printed = print(&report, output)
    });
    result.map_err(|stage| anyhow!("the self-test failed at the stage \"{stage}\""))?;
    Ok(printed?)
}

fn open(Arguments { choice, timeout }: &Arguments) -> Result<(Arc<dyn Bus>, Option<Keyring>)> {
    let keyring = choice.keyring()?;
    let job = keyring.as_ref().and_then(Keyring::default_job);
    Ok((choice.open_to_test(*timeout, job)?, keyring))
}

fn print(
    &Report {
        stage,
        elapsed,
        fault,
    }: &Report,
    output: Output,
) -> Result<(), Unwritable> {
    let mut record =
        json!({ "stage": stage, "ok": fault.is_none(), "seconds": elapsed.as_secs_f64() });
    if let Some(fault) = fault {
        record["error"] = fault.to_string().into();
    }
    if let Some(Fault::Mismatch {
        place,
        expected,
        actual,
    }) = fault
    {
        record["place"] = json!(place);
        record["expected"] = json!(expected);
        record["actual"] = json!(actual);
    }
    output.print(&record, || match fault {
        None => format!("ok    {stage} ({elapsed:.1?})"),
        Some(fault) => format!("FAIL  {stage}: {fault}"),
    })
}
