//! Tagged messages: `fi_tagged(3)`.

use std::ptr::null_mut;

use libfabric_sys::*;
use uet_regmap::descriptor::{RxDescriptor, RxFlags, TxDescriptor, TxOpcode};

use super::transfer::{Form, Post, run};
use super::{Descs, Ep, In, NONE, Out};
use crate::abi::input;
use crate::error::Result;
use crate::table::Table;

/// # Safety
/// As for `fi_tsendmsg`.
#[inline(always)]
pub unsafe fn send(ep: Ep, msg: &fi_msg_tagged, form: Form) -> Result<()> {
    let descriptor = TxDescriptor {
        opcode: TxOpcode::TAGGED_SEND,
        cookie: msg.context as u64,
        match_bits: msg.tag,
        data: msg.data,
        ..Default::default()
    };
    // SAFETY: the caller's promise.
    unsafe {
        Post::begin(ep, FI_TAGGED | FI_SEND)?.transmit_iovecs(
            descriptor,
            msg.addr,
            buffers!(msg),
            form,
        )
    }
}

/// # Safety
/// As for `fi_trecvmsg`.
#[inline(always)]
pub unsafe fn receive(ep: Ep, msg: &fi_msg_tagged, form: Form) -> Result<()> {
    let descriptor = RxDescriptor {
        flags: RxFlags::TAGGED,
        cookie: msg.context as u64,
        tag: msg.tag,
        ignore: msg.ignore,
        ..Default::default()
    };
    // SAFETY: the caller's promise.
    unsafe {
        Post::begin(ep, FI_TAGGED | FI_RECV)?.receive(descriptor, msg.addr, buffers!(msg), form)
    }
}

/// The third of `words` is a receive's ignored bits, or a send's remote data.
#[inline]
fn message(
    iov: *const iovec,
    desc: Descs,
    iov_count: usize,
    words: [u64; 3],
    context: Out,
) -> fi_msg_tagged {
    let [addr, tag, extra] = words;
    fi_msg_tagged {
        msg_iov: iov,
        desc,
        iov_count,
        addr,
        tag,
        ignore: extra,
        context,
        data: extra,
    }
}

pub static OPS: Table<fi_ops_tagged> = Table::new(fi_ops_tagged {
    size: size_of::<fi_ops_tagged>(),
    recv: Some(trecv),
    recvv: Some(trecvv),
    recvmsg: Some(trecvmsg),
    send: Some(tsend),
    sendv: Some(tsendv),
    sendmsg: Some(tsendmsg),
    inject: Some(tinject),
    senddata: Some(tsenddata),
    injectdata: Some(tinjectdata),
});

entry_points! {
    trecv(ep: Ep, buf: Out, len: usize, desc: Out, from: u64, tag: u64, ignore: u64, context: Out) =>
        receive(ep, &message(&run(buf, len), &mut { desc }, 1, [from, tag, ignore], context),
            Form::Plain(0));
    trecvv(ep: Ep, iov: *const iovec, desc: Descs, count: usize, from: u64, tag: u64, ignore: u64,
        context: Out) =>
        receive(ep, &message(iov, desc, count, [from, tag, ignore], context), Form::Plain(0));
    trecvmsg(ep: Ep, msg: *const fi_msg_tagged, flags: u64) =>
        receive(ep, input(msg)?, Form::Flagged(flags));
    tsend(ep: Ep, buf: In, len: usize, desc: Out, to: u64, tag: u64, context: Out) =>
        send(ep, &message(&run(buf, len), &mut { desc }, 1, [to, tag, 0], context), Form::Plain(0));
    tsendv(ep: Ep, iov: *const iovec, desc: Descs, count: usize, to: u64, tag: u64, context: Out) =>
        send(ep, &message(iov, desc, count, [to, tag, 0], context), Form::Plain(0));
    tsendmsg(ep: Ep, msg: *const fi_msg_tagged, flags: u64) =>
        send(ep, input(msg)?, Form::Flagged(flags));
    tsenddata(ep: Ep, buf: In, len: usize, desc: Out, data: u64, to: u64, tag: u64, context: Out) =>
        send(ep, &message(&run(buf, len), &mut { desc }, 1, [to, tag, data], context),
            Form::PLAIN_DATA);
    tinject(ep: Ep, buf: In, len: usize, to: u64, tag: u64) =>
        send(ep, &message(&run(buf, len), NONE, 1, [to, tag, 0], null_mut()), Form::Inject(0));
    tinjectdata(ep: Ep, buf: In, len: usize, data: u64, to: u64, tag: u64) =>
        send(ep, &message(&run(buf, len), NONE, 1, [to, tag, data], null_mut()), Form::INJECT_DATA);
}
