//! How a client has its records delivered, and which of them a pause put at risk.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{ClientName, Name, Timestamp, labels};

/// No library drops a record sooner by default: sarama gives up after three retries, 100 ms apart.
pub const SHORTEST_RECORD_LIFE: Duration = Duration::from_millis(300);

/// What a client's requests show of its settings. Where they differ, the least safe of its last minute stands for all.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct WireSettings {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub acks: Option<i16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idempotent: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub transactional: Option<bool>,
    /// The longest that it has let a broker hold a Fetch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fetch_wait_ms: Option<u32>,
    /// Those that it has written with acks 0 or 1 in the last minute.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub weak_ack_topics: Vec<Name>,
}

labels!(Risk {
    /// Sent again with no producer id or under a new one, though the first copy may have been written.
    WrittenTwice = "written_twice",
    /// A steady producer's oldest batch after a pause was much younger than the pause.
    Expired = "expired",
    /// Nothing shows whether records were made during a pause, and dropped.
    Unaccounted = "unaccounted",
});

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RecordsAtRisk {
    #[serde(flatten)]
    pub client: ClientName,
    pub risk: Risk,
    pub topic: Name,
    /// The worst, where the topic has several.
    pub partition: i32,
    /// The time in which the records were made.
    pub start: Timestamp,
    pub duration_ms: f64,
    /// At most this many extra copies. Null for the other risks.
    pub records: Option<u64>,
}
