//! Barriers between this CPU and a device, named for their purpose.
//!
//! They are not thread fences: a device sits outside the inner-shareable domain that those order.
//! Each is at least as strong as the matching thread fence, so they also serve a software device.

use std::arch::asm;

macro_rules! barrier {
    ($(#[$doc:meta])* $name:ident: x86_64 $x86:literal, aarch64 $arm:literal, powerpc64 $power:literal,
     riscv64 $riscv:literal) => {
        $(#[$doc])*
        #[inline(always)]
        pub fn $name() {
            // SAFETY: the instruction only orders memory accesses. Without `nomem`, the compiler
            // moves none across it either.
            unsafe {
                #[cfg(target_arch = "x86_64")]
                asm!($x86);
                #[cfg(target_arch = "aarch64")]
                asm!($arm);
                #[cfg(target_arch = "powerpc64")]
                asm!($power);
                #[cfg(target_arch = "riscv64")]
                asm!($riscv);
            }
        }
    };
}

#[cfg(not(any(
    target_arch = "x86_64",
    target_arch = "aarch64",
    target_arch = "powerpc64",
    target_arch = "riscv64"
)))]
compile_error!("add this architecture's device barriers to barrier.rs");

barrier! {
    /// Earlier reads and writes of host memory finish before a later doorbell or register store.
    to_device: x86_64 "", aarch64 "dmb osh", powerpc64 "sync", riscv64 "fence rw,ow"
}

barrier! {
    /// A read that saw the device's "done" mark finishes before later reads and writes.
    from_device: x86_64 "", aarch64 "dmb oshld", powerpc64 "sync", riscv64 "fence ir,rw"
}

barrier! {
    /// An earlier doorbell store leaves this CPU before any later read.
    full: x86_64 "mfence", aarch64 "dsb sy", powerpc64 "sync", riscv64 "fence iorw,iorw"
}
