//! Job IDs and the two addressing modes.

use uet_api_tests::prelude::*;

use crate::cases::*;

tests! {
    the_nearest_key_gives_the_job,
    an_absolute_endpoint_admits_any_job_and_a_region_may_narrow_it.both_orders_and_loss(),
    an_absolute_region_takes_its_domains_job,
    both_modes_live_in_one_domain,
    a_setting_makes_addressing_absolute.env("FI_UET_ADDRESSING", "absolute"),
    each_transfer_names_one_of_several_jobs.libfabric2().both_orders_and_loss(),
    one_key_names_a_region_for_each_job.libfabric2(),
    the_job_of_an_unknown_sender_is_reported.libfabric2(),
    keys_in_a_vector_follow_the_rules.libfabric2().jobs_below(1100),
}

const RED: u32 = 0x12_3456;
const BLUE: u32 = 7;
const GREEN: u32 = 0;

fn in_job(job: u32) -> Node {
    Node::open(&crate::cases::in_job(job))
}

fn absolute() -> Setup {
    Setup::with(|setup| setup.absolute = Some(true))
}

/// Which of `clients` can write to `key` at `server`.
fn admitted<const N: usize>(clients: &[Node; N], server: &Node, key: u64) -> [bool; N] {
    clients.each_ref().map(|client| {
        let err = client
            .write(&number(1), key)
            .to(client.learn(&server.name()))
            .post()
            .wait()
            .err;
        assert!(matches!(err, 0 | FI_EACCES));
        err == 0
    })
}

fn the_nearest_key_gives_the_job() {
    let clients = [0xFF_FFFF, RED, BLUE, GREEN].map(in_job);
    let job_of = |job, endpoint_job| {
        let server = Node::open(&Setup {
            job,
            endpoint_job,
            ..Setup::default()
        });
        let _region = server.expose(&number(0), KEY);
        admitted(&clients, &server, KEY)
    };
    assert_eq!(job_of(None, None), [true, false, false, false]);
    process::set_env("FI_UET_JOB_ID", "0x123456");
    assert_eq!(job_of(None, None), [false, true, false, false]);
    assert_eq!(job_of(Some(BLUE), None), [false, false, true, false]);
    assert_eq!(job_of(Some(BLUE), Some(GREEN)), [false, false, false, true]);
    assert_eq!(job_of(None, Some(GREEN)), [false, false, false, true]);
}

fn an_absolute_endpoint_admits_any_job_and_a_region_may_narrow_it() {
    let (clients, server) = ([RED, BLUE].map(in_job), Node::open(&absolute()));
    let register = |key| server.domain.register(&number(0)).key(key);
    let _regions = [register(1), register(2).job(RED), register(3).job(BLUE)]
        .map(|region| region.open_on(&server).unwrap());
    assert_eq!(admitted(&clients, &server, 1), [true, true]);
    assert_eq!(admitted(&clients, &server, 2), [true, false]);
    assert_eq!(admitted(&clients, &server, 3), [false, true]);
    // Another job's key looks like no key at all.
    clients[1].read(&number(0), 2).refused(Refusal::BAD_MKEY);
    // Here the job is no part of a region's name.
    assert_eq!(
        register(2).job(BLUE).open_on(&server).err(),
        Some(FI_ENOKEY)
    );
    for client in &clients {
        FEW_SIZES
            .into_iter()
            .for_each(|len| client.deliver(&server, len));
    }
}

fn an_absolute_region_takes_its_domains_job() {
    let clients = [RED, BLUE].map(in_job);
    let server = Node::open(&Setup {
        job: Some(RED),
        ..absolute()
    });
    let for_blue = server.domain.register(&number(0)).key(2).job(BLUE);
    let _regions = [
        server.expose(&number(0), 1),
        for_blue.open_on(&server).unwrap(),
    ];
    assert_eq!(admitted(&clients, &server, 1), [true, false]);
    assert_eq!(admitted(&clients, &server, 2), [false, true]);
}

fn both_modes_live_in_one_domain() {
    let (colleague, relative) = pair();
    let (service, stranger) = (Node::open_in(&relative.domain, &absolute()), in_job(RED));
    let clients = [colleague, stranger];
    for (server, is_absolute) in [(&relative, false), (&service, true)] {
        let target = number(0);
        let _region = server.expose(&target, KEY);
        assert_eq!(server.name().is_absolute(), is_absolute);
        assert_eq!(
            server.option(FI_OPT_UET_ADDRESSING),
            Ok(i32::from(is_absolute))
        );
        assert_eq!(
            server.set_option(FI_OPT_UET_ADDRESSING, i32::from(!is_absolute)),
            Err(FI_EOPBADSTATE)
        );
        let wrong_mode = clients[0].learn(&server.name().with_other_mode());
        clients[0]
            .write(&number(1), KEY)
            .to(wrong_mode)
            .fails(FI_EACCES);
        clients[0].send(&number(1)).to(wrong_mode).fails(FI_EACCES);
        clients[0].av.remove(wrong_mode).unwrap();
        target.assert_zero();
        assert_eq!(admitted(&clients, server, KEY), [true, is_absolute]);
    }
    let fresh = Node::new(&relative.domain, &Setup::default());
    assert_eq!(fresh.set_option(FI_OPT_UET_ADDRESSING, 2), Err(FI_EINVAL));
}

fn a_setting_makes_addressing_absolute() {
    let (clients, server) = ([RED, BLUE].map(in_job), Node::open(&Setup::default()));
    let relative = Node::open_in(
        &server.domain,
        &Setup::with(|setup| setup.absolute = Some(false)),
    );
    let _regions = [&server, &relative].map(|node| node.expose(&number(0), KEY));
    assert_eq!(admitted(&clients, &server, KEY), [true, true]);
    assert_eq!(admitted(&clients, &relative, KEY), [false, false]);
}

fn red_and_blue(caps: u64) -> Node {
    Node::open(&Setup {
        av_jobs: vec![RED, BLUE],
        ..Setup::with_caps(caps)
    })
}

fn each_transfer_names_one_of_several_jobs() {
    let (a, b, only_red) = (red_and_blue(0), red_and_blue(0), in_job(RED));
    let in_both = |node: &Node, peer: &Node| {
        [RED, BLUE].map(|job| node.av.insert_in_job(&peer.name(), node.av.job(job)))
    };
    let (to_b, from_a, to_red) = (in_both(&a, &b), in_both(&b, &a), in_both(&a, &only_red));
    a.deliver_at(to_red[0], &only_red, 100);
    a.send(&number(1)).to(to_red[1]).fails(FI_EACCES);

    for len in FEW_SIZES {
        for (tag, by_key) in TAGS.into_iter().flat_map(|tag| [(tag, false), (tag, true)]) {
            let sink = Buffer::new(len);
            let receive = || b.recv(&sink).tag_if(tag);
            let blue = match by_key {
                true => receive().from(b.av.job(BLUE)).flags(FI_AUTH_KEY).post(),
                false => receive().from(from_a[1]).post(),
            };
            let red = send_early(
                a.send(&Buffer::patterned(len, 1)).tag_if(tag).to(to_b[0]),
                &b,
            );
            a.send(&Buffer::patterned(len, 2))
                .tag_if(tag)
                .to(to_b[1])
                .done();
            assert_eq!(blue.done().source, from_a[1]);
            sink.assert_pattern(2);
            assert_eq!(receive().done().source, from_a[0]);
            sink.assert_pattern(1);
            red.done();
        }
    }
}

fn one_key_names_a_region_for_each_job() {
    let (clients, server) = ([RED, BLUE, GREEN].map(in_job), red_and_blue(0));
    let (av, targets) = (&server.av, [number(0), number(0)]);
    let for_job = |target: &Buffer, job| {
        let registration = server
            .domain
            .register(target)
            .key(KEY)
            .jobs_of(av, av.job(job));
        registration.flags(FI_AUTH_KEY).open_on(&server)
    };
    let for_all = |key| {
        server
            .domain
            .register(&number(0))
            .key(key)
            .jobs_of(av, FI_ADDR_UNSPEC)
            .open_on(&server)
    };
    let _regions = [
        for_job(&targets[0], RED),
        for_job(&targets[1], BLUE),
        for_all(1),
    ]
    .map(Result::unwrap);
    assert_eq!(for_job(&targets[0], BLUE).err(), Some(FI_ENOKEY));
    assert_eq!(for_all(KEY).err(), Some(FI_ENOKEY));
    assert_eq!(admitted(&clients, &server, 1), [true, true, false]);
    clients[0].write(&number(10), KEY).done();
    clients[1].write(&number(20), KEY).done();
    assert_eq!(targets.map(|target| target.word()), [10, 20]);
}

fn the_job_of_an_unknown_sender_is_reported() {
    let server = red_and_blue(FI_SOURCE_ERR);
    for job in [BLUE, RED] {
        let (client, sink) = (in_job(job), number(0));
        client.learn(&server.name());
        client.send(&number(5)).done();
        let entry = server.recv(&sink).fails(FI_EADDRNOTAVAIL);
        assert_eq!(
            (sink.word(), server.av.key_of(entry.source).unwrap()),
            (5, job_key(job).to_vec())
        );
        // The entry holds all that a reply needs.
        let reply_to = server
            .av
            .insert_in_job(&Address(entry.err_data), entry.source);
        let receive = client.recv(&sink).post();
        server.send(&number(6)).to(reply_to).done();
        receive.done();
        assert_eq!(sink.word(), 6);
    }
}

fn keys_in_a_vector_follow_the_rules() {
    let (clients, server) = ([RED, GREEN].map(in_job), red_and_blue(0));
    let av = &server.av;
    assert_eq!(av.job(RED), av.job(RED));
    assert_ne!(av.job(RED), av.job(BLUE));
    assert_eq!(av.insert_key(&[1, 2, 3, 4]), Err(FI_EINVAL));
    assert_eq!(av.remove_with(av.job(RED), FI_AUTH_KEY), Err(FI_EBUSY));
    assert!(
        server
            .domain
            .register(&number(0))
            .form(Form::Plain)
            .open()
            .is_err()
    );

    // An endpoint has the keys that were there when it was enabled.
    av.job(GREEN);
    let _region = server
        .domain
        .register(&number(0))
        .key(KEY)
        .jobs_of(av, FI_ADDR_UNSPEC)
        .open_on(&server)
        .unwrap();
    assert_eq!(admitted(&clients, &server, KEY), [true, false]);

    let spare = Av::open(&server.domain, FI_AV_TABLE).unwrap();
    let handle = spare.job(RED);
    spare.remove_with(handle, FI_AUTH_KEY).unwrap();
    assert!(spare.key_of(handle).is_err());
    let full = (0..100_000).find_map(|job| spare.insert_key(&job_key(job)).err());
    assert_eq!(full, Some(FI_ENOSPC));
    assert!(
        clients[0].av.insert_key(&job_key(RED)).is_err(),
        "its domain has no FI_AV_AUTH_KEY"
    );
}
