//! Questions to the kernel about one route, neighbour or interface. See rtnetlink(7).

use std::io;
use std::os::fd::AsRawFd;

use smallvec::SmallVec;
use zerocopy::{FromBytes, IntoBytes};

use crate::fork::PrivateFd;
use crate::socket::check;

const HEADER: usize = size_of::<libc::nlmsghdr>();
const ATTRIBUTE_HEADER: usize = 4;
const ALIGNMENT: usize = 4;
/// The attributes of use come early, so a longer answer may be cut.
const MAX_ANSWER: usize = 4096;

pub struct Netlink {
    fd: PrivateFd,
    buffer: Vec<u8>,
}

pub struct Answer<'a> {
    /// The structure that starts it, of the same type as the question's.
    pub fixed: &'a [u8],
    attributes: &'a [u8],
}

impl Netlink {
    pub fn open() -> io::Result<Self> {
        let kind = libc::SOCK_RAW | libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC;
        // SAFETY: the new descriptor has no other owner.
        let fd = unsafe {
            PrivateFd::open(|| libc::socket(libc::AF_NETLINK, kind, libc::NETLINK_ROUTE))
        }?;
        let buffer = vec![0; MAX_ANSWER];
        Ok(Self { fd, buffer })
    }

    /// None if there is no such thing. The kernel answers before the send returns, so nothing waits.
    pub fn get(
        &mut self,
        kind: u16,
        fixed: &[u8],
        attributes: &[(u16, &[u8])],
    ) -> Option<Answer<'_>> {
        let mut question = SmallVec::<[u8; 128]>::from_elem(0, HEADER);
        question.extend_from_slice(fixed);
        for &(kind, value) in attributes {
            question.extend_from_slice([(ATTRIBUTE_HEADER + value.len()) as u16, kind].as_bytes());
            question.extend_from_slice(value);
            question.resize(question.len().next_multiple_of(ALIGNMENT), 0);
        }
        let (fd, len) = (self.fd.as_raw_fd(), question.len());
        question[..4].copy_from_slice((len as u32).as_bytes());
        question[4..8].copy_from_slice([kind, libc::NLM_F_REQUEST as u16].as_bytes());
        // SAFETY: the question has that length. The raw call is no cancellation point.
        check(unsafe { libc::syscall(libc::SYS_write, fd, question.as_ptr(), len) }).ok()?;
        let into = self.buffer.as_mut_ptr();
        // SAFETY: the buffer has that length.
        let len = check(unsafe { libc::syscall(libc::SYS_read, fd, into, MAX_ANSWER) }).ok()?;
        let (header, body) = self.buffer[..len as usize].split_at_checked(HEADER)?;
        let (fixed, attributes) = body.split_at_checked(fixed.len())?;
        let is_error = header[4..6] == *(libc::NLMSG_ERROR as u16).as_bytes();
        (!is_error).then_some(Answer { fixed, attributes })
    }
}

impl<'a> Answer<'a> {
    pub fn attribute(&self, wanted: u16) -> Option<&'a [u8]> {
        let mut rest = self.attributes;
        loop {
            let ([len, kind], _) = <[u16; 2]>::read_from_prefix(rest).ok()?;
            let value = rest.get(ATTRIBUTE_HEADER..len.into())?;
            if kind == wanted {
                return Some(value);
            }
            rest = rest.get(usize::from(len).next_multiple_of(ALIGNMENT)..)?;
        }
    }
}
