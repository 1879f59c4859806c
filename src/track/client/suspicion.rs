//! Stalls that only the cluster view suggests: a partition in use has no leader that can be reached.

use std::time::Duration;

use super::Client;
use super::side::Slot;
use crate::event::{Cause, Role};
use crate::track::cluster::Cluster;
use crate::track::context::Context;
use crate::track::stall::{Failure, Standing};
use crate::track::topics::{PartitionKey, TopicKey};
use crate::track::{EndpointId, Time};

/// A partition used this recently may be wanted again, so trouble with its leader is suspected.
pub(super) const RECENTLY_USED: Duration = Duration::from_secs(300);

impl Client {
    /// Brings suspicions up to date with the cluster view. It costs one atomic load when nothing changed.
    #[inline]
    pub(super) fn update_suspicions(&mut self, cx: &mut Context<'_>) {
        let generation = cx.tracker.trouble.generation();
        if std::mem::replace(&mut self.suspected_at, generation) != generation {
            self.suspect_troubled_partitions(cx);
        }
    }

    #[cold]
    fn suspect_troubled_partitions(&mut self, cx: &mut Context<'_>) {
        let now = cx.now;
        for role in [Role::Produce, Role::Fetch] {
            for stall in self.side(role).stalls.values_mut().flatten() {
                stall.reconsider(cx.cluster(), now);
            }
            for (key, slot) in self.unstalled(role, |slot| now.since(slot.last_success) < RECENTLY_USED) {
                if let Some((cause, broker, since)) = self
                    .trouble_with(role, key, &slot, cx.cluster(), now)
                    .filter(|(.., since)| *since >= slot.last_success)
                {
                    let failure = broker.map(|endpoint| (endpoint, Failure::Dropped));
                    self.suspect(role, key, cause, failure, since, cx);
                }
            }
        }
    }

    /// Why the client could not use the partition now: the cause, the dead broker if any, and since when.
    fn trouble_with(
        &self,
        role: Role,
        key: PartitionKey,
        slot: &Slot,
        cluster: &Cluster,
        now: Time,
    ) -> Option<(Cause, Option<EndpointId>, Time)> {
        let partition = cluster.partitions.get(&key);
        let leader = partition.and_then(|partition| partition.leader().id);
        let served_by = cluster.brokers.id_of(slot.endpoint);
        let knows_of_another = leader.is_some()
            && leader != served_by
            && partition.is_some_and(|partition| self.refreshed.get(&key.topic) >= Some(&partition.leader_since()));
        if let Some(since) = cluster.brokers.down_since(slot.endpoint).filter(|_| !knows_of_another) {
            return Some((Cause::Connection, Some(slot.endpoint), since));
        }
        match (partition?, leader) {
            (partition, None) => Some((Cause::NoLeader, None, partition.leader_since())),
            // A consumer that reads from a follower does not need the leader.
            (_, Some(leader))
                if cluster.brokers.is_usable(leader, now) || (role == Role::Fetch && served_by != Some(leader)) =>
            {
                None
            }
            (_, Some(leader)) => {
                let outage = cluster.brokers.outages(leader).last().filter(|outage| outage.contains(&now));
                Some((Cause::Connection, None, outage.map_or(now, |outage| outage.start)))
            }
        }
    }

    /// A producer that starts in mid-outage has used no partition yet, and may be waiting for this one.
    pub(super) fn suspect_before_first_batch(&mut self, key: PartitionKey, cx: &mut Context<'_>) {
        let only_consumes = self.side(Role::Fetch).used && !self.side(Role::Produce).used;
        if only_consumes || key.topic == TopicKey::OTHER || self.side(Role::Produce).stalls.contains_key(&key) {
            return;
        }
        let since =
            cx.cluster().partitions.get(&key).map_or(Time::NEVER, |partition| partition.leader_since()).min(cx.now);
        if let Some(mut stall) =
            self.new_stall(Role::Produce, key, Cause::NoLeader, None, since.max(self.first_seen), cx)
        {
            stall.standing = Standing::Dormant;
            self.side(Role::Produce).put(stall);
        }
    }

    pub(super) fn suspect(
        &mut self,
        role: Role,
        key: PartitionKey,
        cause: Cause,
        failure: Option<(EndpointId, Failure)>,
        since: Time,
        cx: &mut Context<'_>,
    ) {
        let from = self.side(role).slots.get(&key).map(|slot| slot.endpoint);
        let Some(mut stall) = self.new_stall(role, key, cause, from, since, cx) else { return };
        if let Some((endpoint, failure)) = failure {
            stall.disrupted(endpoint, failure, since, cx.cluster());
        }
        stall.last_excuse = cx.now;
        self.side(role).put(stall);
    }

    pub(super) fn unstalled(&self, role: Role, chosen: impl Fn(&Slot) -> bool) -> Vec<(PartitionKey, Slot)> {
        let side = &self.sides[role as usize];
        let mut slots: Vec<_> = side
            .slots
            .iter()
            .filter(|(key, slot)| chosen(slot) && !side.stalls.contains_key(key))
            .map(|(key, slot)| (*key, *slot))
            .collect();
        slots.sort_unstable_by_key(|(key, _)| *key);
        slots
    }
}
