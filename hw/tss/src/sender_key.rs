//! The key of one sender in one secure domain, and what it does to a packet.

use std::hint::black_box;

use ring::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, Tag, UnboundKey};
use uet_wire::Flow;
use uet_wire::tss::{Header, TAG_SIZE};
use zerocopy::IntoBytes;

use crate::Key;

/// What TSS adds to a packet.
pub const OVERHEAD: usize = HEADER_SIZE + TAG_SIZE;
/// How much of a packet is decrypted without its tag: the header of a PDS request.
pub const PEEK_SIZE: usize = size_of::<uet_wire::pds::Request>();
const HEADER_SIZE: usize = size_of::<Header>();
/// A key seals 2^24 packets at most, which is 2^33 blocks and far within the limits of GCM.
const REKEY_SHIFT: u32 = 24;

/// The part of a packet's counter that selects its key.
pub fn rekey_of(header: &Header) -> u32 {
    (header.counter() >> REKEY_SHIFT) as u32
}

pub struct SenderKey {
    /// It stays in one place, and is wiped there.
    cipher: Box<LessSafeKey>,
    mask: [u8; NONCE_LEN],
    /// That of some packet which it serves.
    sample: Header,
}

impl SenderKey {
    /// The key of the packet with `header`. None if memory is short.
    pub fn derive(job_key: &Key, header: &Header, rekey: u32) -> Option<Self> {
        let (epoch, rekey) = (header.epoch().to_be_bytes(), rekey.to_be_bytes());
        let derived =
            job_key.derive(b"U1", &[&epoch, &rekey[..], header.ssi.as_bytes()].concat())?;
        let (key, rest) = derived.split_at(Key::SIZE);
        Some(Self {
            cipher: Box::new(expand(key)?),
            mask: *rest.first_chunk()?,
            sample: *header,
        })
    }

    pub(crate) fn an(&self) -> bool {
        self.sample.an()
    }

    /// Whether it is the key of another packet of the same sender and domain.
    #[inline]
    pub(crate) fn serves(&self, header: &Header) -> bool {
        let name = |header: &Header| (header.an(), header.tsc.get() >> REKEY_SHIFT);
        name(header) == name(&self.sample)
    }

    #[inline]
    fn nonce(&self, header: &Header) -> Nonce {
        let mut nonce = self.mask;
        let ssi_and_tsc = &header.as_bytes()[HEADER_SIZE - NONCE_LEN..];
        (nonce.iter_mut().zip(ssi_and_tsc)).for_each(|(byte, other)| *byte ^= other);
        Nonce::assume_unique_for_key(nonce)
    }

    /// Fills the room that `packet` has for the header and the tag, and encrypts what lies between.
    #[inline]
    pub fn seal(&self, flow: &Flow, header: &Header, packet: &mut [u8]) -> Option<()> {
        let aad = AdditionalData::new(flow, header, packet.len());
        let (place, body, tag) = parts(packet)?;
        let sealed =
            (self.cipher).seal_in_place_separate_tag(self.nonce(header), Aad::from(aad), body);
        place.copy_from_slice(header.as_bytes());
        tag.copy_from_slice(sealed.ok()?.as_ref());
        Some(())
    }

    /// Decrypts a packet that starts with `header`, or spoils it if its tag is wrong.
    #[inline]
    pub fn open(&self, flow: &Flow, header: &Header, packet: &mut [u8]) -> Option<()> {
        let aad = Aad::from(AdditionalData::new(flow, header, packet.len()));
        let (_, body, tag) = parts(packet)?;
        let opened = (self.cipher).open_in_place_separate_tag(
            self.nonce(header),
            aad,
            Tag::from(*tag),
            body,
            0..,
        );
        opened.ok().map(drop)
    }

    /// The first bytes of a packet that has lost its tag. Anyone may have changed them.
    pub(crate) fn peek(&self, header: &Header, packet: &[u8]) -> Option<[u8; PEEK_SIZE]> {
        let mut start = *packet.get(HEADER_SIZE..)?.first_chunk()?;
        // GCM encrypts and decrypts alike. The tag would leak the key, and goes nowhere.
        let tag =
            (self.cipher).seal_in_place_separate_tag(self.nonce(header), Aad::empty(), &mut start);
        tag.ok().map(|_| start)
    }
}

impl Drop for SenderKey {
    fn drop(&mut self) {
        // ring wipes nothing, so another key takes this one's place.
        if let Some(blank) = expand(&[0; Key::SIZE]) {
            *self.cipher = blank;
            black_box(&*self.cipher);
        }
    }
}

fn expand(key: &[u8]) -> Option<LessSafeKey> {
    UnboundKey::new(&AES_256_GCM, key)
        .ok()
        .map(LessSafeKey::new)
}

#[inline]
fn parts(packet: &mut [u8]) -> Option<(&mut [u8; HEADER_SIZE], &mut [u8], &mut [u8; TAG_SIZE])> {
    let (header, rest) = packet.split_first_chunk_mut()?;
    let (body, tag) = rest.split_last_chunk_mut()?;
    Some((header, body, tag))
}

/// What the tag covers besides the encrypted bytes.
struct AdditionalData {
    bytes: [u8; Flow::MAX_COVERED + HEADER_SIZE],
    len: usize,
}

impl AdditionalData {
    #[inline]
    fn new(flow: &Flow, header: &Header, size: usize) -> Self {
        let (mut bytes, mut len) = ([0; _], 0);
        let mut append = |part: &[u8]| {
            bytes[len..][..part.len()].copy_from_slice(part);
            len += part.len();
        };
        flow.covered(size, &mut append);
        append(header.as_bytes());
        Self { bytes, len }
    }
}

impl AsRef<[u8]> for AdditionalData {
    fn as_ref(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}
