//! `uetctl run`: a command, in an environment that leaves MPI and its like no network but uet.

mod forwarding;
mod overrides;
mod settings;

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path;
use std::process::{self, Command};

use anyhow::{Context, Result};
use clap::Args;
use serde_json::{Map, Value};

use crate::key::setting::{KEY_FILE, key_file};
use crate::library;
use crate::output::Output;

/// The statuses by which a shell tells these failures from a command's own.
const CANNOT_EXECUTE: i32 = 126;
const NOT_FOUND: i32 = 127;

#[derive(Args)]
pub struct Arguments {
    /// Print the settings for a shell's eval, and run nothing
    #[arg(long)]
    print: bool,
    /// The command and its arguments, such as: mpirun -np 4 ./app
    #[arg(required_unless_present = "print", trailing_var_arg = true)]
    command: Vec<OsString>,
}

type Variable = (&'static str, OsString);

pub fn run(arguments: &Arguments, output: Output) -> Result<()> {
    let mut variables = vec![(library::SEARCH_PATH, library::search_path()?)];
    variables.extend(settings::variables());
    // Ranks may start in another folder.
    if let Some(file) = key_file() {
        variables.push((KEY_FILE, path::absolute(file)?.into()));
    }
    variables.extend(forwarding::variables(&variables));
    settings::report_replaced();
    overrides::report(&arguments.command);
    match &arguments.command[..] {
        [program, words @ ..] if !arguments.print => {
            // The command takes this process's place, so signals and the exit status are its own.
            let error = Command::new(program).args(words).envs(variables).exec();
            eprintln!("uetctl: cannot run {}: {error}", program.display());
            process::exit(status_for(&error))
        }
        _ => print(&variables, output),
    }
}

fn status_for(error: &io::Error) -> i32 {
    match error.kind() {
        ErrorKind::NotFound => NOT_FOUND,
        _ => CANNOT_EXECUTE,
    }
}

fn print(variables: &[Variable], output: Output) -> Result<()> {
    let (mut record, mut script) = (Map::new(), String::new());
    for (name, value) in variables {
        let value = str::from_utf8(value.as_bytes())
            .with_context(|| format!("cannot print {name}={}", value.display()))?;
        record.insert((*name).into(), value.into());
        script += &format!("export {name}={}\n", shlex::try_quote(value)?);
    }
    Ok(output.print(&Value::Object(record), || script)?)
}
