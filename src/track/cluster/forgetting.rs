//! Takes topics out of the cluster view: those that were deleted, and unused ones when it is full or they are old.

use super::{Asker, Cluster, Source, Topic};
use crate::event::{Body, ForgetReason, TopicsForgotten};
use crate::track::Time;
use crate::track::outbox::Stamp;
use crate::track::topics::{TopicKey, TopicTable};

const MAX_SHOWN_TO: usize = 8;
/// A topic that one of this many latest Metadata answers named is alive. So a cluster that is too
/// large for the view fills it once, and does not churn through it.
const RECENT_ANSWERS: u64 = 64;
/// Room is made for this share of the view at once, since finding what is dead means visiting it all.
const ROOM_DIVISOR: usize = 8;
const MAX_PER_EVENT: usize = 1000;

impl Topic {
    pub(super) fn shown(&mut self, asker: Asker, answer: (u64, Time)) {
        self.last_wanted = answer;
        if !self.shown_to.contains(&asker) {
            self.shown_to.truncate(MAX_SHOWN_TO - 1);
            self.shown_to.insert(0, asker);
        }
    }
}

impl Cluster {
    /// Clients can go on using a topic for minutes without asking about it.
    pub fn keep(&mut self, in_use: impl Iterator<Item = TopicKey>, now: Time) {
        for key in in_use.filter(|key| *key != TopicKey::OTHER) {
            let topic = self.topics.entry(key).or_default();
            (topic.last_wanted, topic.last_used) = ((self.metadata_answers, now), Some(now));
            topic.partitions.expanded();
        }
    }

    /// Forgets the topics and the brokers that nothing has shown since then.
    pub fn forget_before(&mut self, horizon: Time, names: &TopicTable, stamp: Stamp<'_>) {
        let old = self.topics.iter().filter(|(_, topic)| topic.last_wanted.1 < horizon);
        self.forget(old.map(|(key, _)| *key).collect(), ForgetReason::Unused, names, stamp);
        self.brokers.forget_before(horizon);
    }

    /// After the `answer` that lists all topics. ACLs hide topics, so a missing one proves something
    /// only to a client that was shown it before.
    pub(super) fn forget_deleted(&mut self, asker: Asker, answer: u64, source: Source<'_>) {
        let omitted =
            self.topics.iter().filter(|(_, topic)| topic.last_wanted.0 < answer && topic.shown_to.contains(&asker));
        self.forget(omitted.map(|(key, _)| *key).collect(), ForgetReason::Deleted, source.topics, source.stamp);
    }

    /// Forgets the topics that have gone unused for longest. Returns false if all are alive.
    pub fn make_room(&mut self, names: &TopicTable, stamp: Stamp<'_>) -> bool {
        if self.metadata_answers < self.full_until {
            return false;
        }
        let dead =
            self.topics.iter().filter(|(_, topic)| topic.last_wanted.0 + RECENT_ANSWERS <= self.metadata_answers);
        let mut dead: Vec<_> = dead.map(|(key, topic)| (topic.last_wanted.0, *key, topic.partitions.count())).collect();
        dead.sort_unstable();
        let (mut chosen, mut partitions) = (Vec::new(), 0);
        for (_, key, count) in dead {
            if partitions > self.slots / ROOM_DIVISOR && chosen.len() > self.topics.len() / ROOM_DIVISOR {
                break;
            }
            chosen.push(key);
            partitions += count;
        }
        self.forget(chosen, ForgetReason::Unused, names, stamp);
        self.full_until = self.metadata_answers + u64::from(partitions == 0);
        partitions > 0
    }

    fn forget(&mut self, mut keys: Vec<TopicKey>, reason: ForgetReason, names: &TopicTable, stamp: Stamp<'_>) {
        if keys.is_empty() {
            return;
        }
        keys.sort_unstable();
        for keys in keys.chunks(MAX_PER_EVENT) {
            stamp.emit(Body::TopicsForgotten(TopicsForgotten {
                topics: keys.iter().map(|key| names.name(*key)).collect(),
                reason,
            }));
        }
        self.slots -=
            keys.iter().filter_map(|key| self.topics.remove(key)).map(|it| it.partitions.count()).sum::<usize>();
        self.forgotten.extend(keys.into_iter().map(|key| (key, reason)));
        self.trouble.view_changed();
    }
}
