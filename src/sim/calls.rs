//! Requests that are not for records, for a simulated client to make.

use kafka_protocol::messages::offset_commit_response::{OffsetCommitResponsePartition, OffsetCommitResponseTopic};
use kafka_protocol::messages::*;

use super::{BROKERS, Link, TOPIC};
use crate::frames::{self, text, topic_name};

pub const GROUP: &str = "billing";
pub const TRANSACTION: &str = "transfer";

impl Link<'_> {
    /// A name, and after a space a version if that matters.
    pub fn introduce(&mut self, software: &str) {
        let (software, version) = software.split_once(' ').unwrap_or((software, "1"));
        self.send(
            3,
            &ApiVersionsRequest::default()
                .with_client_software_name(text(software))
                .with_client_software_version(text(version)),
        );
        self.reply(&ApiVersionsResponse::default());
    }

    pub fn log_in(&mut self, error: i16) {
        self.send(2, &SaslAuthenticateRequest::default());
        self.reply(&SaslAuthenticateResponse::default().with_error_code(error));
    }

    pub fn heartbeat(&mut self, error: i16) {
        self.send(4, &HeartbeatRequest::default().with_group_id(GroupId(text(GROUP))));
        self.reply(&HeartbeatResponse::default().with_error_code(error));
    }

    /// Is answered after `ms`.
    pub fn join(&mut self, ms: i64, error: i16) {
        self.send(
            9,
            &JoinGroupRequest::default().with_group_id(GroupId(text(GROUP))).with_rebalance_timeout_ms(60_000),
        );
        self.sim.wait(ms);
        self.reply(&JoinGroupResponse::default().with_error_code(error));
    }

    pub fn sync(&mut self) {
        self.send(5, &SyncGroupRequest::default().with_group_id(GroupId(text(GROUP))));
        self.reply(&SyncGroupResponse::default());
    }

    pub fn leave(&mut self) {
        self.send(5, &LeaveGroupRequest::default().with_group_id(GroupId(text(GROUP))));
        self.reply(&LeaveGroupResponse::default());
    }

    /// Answers a fetch of partition 0, in a log that ends there, with a record that was `made` then or with none.
    pub fn deliver(&mut self, made: Option<i64>, end: i64) {
        let mut answer = frames::fetched(TOPIC, &[(0, 0)], 0);
        let entry = &mut answer.responses[0].partitions[0];
        (entry.high_watermark, entry.records) = (end, made.map(|ms| self.sim.batch_from(ms).bytes()));
        self.reply(&answer);
    }

    pub fn send_commit(&mut self) {
        self.send(9, &OffsetCommitRequest::default().with_group_id(GroupId(text(GROUP))));
    }

    pub fn commit(&mut self, error: i16) {
        self.send_commit();
        self.answer_commit(error);
    }

    pub fn answer_commit(&mut self, error: i16) {
        let partitions = vec![OffsetCommitResponsePartition::default().with_error_code(error)];
        self.reply(
            &OffsetCommitResponse::default()
                .with_topics(vec![OffsetCommitResponseTopic::default().with_partitions(partitions)]),
        );
    }

    pub fn send_end_txn(&mut self) {
        self.send(4, &EndTxnRequest::default().with_transactional_id(TransactionalId(text(TRANSACTION))));
    }

    pub fn end_txn(&mut self, error: i16) {
        self.send_end_txn();
        self.reply(&EndTxnResponse::default().with_error_code(error));
    }

    /// Looks up `GROUP` or `TRANSACTION`, and is told of the broker, or with -1 that there is none.
    pub fn find(&mut self, key: &str, broker: i32) {
        self.send(3, &FindCoordinatorRequest::default().with_key(text(key)).with_key_type((key == TRANSACTION).into()));
        let answer = FindCoordinatorResponse::default().with_node_id(broker.into());
        self.reply(&if broker < 0 {
            answer.with_error_code(15)
        } else {
            answer.with_host(text(&format!("b{broker}"))).with_port(9092)
        });
    }

    pub fn send_metadata_by_name(&mut self) {
        let topic = metadata_request::MetadataRequestTopic::default().with_name(Some(topic_name(TOPIC)));
        self.send(12, &MetadataRequest::default().with_topics(Some(vec![topic])));
    }

    /// With no leaders, the topic is unknown.
    pub fn ask_by_name(&mut self, leaders: &[(i32, i32)]) {
        let mut answer = frames::metadata(&BROKERS, TOPIC, leaders);
        answer.topics[0].error_code = if leaders.is_empty() { 3 } else { 0 };
        self.send_metadata_by_name();
        self.reply(&answer);
    }

    /// A whole fetch of each partition from an offset, in a log that ends at another.
    pub fn read(&mut self, positions: &[(i32, i64, i64)]) {
        self.fetch(0, &positions.iter().map(|(partition, offset, _)| (*partition, *offset)).collect::<Vec<_>>(), &[]);
        let mut answer =
            frames::fetched(TOPIC, &positions.iter().map(|(partition, ..)| (*partition, 0)).collect::<Vec<_>>(), 100);
        answer.responses[0]
            .partitions
            .iter_mut()
            .zip(positions)
            .for_each(|(entry, (.., end))| entry.high_watermark = *end);
        self.reply(&answer);
    }
}
