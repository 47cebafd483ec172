//! Picks the few peers that get a connected socket each, which spares their sends a route lookup.

use std::hash::BuildHasher;
use std::net::SocketAddr;

use hashbrown::DefaultHashBuilder;

/// Connected sockets of one port, at most.
pub(crate) const FAVOURITES: usize = 8;
/// The lead over its rivals that earns a peer a socket, and the most lead that it can store.
const EARNED: u16 = 64;
const MAX_LEAD: u16 = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Standing {
    Ordinary,
    /// The peer has just earned this place.
    Promoted(usize),
    Favourite(usize),
    /// The place's holder has just lost it.
    Vacated(usize),
}

#[derive(Clone, Copy, Default)]
struct Place {
    peer: Option<SocketAddr>,
    lead: u16,
    earned: bool,
}

/// Peers are hashed to places, and a majority vote of recent sends decides each place.
#[derive(Default)]
pub(crate) struct Favourites {
    places: [Place; FAVOURITES],
    hasher: DefaultHashBuilder,
}

impl Favourites {
    /// Counts a send to `peer`.
    #[inline]
    pub fn vote(&mut self, peer: SocketAddr) -> Standing {
        let index = self.hasher.hash_one(peer) as usize % FAVOURITES;
        let place = &mut self.places[index];
        if place.peer == Some(peer) {
            place.lead = (place.lead + 1).min(MAX_LEAD);
            return match (place.earned, place.lead >= EARNED) {
                (true, _) => Standing::Favourite(index),
                (false, false) => Standing::Ordinary,
                (false, true) => {
                    place.earned = true;
                    Standing::Promoted(index)
                }
            };
        }
        if place.lead > 0 {
            place.lead -= 1;
            return Standing::Ordinary;
        }
        let previous = std::mem::replace(
            place,
            Place {
                peer: Some(peer),
                lead: 1,
                earned: false,
            },
        );
        if previous.earned {
            Standing::Vacated(index)
        } else {
            Standing::Ordinary
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn peer(port: u16) -> SocketAddr {
        SocketAddr::from(([127, 0, 0, 1], port))
    }

    #[test]
    fn a_steady_peer_is_promoted_once_and_a_crowd_never() {
        let mut favourites = Favourites::default();
        let votes: Vec<_> = (0..100).map(|_| favourites.vote(peer(1))).collect();
        assert!(votes[..63].iter().all(|&vote| vote == Standing::Ordinary));
        let Standing::Promoted(place) = votes[63] else {
            panic!("{:?}", votes[63])
        };
        assert!(
            votes[64..]
                .iter()
                .all(|&vote| vote == Standing::Favourite(place))
        );

        let crowd = (0..100_000u32).map(|send| favourites.vote(peer(2 + (send % 1000) as u16)));
        let changes: Vec<_> = crowd.filter(|&vote| vote != Standing::Ordinary).collect();
        assert_eq!(changes, [Standing::Vacated(place)]);
    }
}
