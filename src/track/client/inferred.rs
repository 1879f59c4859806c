//! Stalls that only the cluster view suggests: a partition in use has no leader that can be reached.

use std::time::Duration;

use foldhash::HashSet;

use super::Client;
use super::connection::InFlight;
use crate::cluster::BrokerHistory;
use crate::event::{Cause, Role};
use crate::track::Time;
use crate::track::cluster::Cluster;
use crate::track::partition_use::PartitionUse;
use crate::track::shared::Context;
use crate::track::stall::{Disruption, Failure, Input, Key, STARTING, State};
use crate::track::topics::{PartitionKey, TopicKey};
use crate::wire::{BrokerId, ErrorCode, Response};

/// A partition used this recently may be wanted again, so trouble with its leader is suspected.
pub(super) const RECENTLY_USED: Duration = Duration::from_secs(300);
/// A client that asks again this soon is waiting for something, not refreshing by the clock.
const POLLING_WITHIN: Duration = Duration::from_secs(10);

impl Client {
    /// Brings stalls up to date with the cluster view. It costs one atomic load when nothing changed.
    #[inline]
    pub(super) fn follow_cluster(&mut self, cx: &mut Context<'_>) {
        if let Some(merged) = cx.shared.topics.merged_since(&mut self.topic_merges_seen) {
            self.merge_topics(&merged, cx);
        }
        let generation = cx.shared.trouble.generation();
        if std::mem::replace(&mut self.inferred_at, generation) != generation {
            self.suspect_troubled_partitions(cx);
        }
    }

    #[cold]
    fn suspect_troubled_partitions(&mut self, cx: &mut Context<'_>) {
        let now = cx.now;
        self.feed_all(|_, state| state.open().is_some(), Input::ClusterChanged, cx);
        self.stop_excusing_rebalances(cx);
        for role in [Role::Produce, Role::Fetch] {
            for (partition, usage) in self.unstalled(role, |usage| now.since(usage.last_success) < RECENTLY_USED) {
                let disruption = self.trouble_with(role, partition, &usage, cx.cluster(), now);
                if let Some(disruption) = disruption.filter(|disruption| disruption.since >= usage.last_success) {
                    self.disrupt(Key::new(role, partition), disruption, cx);
                }
            }
        }
    }

    /// Why the client could not use the partition now.
    fn trouble_with(
        &self,
        role: Role,
        partition: PartitionKey,
        usage: &PartitionUse,
        cluster: &Cluster,
        now: Time,
    ) -> Option<Disruption> {
        let (brokers, term) = (&cluster.brokers, cluster.terms(partition).last());
        let (leader, served_by) = (term.and_then(|term| term.leader.id), brokers.id_of(usage.endpoint));
        let knows_of_another = leader.is_some()
            && leader != served_by
            && self.refreshed.get(&partition.topic) >= term.map(|term| &term.first_seen);
        if let Some(since) = brokers.down_since(usage.endpoint).filter(|_| !knows_of_another) {
            return Some(Disruption {
                cause: Cause::Connection,
                failure: Some((usage.endpoint, Failure::Dropped)),
                since,
            });
        }
        let Some(id) = leader else {
            return Some(Disruption { cause: Cause::NoLeader, failure: None, since: term?.first_seen });
        };
        // A consumer that reads from a follower does not need the leader.
        if brokers.is_usable(leader, now) || (role == Role::Fetch && served_by != leader) {
            return None;
        }
        let outage = brokers.outages(id).last().filter(|outage| outage.contains(now));
        Some(Disruption { cause: Cause::Connection, failure: None, since: outage.map_or(now, |outage| outage.went) })
    }

    pub(super) fn disrupt(&mut self, key: Key, disruption: Disruption, cx: &mut Context<'_>) {
        let closed = self.stalls.of(key).find(|(_, state)| state.open().is_some()).map(|(id, _)| id);
        self.step(key, closed, Input::Disrupted(disruption), cx);
    }

    /// A client that is told that a topic is unknown holds back what it has for it.
    pub(super) fn topics_denied(
        &mut self,
        flight: &InFlight,
        response: &Response,
        topics: &[TopicKey],
        cx: &mut Context<'_>,
    ) {
        let (now, attempt) = (cx.now, flight.call());
        let denied = response.topics.iter().zip(topics).filter(|(entry, topic)| {
            entry.error == ErrorCode::UNKNOWN_TOPIC_OR_PARTITION && self.refreshed.contains_key(topic)
        });
        let denied: HashSet<TopicKey> =
            denied.map(|(_, topic)| *topic).filter(|topic| cx.cluster().has_partitions_of(*topic)).collect();
        if denied.is_empty() {
            return;
        }
        let uses = self.roles[Role::Produce as usize].uses.iter();
        let mut in_use: Vec<_> = uses
            .filter(|(key, usage)| denied.contains(&key.topic) && now.since(usage.last_success) < RECENTLY_USED)
            .map(|(key, _)| *key)
            .collect();
        in_use.sort_unstable();
        for key in in_use.into_iter().map(|partition| Key::new(Role::Produce, partition)) {
            let open = self.stalls.of(key).find(|(_, state)| state.open().is_some()).map(|(id, _)| id);
            self.step(key, open, Input::Denied(attempt.sent), cx);
        }
        self.counters.denied.extend(denied);
    }

    pub(super) fn metadata_received(
        &mut self,
        by_name: bool,
        response: &Response,
        topics: &[TopicKey],
        cx: &mut Context<'_>,
    ) {
        // A client that asks for every topic is remembered only for those it uses.
        for topic in topics {
            self.refreshed.entry(*topic).and_modify(|refreshed| *refreshed = cx.now);
        }
        self.leaders_told(by_name, response, topics, cx);
        if by_name {
            self.last_asked_by_name = cx.now;
        }
    }

    pub(super) fn leaders_told(
        &mut self,
        by_name: bool,
        response: &Response,
        topics: &[TopicKey],
        cx: &mut Context<'_>,
    ) {
        self.follow_cluster(cx);
        let role = self.likely_role();
        // A consumer that is reading has had every partition's leader, and asks about topics that it
        // reads only in part.
        let may_need_any = role == Role::Produce || !self.role(Role::Fetch).is_used();
        let polling = by_name && cx.now.since(self.last_asked_by_name) <= POLLING_WITHIN;
        let lost_at_start = self.lost_at_start(by_name, cx);
        for answer in &response.answers {
            let partition = PartitionKey::of(topics, answer.topic, answer.partition);
            let Some(leader) = answer.leader else { continue };
            // A client that started in mid-outage, or that we did, may be waiting for this one.
            let unserved = match leader.id {
                None if may_need_any => {
                    let since = cx.cluster().terms(partition).last().map(|term| term.first_seen);
                    Some((Cause::NoLeader, since.map_or(cx.now, |since| since.min(cx.now))))
                }
                None => None,
                Some(id) => lost_at_start
                    .iter()
                    .find(|(lost, _)| *lost == id && !self.roles[role as usize].uses.contains_key(&partition))
                    .map(|(_, since)| (Cause::Connection, *since)),
            };
            if let Some((cause, since)) = unserved.filter(|_| partition.topic != TopicKey::OTHER) {
                let (key, since) = (Key::new(role, partition), since.max(self.first_seen));
                cx.cluster().keep_whole(partition.topic);
                let open = self.stalls.of(key).find(|(_, state)| state.open().is_some()).map(|(id, _)| id);
                self.step(key, open, Input::SeenUnserved { cause, since, polling: polling && may_need_any }, cx);
            }
            if !self.stalls.is_empty() {
                for key in [Role::Produce, Role::Fetch].map(|role| Key::new(role, partition)) {
                    self.feed_each(key, |_, state| state.open().is_some(), Input::Told(leader), cx);
                }
            }
        }
    }

    /// The brokers that have been out of reach since before the client could show what it uses there, and since when.
    fn lost_at_start(&self, by_name: bool, cx: &mut Context<'_>) -> Vec<(BrokerId, Time)> {
        let (now, brokers) = (cx.now, &cx.cluster().brokers);
        let lost_since = |id| {
            let endpoint = brokers.endpoint_of(id).filter(|at| !self.roles.iter().any(|role| role.has_sent_to(*at)))?;
            Some((id, brokers.down_since(endpoint).filter(|since| since.since(self.first_seen) < STARTING)?))
        };
        brokers
            .states(now)
            .filter(|(_, is_usable, _)| by_name && !is_usable)
            .filter_map(|(id, ..)| lost_since(id))
            .collect()
    }

    /// The partitions in use that are `chosen`, and have no stall open but one that the client closed.
    pub(super) fn unstalled(
        &self,
        role: Role,
        chosen: impl Fn(&PartitionUse) -> bool,
    ) -> Vec<(PartitionKey, PartitionUse)> {
        let uses = self.roles[role as usize].uses.iter().map(|(partition, usage)| (*partition, *usage));
        let mut uses: Vec<_> = uses
            .filter(|(partition, usage)| {
                chosen(usage)
                    && self
                        .stalls
                        .of(Key::new(role, *partition))
                        .all(|(_, state)| state.open().is_none() || matches!(state, State::ClientClosed(_)))
            })
            .collect();
        uses.sort_unstable_by_key(|(partition, _)| *partition);
        uses
    }
}
