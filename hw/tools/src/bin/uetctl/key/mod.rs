//! `uetctl key`: the key files of TSS. No key is ever printed.

mod rotate;
pub mod setting;
mod show;
mod store;

use std::path::{Path, PathBuf};
use std::thread;

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, Subcommand};
use serde_json::json;
use uet_bus::shared::daemon::tell_service_manager;
use uet_regmap::ids::JobId;
use uet_tss::file::{self, WATCH_INTERVAL, WatchedFile};
use uet_tss::{KeySet, Keyring, MAX_KEY_SETS, Scope};

use self::store::Access;
use crate::job::{job_id, user_id};
use crate::output::Output;

#[derive(Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Make a site key, whose holder can act as any job
    New { file: PathBuf },
    /// Make a job's key from the site key. Its holder can act as that job and no other
    Derive(Derivation),
    /// Replace a site key while jobs run, in three steps
    Rotate(rotate::Arguments),
    /// Print each key's scope, generation and fingerprint, to compare hosts
    Show(show::Arguments),
    /// Keep a copy of a key file current until ended, for a service that may not read the original
    Mirror { file: PathBuf, copy: PathBuf },
}

#[derive(Args)]
struct Derivation {
    /// The site key's file
    site: PathBuf,
    /// The file to make
    file: PathBuf,
    /// The jobs. The first is that of a process which names none
    #[arg(long = "job", required = true, value_name = "ID,...", value_delimiter = ',', value_parser = job_id)]
    jobs: Vec<JobId>,
    /// Give the file to this user, which only root may
    #[arg(long)]
    user: Option<String>,
    /// Replace a file of job keys, as after each step of a rotation
    #[arg(long)]
    replace: bool,
}

pub fn run(arguments: &Arguments, output: Output) -> Result<()> {
    match &arguments.action {
        Action::New { file } => new(file, output),
        Action::Derive(derivation) => derive(derivation, output),
        Action::Rotate(arguments) => rotate::run(arguments, output),
        Action::Show(arguments) => show::run(arguments, output),
        Action::Mirror { file, copy } => mirror(file, copy),
    }
}

fn new(path: &Path, output: Output) -> Result<()> {
    let keys = KeySet::random().context("cannot draw a random key")?;
    let remedy = "name another file, or change its key with `uetctl key rotate`";
    store::create(path, &Keyring::of(Scope::Site, keys), Access::OWN, remedy)?;
    report_written(path, "a site key", output)
}

fn derive(derivation: &Derivation, output: Output) -> Result<()> {
    let (site, path) = (&derivation.site, &derivation.file);
    let source = file::read(site)?;
    ensure!(
        source.get(Scope::Site).is_some(),
        "{site:?} holds only job keys, from which no other can be derived; name the site key's file"
    );
    let keyring = keys_of_jobs(&source, &derivation.jobs)?;
    let user = derivation.user.as_deref().map(user_id).transpose()?;
    if derivation.replace && path.symlink_metadata().is_ok() {
        let access = Access::of(path)?;
        let earlier = file::read(path).context("--replace replaces only a file of job keys")?;
        ensure!(
            earlier.get(Scope::Site).is_none(),
            "{path:?} holds a site key, which would be lost; name another file"
        );
        store::replace(path, &keyring, access.given_to(user))?;
    } else {
        let remedy = "name another file, or add --replace";
        store::create(path, &keyring, Access::OWN.given_to(user), remedy)?;
    }
    let what = match keyring.iter().count() {
        1 => format!("the key of job {}", derivation.jobs[0].0),
        count => format!("the keys of {count} jobs"),
    };
    report_written(path, &what, output)
}

/// The keys that a holder of `source` uses for those jobs.
fn keys_of_jobs(source: &Keyring, jobs: &[JobId]) -> Result<Keyring> {
    let mut keyring = Keyring::default();
    for &job in jobs {
        let keys = match (source.get(Scope::Job(job)), source.get(Scope::Site)) {
            (Some(own), _) => own.clone(),
            (None, Some(site)) => site.for_job(job).context("memory is short")?,
            (None, None) => bail!("the file has no key for job {}", job.0),
        };
        ensure!(
            keyring.set(Scope::Job(job), keys),
            "a file holds the keys of {MAX_KEY_SETS} jobs at most"
        );
    }
    Ok(keyring)
}

fn report_written(path: &Path, what: &str, output: Output) -> Result<()> {
    let path = std::path::absolute(path)?;
    let name = path.to_string_lossy();
    let quoted = shlex::try_quote(&name)?;
    Ok(output.print(&json!({ "file": name }), || {
        format!(
            "Wrote {what} to {quoted}.\n\
             Copy it to each host that does not share this folder (scp -p), and set:\n  \
             export FI_UET_PROTECTION=tss FI_UET_KEY_FILE={quoted}"
        )
    })?)
}

/// A damaged original leaves the copy as it is.
fn mirror(original: &Path, copy: &Path) -> Result<()> {
    let (mut watched, keyring) = WatchedFile::open(original)?;
    store::create(copy, &keyring, Access::OWN, "remove it first")?;
    drop(keyring);
    tell_service_manager().context("cannot write to NOTIFY_SOCKET")?;
    loop {
        thread::sleep(WATCH_INTERVAL);
        if let Some(keyring) = new_keys(&mut watched) {
            store::replace(copy, &keyring, Access::OWN)?;
            eprintln!("uetctl: copied the new keys of {original:?}");
        }
    }
}

/// Those of a file that has changed. A change that cannot be read is only reported.
pub fn new_keys(file: &mut WatchedFile) -> Option<Keyring> {
    let report = |cause: &_| eprintln!("uetctl: the old keys stay in use: {cause}");
    file.poll()?.inspect_err(report).ok()
}
