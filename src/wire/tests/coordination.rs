//! Requests to coordinators, logins and Metadata requests agree with kafka-protocol at every version.

use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Encodable, HeaderVersion, Request};
use proptest::prelude::*;

use super::samples::versions;
use super::{read_sizes, scan_requests, scan_responses, seeded};
use crate::frames::{framed, request, response, text, topic_id, topic_name};
use crate::wire::{Api, Coordinator, RequestScanner, ResponseScanner};

/// An API and version, a request about `id`, and a response with the error.
pub type Exchange = (Api, i16, Vec<u8>, Vec<u8>);

fn each<R: Request>(ask: impl Fn(i16) -> R, answer: impl Fn(i16) -> R::Response) -> Vec<Exchange>
where
    R::Response: Encodable + HeaderVersion,
{
    let api = Api(R::KEY);
    let known = versions(api).filter(|v| (R::VERSIONS.min..=R::VERSIONS.max).contains(v) && api.is_scanned(*v));
    known.map(|v| (api, v, request(v, 1, "c", &ask(v)), response(v, 1, &answer(v)))).collect()
}

/// Only the second partition of the second topic has the error.
macro_rules! topics {
    ($topic:ty, $partition:ty, $field:ident, $error:expr) => {
        [0, $error]
            .map(|error| {
                <$topic>::default()
                    .with_name(topic_name("t"))
                    .$field([0, error].map(|error| <$partition>::default().with_error_code(error)).into())
            })
            .into()
    };
}

pub fn exchanges(id: &str, error: i16) -> Vec<Exchange> {
    let (group, transaction) = (|| GroupId(text(id)), || TransactionalId(text(id)));
    [
        each(
            |_| {
                JoinGroupRequest::default()
                    .with_group_id(group())
                    .with_session_timeout_ms(9000)
                    .with_rebalance_timeout_ms(60_000)
            },
            |_| JoinGroupResponse::default().with_error_code(error),
        ),
        each(
            |_| SyncGroupRequest::default().with_group_id(group()),
            |_| SyncGroupResponse::default().with_error_code(error),
        ),
        each(
            |_| HeartbeatRequest::default().with_group_id(group()),
            |_| HeartbeatResponse::default().with_error_code(error),
        ),
        each(
            |_| LeaveGroupRequest::default().with_group_id(group()),
            |_| LeaveGroupResponse::default().with_error_code(error),
        ),
        each(
            |_| ConsumerGroupHeartbeatRequest::default().with_group_id(group()),
            |_| {
                ConsumerGroupHeartbeatResponse::default()
                    .with_error_code(error)
                    .with_member_id(Some(text("m")))
                    .with_member_epoch(7)
            },
        ),
        each(
            |_| InitProducerIdRequest::default().with_transactional_id(Some(transaction())),
            |_| InitProducerIdResponse::default().with_error_code(error),
        ),
        each(
            |_| AddOffsetsToTxnRequest::default().with_transactional_id(transaction()),
            |_| AddOffsetsToTxnResponse::default().with_error_code(error),
        ),
        each(
            |_| EndTxnRequest::default().with_transactional_id(transaction()),
            |_| EndTxnResponse::default().with_error_code(error),
        ),
        each(|_| SaslHandshakeRequest::default(), |_| SaslHandshakeResponse::default().with_error_code(error)),
        each(|_| SaslAuthenticateRequest::default(), |_| SaslAuthenticateResponse::default().with_error_code(error)),
        each(
            |_| OffsetCommitRequest::default().with_group_id(group()),
            |_| {
                use offset_commit_response::*;
                OffsetCommitResponse::default().with_topics(topics!(
                    OffsetCommitResponseTopic,
                    OffsetCommitResponsePartition,
                    with_partitions,
                    error
                ))
            },
        ),
        each(
            |_| TxnOffsetCommitRequest::default().with_transactional_id(transaction()),
            |_| {
                use txn_offset_commit_response::*;
                TxnOffsetCommitResponse::default().with_topics(topics!(
                    TxnOffsetCommitResponseTopic,
                    TxnOffsetCommitResponsePartition,
                    with_partitions,
                    error
                ))
            },
        ),
        each(
            |_| AddPartitionsToTxnRequest::default().with_v3_and_below_transactional_id(transaction()),
            |_| {
                use add_partitions_to_txn_response::*;
                let partitions = [0, error]
                    .map(|error| AddPartitionsToTxnPartitionResult::default().with_partition_error_code(error));
                AddPartitionsToTxnResponse::default().with_results_by_topic_v3_and_below(vec![
                    AddPartitionsToTxnTopicResult::default().with_results_by_partition(partitions.into()),
                ])
            },
        ),
        each(
            |v| match v {
                ..8 => OffsetFetchRequest::default().with_group_id(group()),
                _ => OffsetFetchRequest::default()
                    .with_groups(vec![offset_fetch_request::OffsetFetchRequestGroup::default().with_group_id(group())]),
            },
            |v| {
                use offset_fetch_response::*;
                let (answer, whole) = (OffsetFetchResponse::default(), if v % 2 == 0 { error } else { 0 });
                match v {
                    ..8 => answer
                        .with_topics(topics!(
                            OffsetFetchResponseTopic,
                            OffsetFetchResponsePartition,
                            with_partitions,
                            error - whole
                        ))
                        .with_error_code(whole),
                    _ => answer.with_groups(vec![
                        OffsetFetchResponseGroup::default()
                            .with_topics(topics!(
                                OffsetFetchResponseTopics,
                                OffsetFetchResponsePartitions,
                                with_partitions,
                                error - whole
                            ))
                            .with_error_code(whole),
                    ]),
                }
            },
        ),
    ]
    .concat()
}

proptest! {
    #![proptest_config(seeded(32))]

    #[test]
    fn the_id_and_the_error(id in "\\PC{0,40}", error in 0..130i16, sizes in read_sizes()) {
        for (api, v, request, response) in exchanges(&id, error) {
            let (mut requests, mut responses) = (RequestScanner::default(), ResponseScanner::default());
            assert_eq!((scan_requests(&mut requests, &request, &sizes), scan_responses(&mut responses, api, v, &response, &sizes)), (vec![Ok(())], vec![Ok(())]), "{api} v{v}");
            let (request, response) = (requests.request(), responses.response());
            assert_eq!((request.coordinator, &request.coordinator_key[..]), (api.coordinator(), if api.is_handshake() { &[] } else { id.as_bytes() }));
            assert_eq!(request.max_wait_ms, if api != Api::JOIN_GROUP { 0 } else if v == 0 { 9000 } else { 60_000 });
            assert_eq!((response.error.0, response.member_epoch), (error, (api == Api::CONSUMER_GROUP_HEARTBEAT && error == 0).then_some(7)), "{api} v{v}");
        }
    }

    #[test]
    fn find_coordinator_requests(id in "\\PC{0,40}", kind in 0..3i8, sizes in read_sizes()) {
        for v in versions(Api::FIND_COORDINATOR) {
            let (kind, mut scanner) = (if v == 0 { 0 } else { kind }, RequestScanner::default());
            let body = FindCoordinatorRequest::default().with_key_type(kind);
            let body = if v < 4 { body.with_key(text(&id)) } else { body.with_coordinator_keys(vec![text(&id), text("second")]) };
            assert_eq!(scan_requests(&mut scanner, &request(v, 1, "c", &body), &sizes), [Ok(())]);
            assert_eq!(scanner.request().coordinator, [Some(Coordinator::Group), Some(Coordinator::Transaction), None][kind as usize]);
            assert!(kind == 2 || scanner.request().coordinator_key == id.as_bytes());
        }
    }

    #[test]
    fn metadata_requests(names in prop::option::of(prop::collection::vec("[a-z]{1,30}", 0..4)), sizes in read_sizes()) {
        for v in versions(Api::METADATA).filter(|v| *v > 0 || names.is_some()) {
            let topic = |name: &String| metadata_request::MetadataRequestTopic::default().with_name(Some(topic_name(name))).with_topic_id(topic_id(name));
            let (body, mut scanner) = (MetadataRequest::default().with_topics(names.as_ref().map(|names| names.iter().map(topic).collect())), RequestScanner::default());
            assert_eq!(scan_requests(&mut scanner, &request(v, 1, "c", &body), &sizes), [Ok(())]);
            assert_eq!(scanner.request().all_topics, names.as_ref().is_none_or(|names| v == 0 && names.is_empty()));
            assert!(scanner.request().topics.iter().map(|topic| topic.name).eq(names.iter().flatten().map(String::as_bytes)));
        }
    }
}

/// kafka-protocol does not know this API. It begins as ConsumerGroupHeartbeat does.
#[test]
fn a_streams_group_heartbeat() {
    let (mut requests, mut responses) = (RequestScanner::default(), ResponseScanner::default());
    assert_eq!(scan_requests(&mut requests, &framed(b"\0\x58\0\0\0\0\0\x01\0\x01c\0\x04app\x02m"), &[3]), [Ok(())]);
    assert_eq!(requests.request().coordinator_key, b"app");
    let answer = framed(b"\0\0\0\x01\0\0\0\0\0\0\0\0\x02m\0\0\0\x09");
    assert_eq!(scan_responses(&mut responses, Api::STREAMS_GROUP_HEARTBEAT, 0, &answer, &[3]), [Ok(())]);
    assert_eq!(responses.response().member_epoch, Some(9));
}
