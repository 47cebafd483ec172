//! A local peer that writes anything to all the memory that it shares with a NIC's link.
//!
//! The link must neither panic nor hang, give that peer's bytes no other source, and go on carrying
//! a bystander's bursts both ways, whole and in order. What a NIC makes of bad packets is the
//! subject of [`crate::receiver`].

use std::collections::VecDeque;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::Duration;

use uet_link::memory::MemoryNetwork;
use uet_link::shm::{RING_BYTES, Reach, ShmLink};
use uet_link::{Entropy, Instant, Interface, Link, Path, PortId, Properties, Received, TxBurst};
use uet_sys::fork::PrivateFd;
use uet_sys::shared_memory::{Pages, Window, sealed_file};
use uet_sys::{Watch, socket};

use crate::input::Input;

const VICTIM: u16 = 100;
const BYSTANDER: u16 = 200;
const VANDAL: u16 = 300;
const DOORBELL_BYTES: usize = 32;
/// Where a ring has its head, its flags, its count of restarts and its first record.
const WORDS: [usize; 4] = [0, 128, 132, 256];
const LENGTHS: [usize; 6] = [1, 56, 64, 4000, 33_000, 65_507];
/// Long enough for a link to look at its sockets and at every ring.
const PAUSE: Duration = Duration::from_secs(1);

/// An address that no other run has, since abstract names belong to the whole network namespace.
fn own_ip() -> Ipv4Addr {
    static RUNS: AtomicU8 = AtomicU8::new(0);
    let [.., high, low] = std::process::id().to_be_bytes();
    Ipv4Addr::new(127, high, low, RUNS.fetch_add(1, Ordering::Relaxed))
}

fn map(file: BorrowedFd<'_>, len: usize) -> Window {
    Window::of(Arc::new(Pages::of_sealed_file(file, len).unwrap()))
}

struct Station {
    link: Box<dyn Link>,
    port: PortId,
    ip: Ipv4Addr,
    /// What the other honest station has sent, and this one has not received.
    expected: VecDeque<u8>,
}

impl Station {
    fn new(network: &MemoryNetwork, ip: Ipv4Addr, number: u16) -> Self {
        let interface = Interface {
            ip: ip.into(),
            ..Interface::LOOPBACK
        };
        let mut link = ShmLink::before(network.link(Properties::new(interface)), Reach::User, None);
        let (port, _) = link.open_port(number).unwrap();
        Self {
            link,
            port,
            ip,
            expected: VecDeque::new(),
        }
    }

    fn send(&mut self, to: u16, bytes: &[u8]) {
        let path = Path::new(self.port, (self.ip, to).into());
        let burst = TxBurst::new(&path, Entropy::HOME, bytes, 8248);
        self.link.transmit(&burst).unwrap();
    }

    fn receive(&mut self, now: Instant, buffer: &mut [u8]) {
        match self.link.receive(now, buffer) {
            Some(Received::Burst(burst)) if burst.source.port() != VANDAL => {
                let expected = self.expected.drain(..burst.len);
                assert!(expected.eq(buffer[..burst.len].iter().copied()));
            }
            Some(Received::Burst(burst)) => assert!((1..=burst.len).contains(&burst.segment_size)),
            Some(Received::Disconnected(path, _)) => assert_eq!(path.remote.port(), VANDAL),
            _ => {}
        }
    }
}

struct Vandal {
    socket: PrivateFd,
    /// Its own ring and doorbells, and then the victim's.
    memory: Vec<Window>,
}

impl Vandal {
    fn call(ip: Ipv4Addr) -> Self {
        let (socket, victim) = (
            socket::non_blocking().unwrap(),
            SocketAddr::from((ip, VICTIM)),
        );
        socket::connect(socket.as_fd(), format!("\0uet-shm/1/{victim}").as_ref()).unwrap();
        let files = [RING_BYTES, DOORBELL_BYTES].map(|len| (sealed_file(c"", len).unwrap(), len));
        let hello = [
            &ip.to_ipv6_mapped().octets()[..],
            &VANDAL.to_ne_bytes(),
            &[0; 2],
        ]
        .concat();
        let fds = files.each_ref().map(|(file, _)| file.as_fd());
        socket::send(socket.as_fd(), &hello, &fds).unwrap();
        let memory = files.iter().map(|(file, len)| map(file.as_fd(), *len));
        Self {
            memory: memory.collect(),
            socket,
        }
    }

    fn take_answer(&mut self) {
        let answer = socket::receive(self.socket.as_fd()).unwrap();
        assert_eq!(answer.fds.len(), 2, "the victim refused a call");
        let files = answer.fds.iter().zip([RING_BYTES, DOORBELL_BYTES]);
        (self.memory).extend(files.map(|(file, len)| map(file.as_fd(), len)));
    }

    fn scribble(&self, input: &mut Input) {
        let window = &self.memory[input.below(self.memory.len())];
        let offset = match input.below(4) {
            0 => input.pick(&WORDS),
            // The place of the next record, as the victim has published it.
            1 | 2 => WORDS[3] + self.memory[0].word(0).load(Ordering::Relaxed) as usize,
            _ => input.below(window.size()),
        };
        let len = input.pick(&LENGTHS) as u64;
        let mut word = input
            .pick(&[len << 32 | len, len << 32 | 1024, len, 0, u64::MAX])
            .to_ne_bytes();
        if input.one_in(4) {
            input.damage(&mut word);
        }
        window.copy_in(offset % (window.size() - 7), &word);
    }
}

pub fn run(bytes: &[u8]) {
    let (mut input, network, ip) = (Input(bytes), MemoryNetwork::direct(), own_ip());
    let mut stations = [VICTIM, BYSTANDER].map(|number| Station::new(&network, ip, number));
    let (mut now, mut buffer) = (Instant::default(), vec![0; 65_536]);
    let mut vandal = None::<Vandal>;
    while !input.is_empty() {
        let side = input.below(2);
        match (input.below(32), &vandal) {
            (0, _) | (_, None) => {
                drop(vandal.take());
                let mut caller = Vandal::call(ip);
                now = now + PAUSE;
                stations[0].receive(now, &mut buffer);
                caller.take_answer();
                vandal = Some(caller);
            }
            (1, Some(vandal)) => {
                let message = input.any::<[u8; 20]>();
                let _ = socket::send(vandal.socket.as_fd(), &message[..input.pick(&[1, 20])], &[]);
            }
            (2..12, Some(vandal)) => vandal.scribble(&mut input),
            (12, _) => now = now + PAUSE,
            (13, _) => stations[side].link.prepare_to_sleep(&mut Watch::default()),
            (14..16, _) => stations[0].send(VANDAL, &buffer[..input.pick(&LENGTHS)]),
            (16..18, _) if stations[side].expected.len() < 2 * RING_BYTES => {
                let mut bytes = vec![0; input.pick(&LENGTHS)];
                fastrand::Rng::with_seed(input.any()).fill(&mut bytes);
                stations[1 - side].send([VICTIM, BYSTANDER][side], &bytes);
                stations[side].expected.extend(bytes);
            }
            _ => stations[side].receive(now, &mut buffer),
        }
    }
    // The vandal stays, and its ring may never be empty.
    for _ in 0..10_000 {
        if stations.iter().all(|station| station.expected.is_empty()) {
            return;
        }
        now = now + PAUSE;
        (stations.iter_mut()).for_each(|station| station.receive(now, &mut buffer));
    }
    panic!("the bystander's bursts did not all arrive");
}
