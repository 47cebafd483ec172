//! A relay that every packet of the test's network passes, and that can harm any of them.
//!
//! A routing rule sends all that is sent to the namespace's own address out through a TUN device.
//! The relay reads each IP packet there and writes it back, unchanged, as if it came from a link.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Write};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};
use std::{mem, ptr, thread};

use uet_wire::Flow;

use super::{Cipher, check, network};
use crate::runner::missing;

const INTERFACE: &str = "relay0";
const IPV4: &str = "198.51.100.1";
const IPV6: &str = "2001:db8::1";
const ICMP: u8 = 1;
const UDP: u8 = 17;
const UDP_HEADER: usize = 8;

static RELAY: OnceLock<Relay> = OnceLock::new();

/// An IP packet that holds a UDP datagram.
#[derive(Clone)]
pub struct Packet(Vec<u8>);

/// The Internet checksum.
fn checksum(bytes: &[u8]) -> u16 {
    let word = |pair: &[u8]| u16::from_be_bytes([pair[0], *pair.get(1).unwrap_or(&0)]);
    !bytes.chunks(2).map(word).fold(0u16, |sum, word| {
        let (sum, carry) = sum.overflowing_add(word);
        sum + u16::from(carry)
    })
}

impl Packet {
    fn is_ipv6(&self) -> bool {
        self.0[0] >> 4 == 6
    }

    fn protocol(&self) -> u8 {
        self.0[if self.is_ipv6() { 6 } else { 9 }]
    }

    fn udp_start(&self) -> usize {
        if self.is_ipv6() { 40 } else { 20 }
    }

    fn half_word(&self, at: usize) -> u16 {
        u16::from_be_bytes([self.0[at], self.0[at + 1]])
    }

    fn set_half_word(&mut self, at: usize, value: u16) {
        self.0[at..at + 2].copy_from_slice(&value.to_be_bytes());
    }

    fn is_fragment(&self) -> bool {
        match self.is_ipv6() {
            true => self.protocol() == 44,
            false => self.half_word(6) & 0x3FFF != 0,
        }
    }

    /// The size that the MTU limits.
    pub fn size(&self) -> usize {
        self.0.len()
    }

    pub fn source_port(&self) -> u16 {
        self.half_word(self.udp_start())
    }

    pub fn flow(&self) -> Flow {
        let end = |index: usize| {
            let ip = match self.is_ipv6() {
                true => self.0[8 + 16 * index..]
                    .first_chunk::<16>()
                    .map(|it| (*it).into()),
                false => self.0[12 + 4 * index..]
                    .first_chunk::<4>()
                    .map(|it| (*it).into()),
            };
            SocketAddr::new(
                ip.expect("a header"),
                self.half_word(self.udp_start() + 2 * index),
            )
        };
        let (source, destination) = (end(0), end(1));
        Flow {
            source,
            destination,
        }
    }

    pub fn destination(&self) -> SocketAddr {
        self.flow().destination
    }

    /// The UET bytes, decrypted if they need to be.
    #[track_caller]
    pub fn opened(&self, cipher: &Cipher) -> Vec<u8> {
        cipher.open(&self.flow(), self.payload())
    }

    /// The UET bytes.
    pub fn payload(&self) -> &[u8] {
        &self.0[self.udp_start() + UDP_HEADER..]
    }

    /// The DSCP and ECN bits.
    pub fn traffic_class(&self) -> u8 {
        (self.half_word(0) >> if self.is_ipv6() { 4 } else { 0 }) as u8
    }

    pub fn dscp(&self) -> u8 {
        self.traffic_class() >> 2
    }

    /// The IPv4 packet as a switch would leave it that trims to `payload` bytes and mends the UDP header.
    pub fn trimmed(&self, dscp: u8, payload: usize) -> Self {
        let size = self.udp_start() + UDP_HEADER + payload;
        let mut packet = Self(self.0[..size].to_vec());
        packet.0[1] = dscp << 2 | self.0[1] & 3;
        packet.mend();
        packet
    }

    /// Sets the lengths and the checksum of an IPv4 header, and turns UDP's checksum off.
    fn mend(&mut self) {
        let (udp, size) = (self.udp_start(), self.size());
        for (at, value) in [(2, size), (10, 0), (udp + 4, size - udp), (udp + 6, 0)] {
            self.set_half_word(at, value as u16);
        }
        self.set_half_word(10, checksum(&self.0[..udp]));
    }

    /// An IPv4 packet like this one, between other ends and with other UET bytes.
    pub fn forged(&self, flow: &Flow, payload: &[u8]) -> Self {
        let mut packet = Self([&self.0[..self.udp_start() + UDP_HEADER], payload].concat());
        for (index, end) in [flow.source, flow.destination].into_iter().enumerate() {
            let SocketAddr::V4(end) = end else {
                panic!("only IPv4 packets can be forged");
            };
            packet.0[12 + 4 * index..][..4].copy_from_slice(&end.ip().octets());
            packet.set_half_word(self.udp_start() + 2 * index, end.port());
        }
        packet.mend();
        packet
    }

    /// The ICMP error that says that this IPv4 packet's port is closed.
    pub fn port_unreachable(&self) -> Self {
        self.unreachable(3, 0)
    }

    /// The one that says that it does not fit `mtu`.
    pub fn fragmentation_needed(&self, mtu: u16) -> Self {
        self.unreachable(4, mtu)
    }

    fn unreachable(&self, code: u8, mtu: u16) -> Self {
        let (icmp, quote) = (self.udp_start(), &self.0[..self.size().min(548)]);
        let mut error = self.forged(&self.flow().reversed(), quote);
        error.0[9] = ICMP;
        error.mend();
        for (at, value) in [(0, u16::from_be_bytes([3, code])), (2, 0), (4, 0), (6, mtu)] {
            error.set_half_word(icmp + at, value);
        }
        error.set_half_word(icmp + 2, checksum(&error.0[icmp..]));
        error
    }

    /// Flips a payload bit where the UDP checksum cannot tell, by turning that off (IPv4 only).
    fn corrupt(&mut self) {
        let checksum = self.udp_start() + 6;
        self.0[checksum..checksum + 2].fill(0);
        let middle = self.size() - self.payload().len() / 2 - 1;
        self.0[middle] ^= 0x10;
    }
}

/// What the relay does with one packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Deliver,
    Drop,
    /// Deliver it now, and again after this time.
    Duplicate(Duration),
    Delay(Duration),
    Corrupt,
}

/// Seeded loss, duplication and reordering.
pub struct Faults {
    percent: u32,
    random: fastrand::Rng,
}

impl Faults {
    /// Each of the three faults hits `percent` of the packets. `UET_TEST_SEED` changes which.
    pub fn new(percent: u32) -> Self {
        Self {
            percent,
            random: crate::runner::random(),
        }
    }

    pub fn fate(&mut self) -> Action {
        let delay = Duration::from_micros(self.random.u64(20..1000));
        match self.random.u32(..100) / self.percent {
            0 => Action::Drop,
            1 => Action::Duplicate(delay),
            2 => Action::Delay(delay),
            _ => Action::Deliver,
        }
    }

    pub fn into_rule(mut self) -> impl FnMut(&Packet) -> Action + Send {
        move |_| self.fate()
    }
}

type Rule = Box<dyn FnMut(&Packet) -> Action + Send>;

pub struct Relay {
    device: File,
    address: IpAddr,
    rule: Mutex<Rule>,
    packets: AtomicU64,
    fragments: AtomicU64,
}

fn open_device() -> File {
    let mut options = File::options();
    options
        .read(true)
        .write(true)
        .custom_flags(libc::O_NONBLOCK);
    let Ok(device) = options.open("/dev/net/tun") else {
        missing("the relay needs /dev/net/tun");
    };
    // SAFETY: zeros are a valid request.
    let mut request: libc::ifreq = unsafe { mem::zeroed() };
    for (slot, byte) in request.ifr_name.iter_mut().zip(INTERFACE.bytes()) {
        *slot = byte as libc::c_char;
    }
    request.ifr_ifru.ifru_flags = (libc::IFF_TUN | libc::IFF_NO_PI) as libc::c_short;
    // SAFETY: TUNSETIFF takes an `ifreq`.
    check("TUNSETIFF", unsafe {
        libc::ioctl(device.as_raw_fd(), libc::TUNSETIFF, &mut request)
    });
    device
}

fn route_through_device(mtu: u32, ipv6: bool) {
    let (family, address) = match ipv6 {
        true => ("-6", format!("{IPV6}/64 nodad")),
        false => ("-4", format!("{IPV4}/24")),
    };
    let (address, options) = address.split_once(' ').unwrap_or((&address, ""));
    network::sysctl(&format!("ipv4/conf/{INTERFACE}/accept_local"), "1");
    network::sysctl(&format!("ipv4/conf/{INTERFACE}/rp_filter"), "0");
    network::sysctl("ipv4/conf/all/rp_filter", "0");
    let lines = format!(
        "link set {INTERFACE} addrgenmode none
         link set {INTERFACE} mtu {mtu} txqueuelen 20000 up
         address add {address} dev {INTERFACE} {options}
         route add default dev {INTERFACE} table 100
         rule add pref 10 iif lo ipproto udp lookup 100
         rule add pref 20 lookup local
         rule del pref 0"
    );
    network::ip_for(family, &lines);
    network::use_interface(INTERFACE);
}

impl Relay {
    /// Starts the relay, which delivers everything until it is given a rule. What the test and
    /// its children open from now on uses it.
    pub fn start(mtu: u32, ipv6: bool) -> &'static Self {
        network::require_private();
        let relay = Self {
            device: open_device(),
            address: (if ipv6 { IPV6 } else { IPV4 })
                .parse()
                .expect("an address"),
            rule: Mutex::new(Box::new(|_| Action::Deliver)),
            packets: AtomicU64::new(0),
            fragments: AtomicU64::new(0),
        };
        assert!(RELAY.set(relay).is_ok(), "a test has one relay");
        route_through_device(mtu, ipv6);
        thread::spawn(|| Self::get().run());
        Self::get()
    }

    /// Starts a relay for IPv4 with jumbo frames.
    pub fn jumbo() -> &'static Self {
        Self::start(9000, false)
    }

    pub fn get() -> &'static Self {
        RELAY.get().expect("a running relay")
    }

    pub fn set(&self, rule: impl FnMut(&Packet) -> Action + Send + 'static) {
        *self.rule.lock().expect("the rule has panicked") = Box::new(rule);
    }

    /// Drops the packets that `doomed` picks, and delivers the others.
    pub fn drop_if(&self, mut doomed: impl FnMut(&Packet) -> bool + Send + 'static) {
        self.set(move |packet| {
            if doomed(packet) {
                Action::Drop
            } else {
                Action::Deliver
            }
        });
    }

    /// Delivers everything from now on.
    pub fn heal(&self) {
        self.set(|_| Action::Deliver);
    }

    /// Delivers a packet, such as one that a rule has kept a copy of.
    pub fn deliver(&self, packet: &Packet) {
        (&self.device)
            .write_all(&packet.0)
            .expect("writing to the TUN device");
    }

    /// The address of its interface.
    pub fn address(&self) -> IpAddr {
        self.address
    }

    /// The datagrams that have been sent.
    pub fn packets(&self) -> u64 {
        self.packets.load(Ordering::Relaxed)
    }

    /// The IP fragments that have been sent.
    pub fn fragments(&self) -> u64 {
        self.fragments.load(Ordering::Relaxed)
    }

    fn run(&self) {
        let mut delayed = BTreeMap::new();
        let mut space = vec![0; 1 << 16];
        loop {
            while let Some(entry) = delayed
                .first_entry()
                .filter(|e| *e.key() <= (Instant::now(), 0))
            {
                self.deliver(&entry.remove());
            }
            match (&self.device).read(&mut space) {
                Ok(len) => {
                    if let Some((delay, packet)) = self.pass(Packet(space[..len].to_vec())) {
                        delayed.insert((Instant::now() + delay, self.packets()), packet);
                    }
                }
                Err(_) => self.sleep(delayed.keys().next().map(|(due, _)| *due)),
            }
        }
    }

    /// Applies the rule, and returns what is to be delivered later.
    fn pass(&self, mut packet: Packet) -> Option<(Duration, Packet)> {
        if packet.is_fragment() {
            self.fragments.fetch_add(1, Ordering::Relaxed);
            return None;
        }
        if packet.protocol() != UDP {
            return None;
        }
        self.packets.fetch_add(1, Ordering::Relaxed);
        let fate = self.rule.lock().expect("the rule has panicked")(&packet);
        if fate == Action::Corrupt {
            packet.corrupt();
        }
        if !matches!(fate, Action::Drop | Action::Delay(_)) {
            self.deliver(&packet);
        }
        match fate {
            Action::Duplicate(delay) | Action::Delay(delay) => Some((delay, packet)),
            _ => None,
        }
    }

    fn sleep(&self, until: Option<Instant>) {
        let left = until.map_or(Duration::MAX, |due| {
            due.saturating_duration_since(Instant::now())
        });
        let nanoseconds = left.min(Duration::from_millis(999)).subsec_nanos();
        let timeout = libc::timespec {
            tv_sec: 0,
            tv_nsec: nanoseconds.into(),
        };
        let mut entry = libc::pollfd {
            fd: self.device.as_raw_fd(),
            events: libc::POLLIN,
            revents: 0,
        };
        // SAFETY: there is one entry, and the timeout is valid.
        unsafe { libc::ppoll(&mut entry, 1, &timeout, ptr::null()) };
    }
}
