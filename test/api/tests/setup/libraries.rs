//! A libfabric later than the provider, and more than one in a process.

use uet_api_tests::prelude::*;

use crate::cases::*;

tests! {
    calls_of_a_later_libfabric_are_refused.any_link(),
    unloading_a_second_libfabric_harms_nothing.any_link().env("FI_LOG_LEVEL", "warn"),
    exit_still_sends_what_is_owed_after_that.any_link().embedded("it is about the NIC's end"),
}

/// Makes the next calls that could be added to `table`, as libfabric makes `fi_cq_export_xpu`:
/// without a look at its size.
#[track_caller]
fn assert_later_calls_are_refused<T>(table: *mut T) {
    type Call = extern "C" fn(usize, u64, usize) -> i32;
    // SAFETY: every table starts with its size. What follows its end is what is being tested.
    let later = unsafe { *table.byte_add(*table.cast::<usize>()).cast::<[Call; 4]>() };
    assert_eq!(later.map(|call| call(1, 2, 3)), [-FI_ENOSYS; 4]);
}

fn calls_of_a_later_libfabric_are_refused() {
    let node = Node::open(&Setup::default());
    let counter = Counter::new(&node.domain);
    let eq = Eq::open(&node.domain, 0, FI_WAIT_NONE).unwrap();
    let region = node.expose(&Buffer::new(8), 1);
    macro_rules! check {
        ($($object:expr => $($table:ident),*;)+) => {$(
            // SAFETY: the object is open.
            let header = unsafe { *$object.pointer() };
            assert_later_calls_are_refused(header.fid.ops);
            $(assert_later_calls_are_refused(header.$table);)*
        )+};
    }
    check! {
        node.domain.fabric => ops;
        node.domain => ops, mr;
        node => ops, cm, msg, rma, tagged, atomic, collective;
        node.av => ops;
        node.cq => ops;
        counter => ops;
        eq => ops;
        region => ;
    }
}

fn unloading_a_second_libfabric_harms_nothing() {
    let (a, b) = pair();
    let sink = number(0);
    let receive = b.recv(&sink).post();
    library::load_and_unload_a_second_copy();
    a.send(&number(7)).done();
    receive.done();
    assert_eq!(sink.word(), 7);
    a.assert_works_with(&b);
    // The provider's own way to stderr would not name the subsystem.
    let (_, log) = process::logged(|| a.domain.try_statistic("no_such_count"));
    assert!(
        log.contains(":uet:domain:") && log.contains("<warn>"),
        "{log}"
    );
}

fn exit_still_sends_what_is_owed_after_that() {
    let sender = Process::spawn(|parent| {
        let node = Node::across(parent, &Setup::default());
        library::load_and_unload_a_second_copy();
        for tag in 1..=50 {
            node.send(&Buffer::patterned(INJECT_SIZE, tag))
                .tag(tag)
                .inject()
                .post();
        }
        std::process::exit(0);
    });
    let (node, sink) = (
        Node::across(&sender, &Setup::default()),
        Buffer::new(INJECT_SIZE),
    );
    for tag in 1..=50 {
        node.recv(&sink).tag(tag).done();
        sink.assert_pattern(tag);
    }
    sender.finish();
}
