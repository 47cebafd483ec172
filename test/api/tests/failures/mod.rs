//! Dead peers, floods, narrow paths and bad packets.

mod bursts;
mod by_hand;
mod connected_socket;
mod damage;
mod packets;
mod paths;
mod peers;
mod pressure;
mod sockets;
mod teardown;

pub fn tests() -> Vec<uet_api_tests::runner::Test> {
    let topics = [
        peers::tests(),
        pressure::tests(),
        teardown::tests(),
        paths::tests(),
        sockets::tests(),
        connected_socket::tests(),
        packets::tests(),
        bursts::tests(),
        damage::tests(),
    ];
    topics.into_iter().flatten().collect()
}
