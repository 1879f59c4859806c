//! The answers of our own client, against kafka-protocol's encoding of them.

use kafka_protocol::messages::*;

use crate::frames::{response, text, topic_name};
use crate::wire::admin::{self, LoginStep, Outcomes, Quorum, Registry};
use crate::wire::{Api, BrokerId, ErrorCode};

/// One of each, after its correlation id.
pub fn samples() -> [Vec<u8>; 8] {
    let offer = api_versions_response::ApiVersion::default().with_api_key(3).with_min_version(4).with_max_version(13);
    let voter = |id: i32| describe_quorum_response::ReplicaState::default().with_replica_id(id.into());
    let log =
        describe_quorum_response::PartitionData::default().with_leader_id(2.into()).with_observers(vec![voter(9)]);
    let log = describe_quorum_response::TopicData::default()
        .with_partitions(vec![log.with_current_voters(vec![voter(1), voter(2)])]);
    let broker = |id: i32, fenced| {
        describe_cluster_response::DescribeClusterBroker::default().with_broker_id(id.into()).with_is_fenced(fenced)
    };
    let cluster = DescribeClusterResponse::default().with_brokers(vec![broker(1, false), broker(2, true)]);
    let refused = alter_partition_reassignments_response::ReassignablePartitionResponse::default()
        .with_partition_index(4)
        .with_error_code(39);
    let refused =
        alter_partition_reassignments_response::ReassignableTopicResponse::default().with_partitions(vec![refused]);
    let ongoing =
        list_partition_reassignments_response::OngoingPartitionReassignment::default().with_partition_index(4);
    let ongoing = list_partition_reassignments_response::OngoingTopicReassignment::default()
        .with_partitions(vec![ongoing.with_replicas(vec![1.into()])]);
    let needless = elect_leaders_response::PartitionResult::default().with_partition_id(4).with_error_code(84);
    let needless = elect_leaders_response::ReplicaElectionResult::default().with_partition_result(vec![needless]);
    let login = SaslAuthenticateResponse::default().with_error_code(58).with_error_message(Some(text("no")));
    [
        response(0, 1, &ApiVersionsResponse::default().with_api_keys(vec![offer])),
        response(1, 1, &SaslHandshakeResponse::default().with_error_code(33).with_mechanisms(vec![text("PLAIN")])),
        response(1, 1, &login.with_auth_bytes(b"r=1"[..].into()).with_session_lifetime_ms(7)),
        response(0, 1, &DescribeQuorumResponse::default().with_topics(vec![log])),
        response(2, 1, &cluster.with_cluster_authorized_operations(1 << 8)),
        response(
            0,
            1,
            &AlterPartitionReassignmentsResponse::default().with_responses(vec![refused.with_name(topic_name("t"))]),
        ),
        response(
            0,
            1,
            &ListPartitionReassignmentsResponse::default().with_topics(vec![ongoing.with_name(topic_name("t"))]),
        ),
        response(
            2,
            1,
            &ElectLeadersResponse::default().with_replica_election_results(vec![needless.with_topic(topic_name("t"))]),
        ),
    ]
    .map(|frame| frame[8..].to_vec())
}

#[test]
fn each_answer_reads_as_it_was_written() {
    let [versions, mechanisms, login, quorum, registry, reassigned, reassigning, elected] = samples();
    assert_eq!(admin::versions(&versions), Some(vec![(Api::METADATA, 4..=13)]));
    assert_eq!(admin::mechanisms(&mechanisms), Some((ErrorCode(33), vec!["PLAIN".to_owned()])));
    let step = LoginStep { error: ErrorCode(58), message: "no".into(), bytes: b"r=1".into(), lifetime_ms: 7 };
    assert_eq!(admin::login_step(&login, 1), Some(step));
    let voters = vec![BrokerId(1), BrokerId(2)];
    assert_eq!(admin::quorum(&quorum), Some(Quorum { error: ErrorCode::NONE, leader: Some(BrokerId(2)), voters }));
    let fenced = vec![BrokerId(2)];
    assert_eq!(
        admin::registry(&registry, 2),
        Some(Registry { error: ErrorCode::NONE, fenced, may_alter: Some(false) })
    );
    let only = |code| Some(Outcomes { error: ErrorCode::NONE, partitions: vec![(("t".into(), 4), ErrorCode(code))] });
    assert_eq!(
        [admin::reassigned(&reassigned), admin::reassigning(&reassigning), admin::elected(&elected)],
        [39, 0, 84].map(only)
    );
}

#[test]
fn a_count_that_lies_reserves_nothing() {
    assert_eq!(admin::versions(b"\0\0\x7f\xff\xff\xff"), None);
    assert_eq!(admin::quorum(b"\0\0\0\xff\xff\xff\xff\x0f"), None);
}
