//! The lock under which all the NICs of a process run atomics.
//!
//! libfabric counts every open instance of a domain as one actor, and each has a NIC of its own.
//! The processor's own atomics serve only for a [shared page](super::shared_page), at a price.

use std::sync::{Arc, Mutex};

use uet_sys::fork;

use crate::threads::lock;

type Lock = Arc<Mutex<()>>;

/// A forked child gets a new one: the parent's may have been taken for good.
pub(super) fn process_lock() -> Lock {
    static LATEST: Mutex<Option<(u64, Lock)>> = Mutex::new(None);
    fork::excluded(|| {
        let (mut latest, generation) = (lock(&LATEST), fork::generation());
        latest.take_if(|(made_in, _)| *made_in != generation);
        Arc::clone(
            &latest
                .get_or_insert_with(|| (generation, Lock::default()))
                .1,
        )
    })
}
