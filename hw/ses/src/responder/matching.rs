//! Which receive takes which message: always the oldest that matches, found without a search
//! through those that do not.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::iter::successors;

use hashbrown::DefaultHashBuilder;
use smallvec::SmallVec;
use uet_regmap::address::EndpointAddress;
use uet_regmap::ids::JobId;

use super::chains::{Chains, Links, Members};
use super::message::{Message, MessageKey};
use super::receive::{Receive, ReceiveKey};
use super::shape_indexes::ShapeIndexes;
use crate::table::Table;

/// The index of unexpected messages leaves out up to this many tag bits that receives ignore.
/// MPI libraries keep a few protocol bits in the tag, and ignore them in every receive.
const MAX_UNINDEXED_BITS: u32 = 8;
/// Bounds the work of indexing receives when a message comes out of turn.
const MAX_UNINDEXED_RECEIVES: usize = 256;
/// The one chain of all unexpected messages.
const BY_AGE: u64 = 0;

/// What a message is matched on.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Envelope {
    pub tag: u64,
    pub source: EndpointAddress,
    pub job: JobId,
}

/// What a receive accepts. It has no `Option`, whose unset bytes Valgrind would report in the
/// programs of users.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Pattern {
    /// With the ignored bits clear.
    tag: u64,
    /// Zero where the shape leaves them out.
    source: EndpointAddress,
    job: JobId,
    shape: Shape,
}

/// Which parts of an envelope a pattern looks at.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Shape {
    ignore: u64,
    source: bool,
    job: bool,
}

impl Pattern {
    pub fn new(tag: u64, ignore: u64, source: Option<EndpointAddress>, job: Option<JobId>) -> Self {
        Self {
            tag: tag & !ignore,
            source: source.unwrap_or_default(),
            job: job.unwrap_or_default(),
            shape: Shape {
                ignore,
                source: source.is_some(),
                job: job.is_some(),
            },
        }
    }

    pub fn tag(&self) -> u64 {
        self.tag
    }

    pub(super) fn shape(&self) -> Shape {
        self.shape
    }

    #[inline(always)]
    fn matches(&self, envelope: &Envelope) -> bool {
        envelope.tag & !self.shape.ignore == self.tag
            && (!self.shape.source || self.source == envelope.source)
            && (!self.shape.job || self.job == envelope.job)
    }
}

impl Shape {
    /// The one pattern of this shape that matches `envelope`.
    pub fn pattern_for(self, envelope: &Envelope) -> Pattern {
        let (source, job) = (
            self.source.then_some(envelope.source),
            self.job.then_some(envelope.job),
        );
        Pattern::new(envelope.tag, self.ignore, source, job)
    }
}

impl Members<ReceiveKey> for Table<ReceiveKey, Receive> {
    fn links(&mut self, key: ReceiveKey) -> &mut Links {
        &mut self[key].links
    }
}

struct ByTag<'a>(&'a mut Table<MessageKey, Message>);
struct ByAge<'a>(&'a mut Table<MessageKey, Message>);

impl Members<MessageKey> for ByTag<'_> {
    fn links(&mut self, key: MessageKey) -> &mut Links {
        &mut self.0[key].by_tag
    }
}

impl Members<MessageKey> for ByAge<'_> {
    fn links(&mut self, key: MessageKey) -> &mut Links {
        &mut self.0[key].by_age
    }
}

/// The posted receives and the unexpected messages of one endpoint, tagged or untagged.
#[derive(Default)]
pub(crate) struct Queues {
    /// The newest receives, oldest first. While messages match them in order they need no index.
    unindexed: VecDeque<ReceiveKey>,
    /// The older ones, chained by the hash of their pattern.
    posted: Chains<ReceiveKey>,
    /// The shapes in use, each with its number of receives.
    shapes: SmallVec<[(Shape, u32); 4]>,
    posts: u64,
    hasher: DefaultHashBuilder,
    by_age: Chains<MessageKey>,
    by_tag: Chains<MessageKey>,
    unindexed_bits: u64,
    by_shape: ShapeIndexes,
}

impl Queues {
    #[inline(always)]
    pub(super) fn post(&mut self, key: ReceiveKey, receives: &mut Table<ReceiveKey, Receive>) {
        self.posts += 1;
        receives[key].sequence = self.posts;
        if self.unindexed.len() == MAX_UNINDEXED_RECEIVES {
            self.index_receives(receives);
        }
        self.unindexed.push_back(key);
    }

    fn index_receives(&mut self, receives: &mut Table<ReceiveKey, Receive>) {
        while let Some(key) = self.unindexed.pop_front() {
            let receive = &mut receives[key];
            receive.chain = self.hasher.hash_one(receive.pattern);
            let shape = receive.pattern.shape;
            match self.shapes.iter_mut().find(|(known, _)| *known == shape) {
                Some((_, count)) => *count += 1,
                None => self.shapes.push((shape, 1)),
            }
            self.posted.push(receive.chain, key, receives);
        }
    }

    #[inline(always)]
    pub(super) fn unpost(&mut self, key: ReceiveKey, receives: &mut Table<ReceiveKey, Receive>) {
        if self.unindexed.front() == Some(&key) {
            self.unindexed.pop_front();
        } else {
            self.unchain(key, receives);
        }
    }

    fn unchain(&mut self, key: ReceiveKey, receives: &mut Table<ReceiveKey, Receive>) {
        self.index_receives(receives);
        let shape = receives[key].pattern.shape;
        if let Some(position) = self.shapes.iter().position(|(known, _)| *known == shape) {
            self.shapes[position].1 -= 1;
            if self.shapes[position].1 == 0 {
                self.shapes.swap_remove(position);
            }
        }
        self.posted.remove(receives[key].chain, key, receives);
    }

    /// The oldest posted receive that takes `envelope`.
    #[inline(always)]
    pub(super) fn find_receive(
        &mut self,
        envelope: &Envelope,
        receives: &mut Table<ReceiveKey, Receive>,
    ) -> Option<ReceiveKey> {
        match self.unindexed.front() {
            Some(&key) if self.posted.is_empty() && receives[key].pattern.matches(envelope) => {
                Some(key)
            }
            _ => self.find_chained(envelope, receives),
        }
    }

    #[inline(never)]
    fn find_chained(
        &mut self,
        envelope: &Envelope,
        receives: &mut Table<ReceiveKey, Receive>,
    ) -> Option<ReceiveKey> {
        self.index_receives(receives);
        let oldest_of = |(shape, _): &(Shape, u32)| {
            let pattern = shape.pattern_for(envelope);
            let first = self.posted.first(self.hasher.hash_one(pattern));
            successors(first, |&key| receives[key].links.next())
                .find(|&key| receives[key].pattern == pattern)
        };
        self.shapes
            .iter()
            .filter_map(oldest_of)
            .min_by_key(|&key| receives[key].sequence)
    }

    pub(super) fn list(&mut self, key: MessageKey, messages: &mut Table<MessageKey, Message>) {
        self.by_age.push(BY_AGE, key, &mut ByAge(messages));
        self.by_shape.add(key, messages);
        self.index(key, messages);
    }

    fn index(&mut self, key: MessageKey, messages: &mut Table<MessageKey, Message>) {
        self.by_tag.push(
            messages[key].info.envelope.tag & !self.unindexed_bits,
            key,
            &mut ByTag(messages),
        );
    }

    pub(super) fn unlist(&mut self, key: MessageKey, messages: &mut Table<MessageKey, Message>) {
        self.by_age.remove(BY_AGE, key, &mut ByAge(messages));
        self.by_shape.remove(key, messages);
        self.by_tag.remove(
            messages[key].info.envelope.tag & !self.unindexed_bits,
            key,
            &mut ByTag(messages),
        );
    }

    /// The oldest unexpected message that `pattern` takes.
    #[inline(always)]
    pub(super) fn find_message(
        &mut self,
        pattern: &Pattern,
        messages: &mut Table<MessageKey, Message>,
    ) -> Option<MessageKey> {
        match self.by_age.is_empty() {
            true => None,
            false => self.search_messages(pattern, messages),
        }
    }

    #[inline(never)]
    fn search_messages(
        &mut self,
        pattern: &Pattern,
        messages: &mut Table<MessageKey, Message>,
    ) -> Option<MessageKey> {
        if let Some(mut candidates) = self.by_shape.candidates(pattern, messages) {
            return candidates.find(|&key| pattern.matches(&messages[key].info.envelope));
        }
        let bits = self.unindexed_bits | pattern.shape.ignore;
        let uses_tags = bits.count_ones() <= MAX_UNINDEXED_BITS;
        if uses_tags && bits != self.unindexed_bits {
            self.reindex(bits, messages);
        }
        let (mut next, mut passed) = match uses_tags {
            true => (self.by_tag.first(pattern.tag & !bits), 0),
            false => (self.by_age.first(BY_AGE), 0),
        };
        while let Some(message) = next.map(|key| &messages[key])
            && !pattern.matches(&message.info.envelope)
        {
            let links = if uses_tags {
                message.by_tag
            } else {
                message.by_age
            };
            (next, passed) = (links.next(), passed + 1);
        }
        let oldest = || self.by_age.first(BY_AGE);
        (self.by_shape).on_search(pattern.shape, passed, oldest, messages);
        next
    }

    fn reindex(&mut self, unindexed_bits: u64, messages: &mut Table<MessageKey, Message>) {
        self.unindexed_bits = unindexed_bits;
        self.by_tag.clear();
        let mut next = self.by_age.first(BY_AGE);
        while let Some(key) = next {
            self.index(key, messages);
            next = messages[key].by_age.next();
        }
    }
}
