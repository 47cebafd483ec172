//! An endpoint: an address, and once enabled, a transmit and a receive ring.

use std::sync::{Arc, OnceLock};

use uet_regmap::address::EndpointAddress;
use uet_regmap::admin::{
    Access, AddEndpointJob, AdminOpcode, CreateEndpoint, EnableEndpoint, EndpointCounters,
    EndpointFlags, EndpointKind, EndpointRole, Placement, SetMultiRecvMinimum, StopSharingMemory,
    TrafficClass,
};
use uet_regmap::ids::{CqId, Doorbell, EndpointId, JobId};
use uet_regmap::registers::Capabilities;
use uet_regmap::ring::{self, MAX_ENTRIES, MIN_UNITS, RingSpec};
use uet_regmap::status::Status;

use crate::address_vector::AddressVector;
use crate::bus::DmaMemory;
use crate::completion_queue::CompletionQueue;
use crate::context::Context;
use crate::error::{Error, Result};
use crate::object::Object;
use crate::post::{RxRing, TxRing};
use crate::work_ring::{Side, WorkRing};

/// What an endpoint shares with its rings.
pub(crate) struct Shared {
    /// With the rings' memory, indexed by [`Side`].
    pub object: Object<EndpointId, [DmaMemory; 2]>,
    /// Stands in for a missing queue where the driver needs every completion.
    sink: OnceLock<CompletionQueue>,
}

impl Shared {
    fn close(&self) -> Result<()> {
        if self.object.check_open().is_err() {
            return Ok(());
        }
        self.object.close()?;
        if let Some(tracker) = self.object.context.tracker() {
            tracker.forget_endpoint(self.object.id);
        }
        Ok(())
    }

    /// The queue to name to the device where the caller named `cq`.
    fn queue(&self, cq: CqId) -> Result<CqId> {
        let context = &self.object.context;
        if !cq.is_none() || context.tracker().is_none() {
            return Ok(cq);
        }
        if let Some(sink) = self.sink.get() {
            return Ok(sink.id());
        }
        let sink = CompletionQueue::sink(context)?;
        Ok(self.sink.get_or_init(|| sink).id())
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        // The object deals with a failure when it is dropped.
        let _ = self.close();
    }
}

/// What an endpoint is made with.
#[derive(Clone, Copy, Debug, Default)]
pub struct EndpointSpec {
    pub kind: EndpointKind,
    /// Which of `port`, `pid` and `index` count.
    pub placement: Placement,
    pub port: u16,
    pub pid: u16,
    pub index: u16,
    /// As in [`CreateEndpoint`].
    pub role: EndpointRole,
    pub parent: EndpointId,
    pub indices: u16,
    /// Ring sizes in units of 64 bytes, rounded to what a ring can have.
    pub tx_units: u32,
    pub rx_units: u32,
}

/// What an endpoint is enabled with; see [`EnableEndpoint`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Bindings {
    pub tx_cq: CqId,
    pub rx_cq: CqId,
    pub counters: EndpointCounters,
    pub flags: EndpointFlags,
    pub access: Access,
    pub class: TrafficClass,
    pub shared_receive: EndpointId,
}

/// It is destroyed by [`Self::close`], or once it and both its rings have been dropped.
pub struct Endpoint {
    shared: Arc<Shared>,
    address: EndpointAddress,
    units: [u32; 2],
    doorbells: [Doorbell; 2],
}

impl Endpoint {
    pub fn create(context: &Arc<Context>, spec: &EndpointSpec) -> Result<Self> {
        // A device of ABI 1.0 would not read the role.
        if spec.role != EndpointRole::WHOLE
            && !(context.device().capabilities()).contains(Capabilities::ENDPOINT_ROLES)
        {
            let (opcode, status) = (AdminOpcode::CREATE_ENDPOINT, Status::UNSUPPORTED);
            return Err(Error::Command { opcode, status });
        }
        let units = [spec.tx_units, spec.rx_units]
            .map(|units| units.clamp(MIN_UNITS, MAX_ENTRIES).next_power_of_two());
        let allocate = |entries| {
            let memory = context.device().allocate(ring::work_ring_size(entries))?;
            Result::Ok((
                RingSpec {
                    address: memory.device_address,
                    entries,
                    reserved: 0,
                },
                memory,
            ))
        };
        let (tx, tx_memory) = allocate(units[Side::Transmit as usize])?;
        let (rx, rx_memory) = allocate(units[Side::Receive as usize])?;
        let command = CreateEndpoint {
            tx,
            rx,
            kind: spec.kind,
            placement: spec.placement,
            port: spec.port,
            pid: spec.pid,
            index: spec.index,
            parent: spec.parent,
            indices: spec.indices,
            role: spec.role,
            reserved: 0,
        };
        let (object, reply) =
            Object::create(context, &command, [tx_memory, rx_memory], EndpointId)?;
        Ok(Self {
            shared: Arc::new(Shared {
                object,
                sink: OnceLock::new(),
            }),
            address: reply.address,
            units,
            doorbells: context.doorbells(&reply)?,
        })
    }

    pub fn id(&self) -> EndpointId {
        self.shared.object.id
    }

    pub fn address(&self) -> EndpointAddress {
        self.address
    }

    /// Adds a job that the context holds. The first is the job of transfers that name none.
    pub fn add_job(&self, job: JobId) -> Result<()> {
        self.shared
            .object
            .call(&AddEndpointJob {
                endpoint: self.id(),
                job,
            })
            .map(drop)
    }

    /// Starts an endpoint that has a job. The device allows this once.
    pub fn enable(&self, av: &Arc<AddressVector>, bindings: &Bindings) -> Result<(TxRing, RxRing)> {
        let cqs = self.bind(av, bindings)?;
        let ring = |side| {
            let (units, doorbell) = (self.units[side as usize], self.doorbells[side as usize]);
            WorkRing::new(
                Arc::clone(&self.shared),
                (side, cqs[side as usize]),
                units,
                doorbell,
            )
        };
        Ok((
            TxRing::new(ring(Side::Transmit), Arc::clone(av)),
            RxRing::new(ring(Side::Receive)),
        ))
    }

    /// Gives a running endpoint more counters: `bindings` differ from those that it has in nothing
    /// else. A device of ABI 1.0 fails this with BAD_STATE.
    pub fn add_counters(&self, av: &AddressVector, bindings: &Bindings) -> Result<()> {
        self.bind(av, bindings).map(drop)
    }

    /// Gives running shared receives, whose ring is `ring`, another address vector and queue.
    pub fn rebind(&self, ring: &mut RxRing, av: &AddressVector, rx_cq: CqId) -> Result<()> {
        ring.flush();
        let bindings = Bindings {
            rx_cq,
            ..Bindings::default()
        };
        ring.report_to(self.bind(av, &bindings)?[Side::Receive as usize]);
        Ok(())
    }

    /// Returns the queues that the device was given, indexed by [`Side`].
    fn bind(&self, av: &AddressVector, bindings: &Bindings) -> Result<[CqId; 2]> {
        let Bindings {
            tx_cq,
            rx_cq,
            counters,
            flags,
            access,
            class,
            shared_receive,
        } = *bindings;
        let cqs = [self.shared.queue(tx_cq)?, self.shared.queue(rx_cq)?];
        self.shared.object.call(&EnableEndpoint {
            endpoint: self.id(),
            av: av.id(),
            tx_cq: cqs[Side::Transmit as usize],
            rx_cq: cqs[Side::Receive as usize],
            counters,
            flags,
            access,
            traffic_class: class,
            reserved: [0; 2],
            shared_receive,
        })?;
        Ok(cqs)
    }

    /// Sets the free space below which a multi-receive buffer is released.
    pub fn set_multi_recv_minimum(&self, minimum: u64) -> Result<()> {
        self.shared
            .object
            .call(&SetMultiRecvMinimum {
                endpoint: self.id(),
                reserved: 0,
                minimum,
            })
            .map(drop)
    }

    /// Keeps its port off shared memory. The device must have that capability.
    pub fn stop_sharing_memory(&self) -> Result<()> {
        let endpoint = self.id();
        (self.shared.object.call(&StopSharingMemory { endpoint })).map(drop)
    }

    /// Ends its operations with no completion; their buffers are free again.
    /// Fails with BUSY while a region is bound to the endpoint.
    pub fn close(&self) -> Result<()> {
        self.shared.close()
    }
}
