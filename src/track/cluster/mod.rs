//! The cluster as its clients were told it is: brokers, leaders, and how that changed.

mod brokers;
mod digest;
mod forgetting;
mod liveness;
mod metadata;
mod partition;
mod trouble;

use std::sync::Arc;
use std::time::Duration;

pub use brokers::{Brokers, EndpointId};
use foldhash::HashMap;
pub use liveness::{Liveness, Work};
pub use metadata::Intake;
pub use partition::Partition;
use smallvec::SmallVec;
pub use trouble::Trouble;

use self::partition::News;
use super::Time;
use super::outbox::Stamp;
use super::topics::{PartitionKey, TopicKey, TopicTable};
use crate::cluster::{BrokerHistory, LeaderTerm, Slots};
use crate::event::{Body, BrokerList, ForgetReason, LeaderChange, Name, PartitionState, Partitions, SignKind};
use crate::wire::{BrokerId, Leader};

/// A topic is in use for this long after a client was last seen to use it, and so long are its leaders remembered.
const USED_FOR: Duration = Duration::from_secs(3600);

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

#[derive(Debug, Default)]
pub struct Topic {
    id: Option<[u8; 16]>,
    pub leader_changes: u64,
    /// When its epochs and offsets last started afresh.
    pub recreated: Option<Time>,
    pub partitions: digest::Partitions,
    /// The number of the last Metadata answer that named it, or before which a client used it; and when that was.
    last_wanted: (u64, Time),
    last_used: Option<Time>,
    /// The latest clients that Metadata has shown it to.
    shown_to: SmallVec<[Asker; 2]>,
}

impl Topic {
    fn is_used(&self, now: Time) -> bool {
        self.last_used.is_some_and(|used| now.since(used) < USED_FOR)
    }

    /// False while only a request has named it.
    pub fn is_listed(&self) -> bool {
        !self.shown_to.is_empty() || self.partitions.count() > 0
    }
}

pub struct Cluster {
    pub id: Option<Name>,
    pub brokers: Brokers,
    pub topics: HashMap<TopicKey, Topic>,
    /// Of all topics together.
    slots: usize,
    /// Topics that have left the view, until the next tick passes that on to the clients.
    pub forgotten: HashMap<TopicKey, ForgetReason>,
    metadata_answers: u64,
    /// After which answer it is worth looking for room again.
    full_until: u64,
    /// Of the topics that no client uses, the one that changed last.
    changing: Option<TopicKey>,
    max_partitions: usize,
    trouble: Arc<Trouble>,
}

impl Cluster {
    pub fn new(trouble: Arc<Trouble>, max_partitions: usize) -> Self {
        Self {
            id: None,
            brokers: Brokers::new(Arc::clone(&trouble)),
            topics: HashMap::default(),
            slots: 0,
            forgotten: HashMap::default(),
            metadata_answers: 0,
            full_until: 0,
            changing: None,
            max_partitions,
            trouble,
        }
    }

    /// It may be `None` for one of a topic that no client has used or waited for.
    #[inline]
    pub fn partition(&self, key: PartitionKey) -> Option<&Partition> {
        self.topics.get(&key.topic)?.partitions.get(key.partition)
    }

    /// A stall's partition needs its leaders, though the client may never have sent to it.
    pub fn keep_whole(&mut self, key: TopicKey) {
        if key != TopicKey::OTHER {
            let topic = self.topics.entry(key).or_default();
            topic.last_used.get_or_insert(Time::LONG_AGO);
            topic.partitions.expanded();
        }
    }

    /// If no client uses the topic, it takes the place of the last such one, which is digested.
    fn begin_changing(&mut self, topic: TopicKey) -> Option<&mut Slots<Partition>> {
        let is_unused = self.topics.get(&topic).is_none_or(|it| it.last_used.is_none());
        let done = is_unused.then(|| self.changing.replace(topic)).flatten().filter(|before| *before != topic);
        if let Some(unused) = done.and_then(|key| self.topics.get_mut(&key)).filter(|it| it.last_used.is_none()) {
            unused.partitions.digest();
        }
        Some(self.topics.get_mut(&topic)?.partitions.expanded())
    }

    /// Makes it a slot if it has none. Returns false if there is no room for that.
    fn admit(&mut self, source: Source<'_>, key: PartitionKey) -> bool {
        // Making room can forget this very topic.
        let lacks = |this: &mut Self| {
            this.begin_changing(key.topic).map_or(&Slots::default(), |it| it).lacking_for(key.partition)
        };
        let lacking = lacks(self);
        if key.topic == TopicKey::OTHER || lacking == 0 {
            return key.topic != TopicKey::OTHER;
        }
        let fits = |this: &mut Self| lacks(this) <= this.max_partitions.saturating_sub(this.slots);
        let could_fit = lacking <= self.max_partitions;
        if !(fits(self) || (could_fit && self.make_room(source.topics, source.stamp) && fits(self))) {
            source.stamp.limit_reached("--max-partitions", self.max_partitions);
            return false;
        }
        // The diagnosis takes about as much again.
        let has_room = source.stamp.has_room_for(lacking * size_of::<Partition>() * 3);
        if has_room {
            let partitions = self.topics.entry(key.topic).or_default().partitions.expanded();
            self.slots += partitions.lacking_for(key.partition);
            partitions.get_or_add(key.partition);
        }
        has_room
    }

    /// What any client was told of who leads it.
    pub fn terms(&self, key: impl Into<Option<PartitionKey>>) -> &[LeaderTerm<Time>] {
        key.into().and_then(|key| self.partition(key)).map_or(&[], |partition| &partition.terms)
    }

    pub fn leader(&self, key: impl Into<Option<PartitionKey>>) -> Option<Leader> {
        self.terms(key).last().map(|term| term.leader)
    }

    pub fn has_partitions_of(&self, topic: TopicKey) -> bool {
        self.topics.get(&topic).is_some_and(|topic| topic.partitions.count() > 0)
    }

    /// Some brokers name different leaders under one epoch. Then whoever takes a write leads.
    pub fn took_write(&mut self, source: Source<'_>, key: PartitionKey) {
        let broker = self.brokers.id_of(source.endpoint);
        if let Some(leader) = self
            .begin_changing(key.topic)
            .and_then(|it| it.get_mut(key.partition)?.settle_contest(broker?, source.stamp.now))
        {
            self.trouble.view_changed();
            let state = PartitionState {
                partition: key.partition,
                leader: leader.id,
                epoch: leader.epoch,
                ..PartitionState::default()
            };
            self.report(Some((key.topic, vec![state])), source);
        }
    }

    /// The broker that had been serving it says that it does not lead. A run that began in mid-connection has
    /// nothing else to tell the first leader that it hears of from the one before.
    pub fn stopped_leading(&mut self, source: Source<'_>, key: PartitionKey) {
        if self.admit(source, key)
            && let Some(partition) = self.begin_changing(key.topic).and_then(|it| it.get_or_add(key.partition))
            && partition.terms.is_empty()
        {
            partition.heard_from = Some(source.endpoint);
        }
    }

    /// Takes in a KIP-951 hint.
    pub fn hint(&mut self, source: Source<'_>, key: PartitionKey, leader: Leader) {
        let news = self.told(source, key, leader, None).map(|state| (key.topic, vec![state]));
        self.report(news, source);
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
        if !self.admit(source, key) {
            return None;
        }
        let topic = self.topics.get_mut(&key.topic)?;
        let is_used = topic.is_used(now);
        let partition = topic.partitions.expanded().get_or_add(key.partition)?;
        partition.forget_if_older_than(topic.recreated);
        let had_leader = partition.leader().id.is_some();
        let confirmed = partition.last_led().map(|term| term.last_seen);
        let deposed = partition.heard_from.filter(|_| confirmed.is_none());
        let news = match (partition.told(leader, replicas, now), leader.id) {
            (News::Changed, Some(to)) => match deposed.map(|old| self.brokers.id_of(old)) {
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
        if leader.id.is_some() && partition.terms.last().is_some_and(|term| term.first_seen == now) {
            partition.heard_from = Some(source.endpoint);
        }
        if is_used {
            partition.terms.forget_before(now - USED_FOR)
        } else {
            partition.terms.forget_history()
        }
        self.trouble.view_changed();
        if had_leader != leader.id.is_some() || (had_leader && !self.brokers.is_usable(leader.id, now)) {
            self.trouble.raise();
        }
        let [replicas, isr, offline] =
            replicas.map_or([None, None, None], |lists| lists.map(|list| Some(BrokerList::from_ref(list))));
        Some(PartitionState {
            partition: key.partition,
            leader: leader.id,
            epoch: leader.epoch,
            replicas,
            isr,
            offline,
        })
    }

    /// Emits one topic's changed partitions as one event.
    fn report(&self, changes: Option<(TopicKey, Vec<PartitionState>)>, source: Source<'_>) {
        let Some((topic, mut partitions)) = changes else { return };
        partitions.shrink_to_fit();
        source.stamp.emit(Body::Partitions(Partitions {
            topic: source.topics.name(topic),
            partitions,
            cluster_id: self.id.clone(),
            unused: !self.topics.get(&topic).is_some_and(|topic| topic.is_used(source.stamp.now)),
        }));
    }
}

fn describe(leader: Leader) -> String {
    let who = leader.id.map_or_else(|| "no leader".to_owned(), |id| format!("broker {id}"));
    leader.epoch.map_or(who.clone(), |epoch| format!("{who} at epoch {epoch}"))
}
