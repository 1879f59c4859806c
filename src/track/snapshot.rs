//! Copies of the counters and gauges, for the scrape. Each lock is held only while copying.

use std::collections::BTreeMap;
use std::time::Duration;

use super::client::{Client, Figures, OTHER_API, OTHER_ERROR, Scope, Traffic};
use super::{Time, Tracker};
use crate::event::{BlindReason, ClientName, Name, OTHER, OpenState, Role};
use crate::wire::{Api, BrokerId, ErrorCode};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum PartitionLabel {
    WholeTopic,
    Number(i32),
    Folded,
}

/// There can be 50,000 of them, so their labels become text only as each is written.
pub struct PartitionErrors {
    pub topic: Name,
    /// `None` if the label is dropped.
    pub partition: Option<PartitionLabel>,
    pub api: Api,
    pub error: ErrorCode,
    pub count: u64,
}

impl PartitionErrors {
    fn labels(&self) -> impl Ord {
        (&self.topic, self.partition, self.api.0, self.error)
    }

    pub fn labels_as_text(&self) -> Vec<(&'static str, String)> {
        let partition = self.partition.map(|partition| match partition {
            PartitionLabel::WholeTopic => String::new(),
            PartitionLabel::Number(number) => number.to_string(),
            PartitionLabel::Folded => OTHER.to_owned(),
        });
        let (topic, kind) =
            (("topic", self.topic.to_string()), [("api", api_label(self.api)), ("error", error_label(self.error))]);
        [topic].into_iter().chain(partition.map(|text| ("partition", text))).chain(kind).collect()
    }
}

pub struct RoleSnapshot {
    pub role: Role,
    pub used: bool,
    pub figures: Figures,
    /// The number of open stalls and the age of the oldest, indexed by state.
    pub open: [(u64, Duration); OpenState::ALL.len()],
    /// The age of the oldest that the client is known to feel.
    pub paused_for: Duration,
}

pub struct ClientSnapshot {
    pub name: ClientName,
    pub software: Option<(Name, Name)>,
    pub partition_errors: Vec<PartitionErrors>,
    /// By API and error.
    pub errors: Vec<(String, String, u64)>,
    /// By broker and API.
    pub traffic: BTreeMap<(Name, String), Traffic>,
    pub retries: u64,
    pub roles: [RoleSnapshot; 2],
}

pub struct BrokerSnapshot {
    pub id: BrokerId,
    pub usable: bool,
    pub bypassed: bool,
    pub leads: u64,
}

pub struct ClusterSnapshot {
    pub brokers: Vec<BrokerSnapshot>,
    pub leader_changes: BTreeMap<Name, u64>,
    pub partitions: u64,
    pub leaderless: u64,
    pub under_replicated: u64,
    pub unobserved_frames: Vec<(BlindReason, u64)>,
    pub unobserved_connections: Vec<(BlindReason, u64)>,
    pub dropped_events: u64,
    pub observer_faults: u64,
}

impl Tracker {
    pub fn client_snapshots(&self, now: Time) -> Vec<ClientSnapshot> {
        let mut clients: Vec<ClientSnapshot> =
            self.all_clients().iter().filter_map(|client| self.client_snapshot(client, now)).collect();
        clients.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        clients
    }

    fn client_snapshot(&self, client: &parking_lot::Mutex<Client>, now: Time) -> Option<ClientSnapshot> {
        let client = client.lock();
        if client.counters.traffic.is_empty() && !client.is_encrypted() {
            return None;
        }
        let series: Vec<_> = client.counters.errors.iter().map(|(key, count)| (*key, count.total)).collect();
        let (totals, traffic, retries) =
            (client.counters.totals.clone(), client.counters.traffic.clone(), client.counters.retries);
        let (name, software) = (client.name.clone(), client.software.clone());
        let roles = [Role::Produce, Role::Fetch].map(|role| {
            let mut open = [(0, Duration::ZERO); OpenState::ALL.len()];
            for (.., state) in client.stalls.iter().filter(|(key, ..)| key.role == role) {
                if let Some((shown, stall)) = state.shown().zip(state.open()) {
                    let (count, oldest) = &mut open[shown as usize];
                    (*count, *oldest) = (*count + 1, now.since(stall.start).max(*oldest));
                }
            }
            let felt = client.stalls.iter().filter(|(key, ..)| key.role == role).filter_map(|(.., state)| state.felt());
            let paused_for = felt.map(|stall| now.since(stall.start)).max().unwrap_or_default();
            let state = &client.roles[role as usize];
            RoleSnapshot { role, used: state.is_used(), figures: state.figures.clone(), open, paused_for }
        });
        drop(client);

        // Two addresses can lead to one broker, and must then share its series.
        let mut by_broker: BTreeMap<(Name, String), Traffic> = BTreeMap::new();
        for ((endpoint, api), traffic) in traffic {
            by_broker
                .entry((self.shared.cluster.lock().brokers.label_of(endpoint), api_label(api)))
                .or_default()
                .add(&traffic);
        }
        // A topic that was forgotten and learned again has had two keys.
        let mut partition_errors: Vec<_> =
            series.into_iter().filter_map(|(key, count)| self.partition_errors(key, count)).collect();
        partition_errors.sort_unstable_by(|a, b| a.labels().cmp(&b.labels()));
        partition_errors.dedup_by(|next, first| {
            first.count += if next.labels() == first.labels() { next.count } else { 0 };
            next.labels() == first.labels()
        });
        Some(ClientSnapshot {
            name,
            software,
            partition_errors,
            errors: totals
                .into_iter()
                .map(|((api, error), count)| (api_label(api), error_label(error), count))
                .collect(),
            traffic: by_broker,
            retries,
            roles,
        })
    }

    fn partition_errors(&self, (scope, api, error): (Scope, Api, ErrorCode), count: u64) -> Option<PartitionErrors> {
        let (topic, partition) = match scope {
            Scope::Response => return None,
            Scope::Topic(topic) => (self.shared.topics.name(topic), PartitionLabel::WholeTopic),
            Scope::Partition(key) => (self.shared.topics.name(key.topic), PartitionLabel::Number(key.partition)),
            Scope::Folded => (OTHER.into(), PartitionLabel::Folded),
        };
        Some(PartitionErrors {
            topic,
            partition: self.shared.settings.partition_label.then_some(partition),
            api,
            error,
            count,
        })
    }

    pub fn cluster_snapshot(&self, now: Time) -> ClusterSnapshot {
        let cluster = self.shared.cluster.lock();
        let (mut leads, mut under_replicated) = (foldhash::HashMap::<Option<BrokerId>, u64>::default(), 0);
        for topic in cluster.topics.values() {
            topic.partitions.for_each(|leader, is_short| {
                *leads.entry(leader).or_default() += 1;
                under_replicated += u64::from(is_short);
            });
        }
        let led_by = |leader: Option<BrokerId>| leads.get(&leader).copied().unwrap_or(0);
        let brokers = cluster
            .brokers
            .states(now)
            .map(|(id, usable, bypassed)| BrokerSnapshot { id, usable, bypassed, leads: led_by(Some(id)) })
            .collect();
        let topics: Vec<_> = cluster
            .topics
            .iter()
            .filter(|(_, topic)| topic.is_listed())
            .map(|(key, topic)| (*key, topic.leader_changes))
            .collect();
        let partitions = leads.values().sum();
        drop(cluster);
        ClusterSnapshot {
            brokers,
            leader_changes: topics.into_iter().map(|(key, changes)| (self.shared.topics.name(key), changes)).collect(),
            partitions,
            leaderless: led_by(None),
            under_replicated,
            unobserved_frames: self.shared.blind.frames(),
            unobserved_connections: self.shared.blind.connections(),
            dropped_events: self.shared.outbox.dropped(),
            observer_faults: self.shared.blind.faults(),
        }
    }
}

fn api_label(api: Api) -> String {
    if api == OTHER_API { OTHER.to_owned() } else { api.to_string() }
}

fn error_label(error: ErrorCode) -> String {
    if error == OTHER_ERROR { OTHER.to_owned() } else { error.name().to_string() }
}
