//! Closes the NICs of domains that are still open at exit, so that messages already accepted
//! arrive, and no thread touches the application's memory while the process ends.

use std::mem;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use uet_softnic::{Nic, ProgressReason};
use uet_sys::{Watch, fork};

use super::engine::{ProgressEngine, now};
use super::memory::Resources;
use crate::threads::lock;

/// How long an exiting thread tries for locks, one of which it may hold if a signal handler exits.
const LOCK_TIMEOUT: Duration = Duration::from_secs(2);

struct OpenNic {
    /// The fork generation that opened it.
    generation: u64,
    engine: Weak<ProgressEngine>,
    resources: Weak<Resources>,
}

static OPEN: Mutex<Vec<OpenNic>> = Mutex::new(Vec::new());

pub(super) fn remember(engine: &Arc<ProgressEngine>, resources: &Arc<Resources>) {
    // A child that was forked while the lock is held could never open a NIC.
    fork::excluded(|| {
        let mut open = lock(&OPEN);
        open.retain(|nic| nic.engine.strong_count() > 0);
        open.push(OpenNic {
            generation: fork::generation(),
            engine: Arc::downgrade(engine),
            resources: Arc::downgrade(resources),
        });
    });
}

pub fn flush_at_exit() {
    // In a forked child the lock may have been taken for good.
    let Ok(mut open) = OPEN.try_lock().map(|mut open| mem::take(&mut *open)) else {
        return;
    };
    open.retain(|nic| nic.generation == fork::generation());
    let engines: Vec<_> = open.iter().filter_map(|nic| nic.engine.upgrade()).collect();
    engines.iter().for_each(|engine| engine.stop_standby());
    let deadline = now() + LOCK_TIMEOUT;
    let nics = engines
        .iter()
        .filter_map(|engine| engine.take_at_exit(deadline));
    finish_closing(nics.collect());
    for resources in open.iter().filter_map(|nic| nic.resources.upgrade()) {
        if let Some(copier) = resources.accelerator.get() {
            copier.stop_at_exit();
        }
    }
}

/// All at once, so that their waits for silent peers do not add up.
fn finish_closing(mut nics: Vec<Nic>) {
    let mut watch = Watch::default();
    loop {
        nics.retain_mut(|nic| {
            nic.progress(ProgressReason::Idle);
            nic.has_open_ports()
        });
        if nics.is_empty() {
            return;
        }
        watch.clear();
        nics.iter_mut()
            .for_each(|nic| nic.prepare_to_sleep(&mut watch));
        watch.sleep();
    }
}
