//! The answers that only the coordinator of a group or a transaction gives.

use anyhow::Result;
use bytes::Bytes;
use kafka_protocol::ResponseError::NotCoordinator;
use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::offset_commit_response::{OffsetCommitResponsePartition, OffsetCommitResponseTopic};
use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kafka_protocol::messages::{
    self as kafka,
    ApiKey::{self, *},
};

use super::Broker;
use crate::rehearse::frames::Request;
use crate::rehearse::stage::Use;

pub const APIS: [ApiKey; 12] = [
    JoinGroup,
    SyncGroup,
    Heartbeat,
    LeaveGroup,
    ConsumerGroupHeartbeat,
    OffsetCommit,
    OffsetFetch,
    InitProducerId,
    AddPartitionsToTxn,
    AddOffsetsToTxn,
    TxnOffsetCommit,
    EndTxn,
];
/// Their answers wait until the coordinator's own write is replicated.
const WRITING: [ApiKey; 6] = [SyncGroup, OffsetCommit, AddPartitionsToTxn, AddOffsetsToTxn, TxnOffsetCommit, EndTxn];

impl Broker {
    pub(super) async fn coordinate(&mut self, request: &Request) -> Result<Bytes> {
        // Any broker hands out the id of a producer that has no transactions.
        if request.api == InitProducerId && request.decode::<kafka::InitProducerIdRequest>()?.transactional_id.is_none()
        {
            return self.exchange(&request.frame).await;
        }
        if !self.leads(0) {
            return self.refuse(request).await;
        }
        let answer = self.exchange(&request.frame).await?;
        if WRITING.contains(&request.api) {
            self.stage.until(|scene| !scene.holds_writes(self.me)).await;
        }
        self.stage.note_served(request, Use::Coordinator, self.me);
        Ok(answer)
    }

    async fn refuse(&mut self, request: &Request) -> Result<Bytes> {
        let error = NotCoordinator.code();
        match request.api {
            JoinGroup => request.answer(&kafka::JoinGroupResponse::default().with_error_code(error)),
            SyncGroup => request.answer(&kafka::SyncGroupResponse::default().with_error_code(error)),
            Heartbeat => request.answer(&kafka::HeartbeatResponse::default().with_error_code(error)),
            LeaveGroup => request.answer(&kafka::LeaveGroupResponse::default().with_error_code(error)),
            ConsumerGroupHeartbeat => {
                request.answer(&kafka::ConsumerGroupHeartbeatResponse::default().with_error_code(error))
            }
            InitProducerId => request.answer(&kafka::InitProducerIdResponse::default().with_error_code(error)),
            AddOffsetsToTxn => request.answer(&kafka::AddOffsetsToTxnResponse::default().with_error_code(error)),
            OffsetFetch => {
                let mut answer: kafka::OffsetFetchResponse = self.ask(request, &request.frame).await?;
                answer
                    .topics
                    .iter_mut()
                    .flat_map(|topic| &mut topic.partitions)
                    .for_each(|it| (it.error_code, it.committed_offset) = (error, -1));
                answer.groups.iter_mut().for_each(|group| (group.error_code, group.topics) = (error, Vec::new()));
                request.answer(&answer.with_error_code(if (2..8).contains(&request.version) { error } else { 0 }))
            }
            OffsetCommit => {
                let refusal =
                    |index| OffsetCommitResponsePartition::default().with_partition_index(index).with_error_code(error);
                let topics = request.decode::<kafka::OffsetCommitRequest>()?.topics.into_iter().map(|topic| {
                    let refusals = topic.partitions.iter().map(|it| refusal(it.partition_index)).collect();
                    OffsetCommitResponseTopic::default().with_name(topic.name).with_partitions(refusals)
                });
                request.answer(&kafka::OffsetCommitResponse::default().with_topics(topics.collect()))
            }
            TxnOffsetCommit => {
                let refusal = |index| {
                    TxnOffsetCommitResponsePartition::default().with_partition_index(index).with_error_code(error)
                };
                let topics = request.decode::<kafka::TxnOffsetCommitRequest>()?.topics.into_iter().map(|topic| {
                    let refusals = topic.partitions.iter().map(|it| refusal(it.partition_index)).collect();
                    TxnOffsetCommitResponseTopic::default().with_name(topic.name).with_partitions(refusals)
                });
                request.answer(&kafka::TxnOffsetCommitResponse::default().with_topics(topics.collect()))
            }
            AddPartitionsToTxn => {
                let refusal = |index| {
                    AddPartitionsToTxnPartitionResult::default()
                        .with_partition_index(index)
                        .with_partition_error_code(error)
                };
                let topics = request.decode::<kafka::AddPartitionsToTxnRequest>()?.v3_and_below_topics.into_iter().map(
                    |topic| {
                        let refusals = topic.partitions.into_iter().map(refusal).collect();
                        AddPartitionsToTxnTopicResult::default()
                            .with_name(topic.name)
                            .with_results_by_partition(refusals)
                    },
                );
                request.answer(
                    &kafka::AddPartitionsToTxnResponse::default().with_results_by_topic_v3_and_below(topics.collect()),
                )
            }
            _ => request.answer(&kafka::EndTxnResponse::default().with_error_code(error)),
        }
    }
}
