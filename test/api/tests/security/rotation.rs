//! The three steps of a rotation, taken by one end after the other while they talk.

use std::net::SocketAddr;

use uet_api_tests::prelude::*;
use uet_regmap::ids::JobId;
use uet_tss::{Generation, KeySet, Keyring, Scope};
use uet_wire::tss::Header;

use crate::cases::*;
use crate::failures::by_hand::RawPeer;

tests! {
    keys_rotate_over_udp_while_one_end_is_away,
    keys_rotate_in_shared_memory_while_one_end_is_away.any_link(),
    keys_rotate_on_a_shared_nic,
}

const JOB: JobId = JobId::FALLBACK;

/// Sends a syn with one site key. A NIC that takes the key answers.
struct Probe(RawPeer);

impl Probe {
    fn send(nic: SocketAddr, generation: &Generation) -> Self {
        let (current, other) = (generation.clone(), None);
        let keyring = Keyring::of(Scope::Site, KeySet { current, other });
        let mut peer = RawPeer::toward(nic, Cipher::with(keyring));
        peer.job = JOB.0;
        peer.send_bare_syn(1);
        Self(peer)
    }

    /// The association number of the answer, if one comes in time.
    fn answer(&self, limit: Duration) -> Option<bool> {
        let mut space = [0; 100];
        let len = wait::within(limit, || self.0.socket.recv(&mut space).ok())?;
        Some(Header::parse(&space[..len]).unwrap().an())
    }
}

fn has_taken(step: u8, nic: SocketAddr, [old, new]: [&Generation; 2]) -> bool {
    let (with_old, with_new) = (Probe::send(nic, old), Probe::send(nic, new));
    match step {
        1 => with_new.answer(wait::SETTLE) == Some(old.an()),
        2 => with_new.answer(wait::DEADLINE) == Some(new.an()),
        _ => with_new.answer(wait::DEADLINE).is_some() && with_old.answer(wait::SETTLE).is_none(),
    }
}

/// `start` opens a server that follows a file with the site key. The client has the job's.
fn rotate(owner: u32, start: impl FnOnce(&KeyFile) -> Process) -> Node {
    let mut site = KeySet::random().unwrap();
    let of_site = |keys: &KeySet| Keyring::of(Scope::Site, keys.clone());
    let of_job = |keys: &KeySet| keys::derived(&of_site(keys), &[JOB.0]);
    let files = [
        KeyFile::of(&of_job(&site)),
        KeyFile::of(&of_site(&site)).given_to(owner),
    ];
    files[0].choose();
    let (node, server) = (Node::open(&Setup::default()), start(&files[1]));
    node.meet_across(&server);
    server.reached("ready");
    let nics = [node.name(), node.av.lookup(node.peer(), 64).unwrap().0].map(|name| name.fep());

    let (mut rounds, sum, copy) = (0, number(0), Buffer::new(100_000));
    let mut talk = || {
        node.add(1, KEY).fetch(&sum).done();
        assert_eq!(sum.word(), rounds);
        rounds += 1;
        node.write(&Buffer::patterned(100_000, rounds), KEY)
            .at(8)
            .done();
        node.read(&copy, KEY).at(8).done();
        copy.assert_pattern(rounds);
    };
    let (old, mut new) = (site.current.clone(), None);
    for _ in 0..3 {
        let step = site.rotate().unwrap();
        let new = new.get_or_insert_with(|| site.other.clone().unwrap());
        for (end, keyring) in [of_job(&site), of_site(&site)].iter().enumerate() {
            assert!(
                !has_taken(step, nics[end], [&old, new]),
                "step {step} is not due yet"
            );
            files[end].replace(keyring);
            wait::until("a step of the rotation", || {
                (0..5).for_each(|_| talk());
                wait::idle(Duration::from_millis(10));
                has_taken(step, nics[end], [&old, new])
            });
            talk();
        }
    }
    assert_eq!(node.domain.statistic("pdc_failures"), 0);
    server.announce("stop");
    server.finish();
    node
}

fn rotate_on_embedded_nics() -> Node {
    rotate(users::current(), |file| {
        Process::spawn_with(&[(keys::KEY_FILE, &file.path)], server)
    })
}

fn keys_rotate_over_udp_while_one_end_is_away() {
    crate::local::assert_only_udp(&rotate_on_embedded_nics());
}

fn keys_rotate_in_shared_memory_while_one_end_is_away() {
    let node = rotate_on_embedded_nics();
    // Only the probes came over UDP.
    assert!(node.domain.statistic("shm_rx_bytes") > 100 * node.domain.statistic("udp_rx_bytes"));
}

fn keys_rotate_on_a_shared_nic() {
    let mut daemon = None;
    rotate(daemon::OWNER, |file| {
        daemon = Some(Daemon::start(&[
            "--protection",
            "tss",
            "--key-file",
            &file.path,
        ]));
        Process::spawn_with(&[(keys::KEY_FILE, "")], server)
    });
}
