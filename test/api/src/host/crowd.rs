//! Thousands of peers on one socket, each with a loopback address of its own.
//!
//! They speak just enough UET for a path that loses nothing: each acknowledges a message, and sends
//! it back on a PDC of its own.

use std::collections::{HashMap, HashSet};
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};
use std::{mem, ptr};

use rustix::net::sockopt;
use uet_regmap::ids::JobId;
use uet_wire::Flow;
use uet_wire::pds::{self, ControlType, Flags, Header, NackCode, NextHeader, PacketType, Prologue};
use zerocopy::IntoBytes;

use super::{Buffer, Cipher, check, network};
use crate::fabric::{Address, Node};
use crate::wait;

const FIRST_ADDRESS: u32 = Ipv4Addr::new(127, 1, 0, 0).to_bits();
/// A member's ids for the PDC that it is the target of, and for the one that it opens.
const TARGET_ID: u16 = 1;
const INITIATOR_ID: u16 = 2;
const RECEIVE_BUFFER: usize = 16 << 20;

#[derive(Clone, Copy)]
struct Member {
    /// The last PSN that it has answered.
    answered: Option<u32>,
    next_psn: u32,
    /// The node's id for the PDC that the member has opened.
    peer_id: Option<u16>,
}

pub struct Crowd {
    socket: UdpSocket,
    node: Address,
    members: Vec<Member>,
    /// The member and the last PSN of each PDC that the node has closed.
    closed: HashSet<(usize, u32)>,
    cipher: Cipher,
    /// The messages in unanswered syns, which TSS has a member send again.
    in_syns: HashMap<usize, (NextHeader, Vec<u8>)>,
}

/// An `IP_PKTINFO` control message.
#[repr(C)]
struct LocalAddress {
    header: libc::cmsghdr,
    info: libc::in_pktinfo,
}

impl Crowd {
    /// `count` peers of `node`.
    pub fn new(node: &Node, count: usize) -> Self {
        // Only a socket on every address gets the packets of all.
        network::require_private();
        let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).expect("a socket");
        socket.set_nonblocking(true).expect("a socket");
        // Members answer no probe, so a request that did not fit would never be sent again.
        sockopt::set_socket_recv_buffer_size_force(&socket, RECEIVE_BUFFER)
            .or_else(|_| sockopt::set_socket_recv_buffer_size(&socket, RECEIVE_BUFFER))
            .expect("a receive buffer");
        let (fd, on) = (socket.as_raw_fd(), 1);
        // SAFETY: the value is valid for its size.
        check("IP_PKTINFO", unsafe {
            libc::setsockopt(
                fd,
                libc::SOL_IP,
                libc::IP_PKTINFO,
                (&raw const on).cast(),
                4,
            )
        });
        let member = Member {
            answered: None,
            next_psn: 1 << 20,
            peer_id: None,
        };
        Self {
            socket,
            node: node.name(),
            members: vec![member; count],
            closed: HashSet::new(),
            cipher: Cipher::chosen(),
            in_syns: HashMap::new(),
        }
    }

    pub fn address(&self, member: usize) -> Address {
        let port = self.socket.local_addr().expect("a bound socket").port();
        let ip = FIRST_ADDRESS + member as u32;
        self.node.with_ipv4(ip.to_be_bytes()).with_port(port)
    }

    /// Answers all that has arrived, and returns how many messages were new.
    pub fn serve(&mut self) -> usize {
        let mut messages = 0;
        while let Some((member, packet)) = self.receive() {
            match Header::parse(&packet).expect("a UET packet") {
                (Header::Request(request, _), body) => {
                    messages += usize::from(self.echo(member, request, body))
                }
                (Header::Ack(ack, ..), _) => {
                    self.members[member].peer_id = Some(ack.spdcid.get());
                    self.in_syns.remove(&member);
                }
                (Header::Nack(nack, ..), _) if nack.code == NackCode::NEW_START_PSN => {
                    let (next, body) = self.in_syns.remove(&member).expect("a syn");
                    self.members[member].next_psn = nack.payload.get();
                    self.send_message(member, next, &body);
                }
                (Header::Control(control), _)
                    if control.request.prologue.control_type() == ControlType::CLOSE_COMMAND =>
                {
                    self.acknowledge(member, &control.request);
                    self.closed.insert((member, control.request.psn.get()));
                }
                _ => {}
            }
        }
        messages
    }

    /// How many PDCs the node has closed, as far as [`Self::serve`] has seen.
    pub fn closed_pdcs(&self) -> usize {
        self.closed.len()
    }

    fn acknowledge(&self, index: usize, request: &pds::Request) {
        let ack = pds::Ack {
            prologue: Prologue::new(PacketType::ACK, NextHeader::NONE, Flags::empty()),
            ack_psn_offset: 0.into(),
            cack_psn: request.psn,
            spdcid: TARGET_ID.into(),
            dpdcid: request.spdcid,
        };
        self.send(index, ack.as_bytes());
    }

    /// Returns whether the message was new.
    fn echo(&mut self, index: usize, request: &pds::Request, body: &[u8]) -> bool {
        self.acknowledge(index, request);
        let member = &mut self.members[index];
        if member.answered.replace(request.psn.get()) == Some(request.psn.get()) {
            return false;
        }
        self.send_message(index, request.prologue.next_header(), body);
        true
    }

    fn send_message(&mut self, index: usize, next: NextHeader, body: &[u8]) {
        let member = &mut self.members[index];
        if member.peer_id.is_none() && self.cipher.has_keys() {
            self.in_syns.insert(index, (next, body.to_vec()));
        }
        let mut flags = Flags::ACK_REQUEST;
        flags.set(Flags::SYN, member.peer_id.is_none());
        let header = pds::Request {
            prologue: Prologue::new(PacketType::RUD_REQ, next, flags),
            clear_psn_offset: (-1).into(),
            psn: member.next_psn.into(),
            spdcid: INITIATOR_ID.into(),
            dpdcid: member.peer_id.unwrap_or(0).into(),
        };
        member.next_psn = member.next_psn.wrapping_add(1);
        // Every member has the node's own PIDonFEP and index, so the message needs no change.
        self.send(index, &[header.as_bytes(), body].concat());
    }

    fn message(
        part: &mut libc::iovec,
        local: &mut LocalAddress,
        name: &mut libc::sockaddr_in,
    ) -> libc::msghdr {
        // SAFETY: zeros are an empty message.
        let mut message: libc::msghdr = unsafe { mem::zeroed() };
        (message.msg_iov, message.msg_iovlen) = (part, 1);
        message.msg_control = ptr::from_mut(local).cast();
        message.msg_controllen = size_of::<LocalAddress>();
        message.msg_name = ptr::from_mut(name).cast();
        message.msg_namelen = size_of::<libc::sockaddr_in>() as u32;
        message
    }

    fn receive(&self) -> Option<(usize, Vec<u8>)> {
        let mut space = [0u8; 2048];
        let mut part = libc::iovec {
            iov_base: space.as_mut_ptr().cast(),
            iov_len: space.len(),
        };
        // SAFETY: zeros are a valid value.
        let (mut local, mut name): (LocalAddress, libc::sockaddr_in) = unsafe { mem::zeroed() };
        let mut message = Self::message(&mut part, &mut local, &mut name);
        // SAFETY: all that the message points to outlives the call.
        let len = unsafe { libc::recvmsg(self.socket.as_raw_fd(), &mut message, 0) };
        let len = usize::try_from(len).ok()?;
        let member = (u32::from_be(local.info.ipi_addr.s_addr) - FIRST_ADDRESS) as usize;
        let mut flow = self.flow_from(member).reversed();
        flow.source.set_port(u16::from_be(name.sin_port));
        Some((member, self.cipher.open(&flow, &space[..len])))
    }

    fn flow_from(&self, member: usize) -> Flow {
        let (source, destination) = (self.address(member).fep(), self.node.fep());
        Flow {
            source,
            destination,
        }
    }

    fn send(&self, member: usize, packet: &[u8]) {
        let SocketAddr::V4(node) = self.node.fep() else {
            panic!("a crowd needs IPv4");
        };
        let packet = (self.cipher).seal(&self.flow_from(member), JobId::FALLBACK.0, packet);
        let mut part = libc::iovec {
            iov_base: packet.as_ptr().cast_mut().cast(),
            iov_len: packet.len(),
        };
        // SAFETY: zeros are valid values.
        let (mut local, mut name): (LocalAddress, libc::sockaddr_in) = unsafe { mem::zeroed() };
        local.header.cmsg_len = size_of::<libc::cmsghdr>() + size_of::<libc::in_pktinfo>();
        (local.header.cmsg_level, local.header.cmsg_type) = (libc::SOL_IP, libc::IP_PKTINFO);
        local.info.ipi_spec_dst.s_addr = (FIRST_ADDRESS + member as u32).to_be();
        (name.sin_family, name.sin_port) = (libc::AF_INET as u16, node.port().to_be());
        name.sin_addr.s_addr = node.ip().to_bits().to_be();
        let message = Self::message(&mut part, &mut local, &mut name);
        // SAFETY: all that the message points to outlives the call.
        check(
            "sendmsg",
            unsafe { libc::sendmsg(self.socket.as_raw_fd(), &message, 0) } as i64,
        );
    }

    /// Has `node` exchange one message with each of `peers`, and returns the time that was the
    /// node's.
    pub fn exchange(&mut self, node: &Node, peers: &[u64], word: &Buffer) -> Duration {
        let (start, mut own) = (Instant::now(), Duration::ZERO);
        let post = |&peer: &u64| {
            [
                node.recv(word).from(peer).post(),
                node.send(word).to(peer).post(),
            ]
        };
        let ops: Vec<_> = peers.iter().flat_map(post).collect();
        let mut served = 0;
        wait::until("the crowd's messages", || {
            let before = Instant::now();
            served += self.serve();
            own += before.elapsed();
            served == peers.len() && self.in_syns.is_empty()
        });
        ops.iter().for_each(|op| _ = op.done());
        start.elapsed() - own
    }
}
