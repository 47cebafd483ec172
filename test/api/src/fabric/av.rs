//! Addresses and address vectors.

use std::ffi::CString;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ptr;

use super::abi::*;
use super::handle::{counted, derefs_to_handle, outcome, text};
use super::{Domain, Handle, Outcome, job_key};

/// An endpoint's name. The accessors read it as the `struct fi_uet_addr` of `fi_ext_uet.h`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address(pub Vec<u8>);

impl Address {
    const FLAGS: usize = 2;
    const FEP_CAP: usize = 4;
    const PID: usize = 6;
    const IP: usize = 8;
    const INDEX: usize = 24;
    const PORT: usize = 28;
    const ABSOLUTE: u16 = 1 << 5;
    const IPV6: u16 = 1 << 6;

    fn field(&self, at: usize) -> u16 {
        u16::from_le_bytes([self.0[at], self.0[at + 1]])
    }

    fn with_bytes(&self, at: usize, bytes: &[u8]) -> Self {
        let mut changed = self.clone();
        changed.0[at..at + bytes.len()].copy_from_slice(bytes);
        changed
    }

    pub fn pid(&self) -> u16 {
        self.field(Self::PID)
    }

    pub fn index(&self) -> u16 {
        self.field(Self::INDEX)
    }

    pub fn port(&self) -> u16 {
        self.field(Self::PORT)
    }

    pub fn is_absolute(&self) -> bool {
        self.field(Self::FLAGS) & Self::ABSOLUTE != 0
    }

    /// The IP address and home port.
    pub fn fep(&self) -> SocketAddr {
        let bytes: [u8; 16] = self.0[Self::IP..Self::INDEX].try_into().expect("16 bytes");
        let ip = match self.field(Self::FLAGS) & Self::IPV6 {
            0 => IpAddr::from(Ipv4Addr::new(bytes[0], bytes[1], bytes[2], bytes[3])),
            _ => IpAddr::from(Ipv6Addr::from(bytes)),
        };
        SocketAddr::new(ip, self.port())
    }

    pub fn with_fep_cap(&self, fep_cap: u16) -> Self {
        self.with_bytes(Self::FEP_CAP, &fep_cap.to_le_bytes())
    }

    /// As text, or a node and a service, resolve to it: with only the profiles of every release.
    pub fn as_resolved(&self) -> Self {
        self.with_fep_cap(0b11)
    }

    pub fn with_pid(&self, pid: u16) -> Self {
        self.with_bytes(Self::PID, &pid.to_le_bytes())
    }

    pub fn with_index(&self, index: u16) -> Self {
        self.with_bytes(Self::INDEX, &index.to_le_bytes())
    }

    pub fn with_port(&self, port: u16) -> Self {
        self.with_bytes(Self::PORT, &port.to_le_bytes())
    }

    pub fn with_ipv4(&self, ip: [u8; 4]) -> Self {
        self.with_bytes(Self::IP, &ip)
    }

    /// The same endpoint, named in the other addressing mode.
    pub fn with_other_mode(&self) -> Self {
        self.with_bytes(
            Self::FLAGS,
            &(self.field(Self::FLAGS) ^ Self::ABSOLUTE).to_le_bytes(),
        )
    }
}

#[derive(Clone)]
pub struct Av {
    handle: Handle<fid_av>,
}

derefs_to_handle!(Av, fid_av);

impl Av {
    pub fn open(domain: &Domain, kind: u32) -> Outcome<Self> {
        let mut attr = fi_av_attr {
            type_: kind,
            ..Default::default()
        };
        Self::with_attr(domain, &mut attr)
    }

    /// One whose addresses keep `bits` for a receive context.
    pub fn with_context_bits(domain: &Domain, bits: u32) -> Outcome<Self> {
        let mut attr = fi_av_attr {
            rx_ctx_bits: bits as i32,
            ..Default::default()
        };
        Self::with_attr(domain, &mut attr)
    }

    pub fn with_attr(domain: &Domain, attr: &mut fi_av_attr) -> Outcome<Self> {
        let open = |out| call!(domain, ops.av_open(attr, out, ptr::null_mut()));
        Handle::open(domain.clone(), open).map(|handle| Self { handle })
    }

    /// `fi_av_insert`. `slots` goes in and comes out. It returns how many were inserted.
    pub fn insert_into(
        &self,
        addresses: &[Address],
        slots: &mut [u64],
        flags: u64,
    ) -> Outcome<usize> {
        assert_eq!(addresses.len(), slots.len());
        self.insert_packed(addresses, slots.as_mut_ptr(), flags)
    }

    /// `fi_av_insert` with no array for the results, as `FI_AV_TABLE` allows.
    pub fn append(&self, addresses: &[Address]) -> Outcome<usize> {
        self.insert_packed(addresses, ptr::null_mut(), 0)
    }

    fn insert_packed(&self, addresses: &[Address], slots: *mut u64, flags: u64) -> Outcome<usize> {
        let packed: Vec<u8> = addresses
            .iter()
            .flat_map(|address| &address.0)
            .copied()
            .collect();
        let (packed, count) = (packed.as_ptr().cast(), addresses.len());
        counted(call!(
            self,
            av.insert(packed, count, slots, flags, ptr::null_mut())
        ))
    }

    #[track_caller]
    fn insert_one(&self, address: &Address, slot: u64, flags: u64) -> u64 {
        let mut slots = [slot];
        assert_eq!(
            self.insert_into(std::slice::from_ref(address), &mut slots, flags),
            Ok(1)
        );
        slots[0]
    }

    #[track_caller]
    pub fn insert(&self, address: &Address) -> u64 {
        self.insert_one(address, FI_ADDR_NOTAVAIL, 0)
    }

    /// Inserts a peer for transfers in the job whose handle is `key`.
    #[track_caller]
    pub fn insert_in_job(&self, address: &Address, key: u64) -> u64 {
        self.insert_one(address, key, FI_AUTH_KEY)
    }

    pub fn insert_service(&self, node: &str, service: &str) -> Outcome<u64> {
        let [node, service] = [node, service].map(|name| CString::new(name).expect("a name"));
        let mut slot = FI_ADDR_NOTAVAIL;
        counted(call!(
            self,
            av.insertsvc(
                node.as_ptr(),
                service.as_ptr(),
                &mut slot,
                0,
                ptr::null_mut()
            )
        ))?;
        Ok(slot)
    }

    pub fn remove(&self, peer: u64) -> Outcome {
        self.remove_with(peer, 0)
    }

    pub fn remove_with(&self, mut peer: u64, flags: u64) -> Outcome {
        outcome(call!(self, av.remove(&mut peer, 1, flags)))
    }

    /// `fi_av_lookup` into `room` bytes: what was copied, and the length reported.
    pub fn lookup(&self, peer: u64, room: usize) -> Outcome<(Address, usize)> {
        let (space, mut len) = (crate::host::Buffer::new(room), room);
        outcome(call!(
            self,
            av.lookup(peer, space.address() as *mut _, &mut len)
        ))?;
        Ok((Address(space.slice(0, len.min(room)).bytes()), len))
    }

    /// `fi_av_straddr` into `room` bytes: the text, and the length reported.
    pub fn printable(&self, address: &Address, room: usize) -> (String, usize) {
        let (space, mut len) = (crate::host::Buffer::new(room), room);
        let string = call!(
            self,
            av.straddr(
                address.0.as_ptr().cast(),
                space.address() as *mut _,
                &mut len
            )
        );
        (text(string), len)
    }

    /// `fi_av_insert_auth_key`.
    pub fn insert_key(&self, key: &[u8]) -> Outcome<u64> {
        let mut handle = FI_ADDR_NOTAVAIL;
        outcome(call!(
            self,
            av.insert_auth_key(key.as_ptr().cast(), key.len(), &mut handle, 0)
        ))?;
        Ok(handle)
    }

    /// The handle of `job`, which is inserted if it is new.
    #[track_caller]
    pub fn job(&self, job: u32) -> u64 {
        self.insert_key(&job_key(job))
            .expect("fi_av_insert_auth_key")
    }

    /// `fi_av_lookup_auth_key`.
    pub fn key_of(&self, handle: u64) -> Outcome<Vec<u8>> {
        let (mut key, mut len) = ([0u8; 16], 16);
        outcome(call!(
            self,
            av.lookup_auth_key(handle, key.as_mut_ptr().cast(), &mut len)
        ))?;
        Ok(key[..len].to_vec())
    }
}
