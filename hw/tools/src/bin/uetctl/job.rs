//! `uetctl job`: who may use which job ID on the shared NIC.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{self, PathBuf};
use std::{env, process};

use anyhow::{Context, Result, bail};
use clap::{ArgGroup, Args, Subcommand};
use serde_json::json;
use uet_bus::DeviceName;
use uet_bus::shared::{Connection, DEFAULT_SOCKET, Grant, Grantee};
use uet_regmap::ids::JobId;

use crate::output::Output;

#[derive(Args)]
pub struct Arguments {
    /// The daemon's socket [default: $FI_UET_DEVICE if it is a path, else /run/uet/nicd.sock]
    #[arg(long, global = true, value_name = "PATH")]
    socket: Option<PathBuf>,
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Grant job IDs to a user or to a process tree
    #[command(group = ArgGroup::new("grantee").required(true))]
    Add {
        #[arg(required = true, value_name = "ID", value_parser = job_id)]
        ids: Vec<JobId>,
        /// A user's name or number
        #[arg(long, group = "grantee")]
        user: Option<String>,
        /// A process and its descendants, until that process ends
        #[arg(long, group = "grantee")]
        pid: Option<u32>,
    },
    /// List the grants, oldest first
    List,
    /// Take a job ID back, which at once stops every domain that uses it
    Remove {
        #[arg(value_parser = job_id)]
        id: JobId,
        /// Remove only the grant to this user
        #[arg(long)]
        user: Option<String>,
    },
    /// Run a command with a job ID, granted to it and its descendants until it ends
    Run {
        #[arg(value_parser = job_id)]
        id: JobId,
        #[arg(required = true, last = true)]
        command: Vec<OsString>,
    },
}

pub fn job_id(text: &str) -> Result<JobId, &'static str> {
    JobId::parse(text).ok_or("a job ID is 0 to 16777215 (0xFFFFFF)")
}

/// `id` asks the name service, which on a cluster is seldom just `/etc/passwd`.
pub fn user_id(user: &str) -> Result<u32> {
    if let Some(number) = user.parse().ok().filter(|&number| number != u32::MAX) {
        return Ok(number);
    }
    let output = process::Command::new("id")
        .args(["-u", "--", user])
        .output();
    let printed = output.context("cannot run id to look the user up")?.stdout;
    let number = String::from_utf8_lossy(&printed).trim().parse().ok();
    number.with_context(|| format!("no user is called {user}"))
}

fn default_socket() -> PathBuf {
    match DeviceName::parse(&env::var("FI_UET_DEVICE").unwrap_or_default()) {
        Some(DeviceName::Shared(socket)) => socket,
        _ => DEFAULT_SOCKET.into(),
    }
}

pub fn run(arguments: Arguments, output: Output) -> Result<()> {
    let socket = arguments.socket.unwrap_or_else(default_socket);
    let daemon = Connection::open(&socket)?;
    let grant = |job: JobId, grantee| {
        (daemon.grant(job, grantee)).with_context(|| format!("cannot grant job {}", job.0))
    };
    match arguments.action {
        Action::Add { ids, user, pid } => {
            let grantee = match pid {
                Some(pid) => Grantee::Tree(pid),
                None => Grantee::User(user_id(&user.unwrap_or_default())?),
            };
            ids.into_iter().try_for_each(|id| grant(id, grantee))
        }
        Action::List => (daemon.grants()?.iter()).try_for_each(|grant| print(grant, output)),
        Action::Remove { id, user } => remove(&daemon, id, user.as_deref()),
        Action::Run { id, command } => {
            // The command takes this process's place, so signals and the exit status are its own.
            grant(id, Grantee::Tree(process::id()))?;
            let error = process::Command::new(&command[0])
                .args(&command[1..])
                .env("FI_UET_DEVICE", path::absolute(socket)?)
                .env("FI_UET_JOB_ID", id.0.to_string())
                .exec();
            Err(error).with_context(|| format!("cannot run {}", command[0].display()))
        }
    }
}

fn remove(daemon: &Connection, job: JobId, user: Option<&str>) -> Result<()> {
    let removed = daemon.revoke(job, user.map(user_id).transpose()?);
    if removed.with_context(|| format!("cannot remove job {}", job.0))? == 0 {
        bail!(
            "job {} is not granted to {}",
            job.0,
            user.unwrap_or("anyone")
        );
    }
    Ok(())
}

fn print(grant: &Grant, output: Output) -> Result<()> {
    let (job, clients) = (grant.job.0, grant.clients);
    let (kind, id) = match grant.grantee {
        Grantee::User(user) => ("user", user),
        Grantee::Tree(pid) => ("pid", pid),
    };
    let record = json!({ "job": job, kind: id, "clients": clients });
    Ok(output.print(&record, || {
        format!("job={job} {kind}={id} clients={clients}")
    })?)
}
