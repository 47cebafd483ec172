//! What the sublayer holds, for tools.

use std::net::SocketAddr;

use crate::Ses;

/// Totals over all contexts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Queued {
    pub transmits: u64,
    pub receives: u64,
    pub unexpected: u64,
    pub unexpected_bytes: u64,
}

impl Ses {
    pub fn queued(&self) -> Queued {
        let mut total = Queued::default();
        for (_, context) in self.objects.contexts.iter() {
            total.transmits += u64::from(context.usage.transmits);
            total.receives += u64::from(context.usage.receives);
            total.unexpected += u64::from(context.unexpected.messages);
            total.unexpected_bytes += context.unexpected.bytes as u64;
        }
        total
    }

    /// The applications' transmit operations that have not ended, by peer. A peer may come twice.
    pub fn pending(&self) -> impl Iterator<Item = (SocketAddr, u32)> {
        self.initiator.pending()
    }
}
