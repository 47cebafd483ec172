//! The client's thread that copies accelerator memory for the daemon, which cannot reach it.

use std::sync::{Arc, Mutex, Weak};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};
use std::{io, mem};

use uet_driver::bus::{AcceleratorMemory, Mapping};
use uet_softnic::fork;
use uet_softnic::shared_memory::Window;

use super::stage::{ASKED, CAPACITY, CLOSED, FAILED, READY, Stage, TAKEN, WITHDRAWN};
use crate::threads::{lock, spawn_without_signals};

/// How long an exit waits for a copy, whose callback may be the one that exits.
const EXIT_PATIENCE: Duration = Duration::from_secs(1);

/// The stages that are served, each with the fork generation that serves it.
static OPEN: Mutex<Vec<(u64, Weak<Stage>)>> = Mutex::new(Vec::new());

/// The thread ends on drop. A forked child must forget it.
pub struct Stagehand {
    stage: Arc<Stage>,
    thread: Option<JoinHandle<()>>,
}

impl Stagehand {
    pub fn start(mapping: Mapping, memory: Arc<dyn AcceleratorMemory>) -> io::Result<Self> {
        // SAFETY: a mapping starts on a page, and the window keeps it.
        let window = unsafe { Window::new(mapping.base(), mapping.size(), Arc::new(mapping)) };
        let stage = Arc::new(Stage::new(window).ok_or(io::ErrorKind::InvalidInput)?);
        stage.change(CLOSED, READY);
        let served = Arc::clone(&stage);
        let thread = spawn_without_signals("uet-stagehand", move || serve(&served, &*memory))?;
        let entry = (fork::generation(), Arc::downgrade(&stage));
        // A child that was forked while the lock is held could never start one.
        fork::excluded(|| {
            let mut open = lock(&OPEN);
            open.retain(|(_, stage)| stage.strong_count() > 0);
            open.push(entry);
        });
        let thread = Some(thread);
        Ok(Self { stage, thread })
    }

    /// Waits for a copy that has begun, which the daemon may have stopped waiting for.
    pub fn finish_copy(&self) {
        self.stage.wait_while(&[TAKEN], None);
    }
}

impl Drop for Stagehand {
    fn drop(&mut self) {
        close(&self.stage, None);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

/// Keeps the application's callbacks from being called while the process ends.
pub fn close_at_exit() {
    // In a forked child the lock may have been taken for good.
    let Ok(mut open) = OPEN.try_lock().map(|mut open| mem::take(&mut *open)) else {
        return;
    };
    open.retain(|(generation, _)| *generation == fork::generation());
    for stage in open.iter().filter_map(|(_, stage)| stage.upgrade()) {
        close(&stage, Some(Instant::now() + EXIT_PATIENCE));
    }
}

fn close(stage: &Stage, deadline: Option<Instant>) {
    while !stage.announce(stage.wait_while(&[TAKEN], deadline), CLOSED) {}
}

fn serve(stage: &Stage, memory: &dyn AcceleratorMemory) {
    // Callbacks are given private memory, as on the embedded NIC.
    let mut bytes = vec![0; CAPACITY];
    loop {
        match stage.wait_while(&[READY, FAILED], None) {
            ASKED if stage.change(ASKED, TAKEN) => {
                let outcome = copy(stage, memory, &mut bytes).map_or(FAILED, |()| READY);
                stage.announce(TAKEN, outcome);
            }
            ASKED | WITHDRAWN => _ = stage.change(WITHDRAWN, FAILED),
            _ => return,
        }
    }
}

fn copy(stage: &Stage, memory: &dyn AcceleratorMemory, bytes: &mut [u8]) -> io::Result<()> {
    let order = stage.order();
    let bytes = (bytes.get_mut(..order.len as usize)).ok_or(io::ErrorKind::InvalidInput)?;
    if order.writes != 0 {
        stage.unload(bytes);
        return memory.write(order.instance, order.address, bytes);
    }
    memory.read(order.instance, order.address, bytes)?;
    stage.load(bytes);
    Ok(())
}
