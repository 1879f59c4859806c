//! Adds what a witness saw to the cluster's history.

use crate::diagnose::Diagnosis;
use crate::diagnose::evidence::partition::Readiness;
use crate::diagnose::witnessed::before;
use crate::event::{
    BrokerChange, BrokerState, LeaderChange, Listing, Name, Origin, PartitionState, Sighting, Timestamp,
};

impl Diagnosis {
    pub(super) fn sighting(&mut self, origin: &Origin, sighting: &Sighting, time: Timestamp) {
        self.witnessed.note(sighting, time);
        self.history.sighted(origin, sighting);
        self.evidence.sighting(sighting, time);
        match sighting {
            Sighting::Partitions { topic, partitions, unseen_ms, cluster_id } => {
                // It can be ahead of its own proxy's clients, as another sidecar can.
                let origin = Origin { run_id: format!("{} witness", origin.run_id).into(), ..origin.clone() };
                self.cluster.identified(cluster_id.as_ref());
                for state in partitions {
                    if let Some(unseen_ms) = *unseen_ms {
                        self.succession(topic, state, unseen_ms, time);
                    }
                    self.partition(&origin, topic, state, time, true);
                }
                self.cluster.sample_leaders(time);
            }
            Sighting::TopicsDeleted { topics } => self.cluster.forget(topics),
            Sighting::Ready { topic, partitions, refused_ms, .. } => {
                let readiness = Readiness { refused: refused_ms.map(|millis| before(time, millis)), ready: time };
                for index in partitions {
                    self.cluster
                        .get_mut(topic, *index)
                        .into_iter()
                        .for_each(|it| it.readiness = Some(readiness.into()));
                }
            }
            Sighting::Listing { broker, address, state } => {
                let state = if *state == Listing::Listed { BrokerState::Listed } else { BrokerState::Unlisted };
                // A witness that has just started lists a broker that clients have found dead.
                if state == BrokerState::Unlisted
                    || self.cluster.brokers.get(broker).is_none_or(|known| known.unlisted || !known.unreachable)
                {
                    self.broker(origin, &BrokerChange { broker: Some(*broker), address: address.clone(), state }, time);
                }
            }
            _ => {}
        }
    }

    /// The term before a change is now known to have lasted until just before it.
    fn succession(&mut self, topic: &Name, state: &PartitionState, unseen_ms: u32, time: Timestamp) {
        let Some(partition) = self.cluster.get_mut(topic, state.partition) else { return };
        if state.epoch.is_some() && state.epoch < partition.epoch {
            return;
        }
        let (is_news, confirmed) = (partition.leader() != state.leader, before(time, unseen_ms));
        // A client may have heard of it first.
        let was_heard = !is_news && partition.terms.last().is_some_and(|term| term.first_seen > confirmed);
        if !is_news && !was_heard {
            return;
        }
        let mut earlier = partition.terms.iter_mut().rev().skip(usize::from(was_heard)).peekable();
        if let Some(term) = earlier.peek_mut() {
            term.last_seen = term.last_seen.max(confirmed);
        }
        let from_broker = earlier.find_map(|term| term.leader.id);
        let Some(to_broker) = state.leader else { return };
        self.witnessed.election(topic, state.partition, to_broker, unseen_ms, time);
        if from_broker.is_some_and(|from| from != to_broker) {
            self.evidence.led_until(from_broker, confirmed);
            let change = LeaderChange {
                topic: topic.clone(),
                partition: state.partition,
                from_broker,
                to_broker,
                epoch: state.epoch,
                cluster_id: None,
                unseen_ms: Some(unseen_ms),
            };
            self.leader_change(&change, time);
        }
    }
}
