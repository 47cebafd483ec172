//! Congestion control and spraying as they run on sockets, in virtual time.

mod credit;
mod network;

use std::time::Duration;

use network::{Network, SOCKET_WINDOW};
use uet_pds::CongestionControl;

const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

const PLAIN: Network = Network {
    congestion: CongestionControl::Nscc,
    senders: 1,
    rates: &[1000],
    seed: 0,
    longest_stall: Duration::ZERO,
    queue_bytes: 1_000_000,
    message_bytes: u32::MAX,
    round_trip: Duration::from_micros(40),
    lost: 0..0,
    noise: 0,
    receiver_period: Duration::ZERO,
};

#[test]
fn a_long_path_fills_though_the_socket_buffer_is_small() {
    for (round_trip, least) in [(2, 0.95), (10, 0.9), (50, 0.75)] {
        let round_trip = millis(round_trip);
        let outcome = Network {
            round_trip,
            ..PLAIN
        }
        .run(millis(4000));
        assert!(outcome.goodput > least && outcome.resends < 0.03);
    }
}

#[test]
fn losing_part_of_the_first_flight_costs_a_few_round_trips() {
    let goodput = |lost| {
        let round_trip = millis(50);
        (Network {
            round_trip,
            lost,
            ..PLAIN
        }
        .run(millis(3000)))
        .goodput
    };
    let warm = goodput(0..0);
    for lost in [0..3, 2..12, 0..15, 15..16] {
        assert!(goodput(lost) > 0.75 * warm);
    }
}

#[test]
fn spraying_fills_equal_paths() {
    for rates in [&[1000; 2][..], &[1000; 4], &[100; 3]] {
        let outcome = Network { rates, ..PLAIN }.run(millis(1000));
        assert!(outcome.goodput > 0.95 && outcome.resends < 0.01);
    }
}

#[test]
fn a_slower_path_gets_less() {
    let rates = &[1000, 1000, 1000, 250];
    let outcome = Network { rates, ..PLAIN }.run(millis(1000));
    assert!(outcome.goodput > 0.9 && outcome.resends < 0.02);
    assert!(
        outcome.carried[..3]
            .iter()
            .all(|&fast| fast > 2 * outcome.carried[3])
    );
}

#[test]
fn a_message_does_not_wait_long_for_the_slowest_path() {
    for rates in [&[1000, 1000, 1000, 250][..], &[1000, 100]] {
        for seed in 0..8 {
            let outcome = Network {
                rates,
                seed,
                message_bytes: 4 << 20,
                longest_stall: Duration::from_micros(700),
                ..PLAIN
            }
            .run(millis(500));
            assert!(outcome.goodput > 0.83 && outcome.resends < 0.01);
        }
    }
}

#[test]
fn a_large_incast_loses_little_and_starves_nobody() {
    for (senders, queue_bytes) in [(8, 524_288), (32, 524_288), (32, 1_000_000)] {
        let rates = &[100];
        let outcome = Network {
            senders,
            rates,
            queue_bytes,
            ..PLAIN
        }
        .run(millis(12_000));
        let mean = outcome.acknowledged.iter().sum::<u64>() / senders as u64;
        assert!(outcome.goodput > 0.95 && outcome.resends < 0.1);
        assert!(outcome.acknowledged.iter().all(|&bytes| bytes > mean / 3));
    }
}

#[test]
fn the_window_fits_the_socket_of_a_peer_that_seldom_runs() {
    for period in [0, 3] {
        let (rates, receiver_period) = (&[100_000], millis(period));
        let outcome = Network {
            rates,
            receiver_period,
            ..PLAIN
        }
        .run(millis(200));
        assert_eq!(outcome.largest_window, SOCKET_WINDOW);
    }
}
