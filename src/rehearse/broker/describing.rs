//! The answers that say who is who.

use anyhow::Result;
use bytes::Bytes;
use kafka_protocol::ResponseError::{CoordinatorNotAvailable, LeaderNotAvailable, UnsupportedVersion};
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::metadata_response::{MetadataResponseBroker, MetadataResponsePartition};
use kafka_protocol::messages::{
    ApiKey, ApiVersionsRequest, ApiVersionsResponse, BrokerId, FindCoordinatorResponse, MetadataResponse, TopicName,
};
use kafka_protocol::protocol::{Message, StrBytes};

use super::{Broker, coordinating};
use crate::rehearse::frames::Request;
use crate::rehearse::scene::{STAND_INS_PER_BROKER, StandIn};
use crate::rehearse::stage::Place;

/// They would give a real broker away. Clients use Metadata in place of the first two.
const HIDDEN: [ApiKey; 4] =
    [ApiKey::DescribeCluster, ApiKey::DescribeTopicPartitions, ApiKey::ShareFetch, ApiKey::ShareAcknowledge];
/// The newest versions that both directions can be read in, where the library's range has more.
const NEWEST: [(ApiKey, i16); 2] = [(ApiKey::OffsetCommit, 9), (ApiKey::OffsetFetch, 9)];
const CHANGED: [ApiKey; 7] = [
    ApiKey::Produce,
    ApiKey::Fetch,
    ApiKey::ListOffsets,
    ApiKey::OffsetForLeaderEpoch,
    ApiKey::ApiVersions,
    ApiKey::Metadata,
    ApiKey::FindCoordinator,
];

impl Broker {
    pub(super) async fn versions(&mut self, request: &Request) -> Result<Bytes> {
        let newest = ApiVersionsRequest::VERSIONS.max;
        if request.version > newest {
            let own = ApiVersion::default().with_api_key(ApiKey::ApiVersions as i16).with_max_version(newest);
            let refusal = ApiVersionsResponse::default().with_error_code(UnsupportedVersion.code());
            return request.answer_in(0, &refusal.with_api_keys(vec![own]));
        }
        let frame = self.exchange(&request.frame).await?;
        // A refusal is in version 0, whichever was asked for.
        if frame.get(8..10) != Some(&[0, 0]) {
            return Ok(frame);
        }
        let mut answer: ApiVersionsResponse = request.decode_answer(&frame)?;
        answer.api_keys.retain(|offer| HIDDEN.iter().all(|api| *api as i16 != offer.api_key));
        let known = CHANGED.iter().chain(&coordinating::APIS).map(|api| (*api, api.valid_versions().max));
        for (api, newest) in known.chain(NEWEST) {
            let offers = answer.api_keys.iter_mut().filter(|offer| offer.api_key == api as i16);
            offers.for_each(|offer| offer.max_version = offer.max_version.min(newest));
        }
        request.answer(&answer)
    }

    pub(super) async fn metadata(&mut self, request: &Request) -> Result<Bytes> {
        let mut answer: MetadataResponse = self.ask(request, &request.frame).await?;
        let (scene, mut real) = (self.stage.scene(), std::mem::take(&mut answer.brokers));
        real.sort_by_key(|broker| broker.node_id);
        for broker in real {
            let first = self.stage.meet(*broker.node_id, &broker.host, broker.port)?;
            for stand_in in
                (0..STAND_INS_PER_BROKER).map(|places| first.after(places)).filter(|it| !scene.is_fenced(*it))
            {
                let listed = MetadataResponseBroker::default().with_node_id(BrokerId(stand_in.0));
                answer.brokers.push(listed.with_host(self.host.clone()).with_port(self.port(stand_in)?));
            }
        }
        let controller = self.stage.first_stand_in(*answer.controller_id).map(|first| scene.leader(first, 0).0);
        answer.controller_id = BrokerId(controller.unwrap_or(-1));
        for topic in &mut answer.topics {
            let names = [(topic.name.clone().unwrap_or_default(), 0), (TopicName::default(), topic.topic_id.as_u128())];
            for partition in &mut topic.partitions {
                for (name, id) in &names {
                    self.stage.note_epoch(Place::new(name, *id, partition.partition_index), partition.leader_epoch);
                }
                self.show(partition);
            }
        }
        request.answer(&answer)
    }

    fn show(&self, partition: &mut MetadataResponsePartition) {
        let (scene, index) = (self.stage.scene(), partition.partition_index);
        let first = self.stage.first_stand_in(*partition.leader_id);
        let replicas = first
            .iter()
            .flat_map(|first| (0..STAND_INS_PER_BROKER).map(|places| first.preferred_for(index).after(places)));
        partition.replica_nodes = replicas.map(|replica| BrokerId(replica.0)).collect();
        partition.isr_nodes =
            partition.replica_nodes.iter().copied().filter(|id| !scene.is_fenced(StandIn(id.0))).collect();
        partition.offline_replicas.clear();
        partition.leader_id = BrokerId(first.map_or(-1, |first| scene.leader(first, index).0));
        match first {
            Some(first) => partition.leader_epoch = self.stage.shown_epoch(first, index, partition.leader_epoch),
            None if partition.error_code == 0 => partition.error_code = LeaderNotAvailable.code(),
            None => {}
        }
    }

    pub(super) async fn find_coordinator(&mut self, request: &Request) -> Result<Bytes> {
        let mut answer: FindCoordinatorResponse = self.ask(request, &request.frame).await?;
        let show = |error: &mut i16, id: &mut BrokerId, host: &mut StrBytes, port: &mut i32| -> Result<()> {
            if *error == 0 && id.0 < 0 {
                *error = CoordinatorNotAvailable.code();
            } else if *error == 0 {
                let coordinator = self.stage.scene().leader(self.stage.meet(id.0, host, *port)?, 0);
                (*id, *host, *port) = (BrokerId(coordinator.0), self.host.clone(), self.port(coordinator)?);
            }
            Ok(())
        };
        if request.version < 4 {
            show(&mut answer.error_code, &mut answer.node_id, &mut answer.host, &mut answer.port)?;
        }
        for one in &mut answer.coordinators {
            show(&mut one.error_code, &mut one.node_id, &mut one.host, &mut one.port)?;
        }
        request.answer(&answer)
    }
}
