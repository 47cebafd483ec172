//! A recorded exchange, played again from its original addresses.

use uet_api_tests::prelude::*;

use super::tape::*;
use super::*;
use crate::cases::*;

tests! {
    a_recorded_write_and_atomic_never_run_again.both_orders().short_timeout(),
    nor_does_an_atomic_that_opened_its_pdc.short_timeout(),
    without_tss_they_run_once_their_pdc_is_forgotten.short_timeout(),
}

/// A NIC remembers a closed PDC for twice the timeout.
const MEMORY: Duration = Duration::from_millis(4500);

/// Reports on two words of memory, and clears them.
fn target(parent: &Channel) {
    let (node, memory) = (Node::across(parent, &on_port(47_930)), Buffer::new(16));
    let _region = node.expose(&memory, KEY);
    loop {
        match &parent.receive()[..] {
            b"effects" => {
                wait::settle();
                let entries = node.cq.drain().len() as u64;
                let effects = [memory.word(), memory.tail(8).word(), entries];
                memory.fill(0);
                effects.into_iter().for_each(|it| parent.send_number(it));
            }
            name => parent.send_number(node.domain.statistic(str::from_utf8(name).unwrap())),
        }
    }
}

struct Target(Process);

impl Target {
    fn start(initiator: &Node) -> Self {
        let target = Self(Process::spawn(target));
        initiator.meet_across(&target.0);
        assert_eq!(target.effects(), NOTHING);
        target
    }

    fn statistic(&self, name: &str) -> u64 {
        self.0.announce(name);
        self.0.receive_number()
    }

    fn await_close(&self) {
        wait::until("its PDCs to close", || self.statistic("pdcs_open") == 0);
    }

    /// The written word, the sum and the number of completions, since the last call.
    fn effects(&self) -> [u64; 3] {
        self.0.announce("effects");
        [(); 3].map(|()| self.0.receive_number())
    }

    /// Plays the packets of both directions, each to the target once that has read the last.
    fn effects_of(&self, packets: &[Packet]) -> [u64; 3] {
        for packet in packets {
            let goal =
                self.statistic("rx_packets") + u64::from(packet.destination().port() == 47_930);
            Relay::get().deliver(packet);
            wait::until("a packet to be read", || {
                self.statistic("rx_packets") >= goal
            });
        }
        assert_eq!(self.statistic("drop_auth"), 0, "they are authentic");
        self.effects()
    }
}

const NOTHING: [u64; 3] = [0; 3];
const ONCE: [u64; 3] = [7, 5, 1];

/// Records an exchange, and returns its effects during its PDC, when that has just closed, when it
/// is forgotten, and at a new process.
fn replay(is_atomic_first: bool) -> [[u64; 3]; 4] {
    Relay::jumbo();
    let (tape, initiator) = (Tape::start(Action::Deliver), Node::open(&Setup::default()));
    let first = Target::start(&initiator);
    let mut requests = [
        initiator.write(&number(7), KEY).data(DATA),
        initiator.add(5, KEY).at(8),
    ];
    requests.rotate_left(is_atomic_first.into());
    requests.into_iter().for_each(|request| _ = request.done());
    assert_eq!(first.effects(), ONCE);
    let exchange = tape.packets();

    let during = first.effects_of(&exchange);
    initiator.add(0, KEY).done();
    initiator.cq.assert_quiet();
    let (name, _) = initiator.av.lookup(initiator.peer(), 64).unwrap();
    drop(initiator);
    first.await_close();
    let closed = first.effects_of(&exchange);
    std::thread::sleep(MEMORY);
    // It forgets when another PDC closes.
    let passer_by = Node::open(&Setup::default());
    passer_by.learn(&name);
    passer_by.add(0, KEY).done();
    drop(passer_by);
    first.await_close();
    let forgotten = first.effects_of(&exchange);
    drop(first);
    let second = Target::start(&Node::open(&Setup::default()));
    [during, closed, forgotten, second.effects_of(&exchange)]
}

fn a_recorded_write_and_atomic_never_run_again() {
    turn_tss_on();
    assert_eq!(replay(false), [NOTHING; 4]);
}

fn nor_does_an_atomic_that_opened_its_pdc() {
    turn_tss_on();
    assert_eq!(replay(true), [NOTHING; 4]);
}

fn without_tss_they_run_once_their_pdc_is_forgotten() {
    process::set_env(keys::PROTECTION, "none");
    let [.., forgotten, restarted] = replay(false);
    // The atomic names its PDC by the id that the target gave it, which may be another by now.
    for [written, _, completions] in [forgotten, restarted] {
        assert_eq!([written, completions], [ONCE[0], ONCE[2]]);
    }
}
