//! Atomics: `fi_atomic(3)`.

use std::ffi::c_int;
use std::ptr::null_mut;
use std::sync::Arc;

use libfabric_sys::*;
use uet_regmap::atomic::{AtomicOp, Datatype, MAX_ELEMENT};
use uet_regmap::descriptor::{Segment, TxDescriptor, TxOpcode};

use super::transfer::{Buffers, Form, Post, Segments, run};
use super::{Descs, Ep, Handle, In, NONE, Out, rma};
use crate::abi::{self, guard, input};
use crate::domain::Domain;
use crate::error::{Errno, Result};
use crate::hmem::Memory;
use crate::info::limits;
use crate::object;
use crate::table::Table;

/// By `fi_op`.
const OPERATIONS: [AtomicOp; FI_DIFF as usize + 1] = {
    use AtomicOp as Op;
    [
        Op::MIN,
        Op::MAX,
        Op::SUM,
        Op::PROD,
        Op::LOR,
        Op::LAND,
        Op::BOR,
        Op::BAND,
        Op::LXOR,
        Op::BXOR,
        Op::READ,
        Op::WRITE,
        Op::CSWAP,
        Op::CSWAP_NE,
        Op::CSWAP_LE,
        Op::CSWAP_LT,
        Op::CSWAP_GE,
        Op::CSWAP_GT,
        Op::MSWAP,
        Op::DIFF,
    ]
};

/// By `fi_datatype`. UET has no 8-bit floats, which come next.
const DATATYPES: [Datatype; FI_BFLOAT16 as usize + 1] = {
    use Datatype as Type;
    [
        Type::I8,
        Type::U8,
        Type::I16,
        Type::U16,
        Type::I32,
        Type::U32,
        Type::I64,
        Type::U64,
        Type::FLOAT,
        Type::DOUBLE,
        Type::FLOAT_COMPLEX,
        Type::DOUBLE_COMPLEX,
        Type::LONG_DOUBLE,
        Type::LONG_DOUBLE_COMPLEX,
        Type::I128,
        Type::U128,
        Type::FP16,
        Type::BF16,
    ]
};

/// The three families of call, by the flag that `fi_query_atomic` takes for each.
const UPDATE: u64 = 0;
const FETCH: u64 = FI_FETCH_ATOMIC;
const COMPARE: u64 = FI_COMPARE_ATOMIC;

/// An operation that the device does, on a type that it has.
#[derive(Clone, Copy)]
struct Atomic {
    op: AtomicOp,
    datatype: Datatype,
    size: usize,
    /// The most elements in one call.
    count: usize,
}

impl Atomic {
    #[inline]
    fn new(datatype: fi_datatype, op: fi_op, family: u64) -> Option<Self> {
        let (op, datatype) = (
            *OPERATIONS.get(op as usize)?,
            *DATATYPES.get(datatype as usize)?,
        );
        let size = datatype.size()?;
        let (in_family, count) = match family {
            UPDATE => (!op.must_fetch(), limits::ATOMIC / size),
            _ => (op.compares() == (family == COMPARE), 1),
        };
        (in_family && op.supports(datatype)).then_some(Self {
            op,
            datatype,
            size,
            count,
        })
    }

    #[inline]
    fn of(msg: &fi_msg_atomic, family: u64) -> Result<Self> {
        let fi_msg_atomic { datatype, op, .. } = *msg;
        Self::new(datatype, op, family).ok_or_else(|| {
            errno!(
                FI_EOPNOTSUPP,
                "this call does not do fi_op {op} on fi_datatype {datatype}"
            )
        })
    }

    #[inline]
    unsafe fn segments(self, post: &Post, elements: Buffers<fi_ioc>) -> Result<Segments> {
        let bytes =
            |elements: &fi_ioc| run(elements.addr, elements.count.saturating_mul(self.size));
        let mut segments = Segments::new();
        // SAFETY: the caller's promise.
        unsafe { post.describe(elements, bytes, &mut segments) }?;
        Ok(segments)
    }

    /// The buffer of a fetching atomic's operand, compare value or result.
    #[inline]
    unsafe fn element(self, post: &Post, elements: Buffers<fi_ioc>) -> Result<Segment> {
        // SAFETY: the caller's promise.
        let mut segments = unsafe { self.segments(post, elements) }?;
        segments.retain(|segment| segment.length > 0);
        match *segments {
            [one] if one.length == self.size as u64 => Ok(one),
            [] => Err(errno!(
                FI_EINVAL,
                "a fetching atomic's buffer has no element"
            )),
            _ => Err(errno!(FI_EMSGSIZE, "a fetching atomic takes one element")),
        }
    }

    /// Also checks that `segments` fit the remote range.
    #[inline]
    unsafe fn descriptor(
        self,
        opcode: TxOpcode,
        msg: &fi_msg_atomic,
        segments: &[Segment],
    ) -> Result<TxDescriptor> {
        // SAFETY: the caller's promise.
        let remote = unsafe { rma::only_range(msg.rma_iov, msg.rma_iov_count) }?;
        rma::check_fit(segments, remote.count.saturating_mul(self.size))?;
        Ok(TxDescriptor {
            opcode,
            cookie: msg.context as u64,
            match_bits: remote.key,
            remote_address: remote.addr,
            data: msg.data,
            atomic_op: self.op,
            datatype: self.datatype,
            ..Default::default()
        })
    }
}

/// # Safety
/// As for `fi_atomicmsg`.
#[inline]
pub unsafe fn update(ep: Ep, msg: &fi_msg_atomic, form: Form) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe {
        let (post, atomic) = (
            Post::begin(ep, FI_ATOMIC | FI_WRITE)?,
            Atomic::of(msg, UPDATE)?,
        );
        let segments = atomic.segments(&post, buffers!(msg))?;
        post.transmit(
            atomic.descriptor(TxOpcode::ATOMIC, msg, &segments)?,
            msg.addr,
            &segments,
            form,
        )
    }
}

/// # Safety
/// As for `fi_fetch_atomicmsg`, or with `compare`, `fi_compare_atomicmsg`.
#[inline]
pub unsafe fn fetch(
    ep: Ep,
    msg: &fi_msg_atomic,
    compare: Option<&fi_msg_compare>,
    result: &fi_msg_fetch,
    form: Form,
) -> Result<()> {
    static NO_OPERAND: [u8; MAX_ELEMENT] = [0; _];
    // SAFETY: the caller's promise.
    unsafe {
        let post = Post::begin(ep, FI_ATOMIC | FI_READ)?;
        let atomic = Atomic::of(msg, if compare.is_some() { COMPARE } else { FETCH })?;
        let result = atomic.element(&post, buffers!(result))?;
        let mut body = Segments::new();
        body.push(match atomic.op {
            AtomicOp::READ => Memory::Host.segment(NO_OPERAND.as_ptr() as u64, result.length),
            _ => atomic.element(&post, buffers!(msg))?,
        });
        if let Some(compare) = compare {
            body.push(atomic.element(&post, buffers!(compare))?);
        }
        let descriptor = atomic.descriptor(TxOpcode::FETCH_ATOMIC, msg, &[result])?;
        post.transmit(
            TxDescriptor {
                result,
                ..descriptor
            },
            msg.addr,
            &body,
            form,
        )
    }
}

type Elements = (*const fi_ioc, Descs, usize);

#[inline]
fn ioc(addr: In, count: usize) -> fi_ioc {
    fi_ioc {
        addr: addr.cast_mut(),
        count,
    }
}

#[inline]
fn range(addr: u64, key: u64) -> fi_rma_ioc {
    fi_rma_ioc {
        addr,
        count: usize::MAX,
        key,
    }
}

#[inline]
fn message(
    (msg_iov, desc, iov_count): Elements,
    addr: fi_addr_t,
    rma_iov: &fi_rma_ioc,
    (datatype, op): (u32, u32),
    context: Out,
) -> fi_msg_atomic {
    fi_msg_atomic {
        msg_iov,
        desc,
        iov_count,
        addr,
        rma_iov,
        rma_iov_count: 1,
        datatype,
        op,
        context,
        data: 0,
    }
}

#[inline]
fn compared(msg_iov: *const fi_ioc, desc: Descs, iov_count: usize) -> fi_msg_compare {
    fi_msg_compare {
        msg_iov,
        desc,
        iov_count,
    }
}

#[inline]
fn fetched(iov: *const fi_ioc, desc: Descs, iov_count: usize) -> fi_msg_fetch {
    fi_msg_fetch {
        msg_iov: iov.cast_mut(),
        desc,
        iov_count,
    }
}

pub static OPS: Table<fi_ops_atomic> = Table::new(fi_ops_atomic {
    size: size_of::<fi_ops_atomic>(),
    write: Some(write),
    writev: Some(writev),
    writemsg: Some(writemsg),
    inject: Some(inject),
    readwrite: Some(readwrite),
    readwritev: Some(readwritev),
    readwritemsg: Some(readwritemsg),
    compwrite: Some(compwrite),
    compwritev: Some(compwritev),
    compwritemsg: Some(compwritemsg),
    writevalid: Some(valid::<UPDATE>),
    readwritevalid: Some(valid::<FETCH>),
    compwritevalid: Some(valid::<COMPARE>),
});

entry_points! {
    write(ep: Ep, buf: In, count: usize, desc: Out, peer: u64, addr: u64, key: u64,
        datatype: u32, op: u32, context: Out) =>
        update(ep, &message((&ioc(buf, count), &mut { desc }, 1), peer, &range(addr, key),
            (datatype, op), context), Form::Plain(0));
    writev(ep: Ep, iov: *const fi_ioc, desc: Descs, count: usize, peer: u64, addr: u64, key: u64,
        datatype: u32, op: u32, context: Out) =>
        update(ep, &message((iov, desc, count), peer, &range(addr, key), (datatype, op), context),
            Form::Plain(0));
    writemsg(ep: Ep, msg: *const fi_msg_atomic, flags: u64) =>
        update(ep, input(msg)?, Form::Flagged(flags));
    inject(ep: Ep, buf: In, count: usize, peer: u64, addr: u64, key: u64, datatype: u32, op: u32) =>
        update(ep, &message((&ioc(buf, count), NONE, 1), peer, &range(addr, key), (datatype, op),
            null_mut()), Form::Inject(0));

    readwrite(ep: Ep, buf: In, count: usize, desc: Out, result: Out, result_desc: Out,
        peer: u64, addr: u64, key: u64, datatype: u32, op: u32, context: Out) =>
        fetch(ep, &message((&ioc(buf, count), &mut { desc }, 1), peer, &range(addr, key),
            (datatype, op), context), None,
            &fetched(&ioc(result, count), &mut { result_desc }, 1), Form::Plain(0));
    readwritev(ep: Ep, iov: *const fi_ioc, desc: Descs, count: usize,
        results: *mut fi_ioc, result_desc: Descs, result_count: usize,
        peer: u64, addr: u64, key: u64, datatype: u32, op: u32, context: Out) =>
        fetch(ep, &message((iov, desc, count), peer, &range(addr, key), (datatype, op), context),
            None, &fetched(results, result_desc, result_count), Form::Plain(0));
    readwritemsg(ep: Ep, msg: *const fi_msg_atomic,
        results: *mut fi_ioc, result_desc: Descs, result_count: usize, flags: u64) =>
        fetch(ep, input(msg)?, None, &fetched(results, result_desc, result_count),
            Form::Flagged(flags));

    compwrite(ep: Ep, buf: In, count: usize, desc: Out, compare: In, compare_desc: Out,
        result: Out, result_desc: Out,
        peer: u64, addr: u64, key: u64, datatype: u32, op: u32, context: Out) =>
        fetch(ep, &message((&ioc(buf, count), &mut { desc }, 1), peer, &range(addr, key),
            (datatype, op), context),
            Some(&compared(&ioc(compare, count), &mut { compare_desc }, 1)),
            &fetched(&ioc(result, count), &mut { result_desc }, 1), Form::Plain(0));
    compwritev(ep: Ep, iov: *const fi_ioc, desc: Descs, count: usize,
        compares: *const fi_ioc, compare_desc: Descs, compare_count: usize,
        results: *mut fi_ioc, result_desc: Descs, result_count: usize,
        peer: u64, addr: u64, key: u64, datatype: u32, op: u32, context: Out) =>
        fetch(ep, &message((iov, desc, count), peer, &range(addr, key), (datatype, op), context),
            Some(&compared(compares, compare_desc, compare_count)),
            &fetched(results, result_desc, result_count), Form::Plain(0));
    compwritemsg(ep: Ep, msg: *const fi_msg_atomic,
        compares: *const fi_ioc, compare_desc: Descs, compare_count: usize,
        results: *mut fi_ioc, result_desc: Descs, result_count: usize, flags: u64) =>
        fetch(ep, input(msg)?, Some(&compared(compares, compare_desc, compare_count)),
            &fetched(results, result_desc, result_count), Form::Flagged(flags));
}

pub fn require_tagged(domain: &Domain) -> Result<()> {
    ensure!(
        domain.has_hpc,
        FI_EOPNOTSUPP,
        "this NIC has no atomics on tagged buffers"
    );
    Ok(())
}

/// MPIs ask about every pair, so a "no" is not logged.
unsafe extern "C" fn valid<const FAMILY: u64>(
    ep: Ep,
    datatype: fi_datatype,
    op: fi_op,
    count: *mut usize,
) -> c_int {
    // SAFETY: the endpoint and `count` are the caller's.
    guard(|| unsafe {
        let able = object::get::<Handle>(ep)?.endpoint.profile.is_reliable();
        let atomic = Atomic::new(datatype, op, FAMILY).filter(|_| able);
        abi::output(count, atomic.ok_or(Errno(FI_EOPNOTSUPP))?.count)
    })
}

pub unsafe extern "C" fn query(
    domain: *mut fid_domain,
    datatype: fi_datatype,
    op: fi_op,
    attr: *mut fi_atomic_attr,
    flags: u64,
) -> c_int {
    // SAFETY: the domain and the attributes are the caller's.
    guard(|| unsafe {
        let domain = object::get::<Arc<Domain>>(domain)?;
        if flags & FI_TAGGED != 0 {
            require_tagged(domain)?;
        }
        let flags = flags & !FI_TAGGED;
        ensure!(
            matches!(flags, UPDATE | FETCH | COMPARE),
            FI_EBADFLAGS,
            "fi_query_atomic takes FI_FETCH_ATOMIC or FI_COMPARE_ATOMIC"
        );
        let Atomic { count, size, .. } =
            Atomic::new(datatype, op, flags).ok_or(Errno(FI_EOPNOTSUPP))?;
        abi::output(attr, fi_atomic_attr { count, size })
    })
}
