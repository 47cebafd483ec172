use super::*;
use crate::NetworkProfile;

const RTT: Duration = Duration::from_micros(14);

fn hardware() -> Config {
    Config {
        network: NetworkProfile::hardware(12_500_000_000, RTT, true),
        ..Config::new(0)
    }
}

/// Feeds `rounds` windows of ACKs, each with this round trip.
fn run(
    congestion: &mut Congestion,
    config: &Config,
    now: &mut Instant,
    rounds: u32,
    report: Report,
) {
    for _ in 0..rounds {
        let acks = congestion.window().div_ceil(STANDARD_PACKET);
        for _ in 0..acks {
            *now = *now + report.rtt.unwrap() / acks;
            congestion.on_ack(*now, config, report, congestion.window());
        }
    }
}

fn report(rtt: Duration, marked: bool) -> Report {
    Report {
        bytes: STANDARD_PACKET,
        rtt: Some(rtt),
        marked,
        ..Report::default()
    }
}

#[test]
fn only_a_mark_with_delay_shrinks_the_window() {
    let config = hardware();
    for (rtt, marked, shrinks) in [
        (RTT, false, false),
        (RTT, true, false),
        (RTT * 3, false, false),
        (RTT * 3, true, true),
    ] {
        let mut congestion = Congestion::new(&config);
        let before = congestion.window();
        assert!(before.abs_diff(262_500) < 2);
        run(
            &mut congestion,
            &config,
            &mut Instant(1),
            5,
            report(rtt, marked),
        );
        assert_eq!(
            congestion.window() < before,
            shrinks,
            "{rtt:?}, marked: {marked}"
        );
    }
}

#[test]
fn quick_adapt_sets_the_window_to_what_got_through() {
    let (config, mut now) = (hardware(), Instant(1));
    let mut congestion = Congestion::new(&config);
    congestion.on_trim(now, STANDARD_PACKET, 200_000);
    for _ in 0..3 {
        congestion.on_ack(now, &config, report(RTT * 2, false), 200_000);
    }
    now = now + RTT * 2;
    congestion.on_trim(now, STANDARD_PACKET, 200_000);
    assert_eq!(congestion.window(), 3 * STANDARD_PACKET);
    // The trims of what was then in flight change nothing more.
    congestion.on_trim(now, STANDARD_PACKET, 190_000);
    assert_eq!(congestion.window(), 3 * STANDARD_PACKET);
}

#[test]
fn the_receiver_lowers_the_window_and_restores_it() {
    let (config, mut now) = (hardware(), Instant(1));
    let mut congestion = Congestion::new(&config);
    let before = congestion.window();
    run(
        &mut congestion,
        &config,
        &mut now,
        1,
        Report {
            back_pressure: 64,
            ..report(RTT, false)
        },
    );
    assert!(congestion.window().abs_diff(before / 2) < STANDARD_PACKET);
    congestion.on_ack(
        now,
        &config,
        Report {
            back_pressure: Report::RESTORE,
            ..report(RTT, false)
        },
        0,
    );
    assert_eq!(congestion.window(), before);
}

#[test]
fn on_sockets_a_stall_costs_nothing_and_a_loss_depends_on_the_queue() {
    let (config, mut now) = (Config::new(0), Instant(1));
    let (mut congestion, stall) = (Congestion::new(&config), Duration::from_millis(4));
    run(&mut congestion, &config, &mut now, 10, report(RTT, false));
    congestion.on_loss(now, &config, 8000, now, RTT);
    assert_eq!(congestion.window(), config.max_window - 8000);
    for _ in 0..3 {
        now = now + stall;
        let bytes = congestion.window();
        congestion.on_ack(
            now,
            &config,
            Report {
                bytes,
                ..report(stall, false)
            },
            0,
        );
        congestion.on_ack(
            now,
            &config,
            Report {
                bytes,
                ..report(stall, false)
            },
            0,
        );
    }
    assert_eq!(congestion.window(), config.max_window);
    let sent_at = now;
    for _ in 0..10 {
        congestion.on_loss(now + stall, &config, 8000, sent_at, stall);
    }
    assert_eq!(congestion.window(), (0.7 * config.max_window as f32) as u32);
    // After heavy loss it keeps only what got through.
    for _ in 10..200 {
        congestion.on_loss(now + stall, &config, 8000, sent_at, stall);
    }
    assert_eq!(congestion.window(), config.max_window - 199 * 8000);
}
