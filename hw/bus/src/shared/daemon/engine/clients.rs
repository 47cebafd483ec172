//! Clients come and go, and gain and lose jobs.

use std::io;
use std::ops::{Bound, Range};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use uet_regmap::ids::JobId;
use uet_softnic::{FunctionConfig, FunctionId, ProgressReason};
use uet_sys::EventFd;
use uet_sys::shared_memory::{Pages, Window};

use super::Engine;
use crate::shared::daemon::accelerator::Accelerator;
use crate::shared::daemon::events::Source;
use crate::shared::daemon::grants::{self, Entry, Right, Subject};
use crate::shared::daemon::holdings::{ClientHost, Holdings};
use crate::shared::daemon::identity::Identity;
use crate::shared::daemon::memory::{AddressSpace, Copier};
use crate::shared::daemon::quota::Quota;
use crate::shared::protocol::{GrantRecord, SLEEP_FLAG};
use crate::shared::{Grant, SERVICE_PIDS};
use crate::threads::lock;
use uet_sys::socket;

/// The PIDonFEPs that clients are given. No other client can ask for one of them by name.
const CLIENT_PIDS: Range<u16> = SERVICE_PIDS..4096;

/// Names an attachment. It is never reused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(u64);

impl Ticket {
    /// They go round, so that a dead client's address is not soon someone else's.
    fn pid(self) -> u16 {
        CLIENT_PIDS.start + (self.0 % CLIENT_PIDS.len() as u64) as u16
    }
}

/// A process that asks to attach.
pub struct Applicant {
    pub identity: Identity,
    /// The job that it prefers.
    pub job: JobId,
    pub space: Arc<AddressSpace>,
    pub registers: Arc<Pages>,
    pub wake: Arc<EventFd>,
    pub handles: Arc<Quota>,
    pub connection: Arc<OwnedFd>,
}

pub(super) struct Client {
    pub function: FunctionId,
    registers: Window,
    holdings: Arc<Holdings>,
    space: Arc<AddressSpace>,
    wake: Arc<EventFd>,
    /// The client's thread keeps its own reference until it has been detached, and so closes it.
    connection: Arc<OwnedFd>,
}

impl Client {
    pub fn set_flag(&self, flag: u32) {
        (self.registers.word(SLEEP_FLAG)).store(flag, Ordering::Relaxed);
    }
}

impl Engine {
    pub fn attach(&mut self, applicant: Applicant) -> io::Result<(Ticket, Arc<Holdings>)> {
        let ticket = self.next_ticket()?;
        self.edges.add(applicant.wake.as_fd(), Source::Doorbell)?;
        self.expire_grants();
        let rights = self.grants.rights_of(&applicant.identity);
        let config = self.function_config(ticket, grants::default_job(&rights, applicant.job));
        let holdings = Arc::new(Holdings::new(self.limits.queue_bytes, applicant.handles));
        *lock(&holdings.rights) = rights;
        let registers = Window::of(applicant.registers);
        let host = Box::new(ClientHost {
            holdings: Arc::clone(&holdings),
            memory: Copier::new(Arc::clone(&applicant.space), Arc::clone(&self.steps)),
            accelerator: (self.limits.accelerators)
                .then(|| Accelerator::new(Arc::clone(&applicant.space), ticket.pid())),
            registers: registers.clone(),
            interrupter: Arc::clone(&self.interrupter),
        });
        let client = Client {
            function: self.nic.attach(registers.clone(), host, config),
            registers,
            holdings: Arc::clone(&holdings),
            space: applicant.space,
            wake: applicant.wake,
            connection: applicant.connection,
        };
        self.clients.insert(ticket, client);
        Ok((ticket, holdings))
    }

    fn next_ticket(&mut self) -> io::Result<Ticket> {
        if self.clients.len() >= CLIENT_PIDS.len() {
            let message = format!("all {} PIDonFEPs are in use", CLIENT_PIDS.len());
            return Err(io::Error::new(io::ErrorKind::QuotaExceeded, message));
        }
        loop {
            self.last_ticket.0 += 1;
            let pid = self.last_ticket.pid();
            if self.clients.keys().all(|ticket| ticket.pid() != pid) {
                return Ok(self.last_ticket);
            }
        }
    }

    fn function_config(&self, ticket: Ticket, default_job: JobId) -> FunctionConfig {
        FunctionConfig {
            pid: ticket.pid(),
            named_pids: SERVICE_PIDS,
            default_job,
            max_contexts: 1,
            limits: uet_softnic::Limits {
                endpoints: self.limits.endpoints,
                regions: self.limits.regions,
                unexpected_bytes: self.limits.buffered_bytes,
                operations: self.limits.operations,
                pdcs: self.limits.pdcs,
                ..Default::default()
            },
            accelerator_memory: self.limits.accelerators,
            memory_tokens: true,
            ..FunctionConfig::default()
        }
    }

    /// Detaches a client that has hung up. What it posted last is still taken.
    pub fn detach(&mut self, ticket: Ticket) {
        self.step(ProgressReason::Control);
        self.evict(ticket);
    }

    /// The hang-up comes last: it tells the client that its memory is no longer touched.
    fn evict(&mut self, ticket: Ticket) {
        if let Some(client) = self.clients.remove(&ticket) {
            self.nic.fail(client.function);
            self.nic.detach(client.function);
            self.edges.remove(client.wake.as_fd());
            socket::hang_up(client.connection.as_fd());
        }
    }

    pub(super) fn evict_all(&mut self) {
        self.step(ProgressReason::Control);
        while let Some(&ticket) = self.clients.keys().next() {
            self.evict(ticket);
        }
    }

    /// Ends what has outlived its process. A connection can, in a child or across `exec`.
    pub(super) fn audit(&mut self) {
        self.expire_grants();
        let lost = |client: &Client| client.space.is_stalled() || client.space.has_ended();
        let lost = self.clients.iter().filter(|(_, client)| lost(client));
        for ticket in lost.map(|(&ticket, _)| ticket).collect::<Vec<_>>() {
            let client = &self.clients[&ticket];
            if client.space.is_stalled() {
                let pid = ticket.pid();
                note!("PIDonFEP {pid} detached: a file that it has mapped does not answer");
            }
            // One that has hung up as well has simply exited, and its thread will say so.
            let connection = client.connection.as_fd();
            if socket::poll(connection, libc::POLLRDHUP, Some(std::time::Duration::ZERO)) {
                self.detach(ticket);
            } else {
                self.evict(ticket);
            }
        }
    }

    pub fn grant(&mut self, entry: Entry) -> io::Result<()> {
        self.expire_grants();
        if let Subject::Tree(_, pidfd) = &entry.subject {
            self.edges.add(pidfd.as_fd(), Source::ProcessEnd)?;
        }
        self.grants.add(entry);
        Ok(())
    }

    fn expire_grants(&mut self) {
        self.revoke(|entry| entry.subject.has_ended());
    }

    /// Removes grants, and stops every context that uses a job to which it has no right left.
    pub fn revoke(&mut self, select: impl Fn(&Entry) -> bool) -> usize {
        let count = self.grants.remove(select);
        for client in self.clients.values().filter(|_| count > 0) {
            let stands = |right: &Right| self.grants.entries.contains_key(&right.serial);
            let mut rights = lock(&client.holdings.rights);
            let (kept, lost): (Vec<_>, Vec<_>) = rights.iter().copied().partition(stands);
            *rights = kept;
            for Right { job, .. } in lost {
                if !grants::permits(&rights, job) {
                    self.nic.cut_off(client.function, job);
                }
            }
        }
        count
    }

    pub fn next_grant(&mut self, after: u64, viewer: Option<&Identity>) -> Option<GrantRecord> {
        if after == 0 {
            self.expire_grants();
        }
        let later = (Bound::Excluded(after), Bound::Unbounded);
        let (&serial, entry) = self.grants.entries.range(later).find(|(_, entry)| {
            viewer.is_none_or(|viewer| entry.subject.distance(viewer).is_some())
        })?;
        let has_it = |client: &&Client| {
            (lock(&client.holdings.rights).iter()).any(|right| right.serial == serial)
        };
        let grant = Grant {
            job: entry.job,
            grantee: entry.subject.grantee(),
            clients: self.clients.values().filter(has_it).count() as u32,
        };
        Some(GrantRecord::new(serial, grant))
    }
}
