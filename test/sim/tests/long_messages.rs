//! How a long message reaches its buffer, whatever the batches that its packets come in.

use uet_pds::{AckPolicy, Config, Instant};
use uet_regmap::admin::EndpointFlags;
use uet_regmap::descriptor::{RxDescriptor, RxFlags, RxOpcode, TxDescriptor, TxOpcode};
use uet_regmap::ids::JobId;
use uet_regmap::status::Status;
use uet_ses::Limits;
use uet_sim::memory::{BufferId, Memory};
use uet_sim::nic::{Nic, Packet};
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
    nic: Nic,
    memory: Memory,
    sink: BufferId,
}

impl Target {
    /// Also returns the message's packets, none of which has arrived.
    fn new() -> (Self, Vec<Packet>) {
        let mut memory = Memory::new(vec![PAYLOAD as u16; 2]);
        let [mut sender, mut nic] =
            [0, 1].map(|host| Nic::new(host, Config::new(host as u64), Limits::default()));
        for nic in [&mut sender, &mut nic] {
            nic.open_endpoint(EndpointFlags::empty(), Default::default());
        }
        let opener = TxDescriptor {
            opcode: TxOpcode::TAGGED_SEND,
            ..Default::default()
        };
        sender.post_blank(NOW, &mut memory, 1, opener);
        let packets = output(&mut sender, &mut memory);
        nic.receive(NOW, &mut memory, &packets);
        let packets = output(&mut nic, &mut memory);
        sender.receive(NOW, &mut memory, &packets);

        let send = TxDescriptor {
            opcode: TxOpcode::SEND,
            length: LENGTH as u32,
            segments: 1,
            ..Default::default()
        };
        let source = memory.add(message()).segment(0..LENGTH);
        sender.post(NOW, &mut memory, 1, &send, source.as_bytes());
        let packets = output(&mut sender, &mut memory);
        assert_eq!(packets.len(), LENGTH.div_ceil(PAYLOAD));
        let sink = memory.add(vec![UNTOUCHED; LENGTH]);
        (Self { nic, memory, sink }, packets)
    }

    fn post_receive(&mut self) {
        let receive = RxDescriptor {
            opcode: RxOpcode::RECEIVE,
            flags: RxFlags::COMPLETION,
            job: JobId::UNSPECIFIED,
            segments: 1,
            ..Default::default()
        };
        let sink = [self.sink.segment(0..LENGTH)];
        (self.nic).post_receive(NOW, &mut self.memory, 0, &receive, &sink);
    }

    fn take(&mut self, batch: &[Packet]) {
        self.nic.receive(NOW, &mut self.memory, batch);
    }

    fn sink(&self) -> &[u8] {
        &self.memory[self.sink].bytes
    }

    fn assert_received_once(&mut self) {
        let mut ends = Vec::new();
        (self.nic).drain_completions(|end| ends.push((end.status, end.length as usize)));
        assert_eq!(ends, [(Status::OK, LENGTH)]);
        assert!(self.sink() == message());
        assert_eq!(self.memory[self.sink].written, LENGTH);
    }
}

fn output(nic: &mut Nic, memory: &mut Memory) -> Vec<Packet> {
    let mut packets = Vec::new();
    nic.transmit(NOW, memory, (100, AckPolicy::Flush), &mut packets);
    packets
}

#[test]
fn the_size_of_a_batch_changes_neither_bytes_nor_acknowledgement() {
    let acknowledgement = |batch: usize, late: usize| {
        let (mut target, mut packets) = Target::new();
        target.post_receive();
        let late = packets.remove(late);
        packets.chunks(batch).for_each(|batch| target.take(batch));
        let acks = output(&mut target.nic, &mut target.memory);
        target.take(&[late]);
        target.assert_received_once();
        acks.into_iter().map(|ack| ack.bytes).collect::<Vec<_>>()
    };
    for late in [0, 1, 9, 19, 20] {
        let singly = acknowledgement(1, late);
        assert!(!singly.is_empty());
        for batch in 2..=20 {
            assert_eq!(acknowledgement(batch, late), singly, "{batch}, {late}");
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
