//! Proof, in a channel's first messages, that both NICs hold a secure domain's key.

use std::net::SocketAddr;

use super::ShmLink;
use super::socket::Peer;
use crate::{Path, SecureDomain};

pub type Proof = [u8; 16];

/// The keys of a NIC, as far as its link needs them.
pub trait Credentials: Send {
    /// None if the domain has no key here.
    fn prove(&self, domain: SecureDomain, claim: &[u8]) -> Option<Proof>;

    fn is_proven(&self, domain: SecureDomain, claim: &[u8], proof: &Proof) -> bool;
}

/// It names both ends in order, so that a proof cannot be handed back or on.
fn claim(from: SocketAddr, to: SocketAddr) -> Vec<u8> {
    format!("{} {} {} {}", from.ip(), from.port(), to.ip(), to.port()).into()
}

impl<N> ShmLink<N> {
    /// Those that a peer must show. A port that calls itself needs none.
    fn credentials_for(&self, path: &Path) -> Option<(&dyn Credentials, SocketAddr)> {
        let home = self.homes[&path.local].address;
        (self.credentials.as_deref().filter(|_| home != path.remote)).map(|it| (it, home))
    }

    /// What to say in a hello along `path`. None if the path's domain has no key.
    pub(super) fn proof_for(&self, path: &Path) -> Option<Proof> {
        match self.credentials_for(path) {
            Some((credentials, home)) => credentials.prove(path.domain, &claim(home, path.remote)),
            None => Some(Proof::default()),
        }
    }

    /// Whether `peer` is the far end of `path`, as far as any proof is needed.
    pub(super) fn believes(&self, path: &Path, peer: &Peer) -> bool {
        self.credentials_for(path)
            .is_none_or(|(credentials, home)| {
                credentials.is_proven(peer.domain, &claim(path.remote, home), &peer.proof)
            })
    }
}
