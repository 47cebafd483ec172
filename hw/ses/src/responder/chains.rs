//! Many first-in, first-out lists over one set of keys, each found by a hash.

use std::marker::PhantomData;

use hashbrown::HashMap;
use hashbrown::hash_map::Entry;

use crate::table::Key;

/// A member's neighbours, kept in the member itself. 0 stands for none.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Links {
    previous: u32,
    next: u32,
}

/// Gives access to the links of each member.
pub(crate) trait Members<K> {
    fn links(&mut self, key: K) -> &mut Links;
}

impl Links {
    pub fn next<K: Key>(self) -> Option<K> {
        (self.next != 0).then(|| K::from_number(self.next))
    }
}

pub(crate) struct Chains<K> {
    /// The first and the last member of each list that has any.
    ends: HashMap<u64, (u32, u32)>,
    key: PhantomData<K>,
}

impl<K> Default for Chains<K> {
    fn default() -> Self {
        Self {
            ends: HashMap::new(),
            key: PhantomData,
        }
    }
}

impl<K: Key> Chains<K> {
    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    pub fn clear(&mut self) {
        self.ends.clear();
    }

    pub fn first(&self, chain: u64) -> Option<K> {
        self.ends
            .get(&chain)
            .map(|&(first, _)| K::from_number(first))
    }

    pub fn push(&mut self, chain: u64, key: K, members: &mut impl Members<K>) {
        let ends = self.ends.entry(chain).or_insert((key.number(), 0));
        let previous = std::mem::replace(&mut ends.1, key.number());
        *members.links(key) = Links { previous, next: 0 };
        if previous != 0 {
            members.links(K::from_number(previous)).next = key.number();
        }
    }

    pub fn remove(&mut self, chain: u64, key: K, members: &mut impl Members<K>) {
        let Links { previous, next } = std::mem::take(members.links(key));
        if previous != 0 {
            members.links(K::from_number(previous)).next = next;
        }
        if next != 0 {
            members.links(K::from_number(next)).previous = previous;
        }
        if (previous == 0 || next == 0)
            && let Entry::Occupied(mut ends) = self.ends.entry(chain)
        {
            match (previous, next) {
                (0, 0) => drop(ends.remove()),
                (0, _) => ends.get_mut().0 = next,
                _ => ends.get_mut().1 = previous,
            }
        }
    }
}
