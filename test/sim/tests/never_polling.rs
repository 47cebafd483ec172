//! An application that keeps calling the NIC, but never to poll.

use std::time::Duration;

use uet_link::Instant;
use uet_regmap::admin::EndpointFlags;
use uet_regmap::descriptor::{TxDescriptor, TxOpcode};
use uet_sim::host::{Host, Setup};
use uet_sim::memory::SharedMemory;
use uet_softnic::ProgressReason::{self, Control, Receive, Transmit};

const REASONS: [ProgressReason; 3] = [Control, Receive, Transmit];
const GAP: Duration = Duration::from_micros(10);

/// Two hosts, of which the first has posted a message.
fn pair() -> [Host; 2] {
    let (setup, memory) = (Setup::new(1024), SharedMemory::default());
    let [mut sender, receiver] = Host::pair(&setup, EndpointFlags::empty(), &memory);
    let send = TxDescriptor {
        opcode: TxOpcode::SEND,
        ..Default::default()
    };
    sender.post_blank(1, send);
    [sender, receiver]
}

/// Whether the host sends anything before `limit`, with a step every [`GAP`].
fn sends_within(host: &mut Host, reason: ProgressReason, limit: Duration) -> bool {
    let mut now = Instant(0);
    while now < Instant(0) + limit && host.take_sent().is_empty() {
        now = now + GAP;
        host.progress(now, reason);
    }
    now < Instant(0) + limit
}

#[test]
fn it_acknowledges_within_a_millisecond() {
    for reason in REASONS {
        let [mut sender, mut receiver] = pair();
        assert!(receiver.flush(Instant(0)).is_empty());
        (sender.flush(Instant(0)).into_iter()).for_each(|packet| receiver.deliver(packet));
        let limit = Duration::from_millis(1);
        assert!(sends_within(&mut receiver, reason, limit), "{reason:?}");
    }
}

#[test]
fn it_resends_what_was_lost() {
    for reason in REASONS {
        let [mut sender, _] = pair();
        assert_eq!(sender.flush(Instant(0)).len(), 1);
        let limit = Duration::from_secs(1);
        assert!(sends_within(&mut sender, reason, limit), "{reason:?}");
    }
}
