//! Safe wrappers of libfabric's objects. Calls that may fail return a positive `FI_E*` number.

/// Calls through one of an object's ops tables, as libfabric's inline functions do.
macro_rules! call {
    ($handle:expr, $($table:ident).+ ($($argument:expr),*)) => {{
        let object = $handle.pointer();
        // SAFETY: the object is open, so its tables are valid. Each wrapper passes pointers
        // that live for as long as libfabric may use them.
        unsafe { Option::unwrap(call!(@slot (*object), $($table).+))(object.cast(), $($argument),*) }
    }};
    (@slot $object:expr, fid.$slot:ident) => { (*$object.fid.ops).$slot };
    (@slot $object:expr, av.$slot:ident) => { Some((*$object.ops).$slot) };
    (@slot $object:expr, $table:ident.$slot:ident) => { (*$object.$table).$slot };
}

pub mod abi;
mod atomic;
mod av;
mod contexts;
mod counter;
mod cq;
mod deferred;
mod domain;
mod eq;
mod flags;
mod handle;
pub mod hmem;
mod info;
pub mod library;
mod node;
mod region;
mod request;
mod token;

pub use av::{Address, Av};
pub use counter::Counter;
pub use cq::{Completion, Cq, CqSetup, Op};
pub(crate) use cq::{forget_queues, pump};
pub use deferred::Work;
pub use domain::Domain;
pub use eq::Eq;
pub use handle::{Handle, Outcome};
pub use info::{Info, Setup, job_key};
pub use node::{Node, pair, pair_with};
pub use region::{BareRegion, Region, Registration};
pub use request::{Form, Request};
pub use token::{Token, offset};
