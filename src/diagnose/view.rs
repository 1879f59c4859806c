//! The shapes that the API, `status`, `report` and the page all show.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::diagnose::faults::{Candidate, FaultKind};
use crate::diagnose::filter::Filter;
pub use crate::diagnose::pauses::delivery::Delivery;
pub use crate::diagnose::pauses::distribution::Percentiles;
use crate::diagnose::pauses::pause::PauseKind;
use crate::diagnose::pauses::tally::ClientKey;
use crate::event::{
    Blame, Bound, Charge, Finding, FindingKind, Listing, Name, OpenState, Outcome, Party, Reach, Role, Source, Stall,
    Timestamp, labels,
};
use crate::wire::BrokerId;

labels!(Health { Stalled = "stalled", Trouble = "trouble", Blind = "blind", Calm = "calm", Waiting = "waiting", });

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Overview {
    pub summary: Summary,
    pub findings: Page<Finding>,
    pub incidents: Page<IncidentView>,
    pub clients: Page<ClientView>,
    pub partitions: Page<PartitionView>,
    pub brokers: Page<BrokerView>,
    pub stalls: Page<StallView>,
    pub waits: Page<StallView>,
    pub pauses: Page<PauseView>,
    pub faults: Page<FaultView>,
    pub apps: Page<AppView>,
    pub errors: Page<ErrorsView>,
    /// Null where there is none.
    pub witness: Option<WitnessView>,
    /// With `--baseline`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub baseline: Option<Box<Overview>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub comparison: Option<Vec<Comparison>>,
}

/// The first entries of a list, and how many it has in all.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Page<T> {
    pub total: usize,
    pub items: Vec<T>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Summary {
    pub health: Health,
    /// Who paused, for how long and why.
    pub verdict: String,
    /// The records that were or may have been lost.
    pub loss: Option<String>,
    /// What the verdict rests on.
    pub basis: Option<String>,
    /// What to do.
    pub next_step: Option<String>,
    pub notes: Vec<Note>,
    pub first: Option<Timestamp>,
    pub now: Timestamp,
    pub filter: Filter,
    /// Set if stalls and errors up to this time have left the history, and so its lists and any
    /// figures that a filter had to work out afresh.
    pub forgotten_until: Option<Timestamp>,
    pub instances: Vec<Name>,
    pub routes: Vec<String>,
    pub clients: usize,
    pub stalls: u64,
    pub waits: u64,
    pub pauses: usize,
    pub records_unacknowledged: u64,
    /// This and the next two include waits.
    pub open_stalls: usize,
    pub oldest_open_stall_ms: Option<f64>,
    pub longest_stall_ms: Option<f64>,
    pub overhead_ms: Option<Percentiles>,
    pub errors: BTreeMap<Name, u64>,
    pub leader_changes: u64,
    pub incidents: u64,
    pub active_findings: usize,
    pub blind_spots: usize,
    /// The processes whose clocks were off, and whose times have been corrected.
    pub clock_skews: Vec<ClockSkew>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fleet: Option<FleetView>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Note {
    pub label: String,
    pub text: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct ErrorCounts {
    pub not_leader: u64,
    pub leader_not_available: u64,
    pub other_errors: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Retries {
    #[serde(flatten)]
    pub counts: ErrorCounts,
    /// Of an undisturbed write. An app's is that of its slowest client.
    pub usual_latency_ms: Option<f64>,
    pub overhead_ms: Option<Percentiles>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ErrorsView {
    #[serde(flatten)]
    pub key: ClientKey,
    pub topic: Name,
    /// Null for errors that were the topic's own.
    pub partition: Option<i32>,
    #[serde(flatten)]
    pub counts: ErrorCounts,
    pub overhead_ms: Option<Percentiles>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ClockSkew {
    pub instance: Name,
    /// Negative if it was behind.
    pub ahead_ms: i64,
}

#[derive(Debug, Default, Clone, Serialize, Deserialize)]
pub struct FleetView {
    pub sidecars: usize,
    /// Those that are up to date.
    pub following: usize,
    /// A sentence for each of the first that are not.
    pub problems: Vec<String>,
    /// Those that sidecars no longer had when they were asked. The fleet's totals lack them.
    pub missed_events: u64,
}

/// The client ids that differ only in what their library made up.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct AppView {
    pub app: String,
    pub clients: usize,
    pub paused_now: usize,
    /// Of all its clients.
    #[serde(flatten)]
    pub retries: Retries,
    /// The one that is paused now, or was paused longest.
    pub worst: ClientView,
}

/// A client's pauses, open ones included.
#[derive(Debug, Default, Clone, Serialize, Deserialize)]
pub struct Paused {
    pub pauses: usize,
    pub paused_ms: f64,
    pub longest_pause_ms: Option<f64>,
    pub open_pause_ms: Option<f64>,
    pub charged_ms: BTreeMap<Party, f64>,
}

labels!(Change { Better = "better", Worse = "worse", Unclear = "no_clear_difference", TooFew = "too_few_to_tell", });

/// What the faults of one kind cost one app, in a baseline and now.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Comparison {
    pub app: String,
    pub kind: FaultKind,
    pub before: FaultCost,
    pub after: FaultCost,
    pub change: Change,
}

/// Each figure is of the app's worst client in each fault.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FaultCost {
    pub faults: usize,
    pub median_pause_ms: Option<f64>,
    pub longest_pause_ms: Option<f64>,
    pub mean_charged_ms: BTreeMap<Party, f64>,
    pub median_overhead_ms: Option<f64>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ClientView {
    #[serde(flatten)]
    pub key: ClientKey,
    pub software: Option<String>,
    /// Only its waits are known. Its counts of errors are then no real zeros.
    pub encrypted: bool,
    pub delivery: Delivery,
    /// That of the pause in which it could save most.
    pub advice: Option<String>,
    /// The union of its stalls, and whose time that was.
    pub stalled_ms: f64,
    pub blame_ms: Blame,
    pub app: String,
    #[serde(flatten)]
    pub paused: Paused,
    pub stalls: u64,
    pub open_stalls: usize,
    /// Not yet in `stalled_ms`.
    pub oldest_open_stall_ms: Option<f64>,
    pub longest_stall_ms: Option<f64>,
    /// Its longest stall with only `gap` evidence, which no other figure includes.
    pub longest_gap_ms: Option<f64>,
    pub baseline_ms: Option<f64>,
    #[serde(flatten)]
    pub retries: Retries,
    pub records_delayed: u64,
    pub records_unacknowledged: u64,
    pub waits: u64,
    /// The longest that a stall which is timed to its last attempt was known to stay unresolved.
    pub longest_unresolved_ms: Option<f64>,
    pub errors: BTreeMap<Name, u64>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PartitionView {
    pub topic: Name,
    /// Null for errors that were the topic's own.
    pub partition: Option<i32>,
    pub leader: Option<BrokerId>,
    pub epoch: Option<i32>,
    pub replicas: Vec<BrokerId>,
    pub isr: Vec<BrokerId>,
    pub leader_changes: u64,
    /// Summed over its clients.
    pub stalled_ms: f64,
    /// Of any one client.
    pub longest_stall_ms: Option<f64>,
    /// When they began, and how long each lasted. Of many that are close together, only the longest is here.
    pub stall_times: Vec<(Timestamp, f64)>,
    pub stalls: u64,
    pub open_stalls: usize,
    pub errors: u64,
    pub clients: Vec<PartitionClient>,
    /// Who led from when. Null is no leader.
    pub leaders: Vec<(Timestamp, Option<BrokerId>)>,
    pub error_times: Vec<ErrorTime>,
}

/// When, which, and how many. Many that are close together are added up under the time of the first.
pub type ErrorTime = (Timestamp, Name, u64);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PartitionClient {
    #[serde(flatten)]
    pub key: ClientKey,
    pub stalled_ms: f64,
    pub stalls: u64,
    pub overhead_ms: Option<Percentiles>,
    /// A storm's page has ten thousand of these, and a `BTreeMap` takes room for eleven entries.
    #[serde(serialize_with = "as_map", deserialize_with = "from_map")]
    pub errors: Vec<(Name, u64)>,
    pub error_times: Vec<ErrorTime>,
}

fn as_map<S: Serializer>(pairs: &[(Name, u64)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(pairs.iter().map(|(name, count)| (name, count)))
}

fn from_map<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<(Name, u64)>, D::Error> {
    BTreeMap::deserialize(deserializer).map(Vec::from_iter)
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct BrokerView {
    pub broker: BrokerId,
    pub address: Option<Name>,
    pub listed: bool,
    pub reachable: bool,
    pub leaders: i64,
    pub preferred: i64,
    pub preferred_led_elsewhere: i64,
    /// When it went, and when it came back.
    pub outages: Vec<(Timestamp, Option<Timestamp>)>,
    /// How many partitions it led from when.
    pub leaders_over_time: Vec<(Timestamp, i64)>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct StallView {
    pub instance: Name,
    pub run_id: Name,
    pub incident_id: Option<u64>,
    /// Set while it is open, when its duration is its age and the rest is not known yet.
    pub state: Option<OpenState>,
    #[serde(flatten)]
    pub stall: Stall,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PauseView {
    pub pause_id: u64,
    #[serde(flatten)]
    pub key: ClientKey,
    pub app: String,
    pub role: Role,
    pub start: Timestamp,
    /// Null while it lasts.
    pub end: Option<Timestamp>,
    pub duration_ms: f64,
    pub kind: PauseKind,
    /// Its longest single stall, or the longest that a record of a backlog had waited.
    pub longest_wait_ms: f64,
    /// That of its longest stall.
    pub bound: Bound,
    pub outcome: Outcome,
    /// Set while it lasts.
    pub state: Option<OpenState>,
    /// How many stalls and waits it is made of.
    pub stalls: u64,
    pub records_delayed: u64,
    pub records_unacknowledged: u64,
    /// In time order.
    pub charges: Vec<Charge>,
    /// The same in words.
    pub story: String,
    /// What would have shortened it, if a setting of the client would have.
    pub advice: Option<String>,
    /// The whole set that it names, each as `NAME=VALUE`, and what the pause would have been with it.
    pub advised_settings: Vec<String>,
    pub advised_pause_ms: Option<f64>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FaultView {
    pub fault_id: u64,
    pub kind: FaultKind,
    /// Null unless every candidate names the same one.
    pub broker: Option<BrokerId>,
    pub candidates: Vec<Candidate>,
    /// The facts that it rests on.
    pub basis: Vec<String>,
    pub start: Timestamp,
    /// Null while it lasts.
    pub end: Option<Timestamp>,
    pub incident_id: Option<u64>,
    pub error: Option<Name>,
    /// A clause, such as "broker 2 crashed".
    pub cause: String,
    pub evidence: String,
    pub next_step: String,
    /// The time of all pauses that is charged to it, and the most that one client has of that.
    pub cost_ms: f64,
    pub worst_client_ms: f64,
    /// The id of the first of the restarts that it is one of, if brokers restarted in turn.
    pub rolling_restart: Option<u64>,
    /// The costliest first.
    pub apps: Vec<AppCost>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct AppCost {
    pub app: String,
    /// What its worst client has of the fault's cost.
    pub paused_ms: f64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct IncidentView {
    pub incident_id: u64,
    pub start: Timestamp,
    pub end: Timestamp,
    pub ongoing: bool,
    /// The verdict. Null where the wire gives none.
    pub kind: Option<FindingKind>,
    pub evidence: String,
    pub next_step: String,
    pub story: String,
    /// Every kind that applies, the verdict first.
    pub kinds: Vec<FindingKind>,
    /// Costliest first.
    pub faults: Vec<FaultView>,
    pub brokers: Vec<BrokerId>,
    pub leader_changes: u64,
    pub stalls: u64,
    pub partitions: Page<(Name, i32)>,
    pub clients: Vec<ClientView>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct WitnessView {
    pub verdict: String,
    pub last_heard: Timestamp,
    pub requests: u64,
    pub topics: u32,
    pub quorum: Option<QuorumView>,
    pub brokers: Vec<WitnessedBroker>,
    /// Newest first.
    pub elections: Page<ElectionView>,
    /// What it has to do without, and why.
    pub unavailable: BTreeMap<Source, String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct QuorumView {
    pub has_leader: bool,
    pub leader: Option<BrokerId>,
    pub since: Timestamp,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct WitnessedBroker {
    pub broker: BrokerId,
    pub listing: Option<Listing>,
    pub listing_since: Option<Timestamp>,
    pub reach: Option<Reach>,
    pub reach_since: Option<Timestamp>,
    /// Set while its Metadata lags the others'.
    pub behind_ms: Option<u32>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ElectionView {
    pub topic: Name,
    pub partitions: Vec<i32>,
    pub leader: BrokerId,
    pub named: Timestamp,
    /// How long before that an answer had last shown the state before.
    pub unseen_ms: u32,
    pub ready: Option<Timestamp>,
}
