//! Rendezvous sends on the wire, packet by packet.

use std::time::Duration;

use uet_link::Instant;
use uet_regmap::admin::EndpointFlags;
use uet_regmap::atomic::{AtomicOp, Datatype};
use uet_regmap::descriptor::{RxDescriptor, RxFlags, RxOpcode, TxDescriptor, TxFlags, TxOpcode};
use uet_regmap::ids::JobId;
use uet_regmap::status::Status;
use uet_sim::host::{Host, Setup};
use uet_sim::memory::{BufferId, SharedMemory};
use uet_sim::packet::Packet;
use zerocopy::IntoBytes;

const EAGER: usize = 0x800;
const LENGTH: usize = 0x2007;
const TAG: u64 = 0x1122_3344_5566_7788;
/// Where the SES header starts in a request and in an ACK.
const IN_REQUEST: usize = 12;
const IN_ACK: usize = 32;
/// PDS packet types.
const RUD: u8 = 2;
const ROD: u8 = 3;
const ACK: u8 = 8;

fn kind(packet: &Packet) -> u8 {
    packet.bytes[0] >> 3
}

fn of_kind(packets: &[Packet], wanted: u8) -> Vec<Packet> {
    let chosen = packets.iter().filter(|packet| kind(packet) == wanted);
    chosen.cloned().collect()
}

/// Compares bytes with hexadecimal digits, in which a dot stands for any.
#[track_caller]
fn assert_starts(bytes: &[u8], expected: &str) {
    let found: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    let expected = expected.replace(' ', "");
    let mut digits = found.chars().zip(expected.chars());
    let agree = digits.all(|(found, wanted)| wanted == '.' || found == wanted);
    assert!(agree && found.len() >= expected.len(), "{found:.160}");
}

fn message() -> Vec<u8> {
    (0..LENGTH).map(|at| (at % 253) as u8 + 1).collect()
}

struct Pair {
    now: Instant,
    sender: Host,
    target: Host,
    memory: SharedMemory,
    sink: BufferId,
}

impl Pair {
    fn new(order: EndpointFlags) -> Self {
        let (mut setup, memory) = (Setup::new(1024), SharedMemory::default());
        setup.limits.eager_size = EAGER as u32;
        let [sender, target] = Host::pair(&setup, order, &memory);
        let sink = memory.lock().add(vec![0; LENGTH]);
        Self {
            now: Instant(0),
            sender,
            target,
            memory,
            sink,
        }
    }

    /// Posts a long send, and returns the packets that leave at once.
    fn send(&mut self, opcode: TxOpcode) -> Vec<Packet> {
        let source = self.memory.lock().add(message()).segment(0..LENGTH);
        let descriptor = TxDescriptor {
            opcode,
            flags: TxFlags::COMPLETION,
            length: LENGTH as u32,
            match_bits: TAG,
            segments: 1,
            ..Default::default()
        };
        self.sender.post(1, descriptor, source.as_bytes());
        self.sender.flush(self.now)
    }

    /// Also returns the eager part of a tagged send, which has not arrived.
    fn with_send() -> (Self, Vec<Packet>) {
        let mut pair = Self::new(EndpointFlags::ORDER_SENDS);
        let query = pair.send(TxOpcode::TAGGED_SEND);
        let answer = pair.give_target(&query);
        let eager = pair.give_sender(&answer);
        (pair, eager)
    }

    /// Also returns the read of an expected send, of which the sender has heard all else.
    fn with_read() -> (Self, Packet) {
        let (mut pair, eager) = Self::with_send();
        pair.post_receive(LENGTH);
        let answers = pair.give_target(&eager);
        pair.give_sender(&of_kind(&answers, ACK));
        let [read] = of_kind(&answers, RUD).try_into().unwrap();
        (pair, read)
    }

    fn post_receive(&mut self, room: usize) -> Vec<Packet> {
        let descriptor = RxDescriptor {
            opcode: RxOpcode::RECEIVE,
            flags: RxFlags::TAGGED | RxFlags::COMPLETION,
            tag: TAG,
            job: JobId::UNSPECIFIED,
            ..Default::default()
        };
        (self.target).post_receive(0, descriptor, &[self.sink.segment(0..room)]);
        self.target.flush(self.now)
    }

    fn give_target(&mut self, packets: &[Packet]) -> Vec<Packet> {
        self.target.receive(self.now, packets);
        self.target.flush(self.now)
    }

    fn give_sender(&mut self, packets: &[Packet]) -> Vec<Packet> {
        self.sender.receive(self.now, packets);
        self.sender.flush(self.now)
    }

    /// Lets some seconds pass, on a network that carries everything or nothing.
    fn run(&mut self, seconds: u32, is_connected: bool) {
        let mut for_target = Vec::new();
        for _ in 0..seconds * 20 {
            self.now = self.now + Duration::from_millis(50);
            let mut for_sender = self.give_target(&for_target);
            for_sender.retain(|_| is_connected);
            for_target = self.give_sender(&for_sender);
            for_target.retain(|_| is_connected);
        }
    }

    /// How the sender's operations have ended since the last call, and how the target's.
    fn ends(&mut self) -> [Vec<Status>; 2] {
        [&mut self.sender, &mut self.target]
            .map(|host| host.take_completions().map(|end| end.status).collect())
    }

    #[track_caller]
    fn assert_placed(&self, length: usize) {
        let sink = &self.memory.lock()[self.sink];
        assert!(sink.bytes[..length] == message()[..length]);
        assert_eq!(sink.written, length);
    }
}

#[test]
fn a_long_send_waits_for_one_query_and_then_pushes_its_eager_part() {
    for (opcode, on_wire, tag) in [
        (TxOpcode::SEND, "06", "0000000000000000"),
        (TxOpcode::TAGGED_SEND, "0a", "1122334455667788"),
    ] {
        let mut pair = Pair::new(EndpointFlags::ORDER_SENDS);
        let query = pair.send(opcode);
        assert_eq!(query.iter().map(kind).collect::<Vec<_>>(), [RUD]);
        assert_starts(
            &query[0].bytes[IN_REQUEST..],
            "00 0b 0001 00ffffff 00000000 0000000000000000 02000000 0000000052445631",
        );
        let answer = pair.give_target(&query);
        assert_starts(&answer[0].bytes[IN_ACK..], "01 01 0001 00ffffff 52445631");

        let eager = pair.give_sender(&answer);
        assert_eq!(eager.iter().map(kind).collect::<Vec<_>>(), [ROD, ROD]);
        let positions = [("09", "0000000000000000"), ("0a", "0000040000000400")];
        for ((packet, (flags, position)), payload) in
            eager.iter().zip(positions).zip(message().chunks(1024))
        {
            let (headers, rest) = packet.bytes[IN_REQUEST..].split_at(44 + 24);
            let standard = format!(
                "{on_wire} {flags} 0001 00ffffff 00000000 0000000000000000 02000000 {tag} {position} 00002007"
            );
            let extension = "00000800 00 000000 0000000000000000 00520000........";
            assert_starts(headers, &(standard + extension));
            assert!(rest == payload);
        }
        let next = pair.send(opcode);
        assert_eq!(next.iter().map(kind).collect::<Vec<_>>(), [ROD, ROD]);
        assert_eq!(pair.sender.nic.statistics().rendezvous, 2);
    }
}

#[test]
fn a_peer_that_takes_the_query_for_any_no_op_gets_a_deferrable_send() {
    let mut pair = Pair::new(EndpointFlags::ORDER_SENDS);
    let mut query = pair.send(TxOpcode::TAGGED_SEND);
    query[0].bytes[IN_REQUEST + 24..][..8].fill(0);
    let answer = pair.give_target(&query);
    let packets = pair.give_sender(&answer);
    assert_eq!(packets.len(), LENGTH.div_ceil(1024));
    assert_starts(&packets[0].bytes[IN_REQUEST..], "0b 09");
}

#[test]
fn other_orders_use_no_rendezvous() {
    for (order, mode) in [
        (EndpointFlags::empty(), RUD),
        (EndpointFlags::ORDER_ALL, ROD),
    ] {
        let packets = Pair::new(order).send(TxOpcode::SEND);
        assert_eq!(of_kind(&packets, mode).len(), LENGTH.div_ceil(1024));
    }
}

#[test]
fn an_expected_send_has_its_rest_read_and_ends_when_that_is_acknowledged() {
    let (mut pair, read) = Pair::with_read();
    assert_starts(
        &read.bytes[IN_REQUEST..],
        "02 0b 0001 00ffffff 00000000 0000000000000800 02000000 00520000........ \
         0000000000000000 00001807",
    );
    let data = of_kind(&pair.give_sender(&[read]), RUD);
    assert_starts(
        &data[1].bytes[IN_REQUEST..],
        "02 01 0001 00ffffff 0001 0400 00001807 00000400",
    );
    assert_eq!(pair.ends(), [[], []]);
    // The ACK of the read's request is lost.
    let acks = pair.give_target(&data);
    assert_eq!(pair.ends(), [vec![], vec![Status::OK]]);
    pair.assert_placed(LENGTH);
    pair.give_sender(&acks);
    assert_eq!(pair.ends(), [vec![Status::OK], vec![]]);
}

#[test]
fn a_receive_waits_for_an_eager_part_that_comes_last() {
    let (mut pair, eager) = Pair::with_send();
    pair.post_receive(LENGTH);
    let read = pair.give_target(&eager[..1]);
    let data = pair.give_sender(&read);
    let acks = pair.give_target(&data);
    pair.give_sender(&acks);
    assert_eq!(pair.ends(), [[], []]);
    let acks = pair.give_target(&eager[1..]);
    pair.give_sender(&acks);
    assert_eq!(pair.ends(), [[Status::OK], [Status::OK]]);
    pair.assert_placed(LENGTH);
}

#[test]
fn an_unexpected_send_leaves_its_header_and_is_read_from_its_start() {
    for (room, asked, status) in [
        (LENGTH, "00002007", Status::OK),
        (5, "00000005", Status::TRUNCATED),
        (0, "00000000", Status::TRUNCATED),
    ] {
        let (mut pair, eager) = Pair::with_send();
        let answers = pair.give_target(&eager);
        let deferral = answers.iter().find(|ack| ack.bytes[IN_ACK] != 0).unwrap();
        assert_starts(&deferral.bytes[IN_ACK..], "41 01 0001 00ffffff 00000000");
        pair.give_sender(&answers);
        // Longer than the timeout.
        pair.run(40, true);
        assert_eq!(pair.ends(), [[], []]);

        let read = of_kind(&pair.post_receive(room), RUD);
        let header = &read[0].bytes[IN_REQUEST..];
        assert_starts(&header[12..], "0000000000000000");
        assert_starts(&header[40..], asked);
        pair.run(2, true);
        assert_eq!(pair.ends(), [[Status::OK], [status]]);
        pair.assert_placed(room);
    }
}

#[test]
fn another_implementation_is_read_packet_by_packet_at_the_place_that_it_names() {
    let (mut pair, mut eager) = Pair::with_send();
    let place = [
        [0x07, 0x12, 0x34, 0x56].as_slice(),
        &[0, 0, 0, 1, 0, 0, 0, 0],
        &[0x80, 0, 0, 0, 0, 0, 0, 9],
    ];
    for packet in &mut eager {
        packet.bytes[IN_REQUEST + 48..][..20].copy_from_slice(&place.concat());
    }
    pair.post_receive(LENGTH);
    let reads = of_kind(&pair.give_target(&eager), RUD);
    assert_eq!(reads.len(), (LENGTH - EAGER).div_ceil(1024));
    assert_starts(
        &reads[0].bytes[IN_REQUEST..],
        "02 09 0001 07ffffff 01230456 0000000100000800 02000000 8000000000000009",
    );
}

/// The return code of the one ACK that is all of `answers`.
#[track_caller]
fn refusal(answers: &[Packet]) -> u8 {
    assert_eq!(answers.iter().map(kind).collect::<Vec<_>>(), [ACK]);
    answers[0].bytes[IN_ACK + 1]
}

#[test]
fn only_its_own_target_reads_a_send_and_only_its_bytes() {
    const BAD_MKEY: u8 = 0x1C;
    const BAD_ADDR: u8 = 0x1D;
    // The job, PIDonFEP, index, initiator and key; then the offset, at both ends, and the length.
    let named = [7, 9, 11, 23, 31].map(|byte| (byte, BAD_MKEY));
    for (byte, code) in named
        .into_iter()
        .chain([12, 19, 42].map(|byte| (byte, BAD_ADDR)))
    {
        let (mut pair, mut read) = Pair::with_read();
        read.bytes[IN_REQUEST + byte] ^= 1;
        assert_eq!(refusal(&pair.give_sender(&[read])), code, "byte {byte}");
        assert_eq!(pair.ends(), [[], []]);
    }
    let (mut pair, read) = Pair::with_read();
    let stranger = Packet {
        from: 2,
        ..read.clone()
    };
    assert_eq!(refusal(&pair.give_sender(&[stranger])), BAD_MKEY);

    // The same read on other PDCs: while the first is under way, and after the send has ended.
    let again = |number| {
        let mut again = read.clone();
        again.bytes[8] ^= number;
        [again]
    };
    let data = pair.give_sender(std::slice::from_ref(&read));
    assert_eq!(refusal(&pair.give_sender(&again(1))), BAD_MKEY);
    let acks = pair.give_target(&data);
    pair.give_sender(&acks);
    assert_eq!(pair.ends(), [[Status::OK], [Status::OK]]);
    assert_eq!(refusal(&pair.give_sender(&again(2))), BAD_MKEY);
}

#[test]
fn either_side_learns_that_the_other_has_closed_its_endpoint() {
    for read_has_arrived in [false, true] {
        for closer in [0, 1] {
            let (mut pair, read) = Pair::with_read();
            if read_has_arrived {
                // Its data is lost.
                pair.give_sender(&[read]);
            }
            [&mut pair.sender, &mut pair.target][closer].close_endpoint();
            pair.run(5, true);
            let mut expected = [vec![Status::REFUSED], vec![Status::SENDER_ABORTED]];
            expected[closer].clear();
            assert_eq!(pair.ends(), expected, "{read_has_arrived}");
            pair.assert_placed(EAGER);
        }
    }
}

#[test]
fn both_sides_time_out_when_the_other_is_silent() {
    for read_has_arrived in [false, true] {
        let (mut pair, read) = Pair::with_read();
        if read_has_arrived {
            pair.give_sender(&[read]);
        }
        pair.run(40, false);
        assert_eq!(pair.ends(), [[Status::TIMED_OUT], [Status::TIMED_OUT]]);
    }
}

#[test]
fn a_send_survives_an_outage_in_which_the_target_closes_its_idle_pdc() {
    let (mut pair, read) = Pair::with_read();
    let data = pair.give_sender(&[read]);
    pair.give_target(&data);
    pair.run(20, false);
    assert_eq!(pair.ends(), [vec![], vec![Status::OK]]);
    pair.run(5, true);
    assert_eq!(pair.ends(), [vec![Status::OK], vec![]]);
}

#[test]
fn an_order_puts_only_its_own_class_on_rod() {
    let rma = EndpointFlags::ORDER_RMA;
    for (order, expected) in [
        (EndpointFlags::ORDER_SENDS, [RUD, RUD]),
        (rma, [ROD, ROD]),
        (rma | EndpointFlags::UNORDERED_READ_WRITE, [RUD, ROD]),
    ] {
        let mut sender = Pair::new(order).sender;
        let modes = [TxOpcode::WRITE, TxOpcode::ATOMIC].map(|opcode| {
            let descriptor = TxDescriptor {
                opcode,
                length: 4,
                datatype: Datatype::U32,
                atomic_op: AtomicOp::SUM,
                ..Default::default()
            };
            sender.post_blank(1, descriptor);
            kind(&sender.flush(Instant(0))[0])
        });
        assert_eq!(modes, expected, "{order:?}");
    }
}

#[test]
fn a_receive_that_has_its_bytes_does_not_wait_for_an_empty_read() {
    for (room, is_expected) in [(EAGER, true), (0, true), (0, false)] {
        let (mut pair, eager) = Pair::with_send();
        if is_expected {
            pair.post_receive(room);
        }
        let mut answers = pair.give_target(&eager);
        if !is_expected {
            answers.extend(pair.post_receive(room));
        }
        pair.give_sender(&answers);
        pair.run(40, false);
        assert_eq!(pair.ends(), [[Status::OK], [Status::TRUNCATED]]);
        pair.assert_placed(room);
    }
}
