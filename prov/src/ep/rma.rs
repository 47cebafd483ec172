//! Remote reads and writes: `fi_rma(3)`.

use std::ptr::null_mut;

use libfabric_sys::*;
use uet_regmap::descriptor::{Segment, TxDescriptor, TxOpcode};

use super::transfer::{Form, Post, Segments, run, total_length};
use super::{Descs, Ep, In, NONE, Out};
use crate::abi::{self, input};
use crate::error::Result;
use crate::info::limits;
use crate::table::Table;

/// The one remote range of an operation. An operation on no bytes may name none.
///
/// # Safety
/// `ranges` is NULL or has `count` elements.
#[inline]
pub unsafe fn only_range<Range: Copy + Default>(
    ranges: *const Range,
    count: usize,
) -> Result<Range> {
    ensure!(
        count <= limits::REMOTE_IOVECS,
        FI_EINVAL,
        "{count} remote ranges are above rma_iov_limit"
    );
    // SAFETY: the caller's promise.
    Ok(unsafe { abi::array(ranges, count) }?
        .first()
        .copied()
        .unwrap_or_default())
}

/// The local buffers set the length, so they must not reach past the remote range.
#[inline]
pub fn check_fit(segments: &[Segment], remote: usize) -> Result<()> {
    let local = total_length(segments);
    ensure!(
        local <= remote,
        FI_EINVAL,
        "the local buffers have {local} bytes, and the remote range {remote}"
    );
    Ok(())
}

/// # Safety
/// As for `fi_readmsg` and `fi_writemsg`.
#[inline]
pub unsafe fn access(ep: Ep, opcode: TxOpcode, msg: &fi_msg_rma, form: Form) -> Result<()> {
    let direction = if opcode == TxOpcode::READ {
        FI_READ
    } else {
        FI_WRITE
    };
    let mut segments = Segments::new();
    // SAFETY: the caller's promise.
    unsafe {
        let post = Post::begin(ep, FI_RMA | direction)?;
        let remote = only_range(msg.rma_iov, msg.rma_iov_count)?;
        post.describe(buffers!(msg), |run| *run, &mut segments)?;
        check_fit(&segments, remote.len)?;
        let descriptor = TxDescriptor {
            opcode,
            cookie: msg.context as u64,
            match_bits: remote.key,
            remote_address: remote.addr,
            data: msg.data,
            ..Default::default()
        };
        post.transmit(descriptor, msg.addr, &segments, form)
    }
}

/// The calls that take no `fi_msg_rma`. `words` are the peer, the address, the key and the data.
#[inline]
unsafe fn simple(
    ep: Ep,
    opcode: TxOpcode,
    (msg_iov, desc, iov_count): (*const iovec, Descs, usize),
    [peer, addr, key, data]: [u64; 4],
    context: Out,
    form: Form,
) -> Result<()> {
    let rma_iov = &fi_rma_iov {
        addr,
        len: usize::MAX,
        key,
    };
    let msg = fi_msg_rma {
        msg_iov,
        desc,
        iov_count,
        addr: peer,
        rma_iov,
        rma_iov_count: 1,
        context,
        data,
    };
    // SAFETY: the caller's promise.
    unsafe { access(ep, opcode, &msg, form) }
}

pub static OPS: Table<fi_ops_rma> = Table::new(fi_ops_rma {
    size: size_of::<fi_ops_rma>(),
    read: Some(read),
    readv: Some(readv),
    readmsg: Some(readmsg),
    write: Some(write),
    writev: Some(writev),
    writemsg: Some(writemsg),
    inject: Some(inject),
    writedata: Some(writedata),
    injectdata: Some(injectdata),
});

entry_points! {
    read(ep: Ep, buf: Out, len: usize, desc: Out, peer: u64, addr: u64, key: u64, context: Out) =>
        simple(ep, TxOpcode::READ, (&run(buf, len), &mut { desc }, 1), [peer, addr, key, 0],
            context, Form::Plain(0));
    readv(ep: Ep, iov: *const iovec, desc: Descs, count: usize, peer: u64, addr: u64, key: u64,
        context: Out) =>
        simple(ep, TxOpcode::READ, (iov, desc, count), [peer, addr, key, 0], context,
            Form::Plain(0));
    readmsg(ep: Ep, msg: *const fi_msg_rma, flags: u64) =>
        access(ep, TxOpcode::READ, input(msg)?, Form::Flagged(flags));
    write(ep: Ep, buf: In, len: usize, desc: Out, peer: u64, addr: u64, key: u64, context: Out) =>
        simple(ep, TxOpcode::WRITE, (&run(buf, len), &mut { desc }, 1), [peer, addr, key, 0],
            context, Form::Plain(0));
    writev(ep: Ep, iov: *const iovec, desc: Descs, count: usize, peer: u64, addr: u64, key: u64,
        context: Out) =>
        simple(ep, TxOpcode::WRITE, (iov, desc, count), [peer, addr, key, 0], context,
            Form::Plain(0));
    writemsg(ep: Ep, msg: *const fi_msg_rma, flags: u64) =>
        access(ep, TxOpcode::WRITE, input(msg)?, Form::Flagged(flags));
    writedata(ep: Ep, buf: In, len: usize, desc: Out, data: u64, peer: u64, addr: u64, key: u64,
        context: Out) =>
        simple(ep, TxOpcode::WRITE, (&run(buf, len), &mut { desc }, 1), [peer, addr, key, data],
            context, Form::PLAIN_DATA);
    inject(ep: Ep, buf: In, len: usize, peer: u64, addr: u64, key: u64) =>
        simple(ep, TxOpcode::WRITE, (&run(buf, len), NONE, 1), [peer, addr, key, 0], null_mut(),
            Form::Inject(0));
    injectdata(ep: Ep, buf: In, len: usize, data: u64, peer: u64, addr: u64, key: u64) =>
        simple(ep, TxOpcode::WRITE, (&run(buf, len), NONE, 1), [peer, addr, key, data], null_mut(),
            Form::INJECT_DATA);
}
