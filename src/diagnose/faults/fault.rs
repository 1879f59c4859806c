//! A fault is one thing that happened to a broker, the controllers, the path or the proxy.

use serde::{Deserialize, Serialize};

use crate::diagnose::evidence::{Proof, Seen, Span};
use crate::event::{Name, Party, labels};
use crate::wire::{BrokerId, ErrorCode};

labels!(FaultKind {
    LeaderMove = "leader_move",
    BrokerRestart = "broker_restart",
    BrokerCrash = "broker_crash",
    BrokerHang = "broker_hang",
    BrokerLoss = "broker_loss",
    BrokerIsolated = "broker_isolated",
    BrokerSlow = "broker_slow",
    FollowerLag = "follower_lag",
    BrokerRefusing = "broker_refusing",
    NoElection = "no_election",
    OfflinePartition = "offline_partition",
    StaleMetadata = "stale_metadata",
    CoordinatorMove = "coordinator_move",
    Throttling = "throttling",
    NetworkPath = "network_path",
    Proxy = "proxy",
    Unclear = "unclear",
});

impl FaultKind {
    /// Whether its broker is gone.
    pub fn is_absence(self) -> bool {
        matches!(self, Self::BrokerRestart | Self::BrokerCrash | Self::BrokerHang | Self::BrokerLoss)
    }

    /// Whether the cluster gives its broker's partitions to others, if it lasts.
    pub fn gets_replaced(self) -> bool {
        self.is_absence() || self == Self::BrokerIsolated
    }

    fn party(self) -> Party {
        match self {
            Self::NetworkPath => Party::Network,
            Self::Proxy => Party::Proxy,
            _ => Party::Cluster,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Candidate {
    pub kind: FaultKind,
    pub broker: Option<BrokerId>,
}

/// One thing that a fault rests on.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fact {
    Clue { seen: Seen, broker: Option<BrokerId>, longest_ms: i64, error: Option<ErrorCode> },
    Proof(Proof, BrokerId),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Fault {
    pub id: u64,
    /// Never empty.
    pub candidates: Vec<Candidate>,
    pub basis: Vec<Fact>,
    /// Stands for the broker where no Metadata gave its id.
    pub address: Option<Name>,
    pub span: Span,
    /// Whether it ended with its broker's return.
    pub is_back: bool,
    /// The one sidecar that saw it, if only one did.
    pub instance: Option<Name>,
    pub error: Option<ErrorCode>,
    /// The size of the request that its broker drops.
    pub bytes: Option<u64>,
    /// How many partitions got other leaders, and how many of those their first replica.
    pub moved: u64,
    pub preferred: u64,
    /// Its broker's successors were named after the one time, and by the other.
    pub unreplaced_until: i64,
    pub replaced_by: Option<i64>,
    /// The longest that it left a request unanswered.
    pub longest_ms: i64,
    /// With which brokers exchanges went badly for it, and when.
    pub felt: Vec<(Option<BrokerId>, Span)>,
    pub(super) clues: Vec<u64>,
    pub incident: Option<u64>,
}

/// The one value that they all have, if there are any.
pub fn common<T: PartialEq>(values: impl IntoIterator<Item = T>) -> Option<T> {
    let mut values = values.into_iter();
    values.next().filter(|first| values.all(|other| other == *first))
}

impl Fault {
    pub fn kind(&self) -> FaultKind {
        common(self.candidates.iter().map(|candidate| candidate.kind)).unwrap_or(FaultKind::Unclear)
    }

    pub fn broker(&self) -> Option<BrokerId> {
        common(self.candidates.iter().map(|candidate| candidate.broker)).flatten()
    }

    pub fn party(&self) -> Party {
        common(self.candidates.iter().map(|candidate| candidate.kind.party())).unwrap_or(Party::Unknown)
    }

    pub fn is_all(&self, chosen: impl Fn(FaultKind) -> bool) -> bool {
        self.candidates.iter().all(|candidate| chosen(candidate.kind))
    }

    pub fn is_refusal_by(&self, broker: Option<BrokerId>) -> bool {
        self.kind() == FaultKind::BrokerRefusing && self.felt.iter().any(|(refuser, _)| *refuser == broker)
    }

    pub fn rests_on(&self, wanted: Seen) -> bool {
        self.basis.iter().any(|fact| matches!(fact, Fact::Clue { seen, .. } if *seen == wanted))
    }

    pub fn redate(&mut self, millis: i64) {
        self.felt.iter_mut().map(|(_, span)| span).chain([&mut self.span]).for_each(|span| span.redate(millis));
        self.replaced_by
            .iter_mut()
            .chain([&mut self.unreplaced_until])
            .for_each(|time| *time = time.saturating_add(millis));
    }
}
