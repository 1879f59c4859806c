//! What goes into the stall machine, and what comes out.

use std::time::Duration;

use smallvec::SmallVec;

use super::history::Failure;
use super::hole::Hole;
use super::record::Sent;
use super::report::Report;
use crate::event::{Bound, Cause, Evidence, Outcome, ResourceKind, SignKind};
use crate::track::partition_use::PartitionUse;
use crate::track::{EndpointId, Time};
use crate::wire::{BrokerId, ErrorCode, Leader, Payload};

/// One request's part in one resource.
#[derive(Debug, Clone, Copy)]
pub struct Attempt {
    pub sent: Sent,
    pub payload: Payload,
}

/// Which side ended a connection first.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Closer {
    Client,
    Broker,
}

#[derive(Debug, Clone, Copy)]
pub struct Success {
    pub attempt: Attempt,
    /// The partition's use before this success.
    pub before: Option<PartitionUse>,
    /// When a retry ends the stall. A fetch's wait for records is long polling, so it ends when sent.
    pub recovered_at: Time,
    /// What can be said of the duration if this is not the payload that was held up.
    pub bound_if_untied: Bound,
    /// Set if the request took longer than this, which is noticeable for the client.
    pub later_than: Option<Duration>,
    pub unread: Option<Unread>,
}

/// Since when the records that a consumer has just got had been waiting for it, by their timestamps.
#[derive(Debug, Clone, Copy)]
pub enum Unread {
    /// At another broker than the one that it was asking.
    Elsewhere(Time),
    /// While its request was out.
    OnTheWay(Time),
}

/// A client gets nowhere, or falls behind, though none of its requests fails.
#[derive(Debug, Clone, Copy)]
pub struct Standstill {
    pub cause: Cause,
    pub attempt: Attempt,
    pub since: Time,
    /// Of a backlog: how long the latest batch had waited.
    pub waited: Option<Duration>,
}

#[derive(Debug, Clone, Copy)]
pub struct Refusal {
    pub attempt: Attempt,
    /// `None` if the broker ended the connection instead.
    pub error: Option<ErrorCode>,
    /// The leader that it named.
    pub hint: Option<Leader>,
    /// The cause of a stall that it begins. `None` if it can only prolong or end one.
    pub cause: Option<Cause>,
    /// Whether clients meet it when all is well.
    pub routine: bool,
}

#[derive(Debug, Clone, Copy)]
pub struct Disruption {
    pub cause: Cause,
    pub failure: Option<(EndpointId, Failure)>,
    pub since: Time,
}

/// What the client has out on all its connections.
#[derive(Debug, Default, Clone)]
pub struct Traffic {
    pub oldest_out: Option<u64>,
    /// The oldest request of each connection on which that is overdue.
    pub hung: Vec<Sent>,
    /// Whether a group is taking its heartbeats, so that it still owns what it owned.
    pub in_group: bool,
    /// By role: whether it is waiting on a coordinator or a login.
    pub waiting: [bool; 2],
}

#[derive(Debug, Clone, Copy)]
pub enum Input<'a> {
    /// A batch went out, with `ahead` the oldest request before it on its connection.
    Sent {
        attempt: Attempt,
        ahead: Option<u64>,
    },
    /// A request went out that asks the same as before until it is answered, as a fetch does.
    Polled(Attempt),
    Refused(Refusal),
    /// Its connection ended, `hung` if the broker had already stopped answering there.
    Lost {
        attempt: Attempt,
        closer: Closer,
        hung: bool,
    },
    /// It has no answer, though one was due then.
    Unanswered(Attempt, Time),
    Succeeded(Success),
    /// From then and for that long, the client itself kept a request or its response from getting through.
    HeldByClient(Attempt, Time, Duration),
    /// The cluster view or another request shows trouble with a resource that was in use.
    Disrupted(Disruption),
    /// Metadata showed the client no leader that it can use, as it has been since then. It is `polling` if it
    /// keeps asking for the topic by name.
    SeenUnserved {
        cause: Cause,
        since: Time,
        polling: bool,
    },
    /// It is given again for as long as it goes on.
    StoodStill(Standstill),
    /// The standstill is over.
    Moved(Outcome),
    /// A batch's age shows that it waited for all that time, of which nothing was seen.
    WaitedUnseen(Attempt, Time, Time),
    /// That Metadata request was told that the topic is unknown.
    Denied(Sent),
    Told(Leader),
    /// A fetch was sent on to a follower.
    Redirected(BrokerId),
    ClusterChanged,
    Rebalanced,
    /// Its deadline has come.
    Timer(&'a Traffic),
    /// The resource no longer exists.
    Gone,
    /// Requests or answers are missing from a capture, so anything may have become of it.
    Unseen,
    /// No more is coming.
    Shutdown,
}

/// What the counters take from a stall.
#[derive(Debug, Clone, Copy)]
pub struct Ended {
    pub resource: Option<ResourceKind>,
    pub cause: Cause,
    pub outcome: Outcome,
    pub evidence: Evidence,
    pub duration: Duration,
    pub overhead: Option<Duration>,
}

#[derive(Debug)]
pub enum Output {
    /// The client is in trouble now, so what it does is no sample of what is usual.
    Trouble,
    /// The request repeats one that was held up.
    Retried,
    /// A success ended the stall at that time.
    Settled {
        at: Time,
        before: Option<PartitionUse>,
    },
    /// That stall had a failure in it.
    Recovered,
    /// The client stamps a batch anew when it sends it again.
    Restamps,
    /// It was refused for this long, until its last transaction was complete.
    AwaitedTransaction(Duration),
    Hole(Hole),
    Sign(SignKind, Option<BrokerId>, String),
    /// It is over. Its report may follow later.
    Ended(Ended),
    Report(Box<Report>),
}

pub type Outputs = SmallVec<[Output; 4]>;
