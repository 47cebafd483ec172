//! An endpoint with all that it needs.

use std::ptr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

use super::abi::*;
use super::handle::{derefs_to_handle, outcome};
use super::{Address, Av, Counter, Cq, Domain, Handle, Info, Outcome, Region, Setup, job_key};
use crate::host::{Buffer, Channel};

/// An endpoint, its address vector and its queues.
pub struct Node {
    handle: Handle<fid_ep>,
    /// The queue of transmit operations; unless the test says otherwise, also of receives.
    pub cq: Cq,
    pub rx_cq: Cq,
    pub av: Av,
    pub domain: Domain,
    /// Where requests go by default: the first peer.
    peer: AtomicU64,
}

derefs_to_handle!(Node, fid_ep);

/// Two nodes in domains of their own that know each other.
#[track_caller]
pub fn pair() -> (Node, Node) {
    pair_with(&Setup::default())
}

#[track_caller]
pub fn pair_with(setup: &Setup) -> (Node, Node) {
    let (a, b) = (Node::open(setup), Node::open(setup));
    a.meet(&b);
    (a, b)
}

impl Node {
    /// An enabled endpoint in a new domain.
    #[track_caller]
    pub fn open(setup: &Setup) -> Self {
        Self::open_in(&Domain::open(setup), setup)
    }

    #[track_caller]
    pub fn open_in(domain: &Domain, setup: &Setup) -> Self {
        Self::new(domain, setup).enabled()
    }

    /// A node in a new domain that swaps addresses with the one at the other end of `channel`.
    #[track_caller]
    pub fn across(channel: &Channel, setup: &Setup) -> Self {
        let node = Self::open(setup);
        node.meet_across(channel);
        node
    }

    /// An endpoint that is bound, and not yet enabled.
    #[track_caller]
    pub fn new(domain: &Domain, setup: &Setup) -> Self {
        let cq = Cq::open(domain, setup.cq).expect("fi_cq_open");
        Self::with_queues(domain, setup, &cq, &cq)
    }

    #[track_caller]
    pub fn with_queues(domain: &Domain, setup: &Setup, cq: &Cq, rx_cq: &Cq) -> Self {
        let mut info = domain.info();
        // As NCCL's plugin does, whatever the domain was opened with.
        info.tx().tclass = setup.class;
        if let Some(job) = setup.endpoint_job {
            info.set_endpoint_key(&job_key(job));
        }
        let av = Av::open(domain, FI_AV_TABLE).expect("fi_av_open");
        for job in &setup.av_jobs {
            av.job(*job);
        }
        let handle = Self::bare_endpoint(domain, &info).expect("fi_endpoint");
        let selective = if setup.selective {
            FI_SELECTIVE_COMPLETION
        } else {
            0
        };
        handle.bind(&av, 0).expect("binding the address vector");
        handle
            .bind(cq, FI_TRANSMIT | selective)
            .expect("binding the queue");
        handle
            .bind(rx_cq, FI_RECV | selective)
            .expect("binding the queue");
        let node = Self::around(handle, domain, &av, cq, rx_cq);
        if let Some(absolute) = setup.absolute {
            node.set_option(FI_OPT_UET_ADDRESSING, i32::from(absolute))
                .expect("setting the addressing mode");
        }
        node
    }

    /// Any endpoint or context, with the objects that its operations use. It binds none of them.
    pub fn around(handle: Handle<fid_ep>, domain: &Domain, av: &Av, cq: &Cq, rx_cq: &Cq) -> Self {
        Self {
            handle,
            cq: cq.clone(),
            rx_cq: rx_cq.clone(),
            av: av.clone(),
            domain: domain.clone(),
            peer: FI_ADDR_UNSPEC.into(),
        }
    }

    /// `fi_endpoint` and no more.
    pub fn bare_endpoint(domain: &Domain, info: &Info) -> Outcome<Handle<fid_ep>> {
        Handle::open(domain.clone(), |out| {
            call!(domain, ops.endpoint(info.pointer(), out, ptr::null_mut()))
        })
    }

    #[track_caller]
    pub fn enabled(self) -> Self {
        self.enable().expect("fi_enable");
        self
    }

    /// Binds a new counter.
    #[track_caller]
    pub fn count(&self, events: u64) -> Counter {
        let counter = Counter::new(&self.domain);
        self.bind(&counter, events).expect("binding a counter");
        counter
    }

    /// `fi_getname` into `room` bytes: the outcome, and the length reported.
    pub fn name_in(&self, room: usize) -> (Outcome<Address>, usize) {
        let (space, mut len) = (Buffer::new(room), room);
        let start = if room == 0 { 0 } else { space.address() };
        let result = outcome(call!(self, cm.getname(start as *mut _, &mut len)));
        (result.map(|()| Address(space.slice(0, len).bytes())), len)
    }

    #[track_caller]
    pub fn name(&self) -> Address {
        self.name_in(64).0.expect("fi_getname")
    }

    pub fn peer(&self) -> u64 {
        self.peer.load(Ordering::Relaxed)
    }

    /// Inserts an address. The first becomes the default peer.
    #[track_caller]
    pub fn learn(&self, address: &Address) -> u64 {
        let peer = self.av.insert(address);
        if self.peer() == FI_ADDR_UNSPEC {
            self.peer.store(peer, Ordering::Relaxed);
        }
        peer
    }

    /// Makes two nodes know each other. It returns `other` as seen from here, then the reverse.
    #[track_caller]
    pub fn meet(&self, other: &Self) -> (u64, u64) {
        (self.learn(&other.name()), other.learn(&self.name()))
    }

    #[track_caller]
    pub fn meet_across(&self, channel: &Channel) -> u64 {
        channel.send(&self.name().0);
        self.learn(&Address(channel.receive()))
    }

    /// Opens `buffer` to peers' reads and writes under `key`.
    #[track_caller]
    pub fn expose(&self, buffer: &Buffer, key: u64) -> Region {
        self.domain
            .register(buffer)
            .key(key)
            .open_on(self)
            .expect("registering a region")
    }

    /// `fi_cancel`.
    pub fn cancel(&self, op: &super::Op) -> Outcome {
        outcome(call!(self, ops.cancel(op.context as *mut _)))
    }

    pub fn set_option<T: Copy>(&self, name: u32, value: T) -> Outcome {
        outcome(call!(
            self,
            ops.setopt(
                FI_OPT_ENDPOINT as i32,
                name as i32,
                (&raw const value).cast(),
                size_of::<T>()
            )
        ))
    }

    pub fn option<T: Default + Copy>(&self, name: u32) -> Outcome<T> {
        let (mut value, mut len) = (T::default(), size_of::<T>());
        outcome(call!(
            self,
            ops.getopt(
                FI_OPT_ENDPOINT as i32,
                name as i32,
                (&raw mut value).cast(),
                &mut len
            )
        ))?;
        assert_eq!(len, size_of::<T>());
        Ok(value)
    }

    /// `FI_GETOPSFLAG` for `FI_TRANSMIT` or `FI_RECV`.
    pub fn op_flags(&self, mut side: u64) -> Outcome<u64> {
        self.control(FI_GETOPSFLAG, &mut side).map(|()| side)
    }

    pub fn set_op_flags(&self, mut flags: u64) -> Outcome {
        self.control(FI_SETOPSFLAG, &mut flags)
    }

    /// `fi_ep_alias`.
    pub fn alias(&self, flags: u64) -> Outcome<Self> {
        let handle = Handle::<fid_ep>::open(self.handle.clone(), |out| {
            let mut alias = fi_alias {
                fid: out.cast(),
                flags,
            };
            self.control(FI_ALIAS, &mut alias)
                .map_or_else(|error| -error, |()| 0)
        })?;
        let (cq, rx_cq) = (self.cq.clone(), self.rx_cq.clone());
        Ok(Self {
            handle,
            cq,
            rx_cq,
            av: self.av.clone(),
            domain: self.domain.clone(),
            peer: self.peer().into(),
        })
    }

    /// Sends `len` checked bytes to `receiver`, which is the default peer.
    #[track_caller]
    pub fn deliver(&self, receiver: &Self, len: usize) {
        self.deliver_at(self.peer(), receiver, len);
    }

    #[track_caller]
    pub fn deliver_at(&self, address: u64, receiver: &Self, len: usize) {
        const TAG: u64 = 0x7E57_7E57;
        let (source, sink) = (Buffer::patterned(len, TAG), Buffer::new(len));
        let receive = receiver.recv(&sink).tag(TAG).post();
        self.send(&source).to(address).tag(TAG).done();
        assert_eq!(receive.done().len, len);
        sink.assert_pattern(TAG);
    }

    /// Checks that messages pass both ways between two nodes that are each other's default peer.
    #[track_caller]
    pub fn assert_works_with(&self, other: &Self) {
        self.deliver(other, 20_000);
        other.deliver(self, 20_000);
    }
}

impl Handle<fid_ep> {
    pub fn enable(&self) -> Outcome {
        self.control(FI_ENABLE, ptr::null_mut::<u8>())
    }
}

impl Drop for Node {
    /// Gives a stray entry its last chance to be noticed.
    fn drop(&mut self) {
        if !thread::panicking() && self.cq.is_open() {
            self.cq.collect();
        }
    }
}
