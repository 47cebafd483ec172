//! Short sends that arrive in one burst are taken in one step. An odd one among them is treated as it would be alone.

use uet_api_tests::prelude::*;
use uet_wire::U24;
use uet_wire::ses::{RequestFlags, ReturnCode};

use super::by_hand::*;
use crate::cases::*;

tests! {
    unexpected_messages_in_a_burst_wait_for_their_receives,
    a_burst_with_repeats_and_gaps_gives_each_message_once,
    a_send_of_another_job_is_refused_anywhere_in_a_burst,
    a_short_receive_in_a_burst_harms_no_other,
    each_message_of_a_burst_has_its_own_data,
    a_write_in_a_burst_is_no_send,
}

const COUNT: u64 = 8;
const LEN: usize = 24;

fn connected() -> (Node, Connection) {
    let node = Node::open(&Setup {
        absolute: Some(false),
        ..in_the_job()
    });
    let connection = Connection::open(&node);
    (node, connection)
}

fn burst(connection: &mut Connection) -> Vec<Vec<u8>> {
    (0..COUNT).map(|tag| connection.message(tag, LEN)).collect()
}

fn receives(node: &Node, wanted: impl Fn(&u64) -> bool) -> Vec<Awaited> {
    let tags = (0..COUNT).filter(wanted);
    tags.map(|tag| Awaited::post(node, tag, LEN)).collect()
}

/// Waits until all that was sent has been acknowledged, and checks that no message is left over.
#[track_caller]
fn assert_finished(node: &Node, connection: &Connection) {
    connection.await_ack(|ack| ack.cumulative == connection.psn);
    (0..COUNT).for_each(|tag| _ = node.peek(tag).fails(FI_ENOMSG));
}

fn unexpected_messages_in_a_burst_wait_for_their_receives() {
    let (node, mut connection) = connected();
    for posted in 0..1 << COUNT {
        let is_expected = |tag: &u64| posted & 1 << tag != 0;
        let (early, packets) = (receives(&node, is_expected), burst(&mut connection));
        connection.send_together(&packets);
        connection.await_ack(|ack| ack.cumulative == connection.psn);
        let late = receives(&node, |tag| !is_expected(tag));
        early.iter().chain(&late).for_each(Awaited::done);
    }
    (0..COUNT).for_each(|tag| _ = node.peek(tag).fails(FI_ENOMSG));
}

fn a_burst_with_repeats_and_gaps_gives_each_message_once() {
    let ((node, mut connection), mut random) = (connected(), random());
    for _ in 0..100 {
        let (awaited, mut packets) = (receives(&node, |_| true), burst(&mut connection));
        let spare = receives(&node, |_| true);
        let mut place = || random.usize(..COUNT as usize);
        packets.swap(place(), place());
        packets.insert(place(), packets[place()].clone());
        connection.send_together(&packets);
        awaited.iter().for_each(Awaited::done);
        assert_finished(&node, &connection);
        for receive in spare {
            node.cancel(&receive.op).unwrap();
            receive.op.fails(FI_ECANCELED);
        }
    }
}

fn a_send_of_another_job_is_refused_anywhere_in_a_burst() {
    for odd in 0..COUNT {
        let (node, mut connection) = connected();
        let (mut awaited, first) = (receives(&node, |_| true), connection.psn + 1);
        let dropped = node.domain.statistic("drop_binding");
        let packet = |tag| {
            connection.packet(&pattern(tag, 0, LEN), |send| {
                tagged(send, tag);
                send.start.job_id = U24::new(JOB + u32::from(tag == odd));
            })
        };
        let packets: Vec<_> = (0..COUNT).map(packet).collect();
        connection.send_together(&packets);
        if keys::are_used() {
            wait::until("the drop", || {
                node.domain.statistic("drop_binding") > dropped
            });
        } else {
            let refusal = connection.await_ack(|ack| ack.code != ReturnCode::OK);
            assert_eq!(
                (refusal.psn, refusal.code),
                (first + odd as u32, ReturnCode::BAD_JOB_ID)
            );
        }
        let unserved = awaited.remove(odd as usize);
        awaited.iter().for_each(Awaited::done);
        unserved.op.assert_pending();
    }
}

fn a_short_receive_in_a_burst_harms_no_other() {
    let (node, mut connection) = connected();
    for odd in 0..COUNT {
        let (awaited, space) = (receives(&node, |&tag| tag != odd), Buffer::new(LEN));
        let short = node.recv(&space.slice(0, 10)).tag(odd).post();
        let packets = burst(&mut connection);
        connection.send_together(&packets);
        assert_eq!(short.fails(FI_ETRUNC).olen, LEN - 10);
        space.slice(0, 10).assert_pattern(odd);
        space.tail(10).assert_zero();
        awaited.iter().for_each(Awaited::done);
        assert_finished(&node, &connection);
    }
}

fn each_message_of_a_burst_has_its_own_data() {
    let (node, mut connection) = connected();
    let data = |tag: u64| (!tag.is_multiple_of(3)).then_some(DATA + tag);
    let packet = |tag| {
        connection.packet(&pattern(tag, 0, LEN), |send| {
            tagged(send, tag);
            if let Some(data) = data(tag) {
                send.start.flags |= RequestFlags::HEADER_DATA.bits();
                send.header_data = data.into();
            }
        })
    };
    let (packets, awaited): (Vec<_>, _) =
        ((0..COUNT).map(packet).collect(), receives(&node, |_| true));
    connection.send_together(&packets);
    for (tag, receive) in (0..).zip(awaited) {
        let entry = receive.op.wait();
        receive.check(&entry);
        let has_data = entry.flags & FI_REMOTE_CQ_DATA != 0;
        assert_eq!(has_data.then_some(entry.data), data(tag));
    }
}

fn a_write_in_a_burst_is_no_send() {
    let (node, mut connection) = connected();
    let target = Buffer::new(LEN);
    let _region = node.expose(&target, KEY);
    let decoy = node.recv(&Buffer::new(LEN)).post();
    for odd in 0..COUNT {
        let awaited = receives(&node, |&tag| tag != odd);
        let packet = |tag| match tag == odd {
            true => connection.packet(&pattern(tag, 0, LEN), |_| {}),
            false => connection.message(tag, LEN),
        };
        let packets: Vec<_> = (0..COUNT).map(packet).collect();
        connection.send_together(&packets);
        awaited.iter().for_each(Awaited::done);
        assert_finished(&node, &connection);
        target.assert_pattern(odd);
    }
    decoy.assert_pending();
}
