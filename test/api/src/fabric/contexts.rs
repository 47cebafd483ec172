//! Scalable endpoints and their contexts, and shared contexts.

use std::ptr::{self, null_mut};

use super::abi::*;
use super::{Domain, Handle, Info, Outcome};

fn or_null<T>(attr: Option<&mut T>) -> *mut T {
    attr.map_or(null_mut(), ptr::from_mut)
}

impl Domain {
    /// `fi_scalable_ep`.
    pub fn scalable_endpoint(&self, info: &Info) -> Outcome<Handle<fid_ep>> {
        let open = |out| call!(self, ops.scalable_ep(info.pointer(), out, null_mut()));
        Handle::open(self.clone(), open)
    }

    /// `fi_stx_context`.
    pub fn shared_transmit(&self, attr: Option<&mut fi_tx_attr>) -> Outcome<Handle<fid_stx>> {
        let open = |out| call!(self, ops.stx_ctx(or_null(attr), out, null_mut()));
        Handle::open(self.clone(), open)
    }

    /// `fi_srx_context`.
    pub fn shared_receive(&self, attr: Option<&mut fi_rx_attr>) -> Outcome<Handle<fid_ep>> {
        let open = |out| call!(self, ops.srx_ctx(or_null(attr), out, null_mut()));
        Handle::open(self.clone(), open)
    }
}

impl Handle<fid_ep> {
    /// `fi_tx_context`.
    pub fn transmit_context(&self, index: i32, attr: Option<&mut fi_tx_attr>) -> Outcome<Self> {
        let open = |out| call!(self, ops.tx_ctx(index, or_null(attr), out, null_mut()));
        Self::open(self.clone(), open)
    }

    /// `fi_rx_context`.
    pub fn receive_context(&self, index: i32, attr: Option<&mut fi_rx_attr>) -> Outcome<Self> {
        let open = |out| call!(self, ops.rx_ctx(index, or_null(attr), out, null_mut()));
        Self::open(self.clone(), open)
    }
}
