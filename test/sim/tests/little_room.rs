//! A target with less room for unexpected messages than one of them could take.

use uet_link::Instant;
use uet_regmap::admin::EndpointFlags;
use uet_regmap::descriptor::{RxDescriptor, RxFlags, RxOpcode, TxDescriptor, TxOpcode};
use uet_regmap::ids::JobId;
use uet_sim::host::{Host, Setup};

#[test]
fn a_message_too_long_to_buffer_holds_up_no_later_one() {
    let (now, mut setup) = (Instant(0), Setup::new(8192));
    setup.limits.unexpected_bytes = 128 << 10;
    let mut hosts = Host::pair(&setup, EndpointFlags::ORDER_SENDS, &Default::default());
    for (match_bits, length) in [(1, 100_000), (2, 0)] {
        let send = TxDescriptor {
            opcode: TxOpcode::TAGGED_SEND,
            match_bits,
            length,
            ..Default::default()
        };
        hosts[0].post_blank(1, send);
    }
    let receive = RxDescriptor {
        opcode: RxOpcode::RECEIVE,
        flags: RxFlags::TAGGED | RxFlags::COMPLETION,
        job: JobId::UNSPECIFIED,
        tag: 2,
        ..Default::default()
    };
    hosts[1].post_receive(0, receive, &[]);

    for from in [0, 1].repeat(5) {
        let packets = hosts[from].flush(now);
        hosts[1 - from].receive(now, &packets);
    }
    let tags: Vec<_> = hosts[1].take_completions().map(|end| end.tag).collect();
    assert_eq!(tags, [2]);
    assert_eq!(hosts[1].nic.statistics().deferred, 1);
}
