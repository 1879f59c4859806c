//! What a client can be kept waiting on.

use super::EndpointId;
use super::topics::{PartitionKey, TopicKey};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Resource {
    Partition(PartitionKey),
    /// Its first usable Metadata.
    Topic(TopicKey),
    /// Their coordinators, by a hash of the group id or the transactional id.
    Group(u64),
    Transaction(u64),
    /// A login or a handshake there.
    Broker(EndpointId),
}

impl Resource {
    #[inline]
    pub fn partition(self) -> Option<PartitionKey> {
        if let Self::Partition(partition) = self { Some(partition) } else { None }
    }

    pub fn topic(self) -> Option<TopicKey> {
        match self {
            Self::Partition(PartitionKey { topic, .. }) | Self::Topic(topic) => Some(topic),
            _ => None,
        }
    }
}

impl From<PartitionKey> for Resource {
    fn from(partition: PartitionKey) -> Self {
        Self::Partition(partition)
    }
}
