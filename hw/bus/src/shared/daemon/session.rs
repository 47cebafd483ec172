//! One connection, served by a thread of its own.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use uet_regmap::ids::JobId;
use uet_sys::EventFd;
use uet_sys::shared_memory::{Pages, sealed_file};
use zerocopy::{Immutable, IntoBytes};

use super::engine::{Applicant, Engine, Handle, Ticket};
use super::grants::{Entry, Subject};
use super::holdings::Holdings;
use super::identity::{Identity, Process};
use super::memory::AddressSpace;
use super::quota::Seat;
use crate::embedded::REGISTER_FILE;
use crate::shared::Grantee;
use crate::shared::protocol::{self, EVERYONE, FILE_SIZE, Greeting, Request};
use uet_sys::socket::{self, Credentials};

#[derive(Default)]
struct Answer {
    body: Vec<u8>,
    fds: Vec<Box<dyn AsFd>>,
}

impl Answer {
    fn of(body: &(impl IntoBytes + Immutable)) -> Self {
        Self {
            body: body.as_bytes().to_vec(),
            fds: Vec::new(),
        }
    }

    fn with(mut self, fd: impl AsFd + 'static) -> Self {
        self.fds.push(Box::new(fd));
        self
    }
}

fn invalid(why: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidInput, why)
}

fn descriptors<const COUNT: usize>(fds: Vec<OwnedFd>) -> io::Result<[OwnedFd; COUNT]> {
    (fds.try_into()).map_err(|_| invalid("the request's descriptors did not all reach uet-nicd"))
}

pub struct Session {
    peer: Credentials,
    engine: Handle,
    attached: Option<(Ticket, Arc<Holdings>)>,
    seat: Arc<Seat>,
    /// Dropped last, so that a client that sees it close finds its seat free.
    connection: Arc<OwnedFd>,
}

impl Session {
    pub fn new(connection: OwnedFd, peer: Credentials, seat: Seat, engine: Handle) -> Self {
        Self {
            connection: Arc::new(connection),
            peer,
            engine,
            attached: None,
            seat: Arc::new(seat),
        }
    }

    /// Returns when the client has hung up or has been detached.
    pub fn serve(mut self, greeting: &Greeting) {
        let mut answer = Ok(Answer::of(greeting));
        while self.send(answer).is_ok()
            && let Ok(message) = socket::receive(self.connection.as_fd())
            && !message.bytes.is_empty()
        {
            answer = match Request::decode(&message.bytes) {
                _ if message.pid != self.peer.pid => Err(io::Error::new(
                    ErrorKind::PermissionDenied,
                    "the connection belongs to the process that made it; open a new one",
                )),
                Some(request) => self.answer(request, message.fds),
                None => Err(protocol::garbled()),
            };
        }
    }

    fn send(&self, answer: io::Result<Answer>) -> io::Result<()> {
        let bytes = protocol::encode_answer(answer.as_ref().map(|answer| &answer.body[..]));
        let fds = answer.iter().flat_map(|answer| &answer.fds);
        let fds: Vec<_> = fds.map(|fd| fd.as_fd()).collect();
        socket::send(self.connection.as_fd(), &bytes, &fds)
    }

    fn answer(&mut self, request: Request, fds: Vec<OwnedFd>) -> io::Result<Answer> {
        let done = |()| Answer::default();
        match request {
            Request::Attach { job, proof } => self.attach(job, proof, descriptors(fds)?),
            Request::Allocate { len } => (self.holdings()?.allocate(len))
                .map(|(address, file)| Answer::of(&address).with(file)),
            Request::Free { address } => self.holdings()?.free(address).map(done),
            Request::OpenVector => (self.holdings()?.open_vector())
                .map(|(vector, event)| Answer::of(&vector).with(event)),
            Request::CloseVector(vector) => self.holdings()?.close_vector(vector).map(done),
            Request::Refresh => self.engine.call(Engine::refresh).map(done),
            Request::GrantToUser { job, user } => {
                self.grant(job, || Ok(Subject::User(user))).map(done)
            }
            Request::GrantToTree { job } => {
                let tree = || {
                    let [pidfd] = descriptors(fds)?;
                    Ok(Subject::Tree(Process::of_pidfd(pidfd.as_fd())?, pidfd))
                };
                self.grant(job, tree).map(done)
            }
            Request::Revoke { job, user } => self.revoke(job, user),
            Request::NextGrant { after } => self.next_grant(after),
            Request::Peers => self.peers(),
            Request::MinorVersion => Ok(Answer::of(&uet_regmap::ABI_MINOR)),
        }
    }

    fn holdings(&self) -> io::Result<&Holdings> {
        let attached = self.attached.as_ref().map(|(_, holdings)| &**holdings);
        attached.ok_or_else(|| invalid("the connection is not attached"))
    }

    fn identity(&self) -> Identity {
        Identity::of_peer(self.connection.as_fd(), self.peer)
    }

    fn attach(&mut self, job: JobId, proof: u64, fds: [OwnedFd; 2]) -> io::Result<Answer> {
        if self.attached.is_some() {
            return Err(invalid("the connection is attached already"));
        }
        let space = AddressSpace::verify(fds, proof, Arc::clone(&self.seat))?;
        let file = sealed_file(REGISTER_FILE, FILE_SIZE)?;
        let wake = Arc::new(EventFd::new()?);
        let applicant = Applicant {
            identity: self.identity(),
            job,
            space: Arc::new(space),
            registers: Arc::new(Pages::of_sealed_file(file.as_fd(), FILE_SIZE)?),
            wake: Arc::clone(&wake),
            handles: Arc::clone(&self.seat.handles),
            connection: Arc::clone(&self.connection),
        };
        self.attached = Some(self.engine.call(|engine| engine.attach(applicant))??);
        Ok(Answer::default().with(file).with(wake))
    }

    fn require_administrator(&self, action: &str) -> io::Result<()> {
        // SAFETY: the call touches no memory.
        let owner = unsafe { libc::geteuid() };
        if self.peer.user == 0 || self.peer.user == owner {
            return Ok(());
        }
        let message = format!("only root and uet-nicd's own user ({owner}) may {action}");
        Err(io::Error::new(ErrorKind::PermissionDenied, message))
    }

    fn grant(&self, job: JobId, subject: impl FnOnce() -> io::Result<Subject>) -> io::Result<()> {
        self.require_administrator("change grants")?;
        if !job.is_valid() {
            return Err(invalid("a job ID has 24 bits"));
        }
        let subject = subject()?;
        (self.engine).call(move |engine| engine.grant(Entry { job, subject }))?
    }

    fn revoke(&self, job: JobId, user: u32) -> io::Result<Answer> {
        self.require_administrator("change grants")?;
        let select = move |entry: &Entry| {
            entry.job == job && (user == EVERYONE || entry.subject.grantee() == Grantee::User(user))
        };
        let count = self.engine.call(move |engine| engine.revoke(select))?;
        Ok(Answer::of(&(count as u64)))
    }

    fn peers(&self) -> io::Result<Answer> {
        self.require_administrator("see its peers")?;
        let (file, table) = crate::inspect::new_peer_table()?;
        (self.engine).call(move |engine| engine.write_peers(&table))?;
        Ok(Answer::default().with(file))
    }

    /// Other users see only the grants that they would get.
    fn next_grant(&self, after: u64) -> io::Result<Answer> {
        let viewer = (self.require_administrator("see all grants").err()).map(|_| self.identity());
        let record = (self.engine).call(move |engine| engine.next_grant(after, viewer.as_ref()))?;
        Ok(Answer::of(&record.ok_or(ErrorKind::NotFound)?))
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if let Some((ticket, _)) = self.attached {
            // An engine that has stopped has detached everyone.
            let _ = self.engine.call(move |engine| engine.detach(ticket));
        }
    }
}
