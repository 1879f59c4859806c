//! How a proxy's exchanges with the brokers went. They are written from shortly before trouble until shortly after.

use serde::{Deserialize, Serialize};

use super::{Name, labels};
use crate::wire::BrokerId;

labels!(
    /// What must work for an exchange to be prompt. Each but the last needs what those before it do.
    Need {
        /// The path, and a broker that listens.
        Dial = "dial",
        /// That broker's process.
        Process = "process",
        /// The in-sync followers of the partitions that were written.
        Followers = "followers",
        /// The leaders and followers of partitions that the wire does not name.
        Coordinator = "coordinator",
        /// The proxy's own timer.
        Proxy = "proxy",
    }
);

labels!(Fate {
    /// An answer came. One that needed followers came promptly, and with no error.
    Answered = "answered",
    /// No answer came in time, and TCP had nothing to add.
    Late = "late",
    /// The same, and the broker's host acknowledged bytes that were sent after the answer was due.
    Acknowledged = "acknowledged",
    /// The same, and the broker's host said that it had no room for more.
    WindowClosed = "window_closed",
    /// The same, and TCP was sending its bytes again.
    Unacknowledged = "unacknowledged",
    /// The far end closed a connection with a request out.
    Dropped = "dropped",
    /// The far end closed an idle connection.
    Closed = "closed",
    /// A dial failed at once, or a broker that was thought to be the right one gave an error.
    Refused = "refused",
});

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Exchanges {
    pub exchanges: Vec<Exchange>,
}

/// One wait, or a run of like answers, refusals or closes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Exchange {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub broker: Option<BrokerId>,
    /// Names the broker while its id is unknown.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<Name>,
    pub need: Need,
    pub fate: Fate,
    /// How long before the event it began, and ended or was last seen to go on.
    pub ago_ms: [u32; 2],
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<i16>,
    /// One of the partitions that the followers replicated.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub of: Option<(Name, i32)>,
    /// The size of a dropped request, if its client has had no answer to one as large.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
}
