//! TSS for packets that a test makes or reads by hand.

use std::cell::RefCell;

use uet_regmap::ids::JobId;
use uet_tss::{Keyring, OVERHEAD, Opener, Sealer, SharedKeyring};
use uet_wire::Flow;
use uet_wire::tss::{Header, TAG_SIZE};

use super::keys;

/// One sender and receiver. Without keys it leaves packets as they are.
#[derive(Default)]
pub struct Cipher(Option<RefCell<(Sealer, Opener)>>);

impl Cipher {
    pub fn with(keyring: Keyring) -> Self {
        let keyring = SharedKeyring::from(keyring);
        let sealer = Sealer::new(keyring.clone()).expect("random numbers");
        Self(Some((sealer, Opener::new(keyring)).into()))
    }

    /// With the keys of a NIC that is opened now.
    pub fn chosen() -> Self {
        keys::chosen().map(Self::with).unwrap_or_default()
    }

    pub fn has_keys(&self) -> bool {
        self.0.is_some()
    }

    pub fn seal(&self, flow: &Flow, job: u32, packet: &[u8]) -> Vec<u8> {
        let Some(halves) = &self.0 else {
            return packet.to_vec();
        };
        let mut sealed = [&[0; size_of::<Header>()], packet, &[0; TAG_SIZE]].concat();
        let (sealer, size) = (&mut halves.borrow_mut().0, packet.len() + OVERHEAD);
        (sealer.seal(flow, JobId(job), &mut sealed, size)).expect("the job's key");
        sealed
    }

    #[track_caller]
    pub fn open(&self, flow: &Flow, packet: &[u8]) -> Vec<u8> {
        let (mut bytes, size) = (packet.to_vec(), packet.len());
        let Some(halves) = &self.0 else {
            return bytes;
        };
        let opener = &mut halves.borrow_mut().1;
        (opener.open(flow, &mut bytes, size)).expect("an authentic packet");
        bytes[size_of::<Header>()..size - TAG_SIZE].to_vec()
    }
}
