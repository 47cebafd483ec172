//! `uetctl key show`: what tells two key files apart, and gives no key away.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use serde_json::json;
use uet_regmap::ids::JobId;
use uet_tss::{Generation, Key, KeySet, Scope, file};

use super::keys_of_jobs;
use crate::job::job_id;
use crate::output::Output;

/// No key that protects anything is derived under this label.
const FINGERPRINT_LABEL: &[u8; 2] = b"F1";
const FINGERPRINT_BYTES: usize = 6;

#[derive(Args)]
pub struct Arguments {
    file: PathBuf,
    /// Show the keys that the file gives this job, to compare a site's file with a job's
    #[arg(long, value_name = "ID", value_parser = job_id)]
    job: Option<JobId>,
}

pub fn run(arguments: &Arguments, output: Output) -> Result<()> {
    let mut keyring = file::read(&arguments.file)?;
    if let Some(job) = arguments.job {
        keyring = keys_of_jobs(&keyring, &[job])?;
    }
    for (scope, keys) in keyring.iter() {
        for generation in keys.generations() {
            let (number, state) = (generation.number, state(keys, generation));
            let fingerprint = fingerprint(&generation.key)?;
            let mut record = match scope {
                Scope::Site => json!({ "scope": "site" }),
                Scope::Job(job) => json!({ "scope": "job", "job": job.0 }),
            };
            record["generation"] = number.into();
            record["state"] = state.into();
            record["fingerprint"] = json!(fingerprint);
            output.print(&record, || {
                format!("{scope} generation={number} state={state} fingerprint={fingerprint}")
            })?;
        }
    }
    Ok(())
}

fn state(keys: &KeySet, generation: &Generation) -> &'static str {
    match generation.number.wrapping_sub(keys.current.number) {
        0 => "current",
        1 => "next",
        _ => "previous",
    }
}

fn fingerprint(key: &Key) -> Result<String> {
    let derived = (key.derive(FINGERPRINT_LABEL, &[])).context("memory is short")?;
    Ok(hex::encode(&derived[..FINGERPRINT_BYTES]))
}
