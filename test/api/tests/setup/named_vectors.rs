//! Address vectors that processes share by name.

use std::ffi::CString;
use std::fs;
use std::hash::{BuildHasher, RandomState};

use uet_api_tests::prelude::*;

use crate::cases::*;

tests! {
    a_reader_uses_what_another_process_inserts_later.one_host(),
    two_writers_agree_on_every_name.any_link().one_host(),
    a_vector_goes_with_its_last_user.any_link().one_host(),
}

fn domain() -> Domain {
    Domain::open(&Setup::with_caps(FI_SHARED_AV))
}

/// No other test's, in whatever PID namespace. A name may have any character.
fn new_name() -> String {
    format!("../a vector {}", RandomState::new().hash_one(()))
}

/// The vector, and its `map_addr`.
fn open(domain: &Domain, name: &str, flags: u64) -> Outcome<(Av, *const u64)> {
    let name = CString::new(name).unwrap();
    let mut attr = fi_av_attr {
        name: name.as_ptr(),
        flags,
        ..Default::default()
    };
    Av::with_attr(domain, &mut attr).map(|av| (av, attr.map_addr.cast_const().cast()))
}

fn name_from(parent: &Channel) -> String {
    String::from_utf8(parent.receive()).unwrap()
}

fn a_reader_uses_what_another_process_inserts_later() {
    let reader = Process::spawn(|parent| {
        let domain = domain();
        let (av, names) = open(&domain, &name_from(parent), FI_READ).unwrap();
        let cq = Cq::open(&domain, CqSetup::default()).unwrap();
        let endpoint = Node::bare_endpoint(&domain, &domain.info()).unwrap();
        endpoint.bind(&av, 0).unwrap();
        endpoint.bind(&cq, FI_TRANSMIT | FI_RECV).unwrap();
        let node = Node::around(endpoint, &domain, &av, &cq, &cq).enabled();
        assert_eq!(av.insert_into(&[node.name()], &mut [0], 0), Err(FI_EACCES));
        parent.send(&node.name().0);

        // It meets the first as a sender, and the second as a destination.
        assert_eq!(node.recv(&number(0)).done().source, 0);
        parent.announce("received");
        parent.reached("inserted");
        // SAFETY: the vector is open, and has two entries.
        node.send(&number(7))
            .to(unsafe { names.add(1).read() })
            .done();
    });
    let (name, first, second) = (
        new_name(),
        Node::open(&Setup::default()),
        Node::open(&Setup::default()),
    );
    let (av, _) = open(&domain(), &name, 0).unwrap();
    reader.send(name.as_bytes());
    first.learn(&Address(reader.receive()));
    assert_eq!(av.insert(&first.name()), 0);
    first.send(&number(1)).done();
    reader.reached("received");
    assert_eq!(av.insert(&second.name()), 1);
    reader.announce("inserted");
    let sink = number(0);
    second.recv(&sink).done();
    sink.assert_equals(&number(7));
    reader.finish();
}

/// Inserts the same addresses as the other process, at the same time, and returns their names.
fn race(
    av: &Av,
    other: &Channel,
    address: &Address,
    indices: impl Iterator<Item = u16>,
) -> Vec<u8> {
    other.announce("ready");
    other.reached("ready");
    let mut names: Vec<_> = indices
        .map(|index| (index, av.insert(&address.with_index(index))))
        .collect();
    names.sort_unstable();
    for &(index, name) in &names {
        assert_eq!(av.lookup(name, 64).unwrap().0, address.with_index(index));
    }
    names
        .iter()
        .flat_map(|(_, name)| name.to_ne_bytes())
        .collect()
}

fn two_writers_agree_on_every_name() {
    const COUNT: u16 = 1200;
    let other = Process::spawn(|parent| {
        let (av, _) = open(&domain(), &name_from(parent), 0).unwrap();
        parent.send(&race(
            &av,
            parent,
            &Address(parent.receive()),
            (0..COUNT).rev(),
        ));
    });
    let (name, node) = (new_name(), Node::open(&Setup::default()));
    other.send(name.as_bytes());
    other.send(&node.name().0);
    let (av, _) = open(&node.domain, &name, 0).unwrap();
    assert_eq!(race(&av, &other, &node.name(), 0..COUNT), other.receive());
    assert_eq!(av.lookup(COUNT.into(), 64).err(), Some(FI_EINVAL));
    assert_eq!(av.remove(0), Err(FI_EOPNOTSUPP));
    other.finish();
}

fn a_vector_goes_with_its_last_user() {
    let (domain, name) = (domain(), new_name());
    let has_file = || {
        let number = name.rsplit(' ').next().unwrap();
        let mut files = fs::read_dir("/dev/shm").unwrap().flatten();
        files.any(|file| file.file_name().to_string_lossy().ends_with(number))
    };
    assert_eq!(open(&domain, &name, FI_READ).err(), Some(FI_ENOENT));
    let victim = Process::spawn(|parent| {
        let node = Node::open(&Setup::default());
        let (av, _) = open(&node.domain, &name_from(parent), 0).unwrap();
        av.insert(&node.name());
        parent.announce("inserted");
        parent.reached("never");
    });
    victim.send(name.as_bytes());
    victim.reached("inserted");
    assert!(
        open(&domain, &name, FI_READ)
            .unwrap()
            .0
            .lookup(0, 64)
            .is_ok()
    );
    victim.kill();

    assert!(has_file());
    assert_eq!(open(&domain, &name, FI_READ).err(), Some(FI_ENOENT));
    let (av, _) = open(&domain, &name, 0).unwrap();
    assert_eq!(av.lookup(0, 64).err(), Some(FI_EINVAL));
    av.close().unwrap();
    assert!(!has_file());
}
