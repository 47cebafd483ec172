//! Dead peers, floods, narrow paths and bad packets.

mod damage;
mod lingering;
mod packets;
mod partners;
mod paths;
mod peers;
mod pressure;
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
        damage::tests(),
    ];
    topics.into_iter().flatten().collect()
}
