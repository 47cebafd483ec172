//! The device's side of a function's register page.

use std::cell::Cell;
use std::net::IpAddr;
use std::sync::atomic::Ordering;

use uet_link::{Interface, Properties};
use uet_regmap::ids::ContextId;
use uet_regmap::registers::{self as map, Capabilities, DeviceStatus, Register};
use uet_regmap::statistics::{self, Statistics};
use uet_regmap::status::Status;
use uet_regmap::{ABI_MAJOR, ABI_MINOR, IDENTITY};
use uet_ses::Ses;
use uet_sys::shared_memory::Window;

use crate::config::payload_for;
use crate::{FunctionConfig, ProtectionMode, WireOptions};

pub(crate) struct Registers {
    /// The register page, and the doorbell pages after it.
    pub bar: Window,
    /// The device's own copy, since the driver could overwrite the register.
    status: Cell<DeviceStatus>,
}

impl Registers {
    pub fn new(bar: Window) -> Self {
        let status = Cell::new(DeviceStatus::empty());
        Self { bar, status }
    }

    #[inline]
    pub fn read(&self, register: Register) -> u32 {
        self.bar.word(register.offset).load(Ordering::Acquire)
    }

    pub fn write(&self, register: Register, value: u32) {
        self.bar
            .word(register.offset)
            .store(value, Ordering::Release);
    }

    /// Fills the registers that never change.
    pub fn describe(&self, config: &FunctionConfig, link: &Interface, wire: &WireOptions) {
        let ip = match link.ip {
            IpAddr::V4(ip) => ip.to_ipv6_mapped(),
            IpAddr::V6(ip) => ip,
        };
        let ip: [u32; 4] = zerocopy::transmute!(ip.octets());
        for (register, value) in [
            (
                map::ABI_VERSION,
                u32::from(ABI_MAJOR) << 16 | u32::from(ABI_MINOR),
            ),
            (map::MAX_CONTEXTS, config.max_contexts),
            (map::MAX_ENDPOINTS, config.limits.endpoints),
            (map::MAX_CQS, config.limits.cqs),
            (map::MAX_COUNTERS, config.limits.counters),
            (map::MAX_REGIONS, config.limits.regions),
            (map::MAX_JOBS, Ses::MAX_JOBS),
            (map::DEFAULT_JOB, config.default_job.0),
            (map::LINK_MTU, link.mtu),
            (map::LINK_SPEED, link.speed_mbps),
            (map::LINK_PAYLOAD, payload_for(link.mtu, wire).into()),
            (map::LINK_IP_0, ip[0]),
            (map::LINK_IP_1, ip[1]),
            (map::LINK_IP_2, ip[2]),
            (map::LINK_IP_3, ip[3]),
        ] {
            self.write(register, value);
        }
        self.set_status(DeviceStatus::empty());
    }

    /// Drivers wait for this register, so it is filled last.
    pub fn set_identity(&self) {
        self.write(map::IDENTITY, IDENTITY);
    }

    pub fn set_capabilities(
        &self,
        config: &FunctionConfig,
        link: &Properties,
        mode: ProtectionMode,
    ) {
        let mut capabilities = Capabilities::ENDPOINT_ROLES
            | Capabilities::TRAFFIC_CLASSES
            | Capabilities::FREE_NAMES
            | Capabilities::HPC;
        capabilities.set(Capabilities::ENDPOINT_PORTS, config.endpoint_ports);
        capabilities.set(Capabilities::ACCELERATOR_MEMORY, config.accelerator_memory);
        capabilities.set(Capabilities::MEMORY_TOKENS, config.memory_tokens);
        capabilities.set(
            Capabilities::SEGMENTATION_OFFLOAD,
            link.segmentation_offload,
        );
        capabilities.set(Capabilities::RECEIVE_OFFLOAD, link.receive_offload);
        capabilities.set(Capabilities::SHARED_MEMORY, link.shares_memory);
        capabilities.set(Capabilities::CRC, mode == ProtectionMode::Crc);
        let has_tss = mode == ProtectionMode::Tss;
        capabilities.set(Capabilities::TSS, has_tss);
        capabilities.set(Capabilities::KEY_COMMANDS, has_tss && config.sets_keys);
        self.write(map::CAPABILITIES, capabilities.bits());
    }

    pub fn set_status(&self, status: DeviceStatus) {
        let up = self.status.get().contains(DeviceStatus::LINK_UP);
        self.status.set(status);
        self.set_link(up);
    }

    pub fn set_link(&self, up: bool) {
        let mut status = self.status.get();
        status.set(DeviceStatus::LINK_UP, up);
        self.status.set(status);
        self.write(map::STATUS, status.bits());
    }

    pub fn set_context_status(&self, context: ContextId, status: Status) {
        self.bar
            .word(map::context_status(context))
            .store(status.0.into(), Ordering::Release);
    }

    pub fn set_statistics(&self, values: &Statistics) {
        let values: [u64; size_of::<Statistics>() / 8] = zerocopy::transmute!(*values);
        for (index, value) in values.into_iter().enumerate() {
            self.bar
                .double_word(statistics::BASE + index * 8)
                .store(value, Ordering::Relaxed);
        }
    }
}
