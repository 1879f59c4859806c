//! A pause is one client's unbroken wait in one role: the union of its overlapping stalls and waits.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{Cause, Outcome, ResourceKind, Stall, labels};
use crate::wire::BrokerId;

labels!(
    /// In the order in which they usually have their turn.
    Party { Cluster = "cluster", Unknown = "unknown", Client = "client", }
);

labels!(Reason {
    LeaderDown = "leader_down",
    LeaderNotReady = "leader_not_ready",
    SlowAnswer = "slow_answer",
    Coordinator = "coordinator",
    Refused = "refused",
    RequestTimeout = "request_timeout",
    StaleMetadata = "stale_metadata",
    Backoff = "backoff",
    NotReading = "not_reading",
    Rebalance = "rebalance",
    Stuck = "stuck",
    NoSuchTopic = "no_such_topic",
    ElectionUnseen = "election_unseen",
    StillOpen = "still_open",
});

/// One party's share of a pause.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Charge {
    pub ms: f64,
    pub party: Party,
    pub reason: Reason,
    pub broker: Option<BrokerId>,
    pub fault_id: Option<u64>,
}

#[derive(Debug, Clone)]
pub struct Pause {
    /// In nanoseconds on any one clock.
    pub span: Range<i64>,
    pub outcome: Outcome,
    pub stalls: u64,
    pub records_delayed: u64,
    pub records_unacknowledged: u64,
    /// Indexed by party. Each has the reason and the broker of its larger part.
    shares: [Charge; Party::ALL.len()],
}

impl Pause {
    pub fn of(span: Range<i64>, stall: &Stall) -> Self {
        let (blame, broker) = (stall.blame_ms, stall.failing_broker());
        let share = |party, ms| Charge { ms, party, reason: reason(stall, party), broker, fault_id: None };
        Self {
            span,
            outcome: if stall.outcome == Outcome::Slow { Outcome::Recovered } else { stall.outcome },
            stalls: 1,
            records_delayed: stall.records_delayed.unwrap_or(0),
            records_unacknowledged: stall.records_unacknowledged.unwrap_or(0),
            shares: [
                share(Party::Cluster, blame.cluster),
                share(Party::Unknown, blame.unknown),
                share(Party::Client, blame.client),
            ],
        }
    }

    pub fn millis(&self) -> f64 {
        ((self.span.end - self.span.start) / 1000) as f64 / 1000.0
    }

    /// They add up to the duration.
    pub fn charges(&self) -> Vec<Charge> {
        let mut charges: Vec<Charge> = self
            .shares
            .iter()
            .map(|share| Charge { ms: (share.ms * 1000.0).round() / 1000.0, ..*share })
            .filter(|charge| charge.ms > 0.0)
            .collect();
        let rounding = self.millis() - charges.iter().map(|charge| charge.ms).sum::<f64>();
        if let Some(largest) = charges.iter_mut().max_by(|a, b| a.ms.total_cmp(&b.ms)) {
            largest.ms = ((largest.ms + rounding) * 1000.0).round() / 1000.0;
        }
        charges
    }

    fn absorb(&mut self, other: &Self) {
        self.span = self.span.start.min(other.span.start)..self.span.end.max(other.span.end);
        self.outcome = self.outcome.max(other.outcome);
        self.stalls += other.stalls;
        self.records_delayed = self.records_delayed.saturating_add(other.records_delayed);
        self.records_unacknowledged = self.records_unacknowledged.saturating_add(other.records_unacknowledged);
        for (own, other) in self.shares.iter_mut().zip(other.shares) {
            *own = Charge { ms: own.ms + other.ms, ..if other.ms > own.ms { other } else { *own } };
        }
    }
}

/// One client's pauses in one role, in order.
#[derive(Debug, Default, Clone)]
pub struct Pauses(pub Vec<Pause>);

impl Pauses {
    /// Time that is already in a pause keeps its charge, and the rest is split as `new` is.
    pub fn add(&mut self, mut new: Pause) {
        let first = self.0.partition_point(|pause| pause.span.end < new.span.start);
        let last = self.0.partition_point(|pause| pause.span.start <= new.span.end).max(first);
        let overlap = |pause: &Pause| pause.span.end.min(new.span.end) - pause.span.start.max(new.span.start);
        let covered = self.0[first..last].iter().map(overlap).sum::<i64>() as f64;
        let added = 1.0 - covered / (new.span.end - new.span.start).max(1) as f64;
        new.shares.iter_mut().for_each(|share| share.ms *= added);
        self.0.drain(first..last).for_each(|pause| new.absorb(&pause));
        self.0.insert(first, new);
    }
}

fn reason(stall: &Stall, party: Party) -> Reason {
    let (head, phases) = (&stall.head, stall.phases_ms);
    match (party, head.resource, head.cause) {
        (Party::Unknown, ..) if stall.outcome == Outcome::Open && stall.steps.is_empty() => Reason::StillOpen,
        (_, Some(ResourceKind::Group | ResourceKind::Transaction), _) | (_, _, Cause::Coordinator) => {
            Reason::Coordinator
        }
        (_, _, Cause::Refused) => Reason::Refused,
        (_, _, Cause::Stuck) => Reason::Stuck,
        (Party::Unknown, Some(ResourceKind::Topic), Cause::NoLeader) => Reason::NoSuchTopic,
        (Party::Unknown, ..) => Reason::ElectionUnseen,
        (Party::Cluster, _, Cause::Slow) => Reason::SlowAnswer,
        (Party::Cluster, _, Cause::LeadershipError) => Reason::LeaderNotReady,
        (Party::Cluster, ..) => Reason::LeaderDown,
        (Party::Client, ..) if stall.is_self_inflicted() => Reason::NotReading,
        (Party::Client, ..) if stall.spans_rebalance() => Reason::Rebalance,
        (Party::Client, ..) if phases.backoff >= phases.detect.max(phases.discover + phases.no_leader) => {
            Reason::Backoff
        }
        (Party::Client, ..) if phases.detect >= phases.discover + phases.no_leader => Reason::RequestTimeout,
        (Party::Client, ..) => Reason::StaleMetadata,
    }
}
