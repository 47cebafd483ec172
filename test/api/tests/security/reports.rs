//! What the network says, and no key vouches for: trimmed packets and ICMP errors.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use uet_api_tests::prelude::*;

use super::tape::*;
use super::*;
use crate::cases::*;

tests! {
    a_trimmed_packet_causes_a_resend_and_no_more.both_orders().env("FI_UET_DSCP", "data=10,trimmed=12"),
    a_forged_closed_port_ends_no_connection,
    a_forged_tiny_mtu_ends_no_connection.both_orders(),
    a_path_that_is_really_narrower_is_followed.both_orders(),
}

const TRIMMED: u8 = 12;

fn a_trimmed_packet_causes_a_resend_and_no_more() {
    let relay = Relay::jumbo();
    turn_tss_on();
    let ((a, b), total) = (pair(), number(0));
    let _region = b.expose(&total, KEY);
    a.add(0, KEY).done();
    let (op, packet) = withheld(a.add(1, KEY), &b);
    let fep = b.name().fep();
    relay.drop_if(move |packet| packet.destination() == fep);
    op.assert_pending();

    let (resends, short) = (a.domain.statistic("resends"), packet.trimmed(TRIMMED, 40));
    play(std::slice::from_ref(&short), &b);
    wait::until("a resend", || a.domain.statistic("resends") > resends);
    // One that has the code point runs no more for being whole, or changed.
    play(&[packet.trimmed(TRIMMED, packet.payload().len())], &b);
    play(&flips(&short, 0..8 * 40), &b);
    op.assert_pending();
    assert_eq!((total.word(), b.domain.statistic("pdcs_open")), (0, 1));
    relay.heal();
    op.done();
    assert_eq!(total.word(), 1);
}

fn a_forged_closed_port_ends_no_connection() {
    let relay = Relay::jumbo();
    without_and_with_tss(|has_tss| {
        for is_open in [false, true] {
            let ((a, b), total) = (pair(), number(0));
            let _region = b.expose(&total, KEY);
            if is_open {
                a.add(0, KEY).done();
            }
            let reports = Arc::new(AtomicUsize::new(0));
            let (count, fep) = (reports.clone(), b.name().fep());
            relay.drop_if(move |packet| {
                if packet.destination() == fep {
                    relay.deliver(&packet.port_unreachable());
                    count.fetch_add(1, Ordering::Relaxed);
                }
                true
            });
            let op = a.add(1, KEY).post();
            if has_tss {
                wait::until("a few reports", || reports.load(Ordering::Relaxed) >= 5);
                op.assert_pending();
            } else {
                op.fails(FI_ECONNREFUSED);
            }
            relay.heal();
            if has_tss {
                op.done();
                assert_eq!((total.word(), a.domain.statistic("pdc_failures")), (1, 0));
            }
        }
    });
}

fn a_forged_tiny_mtu_ends_no_connection() {
    let relay = Relay::jumbo();
    turn_tss_on();
    let (a, b) = pair();
    use_every_operation(&a, &b);
    for mtu in [1000, 576, 68, 0] {
        relay.set(move |packet| {
            relay.deliver(&packet.fragmentation_needed(mtu));
            Action::Deliver
        });
        use_every_operation(&a, &b);
    }
    // The kernel has believed them, and a new NIC asks it.
    let (c, d) = pair();
    use_every_operation(&c, &d);
    let tape = Tape::start(Action::Deliver);
    move_a_mebibyte(&c, &d);
    assert_eq!(
        tape.packets().iter().map(|it| it.size() / KIB).max(),
        Some(1)
    );
    assert_eq!(
        [a, b, c, d].map(|node| node.domain.statistic("pdc_failures")),
        [0; 4]
    );
    assert_eq!(relay.fragments(), 0);
}

fn a_path_that_is_really_narrower_is_followed() {
    const MTU: u16 = 4400;
    let relay = Relay::jumbo();
    turn_tss_on();
    let ((a, b), longest) = (pair(), Arc::new(AtomicUsize::new(0)));
    let noted = longest.clone();
    relay.drop_if(move |packet| {
        let is_too_long = packet.size() > MTU.into();
        if is_too_long {
            relay.deliver(&packet.fragmentation_needed(MTU));
        } else {
            noted.fetch_max(packet.size(), Ordering::Relaxed);
        }
        is_too_long
    });
    use_every_operation(&a, &b);
    // Without the reports it would have fallen back to the smallest payload.
    assert!(longest.load(Ordering::Relaxed) > 4096);
}
