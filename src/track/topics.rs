//! Gives each topic a small number, whether frames call it by name or by id.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use base64::Engine;
use dashmap::DashMap;
use foldhash::{HashMap, HashSet};
use parking_lot::RwLock;

use super::TopicFilter;
use super::outbox::Stamp;
use crate::event::{BlindReason, Name, OTHER};
use crate::wire::{TopicRef, Topics};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TopicKey(u32);

impl TopicKey {
    /// Every topic that is past the limit or filtered out. Its errors are counted, and no more.
    pub const OTHER: Self = Self(0);
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct PartitionKey {
    pub topic: TopicKey,
    pub partition: i32,
}

impl PartitionKey {
    /// The key of a frame's entry, given the keys of the frame's topics.
    #[inline]
    pub fn of(topics: &[TopicKey], topic: u32, partition: i32) -> Self {
        Self { topic: topics.get(topic as usize).copied().unwrap_or(TopicKey::OTHER), partition }
    }
}

/// One round of the hasher rather than two: this runs for every partition of every response.
impl std::hash::Hash for PartitionKey {
    #[inline]
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        state.write_u64(u64::from(self.topic.0) << 32 | u64::from(self.partition.cast_unsigned()));
    }
}

/// A key is never given out twice, so one that outlives its name cannot come to mean another topic.
#[derive(Default)]
struct Names {
    by_key: HashMap<TopicKey, Name>,
    newest: u32,
    merged: Merged,
}

/// From the key that a topic had by its id to the one that it had by its name, once Metadata has tied the two.
pub type Merged = HashMap<TopicKey, TopicKey>;

pub struct TopicTable {
    by_name: DashMap<Name, TopicKey, foldhash::fast::RandomState>,
    by_id: DashMap<[u8; 16], TopicKey, foldhash::fast::RandomState>,
    /// Its write lock also orders changes to the two maps.
    names: RwLock<Names>,
    merges: AtomicU64,
    limit: usize,
    filter: TopicFilter,
}

/// As Kafka's tools write an id.
fn stand_in(id: [u8; 16]) -> String {
    base64::prelude::BASE64_URL_SAFE_NO_PAD.encode(id)
}

impl TopicTable {
    pub fn new(limit: usize, filter: TopicFilter) -> Self {
        let by_name = DashMap::from_iter([(Name::from(OTHER), TopicKey::OTHER)]);
        Self { by_name, by_id: DashMap::default(), names: RwLock::default(), merges: AtomicU64::new(0), limit, filter }
    }

    pub fn name(&self, key: TopicKey) -> Name {
        self.names.read().by_key.get(&key).cloned().unwrap_or_else(|| OTHER.into())
    }

    pub fn names_by_id(&self) -> Vec<(Name, Name)> {
        let followed =
            self.by_id.iter().map(|entry| (*entry.key(), *entry.value())).filter(|(_, key)| *key != TopicKey::OTHER);
        Vec::from_iter(followed).into_iter().map(|(id, key)| (stand_in(id).into(), self.name(key))).collect()
    }

    /// Adds the keys that `keys` does not have yet.
    pub fn resolve(&self, topics: &Topics, keys: &mut Vec<TopicKey>, stamp: Stamp<'_>) {
        keys.extend(
            topics.after(keys.len()).map(|topic| self.known(topic).unwrap_or_else(|| self.learn(topic, stamp))),
        );
    }

    /// `None` if there has been no merge since the count `seen`, which is brought up to date.
    #[inline]
    pub fn merged_since(&self, seen: &mut u64) -> Option<Merged> {
        let merges = self.merges.load(Relaxed);
        (std::mem::replace(seen, merges) != merges).then(|| self.names.read().merged.clone())
    }

    pub fn is_nearly_full(&self) -> bool {
        self.names.read().by_key.len() >= self.limit - self.limit / 8
    }

    pub fn newest(&self) -> TopicKey {
        TopicKey(self.names.read().newest)
    }

    /// Forgets the topics that are not `needed`, except those learned since `newest` was.
    pub fn keep_only(&self, needed: &HashSet<TopicKey>, newest: TopicKey) {
        let (mut names, keep) =
            (self.names.write(), |key: &TopicKey| *key == TopicKey::OTHER || *key > newest || needed.contains(key));
        names.by_key.retain(|key, _| keep(key));
        names.merged.retain(|key, _| keep(key));
        self.by_name.retain(|_, key| keep(key));
        self.by_id.retain(|_, key| keep(key));
    }

    /// A misspelt filter would otherwise look like a healthy cluster.
    pub fn remind_if_all_are_filtered(&self, stamp: Stamp<'_>) {
        if self.names.read().newest > 0 {
            return;
        }
        let named = self.by_name.iter().map(|entry| entry.key().clone()).filter(|name| &**name != OTHER).min();
        if let Some(example) =
            named.or_else(|| (!self.by_id.is_empty()).then(|| "one that no Metadata has named".into()))
        {
            stamp.blind(BlindReason::Filtered, None, || {
                format!("--topics and --ignore-topics leave out every topic seen so far, such as {example}")
            });
        }
    }

    fn known(&self, topic: TopicRef<'_>) -> Option<TopicKey> {
        let by_name = || self.by_name.get(&*String::from_utf8_lossy(topic.name)).map(|key| *key);
        match topic.id {
            None => by_name(),
            Some(id) => {
                self.by_id.get(&id).map(|key| *key).filter(|key| topic.name.is_empty() || by_name() == Some(*key))
            }
        }
    }

    #[cold]
    fn learn(&self, topic: TopicRef<'_>, stamp: Stamp<'_>) -> TopicKey {
        let mut names = self.names.write();
        if self.filter.is_set() && (topic.name.is_empty() || !self.filter.follows(&String::from_utf8_lossy(topic.name)))
        {
            return self.leave_out(topic);
        }
        let stand_in = topic.id.map(stand_in);
        let name: Name = match &stand_in {
            Some(id) if topic.name.is_empty() => id.as_str().into(),
            _ => String::from_utf8_lossy(topic.name).into(),
        };
        let named = self.by_name.get(&name).map(|key| *key);
        let unnamed = stand_in.filter(|id| **id != *name).and_then(|id| self.by_name.remove(&*id)).map(|(_, key)| key);
        if let Some((unnamed, named)) = unnamed.zip(named) {
            names.merged.insert(unnamed, named);
            self.merges.fetch_add(1, Relaxed);
        }
        let key = match named.or(unnamed) {
            Some(key) => key,
            None if !stamp.has_room_for(500) => return TopicKey::OTHER,
            None if names.by_key.len() < self.limit => {
                names.newest = names.newest.wrapping_add(1).max(1);
                TopicKey(names.newest)
            }
            None => {
                drop(names);
                stamp.limit_reached("--max-topics", self.limit);
                return TopicKey::OTHER;
            }
        };
        if key != TopicKey::OTHER {
            names.by_key.insert(key, name.clone());
        }
        self.by_name.insert(name, key);
        self.note_id(topic, key);
        key
    }

    /// A filter cannot judge a bare id, so that is left out too until Metadata gives its name.
    fn leave_out(&self, topic: TopicRef<'_>) -> TopicKey {
        if let Some(key) = self.known(topic) {
            return key; // Another worker has just learned the name.
        }
        // Only a cache, so that the next frame need not come this way.
        if !topic.name.is_empty() && self.by_name.len() <= self.limit.saturating_mul(2) {
            self.by_name.insert(String::from_utf8_lossy(topic.name).into(), TopicKey::OTHER);
        }
        self.note_id(topic, TopicKey::OTHER);
        TopicKey::OTHER
    }

    fn note_id(&self, topic: TopicRef<'_>, key: TopicKey) {
        let Some(id) = topic.id else { return };
        // A topic that is deleted and made again keeps its name and leaves an old id behind.
        if self.by_id.len() >= self.limit.saturating_mul(3) {
            self.by_id.retain(|_, owner| *owner != key);
        }
        self.by_id.insert(id, key);
    }
}
