//! The three calls that insert addresses, and how they report each one's fate.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use libfabric_sys::*;
use uet_regmap::ids::JobId;

use super::Av;
use crate::abi::{self, guard_slow};
use crate::address::{self, Address, Format};
use crate::domain::Domain;
use crate::eq::Subject;
use crate::error::Result;
use crate::object;

/// The arguments that all three calls share.
struct Batch {
    av: *mut fid_av,
    count: usize,
    /// May be NULL. With `FI_AUTH_KEY` or `FI_AV_USER_ID` it is input too.
    names: *mut fi_addr_t,
    flags: u64,
    /// With `FI_SYNC_ERR`, an array for each address's error number.
    context: *mut c_void,
}

impl Batch {
    /// # Safety
    /// The members are the caller's arguments.
    unsafe fn run(
        &self,
        mut address: impl FnMut(&Domain, usize) -> Result<Address>,
    ) -> Result<usize> {
        // SAFETY: the caller's promise.
        let av = unsafe { object::get::<Arc<Av>>(self.av) }?;
        self.check(av)?;
        let eq = av
            .eq
            .get()
            .or(av.domain.eq.get())
            .filter(|_| av.reports_events);
        ensure!(
            eq.is_some() == av.reports_events,
            FI_ENOEQ,
            "FI_EVENT needs an event queue"
        );
        let subject = |data: usize| Subject {
            fid: self.av as usize,
            context: self.context as usize,
            data: data as u64,
        };
        let mut inserted = 0;
        for position in 0..self.count {
            // SAFETY: the caller's promise.
            let outcome = unsafe { self.insert(av, position, address(&av.domain, position)) };
            match (outcome, eq) {
                (Ok(()), _) => inserted += 1,
                (Err(errno), Some(eq)) => eq.report_failure(subject(position), errno),
                (Err(_), None) => {}
            }
        }
        let Some(eq) = eq else {
            return Ok(inserted);
        };
        eq.report(FI_AV_COMPLETE, subject(inserted));
        Ok(0)
    }

    fn check(&self, av: &Av) -> Result<()> {
        let has = |flags: u64| self.flags & flags != 0;
        let unknown = self.flags & !(FI_MORE | FI_SYNC_ERR | FI_AUTH_KEY | FI_AV_USER_ID);
        ensure!(
            unknown == 0,
            FI_EBADFLAGS,
            "an insertion has unknown flags {unknown:#x}"
        );
        ensure!(
            !av.shared.as_ref().is_some_and(|shared| shared.is_read_only),
            FI_EACCES,
            "the address vector was opened with FI_READ"
        );
        ensure!(
            self.count <= c_int::MAX as usize,
            FI_EINVAL,
            "too many addresses: {}",
            self.count
        );
        ensure!(
            !has(FI_SYNC_ERR) || !(self.context.is_null() || av.reports_events),
            FI_EINVAL,
            "FI_SYNC_ERR needs an array as its context, and no FI_EVENT"
        );
        ensure!(
            !has(FI_AUTH_KEY | FI_AV_USER_ID) || !self.names.is_null(),
            FI_EINVAL,
            "FI_AUTH_KEY and FI_AV_USER_ID take their input from fi_addr, which is NULL"
        );
        ensure!(
            !has(FI_AV_USER_ID) || !(av.named_by_user || av.domain.keys_in_av),
            FI_EINVAL,
            "this address vector takes user IDs only from fi_av_set_user_id"
        );
        Ok(())
    }

    unsafe fn insert(&self, av: &Av, position: usize, address: Result<Address>) -> Result<()> {
        let input = |flag: u64| {
            // SAFETY: `check` has shown that the array is there if one of these flags is.
            (self.flags & flag != 0).then(|| unsafe { self.names.add(position).read() })
        };
        let outcome = address.and_then(|address| {
            let job =
                input(FI_AUTH_KEY).map_or(Ok(JobId::UNSPECIFIED), |key| av.job_of_key(key))?;
            let name = av.insert(address, job)?;
            input(FI_AV_USER_ID).map_or(Ok(()), |user_id| av.set_user_id(name, false, user_id))?;
            Ok(name)
        });
        // SAFETY: both of the caller's arrays have `count` elements.
        unsafe {
            if !self.names.is_null() {
                self.names
                    .add(position)
                    .write(outcome.unwrap_or(FI_ADDR_NOTAVAIL));
            }
            if self.flags & FI_SYNC_ERR != 0 {
                let number = outcome.err().map_or(0, |errno| errno.0);
                self.context.cast::<c_int>().add(position).write(number);
            }
        }
        outcome.map(drop)
    }
}

/// Decodes the address at `*next`, and moves that past it.
///
/// # Safety
/// `*next` is NULL, or an address in the domain's format.
pub unsafe fn decode(domain: &Domain, next: &mut *const u8) -> Result<Address> {
    // SAFETY: the caller's promise.
    let bytes = unsafe {
        match domain.format.size(domain.interface.ip) {
            Some(size) => abi::array(*next, size)?,
            None => abi::input(*next).map(|_| CStr::from_ptr(next.cast()).to_bytes_with_nul())?,
        }
    };
    *next = bytes.as_ptr_range().end;
    Address::decode(bytes, domain.format, domain.settings.absolute)
}

/// The manual has `FI_ADDR_STR` inserted as an array of pointers, but fabtests and the `shm`
/// provider lay the strings end to end. They are pointers if the first leads to memory.
fn are_pointers(addresses: *const u8) -> bool {
    // A string may be shorter than a pointer, so only the kernel can try either step safely.
    let read = |address: usize, into: &mut [u8]| {
        let (iov_base, iov_len) = (into.as_mut_ptr().cast(), into.len());
        let local = libc::iovec { iov_base, iov_len };
        let iov_base = address as *mut c_void;
        let remote = libc::iovec { iov_base, iov_len };
        // SAFETY: `local` is a live buffer, and the kernel checks `remote`.
        unsafe {
            libc::process_vm_readv(libc::getpid(), &local, 1, &remote, 1, 0) == iov_len as isize
        }
    };
    let mut pointer = [0; size_of::<usize>()];
    read(addresses.addr(), &mut pointer) && read(usize::from_ne_bytes(pointer), &mut [0])
}

fn resolve(domain: &Domain, node: Option<&str>, service: Option<&str>) -> Result<Address> {
    ensure!(node.is_some(), FI_EINVAL, "the node is NULL");
    let found = address::resolve(node, service, 0, domain.format, &domain.settings)?;
    let own = domain.interface.ip;
    let usable = found
        .into_iter()
        .find(|peer| peer.ip().is_ipv4() == own.is_ipv4());
    usable.ok_or_else(|| {
        errno!(
            FI_EADDRNOTAVAIL,
            "{node:?} has no address of the same family as {own}"
        )
    })
}

/// The node or service that comes `steps` after `name`: the next IP address, or the next number
/// at the name's end.
fn successor(name: &str, steps: usize) -> Result<String> {
    let next = || match name.parse() {
        _ if steps == 0 => Some(name.to_owned()),
        Ok(IpAddr::V4(ip)) => {
            Some(Ipv4Addr::from(ip.to_bits().checked_add(steps as u32)?).to_string())
        }
        Ok(IpAddr::V6(ip)) => {
            Some(Ipv6Addr::from(ip.to_bits().checked_add(steps as u128)?).to_string())
        }
        Err(_) => {
            let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
            let digits = &name[stem.len()..];
            let number = digits.parse::<usize>().ok()?.checked_add(steps)?;
            Some(format!("{stem}{number:00$}", digits.len()))
        }
    };
    next().ok_or_else(|| errno!(FI_EINVAL, "\"{name}\" has no number to count up from"))
}

pub unsafe extern "C" fn addresses(
    av: *mut fid_av,
    addresses: *const c_void,
    count: usize,
    names: *mut fi_addr_t,
    flags: u64,
    context: *mut c_void,
) -> c_int {
    let batch = Batch {
        av,
        count,
        names,
        flags,
        context,
    };
    // SAFETY: the arguments are the caller's.
    guard_slow(|| unsafe {
        abi::array(addresses.cast::<u8>(), count)?;
        let (first, mut next) = (addresses.cast::<u8>(), addresses.cast::<u8>());
        let mut by_pointer = None;
        batch.run(|domain, position| {
            if domain.format == Format::Text
                && *by_pointer.get_or_insert_with(|| are_pointers(first))
            {
                next = first.cast::<*const u8>().add(position).read_unaligned();
            }
            decode(domain, &mut next)
        })
    })
}

pub unsafe extern "C" fn service(
    av: *mut fid_av,
    node: *const c_char,
    service: *const c_char,
    name: *mut fi_addr_t,
    flags: u64,
    context: *mut c_void,
) -> c_int {
    // SAFETY: the same contract.
    unsafe { symmetric(av, node, 1, service, 1, name, flags, context) }
}

pub unsafe extern "C" fn symmetric(
    av: *mut fid_av,
    node: *const c_char,
    nodes: usize,
    service: *const c_char,
    services: usize,
    names: *mut fi_addr_t,
    flags: u64,
    context: *mut c_void,
) -> c_int {
    let count = nodes.saturating_mul(services);
    let batch = Batch {
        av,
        count,
        names,
        flags,
        context,
    };
    // SAFETY: the arguments are the caller's.
    guard_slow(|| unsafe {
        let (node, service) = (abi::text(node), abi::text(service));
        batch.run(|domain, position| {
            let step = |name: &Option<String>, steps| {
                name.as_deref()
                    .map(|name| successor(name, steps))
                    .transpose()
            };
            let (node, service) = (
                step(&node, position / services)?,
                step(&service, position % services)?,
            );
            resolve(domain, node.as_deref(), service.as_deref())
        })
    })
}

#[cfg(test)]
mod tests {
    use super::successor;

    #[test]
    fn nodes_and_services_count_up() {
        for (name, next) in [
            ("10.0.0.255", "10.0.1.1"),
            ("::ff", "::101"),
            ("node008", "node010"),
            ("5000", "5002"),
        ] {
            assert_eq!(successor(name, 2).unwrap(), next);
        }
        assert!(successor("host", 1).is_err());
        assert!(successor("255.255.255.255", 1).is_err());
    }
}
