//! Reads and writes that an idempotent-safe key lets go without a PDC.

use std::collections::HashSet;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use uet_api_tests::prelude::*;
use uet_wire::pds::{Flags, Header, PacketType};

use crate::cases::*;

tests! {
    short_accesses_open_no_pdc.plain(NO_RUDI).nic_each().shm_too(),
    every_size_arrives.everywhere(),
    only_what_may_be_repeated_uses_rudi.one_host().both_orders(),
    only_the_lost_packet_is_resent.plain(NO_RUDI).nic_each(),
    a_resent_write_ends_only_when_its_last_copy_has_landed.plain(NO_RUDI).one_host(),
    a_peer_without_rudi_is_reached_on_a_pdc.plain(NO_RUDI).one_host(),
    injected_writes_outlive_their_endpoint.one_host(),
    errors_name_their_cause.closed_port(),
    the_target_counts_atomics_but_no_read_or_write,
}

const SAFE: u64 = KEY | FI_UET_KEY_IDEMPOTENT_SAFE;
/// The longest access that RUDI carries.
const ALLOWANCE: usize = 64 * KIB;

/// The flags of a RUDI request.
fn rudi_request(packet: &Packet) -> Option<Flags> {
    match Header::parse(&packet.opened(&Cipher::chosen())) {
        Ok((Header::Rudi(rudi), _)) if rudi.prologue.kind() == PacketType::RUDI_REQ => {
            Some(rudi.prologue.flags())
        }
        _ => None,
    }
}

fn write_and_read(a: &Node, b: &Node, len: usize) {
    let (target, sink) = (Buffer::new(len), Buffer::new(len));
    // A key of its own, since a late copy may outlive its region.
    let key = FI_UET_KEY_IDEMPOTENT_SAFE | len as u64;
    let _region = b.expose(&target, key);
    a.write(&Buffer::patterned(len, 1), key).done();
    target.assert_pattern(1);
    a.read(&sink, key).done();
    sink.assert_pattern(1);
}

fn short_accesses_open_no_pdc() {
    for len in [0, 8, 20_000, ALLOWANCE] {
        let (a, b) = pair();
        write_and_read(&a, &b, len);
        // On a busy machine a response can be late. An access moves to a PDC only after it was resent.
        let open = [&a, &b].map(|node| node.domain.statistic("pdcs_open"));
        assert!(
            open == [0, 0] || a.domain.statistic("resends") > 0,
            "{open:?}"
        );
    }
}

fn every_size_arrives() {
    let (a, b) = pair();
    for len in sizes() {
        write_and_read(&a, &b, len);
    }
    // More at once than RUDI takes.
    let (source, target) = (Buffer::patterned(MIB, 2), Buffer::new(MIB));
    let _region = b.expose(&target, SAFE);
    let parts = source.chunks(2 * KIB).zip((0..).step_by(2 * KIB));
    let writes: Vec<_> = parts
        .map(|(part, at)| a.write(&part, SAFE).at(at).post())
        .collect();
    writes.iter().for_each(|write| _ = write.done());
    target.assert_pattern(2);
}

fn only_what_may_be_repeated_uses_rudi() {
    static SEEN: AtomicU32 = AtomicU32::new(0);
    Relay::jumbo().set(|packet| {
        SEEN.fetch_add(rudi_request(packet).is_some().into(), SeqCst);
        Action::Deliver
    });
    let ((a, b), memory) = (pair(), Buffer::new(ALLOWANCE + 1));
    let _regions = [b.expose(&memory, SAFE), b.expose(&memory, KEY + 1)];
    a.write(&number(1), KEY + 1).done();
    a.read(&number(0), KEY + 1).done();
    a.add(1, SAFE).done();
    a.write(&Buffer::new(ALLOWANCE + 1), SAFE).done();
    a.write(&number(1), SAFE).data(DATA).done();
    assert_eq!(b.cq.next_remote().data, DATA);
    assert_eq!(SEEN.load(SeqCst), 0);
    a.write(&number(1), SAFE).done();
    let has_rudi = !Variant::current().ordered && !keys::are_used();
    assert_eq!(SEEN.load(SeqCst) > 0, has_rudi);
}

fn only_the_lost_packet_is_resent() {
    /// The NIC waits this long for a response.
    const RESEND_TIMEOUT: Duration = Duration::from_millis(10);
    #[derive(Default)]
    struct Seen {
        sent: Vec<u32>,
        resent: HashSet<u32>,
        answered_in_time: HashSet<u32>,
    }
    let (relay, seen) = (Relay::jumbo(), Arc::new(Mutex::new(Seen::default())));
    let (a, b) = pair();
    let (source, target) = (Buffer::patterned(30_000, 1), Buffer::new(30_000));
    let _region = b.expose(&target, SAFE);
    let (noted, start) = (seen.clone(), Instant::now());
    relay.drop_if(move |packet| {
        let Ok((Header::Rudi(rudi), _)) = Header::parse(packet.payload()) else {
            return false;
        };
        let (mut seen, id) = (noted.lock().unwrap(), rudi.packet_id.get());
        match rudi_request(packet) {
            Some(flags) if flags.contains(Flags::RETX) => {
                seen.resent.insert(id);
                false
            }
            Some(_) => {
                seen.sent.push(id);
                seen.sent.len() == 2
            }
            // It is delivered here, so that the clock is read when it has arrived.
            None => {
                relay.deliver(packet);
                if start.elapsed() < RESEND_TIMEOUT {
                    seen.answered_in_time.insert(id);
                }
                true
            }
        }
    });
    a.write(&source, SAFE).done();
    target.assert_pattern(1);
    let seen = seen.lock().unwrap();
    assert!(seen.sent.len() == 4 && seen.resent.contains(&seen.sent[1]));
    assert!(seen.resent.is_disjoint(&seen.answered_in_time));
}

fn a_resent_write_ends_only_when_its_last_copy_has_landed() {
    let (relay, held) = (Relay::jumbo(), Mutex::new(Vec::<Packet>::new()));
    let ((a, b), target) = (pair(), number(0));
    let _region = b.expose(&target, SAFE);
    // Only the first copy gets through, and only once the second has left.
    relay.drop_if(move |packet| {
        let mut held = held.lock().unwrap();
        match Header::parse(packet.payload()) {
            Ok((Header::Rudi(rudi), _)) if rudi.prologue.kind() == PacketType::RUDI_RESP => {
                return false;
            }
            _ if held.len() == 1 => relay.deliver(&held[0]),
            _ => {}
        }
        held.push(packet.clone());
        true
    });
    let write = a.write(&number(7), SAFE).post();
    wait::until("the first copy", || target.word() == 7);
    wait::settle();
    assert!(write.poll().is_none());
    relay.set(|_| Action::Deliver);
    write.done();
}

fn a_peer_without_rudi_is_reached_on_a_pdc() {
    static DROPPED: AtomicU32 = AtomicU32::new(0);
    Relay::jumbo().drop_if(|packet| {
        rudi_request(packet)
            .inspect(|_| _ = DROPPED.fetch_add(1, SeqCst))
            .is_some()
    });
    let (a, b) = pair();
    (8..20).for_each(|len| write_and_read(&a, &b, len));
    assert_eq!(
        DROPPED.load(SeqCst),
        2,
        "RUDI is tried twice, and then no more"
    );
}

fn injected_writes_outlive_their_endpoint() {
    Relay::jumbo().drop_if(|packet| rudi_request(packet).is_some());
    let ((a, b), target) = (pair(), number(0));
    let _region = b.expose(&target, SAFE);
    a.write(&number(7), SAFE).inject().post();
    drop(a);
    wait::until("the write", || target.word() == 7);
}

fn errors_name_their_cause() {
    network::require_private();
    let ((a, b), memory, local) = (pair(), Buffer::new(PAGE), Buffer::new(PAGE));
    let read_only = b
        .domain
        .register(&memory)
        .key(SAFE + 1)
        .access(FI_REMOTE_READ);
    let _regions = [b.expose(&memory, SAFE), read_only.open_on(&b).unwrap()];
    a.write(&number(1), SAFE + 1).refused(Refusal::OP_VIOLATION);
    a.read(&number(1), SAFE + 2).refused(Refusal::BAD_MKEY);
    a.write(&Buffer::patterned(20_000, 1), SAFE)
        .refused(Refusal::BAD_ADDR);
    memory.assert_zero();
    for missing in [&memory, &local] {
        missing.protect(libc::PROT_NONE);
        a.write(&local, SAFE).fails(FI_EFAULT);
        missing.protect(libc::PROT_READ | libc::PROT_WRITE);
    }
    memory.protect(libc::PROT_NONE);
    a.read(&local, SAFE).fails(FI_EFAULT);
    memory.protect(libc::PROT_READ | libc::PROT_WRITE);

    let (server, peer) = start_server(&a);
    server.kill();
    let write = || a.write(&number(1), SAFE).to(peer);
    if is_embedded() {
        write().fails(closed_port_error());
    } else {
        // The peer's NIC outlives it, and answers for it.
        wait::until("the peer's NIC to notice", || {
            write().post().wait().prov_errno == i32::from(Refusal::BAD_PID.0)
        });
        write().refused(Refusal::BAD_PID);
    }
}

fn the_target_counts_atomics_but_no_read_or_write() {
    let setup = Setup::with_caps(FI_RMA_EVENT);
    let (a, b) = (Node::open(&setup), Node::new(&Domain::open(&setup), &setup));
    let (accesses, b) = (b.count(FI_REMOTE_WRITE | FI_REMOTE_READ), b.enabled());
    a.meet(&b);
    [8, MIB]
        .into_iter()
        .for_each(|len| write_and_read(&a, &b, len));
    let _region = b.expose(&number(0), SAFE);
    a.add(1, SAFE).done();
    accesses.reaches(1, 0);
    wait::settle();
    assert_eq!(accesses.read(), (1, 0));
}
