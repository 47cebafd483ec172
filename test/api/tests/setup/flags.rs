//! Each of the 64 flags, in each call: it is one that the manual lists, or it is refused.
//! What the accepted ones do is tested with their subjects.

use uet_api_tests::prelude::*;

use crate::cases::*;

tests! {
    each_call_takes_its_flags_and_no_other.any_link().one_host(),
    the_manual_lists_the_capabilities_that_are_offered.any_link().libfabric2(),
}

const KINDS: u64 = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_SEND | FI_RECV | FI_READ | FI_WRITE;
const LEVELS: u64 =
    FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE;
const OPERATION: u64 = KINDS
    | LEVELS
    | FI_COMPLETION
    | FI_INJECT
    | FI_MORE
    | FI_FENCE
    | FI_TRIGGER
    | FI_REMOTE_CQ_DATA
    | FI_MULTI_RECV;
const RECEIVE: u64 = OPERATION | FI_PEEK | FI_CLAIM | FI_AUTH_KEY;
const SIDES: u64 = FI_TRANSMIT | FI_RECV;
const COUNTED: u64 = SIDES | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
const REGISTRATION: u64 =
    FI_RMA_EVENT | FI_MR_SINGLE_USE | FI_AUTH_KEY | FI_HMEM_DEVICE_ONLY | FI_HMEM_HOST_ALLOC;

/// A name, the flags that are accepted alone, and the call, on a node that is its own peer.
type Call = (&'static str, u64, fn(&Node, u64) -> Outcome);

const CALLS: &[Call] = &[
    ("fi_sendmsg", OPERATION, |node, flag| {
        post(node, node.send(&number(0)), flag)
    }),
    ("fi_tsendmsg", OPERATION, |node, flag| {
        post(node, node.send(&number(0)).tag(1), flag)
    }),
    ("fi_writemsg", OPERATION, |node, flag| {
        post(node, node.write(&number(0), KEY), flag)
    }),
    ("fi_readmsg", OPERATION, |node, flag| {
        post(node, node.read(&number(0), KEY), flag)
    }),
    ("fi_atomicmsg", OPERATION, |node, flag| {
        post(node, node.add(1, KEY), flag)
    }),
    ("fi_fetch_atomicmsg", OPERATION, |node, flag| {
        post(node, node.add(1, KEY).fetch(&number(0)), flag)
    }),
    ("fi_recvmsg", RECEIVE, |node, flag| {
        post(node, node.recv(&number(0)), flag)
    }),
    ("fi_trecvmsg", RECEIVE & !FI_MULTI_RECV, |node, flag| {
        post(node, node.recv(&number(0)).tag(1), flag)
    }),
    ("FI_SETOPSFLAG", OPERATION & !FI_RECV, |node, flag| {
        node.set_op_flags(FI_TRANSMIT | flag)
    }),
    ("fi_ep_alias", OPERATION & !FI_TRANSMIT, |node, flag| {
        node.alias(FI_RECV | flag).map(drop)
    }),
    ("tx_attr.op_flags", OPERATION, |_, flag| {
        Setup::with(|setup| setup.tx_flags = flag).info().map(drop)
    }),
    ("rx_attr.op_flags", OPERATION, |_, flag| {
        Setup::with(|setup| setup.rx_flags = flag).info().map(drop)
    }),
    ("fi_srx_context", OPERATION, |node, op_flags| {
        let mut attr = fi_rx_attr {
            op_flags,
            ..Default::default()
        };
        node.domain.shared_receive(Some(&mut attr)).map(drop)
    }),
    ("fi_endpoint2", 0, |node, flag| {
        node.domain.try_endpoint_flags(flag)
    }),
    ("binding a vector", SIDES, |node, flag| {
        bare(node).bind(&node.av, flag)
    }),
    (
        "binding a queue",
        SIDES | FI_SELECTIVE_COMPLETION,
        |node, flag| bare(node).bind(&node.cq, FI_RECV | flag),
    ),
    ("binding a counter", COUNTED, |node, flag| {
        bare(node).bind(&Counter::new(&node.domain), flag)
    }),
    ("fi_domain_bind", 0, |node, flag| {
        node.domain.bind(&event_queue(node), flag)
    }),
    ("fi_cq_open", FI_AFFINITY, |node, flag| {
        node.domain.try_cq(|attr| attr.flags = flag)
    }),
    ("fi_cq_readerr", FI_SEND | FI_RECV, |node, flag| {
        // The queue is empty.
        (node.cq.try_error_flags(flag))
            .or_else(|error| (error == FI_EAGAIN).then_some(()).ok_or(error))
    }),
    ("fi_cntr_open", 0, |node, flag| {
        node.domain.try_counter(|attr| attr.flags = flag)
    }),
    ("fi_eq_open", FI_WRITE | FI_AFFINITY, |node, flag| {
        node.domain.try_eq(|attr| attr.flags = flag)
    }),
    ("fi_eq_write", 0, |node, flag| {
        event_queue(node).try_write_flags(flag)
    }),
    ("fi_eq_read", FI_PEEK, |node, flag| {
        let events = event_queue(node);
        events.notify(1).and_then(|()| events.read(flag)).map(drop)
    }),
    (
        "fi_av_open",
        FI_EVENT | FI_SYMMETRIC | FI_AV_USER_ID,
        |node, flag| node.domain.try_av(|attr| attr.flags = flag),
    ),
    (
        "fi_av_insert",
        FI_MORE | FI_AUTH_KEY | FI_AV_USER_ID,
        |node, flag| {
            node.av
                .insert_into(&[node.name()], &mut [0], flag)
                .map(drop)
        },
    ),
    ("fi_av_remove", 0, |node, flag| {
        node.av.remove_with(node.peer(), flag)
    }),
    ("fi_mr_reg", REGISTRATION, |node, flag| {
        node.domain
            .register(&number(0))
            .form(Form::Plain)
            .flags(flag)
            .open()
            .map(drop)
    }),
    ("fi_mr_attr.access", KINDS | COUNTED, |node, flag| {
        node.domain.try_region(|attr| attr.access = flag)
    }),
    ("binding a region", 0, |node, flag| {
        region(node).bind(node, flag)
    }),
    (
        "binding a region's counter",
        FI_REMOTE_READ | FI_REMOTE_WRITE,
        |node, flag| region(node).bind(&Counter::new(&node.domain), flag),
    ),
    ("fi_mr_refresh", 0, |node, flag| {
        region(node).try_refresh_flags(flag)
    }),
    ("fi_mr_raw_attr", 0, |node, flag| {
        region(node).try_raw_key_flags(flag)
    }),
    ("fi_mr_map_raw", 0, |node, flag| {
        node.domain.try_map_flags(flag)
    }),
    ("fi_av_bind", 0, |node, flag| {
        node.av.bind(&event_queue(node), flag)
    }),
    ("fi_domain2", 0, |node, flag| {
        node.domain.try_domain_flags(flag)
    }),
    ("fi_open_ops", 0, |node, flag| {
        node.domain.try_extension_flags(flag)
    }),
    (
        "fi_query_atomic",
        FI_FETCH_ATOMIC | FI_TAGGED,
        |node, flag| node.domain.query_atomic(FI_UINT64, FI_SUM, flag).map(drop),
    ),
];

fn bare(node: &Node) -> Handle<fid_ep> {
    Node::bare_endpoint(&node.domain, &node.domain.info()).unwrap()
}

fn region(node: &Node) -> Region {
    node.domain.register(&number(0)).open().unwrap()
}

fn event_queue(node: &Node) -> Eq {
    Eq::open(&node.domain, 1, FI_WAIT_NONE).unwrap()
}

fn post(node: &Node, request: Request, flag: u64) -> Outcome {
    let counter = (flag == FI_TRIGGER).then(|| Counter::new(&node.domain));
    let request = match &counter {
        Some(counter) => request.when(counter, 0),
        None => request.flags(flag),
    };
    request.try_post().map(drop)
}

fn each_call_takes_its_flags_and_no_other() {
    let setup = Setup::with(|setup| setup.cq.pumped = false);
    let domain = Domain::open(&setup);
    for (name, expected, call) in CALLS {
        let node = Node::open_in(&domain, &setup);
        node.learn(&node.name());
        let is_accepted = |&flag: &u64| match call(&node, flag) {
            Ok(()) => true,
            Err(FI_EBADFLAGS | FI_EINVAL | FI_EOPNOTSUPP | FI_ENODATA) => false,
            Err(error) => panic!("{name}: flag {flag:#x} gave error {error}"),
        };
        let accepted: u64 = (0..64).map(|bit| 1 << bit).filter(is_accepted).sum();
        assert!(
            accepted == *expected,
            "{name} is wrong about {:#x}",
            accepted ^ expected
        );
        // Closing it ends the operations, whose outcomes do not matter here.
        node.close().unwrap();
        node.cq.drain();
    }
}

fn the_manual_lists_the_capabilities_that_are_offered() {
    let manual = include_str!("../../../../docs/man/fi_uet.7");
    let between = |start, end| {
        manual
            .split_once(start)
            .unwrap()
            .1
            .split_once(end)
            .unwrap()
            .0
    };
    let (offered, not_offered) = (
        between("Granted by default", "Modes"),
        between("Not offered", ".SH"),
    );
    for flag in (0..64).map(|bit| 1 << bit) {
        let setup = Setup::with(|setup| {
            (setup.version, setup.caps) = (api(2, 0), FI_MSG | FI_RMA | flag);
            setup.mr_mode |= FI_MR_HMEM;
        });
        let granted = setup.info().map(|mut info| info.raw().caps & flag);
        let name = CAPABILITY_NAMES
            .iter()
            .find(|(known, _)| *known == flag)
            .map(|(_, name)| *name);
        let is_in = |list: &str| list.split_whitespace().any(|word| Some(word) == name);
        assert_eq!(
            granted,
            if is_in(offered) {
                Ok(flag)
            } else {
                Err(FI_ENODATA)
            },
            "{flag:#x}"
        );
        assert_eq!(
            is_in(not_offered),
            name.is_some() && granted.is_err(),
            "{flag:#x}"
        );
    }
}
