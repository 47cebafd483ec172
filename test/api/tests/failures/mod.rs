//! Dead peers, floods, narrow paths and bad packets.

mod by_hand;
mod damage;
mod lingering;
mod packets;
mod partners;
mod paths;
mod peers;
mod pressure;
mod runs;
mod teardown;

pub fn tests() -> Vec<uet_api_tests::runner::Test> {
    let topics = [
        peers::tests(),
        pressure::tests(),
        teardown::tests(),
        paths::tests(),
        partners::tests(),
        lingering::tests(),
        packets::tests(),
        runs::tests(),
        damage::tests(),
    ];
    topics.into_iter().flatten().collect()
}
