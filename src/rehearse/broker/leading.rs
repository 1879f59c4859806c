//! The answers that only a partition's leader gives. The real broker knows nothing of the epochs that the app is shown,
//! and its own hints would give it away.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, bail};
use bytes::Bytes;
use kafka_protocol::ResponseError::{DuplicateSequenceNumber, NotLeaderOrFollower, RequestTimedOut};
use kafka_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use kafka_protocol::messages::{
    BrokerId, FetchRequest, FetchResponse, ListOffsetsRequest, ListOffsetsResponse, OffsetForLeaderEpochRequest,
    OffsetForLeaderEpochResponse, ProduceRequest, ProduceResponse, fetch_response, produce_response,
};

use super::{Broker, HangUp};
use crate::rehearse::frames::Request;
use crate::rehearse::ledger::Batches;
use crate::rehearse::stage::{Place, Use};

const ANY_EPOCH: i32 = -1;
const ACKS_ALL: i16 = -1;
/// A real leader ends a long poll when it is replaced, and this one finds out no later.
const LONGEST_POLL_MS: i32 = 500;
const PRODUCE_HINTS_FROM: i16 = 10;
const FETCH_HINTS_FROM: i16 = 12;
const FETCH_ADDRESSES_FROM: i16 = 16;

fn millis(count: i32) -> Duration {
    Duration::from_millis(count.try_into().unwrap_or(0))
}

impl Broker {
    pub(super) async fn produce(&mut self, request: &Request, mut batches: Batches) -> Result<Option<Bytes>> {
        let (mut write, mut refused) = (request.decode::<ProduceRequest>()?, ProduceResponse::default());
        let mut successors = BTreeSet::new();
        for topic in &mut write.topic_data {
            let mut refusals =
                TopicProduceResponse::default().with_name(topic.name.clone()).with_topic_id(topic.topic_id);
            for partition in topic.partition_data.extract_if(.., |partition| !self.leads(partition.index)) {
                let mut refusal = PartitionProduceResponse::default().with_index(partition.index).with_base_offset(-1);
                let place = Place::new(&topic.name, topic.topic_id.as_u128(), partition.index);
                if let Some((leader, epoch)) =
                    self.stage.hint(self.me, &place).filter(|_| request.version >= PRODUCE_HINTS_FROM)
                {
                    (refusal.current_leader.leader_id, refusal.current_leader.leader_epoch) =
                        (BrokerId(leader.0), epoch);
                    successors.insert(leader);
                }
                batches.not_written(&place);
                refusals.partition_responses.push(refusal.with_error_code(NotLeaderOrFollower.code()));
            }
            refused.responses.extend((!refusals.partition_responses.is_empty()).then_some(refusals));
        }
        write.topic_data.retain(|topic| !topic.partition_data.is_empty());
        batches.passed_on();
        if write.acks == 0 {
            return self.write_unanswered(request, &write, batches, refused.responses.is_empty()).await.map(|()| None);
        }
        let mut answer = if write.topic_data.is_empty() {
            ProduceResponse::default()
        } else {
            self.write(request, &write, batches).await?
        };
        for refusals in refused.responses {
            match answer
                .responses
                .iter_mut()
                .find(|topic| (&topic.name, topic.topic_id) == (&refusals.name, refusals.topic_id))
            {
                Some(topic) => topic.partition_responses.extend(refusals.partition_responses),
                None => answer.responses.push(refusals),
            }
        }
        for leader in successors {
            let endpoint = produce_response::NodeEndpoint::default().with_node_id(BrokerId(leader.0));
            answer.node_endpoints.push(endpoint.with_host(self.host.clone()).with_port(self.port(leader)?));
        }
        request.answer(&answer).map(Some)
    }

    /// With no answer to give, a broker refuses by closing the connection.
    async fn write_unanswered(
        &mut self,
        request: &Request,
        write: &ProduceRequest,
        mut batches: Batches,
        leads_all: bool,
    ) -> Result<()> {
        self.send(&request.with_body(write)?).await?;
        for topic in &write.topic_data {
            for place in
                topic.partition_data.iter().map(|it| Place::new(&topic.name, topic.topic_id.as_u128(), it.index))
            {
                batches.acknowledged(&place);
                self.stage.note_served(request, Use::Write(place), self.me);
            }
        }
        if !leads_all {
            bail!(HangUp);
        }
        Ok(())
    }

    async fn write(
        &mut self,
        request: &Request,
        write: &ProduceRequest,
        mut batches: Batches,
    ) -> Result<ProduceResponse> {
        let mut answer: ProduceResponse = self.ask(request, &request.with_body(write)?).await?;
        answer.node_endpoints.clear();
        let mut written = Vec::new();
        for topic in &mut answer.responses {
            for partition in &mut topic.partition_responses {
                let place = Place::new(&topic.name, topic.topic_id.as_u128(), partition.index);
                partition.current_leader = Default::default();
                if [0, DuplicateSequenceNumber.code()].contains(&partition.error_code) {
                    written.push((place, partition));
                } else {
                    batches.not_written(&place);
                }
            }
        }
        if write.acks == ACKS_ALL && !written.is_empty() {
            if self.stage.scene().victim == Some(self.me)
                && let Some(state) = self.stage.trap.take()
            {
                self.stage.set_state(state);
                return std::future::pending().await;
            }
            let replicated = self.stage.until(|scene| !scene.holds_writes(self.me));
            if tokio::time::timeout(millis(write.timeout_ms), replicated).await.is_err() {
                written.drain(..).for_each(|(_, partition)| partition.error_code = RequestTimedOut.code());
            }
        }
        for (place, _) in written {
            batches.acknowledged(&place);
            self.stage.note_served(request, Use::Write(place), self.me);
        }
        Ok(answer)
    }

    pub(super) async fn fetch(&mut self, request: &Request) -> Result<Bytes> {
        let mut read: FetchRequest = request.decode()?;
        // With no session, each request names all its partitions.
        (read.session_id, read.session_epoch, read.rack_id) = (0, -1, Default::default());
        read.forgotten_topics_data.clear();
        read.max_wait_ms = read.max_wait_ms.min(LONGEST_POLL_MS);
        let mut leads_all = true;
        for partition in read.topics.iter_mut().flat_map(|topic| &mut topic.partitions) {
            partition.current_leader_epoch = ANY_EPOCH;
            leads_all &= self.leads(partition.partition);
        }
        if leads_all && self.stage.scene().holds_writes(self.me) {
            tokio::time::sleep(millis(read.max_wait_ms)).await;
        }
        if !leads_all || self.stage.scene().holds_writes(self.me) {
            read.max_wait_ms = 0;
        }
        let (mut answer, mut successors) =
            (self.ask::<FetchResponse>(request, &request.with_body(&read)?).await?, BTreeSet::new());
        for topic in &mut answer.responses {
            for partition in &mut topic.partitions {
                let place = Place::new(&topic.topic, topic.topic_id.as_u128(), partition.partition_index);
                (partition.current_leader, partition.preferred_read_replica) = (Default::default(), BrokerId(-1));
                if !self.leads(place.partition) || self.stage.scene().holds_writes(self.me) {
                    (partition.records, partition.aborted_transactions) = (Some(Bytes::new()), None);
                }
                if !self.leads(place.partition) {
                    partition.error_code = NotLeaderOrFollower.code();
                    (partition.high_watermark, partition.last_stable_offset, partition.log_start_offset) = (-1, -1, -1);
                    if let Some((leader, epoch)) =
                        self.stage.hint(self.me, &place).filter(|_| request.version >= FETCH_HINTS_FROM)
                    {
                        (partition.current_leader.leader_id, partition.current_leader.leader_epoch) =
                            (BrokerId(leader.0), epoch);
                        successors.extend((request.version >= FETCH_ADDRESSES_FROM).then_some(leader));
                    }
                } else if partition.error_code == 0 {
                    self.stage.note_served(request, Use::Read(place), self.me);
                }
            }
        }
        answer.node_endpoints.clear();
        for leader in successors {
            let endpoint = fetch_response::NodeEndpoint::default().with_node_id(BrokerId(leader.0));
            answer.node_endpoints.push(endpoint.with_host(self.host.clone()).with_port(self.port(leader)?));
        }
        request.answer(&answer)
    }

    pub(super) async fn list_offsets(&mut self, request: &Request) -> Result<Bytes> {
        let mut question: ListOffsetsRequest = request.decode()?;
        question
            .topics
            .iter_mut()
            .flat_map(|topic| &mut topic.partitions)
            .for_each(|it| it.current_leader_epoch = ANY_EPOCH);
        let mut answer: ListOffsetsResponse = self.ask(request, &request.with_body(&question)?).await?;
        let refused = answer
            .topics
            .iter_mut()
            .flat_map(|topic| &mut topic.partitions)
            .filter(|it| !self.leads(it.partition_index));
        refused.for_each(|it| (it.error_code, it.offset) = (NotLeaderOrFollower.code(), -1));
        request.answer(&answer)
    }

    pub(super) async fn epoch_ends(&mut self, request: &Request) -> Result<Bytes> {
        let mut question: OffsetForLeaderEpochRequest = request.decode()?;
        question
            .topics
            .iter_mut()
            .flat_map(|topic| &mut topic.partitions)
            .for_each(|it| it.current_leader_epoch = ANY_EPOCH);
        let mut answer: OffsetForLeaderEpochResponse = self.ask(request, &request.with_body(&question)?).await?;
        let refused =
            answer.topics.iter_mut().flat_map(|topic| &mut topic.partitions).filter(|it| !self.leads(it.partition));
        refused.for_each(|it| (it.error_code, it.end_offset) = (NotLeaderOrFollower.code(), -1));
        request.answer(&answer)
    }
}
