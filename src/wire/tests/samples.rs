//! Responses of every scanned API and version, encoded by kafka-protocol from one description.

use std::collections::BTreeMap;

use bytes::Bytes;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;
use proptest::prelude::*;

use crate::frames::{Records, response, text, topic_id, topic_name};
use crate::wire::Api;

pub const APIS: [Api; 9] = [
    Api::PRODUCE,
    Api::FETCH,
    Api::METADATA,
    Api::LIST_OFFSETS,
    Api::OFFSET_FOR_LEADER_EPOCH,
    Api::SHARE_FETCH,
    Api::SHARE_ACKNOWLEDGE,
    Api::FIND_COORDINATOR,
    Api::DESCRIBE_CLUSTER,
];

#[derive(Debug, Clone)]
pub struct Entry {
    pub partition: i32,
    pub error: i16,
    pub offset: i64,
    pub leader: (i32, i32),
    pub records: Records,
    /// Replica ids, and the length of every other inner list.
    pub list: Vec<i32>,
}

#[derive(Debug, Clone)]
pub struct Sample {
    pub topics: Vec<(String, Vec<Entry>)>,
    pub brokers: Vec<(i32, String, u16)>,
    pub throttle: i32,
    /// Whether structs carry a tag that no schema knows.
    pub unknown_tags: bool,
}

pub fn sample() -> impl Strategy<Value = Sample> {
    let records = (any::<(u32, i64, i64, i16, i32, i32)>(), 61..300usize).prop_map(
        |((crc, timestamp, producer, epoch, sequence, count), size)| Records {
            crc,
            timestamp,
            producer,
            epoch,
            sequence,
            count,
            size,
        },
    );
    let entry = (
        any::<i32>(),
        prop_oneof![Just(0), Just(6), Just(74), any::<i16>()],
        any::<i64>(),
        (-1..9, 0..99),
        records,
        prop::collection::vec(0..9, 0..4),
    )
        .prop_map(|(partition, error, offset, leader, records, list)| Entry {
            partition,
            error,
            offset,
            leader,
            records,
            list,
        });
    let topics = prop::collection::vec(("[a-z.]{1,200}", prop::collection::vec(entry, 0..4)), 0..4);
    let brokers = prop::collection::vec((0..i32::MAX, "[a-z.]{1,150}", any::<u16>()), 1..4);
    (topics, brokers, 0..1000, any::<bool>()).prop_map(|(topics, brokers, throttle, unknown_tags)| Sample {
        topics,
        brokers,
        throttle,
        unknown_tags,
    })
}

/// Every version that kafka-protocol can encode.
pub fn versions(api: Api) -> std::ops::RangeInclusive<i16> {
    let range = ApiKey::try_from(api.0).unwrap().valid_versions();
    range.min..=range.max
}

impl Sample {
    pub fn tags(&self) -> BTreeMap<i32, Bytes> {
        self.unknown_tags.then(|| (77, Bytes::from_static(b"from the future"))).into_iter().collect()
    }

    pub fn response(&self, api: Api, v: i16) -> Vec<u8> {
        let since = |first: i16, value: i32| if v >= first { value } else { -1 };
        let note = || self.unknown_tags.then(|| text("a message"));
        // The generated structs share field names but no trait.
        macro_rules! brokers {
            ($type:ty, $id:ident) => {
                self.brokers
                    .iter()
                    .map(|(id, host, port)| {
                        <$type>::default()
                            .$id((*id).into())
                            .with_host(text(host))
                            .with_port((*port).into())
                            .with_unknown_tagged_fields(self.tags())
                    })
                    .collect::<Vec<_>>()
            };
        }
        macro_rules! topics {
            ($name:ident => $topic:expr, $field:ident, $entry:ident => $partition:expr) => {
                self.topics
                    .iter()
                    .map(|($name, entries)| {
                        $topic
                            .$field(
                                entries
                                    .iter()
                                    .map(|$entry| {
                                        $partition.with_error_code($entry.error).with_unknown_tagged_fields(self.tags())
                                    })
                                    .collect(),
                            )
                            .with_unknown_tagged_fields(self.tags())
                    })
                    .collect()
            };
        }
        macro_rules! leader {
            ($module:ident, $entry:ident, $first:expr) => {
                $module::LeaderIdAndEpoch::default()
                    .with_leader_id(since($first, $entry.leader.0).into())
                    .with_leader_epoch(since($first, $entry.leader.1))
            };
        }
        let ids = |entry: &Entry| entry.list.iter().copied().map(BrokerId).collect::<Vec<_>>();
        match api {
            Api::PRODUCE => {
                use produce_response::*;
                let record_errors = |entry: &Entry| {
                    entry
                        .list
                        .iter()
                        .map(|_| BatchIndexAndErrorMessage::default().with_batch_index_error_message(note()))
                        .collect()
                };
                let topics = topics!(name => TopicProduceResponse::default().with_name(topic_name(name)).with_topic_id(topic_id(name)), with_partition_responses,
                    entry => PartitionProduceResponse::default().with_index(entry.partition).with_base_offset(entry.offset).with_record_errors(record_errors(entry)).with_error_message(note()).with_current_leader(leader!(produce_response, entry, 10)));
                let endpoints = if v >= 10 { brokers!(NodeEndpoint, with_node_id) } else { Vec::new() };
                response(
                    v,
                    1,
                    &ProduceResponse::default()
                        .with_responses(topics)
                        .with_throttle_time_ms(self.throttle)
                        .with_node_endpoints(endpoints)
                        .with_unknown_tagged_fields(self.tags()),
                )
            }
            Api::FETCH => {
                use fetch_response::*;
                let topics = topics!(name => FetchableTopicResponse::default().with_topic(topic_name(name)).with_topic_id(topic_id(name)), with_partitions,
                    entry => PartitionData::default().with_partition_index(entry.partition).with_records(Some(entry.records.bytes())).with_high_watermark(entry.offset).with_preferred_read_replica(since(11, entry.leader.0).into())
                        .with_aborted_transactions(Some(vec![AbortedTransaction::default(); entry.list.len()]).filter(|list| !list.is_empty()))
                        .with_diverging_epoch(EpochEndOffset::default().with_epoch(since(12, 3))).with_current_leader(leader!(fetch_response, entry, 12)));
                let endpoints = if v >= 16 { brokers!(NodeEndpoint, with_node_id) } else { Vec::new() };
                response(
                    v,
                    1,
                    &FetchResponse::default()
                        .with_responses(topics)
                        .with_throttle_time_ms(self.throttle)
                        .with_node_endpoints(endpoints)
                        .with_unknown_tagged_fields(self.tags()),
                )
            }
            Api::METADATA => {
                use metadata_response::*;
                let topics = topics!(name => MetadataResponseTopic::default().with_name(Some(topic_name(name))).with_topic_id(topic_id(name)), with_partitions,
                    entry => MetadataResponsePartition::default().with_partition_index(entry.partition).with_leader_id(entry.leader.0.into()).with_leader_epoch(entry.leader.1)
                        .with_replica_nodes(ids(entry)).with_isr_nodes(ids(entry).into_iter().skip(1).collect()).with_offline_replicas(ids(entry).into_iter().take(1).collect()));
                let body = MetadataResponse::default()
                    .with_brokers(brokers!(MetadataResponseBroker, with_node_id))
                    .with_cluster_id(Some(StrBytes::from_static_str("main")));
                response(v, 1, &body.with_topics(topics).with_throttle_time_ms(self.throttle))
            }
            Api::LIST_OFFSETS => {
                use list_offsets_response::*;
                let topics = topics!(name => ListOffsetsTopicResponse::default().with_name(topic_name(name)), with_partitions, entry => ListOffsetsPartitionResponse::default().with_partition_index(entry.partition));
                response(v, 1, &ListOffsetsResponse::default().with_topics(topics).with_throttle_time_ms(self.throttle))
            }
            Api::OFFSET_FOR_LEADER_EPOCH => {
                use offset_for_leader_epoch_response::*;
                let topics = topics!(name => OffsetForLeaderTopicResult::default().with_topic(topic_name(name)), with_partitions, entry => EpochEndOffset::default().with_partition(entry.partition));
                response(
                    v,
                    1,
                    &OffsetForLeaderEpochResponse::default().with_topics(topics).with_throttle_time_ms(self.throttle),
                )
            }
            Api::SHARE_FETCH => {
                use share_fetch_response::*;
                let topics = topics!(name => ShareFetchableTopicResponse::default().with_topic_id(topic_id(name)), with_partitions,
                    entry => PartitionData::default().with_partition_index(entry.partition).with_error_message(note()).with_records(Some(entry.records.bytes()))
                        .with_acquired_records(vec![AcquiredRecords::default(); entry.list.len()]).with_current_leader(leader!(share_fetch_response, entry, 0)));
                response(
                    v,
                    1,
                    &ShareFetchResponse::default()
                        .with_responses(topics)
                        .with_throttle_time_ms(self.throttle)
                        .with_node_endpoints(brokers!(NodeEndpoint, with_node_id)),
                )
            }
            Api::SHARE_ACKNOWLEDGE => {
                use share_acknowledge_response::*;
                let topics = topics!(name => ShareAcknowledgeTopicResponse::default().with_topic_id(topic_id(name)), with_partitions,
                    entry => PartitionData::default().with_partition_index(entry.partition).with_error_message(note()).with_current_leader(leader!(share_acknowledge_response, entry, 0)));
                response(
                    v,
                    1,
                    &ShareAcknowledgeResponse::default()
                        .with_responses(topics)
                        .with_throttle_time_ms(self.throttle)
                        .with_node_endpoints(brokers!(NodeEndpoint, with_node_id)),
                )
            }
            Api::FIND_COORDINATOR => {
                let (mut all, body) = (
                    brokers!(find_coordinator_response::Coordinator, with_node_id),
                    FindCoordinatorResponse::default().with_throttle_time_ms(self.throttle),
                );
                if v >= 4 {
                    return response(v, 1, &body.with_coordinators(all));
                }
                let only = all.swap_remove(0);
                response(v, 1, &body.with_node_id(only.node_id).with_host(only.host).with_port(only.port))
            }
            _ => response(
                v,
                1,
                &DescribeClusterResponse::default()
                    .with_throttle_time_ms(self.throttle)
                    .with_brokers(brokers!(describe_cluster_response::DescribeClusterBroker, with_broker_id)),
            ),
        }
    }
}
