//! What `fi_getinfo` answers, and what it logs when it has no answer.

use uet_api_tests::prelude::*;

use crate::cases::*;

tests! {
    null_hints_give_entries_that_work_as_hints,
    an_answer_has_what_was_asked_and_no_more,
    an_ordered_size_brings_its_order.any_link(),
    each_consumers_hints_are_served,
    an_api_2_client_is_served.libfabric2(),
    the_log_names_the_hint_that_failed.env("FI_LOG_LEVEL", "warn"),
    other_kinds_of_endpoint_are_refused,
    an_endpoint_needs_its_bindings,
    options_have_their_values.libfabric2(),
}

fn null_hints_give_entries_that_work_as_hints() {
    let mut kinds = Vec::new();
    for mut entry in Info::query(api(1, 17), None, None, 0, None).unwrap() {
        assert_eq!(
            entry.provider_name(),
            "uet",
            "a utility provider has layered itself on top"
        );
        assert_eq!(
            (entry.raw().addr_format, entry.ep().protocol),
            (FI_ADDR_UET, FI_PROTO_UET)
        );
        assert_eq!(
            (entry.raw().mode, entry.domain().mr_mode),
            (0, FI_MR_ENDPOINT)
        );
        let reach = FI_LOCAL_COMM | FI_REMOTE_COMM;
        assert_eq!(entry.raw().caps & reach, reach);
        let mut again = entry.matches().unwrap().remove(0);
        assert_eq!(
            (again.raw().caps, again.ep().type_),
            (entry.raw().caps, entry.ep().type_)
        );
        kinds.push(entry.ep().type_);

        let [a, b] = [entry, again]
            .map(|info| Node::open_in(&Domain::with_info(info).unwrap(), &Setup::default()));
        a.meet(&b);
        let receive = b.recv(&number(0)).post();
        a.send(&number(1)).done();
        receive.done();
    }
    kinds.dedup();
    assert_eq!(kinds, [FI_EP_RDM, FI_EP_DGRAM]);
}

fn an_answer_has_what_was_asked_and_no_more() {
    let primary = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_DIRECTED_RECV | FI_HMEM;
    let directions = FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
    for (caps, implied) in [
        (FI_MSG, FI_SEND | FI_RECV),
        (FI_TAGGED | FI_SEND, 0),
        (FI_TAGGED | FI_DIRECTED_RECV, FI_SEND | FI_RECV),
        (FI_RMA | FI_WRITE, 0),
        (FI_ATOMIC, directions & !(FI_SEND | FI_RECV)),
    ] {
        let mut info = Setup::with(|setup| setup.caps = caps).info().unwrap();
        assert_eq!(info.raw().caps & (primary | directions), caps | implied);
        assert_eq!(
            info.tx().caps & (FI_RECV | FI_REMOTE_READ | FI_REMOTE_WRITE),
            0
        );
        assert_eq!(info.rx().caps & (FI_SEND | FI_READ | FI_WRITE), 0);
    }
    for order in [
        0,
        FI_ORDER_SAS,
        FI_ORDER_RMA_WAW,
        FI_ORDER_SAW | FI_ORDER_RAS,
    ] {
        let mut info = Setup::with(|setup| setup.order = order).info().unwrap();
        assert_eq!(
            (info.tx().msg_order & order, info.rx().msg_order & order),
            (order, order)
        );
        assert_eq!(info.tx().msg_order == 0, order == 0);
    }
    let others = FI_ORDER_RMA_WAW | FI_ORDER_WAW | FI_ORDER_RAW;
    for (asked, granted) in [(FI_ORDER_ATOMIC_WAW, 0), (FI_ORDER_RMA_RAW, others)] {
        let mut info = Setup::with(|setup| setup.order = asked).info().unwrap();
        let order = info.tx().msg_order;
        assert_eq!(order & (asked | others | FI_ORDER_SAS), asked | granted);
    }
    let mut info = Setup::default().info().unwrap();
    assert_eq!(
        (info.tx().inject_size, info.domain().cq_data_size),
        (INJECT_SIZE, 8)
    );
    assert_eq!(
        (info.domain().max_ep_tx_ctx, info.domain().max_ep_rx_ctx),
        (256, 256)
    );
}

fn an_ordered_size_brings_its_order() {
    type Size = fn(&mut fi_ep_attr) -> &mut usize;
    let sizes: [(Size, u64); 3] = [
        (|ep| &mut ep.max_order_raw_size, FI_ORDER_RAW),
        (|ep| &mut ep.max_order_war_size, FI_ORDER_WAR),
        (|ep| &mut ep.max_order_waw_size, FI_ORDER_WAW),
    ];
    for (size, order) in sizes {
        let mut hints = Info::empty();
        *size(hints.ep()) = MIB;
        for mut answer in hints.matches().unwrap() {
            assert!(*size(answer.ep()) >= MIB);
            assert_eq!(answer.tx().msg_order & answer.rx().msg_order & order, order);
        }
    }
}

fn each_consumers_hints_are_served() {
    let tags = FI_TAGGED | FI_DIRECTED_RECV | FI_LOCAL_COMM | FI_REMOTE_COMM;
    let basic = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
    for (consumer, version, caps, mr_mode, threading) in [
        ("Open MPI 4 mtl", api(1, 5), tags, 0, FI_THREAD_DOMAIN),
        (
            "Open MPI 4 btl",
            api(1, 5),
            FI_RMA | FI_ATOMIC,
            basic,
            FI_THREAD_UNSPEC,
        ),
        (
            "Open MPI 5 btl",
            api(1, 17),
            FI_RMA | FI_ATOMIC,
            basic | FI_MR_ENDPOINT,
            FI_THREAD_SAFE,
        ),
        (
            "MPICH",
            api(1, 17),
            tags | FI_RMA,
            FI_MR_ENDPOINT,
            FI_THREAD_DOMAIN,
        ),
        (
            "Intel MPI",
            api(1, 8),
            tags | FI_RMA,
            basic,
            FI_THREAD_DOMAIN,
        ),
        (
            "NCCL",
            api(1, 6),
            tags | FI_RMA,
            basic | FI_MR_LOCAL | FI_MR_ENDPOINT,
            FI_THREAD_COMPLETION,
        ),
    ] {
        let setup = Setup {
            version,
            caps,
            mr_mode,
            threading,
            order: FI_ORDER_SAS,
            ..Setup::default()
        };
        let mut hints = setup.hints();
        hints.raw().mode = FI_CONTEXT | FI_CONTEXT2;
        (hints.domain().av_type, hints.domain().resource_mgmt) = (FI_AV_MAP, FI_RM_ENABLED);
        hints.domain().data_progress = FI_PROGRESS_MANUAL;
        let mut info = Info::query(version, None, None, 0, Some(&hints))
            .expect(consumer)
            .remove(0);
        assert_eq!(
            info.domain().mr_mode,
            mr_mode & FI_MR_ENDPOINT,
            "{consumer}"
        );
        assert!(
            [FI_THREAD_UNSPEC, info.domain().threading].contains(&threading),
            "{consumer}"
        );
        let node = Node::open_in(&Domain::with_info(info).expect(consumer), &setup);
        assert!(node.name().0.len() <= 56);
        node.learn(&node.name());
        if caps & FI_TAGGED != 0 {
            node.deliver(&node, 50_000);
        }
        if caps & FI_RMA != 0 {
            let _region = node.expose(&number(0), KEY);
            node.write(&number(1), KEY).done();
        }
    }
    assert!(
        Info::query(0, None, None, 0, None).is_ok(),
        "Intel MPI's first call"
    );
}

fn an_api_2_client_is_served() {
    let version = library::version();
    assert!(
        version >= api(2, 0),
        "UET_TEST_LIBFABRIC2 is libfabric {version:#x}"
    );
    let (a, b) = pair_with(&Setup::with(|setup| setup.version = version));
    assert_eq!(a.domain.info().fabric().api_version, version);
    a.assert_works_with(&b);
    a.write(&number(1), KEY).refused(Refusal::BAD_MKEY);
}

fn the_log_names_the_hint_that_failed() {
    type Change = fn(&mut Info);
    let cases: [(&str, Change); 25] = [
        ("max_err_data", |hints| hints.domain().max_err_data = 129),
        ("tx_attr.tclass", |hints| {
            hints.tx().tclass = FI_TC_NETWORK_CTRL + 1
        }),
        ("tx_attr.tclass", |hints| {
            hints.tx().tclass = FI_TC_DSCP | 64
        }),
        ("domain_attr.tclass", |hints| hints.domain().tclass = 1),
        ("max_order_waw_size", |hints| {
            *hints = datagram_setup().hints();
            hints.ep().max_order_waw_size = 8;
        }),
        ("ep_attr.type", |hints| hints.ep().type_ = FI_EP_MSG),
        ("ep_attr.protocol", |hints| {
            hints.ep().protocol = FI_PROTO_UDP
        }),
        ("FI_MULTICAST", |hints| hints.raw().caps |= FI_MULTICAST),
        ("FI_COLLECTIVE", |hints| hints.tx().caps = FI_COLLECTIVE),
        ("FI_RMA_PMEM", |hints| hints.raw().caps |= FI_RMA_PMEM),
        ("FI_TAGGED", |hints| hints.ep().type_ = FI_EP_DGRAM),
        ("FI_MR_HMEM", |hints| hints.raw().caps |= FI_HMEM),
        ("addr_format", |hints| {
            hints.raw().addr_format = FI_SOCKADDR_IB
        }),
        ("comp_order", |hints| hints.tx().comp_order = FI_ORDER_SAS),
        ("inject_size", |hints| {
            hints.tx().inject_size = INJECT_SIZE + 1
        }),
        ("tx_attr.size", |hints| hints.tx().size = 1 << 40),
        ("rx_attr.iov_limit", |hints| hints.rx().iov_limit = 1000),
        ("max_msg_size", |hints| hints.ep().max_msg_size = 1 << 32),
        ("tx_ctx_cnt", |hints| hints.ep().tx_ctx_cnt = 257),
        ("rx_ctx_cnt", |hints| hints.ep().rx_ctx_cnt = 257),
        ("cq_data_size", |hints| hints.domain().cq_data_size = 9),
        ("mr_key_size", |hints| hints.domain().mr_key_size = 9),
        ("auth_key_size", |hints| hints.set_domain_key(&[1; 8])),
        ("domain_attr.name", |hints| {
            hints.set_domain_name("nowhere0")
        }),
        ("fabric_attr.name", |hints| {
            hints.set_fabric_name("elsewhere")
        }),
    ];
    let (answer, log) = process::logged(|| Setup::default().info());
    assert!(answer.is_ok() && !log.contains(":uet:"), "{log}");
    for (hint, change) in cases {
        let mut hints = Setup::default().hints();
        change(&mut hints);
        let (answer, log) = process::logged(|| hints.matches());
        assert_eq!(answer.err(), Some(FI_ENODATA), "{hint}");
        assert!(
            log.lines()
                .any(|line| line.contains("uet") && line.contains(hint)),
            "{hint}:\n{log}"
        );
    }
}

fn other_kinds_of_endpoint_are_refused() {
    let domain = Domain::open(&Setup::default());
    assert_eq!(domain.try_passive_endpoint(), Err(FI_ENOSYS));
    let mut connected = domain.info();
    connected.ep().type_ = FI_EP_MSG;
    assert_eq!(
        Node::bare_endpoint(&domain, &connected).err(),
        Some(FI_EINVAL)
    );
    assert_eq!(domain.try_statistic("no_such_count"), Err(FI_ENOENT));
}

fn an_endpoint_needs_its_bindings() {
    let (domain, foreign) = (
        Domain::open(&Setup::default()),
        Node::open(&Setup::default()),
    );
    let (av, cq) = (
        Av::open(&domain, FI_AV_MAP).unwrap(),
        Cq::open(&domain, CqSetup::default()).unwrap(),
    );
    let [no_av, no_cq] = [(); 2].map(|()| Node::bare_endpoint(&domain, &domain.info()).unwrap());
    no_av.bind(&cq, FI_TRANSMIT | FI_RECV).unwrap();
    no_cq.bind(&av, 0).unwrap();
    assert_eq!(
        (no_av.enable(), no_cq.enable()),
        (Err(FI_ENOAV), Err(FI_ENOCQ))
    );
    assert!(no_av.bind(&foreign.av, 0).is_err() && no_cq.bind(&foreign.cq, FI_RECV).is_err());
    assert!(no_av.bind(&cq, FI_RECV).is_err() && no_cq.bind(&av, 0).is_err());
    no_av.bind(&av, 0).unwrap();
    no_av.enable().unwrap();
    assert_eq!(no_av.bind(&av, 0), Err(FI_EOPBADSTATE));
}

fn options_have_their_values() {
    let setup = Setup::with(|setup| setup.version = api(2, 0));
    let node = Node::new(&Domain::open(&setup), &setup);
    for name in [
        FI_OPT_INJECT_MSG_SIZE,
        FI_OPT_INJECT_TAGGED_SIZE,
        FI_OPT_INJECT_RMA_SIZE,
    ] {
        assert_eq!(node.option(name), Ok(INJECT_SIZE));
    }
    for name in [
        FI_OPT_MAX_MSG_SIZE,
        FI_OPT_MAX_TAGGED_SIZE,
        FI_OPT_MAX_RMA_SIZE,
    ] {
        assert_eq!(node.option(name), Ok(u32::MAX as usize));
    }
    assert_eq!(
        node.set_option(FI_OPT_SHARED_MEMORY_PERMITTED, false),
        Ok(())
    );
    assert_eq!(node.set_option(9999, 0usize), Err(FI_ENOPROTOOPT));
    assert_eq!(node.option::<usize>(9999), Err(FI_ENOPROTOOPT));
}
