//! Threads that share an endpoint talk to servers that are stopped, killed and replaced, over a link
//! that loses packets and flaps. `UET_TEST_SOAK_SECONDS` sets the length.

use std::sync::RwLock;
use std::thread;

use uet_api_tests::prelude::*;

use crate::cases::*;

tests! {
    nothing_is_lost_and_nothing_grows
        .any_link()
        .one_host()
        .embedded("it counts the memory of a NIC whose peers come and go"),
}

/// The links of each thread's servers.
const LINKS: [&str; 3] = ["udp", "udp", "shm,udp"];
const FAULTS: &str = "drop=1%,duplicate=1%,reorder=2%";
const COUNTER_KEY: u64 = KEY + 1;

fn setup(order: u64) -> Setup {
    Setup::with(|setup| (setup.threading, setup.order) = (FI_THREAD_SAFE, order))
}

/// Sends back each message that it is told of.
fn echo_server(parent: &Channel) {
    let node = Node::across(parent, &setup(Setup::ORDERED));
    let (memory, total, message) = (Buffer::new(MIB), number(0), Buffer::new(MIB));
    let _regions = [node.expose(&memory, KEY), node.expose(&total, COUNTER_KEY)];
    parent.announce("ready");
    loop {
        assert_eq!(parent.receive_away(), b"echo");
        let len = node.recv(&message).tag(0).done().len;
        node.send(&message.slice(0, len)).tag(0).done();
    }
}

struct Client<'a> {
    node: &'a Node,
    server: Process,
    peer: u64,
    additions: u64,
}

impl<'a> Client<'a> {
    fn start(node: &'a Node, links: &str) -> Self {
        let server = Process::spawn_with(&[("FI_UET_LINKS", links)], echo_server);
        let peer = node.meet_across(&server);
        server.reached("ready");
        Self {
            node,
            server,
            peer,
            additions: 0,
        }
    }

    /// One of each operation, with a stop of the server in their midst if `stop` is not zero.
    fn exchange(&mut self, len: usize, seed: u64, stop: Duration) {
        let (node, peer) = (self.node, self.peer);
        let (source, echo, copy) = (
            Buffer::patterned(len, seed),
            Buffer::new(len),
            Buffer::new(len),
        );
        let old = number(0);
        self.server.announce("echo");
        let ops = [
            node.recv(&echo).from(peer).tag(0),
            node.send(&source).to(peer).tag(0),
            node.write(&source, KEY).to(peer),
            node.add(1, COUNTER_KEY).to(peer).fetch(&old),
        ]
        .map(Request::post);
        if !stop.is_zero() {
            self.server.stop();
            wait::idle(stop);
            self.server.signal(libc::SIGCONT);
        }
        ops.iter().for_each(|op| _ = op.done());
        node.read(&copy, KEY).from(peer).done();
        [echo, copy].iter().for_each(|got| got.assert_pattern(seed));
        assert_eq!(old.word(), self.additions);
        self.additions += 1;
    }

    /// Each operation that is under way must end, one way or the other.
    fn kill(self) {
        let (node, peer) = (self.node, self.peer);
        let (source, sink) = (Buffer::patterned(MIB, 1), Buffer::new(MIB));
        let ops = [
            node.write(&source, KEY).to(peer),
            node.send(&source).to(peer).tag(1),
            node.read(&sink, KEY).from(peer),
        ]
        .map(Request::post);
        self.server.kill();
        ops.iter().for_each(|op| _ = op.wait());
        node.av.remove(peer).unwrap();
    }
}

fn nothing_is_lost_and_nothing_grows() {
    let seconds = std::env::var("UET_TEST_SOAK_SECONDS").map_or(60, |text| text.parse().unwrap());
    // SAFETY: the call touches no memory. It takes the place of the runner's own deadline.
    unsafe { libc::alarm(seconds + 300) };
    process::set_env("FI_UET_FAULTS", FAULTS);
    if keys::are_used() {
        // Only the timeout then reveals a killed server.
        process::set_env("FI_UET_TIMEOUT", "5");
    }
    let (node, link) = (Node::open(&setup(Setup::ORDERED)), RwLock::new(()));
    let (start, length) = (Instant::now(), Duration::from_secs(seconds.into()));
    let work = |links, mut random: fastrand::Rng| {
        let mut exchanges = 0;
        while start.elapsed() < length {
            // A server finds no interface while the link is down.
            let mut client = link.read().map(|_up| Client::start(&node, links)).unwrap();
            for _ in 0..random.u32(1..200) {
                let (bits, is_stopped) = (random.u32(3..=20), random.u8(..50) == 0);
                let stop = Duration::from_millis(u64::from(is_stopped) * random.u64(1..500));
                client.exchange(random.usize(1..=1 << bits), random.u64(1..), stop);
                exchanges += 1;
                thread::sleep(Duration::from_millis(10));
            }
            client.kill();
        }
        eprintln!("{exchanges} exchanges over {links}");
    };
    let (mut random, mut samples) = (random(), Vec::new());
    thread::scope(|scope| {
        for links in LINKS {
            let random = random.fork();
            scope.spawn(move || work(links, random));
        }
        while start.elapsed() < length {
            thread::sleep(Duration::from_secs(2));
            let _down = link.write().unwrap();
            samples.push([usage::resident(), usage::handles_with_nics()[0]]);
            network::ip("link set lo down");
            thread::sleep(Duration::from_millis(random.u64(..300)));
            network::ip("link set lo up");
        }
    });
    // The least of each third, since buffers and servers come and go.
    let thirds = samples.chunks(samples.len().div_ceil(3));
    let least =
        |third: &[[usize; 2]]| [0, 1].map(|kind| third.iter().map(|s| s[kind]).min().unwrap());
    let levels: Vec<_> = thirds.map(least).collect();
    eprintln!("resident bytes and descriptors: {levels:?}");
    let ([early_bytes, early_handles], [bytes, handles]) = (levels[0], levels[levels.len() - 1]);
    assert!(bytes < early_bytes + 24 * MIB && handles < early_handles + 32);
}
