//! Dead peers, floods, narrow paths and bad packets.

mod bursts;
pub mod by_hand;
mod connected_socket;
mod damage;
mod packets;
mod paths;
mod peer_table;
mod peers;
mod pressure;
mod reports;
mod soak;
mod sockets;
mod teardown;

use uet_api_tests::runner::Test;

pub fn tests() -> Vec<Test> {
    let topics = [
        soak::tests(),
        peers::tests(),
        pressure::tests(),
        peer_table::tests(),
        reports::tests(),
        teardown::tests(),
        damage::tests(),
    ];
    let about_udp = [
        paths::tests(),
        sockets::tests(),
        connected_socket::tests(),
        packets::tests(),
        bursts::tests(),
    ];
    let about_udp = about_udp.into_iter().flatten().map(Test::udp);
    topics.into_iter().flatten().chain(about_udp).collect()
}
