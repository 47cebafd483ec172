//! Counters.

use std::ptr;

use super::abi::*;
use super::handle::{derefs_to_handle, outcome};
use super::{Domain, Handle, Outcome};
use crate::wait;

#[derive(Clone)]
pub struct Counter {
    handle: Handle<fid_cntr>,
}

derefs_to_handle!(Counter, fid_cntr);

impl Counter {
    #[track_caller]
    pub fn new(domain: &Domain) -> Self {
        Self::open(domain, FI_CNTR_EVENTS_COMP, FI_WAIT_UNSPEC).expect("fi_cntr_open")
    }

    pub fn open(domain: &Domain, events: u32, wait_obj: u32) -> Outcome<Self> {
        let mut attr = fi_cntr_attr {
            events,
            wait_obj,
            ..Default::default()
        };
        let open = |out| call!(domain, ops.cntr_open(&mut attr, out, ptr::null_mut()));
        Handle::open(domain.clone(), open).map(|handle| Self { handle })
    }

    /// Successes and errors.
    pub fn read(&self) -> (u64, u64) {
        (call!(self, ops.read()), call!(self, ops.readerr()))
    }

    pub fn add(&self, value: u64) -> Outcome {
        outcome(call!(self, ops.add(value)))
    }

    pub fn set(&self, value: u64) -> Outcome {
        outcome(call!(self, ops.set(value)))
    }

    pub fn add_errors(&self, value: u64) -> Outcome {
        outcome(call!(self, ops.adderr(value)))
    }

    pub fn set_errors(&self, value: u64) -> Outcome {
        outcome(call!(self, ops.seterr(value)))
    }

    /// `fi_cntr_wait`.
    pub fn wait(&self, threshold: u64, milliseconds: i32) -> Outcome {
        outcome(call!(self, ops.wait(threshold, milliseconds)))
    }

    /// Polls until both values are at least these, and checks that they are no more.
    #[track_caller]
    pub fn reaches(&self, successes: u64, errors: u64) {
        wait::within(wait::DEADLINE, || {
            Some(self.read()).filter(|now| now.0 >= successes && now.1 >= errors)
        });
        assert_eq!(self.read(), (successes, errors));
    }
}
