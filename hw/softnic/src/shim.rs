//! Joins the transport's packet-by-packet output to the transmit path.
use uet_link::{Entropy, Path};
use uet_regmap::descriptor::Segment;
pub(crate) use uet_ses::Blame as TransferId;
use uet_ses::ContextKey;
#[derive(Clone, Copy)]
pub(crate) enum Payload<'a> {
    Bytes(&'a [u8]),
    Memory {
        owner: ContextKey,
        memory: &'a [Segment],
        transfer: TransferId,
    },
}
pub(crate) struct Burst<'a> {
    pub path: &'a Path,
    pub entropy: Entropy,
    pub count: usize,
    pub header_size: usize,
    pub payload_size: usize,
    pub payload: Payload<'a>,
}
pub(crate) struct Shim<'a, 'b> {
    sink: &'a mut crate::tx::Sink<'b>,
    route: Option<(Path, Entropy)>,
    bytes: smallvec::SmallVec<[u8; 128]>,
    memory: smallvec::SmallVec<[Segment; 4]>,
    of: Option<(ContextKey, TransferId)>,
}
impl<'a, 'b> Shim<'a, 'b> {
    pub fn new(sink: &'a mut crate::tx::Sink<'b>) -> Self {
        Self {
            sink,
            route: None,
            bytes: Default::default(),
            memory: Default::default(),
            of: None,
        }
    }
}
impl uet_pds::PacketSink for Shim<'_, '_> {
    fn begin(&mut self, path: &Path, entropy: Entropy) {
        let entropy = match self.route {
            _ if entropy.0 != u16::MAX => entropy,
            Some((p, e)) if p == *path => e,
            _ => Entropy::HOME,
        };
        self.route = Some((*path, entropy));
        self.bytes.clear();
        self.memory.clear();
        self.of = None;
    }
    fn put(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes)
    }
    fn end(&mut self) {
        let Some((path, entropy)) = &self.route else {
            return;
        };
        if self.bytes.is_empty() {
            return self.sink.send(path, *entropy, &[]);
        }
        let payload = match self.of {
            None => Payload::Bytes(&[]),
            Some((owner, transfer)) => Payload::Memory {
                owner,
                memory: &self.memory,
                transfer,
            },
        };
        self.sink.send_burst(
            &Burst {
                path,
                entropy: *entropy,
                count: 1,
                header_size: self.bytes.len(),
                payload_size: 1 << 16,
                payload,
            },
            |_, h| h.copy_from_slice(&self.bytes),
        );
    }
}
impl uet_ses::Link for Shim<'_, '_> {
    fn put_memory(&mut self, owner: ContextKey, at: &Segment, blame: TransferId) {
        self.memory.push(*at);
        self.of = Some((owner, blame));
    }
}
