//! Writes a stall up as an event.

use std::sync::Arc;
use std::time::Duration;

use super::facts::Facts;
use super::history;
use super::input::Ended;
use super::record::Stall;
use crate::event::{self, Blame, Bound, Cause, Evidence, Outcome, ResourceKind, Role, StallHead, Step};
use crate::track::cluster::Cluster;
use crate::track::resource::Resource;
use crate::track::time::millis;
use crate::track::{EndpointId, Time};
use crate::wire::{ErrorCode, Payload};

#[derive(Debug)]
pub struct Ending {
    pub outcome: Outcome,
    pub at: Time,
    pub served_by: Option<EndpointId>,
    pub baseline: Option<Duration>,
    /// Records.
    pub given_up: u64,
    pub unresolved_until: Option<Time>,
}

/// A stall that is over.
#[derive(Debug)]
pub struct Report {
    pub event: event::Stall,
    pub start: Time,
    pub end: Time,
}

impl Report {
    pub(super) fn ended(&self) -> Ended {
        let event::Stall { head, outcome, evidence, overhead_ms, .. } = &self.event;
        let overhead = overhead_ms.map(|millis| Duration::from_secs_f64(millis / 1000.0));
        Ended {
            resource: head.resource,
            cause: head.cause,
            outcome: *outcome,
            evidence: *evidence,
            duration: self.end.since(self.start),
            overhead,
        }
    }

    /// Counts a batch that was begun before the stall ended, and sent only after.
    pub(super) fn count_backlog(&mut self, payload: Payload, facts: &Facts<'_>) {
        if let (Payload::Batch(batch), Some(usual_age)) = (payload, facts.baseline.usual_age())
            && facts.shared.time_of(batch.base_timestamp) + usual_age < self.end
            && self.event.head.producer_id == batch.producer()
            && let (Some(delayed), Ok(records)) = (&mut self.event.records_delayed, u64::try_from(batch.records))
        {
            *delayed += records;
        }
    }
}

impl Stall {
    pub(super) fn head(&self, facts: &Facts<'_>) -> StallHead {
        let Facts { shared, cluster, .. } = facts;
        let (resource, name) = match facts.key.resource {
            Resource::Partition(_) => (None, None),
            Resource::Topic(topic) => (Some(ResourceKind::Topic), Some(shared.topics.name(topic))),
            Resource::Group(_) => (Some(ResourceKind::Group), facts.name.cloned()),
            Resource::Transaction(_) => (Some(ResourceKind::Transaction), facts.name.cloned()),
            Resource::Broker(endpoint) => (Some(ResourceKind::Broker), Some(cluster.brokers.label_of(endpoint))),
        };
        let from = self.from.filter(|endpoint| *endpoint != EndpointId::OTHER);
        StallHead {
            resource,
            name,
            stall_id: self.id,
            cluster_id: cluster.id.clone(),
            start: shared.outbox.wall.timestamp(self.start),
            client: facts.client.clone(),
            producer_id: self.producer(),
            role: facts.key.role,
            topic: self.key.map(|key| shared.topics.name(key.topic)),
            partition: self.key.map(|key| key.partition),
            from_broker: self.from.and_then(|endpoint| cluster.brokers.id_of(endpoint)),
            from_address: from.map(|endpoint| cluster.brokers.address_of(endpoint)),
            cause: self.cause,
            error: self.error.map(ErrorCode::name),
        }
    }

    pub(super) fn wire_steps(&self, cluster: &Cluster) -> Arc<[Step]> {
        let step = |(at, step, whom, error): history::Step| Step {
            at_ms: millis(at.since(self.start)),
            step,
            broker: whom.id(cluster),
            error: error.map(ErrorCode::name),
        };
        self.history.steps().into_iter().map(step).collect()
    }

    pub(super) fn ending(
        &self,
        outcome: Outcome,
        at: Time,
        served_by: Option<EndpointId>,
        facts: &Facts<'_>,
    ) -> Ending {
        // A batch's age includes its lingering, which it would have done anyway.
        let linger = if self.evidence == Evidence::BatchAge { facts.baseline.median_age() } else { Duration::ZERO };
        let latency = facts.baseline.latency().filter(|_| facts.key.role == Role::Produce && !facts.key.is_wait());
        Ending {
            outcome,
            at,
            served_by,
            baseline: latency.map(|latency| latency + linger),
            given_up: 0,
            unresolved_until: None,
        }
    }

    pub(super) fn report(&self, ending: &Ending, facts: &Facts<'_>) -> Report {
        let (start, end, brokers) = (self.start, ending.at.max(self.start), &facts.cluster.brokers);
        let (duration, served_by) = (end.since(start), ending.served_by.and_then(|endpoint| brokers.id_of(endpoint)));
        let bound = match ending.outcome {
            Outcome::Slow => self.bound,
            _ if facts.shared_id && self.producer().is_none() => Bound::Estimate,
            Outcome::Abandoned | Outcome::Open => self.bound.and(Bound::Lower),
            Outcome::Recovered | Outcome::Failed => self.bound,
        };
        let retried = ending.outcome == Outcome::Recovered
            && self.evidence != Evidence::Gap
            && (self.cause != Cause::Slow || self.failed_attempts > 0);
        let event = event::Stall {
            head: self.head(facts),
            to_broker: served_by,
            outcome: ending.outcome,
            evidence: self.evidence,
            bound,
            failed_attempts: self.failed_attempts,
            records_delayed: (self.held.records > 0).then_some(self.held.records),
            records_unacknowledged: (facts.key.role == Role::Produce && !facts.key.is_wait())
                .then_some(ending.given_up),
            unresolved_ms: ending.unresolved_until.filter(|until| *until > end).map(|until| millis(until.since(start))),
            duration_ms: millis(duration),
            longest_wait_ms: self.longest_wait.map(millis),
            baseline_ms: ending.baseline.map(millis),
            overhead_ms: ending.baseline.filter(|_| retried).map(|baseline| millis(duration.saturating_sub(baseline))),
            phases_ms: self.history.phases(start, end),
            blame_ms: Blame::default(),
            steps: self.wire_steps(facts.cluster),
        };
        Report { event, start, end }
    }
}

impl Bound {
    /// The bound of a figure that has two reasons to be inexact.
    pub(super) fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Exact, bound) | (bound, Self::Exact) => bound,
            _ if self == other => self,
            _ => Self::Estimate,
        }
    }
}
