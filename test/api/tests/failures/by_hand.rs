//! Peers that speak UET by hand, from a plain UDP socket.

use std::net::{SocketAddr, UdpSocket};
use std::os::fd::AsRawFd;

use uet_api_tests::prelude::*;
use uet_wire::U24;
use uet_wire::pds::{self, Flags, NextHeader, PacketType, Prologue};
use uet_wire::ses::{self, Opcode, RequestFlags, RequestStart, ReturnCode, StandardRequest};
use zerocopy::IntoBytes;

use crate::cases::*;

pub const JOB: u32 = 0x0A_0B0C;
pub const VALUE: [u8; 8] = *b"by hand!";
/// How far back a [`Connection`] may still send or repeat a packet.
const MOST_UNANSWERED: u32 = 64;

/// A peer that speaks UET by hand, with a new PDC for each request.
pub struct RawPeer {
    pub socket: UdpSocket,
    target: SocketAddr,
    last_pdc: u16,
}

impl RawPeer {
    pub fn new(node: &Node) -> Self {
        let target = node.name().fep();
        // The second of two shared NICs is in another namespace.
        let socket = UdpSocket::bind((target.ip(), 0))
            .or_else(|_| UdpSocket::bind("0.0.0.0:0"))
            .unwrap();
        socket.set_nonblocking(true).unwrap();
        Self {
            socket,
            target,
            last_pdc: 0,
        }
    }

    pub fn packet(&mut self, next: NextHeader, ses: &[u8], payload: &[u8]) -> Vec<u8> {
        self.last_pdc += 1;
        let header = pds::Request {
            prologue: Prologue::new(PacketType::RUD_REQ, next, Flags::SYN | Flags::ACK_REQUEST),
            clear_psn_offset: (-1).into(),
            psn: (u32::from(self.last_pdc) << 16).into(),
            spdcid: self.last_pdc.into(),
            dpdcid: 0.into(),
        };
        [header.as_bytes(), ses, payload].concat()
    }

    pub fn standard(&mut self, request: &StandardRequest, payload: &[u8]) -> Vec<u8> {
        self.packet(NextHeader::STANDARD_REQUEST, request.as_bytes(), payload)
    }

    pub fn send(&self, packet: &[u8]) {
        self.socket.send_to(packet, self.target).unwrap();
    }

    /// Sends the newest packet, and returns the verdict in its acknowledgement.
    #[track_caller]
    pub fn verdict(&self, packet: &[u8]) -> ReturnCode {
        self.send(packet);
        let is_newest = |ack: &Ack| ack.destination == self.last_pdc;
        wait::value("an acknowledgement", || self.ack().filter(is_newest)).code
    }

    /// Reads the next acknowledgement, if one has come.
    fn ack(&self) -> Option<Ack> {
        let mut space = [0; 9000];
        let len = self.socket.recv(&mut space).ok()?;
        let (pds::Header::Ack(ack, ..), rest) = pds::Header::parse(&space[..len]).unwrap() else {
            return None;
        };
        let code = match ses::Header::parse(ack.prologue.next_header(), rest)
            .unwrap()
            .0
        {
            ses::Header::Response(response) => response.start.return_code(),
            ses::Header::None => ReturnCode::OK,
            other => panic!("{other:?}"),
        };
        Some(Ack {
            psn: ack.ack_psn().expect("no probe was sent").0,
            cumulative: ack.cack_psn().0,
            code: if code.is_success() {
                ReturnCode::OK
            } else {
                code
            },
            source: ack.spdcid.get(),
            destination: ack.dpdcid.get(),
        })
    }

    #[track_caller]
    pub fn ask(&mut self, request: &StandardRequest) -> ReturnCode {
        let packet = self.standard(request, &VALUE);
        self.verdict(&packet)
    }
}

/// A correct write of [`VALUE`] to [`KEY`] at `node`.
pub fn write_to(node: &Node) -> StandardRequest {
    let name = node.name();
    let mut flags = RequestFlags::SOM | RequestFlags::EOM;
    flags.set(RequestFlags::RELATIVE, !name.is_absolute());
    let start = RequestStart {
        opcode: Opcode::WRITE.0,
        flags: flags.bits(),
        message_id: 1.into(),
        ri_generation: 0,
        job_id: U24::new(JOB),
        pid_on_fep: name.pid().into(),
        resource_index: name.index().into(),
    };
    StandardRequest {
        start,
        match_bits: KEY.into(),
        request_length: 8.into(),
        ..Default::default()
    }
}

pub fn changed(
    mut request: StandardRequest,
    change: impl FnOnce(&mut StandardRequest),
) -> StandardRequest {
    change(&mut request);
    request
}

pub fn in_the_job() -> Setup {
    Setup::with(|setup| setup.job = Some(JOB))
}

/// What an acknowledgement says.
#[derive(Debug)]
pub struct Ack {
    /// The packet that it answers.
    pub psn: u32,
    pub cumulative: u32,
    pub code: ReturnCode,
    source: u16,
    destination: u16,
}

/// A [`RawPeer`] that keeps one PDC open.
pub struct Connection {
    peer: RawPeer,
    write: StandardRequest,
    target_id: u16,
    first_psn: u32,
    /// That of the newest packet.
    pub psn: u32,
}

impl Connection {
    pub fn open(node: &Node) -> Self {
        let mut peer = RawPeer::new(node);
        // Any answer names the PDC, even a refusal.
        let syn = peer.standard(
            &changed(write_to(node), |syn| syn.match_bits = 0.into()),
            &VALUE,
        );
        peer.send(&syn);
        let ack = wait::value("an acknowledgement", || peer.ack());
        Self {
            peer,
            write: write_to(node),
            target_id: ack.source,
            first_psn: ack.psn,
            psn: ack.psn,
        }
    }

    /// The next packet: a whole write of `payload` to [`KEY`], unless `change` says otherwise.
    pub fn packet(&mut self, payload: &[u8], change: impl FnOnce(&mut StandardRequest)) -> Vec<u8> {
        self.psn += 1;
        let uncleared = (self.psn - self.first_psn).min(MOST_UNANSWERED);
        let header = pds::Request {
            prologue: Prologue::new(
                PacketType::RUD_REQ,
                NextHeader::STANDARD_REQUEST,
                Flags::ACK_REQUEST,
            ),
            clear_psn_offset: (-(uncleared as i16)).into(),
            psn: self.psn.into(),
            spdcid: self.peer.last_pdc.into(),
            dpdcid: self.target_id.into(),
        };
        let mut request = self.write;
        request.start.message_id = (self.psn as u16 | 0x8000).into();
        request.request_length = (payload.len() as u32).into();
        change(&mut request);
        [header.as_bytes(), request.as_bytes(), payload].concat()
    }

    /// The next packet: a send of `len` bytes whose pattern is seeded by its tag.
    pub fn message(&mut self, tag: u64, len: usize) -> Vec<u8> {
        self.packet(&pattern(tag, 0, len), |send| tagged(send, tag))
    }

    /// Sends packets of one length so that they are read as one burst.
    pub fn send_together(&self, packets: &[Vec<u8>]) {
        self.set_segment(packets[0].len());
        self.peer.send(&packets.concat());
        self.set_segment(0);
    }

    fn set_segment(&self, len: usize) {
        let (fd, len) = (self.peer.socket.as_raw_fd(), len as libc::c_int);
        let (value, size) = (
            (&raw const len).cast(),
            size_of_val(&len) as libc::socklen_t,
        );
        // SAFETY: the value is readable for its size.
        if unsafe { libc::setsockopt(fd, libc::SOL_UDP, libc::UDP_SEGMENT, value, size) } != 0 {
            skip("the kernel has no UDP segmentation");
        }
    }

    #[track_caller]
    pub fn await_ack(&self, wanted: impl Fn(&Ack) -> bool) -> Ack {
        wait::value("an acknowledgement", || {
            std::iter::from_fn(|| self.peer.ack()).find(&wanted)
        })
    }
}

/// Turns a write into a tagged send.
pub fn tagged(request: &mut StandardRequest, tag: u64) {
    (request.start.opcode, request.match_bits) = (Opcode::TAGGED_SEND.0, tag.into());
}

/// A posted receive for a [`Connection::message`].
pub struct Awaited {
    pub op: Op,
    sink: Buffer,
    tag: u64,
}

impl Awaited {
    pub fn post(node: &Node, tag: u64, len: usize) -> Self {
        let sink = Buffer::new(len);
        let op = node.recv(&sink).tag(tag).post();
        Self { op, sink, tag }
    }

    #[track_caller]
    pub fn check(&self, entry: &Completion) {
        assert_eq!(
            (entry.err, entry.tag, entry.len),
            (0, self.tag, self.sink.size())
        );
        self.sink.assert_pattern(self.tag);
    }

    #[track_caller]
    pub fn done(&self) {
        self.check(&self.op.wait());
    }
}
