//! An ACK that waits for a reply must not wait for posts that are held themselves.

use uet_link::Instant;
use uet_regmap::admin::EndpointFlags;
use uet_regmap::descriptor::{RxDescriptor, RxFlags, RxOpcode, TxDescriptor, TxFlags, TxOpcode};
use uet_regmap::ids::JobId;
use uet_sim::host::{Host, Setup};
use uet_sim::memory::SharedMemory;
use uet_softnic::ProgressReason::{Poll, Transmit};

const NOW: Instant = Instant(1);

fn post_send(host: &mut Host, to: usize, flags: TxFlags) {
    let send = TxDescriptor {
        opcode: TxOpcode::SEND,
        flags,
        ..Default::default()
    };
    host.post_blank(to, send);
    host.progress(NOW, Transmit);
}

fn settle(first: &mut Host, second: &mut Host) {
    for _ in 0..3 {
        second.receive(NOW, &first.flush(NOW));
        first.receive(NOW, &second.flush(NOW));
    }
    first.set_tx_budget(usize::MAX);
}

#[test]
fn the_answer_to_a_stream_is_acknowledged_before_the_next_window() {
    let (setup, memory) = (Setup::new(1024), SharedMemory::default());
    let [mut client, mut server] = Host::pair(&setup, EndpointFlags::empty(), &memory);
    post_send(&mut server, 0, TxFlags::empty());
    (0..32).for_each(|_| post_send(&mut client, 1, TxFlags::empty()));
    client.progress(NOW, Poll);
    settle(&mut client, &mut server);
    let receive = RxDescriptor {
        opcode: RxOpcode::RECEIVE,
        flags: RxFlags::COMPLETION,
        job: JobId::UNSPECIFIED,
        ..Default::default()
    };
    (0..2).for_each(|_| client.post_receive(1, receive, &[]));
    client.progress(NOW, Poll);
    assert_eq!(client.take_completions().count(), 1);

    post_send(&mut server, 0, TxFlags::COMPLETION);
    (server.flush(NOW).into_iter()).for_each(|packet| client.deliver(packet));
    client.progress(NOW, Poll);
    assert_eq!(client.take_completions().count(), 1);
    assert!(client.take_sent().is_empty(), "the ACK waits for a reply");

    post_send(&mut client, 1, TxFlags::empty());
    let sent = client.take_sent();
    assert_eq!(sent.len(), 1, "the send is held");
    server.receive(NOW, &sent);
    assert_eq!(server.take_completions().count(), 1);
}
