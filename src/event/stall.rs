//! Events about stalls.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{ClientName, Name, Timestamp, labels};
use crate::wire::{BrokerId, ErrorCode};

labels!(Role { Produce = "produce", Fetch = "fetch", });
labels!(Cause { LeadershipError = "leadership_error", Connection = "connection", NoLeader = "no_leader", Slow = "slow", Coordinator = "coordinator", Refused = "refused", Stuck = "stuck", OpenTransaction = "open_transaction", Rebalance = "rebalance", NotPolling = "not_polling", Backlog = "backlog", });
labels!(
/// What a wait is on.
ResourceKind { Topic = "topic", Group = "group", Transaction = "transaction", Broker = "broker", });
labels!(
/// From best to worst: a pause has the worst of its stalls'.
Outcome { Recovered = "recovered", Slow = "slow", Abandoned = "abandoned", Failed = "failed", Open = "open", });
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
    /// The client began to connect, and had its last answer of the handshake and the login.
    Dialled = "dialled",
    Connected = "connected",
    /// It paused in mid-request, left a response unread, or queued the request behind its own long poll.
    HeldByClient = "held_by_client",
    /// From here until the next step, a broker answered with nothing while records waited at another.
    AnsweredEmpty = "answered_empty",
    /// Steps are missing from here until the next.
    Omitted = "omitted",
});

/// Declares `StallHead`, `Stall`, and `FlatStall` with the fields of both.
macro_rules! stall_schema {
    (
        head { $($(#[$head_meta:meta])* $head:ident: $head_type:ty,)* }
        end { $($(#[$end_meta:meta])* $end:ident: $end_type:ty,)* }
    ) => {
        /// What is known of a stall from its beginning.
        #[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
        pub struct StallHead {
            pub stall_id: u64,
            #[serde(flatten)]
            pub client: ClientName,
            $($(#[$head_meta])* pub $head: $head_type,)*
        }

        #[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
        pub struct Stall {
            #[serde(flatten)]
            pub head: StallHead,
            $($(#[$end_meta])* pub $end: $end_type,)*
        }

        /// A whole line of the log. Reading it as `Stall` would buffer the flattened fields and take
        /// a second pass for the envelope, which doubles the time for the commonest and longest line.
        #[derive(Deserialize)]
        pub struct FlatStall<'a> {
            pub v: u32,
            pub r#type: &'a str,
            pub time: Timestamp,
            pub instance: &'a str,
            pub run_id: &'a str,
            stall_id: u64,
            client_id: &'a str,
            client_host: &'a str,
            $($(#[$head_meta])* $head: $head_type,)*
            $($(#[$end_meta])* $end: $end_type,)*
        }

        impl From<FlatStall<'_>> for Stall {
            fn from(flat: FlatStall<'_>) -> Self {
                let client = ClientName { client_id: flat.client_id.into(), client_host: flat.client_host.into() };
                Self { head: StallHead { stall_id: flat.stall_id, client, $($head: flat.$head,)* }, $($end: flat.$end,)* }
            }
        }
    };
}

stall_schema! {
    head {
        cluster_id: Option<Name>,
        start: Timestamp,
        producer_id: Option<i64>,
        role: Role,
        /// A stall has a topic and a partition, and a wait has a resource and a name.
        #[serde(skip_serializing_if = "Option::is_none")]
        topic: Option<Name>,
        #[serde(skip_serializing_if = "Option::is_none")]
        partition: Option<i32>,
        #[serde(skip_serializing_if = "Option::is_none")]
        resource: Option<ResourceKind>,
        #[serde(skip_serializing_if = "Option::is_none")]
        name: Option<Name>,
        from_broker: Option<BrokerId>,
        /// Names the broker while its id is unknown.
        from_address: Option<Name>,
        cause: Cause,
        error: Option<Name>,
    }
    end {
        to_broker: Option<BrokerId>,
        outcome: Outcome,
        evidence: Evidence,
        bound: Bound,
        #[serde(default)]
        failed_attempts: u32,
        records_delayed: Option<u64>,
        /// At least this many were sent, never acknowledged and not sent again. Null but for batches.
        records_unacknowledged: Option<u64>,
        duration_ms: f64,
        /// Of a backlog, in which records get through all the time: the longest that one had waited.
        #[serde(skip_serializing_if = "Option::is_none")]
        longest_wait_ms: Option<f64>,
        /// For one that is timed to its last attempt: how long it was then known to stay unresolved.
        unresolved_ms: Option<f64>,
        baseline_ms: Option<f64>,
        overhead_ms: Option<f64>,
        #[serde(default)]
        phases_ms: Phases,
        #[serde(default)]
        blame_ms: Blame,
        #[serde(default)]
        steps: Arc<[Step]>,
    }
}

impl Cause {
    /// Those that any partition in use can meet. Their histograms exist from a client's first request.
    pub fn is_common(self) -> bool {
        matches!(self, Self::LeadershipError | Self::Connection | Self::NoLeader | Self::Slow)
    }
}

/// Lets go of a copy, for a reference to `other`.
pub fn share<T: PartialEq + Clone>(own: &mut T, other: &T) {
    if own == other {
        own.clone_from(other);
    }
}

impl StallHead {
    pub fn is_wait(&self) -> bool {
        self.resource.is_some()
    }

    /// Whether it is held up by Metadata that calls its topic unknown.
    pub fn is_denied(&self) -> bool {
        self.cause == Cause::NoLeader
            && self.error.as_deref().and_then(ErrorCode::named) == Some(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)
    }

    fn share_with(&mut self, other: &Self) {
        share(&mut self.client, &other.client);
        share(&mut self.cluster_id, &other.cluster_id);
        share(&mut self.topic, &other.topic);
        share(&mut self.from_address, &other.from_address);
        share(&mut self.error, &other.error);
    }

    /// Whether the two differ only in their partitions.
    pub fn is_twin_of(&self, other: &Self) -> bool {
        let Self { client, start, role, resource, name, from_broker, from_address, cause, error, .. } = self;
        (start, role, resource, from_broker, cause)
            == (&other.start, &other.role, &other.resource, &other.from_broker, &other.cause)
            && (client, name, from_address, error) == (&other.client, &other.name, &other.from_address, &other.error)
    }

    pub fn place(&self) -> Option<(Name, i32)> {
        self.topic.clone().zip(self.partition)
    }

    /// The topic that it is about, if it is about one.
    pub fn topic_name(&self) -> Option<&Name> {
        self.topic.as_ref().or(self.name.as_ref().filter(|_| self.resource == Some(ResourceKind::Topic)))
    }

    /// What it is on, for a sentence.
    pub fn subject(&self) -> String {
        let name = self.topic.as_deref().or(self.name.as_deref()).unwrap_or_default();
        match self.resource {
            None => format!("{name}/{}", self.partition.unwrap_or_default()),
            Some(ResourceKind::Transaction) if name.is_empty() => "a producer id".to_owned(),
            Some(ResourceKind::Group) if self.cause == Cause::Rebalance => format!("a rebalance of group {name}"),
            Some(ResourceKind::Topic) if self.cause == Cause::Backlog => format!("its backlog for {name}"),
            Some(kind @ (ResourceKind::Group | ResourceKind::Transaction)) => {
                format!("the coordinator of {kind} {name}")
            }
            Some(kind) => format!("{kind} {name}"),
        }
    }
}

impl Stall {
    /// Keeps once what both have. The stalls of one request mostly have the same texts and steps.
    pub fn share_with(&mut self, other: &Self) {
        self.head.share_with(&other.head);
        share(&mut self.steps, &other.steps);
    }

    /// Whether the same happened to both, at the same times. The partitions of one request mostly share their fate.
    pub fn is_twin_of(&self, other: &Self) -> bool {
        let ending = |it: &Self| {
            (
                it.duration_ms,
                it.unresolved_ms,
                it.to_broker,
                it.outcome,
                it.evidence,
                it.bound,
                it.failed_attempts,
                it.phases_ms,
            )
        };
        ending(self) == ending(other) && self.head.is_twin_of(&other.head) && self.steps == other.steps
    }

    /// The last broker that let the client down.
    pub fn failing_broker(&self) -> Option<BrokerId> {
        let failed = |step: &&Step| {
            matches!(step.step, StepKind::Refused | StepKind::Dropped | StepKind::Unreachable | StepKind::ClientClosed)
        };
        self.steps.iter().rev().filter(failed).find_map(|step| step.broker).or(self.head.from_broker)
    }

    pub fn spans_rebalance(&self) -> bool {
        self.steps.iter().any(|step| step.step == StepKind::Rebalance)
    }

    /// Its start and end, in nanoseconds since the epoch.
    pub fn nanos(&self) -> std::ops::Range<i64> {
        let start = self.head.start.nanos();
        start..start.saturating_add((self.duration_ms * 1e6).round().max(0.0) as i64)
    }

    pub fn end(&self) -> Timestamp {
        Timestamp(self.head.start.0.saturating_add(self.duration_ms.max(0.0) as i64))
    }

    /// Its end, or the later time until which it was known to be unresolved.
    pub fn followed_until(&self) -> Timestamp {
        self.end().max(Timestamp(self.head.start.0.saturating_add(self.unresolved_ms.unwrap_or(0.0) as i64)))
    }

    /// The client paused in mid-request or left a response unread, and nothing else was wrong.
    pub fn is_self_inflicted(&self) -> bool {
        self.steps.iter().any(|step| step.step == StepKind::HeldByClient)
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
    /// Whether a request shows the client waiting, or it was busy until it was cut off.
    #[serde(default)]
    pub busy: bool,
    /// So far.
    #[serde(default)]
    pub steps: Arc<[Step]>,
}

impl StallOpened {
    pub fn share_with(&mut self, other: &Self) {
        self.head.share_with(&other.head);
        share(&mut self.steps, &other.steps);
    }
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

/// Written after events were lost: of the stalls with ids from `first_id` to `last_id`, only these are open.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct StillOpen {
    pub first_id: u64,
    pub last_id: u64,
    pub stall_ids: BTreeSet<u64>,
}

impl StillOpen {
    pub fn rules_out(&self, stall_id: u64) -> bool {
        (self.first_id..=self.last_id).contains(&stall_id) && !self.stall_ids.contains(&stall_id)
    }
}
