//! The receiving half. It remembers nothing of a packet that fails.

use hashbrown::HashMap;
use uet_regmap::ids::JobId;
use uet_wire::Flow;
use uet_wire::tss::Header;

use crate::{PEEK_SIZE, SenderKey, SharedKeyring, rekey_of};

/// The keys of so many senders take about 12 MiB. Past it, each is derived again.
const MAX_SENDERS: usize = 16_384;

/// Packets that one sender has sealed one after the other.
#[derive(Clone, Copy, Debug)]
pub struct Opened {
    /// That of the first.
    pub header: Header,
    /// Their size together.
    pub len: usize,
}

pub struct Opener {
    keyring: SharedKeyring,
    /// By domain and sender id.
    keys: HashMap<(u32, u32), SenderKey>,
}

#[inline]
fn sender_of(header: &Header) -> (u32, u32) {
    (header.sdi.get(), header.ssi.get())
}

impl Opener {
    pub fn new(keyring: SharedKeyring) -> Self {
        let keys = HashMap::new();
        Self { keyring, keys }
    }

    /// Decrypts the first packet of a burst, and those that continue it. None if the first fails.
    #[inline]
    pub fn open(&mut self, flow: &Flow, burst: &mut [u8], segment_size: usize) -> Option<Opened> {
        let header = *Header::parse(burst)?;
        let mut open_with = |key: &SenderKey| {
            let (mut next, mut len) = (header, 0);
            for packet in burst.chunks_mut(segment_size) {
                let continues = Header::parse(packet) == Some(&next) && key.serves(&next);
                if !continues || key.open(flow, &next, packet).is_none() {
                    break;
                }
                (next, len) = (next.next(), len + packet.len());
            }
            (len > 0).then_some(Opened { header, len })
        };
        if let Some(key) = self.known_key(&header) {
            return open_with(key);
        }
        let key = self.derive(&header)?;
        let opened = open_with(&key)?;
        if self.keys.len() >= MAX_SENDERS {
            self.keys.clear();
        }
        self.keys.insert(sender_of(&header), key);
        Some(opened)
    }

    #[inline]
    fn known_key(&self, header: &Header) -> Option<&SenderKey> {
        (self.keys.get(&sender_of(header))).filter(|key| key.serves(header))
    }

    #[cold]
    fn derive(&self, header: &Header) -> Option<SenderKey> {
        let (job, an) = (JobId(header.sdi.get()), Some(header.an()));
        let generation = self.keyring.lock().key_of(job, an)?;
        SenderKey::derive(&generation.key, header, rekey_of(header))
    }

    /// The first bytes of a trimmed packet from a known sender. Anyone may have changed them.
    pub fn peek(&self, packet: &[u8]) -> Option<(Header, [u8; PEEK_SIZE])> {
        let header = Header::parse(packet)?;
        Some((*header, self.known_key(header)?.peek(header, packet)?))
    }

    /// Must follow any change of the keyring.
    pub fn forget_keys(&mut self) {
        self.keys.clear();
    }
}
