//! Writes a stall up as an event.

use std::time::Duration;

use super::Stall;
use super::blame::History;
use crate::event::{self, Blame, Bound, Cause, ClientName, Evidence, Outcome, Role, StallHead, Step};
use crate::track::context::Context;
use crate::track::time::millis;
use crate::track::{EndpointId, Time};

/// Whose stall it is.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub client: &'a ClientName,
    pub role: Role,
}

pub struct Ending {
    pub outcome: Outcome,
    pub at: Time,
    pub served_by: Option<EndpointId>,
    pub baseline: Option<Duration>,
}

impl Stall {
    pub fn head(&self, subject: Subject<'_>, cx: &mut Context<'_>) -> StallHead {
        let (start, topic) = (cx.tracker.timestamp(self.start), cx.tracker.topics.name(self.key.topic));
        let cluster = cx.cluster();
        StallHead {
            stall_id: self.id,
            cluster_id: cluster.id.clone(),
            start,
            client: subject.client.clone(),
            producer_id: self.producer(),
            role: subject.role,
            topic,
            partition: self.key.partition,
            from_broker: self.from.and_then(|endpoint| cluster.brokers.id_of(endpoint)),
            from_address: self.from.map(|endpoint| cluster.brokers.address_of(endpoint)),
            cause: self.cause,
            error: self.error.map(|code| code.to_string().into()),
        }
    }

    pub fn report(&self, subject: Subject<'_>, ending: &Ending, cx: &mut Context<'_>) -> event::Stall {
        let head = self.head(subject, cx);
        let (start, end) = (self.start, ending.at.max(self.start));
        let duration = end.since(start);
        let cluster = cx.cluster();
        let served_by = ending.served_by.and_then(|endpoint| cluster.brokers.id_of(endpoint));
        let reigns = cluster.partitions.get(&self.key).map_or(&[][..], |partition| &partition.reigns[..]);
        let blame_ms = if ending.outcome == Outcome::Slow {
            // The broker sat on the request. Why the client held it before sending is not on the wire.
            let held = self
                .attempts
                .iter()
                .map(|attempt| attempt.sent)
                .min()
                .map_or(Duration::ZERO, |sent| sent.min(end).since(start));
            Blame { cluster: millis(duration - held), client: 0.0, unknown: millis(held) }
        } else {
            History {
                reigns,
                brokers: &cluster.brokers,
                attempts: &self.attempts,
                blocked: self.blocked.clone(),
                served_by,
            }
            .blame(start..end)
        };
        let retried = ending.outcome == Outcome::Recovered
            && self.evidence != Evidence::Gap
            && (self.cause != Cause::Slow || self.failed_attempts > 0);
        let steps = self.steps.iter().map(|&(at, step, broker, error)| Step {
            at_ms: millis(at.since(start)),
            step,
            broker,
            error: error.map(|code| code.to_string().into()),
        });
        event::Stall {
            head,
            to_broker: served_by,
            outcome: ending.outcome,
            evidence: self.evidence,
            bound: if matches!(ending.outcome, Outcome::Abandoned | Outcome::Open) {
                self.bound.and(Bound::Lower)
            } else {
                self.bound
            },
            failed_attempts: self.failed_attempts,
            records_delayed: (self.records > 0).then_some(self.records),
            duration_ms: millis(duration),
            baseline_ms: ending.baseline.map(millis),
            overhead_ms: ending.baseline.filter(|_| retried).map(|baseline| millis(duration.saturating_sub(baseline))),
            phases_ms: self.phases.totals(start, end),
            blame_ms,
            steps: steps.collect(),
        }
    }
}

impl Bound {
    /// The bound of a figure that has two reasons to be inexact.
    pub(in crate::track) fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Exact, bound) | (bound, Self::Exact) => bound,
            _ if self == other => self,
            _ => Self::Estimate,
        }
    }
}
