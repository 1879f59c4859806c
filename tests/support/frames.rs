//! Kafka frames, encoded by kafka-protocol rather than by the code under test.

use bytes::{BufMut, Bytes};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic, ForgottenTopic};
use kafka_protocol::messages::fetch_response::{FetchableTopicResponse, PartitionData};
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::produce_response::{
    LeaderIdAndEpoch, NodeEndpoint, PartitionProduceResponse, TopicProduceResponse,
};
use kafka_protocol::messages::{
    FetchRequest, FetchResponse, MetadataResponse, ProduceRequest, ProduceResponse, RequestHeader, ResponseHeader,
    TopicName,
};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};
use uuid::Uuid;

pub fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

pub fn topic_name(name: &str) -> TopicName {
    TopicName(text(name))
}

/// Made from the name, so that requests and Metadata agree.
pub fn topic_id(name: &str) -> Uuid {
    Uuid::from_bytes(std::array::from_fn(|index| name.as_bytes().get(index).copied().unwrap_or(b'.')))
}

pub fn framed(payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_be_bytes(), payload].concat()
}

pub fn request<R: Request>(version: i16, correlation: i32, client: &str, body: &R) -> Vec<u8> {
    let header = RequestHeader::default()
        .with_request_api_key(R::KEY)
        .with_request_api_version(version)
        .with_correlation_id(correlation)
        .with_client_id(Some(text(client)));
    let mut payload = Vec::new();
    header.encode(&mut payload, R::header_version(version)).unwrap();
    body.encode(&mut payload, version).unwrap();
    framed(&payload)
}

/// A request with a classic header and any body, for what kafka-protocol cannot encode.
pub fn raw_request(api: i16, version: i16, correlation: i32, client: Option<&[u8]>, body: &[u8]) -> Vec<u8> {
    let length = client.map_or(-1, |client| client.len() as i16);
    framed(
        &[
            &api.to_be_bytes()[..],
            &version.to_be_bytes(),
            &correlation.to_be_bytes(),
            &length.to_be_bytes(),
            client.unwrap_or_default(),
            body,
        ]
        .concat(),
    )
}

pub fn response<R: Encodable + HeaderVersion>(version: i16, correlation: i32, body: &R) -> Vec<u8> {
    let mut payload = Vec::new();
    ResponseHeader::default()
        .with_correlation_id(correlation)
        .encode(&mut payload, R::header_version(version))
        .unwrap();
    body.encode(&mut payload, version).unwrap();
    framed(&payload)
}

pub fn decode_response<R: Decodable + HeaderVersion>(version: i16, frame: &[u8]) -> R {
    assert_eq!(frame[..4], (frame.len() as u32 - 4).to_be_bytes());
    let mut payload = Bytes::copy_from_slice(&frame[4..]);
    ResponseHeader::decode(&mut payload, R::header_version(version)).unwrap();
    let body = R::decode(&mut payload, version).unwrap();
    assert!(payload.is_empty(), "{} bytes are left over", payload.len());
    body
}

/// A record batch: a real header, then filler in place of records.
#[derive(Debug, Clone, Copy)]
pub struct Records {
    pub crc: u32,
    pub timestamp: i64,
    pub producer: i64,
    pub epoch: i16,
    pub sequence: i32,
    pub count: i32,
    pub size: usize,
}

impl Default for Records {
    fn default() -> Self {
        Self { crc: 1, timestamp: 1, producer: -1, epoch: -1, sequence: -1, count: 1, size: 100 }
    }
}

impl Records {
    pub fn bytes(&self) -> Bytes {
        let mut bytes = Vec::with_capacity(self.size);
        bytes.put_i64(0);
        bytes.put_i32(self.size as i32 - 12);
        bytes.put_i32(-1);
        bytes.put_u8(2);
        bytes.put_u32(self.crc);
        bytes.put_i16(0);
        bytes.put_i32(self.count.wrapping_sub(1));
        bytes.put_i64(self.timestamp);
        bytes.put_i64(self.timestamp.wrapping_add(1));
        bytes.put_i64(self.producer);
        bytes.put_i16(self.epoch);
        bytes.put_i32(self.sequence);
        bytes.put_i32(self.count);
        bytes.resize(self.size.max(61), b'r');
        bytes.into()
    }
}

pub fn produce(topic: &str, acks: i16, batches: &[(i32, Records)]) -> ProduceRequest {
    let partitions = batches.iter().map(|(partition, records)| {
        PartitionProduceData::default().with_index(*partition).with_records(Some(records.bytes()))
    });
    let topic = TopicProduceData::default()
        .with_name(topic_name(topic))
        .with_topic_id(topic_id(topic))
        .with_partition_data(partitions.collect());
    ProduceRequest::default().with_acks(acks).with_topic_data(vec![topic])
}

/// Answers each partition with an error code.
pub fn produced(topic: &str, answers: &[(i32, i16)]) -> ProduceResponse {
    let partitions = answers.iter().map(|(partition, error)| {
        let offset = if *error == 0 { 0 } else { -1 };
        PartitionProduceResponse::default().with_index(*partition).with_error_code(*error).with_base_offset(offset)
    });
    ProduceResponse::default().with_responses(vec![
        TopicProduceResponse::default()
            .with_name(topic_name(topic))
            .with_topic_id(topic_id(topic))
            .with_partition_responses(partitions.collect()),
    ])
}

/// Adds a KIP-951 hint to every partition, and the leader's address if there is one.
pub fn with_hint(
    mut response: ProduceResponse,
    leader: i32,
    epoch: i32,
    address: Option<(&str, u16)>,
) -> ProduceResponse {
    for partition in response.responses.iter_mut().flat_map(|topic| &mut topic.partition_responses) {
        partition.current_leader = LeaderIdAndEpoch::default().with_leader_id(leader.into()).with_leader_epoch(epoch);
    }
    response.node_endpoints.extend(address.map(|(host, port)| {
        NodeEndpoint::default().with_node_id(leader.into()).with_host(text(host)).with_port(port.into())
    }));
    response
}

/// A session epoch above 0 makes it incremental. The broker may wait 500 ms.
pub fn fetch(topic: &str, session_epoch: i32, offsets: &[(i32, i64)], forgotten: &[i32]) -> FetchRequest {
    let partitions = offsets
        .iter()
        .map(|(partition, offset)| FetchPartition::default().with_partition(*partition).with_fetch_offset(*offset));
    let listed = FetchTopic::default()
        .with_topic(topic_name(topic))
        .with_topic_id(topic_id(topic))
        .with_partitions(partitions.collect());
    let dropped = ForgottenTopic::default()
        .with_topic(topic_name(topic))
        .with_topic_id(topic_id(topic))
        .with_partitions(forgotten.to_vec());
    let dropped = if forgotten.is_empty() { Vec::new() } else { vec![dropped] };
    FetchRequest::default()
        .with_max_wait_ms(500)
        .with_session_epoch(session_epoch)
        .with_topics(vec![listed])
        .with_forgotten_topics_data(dropped)
}

/// Answers each partition with an error code, or with `size` bytes of records.
pub fn fetched(topic: &str, answers: &[(i32, i16)], size: usize) -> FetchResponse {
    let records = |error: i16| (error == 0 && size > 0).then(|| Records { size, ..Records::default() }.bytes());
    let partitions = answers.iter().map(|(partition, error)| {
        PartitionData::default().with_partition_index(*partition).with_error_code(*error).with_records(records(*error))
    });
    FetchResponse::default().with_responses(vec![
        FetchableTopicResponse::default()
            .with_topic(topic_name(topic))
            .with_topic_id(topic_id(topic))
            .with_partitions(partitions.collect()),
    ])
}

/// `leaders` holds each partition's leader and epoch. Brokers 1, 2 and 3 are its replicas, in sync.
pub fn metadata(brokers: &[(i32, &str, u16)], topic: &str, leaders: &[(i32, i32)]) -> MetadataResponse {
    let brokers = brokers.iter().map(|(id, host, port)| {
        MetadataResponseBroker::default().with_node_id((*id).into()).with_host(text(host)).with_port((*port).into())
    });
    let partitions =
        leaders.iter().zip(0..).map(|((leader, epoch), index)| {
            let replicas = vec![1.into(), 2.into(), 3.into()];
            let entry = MetadataResponsePartition::default()
                .with_partition_index(index)
                .with_error_code(if *leader < 0 { 5 } else { 0 });
            entry
                .with_leader_id((*leader).into())
                .with_leader_epoch(*epoch)
                .with_replica_nodes(replicas.clone())
                .with_isr_nodes(replicas)
        });
    let topic = MetadataResponseTopic::default()
        .with_name(Some(topic_name(topic)))
        .with_topic_id(topic_id(topic))
        .with_partitions(partitions.collect());
    MetadataResponse::default()
        .with_cluster_id(Some(text("main")))
        .with_brokers(brokers.collect())
        .with_topics(vec![topic])
}

/// Topics of 20 partitions on brokers 1, 2 and 3. The broker that is `away` is not listed, leads nothing and is not in
/// sync. Epochs 1 and 2 are for the partitions that prefer broker 1, 3 and 4 for broker 2's, and so on in turn.
pub fn large_cluster(partitions: usize, away: i32, epoch: i32) -> MetadataResponse {
    let brokers = Vec::from_iter((1..=3).filter(|id| *id != away).map(|id| (id, "kafka", 9090 + id as u16)));
    let partition = |index: i32| {
        let replicas = [0, 1, 2].map(|rank| (index + rank) % 3 + 1);
        let epoch = (0..=epoch).rfind(|it| ((it + 1) / 2 + 2) % 3 + 1 == replicas[0]).unwrap_or(0);
        MetadataResponsePartition::default()
            .with_partition_index(index)
            .with_leader_id(replicas[usize::from(replicas[0] == away)].into())
            .with_leader_epoch(epoch)
            .with_replica_nodes(replicas.map(Into::into).into())
            .with_isr_nodes(replicas.into_iter().filter(|id| *id != away).map(Into::into).collect())
    };
    let topic = MetadataResponseTopic::default().with_partitions((0..20).map(partition).collect());
    let named = |name: String| topic.clone().with_name(Some(topic_name(&name))).with_topic_id(topic_id(&name));
    metadata(&brokers, "", &[]).with_topics((0..partitions / 20).map(|index| named(format!("topic-{index}"))).collect())
}
