//! A slab with a key type of its own.

use std::marker::PhantomData;
use std::ops::{Index, IndexMut};

use slab::Slab;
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
    slab: Slab<V>,
    key: PhantomData<K>,
}

impl<K, V> Default for Table<K, V> {
    fn default() -> Self {
        Self {
            slab: Slab::new(),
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
        self.slab.len()
    }

    /// No scan passes more slots than this.
    pub fn capacity(&self) -> usize {
        self.slab.capacity()
    }

    pub fn is_empty(&self) -> bool {
        self.slab.is_empty()
    }

    #[inline(always)]
    pub fn insert(&mut self, value: V) -> K {
        key_of(self.slab.insert(value))
    }

    #[inline(always)]
    pub fn remove(&mut self, key: K) -> V {
        self.slab.remove(slot(key))
    }

    pub fn get(&self, key: K) -> Option<&V> {
        self.slab.get(slot(key))
    }

    pub fn get_mut(&mut self, key: K) -> Option<&mut V> {
        self.slab.get_mut(slot(key))
    }

    pub fn iter(&self) -> impl Iterator<Item = (K, &V)> {
        self.slab.iter().map(|(slot, value)| (key_of(slot), value))
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut V> {
        self.slab.iter_mut().map(|(_, value)| value)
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
        &self.slab[slot(key)]
    }
}

impl<K: Key, V> IndexMut<K> for Table<K, V> {
    #[inline(always)]
    fn index_mut(&mut self, key: K) -> &mut V {
        &mut self.slab[slot(key)]
    }
}
