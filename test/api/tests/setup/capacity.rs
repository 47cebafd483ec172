//! A domain has room for all the objects that `fi_getinfo` promises.

use uet_api_tests::prelude::*;

use crate::cases::*;

tests! {
    a_domain_holds_as_many_objects_as_it_reports.any_link().embedded("a shared NIC's room depends on its RLIMIT_NOFILE"),
    objects_past_the_doorbell_page_work.any_link().one_host(),
}

const UNREAD: CqSetup = CqSetup {
    format: FI_CQ_FORMAT_TAGGED,
    size: 0,
    wait: FI_WAIT_NONE,
    pumped: false,
};

/// As many as open, up to `most`.
fn open_up_to<T>(most: usize, open: impl Fn() -> Outcome<T>) -> Vec<T> {
    let has_room = |outcome: Outcome<T>| outcome.inspect_err(|&error| assert_eq!(error, FI_ENOSPC));
    (0..most).map_while(|_| has_room(open()).ok()).collect()
}

/// Idle counters, queues and endpoints.
fn fill(domain: &Domain, most: usize) -> (Vec<Counter>, Vec<Cq>, Vec<Handle<fid_ep>>) {
    let info = domain.info();
    (
        open_up_to(most, || {
            Counter::open(domain, FI_CNTR_EVENTS_COMP, FI_WAIT_NONE)
        }),
        open_up_to(most, || Cq::open(domain, UNREAD)),
        open_up_to(most, || Node::bare_endpoint(domain, &info)),
    )
}

fn a_domain_holds_as_many_objects_as_it_reports() {
    let domain = Domain::open(&Setup::default());
    let limits = *domain.info().domain();
    let reported = (limits.cntr_cnt, limits.cq_cnt, limits.ep_cnt);
    assert_eq!(reported, (4096, 4096, 1024));
    for _ in 0..2 {
        let (counters, queues, endpoints) = fill(&domain, 5000);
        assert_eq!((counters.len(), queues.len(), endpoints.len()), reported);
    }
}

fn objects_past_the_doorbell_page_work() {
    let first = Node::open(&Setup::default());
    let domain = &first.domain;
    let (counters, queues, endpoints) = fill(domain, 200);
    assert_eq!(counters.len() + queues.len() + endpoints.len(), 600);
    let last = Node::open_in(domain, &Setup::with(|setup| setup.cq.wait = FI_WAIT_FD));
    let received = Counter::open(domain, FI_CNTR_EVENTS_COMP, FI_WAIT_FD).unwrap();
    last.bind(&received, FI_RECV).unwrap();
    first.meet(&last);

    let receive = last.recv(&number(0)).post();
    assert_eq!(domain.try_wait(&last.cq), Ok(()));
    assert_eq!(domain.try_wait(&received), Ok(()));
    let send = first.send(&number(1)).try_post().unwrap();
    for fd in [last.cq.wait_fd(), received.wait_fd()] {
        assert!(readable(fd.unwrap(), wait::DEADLINE_MS));
    }
    receive.done();
    send.done();
    received.reaches(1, 0);

    // More than a lap of its completion ring.
    let word = number(2);
    let sends: Vec<_> = (0..1100).map(|_| last.send(&word).post()).collect();
    sends.iter().for_each(|send| _ = send.done());
}
