//! How a long message reaches its buffer, whatever the bursts that its packets come in.

use uet_link::Instant;
use uet_regmap::admin::EndpointFlags;
use uet_regmap::descriptor::{RxDescriptor, RxFlags, RxOpcode, TxDescriptor, TxOpcode};
use uet_regmap::ids::JobId;
use uet_regmap::status::Status;
use uet_sim::host::{Host, Setup};
use uet_sim::memory::{BufferId, SharedMemory};
use uet_sim::packet::Packet;
use zerocopy::IntoBytes;

const NOW: Instant = Instant(0);
const PAYLOAD: usize = 1024;
const LENGTH: usize = 20 * PAYLOAD + 7;
/// What the receive buffer holds at first. No message has this byte.
const UNTOUCHED: u8 = 0xFF;

fn message() -> Vec<u8> {
    (0..LENGTH).map(|at| (1 + at % 251) as u8).collect()
}

/// The target of a message that has been sent on an open PDC.
struct Target {
    host: Host,
    memory: SharedMemory,
    sink: BufferId,
}

impl Target {
    /// Also returns the message's packets, none of which has arrived.
    fn new() -> (Self, Vec<Packet>) {
        let (setup, memory) = (Setup::new(PAYLOAD as u16), SharedMemory::default());
        let [mut sender, mut host] = Host::pair(&setup, EndpointFlags::empty(), &memory);
        let opener = TxDescriptor {
            opcode: TxOpcode::TAGGED_SEND,
            ..Default::default()
        };
        sender.post_blank(1, opener);
        host.receive(NOW, &sender.flush(NOW));
        sender.receive(NOW, &host.flush(NOW));

        let send = TxDescriptor {
            opcode: TxOpcode::SEND,
            length: LENGTH as u32,
            segments: 1,
            ..Default::default()
        };
        let source = memory.lock().add(message()).segment(0..LENGTH);
        sender.post(1, send, source.as_bytes());
        let packets = sender.flush(NOW);
        assert_eq!(packets.len(), LENGTH.div_ceil(PAYLOAD));
        let sink = memory.lock().add(vec![UNTOUCHED; LENGTH]);
        (Self { host, memory, sink }, packets)
    }

    fn post_receive(&mut self) {
        let receive = RxDescriptor {
            opcode: RxOpcode::RECEIVE,
            flags: RxFlags::COMPLETION,
            job: JobId::UNSPECIFIED,
            ..Default::default()
        };
        let sink = [self.sink.segment(0..LENGTH)];
        self.host.post_receive(0, receive, &sink);
        self.take(&[]);
    }

    fn take(&mut self, burst: &[Packet]) {
        self.host.receive(NOW, burst);
    }

    fn sink(&self) -> Vec<u8> {
        self.memory.lock()[self.sink].bytes.clone()
    }

    fn assert_received_once(&mut self) {
        let ends = self.host.take_completions();
        let ends: Vec<_> = ends.map(|end| (end.status, end.length as usize)).collect();
        assert_eq!(ends, [(Status::OK, LENGTH)]);
        assert!(self.sink() == message());
        assert_eq!(self.memory.lock()[self.sink].written, LENGTH);
    }
}

#[test]
fn the_size_of_a_burst_changes_neither_bytes_nor_acknowledgement() {
    let acknowledgement = |burst: usize, late: usize| {
        let (mut target, mut packets) = Target::new();
        target.post_receive();
        let late = packets.remove(late);
        packets.chunks(burst).for_each(|burst| target.take(burst));
        let acks = target.host.flush(NOW);
        target.take(&[late]);
        target.assert_received_once();
        acks.into_iter().map(|ack| ack.bytes).collect::<Vec<_>>()
    };
    for late in [0, 1, 9, 19, 20] {
        let singly = acknowledgement(1, late);
        assert!(!singly.is_empty());
        for burst in 2..=20 {
            assert_eq!(acknowledgement(burst, late), singly, "{burst}, {late}");
        }
    }
}

#[test]
fn a_message_matched_halfway_goes_straight_to_its_buffer_from_then_on() {
    let (mut target, packets) = Target::new();
    target.take(&packets[..5]);
    target.post_receive();
    target.take(&packets[5..10]);
    assert!(target.sink()[..10 * PAYLOAD] == message()[..10 * PAYLOAD]);
    target.take(&packets[10..]);
    target.assert_received_once();
}

#[test]
fn the_gaps_of_a_message_matched_halfway_leave_its_buffer_untouched() {
    let (mut target, packets) = Target::new();
    target.take(&packets[..2]);
    target.take(&packets[3..5]);
    target.post_receive();
    let gap = &target.sink()[2 * PAYLOAD..3 * PAYLOAD];
    assert!(gap.iter().all(|&byte| byte == UNTOUCHED));
    target.take(&packets[5..]);
    target.take(&packets[2..3]);
    target.assert_received_once();
}
