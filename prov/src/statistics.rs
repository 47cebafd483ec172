//! The NIC's counts: by name, and as the line that `FI_UET_STATS` asks for.

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering};
use std::sync::{Arc, Mutex, Weak};

use uet_bus::signals::write_without_signals;
use uet_driver::Device;
use uet_regmap::statistics::Statistics;
use zerocopy::IntoBytes;

use crate::abi::lock;
use crate::settings::parse_switch;

/// Every count, with its name.
pub fn read(device: &Device) -> impl Iterator<Item = (&'static str, u64)> {
    let statistics = device.statistics();
    Statistics::LAYOUT.fields.iter().filter_map(move |field| {
        let bytes = statistics.as_bytes()[field.offset..].first_chunk()?;
        Some((field.name, u64::from_le_bytes(*bytes)))
    })
}

#[derive(Clone, Debug)]
pub enum Destination {
    Stderr,
    File(PathBuf),
}

impl Destination {
    pub const ACCEPTED: &str = "stderr or 1, 0, or the path of a file in a folder that exists";

    /// The inner None is nowhere.
    pub fn parse(text: &str) -> Option<Option<Self>> {
        if let Some(is_on) =
            parse_switch(text).or(text.eq_ignore_ascii_case("stderr").then_some(true))
        {
            return Some(is_on.then_some(Self::Stderr));
        }
        let path = std::path::absolute(text).ok()?;
        (path.parent().is_some_and(Path::is_dir) && !path.is_dir())
            .then_some(Some(Self::File(path)))
    }

    /// One write, so that the lines of many ranks do not mix.
    fn append(&self, line: &str) -> io::Result<()> {
        write_without_signals(|| match self {
            Self::Stderr => io::stderr().write_all(line.as_bytes()),
            Self::File(path) => {
                let mut file = OpenOptions::new().append(true).create(true).open(path)?;
                file.write_all(line.as_bytes())
            }
        })
    }
}

/// Writes a domain's line once: when dropped, or at exit.
pub struct Report {
    device: Arc<Device>,
    iface: String,
    destination: Destination,
    written: AtomicBool,
}

impl Report {
    pub fn new(device: &Arc<Device>, iface: &str, destination: Destination) -> Arc<Self> {
        let report = Arc::new(Self {
            device: Arc::clone(device),
            iface: iface.to_owned(),
            destination,
            written: AtomicBool::new(false),
        });
        let mut open = lock(&OpenReports::get_or_make().reports);
        open.retain(|earlier| earlier.strong_count() > 0);
        open.push(Arc::downgrade(&report));
        report
    }

    fn write(&self) {
        if self.written.swap(true, Ordering::Relaxed) {
            return;
        }
        let counts: String = read(&self.device)
            .map(|(name, value)| format!(" {name}={value}"))
            .collect();
        let line = format!("uet: pid={} iface={}{counts}\n", process::id(), self.iface);
        if let Err(cause) = self.destination.append(&line) {
            log!(FI_LOG_WARN, "FI_UET_STATS: cannot write: {cause}");
        }
    }
}

impl Drop for Report {
    fn drop(&mut self) {
        self.write();
    }
}

pub fn report_open_domains() {
    if let Some(open) = OpenReports::get() {
        let reports = std::mem::take(&mut *lock(&open.reports));
        (reports.iter().filter_map(Weak::upgrade)).for_each(|report| report.write());
    }
}

/// A forked child starts its own list: the parent's lock may be held, and its devices are gone.
struct OpenReports {
    fork_generation: u64,
    reports: Mutex<Vec<Weak<Report>>>,
}

static OPEN: AtomicPtr<OpenReports> = AtomicPtr::new(std::ptr::null_mut());

impl OpenReports {
    fn get() -> Option<&'static Self> {
        // SAFETY: lists are never freed.
        let open = unsafe { OPEN.load(Ordering::Acquire).as_ref() }?;
        (open.fork_generation == uet_bus::fork_generation()).then_some(open)
    }

    fn get_or_make() -> &'static Self {
        loop {
            let seen = OPEN.load(Ordering::Acquire);
            if let Some(open) = Self::get() {
                return open;
            }
            let fresh = Box::leak(Box::new(Self {
                fork_generation: uet_bus::fork_generation(),
                reports: Mutex::default(),
            }));
            // Whichever thread wins, the next pass finds its list.
            let _ = OPEN.compare_exchange(seen, fresh, Ordering::AcqRel, Ordering::Acquire);
        }
    }
}
