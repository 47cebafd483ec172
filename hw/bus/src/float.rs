//! The NIC borrows the application's threads, but not their floating-point environment.
//!
//! An application may enable traps, change the rounding or flush subnormals to zero. A peer's
//! atomic must not feel any of that, nor leave an exception flag behind. `long double` is computed
//! in software, so the x87 unit plays no part.

/// Gives the thread its environment back, even after a panic.
struct Restore(arch::Environment);

impl Drop for Restore {
    #[inline(always)]
    fn drop(&mut self) {
        if arch::get() != self.0 {
            arch::set(self.0);
        }
    }
}

/// Runs `work` with no traps, rounding to nearest. Only a change costs a write to a register.
#[inline(always)]
pub fn with_defaults<T>(work: impl FnOnce() -> T) -> T {
    let callers = Restore(arch::get());
    let ours = arch::with_default_modes(callers.0);
    if ours != callers.0 {
        arch::set(ours);
    }
    work()
}

#[cfg(target_arch = "x86_64")]
mod arch {
    use std::arch::asm;

    /// MXCSR.
    pub type Environment = u32;

    const FLAGS: u32 = 0x3F;
    const ALL_MASKED: u32 = 0x1F80;

    pub fn with_default_modes(environment: Environment) -> Environment {
        environment & FLAGS | ALL_MASKED
    }

    #[inline(always)]
    pub fn get() -> Environment {
        let mut value = 0;
        // SAFETY: it writes only `value`.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut value, options(nostack, preserves_flags)) };
        value
    }

    #[inline(always)]
    pub fn set(value: Environment) {
        // SAFETY: the modes are those that Rust assumes, or those that its caller had set.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const value, options(nostack)) };
    }
}

#[cfg(target_arch = "aarch64")]
mod arch {
    use std::arch::asm;

    /// FPCR and FPSR.
    pub type Environment = (u64, u64);

    pub fn with_default_modes((_, flags): Environment) -> Environment {
        (0, flags)
    }

    #[inline(always)]
    pub fn get() -> Environment {
        let (modes, flags);
        // SAFETY: it only reads two registers.
        unsafe {
            asm!("mrs {}, fpcr", "mrs {}, fpsr", out(reg) modes, out(reg) flags, options(nostack))
        };
        (modes, flags)
    }

    #[inline(always)]
    pub fn set((modes, flags): Environment) {
        // SAFETY: the modes are those that Rust assumes, or those that its caller had set.
        unsafe {
            asm!("msr fpcr, {}", "msr fpsr, {}", in(reg) modes, in(reg) flags, options(nostack))
        };
    }
}

/// Elsewhere the environment is left as it is.
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod arch {
    pub type Environment = ();

    pub fn with_default_modes((): Environment) -> Environment {}

    pub fn get() -> Environment {}

    pub fn set((): Environment) {}
}
