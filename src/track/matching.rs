//! Which broker answers at an address in a capture. Brokers often advertise names, which a capture cannot look up.

use std::collections::BTreeMap;
use std::time::Duration;

use super::cluster::Cluster;
use super::partition_use::PartitionUse;
use super::topics::PartitionKey;
use super::{EndpointId, Time, Tracker};
use crate::event::{Name, Role};
use crate::wire::BrokerId;

/// An old leader can still take a write for a moment after the new one has been named.
const HANDOVER: Duration = Duration::from_millis(100);
/// How long before the first Metadata a success still shows who led.
const JUST_BEFORE: Duration = Duration::from_secs(2);
/// A consumer may read from a follower, but hardly only partitions that all have the same leader.
const MIN_PARTITIONS_READ: usize = 3;

impl Tracker {
    /// What stands in for each topic's name until Metadata gives it, and that name.
    pub fn topic_names_by_id(&self) -> Vec<(Name, Name)> {
        self.shared.topics.names_by_id()
    }

    /// Takes an address for the broker that alone has its port, or that leads all that is served there.
    pub fn match_addresses_to_brokers(&self, now: Time) {
        if self.contain(|| self.shared.cluster.lock().brokers.match_by_port(self.shared.stamp(now))) != Some(true) {
            return;
        }
        let mut votes = BTreeMap::<EndpointId, BTreeMap<BrokerId, usize>>::new();
        self.for_each_client(now, |client, cx| {
            for (role, partition, usage) in client.served_partitions() {
                if let Some(leader) = leader_when_served(cx.cluster(), partition, usage) {
                    let weight = if role == Role::Produce { MIN_PARTITIONS_READ } else { 1 };
                    *votes.entry(usage.endpoint).or_default().entry(leader).or_default() += weight;
                }
            }
        });
        for (endpoint, mut leaders) in votes {
            if let (Some((leader, MIN_PARTITIONS_READ..)), None) = (leaders.pop_first(), leaders.pop_first()) {
                self.contain(|| self.shared.cluster.lock().brokers.matched(endpoint, leader, self.shared.stamp(now)));
            }
        }
    }
}

fn leader_when_served(cluster: &Cluster, key: PartitionKey, usage: &PartitionUse) -> Option<BrokerId> {
    let (partition, terms) = (cluster.partition(key)?, cluster.terms(key));
    let term = terms.last()?;
    // With every replica in sync, no failover can have come between the success and that Metadata.
    let led_already =
        terms.len() == 1 && !partition.under_replicated && usage.last_success + JUST_BEFORE > term.first_seen;
    term.leader.id.filter(|_| led_already || usage.last_success > term.first_seen + HANDOVER)
}
