//! Events about stalls.

use serde::{Deserialize, Serialize};

use super::{ClientName, Name, Timestamp, labels};
use crate::wire::BrokerId;

labels!(Role { Produce = "produce", Fetch = "fetch", });
labels!(Cause { LeadershipError = "leadership_error", Connection = "connection", NoLeader = "no_leader", Slow = "slow", });
labels!(Outcome { Recovered = "recovered", Slow = "slow", Abandoned = "abandoned", Failed = "failed", Open = "open", });
labels!(Evidence { Retry = "retry", BatchAge = "batch_age", Gap = "gap", });
labels!(Bound { Exact = "exact", Lower = "lower", Upper = "upper", Estimate = "estimate", });
labels!(OpenState { Suspected = "suspected", Confirmed = "confirmed", });
labels!(StepKind {
    Sent = "sent",
    Refused = "refused",
    Dropped = "dropped",
    ClientClosed = "client_closed",
    Unreachable = "unreachable",
    ToldLeader = "told_leader",
    ToldNoLeader = "told_no_leader",
    Rebalance = "rebalance",
    Acknowledged = "acknowledged",
});

/// What is known of a stall from its beginning.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct StallHead {
    pub stall_id: u64,
    pub cluster_id: Option<Name>,
    pub start: Timestamp,
    #[serde(flatten)]
    pub client: ClientName,
    pub producer_id: Option<i64>,
    pub role: Role,
    pub topic: Name,
    pub partition: i32,
    pub from_broker: Option<BrokerId>,
    /// Names the broker while its id is unknown.
    pub from_address: Option<Name>,
    pub cause: Cause,
    pub error: Option<Name>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Stall {
    #[serde(flatten)]
    pub head: StallHead,
    pub to_broker: Option<BrokerId>,
    pub outcome: Outcome,
    pub evidence: Evidence,
    pub bound: Bound,
    #[serde(default)]
    pub failed_attempts: u32,
    pub records_delayed: Option<u64>,
    pub duration_ms: f64,
    pub baseline_ms: Option<f64>,
    pub overhead_ms: Option<f64>,
    #[serde(default)]
    pub phases_ms: Phases,
    #[serde(default)]
    pub blame_ms: Blame,
    #[serde(default)]
    pub steps: Vec<Step>,
}

impl Stall {
    pub fn end(&self) -> Timestamp {
        Timestamp(self.head.start.0.saturating_add(self.duration_ms.max(0.0) as i64))
    }

    /// A gap may hold idle time, so it is listed but never added to a total or a percentile.
    pub fn is_billed(&self) -> bool {
        self.evidence != Evidence::Gap
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct StallOpened {
    #[serde(flatten)]
    pub head: StallHead,
    pub state: OpenState,
    /// Null while only a disruption is known, and no request that it holds up.
    pub evidence: Option<Evidence>,
}

/// A suspicion that was announced and came to nothing.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct StallDismissed {
    pub stall_id: u64,
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Phases {
    pub detect: f64,
    pub no_leader: f64,
    pub discover: f64,
    pub backoff: f64,
    pub retry: f64,
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Blame {
    pub cluster: f64,
    pub client: f64,
    pub unknown: f64,
}

/// One thing seen on the wire during a stall.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Step {
    /// Since the stall's start.
    pub at_ms: f64,
    pub step: StepKind,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub broker: Option<BrokerId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Name>,
}
