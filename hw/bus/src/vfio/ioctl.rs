//! VFIO's requests. The bindings have their structures, but not their numbers.

use std::io;
use std::os::fd::AsRawFd;

use uet_sys::fork::PrivateFd;
use vfio_bindings::bindings::vfio::{VFIO_BASE, VFIO_TYPE};

/// A request's number after `VFIO_BASE`, as in `linux/vfio.h`.
#[derive(Clone, Copy)]
pub struct Request(u32);

pub const SET_IOMMU: Request = Request(2);
pub const GROUP_GET_STATUS: Request = Request(3);
pub const GROUP_SET_CONTAINER: Request = Request(4);
pub const GROUP_GET_DEVICE_FD: Request = Request(6);
pub const DEVICE_GET_INFO: Request = Request(7);
pub const DEVICE_GET_REGION_INFO: Request = Request(8);
pub const DEVICE_GET_IRQ_INFO: Request = Request(9);
pub const DEVICE_SET_IRQS: Request = Request(10);
pub const DEVICE_RESET: Request = Request(11);
pub const IOMMU_GET_INFO: Request = Request(12);
pub const IOMMU_MAP_DMA: Request = Request(13);
pub const IOMMU_UNMAP_DMA: Request = Request(14);

impl Request {
    pub fn number(self) -> libc::Ioctl {
        libc::_IO(VFIO_TYPE.into(), VFIO_BASE + self.0)
    }

    /// # Safety
    /// `argument` must be what the request takes on this descriptor.
    pub unsafe fn send(self, fd: &PrivateFd, argument: usize) -> io::Result<i32> {
        if fd.is_inherited() {
            return Err(io::Error::from_raw_os_error(libc::EBADF));
        }
        // SAFETY: the caller's promise.
        match unsafe { libc::ioctl(fd.as_raw_fd(), self.number(), argument) } {
            -1 => Err(io::Error::last_os_error()),
            result => Ok(result),
        }
    }

    /// # Safety
    /// `T` must be the structure that the request takes, with an `argsz` of at most its size.
    pub unsafe fn exchange<T>(self, fd: &PrivateFd, mut argument: T) -> io::Result<T> {
        // SAFETY: the caller's promise.
        unsafe { self.send(fd, (&raw mut argument).expose_provenance()) }?;
        Ok(argument)
    }
}

/// One of VFIO's structures, with `argsz` set.
macro_rules! argument {
    ($type:ident { $($field:ident $(: $value:expr)?),* }) => {
        $type { argsz: size_of::<$type>() as u32, $($field $(: $value)?,)* ..Default::default() }
    };
}
pub(super) use argument;
