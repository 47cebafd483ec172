//! Recording packets at the relay, and playing them.

use std::sync::{Arc, Mutex};

use uet_api_tests::prelude::*;

/// So many small packets fit any socket.
const BATCH: usize = 64;

pub struct Tape(Arc<Mutex<Vec<Packet>>>);

impl Tape {
    /// Records every packet from now on, and does `action` with it.
    pub fn start(action: Action) -> Self {
        let packets = Arc::<Mutex<Vec<_>>>::default();
        let recorded = packets.clone();
        Relay::get().set(move |packet| {
            recorded.lock().unwrap().push(packet.clone());
            action
        });
        Self(packets)
    }

    pub fn packets(&self) -> Vec<Packet> {
        self.0.lock().unwrap().clone()
    }

    /// Waits for a packet to `node`, and returns the first.
    #[track_caller]
    pub fn first_to(&self, node: &Node) -> Packet {
        let (fep, packets) = (node.name().fep(), || self.packets().into_iter());
        wait::value("a packet", || packets().find(|it| it.destination() == fep))
    }
}

/// Posts a request while the relay withholds everything, and returns its first packet.
#[track_caller]
pub fn withheld(request: Request, target: &Node) -> (Op, Packet) {
    // Nothing earlier may still be on its way.
    wait::settle();
    let tape = Tape::start(Action::Drop);
    (request.post(), tape.first_to(target))
}

/// Delivers packets, and returns once `node` has read as many.
#[track_caller]
pub fn play(packets: &[Packet], node: &Node) {
    for batch in packets.chunks(BATCH) {
        let goal = node.domain.statistic("rx_packets") + batch.len() as u64;
        batch.iter().for_each(|packet| Relay::get().deliver(packet));
        wait::until("the packets to be read", || {
            node.domain.statistic("rx_packets") >= goal
        });
    }
}

/// The same for packets that must each fail authentication.
#[track_caller]
pub fn play_in_vain(packets: &[Packet], node: &Node) {
    let goal = node.domain.statistic("drop_auth") + packets.len() as u64;
    play(packets, node);
    super::await_count(node, "drop_auth", goal);
}

/// A copy of `packet` for each of these bits of its UET bytes, with that bit flipped.
pub fn flips(packet: &Packet, bits: std::ops::Range<usize>) -> Vec<Packet> {
    let flip = |bit: usize| {
        let mut bytes = packet.payload().to_vec();
        bytes[bit / 8] ^= 1 << (bit % 8);
        packet.forged(&packet.flow(), &bytes)
    };
    bits.map(flip).collect()
}
