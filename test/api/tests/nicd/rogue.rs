//! What a client can do behind its provider's back: write to its own registers, rings and socket.

use std::io::IoSliceMut;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::{fs, mem};

use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendFlags, sockopt};
use uet_api_tests::prelude::*;
use uet_regmap::admin::{ADMIN_SLOTS, AdminOpcode, AdminSlot, Command, Reply};
use uet_regmap::ids::ContextId;
use uet_regmap::registers::{ADMIN_DONE, ADMIN_DOORBELL, Register};
use uet_regmap::status::Status;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// This process's mappings of the memory files whose name starts so, each with its inode.
pub fn mappings(name: &str) -> Vec<(Buffer, u64)> {
    let parse = |line: &str| {
        let fields: Vec<_> = line.split_whitespace().collect();
        let (start, end) = fields[0].split_once('-').unwrap();
        let [start, end] = [start, end].map(|digits| usize::from_str_radix(digits, 16).unwrap());
        // SAFETY: tests keep their domain open for as long as they use the view.
        (
            unsafe { Buffer::from_raw(start, end - start) },
            fields[4].parse().unwrap(),
        )
    };
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    maps.lines()
        .filter(|line| line.contains(&format!("/memfd:{name}")))
        .map(parse)
        .collect()
}

/// A copy of the connection of this process's one domain, which the provider does not know of.
pub fn connection() -> OwnedFd {
    // SAFETY: nothing closes a descriptor meanwhile, and a call on one that is not open just fails.
    let open = (3..256).map(|fd| unsafe { BorrowedFd::borrow_raw(fd) });
    let mut packet_sockets = open.filter(|fd| {
        rustix::net::sockopt::socket_type(fd) == Ok(rustix::net::SocketType::SEQPACKET)
    });
    packet_sockets
        .next()
        .expect("a connection")
        .try_clone_to_owned()
        .unwrap()
}

/// New queue memory of this process's one domain: its device address, and its file.
pub fn allocate(len: usize) -> (u64, fs::File) {
    let (connection, request) = (connection(), [2, len as u64]);
    sockopt::set_socket_timeout(&connection, sockopt::Timeout::Recv, Some(wait::DEADLINE)).unwrap();
    rustix::net::send(&connection, request.as_bytes(), SendFlags::empty()).unwrap();
    let mut space = [mem::MaybeUninit::uninit(); 256];
    let (mut control, mut answer) = (RecvAncillaryBuffer::new(&mut space), [0; 9]);
    let parts = &mut [IoSliceMut::new(&mut answer)];
    rustix::net::recvmsg(&connection, parts, &mut control, RecvFlags::CMSG_CLOEXEC).unwrap();
    let file = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut files) => files.next(),
        _ => None,
    });
    let address = u64::read_from_bytes(&answer[1..]).unwrap();
    (address, file.expect("a memory file").into())
}

pub fn load<T: FromBytes>(memory: &Buffer) -> T {
    T::read_from_bytes(&memory.slice(0, size_of::<T>()).bytes())
        .ok()
        .unwrap()
}

/// The device memory of a process that has one domain.
pub struct Rogue {
    domain: Domain,
    /// The register page, then the doorbell page.
    pub bar: Buffer,
    pub admin_queue: Buffer,
}

impl Rogue {
    /// The admin queue is known by its first command, so the domain must still be fresh.
    pub fn open(setup: &Setup) -> (Self, Node) {
        let domain = Domain::open(setup);
        let admin_queue = mappings("uet-ring")
            .into_iter()
            .map(|(ring, _)| ring)
            .find(|ring| load::<AdminSlot>(ring).opcode == AdminOpcode::CREATE_CONTEXT)
            .unwrap();
        let node = Node::open_in(&domain, setup);
        (
            Self {
                domain,
                bar: mappings("uet-registers").remove(0).0,
                admin_queue,
            },
            node,
        )
    }

    /// Every ring and table but the admin queue.
    pub fn rings(&self) -> Vec<Buffer> {
        let all = mappings("uet-ring").into_iter().map(|(ring, _)| ring);
        all.filter(|ring| ring.address() != self.admin_queue.address())
            .collect()
    }

    pub fn read(&self, register: Register) -> u32 {
        load(&self.bar.tail(register.offset))
    }

    pub fn write(&self, register: Register, value: u32) {
        self.bar.tail(register.offset).set(value.as_bytes());
    }

    /// Returns once the NIC has looked at the registers and doorbells.
    pub fn wake_nic(&self) {
        let _ = self.domain.try_statistic("tx_packets");
    }

    /// Runs an admin command. The provider loses count, so the process must end by [`leave`].
    pub fn command<C: Command>(&self, command: &C) -> Result<Reply, Status> {
        let mut slot = AdminSlot {
            opcode: C::OPCODE,
            context: ContextId(1),
            ..AdminSlot::default()
        };
        slot.command.as_mut_bytes()[..size_of::<C>()].copy_from_slice(command.as_bytes());
        let posted = self.read(ADMIN_DOORBELL);
        let place = self
            .admin_queue
            .tail((posted % ADMIN_SLOTS) as usize * size_of::<AdminSlot>());
        place.set(slot.as_bytes());
        self.write(ADMIN_DOORBELL, posted + 1);
        self.wake_nic();
        assert_eq!(self.read(ADMIN_DONE), posted + 1);
        let answer: AdminSlot = load(&place);
        if answer.status == Status::OK {
            Ok(answer.reply)
        } else {
            Err(answer.status)
        }
    }

    /// Changes the first `T` in the rings that `pick` chooses.
    pub fn edit<T: FromBytes + IntoBytes + Immutable>(
        &self,
        pick: impl Fn(&T) -> bool,
        change: impl FnOnce(&mut T),
    ) {
        let position = |ring: &Buffer| {
            let bytes = ring.slice(0, ring.size().min(4 * PAGE)).bytes();
            (0..bytes.len())
                .step_by(8)
                .find(|&at| T::read_from_prefix(&bytes[at..]).is_ok_and(|(value, _)| pick(&value)))
        };
        let place = self
            .rings()
            .into_iter()
            .find_map(|ring| Some(ring.tail(position(&ring)?)))
            .expect("the entry to change");
        let mut value = load(&place);
        change(&mut value);
        place.set(value.as_bytes());
    }
}

/// Ends the process without closing `objects`.
pub fn leave<T>(objects: T) -> ! {
    mem::forget(objects);
    std::process::exit(0)
}
