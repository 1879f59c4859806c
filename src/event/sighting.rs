//! What the witness learns by asking. It is the cluster's history, and never what a client was told.

use serde::{Deserialize, Serialize};

use super::{Name, PartitionState, labels};
use crate::wire::BrokerId;

labels!(Listing { Listed = "listed", Unlisted = "unlisted", Fenced = "fenced", });
labels!(Reach { Answering = "answering", Silent = "silent", Unreachable = "unreachable", });
labels!(
    /// What the witness may have to do without.
    Source {
        Brokers = "brokers",
        Topics = "topics",
        Readiness = "readiness",
        Quorum = "quorum",
        Fencing = "fencing",
    }
);

/// Each length of time ends at the event's own.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "saw", rename_all = "snake_case")]
pub enum Sighting {
    Partitions {
        topic: Name,
        partitions: Vec<PartitionState>,
        /// Since an answer last showed their state before. Null at first sight.
        unseen_ms: Option<u32>,
        cluster_id: Option<Name>,
    },
    TopicsDeleted {
        topics: Vec<Name>,
    },
    /// A new leader has first answered for these partitions.
    Ready {
        broker: BrokerId,
        topic: Name,
        partitions: Vec<i32>,
        /// Since it was named, and since it last refused.
        named_ms: u32,
        refused_ms: Option<u32>,
    },
    Listing {
        broker: BrokerId,
        address: Name,
        state: Listing,
    },
    Reach {
        broker: BrokerId,
        state: Reach,
        for_ms: u32,
    },
    Lag {
        broker: BrokerId,
        /// Null once it has caught up.
        behind_ms: Option<u32>,
    },
    Quorum {
        has_leader: bool,
        leader: Option<BrokerId>,
        for_ms: u32,
    },
    /// The witness is alive, and has told all that it saw.
    Watching {
        for_ms: u32,
        requests: u32,
        topics: u32,
        /// The brokers that were asked all along, and answered promptly.
        answering: Vec<BrokerId>,
        /// Those that do not answer, and that a fresh answer still names as leaders.
        still_leading: Vec<BrokerId>,
        /// Whether the quorum's leader has answered within that time.
        quorum_answered: bool,
    },
    Unavailable {
        source: Source,
        /// Null once it works again.
        cause: Option<String>,
    },
    /// From a later release.
    #[serde(other)]
    Other,
}
