//! A target with less room for unexpected messages than one of them could take.

use uet_pds::{AckPolicy, Config, Instant};
use uet_regmap::admin::EndpointFlags;
use uet_regmap::descriptor::{RxDescriptor, RxFlags, RxOpcode, TxDescriptor, TxOpcode};
use uet_regmap::ids::JobId;
use uet_ses::Limits;
use uet_sim::memory::Memory;
use uet_sim::nic::Nic;

#[test]
fn a_message_too_long_to_buffer_holds_up_no_later_one() {
    let (now, mut memory) = (Instant(0), Memory::new(vec![8192; 2]));
    let limits = Limits {
        unexpected_bytes: 128 << 10,
        ..Limits::default()
    };
    let mut nics = [0, 1].map(|host| Nic::new(host, Config::new(host as u64), limits));
    for nic in &mut nics {
        nic.open_endpoint(EndpointFlags::ORDER_SENDS, Default::default());
    }
    for (match_bits, length) in [(1, 100_000), (2, 0)] {
        let send = TxDescriptor {
            opcode: TxOpcode::TAGGED_SEND,
            match_bits,
            length,
            ..Default::default()
        };
        nics[0].post_blank(now, &mut memory, 1, send);
    }
    let receive = RxDescriptor {
        opcode: RxOpcode::RECEIVE,
        flags: RxFlags::TAGGED | RxFlags::COMPLETION,
        job: JobId::UNSPECIFIED,
        tag: 2,
        ..Default::default()
    };
    nics[1].post_receive(now, &mut memory, 0, &receive, &[]);

    for from in [0, 1].repeat(5) {
        let mut packets = Vec::new();
        nics[from].transmit(now, &mut memory, (4, AckPolicy::Flush), &mut packets);
        nics[1 - from].receive(now, &mut memory, &packets);
    }
    let mut tags = Vec::new();
    nics[1].drain_completions(|completion| tags.push(completion.tag));
    assert_eq!(tags, [2]);
    assert_eq!(nics[1].ses.statistics().deferred, 1);
}
