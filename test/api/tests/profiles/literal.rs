//! A peer whose packets are written out in hexadecimal, with nothing of this project's encoder.

use std::collections::HashSet;
use std::net::{SocketAddr, UdpSocket};

use uet_api_tests::prelude::*;

pub const IN_CLEAR: &str = "its packets are literal bytes";

/// The values of `next_hdr`.
pub const SMALL: u8 = 1;
pub const MEDIUM: u8 = 2;
pub const STANDARD: u8 = 3;
pub const RESPONSE: u8 = 4;
pub const DATA_RESPONSE: u8 = 5;
pub const SMALL_DATA: u8 = 6;

/// The PDS types, and the size of each one's header.
pub const RUD: u8 = 2;
const ROD: u8 = 3;
const RUDI_REQUEST: u8 = 4;
pub const RUDI_RESPONSE: u8 = 5;
pub const UUD: u8 = 6;
const ACK_CC: u8 = 8;
const SIZES: [(u8, usize); 6] = [
    (RUD, 12),
    (ROD, 12),
    (RUDI_REQUEST, 8),
    (RUDI_RESPONSE, 8),
    (UUD, 4),
    (ACK_CC, 32),
];

/// `fep_cap` of AI Base and AI Full, and of those with HPC and the small header.
pub const AI: u16 = 0x03;
pub const HPC: u16 = 0x87;

pub fn setup() -> Setup {
    Setup::with(|setup| setup.job = Some(0x0A_0B0C))
}

/// Blanks only help the reader.
pub fn bytes(text: &str) -> Vec<u8> {
    hex::decode(text.replace(' ', "")).unwrap()
}

/// A packet from the node, as its bytes.
#[derive(Debug)]
pub struct Arrived {
    pub kind: u8,
    pub next: u8,
    /// Of an ACK, that of the packet which it answers.
    pub psn: u32,
    pub source: u16,
    /// What follows the PDS header.
    pub body: Vec<u8>,
}

impl Arrived {
    /// A dot in `pattern` stands for any digit.
    #[track_caller]
    pub fn assert_is(&self, next: u8, pattern: &str) {
        let (found, wanted) = (hex::encode(&self.body), pattern.replace(' ', ""));
        let agrees = (found.chars().zip(wanted.chars())).all(|(a, b)| a == b || b == '.');
        assert!(
            self.next == next && found.len() == wanted.len() && agrees,
            "expected {next}: {wanted}\n but got {}: {found}",
            self.next
        );
    }

    pub fn digits(&self, bytes: std::ops::Range<usize>) -> String {
        hex::encode(&self.body[bytes])
    }
}

pub struct Peer {
    socket: UdpSocket,
    node: SocketAddr,
    /// The last 8 bytes of a request's first 12, for the node's endpoint and then for this peer's.
    pub to_node: String,
    pub to_peer: String,
    pdcs: u16,
    /// The requests that have been handed out, and the packets that wait to be.
    seen: HashSet<(u16, u32)>,
    waiting: Vec<Arrived>,
}

impl Peer {
    /// Its endpoint is PIDonFEP 0x123, index 0x456.
    pub fn of(node: &Node) -> Self {
        let name = node.name();
        let socket = UdpSocket::bind((name.fep().ip(), 0)).unwrap();
        socket.set_nonblocking(true).unwrap();
        Self {
            socket,
            node: name.fep(),
            to_node: format!("00 0a0b0c {:04x} {:04x}", name.pid(), name.index()),
            to_peer: "00 0a0b0c 0123 0456".into(),
            pdcs: 0,
            seen: HashSet::new(),
            waiting: Vec::new(),
        }
    }

    /// Inserts it in the node's address vector, with these profiles.
    pub fn introduce(&self, node: &Node, fep_cap: u16) -> u64 {
        let name = node
            .name()
            .with_port(self.socket.local_addr().unwrap().port());
        node.learn(&name.with_pid(0x123).with_index(0x456).with_fep_cap(fep_cap))
    }

    pub fn send(&self, kind: u8, next: u8, flags: u8, rest: &str) {
        let start = [kind << 3 | next >> 1, next << 7 | flags];
        let packet = [&start[..], &bytes(rest)].concat();
        self.socket.send_to(&packet, self.node).unwrap();
    }

    /// Sends the packets of a message on a new RUD PDC, one at a time, and returns their ACKs.
    pub fn ask_each<const N: usize>(&mut self, next: u8, packets: [String; N]) -> [Arrived; N] {
        self.pdcs += 1;
        let mut offset = 0;
        packets.map(|ses| {
            let (id, clear) = (self.pdcs, !offset as u16);
            let psn = u32::from(id) << 16 | offset;
            self.send(
                RUD,
                next,
                0x0C,
                &format!("{clear:04x} {psn:08x} {id:04x} {offset:04x} {ses}"),
            );
            offset += 1;
            self.ack_of(psn)
        })
    }

    /// The one with a response.
    pub fn ack_of(&mut self, psn: u32) -> Arrived {
        self.take("an ACK", |it| {
            (it.kind, it.psn) == (ACK_CC, psn) && it.next != 0
        })
    }

    pub fn ask(&mut self, next: u8, ses: &str) -> Arrived {
        let [ack] = self.ask_each(next, [ses.into()]);
        ack
    }

    pub fn ask_by_rudi(&mut self, next: u8, ses: &str) -> Arrived {
        self.send(RUDI_REQUEST, next, 0, &format!("0000 01020304 {ses}"));
        self.take("a RUDI response", |it| {
            (it.kind, it.psn) == (RUDI_RESPONSE, 0x0102_0304)
        })
    }

    /// The next request or read data that is no copy of an earlier one.
    pub fn request(&mut self) -> Arrived {
        self.take("a request", |it| !matches!(it.kind, ACK_CC | RUDI_RESPONSE))
    }

    /// Acknowledges a request with a response, and all before it.
    pub fn answer(&self, request: &Arrived, next: u8, ses: &str) {
        let (psn, id) = (request.psn, request.source);
        self.send(
            7,
            next,
            0,
            &format!("0000 {psn:08x} {id:04x} {id:04x} {ses}"),
        );
    }

    /// With the default response.
    pub fn accept(&self, request: &Arrived) {
        self.answer(request, 0, "");
    }

    /// Returns read data as a request of the return direction, whose PSNs start where the PDC's do.
    pub fn return_data(&self, first: &Arrived, next: u8, ses: &str) {
        let (psn, id) = (first.psn, first.source);
        self.send(
            RUD,
            next,
            0x08,
            &format!("ffff {psn:08x} {id:04x} {id:04x} {ses}"),
        );
    }

    #[track_caller]
    fn take(&mut self, what: &str, is_wanted: impl Fn(&Arrived) -> bool) -> Arrived {
        wait::value(what, || {
            self.read();
            let position = self.waiting.iter().position(&is_wanted)?;
            Some(self.waiting.remove(position))
        })
    }

    fn read(&mut self) {
        let mut space = [0; 9000];
        while let Ok(len) = self.socket.recv(&mut space) {
            let (kind, next) = (space[0] >> 3, (space[0] & 7) << 1 | space[1] >> 7);
            let Some(&(_, size)) = SIZES.iter().find(|it| it.0 == kind) else {
                continue;
            };
            let half = |at: usize| u16::from_be_bytes([space[at], space[at + 1]]);
            let mut psn = u32::from(half(4)) << 16 | u32::from(half(6));
            if kind == ACK_CC {
                psn = psn.wrapping_add_signed((half(2) as i16).into());
            }
            if !matches!(kind, RUD | ROD) || self.seen.insert((half(8), psn)) {
                let (source, body) = (half(8), space[size..len].to_vec());
                self.waiting.push(Arrived {
                    kind,
                    next,
                    psn,
                    source,
                    body,
                });
            }
        }
    }
}
