use std::path::PathBuf;
use std::time::Duration;

use etherparse::{SlicedPacket, TransportSlice};
use uet_link::memory::MemoryNetwork;
use uet_link::{Capture, Entropy, FaultInjector, Faults, Instant, Wrapper};

use crate::{End, memory_link};

const COUNT: usize = 1000;
/// Later than any delay of the fault injector.
const LATER: Duration = Duration::from_millis(1);

/// Packets that differ from each other in more than one bit, in ascending order.
fn numbered() -> Vec<Vec<u8>> {
    let packet = |number: u32| number.to_be_bytes().repeat(2);
    (0..COUNT as u32).map(packet).collect()
}

/// The network, and a link behind a fault injector that has been sent [`numbered`] packets.
fn sent_to_faulty(faults: Faults, is_checked: bool, per_burst: usize) -> (MemoryNetwork, End) {
    let network = MemoryNetwork::direct();
    let injector = FaultInjector::new(faults, move |_| is_checked);
    let (mut a, b) = (
        End::on(&network),
        End::new(injector.wrap(memory_link(&network))),
    );
    for burst in numbered().chunks(per_burst) {
        a.send(b.home, Entropy::HOME, &burst.concat(), 8);
    }
    (network, b)
}

/// The packets that come at once, and those that come late.
fn arrivals(faults: Faults, is_checked: bool, per_burst: usize) -> [Vec<Vec<u8>>; 2] {
    let (network, mut end) = sent_to_faulty(faults, is_checked, per_burst);
    [Duration::ZERO, LATER].map(|time| {
        network.set_time(Instant(0) + time);
        end.packets()
    })
}

fn assert_about_a_fifth(count: usize) {
    assert!(count.abs_diff(COUNT / 5) < COUNT / 20, "{count} of {COUNT}");
}

#[test]
fn drops_take_their_share_and_leave_the_rest_in_order() {
    let [prompt, late] = arrivals(
        Faults {
            drop: 0.2,
            ..Faults::default()
        },
        false,
        10,
    );
    assert_about_a_fifth(COUNT - prompt.len());
    let sent = numbered();
    assert!(prompt.is_sorted_by(|a, b| a < b) && prompt.iter().all(|p| sent.contains(p)));
    assert!(late.is_empty());
}

#[test]
fn duplicates_and_reordered_packets_come_late() {
    let [prompt, late] = arrivals(
        Faults {
            duplicate: 0.2,
            ..Faults::default()
        },
        false,
        10,
    );
    assert_about_a_fifth(late.len());
    assert!(prompt == numbered() && late.iter().all(|packet| prompt.contains(packet)));

    let [prompt, late] = arrivals(
        Faults {
            reorder: 0.2,
            ..Faults::default()
        },
        false,
        10,
    );
    assert_about_a_fifth(late.len());
    let mut all = [prompt, late].concat();
    all.sort();
    assert_eq!(all, numbered());
}

#[test]
fn damage_is_one_bit_and_arrives_only_where_it_is_checked() {
    let faults = Faults {
        corrupt: 0.2,
        ..Faults::default()
    };
    let ([checked, _], mut intact) = (arrivals(faults, true, 10), Vec::new());
    assert_eq!(checked.len(), COUNT);
    for (got, sent) in checked.into_iter().zip(numbered()) {
        let flipped: u32 = got
            .iter()
            .zip(&sent)
            .map(|(a, b)| (a ^ b).count_ones())
            .sum();
        assert!(flipped <= 1);
        intact.extend((flipped == 0).then_some(sent));
    }
    assert_about_a_fifth(COUNT - intact.len());
    assert_eq!(arrivals(faults, false, 10)[0], intact);
}

#[test]
fn faults_depend_on_the_seed_and_not_on_the_bursts() {
    let faults = |seed| Faults {
        drop: 0.1,
        duplicate: 0.1,
        reorder: 0.1,
        corrupt: 0.1,
        seed,
    };
    assert_eq!(arrivals(faults(1), true, 1), arrivals(faults(1), true, 64));
    assert_ne!(arrivals(faults(1), true, 1), arrivals(faults(2), true, 1));
}

#[test]
fn no_late_packet_reaches_a_closed_port() {
    let (network, mut end) = sent_to_faulty(
        Faults {
            reorder: 1.0,
            ..Faults::default()
        },
        false,
        10,
    );
    assert!(end.packets().is_empty());
    end.link.close_port(end.port);
    network.set_time(Instant(0) + LATER);
    assert!(end.receive().is_none());
}

fn new_file(name: &str) -> PathBuf {
    let name = format!("{name}-{}.pcap", std::process::id());
    let path = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(name);
    std::fs::write(&path, "").unwrap();
    path
}

#[test]
fn links_that_share_a_capture_add_a_frame_for_each_packet() {
    const FILE_HEADER: usize = 24;
    const RECORD_HEADER: usize = 16;
    const COOKED_HEADER: usize = 16;
    const OUTGOING: u8 = 4;
    const INCOMING: u8 = 0;

    let (network, path) = (MemoryNetwork::direct(), new_file("shared"));
    let captured = |()| End::new(Capture::open(&path).unwrap().wrap(memory_link(&network)));
    let [mut a, mut b] = [(); 2].map(captured);
    a.send(b.home, Entropy(2), b"one2", 3);
    assert_eq!(b.packets(), [&b"one"[..], b"2"]);

    let file = std::fs::read(&path).unwrap();
    std::fs::remove_file(path).unwrap();
    let (mut rest, mut frames) = (&file[FILE_HEADER..], Vec::new());
    while let Some(header) = rest.split_off(..RECORD_HEADER) {
        let size = u32::from_ne_bytes(*header.last_chunk().unwrap()) as usize;
        let (cooked, ip) = rest.split_off(..size).unwrap().split_at(COOKED_HEADER);
        let Some(TransportSlice::Udp(udp)) = SlicedPacket::from_ip(ip).unwrap().transport else {
            panic!("a frame is not UDP");
        };
        let ports = (udp.source_port(), udp.destination_port());
        assert_eq!(ports, (a.home.port() + 2, b.home.port()));
        frames.push((cooked[1], udp.payload()));
    }
    let expected = [OUTGOING, INCOMING].map(|way| [(way, &b"one"[..]), (way, b"2")]);
    assert_eq!(frames, expected.concat());
}

#[test]
fn a_file_that_is_no_capture_is_left_alone() {
    let (path, text) = (
        new_file("other"),
        "some text that is longer than a file header",
    );
    std::fs::write(&path, text).unwrap();
    assert!(Capture::open(&path).is_err());
    assert_eq!(std::fs::read_to_string(&path).unwrap(), text);
    std::fs::remove_file(path).unwrap();
}
