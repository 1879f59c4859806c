//! What a reader who joins now must be told, to make sense of the events from here on.

use std::cmp::Reverse;
use std::time::Duration;

use crate::diagnose::Diagnosis;
use crate::diagnose::evidence::Span;
use crate::diagnose::evidence::partition::Partition;
use crate::event::{Body, BrokerChange, BrokerState, ClientSeen, Origin, Partitions};

/// Of those with a leader, and as many again of those with none.
const MAX_PARTITIONS: usize = 20_000;
const PARTITIONS_PER_EVENT: usize = 200;
/// A client that is connected says who it is every ten minutes.
const GONE_AFTER: Duration = Duration::from_secs(660);

impl Diagnosis {
    /// What matters most comes first, since a small file has no room for all.
    pub fn recap(&self, origin: &Origin) -> Vec<Body> {
        let Some(run) = self.history.runs.get(origin) else { return Vec::new() };
        let mut open = Vec::from_iter(run.open.values().map(|open| &open.opened));
        open.sort_by_key(|opened| (Reverse(opened.state), opened.head.start, opened.head.stall_id));
        let mut open = open.into_iter().map(|opened| Body::StallOpened(Box::new(opened.clone())));
        let mut bodies = vec![Body::RunStarted(run.run.clone())];
        bodies.extend(open.next());
        bodies.extend(self.broker_states().map(Body::Broker));
        bodies.extend(run.sightings.values().map(|sighting| Body::Sighting(Box::new(sighting.clone()))));
        bodies.extend(open);
        bodies.extend(self.partition_states(|partition| partition.leader().is_none()));
        let lately = Span::new((self.now - GONE_AFTER).0, self.now.0);
        let clients = self
            .tally
            .clients
            .iter()
            .filter(|(client, figures)| client.instance == origin.instance && figures.was_active(lately));
        bodies.extend(clients.map(|(client, _)| {
            let seen = self.client_checks.seen(client).cloned();
            Body::Client(seen.unwrap_or_else(|| ClientSeen::unknown(client.name.clone())).into())
        }));
        bodies.extend(self.partition_states(|partition| partition.leader().is_some()));
        bodies.extend(self.findings.active.values().map(|active| Body::Finding(Box::new(active.finding.clone()))));
        bodies
    }

    fn broker_states(&self) -> impl Iterator<Item = BrokerChange> {
        let known = self.cluster.brokers.iter().filter(|(_, broker)| !broker.has_left()).flat_map(|(id, broker)| {
            let states = [
                Some(BrokerState::Listed),
                broker.unlisted.then_some(BrokerState::Unlisted),
                broker.unreachable.then_some(BrokerState::Unreachable),
            ];
            let change = |state| Some(BrokerChange { broker: Some(*id), address: broker.address.clone()?, state });
            states.into_iter().flatten().filter_map(change)
        });
        let nameless = self.cluster.dead_addresses.keys().filter(|address| self.cluster.broker_at(address).is_none());
        let state = BrokerState::Unreachable;
        known.chain(nameless.map(move |address| BrokerChange { broker: None, address: address.clone(), state }))
    }

    /// Those in use come first. What only an earlier run has seen is left out.
    fn partition_states(&self, chosen: fn(&Partition) -> bool) -> Vec<Body> {
        let current =
            || self.cluster.partitions().filter(|(.., it)| chosen(it) && self.recalled_until < Some(it.reported));
        let of = |is_used| current().filter(move |(topic, ..)| self.cluster.is_used(topic) == is_used);
        let mut listed = Vec::from_iter(of(true).chain(of(false)).take(MAX_PARTITIONS));
        listed.sort_unstable_by_key(|(topic, number, _)| (*topic, *number));
        let groups = listed.chunk_by(|a, b| a.0 == b.0).flat_map(|group| group.chunks(PARTITIONS_PER_EVENT));
        let event = |group: &[(&_, i32, &Partition)]| Partitions {
            topic: Clone::clone(group[0].0),
            unused: !self.cluster.is_used(group[0].0),
            cluster_id: self.cluster.id.clone(),
            partitions: group.iter().map(|(_, number, partition)| partition.state(*number)).collect(),
        };
        groups.map(event).map(Body::Partitions).collect()
    }
}
