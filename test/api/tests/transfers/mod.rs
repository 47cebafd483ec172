//! Every kind of transfer, with its data checked.

mod atomics;
mod away;
mod backlog;
mod classes;
mod completions;
mod counters;
mod datagrams;
mod huge;
mod injects;
mod matching;
mod messages;
mod multi_recv;
mod rendezvous;
mod rma;
mod rudi;
mod scalable;
mod shared_contexts;

pub fn tests() -> Vec<uet_api_tests::runner::Test> {
    let topics = [
        huge::tests(),
        messages::tests(),
        injects::tests(),
        away::tests(),
        backlog::tests(),
        matching::tests(),
        multi_recv::tests(),
        rendezvous::tests(),
        rma::tests(),
        rudi::tests(),
        atomics::tests(),
        completions::tests(),
        counters::tests(),
        datagrams::tests(),
        classes::tests(),
        scalable::tests(),
        shared_contexts::tests(),
    ];
    topics.into_iter().flatten().collect()
}
