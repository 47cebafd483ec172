//! `uetctl key rotate`: the steps of [`uet_tss::KeySet::rotate`], on a file.

use std::fs::{File, TryLockError};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use serde_json::json;
use uet_tss::{Keyring, Scope, file};

use super::store::{self, Access};
use crate::output::{Output, seconds};

const LAST_STEP: u8 = 3;
const SPREAD: &str =
    "Copy the file to each host that has its own, and derive each job's key again with --replace.";

#[derive(Args)]
pub struct Arguments {
    /// The site key's file
    file: PathBuf,
    /// Take all the steps that are left. Only for a file that every holder reads in this one place
    #[arg(long)]
    all: bool,
    /// The wait between steps. NFS can hide a change for a minute
    #[arg(long, requires = "all", value_name = "SECONDS", default_value = "90", value_parser = seconds)]
    pause: Duration,
}

pub fn run(arguments: &Arguments, output: Output) -> Result<()> {
    loop {
        let (step, generation) = take_step(&arguments.file)?;
        let done = match step {
            1 => "the new key is accepted, and the old one still seals",
            2 => "the new key seals, and the old one is still accepted",
            _ => "the old key is gone",
        };
        let next = match (arguments.all, step) {
            (true, LAST_STEP) => "The rotation is complete.".into(),
            (true, _) => format!("The next step follows in {:?}.", arguments.pause),
            (false, LAST_STEP) => format!("{SPREAD}\nThat completes the rotation."),
            (false, _) => format!(
                "{SPREAD}\nWhen every holder has had it for a few seconds, run this command again."
            ),
        };
        output.print(&json!({ "step": step, "generation": generation }), || {
            format!("Step {step} of {LAST_STEP}: {done}.\n{next}")
        })?;
        if !arguments.all || step == LAST_STEP {
            return Ok(());
        }
        thread::sleep(arguments.pause);
    }
}

/// Returns the step's number, and the generation that then seals.
fn take_step(name: &Path) -> Result<(u8, u32)> {
    // This names what is wrong with a file that could not be locked.
    file::read(name)?;
    let path = name.canonicalize()?;
    let _lock = lock(&path)?;
    let mut keyring = file::read(&path)?;
    let site = keyring.remove(Scope::Site).filter(|_| keyring.is_empty());
    let mut keys = site.with_context(|| {
        format!(
            "{name:?} holds job keys, which follow their site key; rotate that, and after each \
             step run `uetctl key derive --replace`"
        )
    })?;
    let step = keys.rotate().context("cannot draw a random key")?;
    let generation = keys.current.number;
    store::replace(&path, &Keyring::of(Scope::Site, keys), Access::of(&path)?)?;
    Ok((step, generation))
}

/// Two first steps at once would each draw a key, and holders could get either.
fn lock(path: &Path) -> Result<File> {
    // NFS locks only a file that is open for writing. Without locks, rotation must still work.
    let file = (File::options().read(true).write(true).open(path)).or_else(|_| File::open(path))?;
    let is_taken = matches!(file.try_lock(), Err(TryLockError::WouldBlock));
    ensure!(
        !is_taken && file.metadata()?.ino() == path.metadata()?.ino(),
        "another process is rotating {path:?}; `uetctl key show` tells how far it got"
    );
    Ok(file)
}
