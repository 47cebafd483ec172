//! Picks the few routes that get a connected socket each, which spares their sends a lookup.
//! A route is a peer and an entropy value.

use std::hash::BuildHasher;
use std::net::SocketAddr;

use hashbrown::DefaultHashBuilder;
use uet_pds::Entropy;

/// Connected sockets of one port, at most.
pub(crate) const FAVOURITES: usize = 16;
/// The lead over its rivals that earns a route a socket, and the most lead that it can store.
const EARNED: u16 = 64;
const MAX_LEAD: u16 = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Standing {
    Ordinary,
    /// The route has just earned this place.
    Promoted(usize),
    Favourite(usize),
    /// The place's holder has just lost it.
    Vacated(usize),
}

#[derive(Clone, Copy, Default)]
struct Place {
    route: Option<(SocketAddr, Entropy)>,
    lead: u16,
    earned: bool,
    /// The route has been probed since it earned its socket.
    doubted: bool,
}

/// Routes are hashed to places, and a majority vote of recent sends decides each place.
#[derive(Default)]
pub(crate) struct Favourites {
    places: [Place; FAVOURITES],
    hasher: DefaultHashBuilder,
    /// The place of the last send.
    latest: usize,
    /// Nothing has trailed that send yet.
    is_fresh: bool,
}

impl Favourites {
    /// Counts a send to `peer`.
    #[inline(always)]
    pub fn vote(&mut self, peer: &SocketAddr, entropy: Entropy) -> Standing {
        self.is_fresh = true;
        let route = Some((*peer, entropy));
        let place = &self.places[self.latest % FAVOURITES];
        if place.lead == MAX_LEAD && place.route == route {
            return Standing::Favourite(self.latest);
        }
        self.count(*peer, entropy)
    }

    /// The place of the last send, if `peer` holds it. Each send can be trailed once, so that a
    /// dead route swallows no more ACKs than requests.
    pub fn trail(&mut self, peer: &SocketAddr) -> Option<usize> {
        let place = &self.places[self.latest];
        let holds = place.earned && place.route.is_some_and(|(to, _)| to == *peer);
        (std::mem::take(&mut self.is_fresh) && holds).then_some(self.latest)
    }

    fn place_of(&self, peer: SocketAddr, entropy: Entropy) -> Option<usize> {
        (self.places.iter()).position(|place| place.earned && place.route == Some((peer, entropy)))
    }

    pub fn doubt(&mut self, peer: SocketAddr, entropy: Entropy) {
        if let Some(index) = self.place_of(peer, entropy) {
            self.places[index].doubted = true;
        }
    }

    /// Makes a doubted route earn its socket anew, and returns its place.
    pub fn demote_if_doubted(&mut self, peer: SocketAddr, entropy: Entropy) -> Option<usize> {
        let index = (self.place_of(peer, entropy)).filter(|&index| self.places[index].doubted)?;
        self.places[index] = Place::default();
        Some(index)
    }

    #[inline(never)]
    fn count(&mut self, peer: SocketAddr, entropy: Entropy) -> Standing {
        let route = Some((peer, entropy));
        // The routes to one peer take neighbouring places, so they never compete.
        let index =
            (self.hasher.hash_one(peer) as u16 as usize + usize::from(entropy.0)) % FAVOURITES;
        self.latest = index;
        let place = &mut self.places[index];
        if place.route == route {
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
                route,
                lead: 1,
                ..Place::default()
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
    fn a_route_loses_its_socket_only_once_it_has_been_doubted() {
        let mut favourites = Favourites::default();
        let votes = (0..EARNED).map(|_| favourites.vote(&peer(1), Entropy::HOME));
        let Some(Standing::Promoted(place)) = votes.last() else {
            panic!("it was not promoted")
        };
        favourites.doubt(peer(2), Entropy::HOME);
        assert_eq!(favourites.demote_if_doubted(peer(1), Entropy::HOME), None);
        favourites.doubt(peer(1), Entropy::HOME);
        let vote = |favourites: &mut Favourites| favourites.vote(&peer(1), Entropy::HOME);
        assert_eq!(vote(&mut favourites), Standing::Favourite(place));
        let demoted = favourites.demote_if_doubted(peer(1), Entropy::HOME);
        assert_eq!(demoted, Some(place));
        assert_eq!(vote(&mut favourites), Standing::Ordinary);
    }

    #[test]
    fn a_steady_peer_is_promoted_once_and_a_crowd_never() {
        let mut favourites = Favourites::default();
        let votes: Vec<_> = (0..100)
            .map(|_| favourites.vote(&peer(1), Entropy::HOME))
            .collect();
        assert!(votes[..63].iter().all(|&vote| vote == Standing::Ordinary));
        let Standing::Promoted(place) = votes[63] else {
            panic!("{:?}", votes[63])
        };
        assert!(
            votes[64..]
                .iter()
                .all(|&vote| vote == Standing::Favourite(place))
        );

        let crowd = (0..100_000u32)
            .map(|send| favourites.vote(&peer(2 + (send % 1000) as u16), Entropy::HOME));
        let changes: Vec<_> = crowd.filter(|&vote| vote != Standing::Ordinary).collect();
        assert_eq!(changes, [Standing::Vacated(place)]);
    }
}
