//! A sender whose packets all vanish must probe every route, since any one may be the last alive.

use std::collections::HashSet;

use uet_link::Instant;
use uet_regmap::admin::EndpointFlags;
use uet_regmap::descriptor::{TxDescriptor, TxOpcode};
use uet_sim::host::{Host, Setup};

#[test]
fn probes_for_a_long_transfer_try_every_route() {
    let (now, setup) = (Instant(0), Setup::new(8192));
    let [mut sender, mut target] = Host::pair(&setup, EndpointFlags::empty(), &Default::default());
    let send = |length| TxDescriptor {
        opcode: TxOpcode::SEND,
        length,
        ..Default::default()
    };
    sender.post_blank(1, send(8));
    target.receive(now, &sender.flush(now));
    sender.receive(now, &target.flush(now));

    sender.post_blank(1, send(1 << 20));
    sender.flush(now);
    let probes: Vec<_> = (0..20)
        .flat_map(|_| sender.flush(sender.nic.deadline()))
        .collect();
    let routes: HashSet<_> = probes.iter().map(|probe| probe.entropy.0).collect();
    assert_eq!(routes.len(), 8);
}
