//! Events about the cluster and its clients, from which the live view can be rebuilt.

use internment::ArcIntern;
use serde::{Deserialize, Serialize};

use super::{ClientName, Name, Place, WireSettings, labels};
use crate::wire::BrokerId;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LeaderChange {
    pub topic: Name,
    pub partition: i32,
    pub from_broker: Option<BrokerId>,
    pub to_broker: BrokerId,
    pub epoch: Option<i32>,
    pub cluster_id: Option<Name>,
    /// Since an answer last named the leader before.
    pub unseen_ms: Option<u32>,
}

/// The partitions of one topic that were seen for the first time or have changed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Partitions {
    pub topic: Name,
    pub partitions: Vec<PartitionState>,
    pub cluster_id: Option<Name>,
    /// No client of this proxy has lately written to the topic or read from it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unused: bool,
}

/// A cluster has few distinct lists of replicas, however many partitions it has, so equal ones are shared.
pub type BrokerList = ArcIntern<Vec<BrokerId>>;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PartitionState {
    pub partition: i32,
    pub leader: Option<BrokerId>,
    pub epoch: Option<i32>,
    /// Null, like the next two, when the news came from a hint, which names only the leader.
    pub replicas: Option<BrokerList>,
    pub isr: Option<BrokerList>,
    pub offline: Option<BrokerList>,
}

labels!(ForgetReason { Deleted = "deleted", Unused = "unused", });

/// Topics that have left the cluster view.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TopicsForgotten {
    pub topics: Vec<Name>,
    pub reason: ForgetReason,
}

labels!(BrokerState { Listed = "listed", Unlisted = "unlisted", Unreachable = "unreachable", Reachable = "reachable", });

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct BrokerChange {
    pub broker: Option<BrokerId>,
    pub address: Name,
    pub state: BrokerState,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ClientSeen {
    #[serde(flatten)]
    pub client: ClientName,
    pub software_name: Option<Name>,
    pub software_version: Option<Name>,
    /// Its connections cannot be read, so only its waits are known, and its name is not a client id.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub encrypted: bool,
    #[serde(flatten)]
    pub settings: WireSettings,
}

impl ClientSeen {
    pub fn unknown(client: ClientName) -> Self {
        Self {
            client,
            software_name: None,
            software_version: None,
            encrypted: false,
            settings: WireSettings::default(),
        }
    }

    pub fn software(&self) -> Option<String> {
        Some(format!("{} {}", self.software_name.as_ref()?, self.software_version.as_ref()?))
    }
}

/// A client's requests since its previous `activity` event.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Activity {
    #[serde(flatten)]
    pub client: ClientName,
    pub interval_ms: u64,
    pub requests: u64,
    pub metadata_requests: u64,
    /// Requests that carried a stalled partition again.
    pub retries: u64,
    /// The brokers that answered any client of this proxy promptly in the last second.
    #[serde(default)]
    pub writes_served_by: Vec<BrokerId>,
    #[serde(default)]
    pub reads_served_by: Vec<BrokerId>,
    /// The longest that a request waited beyond any long poll, or has waited so far.
    pub slowest_ms: Option<f64>,
    /// The median latency of its recent undisturbed writes.
    pub usual_ms: Option<f64>,
}

/// How often one error was returned since it was last reported.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Errors {
    #[serde(flatten)]
    pub client: ClientName,
    pub topic: Option<Name>,
    pub partition: Option<i32>,
    /// In place of `partition`, where many had the same error equally often. `count` is their sum.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub partitions: Vec<i32>,
    pub api: Name,
    pub error: Name,
    pub code: i16,
    pub count: u64,
    /// Whether the client writes in transactions.
    #[serde(default)]
    pub transactional: bool,
    /// Whether Metadata denied a topic that the client had been using.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub topic_in_use: bool,
}

impl Errors {
    /// The partitions that had the error. It is empty for the error of a topic or a whole response.
    pub fn partitions(&self) -> &[i32] {
        if self.partitions.is_empty() { self.partition.as_slice() } else { &self.partitions }
    }

    pub fn places(&self) -> impl Iterator<Item = Place> {
        self.topic.iter().flat_map(|topic| self.partitions().iter().map(|partition| (topic.clone(), *partition)))
    }

    /// Each partition, or `None` once for an error that is no partition's.
    pub fn rows(&self) -> impl Iterator<Item = Option<i32>> {
        self.partitions().iter().copied().map(Some).chain(self.partitions().is_empty().then_some(None))
    }

    pub fn count_per_row(&self) -> u64 {
        self.count / self.partitions.len().max(1) as u64
    }
}

labels!(
    /// Why something went unobserved.
    BlindReason {
        UnknownApi = "unknown_api",
        UnknownVersion = "unknown_version",
        Corrupt = "corrupt",
        TooLarge = "too_large",
        AcksZero = "acks_0",
        Unpaired = "unpaired",
        Tls = "tls",
        Http = "http",
        NotKafka = "not_kafka",
        OtherCluster = "other_cluster",
        Fault = "fault",
        Bypass = "bypass",
        Limit = "limit",
        Memory = "memory",
        DroppedEvents = "dropped_events",
        Filtered = "filtered",
        Sidecar = "sidecar",
        LostPackets = "lost_packets",
        SnapLength = "snap_length",
        OneDirection = "one_direction",
        OneBroker = "one_broker",
        Encrypted = "encrypted",
    }
);

labels!(SignKind {
    /// A client sent to the old leader long after it was told the new one.
    OldLeaderUsed = "old_leader_used",
    /// A client keeps being refused and has not asked who leads.
    NeverRefreshed = "never_refreshed",
    /// A client has long known a usable leader and has not sent.
    StillWaiting = "still_waiting",
    /// A broker named a leader that a newer epoch has replaced.
    StaleMetadata = "stale_metadata",
    OffsetRegression = "offset_regression",
    /// A consumer's position was out of range, and it went on from a later one.
    RecordsSkipped = "records_skipped",
    /// A broker closed a connection that had just carried acks=0 writes.
    MisroutedWrite = "misrouted_write",
    Throttled = "throttled",
    /// Every answer that a client has had was slow, so it has no baseline.
    AlwaysSlow = "always_slow",
    /// A consumer goes on reading and is still in its group, and does not ask for one of its partitions.
    PartitionDropped = "partition_dropped",
    /// The proxy turned a client away, for a limit or a response that it could not patch.
    ProxyRefused = "proxy_refused",
    TlsFailed = "tls_failed",
    /// A broker leaves one connection's request unanswered, and does the same work for others.
    AnsweringOthers = "answering_others",
    /// A broker leaves a write unanswered, and answers what needs no follower.
    AnsweringReads = "answering_reads",
    /// TCP keeps sending a request again, which it does not for a broker that is only frozen or slow.
    PacketsLost = "packets_lost",
    /// Metadata names a leader that cannot be reached or does not answer.
    StillNamedLeader = "still_named_leader",
    /// A broker has left Metadata's list, and had closed a connection since it last answered anything.
    ClosedBeforeUnlisted = "closed_before_unlisted",
    Blind = "blind",
});

/// Evidence that is neither a stall nor an error code. Repeats within a second are counted in one
/// event, which names the first topic and partition.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Sign {
    pub sign: SignKind,
    pub reason: Option<BlindReason>,
    #[serde(flatten)]
    pub client: Option<ClientName>,
    pub broker: Option<BrokerId>,
    pub topic: Option<Name>,
    pub partition: Option<i32>,
    pub detail: String,
    pub count: u64,
    /// For how long a client is throttled.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub duration_ms: Option<u32>,
    /// A reminder that a blind spot reported earlier is still there.
    #[serde(default)]
    pub ongoing: bool,
}

impl Sign {
    /// Its topic and partition, for a sentence.
    pub fn place(&self) -> String {
        format!(
            "{}/{}",
            self.topic.as_deref().unwrap_or("?"),
            self.partition.map_or("?".to_owned(), |partition| partition.to_string())
        )
    }
}
