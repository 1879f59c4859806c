//! What a client asks, what a broker answers and when, and both as frames.

use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::produce_response::LeaderIdAndEpoch;
use kafka_protocol::messages::*;

use super::cluster::{Cluster, Metadata};
use super::setup::{MILLI, Profile};
use crate::scoring::truth::SECOND;
use crate::support::frames::{self, Records, text, topic_name};

const TOPIC: &str = "orders";
pub const PORT: u16 = 9092;
pub const LONG_POLL: i64 = 500 * MILLI;
/// How long a broker waits for its followers.
const REPLICATION_TIMEOUT: i64 = 30 * SECOND;
pub const THROTTLE: i64 = 1500 * MILLI;

pub const NOT_LEADER: i16 = 6;
const REQUEST_TIMED_OUT: i16 = 7;
pub const MESSAGE_TOO_LARGE: i16 = 10;
const NOT_ENOUGH_REPLICAS: i16 = 19;

#[derive(Debug, Clone)]
pub enum Ask {
    ApiVersions,
    Login,
    Metadata,
    Produce(Vec<(i32, Records)>),
    /// Each partition's position.
    Fetch(Vec<(i32, i64)>),
}

#[derive(Debug, Clone)]
pub struct Outcome {
    pub partition: i32,
    pub error: i16,
    /// Where it wrote, or up to where there is something to read.
    pub offset: i64,
    /// When the first record that it gives a consumer was made.
    pub made: Option<i64>,
    /// A leader and its epoch.
    pub hint: Option<(i32, i32)>,
}

#[derive(Debug, Clone)]
pub enum Answer {
    Done,
    Metadata(Metadata),
    Partitions { outcomes: Vec<Outcome>, throttle: i64 },
}

pub fn host_of(broker: i32) -> String {
    format!("b{broker}")
}

/// `None` for as long as the broker holds it. It has worked on it since `began`.
pub fn answer(ask: &Ask, acks: i16, broker: i32, cluster: &Cluster, began: i64, now: i64) -> Option<Answer> {
    let own = &cluster.brokers[&broker];
    let outcome = |partition: i32, error: i16, offset: i64| {
        let held = &own.metadata.partitions[partition as usize];
        let hint = held.leader.filter(|_| error == NOT_LEADER).map(|leader| (leader, held.epoch));
        Outcome { partition, error, offset: if error == 0 { offset } else { -1 }, made: None, hint }
    };
    let leads = |partition: i32| own.metadata.partitions[partition as usize].leader == Some(broker);
    Some(match ask {
        Ask::ApiVersions | Ask::Login => Answer::Done,
        Ask::Metadata => Answer::Metadata(own.metadata.clone()),
        Ask::Produce(batches) => {
            let written = |(partition, _): &(i32, Records)| {
                let error = match *partition as usize {
                    _ if !leads(*partition) => NOT_LEADER,
                    _ if own.rejects_writes => MESSAGE_TOO_LARGE,
                    index if acks == 1 || cluster.commits(broker, index) => 0,
                    index if cluster.lacks_replicas(broker, index) => NOT_ENOUGH_REPLICAS,
                    _ if now - began >= REPLICATION_TIMEOUT => REQUEST_TIMED_OUT,
                    _ => return None,
                };
                Some(outcome(*partition, error, now))
            };
            let outcomes = batches.iter().map(written).collect::<Option<_>>()?;
            Answer::Partitions { outcomes, throttle: if cluster.throttles { THROTTLE } else { 0 } }
        }
        Ask::Fetch(positions) => {
            let end = |partition: i32| own.high_watermarks[partition as usize] as i64;
            let has_news =
                positions.iter().any(|(partition, position)| !leads(*partition) || end(*partition) > *position);
            let read = |(partition, position): &(i32, i64)| {
                let error = if leads(*partition) { 0 } else { NOT_LEADER };
                let made = cluster.committed[*partition as usize].get(*position as usize).copied();
                let made = made.filter(|_| error == 0 && end(*partition) > *position);
                Outcome { made, ..outcome(*partition, error, end(*partition).max(*position)) }
            };
            let outcomes = (has_news || now - began >= LONG_POLL).then(|| positions.iter().map(read).collect())?;
            Answer::Partitions { outcomes, throttle: 0 }
        }
    })
}

pub fn request_frame(ask: &Ask, correlation: i32, profile: &Profile) -> Vec<u8> {
    match ask {
        Ask::ApiVersions => {
            let software = ApiVersionsRequest::default().with_client_software_name(text(profile.software));
            frames::request(3, correlation, "app", &software.with_client_software_version(text("4.0.0")))
        }
        Ask::Login => frames::request(2, correlation, "app", &SaslAuthenticateRequest::default()),
        Ask::Metadata => {
            let topic = MetadataRequestTopic::default().with_name(Some(topic_name(TOPIC)));
            frames::request(12, correlation, "app", &MetadataRequest::default().with_topics(Some(vec![topic])))
        }
        Ask::Produce(batches) => {
            frames::request(12, correlation, "app", &frames::produce(TOPIC, profile.acks, batches))
        }
        Ask::Fetch(positions) => frames::request(17, correlation, "app", &frames::fetch(TOPIC, -1, positions, &[])),
    }
}

pub fn response_frame(ask: &Ask, answer: &Answer, correlation: i32) -> Vec<u8> {
    let errors =
        |outcomes: &[Outcome]| Vec::from_iter(outcomes.iter().map(|outcome| (outcome.partition, outcome.error)));
    match (ask, answer) {
        (_, Answer::Metadata(metadata)) => frames::response(12, correlation, &metadata_response(metadata)),
        (Ask::Fetch(_), Answer::Partitions { outcomes, .. }) => {
            let mut response = frames::fetched(TOPIC, &errors(outcomes), 100);
            for (entry, outcome) in response.responses[0].partitions.iter_mut().zip(outcomes) {
                (entry.high_watermark, entry.last_stable_offset) = (outcome.offset, outcome.offset);
                entry.records =
                    outcome.made.map(|made| Records { timestamp: made / MILLI, ..Records::default() }.bytes());
                if let Some((leader, epoch)) = outcome.hint {
                    (entry.current_leader.leader_id, entry.current_leader.leader_epoch) = (leader.into(), epoch);
                }
            }
            frames::response(17, correlation, &response)
        }
        (_, Answer::Partitions { outcomes, throttle }) => {
            let mut response =
                frames::produced(TOPIC, &errors(outcomes)).with_throttle_time_ms((throttle / MILLI) as i32);
            for (entry, outcome) in response.responses[0].partition_responses.iter_mut().zip(outcomes) {
                entry.base_offset = outcome.offset;
                if let Some((leader, epoch)) = outcome.hint {
                    entry.current_leader =
                        LeaderIdAndEpoch::default().with_leader_id(leader.into()).with_leader_epoch(epoch);
                }
            }
            frames::response(12, correlation, &response)
        }
        (Ask::Login, Answer::Done) => frames::response(2, correlation, &SaslAuthenticateResponse::default()),
        (_, Answer::Done) => frames::response(3, correlation, &ApiVersionsResponse::default()),
    }
}

fn metadata_response(Metadata { partitions, listed }: &Metadata) -> MetadataResponse {
    let hosts = Vec::from_iter(listed.iter().map(|id| (*id, host_of(*id))));
    let brokers = Vec::from_iter(hosts.iter().map(|(id, host)| (*id, host.as_str(), PORT)));
    let leaders = Vec::from_iter(partitions.iter().map(|partition| (partition.leader.unwrap_or(-1), partition.epoch)));
    let mut response = frames::metadata(&brokers, TOPIC, &leaders);
    for (entry, partition) in response.topics[0].partitions.iter_mut().zip(partitions) {
        entry.replica_nodes = partition.replicas.iter().map(|id| (*id).into()).collect();
        entry.isr_nodes = partition.isr.iter().map(|id| (*id).into()).collect();
        entry.offline_replicas =
            partition.replicas.iter().filter(|id| !listed.contains(id)).map(|id| (*id).into()).collect();
    }
    response
}
