//! The atomic calls.

use std::ffi::c_void;
use std::slice;

use super::abi::*;
use super::handle::outcome;
use super::request::Verb;
use super::{Form, Node, Outcome, Request};
use crate::host::Buffer;

#[derive(Default)]
pub(super) struct Atomic {
    datatype: u32,
    op: u32,
    pub(super) result: Option<Buffer>,
    pub(super) compare: Option<Buffer>,
}

impl Node {
    /// Applies `op` to as many elements as `operands` holds.
    pub fn atomic(&self, op: u32, datatype: u32, operands: &Buffer, key: u64) -> Request<'_> {
        let atomic = Atomic {
            datatype,
            op,
            ..Atomic::default()
        };
        Request {
            key,
            atomic,
            ..self.request(Verb::Atomic, operands)
        }
    }

    /// Adds to a 64-bit number.
    pub fn add(&self, amount: u64, key: u64) -> Request<'_> {
        self.atomic(FI_SUM, FI_UINT64, &Buffer::of(&amount.to_ne_bytes()), key)
    }

    /// The `*atomicvalid` call that `flags` picks, as for `fi_query_atomic`: the most elements.
    pub fn atomic_limit(&self, datatype: u32, op: u32, flags: u64) -> Outcome<usize> {
        let mut count = 0;
        outcome(match flags {
            FI_COMPARE_ATOMIC => call!(self, atomic.compwritevalid(datatype, op, &mut count)),
            FI_FETCH_ATOMIC => call!(self, atomic.readwritevalid(datatype, op, &mut count)),
            _ => call!(self, atomic.writevalid(datatype, op, &mut count)),
        })?;
        Ok(count)
    }
}

impl Request<'_> {
    /// Has the atomic return the old values.
    pub fn fetch(mut self, result: &Buffer) -> Self {
        self.held.push(result.clone());
        self.atomic.result = Some(result.clone());
        self
    }

    pub fn compare(mut self, compare: &Buffer) -> Self {
        self.held.push(compare.clone());
        self.atomic.compare = Some(compare.clone());
        self
    }

    pub(super) fn elements(&self, buffer: &Buffer) -> fi_ioc {
        fi_ioc {
            addr: buffer.address() as *mut _,
            count: buffer.size() / element_size(self.atomic.datatype),
        }
    }

    pub(super) fn operands(&self) -> (Vec<fi_ioc>, fi_rma_ioc) {
        let ioc: Vec<_> = self
            .buffers
            .iter()
            .map(|part| self.elements(part))
            .collect();
        let count = ioc.iter().map(|part| part.count).sum();
        (
            ioc,
            fi_rma_ioc {
                addr: self.offset,
                count,
                key: self.key,
            },
        )
    }

    pub(super) fn atomic_msg(
        &self,
        ioc: &[fi_ioc],
        desc: *mut *mut c_void,
        remote: &[fi_rma_ioc],
    ) -> fi_msg_atomic {
        fi_msg_atomic {
            msg_iov: ioc.as_ptr(),
            desc,
            iov_count: ioc.len(),
            addr: self.peer,
            rma_iov: remote.as_ptr(),
            rma_iov_count: remote.len(),
            datatype: self.atomic.datatype,
            op: self.atomic.op,
            context: self.context as *mut _,
            data: self.data.unwrap_or(0),
        }
    }

    pub(super) fn post_atomic(&self, descs: *mut *mut c_void) -> isize {
        let &Self {
            node,
            descriptor: desc,
            peer,
            offset,
            key,
            flags,
            ..
        } = self;
        let (datatype, op, context) = (
            self.atomic.datatype,
            self.atomic.op,
            self.context as *mut c_void,
        );
        let (ioc, remote) = self.operands();
        let msg = self.atomic_msg(&ioc, descs, slice::from_ref(&remote));
        let (buf, count, iov, parts) = (ioc[0].addr, ioc[0].count, ioc.as_ptr(), ioc.len());
        let [result, compare] = [&self.atomic.result, &self.atomic.compare]
            .map(|buffer| buffer.as_ref().map(|buffer| self.elements(buffer)));
        match (self.form, result, compare) {
            (Form::Plain, None, _) => call!(
                node,
                atomic.write(buf, count, desc, peer, offset, key, datatype, op, context)
            ),
            (Form::Vector, None, _) => call!(
                node,
                atomic.writev(iov, descs, parts, peer, offset, key, datatype, op, context)
            ),
            (Form::Msg, None, _) => call!(node, atomic.writemsg(&msg, flags)),
            (Form::Inject, None, _) => call!(
                node,
                atomic.inject(buf, count, peer, offset, key, datatype, op)
            ),
            (Form::Plain, Some(old), None) => call!(
                node,
                atomic.readwrite(
                    buf, count, desc, old.addr, desc, peer, offset, key, datatype, op, context
                )
            ),
            (Form::Vector, Some(mut old), None) => call!(
                node,
                atomic.readwritev(
                    iov, descs, parts, &mut old, descs, 1, peer, offset, key, datatype, op, context
                )
            ),
            (Form::Msg, Some(mut old), None) => {
                call!(node, atomic.readwritemsg(&msg, &mut old, descs, 1, flags))
            }
            (Form::Plain, Some(old), Some(with)) => call!(
                node,
                atomic.compwrite(
                    buf, count, desc, with.addr, desc, old.addr, desc, peer, offset, key, datatype,
                    op, context
                )
            ),
            (Form::Vector, Some(mut old), Some(with)) => call!(
                node,
                atomic.compwritev(
                    iov, descs, parts, &with, descs, 1, &mut old, descs, 1, peer, offset, key,
                    datatype, op, context
                )
            ),
            (Form::Msg, Some(mut old), Some(with)) => call!(
                node,
                atomic.compwritemsg(&msg, &with, descs, 1, &mut old, descs, 1, flags)
            ),
            (Form::Inject, Some(_), _) => panic!("a fetching atomic has no inject form"),
        }
    }
}
