//! Which transfers leave the current route.

use std::collections::HashSet;

use uet_link::Instant;
use uet_regmap::admin::EndpointFlags;
use uet_regmap::descriptor::{TxDescriptor, TxFlags, TxOpcode};
use uet_sim::host::{Host, Setup};
use uet_sim::memory::BufferId;
use uet_sim::packet::Packet;

const NOW: Instant = Instant(0);
const PAYLOAD: u32 = 4096;

/// Two NICs with an open PDC from the first to the second.
struct Pair([Host; 2]);

impl Pair {
    fn new() -> Self {
        let (setup, flags) = (Setup::new(PAYLOAD as u16), EndpointFlags::empty());
        let mut pair = Self(Host::pair(&setup, flags, &Default::default()));
        let region = BufferId::BLANK.segment(0..1 << 20);
        pair.0[1].register(Default::default(), &[region]);
        pair.round_trip(TxOpcode::WRITE, TxFlags::empty(), 8);
        pair
    }

    /// The target answers each packet before it sees the next. Returns the requests and the answers.
    fn round_trip(&mut self, opcode: TxOpcode, flags: TxFlags, length: u32) -> [Vec<Packet>; 2] {
        let descriptor = TxDescriptor {
            opcode,
            flags,
            length,
            ..Default::default()
        };
        let [initiator, target] = &mut self.0;
        initiator.post_blank(1, descriptor);
        let (requests, mut answers) = (initiator.flush(NOW), Vec::new());
        for request in requests.chunks(1) {
            target.receive(NOW, request);
            answers.extend(target.flush(NOW));
        }
        initiator.receive(NOW, &answers);
        [requests, answers]
    }
}

fn data_routes(packets: impl IntoIterator<Item = Packet>) -> usize {
    let data = (packets.into_iter()).filter(|packet| packet.size() > PAYLOAD as usize);
    let routes: HashSet<_> = data.map(|packet| packet.entropy.0).collect();
    routes.len()
}

#[test]
fn a_read_is_sprayed_even_if_its_requests_come_one_by_one() {
    let [_, answers] = Pair::new().round_trip(TxOpcode::READ, TxFlags::empty(), 16 * PAYLOAD);
    assert!(data_routes(answers) > 1);
}

#[test]
fn a_lone_message_keeps_its_route_only_if_it_is_short_and_nobody_waits_for_it() {
    let cases = [
        (TxFlags::INJECT_COMPLETE, 16384, false),
        (TxFlags::INJECT_COMPLETE, 16385, true),
        (TxFlags::COMPLETION, 16384, true),
    ];
    for (flags, length, is_sprayed) in cases {
        let mut pair = Pair::new();
        let write = |_| {
            let [requests, _] = pair.round_trip(TxOpcode::WRITE, flags, length);
            requests
        };
        let routes = data_routes((0..40).flat_map(write));
        assert!(routes > 0);
        assert_eq!(routes > 1, is_sprayed, "{flags:?}, {length} bytes");
    }
}
