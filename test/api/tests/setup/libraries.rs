//! A libfabric other than the one that the provider was built with.

use uet_api_tests::prelude::*;

tests! {
    calls_of_a_later_libfabric_are_refused.any_link(),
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
