//! The stages that use an endpoint, which sends to itself.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use uet_regmap::address::AvRef;
use uet_regmap::admin::{Access, TestInterrupt};
use uet_regmap::completion::Completion;
use uet_regmap::descriptor::{
    RxDescriptor, RxFlags, RxOpcode, Segment, TxDescriptor, TxFlags, TxOpcode,
};
use uet_regmap::ids::{ContextId, JobId, MemoryKey};
use uet_regmap::status::{Refusal, Status};

use super::dma::Buffer;
use super::{Fault, Outcome, compare, pattern, within};
use crate::{
    AddressVector, Bindings, Body, CompletionQueue, Context, Device, Endpoint, EndpointSpec,
    JobHold, Peer, Region, RegionSpec, RxRing, TxRing, Waiter,
};

/// Several packets at any MTU, and not a whole number of them.
const LONG: usize = 40_001;
const TAG: u64 = 0x5E1F_7E57;
const COOKIE: u64 = 0xC00C_1E00_C00C_1E00;

/// Fields are dropped in order, so the device lets go of the buffers before they are freed.
pub(super) struct Loopback {
    regions: Vec<Region>,
    tx: TxRing,
    rx: RxRing,
    endpoint: Endpoint,
    tx_cq: CompletionQueue,
    rx_cq: CompletionQueue,
    av: Arc<AddressVector>,
    context: Arc<Context>,
    buffers: Vec<Buffer>,
    myself: AvRef,
    timeout: Duration,
}

fn field<T: PartialEq + Debug>(name: &str, expected: T, actual: T) -> Outcome {
    if expected == actual {
        return Ok(());
    }
    Err(Fault::mismatch(
        format!("Completion.{name}"),
        format!("{expected:?}"),
        format!("{actual:?}"),
    ))
}

fn next(context: &Context, cq: &mut CompletionQueue, timeout: Duration) -> Outcome<Completion> {
    let found = within(context.bus(), timeout, || {
        Ok(context.check().map(|()| cq.pop())?)
    })?;
    let completion =
        found.ok_or_else(|| Fault::mismatch("Completion.phase", "a new entry", "none"))?;
    field("cookie", COOKIE, completion.cookie)?;
    Ok(completion)
}

impl Loopback {
    pub fn create(device: &Arc<Device>, timeout: Duration) -> Outcome<Self> {
        let context = Context::create(device)?;
        let job = JobHold::take(&context, device.default_job())?;
        let tx_cq = CompletionQueue::create(&context, 0, false)?;
        let rx_cq = CompletionQueue::create(&context, 0, true)?;
        let av = AddressVector::create(&context)?;
        let endpoint = Endpoint::create(&context, &EndpointSpec::default())?;
        endpoint.add_job(job.job())?;
        let bindings = Bindings {
            tx_cq: tx_cq.id(),
            rx_cq: rx_cq.id(),
            access: Access::all(),
            ..Bindings::default()
        };
        let (tx, rx) = endpoint.enable(&av, &bindings)?;
        let myself = av.insert(&Peer {
            address: endpoint.address(),
            job: JobId::UNSPECIFIED,
            absolute: false,
            features: Default::default(),
        })?;
        let (regions, buffers) = Default::default();
        Ok(Self {
            regions,
            tx,
            rx,
            endpoint,
            tx_cq,
            rx_cq,
            av,
            context,
            buffers,
            myself,
            timeout,
        })
    }

    /// A peek needs no buffer and no link: only a doorbell, a fetch and a completion.
    pub fn doorbell(&mut self) -> Outcome {
        self.receive(RxOpcode::PEEK, &[])?;
        let fetched = || Ok(Some(self.rx.progress()).filter(|(rung, fetched)| rung == fetched));
        if within(self.context.bus(), self.timeout, fetched)?.is_none() {
            self.context.check()?;
            let (rung, fetched) = self.rx.progress();
            return Err(Fault::mismatch(
                "RingHeader.fetched after the receive doorbell",
                rung,
                fetched,
            ));
        }
        field("status", Status::NO_MESSAGE, self.received()?.status)
    }

    pub fn interrupt(&mut self) -> Outcome {
        self.rx_cq.arm();
        let vector = Waiter::vector(self.rx_cq.waiter().map(Arc::as_ref));
        self.context
            .device()
            .call(ContextId::NONE, &TestInterrupt { vector })?;
        self.await_interrupt("TEST_INTERRUPT")?;

        self.rx_cq.arm();
        self.receive(RxOpcode::PEEK, &[])?;
        self.await_interrupt("a completion on an armed queue")?;
        self.received().map(drop)
    }

    pub fn send(&mut self) -> Outcome {
        for (seed, length, inline) in [(4, 8, true), (5, LONG, false)] {
            let data = pattern(seed, length);
            let (source, target) = (self.buffer(data.clone()), self.buffer(vec![0; length]));
            self.receive(RxOpcode::RECEIVE, &[target])?;
            let body = if inline {
                Body::Inline(&[&data])
            } else {
                Body::Segments(&[source])
            };
            field(
                "status",
                Status::OK,
                self.transmit(TxOpcode::TAGGED_SEND, TAG, body)?.status,
            )?;
            let completion = self.received()?;
            field("status", Status::OK, completion.status)?;
            field("tag", TAG, completion.tag)?;
            field("length", length, completion.length as usize)?;
            self.expect("the received message", target, &data)?;
        }
        Ok(())
    }

    pub fn rma(&mut self) -> Outcome {
        let (key, data) = (1, pattern(6, LONG));
        let region = self.region(key, Access::all(), vec![0; LONG])?;
        let (source, copy) = (self.buffer(data.clone()), self.buffer(vec![0; LONG]));
        for (opcode, local, changed, what) in [
            (TxOpcode::WRITE, source, region, "the region after a write"),
            (TxOpcode::READ, copy, copy, "the buffer after a read"),
        ] {
            field(
                "status",
                Status::OK,
                self.transmit(opcode, key, Body::Segments(&[local]))?.status,
            )?;
            self.expect(what, changed, &data)?;
        }
        Ok(())
    }

    pub fn refusals(&mut self) -> Outcome {
        let (read_only, writable, unknown, data) = (2, 3, 4, pattern(7, 64));
        let regions = [
            self.region(read_only, Access::REMOTE_READ, data.clone())?,
            self.region(writable, Access::all(), data.clone())?,
        ];
        for (key, length, refusal) in [
            (unknown, data.len(), Refusal::BAD_MKEY),
            (read_only, data.len(), Refusal::OP_VIOLATION),
            (writable, data.len() + 1, Refusal::BAD_ADDR),
        ] {
            let completion =
                self.transmit(TxOpcode::WRITE, key, Body::Inline(&[&pattern(8, length)]))?;
            field("status", Status::REFUSED, completion.status)?;
            field("return_code", refusal, Refusal(completion.return_code))?;
        }
        regions
            .into_iter()
            .try_for_each(|region| self.expect("a region after a refused write", region, &data))
    }

    pub fn close(&mut self) -> Outcome {
        self.regions.iter_mut().try_for_each(Region::close)?;
        self.endpoint.close()?;
        self.av.close()?;
        self.tx_cq.close()?;
        self.rx_cq.close()?;
        Ok(self.context.check()?)
    }

    fn buffer(&mut self, contents: Vec<u8>) -> Segment {
        let buffer = Buffer::new(contents);
        let segment = buffer.segment();
        self.buffers.push(buffer);
        segment
    }

    fn expect(&self, what: &str, segment: Segment, expected: &[u8]) -> Outcome {
        let mut buffers = self
            .buffers
            .iter()
            .filter(|buffer| buffer.segment() == segment);
        buffers.try_for_each(|buffer| compare(what, expected, &buffer.contents()))
    }

    fn region(&mut self, key: u64, access: Access, contents: Vec<u8>) -> Outcome<Segment> {
        let segment = self.buffer(contents);
        let spec = RegionSpec {
            key: MemoryKey(key),
            endpoint: self.endpoint.id(),
            access,
            ..RegionSpec::default()
        };
        // SAFETY: the buffer outlives the region.
        self.regions
            .push(unsafe { Region::create(&self.context, &spec, &[segment]) }?);
        Ok(segment)
    }

    fn receive(&mut self, opcode: RxOpcode, segments: &[Segment]) -> Outcome {
        let descriptor = RxDescriptor {
            opcode,
            flags: RxFlags::COMPLETION | RxFlags::TAGGED,
            job: JobId::UNSPECIFIED,
            cookie: COOKIE,
            tag: TAG,
            ..RxDescriptor::default()
        };
        // SAFETY: the buffers outlive the endpoint.
        Ok(unsafe { self.rx.post(descriptor, segments, false) }?)
    }

    fn received(&mut self) -> Outcome<Completion> {
        next(&self.context, &mut self.rx_cq, self.timeout)
    }

    fn transmit(&mut self, opcode: TxOpcode, match_bits: u64, body: Body) -> Outcome<Completion> {
        let descriptor = TxDescriptor {
            opcode,
            flags: TxFlags::COMPLETION,
            cookie: COOKIE,
            peer: self.myself,
            match_bits,
            ..TxDescriptor::default()
        };
        // SAFETY: the buffers outlive the endpoint.
        unsafe { self.tx.post(descriptor, body, false) }?;
        next(&self.context, &mut self.tx_cq, self.timeout)
    }

    fn await_interrupt(&self, cause: &str) -> Outcome {
        let waiter = self.rx_cq.waiter().map(Arc::as_ref);
        let raised = within(self.context.bus(), self.timeout, || {
            Ok(waiter.filter(|waiter| waiter.is_raised()))
        })?;
        let place = format!("vector {} after {cause}", Waiter::vector(waiter).0);
        raised
            .map(drop)
            .ok_or_else(|| Fault::mismatch(place, "an interrupt", "none"))
    }
}
