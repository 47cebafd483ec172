//! TSS as a protection. The cryptography is in `uet-tss`.

use std::io;

use uet_link::SecureDomain;
use uet_pds::Stamp;
use uet_regmap::ids::JobId;
use uet_tss::{Opener, Sealer, SharedKeyring};
use uet_wire::tss::{Header, TAG_SIZE};

use super::{Flow, Overhead, Passed, Peeked, Protection};

pub(super) const OVERHEAD: Overhead = Overhead {
    header: size_of::<Header>(),
    trailer: TAG_SIZE,
};

pub(super) struct Tss {
    sealer: Sealer,
    opener: Opener,
}

impl Tss {
    pub fn new(keyring: &SharedKeyring, first: Option<Stamp>) -> io::Result<Self> {
        Ok(Self {
            sealer: match first {
                Some(Stamp { ssi, tsc }) => Sealer::starting_at(keyring.clone(), ssi, tsc),
                None => Sealer::new(keyring.clone())?,
            },
            opener: Opener::new(keyring.clone()),
        })
    }
}

fn origin(header: &Header) -> (SecureDomain, Stamp) {
    let (ssi, tsc) = (header.ssi.get(), header.tsc.get());
    (SecureDomain::of(header.sdi.get()), Stamp { ssi, tsc })
}

fn peeked(header: &Header, start: &[u8]) -> Peeked {
    let (domain, stamp) = origin(header);
    Peeked {
        bytes: std::array::from_fn(|at| start.get(at).copied().unwrap_or(0)),
        domain,
        stamp,
    }
}

impl Protection for Tss {
    fn seal(
        &mut self,
        flow: &Flow,
        domain: SecureDomain,
        burst: &mut [u8],
        segment_size: usize,
    ) -> bool {
        let seal = |sdi| self.sealer.seal(flow, JobId(sdi), burst, segment_size);
        domain.sdi().and_then(seal).is_some()
    }

    fn open(&mut self, flow: &Flow, burst: &mut [u8], segment_size: usize) -> Passed {
        let Some(opened) = self.opener.open(flow, burst, segment_size) else {
            return Passed::default();
        };
        let ((domain, stamp), len) = (origin(&opened.header), opened.len);
        Passed { len, domain, stamp }
    }

    fn peek_trimmed(&self, packet: &[u8]) -> Option<Peeked> {
        let (header, bytes) = self.opener.peek(packet)?;
        Some(peeked(&header, &bytes))
    }

    fn peek_quote(&self, quote: &[u8]) -> Option<Peeked> {
        let (header, bytes) = self.sealer.peek(quote)?;
        Some(peeked(&header, &bytes))
    }

    fn forget_keys(&mut self) {
        self.sealer.forget_keys();
        self.opener.forget_keys();
    }
}
