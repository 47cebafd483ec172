//! Copies to and from accelerators, for a NIC that stages them through host memory.

use std::io;
use std::sync::{Arc, Mutex};

use libfabric_sys::*;
use uet_driver::bus::AcceleratorMemory;

use super::cuda;
use crate::abi::{lock, with_host_state_saved};
use crate::error::{Errno, Result};

/// One accelerator, and the way to copy its memory.
enum Instance {
    /// The application's `hmem_override_ops`.
    Callbacks {
        ops: fi_hmem_override_ops,
        iface: fi_hmem_iface,
        device: u64,
    },
    Cuda(cuda::Stream),
}

#[derive(Default)]
pub struct Accelerators {
    overrides: Mutex<Option<fi_hmem_override_ops>>,
    /// Never shrinks, so an operation outlives the region that named its memory.
    instances: Mutex<Vec<Arc<Instance>>>,
}

impl Accelerators {
    pub fn set_overrides(&self, ops: &fi_hmem_override_ops) -> Result<()> {
        let whole = ops.copy_from_hmem_iov.is_some() && ops.copy_to_hmem_iov.is_some();
        ensure!(
            whole,
            FI_EINVAL,
            "hmem_override_ops needs both of its copy functions"
        );
        let unused = lock(&self.instances).is_empty();
        ensure!(
            unused,
            FI_EBUSY,
            "set hmem_override_ops before registering accelerator memory"
        );
        *lock(&self.overrides) = Some(*ops);
        Ok(())
    }

    pub fn has_overrides(&self) -> bool {
        lock(&self.overrides).is_some()
    }

    /// The number of the instance that holds the buffers at `addresses`, of which there is at least one.
    pub fn attach(&self, iface: fi_hmem_iface, device: u64, addresses: &[u64]) -> Result<u32> {
        if let Some(ops) = *lock(&self.overrides) {
            let same = |known: &Instance| matches!(*known, Instance::Callbacks { iface: i, device: d, .. } if (i, d) == (iface, device));
            return self.find_or_add(same, || Ok(Instance::Callbacks { ops, iface, device }));
        }
        ensure!(
            iface == FI_HMEM_CUDA,
            FI_ENOSYS,
            "iface {iface} needs hmem_override_ops; uet itself can copy only FI_HMEM_CUDA"
        );
        let driver =
            cuda::Driver::get().map_err(|cause| errno!(FI_ENOSYS, "FI_HMEM_CUDA: {cause}"))?;
        let owner_of = |address: u64| {
            (driver.owner(address))
                .map_err(|cause| errno!(FI_EINVAL, "{address:#x} is not CUDA memory: {cause}"))
        };
        let owner = owner_of(addresses[0])?;
        for &address in &addresses[1..] {
            owner_of(address)?;
        }
        let same =
            |known: &Instance| matches!(known, Instance::Cuda(stream) if stream.serves(owner));
        let number = self.find_or_add(same, || {
            let stream = driver
                .stream(owner)
                .map_err(|cause| Errno::of_io("make a CUDA stream", &cause));
            stream.map(Instance::Cuda)
        })?;
        if let Ok(Instance::Cuda(stream)) = self.instance(number).as_deref()
            && let Err(cause) = addresses
                .iter()
                .try_for_each(|&at| stream.make_copies_synchronous(at))
        {
            log!(
                FI_LOG_WARN,
                "cannot set SYNC_MEMOPS ({cause}); synchronise the device between a cudaMemcpy to \
                 this memory and a transfer from it"
            );
        }
        Ok(number)
    }

    fn find_or_add(
        &self,
        same: impl Fn(&Instance) -> bool,
        make: impl FnOnce() -> Result<Instance>,
    ) -> Result<u32> {
        let mut instances = lock(&self.instances);
        let position = instances.iter().position(|known| same(known));
        if position.is_none() {
            instances.push(Arc::new(make()?));
        }
        Ok(position.unwrap_or(instances.len() - 1) as u32)
    }

    fn instance(&self, number: u32) -> io::Result<Arc<Instance>> {
        let found = lock(&self.instances).get(number as usize).cloned();
        found
            .ok_or_else(|| io::Error::new(io::ErrorKind::InvalidInput, "desc is of another domain"))
    }
}

fn run(address: u64, len: usize) -> iovec {
    iovec {
        iov_base: address as *mut _,
        iov_len: len,
    }
}

/// A callback returns the bytes that it copied, or a negated error number.
fn whole_copy(returned: Option<isize>, len: usize) -> io::Result<()> {
    match returned {
        Some(copied) if copied == len as isize => Ok(()),
        Some(error @ ..0) => Err(io::Error::from_raw_os_error(error.unsigned_abs() as i32)),
        _ => Err(io::Error::other(
            "hmem_override_ops copied only part of a buffer",
        )),
    }
}

impl AcceleratorMemory for Accelerators {
    fn read(&self, instance: u32, address: u64, into: &mut [u8]) -> io::Result<()> {
        with_host_state_saved(|| match *self.instance(instance)? {
            Instance::Cuda(ref stream) => stream.read(address, into),
            Instance::Callbacks { ops, iface, device } => {
                let (len, host) = (into.len(), into.as_mut_ptr().cast());
                // SAFETY: the application vouched for its callback, and `into` has `len` bytes.
                let copy = |copy: unsafe extern "C" fn(_, _, _, _, _, _, _) -> _| unsafe {
                    copy(
                        host,
                        len,
                        iface,
                        device,
                        std::ptr::from_ref(&run(address, len)),
                        1,
                        0,
                    )
                };
                whole_copy(ops.copy_from_hmem_iov.map(copy), len)
            }
        })
    }

    fn write(&self, instance: u32, address: u64, from: &[u8]) -> io::Result<()> {
        with_host_state_saved(|| match *self.instance(instance)? {
            Instance::Cuda(ref stream) => stream.write(address, from),
            Instance::Callbacks { ops, iface, device } => {
                let (len, host) = (from.len(), from.as_ptr().cast());
                // SAFETY: the application vouched for its callback, and `from` has `len` bytes.
                let copy = |copy: unsafe extern "C" fn(_, _, _, _, _, _, _) -> _| unsafe {
                    copy(
                        iface,
                        device,
                        std::ptr::from_ref(&run(address, len)),
                        1,
                        0,
                        host,
                        len,
                    )
                };
                whole_copy(ops.copy_to_hmem_iov.map(copy), len)
            }
        })
    }
}
