//! Accesses with a wrong key, job, range or right.

use uet_api_tests::prelude::*;

use crate::cases::*;

tests! {
    a_wrong_key_is_refused.everywhere(),
    a_wrong_range_is_refused.everywhere(),
    each_right_of_a_region_is_enforced.both_orders_and_loss(),
    each_right_of_an_endpoint_is_enforced,
    another_job_is_refused.everywhere(),
    an_absent_endpoint_is_refused.both_orders(),
    a_refusal_spares_its_neighbours.everywhere(),
}

const LEN: usize = 400_000;

/// Checks that every kind of access of `len` bytes is refused, counted and harmless.
#[track_caller]
fn refuse_all(a: &Node, b: &Node, (key, at, len): (u64, u64, usize), code: Refusal) {
    let (source, sink) = (Buffer::patterned(len, 9), Buffer::patterned(len, 8));
    let before = b.domain.statistic("refusals");
    let entry = a.write(&source, key).at(at).data(DATA).refused(code);
    assert_eq!(entry.flags, FI_RMA | FI_WRITE);
    assert_mentions(&entry.sentence, code.meaning());
    assert_eq!(
        a.read(&sink, key).at(at).refused(code).flags,
        FI_RMA | FI_READ
    );
    if len <= 8 {
        a.atomic(FI_SUM, FI_UINT8, &source, key)
            .at(at)
            .refused(code);
    }
    if len == 8 && at % 8 == 0 {
        a.add(1, key).at(at).fetch(&sink).refused(code);
    }
    sink.assert_pattern(8);
    assert!(b.domain.statistic("refusals") >= before + 2);
}

fn a_wrong_key_is_refused() {
    let (a, b) = pair();
    let target = Buffer::patterned(LEN, 1);
    let _region = b.expose(&target, KEY);
    for key in [
        0,
        KEY + 1,
        KEY | 1 << 32,
        KEY | 1 << 47,
        KEY | 1 << 48,
        KEY | 1 << 56,
    ] {
        for len in FEW_SIZES {
            refuse_all(&a, &b, (key, 0, len), Refusal::BAD_MKEY);
        }
    }
    // An inject has no context, but its failure is not lost.
    a.write(&number(1), KEY + 1).inject().post();
    assert_eq!(a.cq.next_remote().err, FI_EACCES);
    target.assert_pattern(1);
    a.assert_works_with(&b);
}

fn a_wrong_range_is_refused() {
    let (a, b) = pair();
    let space = Buffer::patterned(3 * LEN, 1);
    let _region = b.expose(&space.slice(LEN, LEN), KEY);
    for len in FEW_SIZES {
        let (size, end) = (len as u64, LEN as u64);
        for at in [
            end - size + 1,
            end,
            1 << 32,
            1 << 63,
            size.wrapping_neg(),
            u64::MAX,
        ] {
            refuse_all(&a, &b, (KEY, at, len), Refusal::BAD_ADDR);
        }
    }
    refuse_all(&a, &b, (KEY, 0, LEN + 1), Refusal::BAD_ADDR);
    // The region's own address means nothing to a peer.
    refuse_all(
        &a,
        &b,
        (KEY, (space.address() + LEN) as u64, 8),
        Refusal::BAD_ADDR,
    );
    space.assert_pattern(1);
    a.assert_works_with(&b);
}

/// Checks that exactly the accesses that `rights` allows reach `target`.
#[track_caller]
fn assert_rights(a: &Node, target: &Buffer, rights: u64) {
    let attempt = |needs: u64, request: Request| match rights & needs == needs {
        true => request.done(),
        false => request.refused(Refusal::OP_VIOLATION),
    };
    let sink = Buffer::new(target.size());
    attempt(FI_REMOTE_READ, a.read(&sink, KEY));
    sink.assert_pattern(u64::from(rights & FI_REMOTE_READ != 0));
    attempt(
        FI_REMOTE_READ,
        a.atomic(FI_ATOMIC_READ, FI_UINT64, &number(0), KEY)
            .fetch(&number(0)),
    );
    attempt(
        FI_REMOTE_READ | FI_REMOTE_WRITE,
        a.add(0, KEY).fetch(&number(0)),
    );
    attempt(FI_REMOTE_WRITE, a.add(1, KEY));
    attempt(
        FI_REMOTE_WRITE,
        a.write(&Buffer::patterned(target.size(), 2), KEY),
    );
    target.assert_pattern(if rights & FI_REMOTE_WRITE != 0 { 2 } else { 1 });
}

const RIGHTS: [u64; 3] = [
    FI_REMOTE_READ,
    FI_REMOTE_WRITE,
    FI_REMOTE_READ | FI_REMOTE_WRITE,
];

fn each_right_of_a_region_is_enforced() {
    let (a, b) = pair();
    for rights in RIGHTS {
        let target = Buffer::patterned(50_000, 1);
        let _region = b
            .domain
            .register(&target)
            .key(KEY)
            .access(rights)
            .open_on(&b)
            .unwrap();
        assert_rights(&a, &target, rights);
    }
    let target = Buffer::patterned(8, 1);
    let local = b
        .domain
        .register(&target)
        .key(KEY)
        .access(FI_SEND | FI_RECV | FI_READ | FI_WRITE);
    let _region = local.open_on(&b).unwrap();
    refuse_all(&a, &b, (KEY, 0, 8), Refusal::BAD_MKEY);
    target.assert_pattern(1);
}

fn each_right_of_an_endpoint_is_enforced() {
    for rights in RIGHTS {
        let a = Node::open(&Setup::default());
        let b = Node::open(&Setup::with(|setup| {
            setup.caps = FI_RMA | FI_ATOMIC | rights
        }));
        a.meet(&b);
        let target = Buffer::patterned(50_000, 1);
        let _region = b.expose(&target, KEY);
        assert_rights(&a, &target, rights);
    }
}

fn another_job_is_refused() {
    let in_job = |job| Node::open(&Setup::with(|setup| setup.job = Some(job)));
    let (owner, colleague, stranger) = (in_job(0x01_0203), in_job(0x01_0203), in_job(0x03_0201));
    owner.meet(&colleague);
    owner.meet(&stranger);
    let (target, sink) = (Buffer::patterned(LEN, 1), Buffer::new(LEN));
    let _region = owner.expose(&target, KEY);
    let receives = [
        owner.recv(&sink).post(),
        owner.recv(&sink).tag(0).ignore(u64::MAX).post(),
    ];
    // A shared NIC knows the stranger's job, but has no such process in it.
    let code = if is_embedded() {
        Refusal::BAD_JOB_ID
    } else {
        Refusal::BAD_PID
    };
    for len in FEW_SIZES {
        refuse_all(&stranger, &owner, (KEY, 0, len), code);
        for tag in TAGS {
            stranger
                .send(&Buffer::patterned(len, 2))
                .tag_if(tag)
                .refused(code);
        }
    }
    sink.assert_zero();
    for receive in receives {
        owner.cancel(&receive).unwrap();
        receive.fails(FI_ECANCELED);
    }
    colleague.read(&sink, KEY).done();
    sink.assert_pattern(1);
    owner.assert_works_with(&colleague);
    stranger.deliver_at(stranger.learn(&stranger.name()), &stranger, 100);
}

fn an_absent_endpoint_is_refused() {
    let (a, b) = pair();
    let (name, disabled) = (b.name(), Node::new(&b.domain, &Setup::default()));
    let closed = Node::open_in(&b.domain, &Setup::default()).name();
    let absent = [
        (name.with_pid(0xFFF), Refusal::BAD_PID),
        (name.with_index(0xFFF), Refusal::BAD_INDEX),
        (disabled.name(), Refusal::BAD_INDEX),
        (closed, Refusal::BAD_INDEX),
    ];
    for (address, code) in absent {
        let peer = a.learn(&address);
        for len in FEW_SIZES {
            a.send(&Buffer::new(len)).to(peer).refused(code);
            a.write(&Buffer::new(len), KEY).to(peer).refused(code);
        }
    }
    a.assert_works_with(&b);
}

fn a_refusal_spares_its_neighbours() {
    let (a, b) = pair();
    let (source, target) = (Buffer::patterned(LEN, 1), Buffer::new(LEN));
    let _region = b.expose(&target, KEY);
    let (mut good, mut bad) = (Vec::new(), Vec::new());
    for (index, part) in source.chunks(2500).enumerate() {
        let (at, wrong) = (index as u64 * 2500, Buffer::patterned(1 + index * 211, 2));
        good.push(a.write(&part, KEY).at(at).post());
        bad.push(
            if index % 2 == 0 {
                a.write(&wrong, 1)
            } else {
                a.read(&wrong, 1)
            }
            .post(),
        );
    }
    for (good, bad) in good.iter().zip(&bad) {
        good.done();
        bad.fails(FI_EACCES);
    }
    target.assert_pattern(1);
}
