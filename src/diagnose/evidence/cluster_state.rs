//! The cluster as the events describe it, with what ten sidecars each saw counted once.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use super::partition::{News, Partition, Past, Report};
use super::places::Places;
use crate::cluster::{BrokerHistory, LeaderTerm, Outage, Outages, Slots};
use crate::diagnose::tables::HashMap;
pub use crate::event::Place;
use crate::event::{
    BrokerChange, BrokerState, LeaderChange, Name, Need, Origin, PartitionState, ResourceKind, StallHead, Step,
    Timestamp,
};
use crate::wire::BrokerId;

const MAX_PARTITIONS: usize = 250_000;
const MAX_BROKERS: usize = 4096;
const MAX_ADDRESSES: usize = 3;
pub const MAX_NEEDED: usize = 256;
const MAX_SAMPLES: usize = 1000;
const SAMPLE_SPACING: Duration = Duration::from_millis(250);
const MAX_MOVES: usize = 10_000;
/// Even an idle client refreshes Metadata within this time, by default.
pub const IDLE_REFRESH: Duration = Duration::from_secs(360);
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Default)]
struct Topic {
    partitions: Slots<Partition>,
    /// When it was first seen with a leader.
    first_led: Option<Timestamp>,
    /// When a client was last known to use it.
    used: Option<Timestamp>,
    /// The run that last reported it.
    reporter: Name,
}

#[derive(Debug, Default)]
pub struct Broker {
    pub address: Option<Name>,
    /// The latest that it was listed at. Clients and a witness may use different listeners.
    addresses: Vec<Name>,
    pub unlisted: bool,
    pub unreachable: bool,
    pub outages: Outages<Timestamp>,
    pub leads: i64,
    pub replicas: i64,
    /// Partitions whose first replica it is, and how many of those another broker leads.
    pub preferred: i64,
    pub displaced: i64,
    /// For each other broker, how many of the partitions that it leads have a replica there.
    followers: BTreeMap<BrokerId, i64>,
}

impl Broker {
    pub fn is_down(&self) -> bool {
        self.outages.away_since().is_some()
    }

    /// No partition counts on it to come back.
    pub fn has_left(&self) -> bool {
        self.unlisted && self.leads == 0 && self.replicas == 0
    }
}

#[derive(Default)]
pub struct ClusterState {
    topics: HashMap<Name, Topic>,
    /// Of all topics together.
    slots: usize,
    pub brokers: BTreeMap<BrokerId, Broker>,
    pub leaderless: Places,
    /// The term of each that an answer showed so within `IDLE_REFRESH`, so that the others cost nothing as time passes.
    lately_leaderless: HashMap<Place, LeaderTerm<Timestamp>>,
    swept: Timestamp,
    /// Rises whenever an answer shows a partition with no leader, also one that had none before.
    pub leaderless_reports: u64,
    pub under_replicated: Places,
    /// Unreachable addresses whose broker id is not known, and since when.
    pub dead_addresses: BTreeMap<Name, Timestamp>,
    pub leader_changes: u64,
    /// How many of those came at each time, since partitions that no client uses keep no history.
    pub moves: VecDeque<(Timestamp, u64)>,
    /// Earlier leader changes are in no count.
    counts_from: Timestamp,
    /// How many partitions each broker led, whenever that changed. One that is away and leads none is left out.
    pub samples: VecDeque<(Timestamp, Vec<(BrokerId, i64)>)>,
    pub id: Option<Name>,
    /// Redpanda balances leaders with no regard to the first replica.
    pub ignores_preference: bool,
    /// Rises with every change, so that what is derived from it can be kept until then.
    pub version: u64,
}

impl BrokerHistory<Timestamp> for ClusterState {
    fn absences(&self, broker: BrokerId) -> impl Iterator<Item = &Outage<Timestamp>> {
        self.brokers.get(&broker).into_iter().flat_map(|broker| broker.outages.iter())
    }
}

impl ClusterState {
    pub fn counting_from(counts_from: Timestamp) -> Self {
        Self { counts_from, ..Self::default() }
    }

    /// The other brokers that a request to this one can wait for. The ISR may have grown unseen, so every replica counts.
    pub fn needed_by(&self, broker: Option<BrokerId>, need: Need) -> Vec<BrokerId> {
        let followers = broker.and_then(|id| self.brokers.get(&id)).map(|broker| &broker.followers);
        let needed: Vec<&BrokerId> = match followers.filter(|followers| need == Need::Followers && followers.len() > 1)
        {
            Some(followers) => followers.keys().collect(),
            None => self.brokers.iter().filter(|(_, broker)| !broker.has_left()).map(|(id, _)| id).collect(),
        };
        needed.into_iter().copied().filter(|id| Some(*id) != broker).take(MAX_NEEDED).collect()
    }

    pub fn broker_at(&self, address: &Name) -> Option<BrokerId> {
        let mut there = self.brokers.iter().filter(|(_, broker)| broker.addresses.contains(address)).map(|(id, _)| *id);
        there.next().filter(|_| there.next().is_none())
    }

    /// Gives a wait on an address the id that only a witness knows.
    pub fn place(&self, head: &mut StallHead, steps: &mut Arc<[Step]>) {
        let is_nameless = head.resource == Some(ResourceKind::Broker) && head.from_broker.is_none();
        if let Some(id) = head.from_address.as_ref().filter(|_| is_nameless).and_then(|it| self.broker_at(it)) {
            (head.from_broker, head.name) = (Some(id), Some(id.to_string().into()));
            *steps = steps.iter().map(|step| Step { broker: step.broker.or(Some(id)), ..step.clone() }).collect();
        }
    }

    pub fn get(&self, (topic, number): &Place) -> Option<&Partition> {
        self.topics.get(topic)?.partitions.get(*number)
    }

    pub fn get_mut(&mut self, topic: &Name, number: i32) -> Option<&mut Partition> {
        self.topics.get_mut(topic)?.partitions.get_mut(number)
    }

    pub fn partitions(&self) -> impl Iterator<Item = (&Name, i32, &Partition)> {
        self.topics.iter().flat_map(|(name, topic)| topic.partitions.iter().map(move |(number, it)| (name, number, it)))
    }

    pub fn has_topic(&self, topic: &str) -> bool {
        self.topics.get(topic).is_some_and(|topic| topic.partitions.count() > 0)
    }

    pub fn first_led(&self, topic: &Name) -> Option<Timestamp> {
        self.topics.get(topic)?.first_led
    }

    pub fn is_used(&self, topic: &Name) -> bool {
        self.topics.get(topic).is_some_and(|topic| topic.used.is_some())
    }

    pub fn note_use(&mut self, topic: &Name, time: Timestamp) {
        self.topics.get_mut(topic).into_iter().for_each(|topic| topic.used = topic.used.max(Some(time)));
    }

    /// One log may outlive a cluster, whose partitions say nothing of the next one's.
    pub fn identified(&mut self, cluster_id: Option<&Name>) {
        let Some(id) = cluster_id.filter(|id| self.id.as_ref() != Some(id)) else { return };
        if self.id.replace(id.clone()).is_some() {
            self.forget(&Vec::from_iter(self.topics.keys().cloned()));
        }
        self.ignores_preference = id.starts_with("redpanda.");
    }

    /// Returns false for a change that another sidecar has already reported.
    pub fn leader_changed(&mut self, change: &LeaderChange, time: Timestamp) -> bool {
        self.identified(change.cluster_id.as_ref());
        let is_counted = time >= self.counts_from;
        let is_news = self.change(&(change.topic.clone(), change.partition), |partition, past| {
            let is_news = partition.take_change(change, time, past);
            partition.leader_changes = partition.leader_changes.saturating_add((is_counted && is_news).into());
            is_news
        }) != Some(false);
        if is_counted && is_news {
            self.leader_changes += 1;
            match self.moves.back_mut().filter(|(last, _)| *last == time) {
                Some((_, count)) => *count += 1,
                None => self.moves.push_back((time, 1)),
            }
            self.moves.drain(..self.moves.len().saturating_sub(MAX_MOVES));
        }
        is_news
    }

    /// `None` if it is nothing new, out of date or past the limit.
    pub fn partition(
        &mut self,
        origin: &Origin,
        topic: &Name,
        state: &PartitionState,
        time: Timestamp,
    ) -> Option<News> {
        if let Some(known) = self.topics.get_mut(topic) {
            known.reporter.clone_from(&origin.run_id);
            if let Some(same) = known.partitions.get_mut(state.partition).filter(|it| it.is_in(state)) {
                same.confirm(&origin.run_id, time);
                return None;
            }
        }
        let place = (topic.clone(), state.partition);
        let came_back = state.leader.and_then(|leader| self.brokers.get(&leader)?.outages.last()?.back);
        let report = Report { run_id: &origin.run_id, place: place.clone(), state, time, came_back };
        let news = self.change(&place, |partition, past| partition.take(report, past))??;
        if state.leader.is_none() {
            self.still_leaderless(&place, time);
        }
        if let Some(known) = self.topics.get_mut(topic).filter(|known| known.first_led.is_none()) {
            (known.first_led, known.reporter) = (news.is_new.then_some(time), origin.run_id.clone());
        }
        Some(news)
    }

    /// Call once its latest change has been looked at.
    pub fn forget_leaders_of(&mut self, topic: &Name, number: i32) {
        let unused = self.topics.get_mut(topic).filter(|topic| topic.used.is_none());
        unused.and_then(|topic| topic.partitions.get_mut(number)).into_iter().for_each(|it| it.terms.forget_history());
    }

    pub fn forget(&mut self, topics: &[Name]) {
        for topic in topics.iter().filter_map(|name| self.topics.remove(name)) {
            topic.partitions.iter().for_each(|(_, partition)| count(&mut self.brokers, partition, -1));
            self.slots -= topic.partitions.count();
        }
        for topic in topics {
            self.leaderless.remove_topic(topic);
            self.under_replicated.remove_topic(topic);
        }
        self.lately_leaderless.retain(|place, _| self.leaderless.contains(place));
        self.version += 1;
    }

    pub fn forget_leaders_before(&mut self, horizon: Timestamp) {
        for topic in self.topics.values_mut().filter(|topic| topic.used.is_some()) {
            topic.partitions.values_mut().for_each(|partition| partition.terms.forget_before(horizon));
        }
    }

    /// Forgets the brokers that had left by then, and the topics whose reporter `is_remembered` no more.
    pub fn forget_before(&mut self, horizon: Timestamp, is_remembered: impl Fn(&Name) -> bool) {
        let mut verdicts = HashMap::default();
        let is_orphan =
            |(_, topic): &(_, &Topic)| !*verdicts.entry(topic.reporter.clone()).or_insert_with_key(&is_remembered);
        let orphans = Vec::from_iter(self.topics.iter().filter(is_orphan).map(|(name, _)| name.clone()));
        self.forget(&orphans);
        self.topics.shrink_to_fit();
        self.topics.values_mut().for_each(|topic| _ = topic.used.take_if(|used| *used < horizon));
        self.brokers.retain(|_, broker| {
            broker.outages.forget_before(horizon);
            !broker.has_left() || broker.outages.away_since() >= Some(horizon)
        });
        self.dead_addresses.retain(|_, since| *since >= horizon);
        self.moves.drain(..self.moves.partition_point(|(time, _)| *time < horizon));
        self.samples.drain(..self.samples.partition_point(|(time, _)| *time < horizon).saturating_sub(1));
    }

    pub fn forget_replicas(&mut self) {
        for partition in self.topics.values_mut().flat_map(|topic| topic.partitions.values_mut()) {
            count(&mut self.brokers, partition, -1);
            partition.forget_replicas();
            count(&mut self.brokers, partition, 1);
        }
        (self.under_replicated, self.dead_addresses) = Default::default();
        self.version += 1;
    }

    /// Metadata has again shown no leader for the partition.
    pub fn still_leaderless(&mut self, place: &Place, time: Timestamp) {
        if let Some(term) =
            self.topics.get_mut(&place.0).and_then(|it| it.partitions.get_mut(place.1)?.terms.last_mut())
            && term.leader.id.is_none()
        {
            term.last_seen = term.last_seen.max(time);
            self.leaderless_reports += 1;
            match self.lately_leaderless.get_mut(place) {
                Some(known) => *known = *term,
                None => self.lately_leaderless.extend(self.leaderless.contains(place).then(|| (place.clone(), *term))),
            }
        }
    }

    /// The terms of the partitions that an answer within `lately`, at most `IDLE_REFRESH`, has shown with no leader.
    pub fn seen_leaderless(
        &self,
        now: Timestamp,
        lately: Duration,
    ) -> impl Iterator<Item = (&Place, &LeaderTerm<Timestamp>)> {
        self.lately_leaderless.iter().filter(move |(_, term)| now.since(term.last_seen) <= lately)
    }

    pub fn forget_old_reports(&mut self, now: Timestamp) {
        if now.since(self.swept) >= SWEEP_INTERVAL {
            self.swept = now;
            self.lately_leaderless.retain(|_, term| now.since(term.last_seen) <= IDLE_REFRESH);
            self.lately_leaderless.shrink_to(2 * self.lately_leaderless.len());
        }
    }

    /// A topic that no longer exists has no offline or under-replicated partitions.
    pub fn topic_is_unknown(&mut self, topic: &Name) {
        self.leaderless.remove_topic(topic);
        self.lately_leaderless.retain(|(name, _), _| name != topic);
        self.under_replicated.remove_topic(topic);
        self.version += 1;
    }

    pub fn broker(&mut self, change: &BrokerChange, time: Timestamp) {
        if change.state == BrokerState::Reachable {
            self.dead_addresses.remove(&change.address);
        } else if change.state == BrokerState::Unreachable
            && change.broker.is_none()
            && self.dead_addresses.len() < MAX_BROKERS
        {
            self.dead_addresses.insert(change.address.clone(), time);
        }
        if self.brokers.len() >= MAX_BROKERS {
            self.brokers.retain(|_, broker| !broker.has_left());
        }
        let Some(broker) = change.broker.and_then(|id| entry(&mut self.brokers, id)) else { return };
        match change.state {
            // A broker that has registered again is up, wherever it listens now.
            BrokerState::Listed => {
                (broker.unlisted, broker.unreachable, broker.address) = (false, false, Some(change.address.clone()));
                broker.addresses.retain(|known| *known != change.address);
                broker.addresses.insert(0, change.address.clone());
                broker.addresses.truncate(MAX_ADDRESSES);
            }
            BrokerState::Unlisted => broker.unlisted = true,
            BrokerState::Unreachable | BrokerState::Reachable => {
                broker.unreachable = change.state == BrokerState::Unreachable
            }
        }
        self.version += 1;
        broker.outages.set_away(broker.unlisted || broker.unreachable, time);
    }

    /// All of it, history too: a timeline must stay in order.
    pub fn redate(&mut self, millis: i64) {
        let topics = self.topics.values_mut().flat_map(|Topic { partitions, first_led, used, .. }| {
            partitions.values_mut().flat_map(Partition::times_mut).chain(first_led).chain(used)
        });
        topics
            .chain(self.brokers.values_mut().flat_map(|broker| broker.outages.times_mut()))
            .chain(self.lately_leaderless.values_mut().flat_map(|term| [&mut term.first_seen, &mut term.last_seen]))
            .chain(self.dead_addresses.values_mut())
            .chain(self.moves.iter_mut().map(|(time, _)| time))
            .chain(self.samples.iter_mut().map(|(time, _)| time))
            .chain([&mut self.swept])
            .for_each(|time| time.redate(millis));
        self.version += 1;
    }

    /// Changes within a moment of one another make one sample.
    pub fn sample_leaders(&mut self, time: Timestamp) {
        let present = self.brokers.iter().filter(|(_, broker)| broker.leads > 0 || !broker.is_down());
        let counts = present.map(|(id, broker)| (*id, broker.leads));
        match self.samples.back_mut() {
            Some((_, last)) if counts.clone().eq(last.iter().copied()) => {}
            Some((sampled, last)) if time.since(*sampled) < SAMPLE_SPACING => *last = counts.collect(),
            _ => {
                self.samples.drain(..self.samples.len().saturating_sub(MAX_SAMPLES - 1));
                self.samples.push_back((time, counts.collect()));
            }
        }
    }

    /// Changes a partition, and keeps everything that is derived from it in step.
    fn change<T>(&mut self, place: &Place, change: impl FnOnce(&mut Partition, Past) -> T) -> Option<T> {
        let lacking = self.topics.get(&place.0).map_or(&Slots::default(), |it| &it.partitions).lacking_for(place.1);
        if lacking > MAX_PARTITIONS - self.slots {
            return None;
        }
        self.slots += lacking;
        let topic = self.topics.entry(place.0.clone()).or_default();
        let past = if topic.used.is_some() { Past::Kept } else { Past::Forgotten };
        let partition = topic.partitions.get_or_add(place.1)?;
        count(&mut self.brokers, partition, -1);
        let result = change(partition, past);
        count(&mut self.brokers, partition, 1);
        if partition.is_leaderless() {
            self.leaderless.insert(place);
        } else if self.leaderless.contains(place) {
            self.leaderless.remove(place);
            self.lately_leaderless.remove(place);
        }
        if partition.is_under_replicated() {
            self.under_replicated.insert(place);
        } else {
            self.under_replicated.remove(place);
        }
        self.version += 1;
        Some(result)
    }
}

fn entry(brokers: &mut BTreeMap<BrokerId, Broker>, id: BrokerId) -> Option<&mut Broker> {
    (brokers.len() < MAX_BROKERS || brokers.contains_key(&id)).then(|| brokers.entry(id).or_default())
}

/// Adds a partition to its brokers' counts, or with a `weight` of -1 takes it out.
fn count(brokers: &mut BTreeMap<BrokerId, Broker>, partition: &Partition, weight: i64) {
    let leader = partition.leader();
    if let Some(broker) = leader.and_then(|leader| entry(brokers, leader)) {
        broker.leads += weight;
        for replica in partition.replicas().iter().take(MAX_BROKERS) {
            *broker.followers.entry(*replica).or_default() += weight;
        }
        broker.followers.retain(|_, partitions| *partitions > 0);
    }
    for (rank, id) in partition.replicas().iter().enumerate() {
        let Some(broker) = entry(brokers, *id) else { continue };
        broker.replicas += weight;
        if rank == 0 {
            broker.preferred += weight;
            broker.displaced += weight * i64::from(leader.is_some_and(|leader| leader != *id));
        }
    }
}
