//! `uet-nicd`: one software NIC for all the processes of a host.
#![forbid(unsafe_code)]

use std::env;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use clap::builder::BoolishValueParser;
use clap::{CommandFactory, FromArgMatches, Parser, value_parser};
use uet_bus::embedded::{
    ACCEPTED_TIMEOUTS, CongestionControl, Dscp, Faults, Links, PortRange, ProtectionMode,
    WireOptions, parse_congestion, parse_faults, parse_ports, parse_timeout,
};
use uet_bus::interface::{self, HostInterface};
use uet_bus::rails;
use uet_bus::shared::{DEFAULT_SOCKET, daemon};

#[global_allocator]
static ALLOCATOR: uet_bus::heap::Allocator = uet_bus::heap::Allocator;

/// Runs an Ultra Ethernet (UET) NIC on UDP port 4793, for processes with FI_UET_DEVICE=shared.
#[derive(Parser)]
#[command(name = "uet-nicd", version)]
struct Arguments {
    /// The socket that clients attach through
    #[arg(long, value_name = "PATH", default_value = DEFAULT_SOCKET)]
    socket: PathBuf,
    /// The interface or IP address to serve [default: the best one, routed interfaces first]
    #[arg(long, value_name = "NAME", env = "FI_UET_IFACE")]
    iface: Option<String>,
    /// The other interfaces to spread traffic over: auto, off, or a list [default: auto, or off with --iface]
    #[arg(long, value_name = "LIST", env = "FI_UET_RAILS")]
    rails: Option<String>,
    /// The range of every port but 4793
    #[arg(long, value_name = "LOW-HIGH", env = "FI_UET_PORTS", value_parser = parse_ports)]
    ports: Option<PortRange>,
    /// Silence after which operations to a peer fail [default: 30, and an hour more for a stopped process]
    #[arg(long, value_name = "SECONDS", env = "FI_UET_TIMEOUT", value_parser = timeout)]
    timeout: Option<Duration>,
    /// shm,udp: clients reach each other through memory. udp: through the socket. raw or raw-ip: whole frames, which needs CAP_NET_RAW
    #[arg(
        long,
        value_name = "LIST",
        env = "FI_UET_LINKS",
        default_value = "shm,udp"
    )]
    links: Links,
    /// none, crc for a CRC-32C after each packet, or tss for encryption. Every peer needs the same [default: none]
    #[arg(long, value_name = "MODE", env = "FI_UET_PROTECTION")]
    protection: Option<ProtectionMode>,
    /// The site key for tss, from `uetctl key new`. It is read again whenever it changes
    #[arg(long, value_name = "FILE", env = "FI_UET_KEY_FILE")]
    key_file: Option<PathBuf>,
    /// nscc for a window at each sender, rccc for credit from each receiver, or both. Every peer needs the same [default: nscc]
    #[arg(long, value_name = "MODE", env = "FI_UET_CONGESTION", value_parser = parse_congestion)]
    congestion: Option<CongestionControl>,
    /// The fabric's code points, as data=N,trimmed=N,last_hop=N
    #[arg(long, value_name = "LIST", env = "FI_UET_DSCP")]
    dscp: Option<Dscp>,
    /// For testing: what befalls received packets, as in drop=1%,reorder=5%,seed=7
    #[arg(long, value_name = "LIST", env = "FI_UET_FAULTS", value_parser = parse_faults)]
    faults: Option<Faults>,
    /// Append every packet to a pcap file
    #[arg(long, value_name = "FILE", env = "FI_UET_PCAP")]
    pcap: Option<PathBuf>,
    /// Write no line to standard error when a peer is given up or accepted data is dropped
    #[arg(long, env = "FI_UET_QUIET", value_parser = BoolishValueParser::new())]
    quiet: bool,
    /// Serve accelerator (FI_HMEM) memory. Any local user can then hold all clients up
    #[arg(long, env = "FI_UET_ACCELERATORS", value_parser = BoolishValueParser::new())]
    accelerators: bool,
    /// The most domains of one user
    #[arg(long, value_name = "COUNT", default_value_t = 512, value_parser = value_parser!(u32).range(1..))]
    max_clients: u32,
    /// The most endpoints of one domain
    #[arg(long, value_name = "COUNT", default_value_t = 1024, value_parser = value_parser!(u32).range(1..=1024))]
    max_endpoints: u32,
    /// The most regions that one domain opens to peers, and the most tokens that it holds
    #[arg(long, value_name = "COUNT", default_value_t = 1 << 20, value_parser = value_parser!(u32).range(1..))]
    max_regions: u32,
    /// The most posted receives of one domain, and the most unfinished transmits
    #[arg(long, value_name = "COUNT", default_value_t = 1 << 20, value_parser = value_parser!(u32).range(1..))]
    max_operations: u32,
    /// The most connections (PDCs) that one domain has open to peers
    #[arg(long, value_name = "COUNT", default_value_t = 16384, value_parser = value_parser!(u32).range(1..))]
    max_connections: u32,
    /// The most memory for one domain's rings, counters and address vectors
    #[arg(long, value_name = "BYTES", default_value = "2G", value_parser = size)]
    max_queue_memory: usize,
    /// The most memory for one domain's messages that wait for a receive
    #[arg(long, value_name = "BYTES", default_value = "64M", value_parser = size)]
    max_buffered: usize,
}

fn timeout(text: &str) -> Result<Duration, String> {
    parse_timeout(text).ok_or_else(|| format!("it takes {ACCEPTED_TIMEOUTS}"))
}

fn size(text: &str) -> Result<usize, &'static str> {
    let units = [(['K', 'k'], 10), (['M', 'm'], 20), (['G', 'g'], 30)];
    let (digits, shift) = (units.into_iter())
        .find_map(|(unit, shift)| Some((text.strip_suffix(unit)?, shift)))
        .unwrap_or((text, 0));
    let bytes = digits
        .parse()
        .ok()
        .and_then(|count: usize| count.checked_mul(1 << shift));
    (bytes.filter(|bytes| ((1 << 20)..=(4 << 30)).contains(bytes)))
        .ok_or("it takes 1M to 4G: a number of bytes, which K, M or G may follow")
}

fn choose_interface(choice: Option<&str>) -> Result<HostInterface> {
    let mut interfaces = interface::list().context("cannot list the interfaces")?;
    if let Some(choice) = choice {
        interfaces = interface::choose(&interfaces, choice).map_err(|accepted| {
            anyhow!("no interface is called {choice}; --iface takes {accepted}")
        })?;
    }
    (interfaces.into_iter().next()).context("no interface is up and has an IP address")
}

fn serve(arguments: Arguments) -> Result<()> {
    let has_tss = arguments.protection == Some(ProtectionMode::Tss);
    ensure!(
        !has_tss || arguments.key_file.is_some(),
        "--protection tss needs --key-file; `uetctl key new FILE` makes one"
    );
    ensure!(
        arguments.protection.is_some() || arguments.key_file.is_none(),
        "--key-file is given, but nothing would be encrypted; add --protection tss, or none if that is meant"
    );
    let interface = choose_interface(arguments.iface.as_deref())?;
    let choice = arguments.rails.as_deref();
    let keeps_to_home = arguments.iface.is_some() || arguments.links.is_raw();
    let chosen = rails::choose(&interface::list()?, &interface, choice, keeps_to_home)
        .map_err(|known| anyhow!("--rails takes auto, off, or {known}"))?;
    let nic = daemon::NicConfig {
        rails: rails::interfaces(&chosen),
        timeout: arguments.timeout,
        capture: arguments.pcap,
        quiet: arguments.quiet,
        wire: WireOptions {
            links: arguments.links,
            protection: arguments.protection.unwrap_or_default(),
            congestion: arguments.congestion.unwrap_or_default(),
            faults: arguments.faults.unwrap_or_default(),
            dscp: arguments.dscp.unwrap_or_default(),
            ports: arguments.ports,
        },
        ..daemon::NicConfig::new((&interface).into())
    };
    Ok(daemon::run(&daemon::Config {
        socket: arguments.socket,
        interface,
        nic,
        key_file: arguments.key_file.filter(|_| has_tss),
        clients_per_user: arguments.max_clients as usize,
        limits: daemon::Limits {
            endpoints: arguments.max_endpoints,
            regions: arguments.max_regions,
            operations: arguments.max_operations,
            pdcs: arguments.max_connections,
            queue_bytes: arguments.max_queue_memory,
            buffered_bytes: arguments.max_buffered,
            accelerators: arguments.accelerators,
        },
    })?)
}

/// An empty variable counts as unset, as it does for the provider.
fn parse_arguments() -> Arguments {
    let command =
        Arguments::command().mut_args(|argument| match argument.get_env().and_then(env::var_os) {
            Some(value) if value.is_empty() => argument.env(None),
            _ => argument,
        });
    Arguments::from_arg_matches(&command.get_matches()).unwrap_or_else(|error| error.exit())
}

fn main() -> ExitCode {
    match serve(parse_arguments()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("uet-nicd: {error:#}");
            ExitCode::FAILURE
        }
    }
}
