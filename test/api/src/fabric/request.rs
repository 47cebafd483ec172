//! One builder for every data transfer call.

use std::ffi::c_void;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{ptr, slice};

use super::abi::*;
use super::atomic::Atomic;
use super::handle::outcome;
use super::{Completion, Counter, Node, Op, Outcome, Region};
use crate::host::Buffer;
use crate::wait;

/// Which of the calls for one operation to use. Remote data selects the `*data` form.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Plain,
    Vector,
    Msg,
    Inject,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Verb {
    Send,
    Receive,
    Write,
    Read,
    Atomic,
}

pub(super) fn iovecs(buffers: &[Buffer]) -> Vec<iovec> {
    let entry = |buffer: &Buffer| iovec {
        iov_base: buffer.address() as *mut _,
        iov_len: buffer.size(),
    };
    buffers.iter().map(entry).collect()
}

/// An operation that is being put together. It goes to the node's default peer, or receives
/// from anyone, by the plainest call that can express it.
#[must_use]
pub struct Request<'a> {
    pub(super) node: &'a Node,
    pub(super) verb: Verb,
    pub(super) form: Form,
    pub(super) buffers: Vec<Buffer>,
    pub(super) descriptor: *mut c_void,
    pub(super) peer: u64,
    pub(super) tag: Option<u64>,
    pub(super) ignore: u64,
    pub(super) data: Option<u64>,
    pub(super) flags: u64,
    pub(super) key: u64,
    pub(super) offset: u64,
    pub(super) context: usize,
    pub(super) atomic: Atomic,
    /// Other memory that the operation uses.
    pub(super) held: Vec<Buffer>,
}

impl Node {
    pub(super) fn request(&self, verb: Verb, buffer: &Buffer) -> Request<'_> {
        // No mode bit lets the provider touch a context, so these need not be addresses.
        static NEXT_CONTEXT: AtomicUsize = AtomicUsize::new(1);
        Request {
            node: self,
            verb,
            form: Form::Plain,
            buffers: vec![buffer.clone()],
            descriptor: ptr::null_mut(),
            peer: if verb == Verb::Receive {
                FI_ADDR_UNSPEC
            } else {
                self.peer()
            },
            tag: None,
            ignore: 0,
            data: None,
            flags: 0,
            key: 0,
            offset: 0,
            context: NEXT_CONTEXT.fetch_add(1, Ordering::Relaxed),
            atomic: Atomic::default(),
            held: Vec::new(),
        }
    }

    pub fn send(&self, source: &Buffer) -> Request<'_> {
        self.request(Verb::Send, source)
    }

    pub fn recv(&self, sink: &Buffer) -> Request<'_> {
        self.request(Verb::Receive, sink)
    }

    pub fn write(&self, source: &Buffer, key: u64) -> Request<'_> {
        Request {
            key,
            ..self.request(Verb::Write, source)
        }
    }

    pub fn read(&self, sink: &Buffer, key: u64) -> Request<'_> {
        Request {
            key,
            ..self.request(Verb::Read, sink)
        }
    }

    /// `FI_PEEK`, with a `struct fi_context` that `FI_CLAIM` may use.
    pub fn peek(&self, tag: u64) -> Request<'_> {
        let request = self
            .recv(&Buffer::new(0))
            .parts(&[])
            .tag(tag)
            .flags(FI_PEEK);
        request.with_context(&[0; size_of::<fi_context2>()])
    }

    /// Peeks until a message with this tag has arrived.
    #[track_caller]
    pub fn await_unexpected(&self, tag: u64) -> Completion {
        wait::value("an unexpected message", || {
            Some(self.peek(tag).post().wait()).filter(|entry| entry.err != FI_ENOMSG)
        })
    }
}

impl Request<'_> {
    pub fn form(self, form: Form) -> Self {
        Self { form, ..self }
    }

    pub fn inject(self) -> Self {
        self.form(Form::Inject)
    }

    /// Uses these buffers in place of the one given.
    pub fn parts(self, buffers: &[Buffer]) -> Self {
        let form = if self.form == Form::Plain {
            Form::Vector
        } else {
            self.form
        };
        Self {
            buffers: buffers.to_vec(),
            form,
            ..self
        }
    }

    /// Passes the descriptor of `region` for every buffer.
    pub fn described_by(self, region: &Region) -> Self {
        Self {
            descriptor: region.descriptor(),
            ..self
        }
    }

    /// Passes a descriptor that is only a number here, such as another process's.
    pub fn with_descriptor(self, descriptor: u64) -> Self {
        Self {
            descriptor: descriptor as *mut _,
            ..self
        }
    }

    pub fn to(self, peer: u64) -> Self {
        Self { peer, ..self }
    }

    pub fn from(self, peer: u64) -> Self {
        self.to(peer)
    }

    pub fn tag(self, tag: u64) -> Self {
        self.tag_if(Some(tag))
    }

    pub fn tag_if(self, tag: Option<u64>) -> Self {
        Self { tag, ..self }
    }

    pub fn ignore(self, ignore: u64) -> Self {
        Self { ignore, ..self }
    }

    /// Sends remote completion data.
    pub fn data(self, data: u64) -> Self {
        Self {
            data: Some(data),
            flags: self.flags | FI_REMOTE_CQ_DATA,
            ..self
        }
    }

    /// Adds flags, which takes the `*msg` call.
    pub fn flags(self, flags: u64) -> Self {
        Self {
            flags: self.flags | flags,
            form: Form::Msg,
            ..self
        }
    }

    /// The address in the remote region.
    pub fn at(self, offset: u64) -> Self {
        Self { offset, ..self }
    }

    /// Receives the message that `peek` has claimed.
    pub fn claim(self, peek: &Op) -> Self {
        Self {
            context: peek.context,
            tag: self.tag.or(Some(0)),
            ..self.flags(FI_CLAIM)
        }
    }

    /// `FI_TRIGGER`: starts once `counter` reaches `threshold`.
    pub fn when(self, counter: &Counter, threshold: usize) -> Self {
        let mut words = [0usize; size_of::<fi_triggered_context2>() / 8];
        words[..3].copy_from_slice(&[
            FI_TRIGGER_THRESHOLD as usize,
            counter.pointer() as usize,
            threshold,
        ]);
        self.flags(FI_TRIGGER)
            .with_context(words.map(usize::to_ne_bytes).as_flattened())
    }

    fn with_context(mut self, bytes: &[u8]) -> Self {
        let context = Buffer::of(bytes);
        self.context = context.address();
        self.held.push(context);
        self
    }

    /// Makes the call once.
    pub fn try_post(&self) -> Outcome<Op> {
        let iov = iovecs(&self.buffers);
        let mut descriptors = vec![self.descriptor; iov.len().max(1)];
        let descriptors = descriptors.as_mut_ptr();
        outcome(match (self.verb, self.tag) {
            (Verb::Send, None) => self.send(&iov, descriptors),
            (Verb::Send, Some(tag)) => self.tagged_send(&iov, descriptors, tag),
            (Verb::Receive, tag) => self.receive(&iov, descriptors, tag),
            (Verb::Write, _) => self.write(&iov, descriptors),
            (Verb::Read, _) => self.read(&iov, descriptors),
            (Verb::Atomic, _) => self.post_atomic(descriptors),
        })?;
        Ok(self.op())
    }

    pub(super) fn op(&self) -> Op {
        let cq = if self.verb == Verb::Receive {
            &self.node.rx_cq
        } else {
            &self.node.cq
        };
        let buffers = match self.form {
            Form::Inject => Vec::new(),
            _ => [&self.buffers[..], &self.held].concat(),
        };
        Op::new(
            self.context,
            cq.clone(),
            buffers,
            self.flags & FI_MULTI_RECV != 0,
        )
    }

    /// Makes the call until it is accepted.
    #[track_caller]
    pub fn post(self) -> Op {
        let attempt = || Some(self.try_post()).filter(|posted| !matches!(posted, Err(FI_EAGAIN)));
        match wait::value("room to post", attempt) {
            Ok(op) => op,
            Err(error) => panic!("posting gave error {error}"),
        }
    }

    /// Posts, and waits for success.
    #[track_caller]
    pub fn done(self) -> Completion {
        self.post().done()
    }

    /// Posts, and waits for this error.
    #[track_caller]
    pub fn fails(self, err: i32) -> Completion {
        self.post().fails(err)
    }

    /// Posts, and waits for the target to refuse the access with this UET return code.
    #[track_caller]
    pub fn refused(self, code: Refusal) -> Completion {
        let entry = self.fails(FI_EACCES);
        assert!(
            entry.prov_errno == i32::from(code.0),
            "expected {code:?}, but got {entry:?}"
        );
        entry
    }

    /// The error with which the call itself turns the operation down.
    #[track_caller]
    pub fn rejection(self) -> i32 {
        self.try_post()
            .err()
            .expect("the call accepted the operation")
    }

    /// The one buffer of a call that takes no vector.
    fn single(&self, iov: &[iovec]) -> (*mut c_void, usize) {
        assert!(
            self.form != Form::Vector || self.data.is_none(),
            "no vector call takes data"
        );
        match (self.form, iov) {
            (Form::Plain | Form::Inject, [only]) => (only.iov_base, only.iov_len),
            (Form::Plain | Form::Inject, _) => panic!("this call takes one buffer"),
            _ => (ptr::null_mut(), 0),
        }
    }

    pub(super) fn msg(&self, iov: &[iovec], desc: *mut *mut c_void) -> fi_msg {
        fi_msg {
            msg_iov: iov.as_ptr(),
            desc,
            iov_count: iov.len(),
            addr: self.peer,
            context: self.context as *mut _,
            data: self.data.unwrap_or(0),
        }
    }

    pub(super) fn tagged_msg(&self, iov: &[iovec], desc: *mut *mut c_void) -> fi_msg_tagged {
        let fi_msg {
            msg_iov,
            iov_count,
            addr,
            context,
            data,
            ..
        } = self.msg(iov, desc);
        fi_msg_tagged {
            msg_iov,
            desc,
            iov_count,
            addr,
            tag: self.tag.unwrap_or(0),
            ignore: self.ignore,
            context,
            data,
        }
    }

    pub(super) fn remote(&self) -> fi_rma_iov {
        fi_rma_iov {
            addr: self.offset,
            len: self.buffers.iter().map(Buffer::size).sum(),
            key: self.key,
        }
    }

    pub(super) fn rma_msg(
        &self,
        iov: &[iovec],
        desc: *mut *mut c_void,
        remote: &[fi_rma_iov],
    ) -> fi_msg_rma {
        let fi_msg {
            msg_iov,
            iov_count,
            addr,
            context,
            data,
            ..
        } = self.msg(iov, desc);
        fi_msg_rma {
            msg_iov,
            desc,
            iov_count,
            addr,
            rma_iov: remote.as_ptr(),
            rma_iov_count: remote.len(),
            context,
            data,
        }
    }

    fn send(&self, iov: &[iovec], descs: *mut *mut c_void) -> isize {
        let (
            &Self {
                node,
                descriptor: desc,
                peer,
                ..
            },
            context,
        ) = (self, self.context as *mut c_void);
        let (buf, len) = self.single(iov);
        match (self.form, self.data) {
            (Form::Plain, None) => call!(node, msg.send(buf, len, desc, peer, context)),
            (Form::Plain, Some(data)) => {
                call!(node, msg.senddata(buf, len, desc, data, peer, context))
            }
            (Form::Inject, None) => call!(node, msg.inject(buf, len, peer)),
            (Form::Inject, Some(data)) => call!(node, msg.injectdata(buf, len, data, peer)),
            (Form::Vector, _) => call!(
                node,
                msg.sendv(iov.as_ptr(), descs, iov.len(), peer, context)
            ),
            (Form::Msg, _) => call!(node, msg.sendmsg(&self.msg(iov, descs), self.flags)),
        }
    }

    fn tagged_send(&self, iov: &[iovec], descs: *mut *mut c_void, tag: u64) -> isize {
        let (
            &Self {
                node,
                descriptor: desc,
                peer,
                ..
            },
            context,
        ) = (self, self.context as *mut c_void);
        let (buf, len) = self.single(iov);
        match (self.form, self.data) {
            (Form::Plain, None) => call!(node, tagged.send(buf, len, desc, peer, tag, context)),
            (Form::Plain, Some(data)) => call!(
                node,
                tagged.senddata(buf, len, desc, data, peer, tag, context)
            ),
            (Form::Inject, None) => call!(node, tagged.inject(buf, len, peer, tag)),
            (Form::Inject, Some(data)) => call!(node, tagged.injectdata(buf, len, data, peer, tag)),
            (Form::Vector, _) => call!(
                node,
                tagged.sendv(iov.as_ptr(), descs, iov.len(), peer, tag, context)
            ),
            (Form::Msg, _) => call!(
                node,
                tagged.sendmsg(&self.tagged_msg(iov, descs), self.flags)
            ),
        }
    }

    fn receive(&self, iov: &[iovec], descs: *mut *mut c_void, tag: Option<u64>) -> isize {
        let (
            &Self {
                node,
                descriptor: desc,
                peer,
                ignore,
                ..
            },
            context,
        ) = (self, self.context as *mut c_void);
        let (buf, len) = self.single(iov);
        match (self.form, tag) {
            (Form::Plain, None) => call!(node, msg.recv(buf, len, desc, peer, context)),
            (Form::Vector, None) => call!(
                node,
                msg.recvv(iov.as_ptr(), descs, iov.len(), peer, context)
            ),
            (Form::Msg, None) => call!(node, msg.recvmsg(&self.msg(iov, descs), self.flags)),
            (Form::Plain, Some(tag)) => call!(
                node,
                tagged.recv(buf, len, desc, peer, tag, ignore, context)
            ),
            (Form::Vector, Some(tag)) => call!(
                node,
                tagged.recvv(iov.as_ptr(), descs, iov.len(), peer, tag, ignore, context)
            ),
            (Form::Msg, Some(_)) => call!(
                node,
                tagged.recvmsg(&self.tagged_msg(iov, descs), self.flags)
            ),
            (Form::Inject, _) => panic!("a receive has no inject form"),
        }
    }

    fn write(&self, iov: &[iovec], descs: *mut *mut c_void) -> isize {
        let (
            &Self {
                node,
                descriptor: desc,
                peer,
                offset,
                key,
                ..
            },
            context,
        ) = (self, self.context as *mut c_void);
        let ((buf, len), remote) = (self.single(iov), self.remote());
        match (self.form, self.data) {
            (Form::Plain, None) => {
                call!(node, rma.write(buf, len, desc, peer, offset, key, context))
            }
            (Form::Plain, Some(data)) => call!(
                node,
                rma.writedata(buf, len, desc, data, peer, offset, key, context)
            ),
            (Form::Inject, None) => call!(node, rma.inject(buf, len, peer, offset, key)),
            (Form::Inject, Some(data)) => {
                call!(node, rma.injectdata(buf, len, data, peer, offset, key))
            }
            (Form::Vector, _) => call!(
                node,
                rma.writev(iov.as_ptr(), descs, iov.len(), peer, offset, key, context)
            ),
            (Form::Msg, _) => call!(
                node,
                rma.writemsg(
                    &self.rma_msg(iov, descs, slice::from_ref(&remote)),
                    self.flags
                )
            ),
        }
    }

    fn read(&self, iov: &[iovec], descs: *mut *mut c_void) -> isize {
        let (
            &Self {
                node,
                descriptor: desc,
                peer,
                offset,
                key,
                ..
            },
            context,
        ) = (self, self.context as *mut c_void);
        let ((buf, len), remote) = (self.single(iov), self.remote());
        match self.form {
            Form::Plain => call!(node, rma.read(buf, len, desc, peer, offset, key, context)),
            Form::Vector => call!(
                node,
                rma.readv(iov.as_ptr(), descs, iov.len(), peer, offset, key, context)
            ),
            Form::Msg => call!(
                node,
                rma.readmsg(
                    &self.rma_msg(iov, descs, slice::from_ref(&remote)),
                    self.flags
                )
            ),
            Form::Inject => panic!("a read has no inject form"),
        }
    }
}
