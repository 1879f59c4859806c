//! Everything that the stall machine may read beside its input.

use std::time::Duration;

use super::input::Attempt;
use crate::event::{ClientName, Name, Role};
use crate::track::Time;
use crate::track::baseline::Baseline;
use crate::track::cluster::Cluster;
use crate::track::partition_use::PartitionUse;
use crate::track::resource::Resource;
use crate::track::shared::Shared;
use crate::wire::Payload;

/// A batch that waited this much longer than usual before it was first sent was already delayed.
pub const UNUSUAL_WAIT: Duration = Duration::from_millis(10);

/// What one client's stall is about.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key {
    pub role: Role,
    pub resource: Resource,
}

impl Key {
    #[inline]
    pub fn new(role: Role, resource: impl Into<Resource>) -> Self {
        Self { role, resource: resource.into() }
    }

    pub fn is_wait(self) -> bool {
        self.resource.partition().is_none()
    }
}

#[derive(Clone, Copy)]
pub struct Facts<'a> {
    pub now: Time,
    pub key: Key,
    /// The id of a stall that begins in this step.
    pub new_id: u64,
    pub shared: &'a Shared,
    pub cluster: &'a Cluster,
    pub client: &'a ClientName,
    /// The group id or the transactional id.
    pub name: Option<&'a Name>,
    /// Whether its library is known to send a failed batch again first, under its old timestamp.
    pub retries_in_order: bool,
    pub baseline: &'a Baseline,
    pub usage: Option<PartitionUse>,
    /// Whether several processes use this client id in this role.
    pub shared_id: bool,
    /// When Metadata last told the client about the topic.
    pub refreshed: Option<Time>,
    pub first_seen: Time,
    pub last_seen: Time,
    pub last_trouble: Time,
    pub last_tick: Time,
}

impl Facts<'_> {
    /// When the batch was begun, if it then waited in the client for longer than its batches do.
    pub(super) fn waited_unusually(&self, attempt: Attempt) -> Option<Time> {
        let Payload::Batch(batch) = attempt.payload else { return None };
        let begun = self.shared.time_of(batch.base_timestamp);
        (attempt.sent.at.since(begun) > self.baseline.usual_age()? + UNUSUAL_WAIT).then_some(begun)
    }
}
