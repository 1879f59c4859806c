//! What a reader who joins now must be told, to make sense of the events from here on.

use std::collections::BTreeMap;

use crate::diagnose::Diagnosis;
use crate::event::{Body, BrokerChange, BrokerState, ClientSeen, Name, Origin, PartitionState, Partitions, Run};

const MAX_PARTITIONS: usize = 20_000;
const PARTITIONS_PER_EVENT: usize = 200;

impl Diagnosis {
    pub fn recap(&self, origin: &Origin) -> Vec<Body> {
        let Some(run) = self.history.runs.get(origin) else { return Vec::new() };
        let mut bodies = vec![Body::RunStarted(Run::of_this_release(run.run.routes.clone()))];
        for (id, broker) in &self.cluster.brokers {
            let states = [
                (true, BrokerState::Listed),
                (broker.unlisted, BrokerState::Unlisted),
                (broker.unreachable, BrokerState::Unreachable),
            ];
            bodies.extend(states.into_iter().filter(|(applies, _)| *applies).filter_map(|(_, state)| {
                Some(Body::Broker(BrokerChange { broker: Some(*id), address: broker.address.clone()?, state }))
            }));
        }
        let mut topics: BTreeMap<&Name, Vec<PartitionState>> = BTreeMap::new();
        for ((topic, index), partition) in self.cluster.partitions.iter().take(MAX_PARTITIONS) {
            let known = |brokers: &Vec<_>| (!partition.replicas.is_empty()).then(|| brokers.clone());
            topics.entry(topic).or_default().push(PartitionState {
                partition: *index,
                leader: partition.leader(),
                epoch: partition.epoch,
                replicas: known(&partition.replicas),
                isr: known(&partition.isr),
                offline: known(&partition.offline),
            });
        }
        for (topic, states) in topics {
            let events = states.chunks(PARTITIONS_PER_EVENT).map(|states| Partitions {
                topic: topic.clone(),
                partitions: states.to_vec(),
                cluster_id: self.cluster.id.clone(),
            });
            bodies.extend(events.map(Body::Partitions));
        }
        bodies.extend(self.tally.clients.keys().map(|client| {
            Body::Client(
                self.client_checks.seen(client).cloned().unwrap_or_else(|| ClientSeen::unknown(client.name.clone())),
            )
        }));
        bodies.extend(run.open.values().map(|open| Body::StallOpened(Box::new(open.opened.clone()))));
        bodies.extend(self.findings.active.values().map(|active| Body::Finding(Box::new(active.finding.clone()))));
        bodies
    }
}
