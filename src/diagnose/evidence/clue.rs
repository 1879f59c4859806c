//! What the timeline holds: clues that something was wrong, and proofs that a part was working.

use super::Span;
use crate::event::{Name, Need};
use crate::wire::{BrokerId, ErrorCode};

/// Where the bytes of a late request sat.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Bytes {
    /// The log holds neither TCP's state nor the proxy's own timer.
    Unrecorded,
    /// They had arrived, and nothing has been heard since.
    Arrived,
    /// The broker's host went on acknowledging.
    Acknowledged,
    Unacknowledged,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Seen {
    // Exchanges that went badly.
    Silence(Need, Bytes),
    Dropped,
    Closed,
    Undialled,
    /// Dials went on failing after the cluster had taken the broker back.
    Barred,
    Refusal,
    CoordinatorRefusal,
    Throttled,
    TlsFailed,
    WitnessIgnored,
    WitnessRefused,
    // Changes. Each happened at some time before it was seen.
    LostLead,
    /// It lost the lead and its place in the ISR. One that hands over on request stays in sync.
    Deposed,
    LeftIsr,
    Unlisted,
    // States.
    Leaderless,
    Offline,
    StaleAnswer,
    DeniedTopic,
    /// It answered a consumer with nothing, while records waited at another broker.
    Starved,
    Lagging,
    NoQuorum,
    // The proxy's own.
    ProxyLate,
    ProxyRefused,
    ProxyRestarted,
}

impl Seen {
    pub fn is_change(self) -> bool {
        matches!(self, Self::LostLead | Self::Deposed | Self::LeftIsr | Self::Unlisted)
    }

    pub fn is_proxys(self) -> bool {
        matches!(self, Self::ProxyLate | Self::ProxyRefused | Self::ProxyRestarted)
    }

    pub fn is_silence(self) -> bool {
        matches!(self, Self::Silence(..))
    }

    /// Whether it is a wait that another broker can have caused.
    pub fn is_held(self) -> bool {
        matches!(self, Self::Silence(Need::Followers | Need::Coordinator, bytes) if bytes != Bytes::Unacknowledged)
    }

    pub fn is_unacknowledged(self) -> bool {
        matches!(self, Self::Silence(_, Bytes::Unacknowledged))
    }
}

#[derive(Debug, Clone)]
pub struct Clue {
    pub id: u64,
    pub seen: Seen,
    /// A negative id is an alias, for an address that no Metadata has named.
    pub broker: Option<BrokerId>,
    /// A silence is one wait, from when its answer was due.
    pub span: Span,
    /// The sidecar that saw it, unless several did.
    pub instance: Option<Name>,
    pub error: Option<ErrorCode>,
    /// For a wait that other brokers can have caused, which those were at the time.
    pub followers: Vec<BrokerId>,
    /// No Metadata had been seen by then, so each broker that is heard of later can be one of those.
    pub is_before_metadata: bool,
    /// Of a request that was dropped, if it was the client's largest.
    pub bytes: Option<u64>,
    /// For a change: whether the state before it was seen so lately that the time of this one is near enough.
    pub is_dated: bool,
    /// How often it was seen. For a lost lead, how many partitions, and how many of them went to their first replica.
    pub count: u64,
    pub preferred: u64,
}

impl Clue {
    pub fn new(seen: Seen, broker: Option<BrokerId>, span: Span) -> Self {
        let (instance, error, bytes) = (None, None, None);
        Self {
            id: 0,
            seen,
            broker,
            span,
            instance,
            error,
            followers: Vec::new(),
            is_before_metadata: false,
            bytes,
            is_dated: false,
            count: 1,
            preferred: 0,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Proof {
    /// Its process gave an answer.
    Answered,
    /// The same, at some moment of the `ANSWERED_WITHIN_MS` before.
    AnsweredLately,
    /// It got a write to its followers promptly.
    Wrote,
    /// Another broker did, and it was last known to be one of that one's followers.
    Replicated,
    /// Metadata named it as a leader.
    Leading,
    /// It lost a lead, and was still in sync.
    StayedInSync,
    /// Metadata listed it again.
    Listed,
    /// A dial got through again.
    Reachable,
    /// The controllers' leader answered. It has no broker.
    Quorum,
}

/// The witness calls a broker answering for this long after its last answer. A sidecar does so for less.
pub const ANSWERED_WITHIN_MS: i64 = 1250;
