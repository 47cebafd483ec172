//! The life of a region, and its keys.

use uet_api_tests::prelude::*;

use crate::cases::*;

tests! {
    a_region_is_reachable_only_once_bound_and_enabled,
    bindings_follow_the_rules,
    objects_close_in_order,
    one_key_serves_on_every_endpoint.both_orders(),
    without_the_mode_bit_a_region_serves_the_whole_domain.both_orders(),
    a_setting_makes_regions_serve_the_whole_domain.env("FI_UET_MR_SCOPE", "domain"),
    keys_have_48_bits,
    provider_keys_and_virtual_addresses_come_on_request,
    raw_keys_name_the_same_region,
    a_region_can_have_several_parts.both_orders_and_loss(),
    a_region_counts_its_accesses.both_orders_and_loss(),
    an_idempotent_safe_key_works_and_takes_no_counter.everywhere(),
    an_optimized_key_has_12_bits.everywhere(),
    bad_registrations_are_turned_down,
    registration_touches_and_pins_nothing,
    a_descriptor_from_another_process_can_be_a_region.libfabric2(),
    memory_that_cannot_be_pinned_takes_atomics.embedded("the kernel lets no other process reach secret memory").libfabric2(),
}

/// Checks that `key` at `peer` reaches exactly `target`, at remote address `at`.
#[track_caller]
fn assert_reaches(a: &Node, peer: u64, (key, at): (u64, u64), target: &Buffer) {
    let (seed, sink) = (target.address() as u64, Buffer::new(target.size()));
    a.write(&Buffer::patterned(target.size(), seed), key)
        .to(peer)
        .at(at)
        .done();
    target.assert_pattern(seed);
    target.fill(seed + 1);
    a.read(&sink, key).from(peer).at(at).done();
    sink.assert_pattern(seed + 1);
}

fn a_region_is_reachable_only_once_bound_and_enabled() {
    let (a, b) = pair();
    for form in [Form::Plain, Form::Vector, Form::Msg] {
        let target = Buffer::new(100);
        let unreachable = || a.write(&number(1), KEY).refused(Refusal::BAD_MKEY);
        let region = b
            .domain
            .register(&target)
            .key(KEY)
            .form(form)
            .open()
            .unwrap();
        assert!(matches!(region.key(), KEY | FI_KEY_NOTAVAIL));
        unreachable();
        // Its descriptor works locally from the start.
        let receive = a.recv(&Buffer::new(100)).post();
        b.send(&target).described_by(&region).done();
        receive.done();
        region.bind(&b, 0).unwrap();
        unreachable();
        target.assert_zero();
        region.enable().unwrap();
        assert_eq!(region.key(), KEY);
        assert_reaches(&a, a.peer(), (KEY, 0), &target);
        region.close().unwrap();
        unreachable();
    }
}

fn bindings_follow_the_rules() {
    let (a, b) = pair();
    let sibling = Node::open_in(&b.domain, &Setup::default());
    let region = b.domain.register(&Buffer::new(8)).key(KEY).open().unwrap();
    assert_eq!(region.enable(), Err(FI_EINVAL));
    assert!(matches!(region.bind(&a, 0), Err(FI_EINVAL | FI_EDOMAIN)));
    assert_eq!(region.bind(&b.cq, 0), Err(FI_EINVAL));
    region.bind(&b, 0).unwrap();
    assert_eq!(region.bind(&sibling, 0), Err(FI_EINVAL));
    region.enable().unwrap();
    region.enable().unwrap();
    assert_eq!(region.bind(&sibling, 0), Err(FI_EINVAL));
    a.write(&number(1), KEY).done();
}

fn objects_close_in_order() {
    let (a, b) = pair();
    let region = b.expose(&Buffer::new(8), KEY);
    let busy = [
        b.close(),
        b.cq.close(),
        b.av.close(),
        b.domain.close(),
        b.domain.fabric.close(),
    ];
    assert_eq!(busy, [Err(FI_EBUSY); 5]);
    a.write(&number(1), KEY).done();
    a.assert_works_with(&b);
    let unbound = b.domain.register(&Buffer::new(8)).open().unwrap();
    assert_eq!(
        [region.close(), b.close(), b.cq.close(), b.av.close()],
        [Ok(()); 4]
    );
    assert_eq!(b.domain.close(), Err(FI_EBUSY));
    assert_eq!(
        [unbound.close(), b.domain.close(), b.domain.fabric.close()],
        [Ok(()); 3]
    );
}

fn one_key_serves_on_every_endpoint() {
    let (a, first) = pair();
    let [second, third] = [(); 2].map(|()| Node::open_in(&first.domain, &Setup::default()));
    let targets = [Buffer::new(20_000), Buffer::new(20_000)];
    let regions = [
        first.expose(&targets[0], KEY),
        second.expose(&targets[1], KEY),
    ];
    let peers = [a.peer(), a.learn(&second.name())];
    assert_reaches(&a, peers[0], (KEY, 0), &targets[0]);
    targets[1].assert_zero();
    a.write(&number(1), KEY)
        .to(a.learn(&third.name()))
        .refused(Refusal::BAD_MKEY);

    let clash = first.domain.register(&targets[1]).key(KEY).open_on(&first);
    assert_eq!(clash.err(), Some(FI_ENOKEY));
    assert_reaches(&a, peers[0], (KEY, 0), &targets[0]);
    regions[0].close().unwrap();
    assert_reaches(&a, peers[1], (KEY, 0), &targets[1]);
    // The key is free again, and a buffer may be in two regions.
    let _again = first.expose(&targets[1], KEY);
    assert_reaches(&a, peers[0], (KEY, 0), &targets[1]);
}

fn serve_the_whole_domain(setup: &Setup) {
    let (a, domain, target) = (Node::open(setup), Domain::open(setup), Buffer::new(20_000));
    assert_eq!(domain.info().domain().mr_mode, 0);
    let early = Node::open_in(&domain, setup);
    let region = domain.register(&target).key(KEY).open().unwrap();
    assert_eq!(
        domain.register(&target).key(KEY).open().err(),
        Some(FI_ENOKEY)
    );
    let late = Node::open_in(&domain, setup);
    let other_job = Node::open_in(
        &domain,
        &Setup {
            endpoint_job: Some(77),
            ..setup.clone()
        },
    );
    let peers = [&early, &late, &other_job].map(|node| a.learn(&node.name()));
    assert_reaches(&a, peers[0], (KEY, 0), &target);
    early.close().unwrap();
    assert_reaches(&a, peers[1], (KEY, 0), &target);
    a.write(&number(1), KEY).to(peers[2]).fails(FI_EACCES);
    region.close().unwrap();
    a.write(&number(1), KEY)
        .to(peers[1])
        .refused(Refusal::BAD_MKEY);
}

fn without_the_mode_bit_a_region_serves_the_whole_domain() {
    let offers = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
    serve_the_whole_domain(&Setup::with(|setup| setup.mr_mode = offers));
}

fn a_setting_makes_regions_serve_the_whole_domain() {
    serve_the_whole_domain(&Setup::default());
}

fn keys_have_48_bits() {
    let (a, b) = pair();
    assert_eq!(b.domain.info().domain().mr_key_size, 6);
    let keys = [0, 1, 1 << 32, (1 << 32) + 1, 1 << 47, (1 << 48) - 1];
    let regions = keys.map(|key| {
        let target = Buffer::new(64);
        (b.expose(&target, key), target)
    });
    for (key, (region, target)) in keys.into_iter().zip(&regions) {
        assert_eq!(region.key(), key);
        assert_reaches(&a, a.peer(), (key, 0), target);
    }
    for key in [1 << 48, 1 << 55, 1 << 61, u64::MAX] {
        let refused = b.domain.register(&Buffer::new(8)).key(key).open_on(&b);
        assert_eq!(refused.err(), Some(FI_EKEYREJECTED));
    }
}

fn provider_keys_and_virtual_addresses_come_on_request() {
    let both = FI_MR_PROV_KEY | FI_MR_VIRT_ADDR;
    for mode in [
        FI_MR_BASIC,
        both,
        FI_MR_PROV_KEY | FI_MR_ENDPOINT,
        FI_MR_VIRT_ADDR | FI_MR_ENDPOINT,
    ] {
        let setup = Setup::with(|setup| setup.mr_mode = mode);
        let mut info = setup.info().unwrap();
        assert_eq!(
            info.domain().mr_mode,
            mode & !both,
            "bits in hints are only offers"
        );
        info.domain().mr_mode = mode;
        let b = Node::open_in(&Domain::with_info(info).unwrap(), &setup);
        let a = Node::open(&setup);
        a.meet(&b);
        let target = Buffer::new(20_000);
        let regions: Vec<_> = (0..20).map(|key| b.expose(&target, key)).collect();
        let mut keys: Vec<_> = regions.iter().map(Region::key).collect();
        let base = if mode & (FI_MR_BASIC | FI_MR_VIRT_ADDR) != 0 {
            target.address() as u64
        } else {
            0
        };
        assert_reaches(&a, a.peer(), (keys[7], base), &target);
        for outside in [
            base.wrapping_sub(1),
            base + 19_993,
            base ^ target.address() as u64,
        ] {
            a.write(&number(1), keys[7])
                .at(outside)
                .refused(Refusal::BAD_ADDR);
        }
        keys.sort_unstable();
        let guessable = keys.windows(2).all(|pair| pair[1] - pair[0] < 1 << 16);
        assert_eq!(
            guessable,
            mode & (FI_MR_BASIC | FI_MR_PROV_KEY) == 0,
            "{keys:x?}"
        );
    }
}

fn raw_keys_name_the_same_region() {
    let (a, b) = pair();
    let target = Buffer::new(100);
    let region = b.expose(&target, KEY | 1 << 40 | FI_UET_KEY_IDEMPOTENT_SAFE);
    let (too_small, size) = region.raw_key(0);
    assert_eq!(too_small, Err(FI_ETOOSMALL));
    let (base, raw) = region.raw_key(size).0.unwrap();
    let key = a.domain.map_raw_key(base, &raw).unwrap();
    assert_reaches(&a, a.peer(), (key, base), &target);
    a.domain.unmap_key(key).unwrap();
    assert_eq!(a.domain.map_raw_key(base, &raw[..1]), Err(FI_EINVAL));
}

fn a_region_can_have_several_parts() {
    const LEN: usize = 60_000;
    let (a, b) = pair();
    let (parts, mut model, mut random) = (scattered(LEN, 4, 1), pattern(1, 0, LEN), random());
    let _region = b
        .domain
        .register_parts(&parts)
        .key(KEY)
        .form(Form::Vector)
        .open_on(&b)
        .unwrap();
    for seed in 2..40 {
        let at = random.usize(..LEN >> (seed % 16));
        let len = random.usize(..=LEN - at);
        a.write(&Buffer::patterned(len, seed), KEY)
            .at(at as u64)
            .done();
        model[at..at + len].copy_from_slice(&pattern(seed, 0, len));
        gathered(&parts).assert_bytes(&model);
        let sink = Buffer::new(LEN - at / 2);
        a.read(&sink, KEY).at(at as u64 / 2).done();
        sink.assert_bytes(&model[at / 2..]);
    }
    a.write(&number(1), KEY)
        .at(LEN as u64 - 7)
        .refused(Refusal::BAD_ADDR);
}

fn a_region_counts_its_accesses() {
    let (a, b) = pair_with(&Setup::with_caps(FI_RMA_EVENT));
    let (writes, target) = (Counter::new(&b.domain), Buffer::new(MIB));
    let counted = b
        .domain
        .register(&target)
        .key(KEY)
        .counted_by(&writes, FI_REMOTE_WRITE);
    let regions = [counted.open_on(&b).unwrap(), b.expose(&Buffer::new(8), 1)];
    for (len, count) in FEW_SIZES.into_iter().zip(1..) {
        let write = a.write(&Buffer::patterned(len, count), KEY).post();
        writes.reaches(count, 0);
        target.slice(0, len).assert_pattern(count);
        write.done();
    }
    a.add(1, KEY).done();
    a.read(&Buffer::new(8), KEY).done();
    a.write(&number(1), 1).done();
    a.write(&number(1), KEY).at(MIB as u64).fails(FI_EACCES);
    assert_eq!(writes.read(), (4, 0));
    assert_eq!(writes.close(), Err(FI_EBUSY));
    drop(regions);
    writes.close().unwrap();
}

fn an_idempotent_safe_key_works_and_takes_no_counter() {
    let (a, b) = pair_with(&Setup::with_caps(FI_RMA_EVENT));
    let key = KEY | FI_UET_KEY_IDEMPOTENT_SAFE;
    for len in FEW_SIZES {
        let target = Buffer::new(len);
        let region = b.expose(&target, key);
        assert_eq!(region.key(), key);
        let sink = Buffer::new(len);
        a.write(&Buffer::patterned(len, 1), key).done();
        a.read(&sink, key).done();
        target.assert_pattern(1);
        sink.assert_pattern(1);
        a.write(&number(1), key)
            .at(len as u64)
            .refused(Refusal::BAD_ADDR);
    }
    // Atomics and remote data are never repeated, whatever the key allows.
    let total = number(0);
    let _region = b.expose(&total, key);
    a.write(&number(0), key).data(DATA).done();
    assert_eq!(b.cq.next_remote().data, DATA);
    wait::settle();
    total.fill(0);
    (0..100).for_each(|_| drop(a.add(1, key).done()));
    assert_eq!(total.word(), 100);

    let counter = Counter::new(&b.domain);
    let counted = b
        .domain
        .register(&total)
        .key(key + 1)
        .counted_by(&counter, FI_REMOTE_WRITE);
    assert!(matches!(
        counted.open_on(&b).err(),
        Some(FI_EINVAL | FI_EKEYREJECTED)
    ));
}

fn an_optimized_key_has_12_bits() {
    let (a, b) = pair();
    for rkey in [0, 5, 0xFFF] {
        let key = rkey | FI_UET_KEY_OPTIMIZED;
        for len in [8, 1024, 20_000] {
            let (target, namesake) = (Buffer::new(len), Buffer::new(len));
            let _regions = [b.expose(&target, key), b.expose(&namesake, rkey)];
            assert_reaches(&a, a.peer(), (key, 0), &target);
            a.write(&number(3), key).data(DATA).done();
            assert_eq!(b.cq.next_remote().data, DATA);
            let old = number(0);
            a.add(4, key).fetch(&old).done();
            assert_eq!((old.word(), target.word()), (3, 7));
            namesake.assert_zero();
            a.write(&number(1), key)
                .at(len as u64)
                .refused(Refusal::BAD_ADDR);
            a.write(&number(1), key ^ 1).fails(FI_EACCES);
        }
    }
    let too_long = b
        .domain
        .register(&Buffer::new(8))
        .key(0x1000 | FI_UET_KEY_OPTIMIZED);
    assert_eq!(too_long.open_on(&b).err(), Some(FI_EKEYREJECTED));
}

fn bad_registrations_are_turned_down() {
    let (a, b) = pair();
    let (domain, buffer) = (&b.domain, Buffer::new(8));
    let too_many = vec![buffer.clone(); domain.info().domain().mr_iov_limit + 1];
    assert_eq!(
        domain.register_parts(&too_many).open().err(),
        Some(FI_EINVAL)
    );
    assert_eq!(
        domain.register(&buffer).offset(8).open().err(),
        Some(FI_EINVAL)
    );
    assert_eq!(
        domain.register(&buffer).flags(1 << 7).open().err(),
        Some(FI_EBADFLAGS)
    );
    assert_eq!(
        domain.register(&buffer).auth_key(vec![1; 4]).open().err(),
        Some(FI_EINVAL)
    );
    assert_eq!(
        domain.register_range(buffer.address(), usize::MAX, 1).err(),
        Some(FI_EINVAL)
    );

    // MPICH registers all of memory for a dynamic window. It may be refused, but if not it works.
    if let Ok(everything) = domain.register_range(0, usize::MAX, KEY) {
        everything
            .bind(&b, 0)
            .and_then(|()| everything.enable())
            .unwrap();
        assert_reaches(&a, a.peer(), (KEY, buffer.address() as u64), &buffer);
        for nowhere in [0, 1 << 62, u64::MAX - 8] {
            a.read(&number(0), KEY).at(nowhere).post().fails_somehow();
        }
    }
    let _empty = b.expose(&Buffer::new(0), 2);
    a.write(&Buffer::new(0), 2).done();
    a.write(&Buffer::new(1), 2).refused(Refusal::BAD_ADDR);
}

fn registration_touches_and_pins_nothing() {
    let (a, b) = pair();
    let space = Buffer::new(1024 * MIB);
    let (middle, pinned) = (space.slice(8 * MIB, 1000 * MIB), usage::pinned());
    let _region = b.expose(&middle, KEY);
    a.assert_works_with(&b);
    assert_eq!((middle.resident_pages(), usage::pinned()), (0, pinned));
    assert_reaches(
        &a,
        a.peer(),
        (KEY, 999 * MIB as u64),
        &middle.tail(999 * MIB),
    );
}

fn a_descriptor_from_another_process_can_be_a_region() {
    const OFFSET: usize = PAGE + 24;
    const LEN: usize = 100_000;
    let owner = Process::spawn(|parent| {
        let (file, memory) = Buffer::in_memfd(OFFSET + LEN + PAGE);
        memory.slice(OFFSET, LEN).fill(1);
        parent.send_file(&file);
        parent.reached("written");
        memory.slice(0, OFFSET).assert_zero();
        memory.slice(OFFSET, LEN).assert_pattern(2);
        memory.tail(OFFSET + LEN).assert_zero();
    });
    let (a, b) = pair_with(&Setup::with(|setup| {
        (setup.version, setup.caps, setup.mr_mode) = (
            api(1, 20),
            setup.caps | FI_HMEM,
            FI_MR_ENDPOINT | FI_MR_HMEM,
        );
    }));
    let file = owner.receive_file();
    let past_the_end = b.domain.register_file(&file, OFFSET as u64, MIB).open();
    assert_eq!(past_the_end.err(), Some(FI_EINVAL));
    let unmappable = std::fs::File::open("/dev/null").unwrap();
    assert!(b.domain.register_file(&unmappable, 0, PAGE).open().is_err());
    let region = b
        .domain
        .register_file(&file, OFFSET as u64, LEN)
        .key(KEY)
        .open_on(&b)
        .unwrap();
    drop(file);

    let sink = Buffer::new(LEN);
    a.read(&sink, KEY).done();
    sink.assert_pattern(1);
    a.write(&Buffer::patterned(LEN, 2), KEY).done();
    a.write(&number(1), KEY)
        .at(LEN as u64 - 7)
        .refused(Refusal::BAD_ADDR);
    // Locally, the memory is named by `base_addr`, here NULL, plus its offset in the file.
    let receive = a.recv(&sink).post();
    // SAFETY: the test never touches the view.
    b.send(&unsafe { Buffer::from_raw(OFFSET, LEN) })
        .described_by(&region)
        .done();
    receive.done();
    sink.assert_pattern(2);
    owner.announce("written");
    owner.finish();
}

/// A secret mapping stands for a device's: the kernel copies to it, but will not pin it.
fn memory_that_cannot_be_pinned_takes_atomics() {
    // SAFETY: the call takes no pointer, and the new descriptor has no other owner.
    let file: std::fs::File = unsafe {
        match libc::syscall(libc::SYS_memfd_secret, 0) {
            -1 => skip("the kernel has no memfd_secret"),
            fd => std::os::fd::FromRawFd::from_raw_fd(fd as i32),
        }
    };
    file.set_len(PAGE as u64).unwrap();
    let (a, b) = pair_with(&Setup::with(|setup| setup.version = api(1, 20)));
    let registration = b.domain.register_file(&file, 0, PAGE);
    let _region = registration.key(KEY).open_on(&b).unwrap();
    let old = Buffer::new(8);
    a.add(5, KEY).done();
    a.add(2, KEY).fetch(&old).done();
    assert_eq!((old.word(), Buffer::of_file(&file, PAGE).word()), (5, 7));
}
