//! Untagged messages: `fi_msg(3)`.

use std::ptr::null_mut;

use libfabric_sys::*;
use uet_regmap::descriptor::{RxDescriptor, TxDescriptor, TxOpcode};

use super::transfer::{Form, Post, run};
use super::{Descs, Ep, In, NONE, Out};
use crate::abi::input;
use crate::error::Result;
use crate::table::Table;

/// # Safety
/// As for `fi_sendmsg`.
#[inline]
pub unsafe fn send(ep: Ep, msg: &fi_msg, form: Form) -> Result<()> {
    let descriptor = TxDescriptor {
        opcode: TxOpcode::SEND,
        cookie: msg.context as u64,
        data: msg.data,
        ..Default::default()
    };
    // SAFETY: the caller's promise.
    unsafe {
        Post::begin(ep, FI_MSG | FI_SEND)?.transmit_iovecs(
            descriptor,
            msg.addr,
            buffers!(msg),
            form,
        )
    }
}

/// # Safety
/// As for `fi_recvmsg`.
#[inline]
pub unsafe fn receive(ep: Ep, msg: &fi_msg, form: Form) -> Result<()> {
    let descriptor = RxDescriptor {
        cookie: msg.context as u64,
        ..Default::default()
    };
    // SAFETY: the caller's promise.
    unsafe { Post::begin(ep, FI_MSG | FI_RECV)?.receive(descriptor, msg.addr, buffers!(msg), form) }
}

#[inline]
fn message(
    iov: *const iovec,
    desc: Descs,
    iov_count: usize,
    addr: fi_addr_t,
    data: u64,
    context: Out,
) -> fi_msg {
    fi_msg {
        msg_iov: iov,
        desc,
        iov_count,
        addr,
        context,
        data,
    }
}

pub static OPS: Table<fi_ops_msg> = Table::new(fi_ops_msg {
    size: size_of::<fi_ops_msg>(),
    recv: Some(recv),
    recvv: Some(recvv),
    recvmsg: Some(recvmsg),
    send: Some(send_one),
    sendv: Some(sendv),
    sendmsg: Some(sendmsg),
    inject: Some(inject),
    senddata: Some(senddata),
    injectdata: Some(injectdata),
});

entry_points! {
    recv(ep: Ep, buf: Out, len: usize, desc: Out, from: fi_addr_t, context: Out) =>
        receive(ep, &message(&run(buf, len), &mut { desc }, 1, from, 0, context), Form::Plain(0));
    recvv(ep: Ep, iov: *const iovec, desc: Descs, count: usize, from: fi_addr_t, context: Out) =>
        receive(ep, &message(iov, desc, count, from, 0, context), Form::Plain(0));
    recvmsg(ep: Ep, msg: *const fi_msg, flags: u64) =>
        receive(ep, input(msg)?, Form::Flagged(flags));
    send_one(ep: Ep, buf: In, len: usize, desc: Out, to: fi_addr_t, context: Out) =>
        send(ep, &message(&run(buf, len), &mut { desc }, 1, to, 0, context), Form::Plain(0));
    sendv(ep: Ep, iov: *const iovec, desc: Descs, count: usize, to: fi_addr_t, context: Out) =>
        send(ep, &message(iov, desc, count, to, 0, context), Form::Plain(0));
    sendmsg(ep: Ep, msg: *const fi_msg, flags: u64) =>
        send(ep, input(msg)?, Form::Flagged(flags));
    senddata(ep: Ep, buf: In, len: usize, desc: Out, data: u64, to: fi_addr_t, context: Out) =>
        send(ep, &message(&run(buf, len), &mut { desc }, 1, to, data, context), Form::PLAIN_DATA);
    inject(ep: Ep, buf: In, len: usize, to: fi_addr_t) =>
        send(ep, &message(&run(buf, len), NONE, 1, to, 0, null_mut()), Form::Inject(0));
    injectdata(ep: Ep, buf: In, len: usize, data: u64, to: fi_addr_t) =>
        send(ep, &message(&run(buf, len), NONE, 1, to, data, null_mut()), Form::INJECT_DATA);
}
