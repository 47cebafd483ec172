//! Posted receives by cookie, for cancellation.
//!
//! Most programs cancel seldom or never, so posts keep the index only for a while after a cancel:
//! long enough that their number pays for the scan that builds it again.

use std::iter::successors;

use uet_regmap::ids::EndpointId;

use super::chains::{Chains, Links, Members};
use super::receive::{Receive, ReceiveKey};
use crate::table::Table;

type Receives = Table<ReceiveKey, Receive>;

struct ByCookie<'a>(&'a mut Receives);

impl Members<ReceiveKey> for ByCookie<'_> {
    fn links(&mut self, key: ReceiveKey) -> &mut Links {
        &mut self.0[key].by_cookie
    }
}

fn chain(endpoint: EndpointId, cookie: u64) -> u64 {
    cookie ^ u64::from(endpoint.0).reverse_bits()
}

fn chain_of(receive: &Receive) -> u64 {
    chain(receive.endpoint, receive.cookie)
}

#[derive(Default)]
pub(super) struct Cookies {
    chains: Chains<ReceiveKey>,
    /// Posts until the index lapses. At 0 it is out of date.
    posts_left: usize,
    /// Working space for building it.
    by_age: Vec<(u64, ReceiveKey)>,
}

impl Cookies {
    #[inline(always)]
    pub fn add(&mut self, key: ReceiveKey, receives: &mut Receives) {
        if self.posts_left > 0 {
            self.posts_left -= 1;
            self.chains
                .push(chain_of(&receives[key]), key, &mut ByCookie(receives));
        }
    }

    #[inline(always)]
    pub fn remove(&mut self, key: ReceiveKey, receives: &mut Receives) {
        if self.posts_left > 0 {
            self.chains
                .remove(chain_of(&receives[key]), key, &mut ByCookie(receives));
        }
    }

    pub fn oldest(
        &mut self,
        id: EndpointId,
        cookie: u64,
        receives: &mut Receives,
    ) -> Option<ReceiveKey> {
        if self.posts_left == 0 {
            self.build(receives);
        }
        self.posts_left = receives.capacity();
        successors(self.chains.first(chain(id, cookie)), |&key| {
            receives[key].by_cookie.next()
        })
        .find(|&key| (receives[key].endpoint, receives[key].cookie) == (id, cookie))
    }

    fn build(&mut self, receives: &mut Receives) {
        let posted = receives.iter().filter(|(_, receive)| receive.is_posted());
        self.by_age
            .extend(posted.map(|(key, receive)| (receive.sequence, key)));
        self.by_age.sort_unstable_by_key(|&(sequence, _)| sequence);
        self.chains.clear();
        for (_, key) in self.by_age.drain(..) {
            self.chains
                .push(chain_of(&receives[key]), key, &mut ByCookie(receives));
        }
    }
}
