//! The daemon's end of the shared bus.
//!
//! One thread, the engine, runs the NIC and waits for no client without a bound. Each connection
//! has a thread of its own for the calls that a client could block: reading its socket, and looking
//! at or closing the descriptors that it sends.

/// Writes a line to the daemon's log.
macro_rules! note {
    ($($line:tt)+) => {{
        use std::io::Write as _;
        // A log that cannot be written is no reason to stop.
        let _ = writeln!(std::io::stderr(), "uet-nicd: {}", format_args!($($line)+));
    }};
}

mod accelerator;
mod engine;
mod events;
mod grants;
mod holdings;
mod identity;
mod link_watch;
mod listener;
mod memory;
mod quota;
mod session;

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::PathBuf;

use uet_regmap::address::STANDARD_PORT;
pub use uet_softnic::Config as NicConfig;
use uet_softnic::Nic;
use uet_tss::file::WatchedFile;

use crate::interface::HostInterface;
use crate::key_watch::KeyWatch;
use engine::{Engine, Handle};
use listener::Listener;
pub use listener::tell_service_manager;

/// What one client, which is one domain, may hold.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub endpoints: u32,
    /// Regions that peers can reach, and separately tokens exported or imported.
    pub regions: u32,
    /// Bytes of rings, counters and address vectors.
    pub queue_bytes: usize,
    /// Bytes of messages that wait for a receive.
    pub buffered_bytes: usize,
    /// Posted receives, and separately unfinished transmit operations.
    pub operations: u32,
    /// Connections that it has opened. Each pair of endpoints takes up to three.
    pub pdcs: u32,
    /// Whether it may have accelerator memory, for which the engine has to wait on it.
    pub accelerators: bool,
}

#[derive(Clone, Debug)]
pub struct Config {
    pub socket: PathBuf,
    pub interface: HostInterface,
    /// Its port is always the standard one.
    pub nic: NicConfig,
    /// Under TSS. It is read again whenever it changes.
    pub key_file: Option<PathBuf>,
    pub limits: Limits,
    /// The most connections of one user.
    pub clients_per_user: usize,
}

fn failed_to(action: impl std::fmt::Display) -> impl FnOnce(io::Error) -> io::Error {
    move |cause| io::Error::new(cause.kind(), format!("cannot {action}: {cause}"))
}

fn watch_keys(file: WatchedFile, handle: Handle) -> io::Result<KeyWatch> {
    KeyWatch::start(file, move |keyring| {
        match keyring.and_then(|keyring| handle.call(|engine| engine.set_keys(keyring))) {
            Ok(()) => note!("read the key file again"),
            Err(cause) => note!("the old keys stay in use: {cause}"),
        }
    })
}

/// Serves clients until SIGTERM or SIGINT. Call it before the process has a second thread.
pub fn run(config: &Config) -> io::Result<()> {
    let signals = events::StopSignals::block();
    let interface = &config.interface;
    let fep = std::net::SocketAddr::new(interface.ip, STANDARD_PORT);
    let keys = config
        .key_file
        .as_deref()
        .map(WatchedFile::open)
        .transpose()?;
    let nic = Nic::new(&NicConfig {
        port: STANDARD_PORT,
        ..config.nic.clone()
    });
    let nic = nic.map_err(failed_to(format!("open UDP {fep} on {}", interface.name)))?;
    let (mut engine, handle) = Engine::new(nic, config.limits)?;
    let watch = keys.map(|(file, keyring)| {
        engine.set_keys(keyring);
        watch_keys(file, handle.clone())
    });
    let watch = watch.transpose()?;
    let socket = config.socket.display();
    let (listener, _path) =
        Listener::bind(&config.socket).map_err(failed_to(format!("listen on {socket}")))?;
    if let Err(cause) = link_watch::start(handle.clone()) {
        note!("cannot watch the link, so its state is read only when there is work: {cause}");
    }
    listener.serve(config, handle.clone())?;
    std::thread::Builder::new().spawn(move || {
        signals.wait();
        let _ = handle.call(Engine::stop);
    })?;
    note!("serving {fep} on {} through {socket}", interface.name);
    if !File::open("/proc/self/maps").is_ok_and(|maps| super::maps::can_query(maps.as_fd())) {
        note!("this kernel is older than 6.11, so page protection is checked at registration only");
    }
    if let Err(cause) = tell_service_manager() {
        note!("cannot write to NOTIFY_SOCKET: {cause}");
    }
    engine.run();
    // The watch may be waiting for the engine to take an order.
    drop((engine, watch));
    note!("stopped");
    Ok(())
}
