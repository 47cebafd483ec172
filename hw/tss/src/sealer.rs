//! The sending half: one sender id and one counter for all of a NIC's packets.

use std::io;

use hashbrown::HashMap;
use uet_regmap::ids::JobId;
use uet_wire::Flow;
use uet_wire::tss::Header;
use zerocopy::IntoBytes;

use crate::key::fill_random;
use crate::{MAX_KEY_SETS, PEEK_SIZE, SenderKey, SharedKeyring, rekey_of};

pub struct Sealer {
    keyring: SharedKeyring,
    ssi: u32,
    /// The epoch and counter of the next packet, whatever its job. They outlive every key, so a
    /// key that is set again repeats no nonce.
    tsc: u64,
    keys: HashMap<JobId, SenderKey>,
}

impl Sealer {
    /// There is no key manager, so the sender id, the epoch and the counter are drawn at random.
    pub fn new(keyring: SharedKeyring) -> io::Result<Self> {
        let (mut ssi, mut tsc) = (0u32, 0u64);
        fill_random(ssi.as_mut_bytes())?;
        fill_random(tsc.as_mut_bytes())?;
        Ok(Self::starting_at(keyring, ssi, tsc))
    }

    /// For tests. Two senders that share both numbers and a key give their data away.
    pub fn starting_at(keyring: SharedKeyring, ssi: u32, tsc: u64) -> Self {
        Self {
            keyring,
            ssi,
            tsc,
            keys: HashMap::new(),
        }
    }

    /// Seals packets of `segment_size` bytes, but for a shorter last one, that have room for
    /// [`crate::OVERHEAD`]. None if the job has no key: no part of the burst may then be sent.
    #[inline]
    pub fn seal(
        &mut self,
        flow: &Flow,
        job: JobId,
        burst: &mut [u8],
        segment_size: usize,
    ) -> Option<()> {
        let mut known = self.keys.get(&job);
        for packet in burst.chunks_mut(segment_size) {
            let tsc = self.tsc;
            self.tsc = tsc.wrapping_add(1);
            let header_for = |key: &SenderKey| Header::new(job.0, key.an(), self.ssi, tsc);
            let key = match known.filter(|key| key.serves(&header_for(key))) {
                Some(key) => key,
                None => derive(&self.keyring, &mut self.keys, job, self.ssi, tsc)?,
            };
            key.seal(flow, &header_for(key), packet)?;
            known = Some(key);
        }
        Some(())
    }

    /// The first bytes of one of its own recent packets, of which only the start is left.
    pub fn peek(&self, quote: &[u8]) -> Option<(Header, [u8; PEEK_SIZE])> {
        let header = Header::parse(quote).filter(|header| header.ssi == self.ssi)?;
        let job = JobId(header.sdi.get());
        let key = self.keys.get(&job).filter(|key| key.serves(header))?;
        Some((*header, key.peek(header, quote)?))
    }

    /// Must follow any change of the keyring.
    pub fn forget_keys(&mut self) {
        self.keys.clear();
    }
}

#[cold]
fn derive<'a>(
    keyring: &SharedKeyring,
    keys: &'a mut HashMap<JobId, SenderKey>,
    job: JobId,
    ssi: u32,
    tsc: u64,
) -> Option<&'a SenderKey> {
    let current = keyring.lock().key_of(job, None)?;
    let header = Header::new(job.0, current.an(), ssi, tsc);
    let key = SenderKey::derive(&current.key, &header, rekey_of(&header))?;
    if keys.len() >= MAX_KEY_SETS {
        keys.clear();
    }
    Some(keys.entry(job).insert(key).into_mut())
}
