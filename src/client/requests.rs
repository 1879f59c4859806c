//! Every request that leaderlens makes of its own. Only the last two change anything.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use kafka_protocol::messages::alter_partition_reassignments_request::{ReassignablePartition, ReassignableTopic};
use kafka_protocol::messages::describe_quorum_request::{PartitionData, TopicData};
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, DescribeClusterRequest, DescribeQuorumRequest, ElectLeadersRequest,
    ListOffsetsRequest, ListPartitionReassignmentsRequest, MetadataRequest, TopicName,
};
use kafka_protocol::protocol::StrBytes;

use super::{Connection, Failure};
use crate::event::{Name, PartitionState, Place};
use crate::wire::admin::{self, Outcomes, Quorum, Registry};
use crate::wire::{Api, BrokerId, ErrorCode, HostPort, Progress, Response, ResponseScanner};
use kafka_protocol::protocol::Request;

/// The start of a log, which a leader knows without reading it.
const EARLIEST: i64 = -2;
const CONSUMER: i32 = -1;
const PREFERRED: i8 = 0;
const CONTROLLER_TIMEOUT_MS: i32 = 10_000;
const REASSIGN_VERSIONS: RangeInclusive<i16> = 0..=0;
const ELECT_VERSIONS: RangeInclusive<i16> = 2..=2;

#[derive(Debug, Default, Clone)]
pub struct Metadata {
    pub cluster_id: Option<Name>,
    pub brokers: BTreeMap<BrokerId, HostPort>,
    pub topics: Vec<Topic>,
}

#[derive(Debug, Clone)]
pub struct Topic {
    pub name: Name,
    pub id: Option<[u8; 16]>,
    pub error: ErrorCode,
    /// In order, and with each one's ISR and offline replicas in order.
    pub partitions: Vec<PartitionState>,
}

impl Connection {
    /// `None` asks about every topic. Before version 4, a broker could not be told to create none.
    pub async fn metadata(&mut self, topics: Option<&[Name]>) -> Result<Metadata, Failure> {
        let named = |topic: &Name| MetadataRequestTopic::default().with_name(Some(topic_name(topic)));
        let topics = topics.map(|topics| topics.iter().map(named).collect());
        let request = |_| MetadataRequest::default().with_topics(topics).with_allow_auto_topic_creation(false);
        self.ask(4..=12, request, |frame, version| scan(Api::METADATA, version, frame, metadata)).await
    }

    /// Whether the broker serves each partition under that epoch. The places are in order.
    pub async fn readiness(&mut self, partitions: &[(Place, Option<i32>)]) -> Result<Vec<(Place, ErrorCode)>, Failure> {
        let request = |version: i16| {
            let entry = |index: i32, epoch: &Option<i32>| {
                let entry = ListOffsetsPartition::default().with_partition_index(index).with_timestamp(EARLIEST);
                entry.with_current_leader_epoch(epoch.filter(|_| version >= 4).unwrap_or(-1))
            };
            let topics = by_topic(partitions, entry)
                .map(|(name, all)| ListOffsetsTopic::default().with_name(name).with_partitions(all));
            ListOffsetsRequest::default().with_replica_id(CONSUMER.into()).with_topics(topics.collect())
        };
        let errors = |response: &Response| {
            let names: Vec<Name> =
                response.topics.iter().map(|topic| String::from_utf8_lossy(topic.name).into()).collect();
            let answers = response.answers.iter();
            answers
                .filter_map(|answer| {
                    Some(((names.get(answer.topic as usize)?.clone(), answer.partition), answer.error))
                })
                .collect()
        };
        self.ask(1..=7, request, |frame, version| scan(Api::LIST_OFFSETS, version, frame, errors)).await
    }

    pub async fn quorum(&mut self) -> Result<Quorum, Failure> {
        let log = TopicData::default()
            .with_topic_name(topic_name("__cluster_metadata"))
            .with_partitions(vec![PartitionData::default()]);
        self.ask(0..=0, |_| DescribeQuorumRequest::default().with_topics(vec![log]), |frame, _| admin::quorum(frame))
            .await
    }

    pub async fn fenced_brokers(&mut self) -> Result<Registry, Failure> {
        self.ask(2..=2, |_| DescribeClusterRequest::default().with_include_fenced_brokers(true), admin::registry).await
    }

    pub async fn permissions(&mut self) -> Result<Registry, Failure> {
        let request = |_| DescribeClusterRequest::default().with_include_cluster_authorized_operations(true);
        self.ask(0..=2, request, admin::registry).await
    }

    /// Every partition that is being reassigned.
    pub async fn reassignments(&mut self) -> Result<Outcomes, Failure> {
        let request =
            |_| ListPartitionReassignmentsRequest::default().with_timeout_ms(CONTROLLER_TIMEOUT_MS).with_topics(None);
        self.ask(0..=0, request, |frame, _| admin::reassigning(frame)).await
    }

    /// The first of the calls that move a leader which the broker does not offer.
    pub fn lacks_to_move_leaders(&self) -> Option<Api> {
        let calls =
            [(AlterPartitionReassignmentsRequest::KEY, REASSIGN_VERSIONS), (ElectLeadersRequest::KEY, ELECT_VERSIONS)];
        calls.into_iter().find_map(|(key, known)| self.newest_in_common(Api(key), known).is_err().then_some(Api(key)))
    }

    pub async fn reassign(&mut self, orders: &[(Place, Vec<BrokerId>)]) -> Result<Outcomes, Failure> {
        let entry = |index: i32, replicas: &Vec<BrokerId>| {
            let replicas = replicas.iter().map(|broker| broker.0.into()).collect();
            ReassignablePartition::default().with_partition_index(index).with_replicas(Some(replicas))
        };
        let topics = by_topic(orders, entry)
            .map(|(name, all)| ReassignableTopic::default().with_name(name).with_partitions(all));
        let request = AlterPartitionReassignmentsRequest::default()
            .with_timeout_ms(CONTROLLER_TIMEOUT_MS)
            .with_topics(topics.collect());
        self.ask(REASSIGN_VERSIONS, |_| request, |frame, _| admin::reassigned(frame)).await
    }

    /// Only of the first replica, and only if that is in sync.
    pub async fn elect<T>(&mut self, partitions: &[(Place, T)]) -> Result<Outcomes, Failure> {
        let topics = by_topic(partitions, |index, _| index)
            .map(|(name, all)| TopicPartitions::default().with_topic(name).with_partitions(all));
        let request =
            ElectLeadersRequest::default().with_election_type(PREFERRED).with_timeout_ms(CONTROLLER_TIMEOUT_MS);
        let request = request.with_topic_partitions(Some(topics.collect()));
        self.ask(ELECT_VERSIONS, |_| request, |frame, _| admin::elected(frame)).await
    }
}

fn topic_name(name: &str) -> TopicName {
    TopicName(StrBytes::from_string(name.to_owned()))
}

fn by_topic<T, E>(
    partitions: &[(Place, T)],
    entry: impl Fn(i32, &T) -> E,
) -> impl Iterator<Item = (TopicName, Vec<E>)> {
    partitions.chunk_by(|(a, _), (b, _)| a.0 == b.0).filter_map(move |group| {
        let ((topic, _), _) = group.first()?;
        Some((topic_name(topic), group.iter().map(|((_, index), value)| entry(*index, value)).collect()))
    })
}

/// Reads an answer with the proxy's own scanner.
fn scan<T>(api: Api, version: i16, frame: &[u8], read: impl FnOnce(&Response) -> T) -> Option<T> {
    let (mut scanner, head) =
        (ResponseScanner::default(), [u32::try_from(frame.len() + 4).ok()?.to_be_bytes(), [0; 4]]);
    let Progress::Correlation(_) = scanner.feed(&mut head.as_flattened()) else { return None };
    scanner.expect(api, version);
    matches!(scanner.feed(&mut &*frame), Progress::Frame(Ok(()))).then(|| read(scanner.response()))
}

fn metadata(response: &Response) -> Metadata {
    let topics = response.topics.iter().map(|topic| Topic {
        name: String::from_utf8_lossy(topic.name).into(),
        id: topic.id,
        error: topic.error,
        partitions: Vec::new(),
    });
    let mut topics: Vec<Topic> = topics.collect();
    for (index, answer) in response.answers.iter().enumerate() {
        let [replicas, mut isr, mut offline] = response.replicas(index).map(<[BrokerId]>::to_vec);
        [&mut isr, &mut offline].into_iter().for_each(|brokers| brokers.sort_unstable());
        let Some((topic, leader)) = topics.get_mut(answer.topic as usize).zip(answer.leader) else { continue };
        topic.partitions.push(PartitionState {
            partition: answer.partition,
            leader: leader.id,
            epoch: leader.epoch,
            replicas: Some(replicas.into()),
            isr: Some(isr.into()),
            offline: Some(offline.into()),
        });
    }
    topics.iter_mut().for_each(|topic| topic.partitions.sort_by_key(|state| state.partition));
    Metadata {
        cluster_id: response.cluster_id.as_deref().map(Name::from),
        brokers: response.brokers.iter().map(|broker| (broker.id, broker.address.clone())).collect(),
        topics,
    }
}
