//! A sender whose packets all vanish must probe every route, since any one may be the last alive.

use std::collections::HashSet;

use uet_pds::{AckPolicy, Config, Instant};
use uet_regmap::admin::EndpointFlags;
use uet_regmap::descriptor::{TxDescriptor, TxOpcode};
use uet_ses::Limits;
use uet_sim::memory::Memory;
use uet_sim::nic::Nic;

#[test]
fn probes_for_a_long_transfer_try_every_route() {
    let (now, memory) = (Instant(0), &mut Memory::new(vec![8192; 2]));
    let mut nics = [0, 1].map(|host| Nic::new(host, Config::new(host as u64), Limits::default()));
    for nic in &mut nics {
        nic.open_endpoint(EndpointFlags::empty(), Default::default());
    }
    let send = |length| TxDescriptor {
        opcode: TxOpcode::SEND,
        length,
        ..Default::default()
    };
    nics[0].post_blank(now, memory, 1, send(8));
    for from in [0, 1] {
        let mut packets = Vec::new();
        nics[from].transmit(now, memory, (1, AckPolicy::Flush), &mut packets);
        nics[1 - from].receive(now, memory, &packets);
    }

    let (sender, mut probes) = (&mut nics[0], Vec::new());
    sender.post_blank(now, memory, 1, send(1 << 20));
    sender.transmit(now, memory, (100, AckPolicy::Flush), &mut Vec::new());
    for _ in 0..20 {
        let now = sender.ses.deadline();
        sender.run_timers(now, memory);
        sender.transmit(now, memory, (1, AckPolicy::Flush), &mut probes);
    }
    let routes: HashSet<_> = probes.iter().map(|probe| probe.entropy.0).collect();
    assert_eq!(routes.len(), 8);
}
