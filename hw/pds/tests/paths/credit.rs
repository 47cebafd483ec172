//! Receiver credit where nothing tells the receiver how fast its link is.

use std::time::Duration;

use uet_pds::CongestionControl::{Both, Rccc};

use crate::network::{Network, Outcome};
use crate::{PLAIN, millis};

fn outcomes(mut network: Network, duration: Duration) -> [Outcome; 2] {
    [Rccc, Both].map(|congestion| {
        network.congestion = congestion;
        network.run(duration)
    })
}

#[test]
fn an_incast_fills_a_link_of_any_rate_and_shares_it_evenly() {
    for (rates, queue_bytes, time) in [
        (&[10], 524_288, 120_000),
        (&[100], 524_288, 12_000),
        (&[100], 100_000, 12_000),
        (&[10_000], 1_000_000, 300),
    ] {
        let network = Network {
            senders: 32,
            rates,
            queue_bytes,
            ..PLAIN
        };
        let [alone, both] = outcomes(network, millis(time));
        for (outcome, least_share) in [(alone, 0.8), (both, 0.5)] {
            let shares = &outcome.acknowledged;
            let least = 32.0 * *shares.iter().min().unwrap() as f64;
            assert!(outcome.goodput > 0.95 && outcome.resends < 0.1);
            assert!(
                least > least_share * shares.iter().sum::<u64>() as f64,
                "{shares:?}"
            );
        }
    }
}

#[test]
fn credit_fills_a_long_path() {
    // Credit alone recovers slowly from its first overflow of the queue.
    for (round_trip, least) in [(2, [0.9, 0.9]), (10, [0.9, 0.9]), (50, [0.4, 0.75])] {
        let round_trip = millis(round_trip);
        let network = Network {
            round_trip,
            ..PLAIN
        };
        for (outcome, least) in outcomes(network, millis(4000)).iter().zip(least) {
            assert!(outcome.goodput > least && outcome.resends < 0.03);
        }
    }
}

#[test]
fn credit_fills_several_paths() {
    for (rates, least) in [(&[1000; 4], 0.9), (&[1000, 1000, 1000, 250], 0.8)] {
        for outcome in outcomes(Network { rates, ..PLAIN }, millis(500)) {
            assert!(outcome.goodput > least && outcome.resends < 0.02);
        }
    }
}

#[test]
fn lost_packets_and_lost_credit_stall_nobody() {
    for (noise, senders, least) in [(10, 1, 0.9), (100, 1, 0.4), (100, 8, 0.4)] {
        let network = Network {
            noise,
            senders,
            ..PLAIN
        };
        for outcome in outcomes(network, millis(1000)) {
            let mean = outcome.acknowledged.iter().sum::<u64>() / senders as u64;
            assert!(outcome.goodput > least);
            assert!(outcome.acknowledged.iter().all(|&bytes| bytes > mean / 2));
        }
    }
}
