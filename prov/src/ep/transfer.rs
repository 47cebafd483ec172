//! Posting: libfabric's flags and buffers become one descriptor. Nothing here allocates.

use std::ffi::c_void;
use std::sync::atomic::{AtomicU64, Ordering};

use libfabric_sys::*;
use smallvec::SmallVec;
use uet_driver::Body;
use uet_regmap::address::AvRef;
use uet_regmap::descriptor::{
    MemoryType, RxDescriptor, RxFlags, RxOpcode, Segment, Trigger, TxDescriptor, TxFlags, TxOpcode,
};
use uet_regmap::ids::{CounterId, JobId};

use super::{Active, Endpoint, Handle, Role};
use crate::abi::{self, lock};
use crate::counter::Counter;
use crate::error::{Result, only_flags};
use crate::hmem;
use crate::info::{caps, limits};
use crate::object;

pub type Segments = SmallVec<[Segment; limits::IOVECS]>;

const STRONGER_THAN_INJECT: u64 = FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE;
const RECEIVE_FLAGS: u64 = caps::OP_FLAGS | FI_PEEK | FI_CLAIM | FI_DISCARD | FI_AUTH_KEY;

/// The family of call that an operation came by, which says where its flags come from.
#[derive(Clone, Copy)]
pub enum Form {
    /// The endpoint's default flags, and these.
    Plain(u64),
    /// These flags, a copy of the data, and no completion on success.
    Inject(u64),
    /// The flags of a `*msg` call.
    Flagged(u64),
    /// The flags, the trigger and the name of deferred work.
    Deferred(u64, Trigger, u64),
}

impl Form {
    pub const PLAIN_DATA: Self = Self::Plain(FI_REMOTE_CQ_DATA);
    pub const INJECT_DATA: Self = Self::Inject(FI_REMOTE_CQ_DATA);
}

/// A [`Form`], worked out.
struct Terms {
    flags: u64,
    completion: bool,
    counted: bool,
    trigger: Trigger,
}

impl Terms {
    #[inline]
    fn has(&self, flags: u64) -> bool {
        self.flags & flags != 0
    }
}

#[inline]
pub fn run(buffer: *const c_void, len: usize) -> iovec {
    iovec {
        iov_base: buffer.cast_mut(),
        iov_len: len,
    }
}

#[inline]
pub fn total_length(segments: &[Segment]) -> usize {
    segments
        .iter()
        .fold(0, |sum, run| sum.saturating_add(run.length as usize))
}

/// An operation's local buffers and their optional descriptors.
#[derive(Clone, Copy)]
pub struct Buffers<Run> {
    pub runs: *const Run,
    pub descs: *mut *mut c_void,
    pub count: usize,
}

/// Starts what was posted with `FI_MORE`. A post that fails may be the one that was to end the run.
///
/// # Safety
/// As for [`object::get`].
#[cold]
pub unsafe fn flush(ep: *mut fid_ep) {
    abi::guard_or((), || {
        // SAFETY: the caller's promise.
        let handle = unsafe { object::get::<Handle>(ep) };
        if let Some(active) = handle.ok().and_then(|handle| handle.endpoint.active.get()) {
            lock(&active.rx.ring).flush();
            lock(&active.tx.ring).flush();
        }
    });
}

/// One post in progress, on an enabled endpoint.
pub struct Post<'a> {
    handle: &'a Handle,
    endpoint: &'a Endpoint,
    active: &'a Active,
}

impl Post<'_> {
    /// `needs` are the capabilities that the operation takes.
    ///
    /// # Safety
    /// As for [`object::get`].
    #[inline(always)]
    pub unsafe fn begin(ep: *mut fid_ep, needs: u64) -> Result<Self> {
        // SAFETY: the caller's promise.
        let handle = unsafe { object::get::<Handle>(ep) }?;
        let endpoint = &*handle.endpoint;
        let lacking = needs & !endpoint.profile.posts;
        ensure!(
            lacking == 0,
            FI_EOPNOTSUPP,
            "the endpoint was opened without {}, or is not where that is posted",
            caps::names(lacking)
        );
        Ok(Self {
            handle,
            endpoint,
            active: endpoint.active()?,
        })
    }

    /// Adds buffers to `segments`. `bytes` gives each one's address and length.
    ///
    /// # Safety
    /// Both arrays are NULL or have `count` elements.
    #[inline(always)]
    pub unsafe fn describe<Run>(
        &self,
        buffers: Buffers<Run>,
        bytes: impl Fn(&Run) -> iovec,
        segments: &mut Segments,
    ) -> Result<()> {
        let Buffers { runs, descs, count } = buffers;
        ensure!(
            count <= limits::IOVECS - segments.len(),
            FI_EINVAL,
            "{count} buffers are above iov_limit"
        );
        // SAFETY: the caller's promise.
        unsafe {
            for (position, run) in abi::array(runs, count)?.iter().enumerate() {
                let desc = if descs.is_null() {
                    std::ptr::null_mut()
                } else {
                    *descs.add(position)
                };
                segments.push(self.endpoint.domain.memories.segment(&bytes(run), desc)?);
            }
        }
        Ok(())
    }

    /// Flags that are not `known` are refused. With `FI_TRIGGER`, `context` is an
    /// `fi_triggered_context`. Only deferred work sets `name`.
    #[inline(always)]
    unsafe fn terms(
        &self,
        (form, known): (Form, u64),
        defaults: &AtomicU64,
        selective: bool,
        (context, name): (u64, &mut u64),
    ) -> Result<Terms> {
        let asked = |flags: u64| flags & FI_COMPLETION != 0;
        let immediate = |flags, completion| Terms {
            flags,
            completion,
            counted: true,
            trigger: Trigger::default(),
        };
        let mut terms = match form {
            Form::Plain(flags) => {
                let flags = flags | defaults.load(Ordering::Relaxed) & caps::DEFAULT_FLAGS;
                immediate(flags, !selective || asked(flags))
            }
            Form::Inject(flags) => immediate(flags | FI_INJECT, false),
            Form::Flagged(flags) => immediate(flags, !selective || asked(flags)),
            Form::Deferred(flags, trigger, own_name) => {
                *name = own_name;
                Terms {
                    // Work that stayed in the ring could be neither started nor cancelled.
                    flags: flags & !(FI_TRIGGER | FI_MORE),
                    completion: asked(flags),
                    counted: asked(flags) || !trigger.completion_counter.is_none(),
                    trigger,
                }
            }
        };
        only_flags(terms.flags, known, "this operation")?;
        if terms.has(FI_TRIGGER) {
            // SAFETY: the caller's promise.
            terms.trigger = unsafe { self.trigger(abi::input(context as *const _)?) }?;
        }
        Ok(terms)
    }

    #[cold]
    unsafe fn trigger(&self, context: &fi_triggered_context) -> Result<Trigger> {
        ensure!(
            context.event_type == FI_TRIGGER_THRESHOLD,
            FI_ENOSYS,
            "the only trigger is FI_TRIGGER_THRESHOLD"
        );
        // SAFETY: the event's type says which member is set, and its counter is the caller's.
        unsafe {
            let fi_trigger_threshold { cntr, threshold } = context.trigger.threshold;
            Ok(Trigger {
                threshold: threshold as u64,
                counter: Counter::of(&self.endpoint.domain, cntr)?.device.id(),
                completion_counter: CounterId::NONE,
            })
        }
    }

    /// Posts `descriptor`, whose peer, flags and trigger are still to be filled in.
    ///
    /// # Safety
    /// The segments, and the descriptor's `result` and `cookie`, are the caller's arguments.
    #[inline(always)]
    pub unsafe fn transmit(
        &self,
        mut descriptor: TxDescriptor,
        peer: fi_addr_t,
        segments: &[Segment],
        form: Form,
    ) -> Result<()> {
        let (profile, side) = (&self.endpoint.profile, &self.active.tx);
        // SAFETY: the caller's promise.
        let terms = unsafe {
            self.terms(
                (form, caps::OP_FLAGS),
                &self.handle.tx_flags,
                side.selective.load(Ordering::Relaxed),
                (descriptor.cookie, &mut descriptor.name),
            )
        }?;
        let length = total_length(segments);
        let copied = terms.has(FI_INJECT) && descriptor.opcode != TxOpcode::READ;
        let (most, limit) = match descriptor.opcode {
            TxOpcode::ATOMIC => (limits::ATOMIC, "the size of an atomic"),
            _ if copied => (profile.inject_size(), "inject_size"),
            _ => (profile.largest, "max_msg_size"),
        };
        ensure!(
            length <= most,
            FI_EMSGSIZE,
            "{length} bytes are above {limit}, which is {most}"
        );

        descriptor.peer = self.active.av.reference(peer)?;
        descriptor.trigger = terms.trigger;
        descriptor.flags = tx_flags(&terms, descriptor.opcode, length);
        if terms.has(FI_TAGGED)
            && matches!(descriptor.opcode, TxOpcode::ATOMIC | TxOpcode::FETCH_ATOMIC)
        {
            // An older NIC would take the tag for a key, and change a region.
            super::atomic::require_tagged(&self.endpoint.domain)?;
            descriptor.flags |= TxFlags::TAGGED;
        }
        if descriptor.flags.contains(TxFlags::INJECT_COMPLETE)
            && (segments.iter()).any(|run| run.memory == MemoryType::IMPORTED)
        {
            descriptor.flags.remove(TxFlags::INJECT_COMPLETE);
        }
        let inline = copied
            || descriptor.flags.contains(TxFlags::INJECT_COMPLETE)
            || descriptor.opcode == TxOpcode::FETCH_ATOMIC;
        if side.ends_run_of(&self.active.rx, terms.has(FI_MORE)) {
            lock(&self.active.rx.ring).flush();
        }
        let post = |body: Body| {
            // SAFETY: the application keeps its buffers valid until the operation ends.
            Ok(unsafe { lock(&side.ring).post(descriptor, body, terms.has(FI_MORE)) }?)
        };
        if !inline {
            post(Body::Segments(segments))
        } else if segments.iter().all(|run| run.memory == MemoryType::HOST) {
            let mut pieces = [&[][..]; limits::IOVECS];
            for (piece, run) in pieces.iter_mut().zip(segments) {
                // SAFETY: the buffers are valid during the call.
                *piece = unsafe { hmem::host_bytes(run) };
            }
            post(Body::Inline(&pieces[..segments.len()]))
        } else {
            // SAFETY: as above.
            unsafe { self.staged(segments, post) }
        }
    }

    /// # Safety
    /// As for [`Self::describe`] and [`Self::transmit`].
    #[inline(always)]
    pub unsafe fn transmit_iovecs(
        &self,
        descriptor: TxDescriptor,
        peer: fi_addr_t,
        buffers: Buffers<iovec>,
        form: Form,
    ) -> Result<()> {
        let mut segments = Segments::new();
        // SAFETY: the caller's promise.
        unsafe {
            self.describe(buffers, |run| *run, &mut segments)?;
            self.transmit(descriptor, peer, &segments, form)
        }
    }

    /// Kept apart so that other posts do not pay for its stack frame.
    #[inline(never)]
    unsafe fn staged(
        &self,
        segments: &[Segment],
        post: impl FnOnce(Body) -> Result<()>,
    ) -> Result<()> {
        let mut payload = [0; limits::INJECT];
        // SAFETY: the caller's promise.
        let length = unsafe { self.endpoint.domain.memories.gather(segments, &mut payload) }?;
        post(Body::Inline(&[&payload[..length]]))
    }

    /// Posts `descriptor`, which has only its cookie and what it says of tags.
    ///
    /// # Safety
    /// The buffers and the descriptor's `cookie` are the caller's arguments.
    #[inline(always)]
    pub unsafe fn receive(
        &self,
        mut descriptor: RxDescriptor,
        source: fi_addr_t,
        buffers: Buffers<iovec>,
        form: Form,
    ) -> Result<()> {
        let (side, tagged) = (&self.active.rx, descriptor.flags.contains(RxFlags::TAGGED));
        // SAFETY: the caller's promise.
        let terms = unsafe {
            self.terms(
                (form, RECEIVE_FLAGS),
                &self.handle.rx_flags,
                side.selective.load(Ordering::Relaxed),
                (descriptor.cookie, &mut descriptor.claim),
            )
        }?;
        (descriptor.opcode, descriptor.trigger) = (RxOpcode::RECEIVE, terms.trigger);
        descriptor.flags.set(RxFlags::COMPLETION, terms.completion);
        descriptor.flags.set(RxFlags::UNCOUNTED, !terms.counted);
        if terms.has(FI_PEEK | FI_CLAIM | FI_DISCARD) {
            probe(&mut descriptor, &terms)?;
        }
        if descriptor.opcode != RxOpcode::CLAIM {
            self.direct(&mut descriptor, source, &terms)?;
        }
        let mut segments = Segments::new();
        if descriptor.opcode != RxOpcode::PEEK && !terms.has(FI_DISCARD) {
            // SAFETY: the caller's promise.
            unsafe { self.describe(buffers, |run| *run, &mut segments) }?;
        }
        // Among an endpoint's default flags, it is meant for untagged receives only.
        if terms.has(FI_MULTI_RECV) && !(tagged && matches!(form, Form::Plain(_))) {
            ensure!(
                !tagged,
                FI_EBADFLAGS,
                "FI_MULTI_RECV is for untagged receives"
            );
            ensure!(
                segments.len() == 1,
                FI_EINVAL,
                "FI_MULTI_RECV takes one buffer"
            );
            if self.endpoint.profile.role == Role::SharedReceive {
                self.endpoint.admit_shared_multi()?;
            }
            descriptor.flags |= RxFlags::MULTI;
        }
        if side.ends_run_of(&self.active.tx, terms.has(FI_MORE)) {
            lock(&self.active.tx.ring).flush();
        }
        // SAFETY: the application keeps its buffers valid until the operation ends.
        Ok(unsafe { lock(&side.ring).post(descriptor, &segments, terms.has(FI_MORE)) }?)
    }

    /// Without a capability for it, the source of a receive is ignored, and may be anything.
    #[inline(always)]
    fn direct(
        &self,
        descriptor: &mut RxDescriptor,
        source: fi_addr_t,
        terms: &Terms,
    ) -> Result<()> {
        let tagged = descriptor.flags.contains(RxFlags::TAGGED);
        let enabling = caps::DIRECTED | if tagged { FI_TAGGED_DIRECTED_RECV } else { 0 };
        let directed = self.endpoint.profile.caps & enabling != 0;
        descriptor.job = JobId::UNSPECIFIED;
        if terms.has(FI_AUTH_KEY) {
            ensure!(
                directed,
                FI_EINVAL,
                "a receive with FI_AUTH_KEY needs FI_DIRECTED_RECV"
            );
        }
        match source {
            FI_ADDR_UNSPEC => {}
            _ if !directed => {}
            _ if terms.has(FI_AUTH_KEY) => {
                descriptor.job = self.endpoint.sources()?.job_of_key(source)?
            }
            _ => {
                descriptor.peer = match self.active.av.plain_reference(source) {
                    Some(peer) => peer,
                    None => self.unusual_source(source)?,
                };
                descriptor.flags |= RxFlags::DIRECTED;
            }
        }
        Ok(())
    }

    /// A source that names a receive context, or one of a shared context's. All the contexts of a
    /// scalable endpoint send under its own address.
    #[cold]
    fn unusual_source(&self, source: fi_addr_t) -> Result<AvRef> {
        let peer = self.endpoint.sources()?.reference(source)?;
        Ok(AvRef { context: 0, ..peer })
    }
}

/// Success otherwise means that the target has the data, which serves every weaker level too.
#[inline]
fn tx_flags(terms: &Terms, opcode: TxOpcode, length: usize) -> TxFlags {
    let is_send = matches!(opcode, TxOpcode::SEND | TxOpcode::TAGGED_SEND);
    let fetches = matches!(opcode, TxOpcode::READ | TxOpcode::FETCH_ATOMIC);
    // A triggered send must not read its buffer until it starts.
    let early = terms.flags & (FI_INJECT_COMPLETE | STRONGER_THAN_INJECT) == FI_INJECT_COMPLETE
        && length <= limits::INJECT
        && terms.trigger.counter.is_none();
    let mut flags = TxFlags::empty();
    flags.set(TxFlags::COMPLETION, terms.completion);
    flags.set(TxFlags::UNCOUNTED, !terms.counted);
    flags.set(
        TxFlags::REMOTE_DATA,
        terms.has(FI_REMOTE_CQ_DATA) && !fetches,
    );
    flags.set(TxFlags::FENCE, terms.has(FI_FENCE));
    flags.set(
        TxFlags::MATCH_COMPLETE,
        is_send && terms.has(FI_MATCH_COMPLETE),
    );
    flags.set(TxFlags::INJECT_COMPLETE, is_send && early);
    flags
}

/// `FI_PEEK`, `FI_CLAIM` and `FI_DISCARD`. A claimed message goes by its context's address.
#[inline(never)]
fn probe(descriptor: &mut RxDescriptor, terms: &Terms) -> Result<()> {
    let (peek, claim) = (terms.has(FI_PEEK), terms.has(FI_CLAIM));
    ensure!(
        peek || claim,
        FI_EINVAL,
        "FI_DISCARD needs FI_PEEK or FI_CLAIM"
    );
    ensure!(
        !claim || descriptor.cookie != 0,
        FI_EINVAL,
        "FI_CLAIM needs an fi_context"
    );
    descriptor.opcode = if peek {
        RxOpcode::PEEK
    } else {
        RxOpcode::CLAIM
    };
    descriptor.claim = if claim { descriptor.cookie } else { 0 };
    descriptor
        .flags
        .set(RxFlags::DISCARD, terms.has(FI_DISCARD));
    descriptor
        .flags
        .set(RxFlags::RESERVE, peek && claim && !terms.has(FI_DISCARD));
    // The completion is a peek's only result.
    if peek {
        descriptor.flags |= RxFlags::COMPLETION;
    }
    Ok(())
}
