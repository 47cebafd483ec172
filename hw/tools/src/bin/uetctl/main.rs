//! `uetctl`: runs jobs over uet, inspects and tests UET devices, and decodes their packets.
#![forbid(unsafe_code)]

mod conform;
mod decode;
mod generate;
mod info;
mod job;
mod key;
mod library;
mod output;
mod peers;
mod ping;
mod regs;
mod run;
mod selftest;
mod stats;
mod target;

use std::io;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::output::Output;

/// Runs jobs over Ultra Ethernet (UET), inspects and tests its devices, and decodes their packets.
#[derive(Parser)]
#[command(name = "uetctl", version)]
struct Arguments {
    /// Print JSON, one object a line
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a command, such as mpirun, so that its MPI, NCCL, OpenSHMEM or oneCCL takes uet
    Run(run::Arguments),
    /// Show the devices and interfaces, and whether libfabric finds the provider
    Info(target::Choice),
    /// Reset a device and test it, stage by stage
    Selftest(selftest::Arguments),
    /// Judge a device's protocol with scripted packets, from another host
    Conform(conform::Arguments),
    /// Dump the registers, or read or write one
    Regs(regs::Arguments),
    /// Show the live counters of a device or of a running process
    Stats(stats::Arguments),
    /// Show whom a running process or the shared NIC talks to, and how that goes
    Peers(peers::Arguments),
    /// Check the path to another host: round trip, MTU, ECN, routes and throughput
    Ping(ping::Arguments),
    /// Grant job IDs on the shared NIC, list the grants or take them back
    Job(job::Arguments),
    /// Make, derive, rotate and compare the keys that protect packets (TSS)
    Key(key::Arguments),
    /// Print the UET packets of a pcap or pcapng file, one a line
    Decode(decode::Arguments),
    /// Print the device ABI as a C header, SystemRDL or a manual
    Generate(generate::Arguments),
}

fn main() -> ExitCode {
    let Arguments { json, command } = Arguments::parse();
    let output = Output { json };
    let result = match command {
        Command::Run(arguments) => run::run(&arguments, output),
        Command::Info(choice) => info::run(&choice, output),
        Command::Selftest(arguments) => selftest::run(&arguments, output),
        Command::Conform(arguments) => conform::run(&arguments, output),
        Command::Regs(arguments) => regs::run(&arguments, output),
        Command::Stats(arguments) => stats::run(&arguments, output),
        Command::Peers(arguments) => peers::run(&arguments, output),
        Command::Ping(arguments) => ping::run(&arguments, output),
        Command::Job(arguments) => job::run(arguments, output),
        Command::Key(arguments) => key::run(&arguments, output),
        Command::Decode(arguments) => decode::run(&arguments, output),
        Command::Generate(arguments) => generate::run(&arguments, output),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if reader_left(&error) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("uetctl: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// Whether the output went to a program, such as `head`, that has seen enough.
fn reader_left(error: &anyhow::Error) -> bool {
    error
        .downcast_ref::<output::Unwritable>()
        .is_some_and(|error| error.0.kind() == io::ErrorKind::BrokenPipe)
}
