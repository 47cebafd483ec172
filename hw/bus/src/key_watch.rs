//! The thread that takes a changed key file to a running NIC, while the application may be computing.

use std::path::Path;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::{io, mem};

use uet_sys::fork;
use uet_tss::Keyring;
use uet_tss::file::{WATCH_INTERVAL, WatchedFile};

use crate::embedded::ProtectionMode;
use crate::threads::{Thread, lock};

/// The key file that the two settings call for, or why they do not fit each other.
pub fn needed_file(
    protection: Option<ProtectionMode>,
    key_file: Option<&Path>,
) -> Result<Option<&Path>, &'static str> {
    match (protection, key_file) {
        (Some(ProtectionMode::Tss), Some(path)) => Ok(Some(path)),
        (Some(ProtectionMode::Tss), None) => {
            Err("FI_UET_PROTECTION=tss needs FI_UET_KEY_FILE; `uetctl key new FILE` makes one")
        }
        (None, Some(_)) => Err(
            "FI_UET_KEY_FILE is set, but nothing would be encrypted; set FI_UET_PROTECTION \
             to tss, or to none if that is meant",
        ),
        _ => Ok(None),
    }
}

type Install = Box<dyn FnMut(io::Result<Keyring>) + Send>;

struct State {
    /// None once the watch has ended.
    install: Option<Install>,
    is_reading: bool,
}

/// The watch ends when this is dropped.
pub struct KeyWatch {
    shared: Arc<(Mutex<State>, Condvar)>,
    thread: Option<Thread>,
    generation: u64,
}

impl KeyWatch {
    /// `install` gets the keys after each change, or the reason why they cannot be read.
    pub fn start(
        file: WatchedFile,
        install: impl FnMut(io::Result<Keyring>) + Send + 'static,
    ) -> io::Result<Self> {
        let state = State {
            install: Some(Box::new(install)),
            is_reading: false,
        };
        let shared = Arc::new((Mutex::new(state), Condvar::new()));
        let watched = shared.clone();
        let watch = move || watch(file, &watched.0, &watched.1);
        Ok(Self {
            thread: Some(Thread::spawn_without_signals(c"uet-keys", watch)?),
            shared,
            generation: fork::generation(),
        })
    }
}

fn watch(mut file: WatchedFile, shared: &Mutex<State>, ended: &Condvar) {
    let mut state = lock(shared);
    loop {
        let waited = ended.wait_timeout_while(state, WATCH_INTERVAL, |it| it.install.is_some());
        state = waited.unwrap_or_else(PoisonError::into_inner).0;
        if state.install.is_none() {
            return;
        }
        state.is_reading = true;
        drop(state);
        let news = (!uet_sys::heap::is_short()).then(|| file.poll()).flatten();
        state = lock(shared);
        state.is_reading = false;
        if let (Some(install), Some(news)) = (&mut state.install, news) {
            install(news);
        }
    }
}

impl Drop for KeyWatch {
    fn drop(&mut self) {
        if self.generation != fork::generation() {
            // The thread is the parent's, and may have held the lock.
            return mem::forget(self.shared.clone());
        }
        let mut state = lock(&self.shared.0);
        state.install = None;
        // A network file system can hold a read up for ever.
        let end = if state.is_reading {
            Thread::detach
        } else {
            Thread::join
        };
        drop(state);
        self.shared.1.notify_one();
        self.thread.take().into_iter().for_each(end);
    }
}
