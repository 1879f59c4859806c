//! Takes Metadata responses into the cluster view. A large one comes in instalments.

use super::{Asker, Cluster, EndpointId, Partition, Source};
use crate::event::{BlindReason, SignKind};
use crate::track::outbox::Stamp;
use crate::track::topics::{PartitionKey, TopicKey};
use crate::wire::{ErrorCode, Response};

/// What one with three replicas takes in a response, less a margin.
const BYTES_PER_PARTITION: usize = 40;

/// How far the view has got with one response.
#[derive(Debug, Default)]
pub struct Intake {
    /// Its number among all Metadata responses, from its first instalment on.
    number: Option<u64>,
    topics_taken: usize,
    has_topic_ids: bool,
    /// Where in the view its next partition is likely to be.
    next_partition: usize,
}

impl Cluster {
    /// Takes in the partitions that `response` holds now, and whatever else is new in it. False if it
    /// comes from another cluster, and was left out. `lists_all` is for the end of a list of all topics.
    pub fn metadata(
        &mut self,
        source: Source<'_>,
        asker: Asker,
        lists_all: bool,
        response: &Response,
        topics: &[TopicKey],
        intake: &mut Intake,
    ) -> bool {
        let stamp = source.stamp;
        if intake.number.is_none() {
            if !self.accept_cluster_id(source.endpoint, response, stamp) {
                return false;
            }
            self.brokers.list(response, true, stamp);
            self.brokers.identify_the_lost(response, stamp);
            self.metadata_answers += 1;
            // Growing later would move all that is there in one go.
            let likely = (response.bytes / BYTES_PER_PARTITION).min(self.max_partitions);
            self.partitions.reserve(likely.saturating_sub(self.partitions.len()));
        }
        let number = *intake.number.get_or_insert(self.metadata_answers);
        self.take_topics(source, asker, response, topics, intake);
        if lists_all && !response.error.is_error() && !response.brokers.is_empty() {
            self.forget_deleted(asker, number, source);
        }
        self.take_partitions(source, response, topics, intake);
        // A broker that has just thawed still names itself.
        let speaker = self.brokers.id_of(source.endpoint);
        for broker in self.brokers.suspect(stamp.now).filter(|broker| Some(*broker) != speaker) {
            if response.answers.iter().any(|answer| answer.leader.is_some_and(|leader| leader.id == Some(broker))) {
                stamp.sign(SignKind::StillNamedLeader, None, Some(broker), |sign| {
                    sign.detail = "Metadata still names it as a leader".to_owned()
                });
            }
        }
        true
    }

    fn take_topics(
        &mut self,
        source: Source<'_>,
        asker: Asker,
        response: &Response,
        topics: &[TopicKey],
        intake: &mut Intake,
    ) {
        let taken = std::mem::replace(&mut intake.topics_taken, topics.len());
        for (topic, key) in response.topics.after(taken).zip(topics.iter().skip(taken)) {
            intake.has_topic_ids |= topic.id.is_some();
            if *key == TopicKey::OTHER {
                continue;
            }
            let known = self.topics.entry(*key).or_default();
            let replaced = topic.id.is_some() && known.id.is_some() && topic.id != known.id;
            if replaced || (topic.error == ErrorCode::UNKNOWN_TOPIC_OR_PARTITION && topic.id.or(known.id).is_none()) {
                known.recreated = Some(source.stamp.now);
            }
            known.id = topic.id.or(known.id);
            known.shown(asker, self.metadata_answers);
            self.forgotten.remove(key);
        }
    }

    fn take_partitions(&mut self, source: Source<'_>, response: &Response, topics: &[TopicKey], intake: &mut Intake) {
        let (now, mut changes) = (source.stamp.now, self.changes(None));
        let mut topic = (TopicKey::OTHER, None);
        for (index, answer) in response.answers.iter().enumerate() {
            let key = PartitionKey::of(topics, answer.topic, answer.partition);
            let Some(leader) = answer.leader else { continue };
            if topic.0 != key.topic {
                topic = (key.topic, self.topics.get(&key.topic).and_then(|topic| topic.recreated));
            }
            let replicas = response.replicas(index);
            if let Some(known) = self.partition_near(key, &mut intake.next_partition) {
                if known.confirm(leader, replicas, topic.1, now) {
                    continue;
                }
                if !intake.has_topic_ids && known.starts_again_at(leader.epoch, source.endpoint, now) {
                    *known = Partition::default();
                    topic.1 = Some(now);
                    self.topics.entry(key.topic).or_default().recreated = topic.1;
                }
            }
            changes.push(key.topic, self.told(source, key, leader, Some(replicas)), source);
        }
        changes.flush(source);
    }

    /// Looks at `next` first. In a large view, a lookup by key is a cache miss.
    #[inline]
    fn partition_near(&mut self, key: PartitionKey, next: &mut usize) -> Option<&mut Partition> {
        let is_next = self.partitions.get_index(*next).is_some_and(|(there, _)| *there == key);
        let index = if is_next { *next } else { self.partitions.get_index_of(&key)? };
        *next = index + 1;
        self.partitions.get_index_mut(index).map(|(_, partition)| partition)
    }

    fn accept_cluster_id(&mut self, from: EndpointId, response: &Response, stamp: Stamp<'_>) -> bool {
        let Some(id) = response.cluster_id.as_deref() else { return true };
        match self.id.as_deref() {
            Some(watched) if watched == id => return true,
            Some(watched) if !self.brokers.shares_an_address(response) => {
                self.brokers.mark_foreign(from, response);
                self.trouble.note_second_cluster();
                stamp.blind(BlindReason::OtherCluster, None, || format!("cluster {id} is relayed unobserved, because this process watches cluster {watched}; run one proxy per cluster"));
                return false;
            }
            Some(_) => {
                self.partitions.clear();
                self.topics
                    .values_mut()
                    .for_each(|topic| (topic.id, topic.recreated, topic.partitions) = (None, Some(stamp.now), 0));
            }
            None => {}
        }
        self.id = Some(id.into());
        true
    }
}
