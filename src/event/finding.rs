//! The event that `diagnose` writes when it raises or clears a finding.

use serde::{Deserialize, Serialize};

use super::{ClientName, Name, Timestamp, labels};
use crate::wire::BrokerId;

labels!(
    /// Gravest first.
    FindingKind {
        SuspectedDataLoss = "suspected_data_loss",
        RecordsGivenUp = "records_given_up",
        RecordsSkipped = "records_skipped",
        ProxyRefusing = "proxy_refusing",
        TlsFailure = "tls_failure",
        ProxyStarved = "proxy_starved",
        OfflinePartition = "offline_partition",
        NoElection = "no_election",
        MetadataLag = "metadata_lag",
        FlappingBroker = "flapping_broker",
        ElectionStorm = "election_storm",
        BrokerHang = "broker_hang",
        BrokerLoss = "broker_loss",
        BrokerIsolated = "broker_isolated",
        FollowerLag = "follower_lag",
        MisroutedWrite = "misrouted_write",
        LoginRefused = "login_refused",
        BrokerRefusing = "broker_refusing",
        NetworkPath = "network_path",
        UnclearFault = "unclear_fault",
        CoordinatorWait = "coordinator_wait",
        StuckConsumer = "stuck_consumer",
        OpenTransaction = "open_transaction",
        LongRebalance = "long_rebalance",
        StaleClient = "stale_client",
        TopicCreation = "topic_creation",
        MissingTopic = "missing_topic",
        PreferredElection = "preferred_election",
        SlowBroker = "slow_broker",
        TransientElection = "transient_election",
        SlowRetry = "slow_retry",
        RetryStorm = "retry_storm",
        IsrShrink = "isr_shrink",
        LeaderImbalance = "leader_imbalance",
        BlindSpot = "blind_spot",
    }
);

impl FindingKind {
    /// Whether it explains an incident without asking anything of anyone.
    pub fn is_benign(self) -> bool {
        matches!(self, Self::TransientElection | Self::PreferredElection | Self::TopicCreation)
    }

    /// Whether it asks nothing of whoever runs the cluster.
    pub fn spares_the_cluster(self) -> bool {
        self.is_benign() || matches!(self, Self::SlowRetry | Self::StaleClient)
    }
}

labels!(FindingState { Raised = "raised", Cleared = "cleared", });

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub finding_id: u64,
    pub kind: FindingKind,
    pub state: FindingState,
    pub raised: Timestamp,
    pub cleared: Option<Timestamp>,
    #[serde(flatten)]
    pub client: Option<ClientName>,
    /// The sidecar that saw that client.
    pub client_instance: Option<Name>,
    pub broker: Option<BrokerId>,
    pub topic: Option<Name>,
    pub incident_id: Option<u64>,
    pub evidence: String,
    pub next_step: String,
}
