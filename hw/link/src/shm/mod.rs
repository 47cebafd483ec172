//! The link through shared memory, to NICs on the same host.
//!
//! It stands in front of the network's link, which carries everything else. A pair of home ports
//! gets a [channel] when one first sends to the other, and goes by the network if that fails.

mod channel;
mod copier;
mod credentials;
mod doorbell;
mod host;
mod pairing;
mod receive;
mod ring;
mod socket;

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;

use channel::Channel;
use copier::PageCheck;
pub use credentials::{Credentials, Proof};
use doorbell::Doorbells;
use hashbrown::{HashMap, HashSet};
use host::HostAddresses;
use pairing::{Caller, Home};
use receive::Schedule;
pub use ring::RING_BYTES;
use slab::Slab;
use socket::Directory;
use uet_sys::{Epoll, EventFd, Watch};

use crate::burst::packets;
use crate::quota::Quota;
use crate::{
    Counters, Entropy, Instant, Interface, Link, Path, PortId, Properties, Received, RxBurst,
    TxBurst, Unmapped,
};

/// For all NICs of a process. With two rings each, they map 128 MiB.
pub const MAX_CHANNELS: usize = 256;
static CHANNELS: Quota = Quota::new(MAX_CHANNELS);
/// What a ring is sure to hold, since its end may be too short for a record.
const WINDOW_BYTES: u32 = 216 * 1024;
/// After this many bursts in a row to rings, the next is expected to go to one too.
const CHEAP_STREAK: u8 = 16;

/// Whom a NIC reaches through shared memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// Each home port reaches itself.
    OwnPort,
    /// Also the NICs of the same user in the same network namespace.
    User,
}

pub struct ShmLink<N> {
    network: N,
    reach: Reach,
    /// None if no other NIC is reached.
    directory: Option<Directory>,
    credentials: Option<Box<dyn Credentials>>,
    host: HostAddresses,
    homes: HashMap<PortId, Home>,
    callers: Slab<Caller>,
    /// By the number of their doorbell.
    channels: Slab<Channel>,
    by_path: HashMap<Path, usize>,
    /// The last path sent along, and its channel if it has one.
    last_route: Option<(Path, Option<usize>)>,
    /// Paths on this host that got no channel.
    refusals: HashSet<Path>,
    refusals_expire: Instant,
    doorbells: Doorbells,
    page_check: PageCheck,
    sockets: Epoll,
    spare_descriptor: Option<EventFd>,
    schedule: Schedule,
    /// The bursts that have gone to rings since one went to the network.
    shm_streak: u8,
    counters: Counters,
}

impl<N: Link + 'static> ShmLink<N> {
    /// `network` with shared memory in front of it, or alone if the host will not allow that.
    /// With `credentials`, another NIC gets a channel only if it proves that it has them too.
    pub fn before(
        network: N,
        reach: Reach,
        credentials: Option<Box<dyn Credentials>>,
    ) -> Box<dyn Link> {
        let (Ok(doorbells), Ok(page_check), Ok(sockets)) =
            (Doorbells::new(), PageCheck::new(), Epoll::new())
        else {
            return Box::new(network);
        };
        let interface = network.properties().interface;
        let directory =
            (reach == Reach::User).then(|| Directory::new(&interface, credentials.is_some()));
        Box::new(Self {
            network,
            reach,
            directory: directory.flatten(),
            credentials,
            host: HostAddresses::new(interface.ip),
            homes: HashMap::new(),
            callers: Slab::new(),
            channels: Slab::new(),
            by_path: HashMap::new(),
            last_route: None,
            refusals: HashSet::new(),
            refusals_expire: Instant::default(),
            doorbells,
            page_check,
            sockets,
            spare_descriptor: EventFd::new().ok(),
            schedule: Schedule::default(),
            shm_streak: 0,
            counters: Counters::default(),
        })
    }
}

impl<N: Link> ShmLink<N> {
    fn add_home(&mut self, port: PortId, number: u16) {
        let address = SocketAddr::new(self.properties().interface.ip, number);
        let listener = self.listen(port, address);
        self.homes.insert(
            port,
            Home {
                address,
                listener,
                shares_memory: true,
            },
        );
        self.refusals_expire = Instant::default();
        // Its only channel is made now, before clients can use up the descriptors.
        if self.reach == Reach::OwnPort {
            self.channel_for(&Path::new(port, address));
            while self.serve_sockets(self.now(), &mut []) && self.is_pairing() {}
        }
    }

    #[inline]
    fn channel_for(&mut self, path: &Path) -> Option<usize> {
        match self.last_route {
            Some((last, index)) if last == *path => index,
            _ => {
                let index = self.find_channel(path);
                self.last_route = Some((*path, index));
                index
            }
        }
    }
}

impl<N: Link> Link for ShmLink<N> {
    fn properties(&self) -> Properties {
        Properties {
            shares_memory: self.reach == Reach::User,
            ..self.network.properties()
        }
    }

    fn counters(&self) -> Counters {
        let (own, network) = (self.counters, self.network.counters());
        Counters {
            tx_packets: network.tx_packets + own.tx_packets,
            tx_bytes: network.tx_bytes + own.tx_bytes,
            tx_bursts: network.tx_bursts + own.tx_bursts,
            tx_dropped: network.tx_dropped + own.tx_dropped,
            rx_packets: network.rx_packets + own.rx_packets,
            rx_bytes: network.rx_bytes + own.rx_bytes,
            rx_bursts: network.rx_bursts + own.rx_bursts,
            shm_tx_bytes: own.tx_bytes,
            shm_rx_bytes: own.rx_bytes,
            shm_channels: self.channels.len() as u64,
        }
    }

    fn now(&self) -> Instant {
        self.network.now()
    }

    fn has_carrier(&mut self) -> bool {
        self.network.has_carrier()
    }

    fn open_port(&mut self, number: u16) -> io::Result<(PortId, u16)> {
        let (port, number) = self.network.open_port(number)?;
        self.add_home(port, number);
        Ok((port, number))
    }

    fn open_wildcard_port(&mut self, number: u16) -> io::Result<(PortId, u16)> {
        let (port, number) = self.network.open_wildcard_port(number)?;
        self.add_home(port, number);
        Ok((port, number))
    }

    fn open_rail_port(&mut self, interface: Interface, number: u16) -> io::Result<(PortId, u16)> {
        self.network.open_rail_port(interface, number)
    }

    fn close_port(&mut self, port: PortId) {
        self.leave_port(port);
        self.network.close_port(port);
    }

    fn stop_sharing_memory(&mut self, port: PortId) {
        self.end_channels_of(port);
    }

    /// A channel can end at any time, so its packets are no larger than the network's.
    fn shares_memory_along(&self, path: &Path) -> bool {
        self.by_path.contains_key(&path.ends())
    }

    fn mtu_toward(&mut self, peer: SocketAddr) -> Option<u32> {
        self.network.mtu_toward(peer)
    }

    fn lossless_window(&mut self, path: &Path) -> Option<u32> {
        self.channel_for(path).map(|_| WINDOW_BYTES)
    }

    fn source(&mut self, path: &Path, entropy: Entropy) -> Option<SocketAddr> {
        match self.channel_for(path) {
            Some(_) => self.homes.get(&path.local).map(|home| home.address),
            None => self.network.source(path, entropy),
        }
    }

    /// A channel ends with its peer, and no network can cut it. With credentials, it stands for
    /// that peer only once it has answered.
    fn is_stopped(&mut self, path: &Path) -> bool {
        let is_trusted =
            |&index: &usize| self.credentials.is_none() || self.channels[index].peer.is_some();
        self.by_path.get(&path.ends()).is_some_and(is_trusted) || self.network.is_stopped(path)
    }

    fn stop_using_ecn(&mut self, peer: IpAddr) {
        self.network.stop_using_ecn(peer);
    }

    fn tx_budget(&self) -> usize {
        self.network.tx_budget()
    }

    fn is_backlogged(&mut self) -> bool {
        self.network.is_backlogged()
    }

    fn sends_cheaply(&self) -> bool {
        self.shm_streak >= CHEAP_STREAK
    }

    fn transmit(&mut self, burst: &TxBurst<'_>) -> Result<(), Unmapped> {
        let Some(index) = self.channel_for(burst.path) else {
            (self.schedule.sent_to_network, self.schedule.network_due) = (true, Instant(0));
            self.shm_streak = 0;
            return self.network.transmit(burst);
        };
        self.shm_streak = self.shm_streak.saturating_add(1);
        self.schedule.sent_to_ring = true;
        let (channel, len) = (&mut self.channels[index], burst.bytes.len());
        let result = channel.transmit(burst, self.page_check.choose_copier(burst));
        if channel.is_blocked() && !self.schedule.blocked.contains(&index) {
            self.schedule.blocked.push(index);
        }
        let (Ok(sent) | Err(Unmapped { sent })) = result;
        if sent > 0 {
            self.counters.count_tx(sent, burst.segment_size);
        }
        if result.is_ok() && sent < len {
            self.counters.tx_dropped += packets(len - sent, burst.segment_size);
        }
        result.map(drop)
    }

    fn receive(&mut self, now: Instant, buffer: &mut [u8]) -> Option<Received> {
        self.read_next(now, buffer)
    }

    fn on_authenticated(&mut self, burst: &RxBurst) {
        self.network.on_authenticated(burst);
    }

    fn scan(&mut self) {
        let schedule = &mut self.schedule;
        (schedule.sockets_due, schedule.network_due) = Default::default();
        self.network.scan();
    }

    fn prepare_to_sleep(&mut self, watch: &mut Watch) {
        self.network.prepare_to_sleep(watch);
        watch.add(self.sockets.as_fd().as_raw_fd());
        if self.arm_channels() {
            watch.limit(Duration::ZERO);
        }
    }
}
