//! Lengths around 2^31 and 2^32.

use uet_api_tests::prelude::*;

use crate::cases::*;

tests! {
    the_longest_transfers_arrive_intact,
    a_longer_transfer_is_turned_down,
}

const LONGEST: usize = u32::MAX as usize;
/// No power of two divides into this, so a wrapped offset lands on other bytes.
const TILE: usize = 4099 * PAGE;

/// Waits for an operation for as long as data keeps moving.
fn finish(op: &Op, receiver: &Node) -> Completion {
    loop {
        let before = receiver.domain.statistic("rx_bytes");
        if let Some(entry) = wait::within(Duration::from_secs(5), || op.poll()) {
            assert_eq!(entry.err, 0, "{entry:?}");
            return entry;
        }
        assert!(
            receiver.domain.statistic("rx_bytes") > before + MIB as u64,
            "the transfer stalled"
        );
    }
}

fn the_longest_transfers_arrive_intact() {
    if usage::available() < LONGEST + 1024 * MIB {
        skip("it needs 5 GiB of free memory");
    }
    let (a, b) = pair();
    let (source, sink) = (
        Buffer::tiled(&pattern(1, 0, TILE), LONGEST + TILE),
        Buffer::new(LONGEST),
    );
    let _region = a.expose(&source, KEY);

    let message = source.slice(0, LONGEST);
    let (sent, received) = (a.send(&message).tag(1).post(), b.recv(&sink).tag(1).post());
    assert_eq!(finish(&received, &b).len, LONGEST);
    sent.done();
    sink.assert_equals(&message);

    // This one also reaches past 2^32 in its region.
    let (len, offset) = ((1 << 31) + 1, (1 << 31) + 77);
    finish(
        &b.read(&sink.slice(0, len), KEY).at(offset as u64).post(),
        &b,
    );
    sink.slice(0, len).assert_equals(&source.slice(offset, len));
    sink.slice(len, MIB).assert_equals(&message.slice(len, MIB));
}

fn a_longer_transfer_is_turned_down() {
    let (a, b) = pair();
    assert_eq!(a.domain.info().ep().max_msg_size, LONGEST);
    let space = Buffer::tiled(&vec![0; TILE], LONGEST + 2);
    for len in [LONGEST + 1, LONGEST + 2] {
        let whole = space.slice(0, len);
        let halves: Vec<_> = whole.chunks(1 << 31).collect();
        for parts in [&[whole.clone()][..], &halves] {
            for request in [
                a.send(&whole),
                a.send(&whole).tag(1),
                a.write(&whole, KEY),
                a.read(&whole, KEY),
            ] {
                assert_eq!(request.parts(parts).rejection(), FI_EMSGSIZE);
            }
        }
    }
    // A receive buffer may be longer than any message.
    let receive = b.recv(&space).post();
    a.send(&number(7)).done();
    assert_eq!((receive.done().len, space.word()), (8, 7));
}
