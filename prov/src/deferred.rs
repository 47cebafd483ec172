//! Deferred work: operations that the device starts when a counter reaches a threshold.

use libfabric_sys::*;
use uet_regmap::admin::CounterOp;
use uet_regmap::descriptor::{Trigger, TxOpcode};
use uet_regmap::ids::CounterId;
use uet_regmap::status::Status;

use crate::abi::input;
use crate::counter::Counter;
use crate::domain::Domain;
use crate::ep::{Form, Handle, atomic, message, rma, tagged};
use crate::error::{Errno, Result};
use crate::object;

/// # Safety
/// Every pointer that `work` uses for its `op_type` is NULL or valid, and its buffers stay so.
pub unsafe fn queue(domain: &Domain, work: &fi_deferred_work) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe {
        let trigger = Trigger {
            threshold: work.threshold,
            counter: Counter::of(domain, work.triggering_cntr)?.device.id(),
            completion_counter: optional_counter(domain, work.completion_cntr)?,
        };
        let on = |ep: *mut fid_ep, flags: u64| {
            domain.owns(&object::get::<Handle>(ep)?.endpoint.domain)?;
            Result::Ok(Form::Deferred(flags, trigger, name(work)))
        };
        match work.op_type {
            FI_OP_RECV | FI_OP_SEND => {
                let op = input(work.op.msg)?;
                let post = if work.op_type == FI_OP_RECV {
                    message::receive
                } else {
                    message::send
                };
                post(op.ep, &op.msg, on(op.ep, op.flags)?)
            }
            FI_OP_TRECV | FI_OP_TSEND => {
                let op = input(work.op.tagged)?;
                let post = if work.op_type == FI_OP_TRECV {
                    tagged::receive
                } else {
                    tagged::send
                };
                post(op.ep, &op.msg, on(op.ep, op.flags)?)
            }
            FI_OP_READ | FI_OP_WRITE => {
                let op = input(work.op.rma)?;
                let opcode = if work.op_type == FI_OP_READ {
                    TxOpcode::READ
                } else {
                    TxOpcode::WRITE
                };
                rma::access(op.ep, opcode, &op.msg, on(op.ep, op.flags)?)
            }
            FI_OP_ATOMIC => {
                let op = input(work.op.atomic)?;
                atomic::update(op.ep, &op.msg, on(op.ep, op.flags)?)
            }
            FI_OP_FETCH_ATOMIC => {
                let op = input(work.op.fetch_atomic)?;
                atomic::fetch(op.ep, &op.msg, None, &op.fetch, on(op.ep, op.flags)?)
            }
            FI_OP_COMPARE_ATOMIC => {
                let op = input(work.op.compare_atomic)?;
                atomic::fetch(
                    op.ep,
                    &op.msg,
                    Some(&op.compare),
                    &op.fetch,
                    on(op.ep, op.flags)?,
                )
            }
            FI_OP_CNTR_SET => change_counter(domain, work, trigger, CounterOp::SET),
            FI_OP_CNTR_ADD => change_counter(domain, work, trigger, CounterOp::ADD),
            other => Err(errno!(FI_ENOSYS, "fi_deferred_work.op_type is {other}")),
        }
    }
}

unsafe fn change_counter(
    domain: &Domain,
    work: &fi_deferred_work,
    trigger: Trigger,
    change: CounterOp,
) -> Result<()> {
    ensure!(
        work.completion_cntr.is_null(),
        FI_EINVAL,
        "a change to a counter takes no completion_cntr"
    );
    // SAFETY: as for `queue`.
    unsafe {
        let op = input(work.op.cntr)?;
        Ok(Counter::of(domain, op.cntr)?.device.update_on(
            trigger,
            cookie(work)?,
            change,
            op.value,
        )?)
    }
}

/// # Safety
/// As for [`queue`].
pub unsafe fn cancel(domain: &Domain, work: &fi_deferred_work) -> Result<()> {
    // SAFETY: the caller's promise.
    let (counter, cookie) = unsafe { (Counter::of(domain, work.triggering_cntr)?, cookie(work)?) };
    match domain
        .context
        .drop_triggered(counter.device.id(), Some((cookie, name(work))))
    {
        Err(error) if error.status() == Status::NO_MESSAGE => Err(Errno(FI_ENOENT)),
        outcome => Ok(outcome?),
    }
}

/// Drops the work that waits for the `triggering_cntr` of `like`, or else all.
///
/// # Safety
/// That counter is NULL or open.
pub unsafe fn flush(domain: &Domain, like: Option<&fi_deferred_work>) -> Result<()> {
    // SAFETY: the caller's promise.
    let counter = like.map(|work| unsafe { optional_counter(domain, work.triggering_cntr) });
    Ok(domain
        .context
        .drop_triggered(counter.transpose()?.unwrap_or_default(), None)?)
}

unsafe fn optional_counter(domain: &Domain, counter: *mut fid_cntr) -> Result<CounterId> {
    match counter.is_null() {
        true => Ok(CounterId::NONE),
        // SAFETY: the counter is the caller's.
        false => Ok(unsafe { Counter::of(domain, counter) }?.device.id()),
    }
}

/// Contexts need not differ, but a request keeps its address until its work has ended.
fn name(work: &fi_deferred_work) -> u64 {
    std::ptr::from_ref(work) as u64
}

/// A transfer's context, else the work's name.
unsafe fn cookie(work: &fi_deferred_work) -> Result<u64> {
    // SAFETY: as for `queue`. The three atomic requests start alike.
    let context = unsafe {
        match work.op_type {
            FI_OP_RECV | FI_OP_SEND => input(work.op.msg)?.msg.context,
            FI_OP_TRECV | FI_OP_TSEND => input(work.op.tagged)?.msg.context,
            FI_OP_READ | FI_OP_WRITE => input(work.op.rma)?.msg.context,
            FI_OP_ATOMIC | FI_OP_FETCH_ATOMIC | FI_OP_COMPARE_ATOMIC => {
                input(work.op.atomic)?.msg.context
            }
            _ => return Ok(name(work)),
        }
    };
    Ok(context as u64)
}
