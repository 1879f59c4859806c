//! The cluster as the events describe it, with what ten sidecars each saw counted once.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use crate::cluster::{BrokerHistory, LeaderTerm, Outage, Outages, Terms};
use crate::diagnose::tables::{HashMap, HashSet};
pub use crate::event::Place;
use crate::event::{BrokerChange, BrokerState, LeaderChange, Name, Need, Origin, PartitionState, Timestamp};
use crate::wire::{BrokerId, Leader};

const MAX_PARTITIONS: usize = 250_000;
const MAX_BROKERS: usize = 4096;
const MAX_ADDRESSES: usize = 3;
pub const MAX_NEEDED: usize = 256;
const MAX_SAMPLES: usize = 1000;
const SAMPLE_SPACING: Duration = Duration::from_millis(250);
/// Within this time, an older epoch from another sidecar is a late report, not a topic made anew.
const REPORTS_CROSS_WITHIN: Duration = Duration::from_secs(60);
/// One that names a leader and an epoch that we know may also come from a clock that is off.
const KNOWN_TERM_WITHIN: Duration = Duration::from_secs(3600);
/// Even an idle client refreshes Metadata within this time, by default.
pub const IDLE_REFRESH: Duration = Duration::from_secs(360);
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
pub struct Partition {
    /// A new epoch under the same broker begins no term here.
    pub terms: Terms<Timestamp>,
    pub epoch: Option<i32>,
    pub replicas: Vec<BrokerId>,
    pub isr: Vec<BrokerId>,
    pub offline: Vec<BrokerId>,
    pub leader_changes: u64,
    /// Of its latest leader, if a witness has seen that ready.
    pub readiness: Option<Readiness>,
    /// Kafka 4 empties the ISR of an offline partition, so the last one with members is kept.
    last_isr: (Vec<BrokerId>, Timestamp),
    /// Who led when `isr` was reported. A hint names a leader alone.
    leader_with_isr: Option<BrokerId>,
    reported: (Option<Name>, Timestamp),
}

#[derive(Debug, Clone, Copy)]
pub struct Readiness {
    /// When it last refused the witness, if it did.
    pub refused: Option<Timestamp>,
    pub ready: Timestamp,
}

impl Partition {
    pub fn leader(&self) -> Option<BrokerId> {
        self.terms.leader()?.id
    }

    /// When its epoch, replicas and ISR were last reported.
    pub fn reported(&self) -> Timestamp {
        self.reported.1
    }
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

/// What one partition's new state amounts to.
pub struct News {
    pub place: Place,
    pub lost_leader: bool,
    pub regained_leader: bool,
    /// It is seen with a leader for the first time, or starts again at epoch 0.
    pub is_new: bool,
    pub left_isr: Vec<BrokerId>,
    /// The last leader that was seen in sync, if it has lost the lead and its place in the ISR. One that hands over on
    /// request, as in a drill, stays in sync.
    pub deposed: Option<BrokerId>,
    /// That leader, if it has stayed in sync.
    pub relieved: Option<BrokerId>,
    /// A leader from outside the last known ISR, and that ISR.
    pub unclean: Option<(BrokerId, Vec<BrokerId>)>,
}

#[derive(Default)]
pub struct ClusterState {
    pub partitions: HashMap<Place, Partition>,
    pub brokers: BTreeMap<BrokerId, Broker>,
    pub leaderless: HashSet<Place>,
    /// The term of each that an answer showed so within `IDLE_REFRESH`, so that the others cost nothing as time passes.
    lately_leaderless: HashMap<Place, LeaderTerm<Timestamp>>,
    swept: Timestamp,
    /// Rises whenever an answer shows a partition with no leader, also one that had none before.
    pub leaderless_reports: u64,
    pub under_replicated: HashSet<Place>,
    /// Unreachable addresses whose broker id is not known.
    pub dead_addresses: HashSet<Name>,
    /// When each topic was first seen with a leader.
    pub topics: HashMap<Name, Timestamp>,
    pub leader_changes: u64,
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

    pub fn identified(&mut self, cluster_id: Option<&Name>) {
        self.id = cluster_id.cloned().or(self.id.take());
        self.ignores_preference = cluster_id.map_or(self.ignores_preference, |id| id.starts_with("redpanda."));
    }

    /// Returns false for a change that another sidecar has already reported.
    pub fn leader_changed(&mut self, change: &LeaderChange, time: Timestamp) -> bool {
        let (place, leader) =
            ((change.topic.clone(), change.partition), Leader { id: Some(change.to_broker), epoch: change.epoch });
        self.identified(change.cluster_id.as_ref());
        let counted = u64::from(time >= self.counts_from);
        let is_news = self.change(&place, |partition| {
            // A sidecar that looks late may see the same leader at an epoch that has risen since.
            let newest = partition.terms.len().checked_sub(1);
            let is_same = |(index, term): &(usize, &mut LeaderTerm<Timestamp>)| {
                term.leader.id == leader.id
                    && ((leader.epoch.is_some() && term.leader.epoch == leader.epoch)
                        || (Some(*index) == newest && leader.epoch <= partition.epoch))
            };
            if let Some((_, term)) = partition.terms.iter_mut().enumerate().rfind(is_same) {
                if std::mem::replace(&mut term.counted, true) {
                    return false;
                }
            } else {
                if partition.terms.is_empty() {
                    partition.terms.begin(Leader { id: change.from_broker, epoch: None }, Timestamp::default(), false);
                }
                partition.terms.begin(leader, time, true);
            }
            partition.leader_changes += counted;
            true
        });
        self.leader_changes += counted * u64::from(is_news != Some(false));
        is_news != Some(false)
    }

    /// `None` if it is out of date or past the limit.
    pub fn partition(
        &mut self,
        origin: &Origin,
        topic: &Name,
        state: &PartitionState,
        time: Timestamp,
    ) -> Option<News> {
        let place = (topic.clone(), state.partition);
        let came_back = state.leader.and_then(|leader| self.brokers.get(&leader)?.outages.last()?.back);
        let news = self.change(&place.clone(), |partition| {
            let older = state.epoch.is_some() && state.epoch < partition.epoch;
            let is_known_term =
                partition.terms.iter().any(|term| term.leader == Leader { id: state.leader, epoch: state.epoch });
            if older
                && partition.reported.0.as_ref() != Some(&origin.run_id)
                && time.since(partition.reported.1)
                    < if is_known_term { KNOWN_TERM_WITHIN } else { REPORTS_CROSS_WITHIN }
            {
                return None;
            }
            if older {
                partition.terms.iter_mut().for_each(|term| term.leader.epoch = None);
                partition.last_isr.0.clear();
            }
            let (never_led, was_led) =
                (partition.terms.iter().all(|term| term.leader.id.is_none()), partition.leader().is_some());
            let is_new = state.leader.is_some() && (never_led || older);
            let mut news = News {
                place,
                lost_leader: state.leader.is_none()
                    && (was_led || (partition.terms.is_empty() && state.epoch > Some(0))),
                regained_leader: !was_led && state.leader.is_some() && !partition.terms.is_empty(),
                is_new,
                left_isr: Vec::new(),
                deposed: None,
                relieved: None,
                unclean: None,
            };
            if partition.terms.is_empty() || partition.leader() != state.leader {
                partition.terms.begin(Leader { id: state.leader, epoch: state.epoch }, time, false);
            }
            let same_epoch = state.epoch.is_some()
                && state.epoch == partition.epoch
                && was_led
                && !partition.terms.last().is_some_and(|term| term.counted);
            (partition.epoch, partition.reported) = (state.epoch, (Some(origin.run_id.clone()), time));
            if let (Some(replicas), Some(isr)) = (state.replicas.clone(), state.isr.clone()) {
                news.left_isr = partition
                    .isr
                    .iter()
                    .copied()
                    .filter(|member| replicas.contains(member) && !isr.contains(member))
                    .collect();
                let leader_before = std::mem::replace(&mut partition.leader_with_isr, state.leader);
                news.deposed = leader_before.filter(|old| Some(*old) != state.leader && news.left_isr.contains(old));
                news.relieved = leader_before
                    .filter(|old| Some(*old) != state.leader && isr.contains(old) && replicas.contains(old));
                // With no new epoch there was no election, whoever is named.
                news.unclean = unclean_leader(partition, &replicas, &isr, came_back).filter(|_| !same_epoch);
                if !isr.is_empty() {
                    partition.last_isr = (isr.clone(), time);
                }
                (partition.replicas, partition.isr, partition.offline) =
                    (replicas, isr, state.offline.clone().unwrap_or_default());
            }
            Some(news)
        })??;
        self.still_leaderless(&news.place, time);
        if news.is_new {
            self.topics.entry(topic.clone()).or_insert(time);
        }
        Some(news)
    }

    pub fn forget(&mut self, topics: &[Name]) {
        let topics = HashSet::from_iter(topics);
        for (place, partition) in self.partitions.extract_if(|(topic, _), _| topics.contains(topic)) {
            count(&mut self.brokers, &partition, -1);
            self.leaderless.remove(&place);
            self.lately_leaderless.remove(&place);
            self.under_replicated.remove(&place);
        }
        self.topics.retain(|topic, _| !topics.contains(topic));
        self.version += 1;
    }

    /// Metadata has again shown no leader for the partition.
    pub fn still_leaderless(&mut self, place: &Place, time: Timestamp) {
        if let Some(term) = self.partitions.get_mut(place).and_then(|partition| partition.terms.last_mut())
            && term.leader.id.is_none()
        {
            term.last_seen = term.last_seen.max(time);
            self.leaderless_reports += 1;
            match self.lately_leaderless.get_mut(place) {
                Some(known) => *known = *term,
                None => self.lately_leaderless.extend(self.leaderless.get(place).map(|place| (place.clone(), *term))),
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
        self.leaderless.retain(|(name, _)| name != topic);
        self.lately_leaderless.retain(|(name, _), _| name != topic);
        self.under_replicated.retain(|(name, _)| name != topic);
        self.version += 1;
    }

    pub fn broker(&mut self, change: &BrokerChange, time: Timestamp) {
        if change.state == BrokerState::Reachable {
            self.dead_addresses.remove(&change.address);
        } else if change.state == BrokerState::Unreachable
            && change.broker.is_none()
            && self.dead_addresses.len() < MAX_BROKERS
        {
            self.dead_addresses.insert(change.address.clone());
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
        let partitions = self.partitions.values_mut().flat_map(|Partition { terms, last_isr, reported, .. }| {
            let times = terms.iter_mut().flat_map(|term| [&mut term.first_seen, &mut term.last_seen]);
            times.filter(|time| **time != Timestamp::default()).chain([&mut last_isr.1, &mut reported.1])
        });
        partitions
            .chain(self.brokers.values_mut().flat_map(|broker| broker.outages.times_mut()))
            .chain(self.lately_leaderless.values_mut().flat_map(|term| [&mut term.first_seen, &mut term.last_seen]))
            .chain(self.topics.values_mut())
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
    fn change<T>(&mut self, place: &Place, change: impl FnOnce(&mut Partition) -> T) -> Option<T> {
        if self.partitions.len() >= MAX_PARTITIONS && !self.partitions.contains_key(place) {
            return None;
        }
        let partition = self.partitions.entry(place.clone()).or_default();
        count(&mut self.brokers, partition, -1);
        let result = change(partition);
        count(&mut self.brokers, partition, 1);
        if partition.terms.last().is_some_and(|term| term.leader.id.is_none()) {
            self.leaderless.insert(place.clone());
        } else if self.leaderless.remove(place) {
            self.lately_leaderless.remove(place);
        }
        if partition.leader().is_some() && partition.isr.len() < partition.replicas.len() {
            self.under_replicated.insert(place.clone())
        } else {
            self.under_replicated.remove(place)
        };
        self.version += 1;
        Some(result)
    }
}

/// The ISR grows unseen between two Metadata responses, so a leader from outside it is not enough.
/// After an unclean election nobody from the old ISR is in the new one; and a broker that came back
/// while the partition still had a leader has had the chance to catch up.
fn unclean_leader(
    partition: &Partition,
    replicas: &[BrokerId],
    isr: &[BrokerId],
    came_back: Option<Timestamp>,
) -> Option<(BrokerId, Vec<BrokerId>)> {
    let ((old_isr, seen), leader) = (&partition.last_isr, partition.leader()?);
    let was_offline = partition.terms.iter().any(|term| term.leader.id.is_none() && term.first_seen >= *seen)
        || partition.terms.iter().rev().nth(1).is_some_and(|term| term.leader.id.is_none());
    let reassigned = !old_isr.iter().any(|member| replicas.contains(member));
    let replaced = !old_isr.contains(&leader) && !old_isr.iter().any(|member| isr.contains(member));
    (replaced && !reassigned && (was_offline || came_back < Some(*seen))).then(|| (leader, old_isr.clone()))
}

fn entry(brokers: &mut BTreeMap<BrokerId, Broker>, id: BrokerId) -> Option<&mut Broker> {
    (brokers.len() < MAX_BROKERS || brokers.contains_key(&id)).then(|| brokers.entry(id).or_default())
}

/// Adds a partition to its brokers' counts, or with a `weight` of -1 takes it out.
fn count(brokers: &mut BTreeMap<BrokerId, Broker>, partition: &Partition, weight: i64) {
    let leader = partition.leader();
    if let Some(broker) = leader.and_then(|leader| entry(brokers, leader)) {
        broker.leads += weight;
        for replica in partition.replicas.iter().take(MAX_BROKERS) {
            *broker.followers.entry(*replica).or_default() += weight;
        }
        broker.followers.retain(|_, partitions| *partitions > 0);
    }
    for (rank, id) in partition.replicas.iter().enumerate() {
        let Some(broker) = entry(brokers, *id) else { continue };
        broker.replicas += weight;
        if rank == 0 {
            broker.preferred += weight;
            broker.displaced += weight * i64::from(leader.is_some_and(|leader| leader != *id));
        }
    }
}
