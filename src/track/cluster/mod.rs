//! The cluster as its clients were told it is: brokers, leaders, and how that changed.

mod brokers;
mod partition;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering::Relaxed};

pub use brokers::{Brokers, EndpointId};
use foldhash::HashMap;
pub use partition::{Partition, Reign};

use self::partition::News;
use super::context::report_limit;
use super::outbox::Stamp;
use super::topics::{PartitionKey, TopicKey};
use super::{Time, Tracker};
use crate::event::{BlindReason, Body, LeaderChange, Name, PartitionState, Partitions, SignKind};
use crate::wire::{BrokerId, ErrorCode, Leader, Response};

const UNKNOWN_TOPIC: ErrorCode = ErrorCode(3);

/// What the data path may know of the cluster without locking it.
pub struct Trouble {
    /// Rises whenever a partition may have lost or regained a usable leader.
    generation: AtomicU64,
    /// When a broker last went away or came back.
    broker_change: AtomicI64,
    second_cluster: AtomicBool,
}

impl Default for Trouble {
    fn default() -> Self {
        Self {
            generation: AtomicU64::new(0),
            broker_change: AtomicI64::new(Time::LONG_AGO.nanos()),
            second_cluster: AtomicBool::new(false),
        }
    }
}

impl Trouble {
    pub fn generation(&self) -> u64 {
        self.generation.load(Relaxed)
    }

    pub fn last_broker_change(&self) -> Time {
        Time::from_nanos(self.broker_change.load(Relaxed))
    }

    pub fn saw_second_cluster(&self) -> bool {
        self.second_cluster.load(Relaxed)
    }

    fn raise(&self) {
        self.generation.fetch_add(1, Relaxed);
    }

    fn broker_changed(&self, now: Time) {
        self.broker_change.store(now.nanos(), Relaxed);
        self.raise();
    }
}

#[derive(Debug, Default, Clone, Copy)]
pub struct Topic {
    id: Option<[u8; 16]>,
    pub leader_changes: u64,
    /// When its epochs and offsets last started afresh.
    pub recreated: Option<Time>,
}

pub struct Cluster {
    pub id: Option<Name>,
    pub brokers: Brokers,
    pub topics: HashMap<TopicKey, Topic>,
    pub partitions: HashMap<PartitionKey, Partition>,
    trouble: Arc<Trouble>,
}

impl Cluster {
    pub fn new(trouble: Arc<Trouble>) -> Self {
        Self {
            id: None,
            brokers: Brokers::new(Arc::clone(&trouble)),
            topics: HashMap::default(),
            partitions: HashMap::default(),
            trouble,
        }
    }

    pub fn leader(&self, key: PartitionKey) -> Option<Leader> {
        self.partitions.get(&key).map(Partition::leader)
    }

    /// Whether the partition is known to have no leader that a client could reach.
    pub fn lacks_leader(&self, key: PartitionKey, now: Time) -> bool {
        self.leader(key).is_some_and(|leader| !leader.id.is_some_and(|id| self.brokers.is_usable(id, now)))
    }

    /// Takes in a Metadata response. False if it comes from another cluster, and was left out.
    pub fn metadata(
        &mut self,
        tracker: &Tracker,
        from: EndpointId,
        response: &Response,
        topics: &[TopicKey],
        now: Time,
    ) -> bool {
        let stamp = tracker.stamp(now);
        if !self.accept_cluster_id(from, response, stamp) {
            return false;
        }
        self.brokers.list(response, true, stamp);
        for (topic, key) in response.topics.iter().zip(topics).filter(|(_, key)| **key != TopicKey::OTHER) {
            let known = self.topics.entry(*key).or_default();
            let replaced = topic.id.is_some() && known.id.is_some() && topic.id != known.id;
            if replaced || (topic.error == UNKNOWN_TOPIC && topic.id.or(known.id).is_none()) {
                known.recreated = Some(now);
            }
            known.id = topic.id.or(known.id);
        }
        let mut changes = Changes::default();
        for (index, answer) in response.answers.iter().enumerate() {
            let key = PartitionKey::of(topics, answer.topic, answer.partition);
            let Some(leader) = answer.leader else { continue };
            changes.push(
                key.topic,
                self.told(tracker, from, key, leader, Some(response.replicas(index)), now),
                tracker,
                stamp,
            );
        }
        changes.flush(tracker, stamp);
        true
    }

    /// Takes in a KIP-951 hint.
    pub fn hint(&mut self, tracker: &Tracker, from: EndpointId, key: PartitionKey, leader: Leader, now: Time) {
        if let Some(state) = self.told(tracker, from, key, leader, None, now) {
            tracker
                .stamp(now)
                .emit(Body::Partitions(Partitions { topic: tracker.topics.name(key.topic), partitions: vec![state] }));
        }
    }

    /// Returns the partition's new state if it changed.
    fn told(
        &mut self,
        tracker: &Tracker,
        from: EndpointId,
        key: PartitionKey,
        leader: Leader,
        replicas: Option<[&[BrokerId]; 3]>,
        now: Time,
    ) -> Option<PartitionState> {
        let limit = tracker.settings.max_partitions;
        if key.topic == TopicKey::OTHER {
            return None;
        }
        if self.partitions.len() >= limit && !self.partitions.contains_key(&key) {
            report_limit("--max-partitions", limit, tracker.stamp(now));
            return None;
        }
        let topic = self.topics.entry(key.topic).or_default();
        let partition = self.partitions.entry(key).or_default();
        partition.forget_if_older_than(topic.recreated);
        let had_leader = partition.leader().id.is_some();
        match partition.told(leader, replicas, now) {
            News::Same => return None,
            News::Stale => {
                let newest = partition.leader();
                tracker.stamp(now).sign(SignKind::StaleMetadata, None, self.brokers.id_of(from), |sign| {
                    (sign.topic, sign.partition) = (Some(tracker.topics.name(key.topic)), Some(key.partition));
                    sign.detail = format!("named {} after another answer named {}", describe(leader), describe(newest));
                });
                return None;
            }
            News::Moved { from, to } => {
                topic.leader_changes += 1;
                let (topic, cluster_id) = (tracker.topics.name(key.topic), self.id.clone());
                let change = LeaderChange {
                    topic,
                    partition: key.partition,
                    from_broker: Some(from),
                    to_broker: to,
                    epoch: leader.epoch,
                    cluster_id,
                };
                tracker.stamp(now).emit(Body::LeaderChange(change));
            }
            News::Changed => {}
        }
        if had_leader != leader.id.is_some() || leader.id.is_some_and(|id| !self.brokers.is_usable(id, now)) {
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

    fn accept_cluster_id(&mut self, from: EndpointId, response: &Response, stamp: Stamp<'_>) -> bool {
        let Some(id) = response.cluster_id.as_deref() else { return true };
        match self.id.as_deref() {
            Some(watched) if watched == id => return true,
            Some(watched) if !self.brokers.shares_an_address(response) => {
                self.brokers.mark_foreign(from, response);
                self.trouble.second_cluster.store(true, Relaxed);
                stamp.blind(BlindReason::OtherCluster, None, || format!("cluster {id} is relayed unobserved, because this process watches cluster {watched}; run one proxy per cluster"));
                return false;
            }
            Some(_) => {
                self.partitions.clear();
                self.topics.values_mut().for_each(|topic| (topic.id, topic.recreated) = (None, Some(stamp.now)));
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
#[derive(Default)]
struct Changes(Option<(TopicKey, Vec<PartitionState>)>);

impl Changes {
    /// Keeps a line of the event log to about 100 KB.
    const MAX_PER_EVENT: usize = 1000;

    fn push(&mut self, topic: TopicKey, state: Option<PartitionState>, tracker: &Tracker, stamp: Stamp<'_>) {
        let Some(state) = state else { return };
        if self.0.as_ref().is_some_and(|(current, states)| *current != topic || states.len() >= Self::MAX_PER_EVENT) {
            self.flush(tracker, stamp);
        }
        self.0.get_or_insert((topic, Vec::new())).1.push(state);
    }

    fn flush(&mut self, tracker: &Tracker, stamp: Stamp<'_>) {
        if let Some((topic, partitions)) = self.0.take() {
            stamp.emit(Body::Partitions(Partitions { topic: tracker.topics.name(topic), partitions }));
        }
    }
}
