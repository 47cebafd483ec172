//! Packets under TSS: their header, and what they hold if there is a key.

use anyhow::{Result, bail};
use uet_regmap::ids::JobId;
use uet_tss::{Keyring, OVERHEAD, Opener, SharedKeyring};
use uet_wire::tss::{Header, TAG_SIZE};
use uet_wire::{Flow, ParseError};

use super::fields::Fields;
use super::packet;

pub struct Decryptor {
    keyring: SharedKeyring,
    opener: Opener,
    /// Packets for which there was no key.
    pub keyless: u64,
    /// Packets whose tag was not captured.
    pub cut: u64,
}

impl Decryptor {
    pub fn new(keyring: Keyring) -> Self {
        let keyring = SharedKeyring::from(keyring);
        Self {
            opener: Opener::new(keyring.clone()),
            keyring,
            keyless: 0,
            cut: 0,
        }
    }

    /// `captured` is the start of a packet of `length` bytes. Only a right tag shows its inside.
    pub fn describe(
        &mut self,
        fields: &mut Fields,
        flow: &Flow,
        captured: &[u8],
        length: usize,
    ) -> Result<()> {
        // The type of the packet inside takes this one's place.
        fields.add("type", "TSS");
        let Some(header) = Header::parse(captured) else {
            match captured.len() < size_of::<Header>() {
                true => bail!(ParseError::Truncated),
                false => bail!("its TSS header has no sender id, which uet does not support"),
            }
        };
        let job = JobId(header.sdi.get());
        fields.add("tss_job", job.0);
        fields.add("an", u8::from(header.an()));
        fields.hex("ssi", header.ssi.get());
        fields.add("epoch", header.epoch());
        fields.add("counter", header.counter());
        fields.add("tss", "encrypted");
        if length < OVERHEAD {
            bail!("the packet has no room for a tag");
        } else if self.keyring.lock().key_of(job, Some(header.an())).is_none() {
            self.keyless += 1;
            return Ok(());
        } else if captured.len() < length {
            self.cut += 1;
            return Ok(());
        }
        let mut opened = captured.to_vec();
        if self.opener.open(flow, &mut opened, length).is_none() {
            fields.add("tss", "failed");
            bail!("its tag is wrong: it was sealed with another key, changed or trimmed");
        }
        fields.add("tss", "authentic");
        let inside = &opened[size_of::<Header>()..length - TAG_SIZE];
        Ok(packet::describe(inside, fields)?)
    }
}
