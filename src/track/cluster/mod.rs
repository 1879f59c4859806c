//! The cluster as its clients were told it is: brokers, leaders, and how that changed.

mod brokers;
mod forgetting;
mod liveness;
mod metadata;
mod partition;
mod trouble;

use std::sync::Arc;

pub use brokers::{Brokers, EndpointId};
use foldhash::HashMap;
use indexmap::IndexMap;
pub use liveness::{Liveness, Work};
pub use metadata::Intake;
pub use partition::Partition;
use smallvec::SmallVec;
pub use trouble::Trouble;

use self::partition::News;
use super::Time;
use super::outbox::Stamp;
use super::topics::{PartitionKey, TopicKey, TopicTable};
use crate::cluster::{BrokerHistory, LeaderTerm};
use crate::event::{Body, ForgetReason, LeaderChange, Name, PartitionState, Partitions, SignKind};
use crate::wire::{BrokerId, Leader};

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
    /// In the order in which Metadata first listed them, which is how it will most likely list them again.
    pub partitions: IndexMap<PartitionKey, Partition, foldhash::fast::RandomState>,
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
            partitions: IndexMap::default(),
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

    /// The broker that had been serving it says that it does not lead. A run that began in mid-connection has
    /// nothing else to tell the first leader that it hears of from the one before.
    pub fn stopped_leading(&mut self, source: Source<'_>, key: PartitionKey) {
        if self.terms(key).is_empty() && self.partitions.len() < self.max_partitions {
            let partition = self.partitions.entry(key).or_insert_with(|| {
                self.topics.entry(key.topic).or_default().partitions += 1;
                Partition::default()
            });
            partition.deposed = Some(source.endpoint);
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
        let confirmed = partition.terms.iter().rfind(|term| term.leader.id.is_some()).map(|term| term.last_seen);
        let news = match (partition.told(leader, replicas, now), leader.id) {
            (News::Changed, Some(to)) => match partition.deposed.take().map(|old| self.brokers.id_of(old)) {
                Some(from) if from != Some(to) => News::Moved { from, to },
                _ => News::Changed,
            },
            (news, _) => news,
        };
        match news {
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
                    from_broker: from,
                    to_broker: to,
                    epoch: leader.epoch,
                    cluster_id,
                    unseen_ms: confirmed.and_then(|at| now.since(at).as_millis().try_into().ok()),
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
