//! The cluster as its clients were told it is: brokers, leaders, and how that changed.

mod brokers;
mod forgetting;
mod liveness;
mod partition;
mod trouble;

use std::sync::Arc;

pub use brokers::{Brokers, EndpointId};
use foldhash::HashMap;
pub use liveness::{Liveness, Work};
pub use partition::Partition;
use smallvec::SmallVec;
pub use trouble::Trouble;

use self::partition::News;
use super::Time;
use super::outbox::Stamp;
use super::topics::{PartitionKey, TopicKey, TopicTable};
use crate::cluster::{BrokerHistory, LeaderTerm};
use crate::event::{BlindReason, Body, ForgetReason, LeaderChange, Name, PartitionState, Partitions, SignKind};
use crate::wire::{BrokerId, ErrorCode, Leader, Response};

/// A hash of a client's name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Asker(pub u32);

/// Where an answer came from, and what it takes to report on it.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub endpoint: EndpointId,
    pub topics: &'a TopicTable,
    pub stamp: Stamp<'a>,
}

#[derive(Debug, Default, Clone)]
pub struct Topic {
    id: Option<[u8; 16]>,
    pub leader_changes: u64,
    /// When its epochs and offsets last started afresh.
    pub recreated: Option<Time>,
    partitions: usize,
    /// The number of the last Metadata answer that named it, or before which a client used it.
    last_wanted: u64,
    /// The latest clients that Metadata has shown it to.
    shown_to: SmallVec<[Asker; 2]>,
}

pub struct Cluster {
    pub id: Option<Name>,
    pub brokers: Brokers,
    pub topics: HashMap<TopicKey, Topic>,
    pub partitions: HashMap<PartitionKey, Partition>,
    /// Topics that have left the view, until the next tick passes that on to the clients.
    pub forgotten: HashMap<TopicKey, ForgetReason>,
    metadata_answers: u64,
    /// After which answer it is worth looking for room again.
    full_until: u64,
    max_partitions: usize,
    trouble: Arc<Trouble>,
}

impl Cluster {
    pub fn new(trouble: Arc<Trouble>, max_partitions: usize) -> Self {
        Self {
            id: None,
            brokers: Brokers::new(Arc::clone(&trouble)),
            topics: HashMap::default(),
            partitions: HashMap::default(),
            forgotten: HashMap::default(),
            metadata_answers: 0,
            full_until: 0,
            max_partitions,
            trouble,
        }
    }

    /// What any client was told of who leads it.
    pub fn terms(&self, key: impl Into<Option<PartitionKey>>) -> &[LeaderTerm<Time>] {
        key.into().and_then(|key| self.partitions.get(&key)).map_or(&[], |partition| &partition.terms)
    }

    pub fn leader(&self, key: impl Into<Option<PartitionKey>>) -> Option<Leader> {
        self.terms(key).last().map(|term| term.leader)
    }

    pub fn has_partitions_of(&self, topic: TopicKey) -> bool {
        self.topics.get(&topic).is_some_and(|topic| topic.partitions > 0)
    }

    /// Takes in a Metadata response. False if it comes from another cluster, and was left out.
    pub fn metadata(
        &mut self,
        source: Source<'_>,
        asker: Asker,
        all_topics: bool,
        response: &Response,
        topics: &[TopicKey],
    ) -> bool {
        let (stamp, now) = (source.stamp, source.stamp.now);
        if !self.accept_cluster_id(source.endpoint, response, stamp) {
            return false;
        }
        self.brokers.list(response, true, stamp);
        self.brokers.identify_the_lost(response, stamp);
        self.metadata_answers += 1;
        for (topic, key) in response.topics.iter().zip(topics).filter(|(_, key)| **key != TopicKey::OTHER) {
            let known = self.topics.entry(*key).or_default();
            let replaced = topic.id.is_some() && known.id.is_some() && topic.id != known.id;
            if replaced || (topic.error == ErrorCode::UNKNOWN_TOPIC_OR_PARTITION && topic.id.or(known.id).is_none()) {
                known.recreated = Some(now);
            }
            known.id = topic.id.or(known.id);
            known.shown(asker, self.metadata_answers);
            self.forgotten.remove(key);
        }
        if all_topics && !response.error.is_error() && !response.brokers.is_empty() {
            self.forget_deleted(asker, source);
        }
        let has_ids = response.topics.iter().any(|topic| topic.id.is_some());
        let mut changes = self.changes(None);
        for (index, answer) in response.answers.iter().enumerate() {
            let key = PartitionKey::of(topics, answer.topic, answer.partition);
            let Some(leader) = answer.leader else { continue };
            if !has_ids
                && let Some(known) = self.partitions.get_mut(&key)
                && known.starts_again_at(leader.epoch, source.endpoint, now)
            {
                *known = Partition::default();
                self.topics.entry(key.topic).or_default().recreated = Some(now);
            }
            changes.push(key.topic, self.told(source, key, leader, Some(response.replicas(index))), source);
        }
        changes.flush(source);
        // A broker that has just thawed still names itself.
        let speaker = self.brokers.id_of(source.endpoint);
        for broker in self.brokers.suspect(now).filter(|broker| Some(*broker) != speaker) {
            if response.answers.iter().any(|answer| answer.leader.is_some_and(|leader| leader.id == Some(broker))) {
                stamp.sign(SignKind::StillNamedLeader, None, Some(broker), |sign| {
                    sign.detail = "Metadata still names it as a leader".to_owned()
                });
            }
        }
        true
    }

    /// Some brokers name different leaders under one epoch. Then whoever takes a write leads.
    pub fn took_write(&mut self, source: Source<'_>, key: PartitionKey) {
        let broker = self.brokers.id_of(source.endpoint);
        if let Some(leader) =
            self.partitions.get_mut(&key).and_then(|partition| partition.settle_contest(broker?, source.stamp.now))
        {
            self.trouble.view_changed();
            let state = PartitionState {
                partition: key.partition,
                leader: leader.id,
                epoch: leader.epoch,
                ..PartitionState::default()
            };
            self.changes(Some((key.topic, vec![state]))).flush(source);
        }
    }

    /// Takes in a KIP-951 hint.
    pub fn hint(&mut self, source: Source<'_>, key: PartitionKey, leader: Leader) {
        let news = self.told(source, key, leader, None).map(|state| (key.topic, vec![state]));
        self.changes(news).flush(source);
    }

    /// Returns the partition's new state if it changed.
    fn told(
        &mut self,
        source: Source<'_>,
        key: PartitionKey,
        leader: Leader,
        replicas: Option<[&[BrokerId]; 3]>,
    ) -> Option<PartitionState> {
        let (stamp, now) = (source.stamp, source.stamp.now);
        if key.topic == TopicKey::OTHER {
            return None;
        }
        if self.partitions.len() >= self.max_partitions
            && !self.partitions.contains_key(&key)
            && !self.make_room(source.topics, stamp)
        {
            stamp.limit_reached("--max-partitions", self.max_partitions);
            return None;
        }
        let topic = self.topics.entry(key.topic).or_default();
        let partition = self.partitions.entry(key).or_insert_with(|| {
            topic.partitions += 1;
            Partition::default()
        });
        partition.forget_if_older_than(topic.recreated);
        let had_leader = partition.leader().id.is_some();
        match partition.told(leader, replicas, now) {
            News::Same => return None,
            News::Stale => {
                let newest = partition.leader();
                stamp.sign(SignKind::StaleMetadata, None, self.brokers.id_of(source.endpoint), |sign| {
                    (sign.topic, sign.partition) = (Some(source.topics.name(key.topic)), Some(key.partition));
                    sign.detail = format!("named {} after another answer named {}", describe(leader), describe(newest));
                });
                return None;
            }
            News::Moved { from, to } => {
                topic.leader_changes += 1;
                let (topic, cluster_id) = (source.topics.name(key.topic), self.id.clone());
                let change = LeaderChange {
                    topic,
                    partition: key.partition,
                    from_broker: Some(from),
                    to_broker: to,
                    epoch: leader.epoch,
                    cluster_id,
                };
                stamp.emit(Body::LeaderChange(change));
            }
            News::Changed | News::StillLeaderless => {}
        }
        if partition.terms.last().is_some_and(|term| term.first_seen == now) {
            partition.told_by = Some(source.endpoint);
        }
        self.trouble.view_changed();
        if had_leader != leader.id.is_some() || (had_leader && !self.brokers.is_usable(leader.id, now)) {
            self.trouble.raise();
        }
        let [replicas, isr, offline] =
            replicas.map_or([None, None, None], |lists| lists.map(|list| Some(list.to_vec())));
        Some(PartitionState {
            partition: key.partition,
            leader: leader.id,
            epoch: leader.epoch,
            replicas,
            isr,
            offline,
        })
    }

    fn changes(&self, pending: Option<(TopicKey, Vec<PartitionState>)>) -> Changes {
        Changes { pending, cluster_id: self.id.clone() }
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

fn describe(leader: Leader) -> String {
    let who = leader.id.map_or_else(|| "no leader".to_owned(), |id| format!("broker {id}"));
    leader.epoch.map_or(who.clone(), |epoch| format!("{who} at epoch {epoch}"))
}

/// Gathers one topic's changed partitions into one event.
struct Changes {
    pending: Option<(TopicKey, Vec<PartitionState>)>,
    cluster_id: Option<Name>,
}

impl Changes {
    /// Keeps a line of the event log to about 100 KB.
    const MAX_PER_EVENT: usize = 1000;

    fn push(&mut self, topic: TopicKey, state: Option<PartitionState>, source: Source<'_>) {
        let Some(state) = state else { return };
        if self
            .pending
            .as_ref()
            .is_some_and(|(current, states)| *current != topic || states.len() >= Self::MAX_PER_EVENT)
        {
            self.flush(source);
        }
        self.pending.get_or_insert((topic, Vec::new())).1.push(state);
    }

    fn flush(&mut self, source: Source<'_>) {
        if let Some((topic, partitions)) = self.pending.take() {
            source.stamp.emit(Body::Partitions(Partitions {
                topic: source.topics.name(topic),
                partitions,
                cluster_id: self.cluster_id.clone(),
            }));
        }
    }
}
