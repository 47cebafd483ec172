//! The thread that runs the NIC: it spins while there is work, and sleeps when there is none.

mod clients;

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::{AtomicU64, Ordering, fence};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use uet_softnic::peer_table::PeerTable;
use uet_softnic::{Nic, ProgressReason};
use uet_sys::{EventFd, Watch};
use uet_tss::Keyring;

use super::Limits;
use super::events::{Edges, Interrupter, Source};
use super::grants::Grants;
use crate::shared::protocol::{ASLEEP, ASLEEP_WITH_BACKLOG, AWAKE};
use clients::Client;
pub use clients::{Applicant, Ticket};

/// How long the engine looks for more work before it sleeps.
const SPIN: Duration = Duration::from_micros(100);
/// A yield that takes this long gave the core to something that computes. A sleeper gets it back
/// sooner, so the engine then does without spinning, for a multiple of the time that it lost.
const SLOW_YIELD: Duration = Duration::from_micros(500);
const REST_FACTOR: u32 = 30;
const MAX_REST: Duration = Duration::from_millis(200);
/// While awake, it looks this often for clients and granted processes that have ended.
const AUDIT_INTERVAL: Duration = Duration::from_millis(100);

type Order = Box<dyn FnOnce(&mut Engine) + Send>;

/// How other threads reach the engine.
#[derive(Clone)]
pub struct Handle {
    orders: mpsc::Sender<Order>,
    wake: Arc<EventFd>,
}

impl Handle {
    /// Has the engine run `work` between two steps, and waits for the result.
    pub fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Engine) -> T + Send + 'static,
    ) -> io::Result<T> {
        let (done, result) = mpsc::sync_channel(1);
        // An order that cannot be sent is dropped, which ends the wait below.
        let _ = (self.orders).send(Box::new(move |engine| _ = done.send(work(engine))));
        self.wake.signal();
        (result.recv()).map_err(|_| io::Error::other("uet-nicd is stopping"))
    }
}

pub struct Engine {
    nic: Nic,
    limits: Limits,
    clients: BTreeMap<Ticket, Client>,
    last_ticket: Ticket,
    grants: Grants,
    orders: mpsc::Receiver<Order>,
    edges: Edges,
    interrupter: Arc<Interrupter>,
    steps: Arc<AtomicU64>,
    next_audit: Instant,
    no_spin_until: Instant,
    stopping: bool,
}

impl Engine {
    pub fn new(nic: Nic, limits: Limits) -> io::Result<(Self, Handle)> {
        let (edges, wake) = (Edges::new()?, Arc::new(EventFd::new()?));
        edges.add(wake.as_fd(), Source::Doorbell)?;
        let (sender, orders) = mpsc::channel();
        let engine = Self {
            nic,
            limits,
            clients: BTreeMap::new(),
            last_ticket: Ticket::default(),
            grants: Grants::default(),
            orders,
            edges,
            interrupter: Arc::new(Interrupter::new()?),
            steps: Arc::new(AtomicU64::new(1)),
            next_audit: Instant::now(),
            no_spin_until: Instant::now(),
            stopping: false,
        };
        let orders = sender;
        Ok((engine, Handle { orders, wake }))
    }

    /// Returns after [`Self::stop`], once peers have what they are owed.
    pub fn run(&mut self) {
        let mut watch = Watch::default();
        loop {
            self.spin();
            if self.stopping {
                break;
            }
            if self.prepare_to_sleep() {
                watch.clear();
                let edges = watch.add(self.edges.as_fd().as_raw_fd());
                self.nic.prepare_to_sleep(&mut watch);
                watch.sleep();
                if watch.is_ready(edges) && self.edges.clear() {
                    self.next_audit = Instant::now();
                }
            }
            (self.clients.values()).for_each(|client| client.set_flag(AWAKE));
        }
        self.evict_all();
        self.nic.close();
    }

    pub fn stop(&mut self) {
        self.stopping = true;
    }

    pub fn set_keys(&mut self, keyring: Keyring) {
        self.nic.set_keys(keyring);
    }

    /// Brings the statistics registers up to date.
    pub fn refresh(&mut self) {
        self.step(ProgressReason::Control);
    }

    pub fn write_peers(&mut self, table: &PeerTable) {
        self.refresh();
        self.nic.write_peers(table);
    }

    fn step(&mut self, reason: ProgressReason) -> bool {
        let count = self.steps.load(Ordering::Relaxed);
        self.steps.store(count + 1, Ordering::Relaxed);
        self.nic.progress(reason)
    }

    fn spin(&mut self) {
        let mut last_work = Instant::now();
        while !self.stopping {
            let now = Instant::now();
            if now >= self.next_audit {
                self.next_audit = now + AUDIT_INTERVAL;
                self.audit();
            }
            // One order a step, so that a flood of requests holds up no transfer.
            let ordered = self.orders.try_recv().map(|order| order(self)).is_ok();
            if self.step(ProgressReason::Serve) || ordered {
                last_work = Instant::now();
            } else if now - last_work > SPIN || now < self.no_spin_until {
                return;
            } else {
                self.yield_core();
            }
        }
    }

    /// Clients that poll may share the core.
    fn yield_core(&mut self) {
        let start = Instant::now();
        std::thread::yield_now();
        let lost = start.elapsed();
        if lost > SLOW_YIELD {
            self.no_spin_until = start + lost + (lost * REST_FACTOR).min(MAX_REST);
        }
    }

    /// Tells the clients to wake the engine, and says whether there is still nothing to do.
    fn prepare_to_sleep(&mut self) -> bool {
        let backlogged = self.nic.backlogged();
        for client in self.clients.values() {
            client.set_flag(match backlogged.contains(&client.function) {
                true => ASLEEP_WITH_BACKLOG,
                false => ASLEEP,
            });
        }
        // Pairs with a client's fence between ringing a doorbell and reading its flag.
        fence(Ordering::SeqCst);
        !self.step(ProgressReason::Idle) && self.nic.backlogged() == backlogged
    }
}
