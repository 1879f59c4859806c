//! The tracker's thresholds, limits and labels.

use std::sync::Arc;
use std::time::Duration;

use super::{IdFolding, TopicFilter};
use crate::memory::Memory;

#[derive(Debug, Clone)]
pub struct Settings {
    /// A request unanswered for this long is a stall even when nothing else is wrong.
    pub slow_after: Duration,
    /// A stall with no attempt for this long is abandoned, unless its partition has no leader.
    pub stall_expiry: Duration,
    /// How long a client may ignore a new leader before that is reported.
    pub stale_client_after: Duration,
    /// Clients, series and a client's partitions are forgotten after this long unused.
    pub idle_expiry: Duration,
    pub memory: Arc<Memory>,
    pub max_clients: usize,
    pub max_topics: usize,
    /// Partitions in the cluster view, and apart from that, pairs of client and partition.
    pub max_partitions: usize,
    pub max_series: usize,
    pub max_open_stalls: usize,
    pub max_pending_requests: usize,
    pub max_metadata_bytes: usize,
    /// Whether error series are per partition, or per topic. Events always name the partition.
    pub partition_label: bool,
    pub topics: TopicFilter,
    pub client_ids: IdFolding,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            slow_after: Duration::from_secs(1),
            stall_expiry: Duration::from_secs(60),
            stale_client_after: Duration::from_secs(5),
            idle_expiry: Duration::from_secs(3600),
            memory: Arc::default(),
            max_clients: 1000,
            max_topics: 50_000,
            max_partitions: 250_000,
            max_series: 50_000,
            max_open_stalls: 50_000,
            max_pending_requests: 16_384,
            max_metadata_bytes: 32 << 20,
            partition_label: true,
            topics: TopicFilter::default(),
            client_ids: IdFolding::default(),
        }
    }
}
