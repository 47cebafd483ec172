//! The side channel between a test and a child process.

use std::io::{Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;

use crate::wait;

/// One end of a stream of messages. Receiving keeps this thread's completion queues moving.
pub struct Channel(UnixStream);

/// Whether `fd` becomes readable within `milliseconds`.
pub fn readable(fd: RawFd, milliseconds: i32) -> bool {
    let mut entry = libc::pollfd {
        fd,
        events: libc::POLLIN,
        revents: 0,
    };
    // SAFETY: there is one entry.
    unsafe { libc::poll(&mut entry, 1, milliseconds) > 0 }
}

impl Channel {
    pub(super) fn new(stream: UnixStream) -> Self {
        stream
            .set_read_timeout(Some(wait::DEADLINE))
            .expect("setting a timeout");
        Self(stream)
    }

    #[track_caller]
    pub fn send(&self, message: &[u8]) {
        let framed = [&message.len().to_ne_bytes(), message].concat();
        (&self.0)
            .write_all(&framed)
            .expect("the other process has gone");
    }

    pub fn has_message(&self) -> bool {
        readable(self.0.as_raw_fd(), 0)
    }

    #[track_caller]
    pub fn receive(&self) -> Vec<u8> {
        wait::until("the other process", || self.has_message());
        self.receive_away()
    }

    /// Receives without calling into libfabric meanwhile.
    #[track_caller]
    pub fn receive_away(&self) -> Vec<u8> {
        let mut len = [0; size_of::<usize>()];
        (&self.0)
            .read_exact(&mut len)
            .expect("the other process has gone or hangs");
        let mut message = vec![0; usize::from_ne_bytes(len)];
        (&self.0).read_exact(&mut message).expect("a whole message");
        message
    }

    #[track_caller]
    pub fn send_number(&self, number: u64) {
        self.send(&number.to_ne_bytes());
    }

    #[track_caller]
    pub fn receive_number(&self) -> u64 {
        u64::from_ne_bytes(self.receive().try_into().expect("a number"))
    }

    /// Lets the other end pass [`Self::reached`].
    #[track_caller]
    pub fn announce(&self, step: &str) {
        self.send(step.as_bytes());
    }

    #[track_caller]
    pub fn reached(&self, step: &str) {
        assert_eq!(String::from_utf8_lossy(&self.receive()), step);
    }

    /// Passes a descriptor.
    pub fn send_file(&self, file: &std::fs::File) {
        use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
        let mut space = [std::mem::MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        let files = [std::os::fd::AsFd::as_fd(file)];
        control.push(SendAncillaryMessage::ScmRights(&files));
        let byte = [std::io::IoSlice::new(&[0])];
        sendmsg(&self.0, &byte, &mut control, SendFlags::empty()).expect("passing a descriptor");
    }

    pub fn receive_file(&self) -> std::fs::File {
        use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
        let mut space = [std::mem::MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let mut byte = [0];
        let mut data = [std::io::IoSliceMut::new(&mut byte)];
        recvmsg(&self.0, &mut data, &mut control, RecvFlags::CMSG_CLOEXEC).expect("a descriptor");
        let Some(RecvAncillaryMessage::ScmRights(mut files)) = control.drain().next() else {
            panic!("no descriptor came");
        };
        files.next().expect("one descriptor").into()
    }
}
