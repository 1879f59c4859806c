//! A fault is one thing that happened to a broker, a coordinator, the path or the proxy.

use super::span::Span;
use crate::diagnose::ClientKey;
use crate::event::{FindingKind, Name, labels};
use crate::wire::BrokerId;

/// From when a broker is seen back, which is a little after it is.
const CATCHING_UP_MS: std::ops::Range<i64> = -500..3000;

labels!(FaultKind {
    LeaderMove = "leader_move",
    BrokerRestart = "broker_restart",
    BrokerCrash = "broker_crash",
    BrokerHang = "broker_hang",
    BrokerLoss = "broker_loss",
    BrokerSlow = "broker_slow",
    BrokerRefusing = "broker_refusing",
    NoElection = "no_election",
    OfflinePartition = "offline_partition",
    StaleMetadata = "stale_metadata",
    CoordinatorMove = "coordinator_move",
    Throttling = "throttling",
    NetworkPath = "network_path",
    Proxy = "proxy",
});

impl FaultKind {
    /// Whether its broker is gone.
    pub fn is_absence(self) -> bool {
        matches!(self, Self::BrokerRestart | Self::BrokerCrash | Self::BrokerHang | Self::BrokerLoss)
    }

    /// The finding that stands for it. `None` for one that needs no attention.
    pub fn finding(self) -> Option<FindingKind> {
        Some(match self {
            Self::LeaderMove | Self::CoordinatorMove => return None,
            Self::BrokerRestart | Self::BrokerCrash | Self::BrokerLoss => FindingKind::BrokerLoss,
            Self::BrokerHang => FindingKind::BrokerHang,
            Self::BrokerSlow | Self::Throttling => FindingKind::SlowBroker,
            Self::BrokerRefusing => FindingKind::BrokerRefusing,
            Self::NoElection => FindingKind::NoElection,
            Self::OfflinePartition => FindingKind::OfflinePartition,
            Self::StaleMetadata => FindingKind::MetadataLag,
            Self::NetworkPath => FindingKind::NetworkPath,
            Self::Proxy => FindingKind::ProxyRefusing,
        })
    }
}

#[derive(Debug, Clone)]
pub struct Fault {
    pub id: u64,
    pub kind: FaultKind,
    pub broker: Option<BrokerId>,
    /// Stands for the broker where no Metadata gave its id.
    pub address: Option<Name>,
    pub span: Span,
    pub error: Option<Name>,
    /// The one client that it happened to, for a fault of one connection or one quota.
    pub client: Option<ClientKey>,
    /// How many partitions got other leaders, and when that was first seen.
    pub moved: u64,
    pub successors_seen: Option<i64>,
    /// Until when its broker is known to have had no successors.
    pub unreplaced_until: i64,
    /// Until when it can have held up writes on other brokers.
    pub grip_until: i64,
    /// The longest that it left a request unanswered.
    pub longest_ms: i64,
    /// Whether it rests on what a witness saw.
    pub witnessed: bool,
    pub incident: Option<u64>,
}

impl Fault {
    pub(super) fn new(kind: FaultKind, broker: Option<BrokerId>, span: Span) -> Self {
        Self {
            id: 0,
            kind,
            broker,
            address: None,
            span,
            error: None,
            client: None,
            moved: 0,
            successors_seen: None,
            unreplaced_until: span.start,
            grip_until: span.end,
            longest_ms: 0,
            witnessed: false,
            incident: None,
        }
    }

    /// While it can explain trouble on other brokers.
    pub fn grip(&self) -> Span {
        Span::new(self.span.start - 1000, self.grip_until)
    }

    /// A broker that is back rejoins the in-sync replicas, and writes then wait for it while it catches up.
    pub fn is_catching_up(&self, time: i64) -> bool {
        self.kind.is_absence() && CATCHING_UP_MS.contains(&time.saturating_sub(self.span.end))
    }
}
