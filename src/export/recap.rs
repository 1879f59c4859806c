//! What is open and known at one point of the event log, so that a new file can begin with it.

use std::collections::BTreeMap;

use crate::event::{
    Body, BrokerChange, BrokerState, ClientName, ClientSeen, Name, PartitionState, Partitions, Run, Sighting,
    StallOpened,
};
use crate::wire::BrokerId;

/// Of each kind. Partitions with no leader get as much room again as those with one.
const MAX_ENTRIES: usize = 20_000;
const PARTITIONS_PER_EVENT: usize = 200;

type PartitionStates = BTreeMap<(Name, i32), PartitionState>;

#[derive(Default)]
pub struct Recap {
    run: Option<Run>,
    open: BTreeMap<u64, StallOpened>,
    listed: BTreeMap<Option<BrokerId>, BrokerChange>,
    unreachable: BTreeMap<Name, BrokerChange>,
    clients: BTreeMap<ClientName, ClientSeen>,
    leaderless: PartitionStates,
    led: PartitionStates,
    /// The witness's latest word on each matter.
    sightings: BTreeMap<(&'static str, Option<BrokerId>), Sighting>,
}

fn keep<K: Ord, V>(map: &mut BTreeMap<K, V>, key: K, value: V) {
    if map.len() < MAX_ENTRIES || map.contains_key(&key) {
        map.insert(key, value);
    }
}

impl Recap {
    pub fn follow(&mut self, body: &Body) {
        match body {
            Body::RunStarted(run) => self.run = Some(run.clone()),
            Body::StallOpened(opened) => keep(&mut self.open, opened.head.stall_id, StallOpened::clone(opened)),
            Body::Stall(stall) => drop(self.open.remove(&stall.head.stall_id)),
            Body::StallDismissed(dismissed) => drop(self.open.remove(&dismissed.stall_id)),
            Body::StillOpen(roll) => self.open.retain(|id, _| !roll.rules_out(*id)),
            Body::Broker(change) => match change.state {
                BrokerState::Listed | BrokerState::Unlisted => keep(&mut self.listed, change.broker, change.clone()),
                BrokerState::Unreachable => keep(&mut self.unreachable, change.address.clone(), change.clone()),
                BrokerState::Reachable => drop(self.unreachable.remove(&change.address)),
            },
            Body::Client(seen) => keep(&mut self.clients, seen.client.clone(), seen.clone()),
            Body::Partitions(Partitions { topic, partitions, .. }) => {
                partitions.iter().for_each(|state| self.partition(topic, state))
            }
            Body::TopicsForgotten(forgotten) => self.forget(&forgotten.topics),
            Body::Sighting(sighting) => self.sighting(sighting),
            _ => {}
        }
    }

    fn sighting(&mut self, sighting: &Sighting) {
        let (about, broker) = match sighting {
            Sighting::Partitions { topic, partitions, .. } => {
                return partitions.iter().for_each(|state| self.partition(topic, state));
            }
            Sighting::TopicsDeleted { topics } => return self.forget(topics),
            Sighting::Listing { broker, .. } => ("listing", Some(*broker)),
            Sighting::Reach { broker, .. } => ("reach", Some(*broker)),
            Sighting::Quorum { .. } => ("quorum's leader", None),
            Sighting::Unavailable { source, .. } => (source.label(), None),
            _ => return,
        };
        keep(&mut self.sightings, (about, broker), sighting.clone());
    }

    fn forget(&mut self, topics: &[Name]) {
        let topics = foldhash::HashSet::from_iter(topics);
        [&mut self.leaderless, &mut self.led]
            .into_iter()
            .for_each(|states| states.retain(|(topic, _), _| !topics.contains(topic)));
    }

    /// What matters most comes first, since a small file has no room for all. A client says who it is
    /// every ten minutes, so those that have gone are not carried from file to file.
    pub fn take(&mut self) -> impl Iterator<Item = Body> {
        let mut open: Vec<_> = self.open.values().collect();
        open.sort_by_key(|opened| (std::cmp::Reverse(opened.state), opened.head.start));
        let (oldest, others) = open.split_at(open.len().min(1));
        let opened = |opened: &&StallOpened| Body::StallOpened(Box::new(StallOpened::clone(opened)));
        let first = self.run.iter().cloned().map(Body::RunStarted).chain(oldest.iter().map(opened));
        let brokers = self.listed.values().chain(self.unreachable.values()).cloned().map(Body::Broker);
        let sightings = self.sightings.values().cloned().map(Box::new).map(Body::Sighting);
        let first: Vec<Body> = first.chain(brokers).chain(sightings).chain(others.iter().map(opened)).collect();
        let clients = std::mem::take(&mut self.clients).into_values().map(Body::Client);
        first.into_iter().chain(by_topic(&self.leaderless)).chain(clients).chain(by_topic(&self.led))
    }

    fn partition(&mut self, topic: &Name, state: &PartitionState) {
        let place = (topic.clone(), state.partition);
        let state = match self.led.remove(&place).or(self.leaderless.remove(&place)) {
            // A hint names only the leader.
            Some(before) if state.replicas.is_none() => {
                PartitionState { leader: state.leader, epoch: state.epoch, ..before }
            }
            _ => state.clone(),
        };
        keep(if state.leader.is_some() { &mut self.led } else { &mut self.leaderless }, place, state);
    }
}

fn by_topic(states: &PartitionStates) -> Vec<Body> {
    let states: Vec<_> = states.iter().collect();
    let groups = states.chunk_by(|(a, _), (b, _)| a.0 == b.0).flat_map(|group| group.chunks(PARTITIONS_PER_EVENT));
    groups
        .map(|group| {
            Body::Partitions(Partitions {
                topic: group[0].0.0.clone(),
                cluster_id: None,
                partitions: group.iter().map(|(_, state)| PartitionState::clone(state)).collect(),
            })
        })
        .collect()
}
