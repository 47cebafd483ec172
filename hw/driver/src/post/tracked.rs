//! Posting on a bus where the driver tracks operations. The ring has room.

use std::io::ErrorKind;
use std::sync::Arc;

use uet_regmap::completion::CompletionKind;
use uet_regmap::descriptor::{
    RxDescriptor, RxFlags, RxOpcode, Segment, TxDescriptor, TxFlags, TxOpcode,
};
use uet_sys::heap;
use zerocopy::IntoBytes;

use super::Body;
use crate::device::Device;
use crate::error::{Error, Result};
use crate::tracker::Operation;
use crate::work_ring::WorkRing;

/// Whether an operation holds no buffer, and nobody waits for it or could tell it by its cookie.
#[inline]
pub(super) fn is_anonymous(descriptor: &TxDescriptor) -> bool {
    descriptor.flags & (TxFlags::INLINE | TxFlags::COMPLETION) == TxFlags::INLINE
        && descriptor.cookie == 0
        && descriptor.trigger.counter.is_none()
        && descriptor.opcode != TxOpcode::FETCH_ATOMIC
}

#[inline(never)]
pub(super) fn push_transmit(
    ring: &mut WorkRing,
    mut descriptor: TxDescriptor,
    body: Body,
    more: bool,
) -> Result<()> {
    let operation = Operation {
        endpoint: ring.endpoint(),
        cookie: descriptor.cookie,
        cq: ring.cq,
        kind: match descriptor.opcode {
            TxOpcode::WRITE => CompletionKind::WRITE,
            TxOpcode::READ => CompletionKind::READ,
            TxOpcode::ATOMIC => CompletionKind::ATOMIC,
            TxOpcode::FETCH_ATOMIC => CompletionKind::FETCH_ATOMIC,
            _ => CompletionKind::SEND,
        },
        tagged: descriptor.opcode == TxOpcode::TAGGED_SEND
            || descriptor.flags.contains(TxFlags::TAGGED),
        reported: descriptor.flags.contains(TxFlags::COMPLETION),
        cancellable: !descriptor.trigger.counter.is_none(),
        trigger: descriptor.trigger.counter,
        ..Operation::default()
    };
    let (cookie, segments) = begin(ring, operation, |operation, device| {
        if descriptor.opcode == TxOpcode::FETCH_ATOMIC {
            descriptor.result = operation.map(device, &[descriptor.result], true)?[0];
        }
        match body {
            Body::Inline(_) => Ok(Default::default()),
            Body::Segments(buffers) => {
                operation.map(device, buffers, descriptor.opcode == TxOpcode::READ)
            }
        }
    })?;
    descriptor.cookie = cookie;
    descriptor.flags |= TxFlags::COMPLETION;
    match body {
        Body::Inline(pieces) => ring.push(descriptor.as_bytes(), pieces, more),
        Body::Segments(_) => ring.push(descriptor.as_bytes(), &[segments.as_bytes()], more),
    }
    Ok(())
}

#[inline(never)]
pub(super) fn push_receive(
    ring: &mut WorkRing,
    mut descriptor: RxDescriptor,
    buffers: &[Segment],
    more: bool,
) -> Result<()> {
    if descriptor.opcode == RxOpcode::CANCEL {
        push_cancel(ring, descriptor);
        return Ok(());
    }
    let operation = Operation {
        endpoint: ring.endpoint(),
        cookie: descriptor.cookie,
        cq: ring.cq,
        kind: CompletionKind::RECEIVE,
        tagged: descriptor.flags.contains(RxFlags::TAGGED),
        reported: descriptor.flags.contains(RxFlags::COMPLETION),
        multi: descriptor.flags.contains(RxFlags::MULTI),
        cancellable: true,
        trigger: descriptor.trigger.counter,
        ..Operation::default()
    };
    let (cookie, segments) = begin(ring, operation, |operation, device| {
        operation.map(device, buffers, true)
    })?;
    descriptor.cookie = cookie;
    descriptor.flags |= RxFlags::COMPLETION;
    ring.push(descriptor.as_bytes(), &[segments.as_bytes()], more);
    Ok(())
}

fn push_cancel(ring: &mut WorkRing, descriptor: RxDescriptor) {
    let own_cookie = ring.context().tracker().and_then(|tracker| {
        tracker.reap();
        tracker.cancel(ring.endpoint(), descriptor.cookie)
    });
    if let Some(cookie) = own_cookie {
        ring.push(
            RxDescriptor {
                cookie,
                ..descriptor
            }
            .as_bytes(),
            &[],
            false,
        );
    }
}

/// Lets `map` map the operation's buffers, and returns its cookie with the result.
fn begin<T>(
    ring: &mut WorkRing,
    mut operation: Operation,
    map: impl FnOnce(&mut Operation, &Arc<Device>) -> Result<T>,
) -> Result<(u64, T)> {
    let context = ring.context();
    let tracker = context
        .tracker()
        .ok_or(Error::Invalid("the bus tracks no operations"))?;
    tracker.reap();
    if !heap::recover() && !heap::admits(tracker.operations(), || false) {
        ring.flush();
        return Err(Error::Again);
    }
    match map(&mut operation, context.device()) {
        Ok(mapped) => Ok((tracker.begin(operation), mapped)),
        Err(Error::Bus { cause, .. })
            if cause.kind() == ErrorKind::OutOfMemory && tracker.will_unmap() =>
        {
            ring.flush();
            Err(Error::Again)
        }
        Err(error) => Err(error),
    }
}
