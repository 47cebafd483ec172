//! Processes of another user, who can bind and call any abstract name.

use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::os::fd::{AsFd, AsRawFd};
use std::path::PathBuf;

use uet_api_tests::prelude::*;
use uet_regmap::ids::JobId;
use uet_sys::shared_memory::sealed_file;
use uet_sys::socket;
use uet_tss::Keyring;

use super::*;
use crate::cases::*;

tests! {
    another_users_nic_is_reached_over_udp,
    another_user_cannot_pose_as_a_peer,
    another_user_that_takes_a_name_is_given_nothing,
    a_channel_outlives_setuid_and_no_new_one_is_made,
}

const STRANGER: u32 = 61_001;
const PORT: u16 = 47_930;

/// That of the NIC [`on_the_port`].
pub fn name() -> PathBuf {
    let address = SocketAddr::from((Ipv4Addr::LOCALHOST, PORT));
    let suffix = if keys::is_tss_chosen() { "/tss" } else { "" };
    format!("\0uet-shm/1/{address}{suffix}").into()
}

pub fn on_the_port() -> Node {
    Node::open(&Setup::with(|setup| setup.service = Some(PORT.to_string())))
}

pub fn take_the_name() -> impl AsFd + AsRawFd {
    let listener = socket::non_blocking().unwrap();
    socket::bind(listener.as_fd(), &name()).unwrap();
    socket::listen(listener.as_fd()).unwrap();
    listener
}

/// How many files the next message on a socket brings, or None if the other end hangs up.
fn files_received(socket: &(impl AsFd + AsRawFd)) -> Option<usize> {
    assert!(readable(socket.as_raw_fd(), wait::DEADLINE_MS));
    let message = socket::receive(socket.as_fd()).ok();
    message.filter(|m| !m.bytes.is_empty()).map(|m| m.fds.len())
}

fn another_users_nic_is_reached_over_udp() {
    users::require();
    let stranger = Process::spawn(|parent| {
        users::turn_into(STRANGER);
        server(parent);
    });
    let node = Node::across(&stranger, &Setup::default());
    stranger.reached("ready");
    node.write(&Buffer::new(MIB), KEY).done();
    assert_only_udp(&node);
    assert_eq!(node.domain.statistic("shm_tx_bytes"), 0);
}

/// What a NIC at `claimed` adds to its hello, if it has these keys.
pub fn voucher(keyring: &Keyring, claimed: SocketAddrV4) -> Vec<u8> {
    let (job, (ip, port)) = (JobId::FALLBACK, (claimed.ip(), claimed.port()));
    let claim = format!("{ip} {port} {} {PORT}", Ipv4Addr::LOCALHOST);
    let proof = keyring.prove(job, claim.as_bytes()).unwrap();
    [&job.0.to_ne_bytes()[..], &proof].concat()
}

fn is_answered(claimed: Ipv4Addr) -> bool {
    let claimed = SocketAddrV4::new(claimed, 257);
    let voucher = keys::chosen().map(|keyring| voucher(&keyring, claimed));
    is_answered_with(claimed, &voucher.unwrap_or_default())
}

/// Calls as a NIC would, says whether it was given a ring, and hangs up.
pub fn is_answered_with(claimed: SocketAddrV4, voucher: &[u8]) -> bool {
    let socket = socket::non_blocking().unwrap();
    socket::connect(socket.as_fd(), &name()).unwrap();
    let files = [256 * KIB, 32].map(|len| sealed_file(c"", len).unwrap());
    let (ip, port) = (claimed.ip().to_ipv6_mapped(), claimed.port());
    let hello = [&ip.octets()[..], &port.to_ne_bytes(), &[0, 0], voucher].concat();
    let _ = socket::send(socket.as_fd(), &hello, &files.each_ref().map(AsFd::as_fd));
    files_received(&socket) == Some(2)
}

fn another_user_cannot_pose_as_a_peer() {
    users::require();
    let _node = on_the_port();
    Process::spawn(|_| {
        users::turn_into(STRANGER);
        assert!(!is_answered(Ipv4Addr::LOCALHOST));
    })
    .finish();
    assert!(
        is_answered(Ipv4Addr::LOCALHOST),
        "the same call works for the NIC's own user"
    );
    assert!(
        !is_answered(Ipv4Addr::new(203, 0, 113, 9)),
        "nobody can pose as another host"
    );
}

fn another_user_that_takes_a_name_is_given_nothing() {
    users::require();
    let stranger = Process::spawn(|parent| {
        users::turn_into(STRANGER);
        let listener = take_the_name();
        parent.announce("listening");
        parent.receive_away();
        assert_eq!(
            files_received(&socket::accept(listener.as_fd()).unwrap()),
            None
        );
    });
    stranger.reached("listening");
    let (a, b) = (Node::open(&Setup::default()), on_the_port());
    a.meet(&b);
    use_every_operation(&a, &b);
    [a, b].iter().for_each(assert_only_udp);
    stranger.announce("check");
    stranger.finish();
}

fn a_channel_outlives_setuid_and_no_new_one_is_made() {
    users::require();
    let ((a, b), (c, d)) = (pair(), pair());
    a.assert_works_with(&b);
    users::drop_root(STRANGER);
    use_every_operation(&a, &b);
    use_every_operation(&c, &d);
    [a, b].iter().for_each(assert_only_shm);
    [c, d].iter().for_each(assert_only_udp);
}
