//! A slab with a key type of its own. Unlike the `slab` crate, it builds and drops its values in
//! place: operations and receives are large enough for two moves to show in a short message's cost.

use std::marker::PhantomData;
use std::ops::{Index, IndexMut};

use uet_regmap::ids::{CounterId, CqId, EndpointId, RegionId};

/// A slot number plus one, so that 0 names nothing.
pub(crate) trait Key: Copy {
    fn from_number(number: u32) -> Self;
    fn number(self) -> u32;
}

macro_rules! impl_key {
    ($($name:ty),+) => {$(
        impl $crate::table::Key for $name {
            fn from_number(number: u32) -> Self {
                Self(number)
            }

            fn number(self) -> u32 {
                self.0
            }
        }
    )+};
}

macro_rules! key {
    ($(#[$meta:meta])* $visibility:vis struct $name:ident;) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        $visibility struct $name(u32);

        $crate::table::impl_key!($name);
    };
}

pub(crate) use {impl_key, key};

impl_key!(CounterId, CqId, EndpointId, RegionId);

pub(crate) struct Table<K, V> {
    slots: Vec<Option<V>>,
    /// The empty slots. The last to be freed is the first to be reused.
    free: Vec<u32>,
    key: PhantomData<K>,
}

impl<K, V> Default for Table<K, V> {
    fn default() -> Self {
        Self {
            slots: Vec::new(),
            free: Vec::new(),
            key: PhantomData,
        }
    }
}

fn slot(key: impl Key) -> usize {
    (key.number() as usize).wrapping_sub(1)
}

fn key_of<K: Key>(slot: usize) -> K {
    K::from_number(slot as u32 + 1)
}

impl<K: Key, V> Table<K, V> {
    pub fn len(&self) -> usize {
        self.slots.len() - self.free.len()
    }

    /// No scan passes more slots than this.
    pub fn capacity(&self) -> usize {
        self.slots.capacity()
    }

    /// Whether memory allows one more value, for an owner that has `held` of them.
    #[inline(always)]
    pub fn admits(&self, held: usize) -> bool {
        uet_sys::heap::admits(held, || self.len() < self.capacity())
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline(always)]
    pub fn insert(&mut self, value: V) -> K {
        self.insert_with(|| value).0
    }

    #[inline(always)]
    pub fn insert_with(&mut self, make: impl FnOnce() -> V) -> (K, &mut V) {
        let slot = match self.free.pop() {
            Some(slot) => slot as usize,
            None => self.grow(),
        };
        (key_of(slot), self.slots[slot].get_or_insert_with(make))
    }

    #[cold]
    fn grow(&mut self) -> usize {
        self.slots.push(None);
        self.free.reserve(self.slots.len());
        self.slots.len() - 1
    }

    #[inline(always)]
    pub fn remove(&mut self, key: K) -> V {
        let value = self.slots[slot(key)].take().expect("the key is in use");
        self.free.push(slot(key) as u32);
        value
    }

    /// As [`Self::remove`], for a value that is not wanted.
    #[inline(always)]
    pub fn delete(&mut self, key: K) {
        let value = &mut self.slots[slot(key)];
        assert!(value.is_some(), "the key is in use");
        *value = None;
        self.free.push(slot(key) as u32);
    }

    #[inline(always)]
    pub fn get(&self, key: K) -> Option<&V> {
        self.slots.get(slot(key))?.as_ref()
    }

    #[inline(always)]
    pub fn get_mut(&mut self, key: K) -> Option<&mut V> {
        self.slots.get_mut(slot(key))?.as_mut()
    }

    pub fn iter(&self) -> impl Iterator<Item = (K, &V)> {
        (self.slots.iter().enumerate())
            .filter_map(|(slot, value)| Some((key_of(slot), value.as_ref()?)))
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut V> {
        self.slots.iter_mut().flatten()
    }

    /// The keys of the values that `select` picks, to go through while the table changes.
    pub fn select(&self, select: impl Fn(&V) -> bool) -> Vec<K> {
        self.iter()
            .filter(|(_, value)| select(value))
            .map(|(key, _)| key)
            .collect()
    }
}

impl<K: Key, V> Index<K> for Table<K, V> {
    type Output = V;

    #[inline(always)]
    fn index(&self, key: K) -> &V {
        self.get(key).expect("the key is in use")
    }
}

impl<K: Key, V> IndexMut<K> for Table<K, V> {
    #[inline(always)]
    fn index_mut(&mut self, key: K) -> &mut V {
        self.get_mut(key).expect("the key is in use")
    }
}
