//! The endpoints and regions of one case.

use std::iter;
use std::net::SocketAddr;
use std::ops::Range;

use anyhow::{Result, ensure};
use uet_driver::{
    AddressVector, Bindings, CompletionQueue, EndpointSpec, Peer, Region, RegionSpec, RxRing,
    StaticBuffer, TxRing,
};
use uet_regmap::address::{AvRef, EndpointAddress};
use uet_regmap::admin::{Access, EndpointFlags, EndpointKind, JobScope};
use uet_regmap::atomic::{AtomicOp, Datatype};
use uet_regmap::completion::CompletionFlags;
use uet_regmap::descriptor::{RxDescriptor, RxFlags, RxOpcode, TxDescriptor, TxFlags, TxOpcode};
use uet_regmap::ids::{JobId, MemoryKey};

use super::Server;
use crate::conform::control::{Completion, Name, Receive, Transmit};
use crate::conform::setup::{Endpoint, REGION, key};

/// The PIDonFEP of the endpoints, where they can choose. Both it and the indices need 12 bits.
const PID: u16 = 0x9A5;
const FIRST_INDEX: u16 = 0x8C0;
/// The transmit ring has room for more operations than the least window has packets.
const TX_UNITS: u32 = 1024;

struct Enabled {
    tx: TxRing,
    rx: RxRing,
    endpoint: uet_driver::Endpoint,
    /// The tester, in this endpoint's addressing mode.
    tester: AvRef,
}

/// Fields are dropped in order, so each object goes before those that it uses.
pub struct Objects {
    regions: Vec<Region>,
    /// In the order of [`Endpoint::ALL`].
    endpoints: Vec<Enabled>,
    cq: CompletionQueue,
}

fn regions_of(endpoint: Endpoint) -> Vec<(u64, Access, JobScope)> {
    let mut regions = vec![
        (key::OPEN, Access::all(), JobScope::ANY),
        (key::READ_ONLY, Access::REMOTE_READ, JobScope::ANY),
        (key::WRITE_ONLY, Access::REMOTE_WRITE, JobScope::ANY),
        (key::FIRST_JOB_ONLY, Access::all(), JobScope::ONE),
        (key::IDEMPOTENT_SAFE, Access::all(), JobScope::ANY),
    ];
    match endpoint {
        Endpoint::Relative => regions.push((key::OPTIMIZED, Access::all(), JobScope::ANY)),
        Endpoint::Absolute => {}
        _ => regions.clear(),
    }
    regions
}

fn flags_of(endpoint: Endpoint) -> EndpointFlags {
    match endpoint {
        Endpoint::Relative | Endpoint::Datagram => EndpointFlags::empty(),
        Endpoint::Absolute => EndpointFlags::ABSOLUTE,
        Endpoint::Private => EndpointFlags::ABSOLUTE | EndpointFlags::OWN_JOBS_ONLY,
        Endpoint::Ordered => EndpointFlags::ORDER_ALL,
    }
}

impl Objects {
    pub(super) fn create(server: &Server, tester: SocketAddr, name: Name) -> Result<Self> {
        let context = &server.context;
        let av = AddressVector::create(context)?;
        let mut objects = Self {
            regions: Vec::new(),
            endpoints: Vec::new(),
            cq: CompletionQueue::create(context, 0, false)?,
        };
        for (which, index) in Endpoint::ALL.into_iter().zip(FIRST_INDEX..) {
            let spec = EndpointSpec {
                kind: match which {
                    Endpoint::Datagram => EndpointKind::DATAGRAM,
                    _ => EndpointKind::RELIABLE,
                },
                pid: PID,
                index,
                tx_units: TX_UNITS,
                ..server.placement
            };
            let endpoint = uet_driver::Endpoint::create(context, &spec)?;
            let jobs = if which == Endpoint::Relative { 2 } else { 1 };
            (server.jobs.iter().take(jobs)).try_for_each(|hold| endpoint.add_job(hold.job()))?;
            let bindings = Bindings {
                tx_cq: objects.cq.id(),
                rx_cq: objects.cq.id(),
                flags: flags_of(which),
                access: Access::all(),
                ..Bindings::default()
            };
            let (tx, rx) = endpoint.enable(&av, &bindings)?;
            for (key, access, scope) in regions_of(which) {
                let spec = RegionSpec {
                    key: MemoryKey(key),
                    endpoint: endpoint.id(),
                    scope,
                    job: server.jobs[0].job(),
                    access,
                    ..RegionSpec::default()
                };
                (objects.regions).push(server.memory.register(context, &spec, &REGION)?);
            }
            let tester = av.insert(&Peer {
                address: EndpointAddress::new(tester, name.pid, name.index),
                job: JobId::UNSPECIFIED,
                absolute: which.is_absolute(),
                features: Default::default(),
            })?;
            objects.endpoints.push(Enabled {
                tx,
                rx,
                endpoint,
                tester,
            });
        }
        Ok(objects)
    }

    pub fn names(&self) -> Vec<Name> {
        let addresses = self.endpoints.iter().map(|each| each.endpoint.address());
        let name = |EndpointAddress { pid, index, .. }| Name { pid, index };
        addresses.map(name).collect()
    }

    pub fn receive(
        &mut self,
        memory: &StaticBuffer,
        buffer: &Range<usize>,
        receive: Receive,
    ) -> Result<()> {
        let enabled = &mut self.endpoints[receive.endpoint as usize];
        let mut flags = RxFlags::COMPLETION;
        flags.set(RxFlags::TAGGED, receive.tag.is_some());
        flags.set(RxFlags::DIRECTED, receive.is_directed);
        let descriptor = RxDescriptor {
            opcode: RxOpcode::RECEIVE,
            flags,
            job: JobId::UNSPECIFIED,
            cookie: buffer.start as u64,
            peer: enabled.tester,
            tag: receive.tag.unwrap_or(0),
            ignore: receive.ignore,
            ..RxDescriptor::default()
        };
        Ok(memory.receive(&mut enabled.rx, descriptor, buffer)?)
    }

    pub fn transmit(
        &mut self,
        memory: &StaticBuffer,
        buffer: &Range<usize>,
        transmit: Transmit,
    ) -> Result<()> {
        let enabled = &mut self.endpoints[transmit.endpoint as usize];
        let (opcode, mut flags) = (TxOpcode(transmit.opcode), TxFlags::COMPLETION);
        // The device would stop the context.
        ensure!(
            opcode.describe().is_some(),
            "no operation has opcode {}",
            opcode.0
        );
        flags.set(TxFlags::REMOTE_DATA, transmit.data.is_some());
        flags.set(TxFlags::MATCH_COMPLETE, transmit.match_complete);
        let descriptor = TxDescriptor {
            opcode,
            flags,
            cookie: buffer.start as u64,
            peer: enabled.tester,
            match_bits: transmit.match_bits,
            remote_address: transmit.remote_address,
            data: transmit.data.unwrap_or(0),
            atomic_op: AtomicOp::SUM,
            datatype: Datatype::U8,
            ..TxDescriptor::default()
        };
        Ok(memory.transmit(&mut enabled.tx, descriptor, buffer)?)
    }

    pub fn revoke(&mut self) -> Result<()> {
        Ok(self.regions.iter_mut().try_for_each(Region::close)?)
    }

    pub fn completions(&mut self) -> Vec<Completion> {
        let entries = iter::from_fn(|| self.cq.pop()).map(|entry| Completion {
            cookie: entry.cookie as usize,
            status: entry.status.0,
            return_code: entry.return_code,
            length: entry.length as usize,
            tag: entry.tag,
            data: (entry.flags.contains(CompletionFlags::REMOTE_DATA)).then_some(entry.data),
        });
        entries.collect()
    }
}
