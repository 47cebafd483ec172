//! The admin queue. Commands are rare and quick, so one is in flight at a time.

use std::mem::offset_of;
use std::time::Duration;

use uet_regmap::PAGE_SIZE;
use uet_regmap::admin::{ADMIN_SLOTS, AdminOpcode, AdminSlot, Command, Reply};
use uet_regmap::ids::ContextId;
use uet_regmap::registers::{self, DeviceStatus};
use uet_regmap::status::Status;
use zerocopy::IntoBytes;
use zeroize::Zeroize;

use crate::bus::DmaMemory;
use crate::error::{Error, Result};
use crate::mmio::Registers;

pub(crate) struct AdminQueue {
    page: DmaMemory,
    posted: u32,
}

impl AdminQueue {
    pub fn allocate(registers: &Registers) -> Result<Self> {
        let page = registers.bus().allocate(PAGE_SIZE);
        let page = page.map_err(Error::bus("allocate the admin queue"))?;
        Ok(Self { page, posted: 0 })
    }

    pub fn address(&self) -> u64 {
        self.page.device_address
    }

    pub fn call<C: Command>(
        &mut self,
        registers: &Registers,
        timeout: Duration,
        context: ContextId,
        command: &C,
    ) -> Result<Reply> {
        // A device that counts the command as done and writes no answer must not read as success.
        let (opcode, status) = (C::OPCODE, Status::DEVICE_FAILED);
        let mut slot = AdminSlot {
            opcode,
            status,
            context,
            ..AdminSlot::default()
        };
        slot.command.as_mut_bytes()[..size_of::<C>()].copy_from_slice(command.as_bytes());
        let offset = (self.posted % ADMIN_SLOTS) as usize * size_of::<AdminSlot>();
        self.page.mapping.store(offset, slot);
        slot.command.zeroize();

        self.posted = self.posted.wrapping_add(1);
        registers.write(registers::ADMIN_DOORBELL, self.posted);
        let done = registers.wait_for(registers::ADMIN_DONE, self.posted, timeout, || {
            check_running(registers)
        });
        if opcode == AdminOpcode::SET_KEY {
            (self.page.mapping).store(offset + offset_of!(AdminSlot, command), slot.command);
        }
        done?;

        let answer: AdminSlot = self.page.mapping.load(offset);
        match answer.status {
            Status::OK => Ok(answer.reply),
            status => Err(Error::Command { opcode, status }),
        }
    }
}

/// Fails if the function has stopped or gone.
pub(crate) fn check_running(registers: &Registers) -> Result<()> {
    match registers.read(registers::STATUS) {
        u32::MAX => Err(Error::AllOnes),
        bits if DeviceStatus(bits).contains(DeviceStatus::FAILED) => {
            Err(Error::Stopped(Status::DEVICE_FAILED))
        }
        _ => Ok(()),
    }
}

/// Resets the function, which then serves the admin queue at `address`, unless that is 0.
pub(crate) fn reset(registers: &Registers, address: u64, timeout: Duration) -> Result<()> {
    registers.write(registers::ADMIN_BASE_LOW, address as u32);
    registers.write(registers::ADMIN_BASE_HIGH, (address >> 32) as u32);
    let request = registers.read(registers::RESET_REQUEST).wrapping_add(1);
    registers.write(registers::RESET_REQUEST, request);
    registers.wait_for(registers::RESET_DONE, request, timeout, || Ok(()))
}
