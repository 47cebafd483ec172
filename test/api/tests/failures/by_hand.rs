//! Peers that speak UET by hand, from a plain UDP socket.

use std::cell::RefCell;
use std::collections::HashMap;
use std::iter;
use std::net::{SocketAddr, UdpSocket};
use std::os::fd::AsRawFd;

use uet_api_tests::prelude::*;
use uet_wire::pds::{self, Flags, NackCode, NextHeader, PacketType, Prologue};
use uet_wire::ses::{self, Opcode, RequestFlags, RequestStart, ReturnCode, StandardRequest};
use uet_wire::{Flow, U24};
use zerocopy::{FromBytes, IntoBytes};

use crate::cases::*;

pub const JOB: u32 = 0x0A_0B0C;
pub const VALUE: [u8; 8] = *b"by hand!";
/// How far back a [`Connection`] may still send or repeat a packet.
const MOST_UNANSWERED: u32 = 64;

/// The header of the first packet of a PDC.
pub fn syn(pdc: u16, next: NextHeader) -> pds::Request {
    pds::Request {
        prologue: Prologue::new(PacketType::RUD_REQ, next, Flags::SYN | Flags::ACK_REQUEST),
        clear_psn_offset: (-1).into(),
        psn: (u32::from(pdc) << 16).into(),
        spdcid: pdc.into(),
        dpdcid: 0.into(),
    }
}

/// A peer that speaks UET by hand, with a new PDC for each request.
pub struct RawPeer {
    pub socket: UdpSocket,
    flow: Flow,
    last_pdc: u16,
    cipher: Cipher,
    /// Under TSS, the job whose key seals its packets.
    pub job: u32,
    /// Under TSS, the Start_PSN that the target has asked of each PDC.
    starts: RefCell<HashMap<u16, u32>>,
}

impl RawPeer {
    pub fn new(node: &Node) -> Self {
        Self::toward(node.name().fep(), Cipher::chosen())
    }

    pub fn toward(destination: SocketAddr, cipher: Cipher) -> Self {
        // The second of two shared NICs is in another namespace.
        let bind_by_route = |_| {
            let scout = UdpSocket::bind("0.0.0.0:0")?;
            scout.connect(destination)?;
            UdpSocket::bind((scout.local_addr()?.ip(), 0))
        };
        let socket = UdpSocket::bind((destination.ip(), 0))
            .or_else(bind_by_route)
            .unwrap();
        socket.set_nonblocking(true).unwrap();
        let source = socket.local_addr().unwrap();
        Self {
            socket,
            flow: Flow {
                source,
                destination,
            },
            last_pdc: 0,
            cipher,
            job: JOB,
            starts: RefCell::default(),
        }
    }

    pub fn packet(&mut self, next: NextHeader, ses: &[u8], payload: &[u8]) -> Vec<u8> {
        self.last_pdc += 1;
        [syn(self.last_pdc, next).as_bytes(), ses, payload].concat()
    }

    pub fn standard(&mut self, request: &StandardRequest, payload: &[u8]) -> Vec<u8> {
        self.packet(NextHeader::STANDARD_REQUEST, request.as_bytes(), payload)
    }

    /// Under TSS, a syn first gets the Start_PSN that the target asks for.
    pub fn send(&self, packet: &[u8]) {
        let mut packet = packet.to_vec();
        if let Ok((request, _)) = pds::Request::mut_from_prefix(&mut packet)
            && self.cipher.has_keys()
            && request.prologue.has(Flags::SYN)
            && let pdc @ 1.. = request.spdcid.get()
        {
            let mut starts = self.starts.borrow_mut();
            request.psn = (*starts.entry(pdc).or_insert_with(|| self.challenge(pdc))).into();
        }
        self.send_as_they_are(&[packet]);
    }

    /// Seals packets, and sends them in one call.
    pub fn send_as_they_are(&self, packets: &[Vec<u8>]) {
        let seal = |packet: &Vec<u8>| self.cipher.seal(&self.flow, self.job, packet);
        let burst = Vec::from_iter(packets.iter().flat_map(seal));
        self.socket.send_to(&burst, self.flow.destination).unwrap();
    }

    fn challenge(&self, pdc: u16) -> u32 {
        let start = |packet: Vec<u8>| match pds::Header::parse(&packet).unwrap().0 {
            pds::Header::Nack(nack, ..) if nack.dpdcid == pdc => {
                (nack.code == NackCode::NEW_START_PSN).then_some(nack.payload.get())
            }
            _ => None,
        };
        // The answer may find the socket full of those to other PDCs, so the syn is resent.
        wait::value("a Start_PSN", || {
            self.send_bare_syn(pdc);
            wait::within(Duration::from_secs(1), || {
                iter::from_fn(|| self.receive()).find_map(start)
            })
        })
    }

    /// A header that asks for a Start_PSN, and no more.
    pub fn send_bare_syn(&self, pdc: u16) {
        self.send_as_they_are(&[syn(pdc, NextHeader::STANDARD_REQUEST).as_bytes().to_vec()]);
    }

    /// The next packet, if one has come.
    pub fn receive(&self) -> Option<Vec<u8>> {
        let (mut space, mut flow) = ([0; 9000], self.flow.reversed());
        let (len, source) = self.socket.recv_from(&mut space).ok()?;
        flow.source = source;
        Some(self.cipher.open(&flow, &space[..len]))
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
        let packet = self.receive()?;
        let (pds::Header::Ack(ack, ..), rest) = pds::Header::parse(&packet).unwrap() else {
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
        self.job = request.start.job_id.get();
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
    in_job(JOB)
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
        self.psn = self.psn.wrapping_add(1);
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
        let overhead = usize::from(self.peer.cipher.has_keys()) * uet_tss::OVERHEAD;
        self.set_segment(packets[0].len() + overhead);
        self.peer.send_as_they_are(packets);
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
            iter::from_fn(|| self.peer.ack()).find(&wanted)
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
