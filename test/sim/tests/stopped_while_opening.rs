//! A sender that is stopped for longer than its target remembers a syn must not repeat it.

use std::time::Duration;

use uet_pds::{AckPolicy, Config, Instant, Trim};
use uet_regmap::admin::EndpointFlags;
use uet_regmap::descriptor::{TxDescriptor, TxFlags, TxOpcode};
use uet_regmap::status::Status;
use uet_ses::Limits;
use uet_sim::memory::Memory;
use uet_sim::nic::{Nic, Packet};

fn send(nic: &mut Nic, now: Instant, memory: &mut Memory) {
    let send = TxDescriptor {
        opcode: TxOpcode::SEND,
        flags: TxFlags::COMPLETION,
        length: 100,
        ..Default::default()
    };
    nic.post_blank(now, memory, 1, send);
}

fn transmit(nic: &mut Nic, now: Instant, memory: &mut Memory) -> Vec<Packet> {
    let mut packets = Vec::new();
    nic.transmit(now, memory, (4, AckPolicy::Flush), &mut packets);
    packets
}

/// `wake` is the first thing that the sender does when it runs again, given a NACK that has waited.
fn stop_and(wake: impl FnOnce(&mut Nic, Instant, &mut Memory, &[Packet])) {
    let (now, memory) = (Instant(0), &mut Memory::new(vec![8192; 2]));
    let [mut sender, mut target] =
        [0, 1].map(|host| Nic::new(host, Config::new(host as u64), Limits::default()));
    sender.open_endpoint(EndpointFlags::empty(), Default::default());
    send(&mut sender, now, memory);
    let mut syn = transmit(&mut sender, now, memory);
    syn[0].trim = Some(Trim::Fabric);
    target.receive(now, memory, &syn);
    let nack = transmit(&mut target, now, memory);
    assert_eq!(nack.len(), 1);

    let later = now + Duration::from_secs(100);
    wake(&mut sender, later, memory, &nack);
    assert!(transmit(&mut sender, later, memory).is_empty());
    sender.run_timers(later, memory);
    let mut statuses = Vec::new();
    sender.drain_completions(|completion| statuses.push(completion.status));
    assert_eq!(statuses[0], Status::TIMED_OUT);
    assert!(sender.ses.is_idle());
}

#[test]
fn an_old_nack_does_not_revive_the_pdc() {
    stop_and(|sender, now, memory, nack| sender.receive(now, memory, nack));
}

#[test]
fn a_new_message_does_not_revive_the_pdc() {
    stop_and(|sender, now, memory, _| send(sender, now, memory));
}
