//! The client's thread that copies accelerator memory for the daemon, which cannot reach it.

use std::sync::{Arc, Condvar, Mutex, Weak};
use std::time::{Duration, Instant};
use std::{io, mem};

use uet_driver::bus::{AcceleratorMemory, Mapping};
use uet_sys::fork;
use uet_sys::shared_memory::Window;

use super::stage::{ASKED, BUSY, CAPACITY, CLOSED, FAILED, READY, Stage, TAKEN, WITHDRAWN};
use crate::threads::{Thread, lock};

/// How long an exit waits for copies, of which one's callback may be what exits.
const EXIT_PATIENCE: Duration = Duration::from_secs(1);

/// The stages that are served, each with the fork generation that serves it.
static OPEN: Mutex<Vec<(u64, Weak<Stage>)>> = Mutex::new(Vec::new());

/// How far the thread has come. The stage cannot say: in a stream of copies it is always busy.
struct Progress {
    /// The orders that it has answered. None once it has ended.
    answered: Mutex<Option<u64>>,
    changed: Condvar,
}

impl Progress {
    /// The lock keeps a waiter from taking this answer for that to the next order.
    fn answer(&self, stage: &Stage, from: u32, to: u32) {
        let mut answered = lock(&self.answered);
        stage.announce(from, to);
        *answered = answered.map(|count| count + 1);
        self.changed.notify_all();
    }

    fn end(&self) {
        *lock(&self.answered) = None;
        self.changed.notify_all();
    }
}

/// The thread ends on drop. A forked child must forget it.
pub struct HmemThread {
    stage: Arc<Stage>,
    progress: Arc<Progress>,
    thread: Option<Thread>,
}

impl HmemThread {
    pub fn start(mapping: Mapping, memory: Arc<dyn AcceleratorMemory>) -> io::Result<Self> {
        // SAFETY: a mapping starts on a page, and the window keeps it.
        let window = unsafe { Window::new(mapping.base(), mapping.size(), Arc::new(mapping)) };
        let stage = Arc::new(Stage::new(window).ok_or(io::ErrorKind::InvalidInput)?);
        stage.change(CLOSED, READY);
        let progress = Arc::new(Progress {
            answered: Mutex::new(Some(0)),
            changed: Condvar::new(),
        });
        let (served, reported) = (Arc::clone(&stage), Arc::clone(&progress));
        let thread = Thread::spawn_without_signals(c"uet-hmem", move || {
            serve(&served, &*memory, &reported);
            reported.end();
        })?;
        let entry = (fork::generation(), Arc::downgrade(&stage));
        // A child that was forked while the lock is held could never start one.
        fork::excluded(|| {
            let mut open = lock(&OPEN);
            open.retain(|(_, stage)| stage.strong_count() > 0);
            open.push(entry);
        });
        Ok(Self {
            stage,
            progress,
            thread: Some(thread),
        })
    }

    /// Waits for a copy that has been asked for, which the daemon may have stopped waiting for.
    pub fn finish_copy(&self) {
        let answered = lock(&self.progress.answered);
        let before = *answered;
        if before.is_some() && BUSY.contains(&self.stage.state()) {
            // The daemon may have been killed between asking and waking the thread.
            self.stage.wake();
            drop((self.progress.changed).wait_while(answered, |now| *now == before));
        }
    }
}

impl Drop for HmemThread {
    fn drop(&mut self) {
        close(&self.stage, None);
        self.thread.take().into_iter().for_each(Thread::join);
    }
}

/// Keeps the application's callbacks from being called while the process ends.
pub fn close_at_exit() {
    // In a forked child the lock may have been taken for good.
    let Ok(mut open) = OPEN.try_lock().map(|mut open| mem::take(&mut *open)) else {
        return;
    };
    open.retain(|(generation, _)| *generation == fork::generation());
    let deadline = Instant::now() + EXIT_PATIENCE;
    for stage in open.iter().filter_map(|(_, stage)| stage.upgrade()) {
        close(&stage, Some(deadline));
    }
}

fn close(stage: &Stage, deadline: Option<Instant>) {
    while !stage.announce(stage.wait_while(&[TAKEN], deadline), CLOSED) {}
}

fn serve(stage: &Stage, memory: &dyn AcceleratorMemory, progress: &Progress) {
    // Callbacks are given private memory, as on the embedded NIC.
    let mut bytes = vec![0; CAPACITY];
    loop {
        match stage.wait_while(&[READY, FAILED], None) {
            ASKED if stage.change(ASKED, TAKEN) => {
                let outcome = copy(stage, memory, &mut bytes).map_or(FAILED, |()| READY);
                progress.answer(stage, TAKEN, outcome);
            }
            ASKED => {}
            WITHDRAWN => progress.answer(stage, WITHDRAWN, FAILED),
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

#[cfg(test)]
mod tests {
    use std::os::fd::AsFd;
    use std::sync::atomic::{AtomicBool, Ordering};
    use std::sync::mpsc;
    use std::thread;

    use uet_sys::shared_memory::{Pages, sealed_file};

    use super::super::stage::SIZE;
    use super::*;

    /// Remembers that it has been read.
    #[derive(Default)]
    struct Witness(AtomicBool);

    impl AcceleratorMemory for Witness {
        fn read(&self, _: u32, _: u64, _: &mut [u8]) -> io::Result<()> {
            self.0.store(true, Ordering::SeqCst);
            Ok(())
        }

        fn write(&self, _: u32, _: u64, _: &[u8]) -> io::Result<()> {
            Err(io::ErrorKind::Unsupported.into())
        }
    }

    /// Whether a copy has been made once `finish_copy` returns, if nobody announces `state`.
    fn has_copied_after(state: u32) -> bool {
        let file = sealed_file(c"stage", SIZE).unwrap();
        let pages = Pages::of_sealed_file(file.as_fd(), SIZE).unwrap();
        // SAFETY: the `Mapping` keeps the pages.
        let mapping = unsafe { Mapping::new(pages.base(), SIZE, pages) };
        let (memory, (done, result)) = (Arc::new(Witness::default()), mpsc::channel());
        let hmem_thread = HmemThread::start(mapping, memory.clone()).unwrap();
        thread::spawn(move || {
            // The harder case is a thread that has gone to sleep.
            thread::sleep(Duration::from_millis(20));
            assert!(hmem_thread.stage.change(READY, state));
            hmem_thread.finish_copy();
            done.send(memory.0.load(Ordering::SeqCst)).unwrap();
            hmem_thread.stage.change(TAKEN, CLOSED);
        });
        result.recv_timeout(Duration::from_secs(25)).unwrap()
    }

    #[test]
    fn the_last_order_of_a_killed_daemon_is_waited_for() {
        assert!(has_copied_after(ASKED));
    }

    #[test]
    fn a_thread_that_ends_is_not_waited_for() {
        assert!(!has_copied_after(TAKEN));
    }
}
