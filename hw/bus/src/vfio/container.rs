//! An IOMMU group, and the I/O address space that it is attached to.

use std::ffi::CString;
use std::io::{self, ErrorKind};
use std::mem::offset_of;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::path::Path;

use uet_sys::fork::PrivateFd;
use vfio_bindings::bindings::vfio::{
    VFIO_DMA_MAP_FLAG_READ, VFIO_DMA_MAP_FLAG_WRITE, VFIO_GROUP_FLAGS_VIABLE, VFIO_IOMMU_INFO_CAPS,
    VFIO_IOMMU_TYPE1_INFO_CAP_IOVA_RANGE, VFIO_TYPE1v2_IOMMU, vfio_group_status,
    vfio_info_cap_header, vfio_iommu_type1_dma_map, vfio_iommu_type1_dma_unmap,
    vfio_iommu_type1_info, vfio_iommu_type1_info_cap_iova_range, vfio_iova_range,
};

use super::explain;
use super::ioctl::{self, argument};
use crate::interface::PciAddress;

/// What every IOMMU can map, for a kernel that does not say.
const ASSUMED_IOVAS: Range<u64> = 0..1 << 39;

pub struct Container {
    group: PrivateFd,
    container: PrivateFd,
}

fn open_node(path: &str) -> io::Result<PrivateFd> {
    PrivateFd::open_path(Path::new(path), 0).map_err(|error| {
        let remedy = match error.kind() {
            ErrorKind::PermissionDenied => format!("As root: chown USER {path}"),
            ErrorKind::ResourceBusy => {
                "Another process has the device; each needs a function of its own".into()
            }
            _ => "As root: modprobe vfio-pci".into(),
        };
        io::Error::new(
            error.kind(),
            format!("cannot open {path}: {error}. {remedy}"),
        )
    })
}

impl Container {
    pub fn open(number: u32) -> io::Result<Self> {
        let container = open_node("/dev/vfio/vfio")?;
        let group = open_node(&format!("/dev/vfio/{number}"))?;
        // SAFETY: the request's own structure.
        let status =
            unsafe { ioctl::GROUP_GET_STATUS.exchange(&group, argument!(vfio_group_status {})) }?;
        if status.flags & VFIO_GROUP_FLAGS_VIABLE == 0 {
            return Err(io::Error::other(format!(
                "it shares an IOMMU group with devices that have other drivers. Bind everything in \
                 /sys/kernel/iommu_groups/{number}/devices to vfio-pci, or use another slot"
            )));
        }
        // SAFETY: the request takes a pointer to a container's descriptor.
        unsafe { ioctl::GROUP_SET_CONTAINER.exchange(&group, container.as_raw_fd()) }?;
        // SAFETY: the request takes a number.
        unsafe { ioctl::SET_IOMMU.send(&container, VFIO_TYPE1v2_IOMMU as usize) }.map_err(|error| {
            explain(error, "the IOMMU needs interrupt remapping on and vfio_iommu_type1 loaded (see dmesg)")
        })?;
        Ok(Self { group, container })
    }

    pub fn open_device(&self, address: PciAddress) -> io::Result<PrivateFd> {
        let name = CString::new(address.to_string())?;
        let (group, request) = (self.group.as_raw_fd(), ioctl::GROUP_GET_DEVICE_FD.number());
        // SAFETY: the request takes a string, and returns a new close-on-exec descriptor.
        unsafe { PrivateFd::open(|| libc::ioctl(group, request, name.as_ptr())) }
    }

    /// The addresses that the IOMMU can map.
    pub fn iova_ranges(&self) -> io::Result<Vec<Range<u64>>> {
        let mut reply = [0u8; 4096];
        reply[..4].copy_from_slice(&4096u32.to_ne_bytes());
        // SAFETY: the request's structure starts with `argsz`, which is the array's size.
        let reply = unsafe { ioctl::IOMMU_GET_INFO.exchange(&self.container, reply) }?;
        Ok(parse_iova_ranges(&reply).unwrap_or_else(|| [ASSUMED_IOVAS].into()))
    }

    /// Pins the pages at `address`, and lets the device reach them at `iovas`.
    pub fn map(&self, address: u64, iovas: &Range<u64>, writable: bool) -> io::Result<()> {
        let flags = VFIO_DMA_MAP_FLAG_READ | if writable { VFIO_DMA_MAP_FLAG_WRITE } else { 0 };
        let request = vfio_iommu_type1_dma_map {
            argsz: size_of::<vfio_iommu_type1_dma_map>() as u32,
            flags,
            vaddr: address,
            iova: iovas.start,
            size: iovas.end - iovas.start,
        };
        // SAFETY: the request's own structure.
        unsafe { ioctl::IOMMU_MAP_DMA.exchange(&self.container, request) }.map(drop)
    }

    pub fn unmap(&self, iovas: &Range<u64>) -> io::Result<()> {
        let request = argument!(vfio_iommu_type1_dma_unmap {
            iova: iovas.start,
            size: iovas.end - iovas.start
        });
        // SAFETY: the request's own structure.
        unsafe { ioctl::IOMMU_UNMAP_DMA.exchange(&self.container, request) }.map(drop)
    }
}

/// Follows the chain of capabilities in the reply to IOMMU_GET_INFO.
fn parse_iova_ranges(reply: &[u8]) -> Option<Vec<Range<u64>>> {
    type Ranges = vfio_iommu_type1_info_cap_iova_range;
    let word = |at: usize| Some(u32::from_ne_bytes(*reply.get(at..)?.first_chunk()?));
    let address = |at: usize| Some(u64::from_ne_bytes(*reply.get(at..)?.first_chunk()?));
    if word(offset_of!(vfio_iommu_type1_info, flags))? & VFIO_IOMMU_INFO_CAPS == 0 {
        return None;
    }
    let follow = |at: usize| word(at).filter(|&next| next != 0).map(|next| next as usize);
    let mut capability = follow(offset_of!(vfio_iommu_type1_info, cap_offset))?;
    while word(capability)? & 0xFFFF != VFIO_IOMMU_TYPE1_INFO_CAP_IOVA_RANGE {
        capability = follow(capability + offset_of!(vfio_info_cap_header, next))?;
    }
    let count = word(capability + offset_of!(Ranges, nr_iovas))? as usize;
    let entries = (capability + size_of::<Ranges>()..).step_by(size_of::<vfio_iova_range>());
    let range =
        |at| Some(address(at)?..address(at + offset_of!(vfio_iova_range, end))?.saturating_add(1));
    entries.take(count).map(range).collect()
}
