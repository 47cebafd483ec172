//! The domain's deferred work queue.

use std::any::Any;
use std::ptr;

use super::abi::*;
use super::request::{Verb, iovecs};
use super::{Counter, Domain, Op, Outcome, Request};

/// A queued `struct fi_deferred_work`. It is never freed, since the provider may keep using it.
pub struct Work {
    domain: Domain,
    work: *mut fi_deferred_work,
}

/// Gives a value an address for good.
fn pinned<T: Any>(value: T) -> *mut T {
    Box::into_raw(Box::new(value))
}

impl Work {
    fn new(domain: &Domain, trigger: &Counter, threshold: u64) -> Self {
        let work = fi_deferred_work {
            threshold,
            triggering_cntr: trigger.pointer(),
            ..Default::default()
        };
        Self {
            domain: domain.clone(),
            work: pinned(work),
        }
    }

    fn queue<T: Any>(self, op_type: u32, op: T, counter: Option<&Counter>) -> Outcome<Self> {
        // SAFETY: the structure is ours until it is queued, and every member of the union is a pointer.
        unsafe {
            (*self.work).op_type = op_type;
            (*self.work).op.cntr = pinned(op).cast();
            (*self.work).completion_cntr =
                counter.map_or(ptr::null_mut(), |counter| counter.pointer());
        }
        self.domain.control(FI_QUEUE_WORK, self.work).map(|()| self)
    }

    /// Queues `FI_OP_CNTR_ADD` or `FI_OP_CNTR_SET` on `target`.
    pub fn change(
        domain: &Domain,
        (trigger, threshold): (&Counter, u64),
        op_type: u32,
        target: &Counter,
        value: u64,
    ) -> Outcome<Self> {
        Self::new(domain, trigger, threshold).queue(
            op_type,
            fi_op_cntr {
                cntr: target.pointer(),
                value,
            },
            None,
        )
    }

    /// `FI_CANCEL_WORK`.
    pub fn cancel(&self) -> Outcome {
        self.domain.control(FI_CANCEL_WORK, self.work)
    }
}

impl Request<'_> {
    /// Queues the operation until `trigger` reaches `threshold`. It then counts on `completion`.
    pub fn defer(self, trigger: (&Counter, u64), completion: &Counter) -> Outcome<(Work, Op)> {
        self.defer_with(|work| work.work as usize, trigger, completion)
    }

    /// [`Self::defer`], with a NULL context.
    pub fn defer_without_context(self, trigger: (&Counter, u64), completion: &Counter) -> Work {
        let queued = self.defer_with(|_| 0, trigger, completion);
        queued.expect("FI_QUEUE_WORK").0
    }

    fn defer_with(
        mut self,
        context: impl FnOnce(&Work) -> usize,
        (trigger, threshold): (&Counter, u64),
        completion: &Counter,
    ) -> Outcome<(Work, Op)> {
        let work = Work::new(&self.node.domain, trigger, threshold);
        self.context = context(&work);
        let (ep, flags, counter) = (self.node.pointer(), self.flags, Some(completion));
        let iov = iovecs(&self.buffers).leak();
        let desc = vec![self.descriptor; iov.len()].leak().as_mut_ptr();
        let pick = |first, second| {
            if matches!(self.verb, Verb::Send | Verb::Write) {
                first
            } else {
                second
            }
        };
        let work = match (self.verb, self.tag) {
            (Verb::Send | Verb::Receive, None) => work.queue(
                pick(FI_OP_SEND, FI_OP_RECV),
                fi_op_msg {
                    ep,
                    msg: self.msg(iov, desc),
                    flags,
                },
                counter,
            ),
            (Verb::Send | Verb::Receive, _) => work.queue(
                pick(FI_OP_TSEND, FI_OP_TRECV),
                fi_op_tagged {
                    ep,
                    msg: self.tagged_msg(iov, desc),
                    flags,
                },
                counter,
            ),
            (Verb::Write | Verb::Read, _) => {
                let msg = self.rma_msg(iov, desc, vec![self.remote()].leak());
                work.queue(
                    pick(FI_OP_WRITE, FI_OP_READ),
                    fi_op_rma { ep, msg, flags },
                    counter,
                )
            }
            (Verb::Atomic, _) => {
                let (ioc, remote) = self.operands();
                let msg = self.atomic_msg(ioc.leak(), desc, vec![remote].leak());
                match &self.atomic.result {
                    None => work.queue(FI_OP_ATOMIC, fi_op_atomic { ep, msg, flags }, counter),
                    Some(result) => {
                        let fetch = fi_msg_fetch {
                            msg_iov: pinned(self.elements(result)),
                            desc,
                            iov_count: 1,
                        };
                        work.queue(
                            FI_OP_FETCH_ATOMIC,
                            fi_op_fetch_atomic {
                                ep,
                                msg,
                                fetch,
                                flags,
                            },
                            counter,
                        )
                    }
                }
            }
        }?;
        Ok((work, self.op()))
    }
}
