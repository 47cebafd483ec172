//! What a sealer and an opener accept of each other.

use uet_regmap::ids::JobId;
use uet_tss::{KeySet, Keyring, Opener, Scope, Sealer, SharedKeyring};
use uet_wire::Flow;

use crate::counting_keys;

const JOB: JobId = JobId(1001);
const BODY: &[u8] = b"twelve bytes and some more";
const SIZE: usize = BODY.len() + uet_tss::OVERHEAD;

fn flow() -> Flow {
    Flow {
        source: "192.0.2.1:49152".parse().unwrap(),
        destination: "192.0.2.2:4793".parse().unwrap(),
    }
}

fn site(keys: &KeySet) -> SharedKeyring {
    Keyring::of(Scope::Site, keys.clone()).into()
}

fn sealed(sealer: &mut Sealer, job: JobId, count: usize) -> Option<Vec<u8>> {
    let mut burst = [&[0; 16], BODY, &[0; 16]].concat().repeat(count);
    sealer.seal(&flow(), job, &mut burst, SIZE).map(|()| burst)
}

/// How many of the first packets open.
fn opens(opener: &mut Opener, flow: &Flow, mut burst: Vec<u8>) -> usize {
    let len = opener.open(flow, &mut burst, SIZE).map_or(0, |it| it.len);
    assert!((burst[..len].chunks(SIZE)).all(|packet| packet[16..].starts_with(BODY)));
    len / SIZE
}

fn talks(from: SharedKeyring, to: SharedKeyring, job: JobId) -> bool {
    let packet = sealed(&mut Sealer::new(from).unwrap(), job, 1);
    packet.is_some_and(|packet| opens(&mut Opener::new(to), &flow(), packet) == 1)
}

#[test]
fn any_flipped_bit_lost_byte_or_other_flow_fails() {
    let keyring = site(&counting_keys());
    let burst = sealed(&mut Sealer::starting_at(keyring.clone(), 1, 2), JOB, 3).unwrap();
    let opener = &mut Opener::new(keyring);
    assert_eq!(opens(opener, &flow(), burst.clone()), 3);
    for bit in 0..burst.len() * 8 {
        let (mut damaged, before) = (burst.clone(), bit / 8 / SIZE);
        damaged[bit / 8] ^= 1 << (bit % 8);
        assert_eq!(opens(opener, &flow(), damaged), before);
        assert_eq!(opens(opener, &flow(), burst[..bit / 8].to_vec()), before);
    }
    let mut others = [flow().reversed(), flow(), flow()];
    others[1].source.set_port(1);
    others[2].destination.set_port(1);
    for other in others {
        assert_eq!(opens(opener, &other, burst.clone()), 0);
    }
}

#[test]
fn a_job_key_serves_its_job_alone() {
    let keys = counting_keys();
    let own = |claimed| Keyring::of(Scope::Job(claimed), keys.for_job(JOB).unwrap()).into();
    assert!(talks(own(JOB), site(&keys), JOB) && talks(site(&keys), own(JOB), JOB));
    let other = JobId(1002);
    assert!(!talks(own(JOB), site(&keys), other));
    assert!(!talks(own(other), site(&keys), other));
    assert!(!talks(site(&keys), own(JOB), other));
}

#[test]
fn holders_talk_while_they_are_one_step_of_a_rotation_apart() {
    let mut steps = vec![counting_keys()];
    for step in [1, 2, 3, 1, 2, 3] {
        let mut next = steps.last().unwrap().clone();
        assert_eq!(next.rotate().unwrap(), step);
        steps.push(next);
    }
    for pair in steps.windows(2) {
        let [old, new] = [&pair[0], &pair[1]].map(site);
        assert!(talks(old.clone(), new.clone(), JOB) && talks(new.clone(), old.clone(), JOB));
        let proof = old.lock().prove(JOB, b"claim").unwrap();
        assert!(new.lock().is_proven(JOB, b"claim", &proof));
        assert!(!new.lock().is_proven(JOB, b"other", &proof));
        assert!(!new.lock().is_proven(JobId(1), b"claim", &proof));
    }
    for retired in [3, 6] {
        assert!(!talks(site(&steps[0]), site(&steps[retired]), JOB));
    }
}

#[test]
fn a_key_that_is_taken_away_stops_working_and_repeats_no_nonce_when_it_returns() {
    let keyring = site(&counting_keys());
    let mut sealer = Sealer::starting_at(keyring.clone(), 1, 2);
    let opener = &mut Opener::new(keyring.clone());
    let first = sealed(&mut sealer, JOB, 1).unwrap();
    assert_eq!(opens(opener, &flow(), first.clone()), 1);
    let keys = keyring.lock().remove(Scope::Site).unwrap();
    sealer.forget_keys();
    opener.forget_keys();
    assert_eq!(opens(opener, &flow(), first.clone()), 0);
    assert_eq!(sealed(&mut sealer, JOB, 1), None);
    assert!(keyring.lock().set(Scope::Site, keys));
    assert!(sealed(&mut sealer, JOB, 1).unwrap()[..16] > first[..16]);
}

#[test]
fn a_run_ends_at_a_change_of_key_and_before_a_packet_out_of_turn() {
    let keyring = site(&counting_keys());
    let opener = &mut Opener::new(keyring.clone());
    for last in [(1 << 24) - 1, (1 << 48) - 1, u64::MAX] {
        let burst = sealed(
            &mut Sealer::starting_at(keyring.clone(), 1, last - 1),
            JOB,
            5,
        )
        .unwrap();
        assert_eq!(opens(opener, &flow(), burst.clone()), 2);
        assert_eq!(opens(opener, &flow(), burst[2 * SIZE..].to_vec()), 3);
        assert_eq!(opens(opener, &flow(), burst[..SIZE].repeat(2)), 1);
    }
}

#[test]
fn only_a_known_senders_trimmed_packet_is_read() {
    let keyring = site(&counting_keys());
    let mut sealer = Sealer::starting_at(keyring.clone(), 1, 2);
    let (packet, opener) = (
        sealed(&mut sealer, JOB, 1).unwrap(),
        &mut Opener::new(keyring),
    );
    assert!(opener.peek(&packet[..28]).is_none());
    opens(opener, &flow(), packet.clone());
    assert_eq!(&opener.peek(&packet[..28]).unwrap().1, b"twelve bytes");
    assert_eq!(&sealer.peek(&packet[..28]).unwrap().1, b"twelve bytes");
    assert!(opener.peek(&packet[..27]).is_none());
}
