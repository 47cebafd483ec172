//! Unexpected messages, chained by just what some receives look at.
//!
//! The index by tag does nothing for a receive that ignores many tag bits, or that wants one of many
//! senders of a tag. Such a shape gets an index of its own once its searches prove long. All of
//! these go when the backlog has drained, so that short queues never pay for them.

use std::hash::BuildHasher;
use std::iter::successors;

use hashbrown::DefaultHashBuilder;

use super::chains::{Chains, Links, Members};
use super::matching::{Pattern, Shape};
use super::message::{Message, MessageKey};
use crate::table::Table;

/// Each costs every message a pair of links.
pub(super) const MAX_INDEXES: usize = 3;
/// A search that passes no more messages costs less than an index would.
const SHORT_SEARCH: usize = 16;
/// An index replaces another only after searches have passed the backlog this often. More shapes
/// than indexes then cost little more than searching.
const PASSES_PER_REPLACEMENT: usize = 16;

type Messages = Table<MessageKey, Message>;

struct ByShape<'a>(&'a mut Messages, usize);

impl Members<MessageKey> for ByShape<'_> {
    fn links(&mut self, key: MessageKey) -> &mut Links {
        &mut self.0[key].by_shape[self.1]
    }
}

struct Index {
    shape: Shape,
    chains: Chains<MessageKey>,
    last_search: u64,
}

#[derive(Default)]
pub(super) struct ShapeIndexes {
    indexes: Vec<Index>,
    hasher: DefaultHashBuilder,
    searches: u64,
    /// The messages that long searches have passed since an index was last built.
    passed: usize,
}

impl ShapeIndexes {
    fn chain_of(&self, slot: usize, message: &Message) -> u64 {
        let pattern = self.indexes[slot].shape.pattern_for(&message.info.envelope);
        self.hasher.hash_one(pattern)
    }

    fn add_to(&mut self, slot: usize, key: MessageKey, messages: &mut Messages) {
        let chain = self.chain_of(slot, &messages[key]);
        (self.indexes[slot].chains).push(chain, key, &mut ByShape(messages, slot));
    }

    pub fn add(&mut self, key: MessageKey, messages: &mut Messages) {
        (0..self.indexes.len()).for_each(|slot| self.add_to(slot, key, messages));
    }

    pub fn remove(&mut self, key: MessageKey, messages: &mut Messages) {
        for slot in 0..self.indexes.len() {
            let chain = self.chain_of(slot, &messages[key]);
            (self.indexes[slot].chains).remove(chain, key, &mut ByShape(messages, slot));
        }
        if (self.indexes.first()).is_some_and(|index| index.chains.is_empty()) {
            self.indexes.clear();
        }
    }

    /// The messages that `pattern` may take, oldest first, if its shape has an index.
    pub fn candidates<'a>(
        &mut self,
        pattern: &Pattern,
        messages: &'a Messages,
    ) -> Option<impl Iterator<Item = MessageKey> + use<'a>> {
        let slot = (self.indexes.iter()).position(|index| index.shape == pattern.shape())?;
        self.searches += 1;
        self.indexes[slot].last_search = self.searches;
        let first = self.indexes[slot]
            .chains
            .first(self.hasher.hash_one(pattern));
        Some(successors(first, move |&key| {
            messages[key].by_shape[slot].next()
        }))
    }

    /// Follows a search that had no index of its own, and passed some messages in vain.
    pub fn on_search(
        &mut self,
        shape: Shape,
        passed: usize,
        oldest: impl FnOnce() -> Option<MessageKey>,
        messages: &mut Messages,
    ) {
        if passed <= SHORT_SEARCH {
            return;
        }
        self.passed += passed;
        let index = Index {
            shape,
            chains: Chains::default(),
            last_search: self.searches,
        };
        let slot = match (0..self.indexes.len()).min_by_key(|&it| self.indexes[it].last_search) {
            Some(_) if self.indexes.len() == MAX_INDEXES && !self.may_replace(messages) => return,
            Some(stalest) if self.indexes.len() == MAX_INDEXES => {
                self.indexes[stalest] = index;
                stalest
            }
            _ => {
                self.indexes.push(index);
                self.indexes.len() - 1
            }
        };
        self.passed = 0;
        let mut next = oldest();
        while let Some(key) = next {
            self.add_to(slot, key, messages);
            next = messages[key].by_age.next();
        }
    }

    fn may_replace(&self, messages: &Messages) -> bool {
        self.passed >= PASSES_PER_REPLACEMENT * messages.len()
    }
}
