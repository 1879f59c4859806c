//! API keys, and which versions of each the scanners know.

use std::fmt;

use kafka_protocol::messages::ApiKey;

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Api(pub i16);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Coordinator {
    Group,
    Transaction,
}

impl Api {
    pub const PRODUCE: Self = Self(ApiKey::Produce as i16);
    pub const FETCH: Self = Self(ApiKey::Fetch as i16);
    pub const LIST_OFFSETS: Self = Self(ApiKey::ListOffsets as i16);
    pub const METADATA: Self = Self(ApiKey::Metadata as i16);
    pub const FIND_COORDINATOR: Self = Self(ApiKey::FindCoordinator as i16);
    pub const JOIN_GROUP: Self = Self(ApiKey::JoinGroup as i16);
    pub const SYNC_GROUP: Self = Self(ApiKey::SyncGroup as i16);
    pub const HEARTBEAT: Self = Self(ApiKey::Heartbeat as i16);
    pub const LEAVE_GROUP: Self = Self(ApiKey::LeaveGroup as i16);
    pub const OFFSET_COMMIT: Self = Self(ApiKey::OffsetCommit as i16);
    pub const OFFSET_FETCH: Self = Self(ApiKey::OffsetFetch as i16);
    pub const CONSUMER_GROUP_HEARTBEAT: Self = Self(ApiKey::ConsumerGroupHeartbeat as i16);
    pub const SHARE_GROUP_HEARTBEAT: Self = Self(ApiKey::ShareGroupHeartbeat as i16);
    pub const STREAMS_GROUP_HEARTBEAT: Self = Self(88);
    pub const INIT_PRODUCER_ID: Self = Self(ApiKey::InitProducerId as i16);
    pub const ADD_PARTITIONS_TO_TXN: Self = Self(ApiKey::AddPartitionsToTxn as i16);
    pub const ADD_OFFSETS_TO_TXN: Self = Self(ApiKey::AddOffsetsToTxn as i16);
    pub const TXN_OFFSET_COMMIT: Self = Self(ApiKey::TxnOffsetCommit as i16);
    pub const END_TXN: Self = Self(ApiKey::EndTxn as i16);
    pub const SASL_AUTHENTICATE: Self = Self(ApiKey::SaslAuthenticate as i16);
    pub const SASL_HANDSHAKE: Self = Self(ApiKey::SaslHandshake as i16);
    pub const API_VERSIONS: Self = Self(ApiKey::ApiVersions as i16);
    pub const OFFSET_FOR_LEADER_EPOCH: Self = Self(ApiKey::OffsetForLeaderEpoch as i16);
    pub const DESCRIBE_CLUSTER: Self = Self(ApiKey::DescribeCluster as i16);
    pub const SHARE_FETCH: Self = Self(ApiKey::ShareFetch as i16);
    pub const SHARE_ACKNOWLEDGE: Self = Self(ApiKey::ShareAcknowledge as i16);

    /// The newest version whose body can be scanned; `None` where only the header is read.
    pub fn newest_scanned(self) -> Option<i16> {
        match self {
            Self::PRODUCE | Self::METADATA => Some(13),
            Self::FETCH => Some(18),
            Self::LIST_OFFSETS => Some(11),
            Self::FIND_COORDINATOR => Some(6),
            Self::API_VERSIONS => Some(5),
            Self::OFFSET_FOR_LEADER_EPOCH => Some(4),
            Self::DESCRIBE_CLUSTER | Self::SHARE_FETCH | Self::SHARE_ACKNOWLEDGE | Self::SASL_AUTHENTICATE => Some(2),
            Self::OFFSET_COMMIT | Self::OFFSET_FETCH => Some(10),
            Self::JOIN_GROUP => Some(9),
            Self::INIT_PRODUCER_ID | Self::TXN_OFFSET_COMMIT => Some(6),
            Self::SYNC_GROUP | Self::LEAVE_GROUP | Self::END_TXN => Some(5),
            Self::HEARTBEAT | Self::ADD_OFFSETS_TO_TXN => Some(4),
            // Later versions are only for brokers.
            Self::ADD_PARTITIONS_TO_TXN => Some(3),
            Self::CONSUMER_GROUP_HEARTBEAT | Self::SHARE_GROUP_HEARTBEAT | Self::STREAMS_GROUP_HEARTBEAT => Some(1),
            Self::SASL_HANDSHAKE => Some(1),
            _ => None,
        }
    }

    /// What kind of id its request begins with, if it goes to a coordinator.
    pub fn coordinator(self) -> Option<Coordinator> {
        match self {
            Self::JOIN_GROUP
            | Self::SYNC_GROUP
            | Self::HEARTBEAT
            | Self::LEAVE_GROUP
            | Self::OFFSET_COMMIT
            | Self::OFFSET_FETCH
            | Self::CONSUMER_GROUP_HEARTBEAT
            | Self::SHARE_GROUP_HEARTBEAT
            | Self::STREAMS_GROUP_HEARTBEAT => Some(Coordinator::Group),
            Self::INIT_PRODUCER_ID
            | Self::ADD_PARTITIONS_TO_TXN
            | Self::ADD_OFFSETS_TO_TXN
            | Self::TXN_OFFSET_COMMIT
            | Self::END_TXN => Some(Coordinator::Transaction),
            _ => None,
        }
    }

    /// Whether it opens a connection, ahead of the requests that the client came to send.
    pub fn is_handshake(self) -> bool {
        matches!(self, Self::API_VERSIONS | Self::SASL_HANDSHAKE | Self::SASL_AUTHENTICATE)
    }

    pub fn is_scanned(self, version: i16) -> bool {
        // Version 0 of the share APIs was an early-access layout that Kafka 4.1 withdrew.
        let oldest =
            i16::from(matches!(self, Self::SHARE_FETCH | Self::SHARE_ACKNOWLEDGE | Self::SHARE_GROUP_HEARTBEAT));
        self.newest_scanned().is_some_and(|newest| (oldest..=newest).contains(&version))
    }

    /// Whether a response of this version can hold a broker's address.
    pub fn carries_addresses(self, version: i16) -> bool {
        match self {
            Self::PRODUCE => version >= 10,
            Self::FETCH => version >= 16,
            Self::METADATA
            | Self::FIND_COORDINATOR
            | Self::DESCRIBE_CLUSTER
            | Self::SHARE_FETCH
            | Self::SHARE_ACKNOWLEDGE => true,
            _ => false,
        }
    }

    pub(super) fn is_flexible(self, version: i16) -> bool {
        // Every API that is too new for the library is flexible.
        ApiKey::try_from(self.0).ok().is_none_or(|key| key.request_header_version(version) >= 2)
    }

    pub fn is_known(self) -> bool {
        ApiKey::try_from(self.0).is_ok() || self.name_missing_from_library().is_some()
    }

    fn name_missing_from_library(self) -> Option<&'static str> {
        match self.0 {
            88 => Some("StreamsGroupHeartbeat"),
            89 => Some("StreamsGroupDescribe"),
            93 => Some("StreamsGroupTopologyDescriptionUpdate"),
            94 => Some("UnregisterController"),
            _ => None,
        }
    }
}

impl fmt::Display for Api {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (ApiKey::try_from(self.0), self.name_missing_from_library()) {
            (Ok(key), _) => write!(f, "{key:?}"),
            (_, Some(name)) => f.write_str(name),
            _ => write!(f, "API key {}", self.0),
        }
    }
}
