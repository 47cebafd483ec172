//! Faults that can be planted in a card. They sit between the guest and an unchanged NIC.

use std::sync::atomic::Ordering;

use anyhow::{Result, bail};
use uet_regmap::PAGE_SIZE;
use uet_regmap::registers::{
    ABI_VERSION, IDENTITY, RESET_DONE, RESET_REQUEST, Register, SCRATCH, SCRATCH_ECHO,
};
use uet_sys::shared_memory::Window;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    None,
    AllOnes,
    ForeignIdentity,
    FutureAbi,
    StuckReset,
    DeafRegisters,
    LostAdminDoorbell,
    WrongDma,
    LostDoorbell,
    MissingInterrupt,
}

pub fn read(bar: &Window, register: Register) -> u32 {
    bar.word(register.offset).load(Ordering::Acquire)
}

impl Fault {
    pub fn named(name: &str) -> Result<Self> {
        Ok(match name {
            "none" => Self::None,
            "all-ones" => Self::AllOnes,
            "foreign-identity" => Self::ForeignIdentity,
            "future-abi" => Self::FutureAbi,
            "stuck-reset" => Self::StuckReset,
            "deaf-registers" => Self::DeafRegisters,
            "lost-admin-doorbell" => Self::LostAdminDoorbell,
            "wrong-dma" => Self::WrongDma,
            "lost-doorbell" => Self::LostDoorbell,
            "missing-interrupt" => Self::MissingInterrupt,
            _ => bail!("no fault is called {name}"),
        })
    }

    /// Spoils the registers that the NIC has filled.
    pub fn spoil(self, bar: &Window) {
        match self {
            Self::AllOnes => bar.copy_in(0, &[0xFF; PAGE_SIZE]),
            Self::ForeignIdentity => bar.copy_in(IDENTITY.offset, b"DISK"),
            Self::FutureAbi => bar.copy_in(ABI_VERSION.offset, &[0, 0, 2, 0]),
            _ => {}
        }
    }

    /// Whether the NIC gets to see what the registers now ask for.
    pub fn lets_run(self, bar: &Window) -> bool {
        let pending = |request, answer| read(bar, request) != read(bar, answer);
        match self {
            Self::AllOnes | Self::StuckReset => false,
            Self::DeafRegisters => pending(RESET_REQUEST, RESET_DONE),
            Self::LostAdminDoorbell => {
                pending(RESET_REQUEST, RESET_DONE) || pending(SCRATCH, SCRATCH_ECHO)
            }
            _ => true,
        }
    }
}
