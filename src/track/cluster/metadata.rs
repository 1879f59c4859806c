//! Takes Metadata responses into the cluster view. A large one comes in instalments.

use super::{Asker, Cluster, EndpointId, Partition, Source, Topic};
use crate::event::{BlindReason, SignKind};
use crate::track::Time;
use crate::track::outbox::Stamp;
use crate::track::topics::{PartitionKey, TopicKey};
use crate::wire::{BrokerId, ErrorCode, Leader, Response};

/// Keeps a line of the event log to about 100 KB.
const MAX_PER_EVENT: usize = 1000;

/// A partition's number, its leader, and its replicas, ISR and offline replicas.
type Entry<'a> = (i32, Leader, [&'a [BrokerId]; 3]);

/// How far the view has got with one response.
#[derive(Debug, Default)]
pub struct Intake {
    /// Its number among all Metadata responses, from its first instalment on.
    number: Option<u64>,
    topics_taken: usize,
    has_topic_ids: bool,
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
        }
        let number = *intake.number.get_or_insert(self.metadata_answers);
        self.take_topics(source, asker, response, topics, intake);
        if lists_all && !response.error.is_error() && !response.brokers.is_empty() {
            self.forget_deleted(asker, number, source);
        }
        self.take_partitions(source, response, topics, intake.has_topic_ids);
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
            known.shown(asker, (self.metadata_answers, source.stamp.now));
            self.forgotten.remove(key);
        }
    }

    fn take_partitions(&mut self, source: Source<'_>, response: &Response, topics: &[TopicKey], has_topic_ids: bool) {
        let (mut answers, mut changes) = (response.answers.iter().enumerate().peekable(), None);
        while let Some((_, first)) = answers.peek() {
            let (entry, topic) = (first.topic, PartitionKey::of(topics, first.topic, 0).topic);
            let mut of_topic = std::iter::from_fn(|| answers.next_if(|(_, answer)| answer.topic == entry))
                .filter_map(|(index, answer)| Some((answer.partition, answer.leader?, response.replicas(index))));
            while let Some((partition, leader, replicas)) = self.next_news(topic, &mut of_topic, source.stamp.now) {
                let key = PartitionKey { topic, partition };
                if !has_topic_ids {
                    self.notice_new_start(key, leader, source);
                }
                let Some(state) = self.told(source, key, leader, Some(replicas)) else { continue };
                let (_, states) = changes.get_or_insert((topic, Vec::new()));
                states.push(state);
                if states.len() >= MAX_PER_EVENT {
                    self.report(changes.take(), source);
                }
            }
            self.report(changes.take(), source);
        }
    }

    /// Passes over the partitions that are as they were, which is nearly all the work on a large response.
    #[inline]
    fn next_news<'a>(
        &mut self,
        topic: TopicKey,
        entries: &mut impl Iterator<Item = Entry<'a>>,
        now: Time,
    ) -> Option<Entry<'a>> {
        let Some(Topic { partitions, recreated, .. }) = self.topics.get_mut(&topic) else { return entries.next() };
        entries.find(|entry| !partitions.confirm(*entry, *recreated, now))
    }

    fn notice_new_start(&mut self, key: PartitionKey, leader: Leader, source: Source<'_>) {
        let (now, Some(topic)) = (source.stamp.now, self.topics.get_mut(&key.topic)) else { return };
        if let Some(known) = topic.partitions.expanded().get_mut(key.partition)
            && known.starts_again_at(leader.epoch, source.endpoint, now)
        {
            (*known, topic.recreated) = (Partition::default(), Some(now));
        }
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
                self.slots = 0;
                self.topics.values_mut().for_each(|topic| {
                    (topic.id, topic.recreated, topic.partitions) = (None, Some(stamp.now), Default::default())
                });
            }
            None => {}
        }
        self.id = Some(id.into());
        true
    }
}
