//! A sender that is stopped for longer than its target remembers a syn must not repeat it.

use std::time::Duration;

use uet_pds::{Instant, Trim};
use uet_regmap::admin::EndpointFlags;
use uet_regmap::descriptor::{TxDescriptor, TxFlags, TxOpcode};
use uet_regmap::status::Status;
use uet_sim::host::{Host, Setup};
use uet_sim::packet::Packet;

fn send(host: &mut Host) {
    let send = TxDescriptor {
        opcode: TxOpcode::SEND,
        flags: TxFlags::COMPLETION,
        length: 100,
        ..Default::default()
    };
    host.post_blank(1, send);
}

/// `wake` is the first thing that the sender does when it runs again, given a NACK that has waited.
fn stop_and(wake: impl FnOnce(&mut Host, Packet)) {
    let (now, setup) = (Instant(0), Setup::new(8192));
    let [mut sender, mut target] = Host::pair(&setup, EndpointFlags::empty(), &Default::default());
    send(&mut sender);
    let mut syn = sender.flush(now);
    syn[0].trim = Some(Trim::Fabric);
    target.receive(now, &syn);
    let [nack] = target.flush(now).try_into().unwrap();

    wake(&mut sender, nack);
    assert!(sender.flush(now + Duration::from_secs(100)).is_empty());
    let status = sender.take_completions().next().map(|end| end.status);
    assert_eq!(status, Some(Status::TIMED_OUT));
    assert!(sender.nic.ses().is_idle());
}

#[test]
fn an_old_nack_does_not_revive_the_pdc() {
    stop_and(|sender, nack| sender.deliver(nack));
}

#[test]
fn a_new_message_does_not_revive_the_pdc() {
    stop_and(|sender, _| send(sender));
}
