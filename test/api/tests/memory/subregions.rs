//! `fi_mr_attr.base_mr`.

use uet_api_tests::fabric::hmem::DeviceMemory;
use uet_api_tests::prelude::*;

use crate::cases::*;

tests! {
    a_subregion_has_its_bases_kind_of_memory.libfabric2().any_link(),
    a_subregion_has_its_own_key_rights_and_bounds.libfabric2().any_link(),
    a_subregion_must_lie_within_its_base.libfabric2().any_link(),
    a_base_closes_after_its_subregions.libfabric2().any_link(),
    a_hooks_uninitialised_base_is_not_followed.libfabric2().any_link().env("FI_HOOK", "noop"),
}

fn setup() -> Setup {
    Setup {
        version: api(2, 0),
        mr_mode: FI_MR_ENDPOINT | FI_MR_HMEM,
        ..Setup::with_caps(FI_HMEM)
    }
}

fn a_subregion_has_its_bases_kind_of_memory() {
    let (a, b) = pair_with(&setup());
    b.domain.override_copies();
    let memory = DeviceMemory::new(30_000, 0);
    let whole = b.domain.register(&memory.pointer).iface(FI_HMEM_CUDA);
    let base = whole.access(FI_RECV).open().unwrap();
    let (middle, contents) = (
        memory.pointer.slice(100, 20_000),
        memory.contents.slice(100, 20_000),
    );
    let part = b.domain.register(&middle).within(&base).key(KEY);
    let part = part.open_on(&b).unwrap();

    let receive = b.recv(&middle).described_by(&part).post();
    a.send(&Buffer::patterned(20_000, 1)).done();
    receive.done();
    contents.assert_pattern(1);
    a.write(&Buffer::patterned(20_000, 2), KEY).done();
    contents.assert_pattern(2);
    memory.contents.slice(0, 100).assert_zero();
}

fn a_subregion_has_its_own_key_rights_and_bounds() {
    let ((a, b), memory) = (pair_with(&setup()), Buffer::patterned(300, 1));
    let (base, middle) = (b.expose(&memory, 1), memory.slice(100, 100));
    // The base says what kind of memory it is.
    let part = b.domain.register(&middle).within(&base).iface(FI_HMEM_ROCR);
    let _part = part.key(2).access(FI_REMOTE_READ).open_on(&b).unwrap();
    let sink = Buffer::new(100);
    a.read(&sink, 2).done();
    sink.assert_equals(&middle);
    a.read(&sink, 2).at(1).refused(Refusal::BAD_ADDR);
    a.write(&sink, 2).refused(Refusal::OP_VIOLATION);
    a.write(&sink, 1).done();
}

fn a_subregion_must_lie_within_its_base() {
    let (domain, memory) = (Domain::open(&setup()), Buffer::new(PAGE));
    let runs = [(200, 100), (100, 100), (400, 100)].map(|(at, len)| memory.slice(at, len));
    let base = domain.register_parts(&runs).open().unwrap();
    let error = |domain: &Domain, base: &Region, at, len| {
        let part = domain.register(&memory.slice(at, len)).within(base);
        part.key(KEY).open().err()
    };
    for (at, len) in [(100, 200), (499, 1), (150, 100)] {
        assert_eq!(error(&domain, &base, at, len), None, "{len} bytes at {at}");
    }
    for (at, len) in [(99, 2), (200, 101), (250, 200), (500, 1)] {
        assert_eq!(
            error(&domain, &base, at, len),
            Some(FI_EINVAL),
            "{len} bytes at {at}"
        );
    }
    assert_eq!(
        error(&Domain::open(&setup()), &base, 100, 1),
        Some(FI_EINVAL)
    );

    let (file, _) = Buffer::in_memfd(PAGE);
    let of_file = || domain.register_file(&file, 0, PAGE).key(1);
    assert_eq!(of_file().within(&base).open().err(), Some(FI_EINVAL));
    assert_eq!(
        error(&domain, &of_file().open().unwrap(), 0, 1),
        Some(FI_EOPNOTSUPP)
    );
}

fn a_base_closes_after_its_subregions() {
    let ((a, b), memory) = (pair_with(&setup()), Buffer::new(100));
    let part = |base: &Region, key| b.domain.register(&memory).within(base).key(key).open();
    let base = b.expose(&memory, KEY);
    let child = part(&base, 1).unwrap();
    let grandchild = part(&child, 2).unwrap();
    assert_eq!([base.close(), child.close()], [Err(FI_EBUSY); 2]);
    a.write(&number(1), KEY).done();
    assert_eq!(
        [grandchild.close(), child.close(), base.close()],
        [Ok(()); 3]
    );
}

fn a_hooks_uninitialised_base_is_not_followed() {
    let domain = Domain::open(&setup());
    let memory = Buffer::new(100);
    let base = domain
        .register(&memory)
        .form(Form::Plain)
        .key(1)
        .open()
        .unwrap();
    let part = domain.register(&memory).within(&base).key(2).open();
    assert_eq!(part.map(|part| part.key()), Ok(2));
}
